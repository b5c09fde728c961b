"""Whether one cell's numbers meet the conditions of a criterion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from layerclaims.claims.registration.criteria import Criterion, Region
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.errors import LayerclaimsError


@dataclass(frozen=True)
class Measurement:
    """One cell's numbers, which have passed the check of `soundness`. None is unknown."""

    value: float
    low: float | None = None
    high: float | None = None
    se: float | None = None
    pvalue: float | None = None
    smallest_pvalue: float | None = None


def is_out_of_reach(criterion: Criterion, found: Measurement) -> bool:
    """Whether the criterion asks for a p-value that so few observations cannot give."""
    bounds = [criterion.p_below]
    if found.value == found.pvalue:  # the value is itself a p-value
        bounds += [criterion.below, criterion.at_most and math.nextafter(criterion.at_most, 1)]
    return any(
        bound is not None and (found.smallest_pvalue or -math.inf) >= bound for bound in bounds
    )


def meets(
    criterion: Criterion,
    found: Measurement,
    *,
    figure: PrintedFigure | None = None,
    place: Region | None = None,
) -> Verdict:
    """The verdict on one cell.

    `figure` is the cell's printed figure. `place` is where a peak or a trough may lie, and
    `found` is then its position; for an ordering, `found` is the smallest step.
    """
    if found.value == found.pvalue and is_out_of_reach(criterion, found):
        return Verdict.INCONCLUSIVE
    return combine(_conditions(criterion, found, figure, place), "all")


def _lies_in(region: Region, low: float, high: float) -> Verdict:
    """Supported if the interval lies inside, not supported if outside, else inconclusive."""
    if region.closed:
        inside = region.low <= low and high <= region.high
        outside = high < region.low or low > region.high
    else:
        inside = region.low < low and high < region.high
        outside = high <= region.low or low >= region.high
    return Verdict.of(inside) if inside or outside else Verdict.INCONCLUSIVE


def _spanned(criterion: Criterion, low: float, high: float) -> tuple[float, float]:
    return (max(low, -high, 0), max(-low, high)) if criterion.absolute else (low, high)


def is_within_bounds(criterion: Criterion, low: float, high: float) -> bool:
    ends = _spanned(criterion, low, high)
    return all(_lies_in(region, *ends) is Verdict.SUPPORTED for _, region in criterion.regions())


def _conditions(
    criterion: Criterion, found: Measurement, figure: PrintedFigure | None, place: Region | None
) -> Iterator[Verdict]:
    low = high = found.value
    if criterion.interval or criterion.equivalent:
        low, high = _interval(found)
    low, high = _spanned(criterion, low, high)
    yield from (_lies_in(region, low, high) for _, region in criterion.regions())
    if place:
        yield _lies_in(place, low, high)
    for point, wanted in ((criterion.excludes, False), (criterion.includes, True)):
        if point is not None:
            ends = _interval(found)
            yield Verdict.of((ends[0] <= point <= ends[1]) == wanted)
    if criterion.p_below is not None:
        pvalue = _need(found.pvalue, "a p-value")
        unreachable = is_out_of_reach(criterion, found)
        yield Verdict.INCONCLUSIVE if unreachable else Verdict.of(pvalue < criterion.p_below)
    if figure:
        slack = 0.0
        if criterion.standard_errors:
            slack = criterion.standard_errors * math.sqrt(2) * _need(found.se, "a standard error")
        yield _lies_in(Region(figure.bounds[0] - slack, figure.bounds[1] + slack), low, high)


def _need(number: float | None, what: str) -> float:
    if number is None:
        raise LayerclaimsError(
            f"The criterion needs {what}, but the test gave claim.check none. "
            "Pass an Estimate that has one."
        )
    return number


def _interval(found: Measurement) -> tuple[float, float]:
    return _need(found.low, "an interval"), _need(found.high, "an interval")
