"""Read the rows that a notebook passes to a function: a file, a table or a list of texts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from pandas import DataFrame

from layerclaims.datasets import tables, treebanks
from layerclaims.datasets.cells import MISSING_MARKS, typed_column
from layerclaims.datasets.columns import Column
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, Dialect
from layerclaims.datasets.texts import TextLayout, TextRows
from layerclaims.errors import LayerclaimsError

# A DataFrame, a dict of columns, a list of texts or of dicts, or the path of a file.
TableLike: TypeAlias = (
    DataFrame
    | Mapping[str, Sequence[object]]
    | Sequence[str | Mapping[str, object]]
    | str
    | os.PathLike[str]
)

_NAME_IN_ERRORS = Path("The table")


def _to_frame(data: Any) -> tuple[DataFrame, bool]:
    """Make a DataFrame of data in memory, and tell whether it was bare texts with no columns."""
    if isinstance(data, DataFrame | Mapping):
        return DataFrame(data), False
    rows = data if isinstance(data, pd.Series) else list(data)  # A Series keeps its index.
    if all(isinstance(row, Mapping) for row in rows):
        return DataFrame(list(rows)), False
    return pd.Series(rows, dtype=object).to_frame("text"), True


def _wrap_frame(frame: DataFrame) -> DataTable:
    """Wrap a copy of the user's DataFrame, in which every kind of missing value is None."""
    if len(frame) > tables.MAX_ROWS:
        raise tables.too_many_rows(_NAME_IN_ERRORS, tables.MAX_ROWS)
    if frame.empty:
        raise LayerclaimsError(f"{_NAME_IN_ERRORS} is empty. Add rows.")
    return DataTable(_NAME_IN_ERRORS, Dialect(), frame.astype(object).where(frame.notna(), None))


def _with_missing_values(frame: DataFrame, texts: list[str]) -> DataFrame:
    """Turn marks such as "NA" into missing values, as pandas would, in every column but the texts.

    A column is typed again without its marks, because it may then be all numbers.
    """
    for name, column in frame.items():
        is_mark = column.isin(MISSING_MARKS)
        if is_mark.any() and column.tolist() != texts:
            values = column.astype(object).where(column.notna() & ~is_mark, None)
            frame[name] = typed_column([("", value) for value in values], None)
    return frame


def read_texts(data: TableLike, layout: TextLayout) -> tuple[TextRows, DataFrame]:
    """Read a notebook's texts, and return them with a DataFrame that has a row for each."""
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        rows = TextRows.read(path, layout)
        if tables.type_of(path) == treebanks.SUFFIX:  # In a treebank, "None" is a word.
            return rows, rows.table()
        return rows, _with_missing_values(rows.table(), rows.texts)

    frame, is_bare_texts = _to_frame(data)
    if is_bare_texts:
        layout = replace(layout, text="text")
    rows = TextRows(_wrap_frame(frame), layout)
    if len(rows) == len(frame):
        return rows, frame.copy()
    return rows, rows.table()  # Each minimal pair became two rows.


def own_index(table: DataTable) -> "pd.Index[Any] | None":
    """Return the index of the user's DataFrame, or None if the table came from a file."""
    return table.frame.index if table.path == _NAME_IN_ERRORS else None


def as_table(data: TableLike, text_column: Column) -> DataTable:
    """Read a notebook's table as it is. A file's header is the row that names `text_column`."""
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), [text_column], Dialect())
    frame, _ = _to_frame(data)
    return _wrap_frame(frame)
