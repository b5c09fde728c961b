"""The post's own experiments, and our checks on them, beyond the library's statistics."""

import itertools
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.methods.embeddings.pairs.similarity import (
    bin_cosine,
    cosines,
    mean_cosine,
    over_pairs,
    sample_of,
    scores,
    vectors,
)
from layerclaims.methods.embeddings.pairs.widths import widths
from layerclaims.replications.shivendu.slices import of_sentences, slice_masks, slice_names
from layerclaims.stats import correlation, geometry, pairwise, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate


def rank_correlation(model: Model, name: str | None, view: str | None, layer: int) -> Estimate:
    """Compute Spearman's ρ between the pairs' cosines at one layer and their scores.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    view : How a sentence becomes a vector: a pooling such as "mean" or "cls", or "centred" for
        states minus their layer's mean over the set. By default it is the model's registered
        pooling.
    layer : The layer's number, where 0 is the embeddings and -1 the last.

    Returns
    -------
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
    x, y = cosines(model, name, view, "hash")[layer], scores(model.study, name)
    return over_pairs(model.study, name, lambda w: correlation.weighted_spearman(x, y, w), len(y))


def first_last_correlation(model: Model, name: str | None = None) -> Estimate:
    """Compute Pearson's r between the pairs' cosines at layer 0 and at the last layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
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
    found = cosines(model, name, order="hash")
    first, last = found[[0, -1]]
    return over_pairs(
        model.study, name, lambda w: correlation.weighted_pearson(first, last, w), len(last)
    )


def _ends(model: Model, name: str | None) -> tuple[Array, Array]:
    """Each sentence's vector at the first layer and at the last."""
    first, last = (np.concatenate(vectors(model, name, layer, "hash")) for layer in (0, -1))
    return first, last


@memoise
def first_last_cka(model: Model, name: str | None = None) -> Estimate:
    """Compute the debiased linear CKA between the sentences' vectors at layer 0 and the last.

    The set's `vectors` must list both layers.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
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
    first, last = _ends(model, name)
    sample = sample_of(model.study, name, len(first) // 2)
    return of_sentences(sample, pairwise.cka(first, last, np.repeat(sample.units, 2)))


@memoise
def first_last_regression(model: Model, name: str | None, held_out: float) -> Estimate:
    """Measure how well ridge regression predicts a sentence's last layer from its layer 0.

    Each distinct sentence counts once, so none is on both sides of the split. The set's `vectors`
    must list both layers.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    held_out : The share of the sentences that the regression is scored on and never fitted on.

    Returns
    -------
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
    first, last = _ends(model, name)
    distinct = sorted({row.tobytes(): index for index, row in enumerate(first)}.values())
    unseen = model.study.rng().permutation(len(distinct)) < held_out * len(distinct)
    error, total = geometry.ridge_errors(first[distinct], last[distinct], unseen)
    of_pairs = sample_of(model.study, name, len(first) // 2)
    sample = replace(of_pairs, rows=len(error), groups=None, noun="sentences")
    return sample.estimate(lambda w: 1 - ratio(w @ error, w @ total))


def _equalised_cosines(pairs: Array, masks: Array) -> Array:
    scaled = geometry.equalise(pairs, masks)
    return geometry.cosine(scaled[:, 0], scaled[:, 1])


@memoise
def equalised(model: Model, name: str | None) -> Estimate:
    """Measure what happens to the pairs' cosines when every slice is scaled to unit norm.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    An Estimate of shape (3,). "cosine" is the new mean cosine, "shift" is that minus the old one,
    and "ranking" is Spearman's ρ between the new cosines and the old.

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
    raw = geometry.cosine(pairs[:, 0], pairs[:, 1])
    even = _equalised_cosines(pairs, slice_masks(model))

    def statistics(weights: Array) -> Array:
        means = resampling.mean(np.stack([even, even - raw]), weights)
        return np.vstack([means, correlation.weighted_spearman(even, raw, weights)])

    return over_pairs(model.study, name, statistics, len(pairs)).labelled(
        ["cosine", "shift", "ranking"]
    )


@memoise
def agreement(model: Model, name: str | None) -> Estimate:
    """Compute Spearman's ρ between the pairs' cosines in every two slices.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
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
    found = geometry.slice_cosines(pairs[:, 0], pairs[:, 1], slice_masks(model)).T

    def rhos(weights: Array) -> Array:
        return floats(correlation.spearman_matrix(found, weights)[np.triu_indices(len(found), k=1)])

    names = [" with ".join(both) for both in itertools.combinations(slice_names(model), 2)]
    return over_pairs(model.study, name, rhos, len(pairs)).labelled(names)


def dot_shares(model: Model, name: str, bin: str | None = None) -> Estimate:
    """Compute the share of the last layer's mean cosine that comes from each slice of dimensions.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`.
    bin : A key of the set's `bins`, to use only the pairs with such scores.

    Returns
    -------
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
    terms = bin_cosine(model, name, bin, "shares") if bin else mean_cosine(model, name, "shares")
    return terms.derive(lambda x: ratio(x, x.sum(axis=0))).labelled(slice_names(model))


@memoise
def separation(model: Model, positive: str, negative: str) -> Estimate:
    """Measure, at each width, how well the cosine ranks one set's pairs above another's.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    positive : The name of the set whose pairs should have the higher cosines.
    negative : The name of the set whose pairs should have the lower cosines.

    Returns
    -------
    An Estimate of the AUC, of shape (widths,), in the order of `widths`.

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
    sides = [cosines(model, name, "widths", "hash") for name in (positive, negative)]
    both = np.hstack(sides)
    truth = np.arange(both.shape[1]) < sides[0].shape[1]

    def aucs(weights: Array) -> Array:
        return np.stack([correlation.weighted_auc(row, truth, weights) for row in both])

    whole = sample_of(model.study, negative, len(truth))
    return replace(whole, path=whole.path[:1], groups=None).estimate(aucs)


def gain(model: Model, by_width: Estimate, up_to: int) -> Estimate:
    """Find the most that any narrow width gains over the full vector.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    by_width : An Estimate of shape (widths,) in the order of `widths`, where higher is better.
    up_to : The largest width that counts as narrow.

    Returns
    -------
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
    narrow = [index for index, width in enumerate(widths(model)) if width <= up_to]
    return by_width.derive(lambda x: np.max(x[narrow] - x[-1], axis=0))
