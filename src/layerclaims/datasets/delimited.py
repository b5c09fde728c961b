"""Splitting CSV and TSV into rows. Where two readings are possible, the user chooses."""

import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from layerclaims.errors import LayerclaimsError

Row = tuple[int, Sequence[Any]]  # numbered as the user's editor shows it
IsHeader = Callable[[Sequence[Any]], bool]
Lines = Callable[[], Iterable[str]]  # of a file, from its start


def _top(text: str) -> list[str]:
    return [line for line in text[:200_000].split("\n") if line.strip()][:100]


def _of_header(text: str, usual: str, is_header: IsHeader) -> tuple[str, str]:
    """The first line that can be the header, and the delimiter that makes it so."""
    for line in _top(text.replace("\r", "\n")):
        if fitting := [each for each in usual if is_header(line.split(each))]:
            return line, max(fitting, key=lambda each: each in line)
    return "", usual[0]


def _without_header(path: Path, text: str, usual: str, width: int) -> str:
    """The delimiter that splits most lines alike, into at least `width` fields."""
    lines, votes = _top(text), {}
    for each in usual:
        split = (
            next(csv.reader([line[:10_000].replace("\r", "")], delimiter=each)) for line in lines
        )
        counts = Counter(len(cells) for cells in split if len(cells) >= max(width, 2))
        votes[each] = max(counts.values(), default=0)
    best = [each for each in usual if votes[each] == max(votes.values()) > len(lines) / 2]
    if not best or (usual[0] == "\t" and votes["\t"] > len(lines) / 2):
        return usual[0]
    if best[1:] or (width == 1 and best[0] not in (usual[0], "\t")):
        other = (best[1:] or usual)[0].replace("\t", r"\t")
        raise LayerclaimsError(
            f"{path}: the {best[0]!r} in row 1 may part two fields, or belong to a text. Set "
            f'delimiter = "{best[0]}" if it parts them, or else delimiter = "{other}".'
        )
    return best[0]


def _parse(lines: Lines, delimiter: str, quotes: bool, padded: bool) -> Iterator[Row]:
    reader = csv.reader(
        lines(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line} cannot be split into fields ({error})") from error


def _doubtful_row(quoted: list[Row], literal: list[Row], delimiter: str) -> int | None:
    """The first row whose quotation marks may be either part of a sentence or around a field."""
    raw, width = dict(literal), min(len(cells) for _, cells in quoted)
    lines_are_rows = all(len(cells) >= width for cells in raw.values())
    for number, cells in quoted:
        if any("\n" in cell and (delimiter in cell or width == 1) for cell in cells):
            if lines_are_rows:
                return number  # two stray marks would have merged whole rows
        elif delimiter == "\t" and any(
            f'"{cell}"' in raw.get(number, ()) and " " in cell and not set(cell) & set('",;\t\n')
            for cell in cells
        ):
            return number  # no writer needed to quote this
    return None


def _split(
    path: Path, reading: Callable[[bool], list[Row]], delimiter: str, has_header: bool
) -> list[Row]:
    """The rows of a file with quotation marks, which the user has said nothing of."""
    literal = reading(False)
    try:
        quoted = reading(True)
    except csv.Error:
        if len({len(cells) for _, cells in literal}) != 1:
            raise
        return literal  # marks that are no valid quoting can only be text
    if quoted and literal and not (has_header and any(c.startswith('"') for c in literal[0][1])):
        if number := _doubtful_row(quoted, literal, delimiter):
            raise LayerclaimsError(
                f"{path}: the quotation marks in row {number} may belong to the sentence or "
                "enclose the field. Set quotes = false if they belong to it, else quotes = true."
            )
    return quoted


def read(
    path: Path,
    lines: Lines,
    table: Callable[[Iterable[Row]], list[Row]],
    is_header: IsHeader | None,
    *,
    usual: str,
    width: int,
    quotes: bool | None,
) -> list[Row]:
    """Split a file at one of the `usual` delimiters. `table` finds the table among its rows."""
    text = "".join(itertools.islice(lines(), 1000))
    if is_header:
        first, delimiter = _of_header(text, usual, is_header)
    else:
        first = "".join(_top(text)[:1])
        delimiter = _without_header(path, text, usual, width) if usual[1:] else usual
    # A space after every delimiter of the first line is the file's layout, and no part of a text.
    padded = delimiter != " " and 0 < first.count(delimiter) == first.count(f"{delimiter} ")

    def reading(quotes: bool) -> list[Row]:
        return table(_parse(lines, delimiter, quotes, padded))

    limit = csv.field_size_limit(2**31 - 1)
    try:
        if quotes is None and any('"' in line for line in lines()):
            return _split(path, reading, delimiter, bool(is_header))
        return reading(bool(quotes))
    except csv.Error as error:
        raise LayerclaimsError(
            f"{path}: {error}. Close the quotation mark, or set quotes = false if the marks "
            "belong to the sentences."
        ) from error
    finally:
        csv.field_size_limit(limit)
