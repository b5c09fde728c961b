"""Sentence pairs out of a table. Every row becomes a pair, or an error that names it."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import digest
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import tables
from layerclaims.evidence.columns import (
    Dialect,
    check_fields,
    filled,
    has_doubtful_comma,
    label_key,
    number_in,
    plain,
)
from layerclaims.evidence.tables import text_of

_SIDES = ("sentence", "sent", "text", "question", "s")
USUAL = {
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


def _candidates(role: str, header: Sequence[Any], layout: Layout) -> list[int]:
    given = layout.columns.get(role)
    if isinstance(given, int):
        return [given - 1] if given <= len(header) else []
    if not layout.header:
        return [i for i in [list(USUAL).index(role)] if role != "label" and i < len(header)]
    wanted = [plain(given)] if given else USUAL[role]
    return [index for index, name in enumerate(header) if plain(name) in wanted]


def _columns(path: Path, header: Sequence[Any], layout: Layout) -> dict[str, int]:
    found = {}
    for role in USUAL:
        places = _candidates(role, header, layout)
        if len(places) > 1 or (not places and layout.columns.get(role)):
            names = ", ".join(repr(text_of(header[i])) for i in places or range(len(header)))
            raise LayerclaimsError(
                f"{path}: which of {names} is the {role} column? "
                f"Set columns.{role} to its name or position."
            )
        if places:
            found[role] = places[0]
    by_label = layout.labels or (layout.columns.get("label") and not layout.columns.get("score"))
    if "label" in found and (by_label or "score" not in found):
        found["score"] = found["label"]
    if not layout.scored:
        found.pop("score", None)
    elif "score" not in found and (layout.score_range or layout.labels):
        raise LayerclaimsError(f'{path}: has no score column. Set columns.score = "its name".')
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


def _rows(path: Path, layout: Layout, suffix: str | None) -> tuple[Sequence[Any], list[tables.Row]]:
    """The header, or the first row if there is none, and the rows of pairs."""

    def is_header(cells: Sequence[Any]) -> bool:
        return all(_candidates(role, cells, layout) for role in ("first", "second"))

    rows = tables.read(
        path,
        suffix or path.suffix,
        is_header if layout.header else lambda cells: len(cells) > 1,
        delimiter=layout.delimiter,
        quotes=layout.quotes,
        sheet=layout.sheet,
        limit=tables.Limit(),
    )
    if not rows or not is_header(rows[0][1]):
        raise LayerclaimsError(
            f"{path}: no header names the two sentence columns, as sentence1 and sentence2 do. "
            'Set columns = { first = "...", second = "...", score = "..." }, or header = false.'
        )
    header, body = rows[0][1], rows[layout.header :]
    if not body:
        raise LayerclaimsError(f"{path}: has no pairs below its header. Add some.")
    if len(body) > tables.MAX_ROWS:
        raise tables.too_many_rows(path, tables.MAX_ROWS)
    return header, body


def read(path: Path, layout: Layout, suffix: str | None = None) -> list[Pair]:
    """The file's pairs, ordered by the SHA-256 of their sentences, so row order does not count."""
    header, body = _rows(path, layout, suffix)
    columns = _columns(path, header, layout)
    by_position = not layout.header and any(layout.columns.values())
    pairs = []
    for number, cells in body:
        where = f"{path}: row {number}"
        if not by_position:
            check_fields(where, cells, len(header))
        cell = {role: cells[i] if i < len(cells) else None for role, i in columns.items()}
        first, second = (
            filled(where, cell[role], f"{role} sentence") for role in ("first", "second")
        )
        if layout.skip_unscored and "score" in cell and not text_of(cell["score"]):
            continue
        score = _score(where, cell["score"], layout) if "score" in cell else None
        label = label_key(cell["label"]) if "label" in cell else None
        pairs.append(Pair(first, second, score, label, number))
    if not pairs:
        raise LayerclaimsError(f"{path}: no row has a score. Check columns.score.")
    return sorted(pairs, key=_place)


def unscored(path: Path, layout: Layout) -> int:
    """How many rows `skip_unscored` leaves out."""
    return len(_rows(path, layout, None)[1]) - len(read(path, layout))


def other_columns(path: Path, layout: Layout) -> dict[str, dict[int, Any]]:
    """The cells of each column that is not part of a Pair, by their row's number."""
    header, body = _rows(path, layout, None)
    taken, found = _columns(path, header, layout).values(), {}
    for index in sorted(set(range(len(header))) - set(taken)):
        name = text_of(header[index]) if layout.header else ""
        if not name or name in found or name in Pair._fields:
            name = f"{name} (column {index + 1})" if name else f"column {index + 1}"
        found[name] = {row: cells[index] if index < len(cells) else None for row, cells in body}
    return found


def fingerprint(pairs: Sequence[Pair], *, labels: bool = False) -> str:
    """A digest of the sentences and scores, whatever file they came in."""
    return digest([pair[: 4 if labels else 3] for pair in pairs])


def column_of(
    path: Path, layout: Layout, key: str, column: str | int, rows: Collection[int]
) -> dict[int, str]:
    """The text in a column, named or counted from 1, by its row's number."""
    header, body = _rows(path, layout, None)
    by_position = isinstance(column, int)
    places = (
        _candidates(key, header, replace(layout, columns={key: column}))
        if layout.header or by_position
        else []
    )
    if len(places) != 1:
        names = ", ".join(repr(text_of(name)) for name in header)
        raise LayerclaimsError(
            f"{path}: which of {names:.300} is the {key} column? Set {key} to its name or position."
        )
    found = {
        row: text_of(cells[places[0]]) if places[0] < len(cells) else "" for row, cells in body
    }
    for row, name in found.items():
        if not name and row in rows:
            raise LayerclaimsError(
                f"{path}: row {row} has no {key}. Fill it in, or delete the row."
            )
    return found
