"""Confidence intervals for those of the post's statistics that the plain bootstrap cannot serve.

A fixture keeps the statistics of single dimensions only as sums over a few random parts of the
pairs, so their intervals come from the jackknife over those parts.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from layerclaims.errors import Defect
from layerclaims.stats import resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.intervals import standard_error
from layerclaims.stats.origins import FEWEST_UNITS, TAILS, reach
from layerclaims.stats.sample import Sample, Statistic

_RESAMPLES_FOR_BIAS = 100


def jackknife(statistic: Statistic, sizes: Array) -> Estimate:
    """Estimate a statistic of a few random parts of the data, by leaving out one part at a time.

    The interval is Student's, centred on the value minus the jackknife's estimate of its bias.

    Parameters
    ----------
    statistic : Takes weights of shape (resamples, parts) to values of shape (..., resamples).
    sizes : The number of observations in each part, with the shape (parts,).
    """
    part_count = len(sizes)
    value = statistic(sizes[None])[..., 0]
    if part_count < FEWEST_UNITS:
        reason = f"an interval needs {FEWEST_UNITS} pairs or groups, and the set has {part_count}"
        return Estimate.undefined(Defect(reason, "Add more"), np.shape(value))

    leave_one_out = statistic(sizes * (1 - np.eye(part_count)))
    unbiased = part_count * value - (part_count - 1) * leave_one_out.mean(axis=-1)
    se = np.sqrt(part_count - 1) * leave_one_out.std(axis=-1)
    return _student_interval(value, unbiased, se, degrees_of_freedom=part_count - 1)


def largest(statistic: Statistic, sizes: Array, rng: np.random.Generator) -> Estimate:
    """Estimate the largest of many statistics, each of which is as in `jackknife`.

    The largest value was partly lucky, so the interval is moved down by the bootstrap's estimate of
    that luck. Its error is pooled over all the statistics that could be the largest. When many
    nearly tie, the interval is too wide.

    `statistic` gives values of shape (statistics, resamples).
    """
    estimates = jackknife(statistic, sizes)
    if estimates.se is None:  # There are too few parts.
        return estimates[0]
    maximum = estimates.value.max()
    could_be_largest = estimates.value + 2 * estimates.se >= maximum
    errors = estimates.se[could_be_largest]
    pooled_se = np.sqrt(np.mean(errors**2))

    part_counts = resampling.counts(len(sizes), resamples=_RESAMPLES_FOR_BIAS, rng=rng)
    resampled_maxima = statistic(part_counts * sizes).max(axis=0)
    unbiased = 2 * maximum - np.nanmean(resampled_maxima)
    # The pooled errors are not independent, so they count only by the square root of their number.
    degrees_of_freedom = (len(sizes) - 1) * np.sqrt(len(errors))
    return _student_interval(maximum, unbiased, pooled_se, degrees_of_freedom)


def _student_interval(
    value: Array, centre: Array, se: Array, degrees_of_freedom: float
) -> Estimate:
    """Give `value` Student's interval about `centre`, extended if need be to hold the value."""
    half_width = special.stdtrit(degrees_of_freedom, TAILS[1]) * se
    return Estimate(centre, centre - half_width, centre + half_width, se).reaching(value)


def without_interval(estimate: Estimate) -> Estimate:
    """Drop the interval of an estimate whose bias is unknown, and keep its standard error."""
    undefined = floats(estimate.value) * np.nan
    reason = "it depends on the sample's size, so it has no interval"
    defect = estimate.defect or Defect(reason, "Judge the value alone, with interval = false")
    return Estimate(estimate.value, undefined, undefined, estimate.se, note=reason, defect=defect)


def spread(sample: Sample, statistic: Statistic) -> Estimate:
    """Estimate a measure of spread, such as a standard deviation.

    Its replicates are skewed and too small on average. So the interval is the normal bootstrap's,
    with its correction for bias, on the log scale.
    """
    estimate = sample.estimate(statistic)
    if estimate.defect or not np.all(estimate.draws > 0):
        return estimate

    log_draws = np.log(estimate.draws)
    log_mean = log_draws.mean(axis=-1)
    log_centre = 2 * np.log(estimate.value) - log_mean
    half_width = reach(estimate.origins) * standard_error(log_draws)
    method = "the normal bootstrap on the log scale (Davison and Hinkley 1997)"
    corrected = replace(
        estimate,
        low=np.exp(log_centre - half_width),
        high=np.exp(log_centre + half_width),
        draws=np.exp(log_draws + (log_centre - log_mean)[..., None]),
        origins=frozenset(origin._replace(special=method) for origin in estimate.origins),
    )
    return corrected.reaching(estimate.value)
