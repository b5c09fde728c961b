"""Slices of the last layer's dimensions, and random sets of dimensions as their null."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import cast

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import one_of
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.similarity import sample_of, vectors
from layerclaims.replications.shivendu import intervals
from layerclaims.stats import controls, correlation, geometry, pairwise, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.controls import RandomDimensions
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.pairwise import Terms
from layerclaims.stats.sample import Sample

FULL = "full"
EQUALISED = "equalised"  # a statistic of a whole partition, which only has a null


class Statistic(StrEnum):
    COSINE = "cosine"
    SD = "sd"
    ENERGY = "energy"
    NORM = "norm"
    SHARE = "share"
    RANKING = "ranking"
    PARTICIPATION = "participation"
    BUDGET = "budget"
    DIMENSIONS = "dimensions"


def _bounds(model: Model) -> list[tuple[int, int]]:
    stimuli = model.study.require(Pairs).registration.stimuli
    return stimuli.slice_bounds(model.fixture().provenance.width)


def slice_names(model: Model) -> list[str]:
    """Name the slices into which `stimuli.slices` splits the last layer's dimensions.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.

    Returns
    -------
    One name for each slice. "0-64" has the dimensions from 0 up to, but not including, 64.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> lc.pairs.slice_names(model)
    ['0-64', '64-128', '128-256', '256-512', '512-1024']
    """
    return [f"{start}-{stop}" for start, stop in _bounds(model)]


def slice_masks(model: Model) -> Array:
    return geometry.masks(_bounds(model), _bounds(model)[-1][1])


def _cosine(a: Array, b: Array, masks: Array, weights: Array) -> Array:
    return resampling.mean(geometry.slice_cosines(a, b, masks).T, weights)


def _sd(a: Array, b: Array, masks: Array, weights: Array) -> Array:
    return resampling.sd(geometry.slice_cosines(a, b, masks).T, weights)


def _energy(a: Array, b: Array, masks: Array, weights: Array) -> Array:
    shares = sum(ratio(x**2, np.sum(x**2, axis=1, keepdims=True)) for x in map(floats, (a, b)))
    return floats(masks @ resampling.mean(np.transpose(shares) / 2, weights))


def _norm(a: Array, b: Array, masks: Array, weights: Array) -> Array:
    both = geometry.slice_norms(a, masks) + geometry.slice_norms(b, masks)
    return resampling.mean(both.T / 2, weights)


def _share(a: Array, b: Array, masks: Array, weights: Array) -> Array:
    terms = resampling.mean(geometry.contributions(a, b, masks).T, weights)
    return ratio(terms, resampling.mean(geometry.cosine(a, b), weights))


def _ranking(a: Array, b: Array, masks: Array, weights: Array) -> Array:
    whole, found = geometry.cosine(a, b), geometry.slice_cosines(a, b, masks).T
    return np.stack([correlation.weighted_spearman(row, whole, weights) for row in found])


# Each takes the pairs' two sides, and gives the shape (slices, resamples).
OF_PAIRS: dict[Statistic, Callable[[Array, Array, Array, Array], Array]] = {
    Statistic.COSINE: _cosine,
    Statistic.SD: _sd,
    Statistic.ENERGY: _energy,
    Statistic.NORM: _norm,
    Statistic.SHARE: _share,
    Statistic.RANKING: _ranking,
}


def of_sentences(sample: Sample, terms: Terms) -> Estimate:
    """A statistic of every sentence, whose interval resamples their pairs."""
    by_pair = terms.influence.reshape(sample.rows, -1).sum(axis=1)
    return sample.of_terms(terms._replace(influence=by_pair))


def participation(pairs: Array, sample: Sample) -> Estimate:
    """The participation ratio of vectors (pairs, sentences, width)."""
    units = np.repeat(sample.units, pairs.shape[1])
    terms = pairwise.log_participation(np.concatenate(pairs), units)
    return cast(Estimate, np.exp(of_sentences(sample, terms)))


def _components(pairs: Array, sample: Sample, variance: float) -> Estimate:
    rows = np.concatenate(pairs)

    def count(weights: Array) -> Array:
        matrices = (geometry.covariance(rows, each) for each in np.repeat(weights, 2, axis=1))
        return floats([geometry.dimensions_for(each, variance) for each in matrices])

    return sample.estimate(count)


@memoise
def slice_statistic(
    model: Model, name: str | None, statistic: str, centred: bool = False, variance: float = 0.9
) -> Estimate:
    """Compute one statistic for each slice of the last layer.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    These statistics also have a last entry, "full", for the whole vector:

    - "cosine" and "sd" are the mean and the standard deviation of the pairs' cosines.
    - "ranking" is Spearman's ρ between those cosines and the whole vector's.
    - "energy" is the slice's share of the squared norm, and "norm" is its mean norm.
    - "share" is the part of the whole vector's mean cosine that comes from the slice.

    A sample understates the other three. The first two have the interval of the population's value,
    and the last has only a standard error:

    - "participation" is the participation ratio, (Σλ)² / Σλ² of the slice's covariance.
    - "budget" is that ratio divided by the slice's width.
    - "dimensions" is the number of principal components that hold the share `variance`.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic : One of the names above.
    centred : Whether to subtract the set's mean vector first.
    variance : The share of the variance that the statistic "dimensions" must reach.

    Returns
    -------
    An Estimate of shape (slices,), or (slices + 1,) with "full", labelled by `slice_names`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> energy = lc.pairs.slice_statistic(model, "contradiction", "energy")
    >>> print(f"{energy['0-64']:.2f} of {energy['full']:.2f}")
    0.06 of 1.00
    """
    chosen = one_of(Statistic, statistic, "slice statistic")
    pairs, names = vectors(model, name, order="hash"), slice_names(model)
    if centred:
        pairs = pairs - pairs.mean(axis=(0, 1))
    if of_pairs := OF_PAIRS.get(chosen):
        masks = np.vstack([slice_masks(model), np.ones(pairs.shape[-1])])
        a, b = pairs[:, 0], pairs[:, 1]
        sample = sample_of(model.study, name, len(pairs))
        estimator = partial(intervals.spread, sample) if chosen is Statistic.SD else sample.estimate
        found = estimator(lambda weights: of_pairs(a, b, masks, weights))
        return found.labelled([*names, FULL])
    if chosen is Statistic.BUDGET:
        widths = slice_masks(model).sum(axis=1)
        ratios = slice_statistic(model, name, Statistic.PARTICIPATION, centred)
        return cast(Estimate, ratios / widths)
    blocks = [pairs[..., start:stop] for start, stop in _bounds(model)]
    sample = sample_of(model.study, name, len(pairs), slow=chosen is Statistic.DIMENSIONS)
    if chosen is Statistic.PARTICIPATION:
        return Estimate.stack([participation(block, sample) for block in blocks]).labelled(names)
    counts = Estimate.stack([_components(block, sample, variance) for block in blocks])
    return intervals.without_interval(counts).labelled(names)


def _of_dimensions(statistic: Statistic, variance: float, pairs: Array, masks: Array) -> Array:
    """A statistic of vectors (pairs, 2, width) in each of some sets of their dimensions."""
    if of_pairs := OF_PAIRS.get(statistic):
        return of_pairs(pairs[:, 0], pairs[:, 1], masks, np.ones((1, len(pairs))))[:, 0]
    matrix = geometry.covariance(np.concatenate(pairs))
    if statistic is Statistic.DIMENSIONS:
        parts = (matrix[np.ix_(chosen, chosen)] for chosen in masks > 0)
        return floats([geometry.dimensions_for(part, variance) for part in parts])
    ratios = geometry.participation_ratios(matrix, masks)
    return ratio(ratios, masks.sum(axis=1)) if statistic is Statistic.BUDGET else ratios


@memoise
def random_dimensions(
    model: Model, name: str | None, statistic: str, partitions: int, variance: float = 0.9
) -> RandomDimensions:
    """Compute a statistic for the slices, and for random sets of dimensions of their widths.

    The random sets show what the statistic would be if a dimension's position did not matter.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic : A statistic of `slice_statistic`, or "equalised" for the mean cosine once every
        slice has unit norm.
    partitions : How many times the dimensions are dealt out at random into sets of the slices'
        widths.
    variance : The share of the variance that the statistic "dimensions" must reach.

    Returns
    -------
    A named tuple of `observed`, of shape (slices,), and `null`, of shape (slices, partitions). For
    "equalised", both have one row.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> compared = lc.pairs.random_dimensions(model, "contradiction", "cosine", partitions=50)
    >>> compared.observed.shape, compared.null.shape
    ((5,), (5, 50))
    """
    if statistic == EQUALISED:  # which is the mean of the slices' cosines
        cosines = random_dimensions(model, name, Statistic.COSINE, partitions)
        return RandomDimensions(*(each.mean(axis=0, keepdims=True) for each in cosines))
    return controls.random_dimensions(
        vectors(model, name, order="hash"),
        partial(_of_dimensions, one_of(Statistic, statistic, "slice statistic"), variance),
        [range(*ends) for ends in _bounds(model)],
        partitions=partitions,
        rng=model.study.rng(),
        vectorized=True,
    )


def against_random(model: Model, name: str | None, statistic: str, partitions: int) -> Estimate:
    """Test whether any slice differs from random sets of dimensions of its width.

    A slice is a run of the last layer's dimensions, as the registration's `stimuli.slices` splits
    them. The set's `vectors` must list the last layer.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic : A statistic of `slice_statistic`, or "equalised" for the mean cosine once every
        slice has unit norm.
    partitions : How many times the dimensions are dealt out at random into sets of the slices'
        widths.

    Returns
    -------
    An Estimate of one number: how far the most unusual slice lies from the random sets, in their
    standard deviations. Its p-value allows for the search over slices (Westfall and Young 1993),
    and its `note` names the slice.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> tested = lc.pairs.against_random(model, "contradiction", "cosine", partitions=50)
    >>> print(f"{tested:.1f} standard deviations, p = {tested.pvalue:.1f}")
    -1.4 standard deviations, p = 0.3
    """
    compared = random_dimensions(model, name, statistic, partitions)
    index, found = compared.most_unusual()
    observed, null = compared.observed[index], compared.null[index]
    where = f"{slice_names(model)[index]} gives" if len(compared.null) > 1 else "the slices give"
    note = f"{where} {observed:.3g}; random sets give {null.mean():.3g} ± {null.std(ddof=1):.2g}"
    beyond = min(np.mean(null <= observed), np.mean(null >= observed))
    return replace(found, note=f"{note}, and {beyond:.1%} of them lie as far out on that side")
