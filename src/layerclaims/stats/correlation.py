"""Correlations and rank statistics. A constant input, or a NaN in it, gives NaN.

Observations lie along the last axis. `weights` are bootstrap resamples of the shape (resamples, n),
and `orders` are permutations of the shape (orders, n), as `resampling` draws them.
"""

from collections.abc import Iterable

import numpy as np
import scipy
from scipy import special

from layerclaims.errors import Defect
from layerclaims.stats import resampling
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import Z

MAX_PAIRS = 500_000  # An RSA compares at most this many pairs, which 1,000 items just reach.
_PAIR_BLOCKS = 100  # So many pairs are worked through in this many blocks, to bound the memory.


# Pearson's r


def from_moments(covariance: Array, variances: Iterable[Array], means: Iterable[Array]) -> Array:
    """Compute Pearson's r from a covariance, and from the two variables' variances and means.

    The means serve only to recognise a variable that is constant but for rounding.
    """
    real_variances = []
    for variance, mean in zip(variances, means, strict=True):
        real_variances.append(np.where(variance > (CONSTANT * mean) ** 2, variance, 0))
    x_variance, y_variance = real_variances
    return floats(np.clip(ratio(covariance, np.sqrt(x_variance * y_variance)), -1, 1))


def _centred(data: Array) -> tuple[Array, Array]:
    """Return the data less their mean, and that mean with the shape (..., 1)."""
    mean = floats(data).mean(axis=-1, keepdims=True)
    return floats(data) - mean, mean


def _pearson_r(x: Array, y: Array) -> Array:
    """Compute Pearson's r along the last axis, with no interval."""
    x, x_mean = _centred(x)
    y, y_mean = _centred(y)
    covariance = np.mean(x * y, axis=-1, keepdims=True)
    variances = np.mean(x**2, axis=-1, keepdims=True), np.mean(y**2, axis=-1, keepdims=True)
    return from_moments(covariance, variances, (x_mean, y_mean))[..., 0]


def fisher(r: Array, n: int, *, ranked: bool = False) -> Estimate:
    """Give a correlation of `n` pairs Fisher's (1921) interval, and the p-value of its t test.

    A `ranked` correlation (Spearman's) has the larger variance of Bonett and Wright (2000).
    """
    if n <= 3:
        reason = f"a correlation needs at least 4 points, and this has {n}"
        return Estimate.undefined(Defect(reason, "Add more points"), np.shape(r))
    z = np.arctanh(np.clip(r, -1 + 1e-15, 1 - 1e-15))
    inflation = 1 + r**2 / 2 if ranked else 1
    half_width = Z * np.sqrt(inflation / (n - 3))
    se = (1 - r**2) * half_width / Z
    pvalue = special.betainc((n - 2) / 2, 0.5, 1 - r**2)
    return Estimate(r, np.tanh(z - half_width), np.tanh(z + half_width), se, pvalue)


def pearson(x: Array, y: Array) -> Estimate:
    """Estimate Pearson's r, with Fisher's (1921) interval."""
    return fisher(_pearson_r(x, y), np.shape(x)[-1])


def permuted_pearson(x: Array, y: Array, orders: Array) -> Array:
    """Compute Pearson's r of `y` (..., n) with `x` (n,) in each order, as (..., orders)."""
    x, _ = _centred(x)
    y, _ = _centred(y)
    return ratio(y @ x[orders].T, np.linalg.norm(x) * np.linalg.norm(y, axis=-1, keepdims=True))


def weighted_pearson(x: Array, y: Array, weights: Array) -> Array:
    """Compute Pearson's r in each resample, with the shape (..., resamples)."""
    x, x_mean = _centred(x)
    y, y_mean = _centred(y)
    x_shift = resampling.mean(x, weights)
    y_shift = resampling.mean(y, weights)
    covariance = resampling.mean(x * y, weights) - x_shift * y_shift
    x_variance = resampling.mean(x**2, weights) - x_shift**2
    y_variance = resampling.mean(y**2, weights) - y_shift**2
    sizes = np.abs(x_mean) + np.abs(x_shift), np.abs(y_mean) + np.abs(y_shift)
    return from_moments(covariance, (x_variance, y_variance), sizes)


# Ranks


def ranks(data: Array) -> Array:
    """Rank from 1 along the last axis. Tied entries share their mean rank.

    The result is that of SciPy's `rankdata`, which is slower on many short rows. So only the rows
    that have a tie or a NaN are left to SciPy.
    """
    data = np.ascontiguousarray(data)
    order = np.argsort(data)
    ranked = np.empty(data.shape)
    np.put_along_axis(ranked, order, np.arange(1.0, data.shape[-1] + 1), axis=-1)
    ordered = np.take_along_axis(data, order, axis=-1)
    has_tie = (ordered[..., 1:] == ordered[..., :-1]).any(axis=-1)
    needs_scipy = has_tie | np.isnan(ordered[..., -1])
    if needs_scipy.any():
        ranked[needs_scipy] = scipy.stats.rankdata(data[needs_scipy], axis=-1)
    return ranked


def spearman(x: Array, y: Array) -> Estimate:
    """Estimate Spearman's ρ, with Bonett and Wright's (2000) interval and the t test's p-value."""
    return fisher(_pearson_r(ranks(x), ranks(y)), np.shape(x)[-1], ranked=True)


def rank_residuals(data: Array, covariates: Array) -> Array:
    """Return the ranks of `data` (..., n), less what the ranks of `covariates` (k, n) predict.

    Pearson's r of two such residuals is the partial Spearman correlation.
    """
    ranked = ranks(data)
    design = np.vstack([np.ones(ranked.shape[-1]), ranks(covariates)])
    residuals = ranked - ranked @ np.linalg.pinv(design) @ design
    return np.where(np.abs(residuals) < 1e-9, 0.0, residuals)  # A perfect fit leaves only rounding.


def _resampled_ranks(data: Array, weights: Array) -> Array:
    """Rank `data` (n,) in every resample, while sorting it only once.

    Each observation gets the weight below it less the weight above it, which is twice its centred
    rank in that resample. Here `weights` and the result both have the shape (n, resamples).
    """
    if np.isnan(data).any():
        return np.full(weights.shape, np.nan)
    order = np.argsort(data)
    cumulative = np.zeros((len(data) + 1, weights.shape[1]))
    np.cumsum(weights[order], axis=0, out=cumulative[1:])
    tie_starts = np.searchsorted(data[order], data, "left")
    tie_ends = np.searchsorted(data[order], data, "right")
    return floats(cumulative[tie_starts] + cumulative[tie_ends] - cumulative[-1])


def spearman_matrix(rows: Array, weights: Array) -> Array:
    """Compute Spearman's ρ between every two of `rows` (k, n), as (k, k, resamples)."""
    weights_by_observation = np.ascontiguousarray(weights.T)
    ranked = [_resampled_ranks(row, weights_by_observation) for row in rows]
    products = np.empty((len(rows), len(rows), len(weights)))
    for i in range(len(rows)):
        weighted = ranked[i] * weights_by_observation
        for j in range(i + 1):
            products[i, j] = products[j, i] = np.einsum("nr,nr->r", weighted, ranked[j])
    norms = np.sqrt(np.einsum("iir->ir", products))
    return floats(np.clip(ratio(products, norms[:, None] * norms), -1, 1))


def weighted_spearman(x: Array, y: Array, weights: Array) -> Array:
    """Compute Spearman's ρ of two vectors in each resample, with the shape (resamples,)."""
    return floats(spearman_matrix(np.stack([x, y]), weights)[0, 1])


def weighted_auc(scores: Array, positive: Array, weights: Array) -> Array:
    """Compute the AUC of `scores` (n,) for the mask `positive`, with the shape (resamples,).

    The AUC is the chance that a positive outscores a negative, where a tie counts half.
    """
    ranked = _resampled_ranks(scores, weights.T)
    # Wins and losses among the positives cancel, which leaves those against the negatives.
    wins_less_losses = np.einsum("rn,nr->r", weights[:, positive], ranked[positive])
    pair_count = (weights @ positive) * (weights @ ~positive)
    return floats(1 + ratio(wins_less_losses, pair_count)) / 2


def rank_sums(data: Array, chosen: Array) -> Array:
    """Add up the ranks of the entries of float32 `data` that the mask `chosen` marks.

    Ranks run along the last axis, and tied entries share their mean rank.

    Sorting values is several times faster than ranking them, but forgets which were chosen. So each
    entry carries its mark through the sort in the last bit of a float64, which a float32 leaves
    free. Writing * for a mark, [3*, 1, 2*] sorts to [1, 2*, 3*], which gives 2 + 3.

    The bit also breaks a tie between a chosen entry and another. Rows where that happened are
    sorted again with the marks reversed, which breaks it the other way, and get the mean of both
    sums.
    """
    positions = np.arange(1, data.shape[-1] + 1)
    bits = _sorted_with_marks(data, chosen)
    sums = floats((bits & 1) @ positions)
    differs_only_in_mark = (bits[..., 1:] ^ bits[..., :-1]) == 1
    has_tie = differs_only_in_mark.any(axis=-1)
    reversed_bits = _sorted_with_marks(data[has_tie], ~chosen[has_tie])
    sums[has_tie] = (sums[has_tie] + (~reversed_bits & 1) @ positions) / 2
    return sums


def _sorted_with_marks(data: Array, marks: Array) -> Array:
    """Sort float32 data as float64 with `marks` in the last bit, and return the bits as int64."""
    widened = np.add(data, 0.0, dtype=np.float64, order="C")  # Adding 0 turns -0 into 0.
    bits = widened.view(np.int64)
    bits |= marks
    widened.sort(axis=-1)
    return bits


# Representational similarity


def _item_pairs(items: int) -> tuple[Array, Array]:
    """List every two items, or a fixed random sample of `MAX_PAIRS` if there are that many."""
    if items * (items - 1) // 2 < MAX_PAIRS:
        first, second = np.triu_indices(items, k=1)
        return first, second
    rng = np.random.default_rng(0)
    first = rng.integers(items, size=MAX_PAIRS)
    offsets = rng.integers(1, items, size=MAX_PAIRS)
    return first, (first + offsets) % items


def rsa(vectors: Array, positions: Array) -> Array:
    """Compare the geometry of some items with a line, by RSA (Kriegeskorte et al. 2008).

    This is Spearman's ρ between the cosine distances of `vectors` (..., items, width) and the
    distances between their `positions` (items,). The result has the shape (...).
    """
    directions = ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True))
    first, second = _item_pairs(len(positions))
    # Rounding keeps equal distances, such as log 2/1 and log 4/2, tied.
    line_distances = np.round(np.abs(positions[first] - positions[second]), 12)
    if len(first) < MAX_PAIRS:
        cosines = (directions @ directions.mT)[..., first, second]
    else:
        blocks = []
        for pairs in np.array_split(np.arange(len(first)), _PAIR_BLOCKS):
            sides = directions[..., first[pairs], :], directions[..., second[pairs], :]
            blocks.append(np.einsum("...pw,...pw->...p", *sides))
        cosines = np.concatenate(blocks, axis=-1)
    return floats(spearman(1 - cosines, line_distances).value)
