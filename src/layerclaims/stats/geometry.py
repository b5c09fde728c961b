"""Cosines, slices of dimensions, and the shape of a cloud of vectors.

Vectors lie along the last axis. A set of slices is a 0/1 matrix of shape (slices, width), so
that random sets of dimensions go through the same code as contiguous ones.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from layerclaims.stats.arrays import Array, floats, ratio


def cosine(a: Array, b: Array) -> Array:
    """The cosine of the angle between vectors; NaN if one is zero."""
    return slice_cosines(a, b, np.ones((1, a.shape[-1])))[..., 0]


def halving_edges(width: int, count: int) -> list[int]:
    """The edges of `count` slices made by halving the front: 0, 64, 128, ..., 1024."""
    return sorted({0, *(width >> halvings for halvings in range(count))})


def masks(bounds: Sequence[tuple[int, int]], width: int) -> Array:
    """The slices that run from each start to just before each stop."""
    dimension = np.arange(width)
    return floats([(start <= dimension) & (dimension < stop) for start, stop in bounds])


def shuffled(slices: Array, orders: Array) -> Array:
    """The slices with the dimensions in each order: shape (orders × slices, width)."""
    dealt = np.stack([each[orders] for each in slices > 0], axis=1, dtype=slices.dtype)
    return dealt.reshape(-1, slices.shape[1])


def slice_norms(vectors: Array, slices: Array) -> Array:
    return floats(np.sqrt(floats(vectors) ** 2 @ slices.T))


def slice_cosines(a: Array, b: Array, slices: Array) -> Array:
    """The cosine within each slice."""
    dots = (floats(a) * b) @ slices.T
    return floats(np.clip(ratio(dots, slice_norms(a, slices) * slice_norms(b, slices)), -1, 1))


def contributions(a: Array, b: Array, slices: Array) -> Array:
    """Each slice's term of the full cosine. With `a` equal to `b`, its share of the energy."""
    a, b = floats(a), floats(b)
    norms = np.linalg.norm(a, axis=-1, keepdims=True) * np.linalg.norm(b, axis=-1, keepdims=True)
    return ratio((a * b) @ slices.T, norms)


def equalise(vectors: Array, slices: Array) -> Array:
    """Scale each slice of a partition to unit norm."""
    return ratio(vectors, slice_norms(vectors, slices) @ slices)


def covariance(vectors: Array, weights: Array | None = None) -> Array:
    """The covariance (ddof 0) of rows that occur as often as `weights` says."""
    weights = np.ones(len(vectors)) if weights is None else weights
    rows, shares = floats(vectors[weights > 0]), weights[weights > 0] / weights.sum()
    rows = (rows - shares @ rows) * np.sqrt(shares)[:, None]
    return floats(rows.T @ rows)


def participation_ratio(matrix: Array) -> Array:
    """(Σλ)² / Σλ² of a covariance matrix: the effective number of dimensions."""
    return ratio(np.trace(matrix) ** 2, np.sum(matrix**2))


def participation_ratios(matrix: Array, slices: Array) -> Array:
    """`participation_ratio` within each slice."""
    return ratio((slices @ np.diag(matrix)) ** 2, np.sum(slices @ matrix**2 * slices, axis=1))


def dimensions_for(matrix: Array, share: float) -> Array:
    """How many principal components of a covariance matrix hold `share` of its variance."""
    if not np.trace(matrix) > 0:
        return floats(np.nan)
    scaled = (matrix / np.trace(matrix)).astype(np.float32)  # the vectors were stored in float16
    held = np.cumsum(floats(linalg.eigvalsh(scaled))[::-1])
    return floats(np.searchsorted(held, share * held[-1]) + 1)


def ridge_errors(x: Array, y: Array, held_out: Array) -> tuple[Array, Array]:
    """Each held-out row's squared error under ridge regression, and under the training mean.

    The penalty is chosen on the training rows alone, by generalised cross-validation (Golub,
    Heath and Wahba 1979). One minus the ratio of the two sums is the held-out R².
    """
    x, y = (floats(each) - floats(each[~held_out]).mean(axis=0) for each in (x, y))
    train = x[~held_out]
    variances, directions = np.linalg.eigh(train.T @ train)
    projected = (train @ directions).T @ y[~held_out]
    penalties = variances.sum() / min(train.shape) * np.logspace(-4, 3, 29)[:, None]
    inverses = ratio(1, variances + penalties)
    explained = ((variances + 2 * penalties) * inverses**2) @ np.sum(projected**2, axis=1)
    freedom = len(train) - 1 - inverses @ variances
    best = np.argmin(ratio(np.sum(y[~held_out] ** 2) - explained, freedom**2))
    predicted = (x[held_out] @ directions * inverses[best]) @ projected
    return np.sum((y[held_out] - predicted) ** 2, axis=1), np.sum(y[held_out] ** 2, axis=1)
