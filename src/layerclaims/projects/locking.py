"""Lock a study or amend its lock, and write the study out as a document for a registry.

A lock is the file `preregistration/STUDY.lock`. It freezes the study's "meaning": the values in its
registration, the digests of its data, and the source of its code. An amendment adds later changes
to the lock, with the reason for them. A lock cannot prove its own date, so the user may send the
document to a public registry, such as OSF, which dates it independently.
"""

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

    This also pins each Hub model's commit in the lock, and names the lock in the record of the
    study's verdicts, if there is such a record.
    """
    check_can_lock(study, reason)
    if os.access(study.root, os.W_OK):
        with exclusive(study.root):  # No other process may change the project's files meanwhile.
            _write_lock(study, reason, rehearsal or {})
            _pin_hub_commits(study)
    else:  # A read-only checkout can still print the document of a lock that is up to date.
        _write_lock(study, reason, rehearsal or {})
    return _registry_document(study)


def check_can_lock(study: Study, reason: str | None) -> None:
    """Raise the error that `lock` would raise for an unsound design or a bad amendment.

    Each kind of study decides what is unsound, in its `check_design`. A study of texts refuses an
    experiment that tests a choice on the same rows that made the choice.

    Nothing is written, so a caller can check this before it starts a long rehearsal. The design is
    checked only for a new lock or an amendment, so that an existing lock can still be printed.
    """
    if reason or not study.lock():
        study.kind.check_design()
    _changes_to_record(study, reason)


def _changes_to_record(study: Study, reason: str | None) -> list[Change]:
    """List the changes that an amendment would record, which are none if `reason` is None.

    Refuse changes with no reason, a reason with no changes, and a lock that was deleted or replaced
    after the study's verdicts were recorded.
    """
    current_lock = study.lock()
    Record.read(study.record_path).check_lock(current_lock, study.lock_path)
    if reason is None:
        _refuse_unexplained_changes(study)
        return []
    if not reason.strip():
        _refuse_unexplained_changes(study)
        raise LayerclaimsError(f'{study.path}: an amendment needs a reason, as in --amend "why".')

    # An amendment records every edit, including those that would not have needed one.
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
    """Raise an error that shows each change which needs an amendment, if there is any.

    An edit to code that no claim can reach, such as a new figure, needs none.
    """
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
    """Write the lock if it is new, if `reason` amends it, or if there is a new `rehearsal`.

    The outcome of an earlier rehearsal is kept only if its claim has not changed since.
    """
    changes = _changes_to_record(study, reason)
    old_lock = study.lock()
    new_lock = old_lock or Lock.of(study.meaning())
    if reason:
        # The amendment lists the evidence that its author could already have seen.
        evidence = seen.evidence_so_far(study, new_lock)
        new_lock = new_lock.amended(study.meaning(), changes, reason.strip(), evidence)
    if rehearsal or new_lock is not old_lock:
        outcomes = {**rehearsals.stored_outcomes(study), **rehearsal}
        new_lock = new_lock.model_copy(update={"rehearsal": outcomes})
        new_lock.write(study.lock_path)

    # Once the record of the verdicts names the lock, pytest notices if it is deleted or replaced.
    record = Record.read(study.record_path)
    if record.path.exists() and not record.lock:
        record.lock = new_lock.digest
        record.write()


def _pin_hub_commits(study: Study) -> None:
    """Write each Hub model's commit into the lock, because a branch such as "main" can move."""
    for model in study.selected:
        if study.pinned(model.id):
            continue
        commit = _hub_commit(model)
        if commit:
            study.pin(model.id, commit)


def _hub_commit(model: Model) -> str | None:
    """Return the Hub commit that a model's fixture came from, or that an extraction would use.

    Return None if the model is not from the Hub, or if its commit cannot be known now, as with a
    stale fixture or no network. A Hub model is then pinned when it is extracted.
    """
    provenance = model.extracted.stored()
    if provenance:
        is_stale = identity.staleness(model.study, model.id, provenance)
        if provenance.origin == "hub" and not is_stale:
            return provenance.revision
        return None

    try:
        location, revision = locate(model, name_or_path=model.id)
        # An id with no "OWNER/", such as "candidate", may be only the study's name for a model.
        names_hub_repository = "/" in (location.hub_id or "")
        # An archived model's evidence comes from a paper's authors, and not from its weights.
        if model.spec.archived or not names_hub_repository:
            return None
        from layerclaims.models.sources import Source

        return Source(location.name_or_path, revision).resolved().revision
    except (LayerclaimsError, ImportError):  # Locking needs neither the Hub nor torch.
        return None


def _registry_document(study: Study) -> str:
    """Write a locked study as Markdown, from the template `report/pages/registration.md`."""
    study_lock = study.lock()
    assert study_lock is not None
    # The template prints each file of code in a section of its own, and the rest as JSON.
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
