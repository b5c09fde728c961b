"""Find the true values that support a claim, by sliding its trials along the statistic's axis.

Suppose that a trial gave 0.1 with the interval [-0.5, 0.7], where such trials give 0 on average.
Had the true value been 2, the same luck would have given 2.1 [1.5, 2.7]. Judging every trial as if
the true value were 2 gives the power at 2, with no further simulation. This holds wherever the
precision does not depend on the value, and nearly so for trials that were played near that value.
It works for a range, and for a contrast that no evenly planted effect would move.

It does not work for a statistic that folds the sign, as `abs(effect)` does. Near zero, the fold
cuts each interval short, and a shifted copy of that interval would be far too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerclaims.claims.registration.claims import ClaimSpec, Quorum, cells_needed
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.plan import CellAddress
from layerclaims.claims.verdicts.results import grouped
from layerclaims.rehearsal.history import bounds_of
from layerclaims.rehearsal.trials import HIGH, LOW, VALUE, Trial
from layerclaims.stats import power
from layerclaims.stats.arrays import Array

_STEPS = 201  # true values that are tried around each bound


@dataclass(frozen=True)
class PowerCurve:
    """How often a claim is supported at each true value. Both arrays have the shape (values,)."""

    true_values: Array
    powers: Array

    def powered_ranges(self) -> list[tuple[float, float]]:
        """List the ranges of true values with enough power. An open end is given as infinite.

        The curve is made of few trials, so a dip that stays above one half does not split a range.
        """
        values = np.concatenate([[-np.inf], self.true_values[1:-1], [np.inf]])
        ranges = []
        dips = np.flatnonzero(self.powers < 0.5)
        for stretch in np.split(np.arange(len(values)), dips):
            powered = stretch[self.powers[stretch] >= power.POWER]
            if len(powered):
                ranges.append((values[powered[0]], values[powered[-1]]))
        return ranges


def _meets(criterion: Criterion, lows: Array, highs: Array) -> Array:
    """Say which intervals meet a criterion's conditions, other than one on a p-value.

    This is `conditions.meets` for whole arrays. The two arguments and the result have one shape.
    """
    meets = np.isfinite(lows) & np.isfinite(highs)
    if criterion.excludes is not None:
        meets &= (criterion.excludes < lows) | (highs < criterion.excludes)
    if criterion.includes is not None:
        meets &= (lows <= criterion.includes) & (criterion.includes <= highs)
    if criterion.absolute:  # Take the least and the greatest absolute value in each interval.
        lows, highs = np.maximum(np.maximum(lows, -highs), 0), np.maximum(-lows, highs)
    for _, region in criterion.regions():
        if region.closed:
            meets &= (region.low <= lows) & (highs <= region.high)
        else:  # An absolute value's interval often starts at exactly 0, which is not above 0.
            meets &= (region.low < lows) & (highs < region.high)
    return np.asarray(meets)


def _has_quorum(passes: Sequence[Array], quorum: Quorum) -> Array:
    """Say where enough of these arrays are true. Each has the shape (trials, values)."""
    return np.asarray(np.sum(passes, axis=0) >= cells_needed(quorum, len(passes)))


def _is_supported_overall(
    spec: ClaimSpec, addresses: Sequence[CellAddress], passes: Array
) -> Array:
    """Combine layers, then parts, then models, as `judge_overall` does, but for whole arrays.

    `passes` has the shape (cells, trials, values), and the result has the shape (trials, values).
    """
    cell_indices = range(len(addresses))
    by_model = []
    for cells_of_model in grouped(cell_indices, lambda index: addresses[index].subject).values():
        by_part = []
        for cells_of_part in grouped(cells_of_model, lambda index: addresses[index].part).values():
            has_layers = addresses[cells_of_part[0]].layer is not None
            quorum: Quorum = spec.holds.layers if has_layers else "all"
            by_part.append(_has_quorum(list(passes[cells_of_part]), quorum))
        by_model.append(_has_quorum(by_part, spec.quorum_of_parts or "all"))
    return _has_quorum(by_model, spec.holds.models if spec.per == "model" else "all")


def power_curve(spec: ClaimSpec, trials: Sequence[Trial]) -> PowerCurve | None:
    """Find the power when every cell has one true value. The trials share one planted effect.

    The result is None if no cell was judged, or if the trials have no noise to shift.
    """
    numbers = np.stack([trial.numbers for trial in trials], axis=1)  # shape (cells, trials, 3)
    is_judged = np.isfinite(numbers).all(axis=-1)
    if not is_judged.any():
        return None
    # Keep only each trial's luck: how far its numbers lie from the mean value of that cell.
    totals = np.where(is_judged, numbers[..., VALUE], 0).sum(axis=1)
    means = totals / np.maximum(is_judged.sum(axis=1), 1)
    deviations = numbers - means[:, np.newaxis, np.newaxis]
    radius = 1.1 * np.abs(deviations[is_judged]).max()
    if not radius:
        return None

    # The power can change only within that radius of a number that the criterion names.
    criterion = spec.criterion
    named = [*bounds_of(criterion), criterion.excludes, criterion.includes]
    points = [point for point in named if point is not None and np.isfinite(point)]
    if criterion.absolute:
        points += [-point for point in points]
    true_values = np.unique(np.add.outer(points, np.linspace(-radius, radius, _STEPS)))
    lows = deviations[..., LOW, np.newaxis] + true_values  # shape (cells, trials, values)
    highs = deviations[..., HIGH, np.newaxis] + true_values
    is_supported = _is_supported_overall(spec, trials[0].addresses, _meets(criterion, lows, highs))
    return PowerCurve(true_values, is_supported.mean(axis=0))
