"""A user's table by its columns. A cell becomes a text or a number, or an error that names it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.evidence import tables
from layerclaims.evidence.tables import USUAL_LIMIT, Limit, text_of

MAX_CHARACTERS = 10_000
_BINARY = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Dialect:
    """How a file is written. The fields are a set's settings of the same names."""

    header: bool = True
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    sheet: str | None = None


def plain(name: object) -> str:
    """A column's name without its case, spaces and underscores."""
    return re.sub(r"[\W_]", "", text_of(name).casefold())


def label_key(label: object) -> str:
    """A label without its case, and without the `.0` that a spreadsheet gives a whole number."""
    return re.sub(r"(?<=\d)[.,]0+$", "", text_of(label).casefold())


def has_doubtful_comma(cell: object, decimal: str | None) -> bool:
    """Whether a cell is like 1,250, whose comma may mark decimals or thousands."""
    pattern = r"-?[1-9]\d{0,2},\d{3}"
    return isinstance(cell, str) and not decimal and bool(re.fullmatch(pattern, text_of(cell)))


def number_in(cell: object, decimal: str | None) -> float:
    """A cell's number, with 1 for yes or true and 0 for no or false. NaN if it has none."""
    text = text_of(cell).casefold().replace("−", "-")
    if isinstance(cell, str):
        text = text.replace({".": ",", ",": ".", None: "\0"}[decimal], "\0")
        text = re.sub(r"\0(?=\d{3}\b)", "", text).replace(",", ".")
    try:
        found = _BINARY[text] if text in _BINARY else float(text)
    except ValueError:
        return math.nan
    return math.nan if "_" in text else found  # Python would read 1_0 as ten


def filled(where: str, cell: object, what: str, most: int = MAX_CHARACTERS) -> str:
    """The text of a cell that must have one."""
    text = text_of(cell)
    if not text or isinstance(cell, list | tuple | dict | bytes):
        raise LayerclaimsError(f"{where} has no {what}. Fill it in, or delete the row.")
    if len(text) > most:
        raise LayerclaimsError(f"{where} has a text of over {most:,} characters. Shorten it.")
    return text


class Column(NamedTuple):
    """A column that is looked for: as `given` for the registration's `key`, or by a usual name."""

    key: str
    given: str | int | None
    usual: Sequence[str] = ()

    def places(self, names: Sequence[Any]) -> list[int]:
        """Where it may be. A name that is written exactly so goes before one that is like it."""
        if isinstance(self.given, int):
            return [self.given - 1] if self.given <= len(names) else []
        wanted = [plain(name) for name in ([self.given] if self.given else self.usual)]
        alike = [place for place, name in enumerate(names) if plain(name) in wanted]
        return [place for place in alike if text_of(names[place]) == self.given] or alike


@dataclass(frozen=True)
class Sheet:
    """The rows below a header. A file without one has the names "column 1" and so on."""

    path: Path
    names: Sequence[Any]
    rows: Sequence[tables.Row]

    @classmethod
    def read(
        cls,
        path: Path,
        needed: Sequence[Column],
        dialect: Dialect,
        limit: Limit = USUAL_LIMIT,
        *,
        suffix: str | None = None,
        ragged: bool = False,
    ) -> Self:
        """Read a file whose header has the `needed` columns.

        `suffix` gives its type, if its name does not. A `ragged` file's rows may be of any length.
        """

        def is_header(cells: Sequence[Any]) -> bool:
            return all(column.places(cells) for column in needed)

        rows = tables.read(
            path,
            suffix or path.suffix,
            is_header if dialect.header else lambda cells: len(cells) >= len(needed),
            delimiter=dialect.delimiter,
            quotes=dialect.quotes,
            sheet=dialect.sheet,
            limit=limit,
        )
        if not rows:
            wanted = " and ".join(repr(column.given or column.usual[0]) for column in needed)
            keys = " and ".join(column.key for column in needed)
            raise LayerclaimsError(
                f"{path}: no header names {wanted}. Set {keys} to what the file has, or "
                "header = false."
            )
        top, body = rows[0][1], rows[dialect.header :]
        if not body:
            raise LayerclaimsError(f"{path}: has no rows below its header. Add some.")
        if len(body) > limit.rows:
            raise tables.too_many_rows(path, limit.rows)
        for number, cells in body:
            if not ragged and any(map(text_of, cells[len(top) :])):
                raise LayerclaimsError(
                    f"{path}: row {number} has {len(cells)} fields, not {len(top)}. Put quotation "
                    "marks around a sentence or a score that holds the delimiter."
                )
        return cls(
            path, top if dialect.header else [f"column {i + 1}" for i in range(len(top))], body
        )

    def place(self, column: Column) -> int:
        places = column.places(self.names)
        if not places and isinstance(column.given, str):
            cause = unknown("column", column.given, map(text_of, self.names))
            raise LayerclaimsError(f"{self.path}: {column.key}: {cause:.400}.")
        if len(places) != 1:
            names = ", ".join(
                repr(text_of(self.names[i])) for i in places or range(len(self.names))
            )
            raise LayerclaimsError(
                f"{self.path}: which of {names:.300} is the column for {column.key}? "
                f"Set {column.key} to its name or position."
            )
        return places[0]

    def has(self, column: Column) -> bool:
        """Whether a column that may be left out is there, or was asked for."""
        return bool(column.given or column.places(self.names))

    def cells(self, column: Column) -> Iterator[tuple[str, Any]]:
        """Each row's name in an error, and its cell."""
        place, file = self.place(column), str(self.path)
        for number, cells in self.rows:
            yield f"{file}: row {number}", cells[place] if place < len(cells) else None

    def only(self, numbers: Sequence[int]) -> Self:
        """The rows of these numbers, in this order."""
        by_number = dict(self.rows)
        return replace(self, rows=[(number, by_number[number]) for number in numbers])

    def texts(self, column: Column, what: str, most: int = MAX_CHARACTERS) -> list[str]:
        return [filled(where, cell, what, most) for where, cell in self.cells(column)]
