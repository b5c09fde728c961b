"""Sentence pairs out of a table. Every row becomes a pair, or an error that names it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import digest
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.columns import (
    Column,
    Dialect,
    Sheet,
    filled,
    has_doubtful_comma,
    label_key,
    number_in,
)
from layerclaims.evidence.tables import text_of

_SIDES = ("sentence", "sent", "text", "question", "s")
_POSITIONS = {"first": 1, "second": 2, "score": 3}  # in a file with no header
_USUAL = {
    "first": [*(s + end for s in _SIDES for end in "1a"), "first", "premise", "anchor", "query"],
    "second": [
        *(s + end for s in _SIDES for end in "2b"),
        *("second", "hypothesis", "positive", "passage", "document"),
    ],
    "score": ["score", "similarity", "similarityscore", "relatednessscore", "goldscore", "rating"],
    "label": ["label", "goldlabel", "isduplicate", "isparaphrase"],
}


class Pair(NamedTuple):
    first: str
    second: str
    score: float | None  # scaled to lie between 0 and 1
    label: str | None
    row: int


@dataclass(frozen=True)
class Layout(Dialect):
    """How to read a file. The fields are the registration's settings of the same names."""

    columns: Mapping[str, str | int | None] = field(default_factory=dict)
    score_range: tuple[float, float] | None = None
    labels: Mapping[str, float] | None = None
    skip_unscored: bool = False
    scored: bool = True


def _column(role: str, layout: Layout) -> Column:
    given = layout.columns.get(role)
    if not layout.header and not isinstance(given, int):
        given = _POSITIONS.get(role, given)
    return Column(f"columns.{role}", given, _USUAL[role])


def open_sheet(path: Path, layout: Layout, suffix: str | None = None) -> Sheet:
    by_position = not layout.header and any(layout.columns.values())
    sides = [_column(role, layout) for role in ("first", "second")]
    return Sheet.read(path, sides, layout, suffix=suffix, ragged=by_position)


def _places(sheet: Sheet, layout: Layout) -> dict[str, int]:
    """The column of each role that the file has, or that was asked for."""
    found = {
        role: sheet.place(column)
        for role in _USUAL
        if (column := _column(role, layout)).places(sheet.names) or layout.columns.get(role)
    }
    by_label = layout.labels or (layout.columns.get("label") and not layout.columns.get("score"))
    if "label" in found and (by_label or "score" not in found):
        found["score"] = found["label"]
    if not layout.scored:
        found.pop("score", None)
    elif "score" not in found and (layout.score_range or layout.labels):
        raise LayerclaimsError(
            f'{sheet.path}: has no score column. Set columns.score = "its name".'
        )
    return found


def _score(where: str, cell: object, layout: Layout) -> float:
    text = text_of(cell)
    if not text:
        raise LayerclaimsError(f"{where} has no score. Fill it in, or set skip_unscored = true.")
    if layout.labels:
        scores = {label_key(name): score for name, score in layout.labels.items()}
        if label_key(text) not in scores:
            raise LayerclaimsError(f"{where} has the label {text!r:.60}. Add it to labels.")
        low, high = min(scores.values()), max(scores.values())
        return (scores[label_key(text)] - low) / (high - low)
    low, high = layout.score_range or (0, 5)
    if has_doubtful_comma(cell, layout.decimal):
        if low <= float(text.replace(",", "")) <= high:
            raise LayerclaimsError(
                f"{where} has the score {text!r}, whose comma may mark decimals or thousands. "
                'Set decimal = "," or decimal = ".".'
            )
    if math.isnan(score := number_in(cell, layout.decimal)):
        raise LayerclaimsError(
            f"{where} has the score {text!r:.60}, which is not a number. Correct it, or give "
            "each label a score, as in labels = { same = 1, different = 0 }."
        )
    if not low <= score <= high:
        raise LayerclaimsError(
            f"{where} has the score {text}, outside {low:g} to {high:g}. "
            "Correct it, or set score_range."
        )
    return round((score - low) / (high - low), 6)


def _place(pair: Pair) -> tuple[str, float, str]:
    both = f"{pair.first}\t{pair.second}".encode(errors="replace")
    return hashlib.sha256(both).hexdigest(), pair.score or 0, pair.label or ""


def pairs_in(sheet: Sheet, layout: Layout) -> list[Pair]:
    """Ordered by the SHA-256 of their sentences, so that the order of the rows does not count."""
    places, pairs = _places(sheet, layout), []
    for number, cells in sheet.rows:
        where = f"{sheet.path}: row {number}"
        cell = {role: cells[i] if i < len(cells) else None for role, i in places.items()}
        first, second = (
            filled(where, cell[role], f"{role} sentence") for role in ("first", "second")
        )
        if layout.skip_unscored and "score" in cell and not text_of(cell["score"]):
            continue
        score = _score(where, cell["score"], layout) if "score" in cell else None
        label = label_key(cell["label"]) if "label" in cell else None
        pairs.append(Pair(first, second, score, label, number))
    if not pairs:
        raise LayerclaimsError(f"{sheet.path}: no row has a score. Check columns.score.")
    return sorted(pairs, key=_place)


def read(path: Path, layout: Layout, suffix: str | None = None) -> list[Pair]:
    return pairs_in(open_sheet(path, layout, suffix), layout)


def other_columns(sheet: Sheet, layout: Layout) -> dict[str, list[Any]]:
    """The cells of each column that is not part of a Pair."""
    taken, found = _places(sheet, layout).values(), {}
    for place, name in enumerate(map(text_of, sheet.names)):
        if place not in taken:
            if not name or name in found or name in Pair._fields:
                name = f"{name} (column {place + 1})" if name else f"column {place + 1}"
            found[name] = [cell for _, cell in sheet.cells(Column(name, place + 1))]
    return found


def fingerprint(pairs: Sequence[Pair], *, labels: bool = False) -> str:
    """A digest of the sentences and scores, whatever file they came in."""
    return digest([pair[: 4 if labels else 3] for pair in pairs])
