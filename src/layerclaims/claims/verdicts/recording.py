"""Update a study's record with a run's results, as `pytest --claims-record` does."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from layerclaims._files import exclusive
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import plan
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.record import Record, RecordKey
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.corrections import RELEASE


class ObsoleteKeys(NamedTuple):
    """The lines of a record that the registration no longer calls for, in its two sections."""

    overall: list[RecordKey]
    cells: list[RecordKey]


def obsolete_keys(study: Study, record: Record) -> ObsoleteKeys:
    """Find the lines of a record whose claim, cohort, model or part has left the registration."""
    planned_overall = set()
    planned_cells = set()
    for case in plan.every_case([study], by_model=False):
        if case.is_overall:
            planned_overall.add((case.claim, case.cohort, case.part))
        else:
            planned_cells.add((case.claim, case.cell.address.subject, case.part))

    obsolete = ObsoleteKeys(overall=[], cells=[])
    for key in record.overall:
        if (key.claim, key.subject, key.part) not in planned_overall:
            obsolete.overall.append(key)
    for key in record.cells:
        if (key.claim, key.subject, key.part) not in planned_cells:
            obsolete.cells.append(key)
    return obsolete


def claims_affected_by_crashes(study: Study, crashed_claims: Iterable[str]) -> set[str]:
    """Return the claims that must not be recorded: those that crashed, and those they check."""
    affected = set()
    for claim in crashed_claims:
        affected.add(claim)
        spec = study.registration.claims[claim]
        if spec.variant_of:
            affected.add(spec.variant_of)
        if spec.control_for:
            affected.add(spec.control_for)
    return affected


def update_record(
    study: Study, results: Sequence[Cell | Overall], *, has_selection: bool, is_complete: bool
) -> list[str]:
    """Write results into a study's record, and describe each of its lines that changed.

    Parameters
    ----------
    results : The results of this study. Those outside its registered cohorts are ignored.
    has_selection : Whether an option such as `-k` left some claims out. Such a run cannot abandon
        the lock that is on record.
    is_complete : Whether nothing was left out and nothing failed. Only such a run removes lines.
    """
    results = [result for result in results if result.cohort in study.registration.cohorts]
    if all(result.verdict == Verdict.NOT_EVALUATED for result in results):
        return []
    with exclusive(study.root):
        record = Record.read(study.record_path)  # Another run may have written since ours began.
        lines_before = record.verdict_lines()
        if is_complete:
            record.release = RELEASE
            _forget_what_is_replaced(study, record, results)

        changes = []
        lock = study.lock()
        digest = lock.digest if lock else None
        may_change_lock = not record.lock or not has_selection
        if record.lock != digest and may_change_lock:
            old, new = record.lock or "(new)", digest or "(removed)"
            changes.append(f"{study.name}'s lock: {old} -> {new}")
            record.lock = digest

        for result in results:
            record.accept(result)
        record.write()
    return [*changes, *record.changes_since(lines_before)]


def _forget_what_is_replaced(
    study: Study, record: Record, results: Sequence[Cell | Overall]
) -> None:
    """Remove obsolete lines, and clear each line of cells that ran, so that old layers go too."""
    obsolete = obsolete_keys(study, record)
    rerun_keys = [RecordKey.of(result) for result in results if isinstance(result, Cell)]
    record.forget(obsolete.overall, [*obsolete.cells, *rerun_keys])
