"""`lock`: freeze a registration or amend it, and write it out for a registry."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial

from layerclaims._files import exclusive
from layerclaims._words import listing, printable
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.pipeline.origins import locate
from layerclaims.claims.registration.lock import Change, Lock, Rehearsed
from layerclaims.claims.study import Model, Study, identity, rehearsals, seen
from layerclaims.claims.verdicts.preregistration_status import is_before_any_evidence
from layerclaims.claims.verdicts.record import Record
from layerclaims.errors import LayerclaimsError
from layerclaims.report.rendering import render

Rehearsal = dict[str, Rehearsed]


def _amendment(study: Study, reason: str | None) -> list[Change]:
    """List the changes that an amendment would record, refusing a reason or a change alone."""
    current = study.lock()
    Record.read(study.record_path).check_lock(current, study.lock_path)
    if reason is None or not reason.strip():
        unamended = study.changes_since_lock()
        if unamended:
            lines = (f"  {line}\n" for change in unamended for line in (change, *change.diff))
            raise LayerclaimsError(
                f"{study.path}: changed since it was locked:\n{''.join(lines)}{study.how_to_amend}"
            )
        if reason is None:
            return []
        raise LayerclaimsError(f'{study.path}: an amendment needs a reason, as in --amend "why".')

    changes = study.edits_since_lock()
    if current and current.gaps:  # An amendment makes an older lock cover the code.
        changes.append(Change(field="code", old=None, new=list(study.code())))
    if not changes:
        raise LayerclaimsError(
            f"{study.path}: an amendment needs a change since the lock. "
            "Drop --amend to lock or to print the document."
        )
    return changes


def _bring_up_to_date(study: Study, reason: str | None, rehearsal: Rehearsal) -> None:
    """Write a new or amended lock, with each rehearsal that is still true of its claim."""
    changes = _amendment(study, reason)
    current = study.lock()
    updated = current or Lock.of(study.meaning())
    if reason:
        evidence = seen.evidence_so_far(study, updated)
        updated = updated.amended(study.meaning(), changes, reason.strip(), evidence)
    if rehearsal or updated is not current:
        outcomes = rehearsals.stored_outcomes(study) | rehearsal
        updated = updated.model_copy(update={"rehearsal": outcomes})
        updated.write(study.lock_path)

    record = Record.read(study.record_path)
    if record.path.exists() and not record.lock:  # The gate will then notice if the lock goes.
        record.lock = updated.digest
        record.write()


def _commit(model: Model) -> str | None:
    """That of the model's fixture; or with none, the Hub's. Else its extraction will pin it."""
    if made := model.extracted.stored():
        is_fresh = not identity.staleness(model.study, model.id, made)
        return made.revision if made.origin == "hub" and is_fresh else None
    with suppress(LayerclaimsError, ImportError):
        origin, revision = locate(model, model.id)
        if origin.hub and "/" in origin.hub and not model.spec.archived:
            from layerclaims.models.sources import Source

            return Source(origin.location, revision).resolved().revision
    return None


def warnings(study: Study) -> Iterator[str]:
    """What a user should know of a lock that was just made."""
    if not study.test_files():
        yield "no file tests its claims yet, so adding one will need an amendment"
    lock, made = study.lock(), {model.label: model.extracted.stored() for model in study.selected}
    stamps = {
        name: each.stamp(min(each.first, default=""), study.root)
        for name, each in made.items()
        if each
    }
    early = [name for name, stamp in stamps.items() if lock and lock.id not in stamp.locks]
    if early and study.registration.registered_claims:
        yield f"the evidence of {listing(early)} came before this lock, so it is judged post hoc"


def lock(study: Study, reason: str | None, rehearse: Callable[[], Rehearsal] = dict) -> str:
    """Bring the study's lock up to date, and return the registration as Markdown.

    `rehearse` gives a rehearsal to store in it, or none.
    """
    if reason or not study.lock():
        study.kind.check_design()
    _amendment(study, reason)  # what cannot be locked is refused before the wait
    rehearsal = rehearse()
    is_writable = os.access(study.root, os.W_OK)  # a read-only checkout can still print it
    with exclusive(study.root) if is_writable else nullcontext():
        _bring_up_to_date(study, reason, rehearsal)
        for model in study.selected if is_writable else ():
            if not study.pinned(model.id) and (commit := _commit(model)):
                study.pin(model.id, commit)
    frozen = study.lock()
    assert frozen
    meaning = frozen.meaning.model_dump(exclude={"code"})
    document = render(
        "registration.md",
        study=study,
        registration=study.registration,
        lock=frozen,
        is_before_any_evidence=partial(is_before_any_evidence, study, frozen),
        lock_file=study.lock_path.relative_to(study.root),
        evidence=sorted(path.stem for path in fixtures.saved(study.fixture_folder)),
        canonical=json.dumps(meaning, sort_keys=True, indent=1, ensure_ascii=False),
    )
    return printable(document)
