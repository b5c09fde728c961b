"""Freezing a registration by its meaning, and recording each later change with a reason."""

import copy
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from layerclaims._files import differences, digest, read_text, timestamp, write_json
from layerclaims.errors import LayerclaimsError
from layerclaims.registration.schema import Registration, Schemas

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

    def __str__(self) -> str:
        old, new = (
            "(not set)" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (self.old, self.new)
        )
        return f"{self.field}: {old} -> {new}"


class Meaning(BaseModel):
    """A registration's validated values, and a digest of each data file that it names.

    Defaults are left out, so a new key keeps every digest. A default changes only with the format.
    """

    registration: dict[str, Any]
    data: dict[str, str]
    headline_parts: dict[str, str]  # the one place where the order of a table's keys matters

    @classmethod
    def of(cls, registration: Registration, data: Mapping[str, str]) -> Self:
        return cls(
            registration=registration.model_dump(
                mode="json", exclude_defaults=True, exclude={"report"}
            ),
            data=dict(data),
            headline_parts={
                name: claim.part_names[0]
                for name, claim in registration.claims.items()
                if claim.parts and isinstance(claim.parts, dict)
            },
        )

    @property
    def digest(self) -> str:
        return digest(self.model_dump())

    @property
    def is_outdated(self) -> bool:
        return bool(self.registration["format"] == 1)

    def _in_full(self, schemas: Schemas) -> dict[str, Any]:
        schema = schemas[self.registration["stimuli"]["kind"]]
        content = copy.deepcopy(self.registration)
        if self.is_outdated:
            schema.migrate(content)
        registration = schema.model_validate(content, context={"stored": True})
        values = registration.model_dump(mode="json", exclude=_FOR_THE_READER)
        return values | self.model_dump(exclude={"registration"})

    def changes_to(self, new: "Meaning", schemas: Schemas) -> list[Change]:
        before, after = self._in_full(schemas), new._in_full(schemas)
        if self.is_outdated:  # then it did not cover these
            later = ("/spaces", "/rest")
            before["data"] |= {k: v for k, v in new.data.items() if k.endswith(later)}
        found = differences(before, after)
        return [Change(field=field, old=old, new=now) for field, old, now in found]


class Amendment(BaseModel):
    at: str
    reason: str
    changes: list[Change]
    digest: str


class Lock(BaseModel):
    format: Literal[1] = 1
    locked_at: str
    digest: str
    amendments: list[Amendment] = []
    meaning: Meaning
    commits: dict[str, str] = {}  # what each Hub id or branch stood for

    @classmethod
    def of(cls, meaning: Meaning) -> Self:
        return cls(locked_at=timestamp(time.time()), digest=meaning.digest, meaning=meaning)

    def amended(self, meaning: Meaning, changes: list[Change], reason: str) -> Self:
        at = timestamp(time.time())
        amendment = Amendment(at=at, reason=reason, changes=changes, digest=meaning.digest)
        update = {"amendments": [*self.amendments, amendment], "meaning": meaning}
        return self.model_copy(update=update)

    def write(self, path: Path) -> None:
        content = self.model_dump()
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
                f"{path}: not a lock of format 1. Restore it from version control, "
                "or upgrade layerclaims if a later release wrote it."
            ) from error
        if content.pop("seal", None) != digest(content):
            raise LayerclaimsError(f"{path}: edited by hand. Restore it from version control.")
        return lock
