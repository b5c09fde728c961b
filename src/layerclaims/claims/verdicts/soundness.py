"""The one check before every verdict: whether a cell's numbers can bear one."""

import math

from layerclaims._words import number
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.errors import Defect
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import too_few

_ROUNDING = 1e-9
_NOT_FINITE = Defect(
    "the statistic is not a finite number",
    "Check that this layer varies from text to text, and what the test computes from it",
)
_NO_INTERVAL = Defect(
    "the statistic has sampling error, and no interval",
    "Ask for p_below if it has a p-value, or judge the value alone with interval = false",
)


def as_applied(criterion: Criterion, found: Estimate) -> Criterion:
    """The criterion, with its default settled. Only a plain number is judged by its value.

    So is a statistic whose p-value the criterion tests, if it has no interval.
    """
    if not criterion.prefers_interval:
        return criterion
    has_interval = found.low is not None and not math.isnan(found.low)
    doubts = (found.low, found.se, found.pvalue, found.defect, found.origins or None)
    is_plain = all(each is None for each in doubts) or found.value == found.pvalue
    by_interval = has_interval or not (is_plain or criterion.p_below)
    return criterion.model_copy(update={"interval": bool(by_interval)})


def _of_interval(criterion: Criterion, found: Estimate) -> Defect | None:
    value, low, high = float(found.value), float(found.low), float(found.high)
    slack = _ROUNDING * abs(value)
    if value < low - slack or value > high + slack:
        return Defect(
            f"the interval [{number(low)}, {number(high)}] cannot be of the value {number(value)}",
            "Compute both from one statistic. For a probe, choose folds whose labels are alike",
        )
    if not criterion.uses_interval:
        return None
    if math.isnan(low) or math.isnan(high):
        return found.defect or _NO_INTERVAL
    if high - low <= slack and criterion.extreme is None:
        return Defect(
            f"the interval of {number(value)} has no width, though other data might differ",
            "Add data on which the statistic varies; if it is exact, set interval = false",
        )
    return None


def _rounding_decides(criterion: Criterion, estimate: Estimate) -> bool:
    """Whether the value alone is judged, and lies within its rounding error of a bound."""
    if criterion.uses_interval:
        return False
    value = abs(estimate.value) if criterion.absolute else estimate.value
    for _, region in criterion.regions():
        if min(abs(value - region.low), abs(value - region.high)) <= estimate.rounding:
            return True
    return False


def _of_rounding(criterion: Criterion, estimate: Estimate) -> Defect | None:
    """Detect an effect that is no more than rounding error, where no interval allows for that."""
    rounding = estimate.rounding
    if rounding is None or not 0 < abs(estimate.value) <= rounding:
        return None
    spread = estimate.se or 0
    if criterion.uses_interval and estimate.low is not None:
        spread = (estimate.high - estimate.low) / 4  # about one standard error
    if spread > rounding and not _rounding_decides(criterion, estimate):
        return None
    return Defect(
        f"{number(float(estimate.value), 2)} is within the rounding error of the model's "
        f"arithmetic, which is about {number(float(rounding), 2)}",
        "Test a cell whose edit can reach what is scored, or make a larger edit",
    )


def defect(criterion: Criterion, found: Estimate) -> Defect | None:
    """Why this Estimate of one number gives no verdict, if it gives none."""
    if few := too_few(each for each in found.origins if each.noun == "groups"):
        return few
    if not math.isfinite(found.value):
        return found.defect or _NOT_FINITE
    applied = as_applied(criterion, found)
    if rounding := _of_rounding(applied, found):
        return rounding
    if found.low is not None and found.high is not None:
        if unsound := _of_interval(applied, found):
            return unsound
    elif applied.interval and not criterion.interval:
        return found.defect or _NO_INTERVAL
    if criterion.p_below and found.pvalue is not None and not 0 <= found.pvalue <= 1:
        return found.defect or Defect(
            f"its p-value is {number(float(found.pvalue))}",
            "Check the data that it is computed from",
        )
    if criterion.standard_errors and found.se is not None and not 0 <= found.se < math.inf:
        return found.defect or Defect("it has no standard error", "Add data")
    return None
