"""Measure how well a model retrieves: for each query, and on average with an interval.

The metrics are not defined here. `stored_search` reads a metric's name and computes each query's
value from the model's fixture, and its docstring says how to add a metric.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison.options import ServingOption
from layerclaims.methods.embeddings.retrieval import stored_search
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.methods.embeddings.retrieval.stored_search import (
    OVERLAP,
    WINS,
    DocumentOrder,
    RankingMeasure,
    Serving,
    StoredSearch,
)
from layerclaims.stats import resampling
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import Score

if TYPE_CHECKING:
    from pandas import Series

# These two metrics are stored for each query, so shuffling the stored ranks cannot give their
# chance level. That of any other metric depends on the set, and is computed by such a shuffle.
_FIXED_CHANCE = {WINS: 0.5, OVERLAP: 0.0}


def searched_options(model: Model, name: str | None = None) -> list[ServingOption]:
    """List the ways to serve a model that its fixture holds for a set, or for the only set."""
    return stored_search.stored_options(model, model.study.require(Retrieval).set_name(name))


def by_query(
    model: Model,
    name: str | None = None,
    metric: str = "ndcg@10",
    *,
    relevance_level: float | None = None,
    judged_only: bool = False,
    layer: int | str = -1,
    width: int | str | None = None,
    precision: str = "float32",
    rescore: bool = False,
    view: str | None = None,
) -> "Series[float]":
    """Return each query's value of the metric that `quality` averages.

    Parameters
    ----------
    model
        A model of a study of retrieval, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric
        "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a number
        for K; or "overlap@10" or "wins", which `quality` defines.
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
    Series[float]
        A pandas Series indexed by the queries' ids, in the order of their file.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> lc.retrieval.by_query(model, metric="recall@10").head(3).to_dict()
    {'q1': 1.0, 'q2': 1.0, 'q3': 1.0}
    """
    import pandas as pd

    kind = model.study.require(Retrieval)
    name = kind.set_name(name)
    collection = kind.collection(name)
    search = StoredSearch.find(model, name, Serving(layer, width, precision, rescore, view))
    values = search.values(RankingMeasure(metric, relevance_level, judged_only))
    file_order = np.argsort([query.row for query in collection.queries])
    return pd.Series(values, collection.query_ids, name=metric).iloc[file_order]


@memoise
def quality(
    model: Model,
    name: str | None = None,
    metric: str = "ndcg@10",
    layer: int | str = -1,
    width: int | str | None = None,
    precision: str = "float32",
    rescore: bool = False,
    view: str | None = None,
    segment: str | None = None,
    *,
    relevance_level: float | None = None,
    judged_only: bool = False,
) -> Estimate:
    """Average a retrieval metric over the judged queries, as `trec_eval -c` does.

    Beside trec_eval's metrics there are two more. "overlap@10" is the share of the first ten
    documents by the whole last layer that are also among this ranking's first ten. "wins" is how
    often a relevant document outscores one of the query's hard negatives.

    Parameters
    ----------
    model
        A model of a study of retrieval, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric
        "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a number
        for K; or "overlap@10" or "wins".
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
    segment
        Use only the queries that have this value in the set's `segment` column.
    relevance_level
        The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every grade.
    judged_only
        Whether unjudged documents are first taken out of a ranking, as by trec_eval's `-J`.

    Returns
    -------
    Estimate
        An Estimate of one number, whose interval resamples the queries or their groups. All
        estimates of one set are paired. It is undefined with fewer queries than
        `analysis.min_queries`, or if the model lacks the layer or the width.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> for precision in ("float32", "binary"):
    ...     print(f"{precision}: {lc.retrieval.quality(model, precision=precision):.2f}")
    float32: 0.85
    binary: 0.80
    """
    kind = model.study.require(Retrieval)
    name = kind.set_name(name)
    measure = RankingMeasure(metric, relevance_level, judged_only)
    try:
        search = StoredSearch.find(model, name, Serving(layer, width, precision, rescore, view))
        values = search.values(measure)
        is_used = _queries_to_average(search, segment, values)
    except Defect as defect:
        return Estimate.undefined(defect)

    selection = slice(None) if is_used is None else is_used
    sample = kind.sample(name, len(values))
    estimate = sample.estimate(partial(resampling.mean, values[selection]), is_used, limits=(0, 1))

    # A gate must pass neither by luck in ties nor by chance. To check that, it needs the expected
    # score with tied documents in a random order, and that with all of them in a random order.
    untied = search.values(measure, DocumentOrder.TIES_SHUFFLED)[selection].mean()
    chance = _FIXED_CHANCE.get(metric.casefold())
    if chance is None:
        chance = float(search.values(measure, DocumentOrder.ALL_SHUFFLED)[selection].mean())
    advice = _weak_baseline_advice(metric, chance)
    score = Score(model.id, advice, serving=search.prefix, name=name, segment=segment)
    return estimate.as_score(score, chance, untied)


def _queries_to_average(search: StoredSearch, segment: str | None, values: Array) -> Array | None:
    """Return a mask of the queries that are in the segment and have a value, or None for all.

    `values` has each query's value of the metric, with the shape (queries,). Only "wins" can be
    NaN, for a query that has no relevant document. The metrics of ranks give such a query 0.

    Raise a Defect if too few of the queries in the mask have a relevant document.
    """
    is_used = search.kind.segment_mask(search.set_name, segment)
    has_value = ~np.isnan(values)
    if not has_value.all():
        is_used = has_value if is_used is None else has_value & is_used

    with_relevant = np.unique(search.relevant_queries)
    count = len(with_relevant) if is_used is None else int(is_used[with_relevant].sum())
    min_queries = search.kind.registration.analysis.min_queries
    if count < min_queries:
        reason = f"too few queries: {count}, and min_queries is {min_queries}"
        raise Defect(reason, "Add queries that have a relevant document")
    return is_used


def _weak_baseline_advice(metric: str, chance: float) -> str:
    """Give the remedy for a gate that even a random ranking would pass."""
    if np.isclose(chance, 1):
        return (
            f"Every order of the documents has a perfect {metric}, so no model can lose. Add "
            "documents that are not relevant, lower the number after the @, or set relevance_level "
            "to the lowest grade that should count as relevant"
        )
    return (
        f"A random order of the documents has the {metric} {chance:.4f}. The gate can only fail if "
        "the baseline beats that by more than the loss that the claim allows. Check that the "
        "judgements' ids match those of the queries and the documents, and that the baseline suits "
        "these texts. If both hold, add more documents that are not relevant"
    )
