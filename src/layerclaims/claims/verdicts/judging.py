"""From what a test measured to a cell's verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._words import number
from layerclaims.claims.registration.criteria import Criterion, Region
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts import precision, soundness
from layerclaims.claims.verdicts.conditions import Measurement, is_out_of_reach, meets
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Point
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.models.layers import locate
from layerclaims.stats.arrays import floats, quantile
from layerclaims.stats.estimate import Estimate, RoundedNumber
from layerclaims.stats.origins import TAILS, joined, too_few

Measured = Estimate | ArrayLike | Sequence[float | Estimate] | Mapping[str, float | Estimate]

OUT_OF_REACH = "there are too few draws, shuffles or observations to give p below"


class Reading(NamedTuple):
    """What is kept of a cell's statistic. `place` is where a peak or a trough may lie."""

    found: Estimate  # of one number, without its replicates
    place: Region | None = None
    curve: Sequence[Point] = ()

    @classmethod
    def undefined(cls, defect: Defect) -> "Reading":
        return cls(Estimate.undefined(defect))


class Judgement(NamedTuple):
    verdict: Verdict
    found: Measurement
    note: str

    @classmethod
    def undefined(cls, defect: Defect) -> "Judgement":
        return cls(Verdict.INCONCLUSIVE, Measurement(math.nan), str(defect))


def as_estimate(measured: Measured) -> Estimate:
    """Turn anything that `claim.check` takes into one Estimate."""
    if isinstance(measured, RoundedNumber):
        return measured.estimate
    if isinstance(measured, Mapping):
        return as_estimate(list(measured.values())).labelled([str(name) for name in measured])
    entries = measured if isinstance(measured, list | tuple) else ()
    if any(isinstance(entry, Estimate | RoundedNumber) for entry in entries):
        return Estimate.stack([as_estimate(each) for each in entries])
    if isinstance(measured, np.ma.MaskedArray):  # whose hidden entries would pass for values
        measured = np.ma.filled(measured.astype(float), np.nan)
    if np.asarray(getattr(measured, "value", measured)).dtype.kind not in "iuf":
        raise LayerclaimsError(
            f"claim.check was given {measured!r:.60}. Give it the statistic itself, as a number "
            "or an Estimate: the comparison belongs in the registration's criterion."
        )
    return measured if isinstance(measured, Estimate) else Estimate(floats(measured))


def _smallest_step(profile: Estimate, names: tuple[str, ...], order: str) -> Estimate:
    sign = 1 if order == "increasing" else -1
    steps = profile.derive(lambda x: sign * np.diff(x, axis=0))
    wrong = [
        f"{profile.value[i]:.4g} at {names[i]}, then {profile.value[i + 1]:.4g} at {names[i + 1]}"
        for i in np.flatnonzero(steps.value <= 0)[:3]
    ]
    return replace(steps.min(), note="; ".join(["the smallest step", *wrong]))


def _extreme(
    profile: Estimate, names: tuple[str, ...], criterion: Criterion
) -> tuple[Estimate, Region]:
    """Where the peak or trough is, and where it may be. Layers keep their own numbers."""
    assert criterion.extreme is not None
    numbered = all(name.isdecimal() for name in names)
    places = floats([int(name) for name in names] if numbered else range(len(names)))
    last = int(places.max())
    centre, reach = locate(criterion.extreme, last), locate(criterion.within, last)
    region = Region(centre - reach, centre + reach)
    sign, word = (-1, "trough") if criterion.peak is None else (1, "peak")
    heights = sign * floats(profile.value)
    if np.sum(heights == heights.max()) > 1:
        raise Defect(f"the profile is tied, so it has no {word}", "Leave out the layers that tie")
    if profile.rounding is not None and np.ptp(heights) <= np.max(profile.rounding):
        reason = f"the profile is flat within the model's rounding error, so it has no {word}"
        raise Defect(reason, "Make a larger edit, or run the model in float32")
    if not np.any(np.abs(places - centre) <= reach):
        raise Defect(f"the profile does not reach position {centre}", "Name a position that it has")
    best = int(np.argmax(heights))
    note = f"the {word} is {profile.value[best]:.4g}, at {names[best]}"
    found = Estimate(
        places[best], note=note, origins=profile.origins, defect=too_few(profile.origins)
    )
    if profile.draws is None or found.defect:  # an uncertain profile has an uncertain peak
        return replace(found, se=None if profile.low is None else np.nan), region
    joined([profile.origins])
    drawn = places[np.argmax(sign * profile.draws, axis=0)]
    low, high = quantile(drawn, TAILS)
    note += f", as in {np.mean(drawn == places[best]):.0%} of resamples"
    found = replace(found, low=np.floor(low), high=np.ceil(high), note=note)
    return found.reaching(found.value), region


def finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def _points(profile: Estimate, names: tuple[str, ...]) -> list[Point]:
    return [
        Point(name=name, value=finite(each.value), low=finite(each.low), high=finite(each.high))
        for name, each in zip(names, replace(profile, draws=None), strict=True)
    ]


def _of_profile(criterion: Criterion, profile: Estimate) -> Reading:
    names = profile.labels or tuple(map(str, range(len(profile))))
    curve = _points(profile, names)
    try:
        if not np.isfinite(profile.value).all():
            first = names[int(np.isfinite(profile.value).argmin())]
            raise profile.defect or Defect(f"the profile has no value at {first}", "Leave that out")
        if criterion.order:
            return Reading(_smallest_step(profile, names, criterion.order), curve=curve)
        return Reading(*_extreme(profile, names, criterion), curve)
    except Defect as defect:
        return Reading(Estimate.undefined(defect), curve=curve)


def read(criterion: Criterion, measured: Measured) -> Reading:
    """The number that a criterion asks about, out of what a test measured."""
    estimate = as_estimate(measured)
    shape, is_profile = estimate.shape, bool(criterion.order) or criterion.extreme is not None
    if is_profile and len(shape) == 1 and shape[0] > 1:
        found, place, curve = _of_profile(criterion, estimate)
    elif (is_profile or shape) and not (shape == () and math.isnan(estimate.value)):
        wanted = "a sequence of at least two values" if is_profile else "one value"
        raise LayerclaimsError(
            f"claim.check was given the shape {shape}, but this criterion needs {wanted}. "
            "Check how the test indexes its statistic."
        )
    else:
        found, place, curve = Reading(estimate)
    applied = soundness.as_applied(criterion, found)
    if found.low is None and (applied.uses_interval or applied.p_below or applied.standard_errors):
        if lacking := max((each.lacking for each in found.origins), default=""):
            raise MissingEvidence(lacking)
    return Reading(replace(found, draws=None), place, curve)


def decide(
    criterion: Criterion,
    reading: Reading,
    *,
    figure: PrintedFigure | None = None,
    family: int = 1,
    tries: int = 1,
) -> Judgement:
    """Apply a criterion. Every verdict comes from here.

    `family` is the number of tests that Bonferroni's correction is over, and `tries` the number of
    chances that the claim's rule gives a cell to pass by luck.
    """
    if defect := soundness.defect(criterion, reading.found):
        return Judgement.undefined(defect)
    criterion = soundness.as_applied(criterion, estimate := reading.found)
    said = [estimate.note]
    if finite(estimate.low) is None and finite(estimate.se):
        said.append(f"its standard error is {number(estimate.se, 2)}")
    if tries > 1 and (criterion.uses_interval or criterion.p_below):
        said.append(f"adjusted for {tries} chances to pass")
        # A wider interval would make it easier to include a number.
        estimate = estimate.widened(tries if criterion.includes is None else 1)
    numbers = {each.name: getattr(estimate, each.name) for each in fields(Measurement)}
    if estimate.low == estimate.high and criterion.extreme is None:  # which would look certain
        numbers |= {"low": None, "high": None}
    times = family if criterion.correction else tries if criterion.p_below else 1
    for name in ("pvalue", "smallest_pvalue"):
        numbers[name] = numbers[name] and min(numbers[name] * times, 1)
    found = Measurement(**{name: float(each) for name, each in numbers.items() if each is not None})
    verdict = meets(criterion, found, figure=figure, place=reading.place)
    if is_out_of_reach(criterion, found):
        said = [f"{OUT_OF_REACH} {found.smallest_pvalue:.2g}", estimate.note]
    elif verdict is Verdict.INCONCLUSIVE and not reading.place:
        said.append(precision.advice(criterion, found, estimate.origins))
    return Judgement(verdict, found, "; ".join(filter(None, said)))


def judge(criterion: Criterion, measured: Measured, **options: Any) -> Judgement:
    return decide(criterion, read(criterion, measured), **options)
