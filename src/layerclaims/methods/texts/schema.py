"""Declare and validate the registration of a study of texts."""

from collections.abc import Iterator, Sequence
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
    table_or_empty,
)
from layerclaims.claims.registration.schema import Reference, Stimuli
from layerclaims.datasets.texts import TextLayout
from layerclaims.methods.interventions.registered import RegisteredExperiment
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.sets import SetRegistration
from layerclaims.methods.texts.tables import TableSection
from layerclaims.models.layers import BUILT_IN, Layers
from layerclaims.models.request import ChatOption, Site

# One column, or the two columns of a minimal pair.
_OneOrTwoColumns = Annotated[
    Annotated[ColumnName, Tag("<name>")] | Annotated[tuple[ColumnName, ColumnName], Tag("<list>")],
    NAME_OR_LIST,
]
# Every model or none, or else a list of models.
_SwitchOrModels = Annotated[
    Annotated[bool, Tag("<name>")] | Annotated[tuple[Name, ...], Tag("<list>")],
    NAME_OR_LIST,
]


class TextSet(TableSection):
    """A table with a text in each row, and what the fixture keeps of it.

    Attributes
    ----------
    text
        The column of texts. By default it is the one called text, sentence, statement or prompt.
        Two columns are minimal pairs, so each row of the file gives two rows of the set.
    target
        The column with the word to read in each text, or two such columns for minimal pairs.
        Without a `target` or a `span`, the whole text is pooled.
    span
        The two columns with the start and the end of the characters to read. Use them if the target
        word occurs more than once in a text.
    group
        The column that says which rows were sampled together, such as their template. A group stays
        together in folds and in resamples. Rows with the same text always do.
    spill
        A target is read at the tokens that overlap it, and a remark counts those that run past it.
        `true` finds the tokens by their offsets alone, and so allows a span that cuts a word in
        two.
    every_token
        Whether each token that the text's mean would average becomes a row, up to 1,000,000 in all.
        The fixture keeps only sums by text, so such a set serves geometry and measurements, but not
        probes.
    vectors
        The layers at which the fixture keeps each row's vector, which `texts.states`, `texts.cka`
        and `texts.rsa` need. No vectors can be kept of a corpus, or with `every_token`.
    dimension
        Whether to measure what `texts.intrinsic_dimension` and `texts.participation_ratio` need. A
        fixture keeps no geometry of a corpus that a probe reads, so name such a corpus again in a
        second set.
    """

    text: _OneOrTwoColumns | None = None
    target: _OneOrTwoColumns | None = None
    span: tuple[ColumnName, ColumnName] | None = None
    group: ColumnName | None = None
    spill: bool = False
    every_token: bool = False
    vectors: Layers = ()
    dimension: bool = False

    @model_validator(mode="after")
    def _check_vectors_can_be_kept(self) -> Self:
        if self.every_token and self.vectors:
            raise ValueError("a fixture keeps no vectors of every token. Use a measurement")
        if self.corpus and self.vectors:
            raise ValueError("a fixture keeps no vectors of a corpus. Use a measurement")
        return self

    @property
    def source(self) -> str:
        """The file or the corpus in words, under the name that every kind of set gives it."""
        return self.source_of_rows

    @property
    def layout(self) -> TextLayout:
        """The keys that the reader of the table needs."""
        return TextLayout(**{field.name: getattr(self, field.name) for field in fields(TextLayout)})


class MeasurementSpec(Section):
    """A function that the user wrote to analyse one set during extraction.

    Attributes
    ----------
    function
        Your function, as `"FILE.py:NAME"`. It asks for what it needs by the names of its
        parameters, which may be `states`, `rows`, `layers`, `directions`, `rng`, `model`,
        `tokenizer` and `tokens`.
    set
        The name of the set that the function analyses.
    settings
        Further keyword arguments for the function.
    files
        Any other files that the function reads. A change to one of them makes the fixture stale.
    models
        The models on which the function runs. The default is all of them.
    """

    function: Annotated[str, StringConstraints(pattern=r"^.+\.py:\w+$")]
    set: SetName
    settings: dict[str, JsonValue] = {}
    files: tuple[str, ...] = ()
    models: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None


class TextStimuli(Stimuli):
    """The registration's `stimuli` table: the sets, how they are read, and what is run on them.

    Attributes
    ----------
    kind
        This value makes it a study of texts.
    sets
        The tables whose states are read, by name. A study needs at least one set or one experiment.
    layers
        The layers at which the sets are read. A statistic of any other layer is undefined.
    site
        Which activations of the sets are read. `"residual"` is the hidden states. The other sites
        lie inside a block, so their `layers` are numbered by block.
    bos
        Whether a decoder's start token goes before each text that lacks one. `false` leaves only
        what the tokenizer or the chat template adds.
    chat
        Whether each plain text becomes the user's turn in the model's chat template. Give a list of
        models to do that for some only. The pooling `"last"` then reads the end of the template,
        and `"mean"` averages the text's own tokens. A list of messages always goes through the
        template.
    chat_options
        Options for the chat template, such as `{ enable_thinking = false }`.
    probes
        The linear probes to fit, by name.
    measurements
        Your own functions of the states, by name.
    experiments
        The readouts and interventions to run, by name.
    """

    kind: Literal["texts"]
    sets: dict[SetName, TextSet] = {}
    layers: Layers = "all"
    site: Site = "residual"
    bos: bool = True
    chat: _SwitchOrModels = False
    chat_options: dict[str, ChatOption] = {}
    probes: dict[SetName, ProbeSpec] = {}
    measurements: dict[SetName, MeasurementSpec] = {}
    experiments: dict[SetName, RegisteredExperiment] = {}

    @model_validator(mode="before")
    @classmethod
    def _edit_where_probes_read(cls, content: Any, info: ValidationInfo) -> Any:
        """Make an experiment on a probe's direction edit the site at which the probe was fitted.

        If the study reads only one layer, that also becomes the experiment's default layer.
        """
        stimuli = table_or_empty(content)
        site = stimuli.get("site", "residual")
        layers = stimuli.get("layers")
        defaults = {"site": site}
        if isinstance(layers, list | tuple) and len(layers) == 1:
            defaults["layer"] = layers[0]

        probes = table_or_empty(stimuli.get("probes"))
        experiments = dict(table_or_empty(stimuli.get("experiments")))
        for name, experiment in experiments.items():
            direction = table_or_empty(experiment).get("direction")
            if str(direction) not in probes:
                continue
            if experiment.get("site", site) != site and not is_stored(info):
                raise ValueError(
                    f'the experiment {name} edits the site "{experiment["site"]}", but its probe '
                    f'reads "{site}". Remove the experiment\'s site, or set stimuli.site to it'
                )
            experiments[name] = defaults | dict(experiment)
        return {**stimuli, "experiments": experiments} if experiments else content

    @model_validator(mode="after")
    def _check_sets_and_experiments(self) -> Self:
        if not (self.sets or self.experiments):
            raise ValueError(
                "there is nothing to run. Add a table under stimuli.sets or stimuli.experiments"
            )
        shared_names = self.sets.keys() & self.experiments.keys()
        if shared_names:
            name = min(shared_names)
            raise ValueError(f"a set and an experiment are both named {name}. Rename one")
        return self

    @model_validator(mode="after")
    def _check_dimension_is_measured(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        for name, text_set in self.sets.items():
            if text_set.dimension and not self.keeps_geometry(name):
                raise ValueError(
                    f"the set {name} has dimension = true, but a fixture keeps no geometry of a "
                    "corpus that a probe reads. Move that key to a second set of the same corpus, "
                    "which no probe reads"
                )
        return self

    def keeps_geometry(self, set_name: str) -> bool:
        """Whether a fixture has a set's geometry. It has none of a corpus that a probe reads."""
        is_probed = any(set_name in (probe.set, *probe.transfer) for probe in self.probes.values())
        return not (self.sets[set_name].corpus and is_probed)

    @property
    def data_tables(self) -> list[TableSection]:
        """Everything that names a file or a corpus: the sets, and then the experiments."""
        return [*self.sets.values(), *self.experiments.values()]

    def probe_reads_a_corpus(self, probe_name: str) -> bool:
        """Whether a probe is fitted on a corpus, or is transferred to one."""
        probe = self.probes[probe_name]
        set_names = (probe.set, *probe.transfer)
        return any(self.sets[name].corpus for name in set_names if name in self.sets)

    def in_chat(self, model: str) -> bool:
        """Whether this model gets each text inside its chat template."""
        return self.chat if isinstance(self.chat, bool) else model in self.chat


class TextRegistration(SetRegistration):
    """The registration of a study of texts.

    Many keys name something that is defined elsewhere in the file. The methods here list each such
    reference as (its key, what it must name, its value, the allowed values), for the base class to
    check.
    """

    stimuli: TextStimuli

    def _references(self) -> Iterator[Reference]:
        yield from super()._references()
        stimuli = self.stimuli
        for name, text_set in stimuli.sets.items():
            if isinstance(text_set.vectors, str):
                key = f"stimuli.sets.{name}.vectors"
                yield key, "layers", text_set.vectors, self.layers | BUILT_IN
        if not isinstance(stimuli.chat, bool):
            yield from self._model_references("stimuli.chat", stimuli.chat)
        for name, probe in stimuli.probes.items():
            yield from self._probe_references(f"stimuli.probes.{name}", probe)
        for name, measurement in stimuli.measurements.items():
            key = f"stimuli.measurements.{name}"
            yield f"{key}.set", "set", measurement.set, stimuli.sets
            yield from self._model_references(f"{key}.models", measurement.models)
        for name, experiment in stimuli.experiments.items():
            yield from self._experiment_references(f"stimuli.experiments.{name}", experiment)

    def _model_references(self, key: str, models: Sequence[str] | None) -> Iterator[Reference]:
        for model in models or ():
            yield key, "model", model, self.model_ids

    def _probe_references(self, key: str, probe: ProbeSpec) -> Iterator[Reference]:
        sets = self.stimuli.sets
        # A set that reads every token has no label for each of its vectors.
        labelled_sets = [name for name, text_set in sets.items() if not text_set.every_token]
        noun = "set with a row for each vector" if probe.set in sets else "set"
        yield f"{key}.set", noun, probe.set, labelled_sets
        other_sets = [name for name in labelled_sets if name != probe.set]
        for name in probe.transfer:
            yield f"{key}.transfer", "other set", name, other_sets

    def _experiment_references(
        self, key: str, experiment: RegisteredExperiment
    ) -> Iterator[Reference]:
        stimuli = self.stimuli
        yield from self._model_references(f"{key}.models", experiment.models)
        file_probes = [name for name in stimuli.probes if not stimuli.probe_reads_a_corpus(name)]
        yield f"{key}.direction", "probe of a file", experiment.direction_probe, file_probes

        choice = experiment.spec.choice
        if choice is None:
            return
        spec, candidates = experiment.spec, []
        for name, other in stimuli.experiments.items():
            runs_on_these_models = other.models in (None, experiment.models)
            if runs_on_these_models and spec.can_choose_from(other.spec):
                candidates.append(name)
        yield f"{key}.{spec.choice_key}.of", spec.choice_source, choice.of, candidates
