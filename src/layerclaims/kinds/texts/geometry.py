"""The shape of a set's states by layer. `name` is a set, and may be left out if there is one."""

from typing import cast

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import Defect
from layerclaims.kinds.texts.stored import by_layer, explained, prefix, rows_of, sample_of
from layerclaims.stats import resampling
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.pairwise import Terms
from layerclaims.study import Model

_DIMENSION = "Set dimension = true for this set, and extract again."


def _of_terms(model: Model, name: str | None, statistic: str, remedy: str = "") -> Estimate:
    key = f"{prefix(model.study, name)}/{statistic}"
    value, centre, excess = by_layer(model, f"{key}/summary", remedy).T
    terms = Terms(value, centre, excess, by_layer(model, f"{key}/influence", remedy))
    found = sample_of(model.study, name).of_terms(terms)
    return explained(model, found)


def _scaling(standardised: bool) -> str:
    return "standardised" if standardised else "raw"


@memoise
def anisotropy(model: Model, name: str | None = None, standardised: bool = False) -> Estimate:
    """By layer, the mean cosine of two different rows (Ethayarajh 2019).

    A few dimensions can make it all. With `standardised`, each first gets a mean of 0 and a
    variance of 1 over the set (Timkey and van Schijndel 2021). The interval is of the population's
    value, which has no pairs from one group and is not lowered by centring on the sample.
    """
    return _of_terms(model, name, f"anisotropy/{_scaling(standardised)}")


@memoise
def self_similarity(model: Model, name: str | None = None, standardised: bool = False) -> Estimate:
    """By layer, the mean cosine of a target word with itself in other texts (Ethayarajh 2019).

    Each word that has two texts or more counts once, and the interval resamples the words. To
    subtract the `anisotropy`, make the column of words the set's `group`.
    """
    key = f"{prefix(model.study, name)}/self-similarity/{_scaling(standardised)}"
    values = by_layer(model, key, "Give the set a `target` or a `span`, and extract again.")
    types = rows_of(model.study, name).types
    if not (used := np.asarray(~np.isnan(values).all(axis=0))).any():
        defect = Defect("no target word is in two different texts", "Use each word in several")
        return Estimate.undefined(defect, len(values))
    sample, shares = sample_of(model.study, name, by_word=True), 1 / np.bincount(types)[types[used]]
    found = sample.estimate(
        lambda weights: resampling.mean(values[:, used], weights * shares), used
    )
    return explained(model, found)


@memoise
def intrinsic_dimension(model: Model, name: str | None = None) -> Estimate:
    """By layer, the TwoNN dimension (Facco et al. 2017), by maximum likelihood.

    It is the dimension at the scale of nearest neighbours, so it depends on the number of rows. Of
    over 5,000, that many are used. A vector that is repeated counts once.
    """
    return _of_terms(model, name, "dimension", _DIMENSION)


@memoise
def participation_ratio(model: Model, name: str | None = None) -> Estimate:
    """By layer, (Σλ)² / Σλ² of the covariance: how many dimensions its variance is spread over.

    A sample understates it. The value is the sample's, and the interval holds the true one too.
    """
    return cast(Estimate, np.exp(_of_terms(model, name, "participation", _DIMENSION)))
