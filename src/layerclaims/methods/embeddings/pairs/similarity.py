"""The cosine of a pair at each layer, and how it follows the pair's score.

Throughout, `name` is a set of pairs in the registration, and may be None if there is only one.
`view` says how a sentence becomes a vector. By default it is the model's registered pooling, and it
may be any other pooling, or "centred" for states minus their layer's mean over the set.

Two more views are of the last layer alone, and have something else in place of the axis of layers.
"widths" has the cosine at each width that the vectors are cut to, and "shares" has the part of the
cosine that comes from each slice of dimensions.
"""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.study import Model, StudyDesign
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.rows import order_index
from layerclaims.methods.embeddings.pairs.schema import PairSet
from layerclaims.models.layers import locate
from layerclaims.models.request import POOLINGS
from layerclaims.stats import correlation, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.moments import Moments
from layerclaims.stats.sample import Sample
from layerclaims.stats.scenarios import Score

_VIEWS = (*POOLINGS, "served", "centred", "widths", "shares")

# The remedy that a gate gives when even a model with random similarities would pass it.
WEAK_BASELINE_ADVICE = (
    "The gate can only fail if the baseline beats chance by more than the loss that the claim "
    "allows. Check that each score is in the row of its own pair, that a higher score means more "
    "alike, and that the baseline suits these texts"
)


def set_name(study: StudyDesign, name: str | None) -> str:
    """Check a set's name, or find it if it is None and the study has only one set."""
    return study.require(Pairs).set_name(name)


def set_spec(study: StudyDesign, name: str | None) -> PairSet:
    """Return a set's table in the registration."""
    return study.require(Pairs).sets[set_name(study, name)]


def pair_sample(
    study: StudyDesign, name: str | None, pair_count: int, *, slow: bool = False
) -> Sample:
    """Return the Sample that resamples a set's pairs, or their groups, for intervals.

    The caller counts the pairs in a fixture, so that the set's corpus need not be present. A `slow`
    statistic gets fewer resamples.
    """
    return study.require(Pairs).sample(name, pair_count, slow=slow)


def scores(study: StudyDesign, name: str | None = None) -> Array:
    """Return each pair's score, from 0 to 1. No fixture holds them, so this reads the data.

    The shape is (pairs,). The pairs are in the fixture's order, which `cosines` calls "hash".
    """
    pair_scores = [pair.score for pair in study.require(Pairs).pairs(set_name(study, name))]
    if None in pair_scores:
        raise LayerclaimsError(
            f'{set_spec(study, name).source}: has no scores. Set columns.score = "its name".'
        )
    return floats(pair_scores)


def _view_array(model: Model, name: str | None, view: str | None, key: str) -> Array:
    """Return a copy, in float64, of the array "SET/VIEW/KEY" in a model's fixture.

    The `key` "pairs" has the cosines, of shape (pairs, layers). "undefined" marks each layer at
    which some pair has no cosine, because of a zero vector. "count", "mean" and "scatter" are the
    moments of each bin of scores.
    """
    if view is not None and view not in _VIEWS:
        raise LayerclaimsError(f"{unknown('view', str(view), _VIEWS)}.")
    if view == "last":
        truncated = model.fixture().provenance.truncated
        if truncated:
            reason = f"{truncated:,} texts were cut, so their last token was not read"
            raise Defect(reason, "Shorten them")

    name = set_name(model.study, name)
    view = view or model.fixture().provenance.recipe["pooling"]
    # Every stored view has this array. One that lacks any other was made without scores.
    is_undefined = model.array(
        f"{name}/{view}/undefined",
        f"The way that the model was pooled does not give the view {view!r}. Register the model "
        "again with a pooling that does.",
    )
    if key == "undefined":
        return is_undefined
    return model.array(f"{name}/{view}/{key}", "Give the pairs a score column, and extract again.")


def cosines(
    model: Model, name: str | None = None, view: str | None = None, order: str = "file"
) -> Array:
    """Return the cosine between the two sentences of each pair, at each layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view
        How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for states
        minus their layer's mean over the set. By default it is the model's registered pooling.
    order
        "file" for the order of the file's rows. "hash" sorts the pairs by the SHA-256 of their
        sentences, as the fixture does, and so works without the corpus.

    Returns
    -------
    ndarray
        An array of shape (layers, pairs), aligned with the `table` of the same `order`. It is NaN
        at a layer where the view is undefined.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> lc.pairs.cosines(model).shape
    (13, 102)
    """
    is_undefined = _view_array(model, name, view, "undefined")  # (layers,)
    by_pair = _view_array(model, name, view, "pairs")[order_index(model.study, name, order)]
    return np.where(is_undefined[:, None], np.nan, by_pair.T)


def vectors(model: Model, name: str | None = None, layer: int = -1, order: str = "file") -> Array:
    """Return the pooled states of both sentences of each pair, at one layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer
        A layer that the set's `vectors` lists.
    order
        "file" for the order of the file's rows. "hash" sorts the pairs by the SHA-256 of their
        sentences, as the fixture does, and so works without the corpus.

    Returns
    -------
    ndarray
        An array of shape (pairs, 2, width) in the model's own basis, aligned with the `table` of
        the same `order`.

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
    stored = model.array(key, remedy)[order_index(model.study, name, order)]
    return kept_vectors.restored(key, stored, model.arrays())


@memoise
def mean_cosine(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Compute the mean cosine of a set's pairs at each layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view
        How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for states
        minus their layer's mean over the set. By default it is the model's registered pooling.

    Returns
    -------
    Estimate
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
    pair_cosines = cosines(model, name, view, "hash")  # (layers, pairs)
    sample = pair_sample(model.study, name, pair_cosines.shape[1])
    return sample.estimate(partial(resampling.mean, pair_cosines))


def _bin_moments(model: Model, name: str | None, view: str | None) -> dict[str, Moments]:
    """Return each bin's moments, whose variables are each layer's cosine and then the score."""
    counts = _view_array(model, name, view, "count")  # (bins,)
    means = _view_array(model, name, view, "mean")  # (bins, variables)
    scatters = _view_array(model, name, view, "scatter")  # (bins, variables, variables)
    undefined_layers = np.flatnonzero(_view_array(model, name, view, "undefined"))
    means[:, undefined_layers] = np.nan

    moments = {}
    for index, bin_name in enumerate(set_spec(model.study, name).edges):
        moments[bin_name] = Moments(int(counts[index]), means[index], scatters[index])
    return moments


def _value_without_interval(value: Array, sample: Sample, missing: MissingEvidence) -> Estimate:
    """Wrap a value whose interval would need the scores of a corpus that has not been fetched.

    A claim can still judge the value. One that needs the interval raises `missing` again.
    """
    (origin,) = sample.origins()
    return Estimate(value, origins=frozenset([origin._replace(lacking=str(missing))]))


@memoise
def bin_cosine(model: Model, name: str | None, bin: str, view: str | None = None) -> Estimate:
    """Compute the mean cosine, at each layer, of the pairs whose scores lie in one bin.

    The interval resamples the whole set, so bins, layers, views and models can all be compared. It
    needs the scores, so without the set's corpus there is only a value.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    bin
        A key of the set's `bins` in the registration.
    view
        How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for states
        minus their layer's mean over the set. By default it is the model's registered pooling.

    Returns
    -------
    Estimate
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
    study = model.study
    bins = _bin_moments(model, name, view)
    if bin not in bins:
        raise LayerclaimsError(f"{study.path}: {unknown('bin', bin, bins)}.")
    mean_cosines = bins[bin].mean[:-1]  # The last variable is the score.
    if bins[bin].count < 2:
        defect = Defect(f"the bin {bin} holds {bins[bin].count} pairs", "Widen it")
        return Estimate.undefined(defect, len(mean_cosines))

    sample = pair_sample(study, name, sum(moments.count for moments in bins.values()))
    try:
        pair_scores = scores(study, name)
    except MissingEvidence as missing:
        return _value_without_interval(mean_cosines, sample, missing)

    in_bin = set_spec(study, name).bin_numbers(pair_scores) == list(bins).index(bin)
    bin_cosines = cosines(model, name, view, "hash")[:, in_bin]
    draws = sample.replicates(lambda weights: resampling.mean(bin_cosines, weights[:, in_bin]))
    return Estimate.from_percentiles(mean_cosines, draws, sample.origins(in_bin, is_mean=True))


@memoise
def bin_gap(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Subtract the mean cosine of the lowest bin of scores from that of the highest.

    The gap shows how well each layer tells similar pairs from unrelated ones.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view
        How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for states
        minus their layer's mean over the set. By default it is the model's registered pooling.

    Returns
    -------
    Estimate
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
    lowest = bin_cosine(model, name, bins[0], view)
    highest = bin_cosine(model, name, bins[-1], view)
    return cast(Estimate, highest - lowest)


@memoise
def score_correlation(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Compute Pearson's r between the pairs' cosines and their scores, at each layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view
        How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for states
        minus their layer's mean over the set. By default it is the model's registered pooling.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,), with a bootstrap interval. The p-value is the t test's or,
        if the pairs come in groups, is from the bootstrap's standard error. Without the set's
        corpus there is only a value.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> print(f"{lc.pairs.score_correlation(model)[-1]:.2f}")
    0.82
    """
    first_bin, *other_bins = _bin_moments(model, name, view).values()
    moments = sum(other_bins, start=first_bin)
    with_score = moments.correlations()[:-1, -1]  # The last variable is the score.
    analytic = correlation.fisher(with_score, moments.count)
    if analytic.defect:
        return analytic

    sample = pair_sample(model.study, name, moments.count)
    try:
        pair_scores = scores(model.study, name)
    except MissingEvidence as missing:
        return _value_without_interval(analytic.value, sample, missing)

    pair_cosines = cosines(model, name, view, "hash")
    draws = sample.replicates(partial(correlation.weighted_pearson, pair_cosines, pair_scores))
    estimate = Estimate.from_percentiles(analytic.value, draws, sample.origins())
    # The t test assumes independent pairs.
    pvalue = analytic.pvalue if sample.groups is None else sample.pvalue(estimate)
    # Record that chance gives a correlation of 0, so that a gate can check that chance would fail.
    score = Score(model.id, WEAK_BASELINE_ADVICE, view or "", set_name(model.study, name))
    return replace(estimate, pvalue=pvalue).as_score(score, 0)
