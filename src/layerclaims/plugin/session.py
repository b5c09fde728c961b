"""The controller's side of a run: gathering results, recording them, and writing the outputs."""

import os
from collections.abc import Generator

import pytest

from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.plugin.context import Context
from layerclaims.plugin.html import Html
from layerclaims.plugin.outcomes import ATTRIBUTE
from layerclaims.report import document, exports, terminal, views
from layerclaims.report.run import Report, Run
from layerclaims.verdicts import gate, plan
from layerclaims.verdicts.gate import Cause, Problem
from layerclaims.verdicts.modes import Mode
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.record import Key
from layerclaims.verdicts.results import Cell, Overall, grouped


class Session:
    def __init__(self, context: Context, config: pytest.Config, selection: list[str]) -> None:
        self.context, self.config, self.selection = context, config, selection
        self.folder = context.root / "reports" / "latest"
        self.html = Html(context, config, self.folder / "results.html")
        self.received: list[tuple[int, Report]] = []
        self.faults: list[str] = []
        self.failures = 0
        self.ids: dict[str, int] = {}
        self.run: Run | None = None
        self.studies: list[views.StudyView] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.ids = {item.nodeid: index for index, item in enumerate(session.items)}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.ids = {nodeid: index for index, nodeid in enumerate(ids)}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            cause = report.longreprtext.strip().rpartition("\n")[2]
            self.faults.append(self.context.scrub(f"{report.nodeid} cannot be collected: {cause}"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.failures += report.failed
        if sent := getattr(report, ATTRIBUTE, None):
            self.received.append((self.ids.get(report.nodeid, 0), Report.model_validate_json(sent)))
        elif report.failed:
            self.faults.append(self.context.scrub(f"{report.nodeid} failed."))

    @property
    def _concerns_claims(self) -> bool:
        gated = self.context.mode is Mode.GATE and not self.config.getoption("collectonly")
        return bool(self.received) or gated or (bool(self.faults) and not self.failures)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if not self._concerns_claims:  # a run of other tests leaves the last report alone
                self.html.withdraw()

    def _gather(self, sent: list[Report]) -> Run:
        """The results in collection order, whichever worker finished first."""
        run = Run(self.context.studies, self.context.mode)
        run.overalls = [each.overall for each in sent if each.overall]
        cells = [c for o in run.overalls for c in o.cells] + [e.cell for e in sent if e.cell]
        run.cells = list({cell.key: cell for cell in cells}.values())
        run.drawn = [each.drawn for each in sent if each.drawn]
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
        for name, own in grouped(results, lambda result: result.study).items():
            study, record = self.context.studies[name], self.context.records[name]
            before = record.lines()
            own = [each for each in own if each.cohort in study.registration.cohorts]
            if not (self.selection or run.problems or self.failures):
                # Whole series ran, so layers and claims that are no longer registered can go.
                overall, cells = gate.orphans(study, record)
                dropped = {*cells, *(Key.of(each) for each in own if isinstance(each, Cell))}
                record.overall = {k: v for k, v in record.overall.items() if k not in overall}
                record.cells = {k: v for k, v in record.cells.items() if k not in dropped}
            digest = lock.digest if (lock := study.lock()) else None
            if record.lock != digest and not (record.lock and self.selection):
                run.accepted.append(
                    f"{name}'s lock: {record.lock or '(new)'} -> {digest or '(removed)'}"
                )
                record.lock = digest
            record.accept(own)
            run.accepted += record.changes_from(before)
            if any(each.verdict != Verdict.NOT_EVALUATED for each in own):
                record.write()

    @pytest.hookimpl(tryfirst=True)  # before pytest-html asks for the document
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._concerns_claims:
            return
        sent = [report for _, report in sorted(self.received, key=lambda entry: entry[0])]
        run = self.run = self._gather(sent)
        stopped = session.shouldfail or session.shouldstop
        if session.exitstatus == pytest.ExitCode.OK and run.problems:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED and run.mode is Mode.RAW:
            if not run.problems and not stopped:
                session.exitstatus = pytest.ExitCode.OK
        run.failed = session.exitstatus != pytest.ExitCode.OK
        try:
            if run.mode is Mode.RECORD and session.exitstatus != pytest.ExitCode.INTERRUPTED:
                self._record(run, sent)
            self.studies = views.studies(run)
            for view in self.studies:
                document.add_profiles(view)
            exports.write(self.folder, run, self.studies)
            self.html.publish(document.html(run, self.studies))
        except LayerclaimsError as error:
            run.problems.append(Problem(kind=Cause.BROKEN, text=str(error)))
            run.failed, session.exitstatus = True, pytest.ExitCode.TESTS_FAILED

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
        terminalreporter.line(f"Report: {os.path.relpath(self.html.path)}")
