"""95% intervals. Bootstrap replicates lie along the last axis.

References
----------
Gaffke (2005), Three test statistics for a nonparametric one-sided hypothesis on the mean of a
nonnegative variable. Hesterberg (2015), What teachers should know about the bootstrap. Korn and
Graubard (1998), Confidence intervals for proportions with small expected number of positive counts.
Zou and Donner (2008), Construction of confidence limits about effect measures.
"""

import numpy as np
from scipy import special

from layerclaims.stats.arrays import Array, floats, quantile, ratio
from layerclaims.stats.origins import TAILS, Origins, Z, tails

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
    if limits and origins and not any(each.analytic for each in origins):
        units, count = min(each.effective for each in origins), draws.shape[-1]
        weight = 1 - ((np.arange(count) + 0.5) / count) ** (1 / units)
        worst, best = ((1 - weight) * draws + weight * each for each in limits)
        low = np.minimum(low, quantile(worst, levels[0]))
        high = np.maximum(high, quantile(best, levels[1]))
    return floats([low, high])


def hull(first: Array, second: Array) -> Array:
    """Return the shortest interval that holds two, each given by its ends along the first axis."""
    return floats([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def beyond_rounding(ends: Array, value: Array, rounding: Array | float) -> Array:
    """Extend an interval to the rounding error on both sides of its value.

    An interval of no width stays so, since that is what says that no row varied.
    """
    extended = hull(ends, floats([value - rounding, value + rounding]))
    return np.where(ends[0] < ends[1], extended, ends)


def student_reaches(influences: Array, units: float, least_skew: float = 0) -> Array:
    """Return how many standard errors a 95% interval reaches below and above its value.

    `influences` has the shape (..., units), and the result has the shape (2, ...). `units` is the
    effective number of units. The interval is Student's with Satterthwaite's (1946) degrees of
    freedom, which are few if a few units give most of the variance. Hall's (1988) term for skew
    lengthens one side, by at least as much as it would for units of the skewness `least_skew`.
    """
    squares = influences**2
    count = influences.shape[-1]
    freedom = ratio(2 * (count - 1) * squares.mean(axis=-1) ** 2, squares.var(axis=-1))
    t = special.stdtrit(np.fmin(freedom, units - 1), TAILS[1])
    se = np.linalg.norm(influences, axis=-1)
    observed = np.nan_to_num(ratio(np.sum(influences**3, axis=-1), se**3))
    skews = floats(np.broadcast_arrays(0, observed, least_skew / np.sqrt(units)))
    terms = skews * (2 * Z**2 + 1) / 6
    return floats([t - terms.min(axis=0), t + terms.max(axis=0)])


def korn_graubard(value: Array, se: Array, trials: Array, units: float) -> Array:
    """The ends for a score from 0 to 1: Clopper and Pearson's, at its effective number of trials.

    That is at most `trials`. No end lies further out than a perfect score's would, if each of so
    many independent `units` were all right or all wrong.
    """
    value = np.clip(value, 0, 1)
    by_error = ratio(value * (1 - value), se**2) * (Z / special.stdtrit(units - 1, TAILS[1])) ** 2
    count = np.fmin(np.where(by_error > 0, by_error, np.inf), trials)
    hits, misses, sure = count * value, count * (1 - value), TAILS[0] ** (1 / units)
    low = np.where(hits == 0, 0, special.betaincinv(hits, misses + 1, TAILS[0]))
    high = np.where(misses == 0, 1, special.betaincinv(hits + 1, misses, TAILS[1]))
    return floats([np.minimum(low, sure), np.maximum(high, 1 - sure)])


def of_difference(first: Array, second: Array, draws: tuple[Array, Array]) -> Array:
    """The ends for a difference by the MOVER, from each side's value, low and high.

    Their correlation is that of their replicates, or 0 where one does not vary.
    """
    x, y = (each - each.mean(axis=-1, keepdims=True) for each in draws)
    r = np.nan_to_num(ratio(np.sum(x * y, -1), np.sqrt(np.sum(x**2, -1) * np.sum(y**2, -1))))

    def reach(a: Array, b: Array) -> Array:
        return floats(np.sqrt(np.maximum(a**2 + b**2 - 2 * r * a * b, 0)))

    (a, a_low, a_high), (b, b_low, b_high) = first, second
    return floats([a - b - reach(a - a_low, b_high - b), a - b + reach(a_high - a, b - b_low)])


def of_squared_norm(value: Array, high: Array, squared_norm: Array) -> Array:
    """The upper end for a squared norm, by the delta method on the norm's own scale.

    A sample whose norm is small by chance gives the square a small standard error too, but not the
    norm. `squared_norm` is the sample's, and `value` is that less its bias.
    """
    return floats(high + np.nan_to_num(ratio((high - value) ** 2, 4 * squared_norm)))
