"""What fails a run: for one verdict, and for a study as a whole."""

from collections.abc import Collection, Iterator

from layerclaims.errors import LayerclaimsError
from layerclaims.plugin import plan
from layerclaims.plugin.context import Context
from layerclaims.plugin.plan import Case
from layerclaims.registration.verdicts import Verdict
from layerclaims.report.record import Key
from layerclaims.report.results import SIMULATION, Cell, Overall, Problem
from layerclaims.study import Study

ACCEPT = "If that is right, run `pytest --claims-record`."


def _required(case: Case) -> list[str]:
    """The levels of evidence at which the gate insists on this overall verdict."""
    cohort = case.study.registration.cohorts[str(case.cohort)]
    if case.spec.optional or cohort.requires not in case.spec.evidence:
        return []
    return [cohort.requires, SIMULATION]


def problem(context: Context, case: Case, result: Cell | Overall) -> Problem | None:
    """Why this verdict fails the run, if it does."""
    name, verdict = f"{case.study.name}: {case!r}", result.verdict
    if isinstance(result, Overall):
        if context.mode == "gate" and result.missing and _required(case):
            text = f"{case.study.name}: required evidence is missing. {result.missing[0]}"
            return Problem(kind="broken", text=text)
        if case.spec.must_hold and verdict != Verdict.SUPPORTED:
            return Problem(kind="unmet", text=f"{name} must hold, and is {verdict}.")
    if verdict == Verdict.NOT_EVALUATED or context.mode == "record":
        return None
    if context.mode == "raw":
        unmet = verdict != Verdict.SUPPORTED
        return Problem(kind="unmet", text=f"{name} is {verdict}.") if unmet else None
    if not case.registered:
        return None
    recorded = context.records[case.study.name].verdict(result)
    if recorded and recorded != verdict:
        return Problem(
            kind="changed", text=f"{name} was {recorded}, and is now {verdict}. {ACCEPT}"
        )
    if not recorded and verdict != Verdict.SUPPORTED and isinstance(result, Overall):
        if result.level in _required(case):
            return Problem(kind="unmet", text=f"{name} is {verdict}, and not on record. {ACCEPT}")
    return None


def untested(study: Study, claim: str) -> str:
    return (
        f"{study.name}: no test gave a verdict on the registered claim {claim}. "
        f'Add or enable a test marked @pytest.mark.claim("{claim}").'
    )


def orphans(context: Context, study: Study) -> tuple[list[Key], list[Key]]:
    """The record's overall verdicts, and its series of cells, that are no longer registered."""
    cases = list(plan.every_case([study], by_model=False))
    overall = {(c.claim, c.cohort, c.part) for c in cases if c.cohort}
    cells = {(c.claim, s.model or s.cohort, s.part) for c in cases for s in c.spots}
    record = context.records[study.name]
    return (
        [key for key in record.overall if (key[0], *key[2:]) not in overall],
        [key for key in record.cells if (key[0], *key[2:]) not in cells],
    )


def _lock_faults(context: Context, study: Study) -> Iterator[str]:
    try:
        lock = study.lock()
        context.records[study.name].check_lock(lock, study.lock_path)
    except LayerclaimsError as error:
        yield str(error)
        return
    for change in lock.meaning.changes_to(study.meaning()) if lock else ():
        yield (
            f"{study.path}: changed since its lock: {change}. "
            f'Undo that, or run `layerclaims lock {study.name} --amend "the reason"`.'
        )


def faults(context: Context, tested: Collection[tuple[str, str]]) -> Iterator[str]:
    """What the gate refuses apart from verdicts. `tested` holds (study, claim) pairs."""
    for study in context.studies.values():
        yield from _lock_faults(context, study)
        for claim in study.registration.claims:
            if (study.name, claim) not in tested:
                yield untested(study, claim)
        overall, cells = orphans(context, study)
        for claim, subject in dict.fromkeys((key[0], key[2]) for key in overall or cells):
            yield f"{study.name}: {claim} for {subject} is on record, but not registered. {ACCEPT}"
    for path in sorted(context.root.glob("reports/verdicts/*.json")):
        if path.stem not in context.studies:
            yield f"{path}: its study has no registration. Restore that, or delete this."
