"""Sentence pairs out of a table. Every row becomes a pair, or an error that names it."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import digest
from layerclaims.datasets.cells import MISSING, id_key, label_key, numbers, text_of
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.tables import Dialect
from layerclaims.errors import LayerclaimsError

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

    def trimmed(self) -> "Pair":
        return self._replace(first=self.first.strip(), second=self.second.strip())


@dataclass(frozen=True)
class Layout(Dialect):
    """How to read a file. The fields are the registration's settings of the same names."""

    columns: Mapping[str, str | int | None] = field(default_factory=dict)
    score_range: tuple[float, float] | None = None
    labels: Mapping[str, float] | None = None
    skip_unscored: bool = False
    scored: bool = True

    def key(self, label: object) -> str:
        return id_key(text_of(label)) if self.case == "keep" else label_key(label)


def _column(role: str, layout: Layout) -> Column:
    return Column(f"columns.{role}", layout.columns.get(role), _USUAL[role], _POSITIONS.get(role))


def open_sheet(path: Path, layout: Layout, suffix: str | None = None) -> Sheet:
    by_position = not layout.header and any(layout.columns.values())
    sides = [_column(role, layout) for role in ("first", "second")]
    sheet = Sheet.read(path, sides, layout, suffix=suffix, ragged=by_position)
    if not by_position:
        sheet.check_width(
            3, "Set columns.first, columns.second and columns.score to their positions"
        )
    return sheet


def _places(sheet: Sheet, layout: Layout) -> dict[str, int]:
    """The column of each role that the file has, or that was asked for."""
    found = {
        role: sheet.place(column) for role in _USUAL if sheet.has(column := _column(role, layout))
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


def _labelled(sheet: Sheet, column: Column, labels: Mapping[str, float]) -> Iterator[float]:
    """A label that `labels` spells exactly so goes before one that differs in case."""
    scores = {label_key(name): score for name, score in labels.items()} | dict(labels)
    low, high = min(scores.values()), max(scores.values())
    for (where, _), text in zip(sheet.cells(column), sheet.ids(column, "label"), strict=True):
        if (score := scores.get(text, scores.get(label_key(text)))) is None:
            raise LayerclaimsError(f"{where} has the label {text!r:.60}. Add it to labels.")
        yield (score - low) / (high - low)


def _scores(sheet: Sheet, column: Column, layout: Layout) -> Iterator[float]:
    (low, high), cells = layout.score_range or (0, 5), sheet.cells(column)
    found = numbers(cells, layout.decimal, largest=max(-low, high))
    for (where, cell), score in zip(cells, found, strict=True):
        if math.isnan(score):
            raise LayerclaimsError(
                f"{where} has the score {text_of(cell)!r:.60}, which is not a number. Correct it, "
                "or give each label a score, as in labels = { same = 1, different = 0 }."
            )
        if not low <= score <= high:
            raise LayerclaimsError(
                f"{where} has the score {text_of(cell)}, outside {low:g} to {high:g}. "
                "Correct it, or set score_range."
            )
        yield round((score - low) / (high - low), 6)


def _with_scores(sheet: Sheet, column: Column, layout: Layout) -> Sheet:
    """The rows that have a score, which must be all unless the user says otherwise."""
    missing = {"", *(MISSING if layout.missing is None else layout.missing)} - set(
        layout.labels or ()
    )
    kept = []
    for (number, _), (where, cell) in zip(sheet.rows, sheet.cells(column), strict=True):
        if id_key(text_of(cell)) not in missing:
            kept.append(number)
        elif not layout.skip_unscored:
            raise LayerclaimsError(
                f"{where} has no score. Fill it in, or set skip_unscored = true."
            )
    if not kept:
        raise LayerclaimsError(f"{sheet.path}: no row has a score. Check columns.score.")
    return sheet.only(kept)


def _place(pair: Pair) -> tuple[str, float, str, str]:
    both = "\t".join(pair.trimmed()[:2]).encode()
    rest = pair.score or 0, pair.label or "", pair.first + pair.second
    return hashlib.sha256(both).hexdigest(), *rest


def pairs_in(sheet: Sheet, layout: Layout) -> list[Pair]:
    """Ordered by the SHA-256 of their sentences, so that the order of the rows does not count."""
    columns = {role: Column(role, place + 1) for role, place in _places(sheet, layout).items()}
    rows, sides = [number for number, _ in sheet.rows], ("first", "second")
    both = (sheet.texts(columns[role], f"{role} sentence") for role in sides)
    texts = {row: (first, second) for row, first, second in zip(rows, *both, strict=True)}
    scores: Iterator[float | None] = itertools.repeat(None)
    if score := columns.get("score"):
        sheet = _with_scores(sheet, score, layout)
        scores = (
            _labelled(sheet, score, layout.labels)
            if layout.labels
            else _scores(sheet, score, layout)
        )
    labels: Iterator[str | None] = itertools.repeat(None)
    if label := columns.get("label"):
        labels = (layout.key(cell) for _, cell in sheet.cells(label))
    pairs = (Pair(*texts[n], next(scores), next(labels), n) for n, _ in sheet.rows)
    return sorted(pairs, key=_place)


def check_labels(sheet: Sheet, layout: Layout) -> None:
    """Refuse a slip in the labels, where they choose the pairs."""
    if sheet.has(column := _column("label", layout)):
        sheet.classes(column, "label")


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
    return digest([pair.trimmed()[: 4 if labels else 3] for pair in pairs])
