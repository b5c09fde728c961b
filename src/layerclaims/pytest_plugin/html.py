"""Put the results document into pytest-html's page, above a short log of the run."""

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
from layerclaims.pytest_plugin.context import RunContext
from layerclaims.report import outputs

_MAX_FAILURES_LISTED = 100  # pytest-html's table is slow with thousands of rows.
_MAX_MESSAGE_LENGTH = 5000  # characters
_TEST_ID_CELL = '<td class="col-testId">'


class HtmlPlugin:
    """Make the page `results.html`, with pytest-html's help if that is available.

    If the user turned pytest-html off, or asked it for a report elsewhere, it is left alone and our
    page has no log.

    Attributes
    ----------
    title, document : The page's title and the document's HTML, which the session sets at its end.
    overall_nodeids : The node ids of the overall verdicts, which the log lists.
    """

    def __init__(self, context: RunContext, config: pytest.Config) -> None:
        self.title = ""
        self.document = ""
        self.overall_nodeids: set[str] = set()
        self._context = context
        self._config = config
        self._failure_count = 0
        self._draft: Path | None = None  # pytest-html's temporary page, if we asked for one

        # The option exists only if pytest-html is loaded, and is None unless --html was given.
        is_installed_and_idle = config.getoption("htmlpath", "not installed") is None
        can_run = config.pluginmanager.has_plugin("metadata")  # which pytest-html depends on
        if is_installed_and_idle and can_run:
            with suppress(OSError):
                self._request_draft()

    def _request_draft(self) -> None:
        """Ask pytest-html for a temporary page, since it does not write files atomically."""
        folder = tempfile.TemporaryDirectory(prefix="layerclaims-")
        self._config.add_cleanup(folder.cleanup)
        self._draft = Path(folder.name, "results.html")
        self._config.option.htmlpath = str(self._draft)
        self._config.option.self_contained_html = True
        self._config.pluginmanager.register(self, "layerclaims-html")

    def dismiss(self) -> None:
        """Stop pytest-html from writing, or announcing, the draft that we asked it for."""
        if not self._draft:
            return
        for plugin in self._config.pluginmanager.get_plugins():
            if type(plugin).__module__ == "pytest_html.selfcontained_report":
                self._config.pluginmanager.unregister(plugin)

    def page(self) -> str:
        """Return the finished page: the document, and below it any log that pytest-html wrote."""
        if not self._draft:
            return outputs.page(self.title, self.document)
        page = read_text(self._draft).replace("<html>", '<html lang="en">', 1)
        # pytest-html asks for a title when the run starts, and ours is known only at its end.
        title = f"<title>{html.escape(printable(self.title))}</title>"
        return re.sub(r"<title.*?</title>", lambda _: title, page, count=1)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_report_title(self, report: Any) -> None:
        """Change two of pytest-html's settings. This hook is the only one that exposes them."""
        report.set_data("renderCollapsed", ["passed"])  # A keyboard cannot open a collapsed row.
        report.set_data("environment", {})  # It holds local paths. Our document has the versions.

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix.append(self.document)

    @pytest.hookimpl(optionalhook=True, wrapper=True, tryfirst=True)  # after a project's own hook
    def pytest_html_results_table_row(
        self, report: pytest.TestReport, cells: list[str]
    ) -> Generator[None]:
        """List only the overall verdicts and the failures, as the document shows all the rest.

        Here `cells` are the HTML cells of the table's row, and emptying them removes that row.
        """
        yield
        if report.failed:
            self._failure_count += 1
            is_listed = self._failure_count <= _MAX_FAILURES_LISTED
        else:
            is_listed = report.nodeid in self.overall_nodeids
        if not is_listed:
            cells.clear()
            return
        test_id = html.escape(self._context.shorten_paths(report.nodeid))  # pytest-html does not.
        for index, cell in enumerate(cells):
            if str(cell).startswith(_TEST_ID_CELL):
                cells[index] = f"{_TEST_ID_CELL}{test_id}</td>"

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_html(self, report: pytest.TestReport, data: list[str]) -> None:
        """Show only a test's message. Its traceback holds local paths and the user's own values."""
        crash = getattr(report.longrepr, "reprcrash", None)
        if crash:
            message = crash.message
        elif isinstance(report.longrepr, tuple):  # a skip
            _path, _line, message = report.longrepr
        else:
            message = report.longreprtext
        data[:] = [html.escape(self._context.shorten_paths(message)[:_MAX_MESSAGE_LENGTH])]
