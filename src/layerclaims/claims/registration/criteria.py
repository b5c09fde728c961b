"""A claim's criterion: the conditions that one cell's measurement must meet, and their wording.

A criterion is typed data, and never text that is evaluated. `claims.verdicts` applies it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from layerclaims._schema import Section
from layerclaims._words import counted
from layerclaims.models.layers import Position

Positive = Annotated[float, Field(gt=0)]
# These conditions can apply either to the value alone or to its whole interval.
BOUNDS = {"above", "below", "at_least", "at_most", "between", "order", "peak", "trough"}


@dataclass(frozen=True)
class Region:
    """The range of values that a condition accepts. If it is `closed`, it includes its ends."""

    low: float = -math.inf
    high: float = math.inf
    closed: bool = True


class Equivalence(Section):
    """The condition that a whole interval lies within `margin` of the number `to`.

    Attributes
    ----------
    to
        The number to which the statistic should be equivalent.
    margin
        The largest difference from `to` that is too small to matter.
    """

    to: float = 0
    margin: Positive


class Criterion(Section):
    """Conditions that must all hold for a cell to be supported.

    Attributes
    ----------
    above
        The statistic must be greater than this number.
    below
        The statistic must be less than this number.
    at_least
        The statistic must be greater than or equal to this number.
    at_most
        The statistic must be less than or equal to this number.
    between
        The statistic must lie in this range, whose ends are included. Give the lower end first.
    equivalent
        The whole 95% interval must lie within a margin of a number. This is an equivalence test.
        Use it to claim that there is no difference that matters, as in
        `equivalent = { margin = 0.02 }`.
    excludes
        The 95% interval must leave out this number.
    includes
        The 95% interval must contain this number.
    p_below
        The statistic's p-value must be less than this number.
    published
        The statistic must match one of the claim's printed `figures`. With `"rounded"`, it must
        round to the figure. Use `"resampled"` for a figure that came from another sample, and give
        `standard_errors` too.
    order
        The test checks a sequence, which must strictly rise or strictly fall. This cannot be
        combined with another condition.
    peak
        The test checks a sequence, whose largest entry must be at this position. Positions count
        from 0, but an Estimate that was sliced by layer keeps the layers' own numbers. A tie is
        undefined. This cannot be combined with another condition.
    trough
        The test checks a sequence, whose smallest entry must be at this position. It follows the
        same rules as `peak`.
    absolute
        Whether the bounds apply to the absolute value of the statistic.
    interval
        By default, the bounds apply to the whole 95% interval if the statistic has one. `false`
        judges the value alone, and `true` insists on an interval.
    correction
        Multiply the p-value by the number of the claim's cells in the cohort, before it is compared
        with `p_below`.
    standard_errors
        For `published = "resampled"`, how far the statistic may lie from the figure, beyond
        rounding. The unit is the standard error of the difference between two samples, which is √2
        times the statistic's own.
    within
        How far from its position a `peak` or a `trough` may be, as a number of steps or as a
        percentage of the sequence's length.
    """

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
    interval: bool | None = None
    correction: Literal["bonferroni"] | None = None
    standard_errors: Positive | None = None
    within: Position = 0

    @model_validator(mode="before")
    @classmethod
    def _reset_unused_interval(cls, data: Any) -> Any:
        """Drop `interval = false` where it has no effect, so that a lock sees no change."""
        if isinstance(data, dict) and data.get("interval") is False and BOUNDS.isdisjoint(data):
            return data | {"interval": None}
        return data

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        keys = set(self.model_dump(exclude_defaults=True))
        if self.between and self.between[0] > self.between[1]:
            raise ValueError("between takes the lower bound first. Swap the two numbers")
        is_about_a_sequence = bool(keys & {"order", "peak", "trough"})
        if is_about_a_sequence and len(keys - {"within", "interval"}) > 1:
            raise ValueError(
                "order, peak and trough each stand alone, with no other condition. Make a claim "
                "for each condition"
            )
        if (self.published == "resampled") != ("standard_errors" in keys):
            raise ValueError(
                'published = "resampled" and standard_errors go together. Give both, or neither'
            )
        if not self.describe():
            raise ValueError("the criterion has no condition. Give one, such as { above = 0 }")
        if self.correction and self.p_below is None:
            raise ValueError("correction needs p_below. Add p_below, or remove correction")
        if self.within != 0 and (self.extreme is None or str(self.within).startswith("-")):
            raise ValueError(
                "within is a distance from a peak or a trough, so it needs one of those keys and "
                "cannot be negative"
            )
        return self

    @property
    def extreme(self) -> int | str | None:
        """The position of the peak or the trough, if the criterion is about one."""
        return self.trough if self.peak is None else self.peak

    @property
    def uses_interval(self) -> bool:
        """Whether the criterion cannot be judged without an interval."""
        if self.excludes is not None or self.includes is not None:
            return True
        return bool(self.interval or self.equivalent)

    @property
    def prefers_interval(self) -> bool:
        """Whether its bounds apply to the interval if there is one, and to the value if not."""
        return self.interval is None and any(getattr(self, key) is not None for key in BOUNDS)

    def regions(self) -> Iterator[tuple[str, Region]]:
        """Yield each bound in words, such as "above 0", with the values that it accepts.

        The region of an `order` is for the steps between neighbours, in the expected direction.
        """
        if self.above is not None:
            yield f"above {self.above:g}", Region(low=self.above, closed=False)
        if self.below is not None:
            yield f"below {self.below:g}", Region(high=self.below, closed=False)
        if self.at_least is not None:
            yield f"at least {self.at_least:g}", Region(low=self.at_least)
        if self.at_most is not None:
            yield f"at most {self.at_most:g}", Region(high=self.at_most)
        if self.between:
            low, high = self.between
            yield f"between {low:g} and {high:g}", Region(low, high)
        if self.equivalent:
            centre, margin = self.equivalent.to, self.equivalent.margin
            yield f"within {margin:g} of {centre:g}", Region(centre - margin, centre + margin)
        if self.order:
            yield f"strictly {self.order}", Region(low=0, closed=False)

    def describe(self, quantity: str = "") -> str:
        """Put the conditions into words. `quantity` names what is measured, such as "the AUC"."""
        subject = self._subject(quantity)
        clauses = [f"{subject} is {bound}" for bound, _ in self.regions()]
        if self.excludes is not None:
            clauses.append(f"the 95% interval excludes {self.excludes:g}")
        if self.includes is not None:
            clauses.append(f"the 95% interval includes {self.includes:g}")
        if self.p_below is not None:
            clause = f"p < {self.p_below:g}"
            if self.correction:
                clause += ", after Bonferroni's correction over the cohort's cells"
            clauses.append(clause)
        if self.published == "rounded":
            clauses.append(f"{subject} rounds to the printed figure")
        if self.published == "resampled":
            clauses.append(
                f"{subject} is within {self.standard_errors:g} standard errors of the difference "
                "of two samples, plus rounding, of the printed figure"
            )
        if self.extreme is not None:
            noun = "trough" if self.peak is None else "peak"
            clauses.append(f"{subject.replace('value', noun)} is {self._place_of_extreme()}")
        return ", and ".join(clauses)

    def _subject(self, quantity: str) -> str:
        """Name what the conditions apply to, as in "the AUC, with its whole 95% interval,"."""
        subject = "the absolute value" if self.absolute else "the value"
        if quantity and self.extreme is None:
            subject = f"{subject} of {quantity}" if self.absolute else quantity
        if self.interval or self.equivalent:
            return f"{subject}, with its whole 95% interval,"
        if self.prefers_interval:
            return f"{subject}, with its whole 95% interval if it has one,"
        if "," in subject:  # Close the aside that the quantity's own comma opened.
            return f"{subject},"
        return subject

    def _place_of_extreme(self) -> str:
        """Say where the peak or trough must be. A position that is a string is a percentage."""
        if isinstance(self.extreme, str) and isinstance(self.within, str):
            centre = float(self.extreme.removesuffix("%"))
            margin = float(self.within.removesuffix("%"))
            return (
                f"{max(centre - margin, 0):g}% to {min(centre + margin, 100):g}% of the way along"
            )

        if isinstance(self.extreme, str):
            place = f"{self.extreme} of the way along"
        elif self.extreme == 0:
            place = "the first position"
        elif self.extreme == -1:
            place = "the last position"
        else:
            place = f"position {self.extreme} (counted from 0)"

        if not self.within:
            return f"at {place}"
        if isinstance(self.within, str):
            return f"near {place}, give or take {self.within} of the length"
        return f"at most {counted(self.within, 'step')} from {place}"
