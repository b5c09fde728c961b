"""Split JSON, Parquet and xlsx files into numbered rows. `delimited` does so for CSV and TSV.

The readers of pandas would lose what an error needs, or change the data without a word:

- `read_json` keeps only the last of two equal keys, and cannot name a bad line.
- `read_parquet` turns whole numbers beside a gap into floats, and holds the whole file at once,
  whereas a corpus may have to be sampled as it is read.
- `read_excel` gives an empty cell for a spreadsheet error, and for a formula with no saved value.
"""

import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from layerclaims._files import read_blocks
from layerclaims.datasets.tables import NumberedRow, SizeLimit, too_many_rows
from layerclaims.errors import LayerclaimsError

# Takes all the rows of a file or of a worksheet, and returns those of the table that it holds: any
# header, and then the rows of data. It returns an empty list if there is no such table.
TableFinder = Callable[[Iterable[NumberedRow]], list[NumberedRow]]


def text_lines(path: Path, max_bytes: int) -> Iterator[str]:
    """Yield the lines of a text file with their line endings, without holding the whole file."""
    for block in read_blocks(path, max_bytes):
        yield from io.StringIO(block, newline="")


def _parse_json(text: str) -> Any:
    """Parse JSON, or return None. An object becomes a tuple of pairs, so a repeated key shows."""
    try:
        return json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None


def _json_records(path: Path, max_bytes: int) -> Iterator[tuple[int, Any]]:
    """Yield the numbered elements of a file that is one array, or else its numbered lines."""
    first_line = next((line for line in text_lines(path, max_bytes) if line.strip()), "")
    if first_line.lstrip().startswith("["):
        array = _parse_json("".join(text_lines(path, max_bytes)))
        if array:
            yield from enumerate(array, start=1)
            return
    for number, line in enumerate(text_lines(path, max_bytes), start=1):
        if line.strip():
            yield number, _parse_json(line)


def json_rows(path: Path, max_bytes: int) -> Iterator[NumberedRow]:
    """Yield the column names as row 0, and then a row for each object in a JSON file.

    The list of names starts empty, and grows in place whenever a row brings a new key.
    """
    names: list[str] = []
    yield NumberedRow(0, names)
    for number, pairs in _json_records(path, max_bytes):
        record = dict(pairs) if isinstance(pairs, tuple) else None
        if record is None or len(record) < len(pairs):
            raise LayerclaimsError(
                f"{path}: row {number} is not a JSON object with distinct keys. "
                "Write one object on each line, or one array of them."
            )
        names.extend([name for name in record if name not in names])
        yield NumberedRow(number, tuple(map(record.get, names)))


def _python_values(arrow_column: Any) -> list[Any]:
    """Convert a column of Arrow values to Python objects, or to texts where that fails."""
    try:
        return list(arrow_column.to_pylist())
    except (OverflowError, ValueError):  # It holds a date that is outside Python's range.
        return list(arrow_column.cast("string").to_pylist())


def parquet_rows(path: Path, limit: SizeLimit) -> Iterator[NumberedRow]:
    """Yield the column names as row 0, and then the rows of a Parquet file or folder of parts."""
    import pyarrow
    from pyarrow import dataset, parquet

    try:
        if path.is_dir():
            parts = dataset.dataset(path, format="parquet", partitioning="hive")
            row_count = parts.count_rows()
            names = parts.schema.names
            batches = parts.to_batches()
        else:
            file = parquet.ParquetFile(path, page_checksum_verification=True)
            row_count = file.metadata.num_rows
            names = file.schema_arrow.names
            batches = file.iter_batches()
        if row_count > limit.rows and not limit.sampler:
            raise too_many_rows(path, limit.rows)

        yield NumberedRow(0, names)
        number = 0
        for batch in batches:
            columns = [_python_values(column) for column in batch.columns]
            for cells in zip(*columns, strict=True):
                number += 1
                yield NumberedRow(number, cells)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise LayerclaimsError(
            f"{path}: is damaged, or is not a Parquet file. Export it again."
        ) from error


def _worksheet_rows(path: Path, value_sheet: Any, formula_sheet: Any) -> Iterator[NumberedRow]:
    """Yield a worksheet's rows, given its two views: the saved values, and the formulas."""
    from openpyxl.utils.escape import unescape

    # Some programs understate the size of a worksheet, which would hide its last rows.
    value_sheet.reset_dimensions()
    formula_sheet.reset_dimensions()
    rows = zip(value_sheet.iter_rows(), formula_sheet.iter_rows(), strict=True)
    for number, (value_cells, formula_cells) in enumerate(rows, start=1):
        values = []
        for cell, formula in zip(value_cells, formula_cells, strict=True):
            # A formula whose saved value is an empty text also gives None, but not the type "n".
            has_no_saved_value = cell.value is None and cell.data_type == "n"
            if formula.data_type == "f" and has_no_saved_value:
                raise LayerclaimsError(
                    f"{path}: row {number} has a formula with no saved value. Open the "
                    "workbook in a spreadsheet program, and save it."
                )
            if isinstance(cell.value, str):
                values.append(re.sub("\r\n?", "\n", unescape(cell.value)))
            else:
                values.append(cell.value)
        yield NumberedRow(number, values)


def workbook_table(
    path: Path, find_table: TableFinder, sheet_name: str | None
) -> list[NumberedRow]:
    """Return the table in the named worksheet, or else in the only worksheet that has one."""
    from openpyxl import load_workbook

    content = path.read_bytes()  # A read-only workbook would keep the file itself open.
    try:
        values = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        formulas = load_workbook(io.BytesIO(content), read_only=True, data_only=False)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise LayerclaimsError(f"{path}: not an xlsx workbook. Save it as .xlsx.") from error

    tables_by_sheet = {}
    for value_sheet, formula_sheet in zip(values.worksheets, formulas.worksheets, strict=True):
        if sheet_name in (None, value_sheet.title):
            rows = find_table(_worksheet_rows(path, value_sheet, formula_sheet))
            if rows:
                tables_by_sheet[value_sheet.title] = rows
    if len(tables_by_sheet) > 1 or (sheet_name and sheet_name not in values.sheetnames):
        names = ", ".join(map(repr, tables_by_sheet or values.sheetnames))
        raise LayerclaimsError(f'{path}: has the sheets {names}. Set sheet = "..." to one of them.')
    return next(iter(tables_by_sheet.values()), [])
