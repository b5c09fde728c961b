"""Pairs of sentences: each sentence is pooled to one vector at every layer."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import folded, gist_with_symbols, key_for_repeats, listing
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import Description
from layerclaims.corrections import Correction
from layerclaims.datasets.cells import text_of
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import States, Stimulus
from layerclaims.errors import LayerclaimsError, Remark, unknown
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import Option
from layerclaims.methods.embeddings.pairs import reading, reduction
from layerclaims.methods.embeddings.pairs.corpora import CORPORA, stsb_groups
from layerclaims.methods.embeddings.pairs.reading import Layout, Pair
from layerclaims.methods.embeddings.pairs.schema import PairRegistration, PairSet
from layerclaims.methods.sets import SetKind
from layerclaims.models import layers as layer_rules
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise, standardised
from layerclaims.stats.units import joined_by, linked, numbered

_WORKING = 1.3  # standard deviations of the cosine for one of the score: a correlation of 0.8


class Pairs(SetKind[PairRegistration]):
    name = "pairs"
    schema = PairRegistration
    embeds = True
    corrections = (
        Correction.LINKED,
        Correction.UNSEEN,
        Correction.FILE_ORDER,
        Correction.CHANCE,
        Correction.REPEATS,
        Correction.SKEW,
    )
    noun = "pairs"
    roles = ("first", "second")

    @property
    def sets(self) -> dict[str, PairSet]:
        return self.registration.stimuli.sets

    def layout(self, name: str) -> Layout:
        """How to read a set's own file."""
        spec, settings = self.sets[name], {field.name for field in dataclasses.fields(Layout)}
        scored = not spec.label or bool(spec.labels or spec.score_range)
        return Layout(**spec.model_dump(include=settings), scored=scored)

    def pairs(self, name: str) -> list[Pair]:
        """The pairs of one set, in the order of the fixtures."""
        return list(self._pairs(name))

    @memoise
    def _sheet(self, name: str) -> Sheet:
        return reading.open_sheet(self.root / self.sets[name].source, self.layout(name))

    def sheet(self, name: str) -> Sheet:
        """The rows of a set's own file that are its pairs, in the order of the fixtures."""
        return self._sheet(name).only([pair.row for pair in self._pairs(name)])

    @memoise
    def _pairs(self, name: str) -> list[Pair]:
        spec = self.sets[self.set_name(name)]
        if spec.corpus:
            found = CORPORA[spec.corpus].load()
        else:
            found = reading.pairs_in(self._sheet(name), self.layout(name))
        if spec.label:
            if spec.file:
                reading.check_labels(self._sheet(name), self.layout(name))
            labels = sorted({pair.label for pair in found if pair.label})
            found = [pair for pair in found if pair.label == self.layout(name).key(spec.label)]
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
    def group_names(self, name: str) -> list[str] | None:
        """The group of each of a set's pairs, if the set names a column of them."""
        column = self.sets[name].group
        return self.sheet(name).ids(Column("group", column), "group") if column else None

    @memoise
    def segments(self, name: str) -> list[str] | None:
        column = self.sets[name].segment
        return self.sheet(name).classes(Column("segment", column), "segment") if column else None

    def _group_names_with_repeats_joined(self, name: str) -> list[str] | None:
        """Return each pair's named group, once the groups that hold the same pair are joined."""
        group_names = self.group_names(name)
        if group_names is None:
            return None
        pairs = [pair[:2] for pair in self._pairs(name)]
        key = key_for_repeats(text for pair in pairs for text in pair)
        if self.sets[name].corpus:  # A pinned corpus has fixed groups.
            key = gist_with_symbols
        contents = [frozenset(map(key, pair)) for pair in pairs]
        return joined_by(group_names, contents)

    @memoise
    def groups(self, name: str) -> Array | None:
        """Number the named groups, or else the groups of pairs that share a sentence.

        None means that each pair stands alone.
        """
        spec = self.sets[name]
        if spec.group or (spec.corpus and spec.label):  # SNLI uses a premise once for each label
            return numbered(self._group_names_with_repeats_joined(name))
        if spec.corpus == "stsb":
            groups = stsb_groups()[: spec.sample]
        else:
            first, second, *_ = zip(*self._pairs(name), strict=True)
            same_text = folded if spec.corpus else None  # A pinned corpus has fixed groups.
            groups = linked(range(len(first)), first, second, key=same_text)
        return numbered([*map(str, groups)]) if len(set(groups)) < len(groups) else None

    def sample_path(self, name: str) -> tuple[str, ...]:
        if not (spec := self.sets[name]).corpus:
            return self.sets[first := self.first_tied(name)].source, first
        return (spec.corpus, spec.label.casefold()) if spec.label else (spec.corpus,)

    def sampled(self, name: str) -> tuple[str, Array | None]:
        if self.sets[name].corpus:
            return str(self.sample_path(name)), self.groups(name)
        return digest([pair.trimmed()[:2] for pair in self._pairs(name)]), self.groups(name)

    def _unsplit(self, name: str) -> Array | None:
        """The groups that the stored parts of `dimensions` keep whole."""
        spec = self.sets[name]
        return self.groups(name) if spec.dimensions and spec.corpus != "stsb" else None

    def texts(self, name: str) -> Iterable[str]:
        own = self._pairs(name) if self.sets[name].file else []
        return (text for pair in own for text in pair[:2])

    def members(self, name: str) -> Iterable[Hashable]:
        if not (file := self.sets[name].file):
            return ()
        groups = ((file, group) for group in self.group_names(name) or ())
        return [*(frozenset(pair.trimmed()[:2]) for pair in self._pairs(name)), *groups]

    @memoise
    def _texts(self, prompts: tuple[str | None, ...]) -> dict[tuple[str, str | None], str]:
        """Each distinct text with the prompt of its side, and the first row that has them."""
        found: dict[tuple[str, str | None], str] = {}
        for name, spec in sorted(self.sets.items()):
            for pair in sorted(self.pairs(name), key=lambda pair: pair.row):
                for prompted in zip(pair[:2], prompts, strict=True):
                    found.setdefault(prompted, f"{spec.source}: row {pair.row}")
        return dict(
            sorted(found.items(), key=lambda entry: (entry[0][0], prompts.index(entry[0][1])))
        )

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        found = self._texts(self.prompts(prompt)).items()
        return [Stimulus(text, None, where, own) for (text, own), where in found]

    @memoise
    def data_digests(self) -> dict[str, str]:
        # A corpus's digest is pinned, so the corpus need not be here.
        found = {}
        for name, spec in self.sets.items():
            corpus = CORPORA.get(str(spec.corpus))
            found[name] = corpus.digest if corpus else reading.fingerprint(self.pairs(name))
            found |= {f"{name}/{key}": each for key, each in self.spaces(name).items()}
            segments = self.segment_names(name) and self.segments(name)
            for key, column in {"groups": self.group_names(name), "segments": segments}.items():
                if column:
                    pairs = (pair.trimmed()[:3] for pair in self._pairs(name))
                    found[f"{name}/{key}"] = digest(sorted(zip(pairs, column, strict=True)))
            if spec.file:
                found[f"{name}/columns"] = self._other_cells(name)
        return found

    def _other_cells(self, name: str) -> str:
        """A digest of what else `table` gives of each pair, but for an index of the rows."""
        pairs, sheet = self._pairs(name), self.sheet(name)
        columns = {
            key: [text_of(cell) for cell in cells]
            for key, cells in sorted(reading.other_columns(sheet, self.layout(name)).items())
        }
        in_file = np.argsort([pair.row for pair in pairs])
        counts = [[str(first + row) for row in range(len(pairs))] for first in (0, 1)]
        kept = {
            k: own
            for k, own in columns.items()
            if [own[row] for row in in_file] not in counts or not k.startswith("column ")
        }
        rows = zip(([*p.trimmed()[:2], p.label or ""] for p in pairs), *kept.values(), strict=True)
        return digest([list(kept), sorted(rows)])

    def samples(self) -> dict[str, Iterable[str]]:
        return {
            name: [text for pair in self._pairs(name) for text in pair[:2]] for name in self.sets
        }

    def _places(self, name: str, prompt: Prompt | None) -> Array:
        """Each pair's two places among the stimuli."""
        first, second = prompts = self.prompts(prompt)
        index = {prompted: row for row, prompted in enumerate(self._texts(prompts))}
        return np.array(
            [[index[p.first, first], index[p.second, second]] for p in self._pairs(name)]
        )

    def placebo(self, noise: Noise, effect: float, prompt: Prompt | None) -> tuple[Array, None]:
        """A second sentence leans towards its first by its score."""
        found = noise.like([each.text for each in self.stimuli(prompt)])
        for name in self.sets if effect else ():
            scores = standardised(floats([pair.score or 0 for pair in self._pairs(name)]))
            first, second = self._places(name, prompt).T
            noise.lean(found, second, first, _WORKING * effect * scores)
        return found, None

    def downloads(self) -> list[Download]:
        named = dict.fromkeys(spec.corpus for spec in self.sets.values() if spec.corpus)
        return [CORPORA[name].download for name in named]

    def recipe(self, model: str) -> dict[str, Any]:
        sets = {
            name: {
                "digest": self.data_digests()[name],
                "bins": list(spec.edges.values()),
                "vectors": spec.kept_layers(model),
                **spec.model_dump(include={"label", "sample", "dimensions"}),
                **self.spaces(name),
            }
            for name, spec in self.sets.items()
        }
        for name in self.sets:
            if (groups := self._unsplit(name)) is not None:
                named = self.data_digests().get(f"{name}/groups")
                if self._group_names_with_repeats_joined(name) != self.group_names(name):
                    named = None
                sets[name]["groups"] = named or digest(groups.tolist())
        stimuli = self.registration.stimuli
        found = {"sets": sets, **stimuli.model_dump(include={"slices", "widths"})}
        found |= stimuli.model_dump(include={"precisions"}, exclude_defaults=True)
        found |= options.recipe(stimuli.precisions, stimuli.int8)
        if (window := self.registration.window(stimuli.layers)) != "last":
            found["layers"] = layer_rules.written(window)
        return found

    def _options(
        self, blocks: int, width_of: Callable[[int], int], similarity: str = "cosine"
    ) -> list[Option]:
        """All but the last layer's cosines in float32, which every fixture has among its views."""
        stimuli = self.registration.stimuli
        return [
            Option(layer, width, precision)
            for layer in sorted(
                {blocks, *layer_rules.present(stimuli.layers, self.registration.layers, blocks)}
            )
            for width in stimuli.prefix_widths(width_of(layer))
            for precision in dict.fromkeys(("float32", *stimuli.precisions))
            if (layer, precision, similarity) != (blocks, "float32", "cosine")
        ]

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        total = 0
        for name, spec in self.sets.items():
            each = 5 * 4 * (blocks + 1) + 2 * 2 * width * len(spec.kept_layers(model))
            each += 4 * len(self._options(blocks, lambda _: width))
            total += each * len(self._pairs(name))
        return (
            total,
            "Keep fewer layers' `vectors` or fewer options, or take a `sample` of the pairs",
        )

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        arrays: Arrays = {}
        for name, spec in self.sets.items():
            if spec.dimensions and len(set(states.widths or ())) > 1:
                raise LayerclaimsError(
                    f"{self.path}: {model} is served at another width than its layers have, so "
                    f"their dimensions cannot be compared. Remove stimuli.sets.{name}.dimensions."
                )
            pairs, places = self.pairs(name), self._places(name, prompt)
            sample = reduction.Places(
                spec, places, [pair.score for pair in pairs], self._unsplit(name)
            )
            found = reduction.reduce(self.registration.stimuli, sample, model, states, pooling)
            kept = self._options(states.blocks, states.width_of, states.similarity)
            found |= reduction.of_options(
                kept, self.registration.stimuli.int8, places, states, pooling
            )
            arrays |= {f"{name}/{key}": array for key, array in found.items()}
        return arrays

    @memoise
    def _unscored(self, name: str) -> int:
        if not (self.sets[name].file and self.sets[name].skip_unscored):
            return 0
        sheet = self._sheet(name)
        return len(sheet.rows) - len(reading.pairs_in(sheet, self.layout(name)))

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark]:
        for name, spec in self.sets.items():
            if skipped := self._unscored(name):
                yield Remark(f"{skipped:,} rows of {spec.file} have no score, and are left out")
            if spec.file and not spec.group and (groups := self.groups(name)) is not None:
                joined = f"{groups.max() + 1:,} groups, which intervals resample"
                yield Remark(f"shared sentences join the pairs of {spec.file} into {joined}")
        times = made.first_token_ratio if made else None
        if times and times > self.registration.analysis.massive_norm:
            yield Remark(
                f"its pooling takes in the first token, which has {times:.0f}× the last one's norm"
            )

    def account(self, name: str) -> str:
        spec, said = self.sets[name], f"{len(self._pairs(name)):,} pairs"
        if settings := [key for key in ("label", "sample", "skip_unscored") if getattr(spec, key)]:
            rows = CORPORA[spec.corpus].load() if spec.corpus else self._sheet(name).rows
            said += f"; {len(rows) - len(self._pairs(name)):,} are left out by {listing(settings)}"
        return said

    def describe(self) -> Description:
        items = []
        for name, spec in self.sets.items():
            taken = f"{spec.sample:,} pairs" if spec.sample else "the pairs"
            taken += f" labelled {spec.label}" if spec.label else ""
            taken += f", in groups by the column {spec.group}," if spec.group else ""
            items.append(
                f"{name}: {taken} of {spec.source}, with the digest {self.data_digests()[name]}"
            )
        sources = (CORPORA[s.corpus].title if s.corpus else s.source for s in self.sets.values())
        return Description(
            "Each sentence is pooled at every layer. The sets of pairs are:",
            items,
            f"sentence pairs from {listing(dict.fromkeys(sources))}",
            "Each sentence is pooled into one vector at each layer, and each pair is scored by the "
            "similarity of its two vectors.",
        )
