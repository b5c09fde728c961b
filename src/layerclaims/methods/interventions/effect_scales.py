"""What is known of each metric's scale: the values that it can take, and its rounding error."""

from typing import NamedTuple

import numpy as np

from layerclaims.stats.arrays import CONSTANT, Array

# Float32 counts logits of about 1,000, which Pythia's are, in steps of 6e-5 or 1.2e-4. That is also
# the relative error of a probability. In a KL divergence those errors cancel to first order, which
# leaves the rounding of a sum of probabilities.
_LOGIT_ERROR = 1e-4
_KL_ERROR = CONSTANT

Range = tuple[float, float]
UNBOUNDED: Range = (-np.inf, np.inf)


class Scale(NamedTuple):
    """The scale of an array that has a row for each prompt.

    Attributes
    ----------
    limits : The least and the greatest value that a row can have.
    is_counted : Whether the rows count hits and misses, as those of an accuracy do.
    rounding : The rounding error of each cell's mean, as one number or of the shape (cells,).
    """

    limits: Range = UNBOUNDED
    is_counted: bool = False
    rounding: Array | float | None = None


def level_limits(metric: str, quantity: str, *, is_share: bool) -> Range:
    """Return the range of the metric itself."""
    if quantity == "probability difference":
        return (-1, 1)
    if is_share or metric in ("probability", "attention"):
        return (0, 1)
    if metric in ("kl", "loss"):
        return (0, np.inf)
    return UNBOUNDED


def change_limits(metric: str, levels: Range) -> Range:
    """Return the range of a change from the unedited run, which always agrees with itself."""
    if metric == "agreement":
        return (-1, 0)
    if metric == "kl":
        return (0, np.inf)
    return (levels[0] - levels[1], levels[1] - levels[0])


def is_mostly_whole(values: Array) -> bool:
    """Tell hits and misses from shares of many tokens, which vary as any other metric does."""
    return bool(np.mean(values == np.round(values)) > 0.5)


def rounding_error(metric: str, sizes: Array) -> Array:
    """Return the rounding error of a mean, given the mean absolute size of the metric itself."""
    if metric == "kl":
        return _KL_ERROR + CONSTANT * sizes
    if metric in ("probability", "attention"):
        return _LOGIT_ERROR * sizes
    return _LOGIT_ERROR + CONSTANT * sizes
