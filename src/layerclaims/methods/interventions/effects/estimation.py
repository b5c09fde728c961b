"""Turn an array with a row for each prompt into an Estimate of each cell's mean.

`stats.means` has the intervals and their sources. This module adds what is particular to a model's
outputs: the metric's limits, its rounding error, and the rank of an edit among random ones.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from layerclaims.errors import Defect
from layerclaims.methods.interventions.effects.scales import Scale
from layerclaims.stats import intervals, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate, search
from layerclaims.stats.estimate.fields import with_step
from layerclaims.stats.labels import Axes
from layerclaims.stats.means import ContinuousMeans, CountedMeans, Means, simultaneous_ratios
from layerclaims.stats.origins import IntervalStep, too_few
from layerclaims.stats.pvalues import Alternative, pvalue_of_tails, rank_test
from layerclaims.stats.replicates import blocks_of_cells, replicates_on_demand
from layerclaims.stats.sample import Sample


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """What the p-value of each cell's mean tests.

    Attributes
    ----------
    alternative : The side on which the test looks for an effect.
    tests_zero : Whether to test the mean against zero.
    draws : The means to rank, with the real edit's first, of the shape (*cells, 1 + draws).
    """

    alternative: Alternative
    tests_zero: bool
    draws: Array | None


class MeanEstimator:
    """Estimate the mean over the rows of each cell of `values`, of the shape (rows, *cells).

    `axes` labels the cells, and `used` is a mask of the rows that count. Without a `hypothesis`,
    the estimates have no p-value.
    """

    def __init__(
        self,
        sample: Sample,
        values: Array,
        scale: Scale,
        *,
        axes: Axes | None = None,
        used: Array | None = None,
        hypothesis: Hypothesis | None = None,
    ) -> None:
        self._sample = sample
        self._shape = values.shape[1:]
        self._scale = scale
        self._axes = axes
        self._hypothesis = hypothesis
        columns = floats(values).reshape(len(values), -1)
        least, most = scale.limits
        self._means: Means
        if scale.is_counted and np.all((least <= columns) & (columns <= most)):
            self._means = CountedMeans(sample, columns, scale.limits, used)
        else:
            self._means = ContinuousMeans(sample, columns, used)

    @functools.cached_property
    def estimate(self) -> Estimate:
        """Each cell's mean, with its own interval and p-value, and with its replicates."""
        cells = np.arange(len(self._means.value)).reshape(self._shape)
        replicates = replicates_on_demand(self._means.replicates, cells, self._sample.resamples)
        estimate = replace(self._with_interval(self._means.ends()), draws=replicates)
        hypothesis = self._hypothesis
        if hypothesis is None:
            return estimate
        if hypothesis.draws is not None:
            return _ranked(estimate, hypothesis.draws, hypothesis.alternative)
        if hypothesis.tests_zero:
            return _tested_against_zero(estimate, self._means.tails(), hypothesis.alternative)
        return estimate

    @property
    def simultaneous_step(self) -> IntervalStep:
        """How intervals are widened to hold for all cells at once."""
        if isinstance(self._means, ContinuousMeans):
            return IntervalStep.WHOLE_GRID
        return IntervalStep.BONFERRONI

    def simultaneous(self) -> Estimate:
        """Return each cell's mean, with intervals and p-values that hold for all cells at once."""
        return self._simultaneous

    @functools.cached_property
    def _simultaneous(self) -> Estimate:
        separate = self.estimate
        cells = np.size(separate.value)
        if separate.defect or not separate.ndim or not cells:
            return separate
        ends, tails = self._means.simultaneous()
        wide = with_step(self._with_interval(ends), self.simultaneous_step)
        if self._hypothesis is None or separate.pvalue is None:
            return wide
        if self._hypothesis.draws is None:
            return _tested_against_zero(wide, tails, self._hypothesis.alternative)
        # Each cell has its own rank, so the correction is Bonferroni's.
        ranked = replace(resampling.with_test(wide, separate), note=separate.note)
        return search.bonferroni_pvalues(ranked, cells)

    def divided_by(self, divisor: Estimate) -> Estimate:
        """Return ``estimate / divisor`` for a divisor of one number, a block of cells at a time."""
        estimate, resamples = self.estimate, self._sample.resamples
        if isinstance(estimate.draws, np.ndarray):
            return cast(Estimate, estimate / divisor)
        cells = np.arange(np.size(estimate.value))
        numbers = {name: np.empty(len(cells)) for name in ("value", "low", "high", "se")}
        if estimate.rounding is not None:
            numbers["rounding"] = np.empty(len(cells))
        for block in blocks_of_cells(len(cells), resamples):
            ratios = estimate[np.unravel_index(cells[block], self._shape)] / divisor
            for name, array in numbers.items():
                array[block] = getattr(ratios, name)
        fields: dict[str, Any] = {name: numbers[name].reshape(self._shape)[()] for name in numbers}
        compute = functools.partial(_replicates_of_ratio, self._means, divisor.draws)
        replicates = replicates_on_demand(compute, cells.reshape(self._shape), resamples)
        # The last block supplies what all the blocks share, such as their origins.
        return replace(cast(Estimate, ratios), **fields, draws=replicates, axes=estimate.axes)

    def simultaneous_ends_of_ratio(self, divisor: Estimate, divisor_by_row: Array) -> Array:
        """Return ends for `divided_by` that hold for all the cells, of the shape (2, *cells)."""
        if isinstance(self._means, ContinuousMeans):
            ends = simultaneous_ratios(self._sample, self._means.values, divisor_by_row)
            return ends.reshape(2, *self._shape)
        corners = []
        for end in (self._simultaneous.low, self._simultaneous.high):
            corners += [end / divisor.low, end / divisor.high]
        return floats([np.min(corners, axis=0), np.max(corners, axis=0)])

    def _with_interval(self, ends: Array) -> Estimate:
        """Return the means with these ends, of the shape (2, cells), and with no replicates."""
        means, scale = self._means, self._scale
        ends = intervals.clipped(
            _beyond_errors(ends, means.value, scale), means.value, scale.limits
        )
        defect = too_few(means.origins)
        low, high = np.full_like(ends, np.nan) if defect else ends
        numbers = {"value": means.value, "low": low, "high": high, "se": means.se}
        if scale.rounding is not None:
            numbers["rounding"] = np.broadcast_to(scale.rounding, means.value.shape)
        fields: dict[str, Any] = {name: numbers[name].reshape(self._shape)[()] for name in numbers}
        if isinstance(means, CountedMeans):
            fields["limits"] = scale.limits
        return Estimate(**fields, axes=self._axes or None, origins=means.origins, defect=defect)


def share_of_rows(
    sample: Sample,
    is_hit: Array,
    is_doubtful: Array,
    scale: Scale,
    *,
    axes: Axes | None = None,
    used: Array | None = None,
) -> Estimate:
    """Estimate the share of rows that are hits, when rounding may have decided some of the rows.

    Both masks have the shape (rows, *cells). The interval's lower end counts every doubtful row as
    a miss, and its upper end counts every doubtful row as a hit.
    """
    share = MeanEstimator(sample, is_hit, scale, axes=axes, used=used).estimate
    if not is_doubtful.any():
        return share
    fewest = MeanEstimator(sample, is_hit & ~is_doubtful, scale, used=used).estimate
    most = MeanEstimator(sample, is_hit | is_doubtful, scale, used=used).estimate
    return replace(
        share, low=np.minimum(share.low, fewest.low), high=np.maximum(share.high, most.high)
    )


def without_inference(estimate: Estimate, defect: Defect | None) -> Estimate:
    """If there is a defect, keep the values and drop all from which a verdict could follow.

    The replicates go too, or arithmetic on the Estimate would give it a new interval.
    """
    if defect is None:
        return estimate
    unknown = np.full(estimate.shape, np.nan)[()]
    return replace(
        estimate,
        low=unknown,
        high=unknown,
        se=unknown,
        pvalue=None,
        smallest_pvalue=None,
        draws=None,
        defect=defect,
    )


def _beyond_errors(ends: Array, means: Array, scale: Scale) -> Array:
    """Extend intervals, of the shape (2, cells), to the arithmetic's error on both sides."""
    if scale.rounding is None:
        return ends
    extended = intervals.beyond_rounding(ends, means, scale.rounding)
    if scale.precision_error is None:
        return extended
    # An interval of no width is otherwise left alone. But half precision moves in steps so coarse
    # that every row can show the same false effect.
    is_below_error = (means != 0) & (np.abs(means) <= scale.rounding)
    error_band = floats([means - scale.rounding, means + scale.rounding])
    return np.where(is_below_error, intervals.hull(extended, error_band), extended)


def _replicates_of_ratio(means: Means, divisor_replicates: Array, cells: Array) -> Array:
    return floats(means.replicates(cells) / divisor_replicates)


def _with_pvalue(estimate: Estimate, pvalue: Array) -> Estimate:
    """Add a p-value to each cell. A cell that is no more than rounding error has p = 1."""
    pvalue = pvalue.reshape(estimate.shape)
    if estimate.rounding is not None:
        pvalue = np.where(np.abs(estimate.value) <= estimate.rounding, 1, pvalue)
    return replace(estimate, pvalue=pvalue[()])


def _tested_against_zero(estimate: Estimate, tails: Array, alternative: Alternative) -> Estimate:
    if_positive, if_negative = tails
    return _with_pvalue(estimate, pvalue_of_tails(if_negative, if_positive, alternative))


def _ranked(estimate: Estimate, draws: Array, alternative: Alternative) -> Estimate:
    """Test each cell by its rank among `draws`, of the shape (*cells, 1 + draws)."""
    # A draw may be the very same heads, and then differs from the effect only by rounding.
    rounding = 1e-9 if estimate.rounding is None else estimate.rounding
    test = rank_test(draws, alternative, rounding + 1e-4 * np.abs(draws[..., 0]))
    ranked = replace(resampling.with_test(estimate, test), note=_describe_rank(draws))
    return _with_pvalue(ranked, floats(test.pvalue))


def _describe_rank(draws: Array) -> str:
    """Say where an effect lies among random draws, of shape (..., 1 + draws) with it first."""
    count = draws.shape[-1] - 1
    if draws.ndim > 1:
        return f"ranked among {count:,} random draws"
    above, below = np.sum(draws[0] > draws[1:]), np.sum(draws[0] < draws[1:])
    if above >= below:
        return f"above {above:,} of {count:,} random draws"
    return f"below {below:,} of {count:,} random draws"
