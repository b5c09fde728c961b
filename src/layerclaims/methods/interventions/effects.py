"""A metric for each row and cell of an experiment, and what those say together.

References
----------
Cox (1975), A note on data-splitting, for `top`. `stats.means` has the intervals and their sources.
"""

import functools
import html
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._words import number
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.interventions import effect_scales
from layerclaims.methods.interventions.effect_scales import Scale
from layerclaims.plotting import charts, figures
from layerclaims.stats import intervals, labels, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.choices import ChosenCell, RowSet
from layerclaims.stats.estimate import Axes, Estimate
from layerclaims.stats.means import ContinuousMeans, CountedMeans, Means, simultaneous_ratios
from layerclaims.stats.origins import too_few
from layerclaims.stats.sample import Sample
from layerclaims.stats.tails import Alternative, pvalue_of_tails, rank_test

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_LISTED = 5  # cells, when a grid shows itself


def _describe_rank(draws: Array) -> str:
    """Say where an effect lies among random draws, of shape (..., 1 + draws) with it first."""
    count = draws.shape[-1] - 1
    if draws.ndim > 1:
        return f"ranked among {count:,} random draws"
    above, below = np.sum(draws[0] > draws[1:]), np.sum(draws[0] < draws[1:])
    if above >= below:
        return f"above {above:,} of {count:,} random draws"
    return f"below {below:,} of {count:,} random draws"


def _is_part_of(values: Array, whole: Array) -> bool:
    """Whether `values` is `whole`, or is one of its cells. Both have the rows on the first axis."""
    if values.ndim > 1:
        return np.array_equal(values, whole)
    columns = whole.reshape(len(whole), -1)
    return bool((columns == values[:, None]).all(axis=0).any())


@dataclass(frozen=True, eq=False, repr=False)
class EffectResult:
    """What `score`, `lens`, `attention`, `patch`, `ablate` and `steer` give.

    Intervals resample the rows, or their groups. Arrays are in the table's order. Indexing a result
    indexes its `effect`, so ``result["9.6"]`` is the effect of head 6 in block 9.

    Attributes
    ----------
    axes : The names of `by_row`'s further axes, with the labels of their entries.
    quantity : The metric, in words.
    metric : The metric's name, such as "logprob" or "kl"; "attention" for attention weights.
    alternative : The side on which the p-value of `effect` looks for an effect.
    zero_is_null : Whether an `effect` of zero is a null hypothesis worth testing. It is for a
        logit difference or a change in loss, but not for a loss itself or a KL divergence.
    """

    arrays: dict[str, Array]
    axes: Axes
    sample: Sample
    quantity: str
    method: str
    is_share: bool = False  # whether the metric lies from 0 to 1
    tokens: Sequence[str] = ()  # of the first row, to label a plot of positions
    call: Any = None  # what a notebook asked for, from which `register` writes a study
    metric: str = field(default="", kw_only=True)
    alternative: Alternative = field(default="two-sided", kw_only=True)
    zero_is_null: bool = field(default=True, kw_only=True)
    row_set: RowSet | None = field(default=None, kw_only=True)  # which `cells` remember
    circularity: Defect | None = field(default=None, kw_only=True)  # if these rows chose the edit

    @property
    def by_row(self) -> Array:
        """The metric for each row and cell, after any edit."""
        return floats(self.arrays["by_row"])

    def _array(self, name: str, lacks: str) -> Array:
        if name not in self.arrays:
            raise LayerclaimsError(f"This result of {self.method} has no {lacks}.")
        return floats(self.arrays[name])

    @property
    def unedited(self) -> Array:
        """Each row's metric with no edit."""
        return self._array("unedited", "edit, so read its `by_row`")

    @property
    def source(self) -> Array:
        """Each row's metric on its source."""
        return self._array("source", "source to restore")

    @property
    def change(self) -> Array:
        """`by_row` less `unedited`; or for a readout, `by_row`."""
        before = floats(self.arrays.get("unedited", 0)).reshape(-1, *[1] * len(self.axes))
        return floats(self.by_row - before)

    @functools.cached_property
    def _level_scale(self) -> Scale:
        """The scale of `by_row`, with a rounding error for each cell."""
        limits = effect_scales.level_limits(self.metric, self.quantity, is_share=self.is_share)
        by_row = self.by_row
        if self.is_share:
            return Scale(limits, effect_scales.is_mostly_whole(by_row))
        sizes = np.abs(by_row).mean(axis=0).ravel()
        return Scale(limits, rounding=effect_scales.rounding_error(self.metric, sizes))

    @functools.cached_property
    def _change_scale(self) -> Scale:
        if "unedited" not in self.arrays:
            return self._level_scale
        limits = effect_scales.change_limits(self.metric, self._level_scale.limits)
        return self._level_scale._replace(limits=limits)

    def _of_one_cell(self, scale: Scale) -> Scale:
        """Return a grid's scale for an array of another shape, with a typical rounding error."""
        if scale.rounding is None:
            return scale
        return scale._replace(rounding=float(np.median(scale.rounding)))

    def _scale_of(self, values: Array) -> Scale:
        """Infer the scale of an array that a user computed from this result's rows."""
        if values.dtype == bool:
            return Scale((0, 1), is_counted=True)
        if self.is_share:
            return self._scale_of_shares(values)
        if _is_part_of(values, self.change):
            return self._of_one_cell(self._change_scale)
        if _is_part_of(values, self.by_row):
            return self._of_one_cell(self._level_scale)
        if self.metric == "kl":  # whose rounding errors are all positive, and so add up
            return Scale(rounding=self._of_one_cell(self._level_scale).rounding)
        return Scale()

    def _scale_of_shares(self, values: Array) -> Scale:
        """Take an array of hits and misses for a contrast of either sign, unless it cannot be one.

        A run's own hits are also their difference from a run that has none.
        """
        runs = [
            self.arrays[name] for name in ("by_row", "unedited", "source") if name in self.arrays
        ]
        if all(run.any() for run in runs) and any(np.array_equal(values, run) for run in runs):
            return self._level_scale
        if not np.array_equal(values, np.round(values)):
            return Scale()
        largest = float(np.abs(values).max(initial=1))
        return Scale((-largest, largest), is_counted=True)

    def _means(self, values: Array, scale: Scale, used: Array | None = None) -> Means:
        columns = floats(values).reshape(len(values), -1)
        least, most = scale.limits
        if scale.is_counted and np.all((least <= columns) & (columns <= most)):
            return CountedMeans(self.sample, columns, scale.limits, used)
        return ContinuousMeans(self.sample, columns, used)

    def _estimate(
        self, means: Means, ends: Array, scale: Scale, shape: tuple[int, ...]
    ) -> Estimate:
        """Return means and their `ends` as an Estimate of this shape, without its replicates."""
        if scale.rounding is not None:
            ends = intervals.beyond_rounding(ends, means.value, scale.rounding)
        ends = intervals.clipped(ends, means.value, scale.limits)
        defect = self.circularity or too_few(means.origins)
        low, high = np.full_like(ends, np.nan) if defect else ends
        numbers = {"value": means.value, "low": low, "high": high, "se": means.se}
        if scale.rounding is not None:
            numbers["rounding"] = np.broadcast_to(scale.rounding, means.value.shape)
        fields: dict[str, Any] = {name: numbers[name].reshape(shape)[()] for name in numbers}
        if self.axes and shape == self._shape:
            first_axis = next(iter(self.axes.values()))
            fields |= {"axes": self.axes, "labels": tuple(map(str, first_axis))}
        limits = scale.limits if isinstance(means, CountedMeans) else None
        return Estimate(**fields, origins=means.origins, defect=defect, limits=limits)

    @property
    def _shape(self) -> tuple[int, ...]:
        """The shape of the grid."""
        return tuple(self.arrays["by_row"].shape[1:])

    def _mean(self, values: Array, scale: Scale, used: Array | None = None) -> Estimate:
        means, shape = self._means(values, scale, used), values.shape[1:]
        estimate = self._estimate(means, means.ends(), scale, shape)
        return replace(estimate, draws=means.replicates().reshape(*shape, -1))

    def mean_of(self, values: ArrayLike, used: Array | None = None) -> Estimate:
        """Estimate the mean of any array that has this result's rows along its first axis.

        Parameters
        ----------
        values : The array, such as ``result.by_row > 0``. The mean of booleans is a share of rows.
        used : A boolean mask of the shape (rows,), if only some rows are to count.

        Returns
        -------
        An Estimate that is paired with this result's others, so that they can be combined.
        """
        array = np.asarray(values)
        if array.shape[:1] != (self.sample.rows,):
            raise LayerclaimsError(
                f"Give an array whose first axis has the {self.sample.rows} rows."
            )
        return self._mean(array, self._scale_of(array), used)

    @functools.cached_property
    def mean(self) -> Estimate:
        """The mean of `by_row`."""
        return self._mean(self.by_row, self._level_scale)

    @functools.cached_property
    def _changes(self) -> Means:
        return self._means(self.change, self._change_scale)

    def _tested(self, effect: Estimate, pvalue: Array) -> Estimate:
        """Add a p-value to an effect. One that is no more than rounding error has p = 1."""
        pvalue = pvalue.reshape(effect.shape)
        if effect.rounding is not None:
            pvalue = np.where(np.abs(effect.value) <= effect.rounding, 1, pvalue)
        return replace(effect, pvalue=pvalue[()])

    @property
    def _tests_zero(self) -> bool:
        """Whether the p-value is a test of zero. It is not if zero is the most or the least."""
        least, most = self._change_scale.limits
        return "draws" not in self.arrays and self.zero_is_null and least < 0 < most

    def _pvalue(self, tails: Array) -> Array:
        if_positive, if_negative = tails
        return pvalue_of_tails(if_negative, if_positive, self.alternative)

    @functools.cached_property
    def _effect(self) -> Estimate:
        """`effect` without its replicates, which take much memory in a large grid."""
        changes = self._changes
        effect = self._estimate(changes, changes.ends(), self._change_scale, self._shape)
        if self.circularity:
            return effect
        if self._tests_zero:
            return self._tested(effect, self._pvalue(changes.tails()))
        if "draws" not in self.arrays or not self.null.size:
            return effect
        draws = self._draws
        # A draw may be the very same heads, and then differs from the effect only by rounding.
        rounding = 1e-9 if effect.rounding is None else effect.rounding
        test = rank_test(draws, self.alternative, rounding + 1e-4 * np.abs(draws[..., 0]))
        ranked = replace(resampling.with_test(effect, test), note=_describe_rank(draws))
        return self._tested(ranked, floats(test.pvalue))

    @functools.cached_property
    def effect(self) -> Estimate:
        """The mean of `change`.

        Its p-value is its signed rank among random heads or directions, if it has any. Otherwise
        it is that of a test of the one cell's mean, where zero is a null hypothesis.
        """
        return replace(self._effect, draws=self._changes.replicates().reshape(*self._shape, -1))

    def __getitem__(self, key: Any) -> Estimate:
        return self.effect[key]

    @property
    def _draws(self) -> Array:
        return floats(self._array("draws", "random heads or directions") - self.unedited.mean())

    @property
    def null(self) -> Array:
        """The mean change under each random set of heads, or each random direction."""
        return self._draws[..., 1:]

    @functools.cached_property
    def gap(self) -> Estimate:
        """The source's mean metric, less the text's."""
        return self._mean(self.source - self.unedited, self._of_one_cell(self._change_scale))

    def _describe_gap(self) -> str:
        return (
            f"the gap in {self.quantity} is {self.gap.brief}, from "
            f"{number(self.unedited.mean())} on the text to {number(self.source.mean())} on the "
            "source"
        )

    @functools.cached_property
    def restored(self) -> Estimate:
        """`effect` as a share of `gap`. It is a ratio of means, so a row's own gap may be zero.

        Its note gives the gap and the metric of both runs. It is undefined unless the gap's
        interval leaves out zero.
        """
        gap, effect = self.gap, self._effect
        if gap.low > 0 or gap.high < 0:
            return replace(cast(Estimate, self.effect / gap), note=self._describe_gap())
        reason = (
            f"the source's {self.quantity} is not clearly other than the text's: "
            f"{self._describe_gap()}"
        )
        defect = gap.defect or Defect(reason, "Corrupt what decides the answer, or add rows")
        undefined = Estimate.undefined(defect, effect.shape)
        return replace(undefined, labels=effect.labels, axes=effect.axes)

    @functools.cached_property
    def simultaneous_restored(self) -> Estimate:
        """`restored`, with intervals that hold for all cells at once."""
        restored = self.restored
        if restored.defect or not restored.ndim:
            return restored
        if isinstance(self._changes, CountedMeans):
            effect, gap = self.simultaneous, self.gap
            corners = [end / by for end in (effect.low, effect.high) for by in (gap.low, gap.high)]
            ends = floats([np.min(corners, axis=0), np.max(corners, axis=0)])
        else:
            gaps = self.source - self.unedited
            ends = simultaneous_ratios(self.sample, self._changes.values, gaps)
        own_ends = floats([restored.low, restored.high])
        low, high = intervals.hull(ends.reshape(own_ends.shape), own_ends)
        return replace(restored, low=low, high=high, draws=None)

    @functools.cached_property
    def direct(self) -> "EffectResult":
        """The same edits if they reached only the logits, with every later block left as it was."""
        self._array("direct/by_row", "direct effects. Ask for them, with direct set to true")
        own = {k.removeprefix("direct/"): v for k, v in self.arrays.items() if "direct/" in k}
        return replace(self, arrays={k: v for k, v in self.arrays.items() if "/" not in k} | own)

    @functools.cached_property
    def simultaneous(self) -> Estimate:
        """`effect`, with intervals and p-values that hold for all cells at once.

        Use it for a cell that was chosen by looking at these same rows. It has no replicates, so
        it can be scaled but not combined with another Estimate.
        """
        effect = self._effect
        if effect.defect or not effect.ndim:
            return self.effect
        ends, tails = self._changes.simultaneous()
        wide = self._estimate(self._changes, ends, self._change_scale, effect.shape)
        if self._tests_zero:
            return self._tested(wide, self._pvalue(tails))
        if effect.pvalue is None:
            return wide
        cells = effect.value.size  # each has its own rank, so the correction is Bonferroni's
        return replace(
            wide,
            pvalue=np.minimum(effect.pvalue * cells, 1),
            smallest_pvalue=np.minimum(effect.smallest_pvalue * cells, 1),
            note=effect.note,
        )

    def _name(self, cell: int) -> str:
        return labels.cell_name(self.axes, cell)

    def _extreme(self, sign: int) -> Estimate:
        """Return the highest effect for a `sign` of 1, and the lowest for -1."""
        effect = self._effect
        if not effect.ndim:
            return self.effect
        wide = self.simultaneous
        best = int(np.argmax(sign * effect.value))
        if sign > 0:
            low, high = np.max(wide.low), np.max(effect.high)
        else:
            low, high = np.min(effect.low), np.min(wide.high)
        name = self._name(best)
        if list(self.axes) == ["block", "head"]:
            name = f"head {name}"
        note = f"at {name}, of {effect.value.size:,} cells"
        cell = wide[np.unravel_index(best, effect.shape)]
        return replace(cell, low=low, high=high, draws=None, note=note)

    @property
    def largest(self) -> Estimate:
        """The highest `effect` of any cell, with an interval that allows for the search."""
        return self._extreme(1)

    @property
    def smallest(self) -> Estimate:
        """Likewise the lowest, which is the most negative."""
        return self._extreme(-1)

    def _best(self, means: Array, count: int) -> Array:
        if not 0 < abs(count) <= means.size or not self.axes:
            raise LayerclaimsError(f"The grid has {means.size:,} cells. Ask for 1 to that many.")
        return np.argsort(-np.sign(count) * means.ravel(), kind="stable")[: abs(count)]

    def cells(self, count: int) -> list[str]:
        """Name the cells of highest `effect`, as "9.6", or for a negative `count` of lowest.

        The names remember the rows that chose them. Used as `heads` on any of those rows or
        groups, they give an effect with no interval. Used as an index into this result, they give
        an interval that allows for the search.
        """
        names: list[str] = []
        for cell in self._best(self.change.mean(axis=0), count):
            name = ChosenCell(self._name(cell))
            name.origins = self._changes.origins
            name.rows = self.row_set
            names.append(name)
        return names

    def top(self, count: int) -> Estimate:
        """The summed `effect` of half the groups' best `cells`, measured on the other half."""
        change, is_held = self.change.reshape(self.sample.rows, -1), self.sample.units % 2 == 0
        if is_held.all():
            return Estimate.undefined(Defect("the rows are all of one group", "Add groups"))
        chosen = self._best(change[~is_held].mean(axis=0), count)
        scale = self._of_one_cell(self._change_scale)
        least, most = scale.limits
        scale = scale._replace(limits=(len(chosen) * least, len(chosen) * most))
        total = self._mean(change[:, chosen].sum(axis=1), scale, is_held)
        return replace(total, note=f"of {'; '.join(map(self._name, chosen))}")

    @property
    def label(self) -> str:
        """What `effect` is of."""
        is_change = "unedited" in self.arrays and "KL" not in self.quantity
        return (
            f"Change in {self.quantity}"
            if is_change
            else self.quantity[0].upper() + self.quantity[1:]
        )

    def to_frame(self) -> "DataFrame":
        """A row for each cell, with its `effect`, its 95% interval and its p-value."""
        return self._effect.to_frame().rename(columns={"value": "effect"})

    def plot(self) -> "Figure":
        """`effect` as a heat map or a curve; or one edit's among its random draws."""
        effect, axes = self._effect, dict(self.axes)
        if "draws" in self.arrays and not axes:
            return figures.histogram(self.null, self.label, "random", {"chosen": float(effect)})
        if not axes:
            return figures.histogram(self.change, self.label, "rows", {"mean": float(effect)})
        if self.tokens and "position" in axes:
            axes["position"] = [f"{n} {token.strip()}" for n, token in enumerate(self.tokens)]
        if len(axes) == 1:
            return figures.profiles({"": replace(effect, axes=axes)}, self.label)
        return figures.heatmaps({"": replace(effect, axes=axes)}, self.label)

    def __repr__(self) -> str:
        said = f"{self.label} ({self.method}), over {self.sample.rows:,} rows"
        defect = self._effect.defect
        lacks = "It has no interval, as {}. {}.".format(*defect.args) if defect else ""
        if not self.axes:
            return ". ".join(filter(None, [f"{said}: {self._effect.brief}", lacks]))
        wide, shape = self.simultaneous, " × ".join(f"{len(v)} {k}s" for k, v in self.axes.items())
        cells = self._best(np.abs(wide.value), min(_LISTED, wide.value.size))
        lines = (f"  {self._name(c)}: {wide[np.unravel_index(c, wide.shape)].brief}" for c in cells)
        held = "" if defect else ", with 95% intervals that hold over the grid"
        head = f"{said} and {shape}. The strongest{held}:"
        return "\n".join(filter(None, [head, *lines, lacks]))

    def _repr_html_(self) -> str:
        with charts.style():
            drawn = charts.svg(self.plot())
        return f"{drawn[drawn.find('<svg') :]}<pre>{html.escape(repr(self))}</pre>"
