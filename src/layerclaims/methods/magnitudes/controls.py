"""The general controls, applied to the exponents: other specifications, and permutations."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.magnitudes.choices import DISTANCES, Choices, Estimator, Measure
from layerclaims.methods.magnitudes.exponents import exponents, points
from layerclaims.methods.magnitudes.vectors import registered, values
from layerclaims.stats import controls
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from pandas import DataFrame

Side = tuple[Model, Choices]  # of a contrast


def specification_curve(
    model: Model, windows: Sequence[str], without_values: Sequence[float] = ()
) -> "DataFrame":
    """Mean α under every combination of choices that the model's evidence allows.

    The choices are those of `mean_exponent`, and `layers`, which takes each of `windows`. It gives
    one row for each combination, with a column for each choice and the column "value".
    """

    def mean_alpha(layers: str, **choices: Any) -> float:
        return float(exponents(model, Choices(**choices))[spans[layers]].mean())

    spans = {name: span for name in windows if (span := model.layers(name))}
    carriers = range(1, len(registered(model.study).stimuli.templates) + 1)
    choices: dict[str, Sequence[Any]] = {
        "measure": DISTANCES,
        "estimator": list(Estimator),
        "outliers": (False, True),
        "without_carrier": (None, *carriers),
        "without_values": list(dict.fromkeys([(), tuple(without_values)])),
        "normalised": (False, True),
        "layers": list(spans),
    }
    return controls.specification_curve(mean_alpha, choices)


def depth_trend(alphas: Array) -> Array:
    """The least-squares change in α for each layer of depth; layers lie on the second-last axis."""
    depth = np.arange(alphas.shape[-2]) - (alphas.shape[-2] - 1) / 2
    return ratio(depth @ alphas, depth @ depth)


def shuffled(model: Model, statistic: Callable[[Array], Array]) -> Estimate:
    """The permutation test of a statistic that takes orders of the values, one in each row."""
    study = model.study
    return controls.permutation_test(
        np.arange(len(values(study))),
        statistic,
        resamples=study.registration.analysis.resamples,
        rng=study.rng(),
        vectorized=True,
    )


def _alphas(model: Model, choices: Choices, layers: str, orders: Array) -> Array:
    """α with the magnitudes in each order: shape (layers, orders)."""
    n, spread = values(model.study), points(model, choices)[model.layers(layers)]
    least = registered(model.study).analysis.min_points
    if choices.estimator == Estimator.OLS:
        return fits.permuted_ols(n, spread, orders, min_points=least)
    return np.transpose([fits.theil_sen(n[order], spread, min_points=least) for order in orders])


def contrast_test(first: Side, second: Side, layers: str) -> Estimate:
    """The permutation test of one mean α less another."""

    def contrast(orders: Array) -> Array:
        ours, theirs = (_alphas(*side, layers, orders) for side in (first, second))
        return floats(ours.mean(axis=0) - theirs.mean(axis=0))

    return shuffled(first[0], contrast)


@memoise
def permutation_test(model: Model, of: str, layers: str = "primary") -> Estimate:
    """Test a statistic by permuting the magnitudes, the same way in every layer.

    `of` is a measure, for its mean α; "axis" or "baseline", for those contrasts; or "depth". The
    result has a p-value and no interval.
    """
    if of == "axis":
        return contrast_test((model, Choices(Measure.ON)), (model, Choices(Measure.OFF)), layers)
    if of == "baseline":
        return contrast_test((model, Choices()), (model.baseline, Choices()), layers)
    if of == "depth":
        return shuffled(
            model, lambda orders: depth_trend(_alphas(model, Choices(), layers, orders))
        )
    if of not in list(Measure):
        raise LayerclaimsError(
            f"{unknown('statistic', of, ['axis', 'baseline', 'depth', *Measure])}."
        )
    return shuffled(
        model, lambda orders: _alphas(model, Choices(Measure(of)), layers, orders).mean(axis=0)
    )
