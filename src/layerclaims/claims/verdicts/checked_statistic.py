"""Reduce whatever a test passed to `claim.check` to the one number that its criterion is about."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.claims.registration.criteria import Criterion, Region
from layerclaims.claims.verdicts import profiles
from layerclaims.claims.verdicts.conditions import with_interval_decided
from layerclaims.claims.verdicts.results import CurvePoint
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.stats.arrays import floats
from layerclaims.stats.estimate import Estimate, RoundedNumber

# Everything that `claim.check` accepts.
Measured = Estimate | ArrayLike | Sequence[float | Estimate] | Mapping[str, float | Estimate]


@dataclass(frozen=True, slots=True)
class CheckedStatistic:
    """What is kept of the statistic that a cell's test checked.

    Attributes
    ----------
    estimate : One number. Its replicates are dropped, because a run keeps thousands of these.
    allowed_positions : For a claim about a peak or a trough, where that may lie.
    curve : For a claim about the shape of a sequence, that whole sequence.
    """

    estimate: Estimate
    allowed_positions: Region | None = None
    curve: Sequence[CurvePoint] = ()

    @classmethod
    def undefined(cls, defect: Defect) -> "CheckedStatistic":
        """Make the statistic of a cell that has no value, because of a defect."""
        return cls(Estimate.undefined(defect))


def as_estimate(measured: Measured) -> Estimate:
    """Turn anything that `claim.check` accepts into one Estimate, of any shape."""
    if isinstance(measured, RoundedNumber):
        return measured.estimate
    if isinstance(measured, Mapping):
        names = [str(name) for name in measured]
        return as_estimate(list(measured.values())).labelled(names)
    if isinstance(measured, list | tuple):
        if any(isinstance(entry, Estimate | RoundedNumber) for entry in measured):
            return Estimate.stack([as_estimate(entry) for entry in measured])
    if isinstance(measured, np.ma.MaskedArray):  # Its hidden entries must not pass for values.
        measured = np.ma.filled(measured.astype(float), np.nan)
    values = np.asarray(getattr(measured, "value", measured))
    if values.dtype.kind not in "iuf":  # integers and floats, but not booleans
        raise LayerclaimsError(
            f"claim.check was given {measured!r:.60}. Give it the statistic itself, as a number "
            "or an Estimate: the comparison belongs in the registration's criterion."
        )
    if isinstance(measured, Estimate):
        return measured
    return Estimate(floats(measured))


def read_statistic(criterion: Criterion, measured: Measured) -> CheckedStatistic:
    """Extract the number that a criterion is about from what a test measured.

    A statistic of the wrong shape is an error in the test. MissingEvidence is raised if the
    criterion needs the statistic's sampling error, and the evidence here cannot give that.
    """
    estimate = as_estimate(measured)
    needs_profile = bool(criterion.order) or criterion.extreme is not None
    if needs_profile and estimate.ndim == 1 and len(estimate) > 1:
        statistic = _read_profile(criterion, estimate)
    # A single NaN is how a test says that there is no result, even where a profile is needed.
    elif estimate.ndim == 0 and (not needs_profile or math.isnan(estimate.value)):
        statistic = CheckedStatistic(estimate)
    else:
        needed = "a sequence of at least two values" if needs_profile else "one value"
        raise LayerclaimsError(
            f"claim.check was given the shape {estimate.shape}, but this criterion needs {needed}. "
            "Check how the test indexes its statistic."
        )
    _require_evidence_for_interval(criterion, statistic.estimate)
    return replace(statistic, estimate=replace(statistic.estimate, draws=None))


def _read_profile(criterion: Criterion, profile: Estimate) -> CheckedStatistic:
    """Reduce a sequence to its smallest step, or to the position of its peak or trough."""
    curve = profiles.curve_points(profile)
    try:
        profiles.require_finite(profile)
        if criterion.order:
            return CheckedStatistic(profiles.smallest_step(profile, criterion.order), curve=curve)
        allowed = profiles.allowed_positions(profile, criterion)
        position = profiles.position_of_extreme(profile, criterion, allowed)
        return CheckedStatistic(position, allowed, curve)
    except Defect as defect:
        return CheckedStatistic(Estimate.undefined(defect), curve=curve)


def _require_evidence_for_interval(criterion: Criterion, estimate: Estimate) -> None:
    """Raise MissingEvidence if the criterion needs resamples that better evidence would allow."""
    if estimate.low is not None:
        return
    applied = with_interval_decided(criterion, estimate)
    if applied.uses_interval or applied.p_below or applied.standard_errors:
        reasons = [origin.lacking for origin in estimate.origins if origin.lacking]
        if reasons:
            raise MissingEvidence(max(reasons))  # Origins have no order, so pick one repeatably.
