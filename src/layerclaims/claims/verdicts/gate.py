"""What fails a run: for one verdict, and for a project as a whole."""

import os
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

from layerclaims._words import listing, number
from layerclaims.claims.registration.code import namesake
from layerclaims.claims.registration.levels import MODEL_LEVELS, Level, Levels
from layerclaims.claims.study import Study, identity, rehearsals
from layerclaims.claims.verdicts import plan
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.record import Key, Record
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.corrections import Correction
from layerclaims.errors import LayerclaimsError

Tested = Mapping[tuple[str, str], Path]  # the file that tests each study's claim
ACCEPT = "If that is right, run `pytest --claims-record`."
UNCHECKED = "may be of other weights than you mean"


class Cause(StrEnum):
    BROKEN = "broken"  # the software or the evidence is at fault
    CHANGED = "changed"  # a result differs from the record
    DRIFTED = "drifted"  # a value lies too far from the record's
    UNMET = "unmet"  # a claim that had to be supported is not


class Problem(BaseModel):
    """A reason for the run to fail."""

    kind: Cause
    text: str


def _required(case: Case) -> list[Levels]:
    """The evidence at which the gate insists on this overall verdict."""
    requires = case.study.registration.cohorts[str(case.cohort)].requires
    if case.spec.optional or requires not in case.spec.evidence:
        return []
    return [Levels([Level(requires)]), Levels([Level.SIMULATION])]


def _lacking(case: Case, result: Overall) -> str | None:
    """What the gate requires and is missing. Evidence of a lower level cannot replace it."""
    if not _required(case):
        return None
    if result.missing:
        return result.missing[0]
    requires = Level(case.study.registration.cohorts[str(case.cohort)].requires)
    enough = MODEL_LEVELS[: MODEL_LEVELS.index(requires) + 1]
    models = (model for spot in case.spots for model in case.models(spot))
    return next((str(m.missing(*enough)) for m in models if not m.has(requires)), None)


def _unchecked(case: Case) -> str | None:
    """A model whose named weights could not be compared with its fixture."""
    models = [model for spot in case.spots for model in case.models(spot)]
    for model in dict.fromkeys([*models, *(m.baseline for m in models if m.spec.baseline)]):
        if model.level is Level.EXTRACTION:
            made = model.fixture().provenance
            is_vouched = model.id in case.study.expected or model.spec.revision == made.revision
            if not is_vouched and (what := identity.unchecked(case.study, model.id, made)):
                return (
                    f"the fixture of {model.id} {UNCHECKED}, as {what}. "
                    f'If it is right, set revision = "{made.revision}", or pass --claims-digest'
                )
    return None


def _doubt(case: Case) -> str | None:
    """Give the warning and its remedy, if a rehearsal found that noise can pass this claim."""
    rehearsed = rehearsals.outcomes(case.study).get(case.claim)
    if rehearsed is None or not rehearsed.is_doubtful:
        return None
    return (
        f"{rehearsed.warning} Run `layerclaims rehearse {case.study.name}` to see the cause, and "
        "mend the claim."
    )


def _shortfall(case: Case, result: Overall) -> str:
    """What failed in a claim that must hold, by how much, and on which rows."""
    against = [cell for cell in result.cells if cell.verdict == result.verdict] or result.cells
    cell = next((each for each in against if each.verdict != Verdict.SUPPORTED), against[0])
    if cell.value is None:
        return f" {cell.where}: {cell.note}"
    said = f" {cell.where} has {cell.measured}, and passes if {case.spec.criterion.describe()}."
    ends = [end for end in (cell.low, cell.high) if end is not None] or [cell.value]
    regions = [region for _, region in case.spec.criterion.regions()]
    misses = [max(r.low - end, end - r.high) for r in regions for end in ends]
    if not case.spec.criterion.absolute and max(misses, default=0) > 0:
        said += f" Its {'interval' if ends[1:] else 'value'} misses that by {number(max(misses))}."
    return said + (f" These lose most: {', '.join(cell.worst)}." if cell.worst else "")


def _corrections(record: Record, case: Case, result: Cell | Overall) -> str:
    """A sentence on the corrections of ours, since the record, that may have changed a result."""
    criterion, cells = case.spec.criterion, getattr(result, "cells", [result])
    own = case.study.kind.corrections
    reads_interval = criterion.uses_interval or criterion.prefers_interval
    used = {"value": True, "interval": reads_interval, "pvalue": criterion.p_below}
    if any(cell.verdict is Verdict.INCONCLUSIVE and cell.value is None for cell in cells):
        suspects = [
            Correction.UNDEFINED,
            Correction.KEPT,
            *(c for c in own if c.changes == "value"),
        ]
    else:
        every = (*own, Correction.WIDENED, Correction.OUT_OF_REACH)
        used["pvalue"] = used["pvalue"] or any("p below" in cell.note for cell in cells)
        suspects = [each for each in every if used[each.changes]]
    later = grouped((c for c in suspects if c.is_after(record.release)), lambda c: c.release)
    said = (f"since layerclaims {r}, {listing(c.words for c in some)}" for r, some in later.items())
    return f" If you changed nothing, that is a correction: {'; '.join(said)}." if later else ""


def _drift(mode: Mode, record: Record, case: Case, result: Overall) -> Problem | None:
    """How a verdict's values break the claim's tolerance, if they do."""
    if (tolerance := case.spec.tolerance) is None:
        return None
    if (move := record.move(result)) and abs(move.change) > tolerance:
        text = f"{case.study.name}: {move}, which is past its tolerance of {tolerance:g}."
        text += f"{_corrections(record, case, result)} {ACCEPT}"
        return Problem(kind=Cause.DRIFTED, text=text)
    unknown = any(cell.value is not None and record.value(cell) is None for cell in result.cells)
    if unknown and mode is Mode.GATE and _required(case):
        text = f"{case.study.name}: {case!r} has a tolerance, but its values are not on record."
        return Problem(kind=Cause.UNMET, text=f"{text} Run `pytest --claims-record`.")
    return None


def problem(mode: Mode, record: Record, case: Case, result: Cell | Overall) -> Problem | None:
    """Why this verdict fails the run, if it does."""
    name, verdict = f"{case.study.name}: {case!r}", result.verdict
    if isinstance(result, Overall):
        if mode is Mode.GATE and (lacking := _lacking(case, result)):
            text = f"{case.study.name}: required evidence is missing. {lacking}"
            return Problem(kind=Cause.BROKEN, text=text)
        if case.spec.must_hold and verdict != Verdict.SUPPORTED:
            stated = f"{case.study.name}: “{case.spec.statement.rstrip('.')}” ({case!r})"
            text = f"{stated} must hold, and is {verdict}.{_shortfall(case, result)}"
            if record.verdict(result) is Verdict.SUPPORTED:
                text += _corrections(record, case, result)
            return Problem(kind=Cause.UNMET, text=text)
        if case.spec.must_hold and (unchecked := _unchecked(case)):
            return Problem(kind=Cause.UNMET, text=f"{name} cannot pass: {unchecked}.")
        if case.spec.must_hold and (doubt := _doubt(case)):
            return Problem(kind=Cause.UNMET, text=f"{name} cannot pass. {doubt}")
    if verdict == Verdict.NOT_EVALUATED or mode is Mode.RECORD:
        return None
    if mode is Mode.RAW:
        unmet = verdict != Verdict.SUPPORTED
        return Problem(kind=Cause.UNMET, text=f"{name} is {verdict}.") if unmet else None
    if not case.registered:
        return None
    recorded = record.verdict(result)
    if recorded and recorded != verdict:
        text = f"{name} was {recorded}, and is now {verdict}.{_corrections(record, case, result)}"
        return Problem(kind=Cause.CHANGED, text=f"{text} {ACCEPT}")
    if not recorded and verdict != Verdict.SUPPORTED and isinstance(result, Overall):
        if result.level in _required(case):
            text = f"{name} is {verdict}, and not on record. {ACCEPT}"
            return Problem(kind=Cause.UNMET, text=text)
    return _drift(mode, record, case, result) if isinstance(result, Overall) else None


def untested(study: Study, claim: str) -> str:
    return (
        f"{study.name}: no test gave a verdict on the registered claim {claim}. "
        f'Add or enable a test marked @pytest.mark.claim("{claim}").'
    )


def orphans(study: Study, record: Record) -> tuple[list[Key], list[Key]]:
    """The record's overall verdicts, and its series of cells, that are no longer registered."""
    cases = list(plan.every_case([study], by_model=False))
    overall = {(c.claim, c.cohort, c.part) for c in cases if c.cohort}
    cells = {(c.claim, s.model or s.cohort, s.part) for c in cases for s in c.spots}
    return (
        [key for key in record.overall if (key.claim, key.subject, key.part) not in overall],
        [key for key in record.cells if (key.claim, key.subject, key.part) not in cells],
    )


def _lock_faults(study: Study, record: Record, tests: set[Path]) -> list[str]:
    try:
        record.check_lock(study.lock(), study.lock_path)
        rehearsals.outcomes(study)  # A damaged file of rehearsals might hide a warning.
    except LayerclaimsError as error:
        return [str(error)]
    if not (lock := study.lock()) and (claims := study.registration.registered_claims):
        return [
            f'{study.path}: {claims[0]} is "registered", and the study has no lock. Run '
            f'`layerclaims lock {study.name}`, or set status = "post hoc".'
        ]
    if lock and lock.meaning.code is not None:
        for path in tests:
            if Path(os.path.relpath(path, study.root)).as_posix() not in study.code():
                return [
                    f"{path}: tests claims of {study.name}, and its lock cannot tell. Name it "
                    f"{namesake(study.name)}.py, or write out each `pytest.mark.claim` in it."
                ]
    return [
        f"{study.path}: changed since its lock: {change}. {study.how_to_amend}"
        for change in study.changes_since_lock()
    ]


def unowned(root: Path) -> Iterator[str]:
    """Locks and records whose study is gone, as after a renaming that would escape them."""
    for pattern in ("preregistration/[!.]*.lock", "reports/verdicts/[!.]*.json"):
        for path in sorted(root.glob(pattern)):
            if not (root / "preregistration" / f"{path.stem}.toml").exists():
                yield (
                    f"{path}: its study has no registration. Restore that, rename this file to "
                    "match it, or delete this file to give it up."
                )


def faults(
    root: Path,
    studies: Mapping[str, Study],
    records: Mapping[str, Record],
    tested: Tested,
) -> Iterator[str]:
    """What the gate refuses apart from verdicts."""
    for name, study in studies.items():
        yield from _lock_faults(
            study, records[name], {p for (s, _), p in tested.items() if s == name}
        )
        for claim in study.registration.claims:
            if (name, claim) not in tested:
                yield untested(study, claim)
        overall, cells = orphans(study, records[name])
        for claim, subject in dict.fromkeys((key.claim, key.subject) for key in overall or cells):
            yield f"{name}: {claim} for {subject} is on record, but not registered. {ACCEPT}"
    yield from unowned(root)
