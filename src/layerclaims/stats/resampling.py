"""Resamples as rows of weights, so that many statistics become one matrix product."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special, stats

from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import TAILS, Estimate

# Weights held at once, which bounds the memory of a bootstrap over many observations.
_BLOCK = 500_000


def counts(n: int, *, resamples: int, rng: np.random.Generator) -> Array:
    """How often each of `n` observations occurs in each resample: shape (resamples, n)."""
    picks = rng.integers(n, size=(resamples, n)) + n * np.arange(resamples)[:, None]
    return floats(np.bincount(picks.ravel(), minlength=resamples * n).reshape(resamples, n))


def bootstrap(
    statistic: Callable[[Array], Array],
    n: int,
    *,
    resamples: int,
    rng: np.random.Generator,
    biased: bool = False,
) -> Estimate:
    """Estimate a statistic of `n` observations, with a 95% bootstrap interval.

    `statistic` maps weights of shape (k, n) to values of shape (..., k). The interval is the
    percentile one (Efron and Tibshirani 1993, ch. 13), or with `biased` the estimate ± 1.96
    standard errors. Calls with the same `n` and seed share resamples, and so are paired.
    """
    step = max(1, _BLOCK // n)
    blocks = [
        statistic(counts(n, resamples=min(step, resamples - start), rng=rng))
        for start in range(0, resamples, step)
    ]
    interval = Estimate.from_error if biased else Estimate.from_percentiles
    return interval(statistic(np.ones((1, n)))[..., 0], np.concatenate(blocks, axis=-1))


def mean(data: Array, weights: Array) -> Array:
    """The mean under each row of `weights`."""
    return ratio(floats(data) @ weights.T, weights.sum(axis=-1))


def sd(data: Array, weights: Array) -> Array:
    """The standard deviation (ddof 0) under each row of `weights`."""
    centred = floats(data) - np.mean(data, axis=-1, keepdims=True)
    return floats(np.sqrt(np.maximum(mean(centred**2, weights) - mean(centred, weights) ** 2, 0)))


def grouped(
    statistic: Callable[[Array], Array], sizes: Array, *, resamples: int, rng: np.random.Generator
) -> Estimate:
    """Estimate a statistic that is stored as means over a few random groups of observations.

    `statistic` is as in `bootstrap`, with one weight for each group. Groups are resampled whole.
    As they are few, the standard error has Bessel's correction and the interval is Student's.
    """
    groups = len(sizes)
    found = bootstrap(
        lambda weights: statistic(weights * sizes), groups, resamples=resamples, rng=rng
    )
    se = found.se * np.sqrt(ratio(groups, groups - 1))
    reach = special.stdtrit(groups - 1, TAILS[1]) * se
    return Estimate(found.value, found.value - reach, found.value + reach, se)


def permutations(n: int, *, resamples: int, rng: np.random.Generator) -> Array:
    """The identity, then `resamples` random orders of `n` observations."""
    orders = rng.permuted(np.tile(np.arange(n), (resamples, 1)), axis=1)
    return np.vstack([np.arange(n), orders])


def permutation_test(values: Array) -> Estimate:
    """The two-sided test of a statistic computed under each row of `permutations`.

    The observed order counts as one of the orders, so p is never zero (Phipson and Smyth 2010).
    """
    observed = values[..., 0]
    as_extreme = np.abs(values) >= np.abs(observed)[..., None] * (1 - 1e-12)
    defined = np.sum(~np.isnan(values), axis=-1)
    pvalue = np.where(np.isnan(observed), np.nan, ratio(as_extreme.sum(axis=-1), defined))
    return Estimate(observed, pvalue=pvalue, smallest_pvalue=ratio(1, defined))


def most_unusual(values: Array) -> tuple[int, Estimate]:
    """Which row is most extreme in its own null, and the p of some row being that extreme.

    Each row holds a statistic under `permutations`. The estimate is that row's distance from its
    null in standard deviations, but the test is by ranks (the min-P of Westfall and Young 1993),
    since a skewed null makes a far outlier on its short side look near.
    """
    z = ratio(
        values - values[:, 1:].mean(axis=1)[:, None], values[:, 1:].std(axis=1, ddof=1)[:, None]
    )
    if np.isnan(z).any():
        return 0, Estimate(np.nan)
    tails = np.minimum(*(stats.rankdata(side, "max", axis=1) for side in (values, -values)))
    rarity = tails + 1 / (2 + np.abs(z))  # the distance only breaks ties
    least = rarity.min(axis=0)
    index = int(np.argmin(rarity[:, 0]))
    pvalue = np.mean(least <= least[0])
    return index, Estimate(z[index, 0], pvalue=pvalue, smallest_pvalue=1 / len(least))


def proportion(hits: Array) -> Estimate:
    """The share of true values, with the exact interval of Clopper and Pearson (1934)."""
    k, n = np.sum(hits, axis=-1), hits.shape[-1]
    low = np.where(k > 0, special.betaincinv(k, n - k + 1, TAILS[0]), 0.0)
    high = np.where(k < n, special.betaincinv(k + 1, n - k, TAILS[1]), 1.0)
    return Estimate(k / n, low, high)


def coverage(estimate: Estimate, truth: float) -> Estimate:
    """The share of simulated intervals that contain the truth."""
    return proportion((estimate.low <= truth) & (truth <= estimate.high))


def with_test(estimate: Estimate, test: Estimate) -> Estimate:
    """An estimate and its interval, with the p-value of another result."""
    return replace(estimate, pvalue=test.pvalue, smallest_pvalue=test.smallest_pvalue)
