"""Track which evidence a study has had, so an amendment can record what its author could know.

Fixtures tell most of it. A note in the project's local folder also remembers fixtures that have
since been replaced or deleted.
"""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from layerclaims._files import local_folder, read_text, write_json
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.lock import Lock, SeenEvidence
from layerclaims.claims.study.design import StudyDesign
from layerclaims.claims.study.providers import FixtureProvider
from layerclaims.errors import LayerclaimsError

_BY_MODEL = TypeAdapter(dict[str, SeenEvidence])


def _note_path(study: StudyDesign, lock: Lock) -> Path:
    return local_folder(study.root) / "evidence" / f"{lock.id}.json"


def _read_note(path: Path) -> dict[str, SeenEvidence]:
    try:
        return _BY_MODEL.validate_json(read_text(path)) if path.exists() else {}
    except ValidationError as error:
        raise LayerclaimsError(
            f"{path}: is damaged. Delete it, as it is only this machine's note of past fixtures."
        ) from error


def _add(seen: dict[str, SeenEvidence], provenance: Provenance, lock: Lock, root: Path) -> None:
    """Add to `seen` the sets of one fixture that its model first read under this lock.

    `seen` is keyed by the model's id. Once a model has such a set, it keeps the revision that was
    noted with that set.
    """
    set_names = provenance.first or [""]  # An older fixture has one date for all its sets.
    sets = {name for name in set_names if lock.id in provenance.stamp(name, root).locks}
    earlier = seen.get(provenance.model)
    if earlier and earlier.sets:
        earlier.sets = sorted(sets.union(earlier.sets))
    else:
        seen[provenance.model] = SeenEvidence(revision=provenance.revision, sets=sorted(sets))


def note_fixture(study: StudyDesign, provenance: Provenance) -> None:
    """Remember a fixture of a locked study. The caller holds the project's file lock."""
    lock = study.lock()
    if lock is None:
        return
    path = _note_path(study, lock)
    seen = _read_note(path)
    _add(seen, provenance, lock, study.root)
    write_json(path, _BY_MODEL.dump_python(seen))


def evidence_so_far(study: StudyDesign, lock: Lock) -> dict[str, SeenEvidence]:
    """Return the evidence that a locked study has or once had, by model."""
    seen = _read_note(_note_path(study, lock))
    formerly_registered = []
    for cohort in lock.meaning.registration["cohorts"].values():
        formerly_registered += cohort["models"]
    for model in dict.fromkeys([*formerly_registered, *study.registration.model_ids]):
        provenance = FixtureProvider(study, model).stored()
        if provenance:
            _add(seen, provenance, lock, study.root)
    return seen
