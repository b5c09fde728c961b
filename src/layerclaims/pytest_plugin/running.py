"""Run a claim's test for each cell, and combine the cells' results for each overall verdict.

A cell is one combination of a claim's models, layers and parts, and an overall verdict combines the
cells of a cohort, which is a registered group of models. Three types describe a cell. A `Case` is
what one pytest item is about, a `PlannedCell` is a cell that is still to be judged as a member of
one cohort, and a `Cell` is the result.

A model's evidence is what was extracted from it and saved earlier, for the tests to read.
"""

import functools
from collections.abc import Callable, Generator
from typing import Literal, cast

import pytest

from layerclaims import _conversions
from layerclaims.claims.verdicts import cell_verdict
from layerclaims.claims.verdicts.checked_statistic import CheckedStatistic, Measured
from layerclaims.claims.verdicts.lost_intervals import read_restoring_interval
from layerclaims.claims.verdicts.overall_verdict import judge_overall
from layerclaims.claims.verdicts.plan import Case, CellAddress, PlannedCell
from layerclaims.claims.verdicts.results import Cell
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.pytest_plugin.claim import Claim
from layerclaims.pytest_plugin.items import CASE, OverallItem, case_of
from layerclaims.pytest_plugin.outcomes import OutcomesPlugin, VerdictFailure

# These two carry what happened in an item's pytest fixtures over to the call of its test.
_SETUP_ERROR = pytest.StashKey[Exception]()
_SETUP_CONVERSIONS = pytest.StashKey[list[_conversions.Conversion]]()


class CellRun:
    """What one run of a cell's test gave: the statistic that it checked, or why there is none.

    The cell is judged when its result is first asked for, and that result is then reused.
    """

    def __init__(
        self, case: Case, statistic: CheckedStatistic | None = None, *, skip_reason: str = ""
    ) -> None:
        self.statistic = statistic
        self._case = case
        self._skip_reason = skip_reason
        self._result: Cell | None = None

    def result(self, planned: PlannedCell) -> Cell:
        """Return the cell's result as a member of the cohort that `planned` names.

        The test of a model in two cohorts runs only once, under the first. Its statistic is judged
        again for the second, whose corrections for multiple comparisons may differ.
        """
        if planned != self._case.cell:
            return self._judge(planned)
        if self._result is None:
            self._result = self._judge(planned)
        return self._result

    def _judge(self, planned: PlannedCell) -> Cell:
        if self.statistic is None:
            return cell_verdict.unevaluated_cell(self._case, planned, self._skip_reason)
        return cell_verdict.judge_cell(self._case, planned, self.statistic)


class RunningPlugin:
    """Call the tests of cells, and remember what each gave for the overall verdicts."""

    def __init__(self, outcomes: OutcomesPlugin) -> None:
        self._outcomes = outcomes
        # A key holds the study's name, the claim's id, and the cell's model (or cohort), layer and
        # part. An exception is one that ended a spare item: see `pytest_runtest_protocol`.
        self._runs: dict[tuple[str, str, CellAddress], CellRun | BaseException] = {}

    def run_of(self, case: Case, planned: PlannedCell) -> CellRun | BaseException | None:
        """Return what the test of one of a case's cells gave, or None if it has given nothing."""
        return self._runs.get((case.study.name, case.claim, planned.address))

    def _remember(self, case: Case, planned: PlannedCell, run: CellRun | BaseException) -> None:
        self._runs[case.study.name, case.claim, planned.address] = run

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        """Put off the error of a pytest fixture that met missing or bad evidence.

        Raised here, it would be reported as an error in the set-up. In the call phase it gets the
        same treatment as if the test itself had met that evidence.

        This also logs each conversion that a fixture makes of an Estimate to a plain number, as in
        `float(estimate)`, since that drops the confidence interval which the verdict may need.
        """
        case = case_of(item)
        if not case or case.is_overall:
            return (yield)
        try:
            with _conversions.recording() as conversions:
                item.stash[_SETUP_CONVERSIONS] = conversions
                return (yield)
        except Exception as error:
            if not isinstance(error, LayerclaimsError) and _has_usable_evidence(case):
                raise
            item.stash[_SETUP_ERROR] = error

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """Call a cell's test, judge the statistic that it checks, and report the result.

        A test that raises a `Defect`, which says that its result would not be true, leaves the cell
        undefined. One that skips or lacks evidence leaves the cell not evaluated. Either way the
        cell has a result for the overall verdict, which it does not after any other error.

        `OutcomesPlugin.conclude` then stores that result for the report, and makes the item pass,
        skip, xfail or fail accordingly.
        """
        __tracebackhide__ = True
        item = pyfuncitem
        case = case_of(item)
        if not case:
            return (yield)
        claim = cast(Claim, item.callspec.params["claim"])
        run: CellRun | None = None

        def judge(measured: Measured) -> None:
            """Do the work of `claim.check(measured)`, and end the test unless the cell passes."""
            __tracebackhide__ = True
            nonlocal run
            if run is not None:
                raise LayerclaimsError(
                    f"{item.originalname} called claim.check more than once for the same model, "
                    "layer and part. Call it once, and register a part for each further statistic."
                )
            # `conversions` is the log that is opened below, before the test starts. If the test
            # turned an Estimate into a plain number, the log may restore its confidence interval.
            statistic = read_restoring_interval(case.spec.criterion, measured, conversions)
            run = CellRun(case, statistic)
            self._outcomes.assert_supported(case, run.result(case.cell), show_traceback=True)

        failure = None
        claim._judge = judge
        try:
            # If either of these raises, the test is never called. pytest allows that only if this
            # hook raises too, and `conclude` does so for any cell that is not supported.
            cell_verdict.check_evidence(case)
            if _SETUP_ERROR in item.stash:
                raise item.stash[_SETUP_ERROR]
            with _conversions.recording() as conversions:
                conversions += item.stash.get(_SETUP_CONVERSIONS, [])
                yield
        except VerdictFailure as raised_by_check:
            failure = raised_by_check
        except Defect as defect:  # The result would not be true, so the cell is undefined.
            run = CellRun(case, CheckedStatistic.undefined(defect))
        except MissingEvidence as missing:
            run = CellRun(case, skip_reason=str(missing))
        except pytest.skip.Exception as skip:
            run = _skipped_run(case, skip)
        except TypeError as error:
            _refuse_unknown_setting(claim, error)
            raise
        finally:
            claim._judge = None

        if run is None:
            raise LayerclaimsError(
                f"{item.originalname} ended without calling claim.check, so there is nothing to "
                "judge. End the test with `claim.check(statistic)`."
            )
        self._remember(case, case.cell, run)
        self._outcomes.conclude(item, case, run.result(case.cell), failure)
        return True

    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """Before an overall item, run those of its cells that this process has not run.

        Each is run on a spare, which is an unreported copy of the cell's item. That cannot wait for
        the overall item's own call, as pytest sets up only one item at a time. This hook returns
        None, so pytest then runs the overall item as usual.
        """
        if not isinstance(item, OverallItem) or item.config.getoption("setuponly", False):
            return
        case = item.stash[CASE]
        item.conclude = functools.partial(self._conclude_overall, item, case)
        for planned in case.cells:
            if self.run_of(case, planned) is None:
                spare = item.spare_item(case, planned.address)
                error = run_unreported(spare, next_item=item)
                if isinstance(error, pytest.skip.Exception):
                    self._remember(case, planned, _skipped_run(spare.stash[CASE], error))
                elif error:
                    self._remember(case, planned, error)
            if isinstance(self.run_of(case, planned), BaseException):
                return  # There will be no verdict, so the other cells need not run.

    def _conclude_overall(self, item: OverallItem, case: Case) -> None:
        """End an overall item with its verdict, or with the error that ended one of its cells."""
        __tracebackhide__ = True
        cells = []
        for planned in case.cells:
            run = self.run_of(case, planned)
            assert run is not None
            if isinstance(run, BaseException):
                raise run
            cells.append(run.result(planned))
        self._outcomes.conclude(item, case, judge_overall(case, cells))


def _has_usable_evidence(case: Case) -> bool:
    """Tell whether each model of a cell has saved evidence that is sound and has its layer."""
    try:
        cell_verdict.check_evidence(case)
    except LayerclaimsError:
        return False
    return True


def _skipped_run(case: Case, skip: BaseException) -> CellRun:
    detail = f" ({skip})" if str(skip) else ""
    return CellRun(case, skip_reason=f"The test of {case.claim} skipped{detail}.")


def _refuse_unknown_setting(claim: Claim, error: TypeError) -> None:
    """Blame the registration for a TypeError that came from passing `**claim.settings`."""
    for key in claim.settings:
        if f"got an unexpected keyword argument {key!r}" in str(error):
            raise LayerclaimsError(
                f"{claim.study.path}: claims.{claim.id}: unknown setting {key!r}. The test passes "
                f"it to a function that has no such argument ({error}). Correct it, or remove it."
            ) from error


def run_unreported(item: pytest.Item, next_item: pytest.Item | None) -> BaseException | None:
    """Run an item with its pytest fixtures, as pytest would, but without reporting it.

    The result is the last exception that the item raised, unless that was only a verdict. Fixtures
    that `next_item` also needs are not torn down.
    """

    def run_phase(
        phase: Literal["setup", "call", "teardown"], hook: Callable[[], object]
    ) -> BaseException | None:
        call = pytest.CallInfo.from_call(hook, phase, (pytest.exit.Exception, KeyboardInterrupt))
        item.ihook.pytest_runtest_makereport(item=item, call=call)  # `tmp_path` relies on this.
        if call.excinfo and not call.excinfo.errisinstance(VerdictFailure):
            return call.excinfo.value
        return None

    hooks = item.ihook
    error = run_phase("setup", lambda: hooks.pytest_runtest_setup(item=item))
    if error is None:
        error = run_phase("call", lambda: hooks.pytest_runtest_call(item=item))
    teardown_error = run_phase(
        "teardown", lambda: hooks.pytest_runtest_teardown(item=item, nextitem=next_item)
    )
    return teardown_error or error
