"""The registration of a study of labelled texts."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    StringConstraints,
    Tag,
    ValidationInfo,
    model_validator,
)

from layerclaims._schema import (
    NAME_OR_LIST,
    ColumnName,
    Name,
    Section,
    SetName,
    is_stored,
    table,
)
from layerclaims.claims.registration.schema import Reference, Stimuli
from layerclaims.datasets.texts import Layout
from layerclaims.methods.interventions.registered import RegisteredExperiment
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.sets import SetRegistration
from layerclaims.methods.texts.tables import TableSection
from layerclaims.models.layers import BUILT_IN, Layers
from layerclaims.models.request import Site

_Columns = Annotated[  # one, or those of a minimal pair
    Annotated[ColumnName, Tag("<name>")] | Annotated[tuple[ColumnName, ColumnName], Tag("<list>")],
    NAME_OR_LIST,
]


class TextSet(TableSection):
    """A table with a text in each row, and what the fixture keeps of it."""

    text: _Columns | None = None
    target: _Columns | None = None
    span: tuple[ColumnName, ColumnName] | None = None
    group: ColumnName | None = None
    spill: bool = False
    every_token: bool = False
    vectors: Layers = ()
    dimension: bool = False

    @model_validator(mode="after")
    def _keeps_no_tokens(self) -> Self:
        if self.every_token and self.vectors:
            raise ValueError("a fixture keeps no vectors of every token. Use a measurement")
        if self.corpus and self.vectors:
            raise ValueError("a fixture keeps no vectors of a corpus. Use a measurement")
        return self

    @property
    def source(self) -> str:
        return self.source_of_rows

    @property
    def layout(self) -> Layout:
        return Layout(**{each.name: getattr(self, each.name) for each in fields(Layout)})


class Measurement(Section):
    """A function of the project's own, as "FILE.py:NAME"."""

    function: Annotated[str, StringConstraints(pattern=r"^.+\.py:\w+$")]
    set: SetName
    settings: dict[str, JsonValue] = {}
    files: tuple[str, ...] = ()
    models: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None


class TextStimuli(Stimuli):
    """Each row is read as one vector at each layer."""

    kind: Literal["texts"]
    sets: dict[SetName, TextSet] = {}
    layers: Layers = "all"
    site: Site = "residual"
    bos: bool = True
    chat: Annotated[
        Annotated[bool, Tag("<name>")] | Annotated[tuple[Name, ...], Tag("<list>")],
        NAME_OR_LIST,
    ] = False
    probes: dict[SetName, ProbeSpec] = {}
    measurements: dict[SetName, Measurement] = {}
    experiments: dict[SetName, RegisteredExperiment] = {}

    @model_validator(mode="before")
    @classmethod
    def _directions_go_where_they_were_read(cls, content: Any, info: ValidationInfo) -> Any:
        """Give an experiment on a probe's direction the site that was read, and any one layer."""
        stimuli = table(content)
        site, layers = stimuli.get("site", "residual"), stimuli.get("layers")
        experiments = dict(table(stimuli.get("experiments")))
        for name, experiment in experiments.items():
            if str(table(experiment).get("direction")) not in table(stimuli.get("probes")):
                continue
            if experiment.get("site", site) != site and not is_stored(info):
                raise ValueError(
                    f'the experiment {name} edits the site "{experiment["site"]}", but its probe '
                    f'reads "{site}". Remove the experiment\'s site, or set stimuli.site to it'
                )
            defaults = {"site": site}
            if isinstance(layers, list | tuple) and len(layers) == 1:
                defaults["layer"] = layers[0]
            experiments[name] = defaults | dict(experiment)
        return {**stimuli, "experiments": experiments} if experiments else content

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.sets or self.experiments):
            raise ValueError("there is nothing to run. Add one of sets, or of experiments")
        for name in self.sets.keys() & self.experiments.keys():
            raise ValueError(f"a set and an experiment are both named {name}. Rename one")
        return self

    def is_of_corpus(self, probe: str) -> bool:
        own = self.probes[probe]
        return any(self.sets[name].corpus for name in (own.set, *own.transfer) if name in self.sets)

    def in_chat(self, model: str) -> bool:
        return self.chat if isinstance(self.chat, bool) else model in self.chat


class TextRegistration(SetRegistration):
    stimuli: TextStimuli

    def _references(self) -> Iterator[Reference]:
        yield from super()._references()
        stimuli, sets = self.stimuli, self.stimuli.sets
        for name, each in sets.items():
            if isinstance(each.vectors, str):
                yield f"stimuli.sets.{name}.vectors", "layers", each.vectors, self.layers | BUILT_IN
        for model in () if isinstance(stimuli.chat, bool) else stimuli.chat:
            yield "stimuli.chat", "model", model, self.model_ids
        for name, probe in stimuli.probes.items():
            labelled = [each for each, spec in sets.items() if not spec.every_token]
            yield (
                f"stimuli.probes.{name}.set",
                "set with a row for each vector" if probe.set in sets else "set",
                probe.set,
                labelled,
            )
            for other in probe.transfer:
                others = [each for each in labelled if each != probe.set]
                yield f"stimuli.probes.{name}.transfer", "other set", other, others
        for name, measurement in stimuli.measurements.items():
            yield f"stimuli.measurements.{name}.set", "set", measurement.set, sets
            for model in measurement.models or ():
                yield f"stimuli.measurements.{name}.models", "model", model, self.model_ids
        for name, experiment in stimuli.experiments.items():
            key = f"stimuli.experiments.{name}"
            yield from (
                (f"{key}.models", "model", m, self.model_ids) for m in experiment.models or ()
            )
            probes = [probe for probe in stimuli.probes if not stimuli.is_of_corpus(probe)]
            yield f"{key}.direction", "probe of a file", experiment.direction_probe, probes
            choice = experiment.spec.head_choice
            if choice is not None:
                grids = [
                    other_name
                    for other_name, other in stimuli.experiments.items()
                    if "head" in other.spec.axis_names(has_places=False)
                    and other.models in (None, experiment.models)
                ]
                yield f"{key}.heads.of", "experiment over every head", choice.of, grids
