"""The result that every estimator returns and every claim checks."""

import html
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from layerclaims._memo import read_only
from layerclaims._words import number
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.stats import intervals, operations
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.intervals import Limits
from layerclaims.stats.origins import Origin, Origins, joined, too_few, widening
from layerclaims.stats.scenarios import Scenarios, Score

if TYPE_CHECKING:
    from pandas import DataFrame

Axes = Mapping[str, Sequence[int | str]]
_COLUMNS = ("value", "low", "high", "se", "pvalue")
_NUMBERS = (*_COLUMNS, "smallest_pvalue", "draws")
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
    pvalue : The p-value of the estimator's two-sided test.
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

    def __post_init__(self) -> None:
        for name in _NUMBERS:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @classmethod
    def undefined(cls, defect: Defect, shape: int | tuple[int, ...] = ()) -> Self:
        return cls(np.full(shape, np.nan)[()], defect=defect)

    @classmethod
    def from_percentiles(
        cls, value: ArrayLike, draws: Array, origins: Origins = frozenset(), limits: Limits = None
    ) -> Self:
        """With the interval of bootstrap replicates, unless they are of too few units."""
        ends, defect = intervals.percentiles(draws, origins, limits), too_few(origins)
        low, high = np.full_like(ends, np.nan) if defect else ends
        if limits:  # a score at the best that its ties allow has every replicate on one side
            low, high = np.minimum(low, value), np.maximum(high, value)
        se = intervals.standard_error(draws)
        return cls(
            floats(value), low, high, se, draws=draws, origins=origins, defect=defect, limits=limits
        )

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"]) -> Self:
        """Join estimates along a new first axis."""
        stacked: dict[str, Any] = {
            name: np.stack([each._field(name) for each in estimates])
            for name in _NUMBERS
            if all(each._has(name) for each in estimates)
        }
        # Entries may stand side by side whatever they resampled. Only combining them is checked.
        origins = frozenset[Origin]().union(*(each.origins for each in estimates))
        scenarios = _scenarios(estimates, lambda *each: np.stack(each))
        return cls(**stacked, origins=origins, defect=_defect(estimates), scenarios=scenarios)

    def as_score(self, score: Score, chance: float, untied: float | None = None) -> Self:
        """With the score of a model that knows nothing, and this one without its luck in ties."""
        others = chance, 1, self.value if untied is None else untied
        return replace(self, scenarios={score: np.stack(np.broadcast_arrays(*others), axis=-1)})

    def labelled(self, labels: Sequence[str]) -> Self:
        return replace(self, labels=tuple(labels))

    def reaching(self, value: ArrayLike) -> Self:
        """With a sample's biased value. The interval is the population's, extended to hold it."""
        if self.low is None:
            return self
        ends = np.minimum(self.low, value), np.maximum(self.high, value)
        return replace(self, value=value, low=ends[0], high=ends[1])

    def widened(self, tries: int) -> Self:
        """With an interval that holds for the best of so many estimates."""
        if self.low is None or tries == 1:
            return self
        times = widening(self.origins, tries)
        ends = floats([self.value + times * (end - self.value) for end in (self.low, self.high)])
        low, high = intervals.clipped(ends, self.value, self.limits)
        return replace(self, low=low, high=high)

    def derive(self, function: Callable[..., Any], *others: "Estimate") -> "Estimate":
        """Apply `function` to the values and to the replicates, to estimate a derived quantity.

        `function` takes one array for each estimate and must work on the leading axes, as
        ``lambda x: x[12] - x[24]`` does. The estimates must come from the same resamples, or
        from separate data; any others are refused.
        """
        inputs = (self, *others)
        return _derived(function(*(floats(each.value) for each in inputs)), inputs, function)

    def to_frame(self) -> "DataFrame":
        """One row for each entry, with those of value, low, high, se and pvalue that it has.

        The index holds the labels or positions, with one level for each axis.
        """
        import pandas as pd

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
        return pd.DataFrame(columns, index=index)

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
        return tuple(np.shape(self.value))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(np.asarray(self.value))

    def __iter__(self) -> Iterator["Estimate"]:
        return iter([self[index] for index in range(len(self))])

    def _position(self, key: Any) -> Any:
        """An index of the first axis, with each label turned into its position."""
        if isinstance(key, list):
            return [self._position(each) for each in key]
        if not isinstance(key, str):
            return key
        if not self.labels and re.fullmatch(r"[\d.]+%", key):  # of the depth, rounded down
            return int(float(key[:-1]) * (len(self) - 1) // 100)
        names = self.labels or tuple(map(str, range(len(self))))
        if key not in names:
            raise KeyError(f"{key!r} is not one of {', '.join(names)}")
        return names.index(key)

    def __getitem__(self, key: Any) -> "Estimate":
        first, *rest = key if isinstance(key, tuple) else (key,)
        later = list(self.axes.values())[1:] if self.axes else []
        for place, (each, names) in enumerate(zip(rest, later, strict=False)):
            if isinstance(each, str) and each not in names:
                raise KeyError(f"{each!r} is not one of {', '.join(map(str, names))}")
            rest[place] = names.index(each) if isinstance(each, str) else each
        index = (self._position(first), *rest)
        # NumPy picks from the entries' own positions, which leaves the replicates' axis alone.
        places = np.arange(np.size(self.value)).reshape(self.shape)[index]
        picked = {
            name: self._field(name).reshape(-1, *self._field(name).shape[self.ndim :])[places]
            for name in _NUMBERS
            if self._has(name)
        }
        layer = f"[{index[0] % len(self)}]" if isinstance(index[0], int | np.integer) else ""
        scenarios = {
            score._replace(serving=score.serving + layer): each.reshape(-1, 3)[places]
            for score, each in self.scenarios.items()
        }
        labels, axes = self._labels_of(index[0], places), self._axes_of(index)
        return replace(self, **picked, labels=labels, axes=axes, scenarios=scenarios)

    def _axes_of(self, index: tuple[Any, ...]) -> Axes | None:
        if not (self.axes and all(isinstance(each, int | np.integer | slice) for each in index)):
            return None
        keys = zip(self.axes.items(), (*index, *[slice(None)] * self.ndim), strict=False)
        return {name: own[key] for (name, own), key in keys if isinstance(key, slice)} or None

    def _labels_of(self, first: Any, places: Array) -> tuple[str, ...] | None:
        """The names of the rows that are kept, so that a layer keeps its own number."""
        keeps_rows = first is Ellipsis or isinstance(first, slice) or np.ndim(first) > 0
        if not (keeps_rows and places.ndim and places.size):
            return None
        rows = np.unravel_index(places.reshape(len(places), -1)[:, 0], self.shape)[0]
        return tuple(self.labels[row] if self.labels else str(row) for row in rows)

    # Converting

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        return float(np.asarray(self.value))

    def __int__(self) -> int:
        return int(np.asarray(self.value))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __bool__(self) -> bool:
        return bool(np.asarray(self.value))

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self.value), spec) if spec else str(self)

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
        said = number(float(self))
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
        if not operations.is_quantity(value):
            return value
        inputs = _estimates(operands)
        spread = [
            each if isinstance(each, Estimate) else floats(each)[..., None] for each in operands
        ]
        limits = operations.limits(ufunc, [each.limits for each in inputs])
        found = _derived(
            value, inputs, lambda *draws: ufunc(*_substitute(spread, iter(draws))), limits
        )
        named = {each.labels for each in inputs if each.shape == found.shape}
        axes = next((each.axes for each in inputs if each.shape == found.shape), None)
        found = replace(found, labels=named.pop() if len(named) == 1 else None, axes=axes)
        if len(inputs) == 1 and operations.is_monotonic(ufunc, operands[0] is self):
            return self._mapped(ufunc, operands, found)
        if ufunc is np.divide and found.low is not None:
            return _bounded(found, inputs[-1])
        is_analytic = any(each.analytic for each in found.origins) and found.low is not None
        if ufunc is np.subtract and len(inputs) == 2 and is_analytic:
            first, second = (floats([each.value, each.low, each.high]) for each in inputs)
            low, high = intervals.of_difference(first, second, (inputs[0].draws, inputs[1].draws))
            return replace(found, low=low, high=high)
        return found

    def _mapped(self, ufunc: np.ufunc, operands: Sequence[Any], found: "Estimate") -> "Estimate":
        """`found` with this estimate's own interval, whose ends a monotonic function carries."""

        def at(points: Any) -> Array:
            with np.errstate(invalid="ignore", divide="ignore"):
                return floats(ufunc(*_substitute(operands, iter([floats(points)]))))

        kept: dict[str, Any] = {"note": self.note, "origins": self.origins, "defect": self.defect}
        if self._has("low") and self._has("high"):
            ends = at(self.low), at(self.high)
            kept |= {"low": np.minimum(*ends), "high": np.maximum(*ends)}
        if self._has("se") and ufunc in operations.LINEAR:
            kept["se"] = np.abs(at(self.se) - at(0))
        if ufunc in operations.SCALING:  # the test is of zero, which these leave where it is
            pvalue = None if self.pvalue is None else np.where(at(1) == 0, np.nan, self.pvalue)[()]
            kept |= {"pvalue": pvalue, "smallest_pvalue": self.smallest_pvalue}
        return replace(found, **kept)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if function in operations.EXTREMES and args[0] is self and self.low is not None:
            return self._extreme(function, args[1:], options)
        if function in operations.FUNCTIONS:
            return _by_replicate(function, args, options)
        args, given = _substitute(both := [args, list(options.values())], _values(both))
        return function(*args, **dict(zip(options, given, strict=True)))

    def _extreme(
        self, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        """The largest entry was partly lucky, so its lower bound allows for the search."""
        found = _by_replicate(function, (self, *args), options)
        if not isinstance(found, Estimate) or found.low is None or np.isnan(found.low).all():
            return found
        wide = self.widened(np.size(self.value) // np.size(found.value))
        ends = (wide.low, self.high) if operations.EXTREMES[function] > 0 else (self.low, wide.high)
        low, high = (function(each, *args, **options) for each in ends)
        return replace(found, low=low, high=high)

    def mean(self, axis: int | None = None) -> "Estimate":
        return cast(Estimate, np.mean(self, axis))

    def sum(self, axis: int | None = None) -> "Estimate":
        return cast(Estimate, np.sum(self, axis))

    def min(self, axis: int | None = None) -> "Estimate":
        return cast(Estimate, np.min(self, axis))

    def max(self, axis: int | None = None) -> "Estimate":
        return cast(Estimate, np.max(self, axis))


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


def _derived(
    value: Any, inputs: Sequence[Estimate], of_draws: Callable[..., Any], limits: Limits = None
) -> Estimate:
    defect, scenarios = _defect(inputs), _scenarios(inputs, of_draws)
    if any(each.draws is None for each in inputs):
        lost = any(each.low is not None or each.defect is _NO_DRAWS for each in inputs)
        origins = frozenset[Origin]().union(*(each.origins for each in inputs))
        note, defect = (_NO_DRAWS.args[0], defect or _NO_DRAWS) if lost else ("", defect)
        return Estimate(value, note=note, origins=origins, defect=defect, scenarios=scenarios)
    origins = joined(each.origins for each in inputs)
    if len({each.draws.shape[-1] for each in inputs}) > 1:
        raise LayerclaimsError(
            "Estimates with different numbers of resamples cannot be combined. "
            "Give them the same number, or combine their `value`s alone."
        )
    draws = of_draws(*(each.draws for each in inputs))
    found = Estimate.from_percentiles(value, draws, origins, limits)
    return replace(found, defect=defect or found.defect, scenarios=scenarios)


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


def _by_replicate(
    function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Call a function on one replicate at a time, so that it need not know of their axis."""

    def of_draws(*draws: Array) -> Array:
        replicates = zip(*(np.moveaxis(each, -1, 0) for each in draws), strict=True)
        found = [function(*_substitute(args, iter(each)), **options) for each in replicates]
        return np.stack(found, axis=-1)

    value = function(*_substitute(args, _values(args)), **options)
    if "out" in options or not operations.is_quantity(value):
        return value
    return _derived(value, _estimates(args), of_draws)
