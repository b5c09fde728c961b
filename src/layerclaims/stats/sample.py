"""A sample of rows, or of groups of rows, and the bootstrap that belongs to it.

There are two ways to get an interval. `Sample.estimate` recomputes a statistic in every resample.
`Sample.of_influence` is for a statistic that is too costly for that. It needs only each row's
*influence*: how far that row moves the statistic, to first order.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from layerclaims.errors import LayerclaimsError
from layerclaims.stats import intervals, resampling
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio, ratio_or_zero, unit_sums
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.intervals import Limits
from layerclaims.stats.origins import Origins, SampleOrigin, too_few
from layerclaims.stats.pairwise import PairwiseTerms
from layerclaims.stats.pvalues import pvalue_of_tails

# From weights of the shape (resamples, rows) to values of the shape (..., resamples).
Statistic = Callable[[Array], Array]

_MOST_CACHED_COUNTS = 10_000_000  # A sample with more units × resamples draws them again each time.
_HALVINGS = 8  # the number of random splits on which a statistic must behave as a mean does


def effective_number(sizes: Array) -> float:
    """Return how many units of equal size would give as much information as these (Kish 1965)."""
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


@functools.lru_cache(maxsize=6)
def _cached_counts(units: int, rows: int, resamples: int, seed: int) -> list[Array]:
    """Draw blocks of resamples, and keep them as bytes, since no unit is ever drawn 256 times."""
    rng = np.random.default_rng(seed)
    blocks = resampling.blocks(units, resamples=resamples, rng=rng, width=rows)
    return [block.astype(np.uint8) for block in blocks]


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows that were sampled one by one, or in groups.

    Estimates of one sample meet the same resamples, so they are paired. Several methods take
    `used`, a boolean mask of the shape (rows,) that limits a statistic to some of the rows.

    Attributes
    ----------
    path : The name of the data, as in `SampleOrigin.path`.
    content : A key that is equal for two samples only if their rows stand for the same things, in
        the same order.
    rows : The number of rows.
    resamples : The number of bootstrap resamples.
    seed : The seed of those resamples.
    noun : What messages call the rows, such as "pairs".
    groups : Each row's group, numbered from 0 with none left out, if the rows have groups.
    widened : Whether an interval allows for a small number of units. Without that, it is the plain
        percentile interval (Efron 1979).
    named : Whether `content` identifies the groups and not the rows, so that a sample of other rows
        from the same groups meets the same resamples.
    """

    path: tuple[str, ...]
    content: str
    rows: int
    resamples: int
    seed: int
    noun: str = "rows"
    groups: Array | None = None
    widened: bool = True
    named: bool = False

    # The units and their resamples

    @property
    def units(self) -> Array:
        """The number of each row's unit: its group, or the row itself."""
        return np.arange(self.rows) if self.groups is None else self.groups

    @functools.cached_property
    def _unit_sizes(self) -> Array:
        """The number of rows in each unit, of the shape (units,)."""
        return floats(np.bincount(self.units))

    def unit_sizes(self, used: Array | None = None) -> Array:
        """Count each unit's rows, or only its used ones."""
        if used is None:
            return self._unit_sizes
        return floats(np.bincount(self.units, used))

    @functools.cached_property
    def _key(self) -> bytes:
        """A digest that is equal for two samples only if they can share their resamples."""
        if self.named:
            return hashlib.sha256(self.content.encode()).digest()
        groups = b"" if self.groups is None else self.groups.astype("<i8").tobytes()
        return hashlib.sha256(f"{self.content} {self.rows} ".encode() + groups).digest()

    def origins(self, used: Array | None = None, *, is_mean: bool = False) -> Origins:
        """Describe this sample for an Estimate of its used rows. The set has one member."""
        sizes = self.unit_sizes(used)
        has_groups = len(sizes) != self.rows
        origin = SampleOrigin(
            path=self.path,
            scheme=f"{self._key.hex()} {self.resamples} {self.seed}",
            units=int(np.count_nonzero(sizes)),
            noun="groups" if has_groups else self.noun,
            effective=effective_number(sizes),
            widened=self.widened,
            is_mean=is_mean and self.widened,
        )
        return frozenset([origin])

    def unit_counts(self) -> Iterator[Array]:
        """Yield how often each unit occurs in each resample, in blocks of (resamples, units)."""
        units = len(self._unit_sizes)
        if units * self.resamples <= _MOST_CACHED_COUNTS:
            return map(floats, _cached_counts(units, self.rows, self.resamples, self.seed))
        rng = np.random.default_rng(self.seed)
        return resampling.blocks(units, resamples=self.resamples, rng=rng, width=self.rows)

    def _replicates_by_unit(self, statistic: Statistic) -> Array:
        """Compute a statistic that takes a weight for each unit, in every resample."""
        draws = np.concatenate([statistic(counts) for counts in self.unit_counts()], axis=-1)
        # All samples start from one seed, so two separate samples of one size draw the same counts.
        # Giving each its own order keeps their replicates independent.
        order = np.random.default_rng(list(self._key)).permutation(self.resamples)
        return floats(draws[..., order])

    # Intervals from recomputing a statistic in each resample

    def replicates(self, statistic: Statistic) -> Array:
        """Compute a statistic in every resample, with the shape (..., resamples)."""
        if self.groups is None:
            return self._replicates_by_unit(statistic)
        return self._replicates_by_unit(lambda counts: statistic(counts[:, self.groups]))

    def estimate(
        self, statistic: Statistic, used: Array | None = None, limits: Limits = None
    ) -> Estimate:
        """Give a statistic the expanded percentile bootstrap interval (Hesterberg 2015).

        `statistic` gets weights for the used rows only. If it is a score, give its `limits`.
        """

        def of_used_rows(weights: Array) -> Array:
            return statistic(weights if used is None else weights[:, used])

        value = of_used_rows(np.ones((1, self.rows)))[..., 0]
        origins = self.origins(used)
        if limits is None and not too_few(origins):
            origins = self.origins(used, is_mean=self._is_mean(of_used_rows, value, used))
        return Estimate.from_percentiles(value, self.replicates(of_used_rows), origins, limits)

    def _is_mean(self, statistic: Statistic, value: Array, used: Array | None) -> bool:
        """Find out whether a statistic is a mean over the rows, however it was written.

        The mean of all the rows is the weighted average of the means of any two halves of them.
        Each half is given twice its weight here, so that it is as large as a resample.
        """
        is_used = np.ones(self.rows, bool) if used is None else used
        used_units = np.unique(self.units[is_used])
        rng = np.random.default_rng(self.seed)
        halves = [rng.permutation(used_units)[::2] for _ in range(_HALVINGS)]
        in_first = floats([np.isin(self.units, half) for half in halves])  # (halvings, rows)
        share = in_first[:, is_used].mean(axis=1)
        with np.errstate(all="ignore"):
            first = statistic(2 * in_first)
            second = statistic(2 * (1 - in_first))
            averages = share * first + (1 - share) * second
            errors = np.abs(averages - value[..., None]).max(axis=-1)
        tolerance = CONSTANT * (np.abs(first) + np.abs(second)).max(axis=-1)
        return bool(np.all((errors <= tolerance) | np.isnan(value)))

    def of_two_classes(self, statistic: Statistic, positive: Array, used: Array | None) -> Estimate:
        """Estimate a score from 0 to 1 that compares two classes, such as an AUC.

        Such a score rests on only as many units as its rarer class has, and its interval is widened
        for that number. The mask `positive` has an entry for each used row.
        """
        plain = self.estimate(statistic, used)
        units = self.units if used is None else self.units[used]
        positive_units = effective_number(np.bincount(units[positive]))
        negative_units = effective_number(np.bincount(units[~positive]))
        (origin,) = self.origins(used)
        origin = origin._replace(effective=min(positive_units, negative_units))
        return Estimate.from_percentiles(plain.value, plain.draws, frozenset([origin]), (0, 1))

    def of_columns(self, statistic: Callable[..., ArrayLike], *columns: Array) -> Estimate:
        """Estimate any statistic of arrays that have the rows along their first axis.

        This is slower than `estimate`, since `statistic` is called once for each resample.
        """
        for column in columns:
            if np.shape(column)[:1] != (self.rows,):
                raise LayerclaimsError(
                    f"An array of the shape {np.shape(column)} cannot be resampled with "
                    f"{self.rows:,} rows. Put the rows along its first axis."
                )

        def of_weights(weights: Array) -> Array:
            values = []
            for counts in weights:
                rows = np.repeat(np.arange(self.rows), counts.astype(int))
                values.append(floats(statistic(*(column[rows] for column in columns))))
            return np.stack(values, axis=-1)

        return self.estimate(of_weights)

    def pvalue(self, estimate: Estimate) -> Array:
        """Test an estimate against zero by a two-sided t test on its bootstrap standard error."""
        (origin,) = self.origins()
        freedom = max(origin.effective - 1, 1)
        bessel = np.sqrt((freedom + 1) / freedom)
        t = ratio(estimate.value, estimate.se * bessel)
        return pvalue_of_tails(special.stdtr(freedom, t), special.stdtr(freedom, -t), "two-sided")

    # Intervals from each row's influence

    def of_influence(
        self,
        value: Array,
        influence: Array,
        used: Array | None = None,
        times: ArrayLike = 1,
        skew: float = 0,
    ) -> Estimate:
        """Give a statistic Student's interval, from the influence of each row.

        The variance is the jackknife's over units (MacKinnon and White 1985), and the interval is
        that of `intervals.student_reaches`.

        Parameters
        ----------
        value : The statistic, of any shape (...).
        influence : Each row's influence, of the shape (..., rows). It is 0 for an unused row.
        used : The mask of the rows that count.
        times : A factor for the variance, for a dependence that the influences do not show.
        skew : The interval allows at least for units whose influences have this skewness.
        """
        (origin,) = self.origins(used)
        origins = frozenset([origin._replace(analytic=True)])
        influences = self.unit_influences(influence, used) * np.sqrt(times)[..., None]
        used_influences = influences[..., self.unit_sizes(used) > 0]
        se = np.linalg.norm(used_influences, axis=-1)
        below, above = intervals.student_reaches(used_influences, origin.effective, skew)
        ends = value - se * below, value + se * above
        defect = too_few(origins)
        low, high = np.full_like(ends, np.nan) if defect else ends
        draws = self.linear_replicates(value, influences)
        return Estimate(value, low, high, se, draws=draws, origins=origins, defect=defect)

    def unit_influences(self, influence: Array, used: Array | None = None) -> Array:
        """Sum influences of the shape (..., rows) by unit, into the shape (..., units).

        The sums are scaled so that their squares add up to the jackknife's variance.
        """
        sizes = self.unit_sizes(used)
        jackknife_factor = np.sqrt(1 - 1 / np.count_nonzero(sizes))
        share_without_unit = 1 - sizes / sizes.sum()
        weights = ratio(jackknife_factor, share_without_unit)
        return floats(unit_sums(influence.T, self.units).T * weights)

    def linear_replicates(self, value: Array, influences: Array) -> Array:
        """Return a statistic's replicates to first order, from influences of shape (..., units)."""
        shifts = self._replicates_by_unit(lambda counts: influences @ (counts - 1).T)
        return floats(value[..., None] + shifts)

    def of_pairwise_terms(self, terms: PairwiseTerms, skew: float = 0) -> Estimate:
        """Estimate a statistic over every two rows, from the result of a function in `pairwise`.

        The jackknife overstates the variance of such a statistic, if anything (Efron and Stein
        1981). The interval lies about the unbiased centre, and is extended to hold the value.
        """
        variance = np.sum(unit_sums(terms.influence.T, self.units) ** 2, axis=0)
        missing_variance = np.maximum(-terms.excess, 0)
        times = 1 + ratio_or_zero(missing_variance, variance)
        centred = self.of_influence(terms.centre, terms.influence, times=times, skew=skew)
        return centred.reaching(terms.value)
