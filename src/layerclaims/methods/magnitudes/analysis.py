"""How the exponents and the states vary with depth, model and covariate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.claims.study.archives import archivable
from layerclaims.errors import Defect, MissingEvidence
from layerclaims.methods.magnitudes.choices import Choices
from layerclaims.methods.magnitudes.controls import Side, contrast_test, permutation_test
from layerclaims.methods.magnitudes.exponents import dispersion, mean_under_choices, scaling
from layerclaims.methods.magnitudes.vectors import by_layer, covariate, values
from layerclaims.stats import correlation, resampling
from layerclaims.stats import dispersion as measures
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


def _tested(found: Estimate, test: Callable[[], Estimate]) -> Estimate:
    try:
        return resampling.with_test(found, test())
    except MissingEvidence as missing:  # another author's exponents cannot be permuted
        defect = Defect("its test needs the model's states", str(missing).rstrip("."))
        return replace(found, pvalue=np.nan, defect=defect)


def depth_correlation(model: Model, layers: str = "primary") -> Estimate:
    """Compute Spearman's ρ between a layer's number and its exponent α, over a window.

    Neighbouring layers are alike, so they are not treated as independent observations. The interval
    resamples the values, and the p-value is that of `permutation_test(model, "depth")`. Both keep
    the layers together. V is measured as "eucl".

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    layers : The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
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

    def with_depth(alphas: Array) -> Array:
        return floats(correlation.spearman(floats(window), alphas[window].T).value)

    found = scaling(model).exponent.derive(with_depth)
    return _tested(found.reaching(found.value), lambda: permutation_test(model, "depth", layers))


def contrast(first: Side, second: Side, layers: str) -> Estimate:
    """Subtract the mean α of one side from that of another, and test it by permutation."""
    left, right = (mean_under_choices(model, layers, choices) for model, choices in (first, second))
    return _tested(left - right, lambda: contrast_test(first, second, layers))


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
    An Estimate of one number. For least squares, its interval resamples the values. Its two-sided
    p-value comes from shuffling the magnitudes.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> print(f"{lc.magnitudes.baseline_contrast(model):.3f}")
    -0.008
    """
    if not model.baseline.level:
        raise model.baseline.missing()
    choices = Choices(measure, estimator, outliers, without_carrier, without_values, normalised)
    return contrast((model, choices), (model.baseline, choices), layers)


@memoise
@archivable
def covariate_correlation(model: Model, name: str = "frequency") -> Estimate:
    """Compute Spearman's ρ between the values' spread V and a covariate, at each layer.

    V is measured as "eucl", and no outlier is excluded.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    name : A key of the registration's `analysis.covariates`, which has one number for each value.

    Returns
    -------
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
    model : A model of a study of values in templates, such as a test's `model` argument.
    centred : Whether to subtract the centroids' mean before taking cosines.
    without_values : Magnitudes to leave out.

    Returns
    -------
    An Estimate of shape (layers,), with no interval: the first ρ minus the second. A positive value
    favours the logarithm.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.magnitudes.log_geometry(model)[6]:.2f}")
    0.40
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
