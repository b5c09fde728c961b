"""Intervals and p-values for an entry that was picked by looking at the values.

The best of many entries was partly lucky, so its own interval lies too high. Every way of picking
one comes through this module: `max`, `min`, `allowing_for_search`, indexing by a chosen cell, and
an experiment's `simultaneous`, `largest` and `smallest`.

Throughout, `tries` is the number of entries that were searched.

The correction is Bonferroni's, unless the estimator has attached a sharper one for the whole grid.
An experiment attaches the studentised bootstrap of Westfall and Young (1993), from `stats.means`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from layerclaims.stats import intervals, skew
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate.fields import EstimateFields, EstimateT, by_entry, with_step
from layerclaims.stats.estimate.propagation import allows_for_skew
from layerclaims.stats.origins import TAILS, IntervalStep, bonferroni_factor, fewest_units


def with_simultaneous(estimate: EstimateT, compute: Callable[[], EstimateT]) -> EstimateT:
    """Return a copy of `estimate` whose correction for a search over all entries is `compute()`.

    `compute` is called only when needed. A slice of the copy, or any function of it, goes back to
    Bonferroni's rule.
    """
    attached = replace(estimate)
    object.__setattr__(attached, "_simultaneous", compute)
    return attached


def simultaneous(estimate: EstimateT) -> EstimateT:
    """Return intervals and p-values that hold for every entry at once."""
    if estimate._simultaneous is not None:
        return cast(EstimateT, estimate._simultaneous())
    tries = int(np.isfinite(estimate.value).sum())
    if tries < 2:
        return estimate
    wide = replace(bonferroni_interval(estimate, tries), draws=None)
    return bonferroni_pvalues(wide, tries)


def widened_for_search(estimate: EstimateFields, tries: int) -> EstimateFields:
    """Widen every entry's interval for a search among `tries` entries."""
    if estimate._simultaneous is not None and tries == np.size(estimate.value):
        return estimate._simultaneous()
    return bonferroni_interval(estimate, tries)


def ends_for_extreme(
    estimate: EstimateFields, wide: EstimateFields, *, highest: bool
) -> tuple[Array, Array]:
    """Return each entry's ends for a search for the highest, or lowest, of the entries.

    `wide` is the estimate after `widened_for_search`.

    The maximum of these lower ends and the maximum of these upper ends make an interval for the
    true maximum. Only the lower ends are widened, since luck can only have raised the winner.
    A search for the lowest entry is the mirror image.
    """
    if highest:
        return by_entry(wide, "low"), by_entry(estimate, "high")
    return by_entry(estimate, "low"), by_entry(wide, "high")


def bonferroni_pvalues(estimate: EstimateT, tries: int) -> EstimateT:
    """Multiply any p-values by the number of tests, up to 1."""
    if estimate.pvalue is None:
        return estimate
    smallest = estimate.smallest_pvalue
    if smallest is not None:
        smallest = np.minimum(smallest * tries, 1)
    pvalue = np.minimum(estimate.pvalue * tries, 1)
    return replace(estimate, pvalue=pvalue, smallest_pvalue=smallest)


def bonferroni_interval(estimate: EstimateT, tries: int) -> EstimateT:
    """Stretch each interval about its value, until it misses `tries` times less often."""
    if estimate.low is None or tries == 1:
        return estimate
    value = estimate.value
    factor = bonferroni_factor(estimate.origins, tries)
    ends = floats([value + factor * (end - value) for end in (estimate.low, estimate.high)])
    if estimate.se is not None and allows_for_skew(estimate.origins, estimate.limits):
        ends = intervals.extended_to(ends, _skewed_bonferroni_ends(estimate, tries))
    clipped_ends = intervals.clipped(ends, value, estimate.limits)
    low, high = np.where(_passes_its_limits(estimate), ends, clipped_ends)
    return with_step(replace(estimate, low=low, high=high), IntervalStep.BONFERRONI)


def _passes_its_limits(estimate: EstimateFields) -> Array:
    """Mark the ends for which a bootstrap shows that the statistic can go beyond its limit.

    The worst score of a correlation is taken to be 0, and yet a correlation can be negative. The
    result has the shape (2, *estimate.shape), for the lower and the upper limit.
    """
    if estimate.limits is None or any(origin.analytic for origin in estimate.origins):
        return np.zeros((2, *estimate.shape), bool)
    least, greatest = by_entry(estimate, "low"), by_entry(estimate, "high")
    if estimate.draws is not None:
        least = np.fmin(least, np.fmin.reduce(estimate.draws, axis=-1))
        greatest = np.fmax(greatest, np.fmax.reduce(estimate.draws, axis=-1))
    worst, best = estimate.limits
    rounding = 1e-9
    return np.array([least < worst - rounding, greatest > best + rounding])


def _skewed_bonferroni_ends(estimate: EstimateFields, tries: int) -> Array:
    """Return Bonferroni's ends for means, of the shape (2, *estimate.shape).

    Skew counts for more the further out an end lies, so stretching the interval is not enough. We
    recover the skew that each end allowed for, and compute that end again at the stricter level.
    """
    units = fewest_units(estimate.origins)
    se = by_entry(estimate, "se")
    distances = floats([estimate.value - estimate.low, estimate.high - estimate.value])
    skews = skew.implied_by(ratio(distances, se), units).reshape(2, -1)
    skews = skew.pooled(skews, se.ravel() > 0)
    reaches = skew.reach(skews, units, TAILS[0] / tries).reshape(2, *estimate.shape)
    return skew.ends_at(estimate.value, se, reaches)
