"""Read a table out of a file as people save it: with a title, empty rows, or no header.

`read_table` is the entry point. `_TableReader.read_rows` chooses how to split each type of file, so
a new type needs a branch there, and a function in `formats` that yields its rows. If the type
stores its columns' names, it also belongs in `tables.TYPES_WITH_NAMED_COLUMNS`.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from layerclaims._files import refuse_lfs_pointer
from layerclaims._words import listing
from layerclaims.datasets import formats
from layerclaims.datasets.cells import trimmed_text
from layerclaims.datasets.columns import Column, name_key
from layerclaims.datasets.delimited import DELIMITERS, HeaderTest, delimited_table
from layerclaims.datasets.tables import (
    TYPES_WITH_NAMED_COLUMNS,
    DataTable,
    Dialect,
    NumberedRow,
    SizeLimit,
    too_many_rows,
    type_of,
)
from layerclaims.errors import LayerclaimsError, TooLarge

_HEADER_WITHIN = 50  # The header must be among this many filled rows, since a title may precede it.
_USUAL_LIMIT = SizeLimit()


def _filled_rows(rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
    """Leave out the rows whose cells are all blank."""
    return (row for row in rows if any(map(trimmed_text, row.cells)))


@dataclass(frozen=True)
class _TableReader:
    """Reads the rows of one file. The attributes are the arguments of `read_table`."""

    path: Path
    suffix: str
    needed: Sequence[Column]
    dialect: Dialect
    limit: SizeLimit

    def names_every_column(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row could be the header, because it names all the needed columns.

        A column that the user chose by its position counts as named in any row that is wide enough.
        """
        return all(column.indices_in(cells) for column in self.needed)

    def names_some_column(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row names at least one needed column, as a faulty header would."""
        return any(column.indices_in(cells) for column in self.needed)

    def read_rows(self, is_header: HeaderTest | None) -> list[NumberedRow]:
        """Return the header, if the file has one, and then the filled rows of data.

        The header is the first row that passes `is_header`, and the list is empty if none does.
        None means that the file has no header. JSON and Parquet ignore `is_header`, because their
        columns' names always come first, so the caller must check those names.
        """
        path, limit = self.path, self.limit
        if self.suffix == ".parquet":
            return self._from_first_row(formats.parquet_rows(path, limit))
        if self.suffix in TYPES_WITH_NAMED_COLUMNS:  # All but Parquet are forms of JSON.
            return self._from_first_row(formats.json_rows(path, limit.bytes))

        def find_table(rows: Iterable[NumberedRow]) -> list[NumberedRow]:
            if is_header is None:
                return self._within_limit((), _filled_rows(rows))
            return self._from_header(_filled_rows(rows), is_header)

        if self.suffix == ".xlsx":
            return formats.workbook_table(path, find_table, self.dialect.sheet)
        if self.suffix in DELIMITERS:
            return delimited_table(
                path,
                find_table,
                is_header,
                delimiters=self.dialect.delimiter or DELIMITERS[self.suffix],
                min_width=len(self.needed),
                quotes=self.dialect.quotes,
                max_bytes=limit.bytes,
            )
        raise LayerclaimsError(
            f"{path}: unknown type. Save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )

    def _within_limit(self, names: Sequence[Any], rows: Iterable[NumberedRow]) -> list[NumberedRow]:
        """Collect the rows of data, and stop reading as soon as there are too many.

        If the limit has a sampler, that first chooses which rows to keep. It is passed `names`, the
        header's cells, so that it can find a column. They are empty if the file has no header.
        """
        if self.limit.sampler:
            rows = self.limit.sampler(names, rows)
        kept_rows = list(itertools.islice(rows, self.limit.rows + 1))
        if len(kept_rows) > self.limit.rows:
            raise too_many_rows(self.path, self.limit.rows)
        return kept_rows

    def _from_first_row(self, rows: Iterator[NumberedRow]) -> list[NumberedRow]:
        """Return the first row, which is known to be the header, and the filled rows below it."""
        # JSON's list of names starts empty and grows as rows are read, so it must not be copied.
        header = next(rows)
        return [header, *self._within_limit(header.cells, _filled_rows(rows))]

    def _from_header(self, rows: Iterator[NumberedRow], is_header: HeaderTest) -> list[NumberedRow]:
        """Skip any title, and return the header and the rows below it, or else an empty list."""
        widths = []
        for row in itertools.islice(rows, _HEADER_WITHIN):
            width = sum(1 for cell in row.cells if trimmed_text(cell))
            widths.append(width)
            if not is_header(row.cells):
                continue
            # A title has fewer cells than the header. Three or more rows as wide as it are data.
            if len(widths) > 3 and min(widths) == width:
                raise LayerclaimsError(
                    f"{self.path}: row {row.number} reads as its header, and the rows above it as "
                    "data. Put a header on the first line, or delete the rows above this one."
                )
            return [row, *self._within_limit(row.cells, rows)]
        return []

    def missing_header_error(self) -> LayerclaimsError:
        """Build the error for a file in which no row names all the needed columns.

        The file is read again for a row that names any of them, so that the error can list only the
        columns that are lacking, with the settings by which the user can choose them.
        """
        rows = self.read_rows(self.names_some_column)
        lacking = [
            column for column in self.needed if not (rows and column.indices_in(rows[0].cells))
        ]
        may_have_no_header = (
            len(lacking) == len(self.needed) and self.suffix not in TYPES_WITH_NAMED_COLUMNS
        )
        lacking = lacking or list(self.needed)
        names = listing(repr(column.chosen or column.usual_names[0]) for column in lacking)
        remedy = f"Set {listing(column.setting for column in lacking)} to the names that it has"
        if may_have_no_header:
            remedy += "; or if it has no header, header = false"
        return LayerclaimsError(f"{self.path}: no header names {names}. {remedy}.")


def _bytes_on_disk(path: Path) -> int:
    """Measure a file, or all the parts in a Parquet folder."""
    if not path.is_dir():
        return path.stat().st_size
    total = 0
    for part in path.rglob("*"):
        # pyarrow does not read a file or a folder whose name starts with one of these marks.
        is_skipped = any(name.startswith((".", "_")) for name in part.relative_to(path).parts)
        if part.is_file() and not is_skipped:
            total += part.stat().st_size
    return total


def _check_file(path: Path, max_bytes: int) -> None:
    """Refuse a file that is missing, is too large on disk, or is only a Git LFS pointer."""
    if not path.exists():
        raise LayerclaimsError(f"{path}: no such file. Put it there, or correct its path.")
    if _bytes_on_disk(path) > max_bytes:
        raise TooLarge(f"{path}: larger than {max_bytes // 10**6:,} MB. Use a sample.")
    refuse_lfs_pointer(path)


def _refuse_unexpected_header(path: Path, first_row: NumberedRow, needed: Sequence[Column]) -> None:
    """Refuse to read a header as data, where the user said that there is none."""
    # A position would match any row that is wide enough, so only names can show a header.
    if all(column.without_chosen_position().indices_in(first_row.cells) for column in needed):
        raise LayerclaimsError(
            f"{path}: row {first_row.number} is a header. Remove header = false. To set it "
            'for one file of several, write queries = { file = "…", header = false }.'
        )


def _numbered_names(rows: Sequence[NumberedRow], min_width: int) -> list[str]:
    """Name the columns of a file with no header, which has as many as most of its rows do."""
    [(commonest_width, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    return [f"column {index + 1}" for index in range(max(commonest_width, min_width))]


def _sorted_name_keys(names: Sequence[Any]) -> list[str]:
    """Sort the names that are not empty, each without its case, spaces and punctuation."""
    return sorted(filter(None, map(name_key, names)))


def _repeats_header(row: NumberedRow, header_keys: list[str]) -> bool:
    """Tell whether a row has the header's names, in any order.

    `header_keys` is the result of `_sorted_name_keys` for the header.
    """
    if len(header_keys) < 2:  # In a table of one column, a text may well equal the column's name.
        return False
    # The start of the first cell rules out nearly every row, without going through long texts.
    first_key = name_key(str(row.cells[0] or "")[:100])
    if first_key and first_key not in header_keys:
        return False
    return _sorted_name_keys(row.cells) == header_keys


def _check_rows(
    path: Path, names: Sequence[Any], rows: Sequence[NumberedRow], *, has_header: bool, ragged: bool
) -> None:
    """Refuse the first row that has a field too many, or that is a second header."""
    header_keys = _sorted_name_keys(names) if has_header else []
    for row in rows:
        extra_cells = row.cells[len(names) :]
        if not ragged and any(map(trimmed_text, extra_cells)):
            raise LayerclaimsError(
                f"{path}: row {row.number} has {len(row.cells)} fields, not {len(names)}. Put "
                "quotation marks around a text that holds the delimiter, or delete the row."
            )
        if _repeats_header(row, header_keys):
            raise LayerclaimsError(
                f"{path}: row {row.number} repeats the header, as when two files are "
                "joined. Check that their columns are in one order, and delete the row."
            )


def read_table(
    path: Path,
    needed: Sequence[Column],
    dialect: Dialect,
    limit: SizeLimit = _USUAL_LIMIT,
    *,
    suffix: str | None = None,
    ragged: bool = False,
) -> DataTable:
    """Read a CSV, TSV, JSON, Parquet or xlsx file. Empty rows and any title are passed over.

    Parameters
    ----------
    needed : The columns that the table must have. The header is the first row that names them all.
    dialect : The user's settings for the file.
    limit : The most rows and bytes that the file may have, and any way to sample a longer one.
    suffix : The file's type, such as ".csv", if its name does not show that.
    ragged : Whether a row may have more fields than the table has columns. Those are dropped.
    """
    _check_file(path, limit.bytes)
    suffix = suffix or type_of(path)
    if suffix in TYPES_WITH_NAMED_COLUMNS:
        dialect = replace(dialect, header=True)
    reader = _TableReader(path, suffix, needed, dialect, limit)

    header = None
    if dialect.header:
        rows = reader.read_rows(reader.names_every_column)
        if not (rows and reader.names_every_column(rows[0].cells)):
            raise reader.missing_header_error()
        header = rows.pop(0)
    else:
        rows = reader.read_rows(is_header=None)
    if not rows:
        raise LayerclaimsError(f"{path}: has no rows of data. Add some.")

    if header:
        names = header.cells
    else:
        _refuse_unexpected_header(path, rows[0], needed)
        names = _numbered_names(rows, min_width=len(needed))
    _check_rows(path, names, rows, has_header=dialect.header, ragged=ragged)
    return DataTable.from_rows(path, dialect, names, rows)
