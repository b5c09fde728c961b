"""A user's own edits, in conditions that the user names."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar, cast

import numpy as np
from pydantic import Field, JsonValue, model_validator

from layerclaims._schema import Section, from_arguments
from layerclaims._words import capitalised, counted, listing
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import blocks as block_rules
from layerclaims.methods.interventions import notebook, reach
from layerclaims.methods.interventions.blocks import (
    locate_block,
)
from layerclaims.methods.interventions.effects import (
    InterventionResult,
)
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    StateFunction,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import (
    PlaceArgument,
    SinglePlace,
    place_in_words,
)
from layerclaims.methods.interventions.plans import (
    Arrays,
    Function,
    Plan,
    PromptResults,
    Setting,
)
from layerclaims.methods.interventions.spec import (
    SITES_IN_WORDS,
    Over,
    ScoredSpec,
    UserFunction,
    as_written,
    function_name,
)
from layerclaims.methods.interventions.tables import (
    NamedPlace,
    PromptTable,
    TableColumns,
)
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.layers import Position
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.prompts import Prompt
from layerclaims.models.request import SITES_WITH_HEADS, ChatArgument, Dtype, Site, layer_count
from layerclaims.models.work import (
    Condition,
    Point,
    SiteEdit,
    StateCapture,
)
from layerclaims.stats.pvalues import Alternative


class _PointSpec(Section):
    """A site in one block, at one place, and perhaps of one head.

    Attributes
    ----------
    site
        Which activations of the block to use. `"residual"` is the block's input. `"attention"`,
        `"mlp"` and `"block"` are what that part adds to the residual stream. `"neurons"` and
        `"heads"` are the inputs of the MLP's and the attention's output projections. `"query"`,
        `"key"` and `"value"` are those projections' outputs.
    block
        The block, counted from 0. The residual stream also has one block past the last, which is
        the last block's output.
    at
        The tokens to use.
    head
        The one head whose slice is used, at a site that has heads. For keys and values it counts
        the key-value heads.
    """

    site: Site
    block: Position
    at: SinglePlace
    head: Annotated[int, Field(ge=0, strict=True)] | None = None

    @model_validator(mode="after")
    def _refuse_faults(self) -> Self:
        if self.head is not None and self.site not in SITES_WITH_HEADS:
            raise ValueError(
                f'the site "{self.site}" has no heads. Remove `head`, or name one of the sites '
                '"heads", "query", "key" and "value"'
            )
        if self.at == "each":
            raise ValueError(
                '`at` is one place, so it cannot be "each". Make one for each position'
            )
        return self

    def block_number(self, blocks: int, what: str) -> int:
        """Find the block in a model of this many, or refuse with the name `what`.

        The residual stream also has one block past the last, which is the last block's output.
        """
        number = locate_block(self.block, blocks)
        if not 0 <= number < layer_count(self.site, blocks):
            raise LayerclaimsError(
                f"{what}: the model has no block {self.block}. Name one from 0 to {blocks - 1}."
            )
        return number

    def located(self, setting: Setting, what: str) -> tuple[Point, slice]:
        """Find the point and the columns in a loaded model, or refuse with the name `what`."""
        sites = setting.sites
        try:
            setting.require(self.site)
        except LayerclaimsError as refusal:
            raise LayerclaimsError(f"{what}: {refusal}") from refusal
        if self.head is not None and self.head >= sites.head_count(self.site):
            count = sites.head_count(self.site)
            kind = "key-value head" if count < sites.head_count("heads") else "head"
            raise LayerclaimsError(
                f"{what}: the model has no {kind} {self.head}. Name one from 0 to {count - 1}."
            )
        point = Point(self.site, self.block_number(sites.depth, what))
        return point, sites.head_columns(self.site, self.head)

    def in_methods(self, wording: Wording) -> str:
        """Describe the point for a paper's methods."""
        part = SITES_IN_WORDS[self.site]
        if self.site in SITES_WITH_HEADS:
            heads = "every head" if self.head is None else f"head {self.head}"
            part = f"the {'output' if self.site == 'heads' else self.site} of {heads}"
        return f"{part} in {block_rules.in_words(self.block)}, at {wording.place(self.at)}"

    def __str__(self) -> str:
        head = "" if self.head is None else f", head {self.head}"
        return f'"{self.site}" in block {self.block}{head}'


class EditSpec(_PointSpec):
    """One edit, which a function of the user's makes.

    Attributes
    ----------
    at
        The tokens to edit. Besides the usual places, `"reply"` is the text's last token and all
        after it, and `"prompt"` is the tokens before those.
    function
        Your function, as `"FILE.py:NAME"`. It takes a float32 tensor of shape (tokens, width), and
        returns one of that shape. The tokens come from many prompts at once, so it must treat each
        by itself and draw no random numbers.
    settings
        Further keyword arguments for the function.
    """

    at: SinglePlace = "all"
    function: UserFunction
    settings: dict[str, JsonValue] = {}

    @property
    def identity(self) -> object:
        """A value that is equal for two edits only if they do the same thing."""
        function = self.function if isinstance(self.function, str) else id(self.function)
        return self.site, self.block, self.at, self.head, function, json.dumps(self.settings)


class CaptureSpec(_PointSpec):
    """One state to keep.

    Attributes
    ----------
    at
        The tokens whose mean state is kept, after any edit there.
    """

    at: SinglePlace = "last"


EditsByCondition: TypeAlias = Mapping[str, Sequence[EditSpec]]


def described_edits(conditions: EditsByCondition) -> list[tuple[str, EditSpec]]:
    """List every edit, with the words that name it in an error."""
    named_edits = []
    for condition, edits in conditions.items():
        for edit in edits:
            name = function_name(edit.function)
            function = f" `{name}`" if name.isidentifier() else ""
            named_edits.append((f"the edit{function} of {edit} (condition {condition!r})", edit))
    return named_edits


def condition_in_methods(name: str, edits: Sequence[EditSpec], wording: Wording) -> str:
    """Describe one condition's edits in a sentence, for a paper's methods."""
    clauses = []
    for edit in edits:
        function = wording.quoted(function_name(edit.function))
        if edit.settings:
            settings = listing(f"{key} = {value}" for key, value in edit.settings.items())
            function += f", with {settings},"
        clauses.append(f"the study's own function {function} edited {edit.in_methods(wording)}")
    return f"Under {wording.quoted(name)}, {'; and '.join(clauses) or 'nothing was edited'}."


def with_edit_functions(
    conditions: EditsByCondition, replacement: Callable[[Function], Function]
) -> dict[str, tuple[EditSpec, ...]]:
    """Copy some conditions, with the function of each edit replaced."""
    copies = {}
    for name, edits in conditions.items():
        copies[name] = tuple(
            edit.model_copy(update={"function": replacement(edit.function)}) for edit in edits
        )
    return copies


def located_edits(
    conditions: EditsByCondition, places: Sequence[NamedPlace], setting: Setting
) -> dict[str, list[SiteEdit]]:
    """Find each condition's edits in the loaded model. `places` are those of every prompt."""
    site_edits: dict[object, SiteEdit] = {}  # An edit in several conditions is applied once.
    for what, edit in described_edits(conditions):
        if edit.identity not in site_edits:
            point, columns = edit.located(setting, capitalised(what))
            function = setting.user_edit(edit.function, edit.settings, what)
            site_edits[edit.identity] = SiteEdit(point, places.index(edit.at), function, columns)
    by_condition = {}
    for name, edits in conditions.items():
        by_condition[name] = [site_edits[edit.identity] for edit in edits]
    return by_condition


class InterveneSpec(ScoredSpec):
    """Conditions of the user's own edits, and the states to capture under each.

    Attributes
    ----------
    method
        This value selects edits of your own.
    conditions
        The edits of each condition, by its name. A condition's edits apply together, and those at
        one site apply in the order given.
    capture
        The states to keep from every run, by name.
    gradients
        Whether to keep, for each capture, the gradient of the metric with respect to a vector that
        is added to all the tokens of its place.
    """

    method: Literal["intervene"]
    conditions: dict[Annotated[str, Field(min_length=1)], tuple[EditSpec, ...]] = {}
    capture: dict[Annotated[str, Field(min_length=1)], CaptureSpec] = {}
    gradients: bool = False

    makes_edits: ClassVar[bool] = True
    shows_idle_edits: ClassVar[bool] = True  # A user may check the machinery, or only capture.

    def faults(self) -> Iterator[str]:
        if not (self._edits or self.capture):
            yield "there is no edit and no capture. Add one, or use `score` for the metric alone"
        if self.gradients and not self.capture:
            yield "`gradients` are with respect to captured states. Give `capture` too"
        if self.gradients and self.metric_name in ("accuracy", "agreement"):
            yield f"the metric {self.metric} counts hits, so it has no gradient. Use another"
        yield from super().faults()

    @property
    def _edits(self) -> list[tuple[str, EditSpec]]:
        """Every edit, with the words that name it in an error."""
        return described_edits(self.conditions)

    @property
    def _places(self) -> list[NamedPlace]:
        """The different places of the edits and the captures, which become each prompt's."""
        points = [*(edit for _, edit in self._edits), *self.capture.values()]
        return list(dict.fromkeys(point.at for point in points))

    @property
    def columns(self) -> TableColumns:
        return super().columns._replace(at={repr(place): place for place in self._places})

    @property
    def ordered_names(self) -> list[str]:
        return [*self.conditions, *self.capture]

    @property
    def functions(self) -> list[Function]:
        return [*super().functions, *(edit.function for _, edit in self._edits)]

    def with_functions(self, replacement: Callable[[Function], Function]) -> Self:
        conditions = with_edit_functions(self.conditions, replacement)
        return super().with_functions(replacement).model_copy(update={"conditions": conditions})

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        """Refuse any edit that, in every row, has no path to the metric or to a capture."""
        if blocks is None:
            return
        place_numbers = {place: number for number, place in enumerate(self._places)}
        captures = []
        for name, capture in self.capture.items():
            block = capture.block_number(blocks, f"The capture {name!r}")
            captures.append((block, place_numbers[capture.at]))

        def reaches(prompt: Prompt, place: int, block: int, *, in_place: bool) -> bool:
            read = set(prompt.scored_nodes)
            for capture_block, capture_place in captures:
                if capture_block >= block:
                    read.update(prompt.places[capture_place])
            nodes, read_nodes = prompt.places[place], sorted(read)
            return any(
                reach.can_reach(node, read_nodes, causal=causal, in_place=in_place)
                for node in nodes
            )

        for what, edit in self._edits:
            block = edit.block_number(blocks, capitalised(what))
            place = place_numbers[edit.at]
            in_place = reach.stays_in_place(edit.site, block, blocks)
            if any(reaches(prompt, place, block, in_place=in_place) for prompt in prompts):
                continue
            cause = "comes after the last prediction that is scored"
            remedy = "Edit an earlier place, or give an `answer` that follows the text"
            if reaches(prompts[0], place, block, in_place=False):
                cause = "is not scored, and no later attention could carry the change from there"
                remedy = "Edit an earlier block or a scored position, or leave this edit out"
            raise LayerclaimsError(
                f"{prompts[0].name}: {what} cannot affect what is scored, in this row or any "
                f"other, because {place_in_words(edit.at)} {cause}. {remedy}."
            )

    def plan(self, setting: Setting) -> Plan:
        place_numbers = {place: number for number, place in enumerate(self._places)}
        conditions = []
        for name, edits in located_edits(self.conditions, self._places, setting).items():
            conditions.append(Condition(edits, f"the condition {name!r}"))

        captures = {}
        for name, capture in self.capture.items():
            (site, block), columns = capture.located(setting, f"The capture {name!r}")
            captures[name] = StateCapture(site, [block], [place_numbers[capture.at]], columns)
        return Plan(conditions, (len(conditions),), captures, self.gradients)

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        arrays = {"unedited": results.unedited, "by_row": results.edited}
        for kind, captured in (("states", results.states), ("gradients", results.gradients)):
            for name, vectors in captured.items():
                # The axes are rows, runs, one place, one block and width. Run 0 is unedited.
                arrays[f"unedited_{kind}/{name}"] = np.ascontiguousarray(vectors[:, 0, 0, 0])
                arrays[f"{kind}/{name}"] = np.ascontiguousarray(vectors[:, 1:, 0, 0])
        return arrays

    def vector_arrays(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for kind in ("states", "gradients") if self.gradients else ("states",):
            for name in self.capture:
                shapes[f"unedited_{kind}/{name}"] = ()
                shapes[f"{kind}/{name}"] = (len(self.conditions),)
        return shapes

    def axis_names(self, *, has_places: bool) -> list[str]:
        return ["condition"]

    def axis_labels(self, places: Sequence[str] | None) -> dict[str, Sequence[Any]]:
        return {"condition": list(self.conditions)}

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        if "condition" in cell:
            return f"the edits of the condition “{cell['condition']}”", {"condition"}
        return "the edits of a condition", set()

    def in_methods(self, wording: Wording) -> Procedure:
        action = "ran the model on each prompt, with no edit"
        if self.conditions:
            conditions = counted(len(self.conditions), "condition")
            action = f"ran the model on each prompt, without edits and under {conditions}"
        details = []
        for name, edits in self.conditions.items():
            details.append(condition_in_methods(name, edits, wording))
        if self.capture:
            points = "; ".join(capture.in_methods(wording) for capture in self.capture.values())
            gradients = ", with the metric's gradient there" if self.gradients else ""
            details.append(f"We recorded {points}{gradients}.")
        return Procedure(action, details)


Spec = TypeVar("Spec", bound=_PointSpec)


def _validated(spec_class: type[Spec], keys: dict[str, object]) -> Spec:
    arguments = {key: as_written(value) for key, value in keys.items()}
    return from_arguments(spec_class, arguments, column_keys=TableColumns._fields)


@dataclass(frozen=True)
class Edit:
    """A change to the states at one site, in one block and at one place.

    `intervene` and `generate` take conditions, each of which is a list of these.

    Parameters
    ----------
    site
        "residual", which is the block's input; "attention", "mlp" or "block", for what that part
        adds to the stream; "neurons", the input of the MLP's output projection; "heads", the input
        of the attention's output projection; or "query", "key" or "value", that projection's output
        before any norm or rotary embedding.
    block
        The block, counted from 0, or -1 for the last, or a share of the depth such as "50%". The
        residual stream also has one block past the last, which is that block's output.
    function
        It takes a float32 tensor of shape (tokens, width), and returns one of that shape. The
        tokens come from many prompts at once, so it must treat each by itself and draw no random
        numbers. A function that does otherwise is refused.
    at
        "all" positions, those of an answer or a reply included; "reply", for the text's last token
        and all after it, which predict the reply; "prompt", for those before; "last", "first" or
        "mask"; a position, such as -2; a column with a word of the text, or one token of that word,
        as in "subject.last"; or the two columns of a span of characters.
    head
        The one head whose slice the function sees. For keys and values it counts the key-value
        heads, of which a model with grouped-query attention has fewer.

    Examples
    --------
    >>> import layerclaims as lc
    >>> edit = lc.Edit("query", 9, lambda states: states * 0, at="last", head=9)
    >>> edit.site, edit.block, edit.head
    ('query', 9, 9)
    """

    site: Site
    block: int | str
    function: StateFunction
    _: KW_ONLY
    at: PlaceArgument = "all"
    head: int | None = None

    def __post_init__(self) -> None:
        self._spec()  # Refuse a bad argument on the line that gave it.

    def _spec(self) -> EditSpec:
        point = {"site": self.site, "block": self.block, "at": self.at, "head": self.head}
        return _validated(EditSpec, point | {"function": self.function})


@dataclass(frozen=True)
class Capture:
    """A state for `intervene` to keep: the mean over a place's tokens, after any edit there.

    Parameters
    ----------
    site
        "residual", "query", "key", "value", "heads", "attention", "neurons", "mlp" or "block".
    block
        The block, counted from 0, or -1 for the last, or a share of the depth such as "50%". The
        residual stream also has one block past the last, which is that block's output before the
        final norm.
    at
        "last", "first", "mask" or "all" positions; a position, such as -2; a column with a word of
        the text, or one token of that word, as in "subject.last"; or the two columns of a span.
    head
        The one head whose slice is kept.

    Examples
    --------
    >>> import layerclaims as lc
    >>> lc.Capture("neurons", -1).at
    'last'
    """

    site: Site
    block: int | str
    _: KW_ONLY
    at: PlaceArgument = "last"
    head: int | None = None

    def __post_init__(self) -> None:
        self._spec()  # Refuse a bad argument on the line that gave it.

    def _spec(self) -> CaptureSpec:
        point = {"site": self.site, "block": self.block, "at": self.at, "head": self.head}
        return _validated(CaptureSpec, dict(point))


def refuse_unnamed(argument: str, named: object, example: str) -> None:
    """An integer would later index a position and not a name, so every name must be a string."""
    if not (isinstance(named, Mapping) and all(isinstance(name, str) and name for name in named)):
        raise LayerclaimsError(
            f"`{argument}` must be a dict whose keys are names, as in {example}."
        )


def condition_specs(conditions: Mapping[str, Edit | Sequence[Edit]]) -> dict[str, list[EditSpec]]:
    refuse_unnamed("conditions", conditions, '{"halved": [lc.Edit("mlp", 3, halve)]}')
    specs: dict[str, list[EditSpec]] = {}
    for name, condition in conditions.items():
        edits = condition if isinstance(condition, list | tuple) else [condition]
        specs[name] = []
        for edit in edits:
            if not isinstance(edit, Edit):
                raise LayerclaimsError(f"The condition {name!r} must be a list of `lc.Edit`.")
            specs[name].append(edit._spec())
    return specs


def _capture_specs(captures: Mapping[str, Capture]) -> dict[str, CaptureSpec]:
    refuse_unnamed("capture", captures, '{"late": lc.Capture("residual", 10)}')
    for name, capture in captures.items():
        if not isinstance(capture, Capture):
            raise LayerclaimsError(f"The capture {name!r} must be an `lc.Capture`.")
    return {name: capture._spec() for name, capture in captures.items()}


@explaining_unknown_arguments
def intervene(
    model: AnyModel,
    rows: TableLike,
    conditions: Mapping[str, Edit | Sequence[Edit]],
    *,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    capture: Mapping[str, Capture] | None = None,
    gradients: bool = False,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> InterventionResult:
    """Run each row under each of some conditions of your own, and measure the change.

    A condition is a list of edits that apply together, at any sites and blocks. A sweep is many
    conditions, and the runner batches them as it does those of `patch`. Results are not cached,
    since nothing tells whether a function in memory has changed.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a causal or a masked
        language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    conditions
        The edits of each condition, by its name. Edits at one site apply in the order given.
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
    capture
        States to keep from every run, by name.
    gradients
        Whether to give, for each capture, the gradient of the metric with respect to a vector that
        is added to all the tokens of its place. This needs full forward passes.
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
    InterventionResult
        A result whose `by_row` has the shape (rows, conditions), and whose ``effect[name]`` is the
        mean change under one condition. With `capture`, ``states[name]`` has the shape (rows,
        conditions, width), and ``unedited_states[name]`` the shape (rows, width). With `gradients`,
        so have ``gradients[name]`` and ``unedited_gradients[name]``.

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
    >>> halve_mlp = lc.Edit("mlp", 0, lambda states: states / 2, at="subject")
    >>> mute_query = lc.Edit("query", 4, lambda states: states * 0, at="last", head=9)
    >>> conditions = {"halved": [halve_mlp], "both": [halve_mlp, mute_query]}
    >>> capture = {"late": lc.Capture("residual", 5)}
    >>> result = lc.intervene("distilbert/distilgpt2", rows, conditions, capture=capture, **verbs)
    >>> result.by_row.shape, result.states["late"].shape
    ((2, 2), (2, 2, 768))
    """
    spec = InterveneSpec.of_call(
        conditions=condition_specs(conditions),
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        capture=None if capture is None else _capture_specs(capture),
        gradients=gradients,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(InterventionResult, notebook.run(spec, model, rows, options))
