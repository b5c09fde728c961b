"""The cosine of a pair at each layer, and how it follows the pair's score.

`name` is a set of pairs in the registration, and may be left out if there is only one. `view`
is a pooling rule, or "centred" for states less their layer's mean over the set. By default it
is the model's registered pooling.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.kinds.pairs import sampling
from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.kinds.pairs.rows import in_order
from layerclaims.kinds.pairs.schema import PairSet
from layerclaims.registration.layers import locate
from layerclaims.registration.schema import POOLINGS
from layerclaims.stats import correlation, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.moments import Moments
from layerclaims.stats.origins import TAILS
from layerclaims.stats.sample import Statistic
from layerclaims.study import Design, Model

_VIEWS = (*POOLINGS, "served", "centred", "widths", "shares")


def set_name(study: Design, name: str | None) -> str:
    return study.require(Pairs).set_name(name)


def set_spec(study: Design, name: str | None) -> PairSet:
    return study.require(Pairs).sets[set_name(study, name)]


def over_pairs(study: Design, name: str | None, statistic: Statistic, pairs: int) -> Estimate:
    """A statistic of a set, with an interval that resamples its pairs or their groups."""
    return sampling.of_set(study, name, pairs).estimate(statistic)


def _stored(model: Model, name: str | None, view: str | None, array: str) -> Array:
    if view not in (None, *_VIEWS):
        raise LayerclaimsError(f"{unknown('view', str(view), _VIEWS)}.")
    prefix = f"{set_name(model.study, name)}/{view or model.fixture().provenance.recipe['pooling']}"
    model.array(
        f"{prefix}/undefined",
        "Its pooling does not give that view. Register it again with one that does.",
    )
    return model.array(f"{prefix}/{array}", "Give the pairs a score column, and extract again.")


def cosines(
    model: Model, name: str | None = None, view: str | None = None, order: str = "hash"
) -> Array:
    """Each pair's cosine, aligned with the `table` of the same `order`.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    view : A pooling, or "centred". By default it is the registered pooling.
    order : "hash" or "file", as for `table`.

    Returns
    -------
    Shape (layers, pairs).
    """
    undefined = _stored(model, name, view, "undefined")[:, None]
    stored = _stored(model, name, view, "pairs")[in_order(model.study, name, order)]
    return np.where(undefined, np.nan, stored.T)


def scores(study: Design, name: str | None = None) -> Array:
    """Each pair's score, from 0 to 1. This reads the data, as no fixture holds it."""
    found = [pair.score for pair in study.require(Pairs).pairs(set_name(study, name))]
    if None in found:
        raise LayerclaimsError(
            f'{set_spec(study, name).source}: has no scores. Set columns.score = "its name".'
        )
    return floats(found)


def vectors(model: Model, name: str | None = None, layer: int = -1, order: str = "hash") -> Array:
    """The pooled states of a layer that the set's `vectors` keeps.

    They are in the model's own basis, and aligned with the `table` of the same `order`.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    layer : A position such as 3, -1 or "50%".
    order : "hash" or "file", as for `table`.

    Returns
    -------
    Shape (pairs, 2, width).
    """
    key = f"{set_name(model.study, name)}/vectors/{locate(layer, model.blocks)}"
    remedy = "List that layer in the set's `vectors`, and the model in any `vectors_for`."
    stored = model.array(key, remedy)[in_order(model.study, name, order)]
    return floats(stored * model.array(f"{key}/scale", remedy))


@memoise
def mean_cosine(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """The mean cosine by layer, with a bootstrap interval.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    view : A pooling, or "centred". By default it is the registered pooling.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    found = cosines(model, name, view)
    return over_pairs(model.study, name, lambda w: resampling.mean(found, w), found.shape[1])


def bin_moments(model: Model, name: str | None, view: str | None) -> dict[str, Moments]:
    """The moments of each bin's cosines by layer, with the score as the last variable."""
    counts, means, scatters = (
        _stored(model, name, view, key) for key in ("count", "mean", "scatter")
    )
    means[:, np.flatnonzero(_stored(model, name, view, "undefined"))] = np.nan
    bins = set_spec(model.study, name).edges
    return {b: Moments(int(counts[i]), means[i], scatters[i]) for i, b in enumerate(bins)}


def _without_scores(study: Design, name: str | None, pairs: int) -> dict[str, Any] | None:
    """What to say of an estimate from the fixture's moments alone; None if the scores are here."""
    try:
        scores(study, name)
    except MissingEvidence as missing:
        (origin,) = sampling.of_set(study, name, pairs).origins()
        note = "a normal approximation, as the scores are not here"
        return {"note": note, "origins": frozenset([origin._replace(lacking=str(missing))])}
    return None


def _bin_means(moments: Moments) -> Estimate:
    value, n = moments.mean[:-1], moments.count
    se = np.sqrt(moments.variance[:-1] / (n - 1))
    half = special.stdtrit(n - 1, TAILS[1]) * se
    return Estimate(value, value - half, value + half, se)


@memoise
def bin_cosine(model: Model, name: str | None, bin: str, view: str | None = None) -> Estimate:
    """The mean cosine of one bin of scores, by layer. Undefined for fewer than two pairs.

    The whole set is resampled, so bins, layers, views and models can all be compared. Without the
    scores, the fixture's moments give an interval that cannot be combined with another.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    bin : One of the set's `bins`.
    view : A pooling, or "centred". By default it is the registered pooling.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    study, bins = model.study, bin_moments(model, name, view)
    if bin not in bins:
        raise LayerclaimsError(f"{study.path}: {unknown('bin', bin, bins)}.")
    moments = bins[bin]
    if moments.count < 2:
        return Estimate(
            moments.mean[:-1] * np.nan, note=f"the bin {bin} holds {moments.count} pairs"
        )
    if caveat := _without_scores(study, name, sum(each.count for each in bins.values())):
        return replace(_bin_means(moments), **caveat)
    edges, truth = list(set_spec(study, name).edges.values()), scores(study, name)
    inside = np.searchsorted(edges, truth, side="right") - 1 == list(bins).index(bin)
    own, sample = cosines(model, name, view)[:, inside], sampling.of_set(study, name, len(truth))
    draws = sample.replicates(lambda weights: resampling.mean(own, weights[:, inside]))
    return Estimate.from_percentiles(moments.mean[:-1], draws, sample.origins(inside))


@memoise
def bin_gap(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """The mean cosine of the highest bin less that of the lowest, by layer.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    view : A pooling, or "centred". By default it is the registered pooling.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    bins = list(set_spec(model.study, name).edges)
    low, high = (bin_cosine(model, name, bins[end], view) for end in (0, -1))
    gap: Estimate = high - low
    if gap.low is None and high.low is not None and low.low is not None:
        # Two bins hold different pairs, so their variances add.
        half = np.hypot(high.high - high.value, low.high - low.value)
        gap = replace(
            gap, low=gap.value - half, high=gap.value + half, se=np.hypot(high.se, low.se)
        )
    return replace(gap, note="; ".join(dict.fromkeys(filter(None, [low.note, high.note]))))


@memoise
def score_correlation(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Pearson's r of cosine and score by layer, with a bootstrap interval.

    Without the scores, the fixture's moments give Fisher's interval, which cannot be combined with
    another. The p-value is the t test's, or for groups that of the bootstrap's error.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    view : A pooling, or "centred". By default it is the registered pooling.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    first, *others = bin_moments(model, name, view).values()
    moments = sum(others, first)
    fisher = correlation.fisher(moments.correlations()[:-1, -1], moments.count)
    if fisher.low is None:  # there are too few pairs
        return fisher
    if caveat := _without_scores(model.study, name, moments.count):
        return replace(fisher, **caveat)
    truth = scores(model.study, name)
    found, sample = cosines(model, name, view), sampling.of_set(model.study, name, len(truth))
    draws = sample.replicates(lambda weights: correlation.weighted_pearson(found, truth, weights))
    estimate = Estimate.from_percentiles(fisher.value, draws, sample.origins())
    return replace(
        estimate, pvalue=fisher.pvalue if sample.groups is None else sample.pvalue(estimate)
    )
