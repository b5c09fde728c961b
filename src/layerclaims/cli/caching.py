"""The `cache` command, which lists and deletes cached hidden states."""

import time
from collections.abc import Sequence

from rich.console import Console

from layerclaims._files import timestamp
from layerclaims._words import listing, printable
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.models import cache
from layerclaims.models.cache import Entry

_SECONDS_PER_DAY = 86_400


def show(
    console: Console,
    *,
    clear: bool = False,
    model: str | None = None,
    days: float | None = None,
    gigabytes: float | None = None,
) -> None:
    """List the cache's entries, starting with the most recently used. With `clear`, delete them.

    `model` narrows the list to one model. If there is a limit, of `days` since the last use or of
    `gigabytes` in all, only the entries that are past a limit are listed.
    """
    has_limit = days is not None or gigabytes is not None
    entries = cache.entries()
    if model:
        entries = _entries_of_model(entries, model)
        if clear and not has_limit:
            _refuse_several_revisions(entries, model)

    bytes_so_far = bytes_listed = 0
    for entry in entries:
        size = entry.size
        bytes_so_far += size
        is_too_old = days is not None and time.time() - entry.used > days * _SECONDS_PER_DAY
        does_not_fit = gigabytes is not None and bytes_so_far > gigabytes * 1e9
        if has_limit and not (is_too_old or does_not_fit):
            continue
        console.print(printable(f"{_size_column(size)}  {_describe(entry)}"))
        bytes_listed += size
        if clear:
            entry.delete()

    if clear:
        caption = f"deleted from {cache.root()}"
    elif has_limit:
        caption = f"would be deleted from {cache.root()} if you add --clear"
    else:
        caption = f"in total, in {cache.root()}"
    console.print(f"{_size_column(bytes_listed)}  {caption}")


def _entries_of_model(entries: Sequence[Entry], name: str) -> list[Entry]:
    """Select the entries of "ID", or of "ID@REVISION". The start of a revision is enough."""
    model, _, revision_start = name.rpartition("@")
    selected = []
    for entry in entries:
        has_revision = str(entry.key.get("revision")).startswith(revision_start)
        if entry.key["model"] == name or (entry.key["model"] == model and has_revision):
            selected.append(entry)
    if not selected:
        cached_models = dict.fromkeys(entry.key["model"] for entry in entries)
        raise LayerclaimsError(f"--model: {unknown('model in the cache', name, cached_models)}.")
    return selected


def _refuse_several_revisions(entries: Sequence[Entry], name: str) -> None:
    """Refuse to delete a model's entries if `name` matches more than one of its revisions."""
    revisions = dict.fromkeys(_model_and_revision(entry) for entry in entries)
    if len(revisions) > 1:
        raise LayerclaimsError(
            f"--model: the cache has several revisions of {name}, so nothing was deleted. They are "
            f"{listing(revisions)}. Name one of them."
        )


def _model_and_revision(entry: Entry) -> str:
    revision = str(entry.key.get("revision"))
    return f"{entry.key['model']}@{revision[:10]}"


def _describe(entry: Entry) -> str:
    day = timestamp(entry.used)[:10]
    description = f"{_model_and_revision(entry)}  last used on {day}"
    projects = entry.key.get("projects")
    if projects:
        description += f" by {', '.join(projects)}"
    return description


def _size_column(size: int) -> str:
    return f"{size / 1e6:10,.1f} MB"
