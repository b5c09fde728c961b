"""Compare a model's retrieval with its baseline's, or with its own when it is served in full."""

from dataclasses import replace

import numpy as np

from layerclaims.claims.study import Model
from layerclaims.errors import Defect, MissingEvidence
from layerclaims.methods.embeddings.comparison import differences
from layerclaims.methods.embeddings.retrieval import baseline_checks
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.methods.embeddings.retrieval.measures import quality
from layerclaims.methods.embeddings.retrieval.stored_search import (
    RankingMeasure,
    Serving,
    StoredSearch,
)
from layerclaims.stats.estimate import Estimate


def change_from_full(
    model: Model,
    name: str | None = None,
    metric: str = "ndcg@10",
    segment: str | None = None,
    *,
    relevance_level: float | None = None,
    judged_only: bool = False,
    layer: int | str = -1,
    width: int | str | None = None,
    precision: str = "float32",
    rescore: bool = False,
    view: str | None = None,
) -> Estimate:
    """Compute what a cheaper way to serve a model costs it in `quality`.

    The model with the given `layer`, `width`, `precision` or `view` is compared with the same model
    with its whole last layer in float32.

    Parameters
    ----------
    model
        A model of a study of retrieval, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric
        "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a number
        for K; or "overlap@10" or "wins", which `quality` defines.
    segment
        Use only the queries that have this value in the set's `segment` column.
    relevance_level
        The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every grade.
    judged_only
        Whether unjudged documents are first taken out of a ranking, as by trec_eval's `-J`.
    layer
        The layer that gives the embeddings: one of `stimuli.layers`.
    width
        How many leading dimensions to keep: one of `stimuli.widths`. By default, all of them.
    precision
        How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    rescore
        Whether the float query reorders the documents that the quantised query found.
    view
        A key of `stimuli.views`, in place of `layer`, `width`, `precision` and `rescore`.

    Returns
    -------
    Estimate
        An Estimate of one number, paired by query, which is negative for a loss. Its `note` gives
        both scores, and its `worst` names the queries that lose most.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> print(f"{lc.retrieval.change_from_full(model, width=64):.2f}")
    -0.19
    """
    measure = RankingMeasure(metric, relevance_level, judged_only)
    serving = Serving(layer, width, precision, rescore, view)
    return _change(model, serving, model, name, segment, measure)


def change_from_baseline(
    model: Model,
    name: str | None = None,
    metric: str = "ndcg@10",
    segment: str | None = None,
    *,
    relevance_level: float | None = None,
    judged_only: bool = False,
    layer: int | str = -1,
    width: int | str | None = None,
    precision: str = "float32",
    rescore: bool = False,
    view: str | None = None,
) -> Estimate:
    """Subtract the `quality` of a model's baseline from the model's own.

    `layer`, `width`, `precision`, `rescore` and `view` apply to the model alone. The baseline
    always uses its whole last layer in float32.

    Parameters
    ----------
    model
        A model of a study of retrieval, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric
        "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a number
        for K; or "overlap@10" or "wins", which `quality` defines.
    segment
        Use only the queries that have this value in the set's `segment` column.
    relevance_level
        The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every grade.
    judged_only
        Whether unjudged documents are first taken out of a ranking, as by trec_eval's `-J`.
    layer
        The layer that gives the embeddings: one of `stimuli.layers`.
    width
        How many leading dimensions to keep: one of `stimuli.widths`. By default, all of them.
    precision
        How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    rescore
        Whether the float query reorders the documents that the quantised query found.
    view
        A key of `stimuli.views`, in place of `layer`, `width`, `precision` and `rescore`.

    Returns
    -------
    Estimate
        An Estimate of one number, paired by query. Its `note` gives both scores, and its `worst`
        names the queries that lose most.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> change = lc.retrieval.change_from_baseline(model, metric="ndcg@10")
    >>> print(f"{change:.2f}, from {change.low:.2f} to {change.high:.2f}")
    0.05, from -0.06 to 0.16
    """
    differences.require_evidence(model.baseline)
    measure = RankingMeasure(metric, relevance_level, judged_only)
    serving = Serving(layer, width, precision, rescore, view)
    return _change(model, serving, model.baseline, name, segment, measure)


def _change(
    model: Model,
    serving: Serving,
    reference: Model,
    name: str | None,
    segment: str | None,
    measure: RankingMeasure,
) -> Estimate:
    """Subtract the quality of the full `reference` from that of the model under `serving`."""
    name = model.study.require(Retrieval).set_name(name)
    model_quality = quality(model, name, segment=segment, **measure._asdict(), **serving._asdict())
    reference_quality = quality(reference, name, segment=segment, **measure._asdict())

    # A baseline that is an imported run is first checked for faults that would make it look weak.
    # An Estimate's `scenarios` say what it would be if the model scored at chance or perfectly. A
    # quality that could not be computed has none. It needs no check, as the change is undefined.
    if reference is not model and model_quality.scenarios and reference_quality.scenarios:
        try:
            candidate = StoredSearch.find(model, name, serving)
            reference_quality = baseline_checks.checked_quality(
                reference_quality, reference, candidate, measure
            )
        except Defect as defect:
            return Estimate.undefined(defect)

    change = differences.paired_difference(model_quality, reference_quality)
    try:
        search = StoredSearch.find(model, name, serving)
        reference_search = StoredSearch.find(reference, name, Serving())
        return _with_worst_queries(change, search, reference_search, segment, measure)
    except (Defect, MissingEvidence):
        return change  # The queries cannot be named, as when their corpus has not been fetched.


def _with_worst_queries(
    change: Estimate,
    search: StoredSearch,
    reference: StoredSearch,
    segment: str | None,
    measure: RankingMeasure,
) -> Estimate:
    """Add the queries that lose most to a change, or note that no query's score differs at all.

    `search` is the model's own, and a query's loss is its score in `reference` less that in
    `search`. Only the queries of the `segment` are named.
    """
    after = search.values(measure)
    before = reference.values(measure)
    in_segment = search.kind.segment_mask(search.set_name, segment)
    queries = search.kind.collection(search.set_name).queries
    if np.array_equal(before, after):
        return replace(change, worst=(), note=f"{change.note}; no query's score differs")

    worst = []
    for query in differences.largest_losses(before - after, among=in_segment):
        worst.append(f"{queries[query].name} ({before[query]:.2f} to {after[query]:.2f})")
    return replace(change, worst=tuple(worst))
