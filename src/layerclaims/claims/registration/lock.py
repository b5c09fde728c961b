"""The lock, which freezes a study and records each later change with its reason.

What is frozen is the study's *meaning*: its validated values, the digests of its data, and its
code. Comments, layout and the order of keys can change freely. This module decides which changes
need an amendment. Whether a change also makes a claim post hoc is a matter for `basis.py`.

Locks of three formats are read:

1. It does not cover code.
2. It covers code. Like format 1, it leaves out an experiment's `at = "last"`, which was then the
   default place in a text.
3. Its amendments also record the evidence that existed when they were made.

A registration has a format of its own, which is numbered separately. A lock of format 1 may hold a
registration of format 1 or 2.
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

# These keys are only for the reader. They are stored in the lock but never compared, so a change to
# one needs no amendment and makes no claim post hoc. A key whose change should need an amendment,
# but leave its claim registered, belongs among the idle keys of `basis.py` instead.
# The table has the form of pydantic's `exclude`, in which "__all__" stands for every entry.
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
        "code.PATH" for a file of the study's code. A bare "code" marks the amendment that made a
        lock of format 1 cover the code, and its `new` lists the files.
    old, new : The two values, or the two sources of the file. An absent one is None.
    """

    field: str
    old: Any
    new: Any

    @property
    def file(self) -> str | None:
        """The path of the file that changed, or None if the change is not to code."""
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
        with the registration's format. The `report` table is left out, as it decides no verdict.
    data : The digests of the data files, from `Kind.data_digests`.
    headline_parts : The first part of each claim whose parts are a table. This is the one place
        where the order of keys matters, and a digest ignores that order.
    code : The source of the study's Python files, by path. Any other file that a measurement or an
        edit lists is here as one line that gives its digest. It is None in a lock of format 1.
    omits_last_place : Whether it was read from a lock of format 1 or 2, in which an experiment
        without `at` means `at = "last"`. This is not stored.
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
        """The SHA-256 by which a report or a registry cites this version of the study.

        It covers all that is stored, even the title and the comments in the code. To tell whether
        a study has changed, use `changes_to` and not this digest.
        """
        content = self.model_dump()
        if self.code is None:
            del content["code"]  # A lock of format 1 had no such key.
        return digest(content)

    @property
    def _has_format_1_registration(self) -> bool:
        return bool(self.registration["format"] == 1)

    def in_full(self, schemas: Schemas) -> dict[str, Any]:
        """Spell out the values by which two versions of a study are compared.

        The result has the registration's keys with their defaults, less those that are only for
        the reader. It also has the keys "data" and "headline_parts", but not the code. `schemas`
        gives the subclass of `Registration` for each kind of stimuli.
        """
        schema = schemas[self.registration["stimuli"]["kind"]]
        content = copy.deepcopy(self.registration)
        if self._has_format_1_registration:
            schema.migrate(content)
        # With this context, validators skip the rules that are newer than the lock may be.
        registration = schema.model_validate(content, context={"stored": True})
        values = registration.model_dump(mode="json", exclude=_FOR_THE_READER)
        return values | self.model_dump(include={"data", "headline_parts"})

    def correction_behind(self, changes: Iterable[Change]) -> Correction | None:
        """Find a correction in layerclaims that could explain changes although no file was edited.

        The releases that wrote registrations of format 1 misread some data files, so the same file
        may have another digest today.
        """
        has_data_changed = any(change.field.startswith("data.") for change in changes)
        if self._has_format_1_registration and has_data_changed:
            return Correction.TABLES
        return None

    def _covers_data(self, field: str) -> bool:
        """Tell whether a difference in one digest, such as "data.nouns/spaces", is a real change.

        It is not if the release that wrote this meaning did not yet record that digest:

        - "/spaces" is of the white space around a set's texts.
        - "/rest" is of the relevance judgements whose documents a retrieval set lacks.
        - "/columns" is of the columns of a data file that the set's main digest leaves out.
        """
        if self._has_format_1_registration and field.endswith(("/spaces", "/rest")):
            return False
        if self.code is None:  # The lock is of format 1.
            return not field.endswith("/columns")
        # This digest is of a measurement's code, which `changes_to` compares file by file instead.
        return not re.fullmatch(r"data\.measurements/[^/]+", field)

    def _is_covered(self, change: Change) -> bool:
        """Tell whether a difference is a real change, and not due to what older locks left out."""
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
    sets : The sets and experiments that the model first read under this lock. The name "" stands
        for all of them, where an older fixture has no date for each.
    """

    revision: str
    sets: list[str]


class Amendment(BaseModel):
    """A change to a locked study, with the reason for it.

    Attributes
    ----------
    at : When the amendment was made.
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
        """Return this lock with one more amendment, which leads to `meaning`.

        `rehearsal` is copied as it is. The caller must drop any outcome that is no longer true.
        """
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
