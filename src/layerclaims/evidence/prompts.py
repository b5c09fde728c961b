"""A table's rows as prompts: each with its source, its answers and its named places."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from layerclaims._files import digest
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import spans
from layerclaims.evidence.cells import filled, looks_numeric, typed
from layerclaims.evidence.columns import Column, Sheet
from layerclaims.evidence.spans import Span
from layerclaims.evidence.texts import Layout
from layerclaims.registration.experiments import PLACES, RELATIVE, Procedure
from layerclaims.stats.units import Units

Place = str | Span  # one of PLACES or RELATIVE, or some characters
Named = str | tuple[str, ...]  # one of those, a column of words, or two columns of characters


class Passage(NamedTuple):
    text: str
    places: tuple[Place | None, ...]  # None in a source, for the text's own positions


class Prompt(NamedTuple):
    text: Passage
    source: Passage | None
    answers: tuple[str, ...]
    foils: tuple[str, ...]
    to: Place | None
    within: str
    where: str

    @property
    def digest(self) -> str:
        return digest(self[:-1])


@dataclass(frozen=True)
class Prompts:
    """In the table's order."""

    rows: Sequence[Prompt]
    groups: Sequence[Any] | None
    places: tuple[str, ...] | None  # their names, if they make an axis

    @property
    def units(self) -> Units:
        return Units([each.text.text for each in self.rows], self.groups)

    @property
    def order(self) -> list[int]:
        """One that does not depend on the table's."""
        keys = [(each.digest, str(n)) for each, n in zip(self.rows, self.units.names, strict=True)]
        return sorted(range(len(keys)), key=keys.__getitem__)

    @property
    def texts(self) -> list[str]:
        return [each.text for row in self.rows for each in (row.text, row.source) if each]


def _is_span(sheet: Sheet, named: Any) -> bool:
    if not (isinstance(named, tuple) and len(named) == 2) or set(named) & set(PLACES):
        return False
    cells = (cell for name in named for _, cell in sheet.cells(Column("at", name)))
    return all(map(looks_numeric, cells))


def _named(sheet: Sheet, at: Named | Mapping[str, Named]) -> dict[str, Named]:
    """A single place has the name ""."""
    if isinstance(at, str) or _is_span(sheet, at):
        return {"": at}  # type: ignore[dict-item]
    found = dict(at) if isinstance(at, Mapping) else dict[str, Named](zip(at, at, strict=True))
    if "each" in found.values() or len(found) < len(at):
        raise LayerclaimsError('at: a list of places holds no repeat, and no "each". Remove that.')
    return found


def _places(sheet: Sheet, key: str, named: Named, texts: Column) -> list[Place]:
    cells = sheet.cells(texts)
    if named in (*PLACES, *RELATIVE * (key == "to")):
        return [str(named)] * len(cells)
    if isinstance(named, str):
        own = sheet.ids(Column(key, named), f"word under {named!r}")
        words = zip(cells, sheet.texts(texts, "text"), own, strict=True)
        return [spans.of_word(where, text, word) for (where, _), text, word in words]
    if len(named) != 2:
        raise LayerclaimsError(f"{key}: a span is two columns, its start and its end. Name two.")
    ends = zip(*([cell for _, cell in sheet.cells(Column(key, n))] for n in named), strict=True)
    return [spans.of_characters(*cell, own, None) for cell, own in zip(cells, ends, strict=True)]


def _likewise(place: Place, text: str, source: str) -> Place | None:
    """A text's place in its source: that of the same word, if it is there once."""
    if isinstance(place, str):
        return place
    word = text[slice(*place)]
    found = spans.occurrences(source, word)
    return found[0] if len(found) == 1 == len(spans.occurrences(text, word)) else None


def _answers(sheet: Sheet, key: str, named: Named | None) -> list[tuple[str, ...]]:
    found: list[tuple[str, ...]] = [()] * len(sheet.rows)
    for name in [named] if isinstance(named, str) else named or ():
        for row, (where, cell) in enumerate(sheet.cells(Column(key, name))):
            if isinstance(cell, str) and re.fullmatch(r"""\[["'].*["']\]""", cell.strip()):
                raise LayerclaimsError(
                    f"{where} has a list written as text as its {key}. Save the table as JSON "
                    "Lines or Parquet, or give each answer a column."
                )
            is_list = isinstance(cell, list | np.ndarray | tuple) and len(cell)
            found[row] += tuple(
                each if each == "\n" else filled(where, each, key)
                for each in (cell if is_list else [cell])
            )
    return found


def text_column(how: Procedure) -> Column:
    return Layout(text=how.text).texts[0]


def _sources(sheet: Sheet, how: Procedure, own: Sequence[Passage]) -> Sequence[Passage | None]:
    if not how.source:
        return [None] * len(own)
    texts = sheet.texts(column := Column("source", how.source), "source")
    if how.source_at is None:
        return [
            Passage(text, tuple(_likewise(p, each.text, text) for p in each.places if p))
            for text, each in zip(texts, own, strict=True)
        ]
    places = [_places(sheet, "source_at", n, column) for n in _named(sheet, how.source_at).values()]
    if len(places) != len(own[0].places) or (how.at == "each") != (how.source_at == "each"):
        raise LayerclaimsError("source_at must name one place for each of at's. Correct it.")
    return list(map(Passage, texts, zip(*places, strict=True)))


def read(sheet: Sheet, how: Procedure) -> Prompts:
    def typed_column(key: str, name: str) -> list[Any]:
        sheet.ids(Column(key, name), f"value under {name!r}")  # which refuses an empty cell
        return typed(sheet.cells(Column(key, name)), sheet.dialect.decimal)

    column, named, count = text_column(how), _named(sheet, how.at), len(sheet.rows)
    places = zip(*(_places(sheet, "at", each, column) for each in named.values()), strict=True)
    texts = list(map(Passage, sheet.texts(column, "text"), places))
    if how.to in ("each", "all"):
        raise LayerclaimsError(f'to: "{how.to}" is no place to attend to. Name one.')
    rows = map(
        Prompt,
        texts,
        _sources(sheet, how, texts),
        _answers(sheet, "answer", how.answer),
        _answers(sheet, "foil", how.foil),
        _places(sheet, "to", how.to, column) if how.to else [None] * count,
        map(str, typed_column("within", how.within)) if how.within else [""] * count,
        (where for where, _ in sheet.cells(column)),
    )
    groups = typed_column("group", how.group) if how.group else None
    return Prompts(list(rows), groups, None if "" in named else tuple(named))
