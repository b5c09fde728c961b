"""A set's documents, queries and relevance judgements.

Queries and documents are numbered in the order of their ids, so that nothing depends on the order
of the rows in a user's files. All arrays refer to them by those numbers.
"""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from layerclaims._files import digest
from layerclaims.stats import searching
from layerclaims.stats.arrays import Array, floats

NO_DOCUMENT = -1
_RECORDS_PER_CHUNK = 10_000  # Stored digests depend on this number.


class RetrievalText(NamedTuple):
    """A document or a query, with the number of its row in its file."""

    id: str
    text: str
    row: int
    group: str = ""
    segment: str = ""

    @property
    def name(self) -> str:
        """The name that a report uses, which is the id, or the row if the file has no ids.

        In such a file the text serves as the id, and a report must not quote texts unasked.
        """
        return f"row {self.row}" if self.id == self.text.strip() else self.id


class GradedPairs(NamedTuple):
    """Relevance judgements, as three arrays of shape (judgements,).

    They hold each judgement's query number, document number and grade, and are sorted by query and
    then by document. A grade above 0 means that the document is relevant.
    """

    queries: Array
    documents: Array
    grades: Array

    def where(self, mask: Array) -> "GradedPairs":
        return GradedPairs(self.queries[mask], self.documents[mask], self.grades[mask])


def digest_of_records(records: Iterable[object]) -> str:
    """Digest any number of JSON values, without ever holding them all as one text."""
    checksum = hashlib.sha256()
    remaining = iter(records)
    while chunk := list(itertools.islice(remaining, _RECORDS_PER_CHUNK)):
        checksum.update(json.dumps(chunk).encode())
    return checksum.hexdigest()


@dataclass(frozen=True)
class RetrievalCollection:
    """The documents of one set, its judged queries, and their judgements.

    Attributes
    ----------
    documents : The documents that can be searched, in descending order of id. trec_eval gives a tie
        to the greater id, and our searches give it to the lower number, so the two agree.
    absent : The ids of documents that are judged but cannot be searched, because the set has no
        text for them. They are numbered after `documents`, and count as missed.
    queries : The queries that have a judgement, in ascending order of id.
    judged : All the judgements, including those that say a document is not relevant.
    files : The paths of the documents' file and of the queries' file, for messages.
    remarks : What a reader should know about how the files were read.
    segments : The segments of all the queries in the file, whether they are judged or not.
    documents_in_file : How many documents the file has, before any sample is taken.
    identical_ids : Whether a query skips the document that has the same id. None leaves that to be
        decided for each query, by their texts.
    hard_negatives : Each query's documents that look relevant but are not, of shape
        (queries, count). NO_DOCUMENT fills the row of a query that has too few.
    """

    documents: Sequence[RetrievalText]
    absent: Sequence[str]
    queries: Sequence[RetrievalText]
    judged: GradedPairs
    files: tuple[str, str]
    remarks: Sequence[str] = ()
    segments: Set[str] = frozenset()
    documents_in_file: int = 0
    identical_ids: bool | None = None
    hard_negatives: Array = field(default_factory=lambda: np.empty((0, 0), int))

    @classmethod
    def of(
        cls,
        documents: Iterable[RetrievalText],
        queries: Iterable[RetrievalText],
        grades: Mapping[tuple[str, str], float],
        files: tuple[str, str],
    ) -> Self:
        """Sort and number documents and queries. The keys of `grades` are (query, document) ids."""
        sorted_documents = sorted(documents, reverse=True)
        sorted_queries = sorted(queries)
        query_numbers = {query.id: number for number, query in enumerate(sorted_queries)}

        judged_ids = {document_id for _, document_id in grades}
        document_numbers = {}
        for number, document in enumerate(sorted_documents):
            if document.id in judged_ids:
                document_numbers[document.id] = number
        absent = sorted(judged_ids - document_numbers.keys())
        for number, document_id in enumerate(absent, start=len(sorted_documents)):
            document_numbers[document_id] = number

        rows = []
        for (query_id, document_id), grade in grades.items():
            rows.append((query_numbers[query_id], document_numbers[document_id], grade))
        query_column, document_column, grade_column = floats(sorted(rows)).reshape(-1, 3).T
        judged = GradedPairs(query_column.astype(int), document_column.astype(int), grade_column)
        document_count = len(sorted_documents)
        return cls(
            sorted_documents,
            absent,
            sorted_queries,
            judged,
            files,
            documents_in_file=document_count,
        )

    @property
    def ids(self) -> list[str]:
        """The id of each document by its number, including the absent ones."""
        return [document.id for document in self.documents] + list(self.absent)

    @property
    def query_ids(self) -> list[str]:
        return [query.id for query in self.queries]

    @property
    def relevant(self) -> GradedPairs:
        """The judgements that say a document is relevant."""
        return self.judged.where(self.judged.grades > 0)

    @property
    def searchable(self) -> GradedPairs:
        """The judgements of documents that are not absent."""
        return self.judged.where(self.judged.documents < len(self.documents))

    @functools.cached_property
    def answerable_queries(self) -> Array:
        """The numbers of the queries for which a search can find a relevant document."""
        searchable = self.searchable
        return np.unique(searchable.queries[searchable.grades > 0])

    @functools.cached_property
    def skipped_documents(self) -> Array:
        """For each query, the document that its search leaves out, or NO_DOCUMENT.

        In some corpora each query is also a document under the same id, and would trivially find
        itself. Unless `identical_ids` settles the matter, a query skips the document with its id
        only if that ends with the query's text and is not judged relevant to it.
        """
        skipped = np.full(len(self.queries), NO_DOCUMENT)
        if self.identical_ids is False:
            return skipped
        query_numbers = {query.id: number for number, query in enumerate(self.queries)}
        for document, document_id in enumerate(self.ids):
            query = query_numbers.get(document_id)
            if query is not None and (self.identical_ids or self._is_copy(document, query)):
                skipped[query] = document

        if self.identical_ids is None:
            relevant = self.relevant
            is_skipped = skipped[relevant.queries] == relevant.documents
            skipped[relevant.queries[is_skipped]] = NO_DOCUMENT
        return skipped

    def _is_copy(self, document: int, query: int) -> bool:
        """Say whether a document is a query's text, perhaps with a title before it."""
        if document >= len(self.documents):
            return False
        text = self.documents[document].text.strip()
        return bool(text) and text.endswith(self.queries[query].text.strip())

    def pool_sizes(self, *, reranks: bool, judged_only: bool) -> Array:
        """Count the documents that each query could rank, with the shape (queries,).

        With `reranks`, a query ranks only the documents that are judged for it. `judged_only` is
        trec_eval's rule, by which a negative grade does not count as a judgement either.
        """
        if judged_only:
            judged_queries = self.judged.queries[self.judged.grades >= 0]
            return np.bincount(judged_queries, minlength=len(self.queries))
        if reranks:
            return np.bincount(self.judged.queries, minlength=len(self.queries))
        return np.full(len(self.queries), len(self.documents) + len(self.absent))

    def digest(self) -> str:
        """Digest the documents, the answerable queries, and their searchable judgements."""
        searchable = self.searchable
        judged = searchable.where(np.isin(searchable.queries, self.answerable_queries))
        renumbered_queries = np.searchsorted(self.answerable_queries, judged.queries)
        rows = np.column_stack([renumbered_queries, judged.documents, judged.grades]).tolist()

        queries = [self.queries[number] for number in self.answerable_queries]
        entries = itertools.chain(self.documents, queries)
        texts = ((entry.id, entry.text.strip()) for entry in entries)
        return digest_of_records(itertools.chain(texts, rows))

    def digest_of_remainder(self) -> str | None:
        """Digest what `digest` leaves out: unanswerable queries, and absent documents.

        Most sets have neither, and give None.
        """
        is_unanswerable = ~np.isin(self.judged.queries, self.answerable_queries)
        is_absent = self.judged.documents >= len(self.documents)
        rows = np.column_stack(self.judged.where(is_unanswerable | is_absent)).tolist()
        if not rows:
            return None
        queries = []
        for number in np.unique(self.judged.queries[is_unanswerable]):
            queries.append(self.queries[number]._replace(row=0))  # Its row must not matter.
        return digest_of_records(itertools.chain(queries, self.absent, rows))

    def with_hard_negatives(self, count: int) -> Self:
        """Give each query the `count` documents of highest BM25 that are not judged relevant."""
        query_texts = [query.text for query in self.queries]
        document_texts = [document.text for document in self.documents]
        relevant = self.relevant
        hard_negatives = np.full((len(self.queries), count), NO_DOCUMENT)
        for query, scores in enumerate(searching.bm25(query_texts, document_texts)):
            excluded = np.append(
                relevant.documents[relevant.queries == query], self.skipped_documents[query]
            )
            # Rounding keeps scores that should tie from being ordered by floating-point error.
            best = np.argsort(-scores.round(9), kind="stable")[: count + len(excluded)]
            negatives = best[~np.isin(best, excluded)][:count]
            hard_negatives[query, : len(negatives)] = negatives
        return replace(self, hard_negatives=hard_negatives)

    def sampled(self, size: int) -> Self:
        """Keep the judged documents and the hard negatives, and fill up to `size` with others.

        The others are those whose ids' hashes sort first, which is random but needs no seed.
        """
        is_negative = self.hard_negatives != NO_DOCUMENT
        required = {*self.searchable.documents.tolist(), *self.hard_negatives[is_negative].tolist()}
        optional = [number for number in range(len(self.documents)) if number not in required]
        optional.sort(key=lambda number: digest(self.documents[number].id))
        room = max(size - len(required), 0)
        retained = sorted([*required, *optional[:room]])

        # A document's new number is the position of its old one in this array.
        old_numbers = np.append(retained, len(self.documents) + np.arange(len(self.absent)))
        judged_documents = np.searchsorted(old_numbers, self.judged.documents)
        negatives = np.searchsorted(old_numbers, self.hard_negatives)
        return replace(
            self,
            documents=[self.documents[number] for number in retained],
            judged=self.judged._replace(documents=judged_documents),
            hard_negatives=np.where(is_negative, negatives, NO_DOCUMENT),
        )
