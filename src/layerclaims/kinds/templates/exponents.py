"""V(n) and its exponent, as registered and under other analysis choices."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import MissingEvidence
from layerclaims.kinds.templates.choices import Choices, Estimator, Keywords, Measure
from layerclaims.kinds.templates.vectors import by_layer, registered, sample, values
from layerclaims.stats import dispersion as measures
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Design, Model
from layerclaims.study.archives import archivable


class Scaling(NamedTuple):
    """By layer: α with its interval, the Theil-Sen α, and the number of points excluded."""

    exponent: Estimate
    theil_sen: Array
    excluded: Array


def _by_layer(
    model: Model,
    statistic: Callable[[Array], Array],
    without_carrier: int | None,
    across_values: bool,
) -> Array:
    def of_kept(vectors: Array) -> Array:
        return statistic(
            np.delete(vectors, without_carrier - 1, axis=2) if without_carrier else vectors
        )

    return by_layer(model, of_kept, across_values=across_values)


@memoise
def _axes(model: Model, without_carrier: int | None) -> measures.Axes:
    both = _by_layer(
        model, lambda v: np.stack(measures.axes(v), axis=1), without_carrier, across_values=True
    )
    return measures.Axes(both[:, 0], both[:, 1])


@memoise
def centroid_norms(model: Model, without_carrier: int | None = None) -> Array:
    def norms(vectors: Array) -> Array:
        return floats(np.linalg.norm(measures.centroids(vectors), axis=-1))

    return _by_layer(model, norms, without_carrier, across_values=False)


@memoise
def dispersion(model: Model, measure: str = "eucl", without_carrier: int | None = None) -> Array:
    """V for each layer and value, before any exclusion.

    Parameters
    ----------
    model : The model.
    measure : "eucl", "residual" or "proj"; or the variance "on" or "off" the magnitude axis.
    without_carrier : A template to leave out, counted from 1.

    Returns
    -------
    Shape (layers, values).
    """
    match Choices.named(measure).measure:
        case Measure.EUCL:
            return _by_layer(model, measures.euclidean, without_carrier, across_values=False)
        case Measure.RESIDUAL:
            return _by_layer(model, measures.residual, without_carrier, across_values=True)
        case Measure.PROJ:
            return floats(np.sqrt(_axes(model, without_carrier).on))
        case Measure.ON:
            return _axes(model, without_carrier).on
        case Measure.OFF:
            return _axes(model, without_carrier).off


def points(model: Model, choices: Choices) -> Array:
    """The V that goes into a fit, with NaN for each point that is left out."""
    spread = dispersion(model, choices.measure, choices.without_carrier)
    if choices.normalised:
        spread = ratio(spread, centroid_norms(model, choices.without_carrier))
    spread = np.where(np.isin(values(model.study), choices.without_values), np.nan, spread)
    rule = registered(model.study).analysis.outliers
    if rule and (choices.measure in rule.parts if choices.outliers is None else choices.outliers):
        spread[fits.outliers(spread, factor=rule.factor)] = np.nan
    return spread


@memoise
@archivable
def exponents(model: Model, choices: Choices) -> Array:
    """α by layer, with no interval."""
    fit = fits.ols if choices.estimator is Estimator.OLS else fits.theil_sen
    least = registered(model.study).analysis.min_points
    return fit(values(model.study), points(model, choices), min_points=least)


@memoise
@archivable
def scaling(model: Model, measure: str = "eucl") -> Scaling:
    """The registered fit of V ∝ n^α at each layer, for "eucl", "residual" or "proj".

    Each layer's interval is the source's: percentiles over the points that the layer keeps.
    Whatever is derived from the exponents resamples all the values, with the layers together.

    Parameters
    ----------
    model : The model.
    measure : "eucl", "residual" or "proj".

    Returns
    -------
    The Estimate `exponent`, the array `theil_sen` and the count `excluded`, each of shape
    (layers,).
    """
    choices, analysis = Choices.named(measure), registered(model.study).analysis
    robust = exponents(model, replace(choices, estimator=Estimator.THEIL_SEN))
    kept, options = points(model, choices), {"min_points", "resamples", "seed"}
    fitted = fits.exponent(values(model.study), kept, **analysis.model_dump(include=options))
    excluded = np.sum(np.isnan(kept) & ~np.isnan(dispersion(model, measure)), axis=-1)
    draws, origins = _replicates(model.study, kept), sample(model.study, "values").origins()
    return Scaling(replace(fitted, draws=draws, origins=origins), robust, excluded)


def _replicates(study: Design, spread: Array) -> Array:
    """The least-squares α of each layer, in each resample of the values."""
    least = registered(study).analysis.min_points
    return sample(study, "values").replicates(
        lambda weights: fits.weighted_ols(values(study), spread, weights, min_points=least)
    )


def mean_exponent(model: Model, layers: str = "primary", **choices: Unpack[Keywords]) -> Estimate:
    """The mean α over a window of layers.

    A least-squares α from states has an interval, which resamples the values and keeps the layers
    together.

    Parameters
    ----------
    model : The model.
    layers : A window of the registration's, such as "primary".
    choices : `measure`; `estimator`, "ols" or "theil-sen"; `outliers`, to override the registered
        rule; `without_carrier`; `without_values`; and `normalised`, to divide V by the centroid's
        norm.

    Returns
    -------
    An Estimate of one number.
    """
    return _mean_exponent(model, layers, Choices.named(**choices))


@memoise
def _mean_exponent(model: Model, layers: str, chosen: Choices) -> Estimate:
    if not (window := model.layers(layers)):
        return Estimate(np.nan, note=f"the model has no {layers} layers")
    value = exponents(model, chosen)[window].mean()
    if chosen.estimator is not Estimator.OLS:
        return Estimate(value)
    try:
        spread = points(model, chosen)[window]
    except MissingEvidence:  # exponents without their points cannot be resampled
        return Estimate(value)
    draws = _replicates(model.study, spread).mean(axis=0)
    return Estimate.from_percentiles(value, draws, sample(model.study, "values").origins())
