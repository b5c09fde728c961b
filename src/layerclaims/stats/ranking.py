"""Exact search, and measures of a ranking as trec_eval defines them.

Documents are numbered so that the lower number wins a tie.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from layerclaims.stats import quantising
from layerclaims.stats.arrays import Array, floats

_QUERIES = 1024  # whose scores are held at once
_K1, _B = 1.2, 0.75  # BM25's usual constants


def best_of(owners: Array, documents: Array, scores: Array, queries: int, depth: int) -> Array:
    """The places of each query's best among scored pairs: (queries, depth); -1 is none."""
    order = np.lexsort((documents, -scores, owners))
    ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    found, kept = np.full((queries, depth), -1), ranks < depth
    found[owners[order][kept], ranks[kept]] = order[kept]
    return found


class _Leaders:
    """The best documents so far for some queries. A later one must beat the last of them."""

    def __init__(self, queries: int, depth: int) -> None:
        self.scores = np.full((queries, depth), -np.inf, np.float32)
        self.documents = np.full((queries, depth), -1)

    def meet(self, scores: Array, first: int) -> None:
        """Take in a block of scores, whose documents are numbered from `first`."""
        (queries, count), depth = scores.shape, self.scores.shape[1]
        floor = self.scores[:, -1:]
        if not first and count > depth:
            floor = np.nextafter(np.partition(scores, -depth)[:, -depth, None], -np.inf)
        owners, columns = np.divmod(np.flatnonzero(scores > floor), count)
        places = depth + np.arange(len(owners)) - np.searchsorted(owners, owners)
        room = ((0, 0), (0, places.max(initial=depth) + 1 - depth))
        both = np.pad(self.scores, room, constant_values=-np.inf)
        documents = np.pad(self.documents, room, constant_values=-1)
        both[owners, places], documents[owners, places] = scores[owners, columns], first + columns
        order = np.arange(queries)[:, None], np.argsort(-both, kind="stable")[:, :depth]
        self.scores, self.documents = both[order], documents[order]


def search(queries: Array, blocks: Iterable[Array], depth: int, similarity: str = "dot") -> Array:
    """Each query's documents of highest similarity, best first: (queries, depth); -1 is none.

    `blocks` are the documents' vectors in order, so memory does not grow with their number.
    """
    parts = [queries[start : start + _QUERIES] for start in range(0, len(queries), _QUERIES)]
    leaders, first = [_Leaders(len(part), depth) for part in parts], 0
    for block in blocks:
        for part, own in zip(parts, leaders, strict=True):
            own.meet(quantising.all_scores(part, block, similarity), first)
        first += len(block)
    return np.concatenate([each.documents for each in leaders])


def pair_scores(
    queries: Array,
    blocks: Iterable[Array],
    owners: Array,
    documents: Array,
    similarity: str = "dot",
) -> Array:
    """The similarity of each listed query and document, with `blocks` as in `search`."""
    found, first = np.zeros(len(owners), np.float32), 0
    for block in blocks:
        inside = np.flatnonzero((first <= documents) & (documents < first + len(block)))
        for some in np.array_split(inside, len(inside) // 1024 + 1):
            pairs = queries[owners[some]], block[documents[some] - first]
            found[some] = quantising.pair_scores(*pairs, similarity)
        first += len(block)
    return found


def ranks_in(lists: Array, owners: Array, documents: Array) -> Array:
    """Each document's rank, from 1, in its query's list; 0 if it is not there."""
    found = np.zeros(len(owners), np.uint16)
    for some in np.array_split(np.arange(len(owners)), len(owners) // 4096 + 1):
        rows, places = np.nonzero(lists[owners[some]] == documents[some, None])
        found[some[rows]] = places + 1
    return found


class Ranked(NamedTuple):
    """Every relevant document: its query, its gain, and its rank, which is 0 if it was not found.

    Queries are numbered from 0, and each has some. The measures give one value for each query.
    """

    owners: Array
    gains: Array
    ranks: Array

    def _within(self, k: int) -> Array:
        return np.asarray((self.ranks > 0) & (self.ranks <= k))

    def _places(self, by: Array) -> Array:
        """Each document's place, from 1, among its query's when they are sorted `by` this."""
        order, places = np.lexsort((by, self.owners)), np.empty(len(by))
        owners = self.owners[order]
        places[order] = np.arange(len(by)) - np.searchsorted(owners, owners) + 1
        return places

    def _mean(self, values: Array) -> Array:
        return floats(np.bincount(self.owners, values) / np.bincount(self.owners))

    def _hits(self, k: int) -> tuple[Array, Array]:
        """How many relevant documents rank as high as each, and one over its rank if within k."""
        ranks = np.where(self._within(k), floats(self.ranks), np.inf)
        return self._places(ranks), 1 / ranks

    def ndcg(self, k: int) -> Array:
        ideal = self._places(-self.gains)
        found = self.gains * self._within(k) / np.log2(np.maximum(floats(self.ranks), 1) + 1)
        return floats(
            self._mean(found) / self._mean(self.gains * (ideal <= k) / np.log2(ideal + 1))
        )

    def recall(self, k: int) -> Array:
        return self._mean(self._within(k))

    def mrr(self, k: int) -> Array:
        hits, reciprocal = self._hits(k)
        return floats(np.bincount(self.owners, reciprocal * (hits == 1)))

    def map(self, k: int) -> Array:
        hits, reciprocal = self._hits(k)
        return self._mean(hits * reciprocal)


def bm25(queries: Sequence[str], documents: Sequence[str]) -> Iterable[Array]:
    """Each query's scores by Robertson's BM25, with Lucene's idf, over casefolded words."""
    asked = [re.findall(r"\w+", query.casefold()) for query in queries]
    terms = {word: term for term, word in enumerate(sorted({w for words in asked for w in words}))}
    lengths, found, ends = [], [], [0]
    for document in documents:
        words = re.findall(r"\w+", document.casefold())
        found += [terms[word] for word in words if word in terms]
        lengths.append(len(words))
        ends.append(len(found))
    shape = len(documents), len(terms)
    counts = sparse.csr_array((np.ones(len(found)), found, ends), shape).tocsc()
    counts.sum_duplicates()
    having = np.diff(counts.indptr)
    idf = np.log(1 + (len(documents) - having + 0.5) / (having + 0.5))
    length = floats(lengths)[counts.indices] / max(np.mean(lengths), 1e-9)
    counts.data *= (_K1 + 1) / (counts.data + _K1 * (1 - _B + _B * length))
    for words in asked:
        own = [terms[word] for word in words]
        yield floats(counts[:, own] @ idf[own])
