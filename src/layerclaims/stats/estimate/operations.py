"""Which of NumPy's functions carry an estimate's uncertainty, and how they carry it.

Any function that is not listed here sees only the values, and gives plain numbers.
"""

from collections.abc import Callable, Sequence

import numpy as np

from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.intervals import Limits

# These three sets describe a ufunc whose operands are one estimate and any constants.
SCALING = {np.positive, np.negative, np.multiply, np.divide}
LINEAR = {*SCALING, np.add, np.subtract}
_MONOTONIC = {
    *LINEAR,
    *(np.exp, np.log, np.log2, np.log10, np.sqrt, np.tanh, np.arctanh, np.maximum, np.minimum),
}
# A function that is not monotonic is evaluated at this many points of an interval.
_POINTS = 33

COMPARISONS = {np.greater, np.greater_equal, np.less, np.less_equal}
# These change how the value is written, and leave its interval where it is.
ROUNDING = {np.round, np.around, np.fix, np.rint, np.floor, np.ceil, np.trunc}
# These search among the entries, and their intervals allow for that.
MAXIMA = {np.max, np.amax, np.nanmax}
EXTREMES = {*MAXIMA, np.min, np.amin, np.nanmin}
# These only move entries, so each entry keeps its interval and its p-value.
REARRANGING = {
    *(np.take, np.take_along_axis, np.compress, np.extract, np.delete, np.where, np.select),
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.copy),
    *(np.stack, np.concatenate, np.hstack, np.vstack, np.column_stack, np.append, np.insert),
    *(np.transpose, np.swapaxes, np.moveaxis, np.flip, np.flipud, np.fliplr, np.roll),
    *(np.diag, np.diagonal, np.triu, np.tril, np.repeat, np.tile, np.broadcast_to),
}
# The result of these lies within the range of the entries.
AVERAGES = {np.mean, np.nanmean, np.median, np.nanmedian, *EXTREMES}
# Noise alone makes these positive. Each is a seminorm of the entries, raised to this power.
SPREADS: dict[Callable[..., object], int] = {np.std: 1, np.ptp: 1, np.linalg.norm: 1, np.var: 2}
# These get their interval by being applied to every replicate.
APPLIED_TO_REPLICATES = {
    *AVERAGES,
    *(np.average, np.sum, np.nansum, np.prod, np.ptp, np.std, np.var, np.quantile, np.percentile),
    *(np.diff, np.cumsum, np.gradient, np.trapezoid, np.dot, np.linalg.norm, np.polyfit, np.sort),
}


def image(ufunc: np.ufunc, function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Return the least and the greatest value of `function`, which applies `ufunc`, on an interval.

    Zero is among the points that are tried, because `abs` and the powers turn there.
    """
    points = [low, high]
    if ufunc not in _MONOTONIC:
        with np.errstate(invalid="ignore"):
            points += [np.clip(0, low, high), *np.linspace(low, high, _POINTS)[1:-1]]
    values = floats([function(point) for point in points])
    return floats([values.min(axis=0), values.max(axis=0)])


def limits(ufunc: np.ufunc, operands: Sequence[Limits]) -> Limits:
    """Return the limits of a sum, difference or multiple of scores. No other result has any.

    A constant is given as limits that are both that number.
    """
    known = [operand for operand in operands if operand]
    if ufunc not in LINEAR or len(known) < len(operands):
        return None
    if ufunc is np.divide:
        least_divisor, greatest_divisor = known[1]
        if least_divisor != greatest_divisor or least_divisor == 0:
            return None
    corners = ufunc(*np.meshgrid(*known))
    if not np.isfinite(corners).all():
        return None
    return float(corners.min()), float(corners.max())


def is_quantity(result: object) -> bool:
    """Say whether a result can have an interval. A truth value or a position cannot."""
    return isinstance(result, np.ndarray | np.floating) and result.dtype.kind == "f"


def holds_quantity(result: object) -> bool:
    """Say whether a result is a quantity, or a sequence with one in it."""
    if isinstance(result, list | tuple):
        return any(map(holds_quantity, result))
    return is_quantity(result) or isinstance(result, float)
