"""Checks on the paper's findings: other specifications, permutations, confounds and carriers."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from layerclaims._memo import memoise
from layerclaims.registration.levels import Level
from layerclaims.stats import correlation, resampling
from layerclaims.stats import dispersion as measures
from layerclaims.stats import scaling as fits
from layerclaims.stats.estimate import Array, Estimate, floats, ratio
from layerclaims.studies.magnitudes import archive, reduction
from layerclaims.studies.magnitudes.analysis import covariate
from layerclaims.studies.magnitudes.exponents import (
    ESTIMATORS,
    MEASURES,
    Choices,
    dispersion,
    exponents,
    points,
)
from layerclaims.studies.magnitudes.reduction import states, values
from layerclaims.study import Model, Study


class Specification(NamedTuple):
    choices: Choices
    layers: str
    exponent: float


@memoise
def specifications(
    model: Model, windows: Sequence[str], without_values: Sequence[float]
) -> list[Specification]:
    """Mean α under every combination of choices that the model's evidence allows."""
    grid: list[Sequence[Any]] = [MEASURES, list(ESTIMATORS)]
    if not archive.in_use(model):
        carriers = range(1, reduction.shape(model.study)[1] + 1)
        grid += [(False, True), (None, *carriers), ((), without_values), (False, True)]
    spans = {name: model.layers(name) for name in windows}
    return [
        Specification(choices, name, float(alphas[span].mean()))
        for choices in itertools.starmap(Choices, itertools.product(*grid))
        for alphas in [exponents(model, choices)]
        for name, span in spans.items()
        if span
    ]


def largest_exponent(
    model: Model, windows: Sequence[str], without_values: Sequence[float]
) -> Estimate:
    found = floats([each.exponent for each in specifications(model, windows, without_values)])
    defined = found[~np.isnan(found)]
    note = f"the largest of {len(defined):,} defined specifications"
    return Estimate(defined.max() if defined.size else np.nan, note=note)


@memoise
def _orders(study: Study) -> Array:
    resamples = study.registration.analysis.resamples
    return resampling.permutations(len(values(study)), resamples=resamples, rng=study.rng())


def _permuted(model: Model, measure: str, layers: str) -> Array:
    """α at each layer of a window, under each order of the magnitudes."""
    spread = points(model, Choices(measure))[model.layers(layers)]
    least = model.study.registration.analysis.min_points
    return fits.permuted_ols(values(model.study), spread, _orders(model.study), min_points=least)


def depth_trend(alphas: Array) -> Array:
    """The least-squares change in α for each layer of depth; layers lie on the second-last axis."""
    depth = np.arange(alphas.shape[-2]) - (alphas.shape[-2] - 1) / 2
    return ratio(depth @ alphas, depth @ depth)


def permutation_test(model: Model, of: str, layers: str = "primary") -> Estimate:
    """Test a statistic by permuting the magnitudes, the same way in every layer.

    `of` is a measure, for its mean α; "axis" or "baseline", for those contrasts; or "depth".
    """
    if of == "depth":
        return resampling.permutation_test(depth_trend(_permuted(model, "eucl", layers)))
    if of == "axis":
        alphas = _permuted(model, "on", layers) - _permuted(model, "off", layers)
    elif of == "baseline":
        alphas = _permuted(model, "eucl", layers) - _permuted(model.baseline, "eucl", layers)
    else:
        alphas = _permuted(model, of, layers)
    return resampling.permutation_test(alphas.mean(axis=0))


def _confound(model: Model, name: str) -> Array:
    if name == "tokens":
        return floats(
            model.array("tokens", f"Run `{model.remedy(Level.EXTRACTION)}`.").mean(axis=1)
        )
    digits = [sum(map(str.isdigit, word)) for word in reduction.registered(model.study).written]
    return {"magnitude": values(model.study), "digits": floats(digits)}[name]


def permuted_partial(x: Array, spread: Array, fixed: Array, orders: Array) -> Array:
    """The mean over layers of the partial ρ, with what is left of `x` in each order."""
    x, spread = (correlation.rank_residuals(each, fixed) for each in (x, spread))
    return floats(correlation.permuted_pearson(x, spread, orders).mean(axis=-2))


def partial_correlation(
    model: Model, given: Sequence[str], name: str = "frequency", layers: str = "primary"
) -> Estimate:
    """The mean over layers of ρ between a covariate and V, with confounds held fixed.

    The interval is Fisher's for a single layer, which is wider than the mean's own.
    """
    spread = dispersion(model)[model.layers(layers)]
    fixed = np.stack([_confound(model, each) for each in given])
    rhos = permuted_partial(covariate(model.study, name), spread, fixed, _orders(model.study))
    interval = correlation.fisher(rhos[0], spread.shape[-1] - len(fixed))
    constant = [each for each, row in zip(given, fixed, strict=True) if np.ptp(row) == 0]
    note = f"{', '.join(constant)}: the same for every value, so no confound" if constant else ""
    return replace(resampling.with_test(interval, resampling.permutation_test(rhos)), note=note)


def sign_test(signs: Array) -> Array:
    """The two-sided binomial p of so many negative values among the last axis's."""
    negative, n = np.sum(signs < 0, axis=-1), signs.shape[-1]
    return floats(np.minimum(2 * stats.binom.cdf(np.minimum(negative, n - negative), n, 0.5), 1))


def carrier_exponents(
    n: Array, vectors: Array, weights: Array, *, min_points: int, normalised: bool = False
) -> Array:
    """α of "eucl" under each row of carrier weights, for vectors (..., values, carriers, width)."""
    spread = measures.resampled_euclidean(vectors, weights)
    if normalised:
        shares = weights / weights.sum(axis=-1, keepdims=True)
        spread = ratio(spread, np.linalg.norm(shares @ vectors, axis=-1))
    return fits.ols(n, spread.mT, min_points=min_points)


@memoise
def over_carriers(
    model: Model, layers: str, without_values: Sequence[float] = (), normalised: bool = False
) -> Estimate:
    """α of "eucl" by layer, with an interval that resamples the carriers; NaN outside `layers`.

    No point is excluded as an outlier.
    """
    study, analysis = model.study, model.study.registration.analysis
    kept = ~np.isin(values(study), without_values)
    vectors = states(model, across_values=False)[:, kept]
    varies = np.any(dispersion(model) > 0, axis=-1)

    def statistic(weights: Array) -> Array:
        found = np.full((len(vectors), len(weights)), np.nan)
        for layer in (each for each in model.layers(layers) if varies[each]):
            found[layer] = carrier_exponents(
                values(study)[kept],
                vectors[layer],
                weights,
                min_points=analysis.min_points,
                normalised=normalised,
            )
        return found

    return resampling.bootstrap(
        statistic, vectors.shape[2], resamples=analysis.resamples, rng=study.rng()
    )


def mean_over_carriers(model: Model, layers: str = "primary", **choices: Any) -> Estimate:
    by_layer = over_carriers(model, layers, **choices)
    return by_layer.derive(lambda alphas: alphas[model.layers(layers)].mean(axis=0))
