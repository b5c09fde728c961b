"""The record of accepted verdicts: one JSON file for each study, one line for each series.

A key is `claim | level of evidence | cohort or model | part`. A series of cells lists runs of
layers, as in `16-23: not supported; 24-25: supported`. Its values are listed one layer at
a time, as in `16: -0.0341; 17: -0.0327`.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from layerclaims._files import read_text, write_json
from layerclaims._words import number
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.registration.lock import Lock
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.corrections import RELEASE
from layerclaims.errors import LayerclaimsError
from layerclaims.models.layers import MAX_LAYERS

FORMAT = 2
_RELEASES = {1: "0.1.0", 2: "0.2.0"}  # that wrote each format, and did not name themselves
T = TypeVar("T")
Series = dict[int | None, Verdict]
Values = dict[int | None, float]


class Key(NamedTuple):
    claim: str
    level: Levels
    subject: str  # a cohort, or for a series of cells a model
    part: str

    @classmethod
    def of(cls, result: Cell | Overall) -> Self:
        subject = result.model or result.cohort if isinstance(result, Cell) else result.cohort
        return cls(result.claim, result.level, subject, result.part)

    @classmethod
    def parse(cls, text: str) -> Self:
        claim, level, subject, *part = text.split(" | ", 3)
        return cls(claim, Levels.parse(level), subject, "".join(part))

    def __str__(self) -> str:
        return " | ".join(map(str, self if self.part else self[:-1]))


class Move(NamedTuple):
    """The cell of an overall verdict whose value lies furthest from the record's."""

    study: str
    claim: str
    cell: str
    recorded: float
    value: float

    @property
    def change(self) -> float:
        return self.value - self.recorded

    def __str__(self) -> str:
        return (
            f"{self.claim} ({self.cell}) moved from {number(self.recorded)} to {number(self.value)}"
        )


def _rounded(value: float) -> float:
    """Six digits, which do not depend on the machine."""
    return float(f"{value:.6g}")


def _lines(entries: Mapping[Key, T], spell: Callable[[T], str]) -> dict[str, str]:
    in_order = sorted(entries, key=lambda key: tuple(map(str, key)))
    return {str(key): spell(entries[key]) for key in in_order}


def _spell(series: Series) -> str:
    runs = [str(series[None])] if None in series else []
    layers = enumerate(sorted(layer for layer in series if layer is not None))
    for (_, verdict), run in itertools.groupby(layers, lambda e: (e[1] - e[0], series[e[1]])):
        first, *rest = (layer for _, layer in run)
        runs.append(f"{first}-{rest[-1]}: {verdict}" if rest else f"{first}: {verdict}")
    return "; ".join(runs)


def _parse(text: str) -> Series:
    series: Series = {}
    for run in text.split("; "):
        span, _, verdict = run.rpartition(": ")
        ends = [int(end) for end in span.split("-")] if span else []
        if ends and ends[-1] > MAX_LAYERS:
            raise ValueError(f"no model has a layer {ends[-1]}")
        series |= dict.fromkeys(range(ends[0], ends[-1] + 1) if ends else [None], Verdict(verdict))
    return series


def _spell_values(values: Values) -> str:
    layers = sorted(values, key=lambda layer: -1 if layer is None else layer)
    return "; ".join(
        f"{values[layer]:.6g}" if layer is None else f"{layer}: {values[layer]:.6g}"
        for layer in layers
    )


def _parse_values(text: str) -> Values:
    entries = (entry.rpartition(": ") for entry in text.split("; "))
    values = {int(layer) if layer else None: float(value) for layer, _, value in entries}
    if not all(map(math.isfinite, values.values())):
        raise ValueError(f"{text!r:.60} is not finite")
    return values


@dataclass
class Record:
    path: Path
    overall: dict[Key, Verdict] = field(default_factory=dict)
    cells: dict[Key, Series] = field(default_factory=dict)
    lock: str | None = None  # the lock's first digest, so that replacing the lock shows
    values: dict[Key, Values] = field(default_factory=dict)
    release: str = RELEASE  # whose corrections all of it has

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path)
        try:
            content = json.loads(read_text(path))
            if content["format"] not in (1, FORMAT):
                raise LayerclaimsError(f"{path}: a record of a later format. Upgrade layerclaims.")
            overall = {Key.parse(name): Verdict(text) for name, text in content["overall"].items()}
            cells = {Key.parse(name): _parse(text) for name, text in content["cells"].items()}
            stored = content["values"] if content["format"] > 1 else {}
            release = content.get("release", _RELEASES[content["format"]])
            values = {Key.parse(name): _parse_values(text) for name, text in stored.items()}
            return cls(path, overall, cells, content["lock"], values, release)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LayerclaimsError(
                f"{path}: not a record of verdicts ({error}). Restore it from version control, "
                "or delete it and run `pytest --claims-record`."
            ) from error

    def check_lock(self, lock: Lock | None, path: Path) -> None:
        """Refuse a lock, or the lack of one, that is not the one on record."""
        if self.lock and self.lock != (lock.digest if lock else None):
            raise LayerclaimsError(
                f"{path}: deleted or replaced since the verdicts were recorded. Restore it from "
                "version control. To give it up with its amendments, run `pytest --claims-record`."
            )

    def verdict(self, result: Cell | Overall) -> Verdict | None:
        if isinstance(result, Overall):
            return self.overall.get(Key.of(result))
        return self.cells.get(Key.of(result), {}).get(result.layer)

    def value(self, cell: Cell) -> float | None:
        return self.values.get(Key.of(cell), {}).get(cell.layer)

    def move(self, overall: Overall) -> Move | None:
        """The greatest change among the values of a verdict's cells, if any has changed."""
        moves = [
            Move(cell.study, cell.claim, cell.where, recorded, _rounded(cell.value))
            for cell in overall.cells
            if cell.value is not None and (recorded := self.value(cell)) is not None
        ]
        moved = (
            m for m in moves if not math.isclose(m.recorded, m.value, rel_tol=2e-5, abs_tol=1e-12)
        )
        return max(moved, key=lambda move: abs(move.change), default=None)

    def forget(self, overall: Iterable[Key], series: Iterable[Key]) -> None:
        for key in overall:
            self.overall.pop(key, None)
        for key in series:
            self.cells.pop(key, None)
            self.values.pop(key, None)

    def accept(self, results: Iterable[Cell | Overall]) -> None:
        for result in results:
            if result.verdict == Verdict.NOT_EVALUATED:
                continue
            if isinstance(result, Overall):
                self.overall[Key.of(result)] = result.verdict
            else:
                self.cells.setdefault(Key.of(result), {})[result.layer] = result.verdict
                values = self.values.setdefault(Key.of(result), {})
                if result.value is None:
                    values.pop(result.layer, None)
                else:
                    values[result.layer] = _rounded(result.value)

    def lines(self) -> dict[str, dict[str, str]]:
        return {"overall": _lines(self.overall, str), "cells": _lines(self.cells, _spell)}

    def changes_from(self, before: dict[str, dict[str, str]]) -> Iterator[str]:
        for section, after in self.lines().items():
            for name in {**before[section], **after}:
                old, new = before[section].get(name), after.get(name)
                if old != new:
                    yield f"{name}: {old or '(new)'} -> {new or '(removed)'}"

    def write(self) -> None:
        values = _lines({key: own for key, own in self.values.items() if own}, _spell_values)
        head = {"format": FORMAT, "release": self.release, "lock": self.lock}
        write_json(self.path, {**head, **self.lines(), "values": values})
