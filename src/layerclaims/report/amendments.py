"""The changes to a locked registration, in words."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from layerclaims._words import listing
from layerclaims.claims.registration.claims import ClaimSpec, Holds
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.lock import Change
from layerclaims.claims.verdicts.results import grouped


class Entry(NamedTuple):
    """All that one amendment did to a claim, or one thing that it did elsewhere."""

    claim: str | None
    text: str
    diff: Sequence[str] = ()  # of a file of code


def _value(value: Any) -> str:
    if isinstance(value, dict):
        idle: tuple[Any, ...] = (None, "", [], {})
        given = [f"{k} {_value(v)}" for k, v in value.items() if v not in idle and v is not False]
        return f"({', '.join(given)})" if given else "its defaults"
    if isinstance(value, list):
        return listing(map(_value, value)) or "nothing"
    return f"“{value}”" if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _plain(field: str, change: Change) -> str:
    if change.new is None:
        return f"{field} was removed, and had been {_value(change.old)}"
    if change.old is None:
        return f"{field} was set to {_value(change.new)}"
    return f"{field} went from {_value(change.old)} to {_value(change.new)}"


def _undone(spec: ClaimSpec, changes: Mapping[str, Change]) -> ClaimSpec:
    """A claim as it was before these changes to its criterion, or to where that must hold."""
    rule = spec.model_dump(include={"criterion", "holds"})
    for field, change in changes.items():
        *path, key = field.split(".")
        table = rule
        for step in path:
            table = table[step]
        table[key] = change.old
    criterion, holds = Criterion.model_validate(rule["criterion"]), Holds(**rule["holds"])
    return spec.model_copy(update={"criterion": criterion, "holds": holds})


def _of_claim(name: str, changes: list[Change], specs: dict[str, ClaimSpec]) -> Iterator[str]:
    """It also takes the claim in `specs` back to what it was."""
    fields = {
        c.field.removeprefix(f"claims.{name}").removeprefix("."): c
        for c in changes
        if c.field.startswith("claims.")
    }
    if whole := fields.get(""):
        yield "it was removed" if whole.new is None else "it was added"
        return
    of_rule = {k: c for k, c in fields.items() if k.startswith(("criterion.", "holds."))}
    with suppress(ValidationError, LookupError, TypeError):  # a removed claim is told key by key
        now, specs[name] = specs[name], _undone(specs[name], of_rule)
        if now.rule() != specs[name].rule():
            yield f"the old rule was that {specs[name].rule()}. The new rule is that {now.rule()}"
            fields = {k: c for k, c in fields.items() if k not in of_rule}
    yield from (_plain(field.replace("_", " "), change) for field, change in fields.items())
    yield from (_plain("its first part", c) for c in changes if c.field.startswith("headline_"))


def _claim_of(change: Change, claims: Mapping[str, ClaimSpec]) -> str | None:
    """An id may itself hold a dot."""
    section, _, path = change.field.partition(".")
    names = itertools.accumulate(path.split("."), lambda start, step: f"{start}.{step}")
    found = next((name for name in names if name in claims), None)
    return found if section in ("claims", "headline_parts") else None


def in_words(claims: Mapping[str, ClaimSpec], history: Sequence[list[Change]]) -> list[list[Entry]]:
    """The entries of each amendment. `claims` are as they stand after the last."""
    specs, found = dict(claims), []
    for changes in reversed(history):
        entries = []
        for name, own in grouped(changes, lambda change: _claim_of(change, claims)).items():
            if name:
                entries.append(Entry(name, "; ".join(_of_claim(name, own, specs))))
            else:
                entries += [
                    Entry(None, str(c) if c.file else _plain(c.field, c), c.diff) for c in own
                ]
        found.append(entries)
    return found[::-1]
