"""Draw bootstrap resamples and permutations, and turn statistics of them into tests and intervals.

A bootstrap resample is a row of *weights*, which says how often each observation was drawn. The
weights [2, 0, 1] stand for the first observation twice and the third once. Many resamples make a
matrix of the shape (resamples, n), so the mean in all of them is one matrix product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
from scipy import special

from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS, Z, reach
from layerclaims.stats.pvalues import rank_test

# The number of weights held at once, which bounds the memory of a bootstrap of many observations.
_BLOCK = 500_000
_RELATIVE_TIE = 1e-12  # Two statistics this close differ only by rounding.


def counts(n: int, *, resamples: int, rng: np.random.Generator) -> Array:
    """Draw bootstrap resamples of `n` observations, as weights of the shape (resamples, n)."""
    picks = rng.integers(n, size=(resamples, n))
    picks += n * np.arange(resamples)[:, None]  # so that one bincount serves every resample
    return floats(np.bincount(picks.ravel(), minlength=resamples * n).reshape(resamples, n))


def blocks(n: int, *, resamples: int, rng: np.random.Generator, width: int = 0) -> Iterator[Array]:
    """Yield the weights of `counts`, a few resamples at a time.

    If the `n` observations are groups, pass the number of their rows as `width`. A block then still
    fits in memory when the caller gives each row its group's weight.
    """
    length = max(n, width)
    # Each block repeats the work on the data alone, such as sorting, so long data get larger ones.
    fewest_resamples = min(20, 4 * _BLOCK // length)
    step = max(1, _BLOCK // length, fewest_resamples)
    for start in range(0, resamples, step):
        yield counts(n, resamples=min(step, resamples - start), rng=rng)


def mean(data: Array, weights: Array) -> Array:
    """Compute the mean of `data` (..., n) in each resample, with the shape (..., resamples)."""
    return ratio(np.tensordot(floats(data), weights.T, axes=1), weights.sum(axis=-1))


def sd(data: Array, weights: Array) -> Array:
    """Compute the standard deviation (ddof 0) in each resample, with the shapes of `mean`."""
    centred = floats(data) - np.mean(data, axis=-1, keepdims=True)
    variance = mean(centred**2, weights) - mean(centred, weights) ** 2
    return floats(np.sqrt(np.maximum(variance, 0)))


def permutations(n: int, *, resamples: int, rng: np.random.Generator) -> Array:
    """Return orders of `n` observations, as (1 + resamples, n): the identity, then random ones."""
    orders = np.tile(np.arange(n), (1 + resamples, 1))
    rng.permuted(orders[1:], axis=1, out=orders[1:])
    return orders


def permutation_test(values: Array) -> Estimate:
    """Test whether a statistic is further from zero than it is under random orders.

    `values` has the shape (..., 1 + resamples), and holds the statistic under each order of
    `permutations`. The test is `rank_test` of its absolute value, so it is two-sided.
    """
    sizes = np.abs(values)
    test = rank_test(sizes, "greater", tolerance=_RELATIVE_TIE * sizes[..., 0])
    return replace(test, value=values[..., 0])


def most_unusual(values: Array) -> tuple[int, Estimate]:
    """Find which of several statistics is most extreme in its own null, and test that search.

    `values` has the shape (statistics, 1 + resamples), with the observed values first. This returns
    the position of that statistic, and an Estimate of its distance from its null in standard
    deviations. The p-value is the chance that any of the statistics is so extreme.

    The test goes by ranks (the min-P method of Westfall and Young 1993), because a skewed null
    makes a far outlier on its short side look near.
    """
    null = values[:, 1:]
    means = null.mean(axis=1)
    sds = null.std(axis=1, ddof=1)
    sds = np.where(sds > CONSTANT * np.abs(means), sds, 0)
    z = ratio(values - means[:, None], sds[:, None])
    if np.isnan(z).any():
        return 0, Estimate(np.nan)
    ranks_from_nearer_end = scipy.stats.rankdata([values, -values], "max", axis=-1).min(axis=0)
    ranks = ranks_from_nearer_end + 1 / (2 + np.abs(z))  # The distance only breaks ties.
    winner = int(np.argmin(ranks[:, 0]))
    test = rank_test(ranks.min(axis=0), "less")
    return winner, Estimate(
        z[winner, 0], pvalue=test.pvalue[()], smallest_pvalue=float(test.smallest_pvalue)
    )


def proportion(hits: Array) -> Estimate:
    """Estimate the share of True along the last axis, by Clopper and Pearson's (1934) interval."""
    successes = np.sum(hits, axis=-1)
    trials = hits.shape[-1]
    failures = trials - successes
    low = np.where(successes > 0, special.betaincinv(successes, failures + 1, TAILS[0]), 0.0)
    high = np.where(failures > 0, special.betaincinv(successes + 1, failures, TAILS[1]), 1.0)
    return Estimate(successes / trials, low, high)


def coverage(estimate: Estimate, truth: float) -> Estimate:
    """Estimate the share of simulated intervals, along the last axis, that contain the truth."""
    return proportion((estimate.low <= truth) & (truth <= estimate.high))


def with_test(estimate: Estimate, test: Estimate) -> Estimate:
    """Give an estimate the p-value of `test`, and its defect unless the estimate has one."""
    return replace(
        estimate,
        pvalue=test.pvalue,
        smallest_pvalue=test.smallest_pvalue,
        defect=estimate.defect or test.defect,
    )


def simultaneous(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Widen the intervals of paired estimates, of one number each, to hold for all at once.

    The level is set by the largest standardised error in each resample, and each interval is
    Student's at that level. Skew matters so far out, so Hall's (1988) term for it lengthens one
    side. No interval becomes shorter.
    """
    errors = np.nan_to_num(  # (estimates, resamples)
        [ratio(estimate.draws - estimate.value, estimate.se) for estimate in estimates]
    )
    largest_errors = np.abs(errors).max(axis=0)
    # An absolute error counts both tails, so this quantile is 0.95 and not `TAILS[1]`.
    z = max(np.quantile(largest_errors, 0.95), Z)
    skews = np.mean((errors - errors.mean(axis=1, keepdims=True)) ** 3, axis=1)
    hall_terms = skews * (2 * z**2 + 1) / 6
    widened = []
    for estimate, hall_term in zip(estimates, hall_terms, strict=True):
        t = reach(estimate.origins, float(special.ndtr(z)))
        low = estimate.value - estimate.se * (t - min(hall_term, 0))
        high = estimate.value + estimate.se * (t + max(hall_term, 0))
        widened.append(replace(estimate, low=min(low, estimate.low), high=max(high, estimate.high)))
    return widened
