"""A metric for each row and cell of an experiment, and what those say together.

References
----------
Westfall and Young (1993), Resampling-based multiple testing, for the intervals over a grid. Cox
(1975), A note on data-splitting, for `top`. Phipson and Smyth (2010), for a rank among draws.
"""

import functools
import html
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.plots import charts, figures
from layerclaims.stats import resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Axes, Estimate
from layerclaims.stats.sample import Sample
from layerclaims.stats.tails import Alternative, rank_test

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


@dataclass(frozen=True, eq=False, repr=False)
class EffectResult:
    """What `score`, `lens`, `attention`, `patch`, `ablate` and `steer` give.

    Intervals resample the rows, or their groups. Arrays are in the table's order.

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

    def mean_of(self, values: ArrayLike, used: Array | None = None) -> Estimate:
        """The mean of any array by row, such as ``by_row > 0``, over the rows that are `used`.

        It is paired with this result's other estimates.
        """
        given = np.asarray(values)
        if given.shape[:1] != (self.sample.rows,):
            raise LayerclaimsError(
                f"Give an array whose first axis has the {self.sample.rows} rows."
            )
        own, mask = (
            floats(given).reshape(len(given), -1),
            np.ones(len(given), bool) if used is None else used,
        )
        if given.dtype == bool or (self.is_share and np.isin(own, (0, 1)).all()):
            mean = functools.partial(resampling.mean, own[mask].T)
            found = self.sample.estimate(mean, used, limits=(0, 1))
        else:
            centre = own[mask].mean(axis=0)
            found = self.sample.of_influence(centre, (own - centre).T * mask / mask.sum(), used)
        found = found[np.arange(own.shape[1]).reshape(given.shape[1:])[()]]
        if given.shape != self.arrays["by_row"].shape or not self.axes:
            return replace(found, labels=None)
        return replace(
            found, labels=tuple(map(str, next(iter(self.axes.values())))), axes=self.axes
        )

    @functools.cached_property
    def mean(self) -> Estimate:
        """The mean of `by_row`."""
        return self.mean_of(self.by_row)

    @functools.cached_property
    def effect(self) -> Estimate:
        """The mean of `change`.

        Its p-value is its signed rank among random heads or directions, if it has any. Otherwise
        it is that of a t-test of the one cell, where zero is a null hypothesis.
        """
        effect = self.mean_of(self.change)
        if "draws" not in self.arrays:
            if not self.zero_is_null:
                return effect
            return replace(effect, pvalue=self.sample.pvalue(effect, self.alternative))
        if not self.null.size:
            return effect
        draws = self._draws
        tolerance = 1e-9 + 1e-4 * np.abs(draws[..., 0])  # a draw may be the very same heads
        test = rank_test(draws, self.alternative, tolerance)
        return replace(resampling.with_test(effect, test), note=_describe_rank(draws))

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
        return self.mean_of(self.source - self.unedited)

    @functools.cached_property
    def restored(self) -> Estimate:
        """`effect` as a share of `gap`. It is a ratio of means, so a row's own gap may be zero."""
        if not (self.gap.low > 0 or self.gap.high < 0):
            reason = f"the source's {self.quantity} is not clearly other than the text's"
            defect = self.gap.defect or Defect(
                reason, "Corrupt what decides the answer, or add rows"
            )
            return replace(Estimate.undefined(defect, self.effect.shape), axes=self.effect.axes)
        return cast(Estimate, self.effect / self.gap)

    @functools.cached_property
    def direct(self) -> "EffectResult":
        """The same edits if they reached only the logits, with every later block left as it was."""
        self._array("direct/by_row", "direct effects. Ask for them, with direct set to true")
        own = {k.removeprefix("direct/"): v for k, v in self.arrays.items() if "direct/" in k}
        return replace(self, arrays={k: v for k, v in self.arrays.items() if "/" not in k} | own)

    @functools.cached_property
    def simultaneous(self) -> Estimate:
        """`effect`, with intervals and Bonferroni's p-values that hold for all cells at once."""
        effect = self.effect
        if effect.defect or not effect.ndim:
            return effect
        wide = resampling.simultaneous([effect[place] for place in np.ndindex(effect.shape)])
        low, high = floats([[each.low, each.high] for each in wide]).T.reshape(2, *effect.shape)
        pvalue = None if effect.pvalue is None else np.minimum(effect.pvalue * len(wide), 1)
        return replace(effect, low=low, high=high, pvalue=pvalue, draws=None)

    def _name(self, cell: int) -> str:
        places = map(int, np.unravel_index(cell, self.arrays["by_row"].shape[1:]))
        own = {name: labels[p] for (name, labels), p in zip(self.axes.items(), places, strict=True)}
        if list(own) == ["block", "head"]:
            return "{block}.{head}".format(**own)
        return ", ".join(f"{name} {label}" for name, label in own.items())

    def _extreme(self, sign: int) -> Estimate:
        effect, wide = self.effect, self.simultaneous
        if not effect.ndim:
            return effect
        best, pick = int(np.argmax(sign * effect.value)), np.max if sign > 0 else np.min
        lows, highs = (wide.low, effect.high) if sign > 0 else (effect.low, wide.high)
        note = f"at {'head ' * ('head' in self.axes and len(self.axes) == 2)}{self._name(best)}"
        found = wide[np.unravel_index(best, effect.shape)]
        note += f", of {effect.value.size:,} cells"
        return replace(found, low=pick(lows), high=pick(highs), draws=None, note=note)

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
        """The cells of highest `effect`, named as "9.6"; for a negative `count`, of lowest."""
        return [self._name(cell) for cell in self._best(self.change.mean(axis=0), count)]

    def top(self, count: int) -> Estimate:
        """The summed `effect` of half the groups' best `cells`, measured on the other half."""
        change, is_held = self.change.reshape(self.sample.rows, -1), self.sample.units % 2 == 0
        if is_held.all():
            return Estimate.undefined(Defect("the rows are all of one group", "Add groups"))
        chosen = self._best(change[~is_held].mean(axis=0), count)
        found = self.mean_of(change[:, chosen].sum(axis=1), is_held)
        return replace(found, note=f"of {'; '.join(map(self._name, chosen))}")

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
        return self.effect.to_frame().rename(columns={"value": "effect"})

    def plot(self) -> "Figure":
        """`effect` as a heat map or a curve; or one edit's among its random draws."""
        effect, axes = self.effect, dict(self.axes)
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
        defect = self.effect.defect
        lacks = "It has no interval, as {}. {}.".format(*defect.args) if defect else ""
        if not self.axes:
            return ". ".join(filter(None, [f"{said}: {self.effect.brief}", lacks]))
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
