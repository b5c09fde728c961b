"""Decide whether one cell's numbers meet the conditions of a criterion, such as `above = 0`.

A condition that is judged by a confidence interval has three outcomes. It is supported if the whole
interval meets it, not supported if none of the interval does, and inconclusive otherwise. A
condition that is judged by the value alone treats the value as an interval with no width.
"""

import math
from dataclasses import dataclass

from layerclaims.claims.registration.criteria import Criterion, Region
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.errors import LayerclaimsError
from layerclaims.stats.estimate import Estimate


@dataclass(frozen=True)
class CellNumbers:
    """The plain numbers of one cell, after any correction. Those that it lacks are None.

    They mean what the attributes of an Estimate with the same names do.
    """

    value: float
    low: float | None = None
    high: float | None = None
    se: float | None = None
    pvalue: float | None = None
    smallest_pvalue: float | None = None

    @property
    def is_pvalue(self) -> bool:
        """Whether the value that the test checked is itself a p-value."""
        return self.value == self.pvalue


def with_interval_decided(criterion: Criterion, estimate: Estimate) -> Criterion:
    """Set a criterion's `interval` for one statistic, if the registration left it to the default.

    By default the confidence interval decides. The value alone decides only for a statistic with no
    interval that either has no sampling error, as a count has none, or has its p-value tested.
    """
    if not criterion.prefers_interval:
        return criterion
    signs_of_sampling = (estimate.low, estimate.se, estimate.pvalue, estimate.defect)
    is_plain_number = not estimate.origins and all(sign is None for sign in signs_of_sampling)
    is_pvalue = estimate.value == estimate.pvalue
    value_is_enough = is_plain_number or is_pvalue or criterion.p_below
    has_interval = estimate.low is not None and not math.isnan(estimate.low)
    return criterion.model_copy(update={"interval": has_interval or not value_is_enough})


def is_pvalue_out_of_reach(criterion: Criterion, numbers: CellNumbers) -> bool:
    """Tell whether the criterion asks for a lower p-value than the test could possibly give.

    With 19 shuffles, for example, a permutation test cannot give less than 0.05.
    """
    smallest = numbers.smallest_pvalue
    if not smallest:
        return False
    if criterion.p_below is not None and smallest >= criterion.p_below:
        return True
    if not numbers.is_pvalue:
        return False
    if criterion.below is not None and smallest >= criterion.below:
        return True
    return criterion.at_most is not None and smallest > criterion.at_most


def meets(
    criterion: Criterion,
    numbers: CellNumbers,
    *,
    figure: PrintedFigure | None = None,
    allowed_positions: Region | None = None,
    unadjusted: CellNumbers | None = None,
) -> Verdict:
    """Return the verdict of all the criterion's conditions together.

    Parameters
    ----------
    numbers : The cell's statistic. For a peak or a trough that is its position, and for an ordering
        it is the smallest step.
    figure : The printed figure that the value should reproduce, if there is one.
    allowed_positions : Where the peak or the trough may lie, if the claim is about one.
    unadjusted : The statistic before its interval was widened for a search. `includes` is judged
        on this one, since a wider interval would make that condition easier.
    """
    if numbers.is_pvalue and is_pvalue_out_of_reach(criterion, numbers):
        return Verdict.INCONCLUSIVE

    low = high = numbers.value
    if criterion.interval or criterion.equivalent:
        low, high = _interval(numbers)
    if criterion.absolute:
        low, high = _absolute_interval(low, high)
    verdicts = [_lies_in(region, low, high) for _, region in criterion.regions()]
    if allowed_positions:
        verdicts.append(_lies_in(allowed_positions, low, high))
    if criterion.excludes is not None:
        verdicts.append(Verdict.of(not _interval_includes(numbers, criterion.excludes)))
    if criterion.includes is not None:
        verdicts.append(Verdict.of(_interval_includes(unadjusted or numbers, criterion.includes)))
    if criterion.p_below is not None:
        pvalue = _required(numbers.pvalue, "a p-value")
        if is_pvalue_out_of_reach(criterion, numbers):
            verdicts.append(Verdict.INCONCLUSIVE)
        else:
            verdicts.append(Verdict.of(pvalue < criterion.p_below))
    if figure:
        verdicts.append(_lies_in(_values_that_reproduce(figure, criterion, numbers), low, high))
    return combine(verdicts, "all")


def is_within_bounds(criterion: Criterion, low: float, high: float) -> bool:
    """Tell whether a whole interval meets the criterion's bounds. Other conditions are ignored."""
    if criterion.absolute:
        low, high = _absolute_interval(low, high)
    regions = criterion.regions()
    return all(_lies_in(region, low, high) is Verdict.SUPPORTED for _, region in regions)


def _lies_in(region: Region, low: float, high: float) -> Verdict:
    """Judge whether an interval lies inside a region, outside it, or across its edge."""
    if region.closed:
        is_inside = region.low <= low and high <= region.high
        is_outside = high < region.low or low > region.high
    else:
        is_inside = region.low < low and high < region.high
        is_outside = high <= region.low or low >= region.high
    if is_inside:
        return Verdict.SUPPORTED
    if is_outside:
        return Verdict.NOT_SUPPORTED
    return Verdict.INCONCLUSIVE


def _absolute_interval(low: float, high: float) -> tuple[float, float]:
    """Return the range of |x| for x in an interval. [-1, 3] gives [0, 3]."""
    return max(low, -high, 0), max(-low, high)


def _values_that_reproduce(
    figure: PrintedFigure, criterion: Criterion, numbers: CellNumbers
) -> Region:
    """Return the values that round to a printed figure, widened for sampling error if allowed."""
    low, high = figure.bounds
    if not criterion.standard_errors:
        return Region(low, high)
    # The printed figure came from another sample, so the difference has twice the variance.
    margin = criterion.standard_errors * math.sqrt(2) * _required(numbers.se, "a standard error")
    return Region(low - margin, high + margin)


def _interval(numbers: CellNumbers) -> tuple[float, float]:
    return _required(numbers.low, "an interval"), _required(numbers.high, "an interval")


def _interval_includes(numbers: CellNumbers, point: float) -> bool:
    low, high = _interval(numbers)
    return low <= point <= high


def _required(number: float | None, description: str) -> float:
    """Return a number that the criterion needs, or raise an error that names it if it is None."""
    if number is None:
        raise LayerclaimsError(
            f"The criterion needs {description}, but the statistic that the test passed to "
            "claim.check has none. Pass an Estimate that has one."
        )
    return number
