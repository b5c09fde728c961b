"""Labelled texts: each row of a table, or a target in it, is one vector at each layer."""

import functools
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.analyses import geometry
from layerclaims.analyses.states import HiddenStates
from layerclaims.corrections import Correction
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.evidence.fixtures import Arrays, Provenance, halved
from layerclaims.evidence.states import SERVED, LoadedModel, States, Stimulus
from layerclaims.evidence.texts import Rows
from layerclaims.kinds.sets import SetKind
from layerclaims.kinds.texts import placebo, reduction
from layerclaims.kinds.texts.measuring import MeasurementInputs, Measurer
from layerclaims.kinds.texts.prober import Prober
from layerclaims.kinds.texts.schema import TextRegistration, TextSet
from layerclaims.registration import layers as layer_rules
from layerclaims.registration.code import Code
from layerclaims.registration.request import Request
from layerclaims.registration.schema import Prompt
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise
from layerclaims.study import Description


class Texts(SetKind[TextRegistration]):
    name = "texts"
    schema = TextRegistration
    noun = "texts"
    corrections = (Correction.TRANSFER, Correction.FOLDS, Correction.INFLUENCE)

    @property
    def sets(self) -> dict[str, TextSet]:
        return self.registration.stimuli.sets

    @memoise
    def rows(self, name: str) -> Rows:
        if len(found := Rows.read(self.root / self.sets[name].file, self.sets[name].layout)) < 2:
            raise LayerclaimsError(
                f"{found.path}: has one row, and no statistic is of one. Add more."
            )
        return found

    @memoise
    def probers(self) -> dict[str, Prober]:
        rows, analysis = {name: self.rows(name) for name in self.sets}, self.registration.analysis
        return {
            name: Prober(name, probe, rows, analysis, self.sample_path)
            for name, probe in self.registration.stimuli.probes.items()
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
        return [
            *map(str.strip, rows.texts),
            *((column, group) for group in rows.units.names if column),
        ]

    def texts(self, name: str) -> Iterable[str]:
        return self.rows(name).ordered(self.rows(name).texts)

    def _stimuli(self, name: str, prompt: Prompt | None) -> list[Stimulus]:
        return self.rows(name).stimuli(prompt if isinstance(prompt, str) else None)

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        self.data_digests()  # a bad label or measurement is refused before any model loads
        return [each for name in sorted(self.sets) for each in self._stimuli(name, prompt)]

    def _may_use_unnamed_columns(self, name: str) -> bool:
        """A set's own digest leaves those out, as they are mostly a library's index."""
        spec, probes = self.sets[name], self.registration.stimuli.probes.values()
        used: list[Any] = [spec.text, spec.target, spec.span, spec.group]
        used += (each for p in probes for each in (p.labels, p.split, p.control))
        flat = (c for each in used for c in (each if isinstance(each, tuple) else [each]))
        return self.rows(name).has_unnamed_columns and any(isinstance(c, int) for c in flat)

    @memoise
    def data_digests(self) -> dict[str, str]:
        self.probers()  # or a study could be locked with labels that no probe can use
        found = {name: self.rows(name).digest for name in self.sets}
        found |= {f"{n}/{key}": each for n in self.sets for key, each in self.spaces(n).items()}
        for name in filter(self._may_use_unnamed_columns, self.sets):
            probes = (
                each["columns"].get(name) for _, each in sorted(self._probes_recipe().items())
            )
            found[f"{name}/columns"] = digest(
                [self._set_recipe(name)["digest"], *filter(None, probes)]
            )
        return found | {f"measurements/{each.name}": each.digest() for each in self._measurers()}

    @memoise
    def code(self, model: str | None = None) -> Code:
        return {path: own for each in self._measurers(model) for path, own in each.code().items()}

    def samples(self) -> dict[str, Iterable[str]]:
        return {name: self.rows(name).texts for name in self.sets}

    def placebo(
        self, noise: Noise, effect: float, prompt: Prompt | None
    ) -> tuple[Array, Array | None]:
        sets = {name: self.rows(name) for name in sorted(self.sets)}
        return placebo.states(sets, self.probers().values(), noise, effect)

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        if isinstance(prompt, dict):
            raise LayerclaimsError(f'{self.path}: texts take one prompt. Write prompt = "...".')
        targeted = any(
            rows.spans[0] or rows.layout.every_token for rows in map(self.rows, self.sets)
        )
        if pooling == SERVED and (targeted or self.registration.stimuli.chat):
            raise LayerclaimsError(
                f"{self.path}: a served model embeds a whole text in its own way, so it takes no "
                "target, span, every_token or chat. Name another pooling."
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
        rows, spec = self.rows(name), self.sets[name]
        used = [*zip(*rows.ordered(rows.trimmed), strict=True), rows.ordered(rows.units.names)]
        vectors = layer_rules.written(self.registration.window(spec.vectors))
        found = {"digest": digest(used), "vectors": vectors, "dimension": spec.dimension}
        found |= spec.model_dump(include={"spill", "every_token"}, exclude_defaults=True)
        return found | self.spaces(name)

    @memoise
    def _probes_recipe(self) -> dict[str, Any]:
        return {name: prober.recipe() for name, prober in self.probers().items()}

    def recipe(self, model: str) -> dict[str, Any]:
        stimuli = self.registration.stimuli
        found: dict[str, Any] = {"bos": stimuli.bos, "probes": self._probes_recipe()}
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
        if found := re.fullmatch(r"probes\.([^.]+)\.columns\.(.+)", field):
            if spec := self.sets.get(found[2]):
                return f"the digest of what the probe {found[1]} reads in {spec.file}"
        return super().field_name(field)

    def _layers(self, blocks: int, name: str | None = None) -> list[int]:
        """The layers that are read; or those of them whose vectors a set keeps."""
        named, read = self.registration.layers, self.registration.stimuli.layers
        wanted = layer_rules.present(self.sets[name].vectors if name else "all", named, blocks)
        return [layer for layer in layer_rules.present(read, named, blocks) if layer in wanted]

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        size, halves = sum(each.size(width) for each in self.probers().values()), 0
        for name, spec in self.sets.items():
            rows = self.rows(name)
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
        if spec.every_token:
            found = reduction.by_text(found, np.bincount(rows)[order])
        for layer in self._layers(states.blocks, name):
            found |= halved(f"vectors/{layer}", floats(own.layer(layer)))
        return reduction.packed(f"sets/{name}", found)

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        if not (layers := self._layers(states.blocks)):
            raise LayerclaimsError(
                f"{self.path}: {model} has none of stimuli.layers. Correct them."
            )
        arrays = {"layers": np.array(layers)}
        for name in self.sets:
            arrays |= self._geometry(states, pooling, name)
        for prober in self.probers().values():
            arrays |= prober.reduce(functools.partial(self._states, states, pooling))
        return arrays

    def measure(
        self,
        model: str,
        states: States,
        pooling: str,
        prompt: Prompt | None,
        reduced: Arrays,
        loaded: LoadedModel | None,
        failures: dict[str, str] | None = None,
    ) -> Arrays:
        arrays, seed = Arrays(), self.registration.analysis.seed
        for each in self._measurers(model):
            name = each.spec.set
            probes = {n: p.result(reduced, states.blocks + 1) for n, p in self.probers().items()}
            table = self.rows(name).table().iloc[self._places(states, name)[1]]
            own = replace(self._states(states, pooling, name), rows=table)
            inputs = MeasurementInputs(own, self._stimuli(name, prompt), probes, seed, loaded)
            try:
                arrays |= each.run(inputs)
            except LayerclaimsError as error:
                if failures is None:
                    raise
                failures[each.name] = str(error).splitlines()[-1]
        return arrays

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark | Defect]:
        for name in self.sets:
            ratios = arrays[f"sets/{name}/norm"]
            if ratios.max() > self.registration.analysis.massive_norm:
                times, layer = ratios.max(), arrays["layers"][ratios.argmax()]
                yield Remark(
                    f"massive activation in {name}, {times:.0f}× the median norm (layer {layer})"
                )
            if defect := self.rows(name).defect():
                yield defect

    def describe(self) -> Description:
        stimuli, items = self.registration.stimuli, []
        for name, spec in self.sets.items():
            said = f"{name}: the {len(self.rows(name)):,} rows of {spec.file}"
            said += ", read at their targets" if self.rows(name).spans[0] else ""
            said += ", read at every token" if spec.every_token else ""
            said += f", in groups by the column {spec.group}" if spec.group else ""
            items.append(f"{said}, with the digest {self.data_digests()[name]}")
        items += [prober.describe() for prober in self.probers().values()]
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
