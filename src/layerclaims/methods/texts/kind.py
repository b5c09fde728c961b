"""Turn a model's hidden states into the fixture of a study of texts.

The fixture gets its arrays in two steps. `reduce` measures each set's geometry and fits each probe,
which needs only the states. `measure` then runs the experiments and the user's own measurements,
which may need the model and the fitted probes.

A set's rows have two orders. The states follow the set's file. The fixture follows
`TextRows.order`, which depends only on what the rows hold, so that shuffling a file does not change
its evidence.

A set's rows come from a file of the user's or from a public corpus. For a file, the fixture keeps
arrays by row, from which a test computes its estimates. A corpus may not be at hand when the tests
run, so the fixture keeps its estimates finished.

The base class `Kind`, in `claims/study/kind.py`, says when each public method here is called. A
model with `blocks` blocks has `blocks + 1` layers, since layer 0 is the embeddings. The argument
`model` is a model's id, and `pooling` names the way that a text's tokens become one vector.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import StimuliDescription
from layerclaims.corrections import Correction
from layerclaims.datasets.states import SERVED, States
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.methods.geometry import geometry
from layerclaims.methods.interventions import probe_directions
from layerclaims.methods.interventions.direction_edits import DirectionSpec
from layerclaims.methods.interventions.directions import Direction, Origin
from layerclaims.methods.interventions.experimenter import makes_a_choice
from layerclaims.methods.interventions.plans import Attachment
from layerclaims.methods.interventions.simulated_experiments import SimulatedModel
from layerclaims.methods.interventions.simulated_metrics import assumption
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts import description, placebo, reduction, summaries
from layerclaims.methods.texts.inputs import TextInputs
from layerclaims.methods.texts.measuring import MeasurementInputs
from layerclaims.methods.texts.schema import TextRegistration
from layerclaims.models import layers as layer_rules
from layerclaims.models.request import Request
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise, SimulationSettings

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

# The arrays of a corpus's geometry that are kept as they are. None has an entry for each row.
_CORPUS_GEOMETRY_ARRAYS = ("norm", "by-dimension", "activations")
_FLOAT16_BYTES = 2
_FLOAT32_BYTES = 4


class _SetVectors(NamedTuple):
    """Which of a model's vectors belong to one set. Both arrays have shape (the set's vectors,).

    Attributes
    ----------
    positions : Each vector's index among the states of all the sets.
    rows : The row of the set's file that it came from. With `every_token`, a row has several.
    """

    positions: Array
    rows: Array


class Texts(TextInputs):
    """The kind of study in which each row of a table is read as one vector at each layer."""

    name = "texts"
    schema = TextRegistration
    noun = "texts"
    # These fixes of past releases are quoted to a user whose recorded verdict has since moved.
    corrections = (
        Correction.TRANSFER,
        Correction.FOLDS,
        Correction.INFLUENCE,
        Correction.REPEATS,
        Correction.SKEW,
        Correction.SIGNED,
        Correction.CHOSEN,
    )

    def describe(self) -> StimuliDescription:
        """Put the study's sets and methods into words, for its report and for a registry."""
        return description.describe(self)

    # Before the model runs.

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        """Refuse a pooling or a prompt with which this study's texts cannot be read.

        Each is None unless the registration or the command line sets it.
        """
        stimuli = self.registration.stimuli
        if isinstance(prompt, dict):
            raise LayerclaimsError(f'{self.path}: texts take one prompt. Write prompt = "...".')
        if prompt and stimuli.experiments:
            raise LayerclaimsError(
                f"{self.path}: experiments take no prompt. Write it in the texts."
            )
        reads_chosen_tokens = any(
            self.has_targets(name) or spec.every_token for name, spec in self.sets.items()
        )
        uses_template = stimuli.chat or self.has_messages
        if stimuli.chat_options and not uses_template:
            raise LayerclaimsError(
                f"{self.path}: no text goes through a chat template, so stimuli.chat_options would "
                "be ignored. Remove it, or set stimuli.chat."
            )
        needs_plain_model = uses_template or stimuli.experiments or stimuli.site != "residual"
        if pooling == SERVED and (reads_chosen_tokens or needs_plain_model):
            raise LayerclaimsError(
                f"{self.path}: a served model embeds a whole text in its own way, so it takes no "
                "target, span, every_token, chat, site or experiment. Name another pooling."
            )

    def request(self, model: str, pooling: str) -> Request:
        """Say how to run the model with this id, and which of its states to keep."""
        stimuli = self.registration.stimuli
        return Request(
            poolings=(pooling,),
            layers=(self.registration.window(stimuli.layers),),
            start=stimuli.bos,
            chat=stimuli.in_chat(model),
            chat_options=stimuli.chat_options,
            has_messages=self.has_messages,
            site=stimuli.site,
        )

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        """Estimate the fixture's bytes before the model runs, and advise how to make it smaller.

        Only the sets from files and their probes are counted.
        """
        bytes_per_layer = 0
        for prober in self.probers(include_corpora=False).values():
            bytes_per_layer += prober.bytes_per_layer(width)
        bytes_of_vectors = 0
        for name in self.file_sets:
            row_count = len(self.rows(name))
            # The geometry's arrays by row come in pairs: the raw and the standardised anisotropy,
            # the same for the self-similarity of any targets, and the two measures of dimension.
            pair_count = 1 + int(self.has_targets(name)) + int(self.sets[name].dimension)
            bytes_per_layer += 2 * pair_count * row_count * _FLOAT32_BYTES
            bytes_per_layer += width * _FLOAT32_BYTES  # This is the array "by-dimension".
            vector_count = row_count * len(self._layers_with_vectors(name, blocks))
            bytes_of_vectors += vector_count * width * _FLOAT16_BYTES
        size = bytes_per_layer * len(self._layers_read(blocks)) + bytes_of_vectors
        return size, "Keep fewer layers' `vectors`, read fewer `layers`, or use fewer rows"

    def _layers_read(self, blocks: int) -> list[int]:
        """List the layers that the study reads in a model of this depth."""
        registration = self.registration
        return layer_rules.present(registration.stimuli.layers, registration.layers, blocks)

    def _layers_with_vectors(self, name: str, blocks: int) -> list[int]:
        """List the layers at which the fixture keeps a set's vectors themselves."""
        wanted = layer_rules.present(self.sets[name].vectors, self.registration.layers, blocks)
        return [layer for layer in self._layers_read(blocks) if layer in wanted]

    # From the states to the fixture.

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        """Measure each set's geometry and fit each probe, and return their arrays for the fixture.

        A corpus that some probe reads gets no geometry. A probe that reads a corpus is kept as
        finished estimates.
        """
        stimuli = self.registration.stimuli
        layers = self._layer_array(model, states.blocks)
        arrays = {"layers": layers}

        for name, spec in self.sets.items():
            if not spec.corpus:
                arrays |= self._file_set_arrays(states, pooling, name)
            elif stimuli.keeps_geometry(name):
                arrays |= self._corpus_set_arrays(states, pooling, name)

        states_of_set = functools.partial(self._set_states, states, pooling)
        for name, prober in self.probers().items():
            probe_arrays = prober.reduce(states_of_set)
            if stimuli.probe_reads_a_corpus(name):
                probe_arrays = prober.summary(probe_arrays | {"layers": layers}, states.blocks + 1)
            arrays |= probe_arrays
        return arrays

    def _layer_array(self, model: str, blocks: int) -> Array:
        """Return the numbers of the layers that are read, which every fixture of texts holds."""
        layers = self._layers_read(blocks)
        if not layers:
            raise LayerclaimsError(
                f"{self.path}: {model} has none of stimuli.layers, as its layers are 0 to "
                f"{blocks}. Correct that key."
            )
        return np.array(layers)

    def _set_vectors(self, states: States, name: str) -> _SetVectors:
        """Find one set's vectors among `states`, which hold those of all the sets."""
        # The stimuli list the sets in the order of their names.
        start = sum(len(self.rows(other)) for other in self.sets if other < name)
        stop = start + len(self.rows(name))
        if states.stimulus_indices is not None:
            stimulus_of_vector = states.stimulus_indices
        elif self.sets[name].every_token:
            raise LayerclaimsError(
                f"{self.path}: every_token needs the model's tokenizer, which imported states do "
                "not bring. Use `extract`, or give the file a row for each token."
            )
        else:
            stimulus_of_vector = np.arange(stop)
        positions = np.flatnonzero((start <= stimulus_of_vector) & (stimulus_of_vector < stop))
        return _SetVectors(positions, stimulus_of_vector[positions] - start)

    def _set_states(self, states: States, pooling: str, name: str) -> HiddenStates:
        """Select one set's states, in the order of its file. A layer is read when it is needed."""
        vectors = self._set_vectors(states, name)
        read_layer = functools.partial(states.layer, vectors.positions, pooling)
        width = max(states.widths or [states.width])  # Some models' layers differ in width.
        units = self.rows(name).units.take(vectors.rows)
        layers = self._layers_read(states.blocks)
        return HiddenStates(read_layer, layers, states.blocks + 1, width, units)

    def _measure_geometry(
        self, states: States, pooling: str, name: str
    ) -> tuple[HiddenStates, Arrays]:
        """Put a set's states into the fixture's order. Return them, and their geometry's arrays."""
        rank_of_row = np.argsort(self.rows(name).order)
        rank_of_vector = rank_of_row[self._set_vectors(states, name).rows]
        vector_order = np.argsort(rank_of_vector, kind="stable")  # A row's tokens stay in order.
        set_states = self._set_states(states, pooling, name)[vector_order]
        arrays = geometry.measure(
            set_states, dimension=self.sets[name].dimension, name=f"the geometry of {name}"
        )
        return set_states, arrays

    def _file_set_arrays(self, states: States, pooling: str, name: str) -> Arrays:
        """Keep the geometry of a set of the user's own, and any vectors that it asks for."""
        set_states, arrays = self._measure_geometry(states, pooling, name)
        if self.sets[name].every_token:
            token_counts = np.bincount(self._set_vectors(states, name).rows)
            arrays = reduction.sum_influences_by_text(arrays, token_counts[self.rows(name).order])
        for layer in self._layers_with_vectors(name, states.blocks):
            arrays |= kept_vectors.stored(f"vectors/{layer}", floats(set_states.layer(layer)))
        return reduction.pack_arrays(f"sets/{name}", arrays)

    def _corpus_set_arrays(self, states: States, pooling: str, name: str) -> Arrays:
        """Keep a corpus's geometry as finished estimates, so that no test needs its rows."""
        set_states, measured = self._measure_geometry(states, pooling, name)
        analysis = self.registration.analysis
        sample = set_states.units.sample(self.sample_path(name), analysis.resamples, analysis.seed)
        result = geometry.GeometryResult(
            set_states, measured, set_states.layers, set_states.depth, sample
        )
        arrays = Arrays()
        for statistic in result.names:
            arrays |= summaries.pack_estimate(f"{name}/{statistic}", result.estimate(statistic))
        kept = {key: measured[key] for key in _CORPUS_GEOMETRY_ARRAYS}
        return arrays | reduction.pack_arrays(f"sets/{name}", kept)

    def inspect(self, arrays: Arrays, provenance: Provenance | None) -> Iterator[Remark | Defect]:
        """Check a fixture's arrays and the sets' rows, before any statistic reads them.

        A Remark only informs the reader, while a Defect makes the evidence unfit to judge. Texts
        need no check of the `provenance`, which says how the fixture was made.
        """
        for experimenter in self.experimenters().values():
            yield from experimenter.remarks(arrays)
        for name in self.sets:
            # At each layer, this is the largest vector's norm over the median norm.
            norm_ratios = arrays.get(f"sets/{name}/norm", np.zeros(1))
            if norm_ratios.max() > self.registration.analysis.massive_norm:
                layer = arrays["layers"][norm_ratios.argmax()]
                yield Remark(
                    f"massive activation in {name}, {norm_ratios.max():.0f}× the median norm "
                    f"(layer {layer})"
                )
            defect = self.rows(name).defect() if name in self.file_sets else None
            if defect:
                yield defect

    # The experiments and the measurements.

    def measure(
        self,
        model: str,
        states: States,
        pooling: str,
        prompt: Prompt | None,
        reduced: Arrays,
        job: "ExtractionJob | None",
        failures: dict[str, str] | None = None,
    ) -> Arrays:
        """Run the experiments and then the measurements, and return their arrays for the fixture.

        Parameters
        ----------
        reduced : The arrays that `reduce` returned, which hold the fitted probes.
        job : The way to run the model again. It is None for imported states, and in a rehearsal,
            which gets the experiments' arrays from `simulated`.
        failures : Only a rehearsal passes this. A measurement that fails then does not raise, and
            the last line of its error is stored here under its name.
        """
        probes = {}
        for name, prober in self.probers(include_corpora=False).items():
            probes[name] = prober.result(reduced, states.blocks + 1)

        arrays = Arrays()
        if job:
            find_direction = functools.partial(self._probe_direction, states, pooling, probes)
            arrays |= self._run_experiments(model, job, find_direction)
        elif self.experimenters(model) and failures is None:
            raise LayerclaimsError(
                f"{self.path}: its experiments need the model, which imported states do not bring. "
                "Use `extract`, or give each experiment its `models`."
            )

        for measurer in self.measurers(model):
            set_name = measurer.spec.set
            table = self.rows(set_name).table().iloc[self._set_vectors(states, set_name).rows]
            inputs = MeasurementInputs(
                states=replace(self._set_states(states, pooling, set_name), rows=table),
                stimuli=self.set_stimuli(set_name, prompt),
                probes=probes,
                seed=self.registration.analysis.seed,
                job=job,
            )
            try:
                arrays |= measurer.run(inputs)
            except LayerclaimsError as error:
                if failures is None:
                    raise
                failures[measurer.name] = str(error).splitlines()[-1]
        return arrays

    def run_without_states(self, model: str, job: "ExtractionJob", blocks: int) -> Arrays:
        """Run the experiments of a study that has no sets, and so no probes or measurements."""
        arrays = {"layers": self._layer_array(model, blocks)}
        return arrays | self._run_experiments(model, job, find_direction=None)

    def assist(self, model: str, job: "ExtractionJob") -> None:
        """Take a share of the experiments' runs, when several processes extract one model.

        The first process calls `measure`, and the others call this. They skip any experiment that
        needs a fitted probe or another experiment's result, since only the first process has those.
        """
        for experimenter in self.experimenters(model).values():
            if not (makes_a_choice(experimenter) or experimenter.registered.direction_probe):
                experimenter.run(job)

    def _run_experiments(
        self,
        model: str,
        job: "ExtractionJob",
        find_direction: Callable[[DirectionSpec], Direction] | None,
    ) -> Arrays:
        """Run a model's experiments. Those that choose heads or edges from another's come last.

        `find_direction` gives the direction of the probe that an experiment names.
        """
        experimenters = self.experimenters(model)
        arrays = Arrays()
        for experimenter in sorted(experimenters.values(), key=makes_a_choice):
            spec = experimenter.spec
            attachment: Attachment | None = None  # This is the direction or circuit to act on.
            if isinstance(spec, DirectionSpec) and experimenter.registered.direction_probe:
                assert find_direction is not None  # The registration has the probe, and its set.
                attachment = find_direction(spec)
            if spec.choice:
                earlier_result = experimenters[spec.choice.of].result(arrays, path=())
                spec, attachment = spec.with_choice(earlier_result)
            arrays |= experimenter.run(job, spec, attachment)
        return arrays

    def _probe_direction(
        self, states: States, pooling: str, probes: Mapping[str, ProbeResult], spec: DirectionSpec
    ) -> Direction:
        """Take the direction of the study's probe that an experiment names."""
        stimuli, seed = self.registration.stimuli, self.registration.analysis.seed
        probe_name = str(spec.direction)
        probed_states = self._set_states(states, pooling, stimuli.probes[probe_name].set)
        origin = Origin(site=stimuli.site)
        return probe_directions.of_probe(probes[probe_name], probed_states, spec, seed, origin)

    # Simulated evidence for a rehearsal, which runs a study's tests without any real model.

    def placebo(
        self, noise: Noise, effect: float, prompt: Prompt | None
    ) -> tuple[Array, Array | None]:
        """Simulate states from `noise`. With an `effect` of 0, they carry nothing about any label.

        With an `effect` of 1, each probe's labels are planted about as strongly as a working model
        would show them. The `prompt` makes no difference to simulated texts.

        Returns
        -------
        states : An array of shape (vectors, len(noise.layers), noise.width).
        stimulus_indices : The index of each vector's stimulus, of shape (vectors,). It is None
            unless some set reads every token.
        """
        sets = {name: self.rows(name) for name in sorted(self.sets)}
        if not sets:
            return np.empty((0, len(noise.layers), noise.width)), None
        return placebo.simulate_states(sets, self.probers().values(), noise, effect)

    def simulated(self, model: str, noise: Noise, simulation: SimulationSettings) -> Arrays:
        """Simulate the arrays of a model's experiments, which `measure` gets by running the model.

        `noise` is the source of randomness. `simulation` gives the size of the simulated model, and
        the effect to plant in it.
        """
        return SimulatedModel(self.experimenters(model), noise, simulation).run_experiments()

    def simulation_assumptions(self) -> dict[str, str]:
        """Say in a clause how noisy `simulated` makes each experiment, by the experiment's name."""
        experimenters = self.experimenters()
        return {name: assumption(experimenter.spec) for name, experimenter in experimenters.items()}
