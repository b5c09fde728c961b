"""Telling the user how an extraction is going: a bar on a terminal, and lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from layerclaims._words import printable

SECONDS = 30  # between the lines of a log


@dataclass(frozen=True)
class Reporter:
    name: str
    console: Console

    def say(self, message: str) -> None:
        self.console.print(printable(f"{self.name}: {message}"))

    @contextmanager
    def counting(self, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes the number of tokens that were just done."""
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
        logged = not self.console.is_terminal
        start = last = time.monotonic()
        with Progress(*columns, console=self.console, transient=True, disable=logged) as bar:
            task = bar.add_task(printable(self.name), total=total)

            def advance(tokens: int) -> None:
                nonlocal last
                bar.advance(task, tokens)
                if logged and (now := time.monotonic()) - last >= SECONDS:
                    share, last = bar.tasks[0].completed / total, now
                    left = (now - start) * (1 - share) / share
                    self.say(f"{share:.0%} done, and about {left / 60:.1f} minutes to go")

            yield advance
