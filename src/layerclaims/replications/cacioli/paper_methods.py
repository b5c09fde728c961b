"""The paper's own interval and tests. The calibration shows how far they miss their levels.

A model reads each number n, called a value or a magnitude, in several template sentences. V is the
spread of that number's hidden states over the templates, and α is the exponent in V ∝ n^α at one
layer. A value's centroid is the mean of its states, and the magnitude axis is the first principal
component of the centroids.

The paper's tests over layers take the layers to be independent, which they are not. These tests are
here to reproduce the paper. For a claim of your own, use the functions of the same names in
`magnitudes`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from layerclaims._memo import memoise
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Model
from layerclaims.methods.magnitudes.choices import ExponentChoices
from layerclaims.methods.magnitudes.controls import ContrastSide, axis_sides, baseline_sides
from layerclaims.methods.magnitudes.exponents import (
    ScalingFit,
    exponents,
    mean_under_choices,
    spreads_to_fit,
)
from layerclaims.methods.magnitudes.exponents import scaling as library_scaling
from layerclaims.methods.magnitudes.vectors import registration_of, values
from layerclaims.stats import correlation, resampling
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


def bootstrap_exponents(
    magnitudes: Array, spreads: Array, *, min_points: int, resamples: int, seed: int
) -> Estimate:
    """Fit α to each row of `spreads`, with the paper's plain percentile bootstrap.

    `magnitudes` holds n, of the shape (values,). `spreads` holds V, of the shape (rows, values),
    where a row is usually a layer. The result has the shape (rows,), and is NaN for a row with
    fewer than `min_points` positive spreads.

    Each row resamples only its positive spreads, with a generator that starts at `seed`, as in the
    author's code. Rows that keep the same values therefore meet the same resamples, and are fitted
    together.
    """
    draws = np.full((len(spreads), resamples), np.nan)
    masks, mask_of_row = np.unique(spreads > 0, axis=0, return_inverse=True)
    for mask_number, is_kept in enumerate(masks):
        if is_kept.sum() < min_points:
            continue
        rows = mask_of_row == mask_number
        kept_magnitudes = magnitudes[is_kept]
        kept_spreads = spreads[rows][:, is_kept]
        rng = np.random.default_rng(seed)
        draws_by_block = []
        for weights in resampling.blocks(is_kept.sum(), resamples=resamples, rng=rng):
            alphas = fits.weighted_ols(
                kept_magnitudes, kept_spreads, weights, min_points=min_points
            )
            draws_by_block.append(alphas)
        draws[rows] = np.hstack(draws_by_block)
    return Estimate.from_percentiles(fits.ols(magnitudes, spreads, min_points=min_points), draws)


@memoise
def scaling(model: Model, measure: str = "eucl") -> ScalingFit:
    """Fit V ∝ n^α at each layer, with the paper's own interval.

    That interval is the plain percentile bootstrap of the points that a layer keeps, and `coverage`
    shows how far it falls short of 95%. For a claim of your own, use `magnitudes.scaling`.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    measure
        How V is measured: "eucl", "residual" or "proj".

    Returns
    -------
    ScalingFit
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
    fit = library_scaling(model, measure)
    if model.level is Level.ARCHIVED_RESULTS:
        return fit  # The archive's intervals are already the paper's.
    analysis = registration_of(model.study).analysis
    bootstrapped = bootstrap_exponents(
        values(model.study),
        spreads_to_fit(model, ExponentChoices(measure)),
        min_points=analysis.min_points,
        resamples=analysis.resamples,
        seed=analysis.seed,
    )
    with_paper_interval = replace(fit.exponent, low=bootstrapped.low, high=bootstrapped.high)
    return fit._replace(exponent=with_paper_interval)


def signed_rank_p(differences: Array) -> Array:
    """Compute Wilcoxon's two-sided p for nonzero paired differences, of shape (..., pairs)."""
    # Naming the method keeps ties from starting SciPy's slow permutation test.
    pair_count = differences.shape[-1]
    method: Any = "exact" if pair_count <= 50 else "asymptotic"  # SciPy's stubs lack the second.
    return floats(scipy.stats.wilcoxon(differences, axis=-1, method=method).pvalue)


def wilcoxon(differences: Array) -> Estimate:
    """Average paired differences, of shape (pairs,), and test them by Wilcoxon's signed ranks.

    The test is two-sided, and drops the differences that are zero.
    """
    mean = np.mean(differences)
    nonzero = differences[differences != 0]
    if np.isnan(differences).any() or not nonzero.size:
        return Estimate(mean, pvalue=np.nan)
    pvalue_if_all_signs_agree = 2.0 ** (1 - nonzero.size)
    return Estimate(mean, pvalue=signed_rank_p(nonzero), smallest_pvalue=pvalue_if_all_signs_agree)


def depth_correlation(model: Model, layers: str = "primary") -> Estimate:
    """Compute Spearman's ρ between a layer's number and its exponent α, with the paper's t test.

    The paper's test takes the layers to be independent, which they are not, so it finds too many
    effects. For a claim of your own, use the function of this name in `magnitudes`.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
    Estimate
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
    return correlation.spearman(floats(window), exponents(model, ExponentChoices())[window])


def _wilcoxon_contrast(first: ContrastSide, second: ContrastSide) -> Estimate:
    """Subtract the second side's mean α from the first's, and test it by pairing their layers."""
    first_alphas = exponents(first.model, first.choices)[first.model.layers("primary")]
    second_alphas = exponents(second.model, second.choices)[second.model.layers("primary")]
    first_mean = mean_under_choices(first.model, "primary", first.choices)
    second_mean = mean_under_choices(second.model, "primary", second.choices)
    return resampling.with_test(first_mean - second_mean, wilcoxon(first_alphas - second_alphas))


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
    model
        A model of a study of values in templates, such as a test's `model` argument.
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
    choices = ExponentChoices(
        estimator=estimator,
        outliers=outliers,
        without_carrier=without_carrier,
        without_values=without_values,
        normalised=normalised,
    )
    return _wilcoxon_contrast(*axis_sides(model, choices))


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

    The baseline is the model that the registration names as this one's `baseline`, such as the base
    model of an instruction-tuned one. The means and the test are over the window "primary".

    The paper's test takes the layers to be independent, which they are not, so it finds too many
    effects. For a claim of your own, use the function of this name in `magnitudes`.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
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
    choices = ExponentChoices(
        measure, estimator, outliers, without_carrier, without_values, normalised
    )
    return _wilcoxon_contrast(*baseline_sides(model, choices))
