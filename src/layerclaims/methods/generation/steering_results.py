"""The result of `generate` under the conditions that `steering_conditions` builds."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from layerclaims.methods.generation import figures
from layerclaims.methods.generation.results import GenerationResult
from layerclaims.methods.generation.spec import RANDOM_SCORES, UNEDITED, ReplySpec
from layerclaims.methods.interventions.effects import EditResult, SteeringResult
from layerclaims.methods.interventions.plans import Arrays, ResultContext
from layerclaims.plotting.overview import NullComparison, Overview
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

ASKED = "asked"  # the name of the condition that adds an instruction, and edits nothing


def scale_name(scale: float) -> str:
    """Name the condition of one scale, as in "+1" or "-0.5"."""
    return f"{scale:+g}"


class SteeredRepliesResult(GenerationResult):
    """The replies under a steering vector, with all that shows whether the vector works.

    The conditions are named for their scales, as "-1" and "+2" are, and the one with the
    instruction is "asked". Printing the result gives a table of these measures:

    - Does the effect grow with the dose? Read `effect` and `slope`.
    - Is this direction special? Read `against_random`.
    - Is it reliable? Read `wrong_way`.
    - What does it cost? Read `loss_change`, `repetition_change` and `kl`.
    - Is it better than asking? Read `over_asking`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("steered-sentiment").model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> result = lc.texts.generation(model, "small")
    >>> result.axes["condition"][-1], result.slope.shape
    ('asked', ())
    """

    _OVERALL: ClassVar[dict[str, str]] = {
        "slope": "the mean change in {} for each unit of scale",
        "against_random": "the mean change in {} at the largest scale, among random directions",
        "over_asking": "the mean {} at the largest scale, less that with the instruction",
    }

    def __init__(
        self, spec: ReplySpec, arrays: Arrays, context: ResultContext, scales: Sequence[float]
    ) -> None:
        super().__init__(spec, arrays, context)
        self._scales = floats(scales)
        self._largest = int(self._scales.argmax())  # the index of the largest scale's condition

    @functools.cached_property
    def slope(self) -> Estimate:
        """The mean over the rows of the least-squares slope of the score against the scale.

        The unedited reply counts as the scale 0.
        """
        by_scale = self.by_row[:, : len(self._scales)]
        arrays = {UNEDITED: self.unedited, "by_row": by_scale, "scales": self._scales}
        axes = {"scale": self._scales.tolist()}
        return SteeringResult(replace(self._data, arrays=arrays, axes=axes)).slope

    def _largest_scale_against(self, baseline: Array, **arrays: Array) -> EditResult:
        """Compare the scores at the largest scale with other scores, of the shape (rows,)."""
        arrays |= {UNEDITED: baseline, "by_row": self.by_row[:, self._largest]}
        return EditResult(replace(self._data, arrays=arrays, axes={}))

    @functools.cached_property
    def _ranked(self) -> EditResult:
        scores = np.column_stack([self.by_row[:, self._largest], self._arrays[RANDOM_SCORES]])
        return self._largest_scale_against(self.unedited, draws=scores.mean(axis=0))

    @property
    def against_random(self) -> Estimate:
        """The `effect` at the largest scale, whose p-value is its rank among random directions."""
        self._require("against_random")
        return self._ranked.effect

    @property
    def null(self) -> Array:
        """The mean change in the score under each random direction, of the shape (draws,)."""
        self._require("null")
        return self._ranked.null

    @functools.cached_property
    def over_asking(self) -> Estimate:
        """The mean score at the largest scale, less the mean score with the instruction.

        If the score is meant to rise, a value above 0 says that steering does more than asking.
        """
        self._require("over_asking")
        return self._largest_scale_against(self.by_row[:, -1]).effect

    def _reasons_for_missing(self) -> dict[str, str]:
        reasons = super()._reasons_for_missing()
        for name in ("slope", "null", "against_random", "over_asking"):
            del reasons[name]
        if RANDOM_SCORES not in self._arrays:
            reasons |= dict.fromkeys(["null", "against_random"], "Set `draws` above 0")
        if ASKED not in self._spec.condition_names:
            reasons["over_asking"] = "Give an instruction as `ask`"
        return reasons

    def to_frame(self) -> "DataFrame":
        """Tabulate all the measures.

        Returns
        -------
        DataFrame
            A row for each condition. It has the `effect` with the ends `low` and `high` of its 95%
            interval and its `pvalue`, the value of each other measure, and the share that was
            `cut_off`. The largest scale also has `rank_pvalue`, its rank among the random
            directions.
        """
        frame = super().to_frame()
        if hasattr(self, "against_random"):
            pvalues = np.full(len(frame), np.nan)
            pvalues[self._largest] = floats(self.against_random.pvalue)
            frame.insert(list(frame).index("wrong_way"), "rank_pvalue", pvalues)
        return frame

    def plot(self) -> "Figure":
        """Draw every measure against the scale.

        Returns
        -------
        Figure
            A matplotlib Figure, with a panel for each measure. A dotted line marks the
            instruction's value, and the last panel shows the vector's effect among those of the
            random directions.
        """
        null = self.null if hasattr(self, "null") else None
        return figures.by_scale(self._scales, self._panels(), null)

    def _overview(self) -> Overview:
        overview = super()._overview()
        if not hasattr(self, "null"):
            return overview
        label = f"{self.label} at the scale {scale_name(self._scales.max())}"
        null = NullComparison(label, self.against_random, self.null, "random direction")
        return replace(overview, null=null)

    def _remarks(self) -> list[str]:
        largest = scale_name(self._scales.max())
        sentences = [f"For each unit of scale, the score changes by {self.slope.brief}."]
        if hasattr(self, "against_random") and self.against_random.note:
            sentences.append(f"At {largest}, the effect is {self.against_random.note}.")
        if hasattr(self, "over_asking"):
            sentences.append(
                f"The score at {largest} less that of asking is {self.over_asking.brief}."
            )
        return sentences + super()._remarks()
