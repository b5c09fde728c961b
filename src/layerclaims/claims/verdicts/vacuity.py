"""Whether a gate could have failed. One that could not gives no verdict."""

import math
from collections.abc import Mapping
from typing import Any

from layerclaims._words import number
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Model
from layerclaims.claims.verdicts import soundness
from layerclaims.claims.verdicts.conditions import is_within_bounds
from layerclaims.claims.verdicts.judging import Judgement
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.errors import Defect
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import CHANCE, PERFECT, UNTIED

_CHEAPER = {"layer", "width", "precision"}


def _passes(criterion: Criterion, value: float) -> bool:
    return is_within_bounds(criterion, value, value)


def by_chance(
    criterion: Criterion, model: Model, found: Estimate, judged: Judgement
) -> Judgement | None:
    """What takes a judgement's place, if a model that knows nothing would pass or its ties decide.

    A claim that a perfect model would fail, as that a label cannot be read, is left alone.
    """
    is_open = judged.verdict is not Verdict.NOT_SUPPORTED and not math.isnan(judged.found.value)
    if not (is_open and any(criterion.regions())):
        return None
    applied, measured = soundness.as_applied(criterion, found), judged.found

    def would_pass(value: float) -> bool:
        """With the same interval about that value."""
        ends = (measured.low, measured.high) if applied.uses_interval else (None, None)
        low, high = (value if end is None else end + value - measured.value for end in ends)
        return is_within_bounds(criterion, low, high)

    def chance_passes(value: float) -> bool:
        # To be no worse is easy for a weak baseline. To be better takes more than an even score.
        if _passes(criterion, 0) and len(found.scenarios) > 1:
            return _passes(criterion, value)
        return would_pass(value) and not criterion.p_below

    is_two_sided = not (_passes(criterion, 1e300) or _passes(criterion, -1e300))
    rewarded = {
        score: values
        for score, values in found.scenarios.items()
        if score.model == model.id and not score.is_reference
        if _passes(criterion, values[PERFECT]) or (is_two_sided and len(found.scenarios) > 1)
    }
    said = f"{number(measured.value)} ({found.note})" if found.note else number(measured.value)
    if rewarded and all(chance_passes(each[CHANCE]) for each in rewarded.values()):
        score, values = next(iter(rewarded.items()))
        reason = (
            f"this cannot fail, as a model that knows nothing would pass with "
            f"{number(values[CHANCE])}, where {model.label} has {said}"
        )
        return Judgement.undefined(Defect(reason, score.advice))
    untied = measured.value + sum(v[UNTIED] - measured.value for v in found.scenarios.values())
    if judged.verdict is Verdict.SUPPORTED and not would_pass(untied):
        if gap := max(score.gap for score in found.scenarios):
            reason = (
                f"{said} passes only as {gap}. With its usual score there it is {number(untied)}"
            )
            return Judgement.undefined(Defect(reason, "Import a run of every query"))
        reason = (
            f"{said} passes only by the order of the ids, which breaks ties. With ties broken at "
            f"random it is {number(untied)}"
        )
        remedy = "Check that the scores vary, and use ids that say nothing of relevance"
        return Judgement.undefined(Defect(reason, remedy))
    return None


def _against_itself(model: Model, found: Estimate, settings: Mapping[str, Any]) -> Defect | None:
    """Two ids with one evidence. One id on both sides is how a study asks about cheaper options."""
    baseline, scores = model.baseline if model.spec.baseline else model, [*found.scenarios]
    is_alone = len(model.study.registration.model_ids) == 1
    if is_alone and len(scores) > 1 and len({s._replace(is_reference=False) for s in scores}) == 1:
        if model.study.registration.baseline:
            reason = f"{model.label} is compared with itself, as it is served"
            return Defect(reason, "Name another model, or a cheaper layer, width or precision")
    if baseline.id == model.id or not (model.level is baseline.level is Level.EXTRACTION):
        return None
    ours, theirs = (
        {score.serving for score in found.scenarios if score.model == each.id}
        for each in (model, baseline)
    )
    if ours & theirs or not (found.scenarios or settings.keys() & _CHEAPER):
        if (made := model.fixture().provenance).has_the_evidence_of(baseline.fixture().provenance):
            return Defect(
                f"{model.label} and its baseline {baseline.label} have one evidence, {made.named}",
                "Extract or import the right one, with --replace",
            )
    return None


def _of_other_rows(found: Estimate, settings: Mapping[str, Any]) -> Defect | None:
    scores = [score._asdict() for score in found.scenarios if score.name]
    for key in ("name", "segment"):
        if scores and key in settings and all(each[key] != settings[key] for each in scores):
            return Defect(
                f"its part has the {key} {settings[key]!r}, and the test measured other rows",
                "Pass **claim.settings to the statistic",
            )
    return None


def is_no_worse(criterion: Criterion, found: Estimate) -> bool:
    """Whether it compares two scores, and a tie between them passes."""
    is_comparison = len({(score.model, score.is_reference) for score in found.scenarios}) > 1
    return is_comparison and any(criterion.regions()) and _passes(criterion, 0)


def checked(
    spec: ClaimSpec, part: str, model: Model, found: Estimate, judged: Judgement
) -> Judgement:
    """A cell's judgement, unless it is of a gate that could not have failed.

    A gate is a claim that must hold, or that one model is no worse than another.
    """
    is_gate, settings = (
        spec.must_hold or is_no_worse(spec.criterion, found),
        spec.settings_for(part),
    )
    has_no_loser = any(math.isclose(s[CHANCE], s[PERFECT]) for s in found.scenarios.values())
    if not (is_gate or has_no_loser) or math.isnan(judged.found.value):
        return judged
    if defect := _of_other_rows(found, settings) or _against_itself(model, found, settings):
        return Judgement.undefined(defect)
    return by_chance(spec.criterion, model, found, judged) or judged
