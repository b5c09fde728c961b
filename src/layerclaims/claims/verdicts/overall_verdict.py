"""Combine the verdicts of a claim's cells into its overall verdict for one cohort.

A cell is one combination of a claim's models, layers and parts, and a cohort is a registered group
of models. A *quorum* says how many verdicts must be supported, such as "all" or 3. A claim's
`holds` has a quorum for its layers, its parts and its models.
"""

from collections.abc import Sequence

from layerclaims.claims.registration.claims import ClaimSpec, Quorum
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.study import Model
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.claims.verdicts.results import Cell, Overall, grouped


def judge_overall(case: Case, cells: list[Cell]) -> Overall:
    """Combine layers, then parts, then models, each by its rule in the claim's `holds`.

    `cells` has the result of each of the case's cells, in the same order. A claim with
    `per = "cohort"` tests all its models together, so it has one verdict under the model id "".
    """
    assert case.cohort
    by_model = {}
    for model_id, cells_of_model in grouped(cells, lambda cell: cell.model).items():
        by_model[model_id] = _verdict_of_model(case.spec, cells_of_model)
    # A rule such as "at least 3 models" makes no sense for the one model of a run with --model.
    counts_models = case.is_in_registration and case.spec.per == "model"
    quorum: Quorum = case.spec.holds.models if counts_models else "all"
    return Overall(
        study=case.study.name,
        claim=case.claim,
        cohort=case.cohort,
        part=case.part,
        verdict=combine(by_model.values(), quorum),
        level=Levels.of(cell.level for cell in cells),
        by_model=by_model,
        flags=_remarks_by_model(case, cells),
        cells=cells,
    )


def _verdict_of_model(spec: ClaimSpec, cells: Sequence[Cell]) -> Verdict:
    """Combine one model's cells over the layers of each part, and then over the parts."""
    verdicts_of_parts = []
    for cells_of_part in grouped(cells, lambda cell: cell.part).values():
        has_layers = cells_of_part[0].layer is not None
        quorum: Quorum = spec.holds.layers if has_layers else "all"
        verdicts_of_parts.append(combine([cell.verdict for cell in cells_of_part], quorum))
    return combine(verdicts_of_parts, spec.quorum_of_parts or "all")


def _remarks_by_model(case: Case, cells: Sequence[Cell]) -> dict[str, list[str]]:
    """Gather the remarks on the evidence of each model that was judged.

    A remark is a fact to show beside a model's verdicts, such as that some texts were cut short. A
    baseline's remarks are included if it is in no cohort, as the report has them nowhere else.
    """
    one_cell_per_model = {}
    for planned, cell in zip(case.cells, cells, strict=True):
        if cell.level:  # A cell that was not evaluated has no level of evidence.
            one_cell_per_model[planned.model] = planned
    judged_models: list[Model] = []
    for planned in one_cell_per_model.values():
        judged_models += case.models(planned)

    cohort_members: set[str] = set()
    for cohort in case.study.registration.cohorts.values():
        cohort_members.update(cohort.models)
    baselines = []
    for model in judged_models:
        if model.spec.baseline and model.spec.baseline not in cohort_members:
            baselines.append(model.baseline)

    remarks: dict[str, list[str]] = {}
    for model in [*judged_models, *baselines]:
        if model.remarks():
            remarks[model.id] = list(model.remarks())
    return remarks
