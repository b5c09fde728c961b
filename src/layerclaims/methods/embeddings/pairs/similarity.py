"""The cosine of a pair at each layer, and how it follows the pair's score.

`name` is a set of pairs in the registration, and may be left out if there is only one. `view`
is a pooling rule, or "centred" for states less their layer's mean over the set. By default it
is the model's registered pooling.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.study import Design, Model
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.rows import in_order
from layerclaims.methods.embeddings.pairs.schema import PairSet
from layerclaims.models.layers import locate
from layerclaims.models.request import POOLINGS
from layerclaims.stats import correlation, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.moments import Moments
from layerclaims.stats.sample import Sample, Statistic
from layerclaims.stats.scenarios import Score

_VIEWS = (*POOLINGS, "served", "centred", "widths", "shares")

ADVICE = (
    "The baseline must beat chance by more than the margin. Check that each score is of its own "
    "row, and is higher for more alike; and that the baseline suits these texts"
)


def set_name(study: Design, name: str | None) -> str:
    return study.require(Pairs).set_name(name)


def set_spec(study: Design, name: str | None) -> PairSet:
    return study.require(Pairs).sets[set_name(study, name)]


def sample_of(study: Design, name: str | None, pairs: int, *, slow: bool = False) -> Sample:
    return study.require(Pairs).sample(name, pairs, slow=slow)


def over_pairs(study: Design, name: str | None, statistic: Statistic, pairs: int) -> Estimate:
    """A statistic of a set, with an interval that resamples its pairs or their groups."""
    return sample_of(study, name, pairs).estimate(statistic)


def _stored(model: Model, name: str | None, view: str | None, array: str) -> Array:
    if view not in (None, *_VIEWS):
        raise LayerclaimsError(f"{unknown('view', str(view), _VIEWS)}.")
    if view == "last" and (cut := model.fixture().provenance.truncated):
        raise Defect(f"{cut:,} texts were cut, so their last token was not read", "Shorten them")
    prefix = f"{set_name(model.study, name)}/{view or model.fixture().provenance.recipe['pooling']}"
    model.array(
        f"{prefix}/undefined",
        "Its pooling does not give that view. Register it again with one that does.",
    )
    return model.array(f"{prefix}/{array}", "Give the pairs a score column, and extract again.")


def cosines(
    model: Model, name: str | None = None, view: str | None = None, order: str = "file"
) -> Array:
    """Return the cosine between the two sentences of each pair, at each layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view : How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for
        states minus their layer's mean over the set. By default it is the model's registered
        pooling.
    order : "file" for the order of the file's rows. "hash" sorts the pairs by the SHA-256 of their
        sentences, as the fixture does, and so works without the corpus.

    Returns
    -------
    An array of shape (layers, pairs), aligned with the `table` of the same `order`. It is NaN at a
    layer where the view is undefined.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> lc.pairs.cosines(model).shape
    (13, 102)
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


def vectors(model: Model, name: str | None = None, layer: int = -1, order: str = "file") -> Array:
    """Return the pooled states of both sentences of each pair, at one layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer : A layer that the set's `vectors` lists.
    order : "file" for the order of the file's rows. "hash" sorts the pairs by the SHA-256 of their
        sentences, as the fixture does, and so works without the corpus.

    Returns
    -------
    An array of shape (pairs, 2, width) in the model's own basis, aligned with the `table` of the
    same `order`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("sentence-transformers/all-MiniLM-L6-v2")
    >>> lc.pairs.vectors(model, "contradiction", order="hash").shape
    (500, 2, 384)
    """
    key = f"{set_name(model.study, name)}/vectors/{locate(layer, model.blocks)}"
    remedy = "List that layer in the set's `vectors`, and the model in any `vectors_for`."
    stored = model.array(key, remedy)[in_order(model.study, name, order)]
    return kept_vectors.restored(key, stored, model.arrays())


@memoise
def mean_cosine(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Compute the mean cosine of a set's pairs at each layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view : How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for
        states minus their layer's mean over the set. By default it is the model's registered
        pooling.

    Returns
    -------
    An Estimate of shape (layers,), whose interval resamples the pairs or their groups.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("sentence-transformers/all-MiniLM-L6-v2")
    >>> for name in ("entailment", "contradiction"):
    ...     print(f"{name}: {lc.pairs.mean_cosine(model, name)[-1]:.2f}")
    entailment: 0.66
    contradiction: 0.33
    """
    found = cosines(model, name, view, "hash")
    return over_pairs(model.study, name, lambda w: resampling.mean(found, w), found.shape[1])


def bin_moments(model: Model, name: str | None, view: str | None) -> dict[str, Moments]:
    """The moments of each bin's cosines by layer, with the score as the last variable."""
    counts, means, scatters = (
        _stored(model, name, view, key) for key in ("count", "mean", "scatter")
    )
    means[:, np.flatnonzero(_stored(model, name, view, "undefined"))] = np.nan
    bins = set_spec(model.study, name).edges
    return {b: Moments(int(counts[i]), means[i], scatters[i]) for i, b in enumerate(bins)}


def _without_scores(study: Design, name: str | None, value: Array, pairs: int) -> Estimate | None:
    """A value from the fixture's moments, unless the scores that its interval needs are here."""
    try:
        scores(study, name)
    except MissingEvidence as missing:
        (origin,) = sample_of(study, name, pairs).origins()
        return Estimate(value, origins=frozenset([origin._replace(lacking=str(missing))]))
    return None


@memoise
def bin_cosine(model: Model, name: str | None, bin: str, view: str | None = None) -> Estimate:
    """Compute the mean cosine, at each layer, of the pairs whose scores lie in one bin.

    The interval resamples the whole set, so bins, layers, views and models can all be compared. It
    needs the scores, so without the set's corpus there is only a value.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    bin : A key of the set's `bins` in the registration.
    view : How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for
        states minus their layer's mean over the set. By default it is the model's registered
        pooling.

    Returns
    -------
    An Estimate of shape (layers,). It is undefined if the bin has fewer than two pairs.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("sentence-transformers/all-MiniLM-L6-v2")
    >>> for bin in ("unrelated", "strong"):
    ...     print(f"{bin}: {lc.pairs.bin_cosine(model, 'stsb', bin)[-1]:.2f}")
    unrelated: 0.32
    strong: 0.83
    """
    study, bins = model.study, bin_moments(model, name, view)
    if bin not in bins:
        raise LayerclaimsError(f"{study.path}: {unknown('bin', bin, bins)}.")
    moments = bins[bin]
    if moments.count < 2:
        defect = Defect(f"the bin {bin} holds {moments.count} pairs", "Widen it")
        return Estimate.undefined(defect, len(moments.mean) - 1)
    pairs = sum(each.count for each in bins.values())
    if (bare := _without_scores(study, name, moments.mean[:-1], pairs)) is not None:
        return bare
    edges, truth = list(set_spec(study, name).edges.values()), scores(study, name)
    inside = np.searchsorted(edges, truth, side="right") - 1 == list(bins).index(bin)
    own = cosines(model, name, view, "hash")[:, inside]
    sample = sample_of(study, name, len(truth))
    draws = sample.replicates(lambda weights: resampling.mean(own, weights[:, inside]))
    return Estimate.from_percentiles(moments.mean[:-1], draws, sample.origins(inside, is_mean=True))


@memoise
def bin_gap(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Subtract the mean cosine of the lowest bin of scores from that of the highest.

    The gap shows how well each layer tells similar pairs from unrelated ones.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view : How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for
        states minus their layer's mean over the set. By default it is the model's registered
        pooling.

    Returns
    -------
    An Estimate of shape (layers,). Without the set's corpus it has no interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("sentence-transformers/all-MiniLM-L6-v2")
    >>> gap = lc.pairs.bin_gap(model, "stsb")
    >>> print(f"{gap['50%']:.2f} halfway up, {gap[-1]:.2f} at the last layer")
    0.11 halfway up, 0.52 at the last layer
    """
    bins = list(set_spec(model.study, name).edges)
    low, high = (bin_cosine(model, name, bins[end], view) for end in (0, -1))
    return cast(Estimate, high - low)


@memoise
def score_correlation(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Compute Pearson's r between the pairs' cosines and their scores, at each layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view : How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for
        states minus their layer's mean over the set. By default it is the model's registered
        pooling.

    Returns
    -------
    An Estimate of shape (layers,), with a bootstrap interval. The p-value is the t test's or, if
    the pairs come in groups, is from the bootstrap's standard error. Without the set's corpus there
    is only a value.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> print(f"{lc.pairs.score_correlation(model)[-1]:.2f}")
    0.82
    """
    first, *others = bin_moments(model, name, view).values()
    moments = sum(others, first)
    fisher = correlation.fisher(moments.correlations()[:-1, -1], moments.count)
    if fisher.defect:
        return fisher
    if (bare := _without_scores(model.study, name, fisher.value, moments.count)) is not None:
        return bare
    truth = scores(model.study, name)
    found = cosines(model, name, view, "hash")
    sample = sample_of(model.study, name, len(truth))
    draws = sample.replicates(lambda weights: correlation.weighted_pearson(found, truth, weights))
    estimate = Estimate.from_percentiles(fisher.value, draws, sample.origins())
    pvalue = fisher.pvalue if sample.groups is None else sample.pvalue(estimate)
    score = Score(model.id, ADVICE, view or "", set_name(model.study, name))
    return replace(estimate, pvalue=pvalue).as_score(score, 0)
