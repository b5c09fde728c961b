"""The result that every estimator returns and every claim checks."""

import html
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from layerclaims import _conversions
from layerclaims._conversions import Conversion, Use
from layerclaims._memo import read_only
from layerclaims._words import number
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.stats import intervals, labels, operations, skew
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.choices import chosen_cells
from layerclaims.stats.intervals import Limits
from layerclaims.stats.labels import Axes as Axes
from layerclaims.stats.origins import TAILS, Origin, Origins, joined, too_few, widening
from layerclaims.stats.replicates import LazyReplicates
from layerclaims.stats.scenarios import Scenarios, Score

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = ("value", "low", "high", "se", "pvalue")
_NUMBERS = (*_COLUMNS, "smallest_pvalue", "draws", "rounding")
_STEP = 1e-3  # of the way from a value to a replicate, within which a function is taken as linear
_UNBOUNDED = Defect(
    "the interval of a ratio's denominator holds zero, so the ratio's own has no ends",
    "Test a difference instead, or add data",
)
_NO_DRAWS = Defect(
    "there is no interval, as this was computed from an estimate without resamples",
    "Judge the value alone, with interval = false",
)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(NDArrayOperatorsMixin):
    """A number, or an array of them, with what is known of its uncertainty.

    It indexes, converts and does arithmetic as `value` would, and takes `labels` as indices too.
    The result of indexing or arithmetic is an Estimate, with its own interval. A comparison is
    of `value` alone, except that two Estimates are equal if all their attributes are.

    Attributes
    ----------
    value : The estimate; NaN where it is undefined.
    low, high : The 95% interval.
    se : The standard error.
    pvalue : The p-value of the estimator's test. A probe's is one-sided, and so is that of an
        experiment with an `alternative`. The others are two-sided.
    smallest_pvalue : The least p-value that this test could give with so many observations.
    draws : Replicates of `value`, along an extra last axis.
    labels : Names for the entries of the first axis.
    axes : For a grid, each axis's name and the labels of its entries.
    note : A remark for the reader of the cell, which leaves its verdict true.
    defect : Why the value, the interval or the p-value is NaN, where it is.
    limits : The worst and the best that the statistic can be, if it is a score.
    origins : What the replicates resampled. Replicates of no stated origin are taken on trust.
    scenarios : What `value` would be if a score that it was computed from were at chance.
    worst : For a change from a baseline, the rows that lose most.
    rounding : For a model's outputs, the size of the rounding error in `value`.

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

    value: Any
    low: Any = None
    high: Any = None
    se: Any = None
    pvalue: Any = None
    smallest_pvalue: Any = None
    draws: Any = None
    labels: tuple[str, ...] | None = None
    note: str = ""
    origins: Origins = frozenset()
    defect: Defect | None = None
    limits: Limits = None
    scenarios: Scenarios = field(default_factory=dict, compare=False)
    worst: tuple[str, ...] = ()
    axes: Axes | None = None
    rounding: Any = None

    def __post_init__(self) -> None:
        for name in _NUMBERS:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @classmethod
    def undefined(cls, defect: Defect, shape: int | tuple[int, ...] = ()) -> Self:
        """Make an Estimate whose every entry is NaN, for a stated reason.

        Parameters
        ----------
        defect : Why there is no value, and what to do about it.
        shape : The shape of the value. By default it is one number.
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

        There is no interval if too few units were resampled. The interval of a mean allows for skew
        too.

        Parameters
        ----------
        value : The statistic of the sample itself.
        draws : The replicates, with the shape of `value` and an extra last axis.
        origins : What the replicates resampled.
        limits : The worst and the best that the statistic can be, if it is a score.
        linear_draws : For a function of means, the replicates of its linear approximation, which is
            a mean again.
        """
        value = floats(value)
        ends = intervals.percentiles(draws, origins, limits)
        defect = too_few(origins)
        if defect:
            ends = np.full_like(ends, np.nan)
        elif _allows_for_skew(origins, limits):
            bessel = not all(origin.analytic for origin in origins)
            of_mean = draws if linear_draws is None else linear_draws
            skewed = skew.ends_from_replicates(value, of_mean, _units(origins), bessel=bessel)
            ends = intervals.hull(ends, np.where(np.isnan(skewed), ends, skewed))
        low, high = ends
        if limits:  # a score at the best that its ties allow has every replicate on one side
            low, high = np.minimum(low, value), np.maximum(high, value)
        se = intervals.standard_error(draws)
        return cls(value, low, high, se, draws=draws, origins=origins, defect=defect, limits=limits)

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"]) -> Self:
        """Join estimates along a new first axis. Each keeps its own interval and p-value.

        Parameters
        ----------
        estimates : Estimates of one shape.
        """
        return cls(**_joined_fields(estimates, np.stack))

    @property
    def is_exact(self) -> bool:
        """Whether this is a plain number or array, with no sign of any sampling error."""
        doubts = (self.low, self.se, self.pvalue, self.defect, self.origins or None)
        return all(doubt is None for doubt in doubts)

    def as_score(self, score: Score, chance: float, untied: float | None = None) -> Self:
        """Mark this as a model's score, so that a gate can check that chance would not pass.

        Parameters
        ----------
        score : Which model and data the score is of.
        chance : The score of a model that knows nothing.
        untied : This score without its luck in ties. By default it is the value itself.
        """
        others = chance, 1, self.value if untied is None else untied
        return replace(self, scenarios={score: np.stack(np.broadcast_arrays(*others), axis=-1)})

    def labelled(self, labels: Sequence[str]) -> Self:
        """Name the entries of the first axis, so that they can be indexed by name.

        Parameters
        ----------
        labels : One name for each entry of the first axis.
        """
        axes = self.axes and {**self.axes, next(iter(self.axes)): list(labels)}
        return replace(self, labels=tuple(labels), axes=axes)

    def reaching(self, value: ArrayLike) -> Self:
        """Replace the value by a sample's biased one, and extend the interval to hold it.

        The interval stays one for the population's value. An Estimate with no interval is returned
        unchanged.

        Parameters
        ----------
        value : The new value, of this Estimate's shape.
        """
        if self.low is None:
            return self
        ends = np.minimum(self.low, value), np.maximum(self.high, value)
        return replace(self, value=value, low=ends[0], high=ends[1])

    def widened(self, tries: int) -> Self:
        """Widen the interval so that it holds for the best of several estimates.

        Parameters
        ----------
        tries : The number of estimates that were searched.
        """
        if self.low is None or tries == 1:
            return self
        times = widening(self.origins, tries)
        ends = floats([self.value + times * (end - self.value) for end in (self.low, self.high)])
        if self.se is not None and _allows_for_skew(self.origins, self.limits):
            skewed = self._widened_for_skew(tries)
            ends = intervals.hull(ends, np.where(np.isnan(skewed), ends, skewed))
        low, high = intervals.clipped(ends, self.value, self.limits)
        return replace(self, low=low, high=high)

    def allowing_for_search(self) -> Self:
        """Return intervals and p-values that hold for every entry at once, by Bonferroni's rule.

        Use it when you pick an entry, such as the best layer, by looking at these same values. The
        result has no replicates, so it can be scaled but not combined with another Estimate.
        """
        count = int(np.isfinite(self.value).sum())
        if count < 2:
            return self
        widened = replace(self.widened(count), draws=None)
        if self.pvalue is None:
            return widened
        smallest = self.smallest_pvalue
        return replace(
            widened,
            pvalue=np.minimum(self.pvalue * count, 1),
            smallest_pvalue=None if smallest is None else np.minimum(smallest * count, 1),
        )

    def _widened_for_skew(self, tries: int) -> Array:
        """Return Bonferroni's ends for means. Skew counts for more the further out an end lies."""
        units, se = _units(self.origins), self._field("se")
        reaches = ratio(floats([self.value - self.low, self.high - self.value]), se)
        skews = skew.pooled(skew.implied_by(reaches, units).reshape(2, -1), se.ravel() > 0)
        wider = skew.reach(skews, units, TAILS[0] / tries).reshape(2, *self.shape)
        return skew.ends_at(self.value, se, wider)

    def derive(self, function: Callable[..., ArrayLike], *others: "Estimate") -> "Estimate":
        """Estimate a derived quantity, by applying a function to the values and the replicates.

        Parameters
        ----------
        function : Takes one array for each estimate. The replicates lie along an extra last axis,
            so it must work on the leading axes, as `lambda x: x[12] - x[24]` does.
        others : More estimates to pass to `function` after this one. They must come from the same
            resamples or from separate data, and any others are refused.
        """
        inputs = (self, *others)
        return _derived(function(*(floats(each.value) for each in inputs)), inputs, function)

    def to_frame(self) -> "DataFrame":
        """Make a DataFrame with one row for each entry.

        The columns are those of value, low, high, se and pvalue that the Estimate has. The index
        holds the labels or positions, with one level for each axis.
        """
        import pandas as pd

        from layerclaims.stats.watched_frames import watched

        index = pd.Index([0])
        if self.axes:
            index = pd.MultiIndex.from_product([*self.axes.values()], names=[*self.axes])
            index = index if self.ndim > 1 else index.get_level_values(0)
        elif self.ndim:
            first: Any = self.labels or range(len(self))
            if self.labels and all(label.isdecimal() for label in self.labels):
                first = [int(label) for label in self.labels]
            axes = [first, *map(range, self.shape[1:])]
            index = pd.MultiIndex.from_product(axes) if self.ndim > 1 else pd.Index(first)
        columns = {name: self._field(name).ravel() for name in _COLUMNS if self._has(name)}
        return watched(pd.DataFrame(columns, index=index), [self])

    def _has(self, name: str) -> bool:
        return getattr(self, name) is not None

    def _field(self, name: str) -> Array:
        """An attribute with an entry for each of `value`'s, though it may be one for all."""
        found = np.asarray(getattr(self, name))
        is_whole = name == "draws" or found.shape == self.shape
        return found if is_whole else np.broadcast_to(found, self.shape)

    # Indexing

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `value`."""
        return tuple(np.shape(self.value))

    @property
    def ndim(self) -> int:
        """The number of axes of `value`."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The NumPy type of `value`."""
        return np.asarray(self.value).dtype

    def __len__(self) -> int:
        return len(np.asarray(self.value))

    def __iter__(self) -> Iterator["Estimate"]:
        return iter([self[index] for index in range(len(self))])

    def _named_axes(self) -> Axes:
        """Return the labels along every axis. An axis with none is labelled by its positions."""
        if self.axes:
            return self.axes
        axes: dict[str, Sequence[int | str]] = {}
        for axis, length in enumerate(self.shape):
            axes[f"axis {axis}" if axis else "layer"] = range(length)
        return axes | {"layer": self.labels} if self.labels else axes

    def __getitem__(self, key: Any) -> "Estimate":
        is_chosen_here = any(cell.origins & self.origins for cell in chosen_cells(key))
        if is_chosen_here and self.draws is not None:
            return replace(self.allowing_for_search(), draws=None)[key]
        index = labels.positions(key, self._named_axes())
        # NumPy picks from the entries' own positions, which leaves the replicates' axis alone.
        places = np.arange(np.size(self.value)).reshape(self.shape)[index]
        first = index[0] if index else Ellipsis
        layer = f"[{first % len(self)}]" if isinstance(first, int | np.integer) else ""
        axes = labels.axes_after(index, self.axes) if self.axes else None
        return replace(self._at(places, layer), labels=self._labels_of(first, places), axes=axes)

    def _at(self, places: Array, layer: str = "") -> "Estimate":
        """Return the entries at these places of the flattened value, without labels.

        `layer` is added to the name of each score, so that two layers count as two scores.
        """
        picked: dict[str, Any] = {}
        for name in filter(self._has, _NUMBERS):
            if name == "draws" and isinstance(self.draws, LazyReplicates):
                picked[name] = self.draws.of_cells(places)
                continue
            numbers = self._field(name)
            picked[name] = numbers.reshape(-1, *numbers.shape[self.ndim :])[places]
        scenarios = {
            score._replace(serving=score.serving + layer): values.reshape(-1, 3)[places]
            for score, values in self.scenarios.items()
        }
        return replace(self, **picked, labels=None, axes=None, scenarios=scenarios)

    def _labels_of(self, first: Any, places: Array) -> tuple[str, ...] | None:
        """The names of the rows that are kept, so that a layer keeps its own number."""
        keeps_rows = first is Ellipsis or isinstance(first, slice) or np.ndim(first) > 0
        if not (keeps_rows and places.ndim and places.size):
            return None
        rows = np.unravel_index(places.reshape(len(places), -1)[:, 0], self.shape)[0]
        return tuple(self.labels[row] if self.labels else str(row) for row in rows)

    # Converting

    def _note_use(self, use: Use, other: Any = None) -> None:
        if not self.is_exact:
            _conversions.record([Conversion(use, self, other)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        self._note_use(Use.AS_ARRAY)
        return np.array(self.value, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        self._note_use(Use.AS_FLOAT)
        return float(np.asarray(self.value))

    def __int__(self) -> int:
        self._note_use(Use.AS_INTEGER)
        return int(np.asarray(self.value))

    def __round__(self, digits: int | None = None) -> float:
        value = float(np.asarray(self.value))
        if digits is None:
            self._note_use(Use.AS_INTEGER)
            return round(value)
        rounded = self._rounded(round(value, digits))
        rounded._note_use(Use.AS_FLOAT)  # as any arithmetic on the result gives a plain float
        number = RoundedNumber(rounded.value)
        number.estimate = rounded
        return number

    def _rounded(self, value: Any) -> "Estimate":
        """Return this estimate with a rounded value. The interval only grows to hold that value."""
        return replace(self.reaching(value), value=value)

    def __bool__(self) -> bool:
        return bool(np.asarray(self.value))

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        text = format(np.asarray(self.value), spec)
        if self.is_exact or not _conversions.is_recording():
            return text
        self._note_use(Use.FORMATTED, text)
        formatted = _FormattedNumber(text)
        formatted.estimate = self
        return formatted

    @property
    def _said(self) -> str:
        return str(self.defect) if self.defect and np.isnan(self.value).any() else self.note

    def __repr__(self) -> str:
        note = f" ({self._said})" if self._said else ""
        if self.ndim:
            return f"Estimate of shape {self.shape}{note}\n{self.to_frame()}"
        return f"<Estimate {self.brief}{note}>"

    @property
    def brief(self) -> str:
        """One number with its interval and its p-value."""
        said = number(float(np.asarray(self.value)))
        if self._has("low") and self._has("high") and not np.isnan(self.low):
            said += f" [{number(float(self.low))}, {number(float(self.high))}]"
        if self._has("pvalue") and not np.isnan(self.pvalue):
            said += f", p = {number(float(self.pvalue), 2)}"
        return said

    def _repr_html_(self) -> str | None:
        if not self.ndim:
            return None
        note = f"<p>{html.escape(self._said)}</p>" if self._said else ""
        return self.to_frame().to_html(max_rows=60) + note

    # Arithmetic

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, Estimate):
            return np.asarray(self.value) == other
        names = (each.name for each in fields(self) if each.compare)
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # `a += b` asks for the result in `a`. An Estimate never changes, so that rebinds `a`.
        if any(isinstance(each, Estimate) for each in options.get("out", ())):
            del options["out"]
        if method != "__call__" or ufunc.signature or options:
            return _by_replicate(getattr(ufunc, method), operands, options)
        value = ufunc(*_substitute(operands, _values(operands)))
        _note_operation(ufunc, operands)
        if not operations.is_quantity(value):
            return value
        if ufunc in operations.ROUNDING:
            return self._rounded(value)
        inputs = _estimates(operands)
        spread = [
            each if isinstance(each, Estimate) else floats(each)[..., None] for each in operands
        ]
        limits = operations.limits(ufunc, [_limits_of(operand) for operand in operands])
        result = _derived(
            value, inputs, lambda *draws: ufunc(*_substitute(spread, iter(draws))), limits
        )
        names = {each.labels for each in inputs if each.shape == result.shape}
        axes = next((each.axes for each in inputs if each.shape == result.shape), None)
        result = replace(result, labels=names.pop() if len(names) == 1 else None, axes=axes)
        if ufunc is np.divide and isinstance(operands[1], Estimate):
            return result if result.low is None else _bounded(result, operands[1])
        if len(inputs) == 1:
            return self._mapped(ufunc, operands, result)
        if ufunc is np.subtract and result.low is not None and _needs_mover(result.origins):
            first, second = (floats([each.value, each.low, each.high]) for each in inputs)
            low, high = intervals.of_difference(first, second, (inputs[0].draws, inputs[1].draws))
            return replace(result, low=low, high=high)
        return result

    def _mapped(self, ufunc: np.ufunc, operands: Sequence[Any], result: "Estimate") -> "Estimate":
        """Give `result`, a function of this estimate alone, the image of this one's interval."""

        def at(points: Any) -> Array:
            with np.errstate(invalid="ignore", divide="ignore"):
                return floats(ufunc(*_substitute(operands, iter([floats(points)]))))

        kept: dict[str, Any] = {"note": self.note, "origins": self.origins, "defect": self.defect}
        if self._has("low") and self._has("high"):
            low, high = operations.image(ufunc, at, self._field("low"), self._field("high"))
            kept |= {"low": low, "high": high}
        if self._has("se") and ufunc in operations.LINEAR:
            kept["se"] = np.abs(at(self.se) - at(0))
        if ufunc in operations.SCALING:  # the test is of zero, which these leave where it is
            pvalue = None if self.pvalue is None else np.where(at(1) == 0, np.nan, self.pvalue)[()]
            kept |= {"pvalue": pvalue, "smallest_pvalue": self.smallest_pvalue}
        mapped = replace(result, **kept)
        return result if mapped.is_exact else mapped  # whose defect says what was lost

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        arguments = [args, list(options.values())]

        def call(arrays: Iterator[Array]) -> Any:
            """Call the function with the next of `arrays` in the place of each Estimate."""
            positional, by_keyword = _substitute(arguments, arrays)
            return function(*positional, **dict(zip(options, by_keyword, strict=True)))

        inputs = _estimates(arguments)
        value = call(_values(inputs))
        is_first = bool(args) and args[0] is self
        if operations.is_quantity(value) and options.get("out") is None:
            if function in operations.REARRANGING:
                return _rearranged(value, inputs, call)
            if function in operations.ROUNDING and is_first:
                return self._rounded(value)
            if function is np.clip and is_first:
                return self._clipped(*args[1:], **options)
            if function in operations.EXTREMES and is_first and self.low is not None:
                return self._extreme(function, call)
            if function in operations.SPREADS and is_first and self.draws is not None:
                return self._spread(function, value, call)
            if function in operations.FUNCTIONS:
                return _reduced(function, value, inputs, call)
        if operations.holds_quantity(value):
            for estimate in inputs:
                estimate._note_use(Use.AS_ARRAY)
        return value

    def _clipped(self, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
        least, most = bounds.get("min", a_min), bounds.get("max", a_max)
        raised = self if least is None else np.maximum(self, least)
        return raised if most is None else np.minimum(raised, most)

    def _extreme(self, function: Callable[..., Any], call: Callable[..., Any]) -> "Estimate":
        """The largest entry was partly lucky, so its lower bound allows for the search."""
        result = _reduced(function, call(_values([self])), [self], call)
        if np.isnan(self.low).all():
            return result
        wide = self.widened(np.size(self.value) // np.size(result.value))
        ends = (wide.low, self.high) if operations.EXTREMES[function] > 0 else (self.low, wide.high)
        low, high = (call(iter([np.broadcast_to(end, self.shape)])) for end in ends)
        if self.draws is None:  # which the ends did not need
            result = replace(result, defect=self.defect, note=self.note)
        return replace(result, low=low, high=high)

    def _spread(
        self, function: Callable[..., Any], value: Any, call: Callable[..., Any]
    ) -> "Estimate":
        """Estimate a spread or a length of the entries, with a lower bound that can reach zero.

        Every resample has a positive spread even if the true entries are all equal. But by the
        triangle inequality, the true spread is at least the observed one less that of the errors.
        """
        result = _reduced(function, value, [self], call)
        if result.low is None:
            return result
        power = operations.SPREADS[function]
        errors = self.draws - floats(self.value)[..., None]
        spreads_of_errors = _for_each_replicate(call)(errors) ** (1 / power)
        _, largest_error = intervals.percentiles(spreads_of_errors, self.origins)
        least = np.maximum(value ** (1 / power) - largest_error, 0) ** power
        return replace(result, low=np.minimum(result.low, least))

    def mean(self, axis: int | None = None) -> "Estimate":
        """Average the entries, with an interval from averaging each replicate.

        Parameters
        ----------
        axis : The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.mean(self, axis))

    def sum(self, axis: int | None = None) -> "Estimate":
        """Add up the entries, with an interval from adding up each replicate.

        Parameters
        ----------
        axis : The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.sum(self, axis))

    def min(self, axis: int | None = None) -> "Estimate":
        """Find the smallest entry, with an interval that allows for the search.

        Parameters
        ----------
        axis : The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.min(self, axis))

    def max(self, axis: int | None = None) -> "Estimate":
        """Find the largest entry, with an interval that allows for the search.

        Parameters
        ----------
        axis : The axis to reduce. By default, all entries are reduced to one.
        """
        return cast(Estimate, np.max(self, axis))


class RoundedNumber(float):
    """What `round(estimate, digits)` gives: a float that still has the estimate's attributes."""

    estimate: Estimate

    def __getattr__(self, name: str) -> Any:
        if name not in _NUMBERS:
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(self.estimate, name)


class _FormattedNumber(str):
    """What `f"{estimate:.2f}"` gives in a claim's test: text that notes when it is read back."""

    estimate: Estimate

    def __float__(self) -> float:
        return float(self.estimate._rounded(float(str(self))))


def _units(origins: Origins) -> float:
    return min(origin.effective for origin in origins)


def _allows_for_skew(origins: Origins, limits: Limits) -> bool:
    """Whether an interval is a mean's. A score with limits allows for unseen rows instead."""
    return limits is None and any(origin.is_mean for origin in origins)


def _needs_mover(origins: Origins) -> bool:
    """Whether an interval came from a formula that the replicates cannot reproduce."""
    return any(origin.analytic and not origin.is_mean for origin in origins)


def _limits_of(operand: Any) -> Limits:
    if isinstance(operand, Estimate):
        return operand.limits
    return None if np.ndim(operand) else (float(operand), float(operand))


def _note_operation(ufunc: np.ufunc, operands: Sequence[Any]) -> None:
    """Log a comparison of two numbers, or arithmetic with a number that NumPy computed."""
    estimate, *_ = _estimates(operands)
    for other in operands:
        if other is estimate:
            continue
        if ufunc in operations.COMPARISONS:
            if not estimate.ndim and not np.ndim(other):
                estimate._note_use(Use.COMPARED, other)
        elif operations.is_quantity(other):
            estimate._note_use(Use.COMBINED_WITH_ARRAY)


def _like(exact: Estimate, model: Estimate) -> Estimate:
    """Give an exact number the attributes that `model` has, so that the two can be joined."""
    value = floats(exact.value)
    numbers = {"low": value, "high": value, "se": 0, "rounding": 0}
    numbers |= {"pvalue": np.nan, "smallest_pvalue": np.nan}
    if model.draws is not None:
        numbers["draws"] = np.broadcast_to(value[..., None], (*value.shape, model.draws.shape[-1]))
    needed: dict[str, Any] = {name: numbers[name] for name in numbers if model._has(name)}
    return replace(exact, **needed)


def _joined_fields(estimates: Sequence[Estimate], join: Callable[..., Array]) -> dict[str, Any]:
    """Return the attributes of estimates that `join` puts together along their first axis."""
    uncertain = [estimate for estimate in estimates if not estimate.is_exact]
    if uncertain:
        estimates = [_like(each, uncertain[0]) if each.is_exact else each for each in estimates]
    together: dict[str, Any] = {}
    for name in _NUMBERS:
        if all(estimate._has(name) for estimate in estimates):
            together[name] = join([estimate._field(name) for estimate in estimates])
    # Entries may stand side by side whatever they resampled. Only combining them is checked.
    together["origins"] = frozenset[Origin]().union(*(each.origins for each in estimates))
    together["scenarios"] = _scenarios(estimates, lambda *values: join(values))
    together["defect"] = _defect(estimates)
    if len({estimate.limits for estimate in estimates}) == 1:
        together["limits"] = estimates[0].limits
    if uncertain and Estimate(**together).is_exact:
        together["defect"] = _NO_DRAWS
    return together


def _rearranged(value: Array, inputs: Sequence[Estimate], call: Callable[..., Any]) -> Estimate:
    """Follow each entry of the inputs through a function that only moves entries.

    The function is called on the entries' serial numbers, and again on those numbers plus one. A
    place where both results agree holds a constant, such as the 0 of `np.where(mask, e, 0)`.
    """
    serials, count = [], 0
    for estimate in inputs:
        size = np.size(estimate.value)
        serials.append(np.arange(count, count + size, dtype=float).reshape(estimate.shape))
        count += size
    moved = floats(call(iter(serials)))
    is_entry = call(serial + 1 for serial in serials) == moved + 1
    constants = np.asarray(value)[~is_entry]
    places = np.where(is_entry, moved, 0).astype(int)
    places[~is_entry] = count + np.arange(len(constants))

    first = inputs[0]
    if len(inputs) == 1 and first.ndim == 1 and not len(constants):
        result = first[places[()]]
    else:
        flat = [estimate._at(np.arange(np.size(estimate.value))) for estimate in inputs]
        if len(constants):
            flat.append(Estimate(constants))
        pool = flat[0] if len(flat) == 1 else Estimate(**_joined_fields(flat, np.concatenate))
        result = pool._at(places[()])
    if not np.array_equal(result.value, value, equal_nan=True):
        raise LayerclaimsError(
            "An Estimate was given where NumPy expects a condition or a position. Pass a "
            "comparison there, such as `estimate > 0`."
        )
    if result.shape == first.shape and np.array_equal(moved[is_entry], serials[0][is_entry]):
        return replace(result, labels=first.labels, axes=first.axes)
    return result


def _reduced(
    function: Callable[..., Any], value: Any, inputs: Sequence[Estimate], call: Callable[..., Any]
) -> Estimate:
    """Apply one of `operations.FUNCTIONS` to each replicate."""
    first = inputs[0]
    is_summary = len(inputs) == 1 and (function in operations.AVERAGES or function is np.sum)
    if is_summary and np.size(first.value) == 1 and np.size(value) == 1:
        return first._at(np.zeros(np.shape(value), int)[()])
    limits = first.limits if is_summary else None
    if limits and function is np.sum:
        terms = np.size(first.value) // max(np.size(value), 1)
        limits = (terms * limits[0], terms * limits[1])
    return _derived(value, inputs, _for_each_replicate(call), limits)


def _defect(estimates: Sequence[Estimate]) -> Defect | None:
    """That of an undefined value, before any that explains only an interval."""
    undefined = (each for each in estimates if np.isnan(each.value).any())
    return next((each.defect for each in (*undefined, *estimates) if each.defect), None)


def _scenarios(inputs: Sequence[Estimate], of_draws: Callable[..., Any]) -> Scenarios:
    """Each score's in turn, with all the others as they are."""
    scores = dict.fromkeys(score for each in inputs for score in each.scenarios)
    actual = [np.broadcast_to(floats(e.value)[..., None], (*e.shape, 3)) for e in inputs if scores]
    with np.errstate(all="ignore"):
        return {
            score: of_draws(
                *(e.scenarios.get(score, a) for e, a in zip(inputs, actual, strict=True))
            )
            for score in scores
        }


def _rounding(inputs: Sequence[Estimate], of_draws: Callable[..., Any]) -> Array | None:
    """Add up how far each input's rounding error moves the result."""
    if not any(estimate._has("rounding") for estimate in inputs):
        return None
    values = [floats(estimate.value)[..., None] for estimate in inputs]
    with np.errstate(all="ignore"):
        result = of_draws(*values)
        total = np.zeros_like(result)
        for place, estimate in enumerate(inputs):
            if estimate._has("rounding"):
                moved = values.copy()
                errors = estimate._field("rounding")[..., None] * _subsets(estimate.shape)
                moved[place] = values[place] + errors
                widths = [(*value.shape[:-1], errors.shape[-1]) for value in values]
                shifted = of_draws(*map(np.broadcast_to, moved, widths))
                shifts = np.nan_to_num(np.abs(shifted - result), posinf=0)
                total = total + shifts.max(axis=-1, keepdims=True)
    return floats(total[..., 0])


def _subsets(shape: tuple[int, ...]) -> Array:
    """Return masks of the shape (*shape, subsets): all entries, and some that part any two of them.

    An error that moves every entry alike would cancel in a difference between two entries. Each
    further subset holds the entries whose serial number has a 1 in one binary digit.
    """
    serials = np.arange(np.prod(shape, dtype=int)).reshape(*shape, 1)
    digits = np.arange(int(serials.max(initial=0)).bit_length())
    return np.concatenate([np.ones_like(serials), (serials >> digits) & 1], axis=-1)


def _linear_draws(inputs: Sequence[Estimate], of_draws: Callable[..., Any]) -> Array:
    """Return the replicates of a function's linear approximation, up to a constant."""
    nearby = []
    for estimate in inputs:
        value = floats(estimate.value)[..., None]
        nearby.append(value + _STEP * (estimate.draws - value))
    with np.errstate(all="ignore"):
        return floats(of_draws(*nearby) / _STEP)


def _derived(
    value: Any, inputs: Sequence[Estimate], of_draws: Callable[..., Any], limits: Limits = None
) -> Estimate:
    """Estimate a function of `inputs`, which `of_draws` computes along any last axis."""
    carried: dict[str, Any] = {
        "scenarios": _scenarios(inputs, of_draws),
        "rounding": _rounding(inputs, of_draws),
    }
    defect = _defect(inputs)
    if any(estimate.draws is None for estimate in inputs):
        origins = frozenset[Origin]().union(*(estimate.origins for estimate in inputs))
        doubts = [doubt for each in inputs for doubt in (each.low, each.se, each.pvalue)]
        if defect is _NO_DRAWS or any(doubt is not None for doubt in doubts):
            carried["note"] = _NO_DRAWS.args[0]
            defect = defect or _NO_DRAWS
        return Estimate(value, origins=origins, defect=defect, **carried)
    origins = joined(estimate.origins for estimate in inputs)
    if len({estimate.draws.shape[-1] for estimate in inputs}) > 1:
        raise LayerclaimsError(
            "Estimates with different numbers of resamples cannot be combined. "
            "Give them the same number, or combine their `value`s alone."
        )
    draws = of_draws(*(np.asarray(estimate.draws) for estimate in inputs))
    linear = _linear_draws(inputs, of_draws) if _allows_for_skew(origins, limits) else None
    result = Estimate.from_percentiles(value, draws, origins, limits, linear)
    if carried["rounding"] is not None:
        ends = floats([result.low, result.high])
        low, high = intervals.beyond_rounding(ends, result.value, carried["rounding"])
        carried |= {"low": low, "high": high}
    return replace(result, defect=defect or result.defect, **carried)


def _bounded(ratio: Estimate, divisor: Estimate) -> Estimate:
    """With no interval where the divisor may be zero, as no finite one covers (Fieller 1954)."""
    may_vanish = divisor.low is not None and (divisor.low <= 0) & (divisor.high >= 0)
    if not np.any(may_vanish):
        return ratio
    low, high = (np.where(may_vanish, np.nan, end)[()] for end in (ratio.low, ratio.high))
    return replace(ratio, low=low, high=high, defect=ratio.defect or _UNBOUNDED)


def _estimates(nested: Any) -> list[Estimate]:
    """The Estimates among a call's arguments, in order."""
    if isinstance(nested, list | tuple):
        return [found for each in nested for found in _estimates(each)]
    return [nested] if isinstance(nested, Estimate) else []


def _values(nested: Any) -> Iterator[Array]:
    return (floats(each.value) for each in _estimates(nested))


def _substitute(nested: Any, arrays: Iterator[Array]) -> Any:
    """A call's arguments, with the next of `arrays` in the place of each Estimate."""
    if isinstance(nested, list | tuple):
        found = [_substitute(each, arrays) for each in nested]
        return tuple(found) if isinstance(nested, tuple) else found
    return next(arrays) if isinstance(nested, Estimate) else nested


def _for_each_replicate(call: Callable[..., Any]) -> Callable[..., Array]:
    """Call a function on one replicate at a time, so that it need not know of their axis."""

    def of_draws(*draws: Array) -> Array:
        replicates = zip(*(np.moveaxis(array, -1, 0) for array in draws), strict=True)
        return np.stack([call(iter(arrays)) for arrays in replicates], axis=-1)

    return of_draws


def _by_replicate(
    function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Apply a method of a ufunc, such as `np.add.reduce`, to the values and to each replicate."""

    def call(arrays: Iterator[Array]) -> Any:
        return function(*_substitute(args, arrays), **options)

    value = call(_values(args))
    if "out" not in options and operations.is_quantity(value):
        return _derived(value, _estimates(args), _for_each_replicate(call))
    if operations.holds_quantity(value):
        for estimate in _estimates(args):
            estimate._note_use(Use.AS_ARRAY)
    return value
