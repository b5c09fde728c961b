"""Resamples as rows of weights, so that many statistics become one matrix product."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
from scipy import special

from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS, Z, reach

# Weights held at once, which bounds the memory of a bootstrap over many observations.
_BLOCK = 500_000


def counts(n: int, *, resamples: int, rng: np.random.Generator) -> Array:
    """How often each of `n` observations occurs in each resample: shape (resamples, n)."""
    picks = rng.integers(n, size=(resamples, n)) + n * np.arange(resamples)[:, None]
    return floats(np.bincount(picks.ravel(), minlength=resamples * n).reshape(resamples, n))


def blocks(n: int, *, resamples: int, rng: np.random.Generator, width: int = 0) -> Iterator[Array]:
    """`counts`, a few rows at a time: few enough to be spread over `width` observations."""
    size = max(n, width)
    # Each block repeats the work on the data alone, such as sorting, so long data get larger ones.
    step = max(1, _BLOCK // size, min(20, 4 * _BLOCK // size))
    for start in range(0, resamples, step):
        yield counts(n, resamples=min(step, resamples - start), rng=rng)


def mean(data: Array, weights: Array) -> Array:
    """The mean under each row of `weights`."""
    return ratio(np.tensordot(floats(data), weights.T, axes=1), weights.sum(axis=-1))


def sd(data: Array, weights: Array) -> Array:
    """The standard deviation (ddof 0) under each row of `weights`."""
    centred = floats(data) - np.mean(data, axis=-1, keepdims=True)
    return floats(np.sqrt(np.maximum(mean(centred**2, weights) - mean(centred, weights) ** 2, 0)))


def permutations(n: int, *, resamples: int, rng: np.random.Generator) -> Array:
    """The identity, then `resamples` random orders of `n` observations."""
    orders = np.tile(np.arange(n), (1 + resamples, 1))
    rng.permuted(orders[1:], axis=1, out=orders[1:])
    return orders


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
    means, sds = values[:, 1:].mean(axis=1), values[:, 1:].std(axis=1, ddof=1)
    z = ratio(values.T - means, np.where(sds > CONSTANT * np.abs(means), sds, 0)).T
    if np.isnan(z).any():
        return 0, Estimate(np.nan)
    tails = scipy.stats.rankdata([values, -values], "max", axis=-1).min(axis=0)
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
    tested = replace(estimate, pvalue=test.pvalue, smallest_pvalue=test.smallest_pvalue)
    return replace(tested, defect=estimate.defect or test.defect)


def simultaneous(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Paired estimates of one number each, with intervals that hold for them all at once.

    Each reaches as far as the bootstrap's largest |t| does, by Student's t. Skew counts so far
    out, and Hall's (1988) term for it lengthens the side that it would lengthen.
    """
    errors = np.nan_to_num([ratio(each.draws - each.value, each.se) for each in estimates])
    z = max(np.quantile(np.abs(errors).max(axis=0), 0.95), Z)
    skews = np.mean((errors - errors.mean(axis=1, keepdims=True)) ** 3, axis=1) * (2 * z**2 + 1) / 6
    found = []
    for each, skew in zip(estimates, skews, strict=True):
        t = reach(each.origins, float(special.ndtr(z)))
        low = each.value - each.se * (t - min(skew, 0))
        high = each.value + each.se * (t + max(skew, 0))
        found.append(replace(each, low=min(low, each.low), high=max(high, each.high)))
    return found
