"""Criteria: typed conditions on a measurement, never text that is evaluated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from layerclaims.errors import LayerclaimsError
from layerclaims.registration.base import Section
from layerclaims.registration.layers import Position
from layerclaims.registration.printed import PrintedFigure
from layerclaims.registration.verdicts import Verdict, combine

Positive = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class Measurement:
    """One cell's numbers. None is unknown, and NaN is undefined."""

    value: float
    low: float | None = None
    high: float | None = None
    se: float | None = None
    pvalue: float | None = None
    smallest_pvalue: float | None = None


@dataclass(frozen=True)
class Region:
    """The values that a condition accepts."""

    low: float = -math.inf
    high: float = math.inf
    closed: bool = True

    def judge(self, low: float, high: float) -> Verdict:
        """Supported if the interval lies inside, not supported if outside, else inconclusive."""
        if self.closed:
            inside = self.low <= low and high <= self.high
            outside = high < self.low or low > self.high
        else:
            inside = self.low < low and high < self.high
            outside = high <= self.low or low >= self.high
        return Verdict.of(inside) if inside or outside else Verdict.INCONCLUSIVE


class Equivalence(Section):
    to: float = 0
    margin: Positive


class Criterion(Section):
    """Conditions that must all hold. docs/registration.md defines each."""

    above: float | None = None
    below: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    between: tuple[float, float] | None = None
    equivalent: Equivalence | None = None
    excludes: float | None = None
    includes: float | None = None
    p_below: Annotated[float, Field(gt=0, lt=1)] | None = None
    published: Literal["rounded", "resampled"] | None = None
    order: Literal["increasing", "decreasing"] | None = None
    peak: Position | None = None
    trough: Position | None = None
    # These qualify the conditions above.
    absolute: bool = False
    interval: bool = False
    correction: Literal["bonferroni"] | None = None
    standard_errors: Positive | None = None
    within: Position = 0

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True))
        if self.between and self.between[0] > self.between[1]:
            raise ValueError("between takes the lower bound first")
        if given & {"order", "peak", "trough"} and len(given - {"within", "interval"}) > 1:
            raise ValueError("order, peak and trough each stand alone. Make a claim for each")
        if (self.published == "resampled") != ("standard_errors" in given):
            raise ValueError('published = "resampled" and standard_errors go together')
        if not self.describe():
            raise ValueError("it has no condition. Give one, such as { above = 0 }")
        if self.correction and self.p_below is None:
            raise ValueError("correction needs p_below")
        if self.within != 0 and (self.extreme is None or str(self.within).startswith("-")):
            raise ValueError("within is a distance, not negative, from a peak or a trough")
        return self

    @property
    def extreme(self) -> int | str | None:
        """The position of the peak or the trough, if the criterion is about one."""
        return self.trough if self.peak is None else self.peak

    def _regions(self) -> Iterator[tuple[str, Region]]:
        if self.above is not None:
            yield f"above {self.above:g}", Region(low=self.above, closed=False)
        if self.below is not None:
            yield f"below {self.below:g}", Region(high=self.below, closed=False)
        if self.at_least is not None:
            yield f"at least {self.at_least:g}", Region(low=self.at_least)
        if self.at_most is not None:
            yield f"at most {self.at_most:g}", Region(high=self.at_most)
        if self.between:
            yield f"between {self.between[0]:g} and {self.between[1]:g}", Region(*self.between)
        if near := self.equivalent:
            region = Region(near.to - near.margin, near.to + near.margin)
            yield f"within {near.margin:g} of {near.to:g}", region
        if self.order:
            yield f"strictly {self.order}", Region(low=0, closed=False)

    def _clauses(self) -> Iterator[str]:
        subject = "the absolute value" if self.absolute else "the value"
        if self.interval or self.equivalent:
            subject += ", with its whole 95% interval,"
        yield from (f"{subject} is {words}" for words, _ in self._regions())
        if self.excludes is not None:
            yield f"the 95% interval excludes {self.excludes:g}"
        if self.includes is not None:
            yield f"the 95% interval includes {self.includes:g}"
        if self.p_below is not None:
            corrected = ", after Bonferroni's correction over the cohort's cells"
            yield f"p < {self.p_below:g}{corrected if self.correction else ''}"
        if self.published == "rounded":
            yield f"{subject} rounds to the printed figure"
        if self.published == "resampled":
            yield (
                f"{subject} is within {self.standard_errors:g} standard errors of the difference "
                "of two samples, plus rounding, of the printed figure"
            )
        if self.extreme is not None:
            place = {0: "the first position", -1: "the last position"}.get(
                self.extreme if isinstance(self.extreme, int) else 1,
                f"position {self.extreme} (counted from 0)"
                if isinstance(self.extreme, int)
                else f"{self.extreme} of the way along",
            )
            reach = f"within {self.within} of" if self.within else "at"
            extreme = subject.replace("value", "trough" if self.peak is None else "peak")
            yield f"{extreme} is {reach} {place}"

    def describe(self) -> str:
        return ", and ".join(self._clauses())

    def judge(
        self,
        found: Measurement,
        *,
        figure: PrintedFigure | None = None,
        place: Region | None = None,
    ) -> Verdict:
        """The verdict on one cell.

        `figure` is the cell's printed figure. `place` is where a peak or a trough may lie, and
        `found` is then its position; for an ordering, `found` is the smallest step.
        """
        if not math.isfinite(found.value):
            return Verdict.INCONCLUSIVE
        return combine(self._conditions(found, figure, place), "all")

    def _conditions(
        self, found: Measurement, figure: PrintedFigure | None, place: Region | None
    ) -> Iterator[Verdict]:
        low = high = found.value
        if self.interval or self.equivalent:
            low, high = _need(found.low, "an interval"), _need(found.high, "an interval")
        if self.absolute:
            low, high = max(low, -high, 0), max(-low, high)
        yield from (region.judge(low, high) for _, region in self._regions())
        if place:
            yield place.judge(low, high)
        for point, wanted in ((self.excludes, False), (self.includes, True)):
            if point is not None:
                ends = _need(found.low, "an interval"), _need(found.high, "an interval")
                yield _unless_nan(sum(ends), (ends[0] <= point <= ends[1]) == wanted)
        if self.p_below is not None:
            pvalue = _need(found.pvalue, "a p-value")
            reachable = (found.smallest_pvalue or 0) < self.p_below
            yield _unless_nan(pvalue if reachable else math.nan, pvalue < self.p_below)
        if figure:
            slack = 0.0
            if self.standard_errors:
                slack = self.standard_errors * math.sqrt(2) * _need(found.se, "a standard error")
            yield Region(figure.bounds[0] - slack, figure.bounds[1] + slack).judge(low, high)


def _need(number: float | None, what: str) -> float:
    if number is None:
        raise LayerclaimsError(
            f"The criterion needs {what}, but the test gave claim.check none. "
            "Pass an Estimate that has one."
        )
    return number


def _unless_nan(number: float, holds: bool) -> Verdict:
    return Verdict.INCONCLUSIVE if math.isnan(number) else Verdict.of(holds)
