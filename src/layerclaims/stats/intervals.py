"""Formulas for 95% confidence intervals, on plain arrays.

Bootstrap replicates lie along the last axis. An array of *ends* has the shape (2, ...), with the
lower end first.

References
----------
Gaffke (2005), Three test statistics for a nonparametric one-sided hypothesis on the mean of a
nonnegative variable. Hesterberg (2015), What teachers should know about the bootstrap. Korn and
Graubard (1998), Confidence intervals for proportions with small expected number of positive counts.
Zou and Donner (2008), Construction of confidence limits about effect measures.
"""

import numpy as np
from scipy import special

from layerclaims.stats.arrays import Array, floats, quantile, ratio, ratio_or_zero
from layerclaims.stats.origins import TAILS, Origins, Z, fewest_units, percentile_levels

# The least and the greatest value that a score can take, or None for any other statistic.
Limits = tuple[float, float] | None


def standard_error(draws: Array) -> Array:
    """Compute the standard deviation (ddof 1) of the replicates that are not NaN."""
    count = np.sum(~np.isnan(draws), axis=-1)
    mean = ratio(np.nansum(draws, axis=-1), count)
    squares = np.nansum((draws - mean[..., None]) ** 2, axis=-1)
    return np.sqrt(ratio(squares, np.maximum(count - 1, 0)))


def clipped(ends: Array, value: Array, limits: Limits) -> Array:
    """Keep the ends within `limits`, wherever the value itself is within them."""
    least, greatest = limits or (-np.inf, np.inf)
    is_within = (least <= value) & (value <= greatest)
    return np.where(is_within, np.clip(ends, least, greatest), ends)


def hull(first: Array, second: Array) -> Array:
    """Return the ends of the shortest interval that holds two intervals."""
    return floats([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def extended_to(ends: Array, other_ends: Array) -> Array:
    """Extend an interval to hold another one, except where that other one is NaN."""
    return hull(ends, np.where(np.isnan(other_ends), ends, other_ends))


def beyond_rounding(ends: Array, value: Array, rounding: Array | float) -> Array:
    """Extend an interval to the rounding error on both sides of its value.

    An interval of no width stays so, since that is what says that no row varied.
    """
    extended = hull(ends, floats([value - rounding, value + rounding]))
    return np.where(ends[0] < ends[1], extended, ends)


def percentiles(draws: Array, origins: Origins, limits: Limits = None) -> Array:
    """Return the ends of the expanded percentile interval (Hesterberg 2015).

    A bootstrap cannot see a loss that no unit of the sample shows. So for a score with `limits`,
    each end counts one more unit at that limit, with the Beta(1, n) weight that Gaffke's (2005)
    bound gives it. Where no unit varies, that is the Clopper-Pearson bound for none in n.
    """
    lower_level, upper_level = percentile_levels(origins)
    low, high = quantile(draws, (lower_level, upper_level))
    if not limits or not origins or any(origin.analytic for origin in origins):
        return floats([low, high])

    # Each replicate gets one of the evenly spaced quantiles of Beta(1, n) as the extra weight.
    resamples = draws.shape[-1]
    levels = (np.arange(resamples) + 0.5) / resamples
    extra_weight = 1 - levels ** (1 / fewest_units(origins))
    worst, best = limits
    with_worst_unit = (1 - extra_weight) * draws + extra_weight * worst
    with_best_unit = (1 - extra_weight) * draws + extra_weight * best
    low = np.minimum(low, quantile(with_worst_unit, lower_level))
    high = np.maximum(high, quantile(with_best_unit, upper_level))
    return floats([low, high])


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
    observed_skew = ratio_or_zero(np.sum(influences**3, axis=-1), se**3)
    # Zero is among the candidates, so that skew never shortens a side.
    skews = floats(np.broadcast_arrays(0, observed_skew, least_skew / np.sqrt(units)))
    hall_terms = skews * (2 * Z**2 + 1) / 6
    return floats([t - hall_terms.min(axis=0), t + hall_terms.max(axis=0)])


def korn_graubard(value: Array, se: Array, trials: Array, units: float) -> Array:
    """Return the ends of Korn and Graubard's (1998) interval for a score from 0 to 1.

    It is the Clopper-Pearson interval of a binomial with the same standard error `se`, but with at
    most `trials` trials. The lower end is never above that of `units` successes in as many trials,
    and the upper end is never below that of as many failures.
    """
    value = np.clip(value, 0, 1)
    student_penalty = (Z / special.stdtrit(units - 1, TAILS[1])) ** 2
    implied_trials = ratio(value * (1 - value), se**2) * student_penalty
    effective_trials = np.fmin(np.where(implied_trials > 0, implied_trials, np.inf), trials)
    hits = effective_trials * value
    misses = effective_trials * (1 - value)
    low = np.where(hits == 0, 0, special.betaincinv(hits, misses + 1, TAILS[0]))
    high = np.where(misses == 0, 1, special.betaincinv(hits + 1, misses, TAILS[1]))
    low_of_perfect_score = TAILS[0] ** (1 / units)
    low = np.minimum(low, low_of_perfect_score)
    high = np.maximum(high, 1 - low_of_perfect_score)
    return floats([low, high])


def correlation_of_replicates(first: Array, second: Array) -> Array:
    """Compute Pearson's r between two sets of replicates. It is 0 where either does not vary."""
    x = first - first.mean(axis=-1, keepdims=True)
    y = second - second.mean(axis=-1, keepdims=True)
    scale = np.sqrt(np.sum(x**2, axis=-1) * np.sum(y**2, axis=-1))
    return ratio_or_zero(np.sum(x * y, axis=-1), scale)


def of_difference(first: Array, second: Array, correlation: Array) -> Array:
    """Return the ends for `first` less `second`, by the MOVER (Zou and Donner 2008).

    Each of the two has the shape (3, ...), and holds a value, its lower end and its upper end.
    The method recovers a variance from each end, so it keeps any asymmetry of the two intervals.
    """

    def combined(a: Array, b: Array) -> Array:
        """Combine two distances to an end, as the standard errors of a difference combine."""
        return floats(np.sqrt(np.maximum(a**2 + b**2 - 2 * correlation * a * b, 0)))

    first_value, first_low, first_high = first
    second_value, second_low, second_high = second
    difference = first_value - second_value
    below = combined(first_value - first_low, second_high - second_value)
    above = combined(first_high - first_value, second_value - second_low)
    return floats([difference - below, difference + above])


def of_squared_norm(value: Array, high: Array, squared_norm: Array) -> Array:
    """Move the upper end `high` for a squared norm, by the delta method on the norm's own scale.

    A sample whose norm is small by chance gives the square a small standard error too, but not the
    norm. `squared_norm` is the sample's, and `value` is that less its bias.
    """
    return floats(high + ratio_or_zero((high - value) ** 2, 4 * squared_norm))
