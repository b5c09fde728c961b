"""Statistics over every two rows, with what their intervals need from each row.

Vectors have the shape (rows, width). `units` says which rows were sampled together, and is
numbered from 0 in a random order. Two rows of one unit are alike for no reason that concerns the
population, so an interval rests on the pairs of different units.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats, ratio, unit_sums
from layerclaims.stats.features import BLOCK, Columns

_ROUNDING = 1e-5  # of a vector's size, below which two states of a float32 pass are the same
_NEGLIGIBLE = 1e-2  # of the distance from a state to the mean state
Rows = Callable[[Array], Array]  # the vectors of some rows, in float64


class Terms(NamedTuple):
    """A statistic, and its first-order expansion in the rows' weights."""

    value: Array
    centre: Array  # of its interval: the value without the bias that the sample's size gives it
    excess: Array  # of the sum of squared influences over the variance, if that is negative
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


def _blocks(units: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of a few whole units at a time, with those units numbered from 0."""
    order, ends = np.argsort(units, kind="stable"), np.cumsum(np.bincount(units))
    for rows in filter(len, np.split(order, ends[np.flatnonzero(np.diff(ends // BLOCK))])):
        yield rows, np.unique(units[rows], return_inverse=True)[1]


def _with_own(x: Array, units: Array) -> Array:
    """Each row's sum of xᵢ·xⱼ over the rows of its own unit."""
    return floats(np.einsum("rw,rw->r", x, unit_sums(x, units)[units]))


def _centred(vectors: Array) -> Rows | None:
    """None for a constant layer."""
    columns = Columns.of(vectors)
    return (lambda rows: columns.centred(vectors[rows])) if columns.sd.any() else None


def _scaled(vectors: Array, standardise: bool) -> Rows:
    columns = Columns.of(vectors)
    if standardise:
        return lambda rows: columns.standardised(vectors[rows])
    return lambda rows: floats(vectors[rows]) / columns.unit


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


def anisotropy(vectors: Array, units: Array, *, standardise: bool = False) -> tuple[Terms, Array]:
    """The mean cosine of two different rows (Ethayarajh 2019), and each dimension's term of it."""
    n, read = len(vectors), _scaled(vectors, standardise)
    (total, squares), inverse = np.zeros((2, vectors.shape[1])), 0.0
    for rows, _ in _blocks(units):
        unit = directions(x := read(rows))
        total, squares = total + unit.sum(axis=0), squares + np.sum(unit**2, axis=0)
        inverse += np.nansum(ratio(1 / n, np.linalg.norm(x, axis=1)))
    if not (squares.any() and units.any()):
        return Terms.undefined(n), total * np.nan
    sums, others = np.empty(n), _others(units)
    for rows, own in _blocks(units):
        x = read(rows)  # a standardised row also moves the mean that every row loses
        unit = directions(x) - standardise * inverse * x
        sums[rows] = unit @ total - _with_own(unit, own)
    terms, centre = (total**2 - squares) / (n * (n - 1)), sums.sum() / others.sum()
    influence = 2 * (sums - centre * others) / others.sum()
    return Terms(floats(terms.sum()), floats(centre), floats(0), influence), terms


def _products(x: Array, y: Array) -> Array:
    """Each row's sum of (xᵢ·xⱼ)(yᵢ·yⱼ) over all the rows."""
    if x.shape[-2] <= 2 * min(x.shape[-1], y.shape[-1]):
        return floats(np.einsum("...ij,...ij->...i", x @ x.mT, y @ y.mT))
    return floats(np.einsum("...rw,...rw->...r", x @ (x.mT @ y), y))


class _Hsic(NamedTuple):
    parts: Array  # each row's, of the inner product of two views' U-centred linear kernels
    biased: Array  # the inner product of the kernels themselves
    sums: Array  # each row's sum of the first kernel over the rows of other units


def _hsic(x: Rows, y: Rows, units: Array) -> _Hsic:
    """Of two centred views."""
    blocks = list(_blocks(units))
    cross = sum(x(rows).T @ y(rows) for rows, _ in blocks) if blocks[1:] else None
    every, own, of_x, of_y = np.empty((4, len(units)))
    for rows, local in blocks:
        a, b, sizes = x(rows), y(rows), np.bincount(local)[local]
        every[rows] = _products(a, b) if cross is None else np.einsum("rw,rw->r", a @ cross, b)
        of_x[rows], of_y[rows] = -_with_own(a, local), -_with_own(b, local)
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size).reshape(-1, size)
            own[rows[alike]] = _products(a[alike], b[alike])
    parts = every - own - _additive(of_x, units) * of_y - _additive(of_y, units) * of_x
    return _Hsic(parts, floats(every.sum()), of_x)


def _without_each(parts: Array, units: Array) -> Array:
    """A sum over all pairs with each unit left out in turn, from each row's part of it."""
    return floats(parts.sum() - 2 * np.bincount(units, parts))


def _jackknifed(without: Array, units: Array) -> Array:
    """Each row's influence, from a statistic with each unit left out.

    A derivative would understate that of a far row on a statistic of fourth moments.
    """
    effects = np.nan_to_num(np.nanmean(without) - without) * (1 - 1 / len(without))
    return floats((effects / np.bincount(units))[units])


def cka(first: Array, second: Array, units: Array) -> Terms:
    """Linear CKA (Kornblith et al. 2019), from the unbiased HSIC of Song et al. (2012)."""
    x, y = _centred(first), _centred(second)
    if not (x and y):
        return Terms.undefined(len(units))
    xy, xx, yy = (_hsic(*views, units).parts for views in ((x, y), (x, x), (y, y)))
    if not (xx.sum() > 0 and yy.sum() > 0):
        return Terms.undefined(len(units))
    value = floats(xy.sum() / np.sqrt(xx.sum() * yy.sum()))
    xy, xx, yy = (_without_each(each, units) for each in (xy, xx, yy))
    without = ratio(xy, np.sqrt(np.maximum(xx * yy, 0)))
    return Terms(value, value, floats(0), _jackknifed(without, units))


def kernel(vectors: Array, units: Array) -> Array:
    """The U-centred linear kernel as a row of unit length. CKA is the product of two."""
    if not (read := _centred(vectors)):
        return np.full(len(units) ** 2, np.nan)
    x = read(np.arange(len(units)))
    found = u_centred(x @ x.T, units).ravel()
    return ratio(found, np.linalg.norm(found))


def log_participation(vectors: Array, units: Array) -> Terms:
    """The logarithm of (Σλ)² / Σλ² of the covariance, which a sample understates."""
    n, x = len(vectors), _centred(vectors)
    if not x or not (hsic := _hsic(x, x, units)).parts.sum() > 0:
        return Terms.undefined(n)
    norms, others, squares = np.empty(n), _others(units), hsic.parts
    for rows, _ in _blocks(units):
        norms[rows] = np.sum(x(rows) ** 2, axis=1)
    value, trace = norms.sum() ** 2 / hsic.biased, norms.mean() - hsic.sums.sum() / others.sum()
    centre = trace**2 * (others.sum() - 2 * n) / squares.sum()
    traces = (norms.sum() - np.bincount(units, norms)) / (n - np.bincount(units))
    without = ratio(
        traces**2 * _without_each(others, units), np.maximum(_without_each(squares, units), 0)
    )
    influence = _jackknifed(np.log(np.where(without > 0, without, np.nan)), units)
    return Terms(np.log(value), np.log(centre), floats(0), influence)


def intrinsic_dimension(vectors: Array, units: Array) -> Terms:
    """The TwoNN dimension (Facco et al. 2017), by maximum likelihood. A repeat counts once.

    It is one over the mean logarithm of a row's distance to its second neighbour over that to its
    first. Neighbours share a distance, so their covariance is a negative `excess`.
    """
    columns = Columns.of(vectors)
    if not columns.sd.any():
        return Terms.undefined(len(vectors))
    vectors = floats(vectors) / columns.unit
    x = vectors - vectors.mean(axis=0)
    norms = np.einsum("rw,rw->r", x, x)
    squared = norms + norms[:, None] - 2 * x @ x.T
    # A large offset makes all the rows close for their size, so a repeat must also be close
    # compared with its distance from the mean.
    rounding = _ROUNDING**2 * np.einsum("rw,rw->r", vectors, vectors)
    same = squared <= np.minimum(rounding, _NEGLIGIBLE**2 * norms) + 1e-13 * norms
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


def self_similarity(
    vectors: Array, words: Array, contexts: Array, *, standardise: bool = False
) -> Array:
    """Each row's mean cosine with its word in other contexts; NaN if it has none."""
    read, found = _scaled(vectors, standardise), np.empty(len(words))
    for rows, word in _blocks(words):
        unit = directions(read(rows))
        use = np.unique(np.column_stack([word, contexts[rows]]), axis=0, return_inverse=True)[1]
        count = np.bincount(word)[word] - np.bincount(use)[use]
        found[rows] = ratio(_with_own(unit, word) - _with_own(unit, use), count * unit.any())
    return found


def _rank_effect(ranks: Array, other: Array) -> Array:
    """How each pair moves a correlation through the others' ranks: the mean of `other` above it."""
    _, tie = np.unique(ranks, return_inverse=True)
    sums = np.bincount(tie, other)
    return floats((sums.sum() - np.cumsum(sums) + sums / 2)[tie] / len(ranks))


def _cosine_distances(unit_vectors: Array) -> Array:
    """Compute the matrix of 1 - cosine without losing the digits of nearly parallel vectors."""
    centred = unit_vectors - unit_vectors.mean(axis=0)
    is_zero = ~unit_vectors.any(axis=1)  # A zero vector has the cosine 0 with every other.
    halves = (np.einsum("rw,rw->r", centred, centred) + is_zero) / 2
    return floats(halves + halves[:, None] - centred @ centred.T)


def _with_ties_kept(distances: Array) -> Array:
    """Round distances to twelve digits of the largest, so that equal ones stay tied."""
    scale = 10.0 ** np.ceil(np.log10(np.abs(distances).max(initial=0) or 1))
    return floats(np.round(distances / scale, 12))


def rsa(vectors: Array, distances: Array, units: Array) -> Terms:
    """Spearman's ρ of the rows' cosine distances with given ones (Kriegeskorte et al. 2008)."""
    n, unit = len(vectors), directions(_scaled(vectors, False)(np.arange(len(vectors))))
    upper = np.triu_indices(n, k=1)
    observed = _cosine_distances(unit)[upper]
    both = floats([_with_ties_kept(observed), _with_ties_kept(distances[upper])])
    are_parallel = observed.max(initial=0) < np.finfo(np.float32).eps ** 2
    if n < 4 or are_parallel or not _centred(vectors) or not np.ptp(both, axis=1).all():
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
    return Terms(value, value - within, floats(0), 2 * kernel.sum(axis=1))
