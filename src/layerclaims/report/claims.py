"""One claim's results, with its checks, for every document to read."""

import functools
import itertools
import re
from collections.abc import Iterable
from functools import cached_property

from layerclaims._words import number
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.registration.lock import Rehearsed
from layerclaims.claims.registration.report import Finding
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import robustness
from layerclaims.claims.verdicts.plan import Case, Spot
from layerclaims.claims.verdicts.preregistration_status import ClaimStatus
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall, grouped, reasons_missing
from layerclaims.errors import LayerclaimsError
from layerclaims.models import layers as layer_rules
from layerclaims.report.amendments import Entry
from layerclaims.report.registered import Registered
from layerclaims.report.rendering import slug
from layerclaims.report.run import Drawn, Run


def values(cells: Iterable[Cell], digits: int) -> str:
    """One value, or the range of several."""
    known = sorted((c for c in cells if c.value is not None), key=lambda cell: cell.value or 0)
    return " to ".join(dict.fromkeys(c.shown(c.value, digits) for c in known[:1] + known[-1:]))


class ClaimView:
    def __init__(self, study: "Claims", name: str, cells: list[Cell], overalls: list[Overall]):
        self.study, self.name, self.cells = study, name, cells
        self.spec = study.registration.claims[name]
        self.anchor = slug(study.name, name)
        self.overalls = grouped(overalls, lambda overall: overall.cohort)
        self.level = Levels.of(cell.level for cell in cells)
        self.wording = study.registration.report.findings.get(name, Finding())
        self.related: list[ClaimView] = []  # of other studies

    @cached_property
    def criterion(self) -> Criterion:
        """As it was applied: by the interval, if that is the default and the cells have one."""
        own, by_interval = self.spec.criterion, any(cell.interval for cell in self.cells)
        is_settled = own.prefers_interval and any(c.value is not None for c in self.cells)
        return own.model_copy(update={"interval": by_interval}) if is_settled else own

    def pvalue_of(self, cell: Cell) -> str:
        """To follow its value, if the verdict rests on it."""
        is_tested = self.spec.criterion.p_below and cell.pvalue is not None
        return f", p = {number(cell.pvalue, 2)}" if is_tested else ""

    def headline(self, cohort: str) -> Overall | None:
        """The verdict of the first part; for a claim that must hold, of the first that fails."""
        failed = (o for o in self.overalls.get(cohort, ()) if o.verdict != Verdict.SUPPORTED)
        if self.spec.must_hold and (worst := next(failed, None)):
            return worst
        first = ("", self.spec.part_names[0])
        return next((each for each in self.overalls.get(cohort, ()) if each.part in first), None)

    def mixed(self, cohort: str) -> str:
        """How many parts have the `headline`'s verdict, if not all do."""
        verdicts = [overall.verdict for overall in self.overalls.get(cohort, ())]
        if len(set(verdicts)) < 2 or not (lead := self.headline(cohort)):
            return ""
        return f" in {verdicts.count(lead.verdict)} of {len(verdicts)} parts"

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
        named = self.wording.cohort
        found = [o for cohort in (named, *self.overalls) if cohort and (o := self.headline(cohort))]
        failed = (o for o in found if self.spec.must_hold and o.verdict != Verdict.SUPPORTED)
        judged = (o for o in found if o.verdict != Verdict.NOT_EVALUATED)
        return next(itertools.chain(failed, judged, found), None)

    @cached_property
    def deciding(self) -> list[Cell]:
        """The cells that gave the `lead` its verdict."""
        cells = self.lead.cells if self.lead else []
        return [
            cell for cell in cells if cell.level and self.lead and cell.verdict == self.lead.verdict
        ]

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

    def _checks_on(self, finding: Overall) -> list[tuple["ClaimView", Overall]]:
        """The checks' verdicts that are about one of this claim's."""
        ran = ((check, o) for check in self.checks for o in check.overalls.get(finding.cohort, ()))
        checked = functools.partial(robustness.part_checked, self.spec)
        return [(check, o) for check, o in ran if checked(check.spec, o.part) == finding.part]

    def doubts(self, finding: Overall) -> dict["ClaimView", list[Overall]]:
        """Those of them that overturn it, by check."""
        found: dict[ClaimView, list[Overall]] = {}
        for check, overall in self._checks_on(finding):
            is_control = check.spec.control_for == self.name
            if robustness.overturns(overall, finding.verdict, is_control=is_control):
                found.setdefault(check, []).append(overall)
        return found

    @cached_property
    def overturned(self) -> list[tuple["ClaimView", Overall]]:
        """The verdicts of other claims that this check overturns."""
        names = dict.fromkeys([self.spec.variant_of, self.spec.control_for])
        claims = (self.study.claims[name] for name in names if name in self.study.claims)
        return [
            (claim, finding)
            for claim in claims
            for finding in itertools.chain(*claim.overalls.values())
            if self in claim.doubts(finding)
        ]

    @cached_property
    def by_part(self) -> dict[tuple[str, str], robustness.Answer]:
        """For each cohort and part, whether that finding survives its own checks."""
        registration, found = self.study.registration, {}
        specs = [registration.claims[name] for name in self.study.checks_of(self.name)]
        for finding in itertools.chain(*self.overalls.values()):
            cohort, part, ran = finding.cohort, finding.part, self._checks_on(finding)
            if not ran or finding.verdict == Verdict.NOT_EVALUATED:
                continue
            expected = sum(
                robustness.part_checked(self.spec, spec, each) == part
                for spec in specs
                for each in ([""] if spec.over_parts else spec.part_names)
                if cohort in registration.members(spec)
            )
            variants = [overall for check, overall in ran if check.spec.variant_of == self.name]
            controls = [overall for check, overall in ran if check.spec.control_for == self.name]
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
    def deviations(self) -> list[Entry]:
        """The changes since the lock, amended or not, to this claim or to its checks."""
        names = (self.name, *self.study.checks_of(self.name))
        return [change for name in names for change in self.study.changes.get(name, ())]

    @cached_property
    def _against_the_lock(self) -> ClaimStatus | None:
        lock, versions = self.study.lock[0], self.study.versions
        if lock is None or versions is None:
            return None
        return ClaimStatus(self.study.study, lock, versions, self.name, self.cells)

    def why_post_hoc(self, cells: list[Cell]) -> str:
        """Say why the verdict on these cells is not registered, though the claim says it is."""
        if self.spec.status != "registered":
            return ""
        try:
            status = self._against_the_lock
            return status.why_post_hoc(cells) if status else "the study has no lock"
        except LayerclaimsError:  # The run reports this as a problem.
            return "its evidence cannot be read"

    @cached_property
    def original_rule(self) -> str:
        """The criterion that was registered, if it was changed after the evidence existed."""
        lock, unamended, _ = self.study.lock
        if not (lock and (lock.amendments or unamended)):
            return ""
        try:
            status = self._against_the_lock
            return status.deviation.original_rule if status else ""
        except LayerclaimsError:  # The run reports this as a problem.
            return ""

    def status_of(self, cells: list[Cell]) -> str:
        return "post hoc" if self.why_post_hoc(cells) else self.spec.status

    @cached_property
    def status_by_cohort(self) -> dict[str, str]:
        by_cohort = grouped(self.cells, lambda cell: cell.cohort)
        return {cohort: self.status_of(cells) for cohort, cells in by_cohort.items()}

    @cached_property
    def unearned(self) -> str:
        """Why it is post hoc, if its registration says otherwise."""
        return self.why_post_hoc(self.cells)

    @property
    def status(self) -> str:
        return "post hoc" if self.unearned else self.spec.status

    @property
    def rehearsed(self) -> Rehearsed | None:
        return self.study.rehearsals.get(self.name)

    @property
    def warning(self) -> str:
        """The warning that every export carries if a rehearsal found the claim doubtful."""
        return self.rehearsed.warning if self.rehearsed else ""

    @property
    def changed(self) -> str:
        """Say what was changed after the lock, apart from amendments that preceded all evidence."""
        if self.name in self.study.changes:
            return "It was changed after the lock"
        return "Its checks were changed after the lock" if self.deviations else ""

    @property
    def exhibits(self) -> list[Drawn]:
        return [each for each in self.study.drawn if self.name in each.claims]


class Claims(Registered):
    """The claims of one study that a run judged."""

    def __init__(self, study: Study, run: Run) -> None:
        super().__init__(study)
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
    def calibrations(self) -> list[ClaimView]:
        return [claim for claim in self.claims.values() if claim.spec.calibrates]
