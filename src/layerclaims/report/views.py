"""A run's results, arranged by study and claim for every document to read."""

from contextlib import suppress
from functools import cached_property

from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.levels import Level, Levels
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.report.claims import Claims, ClaimView
from layerclaims.report.run import Run


class StudyView(Claims):
    def __init__(self, study: Study, run: Run) -> None:
        super().__init__(study, run)
        self.is_partial = bool(run.partial)
        self.fellows: list[StudyView] = []  # the other studies of its source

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
    def headlines(self) -> list[ClaimView]:
        """The claims that are marked or checked, or all if none is marked."""
        if not any(claim.spec.headline for claim in self.main):
            return self.main
        return [claim for claim in self.main if claim.spec.headline or claim.checks]

    @cached_property
    def rows(self) -> dict[str, list[ClaimView]]:
        """Its rows in a table of result by model, each with its claims."""
        rows = self.registration.report.rows.items()
        found = {row: [self.claims[n] for n in names if n in self.claims] for row, names in rows}
        return {row: claims for row, claims in found.items() if claims}

    @cached_property
    def sections(self) -> dict[str, list[ClaimView]]:
        """The page's headings, each with the claims that stand under it."""
        first = [claim for claim in self.findings if claim in self.main]
        others = [claim for claim in self.main if claim not in first]
        found = {"Main claims": first, "Other claims" if first else "Claims": others}
        found["Calibration of the methods"] = self.calibrations
        return {title: claims for title, claims in found.items() if claims}

    @cached_property
    def homes(self) -> dict[str, str | None]:
        """Each exhibit, in the page's order, and the claim that it stands under, if any."""
        standing = (c for claims in self.sections.values() for c in claims)
        shown = [each for c in standing for each in (c, *([] if c.spec.is_check else c.checks))]
        found: dict[str, str | None] = {}
        for claim in shown:
            found |= {each.name: claim.name for each in claim.exhibits if each.name not in found}
        return dict.fromkeys(each.name for each in self.drawn if each.name not in found) | found

    @cached_property
    def findings(self) -> list[ClaimView]:
        """The claims that open the study. A partial run may lack those, so adds headlines."""
        chosen = [claim for claims in self.rows.values() for claim in claims]
        chosen += [self.claims[n] for n in self.registration.report.findings if n in self.claims]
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
    def agreements(self) -> dict[Verdict, int]:
        """How many of the source's statements reproduce, do not, and are undecided."""
        said = [claim.agreement for claim in self.main if claim.spec.source_says]
        verdicts = Verdict.SUPPORTED, Verdict.NOT_SUPPORTED, Verdict.INCONCLUSIVE
        counts = map(said.count, ("agrees", "differs", ""))
        return {v: n for v, n in zip(verdicts, counts, strict=True) if n and any(said)}

    @property
    def failed_elsewhere(self) -> list[ClaimView]:
        """What the other studies of its source found not to hold."""
        claims = (claim for view in self.fellows if not view.source_cohorts for claim in view.main)
        return [c for c in claims if c.lead and c.lead.verdict is Verdict.NOT_SUPPORTED]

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


def _link(views: list[StudyView]) -> None:
    """Join the studies of one source, and the claims that a registration calls related."""
    claims = {f"{view.name}/{name}": c for view in views for name, c in view.claims.items()}
    urls = {view: (source := view.registration.report.source) and source.url for view in views}
    for view in views:
        view.fellows = [v for v in views if v is not view and urls[v] and urls[v] == urls[view]]
        for name, others in view.registration.report.related.items():
            for other in filter(None, map(claims.get, others)) if name in view.claims else ():
                view.claims[name].related.append(other)
                other.related.append(view.claims[name])


def studies(run: Run) -> list[StudyView]:
    """The studies that have results. A source's own come first, and collections last."""
    views = [view for study in run.studies.values() if (view := StudyView(study, run)).claims]
    _link(views)

    def rank(view: StudyView) -> tuple[bool, bool, bool]:
        return bool(view.rows), not view.source_cohorts, not view.registration.registered_claims

    return sorted(views, key=rank)
