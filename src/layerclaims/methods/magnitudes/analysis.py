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
    """Spearman's ρ of layer and α, over a window of layers.

    Neighbouring layers are alike, so the interval resamples the values, and the p-value is that of
    `permutation_test` of "depth". Both keep the layers together.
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
    """The model's mean α less its baseline's, with a permutation test of the magnitudes."""
    if not model.baseline.level:
        raise model.baseline.missing()
    choices = Choices(measure, estimator, outliers, without_carrier, without_values, normalised)
    return contrast((model, choices), (model.baseline, choices), layers)


@memoise
@archivable
def covariate_correlation(model: Model, name: str = "frequency") -> Estimate:
    """By layer, Spearman's ρ of V ("eucl") and one of the registered covariates."""
    return correlation.spearman(covariate(model.study, name), dispersion(model))


@memoise
def log_geometry(
    model: Model, centred: bool = False, without_values: Sequence[float] = ()
) -> Estimate:
    """By layer, the centroids' RSA with log n less their RSA with n, perhaps once `centred`."""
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
