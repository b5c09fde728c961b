"""Whether a claim that calls itself registered was fixed before its evidence."""

from collections.abc import Iterator, Sequence

from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.evidence.ledger import Stamp
from layerclaims.registration.levels import Level
from layerclaims.registration.lock import Change, Lock
from layerclaims.study import Model, Study
from layerclaims.verdicts.results import Cell, grouped


@memoise
def stamp_of(model: Model, sets: Sequence[str] = ()) -> Stamp:
    """Of the states of these sets, or of all."""
    made = model.fixture().provenance
    return Stamp.earliest(made.stamp(n, model.study.root) for n in sets or made.first or [""])


def _introduces(change: Change, claim: str, model: str) -> bool:
    if change.field.startswith(("cohorts.", "baseline", "models.")):
        old, new = (
            own.get("models", ()) if isinstance(own, dict) else own
            for own in (change.old, change.new)
        )
        return model in (new if isinstance(new, list) else [new]) and model not in (old or ())
    return change.field in (f"claims.{claim}", f"claims.{claim}.status")


def _how_early(lock: Lock, claim: str, model: Model, sets: Sequence[str]) -> str | None:
    if model.level is not Level.EXTRACTION:
        return "was published by its author, and no lock of this project stood then"
    stamp = stamp_of(model, sets)
    if lock.id not in stamp.locks:
        if stamp.locks and stamp.at < lock.locked_at:
            return "was first computed before this lock, under one that it does not amend"
        return (
            "was first computed before this lock"
            if stamp.at < lock.locked_at
            else "was first computed where this lock did not stand"
        )
    later = (change for each in lock.amendments[stamp.locks[lock.id] :] for change in each.changes)
    if any(_introduces(change, claim, model.id) for change in later):
        return "was first computed before the amendment that registered this"
    return None


def _evidence(study: Study, claim: str, cells: Sequence[Cell]) -> Iterator[tuple[Model, list[str]]]:
    """Each model behind some cells, with the sets that they are of. None stands for all."""
    spec = study.registration.claims[claim]
    for (name, cohort), own in grouped(
        (c for c in cells if c.level), lambda c: (c.model, c.cohort)
    ).items():
        sets = sorted({s for c in own for s in c.sets}) if all(c.sets for c in own) else []
        for each in [name] if name else study.registration.members(spec)[cohort]:
            yield (model := study.model(each).restricted(spec.evidence)), sets
            if model.spec.baseline and model.baseline.level:
                yield model.baseline, sets


def why_post_hoc(
    study: Study, lock: Lock | None, unamended: Sequence[Change], claim: str, cells: Sequence[Cell]
) -> str:
    """Why the verdicts on these cells are not registered, though their claim says so; or ""."""
    if study.registration.claims[claim].status != "registered":
        return ""
    if not lock or unamended:
        return (
            "the study has changed since its lock, with no amendment"
            if lock
            else "the study has no lock"
        )
    reasons = {}
    for model, sets in _evidence(study, claim, cells):
        reason = (
            _how_early(lock, claim, model, sets)
            if model.registered
            else "is from a model that the registration does not name"
        )
        if reason:
            reasons[model.label] = reason
    return "; ".join(
        f"the evidence of {listing(labels)} {reason}"
        for reason, labels in grouped(reasons, reasons.__getitem__).items()
    )
