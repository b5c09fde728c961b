"""Experiments that edit nothing: the score, the logit lens, and attention."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import blocks as block_rules
from layerclaims.methods.interventions import notebook
from layerclaims.methods.interventions.aligning import Aligner, TokenisedText
from layerclaims.methods.interventions.blocks import Blocks, BlocksArgument, chosen_blocks
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import (
    ATTENTION_RULES,
    MASK,
    REPLY,
    PlaceArgument,
    Places,
    PlacesArgument,
    SinglePlace,
    place_in_words,
)
from layerclaims.methods.interventions.plans import BLOCKS, Arrays, Plan, PromptResults, Setting
from layerclaims.methods.interventions.spec import ExperimentSpec, Over, ScoredSpec
from layerclaims.methods.interventions.tables import PromptRow, PromptTable
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.prompts import Prompt, attended_keys
from layerclaims.models.request import ChatArgument, Dtype
from layerclaims.models.work import ATTENTION_PATTERN, Condition, Point, SiteEdit, StateCapture
from layerclaims.stats.pvalues import Alternative


class ScoreSpec(ScoredSpec):
    """The metric of each row.

    Attributes
    ----------
    method
        This value selects scoring with no edit.
    """

    method: Literal["score"]

    def faults(self) -> Iterator[str]:
        if self.compares:
            yield f"the metric {self.metric} compares with the unedited run. Use another"
        yield from super().faults()

    def plan(self, setting: Setting) -> Plan:
        return Plan()

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        return {"by_row": results.unedited}


def _as_last_state(layer: Point, last_layer: Point) -> SiteEdit:
    """Put a layer's states where the last block's output goes, just before the final norm."""
    return SiteEdit(last_layer, 0, lambda _, tokens: tokens.unedited(layer), reads=[layer])


class LensSpec(ScoredSpec):
    """The metric of each row at each layer.

    Attributes
    ----------
    method
        This value selects the logit lens.
    """

    method: Literal["lens"]

    @property
    def sites(self) -> set[str]:
        return {"residual"}

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        prompts = super().prompts(aligner, table, seed)
        return [replace(prompt, places=[prompt.scored_nodes]) for prompt in prompts]

    def plan(self, setting: Setting) -> Plan:
        layers = [Point("residual", layer) for layer in range(setting.sites.depth + 1)]
        conditions = [Condition([_as_last_state(layer, layers[-1])]) for layer in layers]
        return Plan(conditions, (len(layers),))

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        return {"by_row": results.edited}

    def axis_names(self, *, has_places: bool) -> list[str]:
        return ["layer"]

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        return "under the logit lens", set()

    def in_methods(self, wording: Wording) -> Procedure:
        return Procedure(
            "used the logit lens (nostalgebraist 2020): we passed each layer's residual stream "
            "straight to the model's final norm and output head"
        )


class AttentionSpec(ExperimentSpec):
    """Each head's attention from the place `at` to the place `to`.

    Attributes
    ----------
    method
        This value selects the reading of attention weights.
    at
        The tokens that attend, over which the attention is averaged. The default is the last token,
        or a masked model's mask.
    to
        The tokens that are attended to, over which the attention is summed. Besides a place, it may
        be `"previous"`; `"duplicate"`, for earlier copies of the attending token; or `"induction"`,
        for the tokens that followed those copies.
    blocks
        The blocks to read. The default is all of them.
    """

    method: Literal["attention"]
    at: Places | None = None
    to: SinglePlace
    blocks: Blocks | None = None

    def faults(self) -> Iterator[str]:
        if self.to in ("each", "all"):
            yield f'to: "{self.to}" is no place to attend to. Name one'

    @property
    def metric_name(self) -> str:
        return "attention"

    def default_place(self, *, has_mask: bool) -> str | None:
        if self.at is not None:
            return None
        return MASK if has_mask else "last"

    def _prompt(self, aligner: Aligner, row: PromptRow, text: TokenisedText) -> Prompt:
        """Build a prompt whose places hold only the tokens that have something to attend to."""
        assert row.to is not None
        prompt = aligner.prompt(row, text)
        keys = aligner.positions(row.where, row.text.text, text.ids, row.to)
        if keys == REPLY:
            keys = [len(text.ids) - 1]  # There is no answer, so this is the reply's one position.
        if not isinstance(keys, str):
            return replace(prompt, attends_to=tuple(keys))
        has_keys = np.asarray(attended_keys(text.ids, keys).any(axis=1))
        places = [[node for node in nodes if has_keys[node]] for nodes in prompt.places]
        if not all(places):
            raise LayerclaimsError(
                f"{row.where} has a place at which no token has a {keys} one. Name another."
            )
        return replace(prompt, places=places, attends_to=keys)

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        texts = zip(table.rows, aligner.texts(table), strict=True)
        return [self._prompt(aligner, row, text) for row, text in texts]

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        if not causal or self.to in ATTENTION_RULES:
            return
        for prompt in prompts:
            assert isinstance(prompt.attends_to, tuple)
            if min(prompt.attends_to) <= max(map(max, prompt.places)):
                return
        raise LayerclaimsError(
            f"In every row, the place `to` comes after {place_in_words(self.at or 0)}, and a "
            "causal model cannot attend to later tokens. Swap `at` and `to`, or name an earlier "
            "place."
        )

    def block_numbers(self, blocks: int) -> list[int]:
        return chosen_blocks(self.blocks, blocks)

    def plan(self, setting: Setting) -> Plan:
        blocks = self.block_numbers(setting.sites.network.depth)
        capture = StateCapture(ATTENTION_PATTERN, blocks, range(len(setting.prompts[0].places)))
        summaries = {} if self.blocks is None else {BLOCKS: blocks}
        return Plan(captures={"attention": capture}, summaries=summaries)

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        by_block = results.states["attention"][:, 0].swapaxes(1, 2)  # rows, blocks, places, heads
        has_place_axis = self.place_axes(has_places=bool(table.places))
        return {"by_row": np.ascontiguousarray(by_block if has_place_axis else by_block[:, :, 0])}

    def axis_names(self, *, has_places: bool) -> list[str]:
        return ["block", *self.place_axes(has_places=has_places), "head"]

    def in_methods(self, wording: Wording) -> Procedure:
        return Procedure(
            f"measured the attention of each head, in {block_rules.in_words(self.blocks)}, from "
            f"{wording.places(self.at)} to {wording.place(self.to)}"
        )


@explaining_unknown_arguments
def score(
    model: AnyModel,
    rows: TableLike,
    *,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> EffectResult:
    """Measure how much a model prefers each row's answer, with no edit.

    By default the metric is log p(answer) less log p(foil), summed over their tokens. With no foil
    it is the first alone, and with no answer it is the log-probability of the whole text.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a causal or a masked
        language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    text
        The column of prompts. By default it is "text", "sentence", "statement" or "prompt".
    answer
        The column of answers, or several columns, whose probabilities are added. An answer is
        appended as it is written, so " Mary" has its space. With no answer, the whole text is
        scored.
    foil
        The column of wrong answers, or several. The metric is then the answer's less the foil's,
        which for the default metric is the logit difference.
    metric
        "logprob", "probability", "loss" or "accuracy"; or your own function from logits of shape
        (positions, vocabulary) to a number for each position.
    over
        For your own metric, with no answer: the "last" position, which is the default, or the mean
        over "all" positions.
    glue
        Whether an answer may continue the last word of its text.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    alternative
        The side on which the p-value looks for a difference from the foil: "two-sided", which is
        the default, "greater" or "less".
    seed
        The seed of the resamples.
    bos
        Whether a decoder's texts begin with its start token.
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    max_tokens
        The length at which a text with no answer is cut. Any other text that is longer is refused.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    EffectResult
        A result whose `by_row` has the shape (rows,), and whose `effect` is the mean with its
        interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {
    ...     "text": ["The key near the door", "The dog near the road"],
    ...     "answer": [" are", " are"],
    ...     "foil": [" is", " is"],
    ... }
    >>> verbs = {"answer": "answer", "foil": "foil"}
    >>> result = lc.score("distilbert/distilgpt2", rows, **verbs)
    >>> (result.by_row < 0).tolist()  # The model prefers " is" after both.
    [True, True]
    """
    spec = ScoreSpec.of_call(
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(EffectResult, notebook.run(spec, model, rows, options))


@explaining_unknown_arguments
def lens(
    model: AnyModel,
    rows: TableLike,
    *,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> EffectResult:
    """Score each layer's states through the model's own final norm and head: the logit lens.

    Layer 0 is the embeddings, and the last layer gives the model's own prediction.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a causal or a masked
        language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    text
        The column of prompts. By default it is "text", "sentence", "statement" or "prompt".
    answer
        The column of answers, or several columns, whose probabilities are added. An answer is
        appended as it is written, so " Mary" has its space. With no answer, the whole text is
        scored.
    foil
        The column of wrong answers, or several. The metric is then the answer's less the foil's,
        which for the default metric is the logit difference.
    metric
        "logprob", "probability", "loss" or "accuracy"; "kl" or "agreement", against the unedited
        run; or your own function from logits of shape (positions, vocabulary) to a number for each
        position.
    over
        For "kl", "agreement" or your own metric, with no answer: the "last" position, which is the
        default, or the mean over "all" positions.
    glue
        Whether an answer may continue the last word of its text.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    alternative
        The side on which the p-value looks for an effect: "two-sided", "greater" or "less". The
        default is two-sided, except for "kl" and "agreement".
    seed
        The seed of the resamples.
    bos
        Whether a decoder's texts begin with its start token.
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    max_tokens
        The length at which a text with no answer is cut. Any other text that is longer is refused.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    EffectResult
        A result whose `by_row` has the shape (rows, layers), with one more layer than the model has
        blocks.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {
    ...     "text": ["The key near the door", "The dog near the road"],
    ...     "answer": [" are", " are"],
    ...     "foil": [" is", " is"],
    ... }
    >>> verbs = {"answer": "answer", "foil": "foil"}
    >>> lc.lens("distilbert/distilgpt2", rows, **verbs).by_row.shape
    (2, 7)
    """
    spec = LensSpec.of_call(
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(EffectResult, notebook.run(spec, model, rows, options))


@explaining_unknown_arguments
def attention(
    model: AnyModel,
    rows: TableLike,
    *,
    to: PlaceArgument,
    text: str | None = None,
    at: PlacesArgument | None = None,
    blocks: BlocksArgument | None = None,
    group: str | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> EffectResult:
    """Compute each head's attention from one place in a prompt to another.

    The attention is averaged over the tokens `at` the first place, and summed over those it goes
    `to`.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    to
        The place that is attended to: "first", "last", a position or a column with a word of the
        text. It may also be "previous"; "duplicate", for earlier copies of the attending token; or
        "induction", for the tokens that followed those copies.
    text
        The column of prompts. By default it is "text", "sentence", "statement" or "prompt".
    at
        "last", "first", "mask", "all" positions at once or "each" in turn; a position, such as -2;
        a column with a word of the text, or one token of that word, as in "subject.last"; or a list
        or dict of such places. The default is the last token, or a masked model's mask.
    blocks
        The blocks to read, such as ``range(8, 12)`` or ``["50%", -1]``. The default is all of them.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    seed
        The seed of the resamples.
    bos
        Whether a decoder's texts begin with its start token.
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    max_tokens
        The length at which a text is cut, unless a column names a place in it.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    EffectResult
        A result whose `by_row` has the shape (rows, blocks, heads). With several places it is
        (rows, blocks, places, heads).

    Examples
    --------
    >>> import layerclaims as lc
    >>> texts = ["The key near the door", "The dog near the road"]
    >>> lc.attention("distilbert/distilgpt2", texts, to="previous").by_row.shape
    (2, 6, 12)
    """
    spec = AttentionSpec.of_call(
        to=to,
        text=text,
        at=at,
        blocks=blocks,
        group=group,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(EffectResult, notebook.run(spec, model, rows, options))
