"""Embeddings or states from another tool, each found by its key if the file has keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from layerclaims.datasets import states, tables
from layerclaims.datasets.cells import id_key, text_of, written
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.states import States, Stimulus
from layerclaims.datasets.tables import Dialect, Limit
from layerclaims.errors import LayerclaimsError

_IN_A_TABLE = Limit(100_000, 1_000_000_000)  # as each number is then an object for a while
_KEYS = Limit(2_000_000, 1_000_000_000)
_ID, _TEXT = Column("the key", None, ("id",)), Column("the key", None, ("text",))
_EMBEDDING = Column("the embedding", None, ("embedding", "embeddings", "vector"))
Decode = Callable[[NDArray[Any]], NDArray[Any]]


class Integers(StrEnum):
    VALUES = "values"
    OFFSET = "offset"  # each value has had 128 added
    BITS = "bits"


class Keys(NamedTuple):
    by_id: bool
    names: Sequence[str]
    texts: Sequence[str] | None = None  # beside ids, to show what was embedded

    @classmethod
    def of(cls, path: Path, sheet: Sheet, ids: bool) -> "Keys":
        """From a table. Its ids serve if it has them and the stimuli do too."""
        by_id = ids and sheet.has(_ID)
        if not by_id and not sheet.has(_TEXT):
            wanted = "id or text" if ids else "text"
            raise LayerclaimsError(f"{path}: has no column {wanted}. Add one.")
        if not by_id:
            return cls(False, sheet.texts(_TEXT, "text", _KEYS.bytes))
        texts = [written(cell) for _, cell in sheet.cells(_TEXT)] if sheet.has(_TEXT) else None
        return cls(True, sheet.ids(_ID, "id"), texts)

    @property
    def has_texts(self) -> bool:
        return not self.by_id or self.texts is not None

    def spellings(self, stimulus: Stimulus) -> list[str]:
        """What a stimulus's key may be, the most exact first."""
        if self.by_id:
            return [str(stimulus.id), str(stimulus.id).partition(f"{stimulus.role}:")[2]]
        return _texts_of(stimulus)


def _texts_of(stimulus: Stimulus) -> list[str]:
    texts = [written((stimulus.prompt or "") + stimulus.text), stimulus.text]
    return [*texts, *map(text_of, texts)]


def _from_table(path: Path, ids: bool) -> tuple[NDArray[Any], Keys]:
    sheet = Sheet.read(path, [_EMBEDDING], Dialect(), _IN_A_TABLE)
    cells = sheet.cells(_EMBEDDING)
    for where, cell in cells:
        is_list = isinstance(cell, list) and len(cell) == len(cells[0][1])
        if not is_list or not set(map(type, cell)) <= {int, float}:
            raise LayerclaimsError(f"{where} has no list of numbers as long as the first. Mend it.")
    return np.array([cell for _, cell in cells]), Keys.of(path, sheet, ids)


def _beside(path: Path, ids: bool) -> Keys | None:
    """The keys that an .npz file holds beside its embeddings."""
    if path.suffix != ".npz":
        return None

    def cells(array: NDArray[Any]) -> list[str]:
        decoded = np.char.decode(array) if array.dtype.kind == "S" else array
        return [written(cell) for cell in decoded.ravel().tolist()]

    with states.reading(path), np.load(path, allow_pickle=False) as archive:
        names, texts = (cells(archive[key]) if key in archive else None for key in states.KEYS)
    if names is not None and ids:
        return Keys(True, [name.strip() for name in names], texts)
    if names is not None and texts is None:
        raise LayerclaimsError(f"{path}: has ids, and this study has none. Save `texts` instead.")
    return None if texts is None else Keys(False, texts)


def _rows(path: Path, array: NDArray[Any], keys: Keys, stimuli: Sequence[Stimulus]) -> NDArray[Any]:
    """Each stimulus's row of the array. Rows that no stimulus needs are passed over."""
    what = "id" if keys.by_id else "text"
    key = "id" if keys.by_id else "prompt and text"
    remedy = f"Give each the {key} that `layerclaims stimuli` lists."
    for count in {len(keys.names), len(keys.texts or keys.names)} - {len(array)}:
        raise LayerclaimsError(
            f"{path}: has {len(array):,} embeddings and {count:,} keys. {remedy}"
        )
    if len(array) == len(stimuli) and any(each.span for each in stimuli):
        if all(n in keys.spellings(s) for n, s in zip(keys.names, stimuli, strict=True)):
            return np.arange(len(array))  # as the targets of one text share its key
    places: dict[str, int] = {}
    for row, name in enumerate(keys.names):
        first = places.setdefault(name, row)
        if first != row and (keys.by_id or not np.allclose(array[first], array[row], 1e-3, 1e-4)):
            raise LayerclaimsError(
                f"{path}: rows {first + 1} and {row + 1} share the {what} {name!r:.80}. {remedy}"
            )
    for name, row in list(places.items()):
        places.setdefault(id_key(name) if keys.by_id else name.strip(), row)
    found, takers = np.empty(len(stimuli), int), np.full(len(array), -1)
    for place, each in enumerate(stimuli):
        spellings = keys.spellings(each)
        if (row := next((places[s] for s in spellings if s in places), -1)) < 0:
            raise LayerclaimsError(
                f"{path}: lacks the {what} {spellings[0]!r:.80}, of {each.where}. {remedy}"
            )
        other = stimuli[takers[row]] if takers[row] >= 0 else each
        if (other.text, other.span, other.prompt or "") != (
            each.text,
            each.span,
            each.prompt or "",
        ):
            raise LayerclaimsError(
                f"{path}: row {row + 1} would serve both {other.where} and {each.where}. {remedy}"
            )
        if keys.texts and keys.texts[row].strip() not in _texts_of(each):
            raise LayerclaimsError(
                f"{path}: row {row + 1} is of the text {keys.texts[row]!r:.80}, and {each.where} "
                f"is now {each.text!r:.80}. Embed that text, after any prompt that the model has."
            )
        found[place], takers[row] = row, place
    return found


def _decoder(path: Path, array: NDArray[Any], integers: Integers | None) -> tuple[Decode, str]:
    """What makes vectors of the stored rows, and the name of their precision."""
    if array.dtype.kind not in "fiu":
        raise LayerclaimsError(f"{path}: holds {array.dtype}. Save floats, int8 or packed bits.")
    if array.dtype.kind == "f" and not integers:
        return lambda rows: rows, array.dtype.name
    shift = 128 if array.dtype == np.int8 or array.min() < 0 else 0  # which makes them unsigned
    are_bytes = int(array.min()) + shift >= 0 and int(array.max()) + shift <= 255
    if integers in (Integers.BITS, Integers.OFFSET) and not are_bytes:
        raise LayerclaimsError(f"{path}: does not hold bytes. Drop --integers.")
    if integers is Integers.BITS:
        return (
            lambda rows: 2.0 * np.unpackbits((rows.astype(int) + shift).astype(np.uint8), -1) - 1,
            "binary",
        )
    if integers is Integers.OFFSET:
        return lambda rows: rows.astype(int) - 128, "int8"
    if array.dtype == np.uint8:
        raise LayerclaimsError(
            f"{path}: holds unsigned bytes. Pass --integers bits if each holds eight dimensions, "
            "or --integers offset if each is a value plus 128. Save plain counts as floats."
        )
    if are_bytes and not integers:
        raise LayerclaimsError(
            f"{path}: holds bytes. Pass --integers values if each is one dimension, --integers "
            "offset if it is that plus 128, or --integers bits if each holds eight."
        )
    return lambda rows: rows, "int8" if are_bytes else array.dtype.name


@dataclass(frozen=True)
class Imported:
    """An array with a row for each key, or with no keys for each stimulus in turn."""

    path: Path
    array: NDArray[Any]
    keys: Keys | None

    @classmethod
    def read(cls, path: Path, name: str | None, key_file: Path | None, *, ids: bool) -> Self:
        """`ids` says whether the stimuli have them."""
        if tables.type_of(path) in tables.SELF_NAMING:
            found = cls(path, *_from_table(path, ids))
        else:
            found = cls(path, states.read_array(path, name), _beside(path, ids))
        if key_file and found.keys:
            raise LayerclaimsError(f"{path}: has keys of its own. Drop --keys.")
        if key_file:
            return replace(found, keys=Keys.of(key_file, _key_table(key_file, ids), ids))
        return found

    def states(
        self,
        stimuli: Sequence[Stimulus],
        shape: tuple[int, ...],
        integers: Integers | None,
        pooling: str,
    ) -> tuple[States, str]:
        """With the name of their precision. `shape` is that of the stimuli."""
        path, array = self.path, self.array
        is_plain = array.ndim == 2 and len(shape) == 1 and array.size
        if is_plain and not self.keys:
            raise LayerclaimsError(
                f"{path}: has the shape {array.shape}, so it holds plain embeddings, and nothing "
                "says whose each is. Pass --keys with a table of their texts or ids, or save an "
                ".npz file that also has the array `texts` or `ids`."
            )
        if is_plain:
            array = array[:, None]
        elif integers:
            raise LayerclaimsError(f"{path}: --integers is for the shape (texts, width). Drop it.")
        else:
            is_keyed = self.keys and array.ndim == 3 and len(shape) == 1
            array = states.by_stimulus(path, array, (len(array),) if is_keyed else shape)
        rows = _rows(path, array, self.keys, stimuli) if self.keys else np.arange(len(array))
        decode, dtype = _decoder(path, array, integers)

        def read(chosen: NDArray[Any], _: str, layers: slice) -> NDArray[Any]:
            found = decode(array[rows[chosen], layers])
            return np.asarray(found, np.float32) if is_plain else found

        width = read(np.arange(1), pooling, slice(None)).shape[-1]
        return States(read, (pooling,), array.shape[1] - 1, width), dtype


def _key_table(path: Path, ids: bool) -> Sheet:
    either = Column("the key", None, (*(_ID.usual if ids else ()), *_TEXT.usual))
    return Sheet.read(path, [either], Dialect(), _KEYS)
