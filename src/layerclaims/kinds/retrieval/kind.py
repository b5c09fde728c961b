"""Retrieval: queries rank documents, at each layer, width and precision."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.corrections import Correction
from layerclaims.errors import Remark
from layerclaims.evidence.downloads import Download
from layerclaims.evidence.fixtures import Arrays, Provenance
from layerclaims.evidence.states import SERVED, States, Stimulus
from layerclaims.kinds.comparison import options
from layerclaims.kinds.retrieval import reading, reduction
from layerclaims.kinds.retrieval.collection import Collection
from layerclaims.kinds.retrieval.corpora import CORPORA
from layerclaims.kinds.retrieval.schema import DataFile, RetrievalRegistration, RetrievalSet
from layerclaims.kinds.sets import SetKind
from layerclaims.registration import layers as layer_rules
from layerclaims.registration.request import Request
from layerclaims.registration.schema import Prompt
from layerclaims.stats.arrays import Array
from layerclaims.stats.units import linked, numbered
from layerclaims.study import Description

_ROLES: tuple[Literal["document", "query"], ...] = ("document", "query")  # in the states' order


class Retrieval(SetKind[RetrievalRegistration]):
    name = "retrieval"
    schema = RetrievalRegistration
    noun = "queries"
    roles = _ROLES
    embeds = True
    corrections = (Correction.UNSEEN, Correction.FILE_ORDER)

    @property
    def sets(self) -> dict[str, RetrievalSet]:
        return self.registration.stimuli.sets

    @memoise
    def _whole(self, name: str) -> Collection:
        spec, root = self.sets[name], self.root
        if spec.corpus:
            return CORPORA[spec.corpus].load()
        if spec.file:
            return reading.from_table(root / spec.file, spec)
        if spec.folder:
            return reading.from_files(reading.in_folder(root / spec.folder, spec), spec)
        three = spec.documents, spec.queries, spec.judgements
        own = ((f.file, f) if isinstance(f, DataFile) else (str(f), spec) for f in three)
        files = [reading.File(root / file, settings.dialect) for file, settings in own]
        return reading.from_files(files, spec)

    @memoise
    def collection(self, name: str) -> Collection:
        """A set as it is searched: with its hard negatives, and cut to its sample."""
        spec, found = self.sets[name], self._whole(name)
        found = found.with_negatives(spec.hard_negatives) if spec.hard_negatives else found
        return found.sampled(spec.sample) if spec.sample else found

    def groups(self, name: str) -> list[str] | None:
        return [each.group for each in self._whole(name).queries] if self.sets[name].group else None

    def sampled(self, name: str) -> tuple[str, Array | None]:
        if corpus := self.sets[name].corpus:
            return corpus, None
        texts = [query.text.strip() for query in self._whole(name).queries]
        joined = linked(self.groups(name) or [f"{row:07}" for row in range(len(texts))], texts)
        is_grouped = self.sets[name].group or len(set(joined)) < len(joined)
        return digest(texts), numbered([*map(str, joined)]) if is_grouped else None

    def segments(self, name: str) -> list[str] | None:
        return [q.segment for q in self._whole(name).queries] if self.sets[name].segment else None

    def members(self, name: str) -> Iterable[Hashable]:
        if corpus := self.sets[name].corpus:
            return [("corpus", corpus)]
        return [
            *(each.text.strip() for each in self._whole(name).queries),
            *zip(self.groups(name) or ()),
        ]

    def texts(self, name: str) -> Iterable[str]:
        if not self.sets[name].corpus:
            whole = self._whole(name)
            yield from (each.text for side in (whole.documents, whole.queries) for each in side)

    def _finding_themselves(self, name: str) -> int:
        return 0 if self.sets[name].corpus else int((self.collection(name).own >= 0).sum())

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        found = []
        for name in sorted(self.sets):
            collection = self.collection(name)
            prefix = f"{name}:" if len(self.sets) > 1 else ""
            sides = collection.documents, collection.queries
            for role, entries, file, own in zip(
                _ROLES, sides, collection.files, self.prompts(prompt), strict=True
            ):
                for each in entries:
                    where, key = f"{file}: row {each.row}", f"{prefix}{role}:{each.id}"
                    found.append(Stimulus(each.text, None, where, own, role, key))
        return found

    @memoise
    def data_digests(self) -> dict[str, str]:
        found = {}
        for name, spec in self.sets.items():
            # A corpus's digest is pinned, so the corpus need not be here.
            found[name] = CORPORA[spec.corpus].digest if spec.corpus else self._whole(name).digest()
            found |= {f"{name}/{key}": each for key, each in self.spaces(name).items()}
            if groups := self.groups(name):
                found[f"{name}/groups"] = digest(groups)
            if self.segment_names(name):
                found[f"{name}/segments"] = digest(self.segments(name))
        return found

    def downloads(self) -> list[Download]:
        named = dict.fromkeys(spec.corpus for spec in self.sets.values() if spec.corpus)
        return [CORPORA[name].download for name in named]

    def request(self, model: str, pooling: str) -> Request:
        """Models that are one model read in several ways get all those ways from one pass."""
        registration, poolings = self.registration, {pooling}
        weights = registration.model(model).load or model
        for other in registration.model_ids:
            spec = registration.model(other)
            if (spec.load or other) == weights and SERVED not in (pooling, spec.pooling):
                poolings.add(self.pooling(spec.pooling))
        viewed = (-1, *(view.layer for view in registration.stimuli.views.values()))
        layers = registration.window(registration.stimuli.layers), tuple(dict.fromkeys(viewed))
        return Request(poolings=tuple(sorted(poolings)), layers=layers)

    def recipe(self, model: str) -> dict[str, Any]:
        stimuli = self.registration.stimuli
        found = stimuli.model_dump(mode="json", exclude={"kind", "sets", "layers", "int8"})
        found |= options.recipe(stimuli.precisions, stimuli.int8)
        found["layers"] = layer_rules.written(self.registration.window(stimuli.layers))
        found["sets"] = {
            name: {
                "digest": self.data_digests()[name],
                "within": bool(spec.file),
                **spec.model_dump(include={"sample", "hard_negatives"}),
                **self.spaces(name),
                "own": self._finding_themselves(name) or None,
            }
            for name, spec in self.sets.items()
        }
        if any(view.random for view in stimuli.views.values()):
            found["seed"] = self.registration.analysis.seed
        return found

    def _layers(self, blocks: int) -> list[int]:
        """Those whose options are searched. The last always is, as the others are held to it."""
        listed = layer_rules.present(
            self.registration.stimuli.layers, self.registration.layers, blocks
        )
        return sorted({*listed, blocks})

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        stimuli = self.registration.stimuli
        runs = len(self._layers(blocks)) * len(list(reduction.options(stimuli, blocks, width)))
        runs += sum(view.random or 1 for view in stimuli.views.values())
        collections = map(self.collection, self.sets)
        each = sum(2 * len(c.relevant.owners) + 9 * len(c.queries) for c in collections)
        return runs * each, "Keep fewer layers, widths or precisions, or use fewer queries"

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        arrays: Arrays = {}
        first = 0
        layers, seed = self._layers(states.blocks), self.registration.analysis.seed
        for name, spec in sorted(self.sets.items()):
            searcher = reduction.Searcher(
                self.registration.stimuli, self.collection(name), bool(spec.file), states.similarity
            )
            found = reduction.reduce(searcher, states, pooling, first, layers, seed)
            arrays |= {f"{name}/{key}": array for key, array in found.items()}
            first += len(searcher.collection.documents) + len(searcher.collection.queries)
        return arrays

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark]:
        for name, spec in self.sets.items():
            for said in () if spec.corpus else self.collection(name).left_out:
                yield Remark(f"in {spec.source}, {said}, and are left out")
            if own := self._finding_themselves(name):
                yield Remark(
                    f"in {spec.source}, {own:,} queries are documents too, and skip themselves"
                )

    def describe(self) -> Description:
        stimuli, items = self.registration.stimuli, []
        for name, spec in self.sets.items():
            among = "its own documents" if spec.file else "all the documents"
            if spec.sample:
                among = (
                    f"the judged documents, any hard negatives, and others up to {spec.sample:,}"
                )
            said = [f"each query of {spec.source} that has a relevant document ranks {among}"]
            if spec.hard_negatives:
                said.append(f"each has {spec.hard_negatives} hard negatives, chosen by BM25")
            if spec.group:
                said.append(f"queries are in groups by the column {spec.group}")
            items.append(f"{name}: {'; '.join(said)}; the digest is {self.data_digests()[name]}")
        widths = listing([*stimuli.widths, "full"])
        return Description(
            f"The search is exact, to a depth of {stimuli.depth}, at {widths} width and in "
            f"{listing(dict.fromkeys(['float32', *stimuli.precisions]))}. The sets are:",
            items,
        )
