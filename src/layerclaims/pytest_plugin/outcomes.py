"""Turning a verdict, bad input or a crash into a pytest outcome."""

from collections.abc import Generator
from typing import Any

import pytest

from layerclaims._words import printable
from layerclaims.claims.verdicts import gate
from layerclaims.claims.verdicts.gate import Cause, Problem
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import FOR_THE_REPORT, Cell, Overall
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.pytest_plugin.context import Context
from layerclaims.pytest_plugin.items import REPORT, case_of
from layerclaims.report.run import Report

ATTRIBUTE = "layerclaims"  # of a TestReport; JSON text, which xdist can always send
_EXAMPLES = 3


class Judged(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """A verdict ends a test."""

    __module__ = "builtins"  # as pytest's own, so that a traceback shows the bare name


class Finding(Judged):
    """A claim is not supported, or is inconclusive. Nothing else is ever an expected failure."""

    __module__ = "builtins"


class Refused(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Bad input or evidence ends a test, and the overall verdicts that wait for it."""

    __module__ = "builtins"


def _shows_findings(item: pytest.Item) -> bool:
    """Whether pytest shows an expected failure's traceback, which is slow to make and to send."""
    return any(item.config.getoption(name, False) for name in ("runxfail", "xfail_tb"))


def _explain(case: Case, result: Cell | Overall) -> str:
    """The verdict, the value with its interval, and the criterion."""

    def describe(cell: Cell) -> str:
        return cell.measured + (f"; printed {cell.printed}" if cell.printed else "")

    if isinstance(result, Cell):
        rule = case.spec.criterion.describe()
        return f"{result.verdict}: {describe(result)}. Criterion: {rule}."
    against = [
        f"\n  {Case(case.study, case.claim, (spot,), spot.part)!r}: {describe(cell)}"
        for spot, cell in zip(case.spots, result.cells, strict=True)
        if cell.verdict != Verdict.SUPPORTED
    ]
    tally = f" ({result.passing})" if result.tally else ""
    if more := against[_EXAMPLES:]:
        against[_EXAMPLES:] = [f"\n  and {len(more)} more, which the claim's section lists"]
    return f"{result.verdict}{tally}. Criterion: {case.spec.rule()}." + "".join(against)


class Outcomes:
    def __init__(self, context: Context) -> None:
        self.context = context

    def _problem(self, case: Case, result: Cell | Overall) -> Problem | None:
        return gate.problem(self.context.mode, self.context.records[case.study.name], case, result)

    def check(self, case: Case, result: Cell | Overall, *, traced: bool = False) -> None:
        """Return only if the verdict is supported, and is no reason to fail the run."""
        __tracebackhide__ = True
        if problem := self._problem(case, result):
            raise Judged(printable(f"{_explain(case, result)}\n{problem.text}"), pytrace=traced)
        if result.verdict == Verdict.NOT_EVALUATED:
            pytest.skip(result.note if isinstance(result, Cell) else result.missing[0])
        if result.verdict != Verdict.SUPPORTED:
            raise Finding(printable(_explain(case, result)), pytrace=traced)

    def conclude(
        self, item: pytest.Item, case: Case, result: Cell | Overall, raised: Judged | None = None
    ) -> None:
        """Send an item's result, and end it: with what `claim.check` raised, if it did."""
        __tracebackhide__ = True
        problem = self._problem(case, result)
        sent = item.stash[REPORT] = Report(problems=[problem] if problem else [])
        if isinstance(result, Cell):
            sent.cell = result
        else:
            sent.overall = result
            known = self.context.records[case.study.name].verdict(result)
            is_judged = result.verdict != Verdict.NOT_EVALUATED
            sent.unrecorded = case.registered and is_judged and not known
        shown = result.model_dump(
            mode="json", exclude={"by_model", "flags", "cells", *FOR_THE_REPORT}
        )
        item.user_properties += [(k, str(v)) for k, v in shown.items() if v not in (None, "")]
        if raised:
            raise raised
        self.check(case, result)

    @pytest.hookimpl(tryfirst=True)  # before a skip mark ends the set-up
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if case_of(item):
            item.stash[REPORT] = Report()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Give bad input its short message, with no traceback."""
        try:
            return (yield)
        except LayerclaimsError as error:
            if REPORT not in item.stash:
                raise
            message = printable(self.context.relative(str(error)))
            if isinstance(error, MissingEvidence | Defect):  # in an exhibit
                raise pytest.skip.Exception(message) from None
            raise Refused(message, pytrace=False) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so it sees what xfail made of it
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        with pytest.MonkeyPatch.context() as patch:
            if call.excinfo and call.excinfo.errisinstance(Finding) and not _shows_findings(item):
                patch.setattr(item, "repr_failure", lambda raised: str(raised.value))
            report = yield
        if REPORT not in item.stash or (call.when != "call" and not call.excinfo):
            return report
        sent = item.stash[REPORT] if call.when == "call" else Report()
        case = case_of(item)
        if report.skipped and case and case.cohort and case.spec.must_hold and not sent.problems:
            report.outcome, report.longrepr = "failed", f"{case!r} must hold, and did not run."
            sent.problems = [Problem(kind=Cause.UNMET, text=report.longrepr)]
        elif call.excinfo and call.excinfo.errisinstance(Finding):
            if not item.config.getoption("runxfail", False):
                report.outcome, report.wasxfail = "skipped", str(call.excinfo.value)
        elif call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            # No xfail mark of the user's may hide a crash or a changed verdict.
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)
            if call.excinfo.errisinstance(Refused):
                sent.problems = [Problem(kind=Cause.BROKEN, text=str(call.excinfo.value))]
            elif not sent.problems:
                cause = f"{call.excinfo.typename}: {call.excinfo.value}".partition("\n")[0]
                test = item.nodeid.partition("[")[0] if case else item.nodeid
                text = self.context.relative(f"{test} crashed: {cause:.200}")
                sent.problems = [Problem(kind=Cause.BROKEN, text=text)]
            if case and not call.excinfo.errisinstance(Judged):
                sent.crashed = case.study.name, case.claim
        setattr(report, ATTRIBUTE, sent.model_dump_json(exclude_defaults=True))
        return report
