"""The general controls, applied to the exponents: other specifications, and permutations."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.kinds.templates.choices import DISTANCES, Choices, Estimator, Measure
from layerclaims.kinds.templates.exponents import exponents, points
from layerclaims.kinds.templates.vectors import registered, values
from layerclaims.stats import controls
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model

if TYPE_CHECKING:
    from pandas import DataFrame


def specification_curve(
    model: Model, windows: Sequence[str], without_values: Sequence[float] = ()
) -> "DataFrame":
    """Mean α under every combination of choices that the model's evidence allows.

    The choices are those of `mean_exponent`, and `layers`, which takes each of `windows`.

    Parameters
    ----------
    model : The model.
    windows : Names of windows of layers, each of which is one more choice.
    without_values : Magnitudes to leave out.

    Returns
    -------
    One row for each combination, with a column for each choice and the column "value".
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


@memoise
def permutation_test(model: Model, of: str, layers: str = "primary") -> Estimate:
    """Test a statistic by permuting the magnitudes, the same way in every layer.

    Parameters
    ----------
    model : The model.
    of : A measure, for its mean α; "axis" or "baseline", for those contrasts; or "depth".
    layers : A window of the registration's, such as "primary".

    Returns
    -------
    An Estimate of one number, with its p-value and no interval.
    """

    def alphas(each: Model, measure: Measure, orders: Array) -> Array:
        spread = points(each, Choices(measure))[each.layers(layers)]
        least = registered(model.study).analysis.min_points
        return fits.permuted_ols(values(model.study), spread, orders, min_points=least)

    def mean(orders: Array) -> Array:
        return floats(alphas(model, Measure(of), orders).mean(axis=0))

    def axis(orders: Array) -> Array:
        on, off = (alphas(model, side, orders) for side in (Measure.ON, Measure.OFF))
        return floats((on - off).mean(axis=0))

    def baseline(orders: Array) -> Array:
        ours, theirs = (alphas(each, Measure.EUCL, orders) for each in (model, model.baseline))
        if len(ours) != len(theirs):
            return np.full(len(orders), np.nan)
        return floats((ours - theirs).mean(axis=0))

    def depth(orders: Array) -> Array:
        return depth_trend(alphas(model, Measure.EUCL, orders))

    statistics = {"axis": axis, "baseline": baseline, "depth": depth}
    statistics |= dict.fromkeys(Measure, mean)
    if of not in statistics:
        raise LayerclaimsError(f"{unknown('statistic', of, statistics)}.")
    return shuffled(model, statistics[of])
