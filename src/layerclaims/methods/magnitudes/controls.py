"""Controls for an exponent: does it survive other analysis choices, and shuffled magnitudes?

A permutation test here shuffles which magnitude belongs to which value. Its statistic is computed
for many `orders` at once. Those have the shape (orders, values), and each row is one permutation.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.magnitudes.choices import (
    DISTANCES,
    Estimator,
    ExponentChoices,
    SpreadMeasure,
)
from layerclaims.methods.magnitudes.exponents import exponents, spreads_to_fit
from layerclaims.methods.magnitudes.vectors import registration_of, values
from layerclaims.stats import controls
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from pandas import DataFrame


class ContrastSide(NamedTuple):
    """One of the two mean exponents that a contrast subtracts."""

    model: Model
    choices: ExponentChoices


def axis_sides(model: Model, choices: ExponentChoices) -> tuple[ContrastSide, ContrastSide]:
    """Set α on the magnitude axis against α off it. These replace the measure in `choices`."""
    on_axis = replace(choices, measure=SpreadMeasure.ON)
    off_axis = replace(choices, measure=SpreadMeasure.OFF)
    return ContrastSide(model, on_axis), ContrastSide(model, off_axis)


def baseline_sides(model: Model, choices: ExponentChoices) -> tuple[ContrastSide, ContrastSide]:
    """Set a model's α against that of its registered baseline, which must have evidence."""
    if not model.baseline.level:
        raise model.baseline.missing()
    return ContrastSide(model, choices), ContrastSide(model.baseline, choices)


def specification_curve(
    model: Model, windows: Sequence[str], without_values: Sequence[float] = ()
) -> "DataFrame":
    """Compute the mean exponent under every combination of analysis choices.

    The choices are the keywords of `mean_exponent`: the measures "eucl", "residual" and "proj",
    both estimators, with and without the outlier rule, leaving out no template or each in turn,
    with and without `without_values`, normalised or not, and each window. A combination that the
    model's evidence does not allow is left out.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    windows
        The names of the windows of layers to try.
    without_values
        Magnitudes to try leaving out, all at once.

    Returns
    -------
    DataFrame
        A DataFrame with one row for each combination, a column for each choice, and the mean α in
        the column "value".

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> curve = lc.magnitudes.specification_curve(model, ["primary"])
    >>> len(curve), sorted(set(curve["layers"]))
    (144, ['primary'])
    """
    # A window may be empty in a shallow model.
    usable_windows = {name: model.layers(name) for name in windows if model.layers(name)}
    template_count = len(registration_of(model.study).stimuli.templates)
    values_to_leave_out: list[tuple[float, ...]] = [()]
    if len(without_values):
        values_to_leave_out.append(tuple(without_values))
    options: dict[str, Sequence[object]] = {
        "measure": DISTANCES,
        "estimator": list(Estimator),
        "outliers": (False, True),
        "without_carrier": (None, *range(1, template_count + 1)),
        "without_values": values_to_leave_out,
        "normalised": (False, True),
        "layers": list(usable_windows),
    }

    def mean_alpha(layers: str, **choices: Any) -> float:
        alphas = exponents(model, ExponentChoices(**choices))
        return float(alphas[usable_windows[layers]].mean())

    return controls.specification_curve(mean_alpha, options)


def depth_trend(by_layer: Array) -> Array:
    """Fit the least-squares slope of a quantity, such as α, on the layer's number.

    `by_layer` has the shape (..., layers, columns), and the result has (..., columns).
    """
    layer_count = by_layer.shape[-2]
    centred_depth = np.arange(layer_count) - (layer_count - 1) / 2
    return ratio(centred_depth @ by_layer, centred_depth @ centred_depth)


def shuffle_values(model: Model, statistic: Callable[[Array], Array]) -> Estimate:
    """Run the permutation test of a statistic that maps `orders` to one number for each order."""
    study = model.study
    return controls.permutation_test(
        np.arange(len(values(study))),
        statistic,
        resamples=study.registration.analysis.resamples,
        rng=study.rng(),
        vectorized=True,
    )


def _permuted_exponents(
    model: Model, choices: ExponentChoices, layers: str, orders: Array
) -> Array:
    """Fit α with the magnitudes in each order. The result has the shape (layers, orders)."""
    magnitudes = values(model.study)
    spreads = spreads_to_fit(model, choices)[model.layers(layers)]
    min_points = registration_of(model.study).analysis.min_points
    if choices.estimator == Estimator.OLS:
        return fits.permuted_ols(magnitudes, spreads, orders, min_points=min_points)
    alphas_by_order = []
    for order in orders:
        alphas_by_order.append(fits.theil_sen(magnitudes[order], spreads, min_points=min_points))
    return np.transpose(alphas_by_order)


def contrast_test(first: ContrastSide, second: ContrastSide, layers: str) -> Estimate:
    """Test the first mean α minus the second, giving both sides the same shuffles."""

    def difference(orders: Array) -> Array:
        first_alphas = _permuted_exponents(first.model, first.choices, layers, orders)
        second_alphas = _permuted_exponents(second.model, second.choices, layers, orders)
        return floats(first_alphas.mean(axis=0) - second_alphas.mean(axis=0))

    return shuffle_values(first.model, difference)


@memoise
def permutation_test(model: Model, of: str, layers: str = "primary") -> Estimate:
    """Test a statistic of the exponents by shuffling the magnitudes among the values.

    Every layer gets the same shuffles, so the test allows for the likeness of neighbouring layers.
    The registration's `analysis.resamples` is the number of shuffles.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    of
        The statistic. The name of a measure, such as "eucl", tests its mean α. "axis" tests
        `axis_contrast`, "baseline" tests `baseline_contrast`, and "depth" tests the least-squares
        change in α for each layer of depth.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
    Estimate
        An Estimate of one number, with a two-sided p-value and no interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> tested = lc.magnitudes.permutation_test(model, "eucl")
    >>> print(f"α = {tested:.2f}, p < 0.01: {tested.pvalue < 0.01}")
    α = -0.03, p < 0.01: True
    """
    statistics = ["axis", "baseline", "depth", *SpreadMeasure]
    if of not in statistics:
        raise LayerclaimsError(f"{unknown('statistic', of, statistics)}.")
    if of == "axis":
        return contrast_test(*axis_sides(model, ExponentChoices()), layers)
    if of == "baseline":
        return contrast_test(*baseline_sides(model, ExponentChoices()), layers)

    def trend(orders: Array) -> Array:
        return depth_trend(_permuted_exponents(model, ExponentChoices(), layers, orders))

    def mean_alpha(orders: Array) -> Array:
        return floats(_permuted_exponents(model, ExponentChoices(of), layers, orders).mean(axis=0))

    return shuffle_values(model, trend if of == "depth" else mean_alpha)
