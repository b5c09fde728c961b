"""The post's experiments that the library has no statistic for, and our controls for them.

The post is Shivendu (2026), a blog post on the geometry of embeddings. Its experiments ask what the
first layer shares with the last, how the slices of the last layer relate to each other, and whether
a shortened vector tells pairs apart better than the full one. A shortened vector keeps only its
leading dimensions, and their number is its width.

`Sample.estimate` makes a bootstrap interval by passing `weights` to a statistic. They have the
shape (resamples, rows), and say how much each row counts in each resample.

Cosines and vectors are read in the order "hash". That is the fixture's own order of the pairs, so
it needs no copy of the corpus.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.embeddings.pairs.similarity import (
    bin_cosine,
    cosines,
    mean_cosine,
    pair_sample,
    scores,
    vectors,
)
from layerclaims.methods.embeddings.pairs.widths import widths
from layerclaims.replications.shivendu.slices import (
    cosines_by_slice,
    estimate_over_sentences,
    pair_cosines,
    slice_masks,
    slice_names,
)
from layerclaims.stats import correlation, geometry, pairwise, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample


def rank_correlation(model: Model, name: str | None, view: str | None, layer: int) -> Estimate:
    """Compute Spearman's ρ between the pairs' cosines at one layer and their scores.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view
        How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for states
        minus their layer's mean over the set. By default it is the model's registered pooling.
    layer
        The layer's number, where 0 is the embeddings and -1 the last.

    Returns
    -------
    Estimate
        An Estimate of one number, whose interval resamples the pairs or their groups.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.rank_correlation(model, 'support', view=None, layer=-1):.2f}")
    0.76
    """
    layer_cosines = cosines(model, name, view, "hash")[layer]
    pair_scores = scores(model.study, name)
    sample = pair_sample(model.study, name, len(pair_scores))
    return sample.estimate(partial(correlation.weighted_spearman, layer_cosines, pair_scores))


def first_last_correlation(model: Model, name: str | None = None) -> Estimate:
    """Compute Pearson's r between the pairs' cosines at layer 0 and at the last layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate of one number, whose interval resamples the pairs or their groups.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.first_last_correlation(model, 'stsb'):.2f}")
    0.54
    """
    first, last = cosines(model, name, order="hash")[[0, -1]]
    sample = pair_sample(model.study, name, len(last))
    return sample.estimate(partial(correlation.weighted_pearson, first, last))


def _sentence_vectors(model: Model, name: str | None, layer: int) -> Array:
    """Return one layer's vectors as (2 × pairs, width), with each pair's sentences adjacent."""
    return np.concatenate(vectors(model, name, layer, "hash"))


@memoise
def first_last_cka(model: Model, name: str | None = None) -> Estimate:
    """Compute the debiased linear CKA between the sentences' vectors at layer 0 and the last.

    The set's `vectors` must list both layers.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate of one number, whose interval resamples the pairs or their groups.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.first_last_cka(model, 'stsb'):.2f}")
    0.47
    """
    first = _sentence_vectors(model, name, 0)
    last = _sentence_vectors(model, name, -1)
    sample = pair_sample(model.study, name, len(first) // 2)
    # A unit is what is resampled whole: a pair, or its group if the set has groups.
    sentence_units = np.repeat(sample.units, 2)
    return estimate_over_sentences(sample, pairwise.cka(first, last, sentence_units))


@memoise
def first_last_regression(model: Model, name: str | None, held_out: float) -> Estimate:
    """Measure how well ridge regression predicts a sentence's last layer from its layer 0.

    Each distinct sentence counts once, so none is on both sides of the split. The set's `vectors`
    must list both layers.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    held_out
        The share of the sentences that the regression is scored on and never fitted on.

    Returns
    -------
    Estimate
        An Estimate of R², whose interval resamples the held-out sentences.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.first_last_regression(model, 'stsb', held_out=0.2):.2f}")
    0.48
    """
    first = _sentence_vectors(model, name, 0)
    last = _sentence_vectors(model, name, -1)
    # A fixture holds no texts, so a repeated sentence is recognised by its vector.
    row_of_vector = {vector.tobytes(): row for row, vector in enumerate(first)}
    distinct = sorted(row_of_vector.values())
    random_ranks = model.study.rng().permutation(len(distinct))
    is_held_out = random_ranks < held_out * len(distinct)
    ridge_errors, mean_errors = geometry.ridge_errors(first[distinct], last[distinct], is_held_out)

    def r_squared(weights: Array) -> Array:
        """Compare the regression's errors with those of always predicting the mean vector."""
        return 1 - ratio(weights @ ridge_errors, weights @ mean_errors)

    pairs = pair_sample(model.study, name, len(first) // 2)
    held_out_sentences = replace(pairs, rows=len(ridge_errors), groups=None, noun="sentences")
    return held_out_sentences.estimate(r_squared)


@memoise
def equalised(model: Model, name: str | None) -> Estimate:
    """Measure what happens to the pairs' cosines when every slice is scaled to unit norm.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate of shape (3,). "cosine" is the new mean cosine, "shift" is that minus the old
        one, and "ranking" is Spearman's ρ between the new cosines and the old.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.equalised(model, 'contradiction')['ranking']:.2f}")
    0.99
    """
    pairs = vectors(model, name, order="hash")
    before = pair_cosines(pairs)
    after = pair_cosines(geometry.equalise(pairs, slice_masks(model)))

    def statistics(weights: Array) -> Array:
        means = resampling.mean(np.stack([after, after - before]), weights)
        return np.vstack([means, correlation.weighted_spearman(after, before, weights)])

    sample = pair_sample(model.study, name, len(pairs))
    return sample.estimate(statistics).labelled(["cosine", "shift", "ranking"])


@memoise
def agreement(model: Model, name: str | None) -> Estimate:
    """Compute Spearman's ρ between the pairs' cosines in every two slices.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate with one entry for every two slices, labelled "0-64 with 64-128" and so on.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.agreement(model, 'contradiction')['0-64 with 64-128']:.2f}")
    0.76
    """
    pairs = vectors(model, name, order="hash")
    by_slice = cosines_by_slice(pairs, slice_masks(model))
    upper_triangle = np.triu_indices(len(by_slice), k=1)

    def correlations(weights: Array) -> Array:
        return floats(correlation.spearman_matrix(by_slice, weights)[upper_triangle])

    slice_pairs = itertools.combinations(slice_names(model), 2)
    labels = [f"{first} with {second}" for first, second in slice_pairs]
    return pair_sample(model.study, name, len(pairs)).estimate(correlations).labelled(labels)


def dot_shares(model: Model, name: str, bin: str | None = None) -> Estimate:
    """Compute the share of the last layer's mean cosine that comes from each slice of dimensions.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`.
    bin
        A key of the set's `bins`, to use only the pairs with such scores.

    Returns
    -------
    Estimate
        An Estimate of shape (slices,) that sums to 1, labelled by `pairs.slice_names`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> print(f"{shivendu.dot_shares(model, 'contradiction')['512-1024']:.2f}")
    0.56
    """
    # The view "shares" has, in place of layers, the part of the cosine that each slice contributes.
    if bin:
        contributions = bin_cosine(model, name, bin, "shares")
    else:
        contributions = mean_cosine(model, name, "shares")
    shares = contributions.derive(lambda terms: ratio(terms, terms.sum(axis=0)))
    return shares.labelled(slice_names(model))


@memoise
def separation(model: Model, positive: str, negative: str) -> Estimate:
    """Measure, at each width, how well the cosine ranks one set's pairs above another's.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    positive
        The name of the set whose pairs should have the higher cosines.
    negative
        The name of the set whose pairs should have the lower cosines.

    Returns
    -------
    Estimate
        An Estimate of the AUC, of shape (widths,), in the order of `widths`. Its interval
        resamples the pairs of both sets, or their groups.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> auc = shivendu.separation(model, "entailment", "contradiction")
    >>> print(f"{auc[0]:.2f} at the narrowest width, {auc[-1]:.2f} at the full one")
    0.89 at the narrowest width, 0.92 at the full one
    """
    positive_cosines = cosines(model, positive, "widths", "hash")  # (widths, pairs)
    negative_cosines = cosines(model, negative, "widths", "hash")
    by_width = np.hstack([positive_cosines, negative_cosines])
    is_positive = np.arange(by_width.shape[1]) < positive_cosines.shape[1]

    def aucs(weights: Array) -> Array:
        return np.stack([correlation.weighted_auc(row, is_positive, weights) for row in by_width])

    positive_sample = pair_sample(model.study, positive, positive_cosines.shape[1])
    negative_sample = pair_sample(model.study, negative, negative_cosines.shape[1])
    return _joined(positive_sample, negative_sample).estimate(aucs)


def _joined(first: Sample, second: Sample) -> Sample:
    """Make one sample of the rows of two sets, in which each set's groups stay whole."""
    groups = None
    if first.groups is not None or second.groups is not None:
        first_unit_count = first.units.max() + 1
        groups = np.concatenate([first.units, first_unit_count + second.units])
    # A sample's path names its data, as in (corpus, label), so its first entry names the corpus.
    corpus_path = second.path[:1]
    return replace(second, path=corpus_path, rows=first.rows + second.rows, groups=groups)


def gain(model: Model, by_width: Estimate, up_to: int) -> Estimate:
    """Find the most that any narrow width gains over the full vector.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    by_width
        An Estimate of shape (widths,) in the order of `widths`, where higher is better.
    up_to
        The largest width that counts as narrow. The full width never does.

    Returns
    -------
    Estimate
        An Estimate of one number, which is negative if every narrow width does worse.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> from layerclaims.replications import shivendu
    >>> auc = shivendu.separation(model, "entailment", "contradiction")
    >>> print(f"{shivendu.gain(model, auc, up_to=256):.3f}")
    -0.007
    """
    shortened_widths = widths(model)[:-1]
    narrow = [index for index, width in enumerate(shortened_widths) if width <= up_to]
    if not narrow:
        raise LayerclaimsError(
            f"{model.id} has no shortened vector of at most {up_to} dimensions. Raise `up_to` to "
            "one of the widths that `shivendu.widths` lists."
        )
    return by_width.derive(lambda values: np.max(values[narrow] - values[-1], axis=0))
