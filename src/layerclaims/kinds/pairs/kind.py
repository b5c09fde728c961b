"""Pairs of sentences: each sentence is pooled to one vector at every layer."""

import dataclasses
from typing import Any

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.evidence.downloads import Download
from layerclaims.evidence.fixtures import Arrays, Provenance
from layerclaims.evidence.states import States, Stimulus
from layerclaims.kinds.pairs import reading, reduction
from layerclaims.kinds.pairs.corpora import CORPORA
from layerclaims.kinds.pairs.reading import Layout, Pair
from layerclaims.kinds.pairs.schema import PairRegistration, PairSet
from layerclaims.study import Description, Kind


class Pairs(Kind[PairRegistration]):
    name = "pairs"
    schema = PairRegistration
    study_attributes = ("pairs", "sets")

    @property
    def sets(self) -> dict[str, PairSet]:
        return self.registration.stimuli.sets

    def set_name(self, name: str | None) -> str:
        """A set's name, which may be left out if there is only one."""
        if name is None and len(self.sets) == 1:
            return next(iter(self.sets))
        if name is None or name not in self.sets:
            cause = unknown("set of pairs", name or "", self.sets)
            raise LayerclaimsError(f"{self.path}: {cause}.")
        return name

    def layout(self, name: str) -> Layout:
        """How to read a set's own file."""
        spec, settings = self.sets[name], {field.name for field in dataclasses.fields(Layout)}
        scored = not spec.label or bool(spec.labels or spec.score_range)
        return Layout(**spec.model_dump(include=settings), scored=scored)

    @memoise
    def pairs(self, name: str) -> list[Pair]:
        """The pairs of one set, in the order of the fixtures."""
        spec = self.sets[self.set_name(name)]
        if spec.corpus:
            found = CORPORA[spec.corpus].load()
        else:
            found = reading.read(self.root / spec.source, self.layout(name))
        if spec.label:
            labels = sorted({pair.label for pair in found if pair.label})
            found = [pair for pair in found if pair.label == reading.label_key(spec.label)]
            if not found:
                cause = unknown("label", spec.label, labels[:20])
                raise LayerclaimsError(f"{self.path}: stimuli.sets.{name}.label: {cause}.")
        if len(found) < (spec.sample or 0):
            raise LayerclaimsError(
                f"{self.path}: stimuli.sets.{name}.sample: there are only {len(found)} pairs. "
                "Ask for fewer."
            )
        return found[: spec.sample]

    @memoise
    def _texts(self) -> dict[str, str]:
        """Each distinct text, and the first row that has it."""
        found: dict[str, str] = {}
        for name, spec in sorted(self.sets.items()):
            for pair in sorted(self.pairs(name), key=lambda pair: pair.row):
                for text in pair[:2]:
                    found.setdefault(text, f"{spec.source}: row {pair.row}")
        return dict(sorted(found.items()))

    def stimuli(self) -> list[Stimulus]:
        return [Stimulus(text, None, where) for text, where in self._texts().items()]

    def shape(self) -> tuple[int, ...]:
        return (len(self._texts()),)

    @memoise
    def data_digests(self) -> dict[str, str]:
        # A corpus's digest is pinned, so the corpus need not be here.
        return {
            name: CORPORA[spec.corpus].digest
            if spec.corpus
            else reading.fingerprint(self.pairs(name))
            for name, spec in self.sets.items()
        }

    def downloads(self) -> list[Download]:
        named = dict.fromkeys(spec.corpus for spec in self.sets.values() if spec.corpus)
        return [CORPORA[name].download for name in named]

    def pooling(self, asked: str | None) -> str:
        return asked or "mean"

    def check_reading(self, pooling: str | None, prompt: str | None) -> None:
        """Every pooling and prompt makes sense."""

    def recipe(self, model: str) -> dict[str, Any]:
        sets = {
            name: {
                "digest": self.data_digests()[name],
                "bins": list(spec.edges.values()),
                "vectors": spec.kept_layers(model),
                **spec.model_dump(include={"label", "sample", "dimensions"}),
            }
            for name, spec in self.sets.items()
        }
        return {"sets": sets, **self.registration.stimuli.model_dump(include={"slices", "widths"})}

    def field_name(self, field: str) -> str:
        for name, spec in self.sets.items():
            if field == f"sets.{name}.digest":
                return f"the digest of {spec.source}"
        return super().field_name(field)

    def reduce(self, model: str, states: States, pooling: str) -> Arrays:
        index = {text: row for row, text in enumerate(self._texts())}
        arrays: Arrays = {}
        for name, spec in self.sets.items():
            pairs = self.pairs(name)
            places = np.array([[index[pair.first], index[pair.second]] for pair in pairs])
            sample = reduction.Sample(spec, places, [pair.score for pair in pairs])
            found = reduction.reduce(self.registration.stimuli, sample, model, states, pooling)
            arrays |= {f"{name}/{key}": array for key, array in found.items()}
        return arrays

    def flags(self, arrays: Arrays, made: Provenance | None) -> list[str]:
        times = made.first_token_ratio if made else None
        if not times or times <= self.registration.analysis.massive_norm:
            return []
        return [
            f"massive activation in the mean, whose first token has {times:.0f}× the last one's "
            "norm (the pooling “mean” leaves it out if the prompt is the tokenizer's BOS token)"
        ]

    def describe(self) -> Description:
        items = []
        for name, spec in self.sets.items():
            taken = f"{spec.sample:,} pairs" if spec.sample else "the pairs"
            taken += f" labelled {spec.label}" if spec.label else ""
            items.append(
                f"{name}: {taken} of {spec.source}, with the digest {self.data_digests()[name]}"
            )
        return Description("Each sentence is pooled at every layer. The sets of pairs are:", items)
