"""The magnitude axis: the first principal component of the values' centroids."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.methods.magnitudes.analysis import contrast
from layerclaims.methods.magnitudes.choices import Choices, Measure
from layerclaims.methods.magnitudes.exponents import exponents
from layerclaims.methods.magnitudes.vectors import by_layer, values
from layerclaims.stats import correlation
from layerclaims.stats import dispersion as measures
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


def axis_exponents(model: Model) -> tuple[Array, Array]:
    """By layer, α of the variance on the magnitude axis and α of the variance off it."""
    return exponents(model, Choices(Measure.ON)), exponents(model, Choices(Measure.OFF))


def axis_contrast(
    model: Model,
    layers: str = "primary",
    *,
    estimator: str = "ols",
    outliers: bool | None = None,
    without_carrier: int | None = None,
    without_values: Sequence[float] = (),
    normalised: bool = False,
) -> Estimate:
    """Mean α on the axis less mean α off it, with a permutation test of the magnitudes."""
    on_axis = Choices(Measure.ON, estimator, outliers, without_carrier, without_values, normalised)
    off_axis = replace(on_axis, measure=Measure.OFF)
    return contrast((model, on_axis), (model, off_axis), layers)


@memoise
def axis_tracking(model: Model) -> Estimate:
    """By layer, the size of Spearman's ρ of n and the centroids' place on the magnitude axis."""

    def places(vectors: Array) -> Array:
        axis = measures.magnitude_axis(vectors)
        return floats(np.einsum("lvw,lw->lv", measures.centroids(vectors), axis))

    n = values(model.study)
    rho = correlation.spearman(n, by_layer(model, places)).value
    return correlation.fisher(np.abs(rho), len(n), ranked=True)
