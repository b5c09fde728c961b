"""Gather the results of a run, set its exit status, and write its record, summary and report.

Under xdist this runs only in the controller, which sees nothing of an item but its TestReport.
"""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any

import pytest

from layerclaims._files import writing
from layerclaims._words import printable
from layerclaims.claims.verdicts import gate, plan, recording
from layerclaims.claims.verdicts.gate import Cause, Problem
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.record import Move
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.pytest_plugin.context import RunContext
from layerclaims.pytest_plugin.html import HtmlPlugin
from layerclaims.pytest_plugin.items import case_of
from layerclaims.pytest_plugin.outcomes import RESULT_ATTRIBUTE
from layerclaims.report import document, exports, outputs, paper, terminal, views
from layerclaims.report.run import ItemReport, RunResults

_MIN_SUMMARY_WIDTH = 100  # columns


class SessionPlugin:
    """Gather a run's results and write its outputs.

    Nothing on disk changes until the run begins to judge claims. A run that pytest refuses, that
    cannot be collected or that only lists its tests leaves the last run's files as they are.

    Parameters
    ----------
    selections : Whatever on the command line leaves claims or models out, such as "-k".
    is_dry_run : Whether an option such as --collect-only keeps the tests from running.
    """

    def __init__(
        self, context: RunContext, config: pytest.Config, selections: list[str], *, is_dry_run: bool
    ) -> None:
        self._context = context
        self._config = config
        self._selections = selections
        self._html = HtmlPlugin(context, config)
        self._may_write = not is_dry_run
        self._has_begun = False

        # What collection gave. xdist's controller does not learn which items are claims.
        self._collection_order: dict[str, int] = {}
        self._claim_nodeids: set[str] = set()

        # What the items have reported.
        self._received: list[tuple[str, ItemReport]] = []  # each with its item's node id
        self._other_faults: list[str] = []  # errors in collection, and failures of other tests
        self._failure_count = 0

        # What the end of the session makes of that, for the terminal summary.
        self._run: RunResults | None = None
        self._study_views: list[views.StudyView] = []
        self._is_published = False

    def _begin(self) -> None:
        """Withdraw the last run's outputs, so that a killed run leaves no old success behind."""
        if not self._may_write or self._has_begun:
            return
        self._has_begun = True
        with suppress(LayerclaimsError):  # The end of the run meets this again, and reports it.
            outputs.withdraw(self._context.root, "The run has not finished, or was cut off.")

    def _add_other_fault(self, message: str) -> None:
        self._other_faults.append(self._context.shorten_paths(message))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.failed:
            return
        if not self._config.getoption("continue_on_collection_errors"):
            self._may_write = False  # pytest now stops, but under xdist it runs the other tests.
        last_line = report.longreprtext.strip().rpartition("\n")[2]
        self._add_other_fault(f"{report.nodeid} cannot be collected: {last_line}")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collection_order = {item.nodeid: index for index, item in enumerate(session.items)}
        self._claim_nodeids = {item.nodeid for item in session.items if case_of(item)}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._collection_order = {nodeid: index for index, nodeid in enumerate(ids)}

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if nodeid in self._claim_nodeids or self._context.mode is Mode.GATE:
            self._begin()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failure_count += 1
        json_text = getattr(report, RESULT_ATTRIBUTE, None)
        if not json_text:
            if report.failed:
                self._add_other_fault(f"{report.nodeid} failed.")
            return
        self._begin()
        our_report = ItemReport.model_validate_json(json_text)
        self._received.append((report.nodeid, our_report))
        if our_report.overall:
            self._html.overall_nodeids.add(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        """With -q, print no dot for a verdict that is not a failure. There would be thousands."""
        category, letter, word = yield
        is_verdict = any(name == "verdict" for name, _ in getattr(report, "user_properties", ()))
        if is_verdict and not report.failed and self._config.get_verbosity() < 0:
            letter = ""
        return category, letter, word

    @pytest.hookimpl(wrapper=True, trylast=True)  # around pytest-html, and before the summary
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """Conclude the run, and write `reports/latest/`."""
        if not self._has_begun:  # A refused run, or one of other tests, leaves the report alone.
            yield
            self._html.dismiss()
            return
        xdist_session = self._config.pluginmanager.get_plugin("dsession")
        if xdist_session:
            xdist_session.pytest_sessionfinish()  # so that the idle workers free their memory

        run = self._conclude(session)
        self._run = run
        self._study_views = views.studies(run)
        for view in self._study_views:
            document.add_default_exhibits(view)
        files = exports.files(run, self._study_views)
        self._html.title = paper.title(self._study_views)
        self._html.document = document.html(run, self._study_views, files)

        root = self._context.root
        try:
            with writing(outputs.folder(root)):
                yield  # pytest-html now writes its page, with our document inside.
            outputs.publish(root, {"results.html": self._html.page(), **files})
            self._is_published = True
        except LayerclaimsError as error:
            self._fail(session, run, error)
            with suppress(LayerclaimsError):
                outputs.withdraw(root, run.problems[-1].text)
        finally:
            self._html.dismiss()

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # after pytest's own summary, so it stays in view
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        if not self._run:
            return
        terminalreporter.section("verdicts")
        width = max(self._config.get_terminal_writer().fullwidth, _MIN_SUMMARY_WIDTH)
        verbose = self._config.get_verbosity() > 0
        for text, markup in terminal.lines(self._run, self._study_views, width, verbose=verbose):
            terminalreporter.line(printable(text), **markup)
        if self._is_published:
            path = outputs.folder(self._context.root) / "results.html"
            terminalreporter.line(f"Report: {os.path.relpath(path)}")

    def _conclude(self, session: pytest.Session) -> RunResults:
        """Assemble the run's results, correct its exit status, and record it if that is wanted."""
        reports = self._reports_in_collection_order()
        run = self._assemble(reports)

        was_stopped = session.shouldfail or session.shouldstop
        if session.exitstatus == pytest.ExitCode.OK and run.problems:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED and run.mode is Mode.RAW:
            if not run.problems and not was_stopped:  # Cells failed, but their claims hold.
                session.exitstatus = pytest.ExitCode.OK
        run.failed = session.exitstatus != pytest.ExitCode.OK

        if run.mode is Mode.RECORD and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            try:
                self._record(run, reports)
            except LayerclaimsError as error:
                self._fail(session, run, error)
        return run

    def _reports_in_collection_order(self) -> list[ItemReport]:
        """Sort our reports, so that the outputs do not depend on which worker finished first."""

        def position(nodeid_and_report: tuple[str, ItemReport]) -> int:
            nodeid, _ = nodeid_and_report
            return self._collection_order.get(nodeid, 0)

        return [report for _, report in sorted(self._received, key=position)]

    def _assemble(self, reports: Sequence[ItemReport]) -> RunResults:
        """Put the items' reports together into what the documents are made from."""
        run = RunResults(
            self._context.studies, self._context.mode, nodeids=self._nodeids_of_results()
        )
        run.overalls = [report.overall for report in reports if report.overall]
        run.cells = _distinct_cells(reports)
        run.exhibits = [report.exhibit for report in reports if report.exhibit]
        run.crashed = {report.crashed for report in reports if report.crashed}
        run.unrecorded = sum(report.unrecorded for report in reports)
        run.moves = self._moves(run.overalls)

        unjudged = self._unjudged_cases(run.overalls)
        run.problems = self._problems(reports, unjudged)
        reasons_why_partial = []
        if self._selections:
            reasons_why_partial.append(f"selected with {' and '.join(self._selections)}")
        if unjudged:
            total = len(unjudged) + len(_overall_keys(run.overalls))
            reasons_why_partial.append(f"{len(unjudged)} of {total} overall verdicts did not run")
        run.partial = "; ".join(reasons_why_partial)
        return run

    def _nodeids_of_results(self) -> dict[tuple[object, ...], str]:
        """Map each cell's key, and each study and claim, to the node id of an item for it."""
        nodeids: dict[tuple[object, ...], str] = {}
        for nodeid, report in self._received:
            short_nodeid = self._context.shorten_paths(nodeid)
            if report.cell:
                nodeids[report.cell.key] = short_nodeid
            elif report.overall:
                nodeids[report.overall.study, report.overall.claim] = short_nodeid
        return nodeids

    def _moves(self, overalls: Iterable[Overall]) -> list[Move]:
        """List the value of each overall verdict that lies furthest from the record."""
        moves = []
        for overall in overalls:
            move = self._context.records[overall.study].largest_move(overall)
            if move and move not in moves:  # A model may be in two cohorts.
                moves.append(move)
        return moves

    def _unjudged_cases(self, overalls: Iterable[Overall]) -> list[Case]:
        """List the overall verdicts that the registrations call for and the run did not give."""
        judged = _overall_keys(overalls)
        studies = self._context.studies.values()
        unjudged = []
        for case in plan.every_case(studies, by_model=self._context.by_model):
            key = (case.study.name, case.claim, case.cohort, case.part)
            if case.is_overall and key not in judged:
                unjudged.append(case)
        return unjudged

    def _problems(self, reports: Sequence[ItemReport], unjudged: Iterable[Case]) -> list[Problem]:
        """List the distinct reasons why the run fails, with those of one kind together."""
        problems = _problems_of_items(reports)
        faults = self._other_faults
        if self._context.mode is Mode.GATE and not problems and not faults:
            # Nothing else explains a missing verdict, so its test must have been skipped.
            faults = [gate.describe_untested(case.study, case.claim) for case in unjudged]
        problems += [Problem(kind=Cause.BROKEN, text=fault) for fault in faults]
        by_text = {problem.text: problem for problem in problems}
        return gate.in_order_of_urgency(by_text.values())

    def _record(self, run: RunResults, reports: Iterable[ItemReport]) -> None:
        """Accept the results into each study's record, apart from those that a crash touched."""
        results: list[Cell | Overall] = []
        for report in reports:
            result = report.cell or report.overall
            if result:
                results.append(result)
        has_selection = bool(self._selections)
        is_complete = not (has_selection or run.problems or self._failure_count)
        for name, results_of_study in grouped(results, lambda result: result.study).items():
            study = self._context.studies[name]
            crashed = [claim for study_name, claim in run.crashed if study_name == name]
            left_out = recording.claims_affected_by_crashes(study, crashed)
            accepted = [result for result in results_of_study if result.claim not in left_out]
            run.accepted += recording.update_record(
                study, accepted, has_selection=has_selection, is_complete=is_complete
            )

    def _fail(self, session: pytest.Session, run: RunResults, error: LayerclaimsError) -> None:
        """Fail the run because one of its files could not be written."""
        text = self._context.shorten_paths(str(error))
        run.problems.append(Problem(kind=Cause.BROKEN, text=text))
        run.failed = True
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _overall_keys(overalls: Iterable[Overall]) -> set[tuple[str, str, str, str]]:
    """Identify each overall verdict by its study, claim, cohort and part."""
    return {(overall.study, overall.claim, overall.cohort, overall.part) for overall in overalls}


def _distinct_cells(reports: Sequence[ItemReport]) -> list[Cell]:
    """List each cell once, whether its own item reported it or only an overall verdict did."""
    cells = {}
    for report in reports:
        if report.overall:
            for cell in report.overall.cells:
                cells[cell.key] = cell
    for report in reports:
        if report.cell:
            cells[report.cell.key] = report.cell
    return list(cells.values())


def _problems_of_items(reports: Sequence[ItemReport]) -> list[Problem]:
    """List the items' problems, apart from those that an overall verdict has superseded.

    With --claims-raw, every cell that is not supported fails. But a claim may need only a majority
    of its cells, so such a failure counts only if no overall verdict has weighed that cell.
    """
    weighed_keys: set[object] = set()
    for report in reports:
        if report.overall:
            weighed_keys.update(cell.key for cell in report.overall.cells)
    problems = []
    for report in reports:
        is_weighed = report.cell is not None and report.cell.key in weighed_keys
        for problem in report.problems:
            if not (is_weighed and problem.kind is Cause.UNMET):
                problems.append(problem)
    return problems
