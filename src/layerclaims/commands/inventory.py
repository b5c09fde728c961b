"""`fetch`, `status` and `cache`: what evidence there is, and getting or clearing it."""

import shutil
from collections.abc import Iterator, Sequence

from rich.console import Console

from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError, StaleEvidence
from layerclaims.evidence import cache as state_cache
from layerclaims.evidence import fixtures
from layerclaims.evidence.downloads import Download, Unreachable
from layerclaims.registration.levels import Level
from layerclaims.study import Model, Study
from layerclaims.verdicts.record import Record

Row = tuple[str, str, str]  # state, what, and the reason or the command


def _downloads(study: Study, *, states: bool, corpora: bool) -> list[Download]:
    levels = [Level.ARCHIVED_RESULTS, *([Level.ARCHIVED_STATES] if states else [])]
    found = [d for level in levels for m in study.selected for d in m.providers[level].downloads()]
    found += study.kind.downloads() if corpora else []
    return list({each.name: each for each in found}.values())


def fetch(studies: Sequence[Study], console: Console, *, states: bool, corpora: bool) -> None:
    wanted = {d.name: d for s in studies for d in _downloads(s, states=states, corpora=corpora)}
    silent, failures = set(), []
    for download in wanted.values():
        host = download.url.split("/")[2]
        if host in silent and not download.locate():
            continue
        try:
            console.print(f"verified {download.fetch()}")
        except LayerclaimsError as error:
            failures.append(str(error))
            if isinstance(error, Unreachable):
                silent.add(host)
    if failures:
        raise LayerclaimsError("\n".join(failures))
    if not wanted:
        console.print("Nothing to fetch.")


def _fixture_row(model: Model) -> Row:
    command = f"Run `{model.extracted.remedy}`."
    if not model.extracted.is_present():
        return "missing", model.id, f"No fixture. {command}"
    try:
        made = model.fixture().provenance
    except LayerclaimsError as error:
        reason = str(error).removeprefix(f"{model.extracted.path}: ")
        return "stale" if isinstance(error, StaleEvidence) else "damaged", model.id, reason
    guest = "" if model.registered else ", not registered"
    return "present", model.id, f"revision {made.revision[:10]}, {made.dtype}{guest}"


def _download_row(download: Download, command: str) -> Row:
    try:
        found = download.find()
    except LayerclaimsError as error:
        return "damaged", download.name, str(error)
    return (
        ("present", download.name, f"verified as {found.name}")
        if found
        else ("missing", download.name, f"Run `{command}`.")
    )


def _lock_row(study: Study) -> Row:
    try:
        Record.read(study.record_path).check_lock(lock := study.lock(), study.lock_path)
    except LayerclaimsError as error:
        return "damaged", "lock", str(error)
    if not lock:
        return "missing", "lock", f"Run `layerclaims lock {study.name}`."
    if changes := study.changes_since_lock():
        return "stale", "lock", f"{'; '.join(map(str, changes))}. {study.how_to_amend}"
    return "present", "lock", f"made {lock.locked_at[:10]}; amendments: {len(lock.amendments)}"


def _rows(study: Study) -> Iterator[Row]:
    yield from map(_fixture_row, study.selected)
    known = {model.extracted.path for model in study.selected}
    for path in sorted(set(fixtures.saved(study.fixture_folder)) - known):
        try:
            yield _fixture_row(study.model(fixtures.read(path).provenance.model))
        except LayerclaimsError as error:
            yield "damaged", path.name, str(error)
    small = {each.name for each in _downloads(study, states=False, corpora=True)}
    for download in _downloads(study, states=True, corpora=True):
        yield _download_row(
            download, "layerclaims fetch" + " --states" * (download.name not in small)
        )
    yield _lock_row(study)


def status(studies: Sequence[Study], console: Console) -> None:
    for study in studies:
        study.kind.data_digests()
        console.print(printable(study.name), style="bold")
        for state, what, reason in _rows(study):
            console.print(printable(f"  {state:8} {what}: {reason}"))


def cache(console: Console, *, clear: bool, model: str | None) -> None:
    entries = [entry for entry in state_cache.entries() if model in (None, entry[1])]
    for folder, name, size in entries:
        console.print(printable(f"{size / 1e6:10,.1f} MB  {name}"))
        if clear:
            shutil.rmtree(folder)
    total = sum(size for _, _, size in entries) / 1e6
    console.print(f"{total:10,.1f} MB  {'cleared from' if clear else 'in'} {state_cache.root()}")
