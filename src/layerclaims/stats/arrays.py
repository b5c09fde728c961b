"""Arithmetic on plain arrays, in which NaN means undefined."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array = NDArray[Any]
# A numeric field of an Estimate. It is an array, a float if the Estimate is of one number, or None
# if an optional field is absent. The caller knows which, but a type checker cannot. So the last two
# are written as `Any`, as typeshed does with `MaybeNone`: every use is checked against an array,
# and none needs an assertion first.
Numbers: TypeAlias = Array | Any

# A standard deviation below this share of the data's size is float32 rounding of a constant.
CONSTANT = 1e-6


def floats(data: Any) -> Array:
    """Convert to an array of float64, in which None becomes NaN."""
    return np.asarray(data, dtype=np.float64)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide, giving NaN where the denominator is zero."""
    divisor = floats(denominator)
    return floats(floats(numerator) / np.where(divisor == 0, np.nan, divisor))


def ratio_or_zero(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide, giving 0 where the quotient is undefined."""
    return floats(np.nan_to_num(ratio(numerator, denominator)))


def unit_sums(values: Array, units: Array) -> Array:
    """Add up the rows of each unit, which turns the shape (rows, ...) into (units, ...).

    `units` has the shape (rows,), and numbers each row's unit from 0.
    """
    rows = np.arange(len(units))
    membership = sparse.csr_array((np.ones(len(units)), (units, rows)))
    return floats(membership @ values)


def quantile(data: Array, q: float | Sequence[float]) -> Array:
    """Compute linearly interpolated quantiles along the last axis, leaving out NaN.

    The result is that of `np.nanquantile`, which is far slower on many rows. Several quantiles lie
    along a new first axis. A row that has only NaN gives NaN.
    """
    ordered = np.sort(data, axis=-1)  # NaN sorts last.
    defined_count = np.sum(~np.isnan(ordered), axis=-1, keepdims=True)
    position = np.maximum(defined_count - 1, 0) * floats(q)
    below = np.take_along_axis(ordered, np.floor(position).astype(int), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(position).astype(int), axis=-1)
    quantiles = np.moveaxis(below + (above - below) * (position % 1), -1, 0)
    return floats(quantiles if np.ndim(q) else quantiles[0])
