"""The result that every estimator returns and every claim checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Array = NDArray[Any]
TAILS = (0.025, 0.975)
Z = float(special.ndtri(TAILS[1]))
_NUMBERS = ("value", "low", "high", "se", "pvalue", "smallest_pvalue", "draws")


def floats(data: Any) -> Array:
    """An array of float64, in which None becomes NaN."""
    return np.asarray(data, dtype=np.float64)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide, giving NaN where the denominator is zero."""
    top, bottom = np.broadcast_arrays(floats(numerator), floats(denominator))
    return floats(np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom != 0))


def quantile(data: Array, q: float | Sequence[float]) -> Array:
    """Linearly interpolated quantiles of the values that are not NaN; NaN if there are none.

    Several quantiles lie along a new first axis.
    """
    ordered = np.sort(data, axis=-1)
    last = np.maximum(np.sum(~np.isnan(ordered), axis=-1, keepdims=True) - 1, 0)
    position = last * floats(q)
    below = np.take_along_axis(ordered, np.floor(position).astype(int), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(position).astype(int), axis=-1)
    found = np.moveaxis(below + (above - below) * (position % 1), -1, 0)
    return floats(found if np.ndim(q) else found[0])


def _spread(draws: Array) -> tuple[Array, Array]:
    """Deviations from the mean, and the standard deviation, of the draws that are not NaN."""
    if draws.shape[-1] > 1 and not np.isnan(draws).any():
        return draws - draws.mean(axis=-1, keepdims=True), draws.std(axis=-1, ddof=1)
    count = np.sum(~np.isnan(draws), axis=-1)
    deviations = draws - ratio(np.nansum(draws, axis=-1), count)[..., None]
    return deviations, np.sqrt(ratio(np.nansum(deviations**2, axis=-1), np.maximum(count - 1, 0)))


@dataclass(frozen=True)
class Estimate:
    """A number, or an array of them, with what is known of its uncertainty.

    Index it as you would `value`: by layer, or by one of `labels`.

    Attributes
    ----------
    value : The estimate; NaN where it is undefined.
    low, high : The 95% interval.
    se : The standard error.
    pvalue : The p-value of the estimator's two-sided test.
    smallest_pvalue : The least p-value that this test could give with so many observations.
    draws : Replicates of `value`, along an extra last axis.
    labels : Names for the entries of the first axis.
    note : Something the reader of the cell should know.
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

    @classmethod
    def from_percentiles(cls, value: ArrayLike, draws: Array) -> Self:
        """The percentile interval of bootstrap replicates. Undefined replicates are left out."""
        low, high = quantile(draws, TAILS)
        return cls(floats(value), low, high, _spread(draws)[1], draws=draws)

    @classmethod
    def from_error(cls, value: ArrayLike, draws: Array) -> Self:
        """The estimate ± 1.96 standard errors, for a statistic whose replicates are biased."""
        centre = floats(value)
        deviations, se = _spread(draws)
        draws = centre[..., None] + deviations
        return cls(centre, centre - Z * se, centre + Z * se, se, draws=draws)

    @classmethod
    def stack(cls, estimates: Sequence["Estimate"]) -> Self:
        """Join estimates along a new first axis."""
        columns = {name: [getattr(each, name) for each in estimates] for name in _NUMBERS}
        joined: dict[str, Any] = {
            name: np.stack(column)
            for name, column in columns.items()
            if all(entry is not None for entry in column)
        }
        return cls(**joined)

    def labelled(self, labels: Sequence[str]) -> Self:
        return replace(self, labels=tuple(labels))

    def derive(self, function: Callable[..., Any], *others: "Estimate") -> "Estimate":
        """Apply `function` to the values and to the replicates, to estimate a derived quantity.

        `function` takes one array for each estimate and must work on the leading axes, as
        ``lambda x: x[12] - x[24]`` does. The estimates must come from the same resamples.
        """
        inputs = (self, *others)
        value = function(*(floats(each.value) for each in inputs))
        if any(each.draws is None for each in inputs):
            return Estimate(value)
        return Estimate.from_percentiles(value, function(*(each.draws for each in inputs)))

    def __getitem__(self, key: int | str | Sequence[int]) -> "Estimate":
        names = self.labels or tuple(map(str, range(len(self.value))))
        if isinstance(key, str):
            if key not in names:
                raise KeyError(f"{key!r} is not one of {', '.join(names)}")
            key = names.index(key)
        index = np.asarray(key)
        picked = {
            name: np.asarray(getattr(self, name))[index]
            for name in _NUMBERS
            if getattr(self, name) is not None
        }
        labels = tuple(names[i] for i in index) if index.ndim else None
        return Estimate(**picked, labels=labels, note=self.note)
