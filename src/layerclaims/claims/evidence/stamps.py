"""Stamp evidence with the locks that a project had when the evidence was first computed.

The stamp later shows whether a claim was locked before its evidence existed.
"""

from pathlib import Path

from layerclaims.claims.registration.lock import Lock
from layerclaims.models.ledger import Caller, Stamp


def nearest_root(start: Path) -> Path | None:
    """Return the nearest folder, at or above `start`, that has a registration."""
    for folder in (start, *start.parents):
        if any(folder.glob("preregistration/*.toml")):
            return folder
    return None


def now(root: Path) -> Stamp:
    """Stamp this moment with each lock of the project at `root`, and its number of amendments."""
    return Stamp.now({lock.id: len(lock.amendments) for lock in Lock.all_of(root)})


def dated(at: str, root: Path) -> Stamp:
    """Rebuild the stamp of evidence that records only its time, from the dates of the locks."""
    locks = {}
    for lock in Lock.all_of(root):
        if lock.locked_at <= at:
            locks[lock.id] = sum(amendment.at <= at for amendment in lock.amendments)
    return Stamp(at=at, locks=locks)


def caller_in(folder: Path) -> Caller:
    """Describe a call that is made from this folder, which may lie in a project."""
    root = nearest_root(folder)
    if root is None:
        return Caller()
    return Caller(root, now(root))
