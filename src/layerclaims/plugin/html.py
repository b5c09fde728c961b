"""Putting the document into pytest-html's report, above a short log."""

import html
from pathlib import Path
from typing import Any

import pytest

from layerclaims._files import write_text
from layerclaims.plugin.context import Context
from layerclaims.plugin.outcomes import ATTRIBUTE
from layerclaims.report.run import Report

TITLE = "Results"
_MAX_FAILURES = 100  # pytest-html's table is slow with thousands of rows


class Html:
    def __init__(self, context: Context, config: pytest.Config, path: Path) -> None:
        self.context, self.config, self.path = context, config, path
        self.document, self.failures = "", 0
        # If the user asked pytest-html for a report elsewhere, or turned it off, that stands.
        self.embedded = config.getoption("htmlpath", "off") is None
        if self.embedded:
            config.option.htmlpath, config.option.self_contained_html = str(path), True
            config.pluginmanager.register(self, "layerclaims-html")

    def withdraw(self) -> None:
        """Stop pytest-html from writing the report that we asked it for."""
        for plugin in self.config.pluginmanager.get_plugins() if self.embedded else ():
            if type(plugin).__module__ == "pytest_html.selfcontained_report":
                self.config.pluginmanager.unregister(plugin)

    def publish(self, document: str) -> None:
        self.document = document
        if not self.embedded:
            head = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>{TITLE}</title>\n'
            write_text(self.path, head + document)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_report_title(self, report: Any) -> None:
        report.title = TITLE
        report.set_data("renderCollapsed", ["all"])
        report.set_data("environment", {})  # it holds paths; the document has the versions

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix.append(self.document)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        """List the overall verdicts and the failures. The grids and cells.csv have the cells."""
        sent = getattr(report, ATTRIBUTE, None)
        self.failures += report.failed
        if report.failed:
            listed = self.failures <= _MAX_FAILURES
        else:
            listed = bool(sent and Report.model_validate_json(sent).overall)
        # pytest-html does not escape the id.
        cells[1] = f'<td class="col-testId">{html.escape(self.context.scrub(report.nodeid))}</td>'
        if not listed:
            cells.clear()

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_html(self, report: pytest.TestReport, data: list[str]) -> None:
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        data[:] = [html.escape(self.context.scrub(text[-5000:]))]
