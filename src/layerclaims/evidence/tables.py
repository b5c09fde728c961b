"""Rows out of CSV, TSV, JSON, Parquet and xlsx files, as people save them."""

import functools
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import read_text
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import delimited
from layerclaims.evidence.cells import text_of
from layerclaims.evidence.delimited import IsHeader, Row

MAX_BYTES = 200_000_000
MAX_ROWS = 200_000
SELF_NAMING = (".json", ".jsonl", ".ndjson", ".parquet")  # whose columns always have names
_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t,;|"}
_HEADER_WITHIN = 50  # rows of title that may stand above the header
Table = Callable[[Iterable[Row]], list[Row]]


class Limit(NamedTuple):
    rows: int = MAX_ROWS
    bytes: int = MAX_BYTES


@dataclass(frozen=True)
class Dialect:
    """How a file is written. The fields are a set's settings of the same names."""

    header: bool = True
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    case: str | None = None
    missing: tuple[str, ...] | None = None


def too_many_rows(path: Path, most: int) -> LayerclaimsError:
    return LayerclaimsError(f"{path}: has more than {most:,} rows. Use a sample of them.")


def type_of(path: Path) -> str:
    return ".parquet" if path.is_dir() else Path(path.name.lower().removesuffix(".gz")).suffix


def _table(path: Path, is_header: IsHeader | None, most: int, rows: Iterable[Row]) -> list[Row]:
    """The header and the filled rows below it; empty with none. A long file is refused early."""
    filled = (row for row in rows if any(map(text_of, row[1])))
    taken = list(itertools.islice(filled, most + _HEADER_WITHIN + 1))
    if len(taken) > most + _HEADER_WITHIN:
        raise too_many_rows(path, most)
    top = enumerate(cells for _, cells in taken[:_HEADER_WITHIN])
    if (first := next((i for i, cells in top if not is_header or is_header(cells)), None)) is None:
        return []
    widths = [sum(map(bool, map(text_of, cells))) for _, cells in taken[: first + 1]]
    if first > 2 and min(widths) == widths[-1]:
        raise LayerclaimsError(
            f"{path}: row {taken[first][0]} reads as its header, and the rows above it as data. "
            "Put a header on the first line, or delete the rows above this one."
        )
    return taken[first:]


def _json(path: Path, text: str) -> Iterable[Row]:
    """From an array of objects, or from one object on each line."""

    def parsed(text: str) -> Any:
        try:
            return json.loads(text, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            return None

    whole = parsed(text) if text.lstrip().startswith("[") else None
    lines = enumerate(text.split("\n"), 1)
    records = enumerate(whole, 1) if whole else ((n, parsed(s)) for n, s in lines if s.strip())
    names: list[str] = []
    yield 0, names  # which grows, as later rows bring more
    for number, record in records:
        if not isinstance(record, tuple) or len(cells := dict(record)) < len(record):
            raise LayerclaimsError(
                f"{path}: row {number} is not a JSON object with distinct keys. "
                "Write one object on each line, or one array of them."
            )
        names += [name for name in cells if name not in names]
        yield number, tuple(map(cells.get, names))


def _parquet(path: Path, most: int) -> Iterable[Row]:
    import pyarrow
    from pyarrow import dataset, parquet

    def cells(column: Any) -> list[Any]:
        try:
            return list(column.to_pylist())
        except (OverflowError, ValueError):  # a date that Python has no room for
            return list(column.cast("string").to_pylist())

    try:
        if path.is_dir():
            parts = dataset.dataset(path, format="parquet", partitioning="hive")
            count, read = parts.count_rows(), parts.to_table
        else:
            file = parquet.ParquetFile(
                io.BytesIO(path.read_bytes()), page_checksum_verification=True
            )
            count, read = file.metadata.num_rows, file.read
        if count > most:
            raise too_many_rows(path, most)
        table = read()
        return [
            (0, table.column_names),
            *enumerate(zip(*map(cells, table.columns), strict=True), 1),
        ]
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise LayerclaimsError(f"{path}: is not whole Parquet. Export it again.") from error


def _workbook(path: Path, table: Table, sheet: str | None) -> list[Row]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def plain(cell: Any) -> Any:
        return re.sub("\r\n?", "\n", unescape(cell)) if isinstance(cell, str) else cell

    def values(saved: Any, written: Any) -> Iterable[Row]:
        for number, (cells, formulas) in enumerate(zip(saved, written, strict=True), 1):
            for cell, formula in zip(cells, formulas, strict=True):
                if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise LayerclaimsError(
                        f"{path}: row {number} has a formula with no saved value. Open the "
                        "workbook in a spreadsheet program, and save it."
                    )
            yield number, [plain(cell.value) for cell in cells]

    load = functools.partial(openpyxl.load_workbook, read_only=True)
    try:
        book, formulas = (load(io.BytesIO(path.read_bytes()), data_only=v) for v in (True, False))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise LayerclaimsError(f"{path}: not an xlsx workbook. Save it as .xlsx.") from error
    found = {}
    for both in zip(book.worksheets, formulas.worksheets, strict=True):
        if sheet in (None, both[0].title):
            for each in both:
                each.reset_dimensions()  # some writers understate a sheet's size
            if own := table(values(*(each.iter_rows() for each in both))):
                found[both[0].title] = own
    if len(found) > 1 or (sheet and sheet not in book.sheetnames):
        names = ", ".join(map(repr, found or book.sheetnames))
        raise LayerclaimsError(f'{path}: has the sheets {names}. Set sheet = "..." to one.')
    return next(iter(found.values()), [])


def read(
    path: Path, suffix: str, is_header: IsHeader | None, width: int, dialect: Dialect, limit: Limit
) -> list[Row]:
    """A file's filled rows, from its header if it has one. They need at least `width` fields."""
    if not path.exists():
        raise LayerclaimsError(f"{path}: no such file. Put it there, or correct its path.")
    if path.stat().st_size > limit.bytes:
        raise LayerclaimsError(f"{path}: larger than {limit.bytes // 10**6:,} MB. Use a sample.")
    table = functools.partial(_table, path, is_header, limit.rows)
    if suffix == ".xlsx":
        return _workbook(path, table, dialect.sheet)
    if suffix in SELF_NAMING:
        is_json = suffix != ".parquet"
        rows = iter(
            _json(path, read_text(path, limit.bytes)) if is_json else _parquet(path, limit.rows)
        )
        names, body = next(rows), _table(path, None, limit.rows, rows)
        return [names, *body]
    if suffix not in _DELIMITERS:
        raise LayerclaimsError(
            f"{path}: unknown type. Save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )
    text, usual = read_text(path, limit.bytes), dialect.delimiter or _DELIMITERS[suffix]
    return delimited.read(
        path, text, table, is_header, usual=usual, width=width, quotes=dialect.quotes
    )
