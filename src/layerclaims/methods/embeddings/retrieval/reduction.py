"""Reduce a set's rankings to the arrays that the fixture of a study of retrieval keeps.

The usual measures depend only on where the relevant documents rank, so that is most of what is
kept. A fixture holds no vector, text or id. docs/reference/formats.md lists the arrays.
"""

from collections.abc import Iterable

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.methods.embeddings.retrieval.search import NamedSearch, Searcher, SearchResult
from layerclaims.stats.arrays import Array
from layerclaims.stats.ranking import Ranking

OVERLAP_DEPTH = 10  # So many of a ranking's first documents are compared with the full model's.


def fixture_arrays(searcher: Searcher, searches: Iterable[NamedSearch]) -> Arrays:
    """Build one set's arrays. The first of the `searches` must be that of the full model.

    "owners" has the query of each relevant document, and "gains" has its grade unless all are 1.
    The arrays of a view have an extra first axis, which runs over its random draws.
    """
    relevant = searcher.collection.relevant
    arrays = {"owners": relevant.queries.astype(np.uint32)}
    if np.any(relevant.grades != 1):
        arrays["gains"] = relevant.grades

    full_model_top = None
    for search in searches:
        if full_model_top is None:
            full_model_top = search.results[0].ranking.top(OVERLAP_DEPTH)
        by_draw = [_result_arrays(searcher, result, full_model_top) for result in search.results]
        for key in by_draw[0]:
            stacked = np.stack([draw[key] for draw in by_draw])
            if key.endswith("ties") and not _has_ties(stacked):
                continue
            if search.is_view:
                arrays[f"views/{search.name}/{key}"] = stacked
            else:
                arrays[f"options/{search.name}/{key}"] = stacked[0]
    return arrays


def _has_ties(ties: Array) -> bool:
    """Say whether any relevant document ties with another document, given (draws, 2, relevant)."""
    tie_sizes = ties[:, 1]
    return bool(tie_sizes.max() > 1)


def _result_arrays(searcher: Searcher, result: SearchResult, full_model_top: Array) -> Arrays:
    """Build the arrays of one search. `full_model_top` has the shape (queries, OVERLAP_DEPTH)."""
    ranking = result.ranking
    top = ranking.top(OVERLAP_DEPTH)
    arrays = {}
    if result.wins is not None:
        arrays["wins"] = result.wins
    arrays["first"] = top[:, 0].astype(np.uint32)
    arrays["overlap"] = _overlap_percentages(top, full_model_top)
    arrays["ranks"], arrays["ties"] = _relevant_ranks(searcher, ranking, judged_only=False)

    # trec_eval's -J first takes out the unjudged documents, and those with a negative grade.
    judged = searcher.collection.judged
    judged = judged.where(judged.grades >= 0)
    entries = ranking.find(judged.queries, judged.documents)
    judged_ranking = ranking.take(np.sort(entries[entries >= 0]))
    arrays["judged/ranks"], arrays["judged/ties"] = _relevant_ranks(
        searcher, judged_ranking, judged_only=True
    )
    return arrays


def _overlap_percentages(top: Array, full_model_top: Array) -> Array:
    """Return the percentage of the full model's first documents that are also in `top`.

    Both have the shape (queries, OVERLAP_DEPTH), with -1 past the end of a short list.
    """
    is_document = full_model_top >= 0
    matches = (top[:, :, None] == full_model_top[:, None]) & is_document[:, None]
    percentages = 100 * matches.sum(axis=(1, 2)) / np.maximum(is_document.sum(axis=1), 1)
    return np.asarray(percentages.round(), np.uint8)


def _relevant_ranks(
    searcher: Searcher, ranking: Ranking, *, judged_only: bool
) -> tuple[Array, Array]:
    """Find the relevant documents in a ranking.

    Returns
    -------
    ranks : Each one's rank from 1, or 0 if it was not found, with the shape (relevant,).
    ties : The first rank that has the same score, and how many documents have it: (2, relevant).
    """
    collection = searcher.collection
    relevant = collection.relevant
    pool_sizes = collection.pool_sizes(reranks=searcher.reranks, judged_only=judged_only)
    ranks, tie_starts, tie_sizes = ranking.locate(relevant.queries, relevant.documents, pool_sizes)
    # Only an imported run can be too deep for 16 bits. Past that, a document counts as not found.
    ranks = np.where(ranks > np.iinfo(np.uint16).max, 0, ranks)
    return ranks.astype(np.uint16), np.array([tie_starts, tie_sizes], np.uint32)
