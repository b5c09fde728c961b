"""The shape of a set's states by layer. `name` is a set, and may be left out if there is one."""

import functools

import numpy as np

from layerclaims._memo import memoise
from layerclaims.analyses.geometry import GeometryResult
from layerclaims.analyses.states import HiddenStates
from layerclaims.kinds.texts import reduction
from layerclaims.kinds.texts.stored import prefix, rows_of, sample_of, vectors
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model


@memoise
def geometry(model: Model, name: str | None = None) -> GeometryResult:
    """A set's result, as `layerclaims.geometry` gives it."""
    rows, arrays = rows_of(model.study, name), model.arrays()
    own = reduction.unpacked(prefix(model.study, name), arrays)
    units = rows.units.take(np.repeat(rows.order, own.get("tokens", 1)))
    depth, width = model.blocks + 1, model.fixture().provenance.width
    kept = [layer for layer in range(depth) if f"vectors/{layer}" in own]
    states = HiddenStates(functools.partial(vectors, model, name), kept, depth, width, units)
    own = reduction.by_token(own) if "tokens" in own else own
    sample = sample_of(model.study, name, units)
    return GeometryResult(states, own, arrays["layers"].tolist(), depth, sample)


def anisotropy(model: Model, name: str | None = None, standardised: bool = False) -> Estimate:
    """By layer, the mean cosine of two different rows (Ethayarajh 2019).

    A few dimensions can make it all. With `standardised`, each first gets a mean of 0 and a
    variance of 1 over the set (Timkey and van Schijndel 2021). The interval is of the population's
    value, which has no pairs from one group and is not lowered by centring on the sample.
    """
    found = geometry(model, name)
    return found.standardised_anisotropy if standardised else found.anisotropy


def self_similarity(model: Model, name: str | None = None, standardised: bool = False) -> Estimate:
    """By layer, the mean cosine of a target word with itself in other texts (Ethayarajh 2019).

    Each word that has two texts or more counts once, and the interval resamples the words. To
    subtract the `anisotropy`, make the column of words the set's `group`.
    """
    return geometry(model, name).of_words("standardised" if standardised else "raw")


def intrinsic_dimension(model: Model, name: str | None = None) -> Estimate:
    """By layer, the TwoNN dimension (Facco et al. 2017), by maximum likelihood.

    It is the dimension at the scale of nearest neighbours, so it depends on the number of rows. Of
    over 5,000, that many are used. A vector that is repeated counts once.
    """
    return geometry(model, name).intrinsic_dimension


def participation_ratio(model: Model, name: str | None = None) -> Estimate:
    """By layer, (Σλ)² / Σλ² of the covariance: how many dimensions its variance is spread over.

    A sample understates it. The value is the sample's, and the interval holds the true one too.
    """
    return geometry(model, name).participation_ratio
