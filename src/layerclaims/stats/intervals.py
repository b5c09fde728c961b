"""The 95% interval of bootstrap replicates, which lie along the last axis.

References
----------
Gaffke (2005), Three test statistics for a nonparametric one-sided hypothesis on the mean of a
nonnegative variable. Learned-Miller and Thomas (2019), arXiv:1905.06208. Hesterberg (2015), What
teachers should know about the bootstrap, section 5.3.
"""

import numpy as np

from layerclaims.stats.arrays import Array, floats, quantile, ratio
from layerclaims.stats.origins import Origins, tails

Limits = tuple[float, float] | None


def standard_error(draws: Array) -> Array:
    """The standard deviation of the replicates that are not NaN."""
    count = np.sum(~np.isnan(draws), axis=-1)
    deviations = draws - ratio(np.nansum(draws, axis=-1), count)[..., None]
    return np.sqrt(ratio(np.nansum(deviations**2, axis=-1), np.maximum(count - 1, 0)))


def clipped(ends: Array, value: Array, limits: Limits) -> Array:
    """An interval's two ends, kept within the limits wherever its value is."""
    low, high = limits or (-np.inf, np.inf)
    return np.where((low <= value) & (value <= high), np.clip(ends, low, high), ends)


def percentiles(draws: Array, origins: Origins, limits: Limits = None) -> Array:
    """The two ends of Hesterberg's expanded percentile interval.

    A bootstrap cannot see a loss that no unit of the sample shows. So for a score with `limits`,
    each end counts one more unit at that limit, with the Beta(1, n) weight that Gaffke's bound
    gives it. Where no unit varies, that is the Clopper-Pearson bound for none in n.
    """
    low, high = quantile(draws, levels := tails(origins))
    if limits and origins and not all(each.guarded for each in origins):
        units, count = min(each.effective for each in origins), draws.shape[-1]
        weight = 1 - ((np.arange(count) + 0.5) / count) ** (1 / units)
        worst, best = ((1 - weight) * draws + weight * each for each in limits)
        low = np.minimum(low, quantile(worst, levels[0]))
        high = np.maximum(high, quantile(best, levels[1]))
    return floats([low, high])
