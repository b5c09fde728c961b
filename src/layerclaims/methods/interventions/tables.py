"""Read a table's rows as prompts, each with its source, its answers and its named places."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from layerclaims._files import digest
from layerclaims.datasets import conversations, spans
from layerclaims.datasets.cells import (
    cell_text,
    looks_numeric,
    plain_cell,
    required_text,
    trimmed_text,
    typed_column,
)
from layerclaims.datasets.columns import Column
from layerclaims.datasets.conversations import readable
from layerclaims.datasets.spans import Span
from layerclaims.datasets.tables import DataTable
from layerclaims.datasets.texts import TextLayout
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.interventions.places import (
    ATTENTION_RULES,
    MASK,
    NAMED_PLACES,
    PROMPT,
    REPLY,
    SPAN_PARTS,
)
from layerclaims.stats.choices import RowSet
from layerclaims.stats.units import Units


class SpanPart(NamedTuple):
    """One token of a span of characters. `part` is one of SPAN_PARTS."""

    span: Span
    part: str


# A place in one row: a name such as "last", a token's position, some characters, or a part of them.
RowPlace = str | int | Span | SpanPart
# A place in every row: a name or a position, a column of words, or two columns of characters.
NamedPlace = str | int | tuple[str | int, ...]
_MASK_TOKEN = re.compile(r"\[mask\]|<\|?mask\|?>", re.IGNORECASE)
_LIST_AS_TEXT = re.compile(r"""\[["'].*["']\]""")


class TableColumns(NamedTuple):
    """The columns and the places that an experiment reads in its table.

    `to` is the place that is attended to. `within` is a column whose values split the rows into
    strata, and an ablation averages or resamples only inside a stratum. With `keeps_cells`, each
    row also keeps all its cells, for a function of the user's to read.
    """

    text: str | None = None
    group: str | None = None
    source: str | None = None
    answer: str | tuple[str, ...] | None = None
    foil: str | tuple[str, ...] | None = None
    at: NamedPlace | Mapping[str, NamedPlace] | None = None
    source_at: NamedPlace | Mapping[str, NamedPlace] | None = None
    to: NamedPlace | None = None
    within: str | None = None
    keeps_cells: bool = False

    @property
    def text_column(self) -> Column:
        return TextLayout(text=self.text).text_columns[0]

    def names(self) -> list[str]:
        """List every string that may be the name of a column."""
        names = []
        pending: list[Any] = list(self)
        while pending:
            value = pending.pop(0)
            if isinstance(value, str):
                names.append(value)
                column, _, part = value.rpartition(".")
                if column and part in SPAN_PARTS:
                    names.append(column)
            elif isinstance(value, Mapping):
                pending += value.values()
            elif isinstance(value, tuple):
                pending += value
        return names


class Passage(NamedTuple):
    """A text with its places. In a source, None stands for the text's own positions."""

    text: str
    places: tuple[RowPlace | None, ...]


class PromptRow(NamedTuple):
    """One row of the table.

    `to` is the place that is attended to, `within` is the row's stratum or "", and `where` names
    the row in an error. `cells` has the value in every column, if the experiment keeps those.
    """

    text: Passage
    source: Passage | None
    answers: tuple[str, ...]
    foils: tuple[str, ...]
    to: RowPlace | None
    within: str
    where: str
    cells: Mapping[str, Any] | None = None

    @property
    def digest(self) -> str:
        """A digest of the row's content, wherever in the table it stands."""
        content = [self.text, self.source, self.answers, self.foils, self.to, self.within]
        return digest(content if self.cells is None else [*content, self.cells])

    def as_example(self) -> dict[str, str]:
        """Write the row out for a reader, under the headings of the parts that it has."""
        parts = {"Prompt": readable(self.text.text)}
        if self.source:
            parts["Source of the replacing states"] = readable(self.source.text)
        for heading, texts in (("Answer", self.answers), ("Foil", self.foils)):
            if texts:
                parts[heading] = ", ".join(f"“{text}”" for text in texts)
        return parts


@dataclass(frozen=True)
class PromptTable:
    """The rows in the table's order, and the labels of their places if those make an axis."""

    rows: Sequence[PromptRow]
    groups: Sequence[Any] | None
    places: tuple[str, ...] | None

    @property
    def units(self) -> Units:
        return Units([row.text.text for row in self.rows], self.groups)

    @property
    def order(self) -> list[int]:
        """An order of the rows that does not depend on the table's."""
        names = self.units.names
        keys = [(row.digest, str(name)) for row, name in zip(self.rows, names, strict=True)]
        return sorted(range(len(keys)), key=keys.__getitem__)

    @property
    def texts(self) -> list[str]:
        """Every text that a model reads, the sources included."""
        return [passage.text for row in self.rows for passage in (row.text, row.source) if passage]

    @property
    def has_messages(self) -> bool:
        """Whether any text or source is a list of chat messages."""
        return any(map(conversations.is_transcript, self.texts))

    @property
    def row_set(self) -> RowSet:
        """Enough of these rows to tell whether another table shares any of them."""
        sources = [row.source.text for row in self.rows if row.source]
        return RowSet([row.text.text for row in self.rows], sources, self.groups)

    @property
    def have_masks(self) -> bool:
        """Whether every text has what looks like a mask token. This needs no tokenizer."""
        return all(_MASK_TOKEN.search(row.text.text) for row in self.rows)

    def moved_to(self, place: str, *, in_sources: bool) -> "PromptTable":
        """Give each text this one place, and each source too if `in_sources`."""
        rows = []
        for row in self.rows:
            source = row.source
            if source and in_sources:
                source = Passage(source.text, (place,))
            rows.append(row._replace(text=Passage(row.text.text, (place,)), source=source))
        return replace(self, rows=rows)


def rows_where(data: DataTable, wanted: Mapping[str, object]) -> DataTable:
    """Keep the rows in which each of some columns has its wanted value."""
    for name, value in wanted.items():
        cells = data.classes(Column("only", name), f"value under {name!r}")
        if str(value) not in cells:
            cause = unknown(f"value of the column {name}", str(value), sorted(set(cells)))
            raise LayerclaimsError(f"{data.path}: only: {cause:.400}.")
        data = replace(data, frame=data.frame[[cell == str(value) for cell in cells]])
    return data


def is_column(table: DataTable, place: str | int) -> bool:
    """Tell whether a place is given by a column, and not by a position or a name of our own."""
    if isinstance(place, int) or place in (*NAMED_PLACES, PROMPT, REPLY):
        return False
    return place != MASK or bool(table.matches(Column("at", place)))


def _is_span(table: DataTable, places: tuple[str | int, ...]) -> bool:
    """Tell two columns of character offsets from a list of two places."""
    if len(places) != 2 or any(_split_part(table, place)[1] for place in places):
        return False
    if not all(is_column(table, place) for place in places):
        return False
    cells = (cell for place in places for cell in table.values(Column("at", place)))
    return all(map(looks_numeric, cells))


def _labelled(table: DataTable, at: NamedPlace | Mapping[str, NamedPlace]) -> dict[str, NamedPlace]:
    """Give each place its label in the result. A single place has the label ""."""
    if isinstance(at, str | int):
        return {"": at}
    if isinstance(at, Mapping):
        labelled = dict(at)
    elif _is_span(table, at):
        return {"": at}
    else:
        labelled = {str(place): place for place in at}
    if "each" in labelled.values() or len(labelled) < len(at) or "" in labelled:
        raise LayerclaimsError(
            'at: a list of places holds no repeat, no empty name and no "each". Remove that.'
        )
    return labelled


def _split_part(table: DataTable, place: NamedPlace) -> tuple[NamedPlace, str | None]:
    """Split "subject.last", or ("start", "end", "last"), into a span and a part of it."""
    if isinstance(place, tuple) and len(place) == 3 and place[-1] in SPAN_PARTS:
        return place[:2], str(place[-1])
    if isinstance(place, str) and place not in table.names:
        column, _, part = place.rpartition(".")
        if column and part in SPAN_PARTS:
            return column, part
    return place, None


def _spans(table: DataTable, key: str, place: NamedPlace, texts: Column) -> list[Span]:
    """Find the characters of a column's word, or those that two columns give, in each text."""
    cells = table.cells(texts)
    if not isinstance(place, tuple):
        words = table.ids(Column(key, place), f"word under {place!r}")
        rows = zip(cells, table.prompts(texts, "text"), words, strict=True)
        return [spans.of_word(where, text, word) for (where, _), text, word in rows]
    if len(place) != 2:
        raise LayerclaimsError(f"{key}: a span is two columns, its start and its end. Name two.")
    starts, ends = (table.values(Column(key, column)) for column in place)
    return [
        spans.of_characters(where, text, (start, end), None)
        for (where, text), start, end in zip(cells, starts, ends, strict=True)
    ]


def _is_column_of_words(table: DataTable, place: str | int, texts: Column) -> bool:
    """Tell whether "prompt" or "reply" is a column that marks a part of each plain text.

    A table often has columns of these names for its texts or its answers, which are no places.
    """
    if place not in (PROMPT, REPLY) or not table.matches(Column("at", place)):
        return False
    for text, cell in zip(table.values(texts), table.values(Column("at", place)), strict=True):
        word = trimmed_text(cell)
        if not isinstance(text, str) or not word or word == trimmed_text(text):
            return False
        if word not in cell_text(text):
            return False
    return True


def _row_places(table: DataTable, key: str, place: NamedPlace, texts: Column) -> Sequence[RowPlace]:
    """Find one place in each row's text. `key` is the argument that named the place."""
    if not isinstance(place, tuple):
        names_a_column = is_column(table, place) or _is_column_of_words(table, place, texts)
        if not names_a_column or (key == "to" and place in ATTENTION_RULES):
            return [place] * len(table)
    place, part = _split_part(table, place)
    row_spans = _spans(table, key, place, texts)
    return row_spans if part is None else [SpanPart(span, part) for span in row_spans]


def _in_source(place: RowPlace | None, text: str, source: str) -> RowPlace | None:
    """Find a text's place in its source, or return None to use the text's own positions.

    The place of a word is the same word, if both the text and the source have it exactly once.
    """
    if place is None or isinstance(place, str | int):
        return place
    span = place.span if isinstance(place, SpanPart) else place
    word = text[slice(*span)]
    occurrences = spans.occurrences(source, word)
    if len(occurrences) != 1 or len(spans.occurrences(text, word)) != 1:
        return None
    return SpanPart(occurrences[0], place.part) if isinstance(place, SpanPart) else occurrences[0]


def _answers(
    table: DataTable, key: str, names: str | tuple[str, ...] | None
) -> list[tuple[str, ...]]:
    """Gather each row's answers, or its foils, from some columns. A cell may hold a list."""
    answers: list[tuple[str, ...]] = [()] * len(table)
    for name in [names] if isinstance(names, str) else names or ():
        for row, (where, cell) in enumerate(table.cells(Column(key, name))):
            if isinstance(cell, str) and _LIST_AS_TEXT.fullmatch(cell.strip()):
                raise LayerclaimsError(
                    f"{where} has a list written as text as its {key}. Save the table as JSON "
                    "Lines or Parquet, or give each answer a column."
                )
            is_list = isinstance(cell, list | np.ndarray | tuple) and len(cell)
            for answer in cell if is_list else [cell]:
                answers[row] += (answer if answer == "\n" else required_text(where, answer, key),)
    return answers


def _sources(
    table: DataTable, columns: TableColumns, texts: Sequence[Passage]
) -> Sequence[Passage | None]:
    """Read each row's source, with a place for each of its text's places."""
    if not columns.source:
        return [None] * len(texts)
    column = Column("source", columns.source)
    sources = table.prompts(column, "source")
    if columns.source_at is None:
        return [
            Passage(source, tuple(_in_source(place, text.text, source) for place in text.places))
            for source, text in zip(sources, texts, strict=True)
        ]

    at, source_at = columns.at, columns.source_at
    if isinstance(at, Mapping) and isinstance(source_at, Mapping):
        if set(at) == set(source_at) and list(at) != list(source_at):
            raise LayerclaimsError(
                "`at` and `source_at` are paired in order, but they list the same names in "
                f"different orders. Write both in the order {', '.join(at)}."
            )
    named_places = _labelled(table, source_at).values()
    places = [_row_places(table, "source_at", place, column) for place in named_places]
    if len(places) != len(texts[0].places) or (at == "each") != (source_at == "each"):
        raise LayerclaimsError("source_at must name one place for each of at's. Correct it.")
    return list(map(Passage, sources, zip(*places, strict=True)))


def _typed_column(table: DataTable, key: str, name: str) -> list[Any]:
    """Read a column of labels, as numbers if that is what they are. `key` is for errors."""
    table.ids(Column(key, name), f"value under {name!r}")  # This refuses an empty cell.
    return typed_column(table.cells(Column(key, name)), table.dialect.decimal)


def named_columns(table: DataTable) -> dict[str, int]:
    """Find the index of each column that has a name. One with none is a saved index."""
    indices: dict[str, int] = {}
    for index, name in enumerate(map(trimmed_text, table.names)):
        if name:
            indices.setdefault(name, index)
    return indices


def _all_cells(table: DataTable, text_column: Column) -> list[dict[str, Any]]:
    """Read every row by the names of its columns, the same whichever kind of file held it."""
    columns = {}
    for name, index in named_columns(table).items():
        values = list(map(plain_cell, table.values_at(index)))
        if index == table.index_of(text_column):
            values = list(map(conversations.as_cell, table.prompts(text_column, "text")))
        elif not any(isinstance(value, list | dict) for value in values):
            values = typed_column(table.cells_at(index), table.dialect.decimal)
        columns[name] = values
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read(table: DataTable, columns: TableColumns) -> PromptTable:
    """Read the rows of a table, and refuse the first that lacks something."""
    # The default place depends on the model, so "last" stands in for it until the model is known.
    labelled = _labelled(table, "last" if columns.at is None else columns.at)
    text_column = columns.text_column
    places = [_row_places(table, "at", place, text_column) for place in labelled.values()]
    texts = list(map(Passage, table.prompts(text_column, "text"), zip(*places, strict=True)))

    attended: Sequence[RowPlace | None] = [None] * len(texts)
    if columns.to is not None:
        attended = _row_places(table, "to", columns.to, text_column)
    strata = [""] * len(texts)
    if columns.within:
        strata = [str(value) for value in _typed_column(table, "within", columns.within)]
    rows = map(
        PromptRow,
        texts,
        _sources(table, columns, texts),
        _answers(table, "answer", columns.answer),
        _answers(table, "foil", columns.foil),
        attended,
        strata,
        [where for where, _ in table.cells(text_column)],
        _all_cells(table, text_column) if columns.keeps_cells else [None] * len(texts),
    )
    groups = _typed_column(table, "group", columns.group) if columns.group else None
    return PromptTable(list(rows), groups, None if "" in labelled else tuple(labelled))
