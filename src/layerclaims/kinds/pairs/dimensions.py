"""What single dimensions do from layer to layer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import one_of
from layerclaims.kinds.pairs.reduction import Scaling
from layerclaims.kinds.pairs.similarity import set_name
from layerclaims.registration.layers import locate
from layerclaims.stats import correlation, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model

SUMMARIES = ("mean", "sd", "maximum", "largest size")


def _stored(model: Model, name: str | None, array: str) -> Array:
    key = f"{set_name(model.study, name)}/dimensions/{array}"
    return model.array(key, "Set dimensions = true for this set, and extract again.")


def _group_means(model: Model, name: str | None, array: str) -> Array:
    """Means over each group's sentences, with the groups along the last axis."""
    return floats(np.moveaxis(_stored(model, name, array), 0, -1) / _stored(model, name, "sizes"))


def _over_groups(model: Model, name: str | None, statistic: Callable[[Array], Array]) -> Estimate:
    resamples = model.study.registration.analysis.slow_resamples
    sizes = _stored(model, name, "sizes")
    return resampling.grouped(statistic, sizes, resamples=resamples, rng=model.study.rng())


def dimension_correlations(model: Model, name: str | None, weights: Array | None = None) -> Array:
    """Each dimension's r between the first and last layers: shape (width, resamples)."""
    weights = _stored(model, name, "sizes")[None] if weights is None else weights
    found = resampling.mean(_group_means(model, name, "ends"), weights)
    shifts, squares, product = found[:2], found[2:4], found[4]
    means = _stored(model, name, "means")[..., None]
    return correlation.from_moments(product - shifts.prod(axis=0), squares - shifts**2, means)


@memoise
def preservation(model: Model, name: str | None = None) -> Estimate:
    """The "mean", "sd", "maximum" and "largest size" of the dimensions' first-to-last r.

    Constant dimensions are left out, and counted in the note.
    """
    varies = ~np.isnan(dimension_correlations(model, name)[:, 0])
    note = f"{np.sum(~varies)} constant dimensions are left out" if not varies.all() else ""
    if not varies.any():
        return Estimate(np.full(len(SUMMARIES), np.nan), labels=SUMMARIES, note=note)

    def summaries(weights: Array) -> Array:
        r = dimension_correlations(model, name, weights)[varies]
        return np.stack([r.mean(axis=0), r.std(axis=0), r.max(axis=0), np.abs(r).max(axis=0)])

    return replace(_over_groups(model, name, summaries), labels=SUMMARIES, note=note)


def peak_layers(
    model: Model, name: str | None, scaling: str, weights: Array | None = None
) -> Array:
    """Each dimension's layer of largest mean absolute update: shape (width, resamples).

    A dimension that never changes has no peak, and gets 0.
    """
    weights = _stored(model, name, "sizes")[None] if weights is None else weights
    stored = list(Scaling).index(one_of(Scaling, scaling, "scaling"))
    updates = resampling.mean(_group_means(model, name, "updates")[stored], weights)
    return np.where(updates.max(axis=0) > 0, updates.argmax(axis=0) + 1, 0)


def peak_dimensions(
    model: Model,
    name: str | None = None,
    first: int = -1,
    last: int = -1,
    scaling: str = "raw",
    share: bool = False,
) -> Estimate:
    """How many dimensions, or what share of them, peak in the layers from `first` to `last`.

    `scaling` is "raw", "unit" for unit-norm layers, or "z-score".
    """
    low, high = (locate(end, model.blocks) for end in (first, last))

    def count(weights: Array) -> Array:
        peaks = peak_layers(model, name, scaling, weights)
        inside = (low <= peaks) & (peaks <= high)
        return floats(inside.mean(axis=0) if share else inside.sum(axis=0))

    return _over_groups(model, name, count)
