"""`lock`: freeze a registration or amend it, and write it out for a registry."""

import json
import os
from contextlib import nullcontext

from layerclaims._files import exclusive
from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import fixtures
from layerclaims.registration.lock import Lock
from layerclaims.report.rendering import render
from layerclaims.study import Study
from layerclaims.verdicts.record import Record


def _brought_up_to_date(study: Study, reason: str | None) -> Lock:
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
    return frozen


def lock(study: Study, reason: str | None) -> str:
    """Bring the study's lock up to date, and return the registration as Markdown."""
    # A read-only checkout can still print the document of a lock that it has.
    with exclusive(study.root) if os.access(study.root, os.W_OK) else nullcontext():
        frozen = _brought_up_to_date(study, reason)
    return printable(
        render(
            "registration.md",
            study=study,
            registration=study.registration,
            lock=frozen,
            lock_file=os.path.relpath(study.lock_path, study.root),
            evidence=sorted(path.stem for path in fixtures.saved(study.fixture_folder)),
            canonical=json.dumps(
                frozen.meaning.model_dump(), sort_keys=True, indent=1, ensure_ascii=False
            ),
        )
    )
