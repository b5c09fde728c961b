"""Accepting a run's results into a study's record."""

from collections.abc import Collection, Sequence

from layerclaims._files import exclusive
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import gate
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.record import Key, Record
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.corrections import RELEASE


def unsound(study: Study, crashed: Collection[str]) -> set[str]:
    """The claims that crashed, and those that rely on one of them as a variant or a control."""
    specs = (study.registration.claims[name] for name in crashed)
    return {*crashed, *(name for s in specs for name in (s.variant_of, s.control_for) if name)}


def accept(
    study: Study, results: Sequence[Cell | Overall], *, selected: bool, whole: bool
) -> list[str]:
    """Update the record, and return its lines that changed.

    `selected` says that options left something out, and `whole` that none did and nothing failed.
    """
    own = [each for each in results if each.cohort in study.registration.cohorts]
    if all(each.verdict == Verdict.NOT_EVALUATED for each in own):
        return []
    with exclusive(study.root):
        record, changes = Record.read(study.record_path), []  # another run may have written it
        before = record.lines()
        if whole:  # whole series ran, so layers and claims that are no longer registered can go
            record.release = RELEASE
            overall, series = gate.orphans(study, record)
            record.forget(overall, [*series, *(Key.of(e) for e in own if isinstance(e, Cell))])
        digest = lock.digest if (lock := study.lock()) else None
        if record.lock != digest and not (record.lock and selected):
            old, new = record.lock or "(new)", digest or "(removed)"
            changes.append(f"{study.name}'s lock: {old} -> {new}")
            record.lock = digest
        record.accept(own)
        record.write()
    return [*changes, *record.changes_from(before)]
