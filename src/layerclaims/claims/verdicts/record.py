"""Read and write a study's record: the verdicts and values that the project last accepted.

The record is the file `reports/verdicts/STUDY.json`, which users commit. It keeps all the layers of
a model on one line, so that a diff is easy to review:

    "overall": {"grows | extraction | open": "supported"},
    "cells": {"grows | extraction | gpt2": "16-23: not supported; 24-25: supported"},
    "values": {"grows | extraction | gpt2": "16: -0.0341; 17: -0.0327; ..."}

Each key is `claim | level of evidence | cohort or model`, followed by `| part` if there is one.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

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
# The first records did not name the release that wrote them, but their format gives it away.
_RELEASE_OF_FORMAT = {1: "0.1.0", 2: "0.2.0"}

T = TypeVar("T")
# In both of these, a cell that has no layer is under None.
VerdictsByLayer = dict[int | None, Verdict]
ValuesByLayer = dict[int | None, float]
RecordLines = dict[str, dict[str, str]]  # each line's text, by its section and then its key


class RecordKey(NamedTuple):
    """Identifies a line of the record: one overall verdict, or one model's cells at all layers."""

    claim: str
    level: Levels
    subject: str  # a cohort's name, or a model's id
    part: str

    @classmethod
    def of(cls, result: Cell | Overall) -> Self:
        """Return the key of the line on which a result belongs."""
        subject = result.subject if isinstance(result, Cell) else result.cohort
        return cls(result.claim, result.level, subject, result.part)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a key as `str` writes it, such as "grows | extraction | gpt2"."""
        claim, level, rest = text.split(" | ", 2)
        subject, _, part = rest.partition(" | ")
        return cls(claim, Levels.parse(level), subject, part)

    def __str__(self) -> str:
        text = f"{self.claim} | {self.level} | {self.subject}"
        return f"{text} | {self.part}" if self.part else text


class Move(NamedTuple):
    """A cell whose value differs from the one on record. `cell` gives its place in words."""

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


@dataclass
class Record:
    """The accepted verdicts of one study. Changes stay in memory until `write` is called.

    Attributes
    ----------
    lock : The digest of the study's lock as it was first made, so that replacing the lock shows.
    release : The release of layerclaims whose corrections every verdict here already reflects.
    """

    path: Path
    overall: dict[RecordKey, Verdict] = field(default_factory=dict)
    cells: dict[RecordKey, VerdictsByLayer] = field(default_factory=dict)
    values: dict[RecordKey, ValuesByLayer] = field(default_factory=dict)
    lock: str | None = None
    release: str = RELEASE

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record of any released format. If there is no such file, the record is empty."""
        if not path.exists():
            return cls(path)
        try:
            return cls._from_json(path, json.loads(read_text(path)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LayerclaimsError(
                f"{path}: not a valid record of verdicts ({error}). Restore it from version "
                "control, or delete it and run `pytest --claims-record`."
            ) from error

    @classmethod
    def _from_json(cls, path: Path, content: Any) -> Self:
        file_format = content["format"]
        if file_format not in (1, FORMAT):
            raise LayerclaimsError(
                f"{path}: this record was written by a newer layerclaims. Upgrade layerclaims."
            )
        value_lines = content["values"] if file_format > 1 else {}
        return cls(
            path,
            overall=_parse_section(content["overall"], Verdict),
            cells=_parse_section(content["cells"], _parse_verdicts),
            values=_parse_section(value_lines, _parse_values),
            lock=content["lock"],
            release=content.get("release", _RELEASE_OF_FORMAT[file_format]),
        )

    def write(self) -> None:
        """Save the record to its path, in the newest format."""
        values = {key: by_layer for key, by_layer in self.values.items() if by_layer}
        content = {
            "format": FORMAT,
            "release": self.release,
            "lock": self.lock,
            **self.verdict_lines(),
            "values": _format_section(values, _format_values),
        }
        write_json(self.path, content)

    def check_lock(self, lock: Lock | None, path: Path) -> None:
        """Raise an error if the record names a lock, and the one at `path` is gone or another."""
        if not self.lock:
            return
        if lock is None or lock.digest != self.lock:
            raise LayerclaimsError(
                f"{path}: deleted or replaced since the verdicts were recorded. Restore it from "
                "version control. To abandon the old lock and its amendments instead, run "
                "`pytest --claims-record`."
            )

    def verdict(self, result: Cell | Overall) -> Verdict | None:
        """Look up the recorded verdict for the same cell or cohort as a new result."""
        if isinstance(result, Overall):
            return self.overall.get(RecordKey.of(result))
        return self.cells.get(RecordKey.of(result), {}).get(result.layer)

    def value(self, cell: Cell) -> float | None:
        """Look up the recorded value for the same cell as a new result."""
        return self.values.get(RecordKey.of(cell), {}).get(cell.layer)

    def largest_move(self, overall: Overall) -> Move | None:
        """Find the cell of an overall verdict whose value has changed most, if any has changed."""
        moves = []
        for cell in overall.cells:
            recorded = self.value(cell)
            if cell.value is None or recorded is None:
                continue
            value = _rounded(cell.value)
            # The tolerance lets the last of the six digits be rounded the other way.
            if not math.isclose(recorded, value, rel_tol=2e-5, abs_tol=1e-12):
                moves.append(Move(cell.study, cell.claim, cell.where, recorded, value))
        return max(moves, key=lambda move: abs(move.change), default=None)

    def forget(self, overall_keys: Iterable[RecordKey], cell_keys: Iterable[RecordKey]) -> None:
        """Remove some lines of overall verdicts and some of cells, if they are present."""
        for key in overall_keys:
            self.overall.pop(key, None)
        for key in cell_keys:
            self.cells.pop(key, None)
            self.values.pop(key, None)

    def accept(self, result: Cell | Overall) -> None:
        """Store a result. One that was not evaluated leaves the record as it was."""
        if result.verdict == Verdict.NOT_EVALUATED:
            return
        key = RecordKey.of(result)
        if isinstance(result, Overall):
            self.overall[key] = result.verdict
            return
        self.cells.setdefault(key, {})[result.layer] = result.verdict
        values = self.values.setdefault(key, {})
        if result.value is None:
            values.pop(result.layer, None)
        else:
            values[result.layer] = _rounded(result.value)

    def verdict_lines(self) -> RecordLines:
        """Return the two sections of verdicts, as the file spells them."""
        return {
            "overall": _format_section(self.overall, str),
            "cells": _format_section(self.cells, _format_verdicts),
        }

    def changes_since(self, earlier: RecordLines) -> Iterator[str]:
        """Describe each line that differs from an earlier result of `verdict_lines`."""
        for section, new_lines in self.verdict_lines().items():
            old_lines = earlier[section]
            for key in old_lines | new_lines:
                old = old_lines.get(key, "(new)")
                new = new_lines.get(key, "(removed)")
                if old != new:
                    yield f"{key}: {old} -> {new}"


def _rounded(value: float) -> float:
    """Round to six significant digits, which are the same on every machine."""
    return float(f"{value:.6g}")


def _format_section(
    entries: Mapping[RecordKey, T], format_line: Callable[[T], str]
) -> dict[str, str]:
    keys = sorted(entries, key=lambda key: (key.claim, str(key.level), key.subject, key.part))
    return {str(key): format_line(entries[key]) for key in keys}


def _parse_section(lines: Mapping[str, str], parse_line: Callable[[str], T]) -> dict[RecordKey, T]:
    return {RecordKey.parse(key): parse_line(line) for key, line in lines.items()}


def _sorted_layers(layers: Iterable[int | None]) -> list[int]:
    return sorted(layer for layer in layers if layer is not None)


def _format_verdicts(verdicts: VerdictsByLayer) -> str:
    """Spell verdicts as "16-23: not supported; 24: supported", joining neighbours that agree."""
    entries = []
    if None in verdicts:
        entries.append(str(verdicts[None]))
    for layer in _sorted_layers(verdicts):
        verdict = verdicts[layer]
        if verdicts.get(layer - 1) == verdict:  # The previous entry covers this layer.
            continue
        last = layer
        while verdicts.get(last + 1) == verdict:
            last += 1
        entries.append(f"{layer}: {verdict}" if last == layer else f"{layer}-{last}: {verdict}")
    return "; ".join(entries)


def _parse_verdicts(line: str) -> VerdictsByLayer:
    """Read a line that `_format_verdicts` wrote."""
    verdicts: VerdictsByLayer = {}
    for entry in line.split("; "):
        layers, _, word = entry.rpartition(": ")
        verdict = Verdict(word)
        if not layers:
            verdicts[None] = verdict
            continue
        ends = [int(end) for end in layers.split("-")]
        first, last = ends[0], ends[-1]
        if last > MAX_LAYERS:
            raise ValueError(f"no model has a layer {last}")
        for layer in range(first, last + 1):
            verdicts[layer] = verdict
    return verdicts


def _format_values(values: ValuesByLayer) -> str:
    """Spell values as "16: -0.0341; 17: -0.0327"."""
    entries = []
    if None in values:
        entries.append(f"{values[None]:.6g}")
    for layer in _sorted_layers(values):
        entries.append(f"{layer}: {values[layer]:.6g}")
    return "; ".join(entries)


def _parse_values(line: str) -> ValuesByLayer:
    """Read a line that `_format_values` wrote."""
    values: ValuesByLayer = {}
    for entry in line.split("; "):
        layer, _, digits = entry.rpartition(": ")
        value = float(digits)
        if not math.isfinite(value):
            raise ValueError(f"{line!r:.60} is not finite")
        values[int(layer) if layer else None] = value
    return values
