"""What single dimensions do from layer to layer."""

from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect, one_of
from layerclaims.methods.embeddings.pairs.reduction import Scaling
from layerclaims.methods.embeddings.pairs.similarity import set_name
from layerclaims.models.layers import locate
from layerclaims.replications.shivendu import intervals
from layerclaims.stats import correlation, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

SUMMARIES = ("mean", "sd", "maximum", "largest size")


def _stored(model: Model, name: str | None, array: str) -> Array:
    key = f"{set_name(model.study, name)}/dimensions/{array}"
    return model.array(key, "Set dimensions = true for this set, and extract again.")


def _part_means(model: Model, name: str | None, array: str) -> Array:
    """Means over each part's sentences, with the parts along the last axis."""
    return floats(np.moveaxis(_stored(model, name, array), 0, -1) / _stored(model, name, "sizes"))


def dimension_correlations(model: Model, name: str | None, weights: Array | None = None) -> Array:
    """Each dimension's r between the first and last layers: shape (width, resamples)."""
    weights = _stored(model, name, "sizes")[None] if weights is None else weights
    found = resampling.mean(_part_means(model, name, "ends"), weights)
    shifts, squares, product = found[:2], found[2:4], found[4]
    means = _stored(model, name, "means")[..., None]
    return correlation.from_moments(product - shifts.prod(axis=0), squares - shifts**2, means)


@memoise
def preservation(model: Model, name: str | None = None) -> Estimate:
    """Summarise how well single dimensions keep their values from the first layer to the last.

    Each dimension has a Pearson's r, over the sentences, between its value at layer 0 and at the
    last layer. The set needs `dimensions = true` in the registration.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    An Estimate of shape (4,), labelled "mean", "sd", "maximum" and "largest size", which summarise
    those correlations. The last is the largest absolute r. Constant dimensions are left out, and
    counted in the `note`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> print(f"{lc.pairs.preservation(model, 'stsb')['mean']:.2f}")
    0.02
    """
    varies = ~np.isnan(dimension_correlations(model, name)[:, 0])
    note = f"{np.sum(~varies)} constant dimensions are left out" if not varies.all() else ""
    if not varies.any():
        defect = Defect(
            "no dimension varies at both ends", "Name another pooling, such as the mean"
        )
        return Estimate.undefined(defect, len(SUMMARIES)).labelled(SUMMARIES)

    def r(weights: Array) -> Array:
        return floats(dimension_correlations(model, name, weights)[varies])

    sizes, rng = _stored(model, name, "sizes"), model.study.rng()
    found = [
        intervals.jackknife(lambda weights: r(weights).mean(axis=0), sizes),
        intervals.jackknife(lambda weights: r(weights).std(axis=0), sizes),
        intervals.largest(r, sizes, rng),
        intervals.largest(lambda weights: np.abs(r(weights)), sizes, rng),
    ]
    return replace(Estimate.stack(found), labels=SUMMARIES, note=note)


def peak_layers(
    model: Model, name: str | None, scaling: str, weights: Array | None = None
) -> Array:
    """Each dimension's layer of largest mean absolute update: shape (width, resamples).

    A dimension that never changes has no peak, and gets 0.
    """
    weights = _stored(model, name, "sizes")[None] if weights is None else weights
    stored = list(Scaling).index(one_of(Scaling, scaling, "scaling"))
    updates = resampling.mean(_part_means(model, name, "updates")[stored], weights)
    return np.where(updates.max(axis=0) > 0, updates.argmax(axis=0) + 1, 0)


def peak_dimensions(
    model: Model,
    name: str | None = None,
    first: int = -1,
    last: int = -1,
    scaling: str = "raw",
    share: bool = False,
) -> Estimate:
    """Count the dimensions that change most in a given range of layers.

    A dimension peaks at the layer where its mean absolute change from the layer before is largest.
    The set needs `dimensions = true` in the registration.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    first : The first layer of the range.
    last : The last layer of the range, which is included.
    scaling : How the layers are put on one scale: "raw" leaves them alone, "unit" gives each vector
        unit norm, and "z-score" standardises each dimension.
    share : Whether to give the share of all dimensions in place of the count.

    Returns
    -------
    An Estimate of one number, with a standard error and no interval. A dimension whose layers
    nearly tie is placed by chance, which biases the count.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> print(f"{lc.pairs.peak_dimensions(model, 'stsb', share=True):.2f}")
    0.87
    """
    low, high = (locate(end, model.blocks) for end in (first, last))

    def count(weights: Array) -> Array:
        peaks = peak_layers(model, name, scaling, weights)
        inside = (low <= peaks) & (peaks <= high)
        return floats(inside.mean(axis=0) if share else inside.sum(axis=0))

    return intervals.without_interval(intervals.jackknife(count, _stored(model, name, "sizes")))
