"""How well a model retrieves, with an interval over queries."""

import re
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.kinds.comparison import options
from layerclaims.kinds.comparison.options import Option
from layerclaims.kinds.retrieval.kind import Retrieval
from layerclaims.kinds.retrieval.reduction import TOP
from layerclaims.stats import resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.ranking import Ranked
from layerclaims.stats.sample import Sample
from layerclaims.study import Model

if TYPE_CHECKING:
    from pandas import Series

_MEASURES = {"ndcg": Ranked.ndcg, "recall": Ranked.recall, "mrr": Ranked.mrr, "map": Ranked.map}
_OVERLAP, _WINS = f"overlap@{TOP}", "wins"


class Serving(TypedDict, total=False):
    layer: int | str
    width: int | str | None
    precision: str
    rescore: bool
    view: str | None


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


def values(model: Model, name: str | None, metric: str, **serving: Unpack[Serving]) -> Array:
    """Each query's value, in the order of the fixture."""
    kind, metric = model.study.require(Retrieval), metric.casefold()
    name, depth = kind.set_name(name), kind.registration.stimuli.depth
    prefix = place(model, name, **serving)
    if metric == _WINS:
        draws = model.array(f"{prefix}/wins", "Give the set hard_negatives, and extract again.")
    elif metric == _OVERLAP:
        draws = model.arrays()[f"{prefix}/overlap"] / 100
    elif (parsed := re.fullmatch(r"(\w+)@([1-9]\d*)", metric)) and parsed[1] in _MEASURES:
        if (k := int(parsed[2])) > depth:
            raise LayerclaimsError(f"{kind.path}: {metric} needs stimuli.depth = {k}. Set that.")
        owners = model.arrays()[f"{name}/owners"]
        gains = model.arrays().get(f"{name}/gains", np.ones(len(owners)))
        ranks = np.atleast_2d(model.arrays()[f"{prefix}/ranks"])
        draws = floats([_MEASURES[parsed[1]](Ranked(owners, gains, each), k) for each in ranks])
    else:
        allowed = [*(f"{measure}@10" for measure in _MEASURES), _OVERLAP, _WINS]
        raise LayerclaimsError(f"{kind.path}: {unknown('metric', metric, allowed)}.")
    return floats(np.atleast_2d(draws).mean(axis=0))


def by_query(
    model: Model, name: str | None = None, metric: str = "ndcg@10", **serving: Unpack[Serving]
) -> "Series[float]":
    """Each query's value of what `quality` averages, by its id and in its file's order."""
    import pandas as pd

    kind = model.study.require(Retrieval)
    queries = kind.collection(kind.set_name(name)).queries
    found = pd.Series(
        values(model, name, metric, **serving), [each.id for each in queries], name=metric
    )
    return found.iloc[np.argsort([each.row for each in queries])]


def _queries(
    model: Model, name: str | None, segment: str | None, count: int
) -> tuple[Sample, Array | None]:
    """The sample of a set's queries, and which of them are in the segment."""
    kind = model.study.require(Retrieval)
    name, least = kind.set_name(name), kind.registration.analysis.min_queries
    used = kind.within(name, segment)
    if (found := count if used is None else int(used.sum())) < least:
        raise Defect(f"too few queries: {found}, and min_queries is {least}", "Add judged queries")
    return kind.sample(name, count), used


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
) -> Estimate:
    """The mean of a measure over the queries that have a relevant document.

    Parameters
    ----------
    metric : "ndcg@K", "recall@K", "mrr@K" or "map@K", as trec_eval has them. Or "overlap@10", the
        share of the whole last layer's first ten that are among this ranking's; or "wins", how
        often a relevant document outscores one of the query's hard negatives.
    layer, width, precision : One of those that the registration lists. No width is the full one.
    rescore : Whether the float query reorders what the quantised one found.
    view : One of `stimuli.views`, in place of those four.
    segment : Only the queries with this value in the set's `segment` column.

    Returns
    -------
    One number, whose interval resamples the queries or their groups. All estimates of a set are
    paired. It is undefined with fewer than `min_queries`, or if the model lacks the layer or width.
    """
    serving = Serving(layer=layer, width=width, precision=precision, rescore=rescore, view=view)
    try:
        found = values(model, name, metric, **serving)
        sample, used = _queries(model, name, segment, len(found))
    except Defect as defect:
        return Estimate.undefined(defect)
    own = found if used is None else found[used]
    return sample.estimate(lambda weights: resampling.mean(own, weights), used, limits=(0, 1))


def change_from_full(
    model: Model,
    name: str | None = None,
    metric: str = "ndcg@10",
    segment: str | None = None,
    **serving: Unpack[Serving],
) -> Estimate:
    """A `quality` less the same model's with its whole last layer in float32, paired by query."""
    ours = quality(model, name, metric, segment=segment, **serving)
    return options.change(ours, quality(model, name, metric, segment=segment))


def change_from_baseline(
    model: Model,
    name: str | None = None,
    metric: str = "ndcg@10",
    segment: str | None = None,
    **serving: Unpack[Serving],
) -> Estimate:
    """A `quality` less the baseline's with its whole last layer in float32, paired by query."""
    if not model.baseline.level:
        raise model.baseline.missing()
    ours = quality(model, name, metric, segment=segment, **serving)
    return options.change(ours, quality(model.baseline, name, metric, segment=segment))
