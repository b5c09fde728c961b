"""Rankings, and their measures as trec_eval defines them.

References
----------
McSherry and Najork (2008), Computing information retrieval performance measures efficiently in the
presence of tied scores.
"""

from typing import NamedTuple, Self

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio


def _pairs(first: Array, second: Array) -> Array:
    """One number for two, which sorts as they do."""
    return np.asarray(first.astype(np.int64) << 32 | second)


def _places(owners: Array) -> Array:
    """Each entry's place from 1 among those of its owner. They are in order."""
    counts = np.bincount(owners)
    return np.asarray(np.arange(1, len(owners) + 1) - np.repeat(counts.cumsum() - counts, counts))


class Ranking(NamedTuple):
    """The queries' lists of documents, end to end, and each best first."""

    owners: Array
    documents: Array
    scores: Array
    floors: Array  # for each query, the best score that was cut from its list; or NaN

    @classmethod
    def of(cls, owners: Array, documents: Array, scores: Array, queries: int) -> Self:
        """From scored pairs in any order. The document of the lower number wins a tie."""
        # Complex numbers sort by both parts, and far faster than lexsort if they nearly are sorted.
        keys = owners.astype(complex)
        keys.imag = -scores
        order = np.argsort(keys, kind="stable")
        del keys
        found = cls(owners, documents, scores, np.full(queries, np.nan)).take(order)
        return found.take(np.argsort(_pairs(found._opens.cumsum(), found.documents), kind="stable"))

    def take(self, entries: Array) -> Self:
        owners, documents, scores = (each[entries] for each in self[:3])
        return self._replace(owners=owners, documents=documents, scores=scores)

    @property
    def _opens(self) -> Array:
        """Which entries do not tie with the one before."""
        differs = (self.owners[1:] != self.owners[:-1]) | (self.scores[1:] != self.scores[:-1])
        return np.append(True, differs)[: len(self.owners)]

    @property
    def ranks(self) -> Array:
        return _places(self.owners)

    def cut(self, depth: int) -> Self:
        ranks, floors = self.ranks, np.full(len(self.floors), np.nan)
        floors[self.owners[ranks == depth + 1]] = self.scores[ranks == depth + 1]
        return self._replace(floors=floors).take(ranks <= depth)

    def top(self, depth: int) -> Array:
        """The first documents, of shape (queries, depth). -1 is none."""
        edges = np.searchsorted(self.owners, np.arange(len(self.floors) + 1))[:, None]
        entries = edges[:-1] + np.arange(depth)
        return np.append(self.documents, -1)[np.where(entries < edges[1:], entries, -1)]

    def find(self, owners: Array, documents: Array) -> Array:
        """The entry of each of these pairs, which are in order; or -1."""
        wanted, held = _pairs(owners, documents), _pairs(self.owners, self.documents)
        nearest = np.searchsorted(wanted, held)
        entries = np.flatnonzero(np.append(wanted, -1)[nearest] == held)
        found = np.full(len(wanted), -1)
        found[nearest[entries]] = entries
        return found

    def locate(self, owners: Array, documents: Array, pools: Array) -> Array:
        """Three rows: each pair's rank, or 0; the first rank that ties with it; and how many tie.

        A tie that was cut is taken to hold all the rest of the query's pool of documents.
        """
        entries, found = self.find(owners, documents), np.zeros((3, len(owners)), int)
        edges = np.flatnonzero(np.append(self._opens, True))
        own, owners = entries[entries >= 0], owners[entries >= 0]
        tie, before = np.searchsorted(edges, own, "right"), np.searchsorted(self.owners, owners) - 1
        start, sizes = edges[tie - 1] - before, edges[tie] - edges[tie - 1]
        sizes = np.where(self.scores[own] == self.floors[owners], pools[owners] - start + 1, sizes)
        found[:, entries >= 0] = own - before, start, sizes
        found[2, entries < 0] = 1
        return found


class Ranked(NamedTuple):
    """Every relevant document: its query, its gain, and its rank, which is 0 if it was not found.

    One with a `size` above 1 is as likely at any of so many ranks from its own, and a measure is
    then its expectation. Each gives a value for each query, which is 0 if nothing is relevant.
    """

    owners: Array
    gains: Array
    ranks: Array
    sizes: Array
    queries: int

    def _sum(self, values: Array) -> Array:
        return floats(np.bincount(self.owners, values, self.queries))

    def _share(self, values: Array, of: Array) -> Array:
        return floats(np.nan_to_num(ratio(self._sum(values), self._sum(of))))

    def _starts(self, k: int) -> Array:
        return np.where(self.ranks > 0, np.minimum(self.ranks, k + 1), k + 1).astype(int)

    def _expected(self, worth: Array) -> Array:
        """What each document is worth, given the worth of each rank from 1 to k."""
        totals, before = np.append(0, worth.cumsum()), self._starts(len(worth)) - 1
        through = np.minimum(before + self.sizes, len(worth))
        return floats((totals[through] - totals[before]) / self.sizes)

    def _company(self, k: int) -> tuple[Array, Array]:
        """How many relevant documents rank above each, and how many others tie with it."""
        keys = _pairs(self.owners, self._starts(k))
        first, last = (np.searchsorted(np.sort(keys), keys, side) for side in ("left", "right"))
        return first - np.searchsorted(np.sort(self.owners), self.owners), last - first - 1

    def ndcg(self, k: int) -> Array:
        order, ideal = np.lexsort((-self.gains, self.owners)), np.empty(len(self.owners))
        ideal[order] = _places(self.owners[order])
        found = self.gains * self._expected(1 / np.log2(np.arange(k) + 2))
        return self._share(found, self.gains * (ideal <= k) / np.log2(ideal + 1))

    def recall(self, k: int) -> Array:
        return self._share(self._expected(np.ones(k)), np.ones(len(self.owners)))

    def precision(self, k: int) -> Array:
        """The share of the first k ranks that hold a relevant document, however short the list."""
        return self._sum(self._expected(np.ones(k))) / k

    def mrr(self, k: int) -> Array:
        (above, others), starts = self._company(k), self._starts(k)
        found, leads = np.zeros(len(starts)), (above == 0) / self.sizes
        for step in range(min(k, self.sizes.max(initial=0))):  # it is here, and the others later
            found += leads * (starts + step <= k) / (starts + step)
            later = self.sizes - 1 - step
            leads *= np.maximum(later - others, 0) / np.maximum(later, 1)
        return self._sum(found)

    def map(self, k: int) -> Array:
        above, others = self._company(k)
        density = others / np.maximum(self.sizes - 1, 1)  # of relevant ones before it in its tie
        at_start = (above + 1 - self._starts(k) * density) * self._expected(1 / np.arange(1, k + 1))
        precision = at_start + density * self._expected(np.ones(k))
        return self._share(precision, np.ones(len(self.owners)))
