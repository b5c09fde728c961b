"""Labelled texts: each row of a table, or a target in it, is one vector at each layer."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.corrections import Correction
from layerclaims.datasets.states import SERVED, States
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.methods.geometry import geometry
from layerclaims.methods.interventions import probe_directions
from layerclaims.methods.interventions.direction_edits import DirectionSpec
from layerclaims.methods.interventions.directions import Direction, Origin
from layerclaims.methods.interventions.experimenter import chooses_heads
from layerclaims.methods.interventions.simulated_experiments import SimulatedModel
from layerclaims.methods.interventions.simulated_metrics import assumption
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts import placebo, reduction, summaries
from layerclaims.methods.texts.inputs import TextInputs
from layerclaims.methods.texts.measuring import MeasurementInputs
from layerclaims.methods.texts.schema import TextRegistration
from layerclaims.models import layers as layer_rules
from layerclaims.models.request import Request
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise, Simulation

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob


class Texts(TextInputs):
    name = "texts"
    schema = TextRegistration
    noun = "texts"
    corrections = (
        Correction.TRANSFER,
        Correction.FOLDS,
        Correction.INFLUENCE,
        Correction.REPEATS,
        Correction.SKEW,
        Correction.SIGNED,
        Correction.CHOSEN,
    )

    def placebo(
        self, noise: Noise, effect: float, prompt: Prompt | None
    ) -> tuple[Array, Array | None]:
        sets = {name: self.rows(name) for name in sorted(self.sets)}
        if not sets:
            return np.empty((0, len(noise.layers), noise.width)), None
        return placebo.states(sets, self.probers().values(), noise, effect)

    def simulated(self, model: str, noise: Noise, simulation: Simulation) -> Arrays:
        return SimulatedModel(self.experimenters(model), noise, simulation).run_experiments()

    def simulation_assumptions(self) -> dict[str, str]:
        return {name: assumption(each.spec) for name, each in self.experimenters().items()}

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        if isinstance(prompt, dict):
            raise LayerclaimsError(f'{self.path}: texts take one prompt. Write prompt = "...".')
        stimuli = self.registration.stimuli
        if prompt and stimuli.experiments:
            raise LayerclaimsError(
                f"{self.path}: experiments take no prompt. Write it in the texts."
            )
        targeted = any(
            rows.spans[0] or rows.layout.every_token for rows in map(self.rows, self.sets)
        )
        if pooling == SERVED and (
            targeted or stimuli.chat or stimuli.experiments or stimuli.site != "residual"
        ):
            raise LayerclaimsError(
                f"{self.path}: a served model embeds a whole text in its own way, so it takes no "
                "target, span, every_token, chat, site or experiment. Name another pooling."
            )

    def request(self, model: str, pooling: str) -> Request:
        stimuli = self.registration.stimuli
        layers = (self.registration.window(stimuli.layers),)
        return Request(
            poolings=(pooling,),
            layers=layers,
            start=stimuli.bos,
            chat=stimuli.in_chat(model),
            site=stimuli.site,
        )

    def _layers(self, blocks: int, name: str | None = None) -> list[int]:
        """The layers that are read; or those of them whose vectors a set keeps."""
        named, read = self.registration.layers, self.registration.stimuli.layers
        wanted = layer_rules.present(self.sets[name].vectors if name else "all", named, blocks)
        return [layer for layer in layer_rules.present(read, named, blocks) if layer in wanted]

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        size, halves = sum(e.size(width) for e in self.probers(of_corpora=False).values()), 0
        for name in self._own_sets:
            rows, spec = self.rows(name), self.sets[name]
            size += 8 * len(rows) * (1 + bool(rows.spans[0]) + spec.dimension) + 4 * width
            halves += len(rows) * width * len(self._layers(blocks, name))
        remedy = "Keep fewer layers' `vectors`, read fewer `layers`, or use fewer rows"
        return size * len(self._layers(blocks)) + 2 * halves, remedy

    def _places(self, states: States, name: str) -> tuple[Array, Array]:
        """Where a set's vectors are among the states, and each one's row."""
        first = sum(len(self.rows(other)) for other in self.sets if other < name)
        stop = first + len(self.rows(name))
        owners = np.arange(stop) if states.owners is None else states.owners
        if states.owners is None and self.sets[name].every_token:
            raise LayerclaimsError(
                f"{self.path}: every_token needs the model's tokenizer, which imported states do "
                "not bring. Use `extract`, or give the file a row for each token."
            )
        places = np.flatnonzero((first <= owners) & (owners < stop))
        return places, owners[places] - first

    def _states(self, states: States, pooling: str, name: str) -> HiddenStates:
        """A set's, in its file's order."""
        places, rows = self._places(states, name)
        read, units = functools.partial(states.layer, places, pooling), self.rows(name).units
        width = max(states.widths or [states.width])
        return HiddenStates(
            read, self._layers(states.blocks), states.blocks + 1, width, units.take(rows)
        )

    def _geometry(self, states: States, pooling: str, name: str) -> Arrays:
        """Of a set's vectors in its `order`, with those that it keeps."""
        spec, order, rows = self.sets[name], self.rows(name).order, self._places(states, name)[1]
        own = self._states(states, pooling, name)[
            np.argsort(np.argsort(order)[rows], kind="stable")
        ]
        found = geometry.measure(own, dimension=spec.dimension, name=f"the geometry of {name}")
        if spec.corpus:
            analysis, arrays = self.registration.analysis, Arrays()
            sample = own.units.sample(self.sample_path(name), analysis.resamples, analysis.seed)
            result = geometry.GeometryResult(own, found, own.layers, own.depth, sample)
            for key in result.names:
                arrays |= summaries.stored(f"{name}/{key}", result.estimate(key))
            kept = {key: found[key] for key in ("norm", "by-dimension", "activations")}
            return arrays | reduction.packed(f"sets/{name}", kept)
        if spec.every_token:
            found = reduction.by_text(found, np.bincount(rows)[order])
        for layer in self._layers(states.blocks, name):
            found |= kept_vectors.stored(f"vectors/{layer}", floats(own.layer(layer)))
        return reduction.packed(f"sets/{name}", found)

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        if not (layers := self._layers(states.blocks)):
            raise LayerclaimsError(
                f"{self.path}: {model} has none of stimuli.layers. Correct them."
            )
        arrays = {"layers": np.array(layers)}
        stimuli = self.registration.stimuli
        probed = {
            each for probe in stimuli.probes.values() for each in (probe.set, *probe.transfer)
        }
        for name, spec in self.sets.items():
            if not (spec.corpus and name in probed):
                arrays |= self._geometry(states, pooling, name)
        for name, prober in self.probers().items():
            own = prober.reduce(functools.partial(self._states, states, pooling))
            if stimuli.is_of_corpus(name):
                own = prober.summary(own | {"layers": arrays["layers"]}, states.blocks + 1)
            arrays |= own
        return arrays

    def _experiments(
        self,
        model: str,
        job: "ExtractionJob",
        probe_direction: Callable[[DirectionSpec], Direction],
    ) -> Arrays:
        """Run a model's experiments. Those that choose their heads come after the rest."""
        arrays, experimenters = Arrays(), self.experimenters(model)
        for experimenter in sorted(experimenters.values(), key=chooses_heads):
            spec, direction = experimenter.spec, None
            if isinstance(spec, DirectionSpec) and experimenter.registered.direction_probe:
                direction = probe_direction(spec)
            if spec.head_choice:
                grid = experimenters[spec.head_choice.of].result(arrays, ())
                spec = experimenter.with_chosen_heads(grid)
            arrays |= experimenter.run(job, spec, direction)
        return arrays

    def _probe_direction(
        self, states: States, pooling: str, probes: Mapping[str, ProbeResult], spec: DirectionSpec
    ) -> Direction:
        """Take the direction of the study's probe that an experiment names."""
        stimuli, name = self.registration.stimuli, str(spec.direction)
        probed_states = self._states(states, pooling, stimuli.probes[name].set)
        seed, origin = self.registration.analysis.seed, Origin(site=stimuli.site)
        return probe_directions.of_probe(probes[name], probed_states, spec, seed, origin)

    def assist(self, model: str, job: "ExtractionJob") -> None:
        """Share in the experiments that need no other result, which only the first process has."""
        for experimenter in self.experimenters(model).values():
            if not (chooses_heads(experimenter) or experimenter.registered.direction_probe):
                experimenter.run(job)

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
        arrays, seed = Arrays(), self.registration.analysis.seed
        probers = self.probers(of_corpora=False).items()
        probes = {name: each.result(reduced, states.blocks + 1) for name, each in probers}
        if job:
            probe_direction = functools.partial(self._probe_direction, states, pooling, probes)
            arrays |= self._experiments(model, job, probe_direction)
        elif self.experimenters(model) and failures is None:
            raise LayerclaimsError(
                f"{self.path}: its experiments need the model, which imported states do not bring. "
                "Use `extract`, or give each experiment its `models`."
            )
        for each in self._measurers(model):
            name = each.spec.set
            table = self.rows(name).table().iloc[self._places(states, name)[1]]
            own = replace(self._states(states, pooling, name), rows=table)
            inputs = MeasurementInputs(own, self._stimuli(name, prompt), probes, seed, job)
            try:
                arrays |= each.run(inputs)
            except LayerclaimsError as error:
                if failures is None:
                    raise
                failures[each.name] = str(error).splitlines()[-1]
        return arrays

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark | Defect]:
        for experimenter in self.experimenters().values():
            yield from experimenter.remarks(arrays)
        for name in self.sets:
            ratios = arrays.get(f"sets/{name}/norm", np.zeros(1))
            if ratios.max() > self.registration.analysis.massive_norm:
                times, layer = ratios.max(), arrays["layers"][ratios.argmax()]
                yield Remark(
                    f"massive activation in {name}, {times:.0f}× the median norm (layer {layer})"
                )
            if name in self._own_sets and (defect := self.rows(name).defect()):
                yield defect
