"""Arithmetic on plain arrays, in which NaN means undefined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array = NDArray[Any]
# A standard deviation this far below the data's size is float32 rounding of a constant.
CONSTANT = 1e-6


def floats(data: Any) -> Array:
    """An array of float64, in which None becomes NaN."""
    return np.asarray(data, dtype=np.float64)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide, giving NaN where the denominator is zero."""
    bottom = floats(denominator)
    return floats(floats(numerator) / np.where(bottom == 0, np.nan, bottom))


def unit_sums(values: Array, units: Array) -> Array:
    """Sums within each unit, along the first axis. Units are numbered from 0."""
    rows = np.arange(len(units))
    return floats(sparse.csr_array((np.ones(len(units)), (units, rows))) @ values)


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
