"""Rankings of documents for many queries, and their measures as trec_eval defines them.

Lists of different lengths are held end to end in flat arrays, in which `owners` gives the query
that each entry belongs to. If query 0 ranks the documents 7 and 2, and query 1 ranks only the
document 5, then `owners` is [0, 0, 1] and `documents` is [7, 2, 5].

References
----------
Järvelin and Kekäläinen (2002), Cumulated gain-based evaluation of IR techniques. McSherry and
Najork (2008), Computing information retrieval performance measures efficiently in the presence of
tied scores.
"""

from typing import NamedTuple, Self

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio_or_zero


def _sort_keys(major: Array, minor: Array) -> Array:
    """Pack two arrays of counts below 2³² into one, which sorts by `major` and then by `minor`."""
    return np.asarray(major.astype(np.int64) << 32 | minor)


def _ranks_within_queries(owners: Array) -> Array:
    """Number each query's entries from 1. `owners` must be sorted."""
    counts = np.bincount(owners)
    starts = counts.cumsum() - counts
    return np.asarray(np.arange(1, len(owners) + 1) - np.repeat(starts, counts))


class Ranking(NamedTuple):
    """Every query's list of documents, each best first, and in the order of the queries.

    Attributes
    ----------
    owners, documents, scores : Each entry's query, document and score, of the shape (entries,).
    floors : For each query, the best score that was cut from its list, or NaN if none was.
    """

    owners: Array
    documents: Array
    scores: Array
    floors: Array

    @classmethod
    def of(cls, owners: Array, documents: Array, scores: Array, queries: int) -> Self:
        """Rank scored pairs that come in any order. The lower document number wins a tie."""
        # Complex numbers sort by both parts, and far faster than lexsort if they nearly are sorted.
        keys = owners.astype(complex)
        keys.imag = -scores
        order = np.argsort(keys, kind="stable")
        del keys  # A large run has many millions of entries.
        by_score = cls(owners, documents, scores, np.full(queries, np.nan)).take(order)
        tie_numbers = by_score._starts_tie.cumsum()
        return by_score.take(np.argsort(_sort_keys(tie_numbers, by_score.documents), kind="stable"))

    def take(self, entries: Array) -> Self:
        """Keep the entries that an array of positions, or a mask, picks."""
        return self._replace(
            owners=self.owners[entries],
            documents=self.documents[entries],
            scores=self.scores[entries],
        )

    @property
    def _starts_tie(self) -> Array:
        """A mask of the entries that do not tie with the entry before them."""
        differs = (self.owners[1:] != self.owners[:-1]) | (self.scores[1:] != self.scores[:-1])
        return np.append(True, differs)[: len(self.owners)]

    @property
    def ranks(self) -> Array:
        """Each entry's rank in its query's list, from 1."""
        return _ranks_within_queries(self.owners)

    def cut(self, depth: int) -> Self:
        """Keep each query's first `depth` documents, and note the best score that is cut."""
        ranks = self.ranks
        is_first_cut = ranks == depth + 1
        floors = np.full(len(self.floors), np.nan)
        floors[self.owners[is_first_cut]] = self.scores[is_first_cut]
        return self._replace(floors=floors).take(ranks <= depth)

    def top(self, depth: int) -> Array:
        """Return each query's first documents, as (queries, depth). A short list ends in -1."""
        edges = np.searchsorted(self.owners, np.arange(len(self.floors) + 1))
        starts, stops = edges[:-1, None], edges[1:, None]
        entries = starts + np.arange(depth)
        padded_documents = np.concatenate([self.documents, [-1]])
        return padded_documents[np.where(entries < stops, entries, -1)]

    def find(self, owners: Array, documents: Array) -> Array:
        """Return the entry of each pair of a query and a document, or -1 if it is not listed.

        The pairs must be sorted by query, and then by document.
        """
        wanted_keys = _sort_keys(owners, documents)
        listed_keys = _sort_keys(self.owners, self.documents)
        candidates = np.searchsorted(wanted_keys, listed_keys)
        matches = np.flatnonzero(np.append(wanted_keys, -1)[candidates] == listed_keys)
        entries = np.full(len(wanted_keys), -1)
        entries[candidates[matches]] = matches
        return entries

    def locate(self, owners: Array, documents: Array, pools: Array) -> Array:
        """Find the ranks of some pairs, sorted as for `find`, and the ties that they are in.

        The result has the shape (3, pairs). Its rows are each pair's rank, the first rank of its
        tie, and the size of that tie. A pair that is not listed gets 0, 0 and 1.

        `pools` holds the number of documents that each query was searched among. A tie that runs
        past the end of a cut list is taken to hold all the rest of them.
        """
        all_entries = self.find(owners, documents)
        is_listed = all_entries >= 0
        entries = all_entries[is_listed]
        queries = owners[is_listed]
        list_starts = np.searchsorted(self.owners, queries)
        tie_edges = np.flatnonzero(np.append(self._starts_tie, True))
        ties = np.searchsorted(tie_edges, entries, "right") - 1

        ranks = entries - list_starts + 1
        first_ranks = tie_edges[ties] - list_starts + 1
        tie_sizes = tie_edges[ties + 1] - tie_edges[ties]
        was_cut = self.scores[entries] == self.floors[queries]
        tie_sizes = np.where(was_cut, pools[queries] - first_ranks + 1, tie_sizes)

        located = np.zeros((3, len(owners)), int)
        located[:, is_listed] = ranks, first_ranks, tie_sizes
        located[2, ~is_listed] = 1
        return located


class RelevantRanks(NamedTuple):
    """Where every relevant document was ranked, which is all that the measures need.

    Each measure takes a cutoff `k`, and gives an array of the shape (queries,). A query with no
    relevant document gets 0.

    A document in a tie is equally likely at each of the tie's ranks, and a measure is then its
    expectation over those orders (McSherry and Najork 2008).

    Attributes
    ----------
    owners : The query of each relevant document.
    gains : Its relevance grade.
    ranks : Its rank, or the first rank of its tie. It is 0 if the document was not retrieved.
    sizes : The number of documents in its tie, which is 1 if it has a rank of its own.
    queries : The number of queries.
    """

    owners: Array
    gains: Array
    ranks: Array
    sizes: Array
    queries: int

    def ndcg(self, k: int) -> Array:
        """Compute the normalised discounted cumulative gain (Järvelin and Kekäläinen 2002)."""
        best_order = np.lexsort((-self.gains, self.owners))
        ideal_ranks = np.empty(len(self.owners))
        ideal_ranks[best_order] = _ranks_within_queries(self.owners[best_order])
        ideal_gains = self.gains * (ideal_ranks <= k) / np.log2(ideal_ranks + 1)
        discounted_gains = self.gains * self._expected(1 / np.log2(np.arange(k) + 2))
        return ratio_or_zero(self._sum_by_query(discounted_gains), self._sum_by_query(ideal_gains))

    def recall(self, k: int) -> Array:
        """Compute the share of the relevant documents that are in the first k ranks."""
        return self._mean_by_query(self._expected(np.ones(k)))

    def precision(self, k: int) -> Array:
        """Compute the share of the first k ranks that are relevant, however short the list is."""
        return self._sum_by_query(self._expected(np.ones(k))) / k

    def mrr(self, k: int) -> Array:
        """Compute the reciprocal rank of the first relevant document, which is 0 beyond k."""
        relevant_above, relevant_tied = self._relevant_neighbours(k)
        first_ranks = self._first_ranks(k)
        reciprocal_ranks = np.zeros(len(first_ranks))
        # This is the chance that a document lies `offset` ranks into its tie, and that every other
        # relevant document comes after it.
        chance_of_leading = (relevant_above == 0) / self.sizes
        for offset in range(min(k, self.sizes.max(initial=0))):
            ranks = first_ranks + offset
            reciprocal_ranks += chance_of_leading * (ranks <= k) / ranks
            later_ranks = self.sizes - 1 - offset
            free_ranks = np.maximum(later_ranks - relevant_tied, 0)
            chance_of_leading *= free_ranks / np.maximum(later_ranks, 1)
        return self._sum_by_query(reciprocal_ranks)

    def map(self, k: int) -> Array:
        """Compute the average precision: the mean of the precision at each relevant document.

        Take a document at rank r, in a tie that starts at rank s. The expected number of relevant
        documents up to it is above + 1 + (r - s) × density, where the density is the share of the
        tie's other documents that are relevant. Dividing by r leaves a term in 1 / r and a
        constant.
        """
        relevant_above, relevant_tied = self._relevant_neighbours(k)
        density = relevant_tied / np.maximum(self.sizes - 1, 1)
        coefficient = relevant_above + 1 - self._first_ranks(k) * density
        reciprocal_term = coefficient * self._expected(1 / np.arange(1, k + 1))
        constant_term = density * self._expected(np.ones(k))
        return self._mean_by_query(reciprocal_term + constant_term)

    def _sum_by_query(self, values: Array) -> Array:
        return floats(np.bincount(self.owners, values, self.queries))

    def _mean_by_query(self, values: Array) -> Array:
        """Average a value of each relevant document, by query. A query with none gets 0."""
        relevant_counts = self._sum_by_query(np.ones(len(self.owners)))
        return ratio_or_zero(self._sum_by_query(values), relevant_counts)

    def _first_ranks(self, k: int) -> Array:
        """Return `ranks`, with k + 1 for every document that is beyond k or was not retrieved."""
        return np.where(self.ranks > 0, np.minimum(self.ranks, k + 1), k + 1).astype(int)

    def _expected(self, worth_by_rank: Array) -> Array:
        """Average the worth of the ranks 1 to k over each document's tie. Later ranks have none."""
        k = len(worth_by_rank)
        cumulative = np.append(0, worth_by_rank.cumsum())
        before = self._first_ranks(k) - 1
        through = np.minimum(before + self.sizes, k)
        return floats((cumulative[through] - cumulative[before]) / self.sizes)

    def _relevant_neighbours(self, k: int) -> tuple[Array, Array]:
        """Count the relevant documents above each one, and the other ones that tie with it."""
        keys = _sort_keys(self.owners, self._first_ranks(k))
        sorted_keys = np.sort(keys)
        tie_starts = np.searchsorted(sorted_keys, keys, "left")
        tie_ends = np.searchsorted(sorted_keys, keys, "right")
        query_starts = np.searchsorted(np.sort(self.owners), self.owners)
        return tie_starts - query_starts, tie_ends - tie_starts - 1
