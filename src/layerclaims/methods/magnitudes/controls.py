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
    """Compute the mean exponent under every combination of analysis choices.

    The choices are the keywords of `mean_exponent`: the measures "eucl", "residual" and "proj",
    both estimators, with and without the outlier rule, leaving out no template or each in turn,
    with and without `without_values`, normalised or not, and each window. A combination that the
    model's evidence does not allow is left out.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    windows : The names of the windows of layers to try.
    without_values : Magnitudes to try leaving out, all at once.

    Returns
    -------
    A DataFrame with one row for each combination, a column for each choice, and the mean α in the
    column "value".

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> curve = lc.magnitudes.specification_curve(model, ["primary"])
    >>> len(curve), sorted(set(curve["layers"]))
    (144, ['primary'])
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
    """Test a statistic of the exponents by shuffling the magnitudes among the values.

    Every layer gets the same shuffles, so the test allows for the likeness of neighbouring layers.
    The registration's `analysis.resamples` is the number of shuffles.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    of : The statistic. The name of a measure, such as "eucl", tests its mean α. "axis" tests
        `axis_contrast`, "baseline" tests `baseline_contrast`, and "depth" tests the least-squares
        change in α for each layer of depth.
    layers : The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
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
