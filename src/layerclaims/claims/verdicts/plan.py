"""List the cells and the overall verdicts that a registration calls for, before any test runs.

A claim on the layers 1 and 2 of a cohort of three models has six cells and one overall verdict.
Each of these seven is a `Case`, and becomes one pytest item.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from layerclaims._memo import memoise
from layerclaims.claims.registration.claims import ClaimSpec, Quorum, cells_needed
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError


class CellAddress(NamedTuple):
    """What a claim's test is given for one cell. The test runs once for each address."""

    subject: str  # a model's id, or a cohort's name if the claim is about whole cohorts
    layer: int | None
    part: str


@dataclass(frozen=True)
class PlannedCell:
    """A cell that is still to be judged, as a member of one cohort.

    A model in two cohorts has two of these at each address. Its test runs only once there, but the
    corrections for multiple comparisons may differ between the cohorts.

    Attributes
    ----------
    model : The model's id, or "" if the claim is about the whole cohort.
    layer : The layer, or None if the claim has no layers or the model's depth is unknown.
    figure : The figure in a publication that the cell's value should reproduce, if there is one.
    family_size : The number of the claim's cells in this cohort, for Bonferroni's correction.
    chances : How many chances the claim has to pass by luck, because not every cell must hold. A
        claim that needs any one of twelve layers has twelve.
    """

    cohort: str
    model: str
    layer: int | None
    part: str
    figure: PrintedFigure | None = None
    family_size: int = 1
    chances: int = 1

    @property
    def address(self) -> CellAddress:
        return CellAddress(self.model or self.cohort, self.layer, self.part)


@dataclass(frozen=True, repr=False)
class Case:
    """What one pytest item is about: a single cell, or an overall verdict on several.

    Attributes
    ----------
    claim : The claim's id.
    cells : The one cell, or all the cells that the overall verdict combines.
    part : The part's name, or "" if the claim has no parts or this verdict combines them.
    cohort : The cohort of an overall verdict, or None for a single cell. In a run with `--model`,
        it is the id of that one model.
    """

    study: Study
    claim: str
    cells: tuple[PlannedCell, ...]
    part: str
    cohort: str | None = None

    @property
    def spec(self) -> ClaimSpec:
        """The claim's table in the registration."""
        return self.study.registration.claims[self.claim]

    @property
    def is_overall(self) -> bool:
        return bool(self.cohort)

    @property
    def cell(self) -> PlannedCell:
        """The only cell of a case that is not an overall verdict."""
        (cell,) = self.cells
        return cell

    @property
    def is_in_registration(self) -> bool:
        """Whether the registration calls for this verdict, so that the record should hold it.

        It does not for a verdict that exists only because of `--model`. This has nothing to do with
        whether the claim's `status` is "registered".
        """
        cohort = self.cohort or self.cells[0].cohort
        return cohort in self.study.registration.cohorts

    def models(self, cell: PlannedCell) -> list[Model]:
        """List the models of one cell, each with only the evidence that the claim allows."""
        model_ids = _model_ids(self.study, self.spec, cell.cohort, cell.model)
        return [self.study.model(model_id).restricted(self.spec.evidence) for model_id in model_ids]

    def all_models(self) -> list[Model]:
        """List the distinct models of all the cells."""
        models = []
        for cell in self.cells:
            models += self.models(cell)
        return list(dict.fromkeys(models))

    def __repr__(self) -> str:
        """Return the id of the pytest item, such as H1-gpt2-L6-eucl or H1-overall-open-eucl."""
        first = self.cells[0]
        subject = self.study.model(first.model).label if first.model else first.cohort
        pieces = [self.claim]
        if self.cohort:
            pieces += ["overall", self.cohort if self.is_in_registration else subject]
        else:
            pieces.append(subject)
            if first.layer is not None:
                pieces.append(f"L{first.layer}")
        pieces.append(_typeable(self.part))
        return "-".join(piece for piece in pieces if piece)


def _typeable(part: str) -> str:
    """Spell a part's name, which may be a whole phrase, so that it can be typed after `-k`."""
    part = part.replace("α", "alpha").replace("ρ", "rho").replace("'", "")
    return re.sub(r"[^\w.-]+", "_", part)


def _model_ids(study: Study, spec: ClaimSpec, cohort: str, model_id: str) -> Sequence[str]:
    """Return one model's id, or if that is "", the ids of all the claim's models in the cohort."""
    if model_id:
        return [model_id]
    return study.registration.members(spec)[cohort]


def _layers(study: Study, spec: ClaimSpec, model_ids: Sequence[str]) -> Sequence[int | None]:
    """List the layers at which a claim is tested. Several models use those of the shallowest.

    The result is `[None]` if the claim has no layers. It is that too if the layers are unknown,
    as when a model has no evidence. One cell then stands for them all, and reports the reason.
    """
    if spec.layers is None or not model_ids:
        return [None]
    try:
        models = [study.model(model_id) for model_id in model_ids]
        layers = min(models, key=lambda model: model.blocks).layers(spec.layers)
    except LayerclaimsError:
        return [None]
    return layers or [None]


def _cells_of_model(
    study: Study, spec: ClaimSpec, cohort: str, model_id: str
) -> Iterator[PlannedCell]:
    """Yield a claim's cells for one model, or for the whole cohort if `model_id` is ""."""
    if spec.figures:
        for figure in spec.figures:
            if figure.model in (None, model_id):
                yield PlannedCell(cohort, model_id, figure.layer, figure.part, figure)
        return
    layers = _layers(study, spec, _model_ids(study, spec, cohort, model_id))
    for part in spec.part_names:
        for layer in layers:
            yield PlannedCell(cohort, model_id, layer, part)


def _chances(quorum: Quorum | None, total: int) -> int:
    """Count the chances to pass by luck, when only a quorum of `total` things must hold.

    To show that k of m hold, each is tested at 1 / (m - k + 1) of the significance level. That is
    Bonferroni's test of a partial conjunction (Benjamini and Heller 2008).
    """
    return max(total - cells_needed(quorum or "all", total) + 1, 1)


def _cells_of_cohort(
    study: Study, spec: ClaimSpec, cohort: str, model_ids: Iterable[str]
) -> list[PlannedCell]:
    """List a claim's cells in one cohort, each with its corrections for multiple comparisons."""
    cells: list[PlannedCell] = []
    for model_id in model_ids:
        cells += _cells_of_model(study, spec, cohort, model_id)

    holds = spec.holds
    chances_from_models = _chances(holds.models, len({cell.model for cell in cells}))
    chances_from_parts = _chances(holds.parts, len(spec.part_names))
    layer_counts = Counter((cell.model, cell.part) for cell in cells)
    corrected_cells = []
    for cell in cells:
        chances = 1
        if holds.adjust:
            chances_from_layers = _chances(holds.layers, layer_counts[cell.model, cell.part])
            chances = chances_from_models * chances_from_parts * chances_from_layers
        corrected_cells.append(replace(cell, family_size=len(cells), chances=chances))
    return corrected_cells


def _cells_by_cohort(study: Study, spec: ClaimSpec) -> dict[str, list[PlannedCell]]:
    """Group a claim's cells for an ordinary run, which gives a verdict for each cohort."""
    cells = {}
    for cohort, members in study.registration.members(spec).items():
        model_ids = [""] if spec.per == "cohort" else members
        cells[cohort] = _cells_of_cohort(study, spec, cohort, model_ids)
    return cells


def _cells_by_selected_model(study: Study, spec: ClaimSpec) -> dict[str, list[PlannedCell]]:
    """Group a claim's cells for a run with `--model`, which gives a verdict for each model.

    A registered model keeps the corrections of its first cohort, so that its cells get the same
    verdicts as in a full run.
    """
    if spec.per != "model":
        return {}
    members = study.registration.members(spec)
    cells = {}
    for model in study.selected:
        cohorts = [cohort for cohort, model_ids in members.items() if model.id in model_ids]
        if cohorts:
            cohort_cells = _cells_of_cohort(study, spec, cohorts[0], members[cohorts[0]])
            cells[model.id] = [cell for cell in cohort_cells if cell.model == model.id]
        elif not model.registered and spec.suits_any_model:
            cells[model.id] = _cells_of_cohort(study, spec, model.id, [model.id])
    return cells


@memoise
def cases(study: Study, claim: str, *, by_model: bool) -> list[Case]:
    """List a claim's overall verdicts, and then its cells, one for each address.

    `by_model` says whether the run has the option `--model`.
    """
    spec = study.registration.claims[claim]
    groups = _cells_by_selected_model(study, spec) if by_model else _cells_by_cohort(study, spec)
    overall_cases = []
    cell_cases: dict[CellAddress, Case] = {}
    for cohort, cells in groups.items():
        by_part = grouped(cells, lambda cell: "" if spec.quorum_of_parts else cell.part)
        for part, cells_of_part in by_part.items():
            overall_cases.append(Case(study, claim, tuple(cells_of_part), part, cohort))
        for cell in cells:
            cell_cases.setdefault(cell.address, Case(study, claim, (cell,), cell.part))
    return [*overall_cases, *cell_cases.values()]


def every_case(studies: Iterable[Study], *, by_model: bool) -> Iterator[Case]:
    """Yield the cases of every claim of some studies."""
    for study in studies:
        for claim in study.registration.claims:
            yield from cases(study, claim, by_model=by_model)
