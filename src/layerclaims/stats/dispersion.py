"""How far apart a value's vectors lie across carrier sentences.

States have the shape (..., values, carriers, width). A vector of NaN is a failed one, and is
left out. Definitions follow Cacioli (2026), arXiv:2604.04469, section 2.2.
"""

from typing import NamedTuple

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio

# Stored states are float32, so a spread this far below the vectors' norm is rounding.
ZERO = 1e-6
_CACHED = 32_000  # numbers that a processor's own cache holds with room to spare


class Axes(NamedTuple):
    """Variance along the magnitude axis (ddof 1), and the mean squared remainder off it."""

    on: Array
    off: Array


def _mean(data: Array, axis: int, ddof: int = 0) -> Array:
    total = np.sum(data, axis=axis, keepdims=True)
    if not np.isnan(total).any():
        return ratio(total, max(data.shape[axis] - ddof, 0))
    present = np.sum(~np.isnan(data), axis=axis, keepdims=True)
    return ratio(np.nansum(data, axis=axis, keepdims=True), np.maximum(present - ddof, 0))


def _norm(vectors: Array) -> Array:
    return floats(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def _floored(spread: Array, states: Array) -> Array:
    scale = _mean(_mean(_norm(states), -1)[..., 0], -1)
    return np.where(spread <= ZERO * scale, 0.0, spread)


def centroids(states: Array) -> Array:
    """The mean vector of each value: shape (..., values, width)."""
    return _mean(floats(states), -2)[..., 0, :]


def _distance(states: Array) -> Array:
    return _mean(_norm(states - _mean(states, -2)), -1)[..., 0]


def euclidean(states: Array) -> Array:
    """The mean distance of each value's vectors from their centroid."""
    states = floats(states)
    return _floored(_distance(states), states)


def residual(states: Array) -> Array:
    """`euclidean`, after subtracting each carrier's mean over all values."""
    states = floats(states)
    return _floored(_distance(states - _mean(states, -3)), states)


def magnitude_axis(states: Array) -> Array:
    """The first principal component of the centroids, of unit length and either sign."""
    means = centroids(states)
    centred = np.nan_to_num(means - _mean(means, -2))
    if centred.shape[-2] > centred.shape[-1]:
        variances, directions = np.linalg.eigh(centred.mT @ centred)
        return np.where(variances[..., -1:] > 0, directions[..., -1], np.nan)
    # The small Gram matrix gives the same axis as an SVD of the wide one.
    leading = np.linalg.eigh(centred @ centred.mT).eigenvectors[..., -1]
    axis = np.einsum("...v,...vw->...w", leading, centred)
    return ratio(axis, _norm(axis)[..., None])


def axes(states: Array) -> Axes:
    """Split each value's spread into the parts on and off the magnitude axis."""
    states = floats(states)
    deviations = states - _mean(states, -2)
    axis = magnitude_axis(states)[..., None, None, :]
    along = np.einsum("...w,...w->...", deviations, axis)
    on = _mean(along**2, -1, ddof=1)[..., 0]
    off = _mean(_norm(deviations - along[..., None] * axis) ** 2, -1)[..., 0]
    return Axes(_floored(np.sqrt(on), states) ** 2, _floored(np.sqrt(off), states) ** 2)


def resampled_euclidean(states: Array, weights: Array) -> Array:
    """`euclidean` under each row of carrier `weights`: shape (..., values, resamples)."""
    deviations = floats(states) - np.mean(floats(states), axis=-2, keepdims=True)
    shares = np.ascontiguousarray(weights.T / weights.sum(axis=-1))

    def of_values(grams: Array) -> Array:
        """With m a resample's centroid, |x - m|² is x·x - 2 x·m + m·m."""
        own = np.einsum("vcc->vc", grams)
        squared = (own[..., None] - 2 * grams) @ shares
        squared += (own @ shares - np.einsum("cr,vcr->vr", shares, squared))[:, None] / 2
        distances = np.sqrt(np.maximum(squared, 0, out=squared), out=squared)
        return floats(np.einsum("cr,vcr->vr", shares, distances))

    grams = (deviations @ deviations.mT).reshape(-1, len(shares), len(shares))
    step = max(1, _CACHED // shares.size)
    found = [of_values(grams[start : start + step]) for start in range(0, len(grams), step)]
    return np.concatenate(found).reshape(*deviations.shape[:-2], len(weights))


def norm_ratio(states: Array) -> Array:
    """Each vector's norm over the median norm, which exposes a massive activation."""
    norms = _norm(floats(states))
    return ratio(norms, np.nanmedian(norms, axis=(-2, -1), keepdims=True))


def span_coordinates(vectors: Array) -> Array:
    """The rows of `vectors` in an orthonormal basis of their span: a lower-triangular matrix.

    Every inner product is kept, and so is every statistic that survives a rotation.
    """
    return floats(np.linalg.qr(floats(vectors).mT, mode="r")).mT
