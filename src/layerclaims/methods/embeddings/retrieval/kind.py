"""Connect retrieval to a study: its data, the texts that a model embeds, and its fixture.

A model's states hold the sets in the order of their names. Each set has its documents first and
then its queries, both in the order of its collection.
"""

import hashlib
import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import ImportedRankings, StimuliDescription
from layerclaims.corrections import Correction
from layerclaims.datasets import runs
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import SERVED, States, Stimulus
from layerclaims.errors import LayerclaimsError, MissingEvidence, Remark
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import IMPORTED_RUN, ServingOption
from layerclaims.methods.embeddings.retrieval import imported_runs, reading
from layerclaims.methods.embeddings.retrieval.collection import (
    NO_DOCUMENT,
    RetrievalCollection,
    RetrievalText,
    digest_of_records,
)
from layerclaims.methods.embeddings.retrieval.corpora import CORPORA
from layerclaims.methods.embeddings.retrieval.judgements import CollectionFile
from layerclaims.methods.embeddings.retrieval.reduction import fixture_arrays
from layerclaims.methods.embeddings.retrieval.schema import (
    DataFile,
    RetrievalRegistration,
    RetrievalSet,
)
from layerclaims.methods.embeddings.retrieval.search import (
    NamedSearch,
    Searcher,
    SearchResult,
    options_of_layer,
)
from layerclaims.methods.sets import SetKind
from layerclaims.models import layers as layer_rules
from layerclaims.models.request import Request
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import Noise
from layerclaims.stats.ranking import Ranking
from layerclaims.stats.units import linked, numbered

_ROLES: tuple[Literal["document", "query"], ...] = ("document", "query")

# What one search adds to a fixture: ranks and ties for each relevant document, and the first
# document, the overlap and the wins for each query.
_BYTES_PER_RELEVANT_DOCUMENT = 12
_BYTES_PER_QUERY = 9


class _SetSearches(NamedTuple):
    """One set's searches, each of which runs only when the iterator reaches it."""

    set_name: str
    searcher: Searcher
    searches: Iterator[NamedSearch]


class Retrieval(SetKind[RetrievalRegistration]):
    """A study in which queries rank documents, at each layer, width and precision.

    The methods that have no docstring here are described in the base classes.
    """

    name = "retrieval"
    schema = RetrievalRegistration
    noun = "queries"
    roles = _ROLES
    embeds = True
    corrections = (Correction.UNSEEN, Correction.FILE_ORDER, Correction.CHANCE, Correction.REPEATS)

    # Reading the data

    @property
    def sets(self) -> dict[str, RetrievalSet]:
        return self.registration.stimuli.sets

    @property
    def takes_only_runs(self) -> bool:
        return any(spec.is_for_runs for spec in self.sets.values())

    def downloads(self) -> list[Download]:
        corpora = dict.fromkeys(spec.corpus for spec in self.sets.values() if spec.corpus)
        return [CORPORA[corpus].download for corpus in corpora]

    @memoise
    def _as_read(self, name: str) -> RetrievalCollection:
        """Read a set from its corpus or its files, before `hard_negatives` and `sample` apply."""
        spec = self.sets[name]
        if spec.corpus:
            return CORPORA[spec.corpus].load()
        if spec.file:
            return reading.from_table(self.root / spec.file, spec)
        if spec.folder:
            return reading.from_files(*reading.in_folder(self.root / spec.folder, spec), spec)

        assert spec.judgements  # The schema requires one of the four sources.
        documents = self._file(spec.documents, spec) if spec.documents else None
        queries = self._file(spec.queries, spec) if spec.queries else None
        return reading.from_files(documents, queries, self._file(spec.judgements, spec), spec)

    def _file(self, entry: str | DataFile, spec: RetrievalSet) -> CollectionFile:
        """Locate one of a set's files. A bare path is read with the set's own settings."""
        if isinstance(entry, str):
            return CollectionFile(self.root / entry, spec.dialect)
        return CollectionFile(self.root / entry.file, entry.dialect)

    @memoise
    def collection(self, name: str) -> RetrievalCollection:
        """Return a set as it is searched: with its hard negatives, and cut to its sample."""
        spec = self.sets[name]
        collection = self._as_read(name)
        if spec.hard_negatives:
            collection = collection.with_hard_negatives(spec.hard_negatives)
        if spec.sample:
            collection = collection.sampled(spec.sample)
        return collection

    @memoise
    def pool_sizes(self, name: str, query_count: int, *, judged_only: bool) -> Array:
        """Count the documents that each query could rank, with the shape (queries,).

        The size of a public corpus is known, so it need not be present unless `judged_only` is set.
        """
        spec = self.sets[name]
        if spec.corpus and not judged_only:
            corpus_size = CORPORA[spec.corpus].document_count
            return np.full(query_count, min(corpus_size, spec.sample or corpus_size))
        return self.collection(name).pool_sizes(reranks=bool(spec.file), judged_only=judged_only)

    def _check_models_can_differ(self, name: str) -> None:
        """Refuse a set of one table in which every order of a query's documents scores the same."""
        file = self.sets[name].file
        if not file:
            return
        judged = self.collection(name).judged
        is_same_query = np.diff(judged.queries) == 0
        is_other_grade = np.diff(judged.grades.clip(0)) != 0
        if not np.any(is_same_query & is_other_grade):
            raise LayerclaimsError(
                f"{self.root / file}: each query ranks only the documents in its own rows, and "
                "those all have the same grade, so no model can lose. Add rows that are not "
                "relevant. Or, to have each query rank every document, give documents, queries and "
                "judgements as three files."
            )

    # The queries, as the rows that intervals resample

    def _group_names(self, name: str) -> list[str] | None:
        """Return each query's group, if the set names a column of them."""
        if not self.sets[name].group:
            return None
        return [query.group for query in self._as_read(name).queries]

    def _query_texts(self, name: str) -> list[str]:
        """Return each query's text, or its id in a set that has only judgements."""
        return [query.text.strip() or query.id for query in self._as_read(name).queries]

    def rows_digest_and_groups(self, name: str) -> tuple[str, Array | None]:
        """Identify a set's queries, and group those that share a named group or a text."""
        spec = self.sets[name]
        if spec.corpus:
            return spec.corpus, None
        texts = self._query_texts(name)
        # Without a column of groups, each query starts in a group of its own.
        named_groups = self._group_names(name) or [f"{row:07}" for row in range(len(texts))]
        groups = linked(named_groups, texts)
        if not spec.group and len(set(groups)) == len(groups):
            return digest(texts), None
        return digest(texts), numbered(groups)

    def segments(self, name: str) -> list[str] | None:
        if not self.sets[name].segment:
            return None
        return [query.segment for query in self._as_read(name).queries]

    def every_segment(self, name: str) -> set[str]:
        """Include the segments that have no judged query, so that a gate cannot overlook them."""
        segments = super().every_segment(name)
        if self.sets[name].segment:
            return segments.union(self._as_read(name).segments)
        return segments

    def segment_mask(self, name: str, segment: str | None) -> Array | None:
        in_segment = super().segment_mask(name, segment)
        if in_segment is not None and not in_segment.any():
            raise MissingEvidence(
                f"No query of the segment {segment} of {name} is judged. Add relevance judgements "
                "for some of them, or delete that segment's queries."
            )
        return in_segment

    def members(self, name: str) -> Iterable[Hashable]:
        corpus = self.sets[name].corpus
        if corpus:
            return [("corpus", corpus)]
        # A group's name goes in a tuple, so that it cannot be mistaken for an equal text.
        groups = [(group,) for group in self._group_names(name) or ()]
        return [*self._query_texts(name), *groups]

    def samples(self) -> dict[str, Iterable[str]]:
        texts: dict[str, Iterable[str]] = {}
        for name in self.sets:
            texts[name] = [query.text for query in self.collection(name).queries]
        return texts

    # What a lock and a fixture depend on

    def texts(self, name: str) -> Iterable[str]:
        if self.sets[name].corpus:
            return
        collection = self._as_read(name)
        for document in collection.documents:
            yield document.text
        for query in collection.answerable_queries:
            yield collection.queries[query].text

    @memoise
    def _fixture_digests(self, name: str) -> dict[str, str]:
        """Digest the data of a set that a fixture depends on.

        A corpus's digest is pinned in the source, so the corpus need not be present.
        """
        corpus = self.sets[name].corpus
        if corpus:
            return {"digest": CORPORA[corpus].digest}
        collection = self._as_read(name)
        digests = {"digest": collection.digest()}
        remainder = collection.digest_of_remainder()
        if remainder:
            digests["rest"] = remainder
        return digests | self.whitespace_digest(name)

    @memoise
    def data_digests(self) -> dict[str, str]:
        """Add the groups and the segments, which change verdicts but need no new fixture."""
        digests = {}
        for name in self.sets:
            for key, value in self._fixture_digests(name).items():
                digests[name if key == "digest" else f"{name}/{key}"] = value
            # segment_names refuses a column whose values cannot name verdicts.
            segments = self.segments(name) if self.segment_names(name) else None
            for key, column in {"groups": self._group_names(name), "segments": segments}.items():
                if column:
                    queries = self._as_read(name).answerable_queries
                    digests[f"{name}/{key}"] = digest([column[query] for query in queries])
        return digests

    def recipe(self, model: str) -> dict[str, Any]:
        stimuli = self.registration.stimuli
        recipe = stimuli.model_dump(mode="json", exclude={"kind", "sets", "layers", "int8"})
        recipe |= options.int8_recipe(stimuli.precisions, stimuli.int8)
        recipe["layers"] = layer_rules.written(self.registration.window(stimuli.layers))
        recipe["sets"] = {name: self._set_recipe(name) for name in self.sets}
        if any(view.random for view in stimuli.views.values()):
            recipe["seed"] = self.registration.analysis.seed
        return recipe

    def _set_recipe(self, name: str) -> dict[str, Any]:
        """List everything about one set that changes a model's fixture."""
        spec = self.sets[name]
        recipe: dict[str, Any] = dict(self._fixture_digests(name))
        recipe["within"] = bool(spec.file)  # Each query ranks only the documents of its own rows.
        recipe |= spec.model_dump(include={"sample", "hard_negatives"})
        # The last two keys record whether queries skip the document of their own id: by the
        # setting where the set has no documents, and otherwise by the number of queries that do.
        recipe["skips"] = spec.ignore_identical_ids if spec.is_for_runs else None
        recipe["own"] = None
        if not spec.corpus:
            skips_a_document = self.collection(name).skipped_documents != NO_DOCUMENT
            recipe["own"] = int(skips_a_document.sum()) or None
        return recipe

    # From a model's embeddings to its fixture

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        stimuli = []
        for name, spec in sorted(self.sets.items()):
            if spec.is_for_runs:
                raise LayerclaimsError(
                    f"{self.path}: stimuli.sets.{name} has no documents to embed. Name their file "
                    "and that of the queries, or import a TREC run."
                )
            self._check_models_can_differ(name)
            collection = self.collection(name)
            id_prefix = f"{name}:" if len(self.sets) > 1 else ""
            sides = (collection.documents, collection.queries)
            for role, entries, file, role_prompt in zip(
                _ROLES, sides, collection.files, self.prompts(prompt), strict=True
            ):
                for entry in entries:
                    where = f"{file}: row {entry.row}"
                    stimulus_id = f"{id_prefix}{role}:{entry.id}"
                    stimuli.append(
                        Stimulus(entry.text, None, where, role_prompt, role, stimulus_id)
                    )
        return stimuli

    def request(self, model: str, pooling: str) -> Request:
        """Ask for the searched layers, under the pooling of every id that has these weights.

        A study may register one model several times, with different poolings. Asking for them all
        at once lets those ids share one pass over the texts.
        """
        registration = self.registration
        weights = registration.model(model).load or model
        poolings = {pooling}
        for other_id in registration.model_ids:
            spec = registration.model(other_id)
            has_same_weights = (spec.load or other_id) == weights
            if has_same_weights and SERVED not in (pooling, spec.pooling):
                poolings.add(self.pooling(spec.pooling))

        view_layers = [view.layer for view in registration.stimuli.views.values()]
        extra_layers = tuple(dict.fromkeys([-1, *view_layers]))
        windows = (registration.window(registration.stimuli.layers), extra_layers)
        return Request(poolings=tuple(sorted(poolings)), layers=windows)

    def _option_layers(self, blocks: int) -> list[int]:
        """List the layers whose options are searched. The last always is, as the reference."""
        registration = self.registration
        listed = layer_rules.present(registration.stimuli.layers, registration.layers, blocks)
        return sorted({*listed, blocks})

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        stimuli = self.registration.stimuli
        options_per_layer = len(options_of_layer(stimuli, blocks, width))
        search_count = len(self._option_layers(blocks)) * options_per_layer
        search_count += sum(view.random or 1 for view in stimuli.views.values())

        bytes_per_search = 0
        for name in self.sets:
            collection = self.collection(name)
            bytes_per_search += _BYTES_PER_RELEVANT_DOCUMENT * len(collection.relevant.grades)
            bytes_per_search += _BYTES_PER_QUERY * len(collection.queries)
        remedy = "Keep fewer layers, widths or precisions, or use fewer queries"
        return search_count * bytes_per_search, remedy

    def _searcher(
        self, name: str, collection: RetrievalCollection, similarity: str = "cosine"
    ) -> Searcher:
        self._check_models_can_differ(name)
        reranks = bool(self.sets[name].file)
        return Searcher(self.registration.stimuli, collection, reranks, similarity)

    def _collection_with_vectors(self, name: str) -> RetrievalCollection:
        """Return a set with a document for each vector that the states hold for it.

        A set of only judgements has no documents. No model can embed it, but a rehearsal's placebo
        does, and gives a vector to each judged document.
        """
        collection = self.collection(name)
        if collection.documents:
            return collection
        documents = [RetrievalText(document_id, "", 0) for document_id in collection.absent]
        return replace(collection, documents=documents, absent=[])

    def _search_sets(self, states: States, pooling: str) -> Iterator[_SetSearches]:
        """Yield each set's searches, in the order in which the states hold the sets."""
        layers = self._option_layers(states.blocks)
        seed = self.registration.analysis.seed
        first_row = 0
        for name in sorted(self.sets):
            collection = self._collection_with_vectors(name)
            searcher = self._searcher(name, collection, states.similarity)
            searches = searcher.search_all(states, pooling, first_row, layers, seed)
            yield _SetSearches(name, searcher, searches)
            first_row += len(collection.documents) + len(collection.queries)

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        arrays = {}
        for name, searcher, searches in self._search_sets(states, pooling):
            for key, array in fixture_arrays(searcher, searches).items():
                arrays[f"{name}/{key}"] = array
        return arrays

    def placebo(self, noise: Noise, effect: float, prompt: Prompt | None) -> tuple[Array, None]:
        """Draw random vectors, and move each query towards its relevant documents.

        At an `effect` of 1, a document of the highest grade scores about as well as the luckiest
        irrelevant one.
        """
        blocks = []
        for name in sorted(self.sets):
            self._check_models_can_differ(name)
            collection = self.collection(name)
            relevant = collection.relevant
            document_count = len(collection.ids)  # This includes the absent ones.
            query_count = len(collection.queries)
            states = noise.draw_states(range(document_count + query_count))

            # About the largest of so many standard normal scores, for each query.
            pool_sizes = self.pool_sizes(name, query_count, judged_only=False)
            luckiest = special.ndtri(1 - 1 / (pool_sizes + 2))
            shifts = effect * luckiest[relevant.queries] * relevant.grades / relevant.grades.max()
            noise.plant_similarity(
                states, document_count + relevant.queries, relevant.documents, shifts
            )

            embedded_count = len(self._collection_with_vectors(name).documents)
            blocks += [states[:embedded_count], states[document_count:]]
        return np.concatenate(blocks), None

    # TREC runs, written and imported

    def check_has_runs(self) -> None:
        """Accept `--runs`, because every search gives rankings to write."""

    def write_runs(self, states: States, pooling: str, folder: Path) -> None:
        """Write the full model's rankings in `folder`, and those of each other search below it."""
        full_model = ServingOption(states.blocks, states.width).key
        for name, searcher, searches in self._search_sets(states, pooling):
            query_ids = searcher.collection.query_ids
            document_ids = searcher.collection.ids
            for search in searches:
                subfolder = "" if search.name == full_model else search.name
                ranking = search.results[0].ranking
                runs.write(folder / subfolder / f"{name}.run", ranking, query_ids, document_ids)

    def read_runs(self, path: Path) -> ImportedRankings:
        """Build a fixture's arrays from another system's run, or from a folder of runs."""
        collections = {name: self.collection(name) for name in self.sets}
        arrays = {}
        remarks = []
        ranking_digests = []
        for name, file in imported_runs.run_files(path, collections).items():
            searcher = self._searcher(name, collections[name])
            imported = imported_runs.rank(runs.read(file), name, collections[name])
            ranking = searcher.without_skipped_documents(imported.ranking)
            search = NamedSearch(IMPORTED_RUN.key, [SearchResult(ranking)])
            set_arrays = fixture_arrays(searcher, [search]) | imported.list_arrays
            for key, array in set_arrays.items():
                arrays[f"{name}/{key}"] = array
            remarks += imported.remarks
            ranking_digests.append(_ranking_digests(ranking))
        texts_digest = digest_of_records(_all_texts(collections.values()))
        return ImportedRankings(arrays, remarks, digest(ranking_digests), texts_digest)

    # What the report says of the data

    def inspect(self, arrays: Arrays, provenance: Provenance | None) -> Iterator[Remark]:
        for name, spec in self.sets.items():
            if not spec.corpus:
                for remark in self.collection(name).remarks:
                    yield Remark(f"in {name}, {remark}")

    def set_coverage(self, name: str) -> str:
        collection = self.collection(name)
        document_count = len(collection.documents)
        judgement_count = len(collection.judged.grades)
        counts = f"{len(collection.queries):,} queries and {judgement_count:,} judgements"
        if self.sets[name].sample:
            total = collection.documents_in_file
            return f"{counts}; sample keeps {document_count:,} of {total:,} documents"
        if document_count:
            return f"{document_count:,} documents, {counts}"
        return counts

    def describe(self) -> StimuliDescription:
        stimuli = self.registration.stimuli
        widths = listing([*stimuli.widths, "full"])
        precisions = listing(dict.fromkeys(["float32", *stimuli.precisions]))
        sources = []
        for spec in self.sets.values():
            sources.append(CORPORA[spec.corpus].title if spec.corpus else spec.source)
        return StimuliDescription(
            f"The search is exact, to a depth of {stimuli.depth}, at {widths} width and in "
            f"{precisions}. The sets are:",
            [self._describe_set(name) for name in self.sets],
            f"the judged queries of {listing(dict.fromkeys(sources))}",
            self._methods(),
            pools_tokens=True,
            ranks_documents=True,
        )

    def _methods(self) -> str:
        """Describe the sets, the search and the measures, for a paper."""
        stimuli = self.registration.stimuli
        sentences = [self._set_in_methods(spec) for spec in self.sets.values()]
        if not all(spec.is_for_runs for spec in self.sets.values()):
            search = f"Any search of embeddings was exact, to a depth of {stimuli.depth}"
            if stimuli.widths:
                search += f", and was repeated with the first {listing(stimuli.widths)} dimensions"
            sentences.append(f"{search}.")
            quantised = [precision for precision in stimuli.precisions if precision != "float32"]
            if quantised:
                sentences.append(f"We also searched vectors quantised to {listing(quantised)}.")
        sentences.append(
            "The ranking measures are those of trec_eval (Voorhees and Harman 2005), with nDCG "
            "after Järvelin and Kekäläinen (2002)."
        )
        return " ".join(sentences)

    def _set_in_methods(self, spec: RetrievalSet) -> str:
        source = CORPORA[spec.corpus].title if spec.corpus else f"the collection in {spec.source}"
        if spec.is_for_runs:
            return f"We scored imported rankings for the judged queries of {source}."
        documents = "all its documents"
        if spec.file:
            documents = "only the documents that are listed for that query"
        elif spec.sample:
            documents = f"a pool that holds the judged documents, and others up to {spec.sample:,}"
        sentence = f"For each judged query of {source}, we ranked {documents}."
        if spec.hard_negatives:
            sentence += f" BM25 chose {spec.hard_negatives} hard negatives for each query."
        return sentence

    def _describe_set(self, name: str) -> str:
        spec = self.sets[name]
        if spec.sample:
            pool = f"the judged documents, any hard negatives, and others up to {spec.sample:,}"
        elif spec.file:
            pool = "its own documents"
        else:
            pool = "all the documents"
        clauses = [f"each query of {spec.source} that is judged ranks {pool}"]
        if spec.hard_negatives:
            clauses.append(f"each has {spec.hard_negatives} hard negatives, chosen by BM25")
        if spec.group:
            clauses.append(f"queries are in groups by the column {spec.group}")
        clauses.append(f"the digest is {self.data_digests()[name]}")
        return f"{name}: {'; '.join(clauses)}"


def _ranking_digests(ranking: Ranking) -> list[str]:
    """Digest the order of a ranking, which is the same however a run's file spells its scores."""
    return [hashlib.sha256(array.data).hexdigest() for array in (ranking.owners, ranking.documents)]


def _all_texts(collections: Iterable[RetrievalCollection]) -> Iterator[str]:
    """Yield the trimmed text of every document and query that has one."""
    for collection in collections:
        for entry in itertools.chain(collection.documents, collection.queries):
            if entry.text:
                yield entry.text.strip()
