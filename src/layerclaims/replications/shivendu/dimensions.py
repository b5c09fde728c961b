"""Follow single dimensions from layer to layer.

The fixture keeps these statistics as sums over a few random parts of a set's pairs. So `weights`
here have the shape (resamples, parts). They default to the parts' sizes, which gives one resample
that is the set itself. `name` is the set's key in the registration, or None if there is only one.
"""

from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect, one_of
from layerclaims.methods.embeddings.pairs.reduction import LayerScaling
from layerclaims.methods.embeddings.pairs.similarity import set_name
from layerclaims.models.layers import locate
from layerclaims.replications.shivendu import intervals
from layerclaims.stats import correlation, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

_SUMMARIES = ("mean", "sd", "maximum", "largest size")


def _dimension_array(model: Model, name: str | None, key: str) -> Array:
    """Return the array "SET/dimensions/KEY" of a model's fixture."""
    remedy = "Set dimensions = true for this set, and extract again."
    return model.array(f"{set_name(model.study, name)}/dimensions/{key}", remedy)


def _part_sizes(model: Model, name: str | None) -> Array:
    """Return the number of sentences in each part, of shape (parts,)."""
    return _dimension_array(model, name, "sizes")


def _part_means(model: Model, name: str | None, key: str) -> Array:
    """Turn stored sums of shape (parts, ...) into means over sentences, of shape (..., parts)."""
    sums = np.moveaxis(_dimension_array(model, name, key), 0, -1)
    return floats(sums / _part_sizes(model, name))


def dimension_correlations(model: Model, name: str | None, weights: Array | None = None) -> Array:
    """Return each dimension's Pearson's r between the first layer and the last.

    The result has the shape (width, resamples), and is NaN for a constant dimension.
    """
    if weights is None:
        weights = _part_sizes(model, name)[None]
    # The means of x, y, x², y² and xy, for the centred values x and y at the two layers.
    moments = resampling.mean(_part_means(model, name, "ends"), weights)
    centred_means, mean_squares, mean_product = moments[:2], moments[2:4], moments[4]
    covariance = mean_product - centred_means.prod(axis=0)
    variances = mean_squares - centred_means**2
    # The uncentred means show whether a variance is mere rounding error.
    means = _dimension_array(model, name, "means")[..., None]
    return correlation.from_moments(covariance, variances, means)


@memoise
def preservation(model: Model, name: str | None = None) -> Estimate:
    """Summarise how well single dimensions keep their values from the first layer to the last.

    Each dimension has a Pearson's r, over the sentences, between its value at layer 0 and at the
    last layer. The set needs `dimensions = true` in the registration.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    Estimate
        An Estimate of shape (4,), labelled "mean", "sd", "maximum" and "largest size", which
        summarise those correlations. The last is the largest absolute r. Constant dimensions are
        left out, and counted in the `note`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("mixedbread-ai/mxbai-embed-large-v1")
    >>> print(f"{lc.pairs.preservation(model, 'stsb')['mean']:.2f}")
    0.02
    """
    is_constant = np.isnan(dimension_correlations(model, name)[:, 0])
    if is_constant.all():
        defect = Defect(
            "no dimension varies at both the first layer and the last",
            "Name another pooling, such as the mean",
        )
        return Estimate.undefined(defect, len(_SUMMARIES)).labelled(_SUMMARIES)

    def correlations(weights: Array) -> Array:
        return floats(dimension_correlations(model, name, weights)[~is_constant])

    sizes = _part_sizes(model, name)
    rng = model.study.rng()
    summaries = [
        intervals.jackknife(lambda weights: correlations(weights).mean(axis=0), sizes),
        intervals.jackknife(lambda weights: correlations(weights).std(axis=0), sizes),
        intervals.largest(correlations, sizes, rng),
        intervals.largest(lambda weights: np.abs(correlations(weights)), sizes, rng),
    ]
    note = f"{is_constant.sum()} constant dimensions are left out" if is_constant.any() else ""
    return replace(Estimate.stack(summaries).labelled(_SUMMARIES), note=note)


def peak_layers(
    model: Model, name: str | None, scaling: str, weights: Array | None = None
) -> Array:
    """Return the layer at which each dimension changes most from the layer before, on average.

    The result has the shape (width, resamples). A dimension that never changes gets 0.
    """
    if weights is None:
        weights = _part_sizes(model, name)[None]
    scaling_index = list(LayerScaling).index(one_of(LayerScaling, scaling, "scaling"))
    part_updates = _part_means(model, name, "updates")[scaling_index]
    updates = resampling.mean(part_updates, weights)  # (layers - 1, width, resamples)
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
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    first
        The first layer of the range.
    last
        The last layer of the range, which is included.
    scaling
        How the layers are put on one scale: "raw" leaves them alone, "unit" gives each vector unit
        norm, and "z-score" standardises each dimension.
    share
        Whether to give the share of all dimensions in place of the count.

    Returns
    -------
    Estimate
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
    first_layer = locate(first, model.blocks)
    last_layer = locate(last, model.blocks)

    def count(weights: Array) -> Array:
        peaks = peak_layers(model, name, scaling, weights)
        in_range = (first_layer <= peaks) & (peaks <= last_layer)
        return floats(in_range.mean(axis=0) if share else in_range.sum(axis=0))

    return intervals.without_interval(intervals.jackknife(count, _part_sizes(model, name)))
