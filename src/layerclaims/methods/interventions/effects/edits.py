"""The results of edits: an ablation, a patch from a source, and a user's own conditions."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Self

from layerclaims._memo import read_only
from layerclaims._words import number
from layerclaims.errors import Defect
from layerclaims.methods.interventions.effects import scales
from layerclaims.methods.interventions.effects.base import EffectResult
from layerclaims.methods.interventions.effects.estimation import MeanEstimator
from layerclaims.stats import intervals
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate, search
from layerclaims.stats.estimate.fields import with_step


class EditResult(EffectResult):
    """The result of editing the model, as `ablate` does. Its `effect` is the mean change.

    It has `null` only if random heads or directions were drawn, and `direct` only if direct effects
    were asked for.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [{"text": f"The {noun}", "answer": " are"} for noun in ("keys", "dogs")]
    >>> result = lc.ablate(
    ...     "distilbert/distilgpt2", rows, heads=["4.3"], using="zero", draws=5, answer="answer"
    ... )
    >>> result.unedited.shape, result.null.shape
    ((2,), (5,))
    """

    @property
    def unedited(self) -> Array:
        """Each row's metric with no edit, of the shape (rows,)."""
        return floats(self._data.arrays["unedited"])

    @property
    def null(self) -> Array:
        """The mean change under each random direction or set of heads, as (*cells, draws)."""
        drawn_changes = self._data.drawn_changes
        if drawn_changes is None:
            raise self._missing_attribute("null")
        return drawn_changes[..., 1:]

    @functools.cached_property
    def direct(self) -> Self:
        """The same edits if they reached only the logits, with every later block left as it was."""
        self._require("direct")
        return type(self)(self._data.of_direct_effects())


class PatchResult(EditResult):
    """The result of putting states from the run on a source into the run on the text.

    In causal tracing, the corrupted run is `unedited` and the clean run is `source`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}", "plural": f"The {noun}s", "answer": " are"}
    ...     for noun in ("key", "dog")
    ... ]
    >>> result = lc.patch("distilbert/distilgpt2", rows, source="plural", answer="answer")
    >>> list(result.axes)
    ['block']
    >>> result.source.shape, result.gap.shape, result.restored.shape
    ((2,), (), (6,))
    """

    @property
    def source(self) -> Array:
        """Each row's metric on its source, of the shape (rows,)."""
        return floats(self._data.arrays["source"])

    @functools.cached_property
    def gap(self) -> Estimate:
        """The mean of `source` less `unedited`: the change that a perfect patch would make."""
        return self._reported(self._gap)

    @functools.cached_property
    def restored(self) -> Estimate:
        """`effect` as a share of `gap`, of the shape (*cells,).

        0 means that a patch changes nothing, and 1 that the model answers as it does for the
        source. It is a ratio of means, so a row's own gap may be zero. It is undefined unless the
        gap is clearly other than zero. Its note gives the gap and the metric of both runs.
        """
        if self._has_clear_gap():
            restored = self._effects.divided_by(self._gap)
            restored = self._reported(replace(restored, note=self._describe_gap()))
            over_grid = functools.partial(
                _simultaneous_shares, restored, self._effects, self._gap, self._gap_by_row
            )
            return search.with_simultaneous(restored, over_grid)
        reason = (
            f"the source's {self.quantity} is not clearly other than the text's: "
            f"{self._describe_gap()}"
        )
        defect = self.gap.defect or Defect(reason, "Corrupt what decides the answer, or add rows")
        undefined = Estimate.undefined(defect, self.effect.shape)
        return replace(undefined, axes=self.effect.axes)

    @functools.cached_property
    def simultaneous_restored(self) -> Estimate:
        """`restored`, with intervals that hold for all cells at once."""
        return self.restored.allowing_for_search()

    @property
    def _gap_by_row(self) -> Array:
        return floats(self.source - self.unedited)

    @functools.cached_property
    def _gap(self) -> Estimate:
        """`gap`, with the interval that a defect of the result would take away."""
        scale = scales.of_change(self._data).of_one_cell()
        return MeanEstimator(self._data.sample, self._gap_by_row, scale).estimate

    def _has_clear_gap(self) -> bool:
        gap = self._gap
        if gap.rounding is not None and abs(gap.value) <= gap.rounding:
            return False
        return bool(gap.low > 0 or gap.high < 0)

    def _describe_gap(self) -> str:
        return (
            f"the gap in {self.quantity} is {self.gap.brief}, from "
            f"{number(self.unedited.mean())} on the text to {number(self.source.mean())} on the "
            "source"
        )


def _simultaneous_shares(
    restored: Estimate, effects: MeanEstimator, gap: Estimate, gap_by_row: Array
) -> Estimate:
    """Widen the intervals of `restored` to hold for all cells at once, by Fieller's method."""
    if restored.defect or not restored.ndim:
        return restored
    ends = effects.simultaneous_ends_of_ratio(gap, gap_by_row)
    low, high = intervals.hull(ends, floats([restored.low, restored.high]))
    return with_step(replace(restored, low=low, high=high, draws=None), effects.simultaneous_step)


class InterventionResult(EditResult):
    """The result of `intervene`, whose one axis is the conditions, under the names you gave them.

    It has each mapping of states or gradients only if you asked for it. The mappings and their
    arrays are read-only, and their keys are the names that you gave the captured sites.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [{"text": f"The {noun}", "answer": " are"} for noun in ("keys", "dogs")]
    >>> conditions = {"halved": [lc.Edit("mlp", 3, lambda states: states / 2)]}
    >>> result = lc.intervene("distilbert/distilgpt2", rows, conditions, answer="answer")
    >>> result.axes
    {'condition': ['halved']}
    >>> result.by_row.shape, result["halved"].shape
    ((2, 1), ())
    """

    @property
    def states(self) -> Mapping[str, Array]:
        """The captured states under each condition, each of the shape (rows, conditions, width)."""
        return self._captured("states")

    @property
    def unedited_states(self) -> Mapping[str, Array]:
        """The captured states with no edit, each of the shape (rows, width)."""
        return self._captured("unedited_states")

    @property
    def gradients(self) -> Mapping[str, Array]:
        """The metric's gradients at the captured sites, each as (rows, conditions, width)."""
        return self._captured("gradients")

    @property
    def unedited_gradients(self) -> Mapping[str, Array]:
        """The metric's gradients with no edit, each of the shape (rows, width)."""
        return self._captured("unedited_gradients")

    def _captured(self, prefix: str) -> Mapping[str, Array]:
        self._require(prefix)
        arrays = self._data.arrays_under(prefix)
        return MappingProxyType({name: read_only(array) for name, array in arrays.items()})
