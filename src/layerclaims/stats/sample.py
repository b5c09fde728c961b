"""A sample of rows, or of groups of rows, and the bootstrap that belongs to it."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from layerclaims.errors import LayerclaimsError
from layerclaims.stats import resampling
from layerclaims.stats.arrays import Array, floats, ratio, unit_sums
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.intervals import Limits
from layerclaims.stats.origins import TAILS, Origin, Origins
from layerclaims.stats.pairwise import Terms

Statistic = Callable[[Array], Array]  # from weights (k, rows) to values (..., k)
_KEPT = 10_000_000  # counts, up to which those of the last few samples are not drawn again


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

    def origins(self, used: Array | None = None) -> Origins:
        """Of a statistic of all the rows, or of those that the mask `used` picks."""
        scheme, sizes = f"{self._key.hex()} {self.resamples} {self.seed}", self._sizes
        if used is not None:
            sizes = floats(np.bincount(self.units[used]))
        effective = float(sizes.sum() ** 2 / np.sum(sizes**2))  # Kish (1965)
        noun = self.noun if self.groups is None else "groups"
        units = int(np.count_nonzero(sizes))
        return frozenset([Origin(self.path, scheme, units, noun, effective, self.widened)])

    def pvalue(self, estimate: Estimate) -> Array:
        """The two-sided t test of zero, from an estimate's bootstrap error."""
        (origin,) = self.origins()
        freedom = max(origin.effective - 1, 1)
        t = ratio(estimate.value, estimate.se * np.sqrt((freedom + 1) / freedom))
        return floats(2 * special.stdtr(freedom, -np.abs(t)))

    def weights(self) -> Iterator[Array]:
        """How often each row occurs in each resample, in blocks of shape (resamples, rows)."""
        units, rng = len(self._sizes), np.random.default_rng(self.seed)
        if units * self.resamples <= _KEPT:
            found: Iterator[Array] = map(
                floats, _kept_counts(units, self.rows, self.resamples, self.seed)
            )
        else:
            found = resampling.blocks(units, resamples=self.resamples, rng=rng, width=self.rows)
        return found if self.groups is None else (each[:, self.groups] for each in found)

    def replicates(self, statistic: Statistic) -> Array:
        """A statistic in each resample, along the last axis."""
        found = np.concatenate([statistic(weights) for weights in self.weights()], axis=-1)
        # All samples start from one seed. Each has its own order, or separate ones would be tied.
        return floats(
            found[..., np.random.default_rng(list(self._key)).permutation(self.resamples)]
        )

    def estimate(
        self, statistic: Statistic, used: Array | None = None, limits: Limits = None
    ) -> Estimate:
        """A statistic of the rows, or of those that the mask `used` picks, with its interval."""

        def of_used(weights: Array) -> Array:
            return statistic(weights if used is None else weights[:, used])

        value = of_used(np.ones((1, self.rows)))[..., 0]
        return Estimate.from_percentiles(
            value, self.replicates(of_used), self.origins(used), limits
        )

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

    def variance(self, influence: Array) -> Array:
        """Of a statistic, from each row's influence along the last axis."""
        return floats(np.sum(unit_sums(influence.T, self.units) ** 2, axis=0).T)

    def linearised(self, centre: Array, influence: Array, variance: Array) -> Estimate:
        """A statistic that is resampled through each row's influence, and scaled to a variance."""
        scale = np.sqrt(ratio(variance, self.variance(influence)))
        scaled = influence * np.where(variance == 0, 0, scale)[..., None]
        return self.estimate(lambda weights: centre[..., None] + scaled @ (weights - 1).T)

    def _freedom(self, influence: Array) -> Array:
        """Satterthwaite's degrees of freedom: few, if a few units give most of the variance."""
        squares = unit_sums(influence.T, self.units).T ** 2
        return ratio(2 * (len(self._sizes) - 1) * squares.mean(axis=-1) ** 2, squares.var(axis=-1))

    def of_terms(self, terms: Terms) -> Estimate:
        """A statistic over every two rows, with its second-order variance counted once."""
        variance = np.maximum(self.variance(terms.influence) - terms.excess, terms.excess)
        (origin,) = self.origins()
        allowed = max(origin.effective - 1, 2)  # which the interval allows for by itself
        freedom = np.fmin(self._freedom(terms.influence), allowed)
        variance = (
            variance
            * (special.stdtrit(freedom, TAILS[1]) / special.stdtrit(allowed, TAILS[1])) ** 2
        )
        return self.linearised(terms.centre, terms.influence, variance).reaching(terms.value)
