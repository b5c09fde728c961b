"""The data that an Estimate holds, and the few helpers that every operation on one needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from layerclaims import _conversions
from layerclaims._conversions import Conversion, Use
from layerclaims._memo import read_only
from layerclaims.errors import Defect
from layerclaims.stats.arrays import Array, Numbers
from layerclaims.stats.intervals import Limits
from layerclaims.stats.labels import Axes, unnamed_axes
from layerclaims.stats.origins import IntervalStep, Origins, SampleOrigin
from layerclaims.stats.scenarios import Scenarios

# The fields that hold something for each entry of `value`.
NUMERIC_FIELDS = ("value", "low", "high", "se", "pvalue", "smallest_pvalue", "draws", "rounding")

NO_REPLICATES = Defect(
    "there is no interval, as this was computed from an estimate without resamples",
    "Judge the value alone, with interval = false",
)


@dataclass(frozen=True, eq=False, repr=False)
class EstimateFields:
    """The data of an `Estimate`, whose docstring describes each field."""

    value: Numbers
    low: Numbers = None
    high: Numbers = None
    se: Numbers = None
    pvalue: Numbers = None
    smallest_pvalue: Numbers = None
    draws: Numbers = None
    axes: Axes | None = None
    note: str = ""
    origins: Origins = frozenset()
    defect: Defect | None = None
    limits: Limits = None
    scenarios: Scenarios = field(default_factory=dict, compare=False)
    worst: tuple[str, ...] = ()
    rounding: Numbers = None
    # How the interval was made or changed. Only the text of a report's methods reads this.
    interval_steps: frozenset[IntervalStep] = field(default=frozenset(), compare=False)
    # `search.with_simultaneous` sets this. `dataclasses.replace` does not copy a field that has
    # `init=False`, so it can never outlive the values and intervals that it belongs to.
    _simultaneous: Callable[[], "EstimateFields"] | None = field(
        default=None, init=False, compare=False
    )

    def __post_init__(self) -> None:
        for name in NUMERIC_FIELDS:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `value`."""
        return tuple(np.shape(self.value))

    @property
    def ndim(self) -> int:
        """The number of axes of `value`."""
        return len(self.shape)

    @property
    def is_exact(self) -> bool:
        """Whether this is a plain number or array, with no sign of any sampling error."""
        return not (has_inference(self) or self.origins or self.defect is not None)


# A helper returns the class that it was given, which is always `Estimate`.
EstimateT = TypeVar("EstimateT", bound=EstimateFields)


def has_inference(estimate: EstimateFields) -> bool:
    """Say whether an estimate has an interval, a standard error or a p-value."""
    return any(numbers is not None for numbers in (estimate.low, estimate.se, estimate.pvalue))


def present_fields(estimate: EstimateFields) -> list[str]:
    """List the numeric fields that are not None."""
    return [name for name in NUMERIC_FIELDS if getattr(estimate, name) is not None]


def by_entry(estimate: EstimateFields, name: str) -> Array:
    """Return a numeric field in the shape of `value`, even if it holds one number for all entries.

    The replicates have an extra last axis.
    """
    numbers = np.asarray(getattr(estimate, name))
    if name == "draws" or numbers.shape == estimate.shape:
        return numbers
    return np.broadcast_to(numbers, estimate.shape)


def axes_of(estimate: EstimateFields) -> Axes:
    """Return an estimate's axes. If it has none, each entry is labelled by its position."""
    return estimate.axes or unnamed_axes(estimate.shape)


def all_origins(estimates: Sequence[EstimateFields]) -> Origins:
    """Gather the origins of several estimates, without checking that they can be combined."""
    return frozenset[SampleOrigin]().union(*(estimate.origins for estimate in estimates))


def main_defect(estimates: Sequence[EstimateFields]) -> Defect | None:
    """Pick the defect to report. One that explains an undefined value comes before any other."""
    defective = [estimate for estimate in estimates if estimate.defect]
    for estimate in defective:
        if np.isnan(estimate.value).any():
            return estimate.defect
    return defective[0].defect if defective else None


def with_value(estimate: EstimateT, value: ArrayLike) -> EstimateT:
    """Replace the value, and extend any interval just enough to hold the new one."""
    if estimate.low is None:
        return replace(estimate, value=value)
    low = np.minimum(estimate.low, value)
    high = np.maximum(estimate.high, value)
    return replace(estimate, value=value, low=low, high=high)


def with_step(estimate: EstimateT, step: IntervalStep) -> EstimateT:
    """Record one more thing that was done to an estimate's interval."""
    return replace(estimate, interval_steps=estimate.interval_steps | {step})


def log_use(estimate: EstimateFields, use: Use, other: object = None) -> None:
    """Record that an estimate was taken for a plain number. An exact one loses nothing by that."""
    if not estimate.is_exact:
        _conversions.record([Conversion(use, estimate, other)])
