"""The magnitude axis: the first principal component of the values' centroids."""

from collections.abc import Sequence

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.methods.magnitudes.choices import ExponentChoices, SpreadMeasure
from layerclaims.methods.magnitudes.comparisons import contrast
from layerclaims.methods.magnitudes.controls import axis_sides
from layerclaims.methods.magnitudes.exponents import exponents
from layerclaims.methods.magnitudes.vectors import map_layers, values
from layerclaims.stats import correlation
from layerclaims.stats import dispersion as measures
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


def axis_exponents(model: Model) -> tuple[Array, Array]:
    """Fit the exponent α to the variance on the magnitude axis, and to the variance off it.

    The magnitude axis is the first principal component of the values' centroids, and α is the
    exponent of the fit variance ∝ n^α, where n is a value's magnitude.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.

    Returns
    -------
    tuple[ndarray, ndarray]
        Two arrays of shape (layers,): α on the axis, and α off it.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> on_axis, off_axis = lc.magnitudes.axis_exponents(model)
    >>> print(f"{on_axis[6]:.2f} on the axis, {off_axis[6]:.2f} off it")
    0.13 on the axis, -0.06 off it
    """
    on_axis = exponents(model, ExponentChoices(SpreadMeasure.ON))
    off_axis = exponents(model, ExponentChoices(SpreadMeasure.OFF))
    return on_axis, off_axis


def axis_contrast(
    model: Model,
    layers: str = "primary",
    *,
    estimator: str = "ols",
    outliers: bool | None = None,
    without_carrier: int | None = None,
    without_values: Sequence[float] = (),
    normalised: bool = False,
) -> Estimate:
    """Subtract the mean exponent α off the magnitude axis from the mean α on it.

    The magnitude axis is the first principal component of the values' centroids, and α is the
    exponent of the fit variance ∝ n^α, where n is a value's magnitude.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".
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
        An Estimate of one number. For least squares, its interval resamples the values. Its
        two-sided p-value comes from shuffling the magnitudes.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.axis_contrast(model):.2f}")
    0.12
    """
    choices = ExponentChoices(
        estimator=estimator,
        outliers=outliers,
        without_carrier=without_carrier,
        without_values=without_values,
        normalised=normalised,
    )
    return contrast(*axis_sides(model, choices), layers)


@memoise
def axis_tracking(model: Model) -> Estimate:
    """Measure how well the magnitude axis puts the values in order, at each layer.

    The axis is the first principal component of the values' centroids. Its sign is arbitrary, so
    the result is the absolute value of Spearman's ρ between a value's magnitude and its centroid's
    place on the axis.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,), with Fisher's interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.axis_tracking(model)[6]:.2f}")
    0.99
    """

    def positions_on_axis(vectors: Array) -> Array:
        centroids = measures.centroids(vectors)  # (layers, values, rank)
        axis = measures.magnitude_axis(vectors)  # (layers, rank)
        return floats(np.einsum("lvr,lr->lv", centroids, axis))

    magnitudes = values(model.study)
    rho = correlation.spearman(magnitudes, map_layers(model, positions_on_axis)).value
    return correlation.fisher(np.abs(rho), len(magnitudes), ranked=True)
