"""The table that every reader gives, with the settings and the limits that apply to its file."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from layerclaims.datasets import cells
from layerclaims.datasets.cells import MAX_CHARACTERS, Cells, required_text, trimmed_text
from layerclaims.datasets.columns import Column
from layerclaims.datasets.conversations import required_prompt
from layerclaims.errors import LayerclaimsError, TooLarge, unknown

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_BYTES = 200_000_000
MAX_ROWS = 200_000
# The types of file whose columns always have names, so that no header need be looked for. Their
# cells can hold lists, so these are also the types of table from which embeddings are imported.
TYPES_WITH_NAMED_COLUMNS = (".json", ".jsonl", ".ndjson", ".parquet")


class NumberedRow(NamedTuple):
    """A row of a file, with the number that the user's editor or spreadsheet shows for it."""

    number: int
    cells: Sequence[Any]


# Takes a table's column names and its rows as they are read, and returns the rows to keep.
RowSampler = Callable[[Sequence[Any], Iterable[NumberedRow]], Iterable[NumberedRow]]


class SizeLimit(NamedTuple):
    """How large a file may be. With a `sampler`, only the rows that it keeps are counted."""

    rows: int = MAX_ROWS
    bytes: int = MAX_BYTES
    sampler: RowSampler | None = None


@dataclass(frozen=True)
class Dialect:
    """How a file is written. The fields are a set's settings of the same names.

    None means that the reader works the setting out, and asks for it if the file is ambiguous.
    `methods.sets.FileSet` describes each one.
    """

    header: bool = True
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    case: str | None = None
    missing: tuple[str, ...] | None = None


def too_many_rows(path: Path, max_rows: int) -> TooLarge:
    """Build the error for a table that has more rows than its limit allows."""
    return TooLarge(f"{path}: has more than {max_rows:,} rows. Use a sample of them.")


def type_of(path: Path) -> str:
    """Return a file's suffix in lower case, looking past any ".gz". A folder counts as Parquet."""
    if path.is_dir():
        return ".parquet"
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass(frozen=True, eq=False)
class DataTable:
    """A DataFrame of cells as they were written, which can name each of its rows in an error.

    Attributes
    ----------
    path : The file, or whatever else an error should call the table.
    dialect : How the file is written.
    frame : The cells, all of dtype object, with None where a row has no cell. The index holds the
        rows' numbers. Column names may repeat or be empty, so a column is taken by its index. A
        file with no header has the names "column 1", "column 2" and so on.
    """

    path: Path
    dialect: Dialect
    frame: "DataFrame"

    @classmethod
    def from_rows(
        cls, path: Path, dialect: Dialect, names: Sequence[Any], rows: Sequence[NumberedRow]
    ) -> Self:
        """Build a table from rows of any length, which are cut or padded to fit the names."""
        import pandas as pd

        width = len(names)
        padding = [None] * width
        records = [[*row.cells, *padding][:width] for row in rows]
        frame = pd.DataFrame(records, index=[row.number for row in rows], dtype=object)
        return cls(path, dialect, frame).with_names(names)

    def __len__(self) -> int:
        return len(self.frame)

    @functools.cached_property
    def names(self) -> list[Any]:
        return list(self.frame.columns)

    @functools.cached_property
    def row_numbers(self) -> list[Any]:
        """Each row's number in its file, or its label in the user's DataFrame."""
        return list(self.frame.index)

    def with_names(self, names: Sequence[Any]) -> Self:
        """Return the table with new names for all its columns."""
        import pandas as pd

        # Left to infer a type, pandas would turn an empty name into NaN.
        header: pd.Index[Any] = pd.Index(list(names), dtype=object, tupleize_cols=False)
        return replace(self, frame=self.frame.set_axis(header, axis="columns"))

    def with_rows(self, row_numbers: list[int]) -> Self:
        """Return the rows that have these numbers, in this order."""
        return replace(self, frame=self.frame.loc[row_numbers])

    # Finding a column

    def check_width(self, usual_width: int, remedy: str) -> None:
        """Refuse to guess the columns of a file with no header, if it has more than is usual.

        `remedy` is the error's last sentence, without its period, and says how to choose them.
        """
        if not self.dialect.header and len(self.names) > usual_width:
            raise LayerclaimsError(
                f"{self.path}: has no header, and its rows have {len(self.names)} fields. {remedy}."
            )

    def matches(self, column: Column) -> list[int]:
        """List the indices, counted from 0, of all the columns that may be the one wanted."""
        if not self.dialect.header and column.default_position and not column.is_chosen_by_position:
            column = column._replace(chosen=column.default_position)
        return column.indices_in(self.names)

    def index_of(self, column: Column) -> int:
        """Return a column's index, counted from 0. Exactly one column must match."""
        indices = self.matches(column)
        if len(indices) == 1:
            return indices[0]
        names = [trimmed_text(name) for name in self.names]
        if not indices and isinstance(column.chosen, str):
            cause = unknown("column", column.chosen, names)
            raise LayerclaimsError(f"{self.path}: {column.setting}: {cause:.400}.")
        candidates = indices or range(len(names))
        options = ", ".join(f"{names[index]!r} ({index + 1})" for index in candidates)
        raise LayerclaimsError(
            f"{self.path}: which of {options:.300} is the column for {column.setting}? "
            f"Set {column.setting} to its position."
        )

    def should_read(self, column: Column) -> bool:
        """Tell whether an optional column is present, or was chosen by the user and so must be."""
        return bool(column.chosen or self.matches(column))

    # Reading a column

    def values_at(self, index: int) -> list[Any]:
        """Return the cells of the column at an index, counted from 0."""
        return self.frame.iloc[:, index].tolist()

    def cells_at(self, index: int) -> Cells:
        """Return the cells of the column at an index, each with its row's name for an error."""
        file = str(self.path)
        rows = zip(self.row_numbers, self.values_at(index), strict=True)
        return [(f"{file}: row {number}", cell) for number, cell in rows]

    def values(self, column: Column) -> list[Any]:
        """Return a column's cells."""
        return self.values_at(self.index_of(column))

    def cells(self, column: Column) -> Cells:
        """Return a column's cells, each with its row's name for an error."""
        return self.cells_at(self.index_of(column))

    def texts(self, column: Column, what: str, max_characters: int = MAX_CHARACTERS) -> list[str]:
        """Read a column of texts with any spaces around them. An error calls a cell `what`."""
        return [
            required_text(where, cell, what, max_characters) for where, cell in self.cells(column)
        ]

    def prompts(self, column: Column, what: str) -> list[str]:
        """Read a column of texts in which a cell may also hold a list of chat messages."""
        return [required_prompt(where, cell, what) for where, cell in self.cells(column)]

    def ids(self, column: Column, what: str) -> list[str]:
        """Read a column of ids or words, without the spaces around them."""
        return [text.strip() for text in self.texts(column, what)]

    def classes(self, column: Column, what: str) -> list[str]:
        """Read a column of classes, each in its commonest spelling. A likely slip is refused."""
        return cells.class_names(self.cells(column), what, self.dialect.case, self.dialect.missing)
