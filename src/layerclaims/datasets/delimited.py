"""Split CSV and TSV files into numbered rows. Where two readings are possible, the user chooses.

The `csv` module does the splitting, and this module chooses its delimiter and its quoting.
`csv.Sniffer` is not used, as it picks a letter or a space for a file of sentences. Nor is
`pandas.read_csv`: it cannot say on which line a row began, it takes a field too many for an index,
and it merges all the rows between two stray quotation marks.
"""

import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from layerclaims.datasets.formats import TableFinder, text_lines
from layerclaims.datasets.tables import NumberedRow
from layerclaims.errors import LayerclaimsError

# The delimiters that each type of file may have, the likeliest first.
DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t,;|"}

# Tells whether some cells are the header of the table that is wanted.
HeaderTest = Callable[[Sequence[Any]], bool]

# The delimiter is chosen from the opening of a file. These limits keep that quick for a large one.
_OPENING_LINES = 1000
_OPENING_CHARACTERS = 200_000
_FILLED_LINES_EXAMINED = 100
_CHARACTERS_EXAMINED_PER_LINE = 10_000


# Choosing the delimiter


def _first_filled_lines(text: str) -> list[str]:
    """Return the first lines that are not blank, from which the delimiter is chosen."""
    lines = text[:_OPENING_CHARACTERS].replace("\r", "\n").split("\n")
    filled_lines = [line for line in lines if line.strip()]
    return filled_lines[:_FILLED_LINES_EXAMINED]


def _header_and_delimiter(text: str, candidates: str, is_header: HeaderTest) -> tuple[str, str]:
    """Return the first line that some delimiter splits into the header, and that delimiter.

    Each character of `candidates` is a possible delimiter, the likeliest first. If no line is the
    header, the result is an empty line and the likeliest delimiter.
    """
    for line in _first_filled_lines(text):
        fitting = [delimiter for delimiter in candidates if is_header(line.split(delimiter))]
        if fitting:
            # A header of one column fits every delimiter, including those that it does not contain.
            present = [delimiter for delimiter in fitting if delimiter in line]
            return line, (present or fitting)[0]
    return "", candidates[0]


def _lines_split_alike(lines: Sequence[str], delimiter: str, min_width: int) -> int:
    """Return the largest number of lines that a delimiter splits into equally many fields.

    A line does not count if it stays whole, or if it has fewer than `min_width` fields.
    """
    line_counts_by_width: Counter[int] = Counter()
    for line in lines:
        line_start = line[:_CHARACTERS_EXAMINED_PER_LINE]
        fields = next(csv.reader([line_start], delimiter=delimiter))
        if len(fields) >= max(min_width, 2):
            line_counts_by_width[len(fields)] += 1
    return max(line_counts_by_width.values(), default=0)


def _delimiter_without_header(path: Path, text: str, candidates: str, min_width: int) -> str:
    """Return the delimiter that splits most lines alike, into at least `min_width` fields.

    The likeliest of `candidates`, which is the first, is used if none splits over half of the lines
    alike. If the winner is in doubt, an error asks the user to set the delimiter.
    """
    likeliest = candidates[0]
    if len(candidates) == 1:
        return likeliest
    lines = _first_filled_lines(text)
    votes = {delimiter: _lines_split_alike(lines, delimiter, min_width) for delimiter in candidates}
    most_votes = max(votes.values())
    half = len(lines) / 2
    if most_votes <= half:
        return likeliest
    # Sentences seldom hold tabs, so expected tabs win even if commas split more lines alike.
    if likeliest == "\t" and votes["\t"] > half:
        return likeliest

    winner, *tied = [delimiter for delimiter in candidates if votes[delimiter] == most_votes]
    # Where one column is enough, a mark that is in most lines may simply be part of the texts.
    may_be_punctuation = min_width == 1 and winner not in (likeliest, "\t")
    if tied or may_be_punctuation:
        rival = tied[0] if tied else likeliest
        escaped_rival = rival.replace("\t", r"\t")
        raise LayerclaimsError(
            f"{path}: the {winner!r} in row 1 may separate two fields, or belong to a text. Set "
            f'delimiter = "{winner}" if it separates them, or else delimiter = "{escaped_rival}".'
        )
    return winner


def _has_space_after_delimiters(line: str, delimiter: str) -> bool:
    """Tell whether a line is laid out as in "a, b, c", so that its spaces are not part of texts."""
    count = line.count(delimiter)
    return delimiter != " " and count > 0 and count == line.count(f"{delimiter} ")


# Choosing whether quotation marks enclose fields


def _first_ambiguous_row(
    quoted_rows: list[NumberedRow], literal_rows: list[NumberedRow], delimiter: str
) -> int | None:
    """Return the number of the first row whose quotation marks may be text or quoting, or None.

    The two lists are the same file, split with quotation marks as quoting and as ordinary text.
    There are two doubtful cases:

    - A quoted field takes several lines, but every line of the file is also wide enough to be a
      row. One sentence may then begin with a quotation mark, and a later one end with another.
    - In a file with tabs, a sentence is in quotation marks that it does not need. Such files are
      often written with no quoting at all, so the marks may be those of direct speech.
    """
    literal_cells = {row.number: row.cells for row in literal_rows}
    width = min(len(row.cells) for row in quoted_rows)
    is_every_line_a_row = all(len(row.cells) >= width for row in literal_rows)

    def may_be_merged_rows(cell: str) -> bool:
        """Tell whether a cell looks like several rows that stray quotation marks have joined."""
        return "\n" in cell and (delimiter in cell or width == 1)

    def is_needlessly_quoted(cell: str, row_number: int) -> bool:
        """Tell whether a cell of several words was quoted, though no character called for that."""
        was_quoted = f'"{cell}"' in literal_cells.get(row_number, ())
        has_nothing_to_protect = set(cell).isdisjoint('",;\t\n')
        return was_quoted and " " in cell and has_nothing_to_protect

    for number, cells in quoted_rows:
        if any(map(may_be_merged_rows, cells)):
            if is_every_line_a_row:
                return number
        elif delimiter == "\t" and any(is_needlessly_quoted(cell, number) for cell in cells):
            return number
    return None


def _split_with_inferred_quoting(
    path: Path, split: Callable[[bool], list[NumberedRow]], delimiter: str, has_header: bool
) -> list[NumberedRow]:
    """Split a file both with and without quoting, and return the rows that make sense.

    `split(quotes)` reads the file's table, and takes quotation marks to enclose fields if `quotes`
    is true. If both readings make sense, an error asks the user to choose.
    """
    literal_rows = split(False)
    try:
        quoted_rows = split(True)
    except csv.Error:
        widths = {len(row.cells) for row in literal_rows}
        if len(widths) != 1:
            raise
        return literal_rows  # Marks that are not valid quoting can only be text.
    if not (quoted_rows and literal_rows):
        return quoted_rows
    if has_header and any(name.startswith('"') for name in literal_rows[0].cells):
        return quoted_rows  # A program that quotes the header quotes its fields too.
    row_number = _first_ambiguous_row(quoted_rows, literal_rows, delimiter)
    if row_number:
        raise LayerclaimsError(
            f"{path}: the quotation marks in row {row_number} may belong to the sentence or "
            "enclose the field. Set quotes = false if they belong to it, else quotes = true."
        )
    return quoted_rows


# Splitting


def _split_lines(
    lines: Iterable[str], delimiter: str, *, quotes: bool, skip_spaces: bool
) -> Iterator[NumberedRow]:
    """Yield each row with the number of its first line. A quoted field may take several lines."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=skip_spaces,
        strict=True,
    )
    line_number = 1
    try:
        for cells in reader:
            yield NumberedRow(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line_number} cannot be split into fields ({error})") from error


def delimited_table(
    path: Path,
    find_table: TableFinder,
    is_header: HeaderTest | None,
    *,
    delimiters: str,
    min_width: int,
    quotes: bool | None,
    max_bytes: int,
) -> list[NumberedRow]:
    """Split a file into rows, and return those that `find_table` picks.

    Parameters
    ----------
    find_table : Takes all the file's rows, and returns any header and the rows of data, or an empty
        list if it finds no table. It is called twice if the quoting has to be worked out.
    is_header : Recognises the header. It is None if the file has no header.
    delimiters : The characters that may be the delimiter, the likeliest first.
    min_width : The fewest columns that the table may have.
    quotes : Whether quotation marks enclose fields, or None to work that out.
    max_bytes : The most text that the file may hold, once it is decompressed.
    """
    opening = "".join(itertools.islice(text_lines(path, max_bytes), _OPENING_LINES))
    if is_header:
        first_line, delimiter = _header_and_delimiter(opening, delimiters, is_header)
    else:
        first_line = next(iter(_first_filled_lines(opening)), "")
        delimiter = _delimiter_without_header(path, opening, delimiters, min_width)
    skip_spaces = _has_space_after_delimiters(first_line, delimiter)

    def split(quotes: bool) -> list[NumberedRow]:
        lines = text_lines(path, max_bytes)
        return find_table(_split_lines(lines, delimiter, quotes=quotes, skip_spaces=skip_spaces))

    previous_limit = csv.field_size_limit(2**31 - 1)  # An unused column may hold long cells.
    try:
        if quotes is None and any('"' in line for line in text_lines(path, max_bytes)):
            return _split_with_inferred_quoting(path, split, delimiter, is_header is not None)
        return split(bool(quotes))
    except csv.Error as error:
        raise LayerclaimsError(
            f"{path}: {error}. Close the quotation mark, or set quotes = false if the marks "
            "belong to the sentences."
        ) from error
    finally:
        csv.field_size_limit(previous_limit)
