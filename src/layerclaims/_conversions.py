"""A log of the moments at which code took an Estimate for a plain number.

NumPy turns a list of Estimates into an array of floats, and Python's `max` picks one by its value.
Neither lets an Estimate carry its interval along. So an Estimate notes here what was done to it
while a claim's test runs, and `claim.check` reads the log to learn what the checked number lost.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, NamedTuple


class Use(Enum):
    """What was done to an Estimate."""

    AS_FLOAT = auto()
    AS_INTEGER = auto()
    AS_ARRAY = auto()
    FORMATTED = auto()  # as text, which loses nothing unless the text is read back
    COMPARED = auto()  # with another Estimate, or with a number
    COMBINED_WITH_ARRAY = auto()  # in arithmetic with a number or an array that NumPy made


class Conversion(NamedTuple):
    """One entry of the log.

    Attributes
    ----------
    use : What was done.
    estimate : The Estimate that it was done to. This module lies below `stats` in the order of
        imports, so it cannot name that type.
    other : What the Estimate was compared with, or the text that it became.
    """

    use: Use
    estimate: Any
    other: Any = None


_LOG: ContextVar[list[Conversion] | None] = ContextVar("conversions", default=None)


def record(conversions: Iterable[Conversion]) -> None:
    """Add to the log, if one is being kept."""
    log = _LOG.get()
    if log is not None:
        log.extend(conversions)


def is_recording() -> bool:
    """Say whether a log is being kept."""
    return _LOG.get() is not None


@contextmanager
def recording() -> Iterator[list[Conversion]]:
    """Keep a new log for the length of a block. Any outer log misses what goes into this one."""
    log: list[Conversion] = []
    token = _LOG.set(log)
    try:
        yield log
    finally:
        _LOG.reset(token)
