"""Labelled texts: each row of a table, or a target in it, is one vector at each layer."""

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.corrections import Correction
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.evidence.fixtures import Arrays, Provenance, halved
from layerclaims.evidence.states import SERVED, LoadedModel, States, Stimulus
from layerclaims.kinds.sets import SetKind
from layerclaims.kinds.texts import labels, reduction, spans
from layerclaims.kinds.texts.measuring import MeasurementInputs, Measurer
from layerclaims.kinds.texts.reduction import Prober
from layerclaims.kinds.texts.rows import Rows
from layerclaims.kinds.texts.schema import TextRegistration, TextSet
from layerclaims.registration import layers as layer_rules
from layerclaims.registration.request import Request
from layerclaims.registration.schema import Prompt
from layerclaims.stats.arrays import Array, floats
from layerclaims.study import Description


class Texts(SetKind[TextRegistration]):
    name = "texts"
    schema = TextRegistration
    noun = "texts"
    corrections = (Correction.TRANSFER,)

    @property
    def sets(self) -> dict[str, TextSet]:
        return self.registration.stimuli.sets

    @memoise
    def rows(self, name: str) -> Rows:
        return Rows(self.root / self.sets[name].file, self.sets[name])

    @memoise
    def probers(self) -> dict[str, Prober]:
        rows, seed = {name: self.rows(name) for name in self.sets}, self.registration.analysis.seed
        return {
            n: Prober(probe, rows, seed) for n, probe in self.registration.stimuli.probes.items()
        }

    def _measurers(self, model: str | None = None) -> list[Measurer]:
        """Those that run on a model, or all."""
        return [
            Measurer(self.root, name, spec)
            for name, spec in self.registration.stimuli.measurements.items()
            if model is None or model in (spec.models or [model])
        ]

    def members(self, name: str) -> Iterable[Hashable]:
        rows, column = self.rows(name), self.sets[name].group
        return [*map(str.strip, rows.texts), *((column, group) for group in rows.groups if column)]

    def texts(self, name: str) -> Iterable[str]:
        return self.rows(name).texts

    def _stimuli(self, name: str, prompt: Prompt | None) -> list[Stimulus]:
        rows, own = self.rows(name), prompt if isinstance(prompt, str) else None
        return [Stimulus(rows.texts[r], rows.spans[r], rows.where(r), own) for r in rows.file_order]

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        self.data_digests()  # a bad label or measurement is refused before any model loads
        return [each for name in sorted(self.sets) for each in self._stimuli(name, prompt)]

    @memoise
    def data_digests(self) -> dict[str, str]:
        self.probers()  # or a study could be locked with labels that no probe can use
        found = {name: self.rows(name).digest for name in self.sets}
        found |= {f"{n}/{key}": each for n in self.sets for key, each in self.spaces(n).items()}
        return found | {f"measurements/{each.name}": each.digest() for each in self._measurers()}

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        if isinstance(prompt, dict):
            raise LayerclaimsError(f'{self.path}: texts take one prompt. Write prompt = "...".')
        targeted = any(spec.target or spec.span for spec in self.sets.values())
        if pooling == SERVED and (targeted or self.registration.stimuli.chat):
            raise LayerclaimsError(
                f"{self.path}: a served model embeds a whole text in its own way, so it takes no "
                "target, span or chat. Name another pooling."
            )

    def request(self, model: str, pooling: str) -> Request:
        stimuli = self.registration.stimuli
        layers = (self.registration.window(stimuli.layers),)
        return Request(
            poolings=(pooling,), layers=layers, start=stimuli.bos, chat=stimuli.in_chat(model)
        )

    @memoise
    def _set_recipe(self, name: str) -> dict[str, Any]:
        """Its digest is of the columns that the fixture depends on."""
        rows = self.rows(name)
        used: list[Any] = [*zip(*rows.trimmed, strict=True), rows.groups]
        for _, prober in sorted(self.probers().items()):
            if name == (probe := prober.probe).set:
                control = None if prober.control is None else prober.control.tolist()
                used += [labels.values(rows, probe), prober.folds.tolist(), control]
        vectors = layer_rules.written(self.registration.window(rows.spec.vectors))
        found = {"digest": digest(used), "vectors": vectors, "dimension": rows.spec.dimension}
        return found | self.spaces(name)

    def recipe(self, model: str) -> dict[str, Any]:
        stimuli = self.registration.stimuli
        unused = {"probes": {"__all__": {"same_groups"}}}  # until a claim is judged
        found = stimuli.model_dump(mode="json", include={"bos", "probes"}, exclude=unused)
        found["measurements"] = {
            each.name: {
                **each.spec.model_dump(mode="json", exclude={"models"}),
                "source": self.data_digests()[f"measurements/{each.name}"],
                "rows": self.rows(each.spec.set).digest_in_order,
            }
            for each in self._measurers(model)
        }
        if stimuli.probes or found["measurements"]:
            found["seed"] = self.registration.analysis.seed
        return found | {
            "chat": stimuli.in_chat(model),
            "layers": layer_rules.written(self.registration.window(stimuli.layers)),
            "sets": {name: self._set_recipe(name) for name in self.sets},
        }

    def field_name(self, field: str) -> str:
        for each in self._measurers():
            if field == f"measurements.{each.name}.source":
                return f"the digest of {listing([each.path.name, *each.spec.files])}"
            if field == f"measurements.{each.name}.rows":
                return f"the digest of {self.sets[each.spec.set].file}, in its order"
        return super().field_name(field)

    def _layers(self, blocks: int, name: str | None = None) -> list[int]:
        """The layers that are read; or those of them whose vectors a set keeps."""
        named, read = self.registration.layers, self.registration.stimuli.layers
        wanted = layer_rules.present(self.sets[name].vectors if name else "all", named, blocks)
        return [layer for layer in layer_rules.present(read, named, blocks) if layer in wanted]

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        numbers, halves = sum(each.numbers(width) for each in self.probers().values()), 0
        for name, spec in self.sets.items():
            rows = self.rows(name)
            numbers += 2 * len(rows) * (1 + bool(rows.words) + spec.dimension)
            halves += len(rows) * width * len(self._layers(blocks, name))
        remedy = "Keep fewer layers' `vectors`, read fewer `layers`, or use fewer rows"
        return 4 * numbers * len(self._layers(blocks)) + 2 * halves, remedy

    def _first(self, name: str) -> int:
        """The place among the states of a set's first row."""
        return sum(len(self.rows(other)) for other in self.sets if other < name)

    def _vectors(self, states: States, pooling: str, layer: int, name: str) -> Array:
        places = self._first(name) + np.argsort(self.rows(name).file_order)
        return floats(states.layer(places, pooling, layer))

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        if not (layers := self._layers(states.blocks)):
            raise LayerclaimsError(
                f"{self.path}: {model} has none of stimuli.layers. Correct them."
            )
        arrays, by_layer = {"layers": np.array(layers)}, []
        kept = {name: self._layers(states.blocks, name) for name in self.sets}
        for layer in layers:
            read = functools.cache(functools.partial(self._vectors, states, pooling, layer))
            own: Arrays = {}
            for name in self.sets:
                found = reduction.geometry(read(name), self.rows(name))
                own |= {f"sets/{name}/{key}": array for key, array in found.items()}
                if layer in kept[name]:
                    arrays |= halved(f"sets/{name}/vectors/{layer}", read(name))
            for name, prober in self.probers().items():
                own |= {f"probes/{name}/{key}": array for key, array in prober(read).items()}
            # A served model's layers may differ in width, so these cannot be stacked.
            arrays |= {
                f"{key}/{layer}": own.pop(key) for key in list(own) if key.endswith("/direction")
            }
            by_layer.append(own)
        return arrays | reduction.stacked(by_layer)

    def direction_key(self, probe: str, layer: int) -> str:
        return f"probes/{probe}/{self.probers()[probe].tasks[-1].name}/direction/{layer}"

    def measure(
        self,
        model: str,
        states: States,
        pooling: str,
        prompt: Prompt | None,
        reduced: Arrays,
        loaded: LoadedModel | None,
    ) -> Arrays:
        layers, arrays = self._layers(states.blocks), Arrays()
        directions = {
            probe: {layer: reduced[self.direction_key(probe, layer)] for layer in layers}
            for probe in self.probers()
        }
        for each in self._measurers(model):
            name, seed = each.spec.set, self.registration.analysis.seed
            read = functools.partial(
                states.layer, self._first(name) + np.arange(len(self.rows(name))), pooling
            )
            rows, stimuli = self.rows(name), self._stimuli(name, prompt)
            inputs = MeasurementInputs(rows, stimuli, read, layers, directions, seed, loaded)
            arrays |= each.run(inputs)
        return arrays

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark | Defect]:
        for name, spec in self.sets.items():
            ratios = arrays[f"sets/{name}/norm"]
            if ratios.max() > self.registration.analysis.massive_norm:
                times, layer = ratios.max(), arrays["layers"][ratios.argmax()]
                yield Remark(
                    f"massive activation in {name}, {times:.0f}× the median norm (layer {layer})"
                )
            rows = self.rows(name)
            for row in rows.file_order if spec.span and not spec.target else ():
                if spans.cuts_a_word(rows.texts[row], rows.spans[row] or (0, 0)):
                    yield Defect(
                        f"{spec.file}: row {rows.numbers[row]} has a span that cuts a word",
                        "Correct it; if you mean that, name a `target` column with what each holds",
                    )
                    break

    def describe(self) -> Description:
        stimuli, items = self.registration.stimuli, []
        for name, spec in self.sets.items():
            said = f"{name}: the {len(self.rows(name)):,} rows of {spec.file}"
            said += ", read at their targets" if spec.target or spec.span else ""
            said += f", in groups by the column {spec.group}" if spec.group else ""
            items.append(f"{said}, with the digest {self.data_digests()[name]}")
        for name, probe in stimuli.probes.items():
            folds = f"{probe.folds} folds"
            if isinstance(probe.folds, str):
                folds = f"the folds of the column {probe.folds}"
            penalty = f"{probe.penalty:g}" if probe.penalty else "chosen in each training fold"
            said = (
                f"The probe {name}: ridge regression of {probe.label} in {probe.set}, with {folds}"
            )
            said += f", the penalty {penalty}, and {probe.permutations:,} shuffles of the labels"
            said += f"; a control task by {probe.control}" if probe.control else ""
            items.append(
                said + (f"; transfer to {listing(probe.transfer)}" if probe.transfer else "")
            )
        for each in self._measurers():
            source = self.data_digests()[f"measurements/{each.name}"]
            items.append(
                f"The measurement {each.name}: {each.spec.function} on {each.spec.set}, "
                f"with the digest {source}"
            )
        chat = (
            " A model's chat template frames it, where the study says so." if stimuli.chat else ""
        )
        return Description(
            f"Each row is read as one vector at each layer.{chat} The study has:", items
        )
