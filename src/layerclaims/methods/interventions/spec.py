"""The base classes of the specs. A spec is the validated description of one experiment.

A public function builds one from its keyword arguments, and a study's TOML table parses into one.
Its digest is the key of the cache, and a result carries it, so `register` only writes it out.

The specs use these terms:

- A *site* is a kind of activation, such as the MLP's output. A *place* is some tokens of each
  prompt, such as its subject, whose positions may differ from row to row.
- A row's *source* is a second text, from whose run an edit may take states.
- A *condition* is one edited run of a prompt. A *cell* is one entry of the result's grid, such as
  one head at one place.
- A *draw* is a random set of heads or a random direction, with which the chosen one is compared.
- An *attachment* is a direction or a circuit, which is too large to be written in the spec.
- A *fixture* is the file in which a study keeps one model's results. A *rehearsal* runs the study's
  tests on simulated results, with no model.

To add a method:

1. Write a module with its spec and its public function. `patching` is the shortest example. Derive
   the spec from `replacing.SweepSpec` if it replaces states block by block, and otherwise from the
   nearest class here.
2. Declare `method: Literal["NAME"]` and any new keys, and override `plan`. If a new key names a
   place or a column, override `columns` too, as `tracing` does.
3. List the spec and the function in `methods.catalogue`, export the function from `layerclaims`,
   and describe the keys under `Attributes` in the spec's docstring.
4. Give the spec a section in docs/reference/registration.md, and list the function on a page of
   docs/reference/python/.

An edit sees only the tokens of its own place. To give it the states of other tokens, even of the
same text, override `prompts` so that each prompt has a source whose matching place is those tokens.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from layerclaims._schema import NAME_OR_LIST, Section, from_arguments, is_stored
from layerclaims._words import listing
from layerclaims.errors import Defect, unknown
from layerclaims.methods.interventions import reach
from layerclaims.methods.interventions.aligning import Aligner, Scored
from layerclaims.methods.interventions.places import MASK, Places, place_in_words
from layerclaims.methods.interventions.plans import (
    Arrays,
    Attachment,
    Function,
    ModelShape,
    Plan,
    PromptResults,
    ResultContext,
    Setting,
    SimulatedRows,
)
from layerclaims.methods.interventions.tables import PromptTable, TableColumns
from layerclaims.methods.interventions.wording import Procedure, Wording, ranking_sentence
from layerclaims.models.prompts import Prompt
from layerclaims.models.request import Site
from layerclaims.models.work import Condition
from layerclaims.stats.arrays import Array
from layerclaims.stats.pvalues import Alternative
from layerclaims.stats.sample import Sample

MetricName = Literal["logprob", "probability", "loss", "accuracy", "kl", "agreement"]
Over = Literal["last", "all"]
CUSTOM = "custom"  # the name of a metric that is a user's function
GIVEN = "given"  # What a spec calls an attachment that is in memory, and in no file.
_FUNCTION_REFERENCE = re.compile(r".+\.py:\w+")

SITES_IN_WORDS = {
    "residual": "the residual stream",
    "query": "a head's query",
    "key": "a head's key",
    "value": "a head's value",
    "heads": "a head",
    "attention": "the attention output",
    "neurons": "the MLP's neurons",
    "mlp": "the MLP output",
    "block": "a block's output",
}
# The methods whose keys are the arguments of a function with another name.
_FUNCTION_OF_METHOD = {
    "eap": "attribute",
    "eap-ig": "attribute",
    "steer-replies": "steering_conditions",
}
_METRICS_IN_WORDS = {
    "logprob": "log-probability",
    "kl": "KL divergence",
    "agreement": "top-1 agreement",
}


def function_name(function: Function) -> str:
    """Name a function, or the one that "FILE.py:NAME" refers to."""
    if isinstance(function, str):
        return function.rpartition(":")[2]
    return str(getattr(function, "__name__", type(function).__name__))


def _check_function(value: Any) -> Any:
    """Accept a function, or a reference of the form "FILE.py:NAME"."""
    if callable(value) or (isinstance(value, str) and _FUNCTION_REFERENCE.fullmatch(value)):
        return value
    raise ValueError(
        f'{value!r:.60} is not a function. In a study, name one as "FILE.py:NAME", and in Python '
        "pass the function itself"
    )


def _check_metric(value: Any) -> Any:
    """Accept the name of a built-in metric, or a user's function."""
    if not isinstance(value, str) or _FUNCTION_REFERENCE.fullmatch(value):
        return _check_function(value)
    if value not in get_args(MetricName):
        raise ValueError(f"{unknown('metric', value, get_args(MetricName))}, or a function")
    return value


def _as_text(function: Function) -> str:
    """Write a function for JSON. One that is in memory becomes its name in angle brackets."""
    return function if isinstance(function, str) else f"<{function_name(function)}>"


_AS_TEXT = PlainSerializer(_as_text, when_used="json")
UserFunction = Annotated[Function, PlainValidator(_check_function), _AS_TEXT]
_Metric = Annotated[Function, PlainValidator(_check_metric), _AS_TEXT]
# One column's name, or several. The tags let pydantic report the error of the one form in use.
_Columns = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[tuple[str, ...], Field(min_length=1), Tag("<list>")],
    NAME_OR_LIST,
]
Draws = Annotated[int, Field(ge=0, le=10_000)]


class Chosen(Section):
    """The `top` heads or edges of another experiment of the study.

    Attributes
    ----------
    of
        The name of the experiment that ranks the heads or the edges. It must run on other rows,
        since the rows that made a choice would flatter it.
    top
        How many to take. The heads are those with the highest mean effect, counting its sign. A
        negative number takes the lowest, so -3 gives the three heads whose ablation does the most
        harm. The edges are those with the largest absolute scores.
    """

    of: str
    top: int

    @field_validator("top")
    @classmethod
    def _takes_something(cls, top: int) -> int:
        if top == 0:
            raise ValueError("0 takes nothing. Write 3 for the three highest, or -3 for the lowest")
        return top

    @property
    def ranking_end(self) -> str:
        """The end of the ranking from which the heads are taken."""
        return "highest" if self.top > 0 else "lowest"


def as_written(value: Any) -> Any:
    """Turn an argument into the plain numbers, lists and tables that a registration has."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: as_written(entry) for key, entry in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(as_written, value), key=str)
    if isinstance(value, list | tuple | range):
        return [as_written(entry) for entry in value]
    return value


def methods_with(key: str) -> list[str]:
    """List the methods whose spec has this key."""
    spec_classes = [ExperimentSpec]
    methods: list[str] = []
    while spec_classes:
        spec_class = spec_classes.pop(0)
        spec_classes += spec_class.__subclasses__()
        if key in spec_class.model_fields:
            methods += get_args(spec_class.model_fields["method"].annotation)
    return sorted(set(methods))


def no_such_argument(method: str, key: str, allowed: Sequence[str]) -> str:
    """Say that a method lacks an argument, and which methods have it."""
    functions = {_FUNCTION_OF_METHOD.get(name, name) for name in methods_with(key)}
    owners = [f"`{owner}`" for owner in sorted(functions - {method})]
    if not owners or key == "method":  # The function's own name is the method.
        return unknown("option", key, allowed)
    return f"`{method}` has no argument `{key}`. That argument belongs to {listing(owners)}"


class ExperimentSpec(Section):
    """The keys and the behaviour that every method has.

    A method overrides `plan`, `arrays` and whatever else differs from the defaults here.

    An argument named `blocks` is the model's number of blocks. One named `places` holds the labels
    of the places if several were listed, and is otherwise None. `has_places` is true if there are
    such labels.

    Attributes
    ----------
    method
        The name of the method, which decides the experiment's other keys.
    text
        The column of prompts. By default it is the one called text, sentence, statement or prompt.
    group
        The column that says which rows were sampled together, such as their template. Intervals
        resample whole groups.
    """

    method: str
    text: str | None = None
    group: str | None = None

    needs_head: ClassVar[bool] = False  # whether it runs the model's language-model head
    # The keys that do not decide what the model computes, and so are no part of the cache's key.
    analysis_keys: ClassVar[frozenset[str]] = frozenset({"alternative"})
    makes_edits: ClassVar[bool] = False
    # Whether the result keeps the source's metric, to say how far an edit moves a text towards it.
    restores: ClassVar[bool] = False
    # Whether edits that change no row's metric give a result with a defect, in place of an error.
    shows_idle_edits: ClassVar[bool] = False

    @classmethod
    def of_call(cls, **arguments: object) -> Self:
        """Build a spec from a public function's arguments. None stands for one not given."""
        method = get_args(cls.model_fields["method"].annotation)[0]
        keys = {key: as_written(value) for key, value in arguments.items() if value is not None}
        return from_arguments(cls, {"method": method} | keys, column_keys=TableColumns._fields)

    @model_validator(mode="after")
    def _refuse_faults(self, info: ValidationInfo) -> Self:
        """Raise the first fault. A lock's stored copy is exempt, so that old locks still open."""
        fault = None if is_stored(info) else next(self.faults(), None)
        if fault:
            raise ValueError(fault)
        return self

    def faults(self) -> Iterator[str]:
        """Describe each argument that contradicts another, or that would be ignored."""
        yield from ()

    def is_given(self, key: str) -> bool:
        """Tell whether the user set a key, even if to its default value."""
        return key in self.model_fields_set and getattr(self, key) is not None

    # The table and its tokens.

    @property
    def columns(self) -> TableColumns:
        """The columns and the places to read in the table, from the keys that `TableColumns` has.

        A method with a further place adds it to `at` here, and finds it in each prompt's `places`.
        """
        keys = type(self).model_fields.keys() & TableColumns._fields
        return TableColumns(**{key: getattr(self, key) for key in keys})

    @property
    def scored(self) -> Scored:
        """Which of a prompt's predictions the metric reads."""
        return Scored.NOTHING

    def default_place(self, *, has_mask: bool) -> str | None:
        """Return where `at` points if it is not given, or None if this spec needs no default.

        `has_mask` says whether the texts are read at a masked model's mask token.
        """
        return None

    def with_default_place(self, *, has_mask: bool) -> Self:
        place = self.default_place(has_mask=has_mask)
        return self if place is None else self.model_copy(update={"at": place})

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        """Build the prompts that the model runs, in the table's order.

        A method may run several prompts for each row. Its `arrays` must then combine them.
        """
        return list(map(aligner.prompt, table.rows, aligner.texts(table)))

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        """Refuse an experiment whose result is zero by construction, before the model loads.

        `blocks` is None if the model's configuration does not give its depth.
        """

    # Running.

    @property
    def sites(self) -> set[str]:
        """The sites that it uses, whose hooks must pass the self-check on the model."""
        return set()

    @property
    def functions(self) -> list[Function]:
        """The user's own functions that it calls."""
        return []

    def with_functions(self, replacement: Callable[[Function], Function]) -> Self:
        """Return a copy with each of the user's functions replaced."""
        return self

    def identify_functions(self, setting: Setting) -> list[object] | None:
        """Describe the functions that the model runs with, exactly enough for the cache's key.

        Return None if that cannot be done. A study's results are then cached under the digest of
        all its code, and a notebook's are not cached if it gave a function.
        """
        return None

    # The direction, circuit or heads that it acts on, if those come from a file or another result.

    @property
    def attachment_key(self) -> str:
        """The spec's key in which `register` writes the path of its `Attachment`."""
        raise NotImplementedError

    @property
    def attachment_file(self) -> str | None:
        """The file of its `Attachment`, from the project's root."""
        return None

    def read_attachment(self, path: Path) -> Attachment:
        """Load its `Attachment` from the file that `attachment_file` names."""
        raise NotImplementedError

    @property
    def choice(self) -> Chosen | None:
        """How it takes its heads or edges from another experiment, if it does."""
        return None

    # For messages: the key of its `choice`, what that must name, and what it does.
    choice_key: ClassVar[str] = "heads"
    choice_source: ClassVar[str] = "experiment over every head"
    what_was_chosen: ClassVar[str] = "the heads were chosen"
    # Whether `with_choice` gives an attachment, which the result of a study must then get too.
    attaches_choice: ClassVar[bool] = False

    def can_choose_from(self, other: "ExperimentSpec") -> bool:
        """Tell whether another experiment has what its `choice` needs."""
        raise NotImplementedError

    def with_choice(self, result: object) -> tuple[Self, Attachment | None]:
        """Make its `choice` from the other experiment's result, and return what is then run."""
        raise NotImplementedError

    @property
    def allows_same_rows(self) -> bool:
        """Whether the user has asked to test a choice on the rows that made it."""
        return False

    def admitting(self, circularity: Defect | None) -> Self:
        """Return the spec that a notebook runs or registers, or refuse its rows.

        `circularity` is None unless the rows include some that chose its heads, direction or
        circuit. By default the experiment runs all the same, and its result has no interval.
        """
        return self

    @property
    def direction_name(self) -> str | None:
        """The probe or the file that gives its direction, if it edits one."""
        return None

    @property
    def draw_count(self) -> int:
        """The number of random heads or directions among which its effect is ranked."""
        return 0

    @property
    def is_biased_by_training_rows(self) -> bool:
        """Whether a probe's direction must not be tested on the probe's own training rows."""
        return False

    def depends_on_other_rows(self, attachment: Attachment | None) -> bool:
        """Tell whether a row's results depend on which other rows are in the table."""
        return False

    @property
    def ordered_names(self) -> list[str]:
        """The names that the user gave to its conditions and captures, in the order written.

        That order decides the order of the result, but a digest of the spec ignores the order of a
        dict's keys. So the cache's key and the lock include this list too.
        """
        return []

    def rules_used(self) -> dict[str, str]:
        """Name the rules of ours that decide its numbers, where an earlier release had others.

        An entry such as {"layer_numbers": "of blocks"} joins the recipe of the fixture, so a
        fixture that was made under the earlier rule is stale.
        """
        return {}

    def plan(self, setting: Setting) -> Plan:
        """List the conditions to run and the states to capture, now that the model is loaded."""
        raise NotImplementedError

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        """Arrange the prompts' results as the arrays of its result."""
        raise NotImplementedError

    def analysed(self, arrays: Arrays, setting: Setting, table: PromptTable) -> Arrays:
        """Do any further work on its arrays that needs the tokenizer or a user's function."""
        return arrays

    def for_fixture(self, arrays: Arrays, sample: Sample) -> Arrays:
        """Reduce its arrays to those that a fixture keeps. By default that is all of them.

        `sample` says how the rows are resampled, for any statistic that must be computed before an
        array by row is dropped.
        """
        return arrays

    def simulate(self, rows: SimulatedRows) -> Arrays | None:
        """Simulate its arrays for a rehearsal, from the random numbers that `rows` gives.

        Return None for a usual grid of effects, which `simulated_experiments` simulates itself.
        """
        return None

    # The result.

    def result(self, arrays: Arrays, context: ResultContext) -> object | None:
        """Build a result of its own class, or return None if it has a usual `EffectResult`."""
        return None

    def constant_arrays(self) -> Arrays:
        """Give the arrays that the result needs and that follow from the spec alone."""
        return {}

    def vector_arrays(self) -> dict[str, tuple[int, ...]]:
        """Name its arrays of captured vectors, so that a rehearsal can fill them with noise.

        An array of the shape (rows, *middle, width) is listed with the shape `middle`.
        """
        return {}

    def relative_effects(self, places: Sequence[str] | None) -> Array:
        """Give the factor by which a rehearsal multiplies the planted effect in each cell.

        The array broadcasts to the grid. Steering, for example, has an effect in proportion to its
        scale.
        """
        return np.ones(())

    def axis_names(self, *, has_places: bool) -> list[str]:
        """Name the axes that the result has after its rows."""
        return []

    def place_axes(self, *, has_places: bool) -> list[str]:
        """Name the result's axis of positions or of places. A single place has no axis."""
        if self.columns.at == "each":
            return ["position"]
        return ["place"] if has_places else []

    def axis_labels(self, places: Sequence[str] | None) -> dict[str, Sequence[Any]]:
        """Give the labels of each axis whose entries are not just numbered from 0."""
        return {"place": list(places)} if places else {}

    def block_numbers(self, blocks: int) -> list[int]:
        """List the blocks along the result's axis of blocks, in a model that has this many."""
        return list(range(blocks))

    def cell_shape(
        self, model: ModelShape, places: Sequence[str] | None, positions: int
    ) -> tuple[int, ...]:
        """Return the shape of the result's grid. `positions` is the length of a text."""
        sizes = {"layer": model.blocks + 1, "position": positions, "head": model.heads}
        sizes["block"] = len(self.block_numbers(model.blocks))
        for axis, labels in self.axis_labels(places).items():
            sizes[axis] = len(labels)
        return tuple(sizes[axis] for axis in self.axis_names(has_places=bool(places)))

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths along which its edits act: "total", "direct" or both.

        A total effect passes through all the later blocks. A direct effect reaches only the logits,
        with every later block left as it was.
        """
        return ("total",)

    @property
    def metric_name(self) -> str:
        """The name of a built-in metric, "custom" for a user's function, or "attention"."""
        raise NotImplementedError

    @property
    def quantity(self) -> str:
        """The metric, in the field's words."""
        return self.metric_name

    @property
    def zero_is_null(self) -> bool:
        """Whether an effect of zero is a null hypothesis worth testing."""
        return False

    @property
    def tested_side(self) -> Alternative:
        return "two-sided"

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        """Say what is done to get the metric, as in "patching head 9.6 at the last token".

        `cell` has the labels of one cell by axis, or nothing. Also return the axes that the words
        account for.
        """
        return "", set()

    def in_methods(self, wording: Wording) -> Procedure:
        """Say what the experiment does, for a paper's methods."""
        return Procedure("ran the model on each prompt, with no edit")

    def metric_in_methods(self, wording: Wording) -> str:
        """Define the metric in a sentence, or return "" if `in_methods` has already done so."""
        return ""

    @property
    def is_random(self) -> bool:
        """Whether its results depend on the study's seed, so that the methods must give that."""
        return self.draw_count > 0


class ScoredSpec(ExperimentSpec):
    """An experiment that computes a metric of the model's logits.

    Attributes
    ----------
    answer
        The column of right answers, or several columns, whose probabilities are added. An answer is
        appended as it is written, so " Mary" needs its space. With no answer, the whole text is
        scored. A masked model is scored at its mask token.
    foil
        The column of wrong answers, or several. The metric is then the answer's less the foil's,
        which for the default metric is the logit difference.
    glue
        Whether an answer may continue the last word of its text.
    metric
        What is measured in each run. `"logprob"`, `"probability"`, `"loss"` and `"accuracy"` score
        the answer. `"kl"` and `"agreement"` compare the run with the unedited one, by the KL
        divergence and by the top prediction. To use your own function of the logits, name it as
        `"FILE.py:NAME"`.
    over
        For `"kl"`, `"agreement"` or your own metric, when there is no answer: whether to read the
        last position, or to average over all of them. `"all"` includes the start token's position,
        but not those of a chat template.
    alternative
        The side on which the p-value looks for an effect. The default is `"two-sided"`, except that
        it is `"greater"` for `"kl"` and `"less"` for `"agreement"`, which an edit can move only one
        way. The key is refused where it would change no p-value, as in `faithfulness`.
    """

    answer: _Columns | None = None
    foil: _Columns | None = None
    glue: bool = False
    metric: _Metric = "logprob"
    over: Over = "last"
    alternative: Alternative | None = None

    needs_head: ClassVar[bool] = True

    def faults(self) -> Iterator[str]:
        is_custom = self.metric_name == CUSTOM
        if self.foil and not self.answer:
            yield "a foil needs an answer. Give `answer` too"
        if self.glue and not self.answer:
            yield "`glue` says how an answer joins its text, and there is no answer. Remove it"
        if self.foil and self.metric_name not in ("logprob", "probability", CUSTOM):
            yield f"the metric {self.metric} takes no foil. Remove `foil`"
        reads_distributions = self.compares or is_custom
        if self.is_given("over") and not reads_distributions:
            if self.over == "all" or not self.answer:
                yield '`over` is only for the metrics "kl" and "agreement", or your own. Remove it'
        if self.over == "all" and self.answer:
            yield "`over` and `answer` each say which positions are compared. Keep one of them"
        if self.alternative and not self.has_pvalue:
            yield "this result has no p-value, so `alternative` would be ignored. Remove it"

    @property
    def metric_name(self) -> str:
        is_built_in = isinstance(self.metric, str) and self.metric in get_args(MetricName)
        return str(self.metric) if is_built_in else CUSTOM

    @property
    def compares(self) -> bool:
        """Whether the metric is of a difference from the unedited run."""
        return self.metric_name in ("kl", "agreement")

    @property
    def scored(self) -> Scored:
        if self.answer:
            return Scored.ANSWERS
        if not self.compares and self.metric_name != CUSTOM:
            return Scored.TEXT
        return Scored.EVERY_POSITION if self.over == "all" else Scored.LAST_POSITION

    @property
    def functions(self) -> list[Function]:
        return [self.metric] if self.metric_name == CUSTOM else []

    def with_functions(self, replacement: Callable[[Function], Function]) -> Self:
        if self.metric_name != CUSTOM:
            return self
        return self.model_copy(update={"metric": replacement(self.metric)})

    @property
    def quantity(self) -> str:
        if self.metric_name == CUSTOM:
            name = function_name(self.metric)
            return f"metric “{name}”" if name.isidentifier() else "custom metric"
        if self.foil:
            return "logit difference" if self.metric == "logprob" else "probability difference"
        return _METRICS_IN_WORDS.get(self.metric_name, self.metric_name)

    def metric_in_methods(self, wording: Wording) -> str:
        if self.metric_name == CUSTOM:
            function = wording.quoted(function_name(self.metric))
            return f"The metric is computed from the logits by the study's own function {function}."
        if self.compares:
            positions = {
                Scored.ANSWERS: "averaged over the positions that predict the correct answer",
                Scored.LAST_POSITION: "at the end of the prompt",
                Scored.EVERY_POSITION: "averaged over the prompt's positions",
            }
            comparison = "KL(P ‖ Q), where P is the model's own next-token distribution and Q "
            comparison += "the altered one"
            if self.metric_name == "agreement":
                comparison = "whether the likeliest next token is still the unaltered model's"
            return f"The metric is the {self.quantity}: {comparison}, {positions[self.scored]}."

        scored = "the correct answer" if self.answer else "the prompt itself"
        measure = "log-probability" if self.metric_name == "logprob" else "probability"
        if self.foil:
            difference = f"the {measure} of the correct answer less that of the foil"
            return f"The metric is the {self.quantity}: {difference}."
        definitions = {
            "loss": f"the loss: the mean negative log-probability of the tokens of {scored}",
            "accuracy": f"the accuracy: the share of the tokens of {scored} that are ranked first",
        }
        definition = definitions.get(self.metric_name, f"the {measure} of {scored}")
        return f"The metric is {definition}."

    @property
    def zero_is_null(self) -> bool:
        """Whether an effect of zero is a null hypothesis worth testing.

        It is for a change that an edit makes, and for the difference of an answer and a foil. It is
        not for a KL divergence, or for the level of a metric such as a loss.
        """
        if self.metric_name == "kl":
            return False
        return self.makes_edits or (self.foil is not None and self.metric_name != CUSTOM)

    @property
    def has_pvalue(self) -> bool:
        return self.zero_is_null

    @property
    def tested_side(self) -> Alternative:
        """The side on which the p-value looks for an effect.

        An edit can only raise the KL divergence, and only lower the agreement, so for those two
        metrics the default is the side of a larger disturbance.
        """
        if self.alternative:
            return self.alternative
        if self.metric_name == "kl":
            return "greater"
        return "less" if self.metric_name == "agreement" else "two-sided"


class SiteEditSpec(ScoredSpec):
    """An experiment that makes one kind of edit, at one site, in each cell of a grid.

    Its plan has the shape (paths, *cells, 1 + draws).

    Attributes
    ----------
    site
        Which activations are edited. `"residual"` is a block's input. `"attention"`, `"mlp"` and
        `"block"` are what that part adds to the residual stream, and `"neurons"` is the MLP's
        hidden layer. `"heads"`, `"query"`, `"key"` and `"value"` are edited one head at a time.
    at
        The tokens at which the edit is made. A list or a table of places edits each in turn. The
        default is where the scored predictions are made: the last token if there is an answer, a
        masked model's mask, or every position if the whole text is scored. A direction that is
        edited with `layer = "all"` is edited at every position by default.
    """

    site: Site = "residual"
    at: Places | None = None

    makes_edits: ClassVar[bool] = True

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.scored is Scored.TEXT and self.at in ("last", -1):
            yield (
                "with no answer the whole text is scored, and an edit at its last token comes "
                "after every prediction, so it cannot matter. Remove `at` to edit every position, "
                "or give an `answer`"
            )

    @property
    def edited_site(self) -> Site:
        """The site that is really edited. Naming `heads` implies "heads", if `site` is not set."""
        return self.site

    @property
    def sites(self) -> set[str]:
        return {self.edited_site}

    @property
    def is_ranked(self) -> bool:
        """Whether it edits one chosen thing, which can be compared with random ones."""
        return False

    @property
    def has_pvalue(self) -> bool:
        return self.draw_count > 0 if self.is_ranked else self.zero_is_null

    def default_place(self, *, has_mask: bool) -> str | None:
        """An edit is by default at the positions whose predictions are scored."""
        if self.at is not None:
            return None
        if has_mask:
            return MASK
        return "all" if self.scored.is_whole_text else "last"

    def edited_blocks(self, blocks: int) -> list[int]:
        """List every block in which it edits a state.

        These differ from `block_numbers` for a window of blocks, chosen heads or a direction.
        """
        return self.block_numbers(blocks)

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        # An edit that comes after the last attention can change the logits only at its own tokens.
        is_last_write = False
        if blocks:
            lowest_block = min(self.edited_blocks(blocks))
            is_last_write = reach.stays_in_place(self.edited_site, lowest_block, blocks)
        token_paths = reach.Paths(prompts, self.where(), causal=causal)
        token_paths.refuse_unscored(is_direct="direct" in self.paths, is_last_write=is_last_write)
        scored_only = is_last_write or "total" not in self.paths
        self.refuse_unchanged_states(token_paths, scored_only=scored_only)

    def refuse_unchanged_states(self, paths: reach.Paths, *, scored_only: bool) -> None:
        """Refuse an edit that replaces every state by an equal one.

        With `scored_only`, the edit cannot travel to another position, so only the edited tokens
        whose own predictions are scored count.
        """

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        """Keep each row's metric under the real edit, and only the mean for each random draw.

        "by_row" has the shape (rows, *cells). "draws" has the shape (*cells, 1 + draws), with the
        real edit first. The arrays of a second path have the prefix "direct/".
        """
        arrays = {"unedited": results.unedited}
        if self.restores:
            arrays["source"] = results.source
        for prefix, values in zip(["", "direct/"], results.edited.swapaxes(0, 1), strict=False):
            arrays[f"{prefix}by_row"] = np.ascontiguousarray(values[..., 0])
            if self.is_ranked:  # The order makes the sums independent of the table's own.
                arrays[f"{prefix}draws"] = values[table.order].mean(axis=0, dtype=np.float64)
        return arrays

    def grid_plan(
        self, setting: Setting, conditions: Sequence[Condition], variants: int = 1
    ) -> Plan:
        """Arrange conditions that are listed by path, then cell, and then draw.

        `variants` is the number of conditions in each cell: the real edit, and then any draws.
        """
        sites, place_count = setting.sites, len(setting.prompts[0].places)
        model = ModelShape(sites.depth, sites.head_count(self.edited_site))
        cells = self.cell_shape(model, setting.place_labels, place_count)
        return Plan(conditions, (len(self.paths), *cells, variants))

    def ranking_in_methods(self, rivals: str) -> list[str]:
        """List the sentence that compares the effect with those of random `rivals`, if any does."""
        if not self.draw_count:
            return []
        return [ranking_sentence(self.draw_count, rivals, self.tested_side)]

    def where(self, cell: Mapping[str, Any] | None = None) -> str:
        """Describe the place of the edit, or that of one cell."""
        cell = cell or {}
        if "position" in cell:
            return place_in_words(cell["position"])
        if "place" not in cell:
            return place_in_words(self.with_default_place(has_mask=False).at or 0)
        place = cell["place"]
        if isinstance(self.at, tuple):
            # A label is always a string, so recover any position that was written as a number.
            place = {str(written): written for written in self.at}[place]
        return place_in_words("last" if place == -1 else place)
