"""Read a table that has a text in each row, perhaps a target in it, and columns about the text."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from layerclaims._files import digest
from layerclaims.datasets import conversations, spans, tables, treebanks
from layerclaims.datasets.cells import (
    Cells,
    column_numbers,
    id_key,
    label_key,
    trimmed_text,
    typed_column,
)
from layerclaims.datasets.columns import Column, name_key
from layerclaims.datasets.spans import Span
from layerclaims.datasets.states import EVERY_TOKEN, Stimulus
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, Dialect
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.stats.arrays import Array
from layerclaims.stats.units import Units

if TYPE_CHECKING:
    from pandas import DataFrame

NameOrPosition = str | int  # This is a column's name, or its position counted from 1.
_USUAL_TEXT_NAMES = ("text", "sentence", "statement", "prompt")


@dataclass(frozen=True)
class TextLayout:
    """Which columns of a table say what to read. The fields are a set's settings of those names.

    Attributes
    ----------
    text : The column of texts, or the two columns of a minimal pair. None looks for a usual name.
    target : The column that holds each text's target word, or one for each side of a pair.
    span : The two columns that hold the target's character offsets.
    group : The column that says which rows are resampled together.
    spill : Whether a token that only partly overlaps the target may be read.
    every_token : Whether to read each text at all its tokens, and not at a target.
    """

    text: NameOrPosition | tuple[NameOrPosition, NameOrPosition] | None = None
    target: NameOrPosition | tuple[NameOrPosition, NameOrPosition] | None = None
    span: tuple[NameOrPosition, NameOrPosition] | None = None
    group: NameOrPosition | None = None
    spill: bool = False
    every_token: bool = False
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def is_grouped_by_pair(self) -> bool:
        """Whether the rows are minimal pairs, and have no groups but those pairs."""
        return isinstance(self.text, tuple) and not self.group

    @property
    def text_columns(self) -> list[Column]:
        """The column of texts, or the two columns of a minimal pair."""
        if isinstance(self.text, tuple):
            return [Column("text", name) for name in self.text]
        return [Column("text", self.text, _USUAL_TEXT_NAMES, default_position=1)]


def _interleave(firsts: Sequence[Any], seconds: Sequence[Any]) -> list[Any]:
    """Take values from two lists in turn, so that [a, b] and [x, y] give [a, x, b, y]."""
    return [value for pair in zip(firsts, seconds, strict=True) for value in pair]


def _split_pairs(table: DataTable, layout: TextLayout) -> tuple[DataTable, TextLayout]:
    """Turn each minimal pair into two rows, and return them with the layout that reads them.

    Both rows keep the pair's cells, and gain the columns "text", "label" (1 for the first text and
    0 for the second), "pair" (the first text) and perhaps "target". A column that already has one
    of those names becomes "label of pair", and so on.
    """
    import pandas as pd

    first_texts, second_texts = (table.prompts(column, "text") for column in layout.text_columns)
    new_columns = {
        "text": list(map(conversations.as_cell, _interleave(first_texts, second_texts))),
        "label": [1, 0] * len(table),
        "pair": _interleave(first_texts, first_texts),
    }
    if layout.target:
        targets = layout.target if isinstance(layout.target, tuple) else (layout.target,) * 2
        first_words, second_words = (
            table.ids(Column("target", name), "target") for name in targets
        )
        new_columns["target"] = _interleave(first_words, second_words)
        layout = replace(layout, target="target")

    group: NameOrPosition = "pair"
    if layout.group:  # It is taken by its position, because its name may be about to change.
        group = table.index_of(Column("group", layout.group)) + 1
    old_names = [
        f"{name} of pair" if name_key(name) in new_columns else name for name in table.names
    ]

    doubled = table.frame.iloc[np.repeat(np.arange(len(table)), 2)]
    added = pd.DataFrame(new_columns, index=doubled.index, dtype=object)
    frame = pd.concat([doubled, added], axis="columns", ignore_index=True)
    table = DataTable(table.path, replace(table.dialect, header=True), frame)
    return table.with_names([*old_names, *new_columns]), replace(layout, text="text", group=group)


def _refuse_words_among_numbers(column: Cells, what: str, decimal_mark: str | None) -> None:
    """Refuse a column that is mostly numbers, where the few words would make classes of them."""
    words = []
    for (where, cell), number in zip(column, column_numbers(column, decimal_mark), strict=True):
        if math.isnan(number) or label_key(cell) in ("yes", "no"):
            words.append((where, trimmed_text(cell)))
    if 0 < len(words) < len(column) / 2:
        where, word = words[0]
        raise LayerclaimsError(
            f"{where} has the {what} {word!r:.60}, among numbers. Correct it, or delete the row; "
            "if it is a class, set classes = true."
        )


class TextRows:
    """A table's texts, targets and other columns. Every list is in the table's own order.

    `is_corpus` marks a pinned public corpus. Its fixtures are checked without the corpus at hand,
    so its units are fixed as well: only texts that differ in case or spaces count as repeats.

    Attributes
    ----------
    texts : Each row's text, with any spaces around it.
    spans : The characters of each row's target, or None in every row if there are no targets.
    """

    def __init__(self, table: DataTable, layout: TextLayout, *, is_corpus: bool = False) -> None:
        self.is_corpus = is_corpus
        self.is_grouped_by_pair = layout.is_grouped_by_pair
        if isinstance(layout.text, tuple):
            table, layout = _split_pairs(table, layout)
        if isinstance(layout.target, tuple):
            raise LayerclaimsError(f"{table.path}: two targets need two texts. Name one target.")
        if layout.every_token and (layout.target or layout.span):
            raise LayerclaimsError(
                f"{table.path}: every_token reads no target, since it reads each text at all its "
                "tokens. Remove either every_token, or target and span."
            )
        self.path = table.path
        self.layout = layout
        self._table = table
        [self._text_column] = layout.text_columns
        self._target_column = Column("target", layout.target) if layout.target else None
        self.texts = table.prompts(self._text_column, "text")
        self.spans = self._locate_targets()

    @classmethod
    def read(cls, path: Path, layout: TextLayout) -> Self:
        """Read a table's file, or a CoNLL-U treebank with a row for each word."""
        if tables.type_of(path) != treebanks.SUFFIX:
            return cls(read_table(path, layout.text_columns, layout.dialect), layout)
        if layout.text or layout.target or layout.span:
            raise LayerclaimsError(
                f"{path}: a treebank says where its words are. Remove text, target and span."
            )
        table = replace(treebanks.read(path), dialect=replace(layout.dialect, header=True))
        return cls(table, replace(layout, text="text", span=treebanks.SPAN_COLUMNS, spill=True))

    def _locate_targets(self) -> Sequence[Span | None]:
        """Find each row's target by its offsets, or else by its word. With neither, it is None."""
        table = self._table
        words = table.ids(self._target_column, "target") if self._target_column else None
        if self.layout.span:
            starts, ends = (table.values(Column("span", name)) for name in self.layout.span)
            located = []
            for row, (where, cell) in enumerate(table.cells(self._text_column)):
                word = words[row] if words else None
                located.append(spans.of_characters(where, cell, (starts[row], ends[row]), word))
            return located
        if words:
            rows = zip(table.cells(self._text_column), self.texts, words, strict=True)
            return [spans.of_word(where, text, word) for (where, _), text, word in rows]
        return [None] * len(table)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def has_messages(self) -> bool:
        """Whether any row is a list of chat messages."""
        return any(map(conversations.is_transcript, self.texts))

    def where(self, row: int) -> str:
        """Name the row at an index for an error, by its file and its number there."""
        return f"{self.path}: row {self._table.row_numbers[row]}"

    def stimuli(self, prompt: str | None) -> list[Stimulus]:
        """List what a model must read, with `prompt` before each text."""
        if prompt and self.has_messages:
            raise LayerclaimsError(
                f"{self.path}: has messages, which take no `prompt`. Write it in a message."
            )
        token = EVERY_TOKEN if self.layout.every_token else None
        return [
            Stimulus(text, span, self.where(row), prompt, spill=self.layout.spill, token=token)
            for row, (text, span) in enumerate(zip(self.texts, self.spans, strict=True))
        ]

    def defect(self) -> Defect | None:
        """Report the first span that cuts a word, because its offsets were probably miscounted.

        Such a span is taken as meant if a target column confirms it, or if `spill` is set.
        """
        if self.layout.target or self.layout.spill:
            return None
        for row, span in enumerate(self.spans):
            if span and spans.cuts_a_word(self.texts[row], span):
                return Defect(
                    f"{self.path.name}: row {self._table.row_numbers[row]} has a span that cuts a "
                    "word",
                    "Correct it; if you mean that, name a `target` column with what each holds",
                )
        return None

    # Columns

    @functools.cached_property
    def _typed_columns(self) -> list[list[Any]]:
        """Every column, as numbers or as trimmed texts. The texts and targets always stay text."""
        table = self._table
        indices = range(len(table.names))
        columns = [typed_column(table.cells_at(index), table.dialect.decimal) for index in indices]
        columns[table.index_of(self._text_column)] = [text.strip() for text in self.texts]
        if self._target_column:
            columns[table.index_of(self._target_column)] = table.ids(self._target_column, "target")
        return columns

    def _by_name(self, columns: Sequence[list[Any]]) -> dict[str, list[Any]]:
        """Give the columns distinct names. One with no name is a saved index, and is left out."""
        named_columns: dict[str, list[Any]] = {}
        for index, name in enumerate(map(trimmed_text, self._table.names)):
            if name in named_columns:
                named_columns[f"{name} (column {index + 1})"] = columns[index]
            elif name:
                named_columns[name] = columns[index]
        return named_columns

    @property
    def has_unnamed_columns(self) -> bool:
        return not all(map(trimmed_text, self._table.names))

    def table(self) -> "DataFrame":
        """Return the typed columns as a DataFrame, with the texts exactly as a model reads them."""
        import pandas as pd

        columns = list(self._typed_columns)
        columns[self._table.index_of(self._text_column)] = list(
            map(conversations.as_cell, self.texts)
        )
        return pd.DataFrame(self._by_name(columns))

    def has(self, name: NameOrPosition) -> bool:
        """Tell whether the table has this column."""
        return bool(self._table.matches(Column("", name)))

    def column(self, setting: str, name: NameOrPosition) -> list[Any]:
        """Return a typed column that must be filled in. `setting` is the key that named it."""
        column = Column(setting, name)
        self._table.texts(column, setting)  # This refuses an empty cell.
        return self._typed_columns[self._table.index_of(column)]

    def labels(
        self, setting: str, name: NameOrPosition, *, classes: bool | None = None
    ) -> list[Any]:
        """Return a column of numbers or of the names of classes. A slip in either is refused.

        `classes` is true if the user said that the labels are classes, even if they are numbers.
        """
        values = self.column(setting, name)
        dialect = self._table.dialect
        is_numeric = not isinstance(values[0], str)
        if is_numeric and not classes and not dialect.missing:
            return values

        column = Column(setting, name)
        class_key = id_key if dialect.case == "keep" else label_key
        class_names = [class_key(label) for label in self._table.classes(column, setting)]
        if is_numeric:
            # Two classes, such as 3.1 and 3.10, may be the same number.
            numbers_merge_classes = classes and len(set(class_names)) > len(set(values))
            return class_names if numbers_merge_classes else values
        if not classes:
            _refuse_words_among_numbers(self._table.cells(column), setting, dialect.decimal)
        return class_names

    @functools.cached_property
    def units(self) -> Units:
        """Which rows belong together when rows are resampled, shuffled or split into folds."""
        groups = self.column("group", self.layout.group) if self.layout.group else None
        has_targets = self.spans[0] is not None
        units = Units(self.texts, groups, self.spans if has_targets else None)
        if self.is_corpus:
            return replace(units, assigned=units.names)
        return units

    # The digests by which a lock and a fixture know the table

    @functools.cached_property
    def trimmed(self) -> list[tuple[str, Span | None]]:
        """Each row's text without the spaces around it, and its span in that shorter text."""
        trimmed_rows = []
        for text, span in zip(self.texts, self.spans, strict=True):
            if span:
                start, end = span
                indent = len(text) - len(text.lstrip())
                span = (start - indent, end - indent)
            trimmed_rows.append((text.strip(), span))
        return trimmed_rows

    @functools.cached_property
    def _locked_columns(self) -> dict[str, list[Any]]:
        """The named columns, as a lock's digest covers them.

        The ids made up for a treebank's unnamed documents count only if they are its groups.
        """
        columns = self._by_name(self._typed_columns)
        is_treebank = tables.type_of(self.path) == treebanks.SUFFIX
        if is_treebank and "doc_id" in columns and self.units.groups != columns["doc_id"]:
            document_ids = self._table.ids(Column("", "doc_id"), "document")
            written_ids = treebanks.written_document_ids(document_ids)
            if set(written_ids) == {"_"}:
                del columns["doc_id"]
            else:
                cells = [("", document_id) for document_id in written_ids]
                columns["doc_id"] = typed_column(cells, self._table.dialect.decimal)
        return columns

    @functools.cached_property
    def _row_digests(self) -> list[tuple[str, str]]:
        """For each row, a digest of its text and span, and a digest of all its cells."""
        columns = [self._locked_columns[name] for name in sorted(self._locked_columns)]
        cell_digests = [digest(cells) for cells in zip(*columns, strict=True)]
        return list(zip(map(digest, self.trimmed), cell_digests, strict=True))

    @functools.cached_property
    def order(self) -> Array:
        """The rows' indices sorted by their digests, with shape (rows,).

        A fixture stores its rows in this order, so that reordering the file leaves it fresh.
        """
        keys = list(zip(self._row_digests, self.texts, strict=True))
        return np.array(sorted(range(len(self)), key=keys.__getitem__))

    def ordered(self, column: Sequence[Any]) -> list[Any]:
        """Rearrange a value for each row, from the table's order into that of `order`."""
        return [column[row] for row in self.order]

    @functools.cached_property
    def digest(self) -> str:
        """A digest of the table's content, whatever the order of its rows and columns."""
        return digest([sorted(self._locked_columns), self.ordered(self._row_digests)])

    @functools.cached_property
    def digest_in_order(self) -> str:
        """A digest of the table's content and of the order of its rows."""
        return digest([self.digest, np.argsort(self.order).tolist()])
