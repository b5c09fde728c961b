"""The versions that a locked study went through, rebuilt by undoing its amendments.

A lock holds the study as it stood after the last amendment, and each amendment holds the old value
of every field that it changed. Undoing them one by one gives the study as it stood at any time.
"""

import copy
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from layerclaims.claims.registration.code import Code
from layerclaims.claims.registration.lock import Change, Lock, Meaning
from layerclaims.claims.registration.reach import Program
from layerclaims.claims.registration.schema import Schemas


@dataclass(frozen=True, eq=False)
class Version:
    """A study at one time.

    Attributes
    ----------
    values : The registration with its defaults spelled out, and the digests of its data, as
        `Meaning.in_full` gives them.
    code : The source of its Python files, or None if the lock did not cover code at that time.
    """

    values: dict[str, Any]
    code: Code | None

    @classmethod
    def of(cls, meaning: Meaning, schemas: Schemas) -> Self:
        """Spell out the version that a meaning describes."""
        return cls(meaning.in_full(schemas), meaning.code)

    @functools.cached_property
    def program(self) -> Program:
        """The code, indexed to find what each claim can reach."""
        return Program(self.code or {})

    def _with_fields(self, new_values: Iterable[tuple[str, Any]]) -> "Version":
        """Return a copy with some fields set. Each pair is a `Change.field` and its new value."""
        values = copy.deepcopy(self.values)
        code = copy.copy(self.code)
        for field, value in new_values:
            if field == "code":  # This amendment made an older lock cover the code.
                code = None
            elif not field.startswith("code."):
                _set_field(values, field, copy.deepcopy(value))
            elif code is not None:
                path = field.removeprefix("code.")
                if value is None:
                    code.pop(path, None)
                else:
                    code[path] = value
        return Version(values, code)

    def before(self, changes: Sequence[Change]) -> "Version":
        """Return the version that these changes turned into this one."""
        return self._with_fields((change.field, change.old) for change in changes)

    def after(self, changes: Sequence[Change]) -> "Version":
        """Return the version that these changes turn this one into."""
        return self._with_fields((change.field, change.new) for change in changes)


def _set_field(table: dict[str, Any], field: str, value: Any) -> None:
    """Set a dotted field, or remove it if `value` is None. A key may itself hold dots."""
    if field not in table:
        for key in sorted(table, key=len, reverse=True):
            if field.startswith(f"{key}.") and isinstance(table[key], dict):
                _set_field(table[key], field.removeprefix(f"{key}."), value)
                return
    if value is None:
        table.pop(field, None)
    else:
        table[field] = value


@dataclass(frozen=True)
class StudyHistory:
    """Every version of a locked study.

    Attributes
    ----------
    locked : The study after no amendment, after one, after two, and so on.
    present : The study as it is now, with any changes that no amendment covers yet.
    """

    locked: Sequence[Version]
    present: Version

    @classmethod
    def of(cls, lock: Lock, unamended: Sequence[Change], schemas: Schemas) -> Self:
        """Rebuild the versions of a lock. `unamended` are the changes since its last amendment."""
        latest = Version.of(lock.meaning, schemas)
        versions = [latest]
        for amendment in reversed(lock.amendments):
            versions.insert(0, versions[0].before(amendment.changes))
        return cls(versions, latest.after(unamended) if unamended else latest)
