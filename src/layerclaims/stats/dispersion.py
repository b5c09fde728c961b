"""How far apart a value's vectors lie across carrier sentences.

A *value* is a number such as 37, and a *carrier* is a sentence that it is put into. States have
the shape (..., values, carriers, width), and a measure of spread has the shape (..., values). A
vector of NaN is a failed one, and is left out.

Definitions follow Cacioli (2026), arXiv:2604.04469, section 2.2.
"""

from typing import NamedTuple

import numpy as np

from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio

_FITS_IN_CPU_CACHE = 32_000  # numbers, with room to spare


class AxisSpreads(NamedTuple):
    """Each value's spread, split by the magnitude axis. Both parts have the shape (..., values).

    Attributes
    ----------
    on : The variance along the axis (ddof 1).
    off : The mean squared length of what remains.
    """

    on: Array
    off: Array


def _nanmean(data: Array, axis: int, ddof: int = 0) -> Array:
    """Average the entries that are not NaN, and keep `axis` with a length of 1.

    Unlike `np.nanmean`, this copies nothing if there is no NaN, and never warns.
    """
    total = np.sum(data, axis=axis, keepdims=True)
    if not np.isnan(total).any():
        return ratio(total, max(data.shape[axis] - ddof, 0))
    count = np.sum(~np.isnan(data), axis=axis, keepdims=True)
    return ratio(np.nansum(data, axis=axis, keepdims=True), np.maximum(count - ddof, 0))


def _mean_over_carriers(data: Array, ddof: int = 0) -> Array:
    """Turn the shape (..., values, carriers) into (..., values)."""
    return _nanmean(data, axis=-1, ddof=ddof)[..., 0]


def _norm(vectors: Array) -> Array:
    return floats(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def _zero_if_rounding(spread: Array, states: Array) -> Array:
    """Set a spread to 0 where it is no more than the rounding of states stored in float32."""
    mean_norm = _nanmean(_mean_over_carriers(_norm(states)), axis=-1)
    return np.where(spread <= CONSTANT * mean_norm, 0.0, spread)


def centroids(states: Array) -> Array:
    """Compute each value's mean vector, with the shape (..., values, width)."""
    return _nanmean(floats(states), axis=-2)[..., 0, :]


def _mean_distance_from_centroid(states: Array) -> Array:
    """Compute each value's spread, as (..., values), without setting rounding error to zero."""
    return _mean_over_carriers(_norm(states - _nanmean(states, axis=-2)))


def euclidean(states: Array) -> Array:
    """Compute the mean distance of each value's vectors from their centroid."""
    states = floats(states)
    return _zero_if_rounding(_mean_distance_from_centroid(states), states)


def residual(states: Array) -> Array:
    """Compute `euclidean` after subtracting each carrier's mean over all the values."""
    states = floats(states)
    without_carriers = states - _nanmean(states, axis=-3)
    return _zero_if_rounding(_mean_distance_from_centroid(without_carriers), states)


def magnitude_axis(states: Array) -> Array:
    """Find the first principal component of the centroids, with the shape (..., width).

    It has unit length and either sign, and is NaN if all the centroids are equal.
    """
    means = centroids(states)
    centred = np.nan_to_num(means - _nanmean(means, axis=-2))
    value_count, width = centred.shape[-2:]
    if value_count > width:
        variances, directions = np.linalg.eigh(centred.mT @ centred)
        return np.where(variances[..., -1:] > 0, directions[..., -1], np.nan)
    # The small Gram matrix gives the same axis as an SVD of the wide one.
    loadings = np.linalg.eigh(centred @ centred.mT).eigenvectors[..., -1]
    axis = np.einsum("...v,...vw->...w", loadings, centred)
    return ratio(axis, _norm(axis)[..., None])


def axes(states: Array) -> AxisSpreads:
    """Split each value's spread into the parts on and off the magnitude axis."""
    states = floats(states)
    deviations = states - _nanmean(states, axis=-2)
    axis = magnitude_axis(states)[..., None, None, :]
    along_axis = np.einsum("...w,...w->...", deviations, axis)
    on = _mean_over_carriers(along_axis**2, ddof=1)
    off = _mean_over_carriers(_norm(deviations - along_axis[..., None] * axis) ** 2)
    return AxisSpreads(
        on=_zero_if_rounding(np.sqrt(on), states) ** 2,
        off=_zero_if_rounding(np.sqrt(off), states) ** 2,
    )


def resampled_euclidean(states: Array, weights: Array) -> Array:
    """Compute `euclidean` in each bootstrap resample of the carriers.

    `weights` has the shape (resamples, carriers), and the result (..., values, resamples). Only the
    inner products of each value's vectors are needed, so the cost does not grow with the width.
    """
    resamples, carriers = weights.shape
    deviations = floats(states) - np.mean(floats(states), axis=-2, keepdims=True)
    grams = (deviations @ deviations.mT).reshape(-1, carriers, carriers)
    shares = np.ascontiguousarray(weights.T / weights.sum(axis=-1))
    step = max(1, _FITS_IN_CPU_CACHE // shares.size)
    blocks = []
    for start in range(0, len(grams), step):
        blocks.append(_mean_distances(grams[start : start + step], shares))
    return np.concatenate(blocks).reshape(*deviations.shape[:-2], resamples)


def _mean_distances(grams: Array, shares: Array) -> Array:
    """Compute each resample's mean distance from its centroid, as (values, resamples).

    `grams` has the shape (values, carriers, carriers). `shares` has the shape
    (carriers, resamples), and each of its columns sums to 1. With m as a resample's centroid,
    |x - m|² = x·x - 2 x·m + m·m.
    """
    squared_norms = np.einsum("vcc->vc", grams)
    squared = (squared_norms[..., None] - 2 * grams) @ shares  # x·x - 2 x·m
    # The weighted mean of those terms is mean(x·x) - 2 m·m, which gives m·m.
    centroid_norms = (squared_norms @ shares - np.einsum("cr,vcr->vr", shares, squared)) / 2
    squared += centroid_norms[:, None]
    np.maximum(squared, 0, out=squared)
    distances = np.sqrt(squared, out=squared)
    return floats(np.einsum("cr,vcr->vr", shares, distances))


def norm_ratio(states: Array) -> Array:
    """Divide each vector's norm by the median norm, which exposes a massive activation.

    The result has the shape (..., values, carriers).
    """
    norms = _norm(floats(states))
    return ratio(norms, np.nanmedian(norms, axis=(-2, -1), keepdims=True))


def span_coordinates(vectors: Array) -> Array:
    """Write `vectors` (..., n, width) in an orthonormal basis of their span, by a QR factorisation.

    The result is lower-triangular, with at most n columns. Every inner product is kept, and so is
    every statistic that survives a rotation.
    """
    return floats(np.linalg.qr(floats(vectors).mT, mode="r")).mT
