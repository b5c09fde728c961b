"""Putting the document into pytest-html's report, above a short log."""

import html
import re
import tempfile
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from layerclaims._files import read_text
from layerclaims._words import printable
from layerclaims.pytest_plugin.context import Context
from layerclaims.report import outputs

_MAX_FAILURES = 100  # pytest-html's table is slow with thousands of rows


class Html:
    def __init__(self, context: Context, config: pytest.Config) -> None:
        self.context, self.config = context, config
        self.document, self.title, self.failures = "", "", 0
        self.overalls: set[str] = set()  # the ids of the overall verdicts
        self._draft: Path | None = None
        # If the user asked pytest-html for a report elsewhere, or turned it off, that stands.
        wanted = config.getoption("htmlpath", "off") is None
        if wanted and config.pluginmanager.has_plugin("metadata"):  # it cannot run without that
            with suppress(OSError):
                self._embed()

    def _embed(self) -> None:
        """pytest-html does not write atomically, so it gets a draft to write."""
        folder = tempfile.TemporaryDirectory(prefix="layerclaims-")
        self.config.add_cleanup(folder.cleanup)
        self._draft = Path(folder.name, "results.html")
        self.config.option.htmlpath, self.config.option.self_contained_html = str(self._draft), True
        self.config.pluginmanager.register(self, "layerclaims-html")

    def dismiss(self) -> None:
        """Stop pytest-html from writing, or announcing, the draft that we asked it for."""
        for plugin in self.config.pluginmanager.get_plugins() if self._draft else ():
            if type(plugin).__module__ == "pytest_html.selfcontained_report":
                self.config.pluginmanager.unregister(plugin)

    def page(self) -> str:
        """The document, with the log below it if pytest-html has written one."""
        if not self._draft:
            return outputs.page(self.title, self.document)
        page = read_text(self._draft).replace("<html>", '<html lang="en">', 1)
        title = f"<title>{html.escape(printable(self.title))}</title>"  # known only after the run
        return re.sub(r"<title.*?</title>", lambda _: title, page, count=1)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_report_title(self, report: Any) -> None:
        report.set_data("renderCollapsed", ["passed"])  # as a row opens only to a mouse
        report.set_data("environment", {})  # it holds paths; the document has the versions

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix.append(self.document)

    @pytest.hookimpl(optionalhook=True, wrapper=True, tryfirst=True)  # after a project's own hook
    def pytest_html_results_table_row(
        self, report: pytest.TestReport, cells: list[str]
    ) -> Generator[None]:
        """List the overall verdicts and the failures. The grids and cells.csv have the cells."""
        yield
        self.failures += report.failed
        is_overall = report.nodeid in self.overalls
        listed = self.failures <= _MAX_FAILURES if report.failed else is_overall
        opening = '<td class="col-testId">'  # pytest-html does not escape the id
        name = f"{opening}{html.escape(self.context.relative(report.nodeid))}</td>"
        cells[:] = [name if str(each).startswith(opening) else each for each in cells if listed]

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_html(self, report: pytest.TestReport, data: list[str]) -> None:
        """Give the message alone. A traceback holds this machine's paths, and users' values."""
        crash = getattr(report.longrepr, "reprcrash", None)
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        data[:] = [html.escape(self.context.relative(crash.message if crash else text)[:5000])]
