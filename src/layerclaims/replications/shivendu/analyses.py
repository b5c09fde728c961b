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
    """Spearman's ρ of one layer's cosines and the scores."""
    x, y = cosines(model, name, view, "hash")[layer], scores(model.study, name)
    return over_pairs(model.study, name, lambda w: correlation.weighted_spearman(x, y, w), len(y))


def first_last_correlation(model: Model, name: str | None = None) -> Estimate:
    """Pearson's r of the pairs' cosines at the first layer and at the last."""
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
    """Debiased linear CKA of the first and last layers."""
    first, last = _ends(model, name)
    sample = sample_of(model.study, name, len(first) // 2)
    return of_sentences(sample, pairwise.cka(first, last, np.repeat(sample.units, 2)))


@memoise
def first_last_regression(model: Model, name: str | None, held_out: float) -> Estimate:
    """The R² of ridge regression from the first layer to the last, on sentences it never saw.

    Each distinct sentence counts once, so none is on both sides of the split.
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
    """With unit-norm slices: the mean "cosine", its "shift", and the "ranking" against the raw."""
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
    """Spearman's ρ between the cosines of every two slices, labelled "0-64 with 64-128"."""
    pairs = vectors(model, name, order="hash")
    found = geometry.slice_cosines(pairs[:, 0], pairs[:, 1], slice_masks(model)).T

    def rhos(weights: Array) -> Array:
        return floats(correlation.spearman_matrix(found, weights)[np.triu_indices(len(found), k=1)])

    names = [" with ".join(both) for both in itertools.combinations(slice_names(model), 2)]
    return over_pairs(model.study, name, rhos, len(pairs)).labelled(names)


def dot_shares(model: Model, name: str, bin: str | None = None) -> Estimate:
    """Each slice's share of the mean cosine of a set, or of one of its bins."""
    terms = bin_cosine(model, name, bin, "shares") if bin else mean_cosine(model, name, "shares")
    return terms.derive(lambda x: ratio(x, x.sum(axis=0))).labelled(slice_names(model))


@memoise
def separation(model: Model, positive: str, negative: str) -> Estimate:
    """By width, the AUC with which cosine ranks the pairs of one set above those of another."""
    sides = [cosines(model, name, "widths", "hash") for name in (positive, negative)]
    both = np.hstack(sides)
    truth = np.arange(both.shape[1]) < sides[0].shape[1]

    def aucs(weights: Array) -> Array:
        return np.stack([correlation.weighted_auc(row, truth, weights) for row in both])

    whole = sample_of(model.study, negative, len(truth))
    return replace(whole, path=whole.path[:1], groups=None).estimate(aucs)


def gain(model: Model, by_width: Estimate, up_to: int) -> Estimate:
    """The most that any width up to `up_to` gains over the full vector."""
    narrow = [index for index, width in enumerate(widths(model)) if width <= up_to]
    return by_width.derive(lambda x: np.max(x[narrow] - x[-1], axis=0))
