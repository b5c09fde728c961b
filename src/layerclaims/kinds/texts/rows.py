"""A set's rows, ordered by the SHA-256 of their content so that the file's order does not count."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import coo_array, csgraph

from layerclaims._files import digest
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.columns import Column, Sheet, has_doubtful_comma, number_in
from layerclaims.evidence.tables import text_of
from layerclaims.kinds import sets
from layerclaims.kinds.texts import spans
from layerclaims.kinds.texts.schema import TextSet
from layerclaims.kinds.texts.spans import Span
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from pandas import DataFrame

_USUAL = ("text", "sentence", "statement", "prompt")
_STAYS_TEXT = re.compile(r"0\d.*|\d{16,}|yes|no", re.IGNORECASE)  # such as the id 007


def typed(cells: Sequence[Any], decimal: str | None) -> list[Any]:
    """A column as numbers if it all is, and otherwise as text. An empty cell is None."""
    texts = [text_of(cell) for cell in cells]
    if any("," in t and not has_doubtful_comma(t, decimal) for t in texts):
        decimal = decimal or ","
    numbers: list[float | None] = []
    for cell, text in zip(cells, texts, strict=True):
        number = number_in(cell, decimal) if text else 0.0
        if (
            not math.isfinite(number)
            or _STAYS_TEXT.fullmatch(text)
            or has_doubtful_comma(cell, decimal)
        ):
            return [each or None for each in texts]
        numbers.append((int(number) if number.is_integer() else number) if text else None)
    return numbers


def _spans(sheet: Sheet, spec: TextSet, text: Column) -> Sequence[Span | None]:
    words: Sequence[Any] = [None] * len(sheet.rows)
    if spec.target:
        words = sheet.texts(Column("target", spec.target), "target")
    rows = zip(sheet.cells(text), words, strict=True)
    if spec.span:
        ends = zip(
            *((c for _, c in sheet.cells(Column("span", e))) for e in spec.span), strict=True
        )
        return [
            spans.of_characters(*cell, own, w) for (cell, w), own in zip(rows, ends, strict=True)
        ]
    return [word and spans.of_word(where, text_of(cell), word) for (where, cell), word in rows]


def _columns(sheet: Sheet, spec: TextSet, text: Column) -> list[list[Any]]:
    """Every column. Those of the texts and their targets stay text, whatever they hold."""
    places = range(1, len(sheet.names) + 1)
    found = [typed([cell for _, cell in sheet.cells(Column("", p))], spec.decimal) for p in places]
    for column in (text, Column("target", spec.target)) if spec.target else (text,):
        found[sheet.place(column)] = sheet.texts(column, column.key)
    return found


def _named(sheet: Sheet, columns: Sequence[list[Any]]) -> dict[str, list[Any]]:
    """The columns by name. One with none is the index that a library wrote, and is left out."""
    found: dict[str, list[Any]] = {}
    for place, name in enumerate(map(text_of, sheet.names)):
        if name:
            found[f"{name} (column {place + 1})" if name in found else name] = columns[place]
    return found


class Rows:
    """One set. Every list and array here is in the order of the fixtures.

    Attributes
    ----------
    texts, spans, numbers : Each row's text, its target's characters, and its number in the file.
    file_order : The index that puts the rows back in the file's order.
    """

    def __init__(self, path: Path, spec: TextSet) -> None:
        self.path, self.spec = path, spec
        text = Column("text", spec.text or (None if spec.header else 1), _USUAL)
        sheet = Sheet.read(path, [text], spec.dialect)
        texts, found = sheet.texts(text, "text"), _spans(sheet, spec, text)
        if len(texts) < 2:
            raise LayerclaimsError(f"{path}: has one row, and no statistic is of one. Add more.")
        columns = _columns(sheet, spec, text)
        named = _named(sheet, columns)
        keys = [digest(each) for each in zip(texts, found, strict=True)]
        content = [digest(row) for row in zip(*(named[n] for n in sorted(named)), strict=True)]
        order = sorted(range(len(texts)), key=lambda row: (keys[row], content[row]))
        self.sheet = replace(sheet, rows=[sheet.rows[row] for row in order])
        self.texts, self.spans = [texts[row] for row in order], [found[row] for row in order]
        self.numbers = [number for number, _ in self.sheet.rows]
        self.file_order, self._named = np.argsort(order), named
        self._columns = [[column[row] for row in order] for column in columns]
        self.digest = digest([sorted(named), [(keys[row], content[row]) for row in order]])

    @functools.cached_property
    def digest_in_order(self) -> str:
        return digest([self.digest, self.file_order.tolist()])

    def __len__(self) -> int:
        return len(self.texts)

    def where(self, row: int) -> str:
        return f"{self.path}: row {self.numbers[row]}"

    def column(self, key: str, given: str | int) -> list[Any]:
        """A column that must be filled in, as the registration's `key` names it."""
        values = self._columns[self.sheet.place(Column(key, given))]
        if empty := [self.numbers[row] for row, value in enumerate(values) if value is None]:
            raise LayerclaimsError(
                f"{self.path}: row {min(empty)} has no {key}. Fill it in, or delete the row."
            )
        return values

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
        return np.asarray(sets.numbered(self.texts))

    @functools.cached_property
    def groups(self) -> list[Any]:
        """What belongs together: rows of one group, rows of one text, and any that these link.

        Each row gets the least of its groups' names, or its text if the set has no groups.
        """
        if self.spec.group is None:
            return list(self.texts)
        names = sorted(set(given := self.column("group", self.spec.group)))
        places, firsts = {name: place for place, name in enumerate(names)}, dict[str, int]()
        own = [places[name] for name in given]
        linked = [
            firsts.setdefault(text, place) for text, place in zip(self.texts, own, strict=True)
        ]
        links = coo_array((np.ones(len(own)), (own, linked)), shape=(len(names), len(names)))
        component = csgraph.connected_components(links, directed=False)[1]
        least = np.unique(component, return_index=True)[1]
        return [names[place] for place in least[component[own]]]

    @functools.cached_property
    def units(self) -> Array:
        """Those groups by number, as resamples draw them."""
        return np.asarray(sets.numbered([str(group) for group in self.groups]))

    def table(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self._named)
