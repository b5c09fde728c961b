"""The spread V of each value's states, and the exponent α of the fit V ∝ n^α.

Each value, of magnitude n, is written into several templates, which some keywords call carriers.
`dispersion` measures V, `spreads_to_fit` leaves out what the analysis excludes, and `exponents`
fits α at each layer. `scaling` and `mean_exponent` add intervals. The fits themselves are in
`stats.scaling`, and `choices.Estimator` says what a new one needs.

Some models have no states here, but only the results that an author archived. For such a model, a
function marked `archivable` does not run, and its answer is read from the archive.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model, StudyDesign
from layerclaims.claims.study.archives import archivable
from layerclaims.errors import Defect, MissingEvidence, one_of
from layerclaims.methods.magnitudes.choices import Estimator, ExponentChoices, SpreadMeasure
from layerclaims.methods.magnitudes.vectors import map_layers, registration_of, sample, values
from layerclaims.models.layers import no_such_layer
from layerclaims.stats import dispersion as measures
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate

# A Defect says why an estimate or its interval is missing, and what the user can do about it.
_NO_SPREAD = Defect(
    "fewer values than analysis.min_points vary over the templates at this layer",
    "Leave out the layer, or add values. In some models, layer 0 does not vary at all",
)
_NO_INTERVAL = Defect(
    "only a least-squares exponent from states has an interval",
    "Judge the value alone, with interval = false",
)


class ScalingFit(NamedTuple):
    """The fit of V ∝ n^α at each layer. Every field has the shape (layers,).

    Attributes
    ----------
    exponent : The least-squares α, with its interval.
    theil_sen : The α of the Theil-Sen estimator, which is robust to outliers.
    excluded : The number of values that the outlier rule left out.
    """

    exponent: Estimate
    theil_sen: Array
    excluded: Array


@memoise
def _variances_by_axis(model: Model, without_carrier: int | None) -> measures.AxisSpreads:
    """Compute the variance on the magnitude axis and off it, each of shape (layers, values)."""

    def on_and_off(vectors: Array) -> Array:
        return np.stack(measures.axes(vectors), axis=1)

    variances = map_layers(model, on_and_off, without_carrier=without_carrier)
    return measures.AxisSpreads(on=variances[:, 0], off=variances[:, 1])


@memoise
def _centroid_norms(model: Model, without_carrier: int | None) -> Array:
    """Compute the norm of each value's centroid, of shape (layers, values)."""

    def norms(vectors: Array) -> Array:
        return floats(np.linalg.norm(measures.centroids(vectors), axis=-1))

    # A norm compares no two values, so it works even where each value has a basis of its own.
    return map_layers(model, norms, across_values=False, without_carrier=without_carrier)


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
    model
        A model of a study of values in templates, such as a test's `model` argument.
    measure
        One of the five measures above.
    without_carrier
        A template to leave out, counted from 1.

    Returns
    -------
    ndarray
        An array of shape (layers, values). No outlier is excluded.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.magnitudes.dispersion(model, "residual").shape
    (13, 26)
    """
    match one_of(SpreadMeasure, measure, "measure"):
        case SpreadMeasure.EUCL:
            return map_layers(
                model, measures.euclidean, across_values=False, without_carrier=without_carrier
            )
        case SpreadMeasure.RESIDUAL:
            return map_layers(model, measures.residual, without_carrier=without_carrier)
        case SpreadMeasure.PROJ:
            return floats(np.sqrt(_variances_by_axis(model, without_carrier).on))
        case SpreadMeasure.ON:
            return _variances_by_axis(model, without_carrier).on
        case SpreadMeasure.OFF:
            return _variances_by_axis(model, without_carrier).off


def spreads_to_fit(model: Model, choices: ExponentChoices) -> Array:
    """Compute the V that goes into a fit, of shape (layers, values).

    It is NaN for the magnitudes in `choices.without_values`. Where the registration's outlier rule
    applies, so is any V that is over the rule's `factor` times its layer's median.
    """
    spreads = dispersion(model, choices.measure, choices.without_carrier)
    if choices.normalised:
        spreads = ratio(spreads, _centroid_norms(model, choices.without_carrier))
    is_left_out = np.isin(values(model.study), choices.without_values)
    spreads = np.where(is_left_out, np.nan, spreads)

    rule = registration_of(model.study).analysis.outliers
    if rule is None:
        return spreads
    excludes_outliers = choices.outliers
    if excludes_outliers is None:
        excludes_outliers = choices.measure in rule.parts  # The rule's parts name measures.
    if excludes_outliers:
        spreads[fits.outliers(spreads, factor=rule.factor)] = np.nan
    return spreads


@memoise
@archivable
def exponents(model: Model, choices: ExponentChoices) -> Array:
    """Fit α under these choices, with no interval. The result has the shape (layers,).

    `choices` holds the keywords of `mean_exponent`: how V is measured, how the line is fitted, and
    what is left out.
    """
    fit = fits.ols if choices.estimator == Estimator.OLS else fits.theil_sen
    min_points = registration_of(model.study).analysis.min_points
    return fit(values(model.study), spreads_to_fit(model, choices), min_points=min_points)


@memoise
@archivable
def scaling(model: Model, measure: str = "eucl") -> ScalingFit:
    """Fit V ∝ n^α at each layer, in the way that the study registered.

    Here n is a value's magnitude and V its `dispersion`. Noise in proportion to the magnitude gives
    α = 1, and constant noise gives α = 0. The interval resamples the values, and keeps the layers
    together.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    measure
        How V is measured: "eucl", "residual" or "proj".

    Returns
    -------
    ScalingFit
        A named tuple of three fields, each of shape (layers,). `exponent` is the least-squares α as
        an Estimate, `theil_sen` is an array of the robust α, and `excluded` counts the outliers
        that were left out.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> fit = lc.magnitudes.scaling(model)
    >>> print(f"{fit.exponent[6]:.2f} by least squares, {fit.theil_sen[6]:.2f} by Theil-Sen")
    -0.03 by least squares, -0.03 by Theil-Sen
    """
    choices = ExponentChoices(measure)
    spreads = spreads_to_fit(model, choices)
    is_outlier = np.isnan(spreads) & ~np.isnan(dispersion(model, measure))
    alphas = exponents(model, choices)
    resampled_alphas = _resampled_exponents(model.study, spreads)
    # The origins record what was resampled. They widen the interval if there are few values, and
    # let a difference of two estimates pair their resamples.
    origins = sample(model.study, "values").origins()
    exponent = Estimate.from_percentiles(alphas, resampled_alphas, origins)
    return ScalingFit(
        # A defect is reported only at the layers where the estimate is NaN.
        exponent=replace(exponent, defect=exponent.defect or _NO_SPREAD),
        theil_sen=exponents(model, replace(choices, estimator=Estimator.THEIL_SEN)),
        excluded=np.sum(is_outlier, axis=-1),
    )


def _resampled_exponents(study: StudyDesign, spreads: Array) -> Array:
    """Fit α by least squares in each resample of the values.

    `spreads` has the shape (layers, values), and the result has (layers, resamples).
    """
    min_points = registration_of(study).analysis.min_points

    def fit(weights: Array) -> Array:
        """Fit α for each row of `weights`, which counts how often a resample draws each value."""
        return fits.weighted_ols(values(study), spreads, weights, min_points=min_points)

    return sample(study, "values").replicates(fit)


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
    model
        A model of a study of values in templates, such as a test's `model` argument.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".
    measure
        How V is measured: "eucl", "residual", "proj", "on" or "off". `magnitudes.dispersion`
        defines them.
    estimator
        How the line is fitted: "ols" for least squares, or "theil-sen" for the median of the slopes
        between every two points.
    outliers
        Whether to apply the registration's `analysis.outliers` rule, if it has one. By default it
        applies to the measures that it lists.
    without_carrier
        A template to leave out, counted from 1.
    without_values
        Magnitudes to leave out.
    normalised
        Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    Estimate
        An Estimate of one number. A least-squares α from states has an interval, which resamples
        the values and keeps the layers together. A Theil-Sen α has none, and nor has an α from
        archived results.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.mean_exponent(model, without_values=[1]):.2f}")
    -0.03
    """
    choices = ExponentChoices(
        measure, estimator, outliers, without_carrier, without_values, normalised
    )
    return mean_under_choices(model, layers, choices)


@memoise
def mean_under_choices(model: Model, layers: str, choices: ExponentChoices) -> Estimate:
    """Compute `mean_exponent`, with its keywords gathered into one object.

    `layers` is the name of a window in the registration, or "all" or "last".
    """
    window = model.layers(layers)
    if not window:
        return Estimate.undefined(no_such_layer(model.blocks))
    mean = exponents(model, choices)[window].mean()
    if choices.estimator != Estimator.OLS:
        return Estimate(mean, defect=_NO_INTERVAL)
    try:
        spreads = spreads_to_fit(model, choices)[window]
    except MissingEvidence:  # An author's archive has exponents, but no spreads to resample.
        return Estimate(mean, defect=_NO_INTERVAL)
    resampled_means = _resampled_exponents(model.study, spreads).mean(axis=0)
    origins = sample(model.study, "values").origins()
    return Estimate.from_percentiles(mean, resampled_means, origins)
