"""Means and covariances that add up across batches, and stand in for the rows they came from."""

from dataclasses import dataclass

import numpy as np

from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats, ratio


@dataclass(frozen=True)
class Moments:
    """The first two moments of some observations of k variables.

    Attributes
    ----------
    count : The number of observations.
    mean : Each variable's mean, of the shape (..., k).
    scatter : The sums of the centred variables' products, of the shape (..., k, k).
    """

    count: int
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, data: Array) -> "Moments":
        """Summarise data of the shape (..., k, observations). There may be no observations."""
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
        """Each variable's variance (ddof 0), of the shape (..., k)."""
        return ratio(np.einsum("...ii->...i", self.scatter), self.count)

    def correlations(self) -> Array:
        """Compute Pearson's r between every two variables. It is NaN for a constant one."""
        variances = self.variance[..., :, None], self.variance[..., None, :]
        means = self.mean[..., :, None], self.mean[..., None, :]
        return correlation.from_moments(ratio(self.scatter, self.count), variances, means)
