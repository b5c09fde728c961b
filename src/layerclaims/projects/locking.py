"""Lock a study or amend its lock, and write the study out as a document for a registry."""

import json
import os
from collections.abc import Mapping
from functools import partial

from layerclaims._files import exclusive
from layerclaims._words import printable
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.pipeline.origins import locate
from layerclaims.claims.registration.lock import Change, Lock, RehearsalOutcome
from layerclaims.claims.study import Model, Study, identity, rehearsals, seen
from layerclaims.claims.verdicts.preregistration_status import is_before_any_evidence
from layerclaims.claims.verdicts.record import Record
from layerclaims.errors import LayerclaimsError
from layerclaims.report.rendering import render


def lock(
    study: Study, reason: str | None, rehearsal: Mapping[str, RehearsalOutcome] | None = None
) -> str:
    """Bring a study's lock up to date, and return the study as a Markdown document.

    A study with no lock gets one. If the study has changed since it was locked, `reason` must say
    why, and the changes are recorded as an amendment. `rehearsal` is the outcome of a new rehearsal
    for each claim, to keep in the lock.
    """
    check_can_lock(study, reason)
    if os.access(study.root, os.W_OK):
        with exclusive(study.root):
            _write_lock(study, reason, rehearsal or {})
            _pin_hub_commits(study)
    else:  # A read-only checkout can still print the document of a lock that is up to date.
        _write_lock(study, reason, rehearsal or {})
    return _registry_document(study)


def check_can_lock(study: Study, reason: str | None) -> None:
    """Raise the error that `lock` would raise for an unsound design or a bad amendment."""
    if reason or not study.lock():
        study.kind.check_design()
    _changes_to_record(study, reason)


def _changes_to_record(study: Study, reason: str | None) -> list[Change]:
    """List an amendment's changes. Refuse changes with no reason, and a reason with no changes."""
    current_lock = study.lock()
    Record.read(study.record_path).check_lock(current_lock, study.lock_path)
    if reason is None:
        _refuse_unexplained_changes(study)
        return []
    if not reason.strip():
        _refuse_unexplained_changes(study)
        raise LayerclaimsError(f'{study.path}: an amendment needs a reason, as in --amend "why".')

    changes = study.edits_since_lock()
    if current_lock and current_lock.gaps:  # An amendment makes an older lock cover the code.
        changes.append(Change(field="code", old=None, new=list(study.code())))
    if not changes:
        raise LayerclaimsError(
            f"{study.path}: an amendment needs a change since the lock, and there is none. Drop "
            "--amend to lock the study, or to print its document."
        )
    return changes


def _refuse_unexplained_changes(study: Study) -> None:
    changes = study.changes_since_lock()
    if not changes:
        return
    lines = [f"{study.path}: changed since it was locked:"]
    for change in changes:
        lines.append(f"  {change}")
        lines += [f"  {diff_line}" for diff_line in change.diff]
    lines.append(study.how_to_amend)
    raise LayerclaimsError("\n".join(lines))


def _write_lock(
    study: Study, reason: str | None, rehearsal: Mapping[str, RehearsalOutcome]
) -> None:
    """Write a new or amended lock, with each rehearsal that is still true of its claim."""
    changes = _changes_to_record(study, reason)
    old_lock = study.lock()
    new_lock = old_lock or Lock.of(study.meaning())
    if reason:
        evidence = seen.evidence_so_far(study, new_lock)
        new_lock = new_lock.amended(study.meaning(), changes, reason.strip(), evidence)
    if rehearsal or new_lock is not old_lock:
        outcomes = {**rehearsals.stored_outcomes(study), **rehearsal}
        new_lock = new_lock.model_copy(update={"rehearsal": outcomes})
        new_lock.write(study.lock_path)

    record = Record.read(study.record_path)
    if record.path.exists() and not record.lock:  # The gate will then notice if the lock goes.
        record.lock = new_lock.digest
        record.write()


def _pin_hub_commits(study: Study) -> None:
    """Record the commit of each model on the Hub, because a branch such as "main" can move."""
    for model in study.selected:
        if study.pinned(model.id):
            continue
        commit = _hub_commit(model)
        if commit:
            study.pin(model.id, commit)


def _hub_commit(model: Model) -> str | None:
    """Return the commit that a model's fixture came from, or with no fixture, the Hub's latest.

    Return None if that cannot be known now. The model is then pinned when it is extracted.
    """
    provenance = model.extracted.stored()
    if provenance:
        is_stale = identity.staleness(model.study, model.id, provenance)
        if provenance.origin == "hub" and not is_stale:
            return provenance.revision
        return None

    try:
        location, revision = locate(model, model.id)
        if model.spec.archived or "/" not in (location.hub_id or ""):
            return None
        from layerclaims.models.sources import Source

        return Source(location.name_or_path, revision).resolved().revision
    except (LayerclaimsError, ImportError):  # Locking needs neither the Hub nor torch.
        return None


def _registry_document(study: Study) -> str:
    study_lock = study.lock()
    assert study_lock is not None
    meaning = study_lock.meaning.model_dump(exclude={"code"})
    document = render(
        "registration.md",
        study=study,
        registration=study.registration,
        lock=study_lock,
        is_before_any_evidence=partial(is_before_any_evidence, study, study_lock),
        lock_file=study.lock_path.relative_to(study.root),
        evidence=sorted(path.stem for path in fixtures.list_fixtures(study.fixture_folder)),
        canonical=json.dumps(meaning, sort_keys=True, indent=1, ensure_ascii=False),
    )
    return printable(document)
