"""Correlations and rank statistics. A constant input, or a NaN in it, gives NaN."""

from collections.abc import Iterable

import numpy as np
import scipy
from scipy import special

from layerclaims.errors import Defect
from layerclaims.stats import resampling
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import Z

MAX_PAIRS = 500_000  # of items that an RSA compares, which is all the pairs of 1,000


def from_moments(covariance: Array, variances: Iterable[Array], means: Iterable[Array]) -> Array:
    """Pearson's r, given the two variables' variances and means."""
    x, y = (np.where(v > (CONSTANT * m) ** 2, v, 0) for v, m in zip(variances, means, strict=True))
    return floats(np.clip(ratio(covariance, np.sqrt(x * y)), -1, 1))


def _centred(data: Array) -> tuple[Array, Array]:
    """Each row less its mean, and that mean along an axis of one."""
    mean = floats(data).mean(axis=-1, keepdims=True)
    return floats(data) - mean, mean


def _correlate(x: Array, y: Array) -> Array:
    (x, y), means = zip(_centred(x), _centred(y), strict=True)
    covariance, *variances = (np.mean(v, axis=-1, keepdims=True) for v in (x * y, x**2, y**2))
    return from_moments(covariance, variances, means)[..., 0]


def fisher(r: Array, n: int, *, ranked: bool = False) -> Estimate:
    """Fisher's (1921) interval for a correlation of `n` pairs, and the t test of it.

    A `ranked` correlation has the larger variance of Bonett and Wright (2000).
    """
    if n <= 3:
        return Estimate.undefined(
            Defect(f"a correlation of {n} points says nothing", "Add more"), np.shape(r)
        )
    z = np.arctanh(np.clip(r, -1 + 1e-15, 1 - 1e-15))
    reach = Z * np.sqrt((1 + ranked * r**2 / 2) / (n - 3))
    pvalue = special.betainc((n - 2) / 2, 0.5, 1 - r**2)
    return Estimate(r, np.tanh(z - reach), np.tanh(z + reach), (1 - r**2) * reach / Z, pvalue)


def pearson(x: Array, y: Array) -> Estimate:
    """Pearson's r, with Fisher's interval."""
    return fisher(_correlate(x, y), np.shape(x)[-1])


def ranks(data: Array) -> Array:
    """Midranks from 1, as SciPy's `rankdata` gives, which is slower on many short rows."""
    data = np.ascontiguousarray(data)
    order, places = np.argsort(data), np.arange(1.0, data.shape[-1] + 1)
    ordered, found = np.take_along_axis(data, order, -1), np.empty(data.shape)
    np.put_along_axis(found, order, places, -1)
    irregular = (ordered[..., 1:] == ordered[..., :-1]).any(axis=-1) | np.isnan(ordered[..., -1])
    if irregular.any():
        found[irregular] = scipy.stats.rankdata(data[irregular], axis=-1)
    return found


def spearman(x: Array, y: Array) -> Estimate:
    """Spearman's ρ, with the t approximation for p, and Bonett and Wright's interval."""
    return fisher(_correlate(ranks(x), ranks(y)), np.shape(x)[-1], ranked=True)


def rank_residuals(data: Array, covariates: Array) -> Array:
    """The ranks of `data`, less what the ranks of `covariates`, of shape (k, n), predict.

    Pearson's r of two such residuals is the partial Spearman correlation.
    """
    ranked = ranks(data)
    design = np.vstack([np.ones(ranked.shape[-1]), ranks(covariates)])
    left = ranked - ranked @ np.linalg.pinv(design) @ design
    return np.where(np.abs(left) < 1e-9, 0.0, left)


def permuted_pearson(x: Array, y: Array, orders: Array) -> Array:
    """Pearson's r of each row of `y` with `x` in each order: shape (..., orders)."""
    x, y = _centred(x)[0], _centred(y)[0]
    return ratio(y @ x[orders].T, np.linalg.norm(x) * np.linalg.norm(y, axis=-1, keepdims=True))


def weighted_pearson(x: Array, y: Array, weights: Array) -> Array:
    """Pearson's r under each row of `weights`: shape (..., resamples)."""
    (x, y), means = zip(_centred(x), _centred(y), strict=True)
    shifts = [resampling.mean(each, weights) for each in (x, y)]
    covariance = resampling.mean(x * y, weights) - shifts[0] * shifts[1]
    variances = [resampling.mean(v**2, weights) - s**2 for v, s in zip((x, y), shifts, strict=True)]
    sizes = [np.abs(mean) + np.abs(shift) for mean, shift in zip(means, shifts, strict=True)]
    return from_moments(covariance, variances, sizes)


def _midranks(data: Array, weights: Array) -> Array:
    """For each observation, the weight below it less the weight above it.

    That is twice its centred midrank. `weights` and the result are (observations, resamples).
    """
    if np.isnan(data).any():
        return np.full(weights.shape, np.nan)
    order, up_to = np.argsort(data), np.zeros((len(data) + 1, weights.shape[1]))
    np.cumsum(weights[order], axis=0, out=up_to[1:])
    below, through = (np.searchsorted(data[order], data, side) for side in ("left", "right"))
    return floats(up_to[below] + up_to[through] - up_to[-1])


def spearman_matrix(rows: Array, weights: Array) -> Array:
    """Spearman's ρ between every two rows, under each row of `weights`: (rows, rows, resamples)."""
    columns = np.ascontiguousarray(weights.T)
    ranked = [_midranks(row, columns) for row in rows]
    products = np.empty((len(rows), len(rows), len(weights)))
    for i, row in enumerate(ranked):
        weighted = row * columns
        for j in range(i + 1):
            products[i, j] = products[j, i] = np.einsum("nr,nr->r", weighted, ranked[j])
    scales = np.sqrt(np.einsum("iir->ir", products))
    return floats(np.clip(ratio(products, scales[:, None] * scales), -1, 1))


def weighted_spearman(x: Array, y: Array, weights: Array) -> Array:
    """Spearman's ρ of two vectors under each row of `weights`."""
    return floats(spearman_matrix(np.stack([x, y]), weights)[0, 1])


def weighted_auc(scores: Array, positive: Array, weights: Array) -> Array:
    """The chance that a positive outscores a negative, ties counting half, under each row."""
    # The positives' leads over each other cancel, which leaves their lead over the negatives.
    ranked = _midranks(scores, weights.T)
    lead = np.einsum("rn,nr->r", weights[:, positive], ranked[positive])
    return floats(1 + ratio(lead, (weights @ positive) * (weights @ ~positive))) / 2


def pairs_of(items: int) -> tuple[Array, Array]:
    """Every two items; or, if that is `MAX_PAIRS` or more, a fixed random sample of that size."""
    if items * (items - 1) // 2 < MAX_PAIRS:
        first, second = np.triu_indices(items, k=1)
        return first, second
    rng = np.random.default_rng(0)
    first = rng.integers(items, size=MAX_PAIRS)
    return first, (first + rng.integers(1, items, size=MAX_PAIRS)) % items


def rsa(vectors: Array, positions: Array) -> Array:
    """Spearman's ρ of the cosine distances of `vectors` (..., items, width) with the distances
    between the items' `positions` on a line (Kriegeskorte et al. 2008).
    """
    unit = ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True))
    i, j = pairs_of(len(positions))
    # Rounding keeps equal distances, such as log 2/1 and log 4/2, tied.
    line = np.round(np.abs(positions[i] - positions[j]), 12)
    if len(i) < MAX_PAIRS:
        return floats(spearman(1 - (unit @ unit.mT)[..., i, j], line).value)
    pieces = zip(np.array_split(i, 100), np.array_split(j, 100), strict=True)
    cosines = [np.einsum("...pw,...pw->...p", unit[..., a, :], unit[..., b, :]) for a, b in pieces]
    return floats(spearman(1 - np.concatenate(cosines, axis=-1), line).value)


def rank_sums(data: Array, chosen: Array) -> Array:
    """The sum of the midranks of the `chosen` entries of float32 data, along the last axis.

    Sorting is several times faster than ranking. So each entry carries its mark in the last bit of
    a float64, which breaks ties one way. Where it did, the opposite mark breaks them the other.
    """
    places = np.arange(1, data.shape[-1] + 1)

    def ordered(data: Array, marks: Array) -> Array:
        found = np.add(data, 0.0, dtype=np.float64, order="C")  # adding turns -0 into 0
        bits = found.view(np.int64)
        bits |= marks
        found.sort(axis=-1)
        return bits

    bits = ordered(data, chosen)
    sums, tied = floats((bits & 1) @ places), np.any(bits[..., 1:] ^ bits[..., :-1] == 1, axis=-1)
    sums[tied] = (sums[tied] + (~ordered(data[tied], ~chosen[tied]) & 1) @ places) / 2
    return sums
