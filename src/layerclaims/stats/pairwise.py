"""Statistics over every two rows, with what their intervals need from each row.

Vectors have the shape (rows, width). `units` says which rows were sampled together, and is
numbered from 0 in a random order. Two rows of one unit are alike for no reason that concerns the
population, so an interval rests on the pairs of different units.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from layerclaims.stats import correlation, geometry
from layerclaims.stats.arrays import Array, floats, ratio

_ROUNDING = 1e-5  # of a vector's size, below which two states of a float32 pass are the same


class Terms(NamedTuple):
    """A statistic, and its first-order expansion in the rows' weights."""

    value: Array
    centre: Array  # of its interval: the value without the bias that the sample's size gives it
    excess: Array  # the second-order variance, which the sum of squared influences counts twice
    influence: Array  # (..., rows), which sums to zero

    @classmethod
    def undefined(cls, rows: int) -> "Terms":
        return cls(floats(np.nan), floats(np.nan), floats(np.nan), np.full(rows, np.nan))


def first_rows(units: Array, most: int) -> Array:
    """The rows of as many whole units as `most` rows can hold."""
    return np.flatnonzero(units < np.searchsorted(np.cumsum(np.bincount(units)), most, "right"))


def few_rows(units: Array) -> Array:
    """A random few, whose pairs stand for all: those of 500 rows, or of 20 units up to 2,000."""
    return first_rows(units, int(np.clip(np.sum(units < 20), 500, 2000)))


def unit_sums(values: Array, units: Array) -> Array:
    """Sums within each unit, along the first axis."""
    rows = np.arange(len(units))
    return floats(sparse.csr_array((np.ones(len(units)), (units, rows))) @ values)


def is_constant(vectors: Array) -> bool:
    return bool(np.ptp(vectors, axis=0).max() <= _ROUNDING * np.abs(vectors).max())


def scales(vectors: Array) -> Array:
    """What gives each dimension a variance of 1; or 0, if it varies by no more than rounding."""
    sd, size = vectors.std(axis=0), np.sqrt(np.einsum("rw,rw->", vectors, vectors) / vectors.size)
    varies = (sd > correlation.CONSTANT * size) & (not is_constant(vectors))
    return floats(np.nan_to_num(ratio(varies, sd)))


def standardised(vectors: Array) -> Array:
    return floats((vectors - vectors.mean(axis=0)) * scales(vectors))


def directions(vectors: Array) -> Array:
    """Rows of unit length. A zero vector stays zero."""
    return floats(vectors * np.nan_to_num(ratio(1, np.linalg.norm(vectors, axis=1)))[:, None])


def _others(units: Array) -> Array:
    """How many rows of other units each row has."""
    return floats(len(units) - np.bincount(units)[units])


def _additive(sums: Array, units: Array) -> Array:
    """The aᵢ for which aᵢ + aⱼ best fits a kernel with these row sums. Taking that fit away is the
    U-centring of Székely and Rizzo (2014), here for units of any size below half the rows.
    """
    sizes, totals = np.bincount(units), np.bincount(units, sums)
    rest = floats(len(units) - 2 * sizes)
    if len(sizes) < 4 or rest.min() <= 0:
        return sums * np.nan
    whole = np.sum(totals / rest) / (1 + np.sum(sizes / rest))
    return floats((sums - whole + ((totals - sizes * whole) / rest)[units]) / _others(units))


def u_centred(kernel: Array, units: Array) -> Array:
    apart = units[:, None] != units
    additive = _additive(np.sum(kernel * apart, axis=1), units)
    return floats((kernel - additive - additive[:, None]) * apart)


def _excess(kernel: Array, few: Array, units: Array) -> Array:
    """The second-order variance of a sum over all ordered pairs, from its terms among a few."""
    if len(few) < 4 or (count := units[few].max() + 1) < 4:
        return floats(0)
    by_unit = unit_sums(unit_sums(kernel, units[few]).T, units[few])
    mean_square = np.sum(u_centred(by_unit, np.arange(count)) ** 2) / (count * (count - 3))
    return floats(2 * units.max() * (units.max() + 1) * mean_square)


def _sums(x: Array, units: Array) -> Array:
    """Each row's sum of xᵢ·xⱼ over the rows of other units."""
    if units.max() + 1 == len(x):
        return floats(x @ x.sum(axis=0) - np.einsum("rw,rw->r", x, x))
    return floats(x @ x.sum(axis=0) - np.einsum("rw,rw->r", x, unit_sums(x, units)[units]))


def anisotropy(vectors: Array, units: Array, *, standardise: bool = False) -> Terms:
    """The mean cosine of two different rows (Ethayarajh 2019)."""
    n, x = len(vectors), standardised(vectors) if standardise else vectors
    if not (x.any() and units.any()):
        return Terms.undefined(n)
    unit = directions(x)
    value = _sums(unit, np.arange(n)).sum() / (n * (n - 1))
    if standardise:  # a row also moves the mean that every row loses
        unit -= x * np.nanmean(ratio(1, np.linalg.norm(x, axis=1)))
    sums, others, few = _sums(unit, units), _others(units), few_rows(units)
    centre = sums.sum() / others.sum()
    excess = _excess((unit[few] @ unit[few].T - centre) / others.sum(), few, units)
    return Terms(floats(value), floats(centre), excess, 2 * (sums - centre * others) / others.sum())


def _products(x: Array, y: Array) -> Array:
    """Each row's sum of (xᵢ·xⱼ)(yᵢ·yⱼ) over all the rows."""
    if len(x) <= 2 * min(x.shape[1], y.shape[1]):
        return floats(np.einsum("ij,ij->i", x @ x.T, y @ y.T))
    return floats(np.einsum("rw,rw->r", x @ (x.T @ y), y))


def _hsic(x: Array, y: Array, units: Array) -> Array:
    """Each row's part of the inner product of two centred views' U-centred linear kernels."""
    own = np.einsum("rw,rw->r", x, x) * np.einsum("rw,rw->r", y, y)
    order = np.argsort(units, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(units[order])) + 1):
        if len(rows) > 1:
            own[rows] = _products(x[rows], y[rows])
    of_x, of_y = _sums(x, units), _sums(y, units)
    return floats(
        _products(x, y) - own - _additive(of_x, units) * of_y - _additive(of_y, units) * of_x
    )


def cka(x: Array, y: Array, units: Array) -> Terms:
    """Linear CKA (Kornblith et al. 2019), from the unbiased HSIC of Song et al. (2012)."""
    if is_constant(x) or is_constant(y):
        return Terms.undefined(len(x))
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    xy, xx, yy = _hsic(x, y, units), _hsic(x, x, units), _hsic(y, y, units)
    if not (xx.sum() > 0 and yy.sum() > 0):
        return Terms.undefined(len(x))
    scale, few = np.sqrt(xx.sum() * yy.sum()), few_rows(units)
    value = floats(xy.sum() / scale)

    def effect(both: Array, first: Array, second: Array) -> Array:
        return floats(both / scale - value / 2 * (first / xx.sum() + second / yy.sum()))

    k, m = x[few] @ x[few].T, y[few] @ y[few].T
    return Terms(
        value, value, _excess(effect(k * m, k * k, m * m), few, units), 2 * effect(xy, xx, yy)
    )


def log_participation(vectors: Array, units: Array) -> Terms:
    """The logarithm of (Σλ)² / Σλ² of the covariance, which a sample understates."""
    n, x = len(vectors), vectors - vectors.mean(axis=0)
    if is_constant(vectors) or not (squares := _hsic(x, x, units)).sum() > 0:
        return Terms.undefined(n)
    norms, others, few = np.einsum("rw,rw->r", x, x), _others(units), few_rows(units)
    value = geometry.participation_ratio(x @ x.T if n < x.shape[1] else x.T @ x)
    trace = norms.mean() - _sums(x, units).sum() / others.sum()
    centre = trace**2 * (others.sum() - 2 * n) / squares.sum()
    influence = 2 * (norms / norms.sum() - 1 / n - squares / squares.sum() + others / others.sum())
    kernel = (x[few] @ x[few].T) ** 2 / squares.sum() - 1 / others.sum()
    return Terms(np.log(value), np.log(centre), _excess(kernel, few, units), influence)


def neighbour_ratios(vectors: Array) -> Array:
    """The logarithm of each row's distance to its second neighbour over that to its first.

    One over their mean is the TwoNN dimension (Facco et al. 2017). A repeated vector counts once,
    and its other rows get NaN.
    """
    x, found = vectors - vectors.mean(axis=0), np.full(len(vectors), np.nan)
    norms = np.einsum("rw,rw->r", x, x)
    squared = norms + norms[:, None] - 2 * x @ x.T
    same = squared <= _ROUNDING**2 * np.einsum("rw,rw->r", vectors, vectors)
    distinct = np.flatnonzero(~np.tril(same, -1).any(axis=1))
    if len(distinct) >= 3:
        squared = squared[np.ix_(distinct, distinct)]
        np.fill_diagonal(squared, np.inf)
        first, second = np.partition(squared, 1, axis=1)[:, :2].T
        found[distinct] = np.log(second / first) / 2
    return found


def self_similarity(vectors: Array, words: Array, contexts: Array) -> Array:
    """Each row's mean cosine with its word in other contexts; NaN if it has none."""
    unit = directions(vectors)
    uses = np.unique(np.column_stack([words, contexts]), axis=0, return_inverse=True)[1]
    elsewhere = unit_sums(unit, words)[words] - unit_sums(unit, uses)[uses]
    count = np.bincount(words)[words] - np.bincount(uses)[uses]
    return ratio(np.einsum("rw,rw->r", unit, elsewhere), count * vectors.any())


def _rank_effect(ranks: Array, other: Array) -> Array:
    """How each pair moves a correlation through the others' ranks: the mean of `other` above it."""
    _, tie = np.unique(ranks, return_inverse=True)
    sums = np.bincount(tie, other)
    return floats((sums.sum() - np.cumsum(sums) + sums / 2)[tie] / len(ranks))


def rsa(vectors: Array, distances: Array, units: Array) -> Terms:
    """Spearman's ρ of the rows' cosine distances with given ones (Kriegeskorte et al. 2008)."""
    n, unit = len(vectors), directions(vectors)
    upper = np.triu_indices(n, k=1)
    # Rounding keeps equal distances tied.
    both = np.round([1 - (unit @ unit.T)[upper], distances[upper]], 12)
    if n < 4 or is_constant(vectors) or not np.ptp(both, axis=1).all():
        return Terms.undefined(n)
    ranks = correlation.ranks(both) / both.shape[1]
    sd = ranks.std(axis=1)
    a, b = (ranks - ranks.mean(axis=1)[:, None]) / sd[:, None]
    value = floats(np.mean(a * b))
    effect = a * b - value / 2 * (a**2 + b**2)
    effect += _rank_effect(a, b - value * a) / sd[0] + _rank_effect(b, a - value * b) / sd[1]
    kernel = np.zeros((n, n))
    kernel[upper] = (effect - effect.mean()) / (n * (n - 1))
    kernel += kernel.T
    within = np.sum(kernel * (units[:, None] == units))  # a bias, as the population has few such
    return Terms(
        value, value - within, _excess(kernel, np.arange(n), units), 2 * kernel.sum(axis=1)
    )
