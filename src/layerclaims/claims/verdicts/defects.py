"""Find the reasons why a cell's numbers cannot be trusted to give any verdict.

Every statistic is checked here before its criterion is applied. A cell with a Defect is
"undefined": it is inconclusive and has no value, and its note gives the reason and the remedy.
"""

import math

from layerclaims._words import number
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.conditions import with_interval_decided
from layerclaims.errors import Defect
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import too_few

_RELATIVE_TOLERANCE = 1e-9  # for floating-point error in the ends of an interval
_NOT_FINITE = Defect(
    "the statistic is not a finite number",
    "Check that this layer varies from text to text, and what the test computes from it",
)
_NO_INTERVAL = Defect(
    "the statistic has sampling error, and no interval that would show its size",
    "Set p_below in the criterion if the statistic has a p-value, or set interval = false to "
    "judge the value alone",
)


def find_defect(criterion: Criterion, estimate: Estimate) -> Defect | None:
    """Return the reason why an Estimate of one number can give no verdict, if there is one.

    Where the Estimate itself says why one of its numbers is NaN, that reason is preferred.
    """
    too_few_groups = too_few(origin for origin in estimate.origins if origin.noun == "groups")
    if too_few_groups:
        return too_few_groups
    if not math.isfinite(estimate.value):
        return estimate.defect or _NOT_FINITE

    applied = with_interval_decided(criterion, estimate)
    defect = _rounding_defect(applied, estimate)
    if defect:
        return defect
    if estimate.low is not None and estimate.high is not None:
        defect = _interval_defect(applied, estimate)
        if defect:
            return defect
    elif applied.interval and not criterion.interval:
        # An interval that the registration asks for outright is an error in the test instead.
        return estimate.defect or _NO_INTERVAL

    if criterion.p_below and estimate.pvalue is not None and not 0 <= estimate.pvalue <= 1:
        return estimate.defect or Defect(
            f"its p-value is {number(float(estimate.pvalue))}, and should lie between 0 and 1",
            "Check the data that it is computed from",
        )
    if criterion.standard_errors and estimate.se is not None and not 0 <= estimate.se < math.inf:
        return estimate.defect or Defect("the statistic has no standard error", "Add data")
    return None


def _interval_defect(criterion: Criterion, estimate: Estimate) -> Defect | None:
    """Detect an interval that leaves out its own value, or that is needed and says nothing."""
    value, low, high = float(estimate.value), float(estimate.low), float(estimate.high)
    tolerance = _RELATIVE_TOLERANCE * abs(value)
    if value < low - tolerance or value > high + tolerance:
        return Defect(
            f"the interval [{number(low)}, {number(high)}] does not contain its own value, "
            f"{number(value)}",
            "Compute both from one statistic. For a probe, choose folds whose labels are alike",
        )
    if not criterion.uses_interval:
        return None
    if math.isnan(low) or math.isnan(high):
        return estimate.defect or _NO_INTERVAL
    # The position of a peak is a whole number, so every resample may well agree on it.
    if high - low <= tolerance and criterion.extreme is None:
        return Defect(
            f"the interval of {number(value)} has no width, though other data might differ",
            "Add data on which the statistic varies; if it is exact, set interval = false",
        )
    return None


def _rounding_defect(criterion: Criterion, estimate: Estimate) -> Defect | None:
    """Detect an effect that is no more than rounding error, where no interval allows for that."""
    rounding = estimate.rounding
    if rounding is None or not 0 < abs(estimate.value) <= rounding:
        return None
    sampling_error = estimate.se or 0
    if criterion.uses_interval and estimate.low is not None:
        sampling_error = (estimate.high - estimate.low) / 4  # about one standard error
    if sampling_error > rounding and not _rounding_decides(criterion, estimate):
        return None
    return Defect(
        f"{number(float(estimate.value), 2)} is within the rounding error of the model's "
        f"arithmetic, which is about {number(float(rounding), 2)}",
        "Test a cell whose edit can reach what is scored, or make a larger edit",
    )


def _rounding_decides(criterion: Criterion, estimate: Estimate) -> bool:
    """Tell whether the value alone is judged, and lies within its rounding error of a bound."""
    if criterion.uses_interval:
        return False
    value = abs(estimate.value) if criterion.absolute else estimate.value
    for _, region in criterion.regions():
        if min(abs(value - region.low), abs(value - region.high)) <= estimate.rounding:
            return True
    return False
