"""What is known of each metric's scale: the values that it can take, and its rounding error."""

from dataclasses import dataclass, replace

import numpy as np

from layerclaims.methods.interventions.effects.data import EffectData
from layerclaims.stats.arrays import CONSTANT, Array

# Float32 counts logits of about 1,000, which Pythia's are, in steps of 6e-5 or 1.2e-4. That is also
# the relative error of a probability. In a KL divergence those errors cancel to first order, which
# leaves the rounding of a sum of probabilities.
_LOGIT_ERROR = 1e-4
_KL_ERROR = CONSTANT

Range = tuple[float, float]
UNBOUNDED: Range = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Scale:
    """The scale of an array that has a row for each prompt.

    Attributes
    ----------
    limits : The least and the greatest value that a row can have.
    is_counted : Whether the rows count hits and misses, as those of an accuracy do.
    float32_error : The rounding error of each cell's mean, as one number or of the shape (cells,).
    precision_error : The measured error of half precision, or of a model that amplifies rounding.
    """

    limits: Range = UNBOUNDED
    is_counted: bool = False
    float32_error: Array | float | None = None
    precision_error: float | None = None

    @property
    def rounding(self) -> Array | float | None:
        """The larger of the two errors. A mean within it cannot be told from zero."""
        if self.precision_error is None:
            return self.float32_error
        if self.float32_error is None:
            return self.precision_error
        return np.fmax(self.float32_error, self.precision_error)

    def of_one_cell(self) -> "Scale":
        """Return a grid's scale for an array of another shape, with a typical rounding error."""
        if self.float32_error is None:
            return self
        if not np.size(self.float32_error):  # the grid has no cells
            return replace(self, float32_error=None)
        return replace(self, float32_error=float(np.median(self.float32_error)))

    def of_sum(self, cells: int) -> "Scale":
        """Return the scale of the sum of this many cells of a grid.

        The cells share the unedited run and its error, so their errors of half precision add up.
        """
        least, most = self.limits
        summed = replace(self.of_one_cell(), limits=(cells * least, cells * most))
        if self.precision_error is None:
            return summed
        return replace(summed, precision_error=cells * self.precision_error)


def of_metric(data: EffectData) -> Scale:
    """Return the scale of the metric itself, with a rounding error for each cell."""
    scale = Scale(_limits_of_metric(data), precision_error=data.precision_error)
    if data.is_share:
        return replace(scale, is_counted=_is_mostly_whole(data.by_row))
    if data.metric == "score" and _has_a_rarely_changed_cell(data):
        # The few changes that were seen say little of the spread, as with hits and misses.
        scores = np.append(data.by_row, data.arrays["unedited"])
        least, most = float(scores.min()), float(scores.max())
        return Scale((least, most if most > least else least + 1), is_counted=True)
    sizes = np.abs(data.by_row).mean(axis=0).ravel()
    return replace(scale, float32_error=_float32_error(data.metric, sizes))


def of_change(data: EffectData) -> Scale:
    """Return the scale of a change from the unedited run, which always agrees with itself."""
    scale = of_metric(data)
    if not data.is_edit:
        return scale
    if data.metric == "agreement":
        return replace(scale, limits=(-1, 0))
    if data.metric == "kl":
        return replace(scale, limits=(0, np.inf))
    least, most = scale.limits
    return replace(scale, limits=(least - most, most - least))


def inferred(data: EffectData, values: Array) -> Scale:
    """Infer the scale of an array of the shape (rows, ...) that a user computed from a result."""
    if values.dtype == bool:
        precision_error = data.precision_error if data.is_share else None
        return Scale((0, 1), is_counted=True, precision_error=precision_error)
    if data.is_share:
        return _inferred_from_hits(data, values)
    if _is_part_of(values, data.change):
        return of_change(data).of_one_cell()
    if _is_part_of(values, data.by_row):
        return of_metric(data).of_one_cell()
    if data.metric == "kl":  # whose rounding errors are all positive, and so add up
        return replace(of_metric(data).of_one_cell(), limits=UNBOUNDED)
    return Scale(precision_error=data.precision_error)


def _inferred_from_hits(data: EffectData, values: Array) -> Scale:
    """Take an array of hits and misses for a contrast of either sign, unless it cannot be one.

    A run's own hits are also their difference from a run that has none.
    """
    runs = [data.arrays[name] for name in ("by_row", "unedited", "source") if name in data.arrays]
    if all(run.any() for run in runs) and any(np.array_equal(values, run) for run in runs):
        return of_metric(data)
    if not np.array_equal(values, np.round(values)):
        return Scale(precision_error=data.precision_error)
    largest = float(np.abs(values).max(initial=1))
    return Scale((-largest, largest), is_counted=True, precision_error=data.precision_error)


def rows_of_doubtful_sign(data: EffectData, signs: Array) -> Array:
    """Mark the entries of a test of sign, such as ``change > 0``, that half precision may decide.

    `signs` is a boolean array of the shape (rows, ...), and so is the result. Nothing is marked
    unless `signs` compares `change` or `by_row` with zero, in the whole grid or in one cell.
    """
    is_doubtful = np.zeros(signs.shape, bool)
    if data.precision_error is None or data.is_share:
        return is_doubtful
    for values in (data.change, data.by_row):
        is_small = np.abs(values) <= data.precision_error
        for compare in (np.greater, np.greater_equal, np.less, np.less_equal):
            comparison = compare(values, 0)
            if signs.ndim == 1:
                is_match = _matching_cells(signs, comparison)
                is_doubtful |= is_small.reshape(len(signs), -1)[:, is_match].any(axis=1)
            elif np.array_equal(signs, comparison):
                is_doubtful |= is_small
    return is_doubtful


def _matching_cells(column: Array, whole: Array) -> Array:
    """Mark the cells of `whole`, of the shape (rows, *cells), that equal `column` in every row."""
    return np.asarray((whole.reshape(len(whole), -1) == column[:, None]).all(axis=0))


def _is_part_of(values: Array, whole: Array) -> bool:
    """Whether `values` is `whole`, or is one of its cells. Both have the rows on the first axis."""
    if values.ndim > 1:
        return np.array_equal(values, whole)
    return bool(_matching_cells(values, whole).any())


def _limits_of_metric(data: EffectData) -> Range:
    if data.metric == "custom":
        return UNBOUNDED
    if data.quantity == "probability difference":
        return (-1, 1)
    if data.is_share or data.metric in ("probability", "attention"):
        return (0, 1)
    if data.metric in ("kl", "loss"):
        return (0, np.inf)
    return UNBOUNDED


def _has_a_rarely_changed_cell(data: EffectData) -> bool:
    """Tell whether some condition leaves the score of over half of the rows exactly as it was."""
    return bool(np.any(np.mean(data.change == 0, axis=0) > 0.5))


def _is_mostly_whole(values: Array) -> bool:
    """Tell hits and misses from shares of many tokens, which vary as any other metric does."""
    return bool(np.count_nonzero(values == np.round(values)) > values.size / 2)


def _float32_error(metric: str, sizes: Array) -> Array:
    """Return the rounding error of a mean, given the mean absolute size of the metric itself."""
    if metric == "kl":
        return _KL_ERROR + CONSTANT * sizes
    if metric == "score":  # It is computed from a reply's text, and not from logits.
        return CONSTANT * sizes
    if metric in ("probability", "attention"):
        return _LOGIT_ERROR * sizes
    return _LOGIT_ERROR + CONSTANT * sizes
