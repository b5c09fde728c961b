"""A set's rows, ordered by the SHA-256 of their content so that the file's order does not count."""

import functools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._files import digest
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.cells import Cells, filled, id_key, label_key, numbers, text_of, written
from layerclaims.evidence.columns import Column, Sheet
from layerclaims.kinds import sets
from layerclaims.kinds.texts import spans
from layerclaims.kinds.texts.schema import TextSet
from layerclaims.kinds.texts.spans import Span
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from pandas import DataFrame

_USUAL = ("text", "sentence", "statement", "prompt")
_STAYS_TEXT = re.compile(r"0\d.*|\d{16,}|yes|no", re.IGNORECASE)  # such as the id 007


def typed(cells: Cells, decimal: str | None) -> list[Any]:
    """A column as numbers if it all is, and otherwise as text. An empty cell is None."""
    texts = [text_of(cell) or None for _, cell in cells]
    with suppress(LayerclaimsError):  # which `Rows.labels` reports, if the column is used
        both = list(zip(texts, numbers(cells, decimal), strict=True))
        if all(math.isfinite(n) and not _STAYS_TEXT.fullmatch(text) for text, n in both if text):
            return [text and (int(n) if n.is_integer() else n) for text, n in both]
    return texts


def _spans(sheet: Sheet, spec: TextSet, text: Column) -> Sequence[Span | None]:
    words: Sequence[Any] = [None] * len(sheet.rows)
    if spec.target:
        words = sheet.ids(Column("target", spec.target), "target")
    rows = zip(sheet.cells(text), words, strict=True)
    if spec.span:
        ends = zip(
            *((c for _, c in sheet.cells(Column("span", e))) for e in spec.span), strict=True
        )
        return [
            spans.of_characters(*cell, own, w) for (cell, w), own in zip(rows, ends, strict=True)
        ]
    return [word and spans.of_word(where, written(cell), word) for (where, cell), word in rows]


def _columns(sheet: Sheet, spec: TextSet, text: Column) -> list[list[Any]]:
    """Every column. Those of the texts and their targets stay text, whatever they hold."""
    places = range(1, len(sheet.names) + 1)
    found = [typed(sheet.cells(Column("", p)), spec.decimal) for p in places]
    for column in (text, Column("target", spec.target)) if spec.target else (text,):
        found[sheet.place(column)] = sheet.ids(column, column.key)
    return found


def _named(sheet: Sheet, columns: Sequence[list[Any]]) -> dict[str, list[Any]]:
    """The columns by name. One with none is the index that a library wrote, and is left out."""
    found: dict[str, list[Any]] = {}
    for place, name in enumerate(map(text_of, sheet.names)):
        if name:
            found[f"{name} (column {place + 1})" if name in found else name] = columns[place]
    return found


def _trimmed(text: str, span: Span | None) -> tuple[str, Span | None]:
    lead = len(text) - len(text.lstrip())
    return text.strip(), span and (span[0] - lead, span[1] - lead)


class Rows:
    """One set. Every list and array here is in the order of the fixtures.

    Attributes
    ----------
    texts, spans, numbers : Each row's text, its target's characters, and its number in the file.
    trimmed : Its text and span without any spaces around the text, as digests and groups see it.
    file_order : The index that puts the rows back in the file's order.
    """

    def __init__(self, path: Path, spec: TextSet) -> None:
        self.path, self.spec = path, spec
        text = Column("text", spec.text, _USUAL, position=1)
        sheet = Sheet.read(path, [text], spec.dialect)
        texts, found = sheet.texts(text, "text"), _spans(sheet, spec, text)
        if len(texts) < 2:
            raise LayerclaimsError(f"{path}: has one row, and no statistic is of one. Add more.")
        columns = _columns(sheet, spec, text)
        named = _named(sheet, columns)
        keys = [digest(_trimmed(*each)) for each in zip(texts, found, strict=True)]
        content = [digest(row) for row in zip(*(named[n] for n in sorted(named)), strict=True)]
        order = sorted(range(len(texts)), key=lambda row: (keys[row], content[row], texts[row]))
        self._sheet, self._order = sheet, order
        self.texts, self.spans = [texts[row] for row in order], [found[row] for row in order]
        self.trimmed = list(map(_trimmed, self.texts, self.spans))
        self.numbers, self.file_order = [sheet.rows[row][0] for row in order], np.argsort(order)
        self._columns, self._named = columns, named
        self.digest = digest([sorted(named), [(keys[row], content[row]) for row in order]])
        columns[sheet.place(text)][:] = texts  # as the user gets them

    @functools.cached_property
    def digest_in_order(self) -> str:
        return digest([self.digest, self.file_order.tolist()])

    def __len__(self) -> int:
        return len(self.texts)

    def where(self, row: int) -> str:
        return f"{self.path}: row {self.numbers[row]}"

    def has(self, given: str | int) -> bool:
        return bool(self._sheet.places(Column("", given)))

    def column(self, key: str, given: str | int) -> list[Any]:
        """A column that must be filled in, as the registration's `key` names it."""
        for where, cell in self._sheet.cells(Column(key, given)):
            filled(where, cell, key)
        values = self._columns[self._sheet.place(Column(key, given))]
        return [values[row] for row in self._order]

    def labels(self, key: str, given: str | int) -> list[Any]:
        """A column of numbers, or of the names of classes. A slip in either is refused."""
        if not isinstance((found := self.column(key, given))[0], str):
            return found
        names = self._sheet.classes(Column(key, given), key)
        cells = self._sheet.cells(Column(key, given))
        read = zip(cells, numbers(cells, self.spec.decimal), strict=True)
        words = [cell for cell, n in read if math.isnan(n) or label_key(cell[1]) in ("yes", "no")]
        if 0 < len(words) < len(found) / 2:
            raise LayerclaimsError(
                f"{words[0][0]} has the {key} {text_of(words[0][1])!r:.60}, among numbers. Correct "
                "it, or delete the row; if it is a class, name every class in words."
            )
        return [
            (id_key if self.spec.case == "keep" else label_key)(names[row]) for row in self._order
        ]

    @functools.cached_property
    def words(self) -> list[str] | None:
        found = [
            text[slice(*span)] for text, span in zip(self.texts, self.spans, strict=True) if span
        ]
        return found or None

    @functools.cached_property
    def types(self) -> Array:
        """Each row's target word, by number."""
        return np.asarray(sets.numbered(self.words))

    @functools.cached_property
    def contexts(self) -> Array:
        """Each row's text, by number."""
        return np.asarray(sets.numbered([text for text, _ in self.trimmed]))

    @functools.cached_property
    def groups(self) -> list[Any]:
        """What belongs together: rows of one group, rows of one text, and any that these link.

        Each row gets the least of its groups' names, or its text if the set has no groups.
        """
        if self.spec.group is None:
            return [text for text, _ in self.trimmed]
        return sets.linked(self.column("group", self.spec.group), self.texts)

    @functools.cached_property
    def units(self) -> Array:
        """Those groups by number, as resamples draw them."""
        return np.asarray(sets.numbered([str(group) for group in self.groups]))

    def table(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self._named)
