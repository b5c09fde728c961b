"""Keep what a rehearsal found for as long as the claim that it rehearsed stays the same.

A rehearsal judges each claim on placebos, which are simulated models with no real effect. It finds
a claim *doubtful* if the claim cannot be trusted as it is written.

`layerclaims lock --rehearse` stores a rehearsal in the lock. Any rehearsal that finds a claim
doubtful is also stored in `reports/rehearsals/STUDY.json`, so that the warning follows the verdict
into the gate and the exports, whether or not the study is locked.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from layerclaims._files import exclusive, read_text, write_json
from layerclaims._memo import memoise
from layerclaims.claims.registration.lock import Meaning, RehearsalOutcome
from layerclaims.claims.study.design import StudyDesign
from layerclaims.errors import LayerclaimsError


class StoredRehearsal(BaseModel):
    """The outcome for each claim, and the study as it stood when it was rehearsed."""

    format: Literal[1] = 1
    claims: dict[str, RehearsalOutcome]
    meaning: Meaning


def _path(study: StudyDesign) -> Path:
    return study.root / "reports" / "rehearsals" / f"{study.name}.json"


def _read(path: Path) -> StoredRehearsal:
    try:
        return StoredRehearsal.model_validate_json(read_text(path))
    except ValidationError as error:
        raise LayerclaimsError(
            f"{path}: is not a rehearsal of format 1. Restore it from version control, or delete "
            "it and rehearse the study again."
        ) from error


def _current_outcomes(study: StudyDesign, stored: StoredRehearsal) -> dict[str, RehearsalOutcome]:
    """Keep the outcomes of the claims that are as they were when they were rehearsed."""
    unchanged = study.claims_unchanged_since(stored.meaning, stored.claims)
    return {claim: stored.claims[claim] for claim in unchanged}


def stored_outcomes(study: StudyDesign) -> dict[str, RehearsalOutcome]:
    """Return the latest rehearsal of each claim that has not changed since it was rehearsed."""
    latest: dict[str, RehearsalOutcome] = {}
    lock = study.lock()
    if lock and lock.rehearsal:
        rehearsal_in_lock = StoredRehearsal(claims=lock.rehearsal, meaning=lock.meaning)
        latest |= _current_outcomes(study, rehearsal_in_lock)
    if _path(study).exists():
        latest |= _current_outcomes(study, _read(_path(study)))
    return latest


@memoise
def outcomes(study: StudyDesign) -> dict[str, RehearsalOutcome]:
    """Return `stored_outcomes`, read once for a whole run of the claims."""
    return stored_outcomes(study)


def remember(
    study: StudyDesign, new_outcomes: Mapping[str, RehearsalOutcome]
) -> dict[str, RehearsalOutcome]:
    """Store a rehearsal if it raises or settles a doubt, and return the outcomes that now stand.

    A doubt about an unchanged claim gives way only to a rehearsal with at least as many placebos.
    Otherwise it could be shaken off by rehearsing with too few to show anything. That holds even
    if the smaller rehearsal is doubtful too, since its doubt would be easier to lift.
    """
    earlier = stored_outcomes(study)
    doubts = {claim: outcome for claim, outcome in earlier.items() if outcome.is_doubtful}
    standing = dict(new_outcomes)
    for claim, doubt in doubts.items():
        outcome = new_outcomes.get(claim)
        if outcome is None or outcome.placebos < doubt.placebos:
            standing[claim] = doubt
    has_doubt = any(outcome.is_doubtful for outcome in standing.values())
    if has_doubt or doubts or _path(study).exists():
        stored = StoredRehearsal(claims=standing, meaning=study.meaning())
        with exclusive(study.root):
            write_json(_path(study), stored.model_dump())
    return standing
