"""Intervals for the post's own statistics, which the fixture keeps only as sums over parts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from layerclaims.errors import Defect
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.intervals import standard_error
from layerclaims.stats.origins import FEWEST, TAILS, reach
from layerclaims.stats.resampling import counts
from layerclaims.stats.sample import Sample, Statistic


def jackknife(statistic: Callable[[Array], Array], sizes: Array) -> Estimate:
    """Estimate a statistic that is stored as means over a few random parts of the observations.

    `statistic` takes one weight for each part. The interval is Student's,
    about the estimate less its bias, and both come from leaving out one part at a time.
    """
    parts = len(sizes)
    value = statistic(sizes[None])[..., 0]
    if parts < FEWEST:
        defect = Defect(f"it needs {FEWEST} pairs or groups, and has {parts}", "Add some")
        return Estimate.undefined(defect, np.shape(value))
    without = statistic(sizes * (1 - np.eye(parts)))
    centre = parts * value - (parts - 1) * without.mean(axis=-1)
    se = np.sqrt(parts - 1) * without.std(axis=-1)
    half = special.stdtrit(parts - 1, TAILS[1]) * se
    return Estimate(centre, centre - half, centre + half, se).reaching(value)


def largest(
    statistic: Callable[[Array], Array], sizes: Array, rng: np.random.Generator
) -> Estimate:
    """The largest of many statistics, each of which is as in `jackknife`.

    The largest was partly lucky, so the interval is moved by the bootstrap's estimate of that
    luck, and takes the error of all that could be the largest. With near ties it is too wide.
    """
    each = jackknife(statistic, sizes)
    top = each.value.max()
    if each.se is None:
        return each[0]
    errors = each.se[each.value + 2 * each.se >= top]
    se = np.sqrt(np.mean(errors**2))
    drawn = statistic(counts(len(sizes), resamples=100, rng=rng) * sizes).max(axis=0)
    centre = 2 * top - np.nanmean(drawn)
    freedom = (len(sizes) - 1) * np.sqrt(len(errors))  # the pooled errors are not independent
    half = special.stdtrit(freedom, TAILS[1]) * se
    return Estimate(centre, centre - half, centre + half, se).reaching(top)


def without_interval(estimate: Estimate) -> Estimate:
    """An estimate with only its error between samples of this size, for one of unknown bias."""
    unknown = floats(estimate.value) * np.nan
    reason = "it depends on the sample's size, so it has no interval"
    defect = estimate.defect or Defect(reason, "Judge the value alone, with interval = false")
    return Estimate(estimate.value, unknown, unknown, estimate.se, note=reason, defect=defect)


def spread(sample: Sample, statistic: Statistic) -> Estimate:
    """A measure of spread: the basic normal bootstrap interval, on the log scale."""
    found = sample.estimate(statistic)
    if found.defect or not np.all(found.draws > 0):
        return found
    logs = np.log(found.draws)
    mean, half = logs.mean(axis=-1), reach(found.origins) * standard_error(logs)
    centre = 2 * np.log(found.value) - mean
    low, high, draws = map(
        np.exp, (centre - half, centre + half, logs + (centre - mean)[..., None])
    )
    method = "the normal bootstrap on the log scale (Davison and Hinkley 1997)"
    origins = frozenset(each._replace(special=method) for each in found.origins)
    return replace(found, low=low, high=high, draws=draws, origins=origins).reaching(found.value)
