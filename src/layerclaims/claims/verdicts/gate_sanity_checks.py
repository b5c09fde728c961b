"""Take the verdict away from a gate that could not have failed.

A *gate* is a claim that is meant to stop a bad model: one that is marked `must_hold`, or one that a
candidate is no worse than its baseline. A green gate is worthless if any of these is true:

- The test measured other rows than its part names.
- The candidate is compared with itself.
- A model that knows nothing would also pass, as it does when the baseline is itself at chance.
- It passes only because of how ties were broken, or because its baseline lacks some queries.

The last two checks read an Estimate's `scenarios`. For each score that went into the statistic,
these hold what the statistic would be if that score were at chance, perfect, or free of ties.
"""

import math
from collections.abc import Mapping

from layerclaims._words import number
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Model
from layerclaims.claims.verdicts.conditions import (
    CellNumbers,
    is_within_bounds,
    with_interval_decided,
)
from layerclaims.claims.verdicts.judging import Judgement
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.errors import Defect
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import CHANCE, PERFECT, UNTIED, Score

_SERVING_OPTIONS = {"layer", "width", "precision"}  # settings that make a model cheaper to serve
_HUGE = 1e300  # beyond any finite bound of a criterion


def check_gate(
    spec: ClaimSpec, part: str, model: Model, estimate: Estimate, judgement: Judgement
) -> Judgement:
    """Return a cell's judgement, or an undefined one if it is of a gate that could not fail.

    A claim that is no gate is checked too if chance already gives it a perfect score. `part` and
    `model` say which cell this is, and `judgement` is what the criterion made of its `estimate`.
    """
    if math.isnan(judgement.numbers.value):
        return judgement
    is_gate = spec.must_hold or is_claim_of_no_worse(spec.criterion, estimate)
    if not (is_gate or _is_perfect_by_chance(estimate)):
        return judgement
    settings = spec.settings_for(part)
    defect = _wrong_rows(estimate, settings) or _comparison_with_itself(model, estimate, settings)
    if defect:
        return Judgement.undefined(defect)
    return overrule_if_chance_passes(spec.criterion, model, estimate, judgement) or judgement


def is_claim_of_no_worse(criterion: Criterion, estimate: Estimate) -> bool:
    """Tell whether a statistic compares two scores, and a tie between them meets the criterion."""
    sides = {(score.model, score.is_reference) for score in estimate.scenarios}
    return len(sides) > 1 and any(criterion.regions()) and _value_passes(criterion, 0)


def overrule_if_chance_passes(
    criterion: Criterion, model: Model, estimate: Estimate, judgement: Judgement
) -> Judgement | None:
    """Return an undefined judgement if chance or ties would pass the criterion, and else None.

    A judgement of "not supported" always stands, since that gate evidently could fail.
    """
    numbers = judgement.numbers
    if judgement.verdict is Verdict.NOT_SUPPORTED or math.isnan(numbers.value):
        return None
    if not any(criterion.regions()):
        return None
    defect = _pass_by_chance(criterion, model, estimate, numbers)
    if not defect and judgement.verdict is Verdict.SUPPORTED:
        defect = _pass_by_ties(criterion, estimate, numbers)
    return Judgement.undefined(defect) if defect else None


def _is_perfect_by_chance(estimate: Estimate) -> bool:
    """Tell whether the statistic is the same if some score is at chance as if it is perfect."""
    scenarios = estimate.scenarios.values()
    return any(math.isclose(values[CHANCE], values[PERFECT]) for values in scenarios)


def _value_passes(criterion: Criterion, value: float) -> bool:
    """Tell whether a value meets the criterion's bounds, if it is taken to be exact."""
    return is_within_bounds(criterion, value, value)


def _passes_if_moved_to(
    value: float, criterion: Criterion, estimate: Estimate, numbers: CellNumbers
) -> bool:
    """Tell whether the cell would pass with another value, and the same interval around it."""
    low = high = value
    shift = value - numbers.value  # If this is 0, rounding must not move an end across a bound.
    if with_interval_decided(criterion, estimate).uses_interval:
        if numbers.low is not None:
            low = numbers.low + shift
        if numbers.high is not None:
            high = numbers.high + shift
    return is_within_bounds(criterion, low, high)


def _value_with_note(estimate: Estimate, numbers: CellNumbers) -> str:
    if estimate.note:
        return f"{number(numbers.value)} ({estimate.note})"
    return number(numbers.value)


def _scores_that_should_matter(
    criterion: Criterion, model: Model, estimate: Estimate
) -> list[Score]:
    """List the model's own scores that the claim wants to be good, or to match another's.

    That leaves out a score whose perfect value would fail, as in a claim that a label cannot be
    read. Such a claim is meant to pass by chance.
    """
    is_range = not (_value_passes(criterion, _HUGE) or _value_passes(criterion, -_HUGE))
    is_claim_of_match = is_range and len(estimate.scenarios) > 1
    scores = []
    for score, values in estimate.scenarios.items():
        if score.model != model.id or score.is_reference:
            continue
        if is_claim_of_match or _value_passes(criterion, values[PERFECT]):
            scores.append(score)
    return scores


def _pass_by_chance(
    criterion: Criterion, model: Model, estimate: Estimate, numbers: CellNumbers
) -> Defect | None:
    """Detect a criterion that the model would meet even if it scored at chance."""
    scores = _scores_that_should_matter(criterion, model, estimate)
    if not scores:
        return None
    chance_values = [estimate.scenarios[score][CHANCE] for score in scores]
    if _value_passes(criterion, 0) and len(estimate.scenarios) > 1:
        # For a claim of being no worse, it is bad enough that chance lies within the margin.
        chance_passes = all(_value_passes(criterion, value) for value in chance_values)
    elif criterion.p_below:
        chance_passes = False
    else:
        chance_passes = all(
            _passes_if_moved_to(value, criterion, estimate, numbers) for value in chance_values
        )
    if not chance_passes:
        return None
    return Defect(
        f"this claim cannot fail, because even a model that knows nothing would pass. Such a "
        f"model gets {number(chance_values[0])}, and {model.label} gets "
        f"{_value_with_note(estimate, numbers)}",
        scores[0].advice,
    )


def _pass_by_ties(criterion: Criterion, estimate: Estimate, numbers: CellNumbers) -> Defect | None:
    """Detect a pass that is owed to the breaking of ties, or to queries that a baseline lacks."""
    shifts = [values[UNTIED] - numbers.value for values in estimate.scenarios.values()]
    fair_value = numbers.value + sum(shifts)
    if _passes_if_moved_to(fair_value, criterion, estimate, numbers):
        return None
    value = _value_with_note(estimate, numbers)
    missing_queries = max(score.gap for score in estimate.scenarios)  # in words, or ""
    if missing_queries:
        return Defect(
            f"{value} passes only because {missing_queries}. If that run did as well on them as "
            f"on its other queries, the value would be {number(fair_value)}",
            "Import a run that has every query",
        )
    return Defect(
        f"{value} passes only by the order of the ids, which is used to break tied scores. With "
        f"ties broken at random, the value would be {number(fair_value)}",
        "Check that the scores vary, and use ids that say nothing about relevance",
    )


def _wrong_rows(estimate: Estimate, settings: Mapping[str, object]) -> Defect | None:
    """Detect a test that ignored the set or the segment that its settings name."""
    scores = [score for score in estimate.scenarios if score.name]
    if not scores:
        return None
    measured = {
        "name": [score.name for score in scores],
        "segment": [score.segment for score in scores],
    }
    for key, measured_values in measured.items():
        if key in settings and settings[key] not in measured_values:
            return Defect(
                f"the settings of this cell have {key} = {settings[key]!r}, but the test measured "
                "other rows",
                "Pass **claim.settings to the statistic",
            )
    return None


def _comparison_with_itself(
    model: Model, estimate: Estimate, settings: Mapping[str, object]
) -> Defect | None:
    """Detect a candidate that is its baseline in every respect, under the same id or another.

    One model may well be on both sides if it is served more cheaply on one of them.
    """
    baseline = model.baseline if model.spec.baseline else model
    if _is_only_model_on_both_sides(model, estimate):
        return Defect(
            f"{model.label} is compared with itself, at the same layer, width and precision",
            "Name another model as the candidate, or set a cheaper layer, width or precision",
        )
    if baseline.id == model.id:
        return None
    if model.level is not Level.EXTRACTION or baseline.level is not Level.EXTRACTION:
        return None
    if not _are_served_alike(model, baseline, estimate, settings):
        return None
    provenance = model.fixture().provenance
    if not provenance.is_same_evidence_as(baseline.fixture().provenance):
        return None
    return Defect(
        f"{model.label} and its baseline {baseline.label} have identical evidence, from "
        f"{provenance.description}, so comparing them tests nothing",
        "If one of them came from the wrong weights or file, extract or import it again with "
        "--replace",
    )


def _is_only_model_on_both_sides(model: Model, estimate: Estimate) -> bool:
    """Tell whether a study of one model compares the same score of that model with itself."""
    registration = model.study.registration
    if len(registration.model_ids) > 1 or not registration.baseline:
        return False
    distinct_scores = {score._replace(is_reference=False) for score in estimate.scenarios}
    return len(estimate.scenarios) > 1 and len(distinct_scores) == 1


def _are_served_alike(
    model: Model, baseline: Model, estimate: Estimate, settings: Mapping[str, object]
) -> bool:
    """Tell whether two models were scored at the same layer, width and precision."""
    if not estimate.scenarios:  # The statistic does not say, so go by the claim's settings.
        return _SERVING_OPTIONS.isdisjoint(settings)
    model_options = {score.serving for score in estimate.scenarios if score.model == model.id}
    baseline_options = {score.serving for score in estimate.scenarios if score.model == baseline.id}
    return not model_options.isdisjoint(baseline_options)
