"""Steering: add a direction to a layer's states."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import numpy as np
from pydantic import Field, Tag

from layerclaims._schema import NAME_OR_LIST
from layerclaims._words import listing
from layerclaims.datasets.frames import TableLike
from layerclaims.methods.interventions import notebook
from layerclaims.methods.interventions.blocks import BlocksArgument
from layerclaims.methods.interventions.direction_edits import (
    DirectionSpec,
    EditedDirections,
    as_tensor,
)
from layerclaims.methods.interventions.effects import SteeringResult
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    DirectionArgument,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import PlacesArgument
from layerclaims.methods.interventions.plans import Arrays, Plan, Setting
from layerclaims.methods.interventions.spec import GIVEN, SITES_IN_WORDS, Over
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.request import ChatArgument, Dtype, Site
from layerclaims.models.work import Condition, EditedTokens, Point, SiteEdit
from layerclaims.stats.arrays import Array
from layerclaims.stats.pvalues import Alternative

if TYPE_CHECKING:
    from torch import Tensor


def adding(vector: Array, point: Point, place: int) -> SiteEdit:
    """Make the edit that adds a vector, of the shape (width,), at one point and place."""

    def added(states: "Tensor", tokens: EditedTokens) -> "Tensor":
        return states.float() + as_tensor(vector, states, point.site)

    return SiteEdit(point, place, added)


class SteerSpec(DirectionSpec):
    """A direction and its random rivals, added at each of some layers and scales.

    Attributes
    ----------
    method
        This value selects the addition of a direction.
    direction
        The direction to add. It is the name of one of the study's probes, or the path of a vector
        in a `.json` or `.npy` file.
    scale
        How much of the direction to add, or a list of amounts to add in turn. For a probe, the unit
        is that of the probe's score.
    """

    method: Literal["steer"]
    direction: str
    scale: Annotated[
        Annotated[float, Tag("<name>")]
        | Annotated[tuple[float, ...], Field(min_length=1), Tag("<list>")],
        NAME_OR_LIST,
    ] = 1

    @property
    def scales(self) -> tuple[float, ...]:
        return self.scale if isinstance(self.scale, tuple) else (self.scale,)

    def faults(self) -> Iterator[str]:
        if not any(self.scales):
            yield "a scale of 0 adds nothing, so the edit cannot matter. Use `score` for a baseline"
        if len(set(self.scales)) < len(self.scales):
            yield "`scale` lists a number twice. Remove the repeat"
        yield from super().faults()

    @property
    def is_ranked(self) -> bool:
        return True

    @property
    def draw_count(self) -> int:
        return self.draws

    def edited_blocks(self, blocks: int) -> list[int]:
        return self.direction_blocks(blocks)

    def plan(self, setting: Setting) -> Plan:
        directions = EditedDirections(self, setting)
        places = range(len(setting.prompts[0].places))
        conditions = []
        for turn, blocks in enumerate(directions.block_groups):
            points = [Point(self.site, block) for block in blocks]
            units_by_place = [directions.units(turn, place) for place in places]
            for scale, place in itertools.product(self.scales, places):
                for vector in scale * directions.length(turn) * units_by_place[place]:
                    edits = [adding(vector, point, place) for point in points]
                    conditions.append(Condition(edits))
        return self.grid_plan(setting, conditions, 1 + self.draws)

    def constant_arrays(self) -> Arrays:
        return {"scales": np.array(self.scales, dtype=float)}

    def relative_effects(self, places: Sequence[str] | None) -> Array:
        if not isinstance(self.scale, tuple):
            return np.ones(())
        shares = np.divide(self.scales, max(map(abs, self.scales)))
        return shares[:, None] if self.place_axes(has_places=bool(places)) else shares

    def axis_names(self, *, has_places: bool) -> list[str]:
        scale_axis = ["scale"] if isinstance(self.scale, tuple) else []
        return [*self.layer_axes, *scale_axis, *self.place_axes(has_places=has_places)]

    def axis_labels(self, places: Sequence[str] | None) -> dict[str, Sequence[Any]]:
        labels = [int(scale) if float(scale).is_integer() else scale for scale in self.scales]
        return super().axis_labels(places) | {"scale": labels}

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        scale = cell.get("scale", self.scale)
        amount = "multiples of "
        if not isinstance(scale, tuple):
            amount = "" if scale == 1 else f"{scale:g} times "
        target = f"{SITES_IN_WORDS[self.site]} at {self.layers_in_words(cell)}"
        words = f"adding {amount}a direction to {target}, at {self.where(cell)}"
        return words, {"layer", "scale", "place", "position"}

    def in_methods(self, wording: Wording) -> Procedure:
        target = self.edited_layers_in_methods(wording)
        action = f"steered the model by adding a direction to {target} (Turner et al. 2023)"
        details = [wording.direction]
        if self.scales != (1,):
            details.append(f"It was multiplied by {listing(f'{s:g}' for s in self.scales)}.")
        return Procedure(action, [*details, *self.ranking_in_methods(wording.random_directions)])


@explaining_unknown_arguments
def steer(
    model: AnyModel,
    rows: TableLike,
    direction: DirectionArgument,
    *,
    layer: BlocksArgument | None = None,
    scale: float | Sequence[float] = 1,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    site: Site | None = None,
    at: PlacesArgument | None = None,
    draws: int | None = None,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> SteeringResult:
    """Add `scale` times a direction to a layer's states, and measure the change.

    The p-value is the direction's rank among `draws` random directions of the same length. For a
    probe, those come from refitting it to shuffled labels. For a bare vector, they are drawn with
    the covariance of the states that are edited.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a causal or a masked
        language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    direction
        A vector, or the result of `probe`. A probe of states from `read` is refused for any other
        model or site than the one that it read.
    layer
        The layer at which the direction is edited, such as 6, -2 or "50%". A list or a range edits
        each in turn, and "all" edits every layer at once, by default at every position. The default
        is a probe's layer, if it has only one.
    scale
        How much of the direction to add, or a list of amounts to add in turn. For a probe it is in
        units of the probe's score.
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
        The site to edit, such as "residual" or "mlp". The default is the site that a probe read, or
        else "residual".
    at
        "last", "first", "mask", "all" positions at once or "each" in turn; a position, such as -2;
        a column with a word of the text, or one token of that word, as in "subject.last"; or a list
        or dict of such places. The default is the last token of the text, or a masked model's
        mask. It is every position if the whole text is scored, or if `layer` is "all".
    draws
        The number of random directions. The default is 99.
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
    SteeringResult
        A result whose `by_row` has an axis for each of `layer`, `scale` and `at` that is a list, in
        that order. Its `effect` is the mean change, `slope` the mean change for each unit of scale,
        and `wrong_way` the share of rows that move against that.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {
    ...     "text": ["The key near the door", "The dog near the road"],
    ...     "subject": ["key", "dog"],
    ...     "answer": [" are", " are"],
    ...     "foil": [" is", " is"],
    ... }
    >>> verbs = {"answer": "answer", "foil": "foil"}
    >>> direction = [0.1] * 384 + [-0.1] * 384
    >>> result = lc.steer(
    ...     "distilbert/distilgpt2", rows, direction, layer=[2, 4], scale=[-1, 1, 2], at="subject",
    ...     draws=0, **verbs
    ... )
    >>> result.by_row.shape, result.slope_by_row.shape
    ((2, 2, 3), (2, 2))
    """
    edited_site, layer = notebook.where_a_direction_goes(direction, site, layer)
    spec = SteerSpec.of_call(
        direction=GIVEN,
        layer=layer,
        scale=scale,
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        site=edited_site,
        at=at,
        draws=draws,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(SteeringResult, notebook.run(spec, model, rows, options, direction=direction))
