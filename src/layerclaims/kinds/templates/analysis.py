"""How the exponents and the states vary with depth, axis, model and covariate."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from layerclaims._memo import memoise
from layerclaims.kinds.templates.choices import Choices, Keywords, Measure
from layerclaims.kinds.templates.exponents import dispersion, exponents, mean_exponent
from layerclaims.kinds.templates.vectors import by_layer, covariate, values
from layerclaims.stats import correlation, resampling
from layerclaims.stats import dispersion as measures
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model
from layerclaims.study.archives import archivable


def depth_correlation(model: Model, layers: str = "primary") -> Estimate:
    """Spearman's ρ of layer and α. Its test treats the layers as independent.

    Parameters
    ----------
    model : The model.
    layers : A window of the registration's, such as "primary".

    Returns
    -------
    An Estimate of one number.
    """
    window = model.layers(layers)
    return correlation.spearman(floats(window), exponents(model, Choices())[window])


def axis_exponents(model: Model) -> tuple[Array, Array]:
    """By layer, α of the variance on the magnitude axis and α of the variance off it.

    Parameters
    ----------
    model : The model.

    Returns
    -------
    Two arrays of shape (layers,).
    """
    return exponents(model, Choices(Measure.ON)), exponents(model, Choices(Measure.OFF))


def _contrast(sides: list[tuple[Model, Keywords]], layers: str) -> Estimate:
    first, second = (exponents(m, Choices.named(**chosen))[m.layers(layers)] for m, chosen in sides)
    if len(first) != len(second):
        return Estimate(np.nan, note="the two models differ in depth")
    left, right = (mean_exponent(model, layers, **chosen) for model, chosen in sides)
    return resampling.with_test(
        left.derive(np.subtract, right), correlation.wilcoxon(first - second)
    )


def axis_contrast(model: Model, layers: str = "primary", **choices: Unpack[Keywords]) -> Estimate:
    """Mean α on the axis less mean α off it, with Wilcoxon's test over layers.

    Parameters
    ----------
    model : The model.
    layers : A window of the registration's, such as "primary".
    choices : As for `mean_exponent`.

    Returns
    -------
    An Estimate of one number, with its p-value.
    """
    return _contrast([(model, {**choices, "measure": side}) for side in ("on", "off")], layers)


def baseline_contrast(
    model: Model, layers: str = "primary", **choices: Unpack[Keywords]
) -> Estimate:
    """The model's mean α less its baseline's, with Wilcoxon's test over layers.

    Parameters
    ----------
    model : The model.
    layers : A window of the registration's, such as "primary".
    choices : As for `mean_exponent`.

    Returns
    -------
    An Estimate of one number, with its p-value.
    """
    if not model.baseline.level:
        raise model.baseline.missing()
    return _contrast([(model, choices), (model.baseline, choices)], layers)


@memoise
@archivable
def covariate_correlation(model: Model, name: str = "frequency") -> Estimate:
    """By layer, Spearman's ρ of V ("eucl") and one of the registered covariates.

    Parameters
    ----------
    model : The model.
    name : One of `analysis.covariates`.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    return correlation.spearman(covariate(model.study, name), dispersion(model))


@memoise
def log_geometry(
    model: Model, centred: bool = False, without_values: Sequence[float] = ()
) -> Estimate:
    """By layer, the centroids' RSA with log n less their RSA with n.

    Parameters
    ----------
    model : The model.
    centred : Whether the centroids first lose their mean.
    without_values : Magnitudes to leave out.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    kept = ~np.isin(values(model.study), without_values)
    n = values(model.study)[kept]
    pairs = len(n) * (len(n) - 1) // 2

    def lead(vectors: Array) -> Array:
        centroids = measures.centroids(vectors)[:, kept]
        if centred:
            centroids = centroids - centroids.mean(axis=1, keepdims=True)
        step = max(1, correlation.MAX_PAIRS // max(pairs, 1))  # layers that are compared at once
        blocks = np.split(centroids, range(step, len(centroids), step))
        return np.hstack([correlation.rsa(c, np.log(n)) - correlation.rsa(c, n) for c in blocks])

    sampled = pairs >= correlation.MAX_PAIRS
    note = f"from a sample of {correlation.MAX_PAIRS:,} pairs of values" if sampled else ""
    return Estimate(by_layer(model, lead), note=note)


@memoise
def axis_tracking(model: Model) -> Estimate:
    """By layer, the size of Spearman's ρ of n and the centroids' place on the magnitude axis.

    Parameters
    ----------
    model : The model.

    Returns
    -------
    An Estimate of shape (layers,).
    """

    def places(vectors: Array) -> Array:
        axis = measures.magnitude_axis(vectors)
        return floats(np.einsum("lvw,lw->lv", measures.centroids(vectors), axis))

    n = values(model.study)
    rho = correlation.spearman(n, by_layer(model, places)).value
    return correlation.fisher(np.abs(rho), len(n), ranked=True)
