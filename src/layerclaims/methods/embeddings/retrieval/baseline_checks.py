"""Check that an imported run is fit to be a baseline.

A weak baseline makes any candidate look good, and a run is easily weakened by accident: its scores
are missing or reversed, it was cut short, or the job that wrote it died before the last query.

Throughout, `lengths` says how many documents the run lists for each query, with shape (queries,).
"""

import numpy as np

from layerclaims.claims.study import Model
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison.options import IMPORTED_RUN
from layerclaims.methods.embeddings.retrieval.stored_search import (
    RankingMeasure,
    StoredSearch,
    list_lengths,
)
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import CHANCE, UNTIED

# A run is taken to be reversed if it is worse than a shuffle by this many standard errors.
_REVERSED_Z = 4


def checked_quality(
    quality: Estimate, baseline: Model, candidate: StoredSearch, measure: RankingMeasure
) -> Estimate:
    """Return a baseline's `quality`, ready to be subtracted from a candidate's.

    Raise a Defect if the baseline is a run with which the comparison would not be fair.
    """
    lengths = list_lengths(baseline, candidate.set_name)
    if lengths is None:
        return quality
    _check_order(baseline, candidate.set_name, lengths)
    if not measure.judged_only:  # Ranks among the judged documents say nothing of a list's length.
        _check_depth(baseline, int(lengths.max()), candidate, measure.metric)
    return _allow_for_missing_queries(quality, baseline, lengths, candidate)


def _check_order(baseline: Model, set_name: str, lengths: Array) -> None:
    """Refuse a run whose scores are all equal, or put the relevant documents last."""
    arrays = baseline.arrays()
    prefix = f"{set_name}/options/{IMPORTED_RUN.key}"
    ranks = arrays[f"{prefix}/ranks"].astype(int)
    without_ties = np.array([ranks, np.ones_like(ranks)])
    is_listed = ranks > 0
    # These three have an entry for each relevant document that the run lists.
    tie_starts, tie_sizes = arrays.get(f"{prefix}/ties", without_ties)[:, is_listed]
    list_sizes = lengths[arrays[f"{set_name}/owners"]][is_listed]

    if np.array_equal(tie_sizes, list_sizes) and list_sizes.max(initial=0) > 1:
        raise Defect(
            f"the run of {baseline.label} gives all of a query's documents the same score, so it "
            "has no order but that of its ids",
            "Write each document's score in the fifth field, and import the run again",
        )

    # In a shuffled list these are uniform from 0 to 1, with the mean 1/2 and the variance 1/12.
    relative_ranks = (tie_starts - 1 + tie_sizes / 2) / list_sizes
    if np.sum(relative_ranks - 0.5) > _REVERSED_Z * np.sqrt(len(relative_ranks) / 12):
        raise Defect(
            f"the run of {baseline.label} puts the relevant documents last, so its scores may be "
            "ranks or distances",
            "Give the best document the highest score in the fifth field, and import the run again",
        )


def _check_depth(baseline: Model, run_depth: int, candidate: StoredSearch, metric: str) -> None:
    """Refuse a run if the candidate is credited for ranks that the run does not reach."""
    _, _, written_cutoff = metric.partition("@")
    cutoff = int(written_cutoff or 0)
    if np.any((run_depth < candidate.ranks) & (candidate.ranks <= cutoff)):
        raise Defect(
            f"the run of {baseline.label} stops at {run_depth:,} documents for each query, but "
            f"{metric} looks at {cutoff:,}, which favours the model that is compared with it",
            f"Use a metric that looks at {run_depth:,} documents or fewer, or import a deeper run",
        )


def _allow_for_missing_queries(
    quality: Estimate, baseline: Model, lengths: Array, candidate: StoredSearch
) -> Estimate:
    """Record what a run would score if it did as well on the queries that it lacks as on the rest.

    Those queries still score 0, as in trec_eval. But a gate gives no verdict if the candidate
    passes only because of them.
    """
    ((score, scenarios),) = quality.scenarios.items()
    in_segment = candidate.kind.segment_mask(candidate.set_name, score.segment)
    if in_segment is not None:
        lengths = lengths[in_segment]
    is_missing = lengths == 0
    if is_missing.all() or not is_missing.any():
        return quality
    gap = f"the run of {baseline.label} lacks {is_missing.sum():,} queries"
    completed_score = scenarios[UNTIED] / (1 - is_missing.mean())
    return quality.as_score(score._replace(gap=gap), scenarios[CHANCE], completed_score)
