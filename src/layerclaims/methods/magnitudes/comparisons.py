"""Compare the exponents across depths and models, and the states with a covariate and log n."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.claims.study.archives import archivable
from layerclaims.errors import Defect, MissingEvidence
from layerclaims.methods.magnitudes.choices import ExponentChoices
from layerclaims.methods.magnitudes.controls import (
    ContrastSide,
    baseline_sides,
    contrast_test,
    permutation_test,
)
from layerclaims.methods.magnitudes.exponents import dispersion, mean_under_choices, scaling
from layerclaims.methods.magnitudes.vectors import covariate, map_layers, values
from layerclaims.stats import correlation, resampling
from layerclaims.stats import dispersion as measures
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


def _with_pvalue(estimate: Estimate, run_test: Callable[[], Estimate]) -> Estimate:
    """Give an estimate the p-value of a permutation test, or the reason why it cannot be run."""
    try:
        return resampling.with_test(estimate, run_test())
    except MissingEvidence as missing:  # An author's archive has no spreads to permute.
        defect = Defect("its test needs the model's states", str(missing).rstrip("."))
        return replace(estimate, pvalue=np.nan, defect=defect)


def depth_correlation(model: Model, layers: str = "primary") -> Estimate:
    """Compute Spearman's ρ between a layer's number and its exponent α, over a window.

    Neighbouring layers are alike, so they are not treated as independent observations. The interval
    resamples the values, and the p-value is that of `permutation_test(model, "depth")`. Both keep
    the layers together. V is measured as "eucl".

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
    Estimate
        An Estimate of one number.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.depth_correlation(model):.2f}")
    -0.31
    """
    window = model.layers(layers)

    def correlate_with_depth(alphas: Array) -> Array:
        return floats(correlation.spearman(floats(window), alphas[window].T).value)

    rho = scaling(model).exponent.derive(correlate_with_depth)
    # Resampling adds noise that pulls ρ towards zero, so the interval could miss ρ itself.
    rho = rho.reaching(rho.value)
    return _with_pvalue(rho, lambda: permutation_test(model, "depth", layers))


def contrast(first: ContrastSide, second: ContrastSide, layers: str) -> Estimate:
    """Subtract the second side's mean α from the first's, and test that by permutation."""
    first_mean = mean_under_choices(first.model, layers, first.choices)
    second_mean = mean_under_choices(second.model, layers, second.choices)
    return _with_pvalue(first_mean - second_mean, lambda: contrast_test(first, second, layers))


def baseline_contrast(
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
    """Subtract the mean exponent α of a model's baseline from the model's own.

    The registration names the `baseline`, such as the model before instruction tuning. The options
    apply to both models.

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
        An Estimate of one number. For least squares, its interval resamples the values. Its
        two-sided p-value comes from shuffling the magnitudes.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> print(f"{lc.magnitudes.baseline_contrast(model):.3f}")
    -0.008
    """
    choices = ExponentChoices(
        measure, estimator, outliers, without_carrier, without_values, normalised
    )
    return contrast(*baseline_sides(model, choices), layers)


@memoise
@archivable
def covariate_correlation(model: Model, name: str = "frequency") -> Estimate:
    """Compute Spearman's ρ between the values' spread V and a covariate, at each layer.

    V is measured as "eucl", and no outlier is excluded.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    name
        A key of the registration's `analysis.covariates`, which has one number for each value.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,).

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.covariate_correlation(model, 'frequency')[6]:.2f}")
    0.90
    """
    return correlation.spearman(covariate(model.study, name), dispersion(model))


@memoise
def log_geometry(
    model: Model, centred: bool = False, without_values: Sequence[float] = ()
) -> Estimate:
    """Measure whether the distances between values follow log n better than they follow n.

    At each layer, the cosine distances between the values' centroids are correlated, by Spearman's
    ρ, with the differences in log n and with the differences in n. With over 1,000 values, a sample
    of 500,000 pairs is used.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    centred
        Whether to subtract the centroids' mean before taking cosines.
    without_values
        Magnitudes to leave out.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,), with no interval: the first ρ minus the second. A positive
        value favours the logarithm.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.log_geometry(model)[6]:.2f}")
    0.40
    """
    is_kept = ~np.isin(values(model.study), without_values)
    magnitudes = values(model.study)[is_kept]
    pair_count = len(magnitudes) * (len(magnitudes) - 1) // 2
    layers_per_batch = max(1, correlation.MAX_PAIRS // max(pair_count, 1))

    def advantage_of_log(vectors: Array) -> Array:
        centroids = measures.centroids(vectors)[:, is_kept]  # (layers, values, rank)
        if centred:
            centroids = centroids - centroids.mean(axis=1, keepdims=True)
        advantages = []
        for start in range(0, len(centroids), layers_per_batch):
            batch = centroids[start : start + layers_per_batch]
            rho_with_log = correlation.rsa(batch, np.log(magnitudes))
            rho_with_linear = correlation.rsa(batch, magnitudes)
            advantages.append(rho_with_log - rho_with_linear)
        return np.hstack(advantages)

    note = ""
    if pair_count >= correlation.MAX_PAIRS:
        note = f"from a sample of {correlation.MAX_PAIRS:,} pairs of values"
    return Estimate(map_layers(model, advantage_of_log), note=note)
