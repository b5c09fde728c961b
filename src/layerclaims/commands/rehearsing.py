"""`rehearse`, by itself or before a lock."""

import sys
from collections.abc import Callable

from rich.console import Console

from layerclaims._progress import Reporter
from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.registration.lock import Rehearsed
from layerclaims.study import Study


def rehearse(
    study: Study, console: Console, count: int | None, seed: int | None, width: int | None
) -> dict[str, Rehearsed]:
    """Print a line for each claim."""
    from layerclaims.rehearsal import running

    found = running.rehearse(study, Reporter(study.name), count or running.COUNT, seed, width)
    for name, each in found.items():
        console.print(printable(f"{name}: {each.words}"), style="red" if each.is_doubtful else None)
    return found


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
    found = rehearse(study, reporter.console, count, None, width)
    if is_asked and any(each.is_doubtful for each in found.values()):
        if not ask("A claim cannot be trusted as written. Lock it all the same?", False):
            raise LayerclaimsError(
                f"{study.path}: was not locked. Mend that claim, and lock again."
            )
    return found
