"""The class `Estimate`: its public methods, and the protocols of Python and NumPy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from layerclaims import _conversions
from layerclaims._conversions import Use
from layerclaims.errors import Defect
from layerclaims.stats.arrays import Array, Numbers, floats
from layerclaims.stats.estimate import (
    arithmetic,
    display,
    entries,
    numpy_functions,
    propagation,
    search,
)
from layerclaims.stats.estimate.fields import (
    NUMERIC_FIELDS,
    EstimateFields,
    axes_of,
    log_use,
    with_value,
)
from layerclaims.stats.intervals import Limits
from layerclaims.stats.labels import Axes, unnamed_axes
from layerclaims.stats.origins import IntervalStep, Origins
from layerclaims.stats.scenarios import Scenarios, Score

if TYPE_CHECKING:
    from pandas import DataFrame


def _with_first_labels(axes: Axes, labels: Sequence[str]) -> Axes:
    """Return a copy of `axes` in which the first axis has these labels."""
    return {**axes, next(iter(axes)): list(labels)}


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Estimate(EstimateFields, NDArrayOperatorsMixin):
    """A number, or an array of them, with what is known of its uncertainty.

    It indexes, converts and does arithmetic as `value` would, and takes labels as indices too.
    The result of indexing or arithmetic is an Estimate, with its own interval. A comparison is
    of `value` alone, except that two Estimates are equal if all their attributes are.

    Attributes
    ----------
    value
        The estimate; NaN where it is undefined.
    low
        The lower end of the 95% interval, or None if there is no interval.
    high
        The upper end of the 95% interval, or None if there is no interval.
    se
        The standard error.
    pvalue
        The p-value of the estimator's test. It is one-sided for a probe and for a circuit's
        faithfulness. An experiment's result names the side of its test in `alternative`. Each other
        statistic says in its own description what it tests.
    smallest_pvalue
        The least p-value that this test could give with so many observations.
    draws
        Bootstrap replicates of `value`, along an extra last axis.
    labels
        Names for the entries of the first axis. They are a short way to give or read `axes`.
    axes
        Each axis's name and the labels of its entries, or None if the entries have only their
        positions. An axis that has no name of its own is called "axis 0", "axis 1" and so on.
    note
        A remark for the reader of the cell, which leaves its verdict true.
    defect
        Why the value, the interval or the p-value is NaN, where it is.
    limits
        The worst and the best that the statistic can be, if it is a score.
    origins
        What the replicates resampled. Replicates of no stated origin are taken on trust.
    scenarios
        What `value` would be if a score that it was computed from were at chance.
    interval_steps
        How the interval was made or widened, for the report's text on methods.
    worst
        For a change from a baseline, descriptions of the rows that lose most.
    rounding
        For a model's outputs, the size of the rounding error in `value`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("parts-of-speech").model("openai-community/gpt2")
    >>> accuracy = lc.texts.probe(model, "tags", "accuracy")
    >>> accuracy.shape
    (13,)
    >>> gain = accuracy["50%"] - accuracy[0]
    >>> bool(0 < gain.low < gain.value < gain.high)
    True
    """

    # Making an Estimate

    def __init__(
        self,
        value: Numbers,
        low: Numbers = None,
        high: Numbers = None,
        se: Numbers = None,
        pvalue: Numbers = None,
        smallest_pvalue: Numbers = None,
        draws: Numbers = None,
        labels: Sequence[str] | None = None,
        note: str = "",
        origins: Origins = frozenset(),
        defect: Defect | None = None,
        limits: Limits = None,
        scenarios: Scenarios | None = None,
        worst: tuple[str, ...] = (),
        axes: Axes | None = None,
        rounding: Numbers = None,
        interval_steps: frozenset[IntervalStep] = frozenset(),
    ) -> None:
        if labels is not None:
            axes = _with_first_labels(axes or unnamed_axes(np.shape(value)), labels)
        super().__init__(
            value=value,
            low=low,
            high=high,
            se=se,
            pvalue=pvalue,
            smallest_pvalue=smallest_pvalue,
            draws=draws,
            axes=axes,
            note=note,
            origins=origins,
            defect=defect,
            limits=limits,
            scenarios=scenarios or {},
            worst=worst,
            rounding=rounding,
            interval_steps=interval_steps,
        )

    @classmethod
    def undefined(cls, defect: Defect, shape: int | tuple[int, ...] = ()) -> Self:
        """Make an Estimate whose every entry is NaN, for a stated reason.

        Parameters
        ----------
        defect
            Why there is no value, and what to do about it.
        shape
            The shape of the value. By default it is one number.
        """
        return cls(np.full(shape, np.nan)[()], defect=defect)

    @classmethod
    def from_percentiles(
        cls,
        value: ArrayLike,
        draws: Array,
        origins: Origins = frozenset(),
        limits: Limits = None,
        linear_draws: Array | None = None,
    ) -> Self:
        """Give a value the percentile interval of its bootstrap replicates.

        This is the expanded percentile interval (Hesterberg 2015). That of a mean allows for skew
        too (Hall 1992). There is no interval if too few rows or groups were resampled.

        Parameters
        ----------
        value
            The statistic of the sample itself.
        draws
            The replicates, with the shape of `value` and an extra last axis.
        origins
            What the replicates resampled.
        limits
            The worst and the best that the statistic can be, if it is a score.
        linear_draws
            For a function of means, the replicates of its linear approximation, which is a mean
            again.
        """
        return propagation.from_replicates(cls, value, draws, origins, limits, linear_draws)

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"]) -> Self:
        """Join estimates along a new first axis. Each keeps its own interval and p-value.

        Parameters
        ----------
        estimates
            Estimates of one shape.
        """
        return entries.join(cls, estimates, np.stack)

    def derive(self, function: Callable[..., ArrayLike], *others: "Estimate") -> "Estimate":
        """Estimate a derived quantity, by applying a function to the values and the replicates.

        Parameters
        ----------
        function
            Takes one array for each estimate. The replicates lie along an extra last axis, so it
            must work on the leading axes, as `lambda x: x[12] - x[24]` does.
        others
            More estimates to pass to `function` after this one. They must come from the same
            resamples or from separate data, and any others are refused.
        """
        inputs = (self, *others)
        value = function(*(floats(estimate.value) for estimate in inputs))
        return propagation.derive(value, inputs, function)

    def as_score(self, score: Score, chance: float, untied: float | None = None) -> Self:
        """Mark this as a model's score, so that a gate can check that chance would not pass.

        Parameters
        ----------
        score
            Which model and data the score is of.
        chance
            The score of a model that knows nothing.
        untied
            This score without its luck in ties. By default it is the value itself.
        """
        perfect = 1
        scenarios = np.broadcast_arrays(chance, perfect, self.value if untied is None else untied)
        return replace(self, scenarios={score: np.stack(scenarios, axis=-1)})

    def labelled(self, labels: Sequence[str]) -> Self:
        """Name the entries of the first axis, so that they can be indexed by name.

        Parameters
        ----------
        labels
            One name for each entry of the first axis.
        """
        return replace(self, axes=_with_first_labels(axes_of(self), labels))

    def reaching(self, value: ArrayLike) -> Self:
        """Replace the value by a sample's biased one, and extend the interval to hold it.

        The interval stays one for the population's value. An Estimate with no interval is returned
        unchanged.

        Parameters
        ----------
        value
            The new value, of this Estimate's shape.
        """
        if self.low is None:
            return self
        return with_value(self, value)

    # Allowing for a search

    def widened(self, tries: int) -> Self:
        """Widen the interval so that it holds for the best of several, by Bonferroni's rule.

        Parameters
        ----------
        tries
            The number of estimates that were searched.
        """
        return search.bonferroni_interval(self, tries)

    def allowing_for_search(self) -> Self:
        """Return intervals and p-values that hold for every entry at once.

        Use it when you pick an entry, such as the best layer, by looking at these same values. The
        result has no replicates, so it can be scaled but not combined with another Estimate.

        The correction is Bonferroni's, except that an experiment's whole `effect` and `restored`
        give its `simultaneous` and `simultaneous_restored`.
        """
        return search.simultaneous(self)

    # Reductions

    def mean(self, axis: int | None = None) -> "Estimate":
        """Average the entries, with an interval from averaging each replicate.

        Parameters
        ----------
        axis
            The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.mean(self, axis))

    def sum(self, axis: int | None = None) -> "Estimate":
        """Add up the entries, with an interval from adding up each replicate.

        Parameters
        ----------
        axis
            The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.sum(self, axis))

    def min(self, axis: int | None = None) -> "Estimate":
        """Find the smallest entry, with an interval that allows for the search.

        Parameters
        ----------
        axis
            The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.min(self, axis))

    def max(self, axis: int | None = None) -> "Estimate":
        """Find the largest entry, with an interval that allows for the search.

        Parameters
        ----------
        axis
            The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.max(self, axis))

    # Indexing

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The labels of the first of `axes` as strings, or None if there are no axes."""
        if not self.axes:
            return None
        first_axis = next(iter(self.axes.values()))
        return tuple(str(label) for label in first_axis)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The NumPy type of `value`."""
        return np.asarray(self.value).dtype

    def __len__(self) -> int:
        return len(np.asarray(self.value))

    def __iter__(self) -> Iterator["Estimate"]:
        return iter([self[index] for index in range(len(self))])

    def __getitem__(self, key: object) -> "Estimate":
        return entries.select(self, key)

    # Arithmetic and comparison. NDArrayOperatorsMixin turns every operator into a ufunc.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return arithmetic.apply_ufunc(ufunc, method, operands, options)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any],
        options: dict[str, Any],
    ) -> Any:
        return numpy_functions.apply_function(function, args, options)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, Estimate):
            return np.asarray(self.value) == other
        names = [field.name for field in fields(self) if field.compare]
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)

    def __hash__(self) -> int:
        return hash(self.value)

    # Converting to plain numbers. That drops the interval, so `_conversions` keeps a log of it.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        log_use(self, Use.AS_ARRAY)
        return np.array(self.value, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        log_use(self, Use.AS_FLOAT)
        return float(np.asarray(self.value))

    def __int__(self) -> int:
        log_use(self, Use.AS_INTEGER)
        return int(np.asarray(self.value))

    def __bool__(self) -> bool:
        return bool(np.asarray(self.value))

    def __round__(self, digits: int | None = None) -> float:
        value = float(np.asarray(self.value))
        if digits is None:
            log_use(self, Use.AS_INTEGER)
            return round(value)
        rounded = RoundedNumber(round(value, digits))
        rounded.estimate = with_value(self, float(rounded))
        log_use(rounded.estimate, Use.AS_FLOAT)  # Any arithmetic on it gives a plain float.
        return rounded

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        text = format(np.asarray(self.value), spec)
        if self.is_exact or not _conversions.is_recording():
            return text
        log_use(self, Use.FORMATTED, text)
        formatted = _FormattedNumber(text)
        formatted.estimate = self
        return formatted

    # Showing

    def to_frame(self) -> "DataFrame":
        """Make a DataFrame with one row for each entry.

        The columns are those of value, low, high, se and pvalue that the Estimate has. The index
        holds the labels or positions, with one level for each axis.
        """
        return display.as_frame(self)

    @property
    def brief(self) -> str:
        """One number with its interval and its p-value."""
        return display.brief(self)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str | None:
        return display.as_html(self)


class RoundedNumber(float):
    """What `round(estimate, digits)` gives: a float that still has the estimate's attributes."""

    estimate: Estimate

    def __getattr__(self, name: str) -> Any:
        if name not in NUMERIC_FIELDS:
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(self.estimate, name)


class _FormattedNumber(str):
    """What `f"{estimate:.2f}"` gives in a claim's test: text that logs it when it is read back."""

    estimate: Estimate

    def __float__(self) -> float:
        rounded = with_value(self.estimate, float(str(self)))
        return float(rounded)
