"""Reduce a sequence of values to the one number that a claim about its shape depends on.

A *profile* is a statistic along one axis, usually the layers. A claim that it is increasing or
decreasing is judged by its smallest step, which must be above zero. A claim that it has a peak or a
trough somewhere is judged by the position of that peak or trough.
"""

import math
from dataclasses import replace
from typing import SupportsFloat

import numpy as np

from layerclaims.claims.registration.criteria import Criterion, Region
from layerclaims.claims.verdicts.results import CurvePoint
from layerclaims.errors import Defect
from layerclaims.models.layers import locate
from layerclaims.stats.arrays import floats, quantile
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.estimate.fields import with_step
from layerclaims.stats.origins import TAILS, IntervalStep, combined_origins, too_few

_MAX_WRONG_STEPS_LISTED = 3


def finite_or_none(value: SupportsFloat | None) -> float | None:
    """Return a value as a Python float, or None if it is missing, infinite or NaN."""
    if value is None or not math.isfinite(value):
        return None
    return float(value)


def _entry_names(profile: Estimate) -> tuple[str, ...]:
    """Name a profile's entries by their labels, or by their indices if they have none."""
    return profile.labels or tuple(str(index) for index in range(len(profile)))


def curve_points(profile: Estimate) -> list[CurvePoint]:
    """List the entries of a profile of the shape (entries,), for the report to draw."""
    points = []
    without_replicates = replace(profile, draws=None)  # which is quicker to take apart
    for name, entry in zip(_entry_names(profile), without_replicates, strict=True):
        point = CurvePoint(
            name=name,
            value=finite_or_none(entry.value),
            low=finite_or_none(entry.low),
            high=finite_or_none(entry.high),
        )
        points.append(point)
    return points


def require_finite(profile: Estimate) -> None:
    """Raise a Defect if any entry of a profile has no finite value."""
    is_finite = np.isfinite(profile.value)
    if not is_finite.all():
        name = _entry_names(profile)[int(is_finite.argmin())]
        raise profile.defect or Defect(
            f"the checked sequence has no value at {name}", "Leave that entry out"
        )


def smallest_step(profile: Estimate, order: str) -> Estimate:
    """Return the smallest step between neighbours, counted as positive if it follows the order.

    `order` is "increasing" or "decreasing". The note names the first steps that go the wrong way.
    """
    sign = 1 if order == "increasing" else -1
    steps = profile.derive(lambda values: sign * np.diff(values, axis=0))  # shape (entries - 1,)
    names = _entry_names(profile)
    notes = ["the smallest step"]
    for index in np.flatnonzero(steps.value <= 0)[:_MAX_WRONG_STEPS_LISTED]:
        before = f"{profile.value[index]:.4g} at {names[index]}"
        after = f"{profile.value[index + 1]:.4g} at {names[index + 1]}"
        notes.append(f"{before}, then {after}")
    return replace(steps.min(), note="; ".join(notes))


def _positions(profile: Estimate) -> list[int]:
    """Number a profile's entries. Layers keep their own numbers, and others count from 0."""
    names = _entry_names(profile)
    if all(name.isdecimal() for name in names):
        return [int(name) for name in names]
    return list(range(len(names)))


def allowed_positions(profile: Estimate, criterion: Criterion) -> Region:
    """Return the positions in a profile at which the criterion wants its peak or trough."""
    assert criterion.extreme is not None
    last_position = max(_positions(profile))
    centre = locate(criterion.extreme, last_position)
    radius = locate(criterion.within, last_position)
    return Region(centre - radius, centre + radius)


def position_of_extreme(profile: Estimate, criterion: Criterion, allowed: Region) -> Estimate:
    """Estimate the position of a profile's peak or trough, whichever the criterion is about.

    The interval covers the positions at which the profile's replicates have theirs. A Defect is
    raised if there is no single extreme, or if the profile has none of the `allowed` positions.
    """
    # A trough is found as the peak of the negated profile.
    sign, extreme = (-1, "trough") if criterion.peak is None else (1, "peak")
    heights = sign * floats(profile.value)  # shape (entries,)
    positions = floats(_positions(profile))
    if np.sum(heights == heights.max()) > 1:
        raise Defect(
            f"several entries of the checked sequence are tied for its {extreme}",
            "Leave out the layers that tie",
        )
    if profile.rounding is not None and np.ptp(heights) <= np.max(profile.rounding):
        raise Defect(
            "the checked sequence is flat within the model's rounding error, so it has no "
            f"{extreme}",
            "Make a larger edit, or run the model in float32",
        )
    if not np.any((allowed.low <= positions) & (positions <= allowed.high)):
        centre = (allowed.low + allowed.high) / 2
        raise Defect(
            f"the criterion puts the {extreme} at position {centre:g}, which the checked sequence "
            "does not have",
            "Name a position that it has",
        )

    best = int(np.argmax(heights))
    note = f"the {extreme} is {profile.value[best]:.4g}, at {_entry_names(profile)[best]}"
    position = Estimate(
        positions[best], note=note, origins=profile.origins, defect=too_few(profile.origins)
    )
    if profile.draws is None or position.defect:
        # An uncertain profile has an uncertain peak. The NaN keeps it from passing as exact.
        return replace(position, se=None if profile.low is None else np.nan)

    combined_origins([profile.origins])  # This refuses entries whose replicates cannot be compared.
    resampled_positions = positions[np.argmax(sign * profile.draws, axis=0)]  # shape (replicates,)
    low, high = quantile(resampled_positions, TAILS)
    note += f", as in {np.mean(resampled_positions == positions[best]):.0%} of resamples"
    position = replace(position, low=np.floor(low), high=np.ceil(high), note=note)
    return with_step(position.reaching(position.value), IntervalStep.POSITION)
