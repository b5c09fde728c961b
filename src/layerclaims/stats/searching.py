"""Exact search of vectors, and BM25. Documents are numbered so that the lower number wins a tie.

Queries have the shape (queries, width). The documents' vectors come as `blocks` of the shape
(documents, width), in order, so that memory does not grow with the size of the collection.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from layerclaims.stats import quantising
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.ranking import Ranking

_BATCH = 1024  # the number of queries, or of pairs, that are scored at once

# BM25's usual constants: how soon repeats of a word stop counting, and how much length counts.
_K1 = 1.2
_B = 0.75


class _BestDocuments:
    """The best `depth` documents so far for each of some queries, best first.

    `scores` and `documents` have the shape (queries, depth). An empty rank holds -inf and -1.
    """

    def __init__(self, queries: int, depth: int) -> None:
        self.scores = np.full((queries, depth), -np.inf, np.float32)
        self.documents = np.full((queries, depth), -1)

    def update(self, scores: Array, first_document: int) -> None:
        """Take in `scores` (queries, documents), whose documents start at `first_document`.

        Only a document that beats a query's last one can enter its list. After the first block
        there are few of those, so only they are appended and sorted.
        """
        query_count, document_count = scores.shape
        depth = self.scores.shape[1]
        threshold = self.scores[:, -1:]
        if first_document == 0 and document_count > depth:
            # Nothing is listed yet, so the threshold lies just below this block's own last entrant.
            threshold = np.nextafter(np.partition(scores, -depth)[:, -depth, None], -np.inf)
        queries, documents = np.divmod(np.flatnonzero(scores > threshold), document_count)

        # Each query's entrants go into new columns after its list.
        columns = depth + np.arange(len(queries)) - np.searchsorted(queries, queries)
        padding = ((0, 0), (0, columns.max(initial=depth) + 1 - depth))
        all_scores = np.pad(self.scores, padding, constant_values=-np.inf)
        all_documents = np.pad(self.documents, padding, constant_values=-1)
        all_scores[queries, columns] = scores[queries, documents]
        all_documents[queries, columns] = first_document + documents

        rows = np.arange(query_count)[:, None]
        best = np.argsort(-all_scores, kind="stable")[:, :depth]
        self.scores = all_scores[rows, best]
        self.documents = all_documents[rows, best]


def search(queries: Array, blocks: Iterable[Array], depth: int, similarity: str = "dot") -> Ranking:
    """Rank each query's `depth` documents of highest similarity, by comparing it with them all."""
    batches = [queries[start : start + _BATCH] for start in range(0, len(queries), _BATCH)]
    best_by_batch = [_BestDocuments(len(batch), depth) for batch in batches]
    first_document = 0
    for block in blocks:
        for batch, best in zip(batches, best_by_batch, strict=True):
            best.update(quantising.all_scores(batch, block, similarity), first_document)
        first_document += len(block)
    documents = np.concatenate([best.documents for best in best_by_batch])
    scores = np.concatenate([best.scores for best in best_by_batch])
    is_filled = documents >= 0
    owners, _ = np.nonzero(is_filled)
    return Ranking(owners, documents[is_filled], scores[is_filled], np.full(len(queries), np.nan))


def pair_scores(
    queries: Array,
    blocks: Iterable[Array],
    owners: Array,
    documents: Array,
    similarity: str = "dot",
) -> Array:
    """Compute the similarity of query `owners[i]` with document `documents[i]`, for every i."""
    scores = np.zeros(len(owners), np.float32)
    first_document = 0
    for block in blocks:
        positions = documents - first_document
        pairs_in_block = np.flatnonzero((positions >= 0) & (positions < len(block)))
        for pairs in np.array_split(pairs_in_block, len(pairs_in_block) // _BATCH + 1):
            scores[pairs] = quantising.pair_scores(
                queries[owners[pairs]], block[positions[pairs]], similarity
            )
        first_document += len(block)
    return scores


def bm25(queries: Sequence[str], documents: Sequence[str]) -> Iterator[Array]:
    """Yield each query's scores, of the shape (documents,), by Robertson's BM25.

    The inverse document frequency is Lucene's. Words are casefolded, and are not stemmed.
    """
    words_by_query = [_words(query) for query in queries]
    vocabulary = sorted(set[str]().union(*words_by_query))
    term_numbers = {word: number for number, word in enumerate(vocabulary)}
    counts, lengths = _count_terms(documents, term_numbers)

    document_frequencies = np.diff(counts.indptr)
    idf = np.log(1 + (len(documents) - document_frequencies + 0.5) / (document_frequencies + 0.5))
    relative_lengths = lengths[counts.indices] / max(np.mean(lengths), 1e-9)
    counts.data *= (_K1 + 1) / (counts.data + _K1 * (1 - _B + _B * relative_lengths))
    for words in words_by_query:
        terms = [term_numbers[word] for word in words]
        yield floats(counts[:, terms] @ idf[terms])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _count_terms(
    documents: Sequence[str], term_numbers: Mapping[str, int]
) -> tuple["sparse.csc_array[np.float64]", Array]:
    """Return each term's count in each document, as (documents, terms), and documents' lengths."""
    lengths = []
    occurrences: list[int] = []
    document_ends = [0]
    for document in documents:
        words = _words(document)
        lengths.append(len(words))
        occurrences += [term_numbers[word] for word in words if word in term_numbers]
        document_ends.append(len(occurrences))
    shape = len(documents), len(term_numbers)
    ones = np.ones(len(occurrences))
    counts = sparse.csr_array((ones, occurrences, document_ends), shape).tocsc()
    counts.sum_duplicates()
    return counts, floats(lengths)
