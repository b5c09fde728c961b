"""The `rehearse` command, and the rehearsal that `lock` offers."""

import sys
from collections.abc import Callable, Mapping

from rich.console import Console

from layerclaims._progress import Reporter
from layerclaims._words import listing, printable
from layerclaims.claims.registration.lock import Rehearsed
from layerclaims.claims.study import Study, rehearsals
from layerclaims.errors import LayerclaimsError


def rehearse(
    study: Study, console: Console, count: int | None, seed: int | None, width: int | None
) -> dict[str, Rehearsed]:
    """Rehearse a study, print a line for each claim, and return the outcomes that now stand."""
    from layerclaims.rehearsal import running

    study.kind.check_design()
    outcomes = running.rehearse(study, Reporter(study.name), count or running.COUNT, seed, width)
    for claim, outcome in outcomes.items():
        style = "red" if outcome.is_doubtful else None
        console.print(printable(f"{claim}: {outcome.words}"), style=style)
    standing = rehearsals.remember(study, outcomes)
    for claim, outcome in standing.items():
        if outcome is not outcomes.get(claim):
            reminder = (
                f"{claim}: an earlier warning still stands, as the claim has not changed. "
                f"{outcome.warning} Only a rehearsal with --count {outcome.placebos} or more "
                "can lift it."
            )
            console.print(printable(reminder), style="red")
    return standing


def refuse_doubtful_claims(study: Study, outcomes: Mapping[str, Rehearsed]) -> None:
    """Raise an error if any claim is doubtful, so that the command exits with status 1."""
    doubtful = [claim for claim, outcome in outcomes.items() if outcome.is_doubtful]
    if doubtful:
        raise LayerclaimsError(
            f"{study.path}: {listing(doubtful)} cannot be trusted as written. Mend the cause "
            "that the rehearsal names above, and rehearse again."
        )


def offer(
    study: Study,
    reporter: Reporter,
    wanted: bool | None,
    ask: Callable[[str, bool], bool],
    count: int | None,
    width: int | None,
) -> dict[str, Rehearsed]:
    """A rehearsal if it is `wanted`, or if someone at a terminal says that it is."""
    is_asked = wanted is None and sys.stdin.isatty()
    if wanted is None and not is_asked:
        reporter.say(
            f"not rehearsed. `layerclaims lock {study.name} --rehearse` stores a rehearsal"
        )
    if not (wanted or (is_asked and ask(f"Rehearse {study.name} on placebos first?", True))):
        return {}
    outcomes = rehearse(study, reporter.console, count, None, width)
    if is_asked and any(outcome.is_doubtful for outcome in outcomes.values()):
        if not ask("A claim cannot be trusted as written. Lock it all the same?", False):
            raise LayerclaimsError(
                f"{study.path}: was not locked. Mend that claim, and lock again."
            )
    return outcomes
