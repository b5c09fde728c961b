"""The registration of a study of labelled texts."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Discriminator, Field, JsonValue, StringConstraints, Tag

from layerclaims.kinds.sets import ColumnName, FileSet, SetName, SetRegistration
from layerclaims.registration.base import Name, Section
from layerclaims.registration.layers import BUILT_IN, Layers
from layerclaims.registration.schema import Reference, Stimuli


class TextSet(FileSet):
    """A table with a text in each row, and what the fixture keeps of it."""

    file: str
    text: ColumnName | None = None
    target: ColumnName | None = None
    span: tuple[ColumnName, ColumnName] | None = None
    group: ColumnName | None = None
    vectors: Layers = ()
    dimension: bool = False

    @property
    def source(self) -> str:
        return self.file


class Probe(Section):
    set: SetName
    label: ColumnName
    classes: bool | None = None
    penalty: Annotated[float, Field(gt=0)] | None = None
    folds: Annotated[
        Annotated[int, Field(ge=2, le=100), Tag("<list>")] | Annotated[str, Tag("<name>")],
        Discriminator(lambda given: "<name>" if isinstance(given, str) else "<list>"),
    ] = 5
    permutations: Annotated[int, Field(ge=0, le=10_000)] = 200
    control: ColumnName | None = None
    transfer: tuple[SetName, ...] = ()
    same_groups: bool = False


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
        Discriminator(lambda given: "<list>" if isinstance(given, list | tuple) else "<name>"),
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
            yield f"stimuli.probes.{name}.set", "set", probe.set, sets
            for other in probe.transfer:
                others = [each for each in sets if each != probe.set]
                yield f"stimuli.probes.{name}.transfer", "other set", other, others
        for name, measurement in stimuli.measurements.items():
            yield f"stimuli.measurements.{name}.set", "set", measurement.set, sets
            for model in measurement.models or ():
                yield f"stimuli.measurements.{name}.models", "model", model, self.model_ids
