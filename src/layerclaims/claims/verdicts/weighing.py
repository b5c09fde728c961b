"""From readings to the results of cells, and from cells to an overall verdict."""

import math

from layerclaims.claims.registration.levels import Level, Levels
from layerclaims.claims.verdicts import judging, vacuity
from layerclaims.claims.verdicts.judging import Reading
from layerclaims.claims.verdicts.plan import Case, Spot
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.models.layers import no_such_layer

Outcome = Reading | str  # of a cell's test: a reading, or the reason why there is none


def without_test(case: Case, spot: Spot) -> str | None:
    """Why a cell has no evidence, if it has none. Bad evidence is refused."""
    models = case.models(spot)
    for model in models:
        if not model.level:
            return str(model.missing())
        if model.level is Level.EXTRACTION:
            model.arrays()  # bad evidence gives no verdict, whatever the test reads
    if case.spec.layers is not None or (spot.model and spot.layer is not None):
        blocks = min((model.blocks for model in models), default=0)
        if spot.layer is None or not 0 <= spot.layer <= blocks:
            raise no_such_layer(blocks)
    return None


def cell(case: Case, spot: Spot, outcome: Outcome) -> Cell:
    result = Cell(
        study=case.study.name,
        claim=case.claim,
        cohort=spot.cohort,
        model=spot.model,
        layer=spot.layer,
        part=spot.part,
        printed=spot.figure.printed if spot.figure else "",
        verdict=Verdict.NOT_EVALUATED,
    )
    if isinstance(outcome, str):
        result.note = outcome
        return result
    criterion = case.spec.criterion
    judged = judging.decide(
        criterion, outcome, figure=spot.figure, family=spot.family, tries=spot.tries
    )
    for model in case.models(spot) if outcome.found.scenarios or case.spec.must_hold else ():
        judged = vacuity.checked(case.spec, spot.part, model, outcome.found, judged)
    result.verdict, found, result.note = judged
    if result.verdict is not Verdict.SUPPORTED and not math.isnan(found.value):
        result.worst = list(outcome.found.worst)
    result.level = Levels([m.level for m in case.models(spot) if m.level] or [Level.SIMULATION])
    result.value, result.low, result.high = map(
        judging.finite, (found.value, found.low, found.high)
    )
    if case.spec.status == "registered":
        result.sets = case.study.kind.sets_behind(outcome.found.origins)
    if result.low is not None:
        result.resampled = sorted({(o.method, o.units, o.noun) for o in outcome.found.origins})
    result.curve = list(outcome.curve)
    result.is_position = bool(outcome.place and result.value is not None)
    if criterion.p_below:
        result.pvalue = judging.finite(found.pvalue)
    if spot.figure and criterion.standard_errors and found.se:
        result.z = judging.finite((found.value - spot.figure.ends[0]) / (math.sqrt(2) * found.se))
    return result


def _flags(case: Case, cells: list[Cell]) -> dict[str, list[str]]:
    """The flags of the models that were judged, and of baselines that no cohort shows."""
    judged = {spot.model: spot for spot, each in zip(case.spots, cells, strict=True) if each.level}
    models = [model for spot in judged.values() for model in case.models(spot)]
    shown = {name for cohort in case.study.registration.cohorts.values() for name in cohort.models}
    models += [m.baseline for m in models if m.spec.baseline and m.spec.baseline not in shown]
    return {model.id: [*model.remarks()] for model in models if model.remarks()}


def overall(case: Case, cells: list[Cell]) -> Overall:
    """Combine layers, then parts, then models, each by its registered rule."""
    assert case.cohort
    holds, by_model = case.spec.holds, {}
    for model, own in grouped(cells, lambda each: each.model).items():
        parts = []
        for row in grouped(own, lambda each: each.part).values():
            rule = "all" if row[0].layer is None else holds.layers
            parts.append(combine((each.verdict for each in row), rule))
        by_model[model] = combine(parts, case.spec.over_parts or "all")
    whole_cohort = case.registered and case.spec.per == "model"
    return Overall(
        study=case.study.name,
        claim=case.claim,
        cohort=case.cohort,
        part=case.part,
        verdict=combine(by_model.values(), holds.models if whole_cohort else "all"),
        level=Levels.of(each.level for each in cells),
        by_model=by_model,
        flags=_flags(case, cells),
        cells=cells,
    )
