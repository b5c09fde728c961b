"""A sample of rows, or of groups of rows, and the bootstrap that belongs to it."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from layerclaims.errors import LayerclaimsError
from layerclaims.stats import intervals, resampling
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio, unit_sums
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.intervals import Limits
from layerclaims.stats.origins import Origin, Origins, too_few
from layerclaims.stats.pairwise import Terms
from layerclaims.stats.tails import pvalue_of_tails

Statistic = Callable[[Array], Array]  # from weights (k, rows) to values (..., k)
_KEPT = 10_000_000  # counts, up to which those of the last few samples are not drawn again
_HALVINGS = 8  # random splits of the units, on which a statistic must behave as a mean does


def effective_number(sizes: Array) -> float:
    """How many units of one size would say as much as these (Kish 1965)."""
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


@functools.lru_cache(maxsize=6)
def _kept_counts(units: int, rows: int, resamples: int, seed: int) -> list[Array]:
    """In bytes, as no unit is ever drawn 256 times."""
    blocks = resampling.blocks(
        units, resamples=resamples, rng=np.random.default_rng(seed), width=rows
    )
    return [each.astype(np.uint8) for each in blocks]


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows that were sampled one by one, or in groups.

    Estimates of one sample meet the same resamples, so they are paired.

    Attributes
    ----------
    path : Names the data, as `Origin.path` does.
    content : Equal for two samples only if their rows stand for the same things, in one order.
    groups : Each row's group, numbered from 0 with none left out.
    widened : Whether an interval allows for the number of units. Without that, it is the plain
        percentile one.
    named : Whether `content` names the groups, so that other rows of them meet the same resamples.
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

    @functools.cached_property
    def _sizes(self) -> Array:
        return np.ones(self.rows) if self.groups is None else floats(np.bincount(self.groups))

    @property
    def units(self) -> Array:
        """What is resampled for each row: its group, or itself."""
        return np.arange(self.rows) if self.groups is None else self.groups

    @functools.cached_property
    def _key(self) -> bytes:
        if self.named:
            return hashlib.sha256(self.content.encode()).digest()
        groups = b"" if self.groups is None else self.groups.astype("<i8").tobytes()
        return hashlib.sha256(f"{self.content} {self.rows} ".encode() + groups).digest()

    def origins(self, used: Array | None = None, *, is_mean: bool = False) -> Origins:
        """Of a statistic of all the rows, or of those that the mask `used` picks."""
        scheme, sizes = f"{self._key.hex()} {self.resamples} {self.seed}", self._sizes
        if used is not None:
            sizes = floats(np.bincount(self.units[used]))
        effective = effective_number(sizes)
        noun = self.noun if len(self._sizes) == self.rows else "groups"
        units = int(np.count_nonzero(sizes))
        origin = Origin(self.path, scheme, units, noun, effective, self.widened)
        return frozenset([origin._replace(is_mean=is_mean and self.widened)])

    def pvalue(self, estimate: Estimate) -> Array:
        """The t test of zero, from an estimate's bootstrap error."""
        (origin,) = self.origins()
        freedom = max(origin.effective - 1, 1)
        t = ratio(estimate.value, estimate.se * np.sqrt((freedom + 1) / freedom))
        return pvalue_of_tails(special.stdtr(freedom, t), special.stdtr(freedom, -t), "two-sided")

    def unit_counts(self) -> Iterator[Array]:
        """How often each unit occurs in each resample, in blocks of shape (resamples, units)."""
        units, rng = len(self._sizes), np.random.default_rng(self.seed)
        if units * self.resamples <= _KEPT:
            return map(floats, _kept_counts(units, self.rows, self.resamples, self.seed))
        return resampling.blocks(units, resamples=self.resamples, rng=rng, width=self.rows)

    def _of_units(self, statistic: Statistic) -> Array:
        found = np.concatenate([statistic(counts) for counts in self.unit_counts()], axis=-1)
        # All samples start from one seed. Each has its own order, or separate ones would be tied.
        order = np.random.default_rng(list(self._key)).permutation(self.resamples)
        return floats(found[..., order])

    def replicates(self, statistic: Statistic) -> Array:
        """A statistic in each resample, along the last axis."""
        rows = slice(None) if self.groups is None else self.groups
        return self._of_units(lambda counts: statistic(counts[:, rows]))

    def estimate(
        self, statistic: Statistic, used: Array | None = None, limits: Limits = None
    ) -> Estimate:
        """A statistic of the rows, or of those that the mask `used` picks, with its interval."""

        def of_used(weights: Array) -> Array:
            return statistic(weights if used is None else weights[:, used])

        value = of_used(np.ones((1, self.rows)))[..., 0]
        origins = self.origins(used)
        if limits is None and not too_few(origins):
            origins = self.origins(used, is_mean=self._is_mean(of_used, value, used))
        return Estimate.from_percentiles(value, self.replicates(of_used), origins, limits)

    def _is_mean(self, statistic: Statistic, value: Array, used: Array | None) -> bool:
        """Find out whether a statistic is a mean over the rows, however it was written.

        The mean of all the rows is the weighted average of the means of any two halves of them.
        Each half is given twice its weight here, so that it is as large as a resample.
        """
        is_used = np.ones(self.rows, bool) if used is None else used
        present = np.unique(self.units[is_used])
        rng = np.random.default_rng(self.seed)
        halves = [rng.permutation(present)[::2] for _ in range(_HALVINGS)]
        in_first = floats([np.isin(self.units, half) for half in halves])  # (halvings, rows)
        share = in_first[:, is_used].mean(axis=1)
        with np.errstate(all="ignore"):
            first, second = statistic(2 * in_first), statistic(2 * (1 - in_first))
            errors = np.abs(share * first + (1 - share) * second - value[..., None]).max(axis=-1)
        tolerance = CONSTANT * (np.abs(first) + np.abs(second)).max(axis=-1)
        return bool(np.all((errors <= tolerance) | np.isnan(value)))

    def of_two_classes(self, statistic: Statistic, positive: Array, used: Array | None) -> Estimate:
        """A score from 0 to 1, such as an AUC, that rests on as few units as its rarer class has.

        `positive` is of the rows that are used.
        """
        found, units = (
            self.estimate(statistic, used),
            self.units[slice(None) if used is None else used],
        )
        fewest = min(effective_number(np.bincount(units[side])) for side in (positive, ~positive))
        origins = frozenset(each._replace(effective=fewest) for each in self.origins(used))
        return Estimate.from_percentiles(found.value, found.draws, origins, (0, 1))

    def of_columns(self, statistic: Callable[..., ArrayLike], *columns: Array) -> Estimate:
        """Any statistic of arrays whose first axis is the rows, called once for each resample."""
        if wrong := [np.shape(each) for each in columns if np.shape(each)[:1] != (self.rows,)]:
            raise LayerclaimsError(
                f"An array of the shape {wrong[0]} cannot be resampled with {self.rows:,} rows. "
                "Put the rows along its first axis."
            )

        def of_weights(weights: Array) -> Array:
            drawn = (np.repeat(np.arange(self.rows), each.astype(int)) for each in weights)
            return np.stack([floats(statistic(*(c[rows] for c in columns))) for rows in drawn], -1)

        return self.estimate(of_weights)

    def of_influence(
        self,
        value: Array,
        influence: Array,
        used: Array | None = None,
        times: ArrayLike = 1,
        skew: float = 0,
    ) -> Estimate:
        """A statistic with each row's influence along the last axis, and `times` that variance.

        The variance is the jackknife's over units (MacKinnon and White 1985), and the interval is
        that of `intervals.student_reaches`. It allows at least for units whose influences have the
        skewness `skew`.
        """
        (origin,) = self.origins(used)
        sizes = self._sizes if used is None else np.bincount(self.units, used)
        influences = self.unit_influences(influence, used) * np.sqrt(times)[..., None]
        se = np.linalg.norm(influences[..., sizes > 0], axis=-1)
        below, above = intervals.student_reaches(influences[..., sizes > 0], origin.effective, skew)
        ends = value - se * below, value + se * above
        origins = frozenset([origin._replace(analytic=True)])
        defect = too_few(origins)
        low, high = np.full_like(ends, np.nan) if defect else ends
        draws = self.linear_replicates(value, influences)
        return Estimate(value, low, high, se, draws=draws, origins=origins, defect=defect)

    def unit_influences(self, influence: Array, used: Array | None = None) -> Array:
        """Sum influences of the shape (..., rows) by unit, into the shape (..., units).

        The sums are scaled so that their squares add up to the jackknife's variance.
        """
        sizes = self._sizes if used is None else np.bincount(self.units, used)
        weights = ratio(np.sqrt(1 - 1 / np.count_nonzero(sizes)), 1 - sizes / sizes.sum())
        return floats(unit_sums(influence.T, self.units).T * weights)

    def linear_replicates(self, value: Array, influences: Array) -> Array:
        """Return a statistic's replicates to first order, from its units' influences."""
        return floats(value[..., None] + self._of_units(lambda counts: influences @ (counts - 1).T))

    def of_terms(self, terms: Terms, skew: float = 0) -> Estimate:
        """A statistic over every two rows, whose variance the jackknife overstates, if anything
        (Efron and Stein 1981).
        """
        variance = np.sum(unit_sums(terms.influence.T, self.units) ** 2, axis=0)
        times = 1 + np.nan_to_num(ratio(np.maximum(-terms.excess, 0), variance))
        found = self.of_influence(terms.centre, terms.influence, times=times, skew=skew)
        return found.reaching(terms.value)
