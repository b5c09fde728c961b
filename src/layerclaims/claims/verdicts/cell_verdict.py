"""Build the result of one cell from what its test measured, or from the reason why it could not.

A *cell* is one claim at one model, layer and part. Here `case` gives the study and the claim, and
`planned` gives the cell as a member of one cohort. The two are separate because a model in two
cohorts is tested once but judged twice, with each cohort's corrections for multiple comparisons.
"""

import math

from layerclaims.claims.registration.levels import Level, Levels
from layerclaims.claims.verdicts.checked_statistic import CheckedStatistic
from layerclaims.claims.verdicts.gate_sanity_checks import check_gate
from layerclaims.claims.verdicts.judging import Judgement, judge
from layerclaims.claims.verdicts.plan import Case, PlannedCell
from layerclaims.claims.verdicts.profiles import finite_or_none
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell
from layerclaims.models.layers import no_such_layer
from layerclaims.stats.interval_methods import interval_methods


def check_evidence(case: Case) -> None:
    """Raise an error unless the evidence for a single cell is fit for its test to run on.

    That is MissingEvidence if a model has none, and a Defect if the evidence is unsound or the
    model lacks the cell's layer. A damaged or stale fixture raises another LayerclaimsError.
    """
    planned = case.cell
    models = case.models(planned)
    for model in models:
        if not model.level:
            raise model.missing()
        if model.level is Level.EXTRACTION:
            model.arrays()  # This raises for bad evidence, even if the test would not read it.
    # A claim without `layers` can still have a printed figure that names a layer of one model.
    names_layer_of_model = planned.model and planned.layer is not None
    if case.spec.layers is not None or names_layer_of_model:
        blocks = min((model.blocks for model in models), default=0)
        if planned.layer is None or not 0 <= planned.layer <= blocks:
            raise no_such_layer(blocks)


def unevaluated_cell(case: Case, planned: PlannedCell, reason: str) -> Cell:
    """Make the result of a cell that could not be evaluated, for a reason given in sentences."""
    return Cell(
        study=case.study.name,
        claim=case.claim,
        cohort=planned.cohort,
        model=planned.model,
        layer=planned.layer,
        part=planned.part,
        printed=planned.figure.printed if planned.figure else "",
        verdict=Verdict.NOT_EVALUATED,
        note=reason,
    )


def judge_cell(case: Case, planned: PlannedCell, statistic: CheckedStatistic) -> Cell:
    """Judge the statistic that a cell's test checked, and gather what the report shows of it.

    `statistic` is what the test passed to `claim.check`, reduced to one number with its interval.
    The docstring of `Cell` explains each field that is filled in here.
    """
    criterion = case.spec.criterion
    estimate = statistic.estimate
    verdict, numbers, note = _judge_with_sanity_checks(case, planned, statistic)
    levels = [model.level for model in case.models(planned) if model.level]

    cell = unevaluated_cell(case, planned, reason="")  # This fills in which cell it is.
    cell.verdict = verdict
    cell.note = note
    cell.level = Levels(levels or [Level.SIMULATION])  # A simulation is about no model.
    cell.value = finite_or_none(numbers.value)
    cell.low = finite_or_none(numbers.low)
    cell.high = finite_or_none(numbers.high)
    if criterion.p_below:
        cell.pvalue = finite_or_none(numbers.pvalue)
    if planned.figure and criterion.standard_errors and numbers.se:
        # The published figure came from another sample, so the difference has twice the variance.
        error_of_difference = math.sqrt(2) * numbers.se
        cell.z = finite_or_none(planned.figure.distance_to(numbers.value) / error_of_difference)

    if verdict is not Verdict.SUPPORTED and not math.isnan(numbers.value):
        cell.worst = list(estimate.worst)  # These rows lose most against the baseline.
    if case.spec.status == "registered":
        # `preregistration_status` checks that these sets of stimuli were first read after the lock.
        cell.sets = case.study.kind.sets_behind(estimate.origins)
    if cell.low is not None:  # The report says how the interval was made.
        cell.interval_methods = interval_methods(estimate)
    cell.curve = list(statistic.curve)
    # For a claim about a peak or a trough, the value is its position in the curve.
    cell.is_position = statistic.allowed_positions is not None and cell.value is not None
    return cell


def _judge_with_sanity_checks(
    case: Case, planned: PlannedCell, statistic: CheckedStatistic
) -> Judgement:
    """Apply the claim's criterion, and withdraw the verdict if the claim could not have failed.

    `check_gate` does the latter, in every mode of a run, to a claim that is meant to stop a bad
    model. It makes the cell inconclusive if, say, a model that knows nothing would also pass.
    """
    judgement = judge(
        case.spec.criterion,
        statistic,
        figure=planned.figure,
        family_size=planned.family_size,
        chances=planned.chances,
    )
    # `scenarios` holds what the statistic would be if a score behind it were at chance or perfect.
    if statistic.estimate.scenarios or case.spec.must_hold:
        for model in case.models(planned):
            judgement = check_gate(case.spec, planned.part, model, statistic.estimate, judgement)
    return judgement
