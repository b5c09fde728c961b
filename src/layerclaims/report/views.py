"""A run's results, arranged by study and claim for every document to read."""

import functools
import itertools
import re
from contextlib import suppress
from functools import cached_property

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.fixtures import Provenance
from layerclaims.registration import layers as layer_rules
from layerclaims.registration.levels import Level, Levels
from layerclaims.registration.lock import Change, Rehearsed
from layerclaims.registration.report import Finding
from layerclaims.report.registered import Registered
from layerclaims.report.rendering import slug
from layerclaims.report.run import Drawn, Run
from layerclaims.study import Model, Study
from layerclaims.verdicts import robustness, standing
from layerclaims.verdicts.plan import Case, Spot
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import Cell, Overall, grouped, reasons_missing


class ClaimView:
    def __init__(self, study: "StudyView", name: str, cells: list[Cell], overalls: list[Overall]):
        self.study, self.name, self.cells = study, name, cells
        self.spec = study.registration.claims[name]
        self.anchor = slug(study.name, name)
        self.overalls = grouped(overalls, lambda overall: overall.cohort)
        self.level = Levels.of(cell.level for cell in cells)

    def headline(self, cohort: str) -> Overall | None:
        """The verdict of the first part; for a claim that must hold, of the first that fails."""
        failed = (o for o in self.overalls.get(cohort, ()) if o.verdict != Verdict.SUPPORTED)
        if self.spec.must_hold and (worst := next(failed, None)):
            return worst
        first = ("", self.spec.part_names[0])
        return next((each for each in self.overalls.get(cohort, ()) if each.part in first), None)

    def mixed(self, cohort: str) -> str:
        """How many parts are supported, if the first does not speak for them all."""
        verdicts = [overall.verdict for overall in self.overalls.get(cohort, ())]
        if len(set(verdicts)) < 2:
            return ""
        return f" in one part; {verdicts.count(Verdict.SUPPORTED)} of {len(verdicts)} parts pass"

    @cached_property
    def _several_models(self) -> bool:
        return len({each.model for each in self.cells}) > 1

    def where(self, cell: Cell) -> str:
        """A cell's place, leaving out what all the claim's cells share."""
        model = self.study.label(cell.model) if self._several_models and cell.model else ""
        layer = "" if cell.layer is None else f"layer {cell.layer}"
        return ", ".join(filter(None, [model, layer, cell.part]))

    def item(self, result: Cell | Overall) -> str:
        """The id of a result's pytest item."""
        cell, cohort = (
            (result, None) if isinstance(result, Cell) else (result.cells[0], result.cohort)
        )
        spot = Spot(cell.cohort, cell.model, cell.layer, cell.part)
        return repr(Case(self.study.study, self.name, (spot,), result.part, cohort))

    @cached_property
    def lead(self) -> Overall | None:
        """The verdict that speaks for the claim: of the named cohort, or else the first."""
        named = self.study.registration.report.findings.get(self.name, Finding()).cohort
        found = [o for cohort in (named, *self.overalls) if cohort and (o := self.headline(cohort))]
        failed = (o for o in found if self.spec.must_hold and o.verdict != Verdict.SUPPORTED)
        judged = (o for o in found if o.verdict != Verdict.NOT_EVALUATED)
        return next(itertools.chain(failed, judged, found), None)

    @cached_property
    def deciding(self) -> tuple[Overall, list[Cell]] | None:
        """The first verdict that goes against the claim, with the cells that made it so."""
        others = itertools.chain(*self.overalls.values())
        for overall in (self.lead, *others):
            if overall and overall.verdict in (Verdict.NOT_SUPPORTED, Verdict.INCONCLUSIVE):
                if cells := [cell for cell in overall.cells if cell.verdict == overall.verdict]:
                    return overall, cells
        return None

    @property
    def terms(self) -> dict[str, str]:
        """The study's own words and windows of layers that this claim uses."""
        registration, spec = self.study.registration, self.spec
        text = " ".join([spec.statement, spec.quantity, spec.note, *spec.part_names])
        found = {
            term: meaning
            for term, meaning in registration.report.terms.items()
            if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text)
        }
        for name, window in registration.layers.items():
            if name == spec.layers or f"{name} layer" in text:
                found[name] = f"{layer_rules.in_words(window)}."
        return found

    @property
    def sums_cells(self) -> bool:
        """Whether an overall verdict says more than a cell's own."""
        return any(o.cells[1:] for group in self.overalls.values() for o in group)

    @cached_property
    def in_source(self) -> list[Overall]:
        """The decided verdicts on the source's own models, if the source gives one."""
        cohorts = self.study.source_cohorts if self.spec.source_says else ()
        return [o for name in cohorts for o in self.overalls.get(name, ()) if o.verdict.decided]

    @property
    def agreement(self) -> str:
        if not self.in_source:
            return ""
        agrees = all(each.verdict == self.spec.source_says for each in self.in_source)
        return "agrees" if agrees else "differs"

    @property
    def contrary(self) -> list[Cell]:
        """The cells on the source's models that go against it."""
        cells = (cell for overall in self.in_source for cell in overall.cells)
        return [c for c in cells if c.verdict.decided and c.verdict != self.spec.source_says]

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        overalls = (overall for group in self.overalls.values() for overall in group)
        return {model: flags for overall in overalls for model, flags in overall.flags.items()}

    @property
    def missing(self) -> list[str]:
        return reasons_missing(self.cells)

    @cached_property
    def crashed(self) -> list[str]:
        """Which of this claim, its variants and its controls gave an error for a verdict."""
        return [n for n in (self.name, *self.study.checks_of(self.name)) if n in self.study.crashed]

    @cached_property
    def checks(self) -> list["ClaimView"]:
        ran = self.study.claims
        return [ran[name] for name in self.study.checks_of(self.name) if name in ran]

    @cached_property
    def by_part(self) -> dict[tuple[str, str], robustness.Answer]:
        """For each cohort and part, whether that finding survives its own checks."""
        registration, found = self.study.registration, {}
        specs = [registration.claims[name] for name in self.study.checks_of(self.name)]
        checked = functools.partial(robustness.part_checked, self.spec)
        for finding in itertools.chain(*self.overalls.values()):
            cohort, part = finding.cohort, finding.part
            ran = [(c.spec, o) for c in self.checks for o in c.overalls.get(cohort, ())]
            ran = [(spec, o) for spec, o in ran if checked(spec, o.part) == part]
            if not ran or finding.verdict == Verdict.NOT_EVALUATED:
                continue
            expected = sum(
                checked(spec, each) == part
                for spec in specs
                for each in ([""] if spec.over_parts else spec.part_names)
                if cohort in registration.members(spec)
            )
            variants = [overall for spec, overall in ran if spec.variant_of == self.name]
            controls = [overall for spec, overall in ran if spec.control_for == self.name]
            expected = max(expected, len(ran))
            found[cohort, part] = robustness.answer(finding.verdict, variants, controls, expected)
        return found

    @cached_property
    def answers(self) -> dict[str, robustness.Answer]:
        """For each cohort, that of its `headline`."""
        leads = ((c, lead.part) for c in self.overalls if (lead := self.headline(c)))
        return {key[0]: self.by_part[key] for key in leads if key in self.by_part}

    @property
    def cautions(self) -> list[tuple["ClaimView", Cell]]:
        """The calibrations of this claim's method that failed."""
        return [
            (check, cell)
            for check in self.study.calibrations
            for cell in check.cells
            if cell.verdict == Verdict.NOT_SUPPORTED
            and self.name in check.spec.calibrates.get(cell.part, ())
        ]

    @property
    def deviations(self) -> list[Change]:
        """The changes since the lock, amended or not, to this claim or to its checks."""
        names = (self.name, *self.study.checks_of(self.name))
        return [change for name in names for change in self.study.changes.get(name, ())]

    def why_post_hoc(self, cells: list[Cell]) -> str:
        try:
            return standing.why_post_hoc(self.study.study, *self.study.lock[:2], self.name, cells)
        except LayerclaimsError:  # the run reports this as a problem
            return "its evidence cannot be read"

    @cached_property
    def unearned(self) -> str:
        """Why it is post hoc, if its registration says otherwise."""
        return self.why_post_hoc(self.cells)

    @property
    def status(self) -> str:
        return "post hoc" if self.unearned else self.spec.status

    @property
    def rehearsed(self) -> Rehearsed | None:
        lock, unamended, _ = self.study.lock
        return lock.rehearsal.get(self.name) if lock and not unamended else None

    @property
    def changed(self) -> str:
        if self.name in self.study.changes:
            return "Changed after the lock"
        if self.deviations:
            return "Its checks changed after the lock"
        return "Its study's code changed after the lock" if self.study.code_changes else ""

    @property
    def exhibits(self) -> list[Drawn]:
        return [each for each in self.study.drawn if self.name in each.claims]


class StudyView(Registered):
    def __init__(self, study: Study, run: Run) -> None:
        super().__init__(study)
        self.is_partial = bool(run.partial)
        self.drawn = [each for each in run.drawn if each.study == study.name]
        cells = grouped((c for c in run.cells if c.study == study.name), lambda c: c.claim)
        overalls = grouped((o for o in run.overalls if o.study == study.name), lambda o: o.claim)
        self.crashed = {claim for home, claim in run.crashed if home == study.name}
        self.claims = {
            name: ClaimView(self, name, cells[name], overalls.get(name, []))
            for name in self.registration.claims
            if name in cells
        }

    @cached_property
    def main(self) -> list[ClaimView]:
        """The claims that stand by themselves, which a check does if its finding did not run."""
        attached = {check.name for claim in self.claims.values() for check in claim.checks}
        return [c for c in self.claims.values() if c.name not in attached and not c.spec.calibrates]

    @cached_property
    def gates(self) -> list[ClaimView]:
        return [claim for claim in self.claims.values() if claim.spec.must_hold]

    @property
    def unmet(self) -> bool:
        """Whether a claim that must hold does not. What else was found can then wait."""
        return any(c.lead and c.lead.verdict is not Verdict.SUPPORTED for c in self.gates)

    @cached_property
    def calibrations(self) -> list[ClaimView]:
        return [claim for claim in self.claims.values() if claim.spec.calibrates]

    @cached_property
    def headlines(self) -> list[ClaimView]:
        """The claims that are marked or checked, or all if none is marked."""
        if not any(claim.spec.headline for claim in self.main):
            return self.main
        return [claim for claim in self.main if claim.spec.headline or claim.checks]

    @cached_property
    def findings(self) -> list[ClaimView]:
        """The claims that open the study. A partial run may lack those, so adds headlines."""
        chosen = [self.claims[n] for n in self.registration.report.findings if n in self.claims]
        others = self.headlines if self.is_partial or not chosen else []
        gates = (claim for claim in self.main if claim.spec.must_hold)
        found = dict.fromkeys([*chosen, *gates, *others] or self.main)
        return [claim for claim in found if claim.lead]

    @cached_property
    def cohorts(self) -> list[str]:
        seen = {cohort: None for claim in self.main for cohort in claim.overalls}
        return [c for c in self.registration.cohorts if c in seen] + [
            c for c in seen if c not in self.registration.cohorts
        ]

    @cached_property
    def usual_cohort(self) -> str:
        """That of the first finding. Any other finding names its own."""
        return next((claim.lead.cohort for claim in self.findings if claim.lead), "")

    def level(self, cohort: str) -> str:
        found = Levels.of(o.level for claim in self.main for o in claim.overalls.get(cohort, ()))
        return str(found) or "no evidence"

    @property
    def audits(self) -> bool:
        """Whether some claim is judged on an author's archived results alone."""
        return any(claim.level == Levels([Level.ARCHIVED_RESULTS]) for claim in self.main)

    @cached_property
    def differing(self) -> list[ClaimView]:
        return [claim for claim in self.main if claim.agreement == "differs"]

    @property
    def flags(self) -> dict[str, list[str]]:
        return {m: flags for claim in self.claims.values() for m, flags in claim.flags.items()}

    @cached_property
    def evidence(self) -> list[tuple[Model, Levels, Provenance | None]]:
        """Each model that gave a verdict, its levels of evidence, and its fixture's origin."""
        cells = [cell for claim in self.claims.values() for cell in claim.cells if cell.level]
        levels = grouped((cell for cell in cells if cell.model), lambda cell: cell.model)
        used = {name: Levels.of(cell.level for cell in group) for name, group in levels.items()}
        for name in list(used):
            if (baseline := self.study.model(name).spec.baseline) and baseline not in used:
                used[baseline] = Levels(filter(None, [self.study.model(baseline).level]))
        found = []
        for name, level in used.items():
            model = self.study.model(name)
            with suppress(LayerclaimsError):  # the run reports this as a problem
                made = model.fixture().provenance if Level.EXTRACTION in level else None
                found.append((model, level, made))
        return found


def studies(run: Run) -> list[StudyView]:
    """The studies that have results; those with a source to reproduce come first."""
    views = [view for study in run.studies.values() if (view := StudyView(study, run)).claims]

    def rank(view: StudyView) -> tuple[bool, bool]:
        return not view.source_cohorts, not view.registration.registered_claims

    return sorted(views, key=rank)
