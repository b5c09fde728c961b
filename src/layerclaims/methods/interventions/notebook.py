"""Take a public function's call from its spec to its result, and keep what `register` needs."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._progress import Reporter
from layerclaims._schema import from_arguments
from layerclaims.claims.evidence import stamps
from layerclaims.claims.registration.schema import Analysis, Extraction
from layerclaims.datasets import frames
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import choices as earlier_choices
from layerclaims.methods.interventions import probe_directions, results, tables
from layerclaims.methods.interventions.blocks import BlocksArgument
from layerclaims.methods.interventions.direction_edits import DirectionSpec
from layerclaims.methods.interventions.directions import Direction, Origin, SteeringVector
from layerclaims.methods.interventions.effect_drafts import Call
from layerclaims.methods.interventions.places import MASK
from layerclaims.methods.interventions.plans import Attachment, ResultContext
from layerclaims.methods.interventions.spec import ExperimentSpec, MetricName, no_such_argument
from layerclaims.methods.probing.probes import ProbeResult, trained_probe, training_states
from layerclaims.methods.reading.source import ReadSettings
from layerclaims.methods.reading.states import as_numpy
from layerclaims.models.loaded_model import AnyModel, loader_for, running
from layerclaims.models.request import ChatArgument, Dtype, Request, Site, chat_keys
from layerclaims.stats.choices import Choice, chosen_cells, first_defect

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")
TensorT = TypeVar("TensorT")


class StateFunction(Protocol):
    """A function from a tensor of shape (tokens, width) to another of that shape."""

    def __call__(self, states: TensorT, /) -> TensorT: ...


ColumnNames: TypeAlias = str | Sequence[str]
MetricArgument: TypeAlias = MetricName | Callable[..., object]
DirectionArgument: TypeAlias = ProbeResult | SteeringVector | ArrayLike


class RunOptions(NamedTuple):
    """How the model is run. In a study these are keys of other tables than the experiment's."""

    bos: bool
    chat: ChatArgument
    max_tokens: int | None
    dtype: Dtype | None
    device: str | None
    seed: int


class UnknownArgument(LayerclaimsError, TypeError):
    """A function was given a keyword that it does not have."""


def explaining_unknown_arguments(
    function: Callable[Parameters, Returned],
) -> Callable[Parameters, Returned]:
    """Make a public function say which method an argument belongs to, if it is not its own."""
    parameters = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        for key in kwargs:
            if key not in parameters:
                raise UnknownArgument(f"{no_such_argument(function.__name__, key, parameters)}.")
        return function(*args, **kwargs)

    return checked


def model_of(reading: ReadSettings) -> Origin:
    return Origin(
        model=Path(reading.model).name if reading.model else "a loaded model",
        revision=reading.revision if reading.model else None,
        weights=reading.weights,
    )


def _origin(probe: ProbeResult) -> Origin:
    """Say which model and site a probe read, if its states came from `read`."""
    states = training_states(probe)
    reading = None if states is None else states.source
    if reading is None:
        return Origin()
    return replace(model_of(reading), site=reading.stimuli.get("site", "residual"))


def where_a_direction_goes(
    direction: DirectionArgument | None, site: Site | None, layer: BlocksArgument | None
) -> tuple[str | None, BlocksArgument | None]:
    """Default to the site that a probe read, and to its layer if it read only one."""
    if isinstance(direction, SteeringVector):
        return site or direction.site, direction.layer if layer is None else layer
    if not isinstance(direction, ProbeResult):
        return site, layer
    probe = trained_probe(direction)
    probed_site = _origin(probe).site
    if probed_site is not None and layer is None and len(probe.layers) == 1:
        layer = int(probe.layers[0])
    return site or probed_site, layer


def direction_of(
    argument: DirectionArgument | None, spec: ExperimentSpec, seed: int
) -> Direction | None:
    """Turn a call's `direction`, which is a vector or a probe, into its attachment."""
    if argument is None:
        return None
    if isinstance(argument, SteeringVector):
        return Direction.of_steering_vector(argument)
    if not isinstance(argument, ProbeResult):
        return Direction.of_vector(as_numpy(argument))
    assert isinstance(spec, DirectionSpec)
    probe = trained_probe(argument)
    return probe_directions.of_probe(probe, training_states(probe), spec, seed, _origin(probe))


def _choices(
    spec: ExperimentSpec, heads: object, direction: DirectionArgument | None
) -> list[Choice]:
    """Find the rows on which the heads or the direction of a call were chosen."""
    if isinstance(direction, ProbeResult):
        return earlier_choices.of_probe(trained_probe(direction).design, spec)
    row_sets = dict.fromkeys(cell.rows for cell in chosen_cells(heads))
    return [earlier_choices.of_heads(rows) for rows in row_sets if rows]


def run(
    spec: ExperimentSpec,
    model: AnyModel,
    rows: TableLike,
    options: RunOptions,
    *,
    direction: DirectionArgument | None = None,
    heads: object = None,
    attachment: Attachment | None = None,
    choices: Sequence[Choice] = (),
) -> object:
    """Run an experiment, and return its result.

    `direction` and `heads` are the call's own arguments, which remember their rows. An `attachment`
    remembers its own, and `choices` are any others that the experiment rests on.
    """
    if isinstance(heads, np.ndarray) and heads.dtype.kind == "U":
        raise LayerclaimsError(
            "heads: an array of strings forgets the rows that chose those heads. Pass the list "
            "that `cells` returned."
        )
    if spec.choice:
        raise LayerclaimsError(
            "heads: only a study names another experiment. Pass that result's `cells(count)`."
        )
    extraction = from_arguments(
        Extraction, {"max_tokens": options.max_tokens, "dtype": options.dtype}
    )
    analysis = from_arguments(Analysis, {"seed": options.seed})
    data = frames.as_table(rows, spec.columns.text_column)
    table = tables.read(data, spec.columns)
    request_keys = {"poolings": ["last"], "layers": ["all"], "start": options.bos}
    request_keys |= {"has_messages": table.has_messages, **chat_keys(options.chat)}
    request = from_arguments(Request, request_keys)
    attachment = attachment or direction_of(direction, spec, analysis.seed)
    choices = [*choices, *_choices(spec, heads, direction)]
    if attachment is not None:
        choices += attachment.choices
    circularity = first_defect(choices, table.row_set)
    spec = spec.admitting(circularity)
    with running(model):
        # These import torch, so they wait until a model is really run.
        from layerclaims.methods.interventions.experiment import Experiment
        from layerclaims.models.job import Job

        loader = loader_for(model, extraction.dtype, options.device)
        caller = stamps.caller_in(Path.cwd())
        job = Job(loader, extraction.max_tokens, Reporter(loader.name), request, caller=caller)
        experiment = Experiment(job, spec, table, seed=analysis.seed, attachment=attachment)
        arrays = experiment.run()
        assert arrays  # No other process shares the job.
        quantisation = job.checkpoint.quantisation()
    if quantisation:
        job.reporter.say(f"its weights are quantised ({quantisation})")

    if experiment.spec.columns.at == MASK and not tables.is_column(data, MASK):
        spec = experiment.spec  # A claim's statement then names the mask.
    stimuli = request.model_dump(include={"chat", "chat_options"}, exclude_defaults=True)
    if not request.start:
        stimuli["bos"] = False
    blocks, _ = job.checkpoint.shape() or (None, None)
    reading = ReadSettings.of(job, extraction, stimuli, blocks=blocks)
    context = ResultContext(
        table.places,
        table.units.sample((), analysis.resamples, analysis.seed),
        table.row_set,
        attachment,
        tokens=experiment.first_tokens,
        defect=None if spec.allows_same_rows else circularity,
        origin=model_of(reading),
        call=Call(spec, data, attachment, reading, analysis.seed, choices, table.row_set),
    )
    return results.labelled(spec, arrays, context)
