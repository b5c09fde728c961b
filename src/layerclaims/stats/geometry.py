"""Cosines, slices of dimensions, and the shape of a cloud of vectors.

Vectors have the shape (..., width). A set of `slices` is a 0/1 matrix of the shape (slices, width),
so that random sets of dimensions go through the same code as contiguous ones. A statistic of each
slice has the shape (..., slices).
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from layerclaims.stats.arrays import Array, floats, ratio

# The ridge penalties that `ridge_errors` tries, as multiples of the mean variance.
_RELATIVE_PENALTIES = np.logspace(-4, 3, 29)


def cosine(a: Array, b: Array) -> Array:
    """Compute the cosine of the angle between vectors. It is NaN if either is zero."""
    return slice_cosines(a, b, np.ones((1, a.shape[-1])))[..., 0]


def halving_edges(width: int, count: int) -> list[int]:
    """List the edges of `count` slices that come from halving the first slice again and again.

    Five slices of 1,024 dimensions have the edges 0, 64, 128, 256, 512 and 1024.
    """
    ends = {width // 2**halvings for halvings in range(count)}
    return sorted({0} | ends)


def masks(bounds: Sequence[tuple[int, int]], width: int) -> Array:
    """Make the slices that run from each start to just before each stop."""
    dimension = np.arange(width)
    return floats([(start <= dimension) & (dimension < stop) for start, stop in bounds])


def shuffled(slices: Array, orders: Array) -> Array:
    """Permute the slices' dimensions by each of `orders` (orders, width).

    The result has the shape (orders × slices, width), with the slices of one order together.
    """
    permuted = np.stack([mask[orders] for mask in slices > 0], axis=1, dtype=slices.dtype)
    return permuted.reshape(-1, slices.shape[1])


def slice_norms(vectors: Array, slices: Array) -> Array:
    """Compute the length of each vector within each slice."""
    return floats(np.sqrt(floats(vectors) ** 2 @ slices.T))


def slice_cosines(a: Array, b: Array, slices: Array) -> Array:
    """Compute the cosine between vectors within each slice."""
    products = (floats(a) * b) @ slices.T
    norms = slice_norms(a, slices) * slice_norms(b, slices)
    return floats(np.clip(ratio(products, norms), -1, 1))


def contributions(a: Array, b: Array, slices: Array) -> Array:
    """Compute each slice's term of the full cosine. The terms of a partition add up to it.

    With `a` equal to `b`, a term is the slice's share of the squared norm.
    """
    a, b = floats(a), floats(b)
    norms = np.linalg.norm(a, axis=-1, keepdims=True) * np.linalg.norm(b, axis=-1, keepdims=True)
    return ratio((a * b) @ slices.T, norms)


def equalise(vectors: Array, slices: Array) -> Array:
    """Scale each slice of each vector to unit norm. The slices must partition the dimensions."""
    return ratio(vectors, slice_norms(vectors, slices) @ slices)


def covariance(vectors: Array, weights: Array | None = None) -> Array:
    """Compute the covariance (ddof 0) of `vectors` (rows, width), as (width, width).

    Each row counts as often as `weights` (rows,) says, or once by default.
    """
    if weights is None:
        weights = np.ones(len(vectors))
    rows = floats(vectors[weights > 0])
    shares = weights[weights > 0] / weights.sum()
    weighted_deviations = (rows - shares @ rows) * np.sqrt(shares)[:, None]
    return floats(weighted_deviations.T @ weighted_deviations)


def participation_ratio(matrix: Array) -> Array:
    """Compute the effective number of dimensions, (Σλ)² / Σλ², of a covariance matrix."""
    return ratio(np.trace(matrix) ** 2, np.sum(matrix**2))


def participation_ratios(matrix: Array, slices: Array) -> Array:
    """Compute `participation_ratio` within each slice, with the shape (slices,)."""
    traces = slices @ np.diag(matrix)
    squares = np.sum(slices @ matrix**2 * slices, axis=1)
    return ratio(traces**2, squares)


def components_for_share(matrix: Array, share: float) -> Array:
    """Count the principal components of a covariance matrix that hold `share` of its variance."""
    if not np.trace(matrix) > 0:
        return floats(np.nan)
    # Float32 is precise enough, as the vectors were stored in float16.
    scaled = (matrix / np.trace(matrix)).astype(np.float32)
    largest_first = floats(linalg.eigvalsh(scaled))[::-1]
    cumulative = np.cumsum(largest_first)
    return floats(np.searchsorted(cumulative, share * cumulative[-1]) + 1)


def ridge_errors(x: Array, y: Array, held_out: Array) -> tuple[Array, Array]:
    """Predict `y` (rows, outputs) from `x` (rows, width) by ridge regression, on held-out rows.

    This returns two arrays with an entry for each row in the mask `held_out`: its squared error
    under the regression, and under the training mean. One minus the ratio of their sums is the
    held-out R².

    The penalty is chosen on the training rows alone, by generalised cross-validation (Golub, Heath
    and Wahba 1979).
    """
    x = floats(x) - floats(x[~held_out]).mean(axis=0)
    y = floats(y) - floats(y[~held_out]).mean(axis=0)
    x_train, y_train = x[~held_out], y[~held_out]

    # On the principal axes, each penalty only rescales the products of x with y.
    variances, directions = np.linalg.eigh(x_train.T @ x_train)
    products = (x_train @ directions).T @ y_train
    penalties = variances.sum() / min(x_train.shape) * _RELATIVE_PENALTIES[:, None]
    inverses = ratio(1, variances + penalties)  # (penalties, width)
    explained = ((variances + 2 * penalties) * inverses**2) @ np.sum(products**2, axis=1)
    residual_freedom = len(x_train) - 1 - inverses @ variances
    best = np.argmin(ratio(np.sum(y_train**2) - explained, residual_freedom**2))

    predicted = (x[held_out] @ directions * inverses[best]) @ products
    return np.sum((y[held_out] - predicted) ** 2, axis=1), np.sum(y[held_out] ** 2, axis=1)
