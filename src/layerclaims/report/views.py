"""Arrange one study's results for every document: which claims lead, and on what evidence."""

from functools import cached_property
from typing import NamedTuple

from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.levels import Level, Levels
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.report.claim_view import ClaimView, JudgedStudy
from layerclaims.report.run import RenderedExhibit, RunResults


class ModelEvidence(NamedTuple):
    """What the verdicts on one model rest on."""

    model: Model
    level: Levels
    provenance: Provenance | None  # of its fixture; None if only an author's archive was used


class StudyView(JudgedStudy):
    """What a run found for one study.

    Attributes
    ----------
    is_partial : Whether the run left out some of the project's claims.
    studies_of_same_source : The run's other studies that replicate the same publication.
    """

    def __init__(self, study: Study, run: RunResults) -> None:
        super().__init__(study, run)
        self.is_partial = bool(run.partial)
        self.studies_of_same_source: list[StudyView] = []

    # Which claims stand where

    @cached_property
    def standalone_claims(self) -> list[ClaimView]:
        """The claims that are neither calibrations nor shown as checks under another claim.

        A check stands alone if the claim that it checks did not run.
        """
        excluded = set(self.calibrations)
        for claim in self.claims.values():
            excluded.update(claim.checks)
        return [claim for claim in self.claims.values() if claim not in excluded]

    @cached_property
    def required_claims(self) -> list[ClaimView]:
        """The claims that are marked `must_hold`."""
        return [claim for claim in self.claims.values() if claim.spec.must_hold]

    @property
    def has_unmet_requirement(self) -> bool:
        """Whether a claim that must hold has any verdict other than supported."""
        for claim in self.required_claims:
            if claim.main_overall and claim.main_overall.verdict is not Verdict.SUPPORTED:
                return True
        return False

    @cached_property
    def claims_by_row(self) -> dict[str, list[ClaimView]]:
        """For each of the study's rows in a table of result by model, its claims that ran."""
        claims_by_row = {}
        for row_label, names in self.registration.report.rows.items():
            claims = [self.claims[name] for name in names if name in self.claims]
            if claims:
                claims_by_row[row_label] = claims
        return claims_by_row

    @cached_property
    def claims_in_rows(self) -> list[ClaimView]:
        """The claims that ran and that the registration lists under `report.rows`."""
        claims = []
        for row_claims in self.claims_by_row.values():
            claims.extend(row_claims)
        return claims

    @cached_property
    def featured_claims(self) -> list[ClaimView]:
        """The claims whose results open the study. Each has a `main_overall`.

        They are those that the registration's `[report]` table names, and those that must hold. If
        it names none, or if a partial run may have left them out, the headlines are added.
        """
        named = list(self.claims_in_rows)
        for name in self.registration.report.findings:
            if name in self.claims:
                named.append(self.claims[name])
        required = [claim for claim in self.standalone_claims if claim.spec.must_hold]
        candidates = named + required
        if self.is_partial or not named:
            candidates += self._headline_claims()
        return [claim for claim in dict.fromkeys(candidates) if claim.main_overall]

    def _headline_claims(self) -> list[ClaimView]:
        """List the claims that are marked `headline` or have checks, or all if none is marked."""
        if not any(claim.spec.headline for claim in self.standalone_claims):
            return self.standalone_claims
        return [claim for claim in self.standalone_claims if claim.spec.headline or claim.checks]

    @cached_property
    def sections(self) -> dict[str, list[ClaimView]]:
        """The headings of the study's evidence in the HTML page, each with its claims."""
        featured = [claim for claim in self.featured_claims if claim in self.standalone_claims]
        others = [claim for claim in self.standalone_claims if claim not in featured]
        sections = {}
        if featured:
            sections["Main claims"] = featured
        if others:
            sections["Other claims" if featured else "Claims"] = others
        if self.calibrations:
            sections["Calibration of the methods"] = self.calibrations
        return sections

    def _claims_in_page_order(self) -> list[ClaimView]:
        """List the claims section by section, with each claim's checks just after it."""
        claims = []
        for section_claims in self.sections.values():
            for claim in section_claims:
                claims.append(claim)
                if not claim.spec.is_check:
                    claims.extend(claim.checks)
        return claims

    @cached_property
    def exhibit_hosts(self) -> dict[str, ClaimView]:
        """For each exhibit's name, the claim that it is shown under, in the order of the page.

        That is the first claim that it is evidence for. The others only link to it.
        """
        hosts: dict[str, ClaimView] = {}
        for claim in self._claims_in_page_order():
            for exhibit in claim.exhibits:
                hosts.setdefault(exhibit.name, claim)
        return hosts

    @property
    def unhosted_exhibits(self) -> list[RenderedExhibit]:
        """The exhibits that stand under no claim, and are shown above them all."""
        return [exhibit for exhibit in self.exhibits if exhibit.name not in self.exhibit_hosts]

    # Cohorts and their evidence

    @cached_property
    def cohorts(self) -> list[str]:
        """The cohorts that have a verdict: the registered ones in order, then any from --model."""
        judged: list[str] = []
        for claim in self.standalone_claims:
            judged.extend(claim.overalls_by_cohort)
        registered = [cohort for cohort in self.registration.cohorts if cohort in judged]
        return list(dict.fromkeys(registered + judged))

    @cached_property
    def default_cohort(self) -> str:
        """The first featured claim's cohort, which a finding is about unless it names another."""
        for claim in self.featured_claims:
            if claim.main_overall:
                return claim.main_overall.cohort
        return ""

    def evidence_level(self, cohort: str) -> str:
        """Name the levels of evidence that a cohort's verdicts rest on, such as "extraction"."""
        levels = []
        for claim in self.standalone_claims:
            for overall in claim.overalls_by_cohort.get(cohort, []):
                levels.append(overall.level)
        return str(Levels.of(levels)) or "no evidence"

    @property
    def audits_archived_results(self) -> bool:
        """Whether some claim is judged on an author's archived results alone."""
        archive_alone = Levels([Level.ARCHIVED_RESULTS])
        return any(claim.level == archive_alone for claim in self.standalone_claims)

    @property
    def remarks_by_model(self) -> dict[str, list[str]]:
        """The remarks on each model's evidence, from all claims."""
        remarks = {}
        for claim in self.claims.values():
            remarks.update(claim.remarks_by_model)
        return remarks

    @cached_property
    def evidence(self) -> list[ModelEvidence]:
        """The evidence of each model that gave a verdict, and of those models' baselines."""
        evidence = []
        for model_id, level in self._levels_by_model().items():
            model = self.study.model(model_id)
            try:
                provenance = model.fixture().provenance if Level.EXTRACTION in level else None
            except LayerclaimsError:  # The run has already failed with this error.
                continue
            evidence.append(ModelEvidence(model, level, provenance))
        return evidence

    def _levels_by_model(self) -> dict[str, Levels]:
        """Map the id of each evaluated model, and of its baseline, to its levels of evidence."""
        evaluated_cells = []
        for claim in self.claims.values():
            evaluated_cells += [cell for cell in claim.cells if cell.model and cell.level]
        cells_by_model = grouped(evaluated_cells, lambda cell: cell.model)
        levels = {}
        for model_id, cells in cells_by_model.items():
            levels[model_id] = Levels.of(cell.level for cell in cells)
        for model_id in cells_by_model:
            baseline_id = self.study.model(model_id).spec.baseline
            if baseline_id and baseline_id not in levels:
                baseline_level = self.study.model(baseline_id).level
                levels[baseline_id] = Levels([baseline_level] if baseline_level else [])
        return levels

    # Agreement with the source

    @cached_property
    def source_claims(self) -> list[ClaimView]:
        """The claims on which the source itself gives a verdict."""
        return [claim for claim in self.standalone_claims if claim.spec.reported_verdict]

    @cached_property
    def claims_against_source(self) -> list[ClaimView]:
        """The claims whose verdict, on the source's own models, differs from the source's."""
        return [claim for claim in self.source_claims if claim.agreement == "differs"]

    @property
    def reproduction_counts(self) -> dict[Verdict, int]:
        """How many of the source's statements reproduce, do not reproduce and are undecided.

        Each count is keyed by the verdict whose mark shows it, and a count of 0 is left out. The
        result is empty if no statement was decided.
        """
        agreements = [claim.agreement for claim in self.source_claims]
        if not any(agreements):
            return {}
        counts = {
            Verdict.SUPPORTED: agreements.count("agrees"),
            Verdict.NOT_SUPPORTED: agreements.count("differs"),
            Verdict.INCONCLUSIVE: agreements.count(""),
        }
        return {verdict: count for verdict, count in counts.items() if count}

    @property
    def unsupported_in_follow_ups(self) -> list[ClaimView]:
        """The unsupported claims of the studies that test the same source on other models."""
        unsupported = []
        for other_study in self.studies_of_same_source:
            if other_study.source_cohorts:
                continue
            for claim in other_study.standalone_claims:
                if claim.main_overall and claim.main_overall.verdict is Verdict.NOT_SUPPORTED:
                    unsupported.append(claim)
        return unsupported

    @property
    def differences(self) -> dict[ClaimView, list[Cell]]:
        """Each claim against the source, here or in a follow-up, with its cells that differ."""
        cells_by_claim = {claim: claim.cells_against_source for claim in self.claims_against_source}
        if self.source_cohorts:
            for claim in self.unsupported_in_follow_ups:
                cells_by_claim[claim] = claim.deciding_cells
        return {claim: cells for claim, cells in cells_by_claim.items() if cells}


def studies(run: RunResults) -> list[StudyView]:
    """Make a view of each study that has results, in the order in which the documents show them."""
    all_views = [StudyView(study, run) for study in run.studies.values()]
    views = [view for view in all_views if view.claims]
    _link_studies_of_one_source(views)
    _link_related_claims(views)
    return sorted(views, key=_document_order)


def _document_order(view: StudyView) -> tuple[bool, bool, bool]:
    """Put the studies of a collection last. Otherwise replications lead, then registered ones."""
    is_in_collection = bool(view.claims_by_row)
    return is_in_collection, not view.source_cohorts, not view.registration.registered_claims


def _link_studies_of_one_source(views: list[StudyView]) -> None:
    """Fill in each view's `studies_of_same_source`, matching the sources by their URLs."""
    views_by_url: dict[str, list[StudyView]] = {}
    for view in views:
        source = view.registration.report.source
        if source and source.url:
            views_by_url.setdefault(source.url, []).append(view)
    for group in views_by_url.values():
        for view in group:
            view.studies_of_same_source = [other for other in group if other is not view]


def _link_related_claims(views: list[StudyView]) -> None:
    """Link, in both directions, the claims that a registration calls related, if both ran."""
    claims_by_path = {}
    for view in views:
        for name, claim in view.claims.items():
            claims_by_path[f"{view.name}/{name}"] = claim
    for view in views:
        for name, related_paths in view.registration.report.related.items():
            for path in related_paths:
                if name in view.claims and path in claims_by_path:
                    view.claims[name].related.append(claims_by_path[path])
                    claims_by_path[path].related.append(view.claims[name])
