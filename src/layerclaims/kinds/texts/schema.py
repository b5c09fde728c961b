"""The registration of a study of labelled texts."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, JsonValue, StringConstraints, Tag, model_validator

from layerclaims.evidence.texts import Layout
from layerclaims.kinds.sets import ColumnName, FileSet, SetName, SetRegistration
from layerclaims.registration.base import Name, Section
from layerclaims.registration.layers import BUILT_IN, Layers
from layerclaims.registration.schema import Reference, Stimuli

_NAME_OR_LIST = Discriminator(
    lambda given: "<list>" if isinstance(given, list | tuple) else "<name>"
)
_Columns = Annotated[  # one, or those of a minimal pair
    Annotated[ColumnName, Tag("<name>")] | Annotated[tuple[ColumnName, ColumnName], Tag("<list>")],
    _NAME_OR_LIST,
]


class TextSet(FileSet):
    """A table with a text in each row, and what the fixture keeps of it."""

    file: str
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
        return self

    @property
    def source(self) -> str:
        return self.file

    @property
    def layout(self) -> Layout:
        return Layout(**{each.name: getattr(self, each.name) for each in fields(Layout)})


class Probe(Section):
    set: SetName
    label: Annotated[
        Annotated[ColumnName, Tag("<name>")]
        | Annotated[tuple[ColumnName, ...], Field(min_length=1), Tag("<list>")],
        _NAME_OR_LIST,
    ]
    method: Literal["ridge", "logistic", "mass-mean"] = "ridge"
    classes: bool | None = None
    penalty: Annotated[float, Field(gt=0)] | None = None
    folds: Annotated[
        Annotated[int, Field(ge=2, le=100), Tag("<list>")] | Annotated[str, Tag("<name>")],
        Discriminator(lambda given: "<name>" if isinstance(given, str) else "<list>"),
    ] = 5
    split: ColumnName | None = None
    permutations: Annotated[int, Field(ge=0, le=10_000)] = 200
    control: ColumnName | None = None
    transfer: tuple[SetName, ...] = ()
    same_groups: bool = False

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.split and self.folds != Probe.model_fields["folds"].default:
            raise ValueError("folds and split each say which rows are held out. Keep one")
        if self.penalty and self.method == "mass-mean":
            raise ValueError("a mass-mean probe has no penalty. Remove it")
        return self

    @property
    def labels(self) -> tuple[ColumnName, ...]:
        return self.label if isinstance(self.label, tuple) else (self.label,)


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
    sets: Annotated[dict[SetName, TextSet], Field(min_length=1)]
    layers: Layers = "all"
    bos: bool = True
    chat: Annotated[
        Annotated[bool, Tag("<name>")] | Annotated[tuple[Name, ...], Tag("<list>")],
        _NAME_OR_LIST,
    ] = False
    probes: dict[SetName, Probe] = {}
    measurements: dict[SetName, Measurement] = {}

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
