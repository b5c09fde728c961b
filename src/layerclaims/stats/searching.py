"""Exact search of vectors, and BM25. Documents are numbered so that the lower wins a tie."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from layerclaims.stats import quantising
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.ranking import Ranking

_QUERIES = 1024  # whose scores are held at once
_K1, _B = 1.2, 0.75  # BM25's usual constants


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


def search(queries: Array, blocks: Iterable[Array], depth: int, similarity: str = "dot") -> Ranking:
    """Each query's `depth` documents of highest similarity.

    `blocks` are the documents' vectors in order, so memory does not grow with their number.
    """
    parts = [queries[start : start + _QUERIES] for start in range(0, len(queries), _QUERIES)]
    leaders, first = [_Leaders(len(part), depth) for part in parts], 0
    for block in blocks:
        for part, own in zip(parts, leaders, strict=True):
            own.meet(quantising.all_scores(part, block, similarity), first)
        first += len(block)
    documents = np.concatenate([each.documents for each in leaders])
    scores, found = np.concatenate([each.scores for each in leaders]), documents >= 0
    floors = np.full(len(queries), np.nan)
    return Ranking(np.nonzero(found)[0], documents[found], scores[found], floors)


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
