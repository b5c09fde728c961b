"""A table with a text in each row, perhaps a target in it, and columns that describe it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from layerclaims._files import digest
from layerclaims.datasets import spans, tables, treebanks
from layerclaims.datasets.cells import filled, id_key, label_key, numbers, text_of, typed, written
from layerclaims.datasets.columns import Column, Sheet, plain
from layerclaims.datasets.spans import Span
from layerclaims.datasets.states import EVERY, Stimulus
from layerclaims.datasets.tables import Dialect
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.stats.arrays import Array
from layerclaims.stats.units import Units

if TYPE_CHECKING:
    from pandas import DataFrame

Name = str | int  # of a column; or its position, counted from 1
_USUAL = ("text", "sentence", "statement", "prompt")


@dataclass(frozen=True)
class Layout:
    """Which columns say what to read. The fields are a set's settings of the same names."""

    text: Name | tuple[Name, Name] | None = None
    target: Name | tuple[Name, Name] | None = None
    span: tuple[Name, Name] | None = None
    group: Name | None = None
    spill: bool = False
    every_token: bool = False
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def is_grouped_by_pair(self) -> bool:
        """Whether the rows are minimal pairs, and have no groups but those pairs."""
        return isinstance(self.text, tuple) and not self.group

    @property
    def texts(self) -> list[Column]:
        if isinstance(self.text, tuple):
            return [Column("text", each) for each in self.text]
        return [Column("text", self.text, _USUAL, position=1)]


def _paired(sheet: Sheet, layout: Layout) -> tuple[Sheet, Layout]:
    """Two rows for each: the first text's with the label 1, and then the second's with 0."""
    targets = layout.target if isinstance(layout.target, tuple) else (layout.target,) * 2
    texts = [sheet.texts(each, "text") for each in layout.texts]
    added: dict[str, Sequence[Sequence[Any]]] = {
        "text": texts,
        "label": [[label] * len(sheet.rows) for label in (1, 0)],
        "pair": [texts[0]] * 2,
    }
    if layout.target:
        added["target"] = [sheet.ids(Column("target", each), "target") for each in targets]
    names = [f"{name} of pair" if plain(name) in added else name for name in sheet.names]
    rows = [
        (number, [*own, *[None] * len(names)][: len(names)] + [c[side][i] for c in added.values()])
        for i, (number, own) in enumerate(sheet.rows)
        for side in (0, 1)
    ]
    group = sheet.place(Column("group", layout.group)) + 1 if layout.group else "pair"
    sheet = replace(sheet, dialect=replace(sheet.dialect, header=True), names=[*names, *added])
    layout = replace(layout, text="text", target=layout.target and "target", group=group)
    return replace(sheet, rows=rows), layout


def _spans(sheet: Sheet, layout: Layout, text: Column, target: Column) -> Sequence[Span | None]:
    words: Sequence[Any] = sheet.ids(target, "target") if target.given else [None] * len(sheet.rows)
    rows = zip(sheet.cells(text), words, strict=True)
    if layout.span:
        ends = zip(
            *((c for _, c in sheet.cells(Column("span", e))) for e in layout.span), strict=True
        )
        return [
            spans.of_characters(*cell, own, w) for (cell, w), own in zip(rows, ends, strict=True)
        ]
    return [word and spans.of_word(where, written(cell), word) for (where, cell), word in rows]


def _trimmed(text: str, span: Span | None) -> tuple[str, Span | None]:
    lead = len(text) - len(text.lstrip())
    return text.strip(), span and (span[0] - lead, span[1] - lead)


class Rows:
    """A table's texts, targets and other columns. Every list is in the table's own order.

    `is_corpus` marks a pinned public corpus. Its fixtures are checked without the corpus at hand,
    so its units are fixed as well: only texts that differ in case or spaces count as repeats.
    """

    def __init__(self, sheet: Sheet, layout: Layout, *, is_corpus: bool = False) -> None:
        self.is_corpus = is_corpus
        self.is_grouped_by_pair = layout.is_grouped_by_pair
        if isinstance(layout.text, tuple):
            sheet, layout = _paired(sheet, layout)
        if isinstance(layout.target, tuple):
            raise LayerclaimsError(f"{sheet.path}: two targets need two texts. Name one target.")
        if layout.every_token and (layout.target or layout.span):
            raise LayerclaimsError(f"{sheet.path}: every_token reads no target. Drop one of them.")
        self.path, self.layout, self._sheet = sheet.path, layout, sheet
        self._text, self._target = layout.texts[0], Column("target", layout.target)
        self.texts = sheet.texts(self._text, "text")
        self.spans = _spans(sheet, layout, self._text, self._target)

    @classmethod
    def read(cls, path: Path, layout: Layout) -> Self:
        if tables.type_of(path) != treebanks.SUFFIX:
            return cls(Sheet.read(path, layout.texts, layout.dialect), layout)
        if layout.text or layout.target or layout.span:
            raise LayerclaimsError(
                f"{path}: a treebank says where its words are. Drop text, target and span."
            )
        sheet = replace(treebanks.read(path), dialect=replace(layout.dialect, header=True))
        return cls(sheet, replace(layout, text="text", span=("start", "end"), spill=True))

    def __len__(self) -> int:
        return len(self.texts)

    def where(self, row: int) -> str:
        return f"{self.path}: row {self._sheet.rows[row][0]}"

    def stimuli(self, prompt: str | None) -> list[Stimulus]:
        spill, token = self.layout.spill, EVERY if self.layout.every_token else None
        return [
            Stimulus(text, span, self.where(row), prompt, spill=spill, token=token)
            for row, (text, span) in enumerate(zip(self.texts, self.spans, strict=True))
        ]

    def defect(self) -> Defect | None:
        """A span that nothing vouches for, and that cuts a word, is likely to be miscounted."""
        unchecked = () if self.layout.target or self.layout.spill else self.spans
        for row, span in enumerate(unchecked):
            if span and spans.cuts_a_word(self.texts[row], span):
                return Defect(
                    f"{self.where(row).replace(str(self.path), self.path.name)} has a span that "
                    "cuts a word",
                    "Correct it; if you mean that, name a `target` column with what each holds",
                )
        return None

    # Columns

    @functools.cached_property
    def _columns(self) -> list[list[Any]]:
        """Those of the texts and their targets stay text, whatever they hold."""
        sheet, places = self._sheet, range(1, len(self._sheet.names) + 1)
        found = [typed(sheet.cells(Column("", p)), sheet.dialect.decimal) for p in places]
        for column in (self._text, self._target) if self._target.given else (self._text,):
            found[sheet.place(column)] = sheet.ids(column, column.key)
        return found

    def _named(self, columns: Sequence[list[Any]]) -> dict[str, list[Any]]:
        """A column with no name is the index that a library wrote, and is left out."""
        found: dict[str, list[Any]] = {}
        for place, name in enumerate(map(text_of, self._sheet.names)):
            if name:
                found[f"{name} (column {place + 1})" if name in found else name] = columns[place]
        return found

    @property
    def has_unnamed_columns(self) -> bool:
        return not all(map(text_of, self._sheet.names))

    def table(self) -> "DataFrame":
        import pandas as pd

        columns = list(self._columns)
        columns[self._sheet.place(self._text)] = self.texts
        return pd.DataFrame(self._named(columns))

    def has(self, given: Name) -> bool:
        return bool(self._sheet.places(Column("", given)))

    def column(self, key: str, given: Name) -> list[Any]:
        """A column that must be filled in, as the setting `key` names it."""
        for where, cell in self._sheet.cells(Column(key, given)):
            filled(where, cell, key)
        return self._columns[self._sheet.place(Column(key, given))]

    def labels(self, key: str, given: Name, *, classes: bool | None = None) -> list[Any]:
        """A column of numbers, or of the names of classes. A slip in either is refused."""
        found, dialect = self.column(key, given), self._sheet.dialect
        is_text = isinstance(found[0], str)
        if not (is_text or classes or dialect.missing):
            return found
        spelled = id_key if dialect.case == "keep" else label_key
        names = list(map(spelled, self._sheet.classes(Column(key, given), key)))
        if not is_text:  # unless two classes, such as 3.1 and 3.10, are one number
            return names if classes and len(set(names)) > len(set(found)) else found
        cells = self._sheet.cells(Column(key, given))
        read = zip(cells, numbers(cells, dialect.decimal), strict=True) if not classes else ()
        words = [cell for cell, n in read if math.isnan(n) or label_key(cell[1]) in ("yes", "no")]
        if 0 < len(words) < len(found) / 2:
            raise LayerclaimsError(
                f"{words[0][0]} has the {key} {text_of(words[0][1])!r:.60}, among numbers. Correct "
                "it, or delete the row; if it is a class, set classes = true."
            )
        return names

    @functools.cached_property
    def units(self) -> Units:
        groups = self.column("group", self.layout.group) if self.layout.group else None
        units = Units(self.texts, groups, self.spans if self.spans[0] else None)
        return replace(units, assigned=units.names) if self.is_corpus else units

    # What a lock and a fixture know the table by

    @functools.cached_property
    def trimmed(self) -> list[tuple[str, Span | None]]:
        """Each text and span, without any spaces around the text."""
        return list(map(_trimmed, self.texts, self.spans))

    @functools.cached_property
    def _locked_columns(self) -> dict[str, list[Any]]:
        """The named columns, as a lock's digest covers them.

        The ids made up for a treebank's unnamed documents count only if they are its groups.
        """
        columns = self._named(self._columns)
        is_treebank = tables.type_of(self.path) == treebanks.SUFFIX
        if is_treebank and "doc_id" in columns and self.units.groups != columns["doc_id"]:
            document_ids = self._sheet.ids(Column("", "doc_id"), "document")
            written_ids = treebanks.written_document_ids(document_ids)
            columns["doc_id"] = typed(
                [("", name) for name in written_ids], self._sheet.dialect.decimal
            )
            if set(written_ids) == {"_"}:
                del columns["doc_id"]
        return columns

    @functools.cached_property
    def _digests(self) -> list[tuple[str, str]]:
        """Of what each row reads, and of all its cells."""
        named = self._locked_columns
        content = zip(*(named[name] for name in sorted(named)), strict=True)
        return list(zip(map(digest, self.trimmed), map(digest, content), strict=True))

    @functools.cached_property
    def order(self) -> Array:
        """The rows by the SHA-256 of their content, so that the table's order does not count."""
        return np.array(sorted(range(len(self)), key=lambda r: (self._digests[r], self.texts[r])))

    def ordered(self, column: Sequence[Any]) -> list[Any]:
        return [column[row] for row in self.order]

    @functools.cached_property
    def digest(self) -> str:
        return digest([sorted(self._locked_columns), self.ordered(self._digests)])

    @functools.cached_property
    def digest_in_order(self) -> str:
        return digest([self.digest, np.argsort(self.order).tolist()])
