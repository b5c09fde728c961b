"""A table's rows as prompts: each with its source, its answers and its named places."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from layerclaims._files import digest
from layerclaims.datasets import spans
from layerclaims.datasets.cells import filled, looks_numeric, typed
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.spans import Span
from layerclaims.datasets.texts import Layout
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.specs import MASK, PLACES, RELATIVE, Procedure
from layerclaims.stats.choices import RowSet
from layerclaims.stats.units import Units

Place = str | int | Span  # MASK or one of PLACES or RELATIVE, a token's position, or characters
Named = str | int | tuple[str | int, ...]  # also a column of words, or two columns of characters
_MASK_TOKEN = re.compile(r"\[mask\]|<\|?mask\|?>", re.IGNORECASE)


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

    @property
    def row_set(self) -> RowSet:
        """Enough of these rows to tell whether another table shares any of them."""
        sources = [row.source.text for row in self.rows if row.source]
        return RowSet([row.text.text for row in self.rows], sources, self.groups)

    @property
    def have_masks(self) -> bool:
        """Whether every text has what looks like a mask token. This needs no tokenizer."""
        return all(_MASK_TOKEN.search(row.text.text) for row in self.rows)

    def moved_to(self, place: str, *, in_sources: bool) -> "Prompts":
        """Give each text this one place, and each source too if `in_sources`."""
        rows = []
        for row in self.rows:
            source = row.source
            if source and in_sources:
                source = Passage(source.text, (place,))
            rows.append(row._replace(text=Passage(row.text.text, (place,)), source=source))
        return replace(self, rows=rows)


def is_column(sheet: Sheet, place: str | int) -> bool:
    """Whether a place is given by a column, and not by a position or a name of our own."""
    if isinstance(place, int) or place in PLACES:
        return False
    return place != MASK or bool(sheet.places(Column("at", place)))


def _is_span(sheet: Sheet, named: Any) -> bool:
    if not (isinstance(named, tuple) and len(named) == 2):
        return False
    if not all(is_column(sheet, name) for name in named):
        return False
    cells = (cell for name in named for _, cell in sheet.cells(Column("at", name)))
    return all(map(looks_numeric, cells))


def _named(sheet: Sheet, at: Named | Mapping[str, Named]) -> dict[str, Named]:
    """Give each place its label in the result. A single place has the label ""."""
    if isinstance(at, str | int):
        return {"": at}
    if isinstance(at, Mapping):
        labelled = dict(at)
    elif _is_span(sheet, at):
        return {"": at}
    else:
        labelled = {str(place): place for place in at}
    if "each" in labelled.values() or len(labelled) < len(at) or "" in labelled:
        raise LayerclaimsError(
            'at: a list of places holds no repeat, no empty name and no "each". Remove that.'
        )
    return labelled


def _places(sheet: Sheet, key: str, named: Named, texts: Column) -> list[Place]:
    """Find one place in each row's text. `key` is the argument that named the place."""
    cells = sheet.cells(texts)
    if isinstance(named, int):
        return [named] * len(cells)
    if isinstance(named, str):
        if not is_column(sheet, named) or (key == "to" and named in RELATIVE):
            return [named] * len(cells)
        own = sheet.ids(Column(key, named), f"word under {named!r}")
        words = zip(cells, sheet.texts(texts, "text"), own, strict=True)
        return [spans.of_word(where, text, word) for (where, _), text, word in words]
    if len(named) != 2:
        raise LayerclaimsError(f"{key}: a span is two columns, its start and its end. Name two.")
    ends = zip(*([cell for _, cell in sheet.cells(Column(key, n))] for n in named), strict=True)
    return [spans.of_characters(*cell, own, None) for cell, own in zip(cells, ends, strict=True)]


def _likewise(place: Place, text: str, source: str) -> Place | None:
    """A text's place in its source: that of the same word, if it is there once."""
    if isinstance(place, str | int):
        return place
    word = text[slice(*place)]
    found = spans.occurrences(source, word)
    return found[0] if len(found) == 1 == len(spans.occurrences(text, word)) else None


def _answers(sheet: Sheet, key: str, named: str | tuple[str, ...] | None) -> list[tuple[str, ...]]:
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
            Passage(
                text, tuple(_likewise(p, each.text, text) for p in each.places if p is not None)
            )
            for text, each in zip(texts, own, strict=True)
        ]
    if isinstance(how.at, dict) and isinstance(how.source_at, dict):
        if set(how.at) == set(how.source_at) and list(how.at) != list(how.source_at):
            raise LayerclaimsError(
                "`at` and `source_at` are paired in order, but they list the same names in "
                f"different orders. Write both in the order {', '.join(how.at)}."
            )
    places = [_places(sheet, "source_at", n, column) for n in _named(sheet, how.source_at).values()]
    if len(places) != len(own[0].places) or (how.at == "each") != (how.source_at == "each"):
        raise LayerclaimsError("source_at must name one place for each of at's. Correct it.")
    return list(map(Passage, texts, zip(*places, strict=True)))


def read(sheet: Sheet, how: Procedure) -> Prompts:
    def typed_column(key: str, name: str) -> list[Any]:
        sheet.ids(Column(key, name), f"value under {name!r}")  # which refuses an empty cell
        return typed(sheet.cells(Column(key, name)), sheet.dialect.decimal)

    # The default place depends on the model, so "last" stands in for it until the model is known.
    named = _named(sheet, "last" if how.at is None else how.at)
    column, count = text_column(how), len(sheet.rows)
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
        _places(sheet, "to", how.to, column) if how.to is not None else [None] * count,
        map(str, typed_column("within", how.within)) if how.within else [""] * count,
        (where for where, _ in sheet.cells(column)),
    )
    groups = typed_column("group", how.group) if how.group else None
    return Prompts(list(rows), groups, None if "" in named else tuple(named))
