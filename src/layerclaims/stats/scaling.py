"""Power-law exponents: the slope of log(spread) on log(value).

`values` has the shape (values,), and `spread` has the shape (..., values). A point whose spread is
NaN or not positive is left out. An exponent with fewer than `min_points` points left is NaN.
"""

from collections.abc import Callable

import numpy as np
import scipy

from layerclaims.stats.arrays import Array, floats, quantile, ratio

# With more values than this, Theil and Sen's slope is found without listing every pair.
_MOST_LISTED_VALUES = 500


def outliers(spread: Array, *, factor: float) -> Array:
    """Mark the points that exceed `factor` times the median of their row."""
    return np.asarray(spread > factor * quantile(spread, 0.5)[..., None])


def _log_points(spread: Array, min_points: int) -> tuple[Array, Array]:
    """Return log(spread), which is 0 for an unusable point, and a 0/1 mask of the usable ones."""
    usable = spread > 0
    usable &= usable.sum(axis=-1, keepdims=True) >= min_points
    return np.log(np.where(usable, spread, 1.0)), floats(usable)


def _weighted_slopes(x: Array, y: Array, usable: Array, weights: Array) -> Array:
    """Fit many least-squares slopes by matrix products, with the shape (..., fits).

    `y` and `usable` have the shape (..., values), and `weights` has the shape (fits, values). `x`
    has the shape of `weights`, or is one row for all the fits.
    """
    x = x - x.mean()
    if usable.all():  # Every row of `y` then shares the sums over x.
        usable = np.ones(x.shape[-1])
    weighted_x = weights * x
    n = usable @ weights.T
    sum_x = usable @ weighted_x.T
    sum_xx = usable @ (weighted_x * x).T
    variance = n * sum_xx - sum_x**2
    # A resample of one repeated value has no slope, though rounding leaves it a variance.
    scale = ratio(1, np.where(variance > 1e-12 * n * sum_xx, variance, 0))
    if usable.ndim == 1:  # The slope is one weighted sum of y, which needs only one product.
        coefficients = weighted_x * (n * scale)[:, None] - weights * (sum_x * scale)[:, None]
        return floats(y @ coefficients.T)
    return floats((n * (y @ weighted_x.T) - sum_x * (y @ weights.T)) * scale)


def weighted_ols(values: Array, spread: Array, weights: Array, *, min_points: int) -> Array:
    """Fit the least-squares exponent under `weights` (resamples, values), as (..., resamples)."""
    log_spread, usable = _log_points(spread, min_points)
    return _weighted_slopes(np.log(values), log_spread, usable, weights)


def permuted_ols(values: Array, spread: Array, orders: Array, *, min_points: int) -> Array:
    """Fit the least-squares exponent with the values in each order, as (..., orders).

    One order serves all rows of `spread`, so correlated layers stay together.
    """
    log_spread, usable = _log_points(spread, min_points)
    return _weighted_slopes(np.log(values)[orders], log_spread, usable, np.ones(orders.shape))


def ols(values: Array, spread: Array, *, min_points: int) -> Array:
    """Fit the exponent by ordinary least squares, with the shape (...)."""
    return weighted_ols(values, spread, np.ones((1, len(values))), min_points=min_points)[..., 0]


def theil_sen(values: Array, spread: Array, *, min_points: int) -> Array:
    """Fit the exponent as the median slope between every two distinct values (Sen 1968)."""
    x = np.log(values)
    y, usable = _log_points(spread, min_points)
    if len(x) > _MOST_LISTED_VALUES:
        slopes = np.empty(y.shape[:-1])
        for row in np.ndindex(slopes.shape):
            is_usable = usable[row] > 0
            slopes[row] = _median_slope(x[is_usable], y[row][is_usable])
        return slopes
    first, second = np.triu_indices(len(x), k=1)
    rises = y[..., second] - y[..., first]
    # A run of 0 gives NaN, which leaves out a pair with an unusable point.
    runs = (x[second] - x[first]) * usable[..., first] * usable[..., second]
    return quantile(ratio(rises, runs), 0.5)


def _median_slope(x: Array, y: Array) -> float:
    """Find the median of the pairs' slopes, without listing the pairs.

    Kendall's τ between x and the residuals y - b x is positive while most pairs are steeper than b.
    So the median is where τ changes sign. With an even number of pairs, τ is 0 between the two
    middle slopes, and the median is their mean.
    """
    distinct = np.unique(x)
    if len(distinct) < 2:
        return np.nan
    steepest = np.ptp(y) / np.diff(distinct).min()

    def tau(slope: float) -> float:
        return float(np.nan_to_num(scipy.stats.kendalltau(x, y - slope * x).statistic))

    lower_middle = _bisect(lambda slope: tau(slope) > 0, -steepest, steepest)
    upper_middle = _bisect(lambda slope: tau(slope) >= 0, -steepest, steepest)
    return float((lower_middle + upper_middle) / 2)


def _bisect(is_too_low: Callable[[float], bool], low: float, high: float) -> float:
    """Find the point between `low` and `high` at which `is_too_low` turns false."""
    while high - low > 1e-12 * max(1, abs(low)):
        middle = (low + high) / 2
        if is_too_low(middle):
            low = middle
        else:
            high = middle
    return low
