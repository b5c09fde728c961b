"""How well a model retrieves, with an interval over queries."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import Option
from layerclaims.methods.embeddings.retrieval import fairness
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.methods.embeddings.retrieval.reduction import TOP
from layerclaims.stats import resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.ranking import Ranked
from layerclaims.stats.scenarios import CHANCE, UNTIED, Score

if TYPE_CHECKING:
    from pandas import Series

_MEASURES = {
    "ndcg": Ranked.ndcg,
    "recall": Ranked.recall,
    "mrr": Ranked.mrr,
    "map": Ranked.map,
    "precision": Ranked.precision,
    "p": Ranked.precision,  # as trec_eval names it
}
_OVERLAP, _WINS = f"overlap@{TOP}", "wins"


class Serving(TypedDict, total=False):
    layer: int | str
    width: int | str | None
    precision: str
    rescore: bool
    view: str | None


class Measure(NamedTuple):
    metric: str = "ndcg@10"
    relevance_level: float | None = None
    judged_only: bool = False


@memoise
def kept(model: Model, name: str | None = None) -> list[Option]:
    """The options that the fixture holds."""
    return options.stored(model, model.study.require(Retrieval).set_name(name))


def place(
    model: Model,
    name: str,
    layer: int | str = -1,
    width: int | str | None = None,
    precision: str = "float32",
    rescore: bool = False,
    view: str | None = None,
) -> str:
    """Where the fixture has the arrays of one way to serve the model."""
    study, views = model.study, model.study.require(Retrieval).registration.stimuli.views
    if view is None:
        found = options.chosen(model, kept(model, name), layer, width, precision, rescore)
        return f"{name}/options/{found.key}"
    if view not in views:
        raise LayerclaimsError(f"{study.path}: {unknown('view', view, views)}.")
    if (layer, width, precision) != (-1, None, "float32"):
        raise LayerclaimsError(f"{study.path}: a view has its own layer and width. Pass it alone.")
    options.layer_number(model, views[view].layer)  # which refuses a model that lacks it
    return f"{name}/views/{view}"


def _stored(model: Model, prefix: str, metric: str) -> Array:
    """A metric that the fixture holds for each query."""
    if metric == _OVERLAP:
        return floats(np.atleast_2d(model.arrays()[f"{prefix}/overlap"]).mean(axis=0) / 100)
    draws = model.array(f"{prefix}/wins", "Give the set hard_negatives, and extract again.")
    found, owners = (
        np.atleast_2d(draws).mean(axis=0),
        model.arrays()[f"{prefix.split('/')[0]}/owners"],
    )
    return np.where(np.isin(np.arange(len(found)), owners), found, np.nan)


def values(
    model: Model,
    prefix: str,
    measure: Measure,
    order: Literal["trec_eval", "untied", "random"] = "trec_eval",
) -> Array:
    """Each query's value at a `place`, in the order of the fixture.

    An "untied" or a "random" `order` gives the expectation: over the orders of ties, or over all.
    """
    kind, name = model.study.require(Retrieval), prefix.partition("/")[0]
    metric, level, judged_only = measure
    if (metric := metric.casefold()) in (_WINS, _OVERLAP):
        if level or judged_only:
            raise LayerclaimsError(
                f"{kind.path}: {metric} takes no relevance_level or judged_only."
            )
        return _stored(model, prefix, metric)
    if not (parsed := re.fullmatch(r"(\w+)@([1-9]\d*)", metric)) or parsed[1] not in _MEASURES:
        allowed = [*(f"{each}@10" for each in _MEASURES), _OVERLAP, _WINS]
        raise LayerclaimsError(f"{kind.path}: {unknown('metric', metric, allowed)}.")
    if (k := int(parsed[2])) > kind.registration.stimuli.depth and kept(model, name) != [
        options.RUN
    ]:
        raise LayerclaimsError(f"{kind.path}: {metric} needs stimuli.depth = {k}. Set that.")
    arrays, own = model.arrays(), f"{prefix}/judged" if judged_only else prefix
    owners, queries = arrays[f"{name}/owners"], arrays[f"{prefix}/first"].shape[-1]
    gains = arrays.get(f"{name}/gains", ones := np.ones(len(owners), int))
    counts = gains >= (level if level and parsed[1] != "ndcg" else 0)
    if not counts.any():
        raise Defect(f"no grade of {name} reaches the relevance_level {level:g}", "Lower it")
    ranks = model.array(f"{own}/ranks", "Extract or import it again.")
    draws = [(each, ones) for each in np.atleast_2d(ranks)]
    if order == "untied" and f"{own}/ties" in arrays:
        draws = [*arrays[f"{own}/ties"].astype(int).reshape(-1, 2, len(owners))]
    if order == "random":
        pools = kind.pools(name, queries, judged_only=judged_only)
        draws = [(ones, np.maximum(pools[owners], np.bincount(owners)[owners]))]
        if (same := fairness.is_reordering(model, name)).any():  # it need only shuffle that list
            sizes = np.minimum(
                np.maximum(arrays[f"{name}/listed"], 1), pools if judged_only else 2**31
            )
            draws = [tuple(np.where(same[owners], [ranks > 0, sizes[owners]], draws[0]))]
    ranked = (
        Ranked(owners[counts], gains[counts], starts[counts], sizes[counts], queries)
        for starts, sizes in draws
    )
    return floats(np.mean([_MEASURES[parsed[1]](each, k) for each in ranked], axis=0))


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
    model : A model of a study of retrieval, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric : "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a
        number for K; or "overlap@10" or "wins", which `quality` defines.
    relevance_level : The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every
        grade.
    judged_only : Whether unjudged documents are first taken out of a ranking, as by trec_eval's
        `-J`.
    layer : The layer that gives the embeddings: one of `stimuli.layers`.
    width : How many leading dimensions to keep: one of `stimuli.widths`. By default, all of them.
    precision : How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    rescore : Whether the float query reorders the documents that the quantised query found.
    view : A key of `stimuli.views`, in place of `layer`, `width`, `precision` and `rescore`.

    Returns
    -------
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

    kind, measure = model.study.require(Retrieval), Measure(metric, relevance_level, judged_only)
    queries = kind.collection(name := kind.set_name(name)).queries
    own = values(model, place(model, name, layer, width, precision, rescore, view), measure)
    found = pd.Series(own, [each.id for each in queries], name=metric)
    return found.iloc[np.argsort([each.row for each in queries])]


def _used(model: Model, name: str, segment: str | None, found: Array) -> Array | None:
    """Which queries are in the segment and have a value. None stands for all of them."""
    kind = model.study.require(Retrieval)
    used, least = kind.within(name, segment), kind.registration.analysis.min_queries
    if np.isnan(found).any():
        used = ~np.isnan(found) & (True if used is None else used)
    answered = np.unique(model.arrays()[f"{name}/owners"])
    if (count := len(answered) if used is None else int(used[answered].sum())) < least:
        raise Defect(f"too few queries: {count}, and min_queries is {least}", "Add judged queries")
    return used


def _advice(metric: str, chance: float) -> str:
    if np.isclose(chance, 1):
        return (
            f"Every order of the documents has a perfect {metric}, so no model can lose. Add "
            "documents that are not relevant, lower K, or set relevance_level, as trec_eval's -l"
        )
    return (
        f"A random order has the {metric} {chance:.4f}, which the baseline must beat by more than "
        "the margin. Check that the judgements' ids are those of the queries and the documents, "
        "and that the baseline suits these texts; or rank more documents that are not relevant"
    )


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
    model : A model of a study of retrieval, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric : "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a
        number for K; or "overlap@10" or "wins".
    layer : The layer that gives the embeddings: one of `stimuli.layers`.
    width : How many leading dimensions to keep: one of `stimuli.widths`. By default, all of them.
    precision : How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    rescore : Whether the float query reorders the documents that the quantised query found.
    view : A key of `stimuli.views`, in place of `layer`, `width`, `precision` and `rescore`.
    segment : Use only the queries that have this value in the set's `segment` column.
    relevance_level : The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every
        grade.
    judged_only : Whether unjudged documents are first taken out of a ranking, as by trec_eval's
        `-J`.

    Returns
    -------
    An Estimate of one number, whose interval resamples the queries or their groups. All estimates
    of one set are paired. It is undefined with fewer queries than `analysis.min_queries`, or if the
    model lacks the layer or the width.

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
    kind, measure = model.study.require(Retrieval), Measure(metric, relevance_level, judged_only)
    try:
        prefix = place(model, name := kind.set_name(name), layer, width, precision, rescore, view)
        used = _used(model, name, segment, found := values(model, prefix, measure))
    except Defect as defect:
        return Estimate.undefined(defect)
    picked, sample = slice(None) if used is None else used, kind.sample(name, len(found))
    estimate = sample.estimate(partial(resampling.mean, found[picked]), used, limits=(0, 1))
    untied, chance = (
        values(model, prefix, measure, o)[picked].mean() for o in ("untied", "random")
    )
    chance = {_WINS: 0.5, _OVERLAP: 0}.get(metric.casefold(), chance)
    score = Score(model.id, _advice(metric, chance), prefix, name, segment)
    return estimate.as_score(score, chance, untied)


def _as_reference(
    found: Estimate, baseline: Model, model: Model, prefix: str, measure: Measure
) -> Estimate:
    """A baseline's score, if a candidate's at a `place` can be held to it."""
    ((score, scenario),), name = found.scenarios.items(), prefix.partition("/")[0]
    depth = 0 if measure.judged_only else int(measure.metric.partition("@")[2] or 0)
    fairness.check(baseline, name, model.arrays()[f"{prefix}/ranks"], depth)
    if (lengths := fairness.listed(baseline, name)) is None:
        return found
    used = model.study.require(Retrieval).within(name, score.segment)
    if (lacks := (lengths if used is None else lengths[used]) == 0).all() or not lacks.any():
        return found
    gap = f"the run of {baseline.label} lacks {lacks.sum():,} queries"
    whole = scenario[UNTIED] / (1 - lacks.mean())
    return found.as_score(score._replace(gap=gap), scenario[CHANCE], whole)


def _change(
    model: Model,
    reference: Model,
    name: str | None,
    segment: str | None,
    measure: Measure,
    serving: Serving,
) -> Estimate:
    kind, both = model.study.require(Retrieval), [(model, serving), (reference, Serving())]
    name, scope = kind.set_name(name), measure._asdict()
    ours, theirs = (quality(m, name, segment=segment, **scope, **s) for m, s in both)
    if reference is not model and theirs.scenarios and ours.scenarios:
        try:
            theirs = _as_reference(theirs, reference, model, place(model, name, **serving), measure)
        except Defect as defect:
            return Estimate.undefined(defect)
    found = options.change(ours, theirs)
    with suppress(Defect, MissingEvidence):  # as for a corpus that is not here
        new, old = (values(m, place(m, name, **own), measure) for m, own in both)
        used = kind.within(name, segment)
        queries, losses = kind.collection(name).queries, (old - new) * (1 if used is None else used)
        worst = (f"{queries[q].name} ({old[q]:.2f} to {new[q]:.2f})" for q in options.worst(losses))
        alike = "; no query's score differs" * np.array_equal(old, new)
        found = replace(found, worst=tuple(worst), note=found.note + alike)
    return found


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
    model : A model of a study of retrieval, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric : "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a
        number for K; or "overlap@10" or "wins", which `quality` defines.
    segment : Use only the queries that have this value in the set's `segment` column.
    relevance_level : The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every
        grade.
    judged_only : Whether unjudged documents are first taken out of a ranking, as by trec_eval's
        `-J`.
    layer : The layer that gives the embeddings: one of `stimuli.layers`.
    width : How many leading dimensions to keep: one of `stimuli.widths`. By default, all of them.
    precision : How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    rescore : Whether the float query reorders the documents that the quantised query found.
    view : A key of `stimuli.views`, in place of `layer`, `width`, `precision` and `rescore`.

    Returns
    -------
    An Estimate of one number, paired by query, which is negative for a loss. Its `note` gives both
    scores, and its `worst` names the queries that lose most.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> print(f"{lc.retrieval.change_from_full(model, width=64):.2f}")
    -0.19
    """
    measure = Measure(metric, relevance_level, judged_only)
    serving = Serving(layer=layer, width=width, precision=precision, rescore=rescore, view=view)
    return _change(model, model, name, segment, measure, serving)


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
    model : A model of a study of retrieval, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric : "ndcg@K", "recall@K", "precision@K" (also written "P@K"), "mrr@K" or "map@K", with a
        number for K; or "overlap@10" or "wins", which `quality` defines.
    segment : Use only the queries that have this value in the set's `segment` column.
    relevance_level : The lowest grade that counts as relevant, as trec_eval's `-l`. nDCG uses every
        grade.
    judged_only : Whether unjudged documents are first taken out of a ranking, as by trec_eval's
        `-J`.
    layer : The layer that gives the embeddings: one of `stimuli.layers`.
    width : How many leading dimensions to keep: one of `stimuli.widths`. By default, all of them.
    precision : How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    rescore : Whether the float query reorders the documents that the quantised query found.
    view : A key of `stimuli.views`, in place of `layer`, `width`, `precision` and `rescore`.

    Returns
    -------
    An Estimate of one number, paired by query. Its `note` gives both scores, and its `worst` names
    the queries that lose most.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> change = lc.retrieval.change_from_baseline(model, metric="ndcg@10")
    >>> print(f"{change:.2f}, from {change.low:.2f} to {change.high:.2f}")
    0.05, from -0.06 to 0.16
    """
    if not model.baseline.level:
        raise model.baseline.missing()
    measure = Measure(metric, relevance_level, judged_only)
    serving = Serving(layer=layer, width=width, precision=precision, rescore=rescore, view=view)
    return _change(model, model.baseline, name, segment, measure, serving)
