"""Match the rows of another tool's embeddings to a study's stimuli, by their ids or their texts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerclaims.datasets import states
from layerclaims.datasets.cells import cell_text, id_key, trimmed_text
from layerclaims.datasets.columns import Column
from layerclaims.datasets.states import Stimulus
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, Dialect, SizeLimit
from layerclaims.errors import LayerclaimsError

_KEY_FILE_LIMIT = SizeLimit(rows=2_000_000, bytes=1_000_000_000)
_ID_COLUMN = Column("the key", None, ("id",))
_TEXT_COLUMN = Column("the key", None, ("text",))


class EmbeddingKeys(NamedTuple):
    """What each row of a file of embeddings is the embedding of.

    Attributes
    ----------
    by_id : Whether the keys are ids. If not, they are the texts themselves.
    names : Each row's key.
    texts : Each row's text, if the file has those beside its ids. They are then checked too.
    """

    by_id: bool
    names: Sequence[str]
    texts: Sequence[str] | None = None

    @property
    def has_texts(self) -> bool:
        """Whether the file says which text each row embeds, either as its key or beside its id."""
        return not self.by_id or self.texts is not None

    @property
    def noun(self) -> str:
        """What an error calls a key."""
        return "id" if self.by_id else "text"

    @property
    def remedy(self) -> str:
        """What an error says to do about keys that do not fit the study."""
        key = "id" if self.by_id else "prompt and text"
        return f"Give each the {key} that `layerclaims stimuli` lists."

    def spellings(self, stimulus: Stimulus) -> list[str]:
        """List the keys under which a stimulus may have been saved, the most exact first."""
        if not self.by_id:
            return _text_spellings(stimulus)
        listed_id = str(stimulus.id)  # It is like "query:17", and the user may have saved "17".
        _, _, bare_id = listed_id.partition(f"{stimulus.role}:")
        return [listed_id, bare_id]


def _text_spellings(stimulus: Stimulus) -> list[str]:
    """List a stimulus's text with and without its prompt, and then both of those trimmed."""
    prompted = cell_text((stimulus.prompt or "") + stimulus.text)
    return [prompted, stimulus.text, trimmed_text(prompted), trimmed_text(stimulus.text)]


# Reading the keys. Ids are used if both the file and the study have them, and texts otherwise.


def keys_in_table(table: DataTable, study_has_ids: bool) -> EmbeddingKeys:
    """Read the keys from a table's columns "id" and "text"."""
    has_texts = table.should_read(_TEXT_COLUMN)
    if study_has_ids and table.should_read(_ID_COLUMN):
        texts = list(map(cell_text, table.values(_TEXT_COLUMN))) if has_texts else None
        return EmbeddingKeys(by_id=True, names=table.ids(_ID_COLUMN, "id"), texts=texts)
    if not has_texts:
        wanted = "id or text" if study_has_ids else "text"
        raise LayerclaimsError(f"{table.path}: has no column {wanted}. Add one.")
    texts = table.texts(_TEXT_COLUMN, "text", max_characters=_KEY_FILE_LIMIT.bytes)
    return EmbeddingKeys(by_id=False, names=texts)


def keys_in_file(path: Path, study_has_ids: bool) -> EmbeddingKeys:
    """Read the keys from a table that is apart from the embeddings, and has a row for each."""
    key_column = Column("the key", None, ("id", "text") if study_has_ids else ("text",))
    return keys_in_table(read_table(path, [key_column], Dialect(), _KEY_FILE_LIMIT), study_has_ids)


def _strings_in(archive: np.lib.npyio.NpzFile, name: str) -> list[str] | None:
    """Return the values of an archive's array as texts, or None if it has no such array."""
    if name not in archive:
        return None
    array = archive[name]
    if array.dtype.kind == "S":
        array = np.char.decode(array)
    return [cell_text(value) for value in array.ravel().tolist()]


def keys_in_npz(path: Path, study_has_ids: bool) -> EmbeddingKeys | None:
    """Read the keys that an .npz file holds beside its embeddings, if it holds any."""
    with states.explaining_unreadable(path), np.load(path, allow_pickle=False) as archive:
        ids = _strings_in(archive, states.ID_ARRAY)
        texts = _strings_in(archive, states.TEXT_ARRAY)
    if ids is not None and study_has_ids:
        return EmbeddingKeys(by_id=True, names=[name.strip() for name in ids], texts=texts)
    if texts is not None:
        return EmbeddingKeys(by_id=False, names=texts)
    if ids is not None:
        raise LayerclaimsError(f"{path}: has ids, and this study has none. Save `texts` instead.")
    return None


# Matching


def _rows_by_key(path: Path, array: NDArray[Any], keys: EmbeddingKeys) -> dict[str, int]:
    """Map each key to its row. A text may be repeated, so long as it has the same vector."""
    rows: dict[str, int] = {}
    for row, name in enumerate(keys.names):
        first_row = rows.setdefault(name, row)
        if first_row == row:
            continue
        if keys.by_id or not np.allclose(array[first_row], array[row], rtol=1e-3, atol=1e-4):
            raise LayerclaimsError(
                f"{path}: rows {first_row + 1} and {row + 1} share the {keys.noun} {name!r:.80}. "
                f"{keys.remedy}"
            )
    # A looser spelling of a key leads to its row too, unless some row has exactly that key.
    for name, row in list(rows.items()):
        rows.setdefault(id_key(name) if keys.by_id else name.strip(), row)
    return rows


def _are_read_alike(first: Stimulus, second: Stimulus) -> bool:
    """Tell whether two stimuli have the same text, span and prompt, so may share an embedding."""
    have_same_prompt = (first.prompt or "") == (second.prompt or "")
    return first.text == second.text and first.span == second.span and have_same_prompt


def rows_of_stimuli(
    path: Path, array: NDArray[Any], keys: EmbeddingKeys, stimuli: Sequence[Stimulus]
) -> NDArray[Any]:
    """Return the row of `array` that belongs to each stimulus, with shape (stimuli,).

    `array` has the shape (rows, layers, width). Rows that no stimulus needs are passed over.
    """
    for key_count in (len(keys.names), len(keys.texts or keys.names)):
        if key_count != len(array):
            raise LayerclaimsError(
                f"{path}: has {len(array):,} embeddings and {key_count:,} keys. {keys.remedy}"
            )
    # Two targets in one text have the same key, so only their order can tell them apart.
    if len(array) == len(stimuli) and any(stimulus.span for stimulus in stimuli):
        in_order = zip(keys.names, stimuli, strict=True)
        if all(name in keys.spellings(stimulus) for name, stimulus in in_order):
            return np.arange(len(array))

    rows_by_key = _rows_by_key(path, array, keys)
    rows = np.empty(len(stimuli), int)
    stimulus_of_row: list[Stimulus | None] = [None] * len(array)
    for index, stimulus in enumerate(stimuli):
        spellings = keys.spellings(stimulus)
        row = next((rows_by_key[key] for key in spellings if key in rows_by_key), None)
        if row is None:
            raise LayerclaimsError(
                f"{path}: lacks the {keys.noun} {spellings[0]!r:.80}, of {stimulus.where}. "
                f"{keys.remedy}"
            )
        earlier = stimulus_of_row[row]
        if earlier and not _are_read_alike(earlier, stimulus):
            raise LayerclaimsError(
                f"{path}: row {row + 1} would serve both {earlier.where} and {stimulus.where}. "
                f"{keys.remedy}"
            )
        if keys.texts and keys.texts[row].strip() not in _text_spellings(stimulus):
            raise LayerclaimsError(
                f"{path}: row {row + 1} is of the text {keys.texts[row]!r:.80}, and "
                f"{stimulus.where} is now {stimulus.text!r:.80}. Embed that text, after any prompt "
                "that the model has."
            )
        rows[index] = row
        stimulus_of_row[row] = stimulus
    return rows
