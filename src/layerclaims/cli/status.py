"""`status`: the state of every piece of a project's evidence."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from layerclaims._words import printable
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Model, Study, identity
from layerclaims.claims.verdicts import gate
from layerclaims.claims.verdicts.record import Record
from layerclaims.cli.inventory import downloads_of
from layerclaims.datasets import downloads
from layerclaims.datasets.downloads import Download
from layerclaims.errors import Defect, LayerclaimsError, StaleEvidence
from layerclaims.projects import discovery

_REGISTRATION, _DATA = "the registration", "the data"


class State(StrEnum):
    PRESENT = "present"
    MISSING = "missing"
    STALE = "stale"
    DAMAGED = "damaged"
    UNFIT = "unfit"  # it is whole and fresh, and has a defect
    UNKNOWN = "unknown"  # it cannot be compared with data that cannot be read


class Row(NamedTuple):
    state: State
    what: str
    reason: str
    required: bool = True

    @property
    def is_fault(self) -> bool:
        return self.required and self.state is not State.PRESENT

    def __str__(self) -> str:
        spare = " (not required)" if not self.required else ""
        return f"  {self.state:8} {self.what}: {self.reason}{spare}"


class Found(NamedTuple):
    faults: int
    unreadable: bool  # a registration or a data file is, so the list may be incomplete


def _lacks_required(model: Model) -> bool:
    """Whether the model has less than its cohorts require. A baseline needs a fixture."""
    cohorts = model.study.registration.cohorts.values()
    wanted = [each.requires for each in cohorts if model.id in each.models] or [Level.EXTRACTION]
    return not all(model.has(level) for level in wanted if level != "nothing")


def _fixture_row(model: Model, data_is_readable: bool) -> Row:
    if not model.extracted.is_present():
        command = f"No fixture. Run `{model.extracted.remedy}`."
        return Row(State.MISSING, model.id, command, _lacks_required(model))
    try:
        if not data_is_readable:
            fixtures.read(model.extracted.path)
            return Row(State.UNKNOWN, model.id, "It is whole. Mend the data to see if it is stale.")
        made, _ = model.fixture().provenance, model.arrays()
    except LayerclaimsError as error:
        reason = str(error).removeprefix(f"{model.extracted.path}: ").removeprefix("stale, as ")
        if not model.registered:  # the gate does not read it
            reason += " Or delete its fixture, as it is not registered."
        state = {StaleEvidence: State.STALE, Defect: State.UNFIT}.get(type(error), State.DAMAGED)
        return Row(state, model.id, reason, required=model.registered)
    notes = [
        "imported" if made.origin == "imported" else f"revision {made.revision[:10]}",
        made.dtype,
        *filter(None, [identity.unchecked(model.study, model.id, made)]),
    ]
    if not model.registered:
        notes.append("not registered")
    return Row(State.PRESENT, model.id, ", ".join(notes))


def _fixture_rows(study: Study, data_is_readable: bool) -> Iterator[Row]:
    yield from (_fixture_row(model, data_is_readable) for model in study.selected)
    known = {model.extracted.path for model in study.selected}
    for path in sorted(set(fixtures.saved(study.fixture_folder)) - known):
        try:
            model = study.model(fixtures.read(path).provenance.model)
        except LayerclaimsError as error:
            yield Row(State.DAMAGED, path.name, str(error))
        else:
            if model.extracted.path == path:
                yield _fixture_row(model, data_is_readable)
            else:
                yield Row(State.STALE, path.name, f"It is a copy of {model.id}'s. Delete it.")


def _download_row(download: Download, command: str, required: bool) -> Row:
    try:
        found = download.find()
    except LayerclaimsError as error:
        return Row(State.DAMAGED, download.name, str(error))
    if found:
        return Row(State.PRESENT, download.name, f"verified as {found.name}")
    return Row(State.MISSING, download.name, f"Run `{command}`.", required)


def _download_rows(study: Study) -> Iterator[Row]:
    small = {each.name for each in downloads_of(study, states=False, corpora=True)}
    corpora = {each.name for each in study.kind.downloads()}
    for each in downloads_of(study, states=True, corpora=True):
        command = "layerclaims fetch" if each.name in small else "layerclaims fetch --states"
        yield _download_row(each, command, each.name in corpora)  # a model's row covers its archive


def _lock_row(study: Study, data_is_readable: bool) -> Row:
    try:
        Record.read(study.record_path).check_lock(lock := study.lock(), study.lock_path)
    except LayerclaimsError as error:
        return Row(State.DAMAGED, "lock", str(error))
    if not lock:
        is_needed = bool(study.registration.registered_claims)
        return Row(State.MISSING, "lock", f"Run `layerclaims lock {study.name}`.", is_needed)
    if not data_is_readable:
        return Row(State.UNKNOWN, "lock", "It is whole. Mend the data to see if it is stale.")
    if changes := study.changes_since_lock():
        return Row(State.STALE, "lock", f"{'; '.join(map(str, changes))}. {study.how_to_amend}")
    said = f"made {lock.locked_at[:10]}; amendments: {len(lock.amendments)}. {lock.gaps}"
    return Row(State.PRESENT, "lock", said.strip())


def rows(root: Path, name: str) -> Iterator[Row]:
    try:
        study = discovery.load(root, [name])[name]
    except LayerclaimsError as error:
        yield Row(State.DAMAGED, _REGISTRATION, str(error))
        return
    data_is_readable = True
    try:
        study.kind.data_digests()
    except LayerclaimsError as error:
        data_is_readable = False
        yield Row(State.DAMAGED, _DATA, str(error))
    yield from _fixture_rows(study, data_is_readable)
    yield from _download_rows(study)
    yield _lock_row(study, data_is_readable)


def show(root: Path, names: list[str] | None, console: Console) -> Found:
    """Print a line for each fixture, download and lock, whatever is wrong with the others."""
    downloads.mirror()
    sections = {name: rows(root, name) for name in discovery.registrations(root, names)}
    if not names and (left := [Row(State.STALE, "file", text) for text in gate.unowned(root)]):
        sections["Of no study"] = iter(left)
    shown = []
    for title, section in sections.items():
        console.print(printable(title), style="bold")
        for row in section:
            console.print(printable(str(row)))
            shown.append(row)
    damaged = {row.what for row in shown if row.state is State.DAMAGED}
    return Found(sum(row.is_fault for row in shown), bool(damaged & {_REGISTRATION, _DATA}))
