"""The `status` command, which reports on each fixture, download and lock of a project.

A fixture is the file that holds one model's evidence for a study. A download is a third party's
file: a public corpus, or an archive of the results or hidden states that a paper's authors shared.

A problem with one file never hides the others. So most functions here turn an error into a line of
the report, where other code would let it propagate.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from layerclaims._words import counted, printable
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

_REGISTRATION_SUBJECT = "the registration"
_DATA_SUBJECT = "the data"
_CANNOT_COMPARE = "The file is intact. Fix the study's data to see whether it is up to date."


class FileState(StrEnum):
    """The word that starts a line. `layerclaims status --help` explains each one."""

    PRESENT = "present"
    MISSING = "missing"
    STALE = "stale"  # It no longer matches the study or the model.
    DAMAGED = "damaged"  # It cannot be read.
    UNFIT = "unfit"  # It is up to date, but has a defect that prevents a verdict.
    UNKNOWN = "unknown"  # It cannot be compared with the study, whose data is unreadable.


class StatusLine(NamedTuple):
    """The state of one thing, such as a model's fixture, with its details or its remedy."""

    state: FileState
    subject: str
    details: str
    is_required: bool = True

    @property
    def is_fault(self) -> bool:
        return self.is_required and self.state is not FileState.PRESENT

    def __str__(self) -> str:
        line = f"  {self.state:8} {self.subject}: {self.details}"
        return line if self.is_required else f"{line} (not required)"


class StatusSummary(NamedTuple):
    """The totals of a report, which decide the command's exit status.

    Attributes
    ----------
    faults : How many of the required things are not present.
    is_incomplete : Whether a registration or a data file is unreadable, which can hide more faults.
    """

    faults: int
    is_incomplete: bool


def show(root: Path, study_names: list[str] | None, console: Console) -> StatusSummary:
    """Print the status of the named studies, or of the whole project at `root`."""
    downloads.mirror()  # This refuses a LAYERCLAIMS_DATA that is wrong, once for all downloads.
    sections: dict[str, Iterable[StatusLine]] = {}
    for name in discovery.registrations(root, study_names):
        sections[name] = study_status(root, name)
    if not study_names:
        leftovers = [
            StatusLine(FileState.STALE, "file", reason)
            for reason in gate.describe_abandoned_files(root)
        ]
        if leftovers:
            sections["Files that belong to no study"] = leftovers

    faults, is_incomplete = 0, False
    for title, lines in sections.items():
        console.print(printable(title), style="bold")
        for line in lines:
            console.print(printable(str(line)))
            if line.is_fault:
                faults += 1
            is_about_whole_study = line.subject in (_REGISTRATION_SUBJECT, _DATA_SUBJECT)
            if line.state is FileState.DAMAGED and is_about_whole_study:
                is_incomplete = True
    return StatusSummary(faults, is_incomplete)


def study_status(root: Path, name: str) -> Iterator[StatusLine]:
    """Yield a line for each fixture and download of one study, and for its lock."""
    try:
        study = discovery.load(root, [name])[name]
    except LayerclaimsError as error:
        yield StatusLine(FileState.DAMAGED, _REGISTRATION_SUBJECT, str(error))
        return
    data_is_readable = True
    try:
        study.kind.data_digests()  # This reads every data file.
    except LayerclaimsError as error:
        data_is_readable = False
        yield StatusLine(FileState.DAMAGED, _DATA_SUBJECT, str(error))

    for model in study.selected:  # Outside pytest, these are all the registered models.
        yield _fixture_status(model, data_is_readable)
    registered_paths = {model.extracted.path for model in study.selected}
    for path in fixtures.list_fixtures(study.fixture_folder):
        if path not in registered_paths:
            yield _unregistered_fixture_status(study, path, data_is_readable)
    yield from _download_statuses(study)
    yield _lock_status(study, data_is_readable)


def _fixture_status(model: Model, data_is_readable: bool) -> StatusLine:
    """Report on a model's fixture, which is the file that `model.extracted` stands for.

    To tell whether a fixture is up to date, we need the study's data. So unless `data_is_readable`,
    this only checks that the file is intact.
    """
    if not model.extracted.is_present():
        details = f"It has no fixture yet. Run `{model.extracted.remedy}`."
        return StatusLine(FileState.MISSING, model.id, details, _lacks_required_evidence(model))
    try:
        if not data_is_readable:
            fixtures.read(model.extracted.path)
            return StatusLine(FileState.UNKNOWN, model.id, _CANNOT_COMPARE)
        provenance = model.fixture().provenance
        model.arrays()  # This raises any Defect that the arrays have.
    except LayerclaimsError as error:
        return _unusable_fixture_status(model, error)

    if provenance.origin == "imported":
        notes = ["imported from another tool", provenance.dtype]
    else:
        notes = [f"extracted from revision {provenance.revision[:10]}", provenance.dtype]
    unchecked_weights_note = identity.unchecked_weights(model.study, model.id, provenance)
    if unchecked_weights_note:
        notes.append(unchecked_weights_note)
    if not model.registered:
        notes.append("not registered")
    return StatusLine(FileState.PRESENT, model.id, ", ".join(notes))


def _unusable_fixture_status(model: Model, error: LayerclaimsError) -> StatusLine:
    """Turn the error that reading a model's fixture raised into that model's line."""
    if isinstance(error, StaleEvidence):
        state = FileState.STALE
    elif isinstance(error, Defect):
        state = FileState.UNFIT
    else:
        state = FileState.DAMAGED
    # The line already names the model and the state.
    details = str(error).removeprefix(f"{model.extracted.path}: ").removeprefix("stale, as ")
    if not model.registered:
        details += " Or delete its fixture, as it is not registered."
    return StatusLine(state, model.id, details, is_required=model.registered)


def _lacks_required_evidence(model: Model) -> bool:
    """Tell whether a model has less evidence than one of its cohorts requires.

    A cohort is a group of models in the registration. It may be content with archived evidence, or
    with none. A model in no cohort, such as a baseline, requires a fixture.
    """
    cohorts = model.study.registration.cohorts.values()
    levels = [cohort.requires for cohort in cohorts if model.id in cohort.models]
    if not levels:
        return not model.has(Level.EXTRACTION)
    return not all(model.has(level) for level in levels if level != "nothing")


def _unregistered_fixture_status(study: Study, path: Path, data_is_readable: bool) -> StatusLine:
    """Report on a file in the study's folder of fixtures that no registered model owns."""
    try:
        model = study.model(fixtures.read(path).provenance.model)
    except LayerclaimsError as error:
        return StatusLine(FileState.DAMAGED, path.name, str(error))
    if model.extracted.path != path:
        details = f"It is a copy of {model.id}'s fixture under another name. Delete it."
        return StatusLine(FileState.STALE, path.name, details)
    return _fixture_status(model, data_is_readable)


def _download_statuses(study: Study) -> Iterator[StatusLine]:
    """Yield a line for each of a study's public corpora and archives.

    Archives of hidden states are large, so `fetch` gets them only if it is given --states.
    """
    fetched_by_default = downloads_of(study, states=False, corpora=True)
    corpus_names = {download.name for download in study.kind.downloads()}
    for name, download in downloads_of(study, states=True, corpora=True).items():
        command = "layerclaims fetch"
        if name not in fetched_by_default:
            command += " --states"
        # If a model needs an archive, the model's own line counts that fault.
        yield _download_status(download, command, is_required=name in corpus_names)


def _download_status(download: Download, command: str, *, is_required: bool) -> StatusLine:
    """Report on one download, which `command` fetches. If damaged, it is always a fault."""
    try:
        path = download.find()
    except LayerclaimsError as error:
        return StatusLine(FileState.DAMAGED, download.name, str(error))
    if path:
        details = f"downloaded as {path.name}, and its checksum is right"
        return StatusLine(FileState.PRESENT, download.name, details)
    details = f"It has not been downloaded. Run `{command}`."
    return StatusLine(FileState.MISSING, download.name, details, is_required)


def _lock_status(study: Study, data_is_readable: bool) -> StatusLine:
    """Report whether a study is locked, and whether it has changed since.

    Only the line of a lock that is up to date gives the day, in UTC, on which it was first made.
    A lock is required only if one of the claims has the status "registered".
    """
    try:
        # The record of the study's verdicts names its lock, and so reveals one that was deleted
        # or replaced.
        record = Record.read(study.record_path)
        lock = study.lock()
        record.check_lock(lock, study.lock_path)
    except LayerclaimsError as error:
        return StatusLine(FileState.DAMAGED, "lock", str(error))
    if not lock:
        details = f"The study is not locked. Run `layerclaims lock {study.name}`."
        is_required = bool(study.registration.registered_claims)
        return StatusLine(FileState.MISSING, "lock", details, is_required)
    if not data_is_readable:
        return StatusLine(FileState.UNKNOWN, "lock", _CANNOT_COMPARE)

    try:
        changes = study.changes_since_lock()  # This reads the study's tests, and what they import.
    except LayerclaimsError as error:
        return StatusLine(
            FileState.DAMAGED, "lock", f"It cannot be compared with the study. {error}"
        )
    if changes:
        listed_changes = "; ".join(str(change) for change in changes)
        details = f"The study has changed since: {listed_changes}. {study.how_to_amend}"
        return StatusLine(FileState.STALE, "lock", details)
    amendments = counted(len(lock.amendments), "amendment")
    day_locked = lock.locked_at[:10]  # An ISO 8601 time starts with YYYY-MM-DD.
    old_format_warning = lock.gaps  # This is "" unless the lock is too old to cover the code.
    details = f"locked on {day_locked}, with {amendments}. {old_format_warning}"
    return StatusLine(FileState.PRESENT, "lock", details.strip())
