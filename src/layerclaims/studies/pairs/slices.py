"""Slices of the last layer's dimensions, and random sets of dimensions as their null."""

import itertools
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.stats import correlation, geometry, resampling
from layerclaims.stats.estimate import Array, Estimate, floats, ratio
from layerclaims.studies.pairs.reduction import slice_bounds
from layerclaims.studies.pairs.similarity import bin_cosine, mean_cosine, over_pairs, vectors
from layerclaims.study import Model

FULL = "full"
_OF_PAIRS = ("cosine", "sd", "energy", "norm", "share", "ranking")
_OF_SPECTRA = ("participation", "budget", "dimensions")


def _bounds(model: Model) -> list[tuple[int, int]]:
    return slice_bounds(model.study, model.fixture().provenance.width)


def slice_names(model: Model) -> list[str]:
    return [f"{start}-{stop}" for start, stop in _bounds(model)]


def slice_masks(model: Model) -> Array:
    return geometry.masks(_bounds(model), _bounds(model)[-1][1])


def of_pairs(statistic: str, pairs: Array, masks: Array, weights: Array) -> Array:
    """A statistic of vectors (pairs, 2, width) in each slice: shape (slices, resamples)."""
    a, b = pairs[:, 0], pairs[:, 1]
    if statistic == "energy":
        both = geometry.contributions(a, a, masks) + geometry.contributions(b, b, masks)
        return resampling.mean(both.T / 2, weights)
    if statistic == "norm":
        both = geometry.slice_norms(a, masks) + geometry.slice_norms(b, masks)
        return resampling.mean(both.T / 2, weights)
    if statistic == "share":
        terms = resampling.mean(geometry.contributions(a, b, masks).T, weights)
        return ratio(terms, resampling.mean(geometry.cosine(a, b), weights))
    found = geometry.slice_cosines(a, b, masks).T
    if statistic == "ranking":
        whole = geometry.cosine(a, b)
        return np.stack([correlation.weighted_spearman(row, whole, weights) for row in found])
    return (resampling.sd if statistic == "sd" else resampling.mean)(found, weights)


def _checked(statistic: str) -> str:
    if statistic not in (allowed := (*_OF_PAIRS, *_OF_SPECTRA)):
        raise LayerclaimsError(f"{unknown('slice statistic', statistic, allowed)}.")
    return statistic


@memoise
def slice_statistic(
    model: Model, name: str | None, statistic: str, centred: bool = False, variance: float = 0.9
) -> Estimate:
    """One statistic for each slice of the last layer, labelled "0-64" and so on.

    "cosine" and "sd" are the mean and spread of the pairs' cosines, and "ranking" their Spearman
    correlation with the whole vector's. "energy" is the share of the squared norm, "norm" the
    mean norm, and "share" the part of the mean cosine. These end with an entry for the "full"
    vector. "participation" is the participation ratio, "budget" that over the slice's width, and
    "dimensions" the number of components that hold the share `variance`.
    """
    pairs, names = vectors(model, name), slice_names(model)
    if centred:
        pairs = pairs - pairs.mean(axis=(0, 1))
    if _checked(statistic) in _OF_PAIRS:
        masks = np.vstack([slice_masks(model), np.ones(pairs.shape[-1])])
        found = over_pairs(model.study, lambda w: of_pairs(statistic, pairs, masks, w), len(pairs))
        return found.labelled([*names, FULL])
    if statistic == "budget":
        widths = slice_masks(model).sum(axis=1)
        ratios = slice_statistic(model, name, "participation", centred)
        return Estimate.from_error(ratios.value / widths, ratios.draws / widths[:, None]).labelled(
            names
        )
    blocks = [np.ascontiguousarray(np.concatenate(pairs)[:, a:b]) for a, b in _bounds(model)]

    def measure(matrix: Array) -> Array:
        if statistic == "dimensions":
            return geometry.dimensions_for(matrix, variance)
        return geometry.participation_ratio(matrix)

    def spectra(weights: Array) -> Array:
        rows = np.repeat(weights, 2, axis=1)
        return floats([[measure(geometry.covariance(b, row)) for row in rows] for b in blocks])

    return over_pairs(model.study, spectra, len(pairs), slow=True).labelled(names)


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


def random_masks(masks: Array, partitions: int, rng: np.random.Generator) -> Array:
    """The partition, then random ones of the same widths: (1 + partitions, slices, width)."""
    orders = resampling.permutations(masks.shape[1], resamples=partitions, rng=rng)
    return np.moveaxis(masks[:, orders], 1, 0)


@memoise
def null_distribution(
    model: Model, name: str | None, statistic: str, partitions: int, variance: float = 0.9
) -> Array:
    """A statistic of the slices, then of random dimensions: (slices, 1 + partitions).

    It may also be "equalised", which has one value for a whole partition.
    """
    pairs = vectors(model, name)
    masks = random_masks(slice_masks(model), partitions, model.study.rng())
    if statistic == "equalised":  # the equalised cosine is the mean of the slices' cosines
        return floats(null_distribution(model, name, "cosine", partitions).mean(axis=0)[None])
    if _checked(statistic) in _OF_PAIRS:
        flat = of_pairs(statistic, pairs, np.concatenate(masks), np.ones((1, len(pairs))))
        return flat.reshape(masks.shape[:2]).T
    matrix = geometry.covariance(np.concatenate(pairs))
    if statistic != "dimensions":
        ratios = geometry.participation_ratios(matrix, np.concatenate(masks)).reshape(
            masks.shape[:2]
        )
        return floats(ratios / (masks[0].sum(axis=1) if statistic == "budget" else 1)).T
    chosen = (np.flatnonzero(mask) for mask in np.concatenate(masks))
    found = floats([geometry.dimensions_for(matrix[np.ix_(i, i)], variance) for i in chosen])
    return found.reshape(masks.shape[:2]).T


def against_random(model: Model, name: str | None, statistic: str, partitions: int) -> Estimate:
    """How far the most unusual slice lies from random sets of dimensions of its width."""
    distribution = null_distribution(model, name, statistic, partitions)
    index, found = resampling.most_unusual(distribution)
    observed, null = distribution[index, 0], distribution[index, 1:]
    where = f"{slice_names(model)[index]} gives" if len(distribution) > 1 else "the slices give"
    note = f"{where} {observed:.3g}; random sets give {null.mean():.3g} ± {null.std(ddof=1):.2g}"
    beyond = min(np.mean(null <= observed), np.mean(null >= observed))
    return replace(found, note=f"{note}, and {beyond:.1%} of them lie as far out on that side")
