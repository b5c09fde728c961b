"""Running a claim's test for a cell, and gathering the cells of an overall verdict."""

import functools
from collections.abc import Generator
from contextlib import suppress
from typing import Literal, cast

import pytest

from layerclaims import _conversions
from layerclaims.claims.verdicts import judging, lost_intervals, weighing
from layerclaims.claims.verdicts.plan import Case, Place, Spot
from layerclaims.claims.verdicts.weighing import Outcome
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.pytest_plugin.claim import Claim
from layerclaims.pytest_plugin.items import CASE, OverallItem, case_of
from layerclaims.pytest_plugin.outcomes import Judged, Outcomes

_SETUP_ERROR = pytest.StashKey[Exception]()
_SETUP_CONVERSIONS = pytest.StashKey[list[_conversions.Conversion]]()
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


def _key(case: Case, spot: Spot) -> tuple[str, str, Place]:
    return case.study.name, case.claim, spot.place


def _why(case: Case, skipped: BaseException) -> str:
    if isinstance(skipped, MissingEvidence):
        return str(skipped)
    return f"The test of {case.claim} skipped{f' ({skipped})' if str(skipped) else ''}."


def _miscounted(item: pytest.Function, how: str) -> LayerclaimsError:
    return LayerclaimsError(
        f"{item.originalname} called claim.check {how} for one cell. "
        "Call it once, and give each further statistic its own part."
    )


def _refuse_unknown_setting(claim: Claim, error: TypeError) -> None:
    for key in claim.settings:
        if f"got an unexpected keyword argument {key!r}" in str(error):
            raise LayerclaimsError(
                f"{claim.study.path}: claims.{claim.id}: unknown setting {key!r}, which the test "
                f"passes on ({error}). Correct it, or remove it."
            ) from error


def run_unreported(item: pytest.Item, nextitem: pytest.Item | None) -> BaseException | None:
    """Run an item as pytest would, fixtures and all. Return what ended it, unless a verdict did."""
    errors: list[BaseException] = []
    for when in _PHASES:
        if when == "call" and errors:
            continue
        options = {"nextitem": nextitem} if when == "teardown" else {}
        step = functools.partial(
            getattr(item.ihook, f"pytest_runtest_{when}"), item=item, **options
        )
        call = pytest.CallInfo.from_call(step, when, (pytest.exit.Exception, KeyboardInterrupt))
        item.ihook.pytest_runtest_makereport(item=item, call=call)  # tmp_path relies on this
        if call.excinfo and not call.excinfo.errisinstance(Judged):
            errors.append(call.excinfo.value)
    return errors[-1] if errors else None


class Running:
    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self.known: dict[tuple[str, str, Place], Outcome | BaseException] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        """A fixture meets missing or bad evidence before its test does. The call reports that."""
        if not (isinstance(item, pytest.Function) and (case := case_of(item))):
            return (yield)
        try:
            with _conversions.recording() as item.stash[_SETUP_CONVERSIONS]:
                return (yield)
        except Exception as error:
            with suppress(LayerclaimsError):
                if not isinstance(error, LayerclaimsError):
                    if weighing.without_test(case, case.spots[0]) is None:
                        raise
            item.stash[_SETUP_ERROR] = error

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        item = pyfuncitem
        if not (case := case_of(item)):
            return (yield)
        (spot,), claim = case.spots, cast(Claim, item.callspec.params["claim"])
        outcome: Outcome | None = None

        def judge(measured: judging.Measured) -> None:
            __tracebackhide__ = True
            nonlocal outcome
            if outcome is not None:
                raise _miscounted(item, "more than once")
            outcome = lost_intervals.read(case.spec.criterion, measured, conversions)
            self.outcomes.check(case, weighing.cell(case, spot, outcome), traced=True)

        failure, claim._judge = None, judge
        try:
            outcome = weighing.without_test(case, spot)
            if outcome is None:  # else the test is not called, and `conclude` raises
                if _SETUP_ERROR in item.stash:
                    raise item.stash[_SETUP_ERROR]
                with _conversions.recording() as conversions:
                    conversions += item.stash.get(_SETUP_CONVERSIONS, [])
                    yield
        except Judged as raised:
            failure = raised
        except Defect as defect:
            outcome = judging.Reading.undefined(defect)
        except (MissingEvidence, pytest.skip.Exception) as missing:
            outcome = _why(case, missing)
        except TypeError as error:
            _refuse_unknown_setting(claim, error)
            raise
        finally:
            claim._judge = None
        if outcome is None:
            raise _miscounted(item, "0 times")
        self.known[_key(case, spot)] = outcome
        self.outcomes.conclude(item, case, weighing.cell(case, spot, outcome), failure)
        return True

    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """Before an overall item, run those of its cells that this process has not run."""
        if not isinstance(item, OverallItem) or item.config.getoption("setuponly", False):
            return
        case, known = item.stash[CASE], self.known
        item.conclude = functools.partial(self._conclude, item, case)
        for spot in case.spots:
            key = _key(case, spot)
            if key not in known:
                if error := run_unreported(item.twins()[case.claim, spot.place], item):
                    known[key] = (
                        _why(case, error) if isinstance(error, pytest.skip.Exception) else error
                    )
            if isinstance(known[key], BaseException):
                return

    def _conclude(self, item: OverallItem, case: Case) -> None:
        __tracebackhide__ = True
        cells = []
        for spot in case.spots:
            if isinstance(outcome := self.known[_key(case, spot)], BaseException):
                raise outcome
            cells.append(weighing.cell(case, spot, outcome))
        self.outcomes.conclude(item, case, weighing.overall(case, cells))
