"""Intervals and p-values for a grid of means, which hold for one cell or for all cells at once.

A *cell* is one entry of the grid, such as one attention head, and has a value in every row of the
sample. A *unit* is what was sampled independently: a row, or a group of rows. A *reach* is the
distance from a mean to one end of its interval, in standard errors. It is about 1.96 for many
units. The 95% level comes from `origins.TAILS`, which is (0.025, 0.975).

`ContinuousMeans` is for a metric such as a logit difference. `CountedMeans` is for one such as an
accuracy, where most rows are 0 or 1 and a small sample may show no variation at all. Only
`replicates` holds a number for each cell and resample, and only for the cells that it is given.

An array for both ends of an interval, or both tails of a test, has a first axis of length 2. The
lower end comes first, and so does the p-value that the lower end decides: that of a positive mean.

References
----------
Gaffke (2005), Three test statistics for a nonparametric one-sided hypothesis on the mean of a
nonnegative variable. Westfall and Young (1993), Resampling-Based Multiple Testing. Fieller (1954),
Some problems in interval estimation.
"""

import functools
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from layerclaims.stats import intervals, resampling, skew
from layerclaims.stats.arrays import (
    CONSTANT,
    Array,
    floats,
    quantile,
    ratio,
    ratio_or_zero,
    unit_sums,
)
from layerclaims.stats.origins import BOUNDED_MEAN_METHOD, TAILS, Origins
from layerclaims.stats.replicates import blocks_of_cells
from layerclaims.stats.sample import Sample


class SimultaneousInference(NamedTuple):
    """Each cell's 95% interval and its one-sided p-values of zero, both of the shape (2, cells)."""

    ends: Array
    tails: Array


class Means(ABC):
    """The mean of each column of `values`, of the shape (rows, cells), over the rows in `used`.

    `sample` says which rows form a unit, and draws the resamples. `used` is a boolean mask of the
    shape (rows,), and by default every row counts.

    Attributes
    ----------
    value, se : Each cell's mean and its jackknife standard error, of the shape (cells,).
    influences : How far each unit moves each mean, of the shape (cells, units).
    units : The effective number of units, which is less than their count if their sizes differ.
    """

    def __init__(self, sample: Sample, values: Array, used: Array | None = None) -> None:
        self.sample = sample
        self.values = values
        self.used = np.ones(sample.rows, bool) if used is None else used
        self.value = values[self.used].mean(axis=0)
        row_influences = (values - self.value).T * self.used / self.used.sum()
        self.influences = sample.unit_influences(row_influences, used)
        self.se = np.linalg.norm(self.influences, axis=-1)
        (self._origin,) = sample.origins(used)  # A single sample has exactly one origin.
        self.units = self._origin.effective

    @property
    def _unit_sizes(self) -> Array:
        """The number of used rows in each unit, of the shape (units,)."""
        return self.sample.unit_sizes(self.used)

    @property
    @abstractmethod
    def origins(self) -> Origins:
        """What was resampled, and how the interval was made."""

    @abstractmethod
    def replicates(self, cells: Array) -> Array:
        """Return the resampled means of the cells with these numbers, as (cells, resamples)."""

    @abstractmethod
    def ends(self) -> Array:
        """Return each cell's own 95% interval, of the shape (2, cells)."""

    @abstractmethod
    def tails(self) -> Array:
        """Return each cell's own one-sided p-values of zero, of the shape (2, cells)."""

    @abstractmethod
    def simultaneous(self) -> SimultaneousInference:
        """Return intervals and p-values that hold for all the cells at once."""


class ContinuousMeans(Means):
    """Means whose intervals are Student's, lengthened for the data's possible skew (Hall 1992)."""

    @property
    def origins(self) -> Origins:
        # `analytic` records that the interval comes from a formula, and not from the replicates.
        return frozenset([self._origin._replace(analytic=True, is_mean=True)])

    def replicates(self, cells: Array) -> Array:
        return self.sample.linear_replicates(self.value[cells], self.influences[cells])

    @functools.cached_property
    def _skews(self) -> Array:
        """The skewness of the mean that each end allows for, of the shape (2, cells).

        It is the worst that the sample leaves plausible. If a few units give most of the variance,
        Satterthwaite's interval may be wider still. The skew is then raised to give that width, so
        that the intervals and the p-values can both be computed from the skew alone.
        """
        influences = self.influences[:, self._unit_sizes > 0]
        observed = ratio(np.sum(influences**3, axis=-1), self.se**3)
        worst_plausible = skew.least_favourable(observed, self.units)
        satterthwaite_reaches = intervals.student_reaches(influences, self.units)
        return np.maximum(worst_plausible, skew.implied_by(satterthwaite_reaches, self.units))

    @property
    def _distances(self) -> Array:
        """How many standard errors zero lies below and above each mean."""
        distance = ratio(self.value, self.se)
        return floats([distance, -distance])

    def ends(self) -> Array:
        reaches = skew.reach(self._skews, self.units)
        return skew.ends_at(self.value, self.se, reaches)

    def tails(self) -> Array:
        return skew.tail_beyond(self._distances, self._skews, self.units)

    @functools.cached_property
    def _largest_errors(self) -> Array:
        """Each resample's largest studentised overestimate and underestimate among the cells.

        The shape is (2, resamples). Every resample is studentised by its own standard error, which
        is what lets the bootstrap see skew.
        """
        sizes = self._unit_sizes
        varying = np.flatnonzero(self.se > 0)
        deviations = (self.values - self.value) * self.used[:, None]
        sums = unit_sums(deviations, self.sample.units).T
        largest = []
        for counts in self.sample.unit_counts():
            in_block = np.zeros((2, len(counts)))
            for block in blocks_of_cells(len(varying), len(counts)):
                errors = _studentised(sums[varying[block]], sizes, counts)
                in_block = np.fmax(in_block, [errors.max(axis=0), -errors.min(axis=0)])
            largest.append(in_block)
        # The bootstrap's standard errors lack Bessel's correction, and `se` has it.
        return floats(np.concatenate(largest, axis=1) * np.sqrt(1 - 1 / self.units))

    @functools.cached_property
    def _pooled_skews(self) -> Array:
        """Each cell's skews, raised to at least their average over the cells that vary."""
        return skew.pooled(self._skews, self.se > 0)

    @property
    def _test_count(self) -> int:
        """The number of tests in Bonferroni's correction: the cells that vary, or at least 1."""
        return max(int(np.count_nonzero(self.se > 0)), 1)

    def simultaneous_reaches(self) -> Array:
        """Return the reaches that hold for all the cells at once, of the shape (2, cells).

        They come from the bootstrap's largest studentised error (Westfall and Young 1993), within
        two of Bonferroni's bounds.

        One cell with an outlier can make that error arbitrarily large for every cell, so no reach
        exceeds Bonferroni's for the whole grid. In a small grid the bootstrap can miss the long
        tail altogether, so none falls short of Bonferroni's for two cells.
        """
        bootstrap = quantile(self._largest_errors, TAILS[1])[:, None]
        for_whole_grid = skew.reach(self._pooled_skews, self.units, TAILS[0] / self._test_count)
        for_two_cells = skew.reach(self._skews, self.units, TAILS[0] / min(self._test_count, 2))
        return np.maximum(np.minimum(bootstrap, for_whole_grid), for_two_cells)

    def simultaneous(self) -> SimultaneousInference:
        """Return the intervals of `simultaneous_reaches`, and p-values with the same two bounds."""
        distances = self._distances
        # This is the p-value of `pvalues.rank_test`. But all cells share one null, so a search in
        # the sorted null saves an array with a number for each cell and resample.
        resamples = self._largest_errors.shape[1]
        as_large = []
        for errors, distance in zip(self._largest_errors, distances, strict=True):
            as_large.append(resamples - np.searchsorted(np.sort(errors), distance))
        bootstrap = (floats(as_large) + 1) / (resamples + 1)
        pooled_tails = skew.tail_beyond(distances, self._pooled_skews, self.units)
        for_whole_grid = self._test_count * pooled_tails
        for_two_cells = min(self._test_count, 2) * self.tails()
        tails = np.clip(np.minimum(bootstrap, for_whole_grid), for_two_cells, None)
        ends = skew.ends_at(self.value, self.se, self.simultaneous_reaches())
        return SimultaneousInference(ends, np.minimum(tails, 1))


def _studentised(sums: Array, sizes: Array, counts: Array) -> Array:
    """Return each resample's error in its own standard errors, of the shape (cells, resamples).

    `sums` holds each unit's sum of centred values, and has the shape (cells, units). `sizes` holds
    each unit's number of rows. `counts` says how often each resample drew each unit, and has the
    shape (resamples, units).
    """
    totals = sums @ counts.T
    shifts = ratio(totals, counts @ sizes)
    # This adds up (sum - shift × size)² over the drawn units. Expanding the square avoids an array
    # of the shape (cells, resamples, units).
    squares = sums**2 @ counts.T
    squares -= 2 * shifts * ((sums * sizes) @ counts.T)
    squares += shifts**2 * (counts @ sizes**2)
    # A resample of equal units has no spread. A floor at the size of rounding keeps it finite.
    rounding_floor = CONSTANT**2 * np.sum(sums**2, axis=1, keepdims=True)
    return ratio(totals, np.sqrt(np.maximum(squares, rounding_floor)))


class CountedMeans(Means):
    """Means of values within `limits`, whose intervals allow for rows that the sample lacks.

    Gaffke's (2005) bound adds one unit at the limit, and weights all the units by a flat Dirichlet
    distribution. Here the distribution of that weighted mean is taken to be the Beta distribution
    with its range, mean and variance. For rows of two values, one of them the limit, that is exact:
    it gives the interval of Clopper and Pearson.

    `limits` holds the least and the greatest value that a row can have, such as (0, 1).
    """

    def __init__(
        self, sample: Sample, values: Array, limits: tuple[float, float], used: Array | None = None
    ) -> None:
        super().__init__(sample, values, used)
        self.limits = limits

    @property
    def origins(self) -> Origins:
        return frozenset([self._origin._replace(special=BOUNDED_MEAN_METHOD, is_mean=True)])

    def replicates(self, cells: Array) -> Array:
        values = self.values[:, cells][self.used].T

        def resampled_means(row_weights: Array) -> Array:
            return resampling.mean(values, row_weights[:, self.used])

        return self.sample.replicates(resampled_means)

    def _beta(self, limit: float) -> tuple[Array, Array, Array]:
        """Describe the weighted mean with one more unit at `limit`.

        That mean is `limit + span * B`, where B has a Beta distribution. This returns the signed
        span and the two parameters of B, each of the shape (cells,).
        """
        sizes = self._unit_sizes
        sums = unit_sums(self.values * self.used[:, None], self.sample.units)
        offsets = sums[sizes > 0] / sizes[sizes > 0, None] - limit
        span = offsets.max(axis=0) if limit == self.limits[0] else offsets.min(axis=0)
        # These are the moments of the real units, on a scale where `limit` is 0 and the unit that
        # lies furthest from it is 1.
        mean = ratio_or_zero(self.value - limit, span)
        variance = ratio_or_zero(self.se**2 * (self.units - 1), span**2)
        # The extra unit lies at 0, and takes its share of the weight from the real ones.
        real_share = self.units / (self.units + 1)
        beta_mean = real_share * mean
        beta_variance = (real_share * (variance + mean**2) - beta_mean**2) / (self.units + 2)
        # The method of moments gives the sum of the two parameters.
        concentration = np.fmax(ratio(beta_mean * (1 - beta_mean), beta_variance) - 1, 1)
        return span, beta_mean * concentration, (1 - beta_mean) * concentration

    def ends(self, tail: float = TAILS[0]) -> Array:
        """Return each cell's own interval. The truth passes each end with the chance `tail`."""
        ends = []
        for limit in self.limits:
            span, alpha, beta = self._beta(limit)
            ends.append(limit + span * np.nan_to_num(special.betaincinv(alpha, beta, tail)))
        return floats(ends)

    def tails(self) -> Array:
        tails = []
        for limit in self.limits:
            span, alpha, beta = self._beta(limit)
            zero_on_beta_scale = np.clip(ratio(-limit, span), 0, 1)
            tails.append(np.nan_to_num(special.betainc(alpha, beta, zero_on_beta_scale), nan=1))
        return floats(tails)

    def simultaneous(self) -> SimultaneousInference:
        """Return Bonferroni's intervals and p-values, as a bootstrap cannot see a missing row."""
        cells = len(self.value)
        return SimultaneousInference(
            self.ends(TAILS[0] / cells), np.minimum(self.tails() * cells, 1)
        )


def simultaneous_ratios(sample: Sample, numerators: Array, denominators: Array) -> Array:
    """Return Fieller's (1954) ends for ratios of means, which hold for all the cells at once.

    `numerators` has the shape (rows, cells), and `denominators` has the shape (rows,). The result
    has the shape (2, cells). An end is infinite where the denominator is too uncertain to bound it.
    """
    # With a positive denominator, the lower end of a residual decides the lower end of its ratio.
    sign = np.sign(denominators.mean())
    denominator = ContinuousMeans(sample, sign * denominators[:, None])
    ratios = numerators.mean(axis=0) / denominators.mean()
    residuals = ContinuousMeans(sample, sign * (numerators - ratios * denominators[:, None]))
    variance = residuals.se**2
    covariance = residuals.influences @ denominator.influences[0]
    ends = []
    for side, reach in zip((-1, 1), residuals.simultaneous_reaches(), strict=True):
        # At an end, the mean of numerator - end * denominator is `reach` of its standard errors.
        # That is a quadratic equation in the end's distance from the ratio. Its root is written so
        # as not to divide by the leading coefficient, which may be zero.
        leading_coefficient = denominator.value**2 - (reach * denominator.se) ** 2
        discriminant = (reach * covariance) ** 2 + variance * leading_coefficient
        divisor = np.sqrt(np.maximum(discriminant, 0)) + side * reach * covariance
        has_end = (discriminant >= 0) & (divisor > 0)
        distance = np.where(has_end, ratio(reach * variance, divisor), np.inf)
        ends.append(ratios + side * np.where(variance > 0, distance, 0))
    return floats(ends)
