"""The lock, which freezes a study and records each later change with its reason.

What is frozen is the study's *meaning*: its validated values, the digests of its data, and its
code. Comments, layout and the order of keys are no part of that, so they can change freely.

Locks of three formats are read:

1. It holds a registration of format 1, and does not cover code.
2. It covers code, and leaves out an experiment's `at = "last"`, which was then the default.
3. Its amendments also record the evidence that existed when they were made.
"""

import copy
import difflib
import fnmatch
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from layerclaims._files import differences, digest, read_text, timestamp, write_json
from layerclaims.claims.registration.code import Code, changed_files
from layerclaims.claims.registration.schema import Registration, Schemas
from layerclaims.corrections import Correction
from layerclaims.errors import LayerclaimsError

# These keys are only for the reader, so a change to them needs no amendment. The table has the form
# of pydantic's `exclude`.
_FOR_THE_READER: dict[str, Any] = {
    "title": True,
    "summary": True,
    "sources": True,
    "credits": True,
    "cohorts": {"__all__": {"description"}},
    "claims": {"__all__": {"headline"}},
}
_NOMINAL_ERROR_RATE = 0.05  # the share of placebos that may pass a sound claim by chance


def _describe_value(value: object) -> str:
    return "(not set)" if value is None else json.dumps(value, ensure_ascii=False)


class Change(BaseModel):
    """One difference between two versions of a study.

    Attributes
    ----------
    field : A dotted key of the registration, "data.NAME" for the digest of some data, or
        "code.PATH" for a Python file.
    old, new : The two values, or the two sources of the file. An absent one is None.
    """

    field: str
    old: Any
    new: Any

    @property
    def file(self) -> str | None:
        """The path of the Python file that changed, or None if the change is not to code."""
        return self.field.removeprefix("code.") if self.field.startswith("code.") else None

    @property
    def diff(self) -> list[str]:
        """The lines of a unified diff of the file. There are none if the change is not to code."""
        if not self.file:
            return []
        old_lines = (self.old or "").expandtabs().splitlines()
        new_lines = (self.new or "").expandtabs().splitlines()
        diff = difflib.unified_diff(old_lines, new_lines, self.file, self.file, n=2, lineterm="")
        return list(diff)

    def __str__(self) -> str:
        if not self.file:
            return f"{self.field}: {_describe_value(self.old)} -> {_describe_value(self.new)}"
        if self.old is None:
            return f"{self.file}: its code was added"
        if self.new is None:
            return f"{self.file}: its code was removed"
        return f"{self.file}: its code was edited"


class Meaning(BaseModel):
    """Everything about a study that a lock freezes.

    Attributes
    ----------
    registration : The validated values, without those that have their default. A release can
        therefore add a key without changing any digest, but a default may change only together
        with the registration's format.
    data : The digests of the data files, from `Kind.data_digests`.
    headline_parts : The first part of each claim whose parts are a table. This is the one place
        where the order of keys matters, and a digest ignores that order.
    code : The source of the study's Python files. It is None in a lock of format 1.
    omits_last_place : Whether it was read from a lock of format 1 or 2. This is not stored.
    """

    registration: dict[str, Any]
    data: dict[str, str]
    headline_parts: dict[str, str]
    code: Code | None = None
    omits_last_place: bool = Field(default=False, exclude=True)

    @classmethod
    def of(cls, registration: Registration, data: Mapping[str, str], code: Code | None) -> Self:
        """Build the meaning of a registration with these digests of its data and this code."""
        values = registration.model_dump(mode="json", exclude_defaults=True, exclude={"report"})
        headline_parts = {}
        for name, claim in registration.claims.items():
            if claim.parts and isinstance(claim.parts, dict):
                headline_parts[name] = claim.part_names[0]
        return cls(registration=values, data=dict(data), headline_parts=headline_parts, code=code)

    @property
    def digest(self) -> str:
        """The SHA-256 by which a report or a registry cites this version of the study."""
        content = self.model_dump()
        if self.code is None:
            del content["code"]  # A lock of format 1 had no such key.
        return digest(content)

    @property
    def _is_of_format_1(self) -> bool:
        return bool(self.registration["format"] == 1)

    def in_full(self, schemas: Schemas) -> dict[str, Any]:
        """Spell out every value that the lock covers, with the defaults but without the code."""
        schema = schemas[self.registration["stimuli"]["kind"]]
        content = copy.deepcopy(self.registration)
        if self._is_of_format_1:
            schema.migrate(content)
        registration = schema.model_validate(content, context={"stored": True})
        values = registration.model_dump(mode="json", exclude=_FOR_THE_READER)
        return values | self.model_dump(include={"data", "headline_parts"})

    def correction_behind(self, changes: Iterable[Change]) -> Correction | None:
        """Find a correction of ours that could explain some changes although no file was edited."""
        if self._is_of_format_1 and any(change.field.startswith("data.") for change in changes):
            return Correction.TABLES
        return None

    def _covers_data(self, field: str) -> bool:
        """Tell whether the format of this meaning has the digest that a field of `data` names."""
        if self._is_of_format_1 and field.endswith(("/spaces", "/rest")):
            return False
        if self.code is None:
            return not field.endswith("/columns")
        # A measurement's source is compared, which says more than its digest.
        return not re.fullmatch(r"data\.measurements/[^/]+", field)

    def _is_covered(self, change: Change) -> bool:
        """Tell whether this meaning says anything about the field that differs."""
        if change.field.startswith("data."):
            return self._covers_data(change.field)
        is_place = fnmatch.fnmatchcase(change.field, "stimuli.experiments.*.at")
        spells_out_last = is_place and change.old is None and change.new == "last"
        return not (self.omits_last_place and spells_out_last)

    def changes_to(self, new: "Meaning", schemas: Schemas) -> list[Change]:
        """List each field and each file of code in which a later meaning differs from this one."""
        changes = []
        for field, old_value, new_value in differences(self.in_full(schemas), new.in_full(schemas)):
            change = Change(field=field, old=old_value, new=new_value)
            if self._is_covered(change):
                changes.append(change)
        if self.code is not None and new.code is not None:
            for path in changed_files(self.code, new.code):
                old_source, new_source = self.code.get(path), new.code.get(path)
                changes.append(Change(field=f"code.{path}", old=old_source, new=new_source))
        return changes


class SeenEvidence(BaseModel):
    """What a project had computed of one model.

    Attributes
    ----------
    revision : The commit or digest of the model's weights.
    sets : The sets and experiments that the model first read under this lock.
    """

    revision: str
    sets: list[str]


class Amendment(BaseModel):
    """A change to a locked study, with the reason for it.

    Attributes
    ----------
    digest : The digest of the study's meaning after the change.
    evidence : The evidence that existed at the time, by model. It is None in an amendment of
        format 1 or 2, which did not record it.
    """

    at: str
    reason: str
    changes: list[Change]
    digest: str
    evidence: dict[str, SeenEvidence] | None = None


class RehearsalOutcome(BaseModel):
    """What a rehearsal found when it judged one claim on placebos, which have no real effect.

    Attributes
    ----------
    supported : The number of placebos on which the claim was supported.
    placebos : The number that were tried. It is 0 if the claim cannot be rehearsed.
    is_doubtful : Whether the claim cannot be trusted as it is written.
    power : The true value that the claim detects four times in five, if that was found.
    words : The outcome in sentences.
    """

    supported: int = 0
    placebos: int = 0
    is_doubtful: bool = False
    power: float | None = None
    words: str

    @property
    def warning(self) -> str:
        """A sentence to set beside the claim's verdict, or "" if the rehearsal raised no doubt."""
        if not self.is_doubtful:
            return ""
        if self.supported <= _NOMINAL_ERROR_RATE * self.placebos:  # The doubt has other grounds.
            return "A rehearsal found this claim unsound, so its verdict cannot be trusted."
        return (
            f"In rehearsal, {self.supported:,} of {self.placebos:,} placebos passed this claim, so "
            "its verdict cannot be trusted."
        )


class Lock(BaseModel):
    """The content of a study's `.lock` file.

    Attributes
    ----------
    locked_at : When the study was first locked.
    digest : The digest of its meaning at that time.
    meaning : Its meaning after the last amendment.
    commits : The commit that each Hub id or branch stood for, by `Study.hub_name`.
    rehearsal : What a rehearsal of the present meaning found, by claim.
    """

    format: Literal[1, 2, 3] = 3
    locked_at: str
    digest: str
    amendments: list[Amendment] = []
    meaning: Meaning
    commits: dict[str, str] = {}
    rehearsal: dict[str, RehearsalOutcome] = {}

    @classmethod
    def of(cls, meaning: Meaning) -> Self:
        """Lock a meaning at this moment."""
        return cls(locked_at=timestamp(time.time()), digest=meaning.digest, meaning=meaning)

    @property
    def id(self) -> str:
        """The name of this lock in the stamps of evidence.

        It survives an amendment, but deleting the lock and locking again gives a new one.
        """
        return digest([self.locked_at, self.digest])[:32]

    @property
    def gaps(self) -> str:
        """A warning about what a lock of format 1 does not cover, or "" for any other lock."""
        if self.meaning.code is not None:
            return ""
        return (
            "This lock is of an earlier format. It does not cover the code of the tests, the "
            "modules that a measurement imports, or a table's further columns, until it is amended."
        )

    def amended(
        self,
        meaning: Meaning,
        changes: list[Change],
        reason: str,
        evidence: dict[str, SeenEvidence],
    ) -> Self:
        """Return this lock with one more amendment, which leads to `meaning`."""
        amendment = Amendment(
            at=timestamp(time.time()),
            reason=reason,
            changes=changes,
            digest=meaning.digest,
            evidence=evidence,
        )
        amendments = [*self.amendments, amendment]
        return self.model_copy(update={"amendments": amendments, "meaning": meaning})

    def write(self, path: Path) -> None:
        """Write the lock, sealed with a digest so that an edit by hand is noticed."""
        content = self.model_dump()
        # An older meaning must be read by the older rules until an amendment replaces it.
        content["format"] = 2 if self.meaning.omits_last_place else 3
        write_json(path, {**content, "seal": digest(content)})

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a lock of any format, or return None if there is no such file."""
        if not path.exists():
            return None
        try:
            content = json.loads(read_text(path))
            lock = cls.model_validate(content)
        except (json.JSONDecodeError, ValidationError) as error:
            raise LayerclaimsError(
                f"{path}: not a lock of format 1, 2 or 3. Restore it from version control, "
                "or upgrade layerclaims if a later release wrote it."
            ) from error
        seal = content.pop("seal", None)
        if seal != digest(content):
            raise LayerclaimsError(f"{path}: edited by hand. Restore it from version control.")
        lock.meaning.omits_last_place = lock.format < 3
        return lock

    @classmethod
    def all_of(cls, root: Path) -> Iterator[Self]:
        """Yield the locks of a project. A damaged one is skipped, as its own study reports it."""
        for path in root.glob("preregistration/[!.]*.lock"):
            try:
                lock = cls.read(path)
            except LayerclaimsError:
                continue
            if lock:
                yield lock
