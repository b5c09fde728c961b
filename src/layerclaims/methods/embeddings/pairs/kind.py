"""Connect sets of sentence pairs to a study: what a model reads, and what its fixture keeps.

Each distinct sentence is a stimulus, and is pooled to one vector at every layer. A set's pairs are
always in "the order of the fixtures", which is that of their hashes and not that of their file.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import folded, gist_with_symbols, key_for_repeats, listing
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import StimuliDescription
from layerclaims.corrections import Correction
from layerclaims.datasets.cells import trimmed_text
from layerclaims.datasets.columns import Column
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import States, Stimulus
from layerclaims.datasets.tables import DataTable
from layerclaims.errors import LayerclaimsError, Remark, unknown
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import ServingOption
from layerclaims.methods.embeddings.pairs import reading, reduction
from layerclaims.methods.embeddings.pairs.corpora import CORPORA, stsb_groups
from layerclaims.methods.embeddings.pairs.reading import Pair, PairLayout
from layerclaims.methods.embeddings.pairs.schema import PairRegistration, PairSet
from layerclaims.methods.sets import SetKind
from layerclaims.models import layers as layer_rules
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise, standardised
from layerclaims.stats.units import joined_by, linked, numbered

# In a simulated working model, one standard deviation of the score moves the cosine by this many
# standard deviations of its noise. That makes their correlation about 0.8.
_WORKING_MODEL_EFFECT = 1.3


class _PromptedSentence(NamedTuple):
    """A sentence and the prompt of its side. Under two prompts, one sentence is two stimuli."""

    text: str
    prompt: str | None


def _is_saved_index(name: str, cells_in_file_order: Sequence[str]) -> bool:
    """Tell whether a column has no name and counts the rows from 0 or 1, as pandas and R save."""
    if not name.startswith("column "):
        return False
    for start in (0, 1):
        if all(cell == str(number) for number, cell in enumerate(cells_in_file_order, start)):
            return True
    return False


class Pairs(SetKind[PairRegistration]):
    """The kind of study whose stimuli are pairs of sentences. `name` is always that of a set."""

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

    # Reading a set

    def layout(self, name: str) -> PairLayout:
        """Return the settings with which a set's own file is read."""
        spec = self.sets[name]
        settings = {field.name for field in dataclasses.fields(PairLayout)}
        scored = not spec.label or bool(spec.labels or spec.score_range)
        return PairLayout(**spec.model_dump(include=settings), scored=scored)

    @memoise
    def _whole_table(self, name: str) -> DataTable:
        return reading.open_table(self.root / self.sets[name].source, self.layout(name))

    def table(self, name: str) -> DataTable:
        """Return the rows of a set's own file that are its pairs, in the order of the fixtures."""
        return self._whole_table(name).with_rows([pair.row for pair in self._pairs(name)])

    def pairs(self, name: str) -> list[Pair]:
        """Return a set's pairs in the order of the fixtures, as a new list."""
        return list(self._pairs(name))

    @memoise
    def _pairs(self, name: str) -> list[Pair]:
        spec = self.sets[self.set_name(name)]
        if spec.corpus:
            pairs = CORPORA[spec.corpus].load()
        else:
            pairs = reading.pairs_in(self._whole_table(name), self.layout(name))
        if spec.label:
            pairs = self._with_label(name, pairs, spec.label)
        if spec.sample and len(pairs) < spec.sample:
            raise LayerclaimsError(
                f"{self.path}: stimuli.sets.{name}.sample: there are only {len(pairs)} pairs. "
                "Ask for fewer."
            )
        return pairs[: spec.sample]

    def _with_label(self, name: str, pairs: list[Pair], label: str) -> list[Pair]:
        """Keep the pairs that have this label, and raise an error if there are none."""
        layout = self.layout(name)
        if self.sets[name].file:
            reading.check_labels(self._whole_table(name), layout)
        wanted_label = layout.normalised_label(label)
        labelled_pairs = [pair for pair in pairs if pair.label == wanted_label]
        if not labelled_pairs:
            known_labels = sorted({pair.label for pair in pairs if pair.label})
            cause = unknown("label", label, known_labels[:20])
            raise LayerclaimsError(f"{self.path}: stimuli.sets.{name}.label: {cause}.")
        return labelled_pairs

    def _sentences(self, name: str) -> list[str]:
        """List both sentences of each of a set's pairs."""
        return [sentence for pair in self._pairs(name) for sentence in pair.sentences]

    def texts(self, name: str) -> Iterable[str]:
        return self._sentences(name) if self.sets[name].file else []

    def samples(self) -> dict[str, Iterable[str]]:
        return {name: self._sentences(name) for name in self.sets}

    @memoise
    def segments(self, name: str) -> list[str] | None:
        column = self.sets[name].segment
        if not column:
            return None
        return self.table(name).classes(Column("segment", column), "segment")

    def downloads(self) -> list[Download]:
        corpus_names = dict.fromkeys(spec.corpus for spec in self.sets.values() if spec.corpus)
        return [CORPORA[corpus_name].download for corpus_name in corpus_names]

    # What the intervals resample

    @memoise
    def group_names(self, name: str) -> list[str] | None:
        """Return the group of each of a set's pairs, if the set names a column of groups."""
        column = self.sets[name].group
        if not column:
            return None
        return self.table(name).ids(Column("group", column), "group")

    def _group_names_with_repeats_joined(self, name: str) -> list[str] | None:
        """Return each pair's named group, once the groups that hold the same pair are joined."""
        group_names = self.group_names(name)
        if group_names is None:
            return None
        text_key = key_for_repeats(self._sentences(name))  # Sentences with one key are the same.
        if self.sets[name].corpus:  # A pinned corpus has fixed groups.
            text_key = gist_with_symbols
        contents = [frozenset(map(text_key, pair.sentences)) for pair in self._pairs(name)]
        return joined_by(group_names, contents)

    @memoise
    def groups(self, name: str) -> Array | None:
        """Number the named groups, or else the groups of pairs that share a sentence.

        The result has the shape (pairs,). None means that each pair stands alone.
        """
        spec = self.sets[name]
        if spec.group or (spec.corpus and spec.label):  # SNLI uses a premise once for each label.
            return numbered(self._group_names_with_repeats_joined(name))
        if spec.corpus == "stsb":
            groups = stsb_groups()[: spec.sample]
        else:
            firsts = [pair.first for pair in self._pairs(name)]
            seconds = [pair.second for pair in self._pairs(name)]
            same_text = folded if spec.corpus else None  # A pinned corpus has fixed groups.
            groups = linked(range(len(firsts)), firsts, seconds, key=same_text)
        if len(set(groups)) == len(groups):
            return None
        return numbered([str(group) for group in groups])

    def _groups_for_dimensions(self, name: str) -> Array | None:
        """Return the groups to keep whole when a set with `dimensions` is split into parts."""
        spec = self.sets[name]
        if not spec.dimensions or spec.corpus == "stsb":
            return None
        return self.groups(name)

    def members(self, name: str) -> Iterable[Hashable]:
        file = self.sets[name].file
        if not file:
            return []
        groups = [(file, group) for group in self.group_names(name) or []]
        unordered_pairs = [frozenset(pair.trimmed().sentences) for pair in self._pairs(name)]
        return [*unordered_pairs, *groups]

    def sample_path(self, name: str) -> tuple[str, ...]:
        spec = self.sets[name]
        if not spec.corpus:
            first_name = self.first_overlapping_set(name)
            return (self.sets[first_name].source, first_name)
        if spec.label:
            return (spec.corpus, spec.label.casefold())
        return (spec.corpus,)

    def rows_digest_and_groups(self, name: str) -> tuple[str, Array | None]:
        if self.sets[name].corpus:
            return str(self.sample_path(name)), self.groups(name)
        return digest([pair.trimmed().sentences for pair in self._pairs(name)]), self.groups(name)

    # The stimuli

    @memoise
    def _distinct_sentences(self, prompts: tuple[str | None, ...]) -> dict[_PromptedSentence, str]:
        """Map the sentences of all the sets, in alphabetical order, to the first row with each."""
        first_rows: dict[_PromptedSentence, str] = {}
        for name, spec in sorted(self.sets.items()):
            for pair in sorted(self._pairs(name), key=lambda pair: pair.row):
                for sentence in map(_PromptedSentence, pair.sentences, prompts):
                    first_rows.setdefault(sentence, f"{spec.source}: row {pair.row}")

        def text_and_side(sentence: _PromptedSentence) -> tuple[str, int]:
            return sentence.text, prompts.index(sentence.prompt)

        return {
            sentence: first_rows[sentence] for sentence in sorted(first_rows, key=text_and_side)
        }

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        sentences = self._distinct_sentences(self.prompts(prompt))
        return [
            Stimulus(sentence.text, None, where, sentence.prompt)
            for sentence, where in sentences.items()
        ]

    def _stimulus_indices(self, name: str, prompt: Prompt | None) -> Array:
        """Return the index among the stimuli of each pair's sentences, with shape (pairs, 2)."""
        prompts = self.prompts(prompt)
        sentences = self._distinct_sentences(prompts)
        index_of = {sentence: index for index, sentence in enumerate(sentences)}
        indices = []
        for pair in self._pairs(name):
            first, second = map(_PromptedSentence, pair.sentences, prompts)
            indices.append([index_of[first], index_of[second]])
        return np.array(indices)

    def placebo(self, noise: Noise, effect: float, prompt: Prompt | None) -> tuple[Array, None]:
        """Simulate states in which a pair's two sentences are closer, the higher its score."""
        states = noise.draw_states([stimulus.text for stimulus in self.stimuli(prompt)])
        if effect:
            for name in self.sets:
                scores = standardised(floats([pair.score or 0 for pair in self._pairs(name)]))
                firsts, seconds = self._stimulus_indices(name, prompt).T
                noise.plant_similarity(
                    states, seconds, firsts, _WORKING_MODEL_EFFECT * effect * scores
                )
        return states, None

    # The digests by which a lock and a fixture know the data

    @memoise
    def data_digests(self) -> dict[str, str]:
        digests = {}
        for name, spec in self.sets.items():
            if spec.corpus:  # Its digest is pinned, so the corpus need not be here.
                digests[name] = CORPORA[spec.corpus].digest
            else:
                digests[name] = reading.fingerprint(self._pairs(name))
            for key, spaces_digest in self.whitespace_digest(name).items():
                digests[f"{name}/{key}"] = spaces_digest
            segments = self.segments(name) if self.segment_names(name) else None
            group_names = self.group_names(name)
            if group_names:
                digests[f"{name}/groups"] = self._digest_with_pairs(name, group_names)
            if segments:
                digests[f"{name}/segments"] = self._digest_with_pairs(name, segments)
            if spec.file:
                digests[f"{name}/columns"] = self._digest_of_other_columns(name)
        return digests

    def _digest_with_pairs(self, name: str, column: Sequence[str]) -> str:
        """Return a digest of which pair has which value in a column."""
        scored_pairs = [(*pair.trimmed().sentences, pair.score) for pair in self._pairs(name)]
        return digest(sorted(zip(scored_pairs, column, strict=True)))

    def _digest_of_other_columns(self, name: str) -> str:
        """Return a digest of the labels, and of the other columns that `pairs.table` gives.

        A saved index is left out, because it changes when the rows are merely reordered.
        """
        pairs = self._pairs(name)
        file_order = np.argsort([pair.row for pair in pairs])
        other_columns = reading.other_columns(self.table(name), self.layout(name))
        columns = {}
        for column_name in sorted(other_columns):
            cells = [trimmed_text(cell) for cell in other_columns[column_name]]
            if not _is_saved_index(column_name, [cells[index] for index in file_order]):
                columns[column_name] = cells
        labelled_pairs = [[*pair.trimmed().sentences, pair.label or ""] for pair in pairs]
        rows = zip(labelled_pairs, *columns.values(), strict=True)
        return digest([list(columns), sorted(rows)])

    def _set_recipe(self, name: str, model: str) -> dict[str, Any]:
        """List everything about one set that changes a model's fixture."""
        spec = self.sets[name]
        recipe = {
            "digest": self.data_digests()[name],
            "bins": list(spec.edges.values()),
            "vectors": spec.kept_layers(model),
            **spec.model_dump(include={"label", "sample", "dimensions"}),
            **self.whitespace_digest(name),
        }
        groups = self._groups_for_dimensions(name)
        if groups is not None:
            # The digest of the column stands for the groups, unless repeats have joined some.
            if spec.group and self._group_names_with_repeats_joined(name) == self.group_names(name):
                recipe["groups"] = self.data_digests()[f"{name}/groups"]
            else:
                recipe["groups"] = digest(groups.tolist())
        return recipe

    def recipe(self, model: str) -> dict[str, Any]:
        stimuli = self.registration.stimuli
        recipe: dict[str, Any] = {
            "sets": {name: self._set_recipe(name, model) for name in self.sets}
        }
        recipe |= stimuli.model_dump(include={"slices", "widths"})
        recipe |= stimuli.model_dump(include={"precisions"}, exclude_defaults=True)
        recipe |= options.int8_recipe(stimuli.precisions, stimuli.int8)
        window = self.registration.window(stimuli.layers)
        if window != "last":
            recipe["layers"] = layer_rules.written(window)
        return recipe

    # The fixture

    def _extra_options(
        self, blocks: int, width_of: Callable[[int], int], similarity: str = "cosine"
    ) -> list[ServingOption]:
        """List each combination of layer, width and precision whose similarities are stored apart.

        The last layer's cosines in float32 are not among them, as every fixture already has those.
        """
        stimuli = self.registration.stimuli
        layers = {blocks, *layer_rules.present(stimuli.layers, self.registration.layers, blocks)}
        precisions = dict.fromkeys(("float32", *stimuli.precisions))
        extra_options = []
        for layer in sorted(layers):
            for width in stimuli.prefix_widths(width_of(layer)):
                for precision in precisions:
                    if (layer, precision, similarity) != (blocks, "float32", "cosine"):
                        extra_options.append(ServingOption(layer, width, precision))
        return extra_options

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        # A pair has about five float32 values at each layer, one more for each extra option, and
        # two float16 vectors at each layer whose vectors are kept.
        value_count = 5 * (blocks + 1) + len(self._extra_options(blocks, lambda _: width))
        total = 0
        for name, spec in self.sets.items():
            vector_count = 2 * len(spec.kept_layers(model))
            pair_bytes = 4 * value_count + 2 * width * vector_count
            total += pair_bytes * len(self._pairs(name))
        remedy = "Keep fewer layers' `vectors` or fewer options, or take a `sample` of the pairs"
        return total, remedy

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        stimuli = self.registration.stimuli
        widths_differ = len(set(states.widths or ())) > 1
        extra_options = self._extra_options(states.blocks, states.width_of, states.similarity)
        arrays: Arrays = {}
        for name, spec in self.sets.items():
            if spec.dimensions and widths_differ:
                raise LayerclaimsError(
                    f"{self.path}: {model} is served at another width than its layers have, so "
                    f"their dimensions cannot be compared. Remove stimuli.sets.{name}.dimensions."
                )
            indices = self._stimulus_indices(name, prompt)
            scores = [pair.score for pair in self._pairs(name)]
            set_pairs = reduction.SetOfPairs(
                spec, indices, scores, self._groups_for_dimensions(name)
            )
            set_arrays = reduction.set_arrays_from_states(
                stimuli, set_pairs, model, states, pooling
            )
            set_arrays |= reduction.option_arrays(
                extra_options, stimuli.int8, indices, states, pooling
            )
            arrays |= {f"{name}/{key}": array for key, array in set_arrays.items()}
        return arrays

    # What a report says of the sets

    @memoise
    def _unscored_row_count(self, name: str) -> int:
        spec = self.sets[name]
        if not (spec.file and spec.skip_unscored):
            return 0
        table = self._whole_table(name)
        return len(table) - len(reading.pairs_in(table, self.layout(name)))

    def inspect(self, arrays: Arrays, provenance: Provenance | None) -> Iterator[Remark]:
        for name, spec in self.sets.items():
            unscored = self._unscored_row_count(name)
            if unscored:
                yield Remark(f"{unscored:,} rows of {spec.file} have no score, and are left out")
            groups = self.groups(name) if spec.file and not spec.group else None
            if groups is not None:
                yield Remark(
                    f"shared sentences join the pairs of {spec.file} into {groups.max() + 1:,} "
                    "groups, which intervals resample"
                )
        ratio = provenance.first_token_ratio if provenance else None
        if ratio and ratio > self.registration.analysis.massive_norm:
            yield Remark(
                f"its pooling takes in the first token, which has {ratio:.0f}× the last one's norm"
            )

    def set_coverage(self, name: str) -> str:
        spec = self.sets[name]
        used = len(self._pairs(name))
        filters = [key for key in ("label", "sample", "skip_unscored") if getattr(spec, key)]
        if not filters:
            return f"{used:,} pairs"
        total = len(CORPORA[spec.corpus].load() if spec.corpus else self._whole_table(name))
        return f"{used:,} pairs; {total - used:,} are left out by {listing(filters)}"

    def _describe_set(self, name: str) -> str:
        spec = self.sets[name]
        selection = f"{spec.sample:,} pairs" if spec.sample else "the pairs"
        if spec.label:
            selection += f" labelled {spec.label}"
        if spec.group:
            selection += f", in groups by the column {spec.group},"
        return f"{name}: {selection} of {spec.source}, with the digest {self.data_digests()[name]}"

    def describe(self) -> StimuliDescription:
        sources = [
            CORPORA[spec.corpus].title if spec.corpus else spec.source
            for spec in self.sets.values()
        ]
        data_sets = listing(self._set_in_methods(name) for name in self.sets)
        return StimuliDescription(
            "Each sentence is pooled at every layer. The sets of pairs are:",
            [self._describe_set(name) for name in self.sets],
            f"sentence pairs from {listing(dict.fromkeys(sources))}",
            f"The data are {data_sets}. Each sentence was pooled into one vector at each layer, "
            "and each pair was scored by the similarity of its two vectors.",
            pools_tokens=True,
        )

    def _set_in_methods(self, name: str) -> str:
        spec = self.sets[name]
        pairs = "the sentence pairs"
        if spec.sample:
            pairs = f"a sample of {spec.sample:,} sentence pairs"
        if spec.label:
            pairs += f" labelled “{spec.label}”"
        source = CORPORA[spec.corpus].title if spec.corpus else f"the file {spec.file}"
        return f"{pairs} of {source}"
