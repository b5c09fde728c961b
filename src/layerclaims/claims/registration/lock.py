"""Freezing a registration by its meaning, and recording each later change with a reason."""

import copy
import difflib
import fnmatch
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from layerclaims._files import differences, digest, read_text, timestamp, write_json
from layerclaims.claims.registration.code import Code, changed
from layerclaims.claims.registration.schema import Registration, Schemas
from layerclaims.errors import LayerclaimsError

# A lock keeps these as they first were, and a change to them needs no amendment.
_FOR_THE_READER: dict[str, Any] = {
    **dict.fromkeys(["title", "summary", "sources", "credits"], True),
    "cohorts": {"__all__": {"description"}},
    "claims": {"__all__": {"headline"}},
}


class Change(BaseModel):
    field: str
    old: Any
    new: Any

    @property
    def file(self) -> str | None:
        """The file of code that this is to, if it is. `old` and `new` are then its sources."""
        return self.field.removeprefix("code.") if self.field.startswith("code.") else None

    @property
    def diff(self) -> list[str]:
        if not self.file:
            return []
        old, new = ((each or "").expandtabs().splitlines() for each in (self.old, self.new))
        return [*difflib.unified_diff(old, new, self.file, self.file, n=2, lineterm="")]

    def __str__(self) -> str:
        if self.file:
            how = "added" if self.old is None else "removed" if self.new is None else "edited"
            return f"{self.file}: its code was {how}"
        old, new = (
            "(not set)" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (self.old, self.new)
        )
        return f"{self.field}: {old} -> {new}"


class Meaning(BaseModel):
    """A registration's validated values, a digest of each data file that it names, and its code.

    Defaults are left out, so a new key keeps every digest. A default changes only with the format.
    """

    registration: dict[str, Any]
    data: dict[str, str]
    headline_parts: dict[str, str]  # the one place where the order of a table's keys matters
    code: Code | None = None  # which a lock of format 1 does not cover
    # A lock of format 1 or 2 left out `at = "last"`, which was then every experiment's default.
    omits_last_place: bool = Field(default=False, exclude=True)

    @classmethod
    def of(cls, registration: Registration, data: Mapping[str, str], code: Code | None) -> Self:
        return cls(
            registration=registration.model_dump(
                mode="json", exclude_defaults=True, exclude={"report"}
            ),
            data=dict(data),
            code=code,
            headline_parts={
                name: claim.part_names[0]
                for name, claim in registration.claims.items()
                if claim.parts and isinstance(claim.parts, dict)
            },
        )

    @property
    def digest(self) -> str:
        return digest(self.model_dump(exclude={"code"} if self.code is None else None))

    @property
    def is_outdated(self) -> bool:
        return bool(self.registration["format"] == 1)

    def in_full(self, schemas: Schemas) -> dict[str, Any]:
        """Spell out every value that the lock covers, with the defaults but without the code."""
        schema = schemas[self.registration["stimuli"]["kind"]]
        content = copy.deepcopy(self.registration)
        if self.is_outdated:
            schema.migrate(content)
        registration = schema.model_validate(content, context={"stored": True})
        values = registration.model_dump(mode="json", exclude=_FOR_THE_READER)
        return values | self.model_dump(exclude={"registration", "code"})

    def _is_covered(self, change: Change) -> bool:
        """Tell whether this meaning says anything about the field that differs."""
        if change.field.startswith("data."):
            # Older locks lack some digests. A measurement's digest gives way to its source.
            uncovered = [r"/columns$" if self.code is None else r"^data\.measurements/[^/]+$"]
            if self.is_outdated:
                uncovered += [r"/spaces$", r"/rest$"]
            return not re.search("|".join(uncovered), change.field)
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
            for path in changed(self.code, new.code):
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


class Rehearsed(BaseModel):
    """What a rehearsal found of one claim."""

    supported: int = 0
    placebos: int = 0  # none, if it cannot be rehearsed
    is_doubtful: bool = False  # whether it cannot be trusted as it is written
    power: float | None = None  # the value that it detects four times in five
    words: str

    @property
    def warning(self) -> str:
        """A sentence to set beside the claim's verdict, or "" if the rehearsal raised no doubt."""
        if not self.is_doubtful:
            return ""
        if self.supported <= 0.05 * self.placebos:  # the doubt has other grounds than this count
            return "A rehearsal found this claim unsound, so its verdict cannot be trusted."
        return (
            f"In rehearsal, {self.supported:,} of {self.placebos:,} placebos passed this claim, so "
            "its verdict cannot be trusted."
        )


class Lock(BaseModel):
    format: Literal[1, 2, 3] = 3
    locked_at: str
    digest: str
    amendments: list[Amendment] = []
    meaning: Meaning
    commits: dict[str, str] = {}  # what each Hub id or branch stood for
    rehearsal: dict[str, Rehearsed] = {}  # by claim, of the present meaning

    @property
    def id(self) -> str:
        """What evidence knows this lock by. Another of the same meaning has another."""
        return digest([self.locked_at, self.digest])[:32]

    @property
    def gaps(self) -> str:
        """What an older lock does not cover."""
        if self.meaning.code is not None:
            return ""
        return (
            "This lock is of an earlier format. It does not cover the code of the tests, the "
            "modules that a measurement imports, or a table's further columns, until it is amended."
        )

    @classmethod
    def all_of(cls, root: Path) -> Iterator[Self]:
        """Those of a project that can be read."""
        for path in root.glob("preregistration/[!.]*.lock"):
            with suppress(LayerclaimsError):
                yield from filter(None, [cls.read(path)])

    @classmethod
    def of(cls, meaning: Meaning) -> Self:
        return cls(locked_at=timestamp(time.time()), digest=meaning.digest, meaning=meaning)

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
        content = self.model_dump() | {"format": 2 if self.meaning.omits_last_place else 3}
        write_json(path, {**content, "seal": digest(content)})

    @classmethod
    def read(cls, path: Path) -> Self | None:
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
        if content.pop("seal", None) != digest(content):
            raise LayerclaimsError(f"{path}: edited by hand. Restore it from version control.")
        lock.meaning.omits_last_place = lock.format < 3
        return lock
