"""`lock`: freeze a registration or amend it, and write it out for a registry."""

import json
import os
from contextlib import nullcontext, suppress

from layerclaims._files import exclusive
from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import fixtures
from layerclaims.pipeline.origins import locate
from layerclaims.registration.lock import Lock
from layerclaims.report.rendering import render
from layerclaims.study import Model, Study, identity
from layerclaims.verdicts.record import Record


def _bring_up_to_date(study: Study, reason: str | None) -> None:
    meaning, current = study.meaning(), study.lock()
    record = Record.read(study.record_path)
    record.check_lock(current, study.lock_path)
    changes = study.changes_since_lock()
    if reason is not None and not changes:
        raise LayerclaimsError(
            f"{study.path}: an amendment needs a change since the lock. "
            "Drop --amend to lock or to print the document."
        )
    if changes and not (reason and reason.strip()):
        raise LayerclaimsError(
            f"{study.path}: changed since it was locked:\n"
            + "".join(f"  {change}\n" for change in changes)
            + study.how_to_amend
        )
    frozen = current.amended(meaning, changes, reason.strip()) if current and reason else current
    frozen = frozen or Lock.of(meaning)
    if frozen is not current:
        frozen.write(study.lock_path)
    if record.path.exists() and not record.lock:  # so that the gate misses the lock if it goes
        record.lock = frozen.digest
        record.write()


def _commit(model: Model) -> str | None:
    """That of the model's fixture; or with none, the Hub's. Else its extraction will pin it."""
    if made := model.extracted.stored():
        is_fresh = not identity.staleness(model.study, model.id, made)
        return made.revision if made.origin == "hub" and is_fresh else None
    with suppress(LayerclaimsError, ImportError):
        origin, revision = locate(model, model.id)
        if origin.hub and "/" in origin.hub and not model.spec.archived:
            from layerclaims.extraction.sources import Source

            return Source(origin.location, revision).resolved().revision
    return None


def lock(study: Study, reason: str | None) -> str:
    """Bring the study's lock up to date, and return the registration as Markdown."""
    is_writable = os.access(study.root, os.W_OK)  # a read-only checkout can still print it
    with exclusive(study.root) if is_writable else nullcontext():
        _bring_up_to_date(study, reason)
        for model in study.selected if is_writable else ():
            if not study.pinned(model.id) and (commit := _commit(model)):
                study.pin(model.id, commit)
    frozen = study.lock()
    assert frozen
    meaning = frozen.meaning.model_dump()
    document = render(
        "registration.md",
        study=study,
        registration=study.registration,
        lock=frozen,
        lock_file=study.lock_path.relative_to(study.root),
        evidence=sorted(path.stem for path in fixtures.saved(study.fixture_folder)),
        canonical=json.dumps(meaning, sort_keys=True, indent=1, ensure_ascii=False),
    )
    return printable(document)
