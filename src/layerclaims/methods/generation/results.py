"""The result of `generate`: the replies, the change in their score, and what that change cost."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np

from layerclaims._words import printable
from layerclaims.datasets import frames
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.generation import figures, scoring
from layerclaims.methods.generation.spec import (
    IS_CUT_OFF,
    KL,
    LOSS,
    REPETITION,
    REPLIES,
    UNEDITED,
    ReplySpec,
)
from layerclaims.methods.interventions import results, tables
from layerclaims.methods.interventions.effect_drafts import Call
from layerclaims.methods.interventions.effects import EditResult, display
from layerclaims.methods.interventions.plans import Arrays, ResultContext
from layerclaims.methods.texts.drafts import ALREADY_IN_A_STUDY, Cell, Draft
from layerclaims.plotting.overview import Overview
from layerclaims.stats.arrays import floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.units import Units

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

# The statistics that have an entry for each condition, with their words. The score's name goes in
# the braces.
_BY_CONDITION = {
    "effect": "the mean change in {}",
    "mean": "the mean {}",
    "wrong_way": "the share of rows whose {} moves the wrong way",
    "loss_change": "the mean change in the unedited model's loss on the reply",
    "repetition_change": "the mean change in the reply's share of repeated trigrams",
    "kl": "the mean KL divergence on unrelated prompts",
}
_COLUMN_TITLES = {
    "wrong_way": "Share of rows that move the wrong way",
    "loss_change": "Change in the unedited model's loss",
    "repetition_change": "Change in the share of repeats",
    "kl": "KL divergence on unrelated prompts",
}


class ScoreError(LayerclaimsError):
    """The user's score failed. `result` has the replies all the same, with their earlier scores."""

    def __init__(self, message: str, result: "GenerationResult | None" = None) -> None:
        super().__init__(message)
        self.result = result


class GenerationResult(EditResult):
    """The replies of a model under some conditions, and their scores. `generate` makes one.

    `by_row`, of the shape (rows, conditions), has the score of each reply, and `unedited` that of
    each reply with no edit. `effect` is the mean change. It and the other Estimates have an entry
    for each condition, so ``result.effect["steered"]`` is one number with its interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> muted = {"muted": [lc.Edit("mlp", 0, lambda states: states * 0, at="reply")]}
    >>> rows = ["One day", "We saw"]
    >>> result = lc.generate("distilbert/distilgpt2", rows, muted, max_new_tokens=3)
    >>> list(result.texts.columns), result.by_row.shape
    (['unedited', 'muted'], (2, 1))
    """

    # The statistics that are one number, with their words. A subclass may have some.
    _OVERALL: ClassVar[dict[str, str]] = {}

    def __init__(self, spec: ReplySpec, arrays: Arrays, context: ResultContext) -> None:
        scores = {name: arrays[name] for name in (UNEDITED, "by_row")}
        data = results.effect_data(spec, scores, {"condition": spec.condition_names}, context)
        if all(np.isin(array, (0, 1)).all() for array in scores.values()):
            # A score of yes or no needs the intervals of an accuracy, which allow for rare changes.
            data = replace(data, metric="accuracy")
        super().__init__(data)
        self._spec = spec
        self._arrays = arrays
        self._context = context

    # The replies.

    def _frame(self, values: object) -> "DataFrame":
        """Label values of the shape (rows, 1 + conditions) with the names of the runs."""
        import pandas as pd

        call = self._context.call
        index = frames.own_index(call.data) if isinstance(call, Call) else None
        return pd.DataFrame(np.array(values), index, [UNEDITED, *self._spec.condition_names])

    @property
    def texts(self) -> "DataFrame":
        """The replies, with a row for each prompt and the columns "unedited" and each condition.

        If the prompts were a DataFrame, this has the same index.
        """
        self._require("texts")
        named_count = 1 + len(self._spec.condition_names)
        replies = [row[:named_count] for row in scoring.unpack_replies(self._arrays[REPLIES])]
        return self._frame(np.array(replies, dtype=object))

    @property
    def cut_off(self) -> "DataFrame":
        """Whether each reply reached `max_new_tokens` before its end, laid out as `texts` is."""
        return self._frame(self._arrays[IS_CUT_OFF].astype(bool))

    @property
    def losses(self) -> "DataFrame":
        """The unedited model's mean loss on each reply, in nats, laid out as `texts` is."""
        self._require("losses")
        return self._frame(self._arrays[LOSS])

    @property
    def repetition(self) -> "DataFrame":
        """The share of each reply's trigrams that repeat an earlier one, laid out as `texts` is."""
        return self._frame(self._arrays[REPETITION])

    def scored(self, score: Callable[..., object]) -> Self:
        """Score the same replies in another way, without running the model.

        Parameters
        ----------
        score
            A function from a list of replies to a number for each. If it has a parameter `rows`,
            that gets the table as a DataFrame.

        Returns
        -------
        Self
            A new result, with the same replies and costs.
        """
        call = self._context.call
        if not isinstance(call, Call):
            raise LayerclaimsError(
                "A study's replies are scored by its registered `score`. Change that, and extract "
                "again, which takes the replies from the cache."
            )
        if not callable(score):
            raise LayerclaimsError(f"`score` must be a function, but got {score!r:.60}.")
        spec = self._spec.model_copy(update={"score": score})
        rows = tables.read(call.data, spec.columns).rows
        replies = scoring.unpack_replies(self._arrays[REPLIES])
        try:
            scores = scoring.scores_of(
                score, replies, rows, spec.run_names, frames.own_index(call.data)
            )
        except LayerclaimsError as error:
            raise ScoreError(
                f"{error} The replies are not lost. This error's `result` has them, so after "
                "it `sys.last_value.result.scored(function)` scores them again.",
                self,
            ) from error.__cause__
        context = replace(self._context, call=replace(call, spec=spec))
        return cast(Self, spec.result(spec.with_scores(self._arrays, scores), context))

    # Reliability and costs.

    @functools.cached_property
    def wrong_way(self) -> Estimate:
        """The share of rows whose score moves the wrong way, for each condition.

        The right way is up, or down if `alternative` is "less", and a negative scale reverses it.
        It never depends on the data. A row whose score stays the same does not move the wrong way.
        """
        is_wrong = self.change * self._spec.intended_signs < 0
        return self.mean_of(is_wrong)

    def _change_in(self, array_name: str, metric: str) -> Estimate:
        """Estimate the mean change in another measure of the replies, and test it two-sided."""
        values = floats(self._arrays[array_name])
        arrays = {UNEDITED: values[:, 0], "by_row": values[:, 1:]}
        data = replace(self._data, arrays=arrays, metric=metric, alternative="two-sided")
        return EditResult(data).effect

    @functools.cached_property
    def loss_change(self) -> Estimate:
        """The mean change in `losses`. A rise means that the replies are less like the model's.

        A reply that repeats itself can have a low loss, so read `repetition_change` beside this.
        """
        self._require("loss_change")
        return self._change_in(LOSS, "loss")

    @functools.cached_property
    def repetition_change(self) -> Estimate:
        """The mean change in `repetition`. A rise means that the replies loop more."""
        return self._change_in(REPETITION, "score")

    @functools.cached_property
    def kl(self) -> Estimate:
        """How far each condition disturbs the model on prompts that have nothing to do with it.

        It is the KL divergence from the unedited model, averaged over the positions of the unedited
        reply to each unrelated prompt. The interval resamples those prompts.
        """
        self._require("kl")
        rows = self._data.sample
        sample = Units(self._spec.unrelated_prompts).sample((), rows.resamples, rows.seed)
        arrays = {UNEDITED: np.zeros(sample.rows), "by_row": self._arrays[KL]}
        data = replace(self._data, arrays=arrays, sample=sample, metric="kl", zero_is_null=False)
        return EditResult(data).effect

    def _reasons_for_missing(self) -> dict[str, str]:
        reasons = super()._reasons_for_missing()
        del reasons["wrong_way"]
        needs_steering = "Give `generate` the conditions that `steering_conditions` builds"
        reasons |= dict.fromkeys(["null", "slope", "against_random", "over_asking"], needs_steering)
        if REPLIES not in self._arrays:
            reasons["texts"] = "A fixture has the replies only if its experiment sets keep_replies"
        if KL not in self._arrays:
            reasons["kl"] = (
                "It needs `costs`, and no edit in any condition at a word or a numbered position"
            )
        if LOSS not in self._arrays:
            reasons |= dict.fromkeys(["losses", "loss_change"], "Set `costs` to true")
        return reasons

    # Showing the result.

    def _measures(self) -> dict[str, Estimate]:
        """Gather the measures besides `effect` that it has, by the name of the attribute."""
        return {name: getattr(self, name) for name in _COLUMN_TITLES if hasattr(self, name)}

    def _panels(self) -> dict[str, Estimate]:
        """Gather every measure by the title of its panel."""
        measures = self._measures().items()
        return {self.label: self.effect} | {_COLUMN_TITLES[name]: value for name, value in measures}

    def to_frame(self) -> "DataFrame":
        """Tabulate all the measures.

        Returns
        -------
        DataFrame
            A row for each condition. It has the `effect` with the ends `low` and `high` of its 95%
            interval and its `pvalue`, the value of each other measure, and the share that was
            `cut_off`.
        """
        frame = super().to_frame().drop(columns="se")
        for name, estimate in self._measures().items():
            frame[name] = estimate.value
        frame["cut_off"] = self._arrays[IS_CUT_OFF][:, 1:].mean(axis=0)
        return frame

    def plot(self) -> "Figure":
        """Draw every measure of every condition.

        Returns
        -------
        Figure
            A matplotlib Figure, with a panel for each measure.
        """
        if not self._spec.condition_names:
            raise LayerclaimsError("This result has no conditions to plot. Read its `texts`.")
        return figures.by_condition(self._spec.condition_names, self._panels())

    def _overview(self) -> Overview:
        effects = super()._overview()
        about_entries = f"{effects.about_entries} {self._describe_cut_offs()}"
        draw = self.plot if self._spec.condition_names else None
        return replace(effects, about_entries=about_entries, values=None, draw=draw)

    def _describe_cut_offs(self) -> str:
        is_cut_off = self._arrays[IS_CUT_OFF]
        return (
            f"{int(is_cut_off.sum()):,} of {is_cut_off.size:,} replies were cut off at "
            f"{self._spec.max_new_tokens:,} tokens."
        )

    def _remarks(self) -> list[str]:
        """Write the sentences that follow the table."""
        sentences = [self._describe_cut_offs()]
        if self._spec.condition_names and self.effect.defect:
            reason, remedy = self.effect.defect.args
            sentences.append(f"It has no interval, as {reason}. {remedy}.")
        return sentences

    def __repr__(self) -> str:
        row_count = self._data.sample.rows
        if not self._spec.condition_names:
            return " ".join([f"Replies to {row_count:,} rows, in `texts`.", *self._remarks()])
        frame = self.to_frame().rename(index=lambda name: printable(str(name)))
        table = frame.to_string(float_format="{:.3g}".format, na_rep="", index_names=False)
        return "\n".join([f"{self.label}, over {row_count:,} rows:", table, *self._remarks()])

    def _repr_html_(self) -> str:
        return display.as_html(repr(self), self.plot() if self._spec.condition_names else None)

    # Registering a claim.

    def _checked_condition(self, metric: str, cell: Cell | None) -> str:
        names = self._spec.condition_names
        if cell is None and len(names) == 1:
            return names[0]
        if not isinstance(cell, str) or cell not in names:
            raise LayerclaimsError(
                f"A claim about `{metric}` is about one condition. Name it as the `cell`, from "
                f"{names!r:.200}."
            )
        return cell

    def _draft(
        self, name: str, metric: str | None, cell: Cell | None, rows: TableLike | None, root: Path
    ) -> Draft:
        """Draft a study of one of the measures, for `register`."""
        call = self._context.call
        if not isinstance(call, Call):
            raise LayerclaimsError(ALREADY_IN_A_STUDY)
        statistic = metric or "effect"
        offered = _BY_CONDITION | self._OVERALL
        if statistic not in offered:
            raise LayerclaimsError(f"{unknown('metric', statistic, offered)}.")
        self._require(statistic)
        code = f'texts.generation(model, "{name}").{statistic}'
        words = offered[statistic].format(self.quantity)
        if statistic in self._OVERALL:
            if cell is not None:
                raise LayerclaimsError(f"`{statistic}` is one number. Remove `cell`.")
            draws = self._spec.draw_count if statistic == "against_random" else None
            tails = 2 if self.alternative == "two-sided" else 1
            return call.draft(name, rows, root, lambda _: (code, words), draws=draws, tails=tails)
        condition = self._checked_condition(statistic, cell)

        def of_condition(on_own_rows: bool) -> tuple[str, str]:
            # The condition was picked with the others in view, as the unrelated prompts always
            # were.
            search = ".allowing_for_search()" if on_own_rows or statistic == "kl" else ""
            return f"{code}{search}[{condition!r}]", f"{words} under the condition “{condition}”"

        return call.draft(name, rows, root, of_condition)
