"""The rows that a notebook gives: a file, a table or a list of texts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from pandas import DataFrame

from layerclaims.datasets import tables, treebanks
from layerclaims.datasets.cells import MISSING, typed
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.tables import Dialect
from layerclaims.datasets.texts import Layout, Rows
from layerclaims.errors import LayerclaimsError

# A DataFrame, a dict of columns, a list of texts or of dicts, or the path of a file.
TableLike: TypeAlias = (
    DataFrame
    | Mapping[str, Sequence[object]]
    | Sequence[str | Mapping[str, object]]
    | str
    | os.PathLike[str]
)

_NAME = Path("The table")  # in an error


def _of_file(path: Path, layout: Layout) -> tuple[Rows, DataFrame]:
    """What marks a missing value is made one, as pandas would. A treebank has none."""
    rows = Rows.read(path, layout)
    table, is_treebank = rows.table(), tables.type_of(path) == treebanks.SUFFIX
    for name, column in () if is_treebank else table.items():
        if (marked := column.isin(MISSING)).any() and column.tolist() != rows.texts:
            kept = zip(column, marked | column.isna(), strict=True)
            table[name] = typed([("", None if gone else cell) for cell, gone in kept], None)
    return rows, table


def _sheet(frame: DataFrame) -> Sheet:
    if len(frame) > tables.MAX_ROWS:
        raise tables.too_many_rows(_NAME, tables.MAX_ROWS)
    if frame.empty:
        raise LayerclaimsError(f"{_NAME} is empty. Add rows.")
    cells = frame.astype(object).where(frame.notna(), None).itertuples(name=None)
    return Sheet(_NAME, Dialect(), list(frame), [(row[0], row[1:]) for row in cells])


def _of_frame(frame: DataFrame, layout: Layout) -> tuple[Rows, DataFrame]:
    rows = Rows(_sheet(frame), layout)
    return rows, frame.copy() if len(rows) == len(frame) else rows.table()


def _frame(given: Any) -> tuple[DataFrame, bool]:
    """With whether it is bare texts, which have no columns as a list of dicts has."""
    if isinstance(given, pd.DataFrame | Mapping):
        return pd.DataFrame(given), False
    rows = given if isinstance(given, pd.Series) else list(given)
    if all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(list(rows)), False
    return pd.Series(rows, dtype=object).to_frame("text"), True


def read(given: Any, layout: Layout) -> tuple[Rows, DataFrame]:
    """With the table that the user gets back, which has a row for each."""
    if isinstance(given, str | os.PathLike):
        return _of_file(Path(given), layout)
    frame, is_bare = _frame(given)
    return _of_frame(frame, replace(layout, text="text") if is_bare else layout)


def sheet(given: Any, text: Column) -> Sheet:
    if isinstance(given, str | os.PathLike):
        return Sheet.read(Path(given), [text], Dialect())
    return _sheet(_frame(given)[0])
