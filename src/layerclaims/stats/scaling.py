"""Power-law exponents: the slope of log V on log n.

`spread` has the shape (..., values). A point that is NaN or not positive is left out, and an
exponent with fewer than `min_points` points left is undefined.
"""

import numpy as np
import scipy

from layerclaims.stats.arrays import Array, floats, quantile, ratio

_ALL_PAIRS = 500  # values, up to which every slope is listed


def outliers(spread: Array, *, factor: float) -> Array:
    """Which points exceed `factor` times the median of their row."""
    return np.asarray(spread > factor * quantile(spread, 0.5)[..., None])


def _points(spread: Array, min_points: int) -> tuple[Array, Array]:
    """Log V, with zero for an unusable point, and a mask of the usable ones."""
    usable = spread > 0
    usable &= usable.sum(axis=-1, keepdims=True) >= min_points
    return np.log(np.where(usable, spread, 1.0)), floats(usable)


def _slopes(x: Array, y: Array, usable: Array, weights: Array) -> Array:
    """Least-squares slopes for each row of `x` and `weights`: shape (..., rows)."""
    x = x - x.mean()
    if usable.all():  # every row then shares the sums over x, which leaves one matrix product
        usable = np.ones(x.shape[-1])
    moment = weights * x
    n, sum_x, sum_xx = (usable @ each.T for each in (weights, moment, moment * x))
    variance = n * sum_xx - sum_x**2
    # A resample of one repeated value has no slope, though rounding leaves it a variance.
    scale = ratio(1, np.where(variance > 1e-12 * n * sum_xx, variance, 0))
    if usable.ndim == 1:
        return floats(y @ (moment * (n * scale)[:, None] - weights * (sum_x * scale)[:, None]).T)
    return floats((n * (y @ moment.T) - sum_x * (y @ weights.T)) * scale)


def weighted_ols(values: Array, spread: Array, weights: Array, *, min_points: int) -> Array:
    """The least-squares exponent under each row of `weights`: shape (..., resamples)."""
    return _slopes(np.log(values), *_points(spread, min_points), weights)


def permuted_ols(values: Array, spread: Array, orders: Array, *, min_points: int) -> Array:
    """The least-squares exponent with the values in each order: shape (..., orders).

    One order serves all rows of `spread`, so correlated layers stay together.
    """
    return _slopes(np.log(values)[orders], *_points(spread, min_points), np.ones(orders.shape))


def ols(values: Array, spread: Array, *, min_points: int) -> Array:
    """The least-squares exponent."""
    return weighted_ols(values, spread, np.ones((1, len(values))), min_points=min_points)[..., 0]


def _median_slope(x: Array, y: Array) -> float:
    """The slope at which Kendall's τ of the residuals changes sign. It needs no list of pairs."""
    if len(distinct := np.unique(x)) < 2:
        return np.nan
    steepest, ends = np.ptp(y) / np.diff(distinct).min(), []
    for is_below in (np.greater, np.greater_equal):  # the two middle slopes
        low, high = -steepest, steepest
        while high - low > 1e-12 * max(1, abs(low)):
            middle = (low + high) / 2
            tau = np.nan_to_num(scipy.stats.kendalltau(x, y - middle * x).statistic)
            low, high = (middle, high) if is_below(tau, 0) else (low, middle)
        ends.append(low)
    return float(np.mean(ends))


def theil_sen(values: Array, spread: Array, *, min_points: int) -> Array:
    """The median of the slopes between all pairs of distinct values (Sen 1968)."""
    y, usable = _points(spread, min_points)
    x = np.log(values)
    if len(x) > _ALL_PAIRS:
        rows = zip(y.reshape(-1, len(x)), usable.reshape(-1, len(x)) > 0, strict=True)
        return floats([_median_slope(x[kept], row[kept]) for row, kept in rows]).reshape(
            y.shape[:-1]
        )
    i, j = np.triu_indices(len(x), k=1)
    return quantile(
        ratio(y[..., j] - y[..., i], (x[j] - x[i]) * usable[..., i] * usable[..., j]), 0.5
    )
