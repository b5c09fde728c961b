"""The result of steering, with the slope of each row's response to the scale.

A least-squares slope is a weighted sum of the metric at each scale, and the weights depend only on
the scales. For the scales -1 and 1, with the unedited run at 0, they are -1/2, 1/2 and 0. The same
weights give the slope of a row, the slope of a random direction, and a slope's rounding error.

References
----------
Tan et al. (2024), Analysing the generalisation and reliability of steering vectors.
"""

import functools
from dataclasses import replace

import numpy as np

from layerclaims.methods.interventions.effects import scales
from layerclaims.methods.interventions.effects.edits import EditResult
from layerclaims.methods.interventions.effects.estimation import MeanEstimator, share_of_rows
from layerclaims.methods.interventions.effects.scales import Scale
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.labels import Axes

_CANCELLED = 1e-12  # a sum this far below the size of its terms is zero, but for float64 rounding


class SteeringResult(EditResult):
    """The result of adding multiples of a direction, with how each row responds to the scale.

    In the shapes below, ``*others`` stands for the lengths of all the `axes` but "scale".

    The metrics "kl" and "agreement" measure a distance from the unedited run, which grows whichever
    way you steer. They have a slope only if no scale is negative, and never have `wrong_way`.

    Examples
    --------
    >>> import numpy as np
    >>> import layerclaims as lc
    >>> rows = [{"text": f"The {noun}", "answer": " are"} for noun in ("key", "dog")]
    >>> direction = np.random.default_rng(0).standard_normal(768)
    >>> options = dict(layer=2, scale=[-2, 0.5, 2], draws=0, answer="answer")
    >>> result = lc.steer("distilbert/distilgpt2", rows, direction, **options)
    >>> result.axes
    {'scale': [-2, 0.5, 2]}
    >>> result["0.5"].shape, result.slope_by_row.shape
    ((), (2,))
    """

    @property
    def slope_by_row(self) -> Array:
        """Each row's least-squares slope of the metric against the scale, as (rows, *others).

        The unedited run counts as the scale 0, unless 0 is among the scales. So with one scale,
        the slope is `change` divided by that scale.
        """
        self._require("slope_by_row")
        changes = self._with_scales_last(self.change, first_cell_axis=1)
        slopes = changes @ self._weights
        is_cancelled = np.abs(slopes) <= _CANCELLED * (np.abs(changes) @ np.abs(self._weights))
        return np.where(is_cancelled, 0.0, slopes)

    @functools.cached_property
    def slope(self) -> Estimate:
        """The mean of `slope_by_row`, of the shape (*others,). Tan et al. call it steerability.

        If random directions were drawn, the p-value is this slope's signed rank among theirs.
        `alternative` is then about the sign of the slope, whatever the signs of the scales.
        """
        self._require("slope")
        hypothesis = self._hypothesis
        if hypothesis is not None and hypothesis.draws is not None:
            drawn_slopes = self._with_scales_last(hypothesis.draws) @ self._weights
            hypothesis = replace(hypothesis, draws=drawn_slopes)
        slopes, scale = self.slope_by_row, self._scale_of_slopes
        if scale.is_counted:  # float64 rounding can put the steepest slope just beyond its limit
            slopes = np.clip(slopes, *scale.limits)
        estimator = MeanEstimator(
            self._data.sample, slopes, scale, axes=self._other_axes, hypothesis=hypothesis
        )
        return self._reported(estimator.estimate)

    @functools.cached_property
    def wrong_way(self) -> Estimate:
        """The share of rows whose slope has the wrong sign, of the shape (*others,).

        The right way is up, or down if `alternative` is "less". It never depends on the data. A
        loss is better when it falls, so for that metric you must set `alternative` to one side.

        A row with a slope of exactly 0 does not move the wrong way. If a row's slope is within the
        model's rounding error, the interval allows for that row to have either sign.
        """
        self._require("wrong_way")
        slopes = self.slope_by_row
        is_wrong = slopes > 0 if self.alternative == "less" else slopes < 0
        scale = scales.inferred(self._data, is_wrong)
        share = share_of_rows(
            self._data.sample,
            is_wrong,
            self._has_doubtful_sign(slopes),
            scale,
            axes=self._other_axes,
        )
        return self._reported(share)

    @property
    def _other_axes(self) -> Axes:
        return {axis: entries for axis, entries in self.axes.items() if axis != "scale"}

    @property
    def _steering_scales(self) -> Array:
        return floats(self._data.arrays["scales"])

    @functools.cached_property
    def _weights(self) -> Array:
        """The weight that the change at each scale has in a slope, of the shape (scales,).

        The change at the scale 0 is zero. That point moves the mean of the scales, but needs no
        weight of its own.
        """
        listed = self._steering_scales
        points = listed if 0 in listed else np.append(listed, 0)
        weights = (listed - points.mean()) / np.sum((points - points.mean()) ** 2)
        return np.where(listed == 0, 0.0, weights)

    def _with_scales_last(self, array: Array, first_cell_axis: int = 0) -> Array:
        """Move the axis of scales to the end of an array of cells, or add it for a single scale."""
        if "scale" not in self.axes:
            return array[..., None]
        return np.moveaxis(array, first_cell_axis + list(self.axes).index("scale"), -1)

    @functools.cached_property
    def _scale_of_slopes(self) -> Scale:
        """The range of a slope, and the error that it has if each scale's error adds to it."""
        metric = scales.of_metric(self._data)
        sizes = np.abs(self._weights)
        # With the weight of the scale 0, the weights sum to zero, so half their size is positive.
        positive_weight = (sizes.sum() + abs(self._weights.sum())) / 2
        least, most = metric.limits
        steepest = float((most - least) * positive_weight)
        scale = Scale((-steepest, steepest), metric.is_counted)
        if metric.float32_error is not None:
            errors = self._with_scales_last(np.reshape(metric.float32_error, self._data.shape))
            scale = replace(scale, float32_error=np.ravel(errors @ sizes))
        if metric.precision_error is not None:
            scale = replace(scale, precision_error=metric.precision_error * float(sizes.sum()))
        return scale

    def _has_doubtful_sign(self, slopes: Array) -> Array:
        """Mark the slopes, of the shape (rows, *others), whose sign rounding may have decided."""
        rounding = self._scale_of_slopes.rounding
        if rounding is None or self._data.is_share:
            return np.zeros(slopes.shape, bool)
        is_small = np.abs(slopes) <= np.reshape(rounding, slopes.shape[1:])
        if self._data.precision_error is None:
            return np.asarray(is_small & (slopes != 0))
        return np.asarray(is_small)  # half precision can round a real response to exactly zero
