"""Criteria: typed conditions on a measurement, never text that is evaluated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from layerclaims._schema import Section
from layerclaims._words import counted
from layerclaims.models.layers import Position

Positive = Annotated[float, Field(gt=0)]
# The conditions that either the value or its whole interval can be held to.
BOUNDS = {"above", "below", "at_least", "at_most", "between", "order", "peak", "trough"}


@dataclass(frozen=True)
class Region:
    """The values that a condition accepts."""

    low: float = -math.inf
    high: float = math.inf
    closed: bool = True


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
    interval: bool | None = None  # by default the interval decides, if the statistic has one
    correction: Literal["bonferroni"] | None = None
    standard_errors: Positive | None = None
    within: Position = 0

    @model_validator(mode="before")
    @classmethod
    def _without_idle_keys(cls, data: Any) -> Any:
        """So that a lock sees no change where there is none."""
        if isinstance(data, dict) and data.get("interval") is False and not data.keys() & BOUNDS:
            return data | {"interval": None}
        return data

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

    @property
    def uses_interval(self) -> bool:
        points = (self.excludes, self.includes)
        return bool(self.interval or self.equivalent or points != (None, None))

    @property
    def prefers_interval(self) -> bool:
        """Whether the interval decides by default."""
        return self.interval is None and any(getattr(self, key) is not None for key in BOUNDS)

    def regions(self) -> Iterator[tuple[str, Region]]:
        """Each bound on the value, in words and as the values that it accepts."""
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

    def _clauses(self, quantity: str) -> Iterator[str]:
        subject = "the absolute value" if self.absolute else "the value"
        if quantity and self.extreme is None:
            subject = f"{subject} of {quantity}" if self.absolute else quantity
        if self.interval or self.equivalent:
            subject += ", with its whole 95% interval,"
        elif self.prefers_interval:
            subject += ", with its whole 95% interval if it has one,"
        elif "," in subject:
            subject += ","
        yield from (f"{subject} is {words}" for words, _ in self.regions())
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
            extreme = subject.replace("value", "trough" if self.peak is None else "peak")
            yield f"{extreme} is {self._place()}"

    def _place(self) -> str:
        """Where the peak or trough must be."""
        if isinstance(self.extreme, str) and isinstance(self.within, str):
            centre, reach = float(self.extreme[:-1]), float(self.within[:-1])
            return f"{max(centre - reach, 0):g}% to {min(centre + reach, 100):g}% of the way along"
        places: dict[int | str | None, str] = {0: "the first position", -1: "the last position"}
        place = places.get(self.extreme, f"position {self.extreme} (counted from 0)")
        if isinstance(self.extreme, str):
            place = f"{self.extreme} of the way along"
        if not self.within:
            return f"at {place}"
        if isinstance(self.within, str):
            return f"near {place}, give or take {self.within} of the length"
        return f"at most {counted(self.within, 'step')} from {place}"

    def describe(self, quantity: str = "") -> str:
        return ", and ".join(self._clauses(quantity))
