"""The shape of a set's states by layer. `name` is a set, and may be left out if there is one."""

import functools

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.methods.geometry.geometry import GeometryResult
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts import reduction, summaries
from layerclaims.methods.texts.kind import Texts
from layerclaims.methods.texts.stored import prefix, rows_of, sample_of, vectors
from layerclaims.stats.arrays import Array, ratio
from layerclaims.stats.estimate import Estimate


def _is_of_corpus(model: Model, name: str | None) -> bool:
    kind = model.study.require(Texts)
    return bool(kind.sets[kind.set_name(name)].corpus)


@memoise
def _estimate(model: Model, name: str | None, statistic: str) -> Estimate:
    if _is_of_corpus(model, name):
        key = f"{model.study.require(Texts).set_name(name)}/{statistic}"
        return summaries.estimate(key, model.arrays())
    found: Estimate = getattr(geometry(model, name), statistic)
    return found


def _by_layer(model: Model, name: str | None, key: str) -> Array:
    if key not in (own := reduction.unpacked(prefix(model.study, name), model.arrays())):
        raise MissingEvidence(f"The evidence for {model.label} lacks {key}. Extract it again.")
    found = np.full((model.blocks + 1, own[key].shape[1]), np.nan)
    found[model.arrays()["layers"]] = own[key]
    return found


@memoise
def geometry(model: Model, name: str | None = None) -> GeometryResult:
    """A set's result, as `layerclaims.geometry` gives it."""
    if _is_of_corpus(model, name):
        raise LayerclaimsError(
            f"{model.study.path}: the fixture of a corpus keeps only finished estimates. Ask for "
            "one, as with texts.anisotropy."
        )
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
    return _estimate(model, name, "standardised_anisotropy" if standardised else "anisotropy")


def dimension_shares(model: Model, name: str | None = None) -> Array:
    """By layer, each dimension's share of the mean cosine (Timkey and van Schijndel 2021)."""
    terms = _by_layer(model, name, "by-dimension")
    return ratio(terms, terms.sum(axis=1, keepdims=True))


def activations(model: Model, name: str | None = None) -> Array:
    """The largest absolute activation, and the median one (Sun et al. 2024): (layers, 2)."""
    return _by_layer(model, name, "activations")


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
    return _estimate(model, name, "intrinsic_dimension")


def participation_ratio(model: Model, name: str | None = None) -> Estimate:
    """By layer, (Σλ)² / Σλ² of the covariance: how many dimensions its variance is spread over.

    A sample understates it. The value is the sample's, and the interval holds the true one too.
    """
    return _estimate(model, name, "participation_ratio")
