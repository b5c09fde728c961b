"""Arrange one claim's results for every document to read.

A *cell* is a claim's verdict at one model, layer and part. A *part* is one of several ways in which
the claim is measured, such as a metric. An *overall* verdict combines the cells of one part for a
*cohort*, which is a group of models. Its part is "" if the claim has no parts, or if it combines
them all in one verdict, as `quorum_of_parts` tells.

A *check* is another claim that examines this one. It is either a *variant*, which repeats the claim
with another fair choice of analysis, or a *control*, which claims that the effect beats a null such
as shuffled labels. The *source* is the publication that the study replicates, if there is one.

A claim needs to find its checks among the study's other claims. So `JudgedStudy`, which holds a
study's claims and the names of its models, is here too. `views.StudyView` builds on it.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from layerclaims._words import listing, number
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.registration.report import FindingWording
from layerclaims.claims.study import StimuliDescription, Study
from layerclaims.claims.verdicts import robustness
from layerclaims.claims.verdicts.plan import Case, PlannedCell
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall, grouped, reasons_missing
from layerclaims.errors import LayerclaimsError
from layerclaims.models import layers as layer_rules
from layerclaims.report.amendments import DescribedChange
from layerclaims.report.escaping import slug
from layerclaims.report.lock_view import LockView, PreregistrationView
from layerclaims.report.run import RenderedExhibit, RunResults


def extreme_cells(cells: Iterable[Cell]) -> tuple[Cell, Cell]:
    """Return the cells with the lowest and the highest value. Every cell must have a value."""
    ordered = sorted(cells, key=lambda cell: cell.value or 0)
    return ordered[0], ordered[-1]


def value_range(cells: Iterable[Cell], digits: int) -> str:
    """Word the cells' values as "0.5" or as "0.5 to 0.8", or return "" if none has a value.

    `digits` is the number of significant digits.
    """
    cells_with_values = [cell for cell in cells if cell.value is not None]
    if not cells_with_values:
        return ""
    lowest, highest = extreme_cells(cells_with_values)
    low = lowest.shown(lowest.value, digits)
    high = highest.shown(highest.value, digits)
    return low if low == high else f"{low} to {high}"


class ClaimVerdict(NamedTuple):
    """An overall verdict, with the claim that it belongs to."""

    claim: "ClaimView"
    overall: Overall


class ClaimView:
    """What a run found for one claim.

    Attributes
    ----------
    spec : The claim as it is registered.
    wording : The registration's words for the claim as a finding, which may all be unset.
    cells : Its cells. There is at least one.
    overalls_by_cohort : For each cohort, an overall verdict for each part. It is empty if only
        single cells were selected.
    level : The levels of evidence that the cells rest on, such as "extraction" or "archived
        results". It is empty if no cell was evaluated.
    anchor : The id of the claim's section in the HTML page.
    related : The claims of other studies that a registration calls related to this one.
    """

    def __init__(
        self, study: "JudgedStudy", name: str, cells: list[Cell], overalls: list[Overall]
    ) -> None:
        self.study = study
        self.name = name
        self.spec = study.registration.claims[name]
        self.wording = study.registration.report.findings.get(name, FindingWording())
        self.cells = cells
        self.overalls_by_cohort = grouped(overalls, lambda overall: overall.cohort)
        self.level = Levels.of(cell.level for cell in cells)
        self.anchor = slug(study.name, name)
        self.related: list[ClaimView] = []

    # Verdicts

    @cached_property
    def overalls(self) -> list[Overall]:
        """Every overall verdict, cohort by cohort."""
        overalls = []
        for cohort_overalls in self.overalls_by_cohort.values():
            overalls.extend(cohort_overalls)
        return overalls

    def cohort_overall(self, cohort: str) -> Overall | None:
        """Return the overall verdict that speaks for a cohort, which is that of the first part.

        A claim that must hold has to hold in every part, so there a part that fails speaks instead.
        """
        overalls = self.overalls_by_cohort.get(cohort, [])
        if self.spec.must_hold:
            for overall in overalls:
                if overall.verdict != Verdict.SUPPORTED:
                    return overall
        for overall in overalls:
            if overall.part in ("", self.spec.part_names[0]):
                return overall
        return None

    @cached_property
    def main_overall(self) -> Overall | None:
        """The one overall verdict that speaks for the whole claim.

        It comes from the first cohort that was evaluated, starting with the cohort that `wording`
        names. For a claim that must hold, a cohort that fails comes before all others.
        """
        candidates = []
        for cohort in (self.wording.cohort, *self.overalls_by_cohort):
            overall = self.cohort_overall(cohort) if cohort else None
            if overall:
                candidates.append(overall)
        if self.spec.must_hold:
            for overall in candidates:
                if overall.verdict != Verdict.SUPPORTED:
                    return overall
        for overall in candidates:
            if overall.verdict != Verdict.NOT_EVALUATED:
                return overall
        return candidates[0] if candidates else None

    @cached_property
    def deciding_cells(self) -> list[Cell]:
        """The evaluated cells of `main_overall` that have the same verdict as it has."""
        overall = self.main_overall
        if overall is None:
            return []
        # A cell that was not evaluated has no level of evidence.
        return [cell for cell in overall.cells if cell.level and cell.verdict == overall.verdict]

    @property
    def combines_cells(self) -> bool:
        """Whether any overall verdict rests on more than one cell."""
        return any(len(overall.cells) > 1 for overall in self.overalls)

    @property
    def missing_reasons(self) -> list[str]:
        """The distinct reasons why cells were not evaluated."""
        return reasons_missing(self.cells)

    @cached_property
    def remarks_by_model(self) -> dict[str, list[str]]:
        """The remarks on each model's evidence, such as that its states were imported."""
        remarks = {}
        for overall in self.overalls:
            remarks.update(overall.flags)
        return remarks

    @cached_property
    def applied_criterion(self) -> Criterion:
        """The criterion as it was applied.

        By default a criterion judges the interval if the test gives one, and the value otherwise.
        The cells show which it was.
        """
        criterion = self.spec.criterion
        has_values = any(cell.value is not None for cell in self.cells)
        if not (criterion.prefers_interval and has_values):
            return criterion
        has_intervals = any(cell.interval for cell in self.cells)
        return criterion.model_copy(update={"interval": has_intervals})

    @property
    def exhibits(self) -> list[RenderedExhibit]:
        """The figures and tables that are evidence for this claim."""
        return [exhibit for exhibit in self.study.exhibits if self.name in exhibit.claims]

    # Names and words

    @cached_property
    def _has_several_models(self) -> bool:
        return len({cell.model for cell in self.cells}) > 1

    def cell_label(self, cell: Cell) -> str:
        """Name a cell, as in "gpt2, layer 6, eucl". If there is only one model, it is left out."""
        names = []
        if cell.model and self._has_several_models:
            names.append(self.study.label(cell.model))
        if cell.layer is not None:
            names.append(f"layer {cell.layer}")
        if cell.part:
            names.append(cell.part)
        return ", ".join(names)

    def pytest_id(self, result: Cell | Overall) -> str:
        """Return the part of a result's pytest id that stands in brackets, such as "H1-gpt2-L6"."""
        if isinstance(result, Cell):
            cell, cohort = result, None
        else:
            cell, cohort = result.cells[0], result.cohort
        planned_cell = PlannedCell(cell.cohort, cell.model, cell.layer, cell.part)
        return repr(Case(self.study.study, self.name, (planned_cell,), result.part, cohort))

    def anchor_of(self, result: Cell | Overall) -> str:
        """Return the id of a cell or of an overall verdict in the HTML page."""
        return f"{self.study.anchor}--{self.pytest_id(result)}"

    def pvalue_suffix(self, cell: Cell) -> str:
        """Return words such as ", p = 0.03" to follow a value, if the criterion tests that."""
        if self.spec.criterion.p_below and cell.pvalue is not None:
            return f", p = {number(cell.pvalue, 2)}"
        return ""

    def parts_suffix(self, cohort: str) -> str:
        """Return words such as " in 2 of 3 parts" to follow a verdict, if the parts disagree."""
        verdicts = [overall.verdict for overall in self.overalls_by_cohort.get(cohort, [])]
        overall = self.cohort_overall(cohort)
        if overall is None or len(set(verdicts)) == 1:
            return ""
        return f" in {verdicts.count(overall.verdict)} of {len(verdicts)} parts"

    @property
    def terms(self) -> dict[str, str]:
        """The meaning of each of the study's terms and windows of layers that this claim uses."""
        registration, spec = self.study.registration, self.spec
        text = " ".join([spec.statement, spec.quantity, spec.note, *spec.part_names])
        meanings = {}
        for term, meaning in registration.report.terms.items():
            if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text):
                meanings[term] = meaning
        for name, window in registration.layers.items():
            if name == spec.layers or f"{name} layer" in text:
                meanings[name] = f"{layer_rules.in_words(window)}."
        return meanings

    # Agreement with the source

    @cached_property
    def source_overalls(self) -> list[Overall]:
        """The decided verdicts on the source's own models, if the source states this claim."""
        if not self.spec.reported_verdict:
            return []
        overalls = []
        for cohort in self.study.source_cohorts:
            overalls.extend(self.overalls_by_cohort.get(cohort, []))
        return [overall for overall in overalls if overall.verdict.decided]

    @property
    def agreement(self) -> str:
        """Whether our verdict "agrees" with the source's or "differs", or "" if either has none."""
        if not self.source_overalls:
            return ""
        if all(overall.verdict == self.spec.reported_verdict for overall in self.source_overalls):
            return "agrees"
        return "differs"

    @property
    def cells_against_source(self) -> list[Cell]:
        """The cells, on the source's own models, whose verdict is the opposite of the source's."""
        cells = []
        for overall in self.source_overalls:
            for cell in overall.cells:
                if cell.verdict.decided and cell.verdict != self.spec.reported_verdict:
                    cells.append(cell)
        return cells

    # Checks: variants, controls and calibrations

    @cached_property
    def checks(self) -> list["ClaimView"]:
        """The variants and controls of this claim that ran."""
        names = self.study.check_names(self.name)
        return [self.study.claims[name] for name in names if name in self.study.claims]

    @cached_property
    def crashed_tests(self) -> list[str]:
        """The names of those among this claim and its checks whose test raised an error."""
        names = [self.name, *self.study.check_names(self.name)]
        return [name for name in names if name in self.study.crashed_claims]

    def check_verdicts_on(self, overall: Overall) -> list[ClaimVerdict]:
        """List the checks' verdicts that are about the same cohort and part as `overall`."""
        check_verdicts = []
        for check in self.checks:
            for check_overall in check.overalls_by_cohort.get(overall.cohort, []):
                part = robustness.examined_part(self.spec, check.spec, check_overall.part)
                if part == overall.part:
                    check_verdicts.append(ClaimVerdict(check, check_overall))
        return check_verdicts

    def _count_registered_checks(self, overall: Overall) -> int:
        """Count the verdicts that `check_verdicts_on` would list if every check had run."""
        registration = self.study.registration
        count = 0
        for name in self.study.check_names(self.name):
            check_spec = registration.claims[name]
            if overall.cohort not in registration.members(check_spec):
                continue
            check_parts = [""] if check_spec.quorum_of_parts else check_spec.part_names
            for check_part in check_parts:
                if robustness.examined_part(self.spec, check_spec, check_part) == overall.part:
                    count += 1
        return count

    def overturning_checks(self, overall: Overall) -> dict["ClaimView", list[Overall]]:
        """Map each check that overturns one of this claim's verdicts to its verdicts that do so.

        A control overturns a verdict if the control is not supported. A variant does so if it and
        `overall` are both decided, and they differ.
        """
        overturning: dict[ClaimView, list[Overall]] = {}
        for check, check_overall in self.check_verdicts_on(overall):
            is_control = check.spec.control_for == self.name
            if robustness.overturns(check_overall, overall.verdict, is_control=is_control):
                overturning.setdefault(check, []).append(check_overall)
        return overturning

    @cached_property
    def overturned_verdicts(self) -> list[ClaimVerdict]:
        """The verdicts of other claims that this claim overturns, if it is a check."""
        overturned = []
        for name in dict.fromkeys([self.spec.variant_of, self.spec.control_for]):
            if name is None or name not in self.study.claims:
                continue
            checked_claim = self.study.claims[name]
            for overall in checked_claim.overalls:
                if self in checked_claim.overturning_checks(overall):
                    overturned.append(ClaimVerdict(checked_claim, overall))
        return overturned

    @cached_property
    def robustness_by_part(self) -> dict[tuple[str, str], robustness.RobustnessSummary]:
        """Whether each overall verdict survives its checks, by cohort and part, if any ran."""
        summaries = {}
        for overall in self.overalls:
            check_verdicts = self.check_verdicts_on(overall)
            if not check_verdicts or overall.verdict == Verdict.NOT_EVALUATED:
                continue
            variants = []
            controls = []
            for check, check_overall in check_verdicts:
                if check.spec.variant_of == self.name:
                    variants.append(check_overall)
                if check.spec.control_for == self.name:
                    controls.append(check_overall)
            # With --model, the cohort is one model, for which no check is registered by name.
            check_count = max(self._count_registered_checks(overall), len(check_verdicts))
            summary = robustness.summarise_checks(overall.verdict, variants, controls, check_count)
            summaries[overall.cohort, overall.part] = summary
        return summaries

    def robustness_of(self, overall: Overall) -> robustness.RobustnessSummary | None:
        """Say whether an overall verdict survives its checks, or return None if none ran."""
        return self.robustness_by_part.get((overall.cohort, overall.part))

    @cached_property
    def robustness_by_cohort(self) -> dict[str, robustness.RobustnessSummary]:
        """The robustness of the verdict that speaks for each cohort, if any of its checks ran."""
        summaries = {}
        for cohort in self.overalls_by_cohort:
            overall = self.cohort_overall(cohort)
            summary = self.robustness_of(overall) if overall else None
            if summary:
                summaries[cohort] = summary
        return summaries

    @property
    def failed_calibrations(self) -> list[tuple["ClaimView", Cell]]:
        """Each cell of a calibration that found this claim's method wanting, with its claim.

        A calibration is a claim that tests statistical methods on simulated data. Its `calibrates`
        maps each of its parts to the names of the claims whose method that part tests.
        """
        failures = []
        for calibration in self.study.calibrations:
            for cell in calibration.cells:
                calibrated_claims = calibration.spec.calibrates.get(cell.part, ())
                if cell.verdict == Verdict.NOT_SUPPORTED and self.name in calibrated_claims:
                    failures.append((calibration, cell))
        return failures

    # The lock

    @cached_property
    def preregistration(self) -> PreregistrationView:
        """Whether the claim was fixed before its evidence, and what its rehearsal found."""
        return PreregistrationView(self.study.locking, self.name, self.cells)

    @property
    def late_changes(self) -> list[DescribedChange]:
        """The changes to this claim or its checks that may have been made with results in view.

        These are all the changes since the lock, whether or not an amendment records them, except
        those of an amendment that came before any evidence.
        """
        changes = []
        for name in (self.name, *self.study.check_names(self.name)):
            changes.extend(self.study.locking.late_changes_by_claim.get(name, []))
        return changes

    @property
    def late_change_notice(self) -> str:
        """Say what the `late_changes` were made to, or return "" if there are none."""
        if self.name in self.study.locking.late_changes_by_claim:
            return "It was changed after the lock"
        if self.late_changes:
            return "Its checks were changed after the lock"
        return ""


class JudgedStudy:
    """The claims of one study that a run judged, and the names that the documents use for it.

    Attributes
    ----------
    claims : The claims that have cells in this run, by name and in the registration's order.
    crashed_claims : The names of the claims whose test raised an error.
    source_cohorts : The names of the cohorts that hold the source's own models.
    anchor : The id of the study's section in the HTML page, which also names its tables' files.
    """

    def __init__(self, study: Study, run: RunResults) -> None:
        self.study = study
        self.name = study.name
        self.registration = study.registration
        self.anchor = slug(study.name)
        self.exhibits = [exhibit for exhibit in run.exhibits if exhibit.study == study.name]
        self.crashed_claims = {claim for name, claim in run.crashed if name == study.name}
        cohorts = self.registration.cohorts
        self.source_cohorts = [name for name, cohort in cohorts.items() if cohort.source]

        cells = [cell for cell in run.cells if cell.study == study.name]
        overalls = [overall for overall in run.overalls if overall.study == study.name]
        cells_by_claim = grouped(cells, lambda cell: cell.claim)
        overalls_by_claim = grouped(overalls, lambda overall: overall.claim)
        self.claims: dict[str, ClaimView] = {}
        for name in self.registration.claims:
            if name in cells_by_claim:
                claim_overalls = overalls_by_claim.get(name, [])
                self.claims[name] = ClaimView(self, name, cells_by_claim[name], claim_overalls)

    @cached_property
    def locking(self) -> LockView:
        """The study's lock, if it has one, and the changes to its registration since."""
        return LockView(self.study)

    @cached_property
    def calibrations(self) -> list[ClaimView]:
        """The claims that test a statistical method on simulated data."""
        return [claim for claim in self.claims.values() if claim.spec.calibrates]

    @cached_property
    def _check_names_by_claim(self) -> dict[str, list[str]]:
        names_by_claim: dict[str, list[str]] = {}
        for name, spec in self.registration.claims.items():
            for checked_claim in {spec.variant_of, spec.control_for}:
                if checked_claim is not None:
                    names_by_claim.setdefault(checked_claim, []).append(name)
        return names_by_claim

    def check_names(self, claim: str) -> list[str]:
        """List the registered variants and controls of a claim, whether or not they ran."""
        return self._check_names_by_claim.get(claim, [])

    @cached_property
    def description(self) -> StimuliDescription:
        """The study's data and estimators in words."""
        try:
            return self.study.kind.describe()
        except LayerclaimsError:  # The run has already failed with this error.
            return StimuliDescription(
                "The data cannot be read.", [], "data that cannot be read", ""
            )

    @property
    def source_name(self) -> str:
        """The short name of the source, such as "Cacioli (2026)", or "" if there is none."""
        source = self.registration.report.source
        return source.name if source else ""

    def label(self, model_or_cohort: str) -> str:
        """Return the short name of a model. A cohort's name is returned as it is."""
        if model_or_cohort in self.registration.cohorts:
            return model_or_cohort
        return self.study.model(model_or_cohort).label

    def describe_cohort(self, name: str) -> str:
        """Return a cohort's description, or else its models if they are few."""
        cohort = self.registration.cohorts.get(name)
        if cohort is None:  # With --model, each model stands in for a cohort.
            return self.label(name)
        if cohort.description:
            return cohort.description
        if 1 <= len(cohort.models) <= 3:
            return listing(self.label(model) for model in cohort.models)
        return f"the cohort {name}"

    def merge_remarks(self, remarks_by_model: Mapping[str, list[str]]) -> dict[str, str]:
        """Word each remark only once, beside all the models that it applies to.

        For example, {"a": ["imported", "truncated"], "b": ["imported"]} becomes
        {"a and b": "imported", "a": "truncated"}.
        """
        models_by_remark: dict[str, list[str]] = {}
        for model, remarks in remarks_by_model.items():
            for remark in dict.fromkeys(remarks):
                models_by_remark.setdefault(remark, []).append(self.label(model))
        remarks_by_models: dict[str, list[str]] = {}
        for remark, labels in models_by_remark.items():
            remarks_by_models.setdefault(listing(labels), []).append(remark)
        return {models: "; ".join(remarks) for models, remarks in remarks_by_models.items()}
