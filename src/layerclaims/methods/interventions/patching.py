"""Activation patching: run a text with states that come from the run on its source."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast

from layerclaims.datasets.frames import TableLike
from layerclaims.methods.interventions import notebook, reach
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.blocks import BlocksArgument, HeadsArgument
from layerclaims.methods.interventions.effects import PatchResult
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import PlacesArgument
from layerclaims.methods.interventions.plans import Plan, Setting
from layerclaims.methods.interventions.replacing import ReplacingSpec, from_source
from layerclaims.methods.interventions.spec import Over
from layerclaims.methods.interventions.tables import PromptTable
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.prompts import Prompt
from layerclaims.models.request import ChatArgument, Dtype, Site
from layerclaims.stats.pvalues import Alternative


class PatchSpec(ReplacingSpec):
    """A patch of each block or head in turn, or of some chosen heads together.

    Attributes
    ----------
    method
        This value selects activation patching.
    source
        The column of prompts from whose runs the patched states are taken.
    """

    method: Literal["patch"]
    source: str

    restores: ClassVar[bool] = True

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        prompts = []
        for row, text in zip(table.rows, aligner.texts(table), strict=True):
            assert row.source is not None
            source = aligner.source(row, text, aligner.tokenise(row, row.source))
            prompts.append(aligner.prompt_to_patch(row, text, source))
        return prompts

    def refuse_unchanged_states(self, paths: reach.Paths, *, scored_only: bool) -> None:
        paths.refuse_equal_sources(scored_only=scored_only)

    def plan(self, setting: Setting) -> Plan:
        return self.replacing_plan(setting, from_source)

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        part, axes = self.edited_part(cell)
        return f"patching {part} at {self.where(cell)}", axes | {"place", "position"}

    def in_methods(self, wording: Wording) -> Procedure:
        action = (
            "used activation patching (Vig et al. 2020): in the run on each prompt, we replaced "
            f"{self.replaced_part(wording)} by its value in the run on the source prompt"
        )
        procedure = self.replacement_in_methods(action, wording)
        gap = (
            "The gap is the mean metric of the source prompts less that of the prompts, and the "
            "share restored is a patch's mean effect divided by the gap."
        )
        return procedure._replace(definitions=[*procedure.definitions, gap])


@explaining_unknown_arguments
def patch(
    model: AnyModel,
    rows: TableLike,
    *,
    source: str,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    site: Site | None = None,
    at: PlacesArgument | None = None,
    source_at: PlacesArgument | None = None,
    blocks: BlocksArgument | None = None,
    window: int = 1,
    heads: HeadsArgument | None = None,
    draws: int | None = None,
    direct: bool | Literal["only"] = False,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> PatchResult:
    """Run each text with one state taken from the run on its source: activation patching.

    By default each block is patched in turn, and at a site with heads each head of each block.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a causal or a masked
        language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    source
        The column of prompts from whose runs the states are taken.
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
    site
        "residual", which is a block's input and the default; "attention", "mlp" or "block", for
        what that part adds to the stream; "neurons"; or "heads", "query", "key" or "value", for one
        head at a time.
    at
        "last", "first", "mask", "all" positions at once or "each" in turn; a position, such as -2;
        a column with a word of the text, or one token of that word, as in "subject.last"; or a list
        or dict of such places. The default is the last token of the text. If the whole text is
        scored it is every position, and in a masked model it is the mask.
    source_at
        The places in the source, in the order of `at`, if they are not the same words or positions.
    blocks
        The blocks to sweep over, such as ``range(8, 12)`` or ``["50%", -1]``. The default is all of
        them.
    window
        How many neighbouring blocks are edited together around each block of the sweep.
    heads
        Heads to edit together in place of a sweep, such as ``["9.9", "9.6"]``.
    draws
        The number of random sets of as many heads, from the same blocks, among which the effect of
        `heads` is ranked. The default is 99.
    direct
        True also gives the direct effects, in which no later block sees the edit, and "only" gives
        just those.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    alternative
        The side on which the p-value looks for an effect: "two-sided", "greater" or "less". The
        default is two-sided, except for "kl" and "agreement".
    seed
        The seed of the resamples and of any random draws.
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
    PatchResult
        A result whose `by_row` has the shape (rows, blocks), with further axes for several places
        and for heads. Its `effect` is the mean change, and `restored` is that as a share of the gap
        between the text and the source.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {
    ...     "text": ["The key near the door", "The dog near the road"],
    ...     "plural": ["The keys near the door", "The dogs near the road"],
    ...     "answer": [" are", " are"],
    ...     "foil": [" is", " is"],
    ... }
    >>> verbs = {"answer": "answer", "foil": "foil"}
    >>> result = lc.patch("distilbert/distilgpt2", rows, source="plural", at="each", **verbs)
    >>> result.by_row.shape  # by row, block and position
    (2, 6, 6)
    """
    spec = PatchSpec.of_call(
        source=source,
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        site=site,
        at=at,
        source_at=source_at,
        blocks=blocks,
        window=window,
        heads=heads,
        draws=draws,
        direct=direct,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(PatchResult, notebook.run(spec, model, rows, options, heads=heads))
