"""Tell the user how slow work is going: with a bar on a terminal, and with lines anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from layerclaims._words import printable

_SECONDS_BEFORE_FIRST_LINE = 5
_SECONDS_BETWEEN_LINES = 30


def plain_console(*, stderr: bool = True) -> Console:
    """Make a console that prints text as it is, without markup, colouring or wrapping."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _progress_line(share_done: float, seconds_elapsed: float) -> str:
    if share_done < 0.1 and seconds_elapsed < 60:  # The time so far was mostly spent starting up.
        return f"{share_done:.0%} done"
    seconds_left = seconds_elapsed * max(1 - share_done, 0) / share_done
    if seconds_left < 100:
        time_left = f"{max(seconds_left, 2):.0f} seconds"
    else:
        time_left = f"{seconds_left / 60:.0f} minutes"
    return f"{min(share_done, 0.99):.0%} done, and about {time_left} to go"


@dataclass(frozen=True)
class Reporter:
    """Print messages and progress about one job, each headed by the job's name."""

    name: str
    console: Console = field(default_factory=plain_console)

    def say(self, message: str) -> None:
        """Print one line."""
        self.console.print(printable(f"{self.name}: {message}"))

    @contextmanager
    def counting(self, total: int) -> Iterator[Callable[[float], None]]:
        """Show progress through `total` units of work, for the length of a block.

        It yields a function to call with the number of units that were just finished. A log or a
        notebook cannot redraw a bar, so there it prints a line now and then.
        """
        prints_lines = self.console.is_jupyter or not self.console.is_terminal
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            disable=prints_lines,
        )
        started_at = time.monotonic()
        next_line_at = started_at + _SECONDS_BEFORE_FIRST_LINE

        def advance(units: float) -> None:
            nonlocal next_line_at
            bar.advance(task, units)
            if not (prints_lines and units > 0):
                return
            now = time.monotonic()
            if now >= next_line_at:
                next_line_at = now + _SECONDS_BETWEEN_LINES
                self.say(_progress_line(bar.tasks[0].completed / total, now - started_at))

        with bar:
            task = bar.add_task(printable(self.name), total=total)
            yield advance
