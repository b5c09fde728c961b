"""A user's table by its columns. Every row is used, or is named in an error."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from layerclaims._words import listing
from layerclaims.datasets import cells, tables
from layerclaims.datasets.cells import MAX_CHARACTERS, Cells, filled, text_of
from layerclaims.datasets.delimited import Row
from layerclaims.datasets.tables import Dialect, Limit
from layerclaims.errors import LayerclaimsError, unknown

_USUAL_LIMIT = Limit()


def plain(name: object) -> str:
    """A column's name without its case, spaces and underscores."""
    folded = text_of(name).casefold()
    return folded if folded.isalnum() else re.sub(r"[\W_]", "", folded)


class Column(NamedTuple):
    """A column that is looked for: as `given` for the registration's `key`, or by a usual name."""

    key: str
    given: str | int | None
    usual: Sequence[str] = ()
    position: int | None = None  # from 1, in a file with no header
    shared: bool = False  # whether `given` may be the name that another file has for it

    def places(self, names: Sequence[Any]) -> list[int]:
        """Where it may be. A name that is written exactly so goes before one that is like it."""
        if isinstance(self.given, int):
            return [self.given - 1] if self.given <= len(names) else []
        wanted = [plain(name) for name in ([self.given] if self.given else self.usual)]
        alike = [place for place, name in enumerate(names) if plain(name) in wanted]
        if self.given and self.shared and not alike:
            return self._replace(given=None).places(names)
        return [place for place in alike if text_of(names[place]) == self.given] or alike


def _no_header(
    path: Path, needed: Sequence[Column], suffix: str, *, may_have_none: bool
) -> LayerclaimsError:
    wanted = listing(repr(column.given or column.usual[0]) for column in needed)
    may_have_none &= suffix not in tables.SELF_NAMING
    without = "; or if it has no header, header = false" if may_have_none else ""
    return LayerclaimsError(
        f"{path}: no header names {wanted}. Set {listing(column.key for column in needed)} to the "
        f"names that it has{without}."
    )


@dataclass(frozen=True)
class Sheet:
    """The rows below a header. A file without one has the names "column 1" and so on."""

    path: Path
    dialect: Dialect
    names: Sequence[Any]
    rows: Sequence[Row]

    @classmethod
    def read(
        cls,
        path: Path,
        needed: Sequence[Column],
        dialect: Dialect,
        limit: Limit = _USUAL_LIMIT,
        *,
        suffix: str | None = None,
        ragged: bool = False,
    ) -> Self:
        """Read a file that has the `needed` columns.

        `suffix` gives its type, if its name does not. A `ragged` file's rows may be of any length.
        """

        def is_header(names: Sequence[Any]) -> bool:
            return all(column.places(names) for column in needed)

        def is_partly_header(names: Sequence[Any]) -> bool:
            return any(column.places(names) for column in needed)

        suffix = suffix or tables.type_of(path)
        dialect = replace(dialect, header=dialect.header or suffix in tables.SELF_NAMING)
        rows = tables.read(
            path, suffix, is_header if dialect.header else None, len(needed), dialect, limit
        )
        if dialect.header and not (rows and is_header(rows[0][1])):
            top = tables.read(path, suffix, is_partly_header, len(needed), dialect, limit)[:1]
            lacking = [each for each in needed if not (top and each.places(top[0][1]))]
            raise _no_header(path, lacking or needed, suffix, may_have_none=lacking == [*needed])
        if not (body := rows[dialect.header :]):
            raise LayerclaimsError(f"{path}: has no rows of data. Add some.")
        names = rows[0][1]
        if not dialect.header:
            by_name = (c._replace(given=None) if isinstance(c.given, int) else c for c in needed)
            if all(column.places(names) for column in by_name):
                raise LayerclaimsError(
                    f"{path}: row {rows[0][0]} is a header. Remove header = false. To set it "
                    'for one file of several, write queries = { file = "…", header = false }.'
                )
            width = Counter(len(own) for _, own in body).most_common(1)[0][0]
            names = [f"column {place + 1}" for place in range(max(width, len(needed)))]
        sheet = cls(path, dialect, names, body)
        sheet._check_rows(ragged)
        return sheet

    def _check_rows(self, ragged: bool) -> None:
        header = sorted(filter(None, map(plain, self.names))) if self.dialect.header else []
        for number, own in self.rows:
            if not ragged and any(map(text_of, own[len(self.names) :])):
                raise LayerclaimsError(
                    f"{self.path}: row {number} has {len(own)} fields, not {len(self.names)}. Put "
                    "quotation marks around a text that holds the delimiter, or delete the row."
                )
            if header[1:] and plain(str(own[0] or "")[:100]) in (*header, ""):
                if sorted(filter(None, map(plain, own))) == header:
                    raise LayerclaimsError(
                        f"{self.path}: row {number} repeats the header, as when two files are "
                        "joined. Check that their columns are in one order, and delete the row."
                    )

    def check_width(self, most: int, remedy: str) -> None:
        """Refuse to guess the columns of a file with no header, if it has more than the usual."""
        if not self.dialect.header and len(self.names) > most:
            raise LayerclaimsError(
                f"{self.path}: has no header, and its rows have {len(self.names)} fields. {remedy}."
            )

    def places(self, column: Column) -> list[int]:
        if column.position and not self.dialect.header and not isinstance(column.given, int):
            column = column._replace(given=column.position)
        return column.places(self.names)

    def place(self, column: Column) -> int:
        places = self.places(column)
        if not places and isinstance(column.given, str):
            cause = unknown("column", column.given, map(text_of, self.names))
            raise LayerclaimsError(f"{self.path}: {column.key}: {cause:.400}.")
        if len(places) != 1:
            options = (
                f"{text_of(self.names[i])!r} ({i + 1})" for i in places or range(len(self.names))
            )
            raise LayerclaimsError(
                f"{self.path}: which of {', '.join(options):.300} is the column for {column.key}? "
                f"Set {column.key} to its position."
            )
        return places[0]

    def has(self, column: Column) -> bool:
        """Whether a column that may be left out is there, or was asked for."""
        return bool(column.given or self.places(column))

    def cells(self, column: Column) -> Cells:
        place, file = self.place(column), str(self.path)
        return [
            (f"{file}: row {n}", own[place] if place < len(own) else None) for n, own in self.rows
        ]

    def only(self, numbers: Sequence[int]) -> Self:
        """The rows of these numbers, in this order."""
        by_number = dict(self.rows)
        return replace(self, rows=[(number, by_number[number]) for number in numbers])

    def texts(self, column: Column, what: str, most: int = MAX_CHARACTERS) -> list[str]:
        """As they are written."""
        return [filled(where, cell, what, most) for where, cell in self.cells(column)]

    def ids(self, column: Column, what: str) -> list[str]:
        return [text.strip() for text in self.texts(column, what)]

    def classes(self, column: Column, what: str) -> list[str]:
        return cells.names(self.cells(column), what, self.dialect.case, self.dialect.missing)
