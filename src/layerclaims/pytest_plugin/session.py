"""The controller's side of a run: gathering results, recording them, and writing the outputs."""

import os
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from layerclaims._files import writing
from layerclaims._words import printable
from layerclaims.claims.verdicts import gate, plan, recording
from layerclaims.claims.verdicts.gate import Cause, Problem
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.pytest_plugin.context import Context
from layerclaims.pytest_plugin.html import Html
from layerclaims.pytest_plugin.items import case_of
from layerclaims.pytest_plugin.outcomes import ATTRIBUTE
from layerclaims.report import document, exports, outputs, paper, terminal, views
from layerclaims.report.run import Report, Run


class Session:
    """Gathers a run's results and writes its outputs.

    Nothing on disk changes until the run begins to judge claims. A run that pytest refuses, that
    cannot be collected or that only lists its tests leaves the last run's files as they are.
    """

    def __init__(
        self, context: Context, config: pytest.Config, selection: list[str], *, is_dry_run: bool
    ) -> None:
        self.may_write = not is_dry_run
        self.context, self.config, self.selection = context, config, selection
        self.html = Html(context, config)
        self.begun = self.published = False
        self.received: list[tuple[int, Report]] = []
        self.nodeids: dict[tuple[object, ...], str] = {}
        self.faults: list[str] = []
        self.failures = 0
        self.ids: dict[str, int] = {}
        self.claim_ids: set[str] = set()  # unknown to xdist's controller
        self.run: Run | None = None
        self.studies: list[views.StudyView] = []

    def _begin(self) -> None:
        """From here on, even a killed run leaves no earlier success as its output."""
        if self.may_write and not self.begun:
            self.begun = True
            with suppress(LayerclaimsError):  # the end of the run meets this again, and reports it
                outputs.withdraw(self.context.root, "The run has not finished, or was cut off.")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if nodeid in self.claim_ids or self.context.mode is Mode.GATE:
            self._begin()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.ids = {item.nodeid: index for index, item in enumerate(session.items)}
        self.claim_ids = {item.nodeid for item in session.items if case_of(item)}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.ids = {nodeid: index for index, nodeid in enumerate(ids)}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            if not self.config.getoption("continue_on_collection_errors"):
                self.may_write = False  # pytest now stops, but under xdist it runs the other tests.
            cause = report.longreprtext.strip().rpartition("\n")[2]
            self.faults.append(
                self.context.relative(f"{report.nodeid} cannot be collected: {cause}")
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.failures += report.failed
        if text := getattr(report, ATTRIBUTE, None):
            self._begin()
            sent = Report.model_validate_json(text)
            if result := sent.cell or sent.overall:
                nodeid = self.context.relative(report.nodeid)
                self.nodeids[sent.cell.key if sent.cell else (result.study, result.claim)] = nodeid
            self.received.append((self.ids.get(report.nodeid, 0), sent))
            if sent.overall:
                self.html.overalls.add(report.nodeid)
        elif report.failed:
            self.faults.append(self.context.relative(f"{report.nodeid} failed."))

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        """With -q, a verdict that is no failure gets no dot. There would be thousands."""
        category, letter, word = yield
        is_verdict = any(name == "verdict" for name, _ in getattr(report, "user_properties", ()))
        quiet = is_verdict and not report.failed and self.config.get_verbosity() < 0
        return category, "" if quiet else letter, word

    def _gather(self, sent: list[Report]) -> Run:
        """The results in collection order, whichever worker finished first."""
        run = Run(self.context.studies, self.context.mode, nodeids=self.nodeids)
        run.overalls = [each.overall for each in sent if each.overall]
        cells = [c for o in run.overalls for c in o.cells] + [e.cell for e in sent if e.cell]
        run.cells = list({cell.key: cell for cell in cells}.values())
        run.drawn = [each.drawn for each in sent if each.drawn]
        run.crashed = {each.crashed for each in sent if each.crashed}
        moves = (self.context.records[each.study].move(each) for each in run.overalls)
        run.moves = list(dict.fromkeys(filter(None, moves)))
        run.unrecorded = sum(each.unrecorded for each in sent)
        # With --claims-raw, a failing cell is for its overall verdict to weigh.
        weighed = {cell.key for overall in run.overalls for cell in overall.cells}
        problems = [
            problem
            for each in sent
            for problem in each.problems
            if not (problem.kind is Cause.UNMET and each.cell and each.cell.key in weighed)
        ]
        judged = {(o.study, o.claim, o.cohort, o.part) for o in run.overalls}
        unjudged = [
            case
            for case in plan.every_case(run.studies.values(), by_model=self.context.by_model)
            if case.cohort and (case.study.name, case.claim, case.cohort, case.part) not in judged
        ]
        faults = list(self.faults)
        if run.mode is Mode.GATE and not problems and not faults:  # skipped tests, for one
            faults = [gate.untested(case.study, case.claim) for case in unjudged]
        problems += [Problem(kind=Cause.BROKEN, text=fault) for fault in faults]
        unique = {problem.text: problem for problem in problems}.values()
        run.problems = sorted(unique, key=lambda problem: problem.kind)
        reasons = [f"selected with {' and '.join(self.selection)}"] if self.selection else []
        if unjudged:
            total = len(unjudged) + len(judged)
            reasons.append(f"{len(unjudged)} of {total} overall verdicts did not run")
        run.partial = "; ".join(reasons)
        return run

    def _record(self, run: Run, sent: list[Report]) -> None:
        results: list[Cell | Overall] = [r for e in sent for r in (e.cell, e.overall) if r]
        selected = bool(self.selection)
        whole = not (selected or run.problems or self.failures)
        for name, own in grouped(results, lambda result: result.study).items():
            study = self.context.studies[name]
            left_out = recording.unsound(study, [c for home, c in run.crashed if home == name])
            sound = [each for each in own if each.claim not in left_out]
            run.accepted += recording.accept(study, sound, selected=selected, whole=whole)

    def _fail(self, session: pytest.Session, run: Run, error: LayerclaimsError) -> None:
        run.problems.append(Problem(kind=Cause.BROKEN, text=self.context.relative(str(error))))
        run.failed, session.exitstatus = True, pytest.ExitCode.TESTS_FAILED

    def _conclude(self, session: pytest.Session) -> Run:
        sent = [report for _, report in sorted(self.received, key=lambda entry: entry[0])]
        run = self._gather(sent)
        stopped = session.shouldfail or session.shouldstop
        if session.exitstatus == pytest.ExitCode.OK and run.problems:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED and run.mode is Mode.RAW:
            if not run.problems and not stopped:
                session.exitstatus = pytest.ExitCode.OK
        run.failed = session.exitstatus != pytest.ExitCode.OK
        if run.mode is Mode.RECORD and session.exitstatus != pytest.ExitCode.INTERRUPTED:
            try:
                self._record(run, sent)
            except LayerclaimsError as error:
                self._fail(session, run, error)
        return run

    @pytest.hookimpl(wrapper=True, trylast=True)  # around pytest-html, and before the summary
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if not self.begun:  # A refused run, or one of other tests, leaves the last report alone.
            yield
            self.html.dismiss()
            return
        if distributor := self.config.pluginmanager.get_plugin("dsession"):
            distributor.pytest_sessionfinish()  # so that xdist's idle workers free their memory
        run = self.run = self._conclude(session)
        self.studies = views.studies(run)
        for view in self.studies:
            document.add_profiles(view)
        files = exports.files(run, self.studies)
        self.html.title = paper.title(self.studies)
        self.html.document = document.html(run, self.studies, files)
        root = self.context.root
        try:
            with writing(outputs.folder(root)):
                yield
            outputs.publish(root, {"results.html": self.html.page(), **files})
            self.published = True
        except LayerclaimsError as error:
            self._fail(session, run, error)
            with suppress(LayerclaimsError):
                outputs.withdraw(root, run.problems[-1].text)
        finally:
            self.html.dismiss()

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # after pytest's own summary, so it stays in view
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        if not self.run:
            return
        terminalreporter.section("verdicts")
        width = max(self.config.get_terminal_writer().fullwidth, 100)
        verbose = self.config.get_verbosity() > 0
        for text, markup in terminal.lines(self.run, self.studies, width, verbose=verbose):
            terminalreporter.line(printable(text), **markup)
        if self.published:
            path = outputs.folder(self.context.root) / "results.html"
            terminalreporter.line(f"Report: {os.path.relpath(path)}")
