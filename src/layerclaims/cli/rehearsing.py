"""The `rehearse` command, which prints how each claim fares on simulated evidence."""

from collections.abc import Mapping

from rich.console import Console

from layerclaims._progress import Reporter
from layerclaims._words import listing, printable
from layerclaims.claims.registration.lock import RehearsalOutcome
from layerclaims.claims.study import Study, rehearsals
from layerclaims.errors import LayerclaimsError


def rehearse(
    study: Study, console: Console, count: int | None, seed: int | None, width: int | None
) -> dict[str, RehearsalOutcome]:
    """Rehearse a study, and print a line for each claim.

    `count` is the number of placebos, which are simulations with no effect, and `width` is the
    number of dimensions of the simulated states. None gives each of them, and `seed`, its default.

    Return the outcome that now stands for each claim. That is an earlier one, if it was a warning
    which this rehearsal is too small to lift.
    """
    from layerclaims.rehearsal import running

    study.kind.check_design()
    outcomes = running.rehearse(
        study, Reporter(study.name), count or running.DEFAULT_PLACEBO_COUNT, seed, width
    )
    for claim, outcome in outcomes.items():
        style = "red" if outcome.is_doubtful else None
        console.print(printable(f"{claim}: {outcome.words}"), style=style)
    standing_outcomes = rehearsals.remember(study, outcomes)
    for claim, outcome in standing_outcomes.items():
        if outcome is not outcomes.get(claim):
            reminder = (
                f"{claim}: an earlier warning still stands, as the claim has not changed. "
                f"{outcome.warning} Only a rehearsal with --count {outcome.placebos} or more "
                "can lift it."
            )
            console.print(printable(reminder), style="red")
    return standing_outcomes


def refuse_doubtful_claims(study: Study, outcomes: Mapping[str, RehearsalOutcome]) -> None:
    """Raise an error if any claim is doubtful, so that the command exits with status 1."""
    doubtful = [claim for claim, outcome in outcomes.items() if outcome.is_doubtful]
    if doubtful:
        raise LayerclaimsError(
            f"{study.path}: {listing(doubtful)} cannot be trusted as written. Fix the cause "
            "that the rehearsal names above, and rehearse again."
        )
