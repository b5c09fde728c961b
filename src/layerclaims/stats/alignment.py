"""Traces of products of covariances, without the bias that a unit's pairing with itself gives.

Rows are centred vectors, and `units` says which were sampled together. Each function returns a
statistic of the rows' weights, which must be equal within a unit.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import blas

from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.geometry import quadratic_forms

_GRAM_ROWS = 3000  # up to which a matrix of rows by rows is the faster way


def _members(units: Array) -> list[Array]:
    order = np.argsort(units, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(units[order])) + 1)


def _own_product(x: Array, y: Array) -> float:
    if len(x) > x.shape[1]:
        return float(np.sum((x.T @ y) ** 2))
    return float(np.sum((x @ x.T) * (y @ y.T)))


def products(views: Sequence[Array], units: Array) -> Callable[[int, int, Array], Array]:
    """For two of the views, the weighted sum of (xᵢ·xⱼ)(yᵢ·yⱼ) over rows of different units."""
    if len(units) > _GRAM_ROWS:
        of_pair = functools.cache(lambda i, j: _by_dimension(views[i], views[j], units))
        return lambda i, j, weights: floats(of_pair(i, j)(weights))
    grams = [blas.dsyrk(1, x.T, trans=1) for x in views]  # upper triangles, stored by columns
    for gram in grams:
        gram.T[units[:, None] == units] = 0
    return lambda i, j, weights: quadratic_forms(grams[i] * grams[j], weights)


def _by_dimension(x: Array, y: Array, units: Array) -> Callable[[Array], Array]:
    members = _members(units)
    own, firsts = floats([_own_product(x[m], y[m]) for m in members]), [m[0] for m in members]

    def whole(weights: Array) -> float:
        kept = weights > 0
        return float(np.sum(((x[kept] * weights[kept, None]).T @ y[kept]) ** 2))

    return lambda weights: floats([whole(w) for w in weights]) - weights[:, firsts] ** 2 @ own


def _sums(x: Array, units: Array) -> Callable[[Array], Array]:
    """The weighted sum of xᵢ·xⱼ over rows i and j of different units."""
    totals = np.zeros((units.max() + 1, x.shape[1]))
    np.add.at(totals, units, x)
    own = np.sum(x * totals[units], axis=1)
    return lambda weights: floats(np.sum((weights @ x) ** 2, axis=-1) - weights**2 @ own)


def concentration(x: Array, units: Array) -> Callable[[Array], Array]:
    """Σλ² / (Σλ)² of the covariance, which is one over the participation ratio."""
    x = floats(x) - np.mean(x, axis=0, dtype=np.float64)
    squares, traces = products([x], units), _sums(np.sum(x**2, axis=1, keepdims=True), units)
    return lambda weights: ratio(squares(0, 0, weights), traces(weights))


def cka(x: Array, y: Array, units: Array) -> Callable[[Array], Array]:
    """Linear centred kernel alignment of two views of the same rows.

    Centring leaves distinct rows a slightly negative product, so each kernel loses its mean too.
    """
    views = [floats(each) - np.mean(each, axis=0, dtype=np.float64) for each in (x, y)]
    sums, count = [_sums(each, units) for each in views], _sums(np.ones((len(x), 1)), units)
    raw = products(views, units)

    def statistic(weights: Array) -> Array:
        totals = [each(weights) for each in sums]
        xy, xx, yy = (
            raw(i, j, weights) - ratio(totals[i] * totals[j], count(weights))
            for i, j in ((0, 1), (0, 0), (1, 1))
        )
        return ratio(xy, np.sqrt(np.maximum(xx * yy, 0)))

    return statistic
