"""Means and covariances that add up across batches, and stand in for the rows they came from."""

from dataclasses import dataclass, replace

import numpy as np

from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate


@dataclass(frozen=True)
class Moments:
    """The count, mean (..., k) and sum of centred products (..., k, k) of some observations."""

    count: int
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, data: Array) -> "Moments":
        """From data of shape (..., k, observations); there may be no observations."""
        count = data.shape[-1]
        mean = floats(data).sum(axis=-1) / max(count, 1)
        centred = data - mean[..., None]
        return cls(count, mean, centred @ centred.mT)

    def __add__(self, other: "Moments") -> "Moments":
        """Pool two samples, by the update of Chan, Golub and LeVeque (1983)."""
        count = self.count + other.count
        share = other.count / max(count, 1)
        shift = other.mean - self.mean
        between = shift[..., :, None] * shift[..., None, :] * self.count * share
        return Moments(count, self.mean + share * shift, self.scatter + other.scatter + between)

    @property
    def variance(self) -> Array:
        return ratio(np.einsum("...ii->...i", self.scatter), self.count)

    def correlations(self) -> Array:
        """Pearson's r between every two variables; NaN for a constant one."""
        variances, means = (
            np.stack(np.broadcast_arrays(each[..., :, None], each[..., None, :]))
            for each in (self.variance, self.mean)
        )
        return correlation.from_moments(ratio(self.scatter, self.count), variances, means)


def _normal(covariance: Array, resamples: int, rng: np.random.Generator) -> Array:
    """Zero-mean normal draws, of shape (k, resamples). An undefined covariance counts as zero."""
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance))
    # The symmetric root is unique, so the draws do not depend on the LAPACK build.
    root = (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
    return floats(root @ rng.standard_normal((len(root), resamples)))


def means(moments: Moments, *, resamples: int, rng: np.random.Generator) -> Estimate:
    """Each variable's mean, with replicates from their joint normal approximation.

    Undefined for fewer than two observations.
    """
    n = moments.count
    value = moments.mean if n > 1 else np.full_like(moments.mean, np.nan)
    noise = _normal(ratio(moments.scatter, n * (n - 1)), resamples, rng)
    return Estimate.from_error(value, value[:, None] + noise)


def correlations_with_last(
    moments: Moments, *, resamples: int, rng: np.random.Generator
) -> Estimate:
    """Each variable's Pearson correlation with the last one, with Fisher's interval.

    The replicates follow the joint large-sample distribution of correlations that share a
    variable (Steiger 1980, eq. 3 and 10), so that differences between them have intervals too.
    """
    matrix = moments.correlations()
    r, between = matrix[:-1, -1], matrix[:-1, :-1]
    squares = r[:, None] ** 2 + r**2
    covariance = between * (1 - squares) - np.outer(r, r) * (1 - squares - between**2) / 2
    of_z = ratio(covariance, np.outer(1 - r**2, 1 - r**2) * max(moments.count - 3, 0))
    shift = np.tanh(_normal(of_z, resamples, rng))
    draws = (r[:, None] + shift) / (1 + r[:, None] * shift)  # tanh(arctanh r + noise)
    return replace(correlation.fisher(r, moments.count), draws=draws)
