"""The `lock` command: offer a rehearsal, lock the study, and print it for a registry."""

import sys

import typer

from layerclaims._progress import Reporter
from layerclaims._words import listing
from layerclaims.claims.registration.lock import RehearsalOutcome
from layerclaims.claims.study import Study
from layerclaims.cli import rehearsing
from layerclaims.errors import LayerclaimsError
from layerclaims.projects import locking


def lock_and_print(
    study: Study,
    reason: str | None,
    *,
    should_rehearse: bool | None,
    count: int | None,
    width: int | None,
) -> None:
    """Lock a study, or amend its lock for a `reason`.

    The study is then printed as a Markdown document for a public registry. Only that goes to
    stdout, so that it can be redirected into a file.

    `should_rehearse` is None if the user has not said. A rehearsal tries the claims on simulated
    evidence. `count` is its number of placebos, which are simulations with no effect, and `width`
    is the number of dimensions of the simulated states. None gives each its default.
    """
    reporter = Reporter(study.name)
    was_locked = study.lock() is not None
    may_rehearse = should_rehearse or reason or not was_locked
    if may_rehearse:
        locking.check_can_lock(study, reason)  # Refuse now, and not after a long rehearsal.

    if should_rehearse:
        rehearsal = rehearsing.rehearse(study, reporter.console, count, seed=None, width=width)
    elif should_rehearse is None and may_rehearse:
        rehearsal = _offer_rehearsal(study, reporter, count, width)
    else:
        _refuse_rehearsal_settings(study, count, width)
        rehearsal = {}

    print(locking.lock(study, reason, rehearsal))

    lock_file = study.lock_path.relative_to(study.root).as_posix()
    if reason:
        reporter.say(f"recorded the amendment in {lock_file}. Commit that file.")
    elif not was_locked:
        reporter.say(f"wrote {lock_file}. Commit that file.")
    _warn_about_lock(study, reporter)


def _offer_rehearsal(
    study: Study, reporter: Reporter, count: int | None, width: int | None
) -> dict[str, RehearsalOutcome]:
    """Ask whether to rehearse, if someone is at a terminal. Return the outcome for each claim."""
    if not sys.stdin.isatty():
        _refuse_rehearsal_settings(study, count, width)
        reporter.say(
            "not rehearsed. To try its claims on simulated evidence and keep the outcome in the "
            f"lock, run `layerclaims lock {study.name} --rehearse`."
        )
        return {}
    question = f"Rehearse {study.name} first, to see how its claims fare on simulated evidence?"
    if not typer.confirm(question, default=True, err=True):
        _refuse_rehearsal_settings(study, count, width)
        return {}

    outcomes = rehearsing.rehearse(study, reporter.console, count, seed=None, width=width)
    if any(outcome.is_doubtful for outcome in outcomes.values()):
        question = "A claim cannot be trusted as written. Lock it all the same?"
        if not typer.confirm(question, default=False, err=True):
            raise LayerclaimsError(f"{study.path}: was not locked. Fix that claim, and lock again.")
    return outcomes


def _refuse_rehearsal_settings(study: Study, count: int | None, width: int | None) -> None:
    """Refuse --count and --width, once it is clear that no rehearsal will use them."""
    if count is not None or width is not None:
        raise LayerclaimsError(
            f"{study.path}: --count and --width are settings of a rehearsal, and none would run. "
            "Pass --rehearse, or leave them out."
        )


def _warn_about_lock(study: Study, reporter: Reporter) -> None:
    """Warn if the study has no tests yet, or if some of its evidence came before its lock."""
    if not study.test_files():
        reporter.say(
            "no file tests its claims yet. The lock covers the tests, so adding one will need "
            "--amend."
        )
    early_models = _models_read_before_lock(study)
    if early_models and study.registration.registered_claims:
        reporter.say(
            f"the evidence of {listing(early_models)} came before this lock, so its verdicts will "
            "be marked post hoc, and not registered."
        )


def _models_read_before_lock(study: Study) -> list[str]:
    """List the labels of the models that read any set of stimuli before the study's lock existed.

    A fixture keeps a stamp for each set, in `provenance.first`. The stamp names the locks that the
    project had when the model's states for that set were first computed.
    """
    lock = study.lock()
    assert lock is not None
    labels = []
    for model in study.selected:
        provenance = model.extracted.stored()
        if provenance is None:
            continue
        set_names = provenance.first or [""]  # An older fixture has one date for all its sets.
        stamps = [provenance.stamp(name, study.root) for name in set_names]
        if any(lock.id not in stamp.locks for stamp in stamps):
            labels.append(model.label)
    return labels
