"""The result of a readout, which is also the base class of every intervention's result."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from layerclaims.datasets.frames import TableLike
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.interventions.effects import display, scales
from layerclaims.methods.interventions.effects.data import EffectData
from layerclaims.methods.interventions.effects.estimation import (
    Hypothesis,
    MeanEstimator,
    share_of_rows,
    without_inference,
)
from layerclaims.methods.interventions.effects.missing import missing_attributes
from layerclaims.methods.optional_attributes import HasOptionalAttributes, MissingAttribute
from layerclaims.methods.texts.drafts import ALREADY_IN_A_STUDY, Cell, Draft
from layerclaims.plotting.overview import Overview
from layerclaims.stats import labels
from layerclaims.stats.arrays import Array
from layerclaims.stats.choices import ChosenCell
from layerclaims.stats.estimate import Estimate, search
from layerclaims.stats.labels import Axes
from layerclaims.stats.pvalues import Alternative

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class EffectResult(HasOptionalAttributes):
    """A metric for each row of a table and each cell of a grid, with estimates of its means.

    `score`, `lens` and `attention` return this class. An edit returns a subclass with more
    attributes: `EditResult`, `PatchResult`, `SteeringResult` or `InterventionResult`. A result has
    only the attributes that its experiment gives, so `hasattr` and `dir` tell you which those are.

    A cell is one entry of the grid, such as one layer or one head. In the shapes below, ``*cells``
    stands for the lengths of `axes`. Arrays are in the table's order, and intervals resample the
    rows or their groups. Indexing a result indexes its `effect`, so ``result["9.6"]`` is the effect
    of head 6 in block 9.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [{"text": f"The {noun}", "answer": " are"} for noun in ("keys", "dogs")]
    >>> result = lc.lens("distilbert/distilgpt2", rows, answer="answer")
    >>> result.axes
    {'layer': [0, 1, 2, 3, 4, 5, 6]}
    >>> result.by_row.shape, result.effect.shape
    ((2, 7), (7,))
    >>> hasattr(result, "unedited")
    False
    """

    def __init__(self, data: EffectData) -> None:
        self._data = data

    # What the experiment was

    @property
    def axes(self) -> Axes:
        """The name of each axis that `by_row` has after its rows, with its entries' labels."""
        return self._data.axes

    @property
    def method(self) -> str:
        """The name of the method that gave this result, such as "patch"."""
        return self._data.method

    @property
    def metric(self) -> str:
        """The metric's name, such as "logprob"; "custom" for your function; or "attention"."""
        return self._data.metric

    @property
    def quantity(self) -> str:
        """The metric in words, such as "logit difference"."""
        return self._data.quantity

    @property
    def label(self) -> str:
        """What `effect` measures, in words, such as "Change in logit difference"."""
        return display.effect_label(self._data)

    @property
    def alternative(self) -> Alternative:
        """The side on which p-values look for an effect: "two-sided", "greater" or "less"."""
        return self._data.alternative

    @property
    def zero_is_null(self) -> bool:
        """Whether an `effect` of zero is a null hypothesis worth testing.

        It is for a logit difference or a change in loss, but not for a loss or a KL divergence.
        """
        return self._data.zero_is_null

    @property
    def spec(self) -> BaseModel | None:
        """The validated description of the experiment, with every option that it ran with."""
        return self._data.spec

    @property
    def precision_error(self) -> float:
        """The rounding error of a model in half precision, or of one that amplifies rounding.

        It is the measured root-mean-square difference between one row's `change` and the same in
        float32 arithmetic. Every interval reaches at least this far on each side of its value, and
        an effect below it has p = 1.
        """
        if self._data.precision_error is None:
            raise self._missing_attribute("precision_error")
        return self._data.precision_error

    # The rows

    @property
    def by_row(self) -> Array:
        """The metric after any edit, of the shape (rows, *cells)."""
        return self._data.by_row

    @property
    def change(self) -> Array:
        """`by_row` less `unedited`, of the shape (rows, *cells). For a readout it is `by_row`."""
        return self._data.change

    # Means over the rows

    @functools.cached_property
    def mean(self) -> Estimate:
        """The mean of `by_row`, of the shape (*cells,). It has no p-value."""
        data = self._data
        estimator = MeanEstimator(data.sample, data.by_row, scales.of_metric(data), axes=data.axes)
        return self._reported(estimator.estimate)

    @functools.cached_property
    def effect(self) -> Estimate:
        """The mean of `change`, of the shape (*cells,).

        If the experiment drew random heads or directions, the p-value is the effect's signed rank
        among them. Otherwise it tests each cell's mean against zero, where `zero_is_null`.
        """
        if self._data.defect:
            return self._reported(self._effects.estimate)
        return search.with_simultaneous(self._effects.estimate, self._effects.simultaneous)

    def __getitem__(self, key: object) -> Estimate:
        """Return ``effect[key]``. A string is a label, and an integer is a position."""
        return self.effect[key]

    @functools.cached_property
    def simultaneous(self) -> Estimate:
        """`effect`, with intervals and p-values that hold for all cells at once.

        Use it for a cell that was chosen by looking at these same rows. It has no replicates, so
        it can be scaled but not combined with another Estimate.
        """
        if self._data.defect:
            return self.effect
        return self.effect.allowing_for_search()

    def mean_of(self, values: ArrayLike, used: ArrayLike | None = None) -> Estimate:
        """Estimate the mean of any array that has this result's rows along its first axis.

        In half precision, numbers are taken to be in the metric's units and to have its
        `precision_error`. To change the units, scale the Estimate and not the array.

        Parameters
        ----------
        values : array_like of shape (rows, ...)
            The values to average, such as ``result.by_row > 0``. The mean of booleans is a share
            of the rows.
        used : array_like of bool, of shape (rows,), optional
            The rows that count. By default all do.

        Returns
        -------
        Estimate of shape (...)
            The means. They are paired with this result's other Estimates, so you can combine them.
        """
        data = self._data
        array = np.array(values)  # a copy, since the replicates may be computed later
        if array.shape[:1] != (data.sample.rows,):
            raise LayerclaimsError(
                f"`values` has the shape {array.shape}. Give an array whose first axis has the "
                f"{data.sample.rows} rows."
            )
        mask = None if used is None else self._row_mask(used)
        axes = data.axes if array.shape[1:] == data.shape else None
        scale = scales.inferred(data, array)
        if array.dtype == bool:
            is_doubtful = scales.rows_of_doubtful_sign(data, array)
            estimate = share_of_rows(data.sample, array, is_doubtful, scale, axes=axes, used=mask)
        else:
            estimate = MeanEstimator(data.sample, array, scale, axes=axes, used=mask).estimate
        return self._reported(estimate)

    # Searching the grid

    @property
    def largest(self) -> Estimate:
        """The highest `effect` of any cell, with an interval that allows for the search."""
        return self._extreme(highest=True)

    @property
    def smallest(self) -> Estimate:
        """The lowest `effect` of any cell, with an interval that allows for the search."""
        return self._extreme(highest=False)

    def cells(self, count: int) -> list[str]:
        """Name the cells of highest or lowest `effect`.

        The names remember the rows that chose them. Used as `heads` on any of those rows or
        groups, they give an effect with no interval. Used as an index into this result, they give
        an interval that allows for the search.

        Parameters
        ----------
        count : int
            How many cells to name: the highest if it is positive, and the lowest if negative.

        Returns
        -------
        list of str
            Names such as "9.6" or "block 3, position 2", with the most extreme cell first.
        """
        names: list[str] = []
        for cell in self._best_cells(self.change.mean(axis=0), count):
            name = ChosenCell(labels.cell_name(self.axes, cell))
            name.origins = self.effect.origins
            name.rows = self._data.row_set
            names.append(name)
        return names

    def top(self, count: int) -> Estimate:
        """Choose the best cells on half of the groups, and sum their `effect` on the other half.

        Parameters
        ----------
        count : int
            How many cells to choose: the highest if it is positive, and the lowest if negative.

        Returns
        -------
        Estimate
            One number, which the choice does not bias. Its note names the cells.

        References
        ----------
        Cox (1975), A note on data-splitting for the evaluation of significance levels.
        """
        sample = self._data.sample
        is_held_out = sample.units % 2 == 0
        if is_held_out.all():
            return Estimate.undefined(Defect("the rows are all of one group", "Add groups"))
        change = self.change.reshape(sample.rows, -1)
        chosen = self._best_cells(change[~is_held_out].mean(axis=0), count)
        scale = scales.of_change(self._data).of_sum(len(chosen))
        total = MeanEstimator(sample, change[:, chosen].sum(axis=1), scale, used=is_held_out)
        names = "; ".join(labels.cell_name(self.axes, cell) for cell in chosen)
        return replace(self._reported(total.estimate), note=f"of {names}")

    # Showing the result

    def to_frame(self) -> "DataFrame":
        """Tabulate `effect`.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, indexed by `axes`. The columns are `effect`, the ends `low` and
            `high` of its 95% interval, its standard error `se`, and its `pvalue` if it has one.
        """
        return self.effect.to_frame().rename(columns={"value": "effect"})

    def plot(self) -> "Figure":
        """Plot `effect`.

        Returns
        -------
        matplotlib.figure.Figure
            A heat map for several axes, a curve for one axis of numbers, and points with their
            intervals for conditions or named places. With no axes it is a histogram of the random
            draws, or else of the rows.
        """
        return display.plot(self._data, self.effect)

    def __repr__(self) -> str:
        return display.summary(self._data, self.simultaneous)

    def _repr_html_(self) -> str:
        has_cells = np.size(self.effect.value) > 0
        return display.as_html(repr(self), self.plot() if has_cells else None)

    def _overview(self) -> Overview:
        """Say what the report shows of this result."""
        return display.overview(self._data, self.effect, self.simultaneous)

    # Attributes that only some results have

    def _draft(
        self, name: str, metric: str | None, cell: Cell | None, rows: TableLike | None, root: Path
    ) -> Draft:
        """Draft a study of this result, for `register`."""
        if self._data.call is None:
            raise LayerclaimsError(ALREADY_IN_A_STUDY)
        draft: Draft = self._data.call.draft_of_effects(self, name, metric, cell, rows, root)
        return draft

    def __getattr__(self, name: str) -> Any:
        """Explain why this result lacks an attribute. Python calls this when a lookup fails."""
        if not name.startswith("_") and name in self._reasons_for_missing():
            raise self._missing_attribute(name)
        return object.__getattribute__(self, name)

    def _reasons_for_missing(self) -> dict[str, str]:
        return missing_attributes(self._data)

    def _missing_attribute(self, name: str) -> MissingAttribute:
        reason = self._reasons_for_missing()[name]
        return MissingAttribute(f"This result of {self.method} has no `{name}`. {reason}.")

    # Helpers

    def _reported(self, estimate: Estimate) -> Estimate:
        """Apply the result's defect. Every Estimate that a user gets must pass through here."""
        return without_inference(estimate, self._data.defect)

    @functools.cached_property
    def _hypothesis(self) -> Hypothesis | None:
        """What the p-value of `effect` tests. Zero is no null if no effect can lie beyond it."""
        data = self._data
        if data.defect:
            return None
        least, most = scales.of_change(data).limits
        tests_zero = data.draw_count is None and data.zero_is_null and least < 0 < most
        return Hypothesis(data.alternative, tests_zero, data.drawn_changes)

    @functools.cached_property
    def _effects(self) -> MeanEstimator:
        data = self._data
        scale = scales.of_change(data)
        return MeanEstimator(
            data.sample, data.change, scale, axes=data.axes, hypothesis=self._hypothesis
        )

    def _row_mask(self, used: ArrayLike) -> Array:
        mask, rows = np.array(used), self._data.sample.rows
        if mask.dtype != bool or mask.shape != (rows,):
            raise LayerclaimsError(
                f"`used` must hold True or False for each of the {rows} rows, but it has the "
                f"shape {mask.shape} and the type {mask.dtype}."
            )
        return mask

    def _best_cells(self, means: Array, count: int) -> Array:
        """Return the places in the flattened grid of the highest means, or of the lowest."""
        if not self.axes or not means.size:
            raise LayerclaimsError(f"This result of {self.method} has no cells to choose among.")
        if not 0 < abs(count) <= means.size:
            raise LayerclaimsError(f"The grid has {means.size:,} cells. Ask for 1 to that many.")
        return np.argsort(-np.sign(count) * means.ravel(), kind="stable")[: abs(count)]

    def _extreme(self, *, highest: bool) -> Estimate:
        """Return the highest or the lowest effect, with the interval of `effect.max()` or `min()`.

        Unlike those, it has the cell's name and p-value, and computes no replicates of the grid.
        """
        effect = self.effect
        if not effect.ndim:
            return effect
        (best,) = self._best_cells(effect.value, 1 if highest else -1)
        wide = search.widened_for_search(effect, effect.value.size)
        lows, highs = search.ends_for_extreme(effect, wide, highest=highest)
        pick = np.max if highest else np.min
        name = labels.cell_name(self.axes, best)
        if list(self.axes) == ["block", "head"]:
            name = f"head {name}"
        note = f"at {name}, of {effect.value.size:,} cells"
        cell = self.simultaneous[np.unravel_index(best, effect.shape)]
        return replace(cell, low=pick(lows), high=pick(highs), draws=None, note=note)
