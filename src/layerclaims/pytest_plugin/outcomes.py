"""Turn a verdict, bad input or a crash into one of pytest's outcomes.

| What happened                                    | Exception          | Outcome |
|--------------------------------------------------|--------------------|---------|
| The claim is supported                           | none               | passed  |
| It is not supported, or is inconclusive          | `UnsupportedClaim` | xfailed |
| It was not evaluated                             | pytest's skip      | skipped |
| The gate objects to the verdict, whichever it is | `VerdictFailure`   | failed  |
| The input or the evidence is bad                 | `BadInput`         | failed  |
| The test crashed                                 | its own            | failed  |

Each item's result is also attached to its TestReport, for `session` to gather.
"""

from collections.abc import Generator

import pytest

from layerclaims._words import printable
from layerclaims.claims.verdicts import gate
from layerclaims.claims.verdicts.gate import Cause, Problem
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import REPORT_ONLY_FIELDS, Cell, Overall
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.pytest_plugin.context import RunContext
from layerclaims.pytest_plugin.items import REPORT, case_of
from layerclaims.report.run import ItemReport

# The attribute of a TestReport that holds our result. It is JSON text, which xdist can always send.
RESULT_ATTRIBUTE = "layerclaims"
_MAX_CELLS_LISTED = 3


class VerdictFailure(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """A test ends because of its verdict, and not because anything is broken."""

    __module__ = "builtins"  # As for pytest's own outcomes, a traceback then shows the bare name.


class UnsupportedClaim(VerdictFailure):
    """A verdict is not "supported", and the gate accepts that. Only this is reported as xfailed."""

    __module__ = "builtins"


class BadInput(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """A test ends on a LayerclaimsError, whose message is shown with no traceback."""

    __module__ = "builtins"


class OutcomesPlugin:
    """End each of our items with the right outcome, and attach its result to its report."""

    def __init__(self, context: RunContext) -> None:
        self._context = context

    def assert_supported(
        self, case: Case, result: Cell | Overall, *, show_traceback: bool = False
    ) -> None:
        """Return if a verdict is supported and the gate accepts it. Otherwise, end the test."""
        __tracebackhide__ = True
        problem = self._problem(case, result)
        if problem:
            message = f"{_explain(case, result)}\n{problem.text}"
            raise VerdictFailure(printable(message), pytrace=show_traceback)
        if result.verdict == Verdict.NOT_EVALUATED:
            pytest.skip(result.note if isinstance(result, Cell) else result.missing[0])
        if result.verdict != Verdict.SUPPORTED:
            raise UnsupportedClaim(printable(_explain(case, result)), pytrace=show_traceback)

    def conclude(
        self,
        item: pytest.Item,
        case: Case,
        result: Cell | Overall,
        failure: VerdictFailure | None = None,
    ) -> None:
        """Store an item's result for its report, and end the item as its verdict demands.

        `failure` is what `claim.check` raised, which is raised again to keep the test's traceback.
        If the test caught that exception, a new one is raised, so no test can hide its verdict.
        """
        __tracebackhide__ = True
        item.stash[REPORT] = self._report_of(case, result)
        item.user_properties += _junit_properties(result)
        if failure:
            raise failure
        self.assert_supported(case, result)

    def _problem(self, case: Case, result: Cell | Overall) -> Problem | None:
        """Return why a verdict fails the run, as when it differs from the record, or else None."""
        record = self._context.records[case.study.name]
        return gate.verdict_problem(self._context.mode, record, case, result)

    def _report_of(self, case: Case, result: Cell | Overall) -> ItemReport:
        """Make the report that an item sends to the session about its verdict."""
        problem = self._problem(case, result)
        problems = [problem] if problem else []
        if isinstance(result, Cell):
            return ItemReport(cell=result, problems=problems)
        is_recordable = case.is_in_registration and result.verdict != Verdict.NOT_EVALUATED
        recorded = self._context.records[case.study.name].verdict(result)
        return ItemReport(
            overall=result, problems=problems, unrecorded=is_recordable and not recorded
        )

    @pytest.hookimpl(tryfirst=True)  # A skip marker would end the set-up before we saw the item.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Give a claim's item an empty report, by which the other hooks know that it is ours."""
        if case_of(item):
            item.stash[REPORT] = ItemReport()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Show a LayerclaimsError from one of our items as a short message with no traceback."""
        try:
            return (yield)
        except LayerclaimsError as error:
            if REPORT not in item.stash:
                raise
            message = printable(self._context.shorten_paths(str(error)))
            if isinstance(error, MissingEvidence | Defect):  # Only an exhibit lets these through.
                raise pytest.skip.Exception(message) from None
            raise BadInput(message, pytrace=False) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, to see what an xfail marker did
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Settle the outcome of one of our items, and attach its result to the report."""
        error = call.excinfo.value if call.excinfo else None
        with pytest.MonkeyPatch.context() as patch:
            if isinstance(error, UnsupportedClaim) and not _shows_xfail_tracebacks(item.config):
                # A run has thousands of these, and a traceback is slow to format and to send.
                patch.setattr(item, "repr_failure", lambda excinfo: str(excinfo.value))
            test_report = yield
        if REPORT not in item.stash or (call.when != "call" and error is None):
            return test_report

        our_report = item.stash[REPORT] if call.when == "call" else ItemReport()
        case = case_of(item)
        if test_report.skipped and case and _must_not_be_skipped(case) and not our_report.problems:
            problem = gate.skipped_test_problem(case)
            test_report.outcome = "failed"
            test_report.longrepr = problem.text
            our_report.problems = [problem]
        elif isinstance(error, UnsupportedClaim):
            if not item.config.getoption("runxfail", False):
                test_report.outcome = "skipped"  # With `wasxfail`, this is how pytest says xfailed.
                test_report.wasxfail = str(error)
        elif error is not None and not isinstance(error, pytest.skip.Exception):
            # No xfail marker of the user's may hide a crash or a changed verdict.
            test_report.outcome = "failed"
            if hasattr(test_report, "wasxfail"):
                del test_report.wasxfail
            self._add_failure(our_report, item, error)
        setattr(test_report, RESULT_ATTRIBUTE, our_report.model_dump_json(exclude_defaults=True))
        return test_report

    def _add_failure(self, report: ItemReport, item: pytest.Item, error: BaseException) -> None:
        """Make sure that our report of a failed item says why it failed."""
        case = case_of(item)
        if isinstance(error, BadInput):
            report.problems = [Problem(kind=Cause.BROKEN, text=str(error))]
        elif not report.problems:
            # Without the cell's id, the same crash in many cells is listed only once.
            test = item.nodeid.partition("[")[0] if case else item.nodeid
            first_line = f"{type(error).__name__}: {error}".partition("\n")[0]
            text = self._context.shorten_paths(f"{test} crashed: {first_line:.200}")
            report.problems = [Problem(kind=Cause.BROKEN, text=text)]
        if case and not isinstance(error, VerdictFailure):
            report.crashed = case.study.name, case.claim


def _shows_xfail_tracebacks(config: pytest.Config) -> bool:
    return bool(config.getoption("runxfail", False) or config.getoption("xfail_tb", False))


def _must_not_be_skipped(case: Case) -> bool:
    """Tell whether a case is the overall verdict of a claim that is registered as `must_hold`."""
    return case.is_overall and case.spec.must_hold


def _junit_properties(result: Cell | Overall) -> list[tuple[str, str]]:
    """List a result's simple fields as text, which `--junitxml` writes beside the test."""
    fields = result.model_dump(
        mode="json", exclude={"by_model", "flags", "cells", *REPORT_ONLY_FIELDS}
    )
    return [(name, str(value)) for name, value in fields.items() if value not in (None, "")]


def _describe_cell(cell: Cell) -> str:
    if cell.printed:
        return f"{cell.measured}; printed {cell.printed}"
    return cell.measured


def _explain(case: Case, result: Cell | Overall) -> str:
    """Word a verdict with its numbers and its criterion, for pytest's own output."""
    if isinstance(result, Cell):
        criterion = case.spec.criterion.describe()
        return f"{result.verdict}: {_describe_cell(result)}. Criterion: {criterion}."

    tally = f" ({result.passing})" if result.passing else ""
    lines = [f"{result.verdict}{tally}. Criterion: {case.spec.rule()}."]
    unsupported = []
    for planned, cell in zip(case.cells, result.cells, strict=True):
        if cell.verdict != Verdict.SUPPORTED:
            unsupported.append((planned, cell))
    for planned, cell in unsupported[:_MAX_CELLS_LISTED]:
        cell_case = Case(case.study, case.claim, (planned,), planned.part)
        lines.append(f"  {cell_case!r}: {_describe_cell(cell)}")
    unlisted_count = len(unsupported) - _MAX_CELLS_LISTED
    if unlisted_count > 0:
        lines.append(f"  and {unlisted_count} more, which the report lists under this claim")
    return "\n".join(lines)
