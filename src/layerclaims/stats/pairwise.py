"""Statistics over every two rows, with what their intervals need from each row.

Vectors have the shape (rows, width). `units` says which rows were sampled together, and is
numbered from 0 in a random order. Two rows of one unit are alike for no reason that concerns the
population, so an interval rests on the pairs of different units.
"""

from typing import NamedTuple

import numpy as np

from layerclaims.stats import correlation, geometry
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio, unit_sums

_ROUNDING = 1e-5  # of a vector's size, below which two states of a float32 pass are the same


class Terms(NamedTuple):
    """A statistic, and its first-order expansion in the rows' weights."""

    value: Array
    centre: Array  # of its interval: the value without the bias that the sample's size gives it
    excess: Array  # the second-order variance, which the sum of squared influences counts twice
    influence: Array  # (..., rows), which sums to zero

    def among(self, some: Array, rows: int) -> "Terms":
        """These terms of some rows, as those of all."""
        influence = np.zeros(rows)
        influence[some] = self.influence
        return self._replace(influence=influence)

    @classmethod
    def undefined(cls, rows: int) -> "Terms":
        return cls(floats(np.nan), floats(np.nan), floats(np.nan), np.full(rows, np.nan))


def first_rows(units: Array, most: int) -> Array:
    """The rows of as many whole units as `most` rows can hold."""
    return np.flatnonzero(units < np.searchsorted(np.cumsum(np.bincount(units)), most, "right"))


def few_rows(units: Array) -> Array:
    """A random few, whose pairs stand for all: those of 500 rows, or of 20 units up to 2,000."""
    return first_rows(units, int(np.clip(np.sum(units < 20), 500, 2000)))


def is_constant(vectors: Array) -> bool:
    return bool(np.ptp(vectors, axis=0).max() <= _ROUNDING * np.abs(vectors).max())


def scales(vectors: Array) -> Array:
    """What gives each dimension a variance of 1; or 0, if it varies by no more than rounding."""
    sd, size = vectors.std(axis=0), np.sqrt(np.einsum("rw,rw->", vectors, vectors) / vectors.size)
    varies = (sd > CONSTANT * size) & (not is_constant(vectors))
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
    if x.shape[-2] <= 2 * min(x.shape[-1], y.shape[-1]):
        return floats(np.einsum("...ij,...ij->...i", x @ x.mT, y @ y.mT))
    return floats(np.einsum("...rw,...rw->...r", x @ (x.mT @ y), y))


def _hsic(x: Array, y: Array, units: Array) -> Array:
    """Each row's part of the inner product of two centred views' U-centred linear kernels."""
    own, order, sizes = np.empty(len(x)), np.argsort(units, kind="stable"), np.bincount(units)
    for size in np.unique(sizes[sizes > 0]):  # of each row with its own unit
        rows = order[sizes[units[order]] == size].reshape(-1, size)
        own[rows] = _products(x[rows], y[rows])
    of_x, of_y = _sums(x, units), _sums(y, units)
    return floats(
        _products(x, y) - own - _additive(of_x, units) * of_y - _additive(of_y, units) * of_x
    )


def _without_each(parts: Array, units: Array) -> Array:
    """A sum over all pairs with each unit left out in turn, from each row's part of it."""
    return floats(parts.sum() - 2 * np.bincount(units, parts))


def _jackknifed(without: Array, units: Array) -> Array:
    """Each row's influence, from a statistic with each unit left out.

    A derivative would understate that of a far row on a statistic of fourth moments.
    """
    effects = np.nan_to_num(np.nanmean(without) - without) * (1 - 1 / len(without))
    return floats((effects / np.bincount(units))[units])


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

    k, m = x[few] @ x[few].T, y[few] @ y[few].T
    kernel = k * m / scale - value / 2 * (k * k / xx.sum() + m * m / yy.sum())
    xy, xx, yy = (_without_each(each, units) for each in (xy, xx, yy))
    without = ratio(xy, np.sqrt(np.maximum(xx * yy, 0)))
    return Terms(value, value, _excess(kernel, few, units), _jackknifed(without, units))


def log_participation(vectors: Array, units: Array) -> Terms:
    """The logarithm of (Σλ)² / Σλ² of the covariance, which a sample understates."""
    n, x = len(vectors), vectors - vectors.mean(axis=0)
    if is_constant(vectors) or not (squares := _hsic(x, x, units)).sum() > 0:
        return Terms.undefined(n)
    norms, others, few = np.einsum("rw,rw->r", x, x), _others(units), few_rows(units)
    value = geometry.participation_ratio(x @ x.T if n < x.shape[1] else x.T @ x)
    trace = norms.mean() - _sums(x, units).sum() / others.sum()
    centre = trace**2 * (others.sum() - 2 * n) / squares.sum()
    traces = (norms.sum() - np.bincount(units, norms)) / (n - np.bincount(units))
    without = ratio(
        traces**2 * _without_each(others, units), np.maximum(_without_each(squares, units), 0)
    )
    influence = _jackknifed(np.log(np.where(without > 0, without, np.nan)), units)
    kernel = (x[few] @ x[few].T) ** 2 / squares.sum() - 1 / others.sum()
    return Terms(np.log(value), np.log(centre), _excess(kernel, few, units), influence)


def intrinsic_dimension(vectors: Array, units: Array) -> Terms:
    """The TwoNN dimension (Facco et al. 2017), by maximum likelihood. A repeat counts once.

    It is one over the mean logarithm of a row's distance to its second neighbour over that to its
    first. Neighbours share a distance, so their covariance is a negative `excess`.
    """
    x = vectors - vectors.mean(axis=0)
    norms = np.einsum("rw,rw->r", x, x)
    squared = norms + norms[:, None] - 2 * x @ x.T
    same = squared <= _ROUNDING**2 * np.einsum("rw,rw->r", vectors, vectors)
    if len(distinct := np.flatnonzero(~np.tril(same, -1).any(axis=1))) < 3:
        return Terms.undefined(len(x))
    squared, own = squared[np.ix_(distinct, distinct)], units[distinct]
    np.fill_diagonal(squared, np.inf)
    rows, nearest = np.arange(len(distinct))[:, None], np.argpartition(squared, 1, axis=1)[:, :2]
    logs = np.diff(np.log(squared[rows, nearest]))[:, 0] / 2
    value, influence = ratio(1, logs.mean()), np.zeros(len(x))
    influence[distinct] = effects = value**2 * (logs.mean() - logs) / len(logs)
    linked = np.zeros(squared.shape, bool)
    linked[rows, nearest] = linked[nearest, rows] = own[nearest] != own[:, None]
    return Terms(value, value, -np.maximum(effects @ (linked @ effects), 0), influence)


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
