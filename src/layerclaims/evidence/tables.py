"""Rows out of CSV, TSV, JSON Lines, Parquet and xlsx files, as people save them."""

import csv
import io
import itertools
import json
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import read_text
from layerclaims.errors import LayerclaimsError

MAX_BYTES = 200_000_000
MAX_ROWS = 100_000
_HEADER_WITHIN = 50  # rows of title that may stand above the header

Row = tuple[int, Sequence[Any]]  # numbered as the user's editor shows it
IsHeader = Callable[[Sequence[Any]], bool]


class Limit(NamedTuple):
    rows: int = MAX_ROWS
    bytes: int = MAX_BYTES


USUAL_LIMIT = Limit()


def text_of(cell: object) -> str:
    text = "" if cell is None else unicodedata.normalize("NFC", str(cell))
    return text.replace("\r\n", "\n").strip()


def _filled(path: Path, rows: Iterable[Row], most: int) -> list[Row]:
    """The rows that are not empty, refusing a file as soon as it proves too long."""
    filled = (row for row in rows if any(map(text_of, row[1])))
    taken = list(itertools.islice(filled, most + _HEADER_WITHIN + 1))
    if len(taken) > most + _HEADER_WITHIN:
        raise too_many_rows(path, most)
    return taken


def too_many_rows(path: Path, most: int) -> LayerclaimsError:
    return LayerclaimsError(f"{path}: has more than {most:,} rows. Use a sample of them.")


def _from_header(rows: Sequence[Row], is_header: IsHeader) -> list[Row]:
    top = enumerate(rows[:_HEADER_WITHIN])
    return next((list(rows[index:]) for index, (_, cells) in top if is_header(cells)), [])


def _parse(text: str, delimiter: str, quotes: bool) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line} cannot be split into fields ({error})") from error


def _is_ambiguous(quoted: list[Row], literal: list[Row], delimiter: str) -> int | None:
    """The first row whose quotation marks may be either part of a sentence or around a field."""
    raw = dict(literal)
    if any(cell.startswith('"') for cell in literal[0][1]):
        return None  # the writer quotes even the header
    for number, cells in quoted:
        if any("\n" in cell and delimiter in cell for cell in cells):
            if len({len(each) for each in raw.values()}) == 1:
                return number  # two stray marks would have merged whole rows
        elif delimiter == "\t" and any(
            f'"{cell}"' in raw[number] and " " in cell and not set(cell) & set('",;\t\n')
            for cell in cells
        ):
            return number  # no writer needed to quote this
    return None


def _delimited(
    path: Path, is_header: IsHeader, delimiter: str | None, quotes: bool | None, most: int
) -> list[Row]:
    text = read_text(path)
    top = text[:200_000].splitlines()[: 2 * _HEADER_WITHIN]
    usual = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    fitting = (d for d in usual if any(is_header(line.split(d)) for line in top))
    delimiter = delimiter or next(fitting, usual[0])

    def reading(quotes: bool) -> list[Row]:
        return _from_header(_filled(path, _parse(text, delimiter, quotes), most), is_header)

    try:
        try:
            rows = reading(quotes is not False)
        except csv.Error:
            # Marks that are no valid quoting can only be text, if every row then has its fields.
            if quotes is None and len({len(cells) for _, cells in reading(False)}) == 1:
                return reading(False)
            raise
        if quotes is None and rows and '"' in text and (literal := reading(False)):
            if number := _is_ambiguous(rows, literal, delimiter):
                raise LayerclaimsError(
                    f"{path}: the quotation marks in row {number} may belong to the sentence or "
                    "enclose the field. Set quotes = false if they belong to it, else quotes = "
                    "true."
                )
    except csv.Error as error:
        raise LayerclaimsError(
            f"{path}: {error}. Close the quotation mark, or set quotes = false if the marks "
            "belong to the sentences."
        ) from error
    return rows


def _json_lines(path: Path, most: int) -> list[Row]:
    names: dict[str, Any] = {}
    rows: list[Row] = []
    for number, (line,) in _filled(path, enumerate(zip(read_text(path).split("\n")), 1), most):
        try:
            record = json.loads(line, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, tuple) or len(dict(record)) < len(record):
            raise LayerclaimsError(
                f"{path}: row {number} is not a JSON object with distinct keys. "
                "Write one object on each line."
            )
        names |= (cells := dict(record))
        rows.append((number, tuple(map(cells.get, names))))
    return [(0, list(names)), *rows]


def _parquet(path: Path, most: int) -> list[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            if file.metadata.num_rows > most:
                raise too_many_rows(path, most)
            columns = file.read().to_pydict()
    except pyarrow.ArrowException as error:
        raise LayerclaimsError(f"{path}: not a whole Parquet file. Export it again.") from error
    rows = enumerate(zip(*columns.values(), strict=True), start=1)
    return [(0, list(columns)), *_filled(path, rows, most)]


def _workbook(path: Path, is_header: IsHeader, sheet: str | None, most: int) -> list[Row]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise LayerclaimsError(f"{path}: not an xlsx workbook. Save it as .xlsx.") from error
    found = {}
    for each in book.worksheets:
        if sheet in (None, each.title):
            each.reset_dimensions()  # some writers understate a sheet's size
            rows = _filled(path, enumerate(each.iter_rows(values_only=True), start=1), most)
            if table := _from_header(rows, is_header):
                found[each.title] = table
    if len(found) > 1 or (sheet and sheet not in book.sheetnames):
        names = ", ".join(map(repr, found or book.sheetnames))
        raise LayerclaimsError(f'{path}: has the sheets {names}. Set sheet = "..." to one.')
    return next(iter(found.values()), [])


def read(
    path: Path,
    suffix: str,
    is_header: IsHeader,
    *,
    delimiter: str | None = None,
    quotes: bool | None = None,
    sheet: str | None = None,
    limit: Limit,
) -> list[Row]:
    """The first row that `is_header` accepts and the filled rows below it; empty with none."""
    if not path.is_file():
        raise LayerclaimsError(f"{path}: no such file. Put it there, or correct its path.")
    if path.stat().st_size > limit.bytes:
        raise LayerclaimsError(f"{path}: larger than {limit.bytes // 10**6:,} MB. Use a sample.")
    match suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return _delimited(path, is_header, delimiter, quotes, limit.rows)
        case ".jsonl" | ".ndjson":
            return _from_header(_json_lines(path, limit.rows), is_header)
        case ".parquet":
            return _from_header(_parquet(path, limit.rows), is_header)
        case ".xlsx":
            return _workbook(path, is_header, sheet, limit.rows)
    raise LayerclaimsError(
        f"{path}: unknown type. Save it as .csv, .tsv, .jsonl, .parquet or .xlsx."
    )
