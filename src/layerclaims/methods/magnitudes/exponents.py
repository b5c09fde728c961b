"""V(n) and its exponent, as registered and under other analysis choices."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Design, Model
from layerclaims.claims.study.archives import archivable
from layerclaims.errors import Defect, MissingEvidence, one_of
from layerclaims.methods.magnitudes.choices import Choices, Estimator, Measure
from layerclaims.methods.magnitudes.vectors import by_layer, registered, sample, values
from layerclaims.models.layers import no_such_layer
from layerclaims.stats import dispersion as measures
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate

_NO_SPREAD = Defect(
    "fewer values than analysis.min_points vary over the templates at this layer",
    "Leave out the layer, as layer 0 of some models, or add values",
)
_NO_INTERVAL = Defect(
    "only a least-squares exponent from states has an interval",
    "Judge the value alone, with interval = false",
)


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
    """Compute V, the spread of each value's states over the templates.

    A value's centroid is the mean of its states, and the magnitude axis is the first principal
    component of the centroids. The measures follow Cacioli (2026):

    - "eucl" is the mean distance of the states from their centroid.
    - "residual" is the same, after each template's mean over the values is subtracted.
    - "proj" is the standard deviation along the magnitude axis.
    - "on" is the variance along that axis, and "off" the mean squared distance off it.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    measure : One of the five measures above.
    without_carrier : A template to leave out, counted from 1.

    Returns
    -------
    An array of shape (layers, values). No outlier is excluded.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.magnitudes.dispersion(model, "residual").shape
    (13, 26)
    """
    match one_of(Measure, measure, "measure"):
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
    fit = fits.ols if choices.estimator == Estimator.OLS else fits.theil_sen
    least = registered(model.study).analysis.min_points
    return fit(values(model.study), points(model, choices), min_points=least)


@memoise
@archivable
def scaling(model: Model, measure: str = "eucl") -> Scaling:
    """Fit V ∝ n^α at each layer, in the way that the study registered.

    Here n is a value's magnitude and V its `dispersion`. Noise in proportion to the magnitude gives
    α = 1, and constant noise gives α = 0. The interval resamples the values, and keeps the layers
    together.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    measure : How V is measured: "eucl", "residual" or "proj".

    Returns
    -------
    A named tuple of three fields, each of shape (layers,). `exponent` is the least-squares α as an
    Estimate, `theil_sen` is an array of the robust α, and `excluded` counts the outliers that were
    left out.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> fit = lc.magnitudes.scaling(model)
    >>> print(f"{fit.exponent[6]:.2f} by least squares, {fit.theil_sen[6]:.2f} by Theil-Sen")
    -0.03 by least squares, -0.03 by Theil-Sen
    """
    choices = Choices(measure)
    robust = exponents(model, replace(choices, estimator=Estimator.THEIL_SEN))
    kept = points(model, choices)
    excluded = np.sum(np.isnan(kept) & ~np.isnan(dispersion(model, measure)), axis=-1)
    draws, origins = _replicates(model.study, kept), sample(model.study, "values").origins()
    fitted = Estimate.from_percentiles(exponents(model, choices), draws, origins)
    return Scaling(replace(fitted, defect=fitted.defect or _NO_SPREAD), robust, excluded)


def _replicates(study: Design, spread: Array) -> Array:
    """The least-squares α of each layer, in each resample of the values."""
    least = registered(study).analysis.min_points
    return sample(study, "values").replicates(
        lambda weights: fits.weighted_ols(values(study), spread, weights, min_points=least)
    )


def mean_exponent(
    model: Model,
    layers: str = "primary",
    *,
    measure: str = "eucl",
    estimator: str = "ols",
    outliers: bool | None = None,
    without_carrier: int | None = None,
    without_values: Sequence[float] = (),
    normalised: bool = False,
) -> Estimate:
    """Average the exponent α over a window of layers.

    The exponent α is that of the fit V ∝ n^α, where n is a value's magnitude and V the spread of
    its states over the templates.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    layers : The name of a window in the registration's `layers`, or "all" or "last".
    measure : How V is measured: "eucl", "residual", "proj", "on" or "off". `magnitudes.dispersion`
        defines them.
    estimator : How the line is fitted: "ols" for least squares, or "theil-sen" for the median of
        the slopes between every two points.
    outliers : Whether to apply the registration's `analysis.outliers` rule, if it has one. By
        default it applies to the measures that it lists.
    without_carrier : A template to leave out, counted from 1.
    without_values : Magnitudes to leave out.
    normalised : Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    An Estimate of one number. A least-squares α from states has an interval, which resamples the
    values and keeps the layers together. A Theil-Sen α has none, and nor has an α from archived
    results.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.mean_exponent(model, without_values=[1]):.2f}")
    -0.03
    """
    choices = Choices(measure, estimator, outliers, without_carrier, without_values, normalised)
    return mean_under_choices(model, layers, choices)


@memoise
def mean_under_choices(model: Model, layers: str, chosen: Choices) -> Estimate:
    """Compute `mean_exponent`, with its keywords gathered into one `Choices`."""
    if not (window := model.layers(layers)):
        return Estimate.undefined(no_such_layer(model.blocks))
    value = exponents(model, chosen)[window].mean()
    if chosen.estimator != Estimator.OLS:
        return Estimate(value, defect=_NO_INTERVAL)
    try:
        spread = points(model, chosen)[window]
    except MissingEvidence:  # exponents without their points cannot be resampled
        return Estimate(value, defect=_NO_INTERVAL)
    draws = _replicates(model.study, spread).mean(axis=0)
    return Estimate.from_percentiles(value, draws, sample(model.study, "values").origins())
