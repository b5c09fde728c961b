"""Rows out of CSV, TSV, JSON, Parquet and xlsx files, as people save them."""

import functools
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import read_blocks, refuse_pointer
from layerclaims.datasets import delimited
from layerclaims.datasets.cells import text_of
from layerclaims.datasets.delimited import IsHeader, Lines, Row
from layerclaims.errors import LayerclaimsError, TooLarge

MAX_BYTES = 200_000_000
MAX_ROWS = 200_000
SELF_NAMING = (".json", ".jsonl", ".ndjson", ".parquet")  # whose columns always have names
_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t,;|"}
_HEADER_WITHIN = 50  # rows of title that may stand above the header
Table = Callable[[Iterable[Row]], list[Row]]


class Limit(NamedTuple):
    """`sample` takes a table's names and its rows as they are read, and gives those to keep."""

    rows: int = MAX_ROWS
    bytes: int = MAX_BYTES
    sample: Callable[[Sequence[Any], Iterable[Row]], Iterable[Row]] | None = None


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
    return TooLarge(f"{path}: has more than {most:,} rows. Use a sample of them.")


def type_of(path: Path) -> str:
    return ".parquet" if path.is_dir() else Path(path.name.lower().removesuffix(".gz")).suffix


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(text_of, row[1])))


def _body(path: Path, limit: Limit, names: Sequence[Any], rows: Iterable[Row]) -> list[Row]:
    """A long file is refused early."""
    kept = limit.sample(names, rows) if limit.sample else rows
    if len(taken := list(itertools.islice(kept, limit.rows + 1))) > limit.rows:
        raise too_many_rows(path, limit.rows)
    return taken


def _table(path: Path, is_header: IsHeader | None, limit: Limit, rows: Iterable[Row]) -> list[Row]:
    """The header and the filled rows below it; empty with none."""
    filled = _filled(rows)
    if not is_header:
        return _body(path, limit, (), filled)
    widths = []
    for number, cells in itertools.islice(filled, _HEADER_WITHIN):
        widths.append(sum(map(bool, map(text_of, cells))))
        if not is_header(cells):
            continue
        if len(widths) > 3 and min(widths) == widths[-1]:
            raise LayerclaimsError(
                f"{path}: row {number} reads as its header, and the rows above it as data. "
                "Put a header on the first line, or delete the rows above this one."
            )
        return [(number, cells), *_body(path, limit, cells, filled)]
    return []


def _json(path: Path, lines: Lines) -> Iterable[Row]:
    """From an array of objects, or from one object on each line."""

    def parsed(text: str) -> Any:
        try:
            return json.loads(text, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            return None

    is_array = next(filter(None, map(str.strip, lines())), "").startswith("[")
    whole = parsed("".join(lines())) if is_array else None
    by_line = ((number, parsed(line)) for number, line in enumerate(lines(), 1) if line.strip())
    records = enumerate(whole, 1) if whole else by_line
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


def _parquet(path: Path, limit: Limit) -> Iterable[Row]:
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
            count, names, batches = parts.count_rows(), parts.schema.names, parts.to_batches()
        else:
            file = parquet.ParquetFile(path, page_checksum_verification=True)
            count, names = file.metadata.num_rows, file.schema_arrow.names
            batches = file.iter_batches()
        if count > limit.rows and not limit.sample:
            raise too_many_rows(path, limit.rows)
        yield 0, names
        rows = (row for each in batches for row in zip(*map(cells, each.columns), strict=True))
        yield from enumerate(rows, 1)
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
        raise TooLarge(f"{path}: larger than {limit.bytes // 10**6:,} MB. Use a sample.")
    refuse_pointer(path)

    def lines() -> Iterator[str]:
        for block in read_blocks(path, limit.bytes):
            yield from io.StringIO(block, newline="")

    table = functools.partial(_table, path, is_header, limit)
    if suffix == ".xlsx":
        return _workbook(path, table, dialect.sheet)
    if suffix in SELF_NAMING:
        rows = iter(_parquet(path, limit) if suffix == ".parquet" else _json(path, lines))
        header = next(rows)
        return [header, *_body(path, limit, header[1], _filled(rows))]
    if suffix not in _DELIMITERS:
        raise LayerclaimsError(
            f"{path}: unknown type. Save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )
    usual = dialect.delimiter or _DELIMITERS[suffix]
    return delimited.read(
        path, lines, table, is_header, usual=usual, width=width, quotes=dialect.quotes
    )
