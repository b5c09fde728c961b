"""Which of NumPy's functions carry an estimate's uncertainty, and how much of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerclaims.stats.intervals import Limits

# Of one estimate and a constant.
SCALING = {np.positive, np.negative, np.multiply, np.divide}
LINEAR = {*SCALING, np.add, np.subtract}
_MONOTONIC = {*LINEAR, np.exp, np.log, np.log2, np.log10, np.sqrt, np.tanh, np.arctanh}

EXTREMES = {np.max: 1, np.nanmax: 1, np.min: -1, np.nanmin: -1}
# These are applied to every replicate. Any other function sees only the value, and gives an array.
FUNCTIONS = {
    *(np.mean, np.average, np.median, np.sum, np.prod, np.min, np.max, np.ptp, np.std, np.var),
    *(np.nanmean, np.nanmedian, np.nansum, np.nanmin, np.nanmax, np.quantile, np.percentile),
    *(np.diff, np.cumsum, np.gradient, np.trapezoid, np.dot, np.linalg.norm, np.polyfit, np.clip),
    *(np.stack, np.concatenate, np.transpose, np.flip, np.sort),
}


def is_monotonic(ufunc: np.ufunc, estimate_first: bool) -> bool:
    """Whether an interval's ends map to the new ends. They do not in 1 / x, which jumps at zero."""
    return ufunc in _MONOTONIC and (estimate_first or ufunc is not np.divide)


def limits(ufunc: np.ufunc, operands: Sequence[Limits]) -> Limits:
    """Those of a difference of two scores. No other result keeps any."""
    if ufunc is np.subtract and len(operands) == 2 and (a := operands[0]) and (b := operands[1]):
        return a[0] - b[1], a[1] - b[0]
    return None


def is_quantity(result: Any) -> bool:
    """Whether a result can have an interval, as a truth value or a position cannot."""
    return isinstance(result, np.ndarray | np.floating) and result.dtype.kind == "f"
