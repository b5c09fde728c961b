"""`cache`: listing the cached states, and pruning them."""

import itertools
import time

from rich.console import Console

from layerclaims._files import timestamp
from layerclaims._words import listing, printable
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.models import cache
from layerclaims.models.cache import Entry

_DAY = 86_400


def _name(entry: Entry) -> str:
    return f"{entry.key['model']}@{str(entry.key.get('revision'))[:10]}"


def _of_model(entries: list[Entry], given: str, *, is_one: bool) -> list[Entry]:
    """`is_one` refuses a name that several revisions have."""
    model, _, revision = given.rpartition("@")
    found = [
        each
        for each in entries
        if each.key["model"] == given
        or (each.key["model"] == model and str(each.key.get("revision")).startswith(revision))
    ]
    if not found:
        models = dict.fromkeys(each.key["model"] for each in entries)
        raise LayerclaimsError(f"--model: {unknown('model in the cache', given, models)}.")
    if is_one and len(names := dict.fromkeys(map(_name, found))) > 1:
        raise LayerclaimsError(
            f"--model: {given} stands for {listing(names)}, and nothing was cleared. Name one."
        )
    return found


def show(
    console: Console,
    *,
    clear: bool = False,
    model: str | None = None,
    days: float | None = None,
    gigabytes: float | None = None,
) -> None:
    """List or clear all the entries; or those that are too old, or that newer ones crowd out."""
    entries, is_pruning = cache.entries(), (days, gigabytes) != (None, None)
    if model:
        entries = _of_model(entries, model, is_one=clear and not is_pruning)
    sizes, total = [each.size for each in entries], 0
    for entry, size, so_far in zip(entries, sizes, itertools.accumulate(sizes), strict=True):
        is_old = days is not None and time.time() - entry.used > days * _DAY
        is_surplus = gigabytes is not None and so_far > gigabytes * 1e9
        if is_old or is_surplus or not is_pruning:
            used, projects = timestamp(entry.used)[:10], ", ".join(entry.key.get("projects", ()))
            console.print(printable(f"{size / 1e6:10,.1f} MB  {_name(entry)}  {used}  {projects}"))
            total += size
            if clear:
                entry.delete()
    verb = "cleared from" if clear else "that --clear would take from" if is_pruning else "in"
    console.print(f"{total / 1e6:10,.1f} MB  {verb} {cache.root()}")
