"""Ablation: replace a state, or its component along a direction, by a mean, zero or another's."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from layerclaims._files import digest
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import notebook, reach
from layerclaims.methods.interventions.aligning import Aligner, TokenisedText
from layerclaims.methods.interventions.blocks import BlocksArgument, HeadsArgument
from layerclaims.methods.interventions.direction_edits import (
    DirectionSpec,
    EditedDirections,
    as_tensor,
)
from layerclaims.methods.interventions.effects import EditResult
from layerclaims.methods.interventions.means import MeanStates, Pools
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    DirectionArgument,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import PlacesArgument
from layerclaims.methods.interventions.plans import Attachment, Plan, Setting
from layerclaims.methods.interventions.replacing import Replacement, ReplacingSpec, from_source
from layerclaims.methods.interventions.spec import GIVEN, Over
from layerclaims.methods.interventions.tables import PromptTable
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.prompts import Prompt
from layerclaims.models.request import ChatArgument, Dtype, Site
from layerclaims.models.work import Condition, EditedTokens, Point, SiteEdit
from layerclaims.stats.arrays import Array
from layerclaims.stats.pvalues import Alternative

if TYPE_CHECKING:
    from torch import Tensor


Using = Literal["zero", "mean", "resample"]


def zeros(point: Point, place: int, tokens: EditedTokens) -> "Tensor":
    """Give states of zeros. This is the `Replacement` of a zero ablation."""
    states = tokens.unedited(point)
    return states.new_zeros(states.shape)


def _along(unit: Array, replacement: Replacement, point: Point, place: int) -> SiteEdit:
    """Make an edit that replaces only the component of each state along a unit vector."""

    def replaced(states: "Tensor", tokens: EditedTokens) -> "Tensor":
        direction = as_tensor(unit, states, point.site)
        differences = replacement(point, place, tokens).float() - states.float()
        return states.float() + (differences * direction).sum(dim=1, keepdim=True) * direction

    return SiteEdit(point, place, replaced)


def _resampling_partners(table: PromptTable, seed: int) -> dict[int, int]:
    """Pair each row with another of its `within` that has another text.

    The rows of a stratum are shuffled into a ring, and each takes the next that differs from it.
    """
    rows = table.rows
    rings: dict[str, list[int]] = {}
    for index in sorted(table.order, key=lambda index: digest([seed, rows[index].digest])):
        rings.setdefault(rows[index].within, []).append(index)
    partners = {}
    for ring in rings.values():
        for position, index in enumerate(ring):
            for step in range(1, len(ring)):
                other = ring[(position + step) % len(ring)]
                if rows[other].text.text != rows[index].text.text:
                    partners[index] = other
                    break
            else:
                raise LayerclaimsError(
                    f"{rows[index].where} has no other row to be resampled from. Add one, or name "
                    "a coarser `within`."
                )
    return partners


class AblateSpec(ReplacingSpec, DirectionSpec):
    """An ablation of each block or head in turn, of some chosen heads, or of a direction.

    Attributes
    ----------
    method
        This value selects ablation.
    using
        What replaces the state: its mean over the rows, zero, or with `"resample"` the state of
        another row.
    within
        A column, such as the template, whose value a row must share with the rows that are averaged
        or drawn from.
    source
        The column of prompts whose states are averaged or drawn from, if those are not the texts
        themselves.
    draws
        The number of random directions, or of random sets of as many heads from the same blocks,
        among which the effect of a `direction` or of `heads` is ranked. A sweep takes none.
    """

    method: Literal["ablate"]
    using: Using = "mean"
    within: str | None = None

    def faults(self) -> Iterator[str]:
        if self.heads and self.direction:
            yield "give heads or a direction, and not both"
        if self.using == "zero" and (self.source or self.within):
            yield 'using="zero" takes no source or within. Remove them, or use "mean"'
        yield from super().faults()

    @property
    def is_ranked(self) -> bool:
        return bool(self.heads or self.direction)

    @property
    def _removes_every_write(self) -> bool:
        """Whether a direction is kept out of the whole residual stream. See `_points_of`."""
        return self.layer == "all" and self.site == "residual"

    @property
    def sites(self) -> set[str]:
        return {"residual", "attention", "mlp"} if self._removes_every_write else super().sites

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        rows, texts = table.rows, aligner.texts(table)
        sources: list[TokenisedText | None] = []
        for row, text in zip(rows, texts, strict=True):
            source = None if row.source is None else aligner.tokenise(row, row.source)
            if source is not None:
                source = aligner.source(row, text, source, is_averaged=self.using == "mean")
            sources.append(source)
        if self.using != "resample":
            return list(map(aligner.prompt, rows, texts, sources))

        partners = _resampling_partners(table, seed)
        prompts = []
        for index, (row, text) in enumerate(zip(rows, texts, strict=True)):
            partner = partners[index]
            drawn = sources[partner] or texts[partner]
            drawn = drawn._replace(continuations=text.continuations)
            description = f"{rows[partner].where}, which it is resampled from,"
            drawn = aligner.source(row, text, drawn, description=description)
            prompts.append(aligner.prompt_to_patch(row, text, drawn))
        return prompts

    @property
    def _pools(self) -> Pools:
        """The rule for which tokens a mean ablation averages together."""
        places: Sequence[object] = self.at if isinstance(self.at, tuple) else [self.at]
        if isinstance(self.at, dict):
            places = list(self.at.values())
        return Pools({index for index, place in enumerate(places) if place in ("all", "prompt")})

    def edited_blocks(self, blocks: int) -> list[int]:
        return self.direction_blocks(blocks) if self.direction else super().edited_blocks(blocks)

    def refuse_unchanged_states(self, paths: reach.Paths, *, scored_only: bool) -> None:
        if self.using == "mean":
            self._pools.refuse_constant(paths, scored_only=scored_only)
        elif self.using == "resample":
            paths.refuse_equal_sources(scored_only=scored_only)

    @property
    def is_biased_by_training_rows(self) -> bool:
        """Along a probe's direction, each training row leans towards its own label, noise or not.

        An ablation removes that lean, so it moves every row's answer in a consistent way. Steering
        adds one vector to every row, and a metric with no answer knows nothing of the labels, so
        neither is biased like this.
        """
        return bool(self.answer)

    def depends_on_other_rows(self, attachment: Attachment | None) -> bool:
        return self.using == "mean" or super().depends_on_other_rows(attachment)

    def _replacement(self, setting: Setting, points: Collection[Point]) -> Replacement:
        if self.using == "mean":
            return MeanStates(setting, self._pools, points)
        return zeros if self.using == "zero" else from_source

    def _points_of(self, blocks: Sequence[int]) -> list[Point]:
        """List where a direction is ablated in one turn.

        To keep it out of the whole stream, it is also ablated in all that each block writes, as
        Arditi et al. (2024) do. Otherwise an MLP would read what its own block's attention wrote.
        """
        sites = ["residual", "attention", "mlp"] if self._removes_every_write else [self.site]
        return [Point(site, block) for block in blocks for site in sites]

    def plan(self, setting: Setting) -> Plan:
        if not self.direction:
            self.check_heads(setting)
            blocks = self.edited_blocks(setting.sites.depth)
            points = [Point(self.edited_site, block) for block in blocks]
            return self.replacing_plan(setting, self._replacement(setting, points))

        directions = EditedDirections(self, setting)
        points_by_turn = [self._points_of(blocks) for blocks in directions.block_groups]
        replacement = self._replacement(setting, list(itertools.chain(*points_by_turn)))
        conditions = []
        for turn, points in enumerate(points_by_turn):
            for place in range(len(setting.prompts[0].places)):
                for unit in directions.units(turn, place):
                    edits = [_along(unit, replacement, point, place) for point in points]
                    conditions.append(Condition(edits))
        return self.grid_plan(setting, conditions, 1 + self.draws)

    def axis_names(self, *, has_places: bool) -> list[str]:
        if self.direction:
            return [*self.layer_axes, *self.place_axes(has_places=has_places)]
        return super().axis_names(has_places=has_places)

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        part, axes = self.edited_part(cell)
        if self.direction:
            part, axes = f"a direction of {part} at {self.layers_in_words(cell)},", {"layer"}
        return f"{self.using}-ablating {part} at {self.where(cell)}", axes | {"place", "position"}

    def in_methods(self, wording: Wording) -> Procedure:
        rows = wording.averaged_rows(self.source, self.within, self.group)
        replacements = {
            "zero": "zero",
            "mean": f"its mean over {rows}",
            "resample": f"its value in another row's run, drawn at random from {rows}",
        }
        part = self.replaced_part(wording)
        if self.direction:
            part = f"the component along a direction of {self.edited_layers_in_methods(wording)},"
        action = f"used {self.using} ablation: we replaced {part} by {replacements[self.using]}"
        procedure = self.replacement_in_methods(action, wording)
        if not self.direction:
            return procedure
        details = [wording.direction, *procedure.details]
        if self._removes_every_write:
            details.append(
                "It was also ablated in every attention and MLP output (Arditi et al. 2024)."
            )
        return procedure._replace(details=details)

    @property
    def is_random(self) -> bool:
        return self.using == "resample" or super().is_random


@explaining_unknown_arguments
def ablate(
    model: AnyModel,
    rows: TableLike,
    *,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    site: Site | None = None,
    at: PlacesArgument | None = None,
    using: Using = "mean",
    source: str | None = None,
    source_at: PlacesArgument | None = None,
    within: str | None = None,
    blocks: BlocksArgument | None = None,
    window: int = 1,
    heads: HeadsArgument | None = None,
    direction: DirectionArgument | None = None,
    layer: BlocksArgument | None = None,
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
) -> EditResult:
    """Replace a state by its mean, by zero or by another row's, and measure the change.

    By default each block is ablated in turn, and at a site with heads each head of each block. With
    a `direction`, only the state's component along it is replaced.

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
    site
        "residual", which is a block's input and the default; "attention", "mlp" or "block", for
        what that part adds to the stream; "neurons"; or "heads", "query", "key" or "value", for one
        head at a time.
    at
        "last", "first", "mask", "all" positions at once or "each" in turn; a position, such as -2;
        a column with a word of the text, or one token of that word, as in "subject.last"; or a list
        or dict of such places. The default is the last token of the text, or a masked model's
        mask. It is every position if the whole text is scored, or if `layer` is "all".
    using
        "mean", "zero", or "resample" for the state of another row.
    source
        The column of prompts that are averaged or drawn from, if those are not the texts
        themselves.
    source_at
        The places in the source, in the order of `at`, if they are not the same words or positions.
    within
        A column, such as the template, that the rows which are averaged or drawn from must share.
    blocks
        The blocks to sweep over, such as ``range(8, 12)`` or ``["50%", -1]``. The default is all of
        them.
    window
        How many neighbouring blocks are edited together around each block of the sweep.
    heads
        Heads to edit together in place of a sweep, such as ``["9.9", "9.6"]``.
    direction
        A vector, or the result of `probe`. A probe of states from `read` is refused for any other
        model or site than the one that it read.
    layer
        The layer at which the direction is edited, such as 6, -2 or "50%". A list or a range edits
        each in turn, and "all" edits every layer at once, by default at every position. The default
        is a probe's layer, if it has only one.
    draws
        The number of random directions, or of random sets of as many heads from the same blocks,
        among which the effect of a `direction` or of `heads` is ranked. The default is 99.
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
    EditResult
        A result whose `by_row` has the shape (rows, blocks), with further axes for several places
        and for heads. With `heads` or a `direction` it has no axis of blocks. Its `effect` is the
        mean change.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {
    ...     "text": ["The key near the door", "The dog near the road"],
    ...     "answer": [" are", " are"],
    ...     "foil": [" is", " is"],
    ... }
    >>> verbs = {"answer": "answer", "foil": "foil"}
    >>> result = lc.ablate("distilbert/distilgpt2", rows, site="mlp", using="zero", **verbs)
    >>> result.by_row.shape  # by row and block
    (2, 6)
    """
    edited_site, layer = notebook.where_a_direction_goes(direction, site, layer)
    spec = AblateSpec.of_call(
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        site=edited_site,
        at=at,
        using=using,
        source=source,
        source_at=source_at,
        within=within,
        blocks=blocks,
        window=window,
        heads=heads,
        direction=None if direction is None else GIVEN,
        layer=layer,
        draws=draws,
        direct=direct,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(
        EditResult, notebook.run(spec, model, rows, options, direction=direction, heads=heads)
    )
