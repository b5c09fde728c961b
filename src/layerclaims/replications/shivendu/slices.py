"""Compare slices of the last layer's dimensions with each other, and with random sets of them.

A Matryoshka model is trained so that the first dimensions of its vector work alone. The post
therefore splits 1,024 dimensions into the slices 0-64, 64-128, 128-256, 256-512 and 512-1024.

Throughout, `pairs` are vectors of shape (pairs, 2, width). `masks` have the shape (slices, width),
with 1 at a slice's dimensions and 0 elsewhere. `weights` have the shape (resamples, pairs), and say
how often each pair occurs in a resample.
"""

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
from layerclaims.methods.embeddings.pairs.similarity import pair_sample, vectors
from layerclaims.replications.shivendu import intervals
from layerclaims.stats import controls, correlation, geometry, pairwise, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.controls import RandomDimensions
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.pairwise import PairwiseTerms
from layerclaims.stats.sample import Sample

FULL = "full"  # the label of the whole vector, beside those of the slices
_EQUALISED = "equalised"  # a statistic of all the slices together, for `random_dimensions` only


class SliceStatistic(StrEnum):
    """The statistics that `slice_statistic` describes."""

    COSINE = "cosine"
    SD = "sd"
    ENERGY = "energy"
    NORM = "norm"
    SHARE = "share"
    RANKING = "ranking"
    PARTICIPATION = "participation"
    BUDGET = "budget"
    DIMENSIONS = "dimensions"


def _slice_bounds(model: Model) -> list[tuple[int, int]]:
    stimuli = model.study.require(Pairs).registration.stimuli
    return stimuli.slice_bounds(model.fixture().provenance.width)


def slice_names(model: Model) -> list[str]:
    """Name the slices into which `stimuli.slices` splits the last layer's dimensions.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.

    Returns
    -------
    list[str]
        One name for each slice. "0-64" has the dimensions from 0 up to, but not including, 64.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> lc.pairs.slice_names(model)
    ['0-64', '64-128', '128-256', '256-512', '512-1024']
    """
    return [f"{start}-{stop}" for start, stop in _slice_bounds(model)]


def slice_masks(model: Model) -> Array:
    """Return the masks of a model's slices, with the shape (slices, width)."""
    return geometry.masks(_slice_bounds(model), model.fixture().provenance.width)


def pair_cosines(pairs: Array) -> Array:
    """Return the cosine of each pair's whole vectors, with the shape (pairs,)."""
    return geometry.cosine(pairs[:, 0], pairs[:, 1])


def cosines_by_slice(pairs: Array, masks: Array) -> Array:
    """Return each pair's cosine within each slice, with the shape (slices, pairs)."""
    return geometry.slice_cosines(pairs[:, 0], pairs[:, 1], masks).T


def _mean_cosine(pairs: Array, masks: Array, weights: Array) -> Array:
    return resampling.mean(cosines_by_slice(pairs, masks), weights)


def _sd_of_cosines(pairs: Array, masks: Array, weights: Array) -> Array:
    return resampling.sd(cosines_by_slice(pairs, masks), weights)


def _share_of_energy(pairs: Array, masks: Array, weights: Array) -> Array:
    """Average each slice's share of a vector's squared norm, over both sentences of every pair."""
    shares = []
    for side in (0, 1):
        squares = floats(pairs[:, side]) ** 2
        shares.append(ratio(squares, squares.sum(axis=1, keepdims=True)))
    by_dimension = (shares[0] + shares[1]).T / 2  # (width, pairs)
    return floats(masks @ resampling.mean(by_dimension, weights))


def _mean_norm(pairs: Array, masks: Array, weights: Array) -> Array:
    norm_sums = geometry.slice_norms(pairs[:, 0], masks) + geometry.slice_norms(pairs[:, 1], masks)
    return resampling.mean(norm_sums.T / 2, weights)


def _share_of_cosine(pairs: Array, masks: Array, weights: Array) -> Array:
    """Divide each slice's mean contribution to the cosine by the whole vector's mean cosine."""
    contributions = geometry.contributions(pairs[:, 0], pairs[:, 1], masks).T
    whole = resampling.mean(pair_cosines(pairs), weights)
    return ratio(resampling.mean(contributions, weights), whole)


def _ranking_agreement(pairs: Array, masks: Array, weights: Array) -> Array:
    """Compute Spearman's ρ between the pairs' cosines in each slice and in the whole vector."""
    whole = pair_cosines(pairs)
    by_slice = cosines_by_slice(pairs, masks)
    return np.stack([correlation.weighted_spearman(row, whole, weights) for row in by_slice])


# Each takes pairs, masks and weights to values of shape (slices, resamples). The statistics that
# are not listed here depend on the covariance of a slice's dimensions.
_WEIGHTED_STATISTICS: dict[SliceStatistic, Callable[[Array, Array, Array], Array]] = {
    SliceStatistic.COSINE: _mean_cosine,
    SliceStatistic.SD: _sd_of_cosines,
    SliceStatistic.ENERGY: _share_of_energy,
    SliceStatistic.NORM: _mean_norm,
    SliceStatistic.SHARE: _share_of_cosine,
    SliceStatistic.RANKING: _ranking_agreement,
}


def estimate_over_sentences(sample: Sample, terms: PairwiseTerms) -> Estimate:
    """Give a statistic of sentences an interval that resamples their pairs.

    The `terms` have an influence for each sentence, and a pair's sentences are adjacent.
    """
    pair_influences = terms.influence.reshape(sample.rows, -1).sum(axis=1)
    return sample.of_pairwise_terms(terms._replace(influence=pair_influences))


def participation(pairs: Array, sample: Sample) -> Estimate:
    """Estimate the participation ratio of vectors of shape (pairs, sentences in a pair, width)."""
    sentence_units = np.repeat(sample.units, pairs.shape[1])
    terms = pairwise.log_participation(np.concatenate(pairs), sentence_units)
    return cast(Estimate, np.exp(estimate_over_sentences(sample, terms)))


def _component_count(pairs: Array, sample: Sample, variance: float) -> Estimate:
    """Estimate how many principal components hold the share `variance` of the variance."""
    sentences = np.concatenate(pairs)

    def count(weights: Array) -> Array:
        counts = []
        for sentence_weights in np.repeat(weights, 2, axis=1):
            covariance = geometry.covariance(sentences, sentence_weights)
            counts.append(geometry.components_for_share(covariance, variance))
        return floats(counts)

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
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic
        One of the names above.
    centred
        Whether to subtract the set's mean vector first.
    variance
        The share of the variance that the statistic "dimensions" must reach.

    Returns
    -------
    Estimate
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
    statistic = one_of(SliceStatistic, statistic, "slice statistic")
    if statistic is SliceStatistic.BUDGET:
        ratios = slice_statistic(model, name, SliceStatistic.PARTICIPATION, centred)
        return cast(Estimate, ratios / slice_masks(model).sum(axis=1))

    pairs = vectors(model, name, order="hash")
    if centred:
        pairs = pairs - pairs.mean(axis=(0, 1))
    names = slice_names(model)
    is_slow = statistic is SliceStatistic.DIMENSIONS  # Each resample needs its own eigenvalues.
    sample = pair_sample(model.study, name, len(pairs), slow=is_slow)

    if statistic in _WEIGHTED_STATISTICS:
        masks = np.vstack([slice_masks(model), np.ones(pairs.shape[-1])])
        of_weights = partial(_WEIGHTED_STATISTICS[statistic], pairs, masks)
        if statistic is SliceStatistic.SD:
            return intervals.spread(sample, of_weights).labelled([*names, FULL])
        return sample.estimate(of_weights).labelled([*names, FULL])

    sliced_pairs = [pairs[..., start:stop] for start, stop in _slice_bounds(model)]
    if statistic is SliceStatistic.PARTICIPATION:
        estimates = [participation(one_slice, sample) for one_slice in sliced_pairs]
        return Estimate.stack(estimates).labelled(names)
    counts = [_component_count(one_slice, sample, variance) for one_slice in sliced_pairs]
    return intervals.without_interval(Estimate.stack(counts)).labelled(names)


def _values_for_masks(
    statistic: SliceStatistic, variance: float, pairs: Array, masks: Array
) -> Array:
    """Compute a statistic, with no interval, in each mask's dimensions. The shape is (masks,)."""
    if statistic in _WEIGHTED_STATISTICS:
        equal_weights = np.ones((1, len(pairs)))
        return _WEIGHTED_STATISTICS[statistic](pairs, masks, equal_weights)[:, 0]

    covariance = geometry.covariance(np.concatenate(pairs))
    if statistic is SliceStatistic.DIMENSIONS:
        counts = []
        for is_included in masks > 0:
            submatrix = covariance[np.ix_(is_included, is_included)]
            counts.append(geometry.components_for_share(submatrix, variance))
        return floats(counts)
    ratios = geometry.participation_ratios(covariance, masks)
    if statistic is SliceStatistic.BUDGET:
        return ratio(ratios, masks.sum(axis=1))
    return ratios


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
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic
        A statistic of `slice_statistic`, or "equalised" for the mean cosine once every slice has
        unit norm.
    partitions
        How many times the dimensions are dealt out at random into sets of the slices' widths.
    variance
        The share of the variance that the statistic "dimensions" must reach.

    Returns
    -------
    RandomDimensions
        A named tuple of `observed`, of shape (slices,), and `null`, of shape (slices, partitions).
        For "equalised", both have one row.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> compared = lc.pairs.random_dimensions(model, "contradiction", "cosine", partitions=50)
    >>> compared.observed.shape, compared.null.shape
    ((5,), (5, 50))
    """
    if statistic == _EQUALISED:
        # Once every slice has unit norm, the whole vector's cosine is the mean of the slices'.
        cosines = random_dimensions(model, name, SliceStatistic.COSINE, partitions)
        observed = cosines.observed.mean(axis=0, keepdims=True)
        return RandomDimensions(observed, cosines.null.mean(axis=0, keepdims=True))

    pairs = vectors(model, name, order="hash")
    statistic = one_of(SliceStatistic, statistic, "slice statistic")
    return controls.random_dimensions(
        pairs,
        partial(_values_for_masks, statistic, variance),
        [range(start, stop) for start, stop in _slice_bounds(model)],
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
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic
        A statistic of `slice_statistic`, or "equalised" for the mean cosine once every slice has
        unit norm.
    partitions
        How many times the dimensions are dealt out at random into sets of the slices' widths.

    Returns
    -------
    Estimate
        An Estimate of one number: how far the most unusual slice lies from the random sets, in
        their standard deviations. Its p-value allows for the search over slices (Westfall and Young
        1993), and its `note` names the slice.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> tested = lc.pairs.against_random(model, "contradiction", "cosine", partitions=50)
    >>> print(f"{tested:.1f} standard deviations, p = {tested.pvalue:.1f}")
    -1.4 standard deviations, p = 0.3
    """
    comparison = random_dimensions(model, name, statistic, partitions)
    index, distance = comparison.most_unusual()
    observed = comparison.observed[index]
    null = comparison.null[index]
    tail_share = min(np.mean(null <= observed), np.mean(null >= observed))

    is_of_one_slice = len(comparison.null) > 1
    subject = f"{slice_names(model)[index]} gives" if is_of_one_slice else "the slices give"
    note = (
        f"{subject} {observed:.3g}; random sets give {null.mean():.3g} ± {null.std(ddof=1):.2g}, "
        f"and {tail_share:.1%} of them lie as far out on that side"
    )
    return replace(distance, note=note)
