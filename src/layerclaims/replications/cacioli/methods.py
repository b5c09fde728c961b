"""The paper's own interval and tests. The calibration shows how far they miss their levels.

Its tests over layers take them to be independent, which they are not. They are here to reproduce
the paper. For a claim of your own, use the functions of the same names in `magnitudes`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from layerclaims._memo import memoise
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Model
from layerclaims.methods.magnitudes.choices import Choices, Measure
from layerclaims.methods.magnitudes.controls import Side
from layerclaims.methods.magnitudes.exponents import Scaling, exponents, mean_under_choices, points
from layerclaims.methods.magnitudes.exponents import scaling as plain_scaling
from layerclaims.methods.magnitudes.vectors import registered, values
from layerclaims.stats import correlation, resampling
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


def exponent(n: Array, spread: Array, *, min_points: int, resamples: int, seed: int) -> Estimate:
    """Each row's α, with the plain percentile bootstrap of the points that it keeps.

    Each row has a generator started at `seed`, so its interval does not depend on the others.
    """
    draws = np.full((len(spread), resamples), np.nan)
    patterns, pattern_of = np.unique(spread > 0, axis=0, return_inverse=True)
    for index, kept in enumerate(patterns):
        if kept.sum() >= min_points:
            rows, rng = pattern_of == index, np.random.default_rng(seed)
            blocks = resampling.blocks(kept.sum(), resamples=resamples, rng=rng)
            own = n[kept], spread[rows][:, kept]
            draws[rows] = np.hstack(
                [fits.weighted_ols(*own, w, min_points=min_points) for w in blocks]
            )
    return Estimate.from_percentiles(fits.ols(n, spread, min_points=min_points), draws)


@memoise
def scaling(model: Model, measure: str = "eucl") -> Scaling:
    """Fit V ∝ n^α at each layer, with the paper's own interval.

    That interval is the plain percentile bootstrap of the points that a layer keeps, and `coverage`
    shows how far it falls short of 95%. For a claim of your own, use `magnitudes.scaling`.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    measure : How V is measured: "eucl", "residual" or "proj".

    Returns
    -------
    A named tuple of the Estimate `exponent`, the array `theil_sen` and the count of outliers
    `excluded`, each of shape (layers,).

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> exponent = cacioli.scaling(model).exponent[6]
    >>> print(f"{exponent:.2f}, from {exponent.low:.2f} to {exponent.high:.2f}")
    -0.03, from -0.03 to -0.02
    """
    found = plain_scaling(model, measure)
    if model.level is Level.ARCHIVED_RESULTS:
        return found
    options = registered(model.study).analysis.model_dump(
        include={"min_points", "resamples", "seed"}
    )
    theirs = exponent(values(model.study), points(model, Choices(measure)), **options)
    return found._replace(exponent=replace(found.exponent, low=theirs.low, high=theirs.high))


def signed_rank_p(differences: Array) -> Array:
    """Wilcoxon's two-sided p for each row of paired differences, none of them zero."""
    # Naming the method keeps ties from starting SciPy's slow permutation test.
    method: Any = "exact" if differences.shape[-1] <= 50 else "asymptotic"
    return floats(scipy.stats.wilcoxon(differences, axis=-1, method=method).pvalue)


def wilcoxon(differences: Array) -> Estimate:
    """The mean of paired differences, with Wilcoxon's two-sided test. Zeros are dropped."""
    nonzero = differences[differences != 0]
    if np.isnan(differences).any() or not nonzero.size:
        return Estimate(np.mean(differences), pvalue=np.nan)
    pvalue = signed_rank_p(nonzero)
    return Estimate(np.mean(differences), pvalue=pvalue, smallest_pvalue=2.0 ** (1 - nonzero.size))


def depth_correlation(model: Model, layers: str = "primary") -> Estimate:
    """Compute Spearman's ρ between a layer's number and its exponent α, with the paper's t test.

    The paper's test takes the layers to be independent, which they are not, so it finds too many
    effects. For a claim of your own, use the function of this name in `magnitudes`.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    layers : The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
    An Estimate of one number, with a two-sided p-value.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.depth_correlation(model):.2f}")
    -0.31
    """
    window = model.layers(layers)
    return correlation.spearman(floats(window), exponents(model, Choices())[window])


def _contrast(*sides: Side) -> Estimate:
    first, second = (exponents(model, choices)[model.layers("primary")] for model, choices in sides)
    left, right = (mean_under_choices(model, "primary", choices) for model, choices in sides)
    return resampling.with_test(left - right, wilcoxon(first - second))


def axis_contrast(
    model: Model,
    *,
    estimator: str = "ols",
    outliers: bool | None = None,
    without_carrier: int | None = None,
    without_values: Sequence[float] = (),
    normalised: bool = False,
) -> Estimate:
    """Subtract the mean α off the magnitude axis from that on it, with Wilcoxon's test.

    The means and the test are over the window "primary".

    The paper's test takes the layers to be independent, which they are not, so it finds too many
    effects. For a claim of your own, use the function of this name in `magnitudes`.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    estimator : How the line is fitted: "ols" for least squares, or "theil-sen" for the median of
        the slopes between every two points.
    outliers : Whether to apply the registration's `analysis.outliers` rule, if it has one. By
        default it applies to the measures that it lists.
    without_carrier : A template to leave out, counted from 1.
    without_values : Magnitudes to leave out.
    normalised : Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    An Estimate of one number, with a two-sided p-value.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> contrast = cacioli.axis_contrast(model)
    >>> print(f"{contrast:.2f}, p = {contrast.pvalue:.2f}")
    0.12, p = 0.03
    """
    on_axis = Choices(Measure.ON, estimator, outliers, without_carrier, without_values, normalised)
    off_axis = replace(on_axis, measure=Measure.OFF)
    return _contrast((model, on_axis), (model, off_axis))


def baseline_contrast(
    model: Model,
    *,
    measure: str = "eucl",
    estimator: str = "ols",
    outliers: bool | None = None,
    without_carrier: int | None = None,
    without_values: Sequence[float] = (),
    normalised: bool = False,
) -> Estimate:
    """Subtract the mean α of a model's baseline from the model's own, with Wilcoxon's test.

    The means and the test are over the window "primary".

    The paper's test takes the layers to be independent, which they are not, so it finds too many
    effects. For a claim of your own, use the function of this name in `magnitudes`.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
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
    An Estimate of one number, with a two-sided p-value.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.baseline_contrast(model):.3f}")
    -0.008
    """
    if not model.baseline.level:
        raise model.baseline.missing()
    choices = Choices(measure, estimator, outliers, without_carrier, without_values, normalised)
    return _contrast((model, choices), (model.baseline, choices))
