"""The functions with which a claim's test reads a set's geometry, such as `texts.anisotropy`.

For a set in the user's own file, the whole `GeometryResult` is rebuilt from the fixture and the
file. For a built-in corpus, the fixture has only finished estimates and a few arrays by layer.
"""

import functools

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.methods.geometry.geometry import GeometryResult
from layerclaims.methods.reading.layer_arrays import with_unread_layers
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts import reduction, summaries
from layerclaims.methods.texts.kind import Texts
from layerclaims.methods.texts.stored import (
    rows_of,
    sample_of,
    set_key_prefix,
    vectors_in_fixture_order,
)
from layerclaims.stats.arrays import Array, ratio
from layerclaims.stats.estimate import Estimate


def _is_of_corpus(model: Model, name: str | None) -> bool:
    """Whether a set's rows come from a built-in corpus, and not from a file of the user's."""
    kind = model.study.require(Texts)
    return bool(kind.sets[kind.set_name(name)].corpus)


def _require_geometry(model: Model, name: str | None) -> None:
    """Refuse a set whose geometry no extraction would keep."""
    kind = model.study.require(Texts)
    set_name = kind.set_name(name)
    if not kind.registration.stimuli.keeps_geometry(set_name):
        raise MissingEvidence(
            f"{model.study.path}: a probe reads the set {set_name}, and a fixture keeps no "
            "geometry of such a corpus. Add a second set of the same corpus, which no probe reads, "
            "and extract again."
        )


@memoise
def _estimate(model: Model, name: str | None, statistic: str) -> Estimate:
    """Return the statistic of a set that `GeometryResult` has under this name."""
    _require_geometry(model, name)
    if _is_of_corpus(model, name):
        set_name = model.study.require(Texts).set_name(name)
        return summaries.unpack_estimate(f"{set_name}/{statistic}", model.arrays())
    estimate: Estimate = getattr(geometry(model, name), statistic)
    return estimate


def _arrays_of_set(model: Model, name: str | None) -> Arrays:
    """Select a set's arrays from the fixture, under the keys that `layer_statistics` lists."""
    return reduction.unpack_arrays(set_key_prefix(model.study, name), model.arrays())


def _array_by_layer(model: Model, name: str | None, key: str) -> Array:
    """Return one of a set's stored arrays, indexed by the layers' own numbers."""
    _require_geometry(model, name)
    arrays = _arrays_of_set(model, name)
    if key not in arrays:
        raise MissingEvidence(f"The evidence for {model.label} lacks {key}. Extract it again.")
    layers = model.arrays()["layers"].tolist()
    return with_unread_layers(arrays[key], layers, model.blocks + 1).astype(np.float64)


@memoise
def geometry(model: Model, name: str | None = None) -> GeometryResult:
    """Return all the statistics of a set's geometry in one result.

    The set must be a file of your own. For a built-in corpus the fixture keeps only finished
    estimates, so call a function such as `anisotropy` instead.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    GeometryResult
        The `GeometryResult` that `layerclaims.geometry` would give, with rows in the file's order.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.geometry(model).anisotropy.shape
    (13,)
    """
    _require_geometry(model, name)
    if _is_of_corpus(model, name):
        raise LayerclaimsError(
            f"{model.study.path}: the fixture of a corpus keeps only finished estimates. Ask for "
            "one, as with texts.anisotropy."
        )
    rows = rows_of(model.study, name)
    arrays = _arrays_of_set(model, name)
    if "tokens" in arrays:  # Every token was read, so each text has as many states as tokens.
        row_of_state = np.repeat(rows.order, arrays["tokens"])
        arrays = reduction.spread_influences_over_tokens(arrays)
    else:
        row_of_state = rows.order
    units = rows.units.take(row_of_state)
    file_order = np.argsort(row_of_state, kind="stable")  # A row's tokens stay in order.

    depth = model.blocks + 1
    states = HiddenStates(
        read=functools.partial(vectors_in_fixture_order, model, name),
        layers=[layer for layer in range(depth) if f"vectors/{layer}" in arrays],
        depth=depth,
        width=model.fixture().provenance.width,
        units=units,
    )
    measured_layers = model.arrays()["layers"].tolist()
    sample = sample_of(model.study, name, units)
    position_in_file = np.argsort(file_order)
    return GeometryResult(states, arrays, measured_layers, depth, sample, _order=position_in_file)


def anisotropy(model: Model, name: str | None = None, standardised: bool = False) -> Estimate:
    """Compute the mean cosine between two different rows at each layer (Ethayarajh 2019).

    It is near 0 if the states point in all directions, and near 1 if they lie in a narrow cone. A
    few large dimensions can account for all of it, which `standardised` removes.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    standardised
        Whether each dimension first gets a mean of 0 and a variance of 1 over the set (Timkey and
        van Schijndel 2021).

    Returns
    -------
    Estimate
        An Estimate of shape (layers,). Its interval is of the population's value, which has no
        pairs from one group and is not lowered by centring on the sample.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("outlier-dimensions")
    >>> model = study.model("openai-community/gpt2")
    >>> raw = lc.texts.anisotropy(model)
    >>> standardised = lc.texts.anisotropy(model, standardised=True)
    >>> print(f"{raw[-1]:.1f} as it is, {abs(standardised[-1]):.1f} once standardised")
    0.9 as it is, 0.0 once standardised
    """
    return _estimate(model, name, "standardised_anisotropy" if standardised else "anisotropy")


def dimension_shares(model: Model, name: str | None = None) -> Array:
    """Compute each dimension's share of the mean cosine (Timkey and van Schijndel 2021).

    A cosine is a sum with one term for each dimension, so `anisotropy` splits exactly among the
    dimensions.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    ndarray
        An array of shape (layers, width). Each layer's shares sum to 1.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("outlier-dimensions")
    >>> model = study.model("openai-community/gpt2")
    >>> shares = lc.texts.dimension_shares(model)
    >>> print(f"Dimension {shares[-1].argmax()} gives {shares[-1].max():.0%} at the last layer")
    Dimension 496 gives 77% at the last layer
    """
    terms = _array_by_layer(model, name, "by-dimension")
    return ratio(terms, terms.sum(axis=1, keepdims=True))


def activations(model: Model, name: str | None = None) -> Array:
    """Return the largest and the median absolute activation at each layer.

    A ratio in the thousands marks the massive activations of Sun et al. (2024). In a set of 1,024
    rows or more, the median is of evenly spaced rows.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    ndarray
        An array of shape (layers, 2), with the largest in column 0 and the median in column 1.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("outlier-dimensions")
    >>> model = study.model("openai-community/gpt2")
    >>> largest, median = lc.texts.activations(model).T
    >>> bool(largest[6] > 1000 * median[6])
    True
    """
    return _array_by_layer(model, name, "activations")


def self_similarity(model: Model, name: str | None = None, standardised: bool = False) -> Estimate:
    """Compute the mean cosine of a target word with itself in other texts (Ethayarajh 2019).

    It is 1 if a word's state does not depend on its context. Each word that has two texts or more
    counts once. The set must be a file of your own with a `target` or a `span`. To subtract
    `anisotropy` from the result, make the column of words the set's `group`.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    standardised
        Whether each dimension first gets a mean of 0 and a variance of 1 over the set (Timkey and
        van Schijndel 2021).

    Returns
    -------
    Estimate
        An Estimate of shape (layers,), whose interval resamples the words.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> adjusted = lc.texts.self_similarity(model) - lc.texts.anisotropy(model)
    >>> print(f"{adjusted['50%']:.2f}")
    0.05
    """
    return geometry(model, name).of_words("standardised" if standardised else "raw")


def intrinsic_dimension(model: Model, name: str | None = None) -> Estimate:
    """Estimate the dimension of the surface on which each layer's states lie.

    The method is TwoNN (Facco et al. 2017), fitted by maximum likelihood. It gives the dimension at
    the scale of nearest neighbours, so it depends on the number of rows. At most 5,000 rows are
    used, and a repeated vector counts once. The set needs `dimension = true` in the registration.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,).

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.intrinsic_dimension(model).shape
    (13,)
    """
    return _estimate(model, name, "intrinsic_dimension")


def participation_ratio(model: Model, name: str | None = None) -> Estimate:
    """Compute how many dimensions each layer's variance is spread over.

    The participation ratio is (Σλ)² / Σλ², where λ are the eigenvalues of the states' covariance.
    The set needs `dimension = true` in the registration.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,). A sample understates the ratio, so the value is the
        sample's, and the interval holds both that and the population's.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.texts.participation_ratio(model)['50%']:.0f}")
    9
    """
    return _estimate(model, name, "participation_ratio")
