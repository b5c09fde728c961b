"""The post's own experiments, and our checks on them, beyond the library's statistics."""

import itertools

import numpy as np

from layerclaims._memo import memoise
from layerclaims.kinds.pairs import bin_cosine, cosines, mean_cosine, slice_names, vectors
from layerclaims.kinds.pairs.similarity import over_pairs, scores
from layerclaims.kinds.pairs.slices import slice_masks
from layerclaims.kinds.pairs.widths import widths
from layerclaims.stats import correlation, geometry, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model


def rank_correlation(model: Model, name: str | None, view: str | None, layer: int) -> Estimate:
    """Spearman's ρ of one layer's cosines and the scores."""
    x, y = cosines(model, name, view)[layer], scores(model.study, name)
    return over_pairs(model.study, lambda w: correlation.weighted_spearman(x, y, w), len(y))


def first_last_correlation(model: Model, name: str | None = None) -> Estimate:
    """Pearson's r of the pairs' cosines at the first layer and at the last."""
    found = cosines(model, name)
    return correlation.pearson(found[0], found[-1])


def _ends(model: Model, name: str | None) -> tuple[Array, Array]:
    """Each sentence's vector at the first layer and at the last."""
    return np.concatenate(vectors(model, name, 0)), np.concatenate(vectors(model, name, -1))


@memoise
def first_last_cka(model: Model, name: str | None = None) -> Estimate:
    """Linear CKA of the first and last layers, with a standard error over pairs."""
    first, last = _ends(model, name)

    def cka(weights: Array) -> Array:
        return geometry.weighted_cka(first, last, np.repeat(weights, 2, axis=1))

    return over_pairs(model.study, cka, len(first) // 2, slow=True)


@memoise
def first_last_regression(model: Model, name: str | None, held_out: float) -> Estimate:
    """The R² of ridge regression from the first layer to the last, on sentences it never saw.

    Each distinct sentence counts once, so none is on both sides of the split.
    """
    first, last = _ends(model, name)
    distinct = sorted({row.tobytes(): index for index, row in enumerate(first)}.values())
    unseen = model.study.rng().permutation(len(distinct)) < held_out * len(distinct)
    error, total = geometry.ridge_errors(first[distinct], last[distinct], unseen)
    return over_pairs(model.study, lambda w: 1 - ratio(w @ error, w @ total), len(error))


def _equalised_cosines(pairs: Array, masks: Array) -> Array:
    scaled = geometry.equalise(pairs, masks)
    return geometry.cosine(scaled[:, 0], scaled[:, 1])


@memoise
def equalised(model: Model, name: str | None) -> Estimate:
    """With unit-norm slices: the mean "cosine", its "shift", and the "ranking" against the raw."""
    pairs = vectors(model, name)
    raw, even = (
        geometry.cosine(pairs[:, 0], pairs[:, 1]),
        _equalised_cosines(pairs, slice_masks(model)),
    )

    def statistics(weights: Array) -> Array:
        means = resampling.mean(np.stack([even, even - raw]), weights)
        return np.vstack([means, correlation.weighted_spearman(even, raw, weights)])

    return over_pairs(model.study, statistics, len(pairs)).labelled(["cosine", "shift", "ranking"])


@memoise
def agreement(model: Model, name: str | None) -> Estimate:
    """Spearman's ρ between the cosines of every two slices, labelled "0-64 with 64-128"."""
    pairs = vectors(model, name)
    found = geometry.slice_cosines(pairs[:, 0], pairs[:, 1], slice_masks(model)).T

    def rhos(weights: Array) -> Array:
        return floats(correlation.spearman_matrix(found, weights)[np.triu_indices(len(found), k=1)])

    names = [" with ".join(both) for both in itertools.combinations(slice_names(model), 2)]
    return over_pairs(model.study, rhos, len(pairs)).labelled(names)


def dot_shares(model: Model, name: str, bin: str | None = None) -> Estimate:
    """Each slice's share of the mean cosine of a set, or of one of its bins."""
    terms = bin_cosine(model, name, bin, "shares") if bin else mean_cosine(model, name, "shares")
    return terms.derive(lambda x: ratio(x, x.sum(axis=0))).labelled(slice_names(model))


@memoise
def separation(model: Model, positive: str, negative: str) -> Estimate:
    """By width, the AUC with which cosine ranks the pairs of one set above those of another."""
    sides = [cosines(model, name, "widths") for name in (positive, negative)]
    both = np.hstack(sides)
    truth = np.arange(both.shape[1]) < sides[0].shape[1]

    def aucs(weights: Array) -> Array:
        return np.stack([correlation.weighted_auc(row, truth, weights) for row in both])

    return over_pairs(model.study, aucs, len(truth))


def gain(model: Model, by_width: Estimate, up_to: int) -> Estimate:
    """The most that any width up to `up_to` gains over the full vector."""
    narrow = [index for index, width in enumerate(widths(model)) if width <= up_to]
    return by_width.derive(lambda x: np.max(x[narrow] - x[-1], axis=0))
