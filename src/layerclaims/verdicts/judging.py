"""From what a test measured to a cell's verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.registration.criteria import Criterion, Region
from layerclaims.registration.layers import locate
from layerclaims.registration.printed import PrintedFigure
from layerclaims.stats.arrays import floats, quantile
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS, Origins, joined
from layerclaims.verdicts import precision
from layerclaims.verdicts.conditions import Measurement, is_out_of_reach, meets
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import Point

Measured = Estimate | ArrayLike | Sequence[float | Estimate] | Mapping[str, float | Estimate]


class Reading(NamedTuple):
    """What is kept of a cell's statistic. `place` is where a peak or a trough may lie."""

    found: Measurement
    note: str = ""
    place: Region | None = None
    origins: Origins = frozenset()
    curve: Sequence[Point] = ()


class Judgement(NamedTuple):
    verdict: Verdict
    found: Measurement
    note: str


def _estimate(measured: Measured) -> Estimate:
    if isinstance(measured, Mapping):
        return _estimate(list(measured.values())).labelled([str(name) for name in measured])
    if isinstance(measured, list | tuple) and any(isinstance(e, Estimate) for e in measured):
        return Estimate.stack([_estimate(each) for each in measured])
    if np.asarray(getattr(measured, "value", measured)).dtype.kind not in "iuf":
        raise LayerclaimsError(
            f"claim.check was given {measured!r:.60}. Give it the statistic itself, as a number "
            "or an Estimate: the comparison belongs in the registration's criterion."
        )
    return measured if isinstance(measured, Estimate) else Estimate(floats(measured))


def _smallest_step(profile: Estimate, names: tuple[str, ...], order: str) -> Estimate:
    sign = 1 if order == "increasing" else -1
    found = profile.derive(lambda x: np.min(sign * np.diff(x, axis=0), axis=0))
    steps = sign * np.diff(profile.value)
    wrong = [
        f"{profile.value[i]:.4g} at {names[i]}, then {profile.value[i + 1]:.4g} at {names[i + 1]}"
        for i in np.flatnonzero(steps <= 0)[:3]
    ]
    return replace(found, note="; ".join(["the smallest step", *wrong]))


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
    if np.isnan(heights).any() or np.sum(heights == heights.max()) > 1:
        said = [f"the profile is tied or undefined, so has no {word}", profile.note]
        return Estimate(math.nan, note="; ".join(filter(None, said))), region
    if not np.any(np.abs(places - centre) <= reach):
        return Estimate(math.nan, note=f"the profile does not reach position {centre}"), region
    best = int(np.argmax(heights))
    found = Estimate(
        places[best], note=f"the {word} is {profile.value[best]:.4g}, at {names[best]}"
    )
    if profile.draws is not None:
        joined([profile.origins])
        drawn = places[np.argmax(sign * profile.draws, axis=0)]
        low, high = quantile(drawn, TAILS)
        share = f", as in {np.mean(drawn == places[best]):.0%} of resamples"
        found = replace(found, low=np.floor(low), high=np.ceil(high), note=found.note + share)
    return found, region


def finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def _points(profile: Estimate, names: tuple[str, ...]) -> list[Point]:
    return [
        Point(name=name, value=finite(each.value), low=finite(each.low), high=finite(each.high))
        for name, each in zip(names, replace(profile, draws=None), strict=True)
    ]


def read(criterion: Criterion, measured: Measured) -> Reading:
    """The numbers that a criterion asks about, out of what a test measured."""
    estimate, place = _estimate(measured), None
    origins, curve = estimate.origins, []
    is_profile = bool(criterion.order) or criterion.extreme is not None
    shape = np.shape(estimate.value)
    if is_profile and len(shape) == 1 and shape[0] > 1:
        names = estimate.labels or tuple(map(str, range(shape[0])))
        curve = _points(estimate, names)
        if criterion.order:
            estimate = _smallest_step(estimate, names, criterion.order)
        else:
            estimate, place = _extreme(estimate, names, criterion)
    elif (is_profile or shape) and not (shape == () and math.isnan(estimate.value)):
        wanted = "a sequence of at least two values" if is_profile else "one value"
        raise LayerclaimsError(
            f"claim.check was given the shape {shape}, but this criterion needs {wanted}. "
            "Check how the test indexes its statistic."
        )
    numbers = {
        name: float(getattr(estimate, name))
        for name in ("value", "low", "high", "se", "pvalue", "smallest_pvalue")
        if getattr(estimate, name) is not None
    }
    if criterion.uses_interval and "low" not in numbers:
        if lacking := max((each.lacking for each in origins), default=""):
            raise MissingEvidence(lacking)
    if numbers.get("low", -math.inf) > numbers.get("high", math.inf):
        raise LayerclaimsError("claim.check was given an interval whose ends are swapped.")
    return Reading(Measurement(**numbers), estimate.note, place, origins, curve)


def decide(
    criterion: Criterion, reading: Reading, *, figure: PrintedFigure | None = None, family: int = 1
) -> Judgement:
    """Apply a criterion. `family` is the number of tests that a correction is over."""
    found, note = reading.found, reading.note
    if criterion.correction:
        pvalue, smallest = (
            p and min(p * family, 1.0) for p in (found.pvalue, found.smallest_pvalue)
        )
        found = replace(found, pvalue=pvalue, smallest_pvalue=smallest)
    if not math.isfinite(found.value):
        note = note or "the statistic is undefined"
    elif is_out_of_reach(criterion, found):
        note = f"so few observations cannot give p below {found.smallest_pvalue:.2g}"
    verdict = meets(criterion, found, figure=figure, place=reading.place)
    said = [note, precision.bias(found), precision.caution(criterion, found, reading.origins)]
    if verdict is Verdict.INCONCLUSIVE and not reading.place:
        said.append(precision.advice(criterion, found, reading.origins))
    return Judgement(verdict, found, "; ".join(filter(None, said)))


def judge(
    criterion: Criterion,
    measured: Measured,
    *,
    figure: PrintedFigure | None = None,
    family: int = 1,
) -> Judgement:
    return decide(criterion, read(criterion, measured), figure=figure, family=family)
