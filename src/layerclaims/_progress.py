"""Telling the user how long work is going: a bar on a terminal, and lines anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from layerclaims._words import printable

FIRST, SECONDS = 5, 30  # before the first line of a log, and between later ones


def plain_console(*, stderr: bool = True) -> Console:
    """One that shows any text as it is."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@dataclass(frozen=True)
class Reporter:
    name: str
    console: Console = field(default_factory=plain_console)

    def say(self, message: str) -> None:
        self.console.print(printable(f"{self.name}: {message}"))

    @contextmanager
    def counting(self, total: int) -> Iterator[Callable[[float], None]]:
        """Yield a function that takes how much of the total was just done."""
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
        logged = self.console.is_jupyter or not self.console.is_terminal
        start = time.monotonic()
        due = start + FIRST
        with Progress(*columns, console=self.console, transient=True, disable=logged) as bar:
            task = bar.add_task(printable(self.name), total=total)

            def advance(done: float) -> None:
                nonlocal due
                bar.advance(task, done)
                if logged and done > 0 and (now := time.monotonic()) >= due:
                    share, due = bar.tasks[0].completed / total, now + SECONDS
                    left = (now - start) * max(1 - share, 0) / share
                    about = (
                        f"{max(left, 2):.0f} seconds" if left < 100 else f"{left / 60:.0f} minutes"
                    )
                    self.say(f"{min(share, 0.99):.0%} done, and about {about} to go")

            yield advance
