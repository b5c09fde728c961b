"""Retrieval: queries rank documents, at each layer, width and precision."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import special

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import Description, Results
from layerclaims.corrections import Correction
from layerclaims.datasets import runs
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import SERVED, States, Stimulus
from layerclaims.errors import LayerclaimsError, MissingEvidence, Remark
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import Option
from layerclaims.methods.embeddings.retrieval import reading, reduction, systems
from layerclaims.methods.embeddings.retrieval.collection import Collection, Entry, fingerprint
from layerclaims.methods.embeddings.retrieval.corpora import CORPORA
from layerclaims.methods.embeddings.retrieval.judgements import File
from layerclaims.methods.embeddings.retrieval.schema import (
    DataFile,
    RetrievalRegistration,
    RetrievalSet,
)
from layerclaims.methods.sets import SetKind
from layerclaims.models import layers as layer_rules
from layerclaims.models.request import Request
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import Noise
from layerclaims.stats.units import linked, numbered

_ROLES: tuple[Literal["document", "query"], ...] = ("document", "query")  # in the states' order


class Retrieval(SetKind[RetrievalRegistration]):
    name = "retrieval"
    schema = RetrievalRegistration
    noun = "queries"
    roles = _ROLES
    embeds = True
    corrections = (Correction.UNSEEN, Correction.FILE_ORDER, Correction.CHANCE, Correction.REPEATS)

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
            return reading.from_files(*reading.in_folder(root / spec.folder, spec), spec)

        def file(given: str | DataFile) -> File:
            name, settings = (given, spec) if isinstance(given, str) else (given.file, given)
            return File(root / name, settings.dialect)

        documents, queries = (file(f) if f else None for f in (spec.documents, spec.queries))
        return reading.from_files(documents, queries, file(spec.judgements or ""), spec)

    @memoise
    def collection(self, name: str) -> Collection:
        """A set as it is searched: with its hard negatives, and cut to its sample."""
        spec, found = self.sets[name], self._whole(name)
        found = found.with_negatives(spec.hard_negatives) if spec.hard_negatives else found
        return found.sampled(spec.sample) if spec.sample else found

    @memoise
    def pools(self, name: str, queries: int, *, judged_only: bool) -> Array:
        """How many documents each query ranks. A corpus need not be here for that."""
        if (spec := self.sets[name]).corpus and not judged_only:
            return np.full(queries, min(n := CORPORA[spec.corpus].documents, spec.sample or n))
        return self.collection(name).pools(within=bool(spec.file), judged_only=judged_only)

    @property
    def takes_only_runs(self) -> bool:
        return any(spec.is_for_runs for spec in self.sets.values())

    def groups(self, name: str) -> list[str] | None:
        return [each.group for each in self._whole(name).queries] if self.sets[name].group else None

    def _query_texts(self, name: str) -> list[str]:
        return [query.text.strip() or query.id for query in self._whole(name).queries]

    def sampled(self, name: str) -> tuple[str, Array | None]:
        if corpus := self.sets[name].corpus:
            return corpus, None
        texts = self._query_texts(name)
        joined = linked(self.groups(name) or [f"{row:07}" for row in range(len(texts))], texts)
        is_grouped = self.sets[name].group or len(set(joined)) < len(joined)
        return digest(texts), numbered([*map(str, joined)]) if is_grouped else None

    def segments(self, name: str) -> list[str] | None:
        return [q.segment for q in self._whole(name).queries] if self.sets[name].segment else None

    def every_segment(self, name: str) -> set[str]:
        unjudged = self._whole(name).segments if self.sets[name].segment else ()
        return super().every_segment(name).union(unjudged)

    def within(self, name: str, segment: str | None) -> Array | None:
        if (found := super().within(name, segment)) is not None and not found.any():
            raise MissingEvidence(
                f"No query of the segment {segment} of {name} is judged. Judge some, or delete "
                "that segment's queries."
            )
        return found

    def members(self, name: str) -> Iterable[Hashable]:
        if corpus := self.sets[name].corpus:
            return [("corpus", corpus)]
        return [*self._query_texts(name), *zip(self.groups(name) or ())]

    def texts(self, name: str) -> Iterable[str]:
        if not self.sets[name].corpus:
            whole = self._whole(name)
            yield from (each.text for each in whole.documents)
            yield from (whole.queries[place].text for place in whole.answered)

    def _searcher(
        self, name: str, similarity: str = "cosine", *, for_vectors: bool = False
    ) -> reduction.Searcher:
        spec, found = self.sets[name], self.collection(name)
        if for_vectors and not found.documents:  # as only a placebo has vectors and no texts
            found = replace(
                found, documents=[Entry(each, "", 0) for each in found.absent], absent=[]
            )
        owners, _, grades = found.judged
        if spec.file and not np.any((np.diff(owners) == 0) & (np.diff(grades.clip(0)) != 0)):
            raise LayerclaimsError(
                f"{self.root / spec.file}: each query ranks only its own rows, which all have one "
                "grade, so no model can lose. Add rows that are not relevant; or for each query "
                "to rank every document, give documents, queries and judgements as three files."
            )
        return reduction.Searcher(self.registration.stimuli, found, bool(spec.file), similarity)

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        found = []
        for name, spec in sorted(self.sets.items()):
            if spec.is_for_runs:
                raise LayerclaimsError(
                    f"{self.path}: stimuli.sets.{name} has no documents to embed. Name their file "
                    "and that of the queries, or import a TREC run."
                )
            collection = self._searcher(name).collection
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
    def _digests(self, name: str) -> dict[str, str]:
        """Those that a fixture depends on. A corpus's is pinned, so the corpus need not be here."""
        if corpus := self.sets[name].corpus:
            return {"digest": CORPORA[corpus].digest}
        return {
            "digest": self._whole(name).digest(),
            **self._whole(name).rest(),
            **self.spaces(name),
        }

    @memoise
    def data_digests(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in self.sets:
            own = dict(self._digests(name))
            segments = self.segment_names(name) and self.segments(name)
            for key, column in {"groups": self.groups(name), "segments": segments}.items():
                if column:
                    own[key] = digest([column[place] for place in self._whole(name).answered])
            found |= {name: own.pop("digest"), **{f"{name}/{k}": each for k, each in own.items()}}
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
                **self._digests(name),
                "within": bool(spec.file),
                **spec.model_dump(include={"sample", "hard_negatives"}),
                "skips": spec.ignore_identical_ids if spec.is_for_runs else None,
                "own": None if spec.corpus else int((self.collection(name).own >= 0).sum()) or None,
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
        searches = len(self._layers(blocks)) * len(list(reduction.options(stimuli, blocks, width)))
        searches += sum(view.random or 1 for view in stimuli.views.values())
        collections = map(self.collection, self.sets)
        each = sum(12 * len(c.relevant.owners) + 9 * len(c.queries) for c in collections)
        return searches * each, "Keep fewer layers, widths or precisions, or use fewer queries"

    def _searches(
        self, states: States, pooling: str
    ) -> Iterator[tuple[str, reduction.Searcher, Iterator[tuple[str, list[reduction.Found]]]]]:
        first, layers, seed = 0, self._layers(states.blocks), self.registration.analysis.seed
        for name in sorted(self.sets):
            searcher = self._searcher(name, states.similarity, for_vectors=True)
            yield name, searcher, reduction.searches(searcher, states, pooling, first, layers, seed)
            first += len(searcher.collection.documents) + len(searcher.collection.queries)

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        return {
            f"{name}/{key}": array
            for name, searcher, searches in self._searches(states, pooling)
            for key, array in searcher.fixture(searches).items()
        }

    def samples(self) -> dict[str, Iterable[str]]:
        return {name: [each.text for each in self.collection(name).queries] for name in self.sets}

    def placebo(self, noise: Noise, effect: float, prompt: Prompt | None) -> tuple[Array, None]:
        """A query leans towards its relevant documents: at 1, as far as the best other by luck."""
        found = []
        for name in sorted(self.sets):
            collection = self._searcher(name).collection
            count, (owners, documents, grades) = len(collection.ids), collection.relevant
            own = noise.like(range(count + len(collection.queries)))
            luck = special.ndtri(
                1 - 1 / (self.pools(name, len(collection.queries), judged_only=False) + 2)
            )
            noise.lean(
                own, count + owners, documents, effect * luck[owners] * grades / grades.max()
            )
            searched = len(collection.documents) or count
            found += [own[:searched], own[count:]]
        return np.concatenate(found), None

    def write_runs(self, states: States, pooling: str, folder: Path) -> None:
        whole = Option(states.blocks, states.width).key
        for name, searcher, searches in self._searches(states, pooling):
            ids = [each.id for each in searcher.collection.queries], searcher.collection.ids
            for place, (found, *_) in searches:
                option = place.partition("/")[2]
                path = folder / ("" if option == whole else option) / f"{name}.run"
                runs.write(path, found.ranking, *ids)

    def read_runs(self, path: Path) -> Results:
        arrays: Arrays = {}
        remarks, rankings = [], []
        files = systems.files(path, {name: self.collection(name) for name in self.sets})
        for name, file in files.items():
            searcher = self._searcher(name)
            ranking, lists, said = systems.ranking(runs.read(file), name, searcher.collection)
            found = reduction.Found(searcher.without_own(ranking))
            own = searcher.fixture([(f"options/{options.RUN.key}", [found])]) | lists
            arrays |= {f"{name}/{key}": array for key, array in own.items()}
            remarks += said
            rankings.append([hashlib.sha256(each.data).hexdigest() for each in found.ranking[:2]])
        sides = (side for c in map(self.collection, self.sets) for side in (c.documents, c.queries))
        texts = fingerprint(each.text.strip() for side in sides for each in side if each.text)
        return Results(arrays, remarks, digest(rankings), texts)

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark]:
        for name, spec in self.sets.items():
            for said in () if spec.corpus else self.collection(name).remarks:
                yield Remark(f"in {name}, {said}")

    def account(self, name: str) -> str:
        found = self.collection(name)
        said = f"{len(found.queries):,} queries and {len(found.judged.owners):,} judgements"
        if self.sets[name].sample:
            return f"{said}; sample keeps {len(found.documents):,} of {found.read:,} documents"
        return f"{len(found.documents):,} documents, {said}" if found.documents else said

    def describe(self) -> Description:
        stimuli, items = self.registration.stimuli, []
        for name, spec in self.sets.items():
            among = "its own documents" if spec.file else "all the documents"
            if spec.sample:
                among = (
                    f"the judged documents, any hard negatives, and others up to {spec.sample:,}"
                )
            said = [f"each query of {spec.source} that is judged ranks {among}"]
            if spec.hard_negatives:
                said.append(f"each has {spec.hard_negatives} hard negatives, chosen by BM25")
            if spec.group:
                said.append(f"queries are in groups by the column {spec.group}")
            items.append(f"{name}: {'; '.join(said)}; the digest is {self.data_digests()[name]}")
        widths = listing([*stimuli.widths, "full"])
        sources = (CORPORA[s.corpus].title if s.corpus else s.source for s in self.sets.values())
        return Description(
            f"The search is exact, to a depth of {stimuli.depth}, at {widths} width and in "
            f"{listing(dict.fromkeys(['float32', *stimuli.precisions]))}. The sets are:",
            items,
            f"the judged queries of {listing(dict.fromkeys(sources))}",
            "Search is exact, and the ranking measures are those of trec_eval (Voorhees and Harman "
            "2005), with nDCG after Järvelin and Kekäläinen (2002).",
        )
