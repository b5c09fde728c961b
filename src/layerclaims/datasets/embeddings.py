"""Read the embeddings or hidden states that another tool saved, as floats, bytes or packed bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from layerclaims.datasets import embedding_keys, states, tables
from layerclaims.datasets.columns import Column
from layerclaims.datasets.embedding_keys import EmbeddingKeys
from layerclaims.datasets.states import States, Stimulus
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, Dialect, SizeLimit
from layerclaims.errors import LayerclaimsError

# A table may have few rows, because each of its numbers is a Python object while it is read.
_TABLE_LIMIT = SizeLimit(rows=100_000, bytes=1_000_000_000)
_EMBEDDING_COLUMN = Column("the embedding", None, ("embedding", "embeddings", "vector"))

# Turns some rows as they are stored into vectors, along the last axis.
Decoder = Callable[[NDArray[Any]], NDArray[Any]]


class IntegerEncoding(StrEnum):
    """What the integers in a file of quantised embeddings stand for."""

    VALUES = "values"  # Each is the value of one dimension.
    OFFSET = "offset"  # Each is the value of one dimension, plus 128.
    BITS = "bits"  # Each holds the signs of eight dimensions.


def _vectors_in_table(table: DataTable) -> NDArray[Any]:
    """Stack a column of lists into an array of shape (rows, width)."""
    vectors = table.values(_EMBEDDING_COLUMN)
    for where, vector in table.cells(_EMBEDDING_COLUMN):
        has_right_length = isinstance(vector, list) and len(vector) == len(vectors[0])
        if not has_right_length or not set(map(type, vector)) <= {int, float}:
            raise LayerclaimsError(
                f"{where} has no list of numbers as long as the first row's embedding. Correct it."
            )
    return np.array(vectors)


def _choose_decoder(
    path: Path, array: NDArray[Any], encoding: IntegerEncoding | None
) -> tuple[Decoder, str]:
    """Return the decoder for an array, and the name of its precision, such as "int8".

    Bytes can be read in three ways, so the user must say which is meant.
    """
    if array.dtype.kind not in "fiu":
        raise LayerclaimsError(f"{path}: holds {array.dtype}. Save floats, int8 or packed bits.")
    if array.dtype.kind == "f" and not encoding:
        return lambda rows: rows, array.dtype.name

    lowest, highest = array.min(), array.max()
    # Signed bytes run from -128 to 127, and this shift moves them to the range from 0 to 255.
    unsigned_shift = 128 if array.dtype == np.int8 or lowest < 0 else 0
    fits_in_bytes = int(lowest) + unsigned_shift >= 0 and int(highest) + unsigned_shift <= 255

    def unpack_signs(rows: NDArray[Any]) -> NDArray[Any]:
        """Turn each byte into eight dimensions, with 1 for a set bit and -1 for a clear one."""
        unsigned = (rows.astype(int) + unsigned_shift).astype(np.uint8)
        return 2.0 * np.unpackbits(unsigned, axis=-1) - 1

    if encoding in (IntegerEncoding.BITS, IntegerEncoding.OFFSET) and not fits_in_bytes:
        raise LayerclaimsError(f"{path}: does not hold bytes. Drop --integers.")
    if encoding is IntegerEncoding.BITS:
        return unpack_signs, "binary"
    if encoding is IntegerEncoding.OFFSET:
        return lambda rows: rows.astype(int) - 128, "int8"
    if array.dtype == np.uint8:
        raise LayerclaimsError(
            f"{path}: holds unsigned bytes. Pass --integers bits if each holds eight dimensions, "
            "or --integers offset if each is a value plus 128. Save plain counts as floats."
        )
    if fits_in_bytes and not encoding:
        raise LayerclaimsError(
            f"{path}: holds bytes. Pass --integers values if each is one dimension, --integers "
            "offset if it is that plus 128, or --integers bits if each holds eight."
        )
    precision = "int8" if fits_in_bytes else array.dtype.name
    return lambda rows: rows, precision


@dataclass(frozen=True)
class ImportedVectors:
    """The vectors in another tool's file.

    Attributes
    ----------
    array : Plain embeddings of shape (rows, width), or hidden states of shape
        (..., layers, width).
    keys : What each row is the embedding of. With None, the rows are the study's stimuli in order.
    """

    path: Path
    array: NDArray[Any]
    keys: EmbeddingKeys | None

    @classmethod
    def read(cls, path: Path, array_name: str | None, key_file: Path | None, *, ids: bool) -> Self:
        """Read a file of arrays, or a table with a column of embeddings.

        The keys are in that file, or else in `key_file`. `ids` says whether the study's stimuli
        have ids that could serve as keys.
        """
        keys = None
        if tables.type_of(path) in tables.TYPES_WITH_NAMED_COLUMNS:
            table = read_table(path, [_EMBEDDING_COLUMN], Dialect(), _TABLE_LIMIT)
            array = _vectors_in_table(table)
            keys = embedding_keys.keys_in_table(table, ids)
        else:
            array = states.read_array(path, array_name)
            if path.suffix.lower() == ".npz":
                keys = embedding_keys.keys_in_npz(path, ids)
        if key_file and keys:
            raise LayerclaimsError(f"{path}: has keys of its own. Drop --keys.")
        if key_file:
            keys = embedding_keys.keys_in_file(key_file, ids)
        return cls(path, array, keys)

    def states(
        self,
        stimuli: Sequence[Stimulus],
        stimulus_shape: tuple[int, ...],
        encoding: IntegerEncoding | None,
        pooling: str,
    ) -> tuple[States, str]:
        """Return the states of a study's stimuli, and the name of their precision.

        Plain embeddings become a model with only layer 0. Rows are decoded as they are read.

        Parameters
        ----------
        stimulus_shape : The axes along which the study arranges its stimuli, which a file of hidden
            states may have before those of its layers and its width.
        encoding : What the file's integers stand for, if the user said so.
        pooling : The name of the one pooling that the states will offer.
        """
        path, array = self.path, self.array
        stimuli_have_one_axis = len(stimulus_shape) == 1
        is_plain = array.ndim == 2 and stimuli_have_one_axis and array.size > 0
        if is_plain:
            if not self.keys:
                raise LayerclaimsError(
                    f"{path}: has the shape {array.shape}, so it holds plain embeddings, and "
                    "nothing says whose each is. Pass --keys with a table of their texts or ids, "
                    "or save an .npz file that also has the array `texts` or `ids`."
                )
            array = array[:, None]
        else:
            if encoding:
                raise LayerclaimsError(
                    f"{path}: --integers is for the shape (texts, width). Drop it."
                )
            if self.keys and array.ndim == 3 and stimuli_have_one_axis:
                stimulus_shape = (len(array),)  # With keys, the file may have other rows too.
            array = states.flatten_stimuli(path, array, stimulus_shape)

        if self.keys:
            rows = embedding_keys.rows_of_stimuli(path, array, self.keys, stimuli)
        else:
            rows = np.arange(len(array))
        decode, precision = _choose_decoder(path, array, encoding)

        def read(indices: NDArray[Any], _pooling: str, layers: slice) -> NDArray[Any]:
            vectors = decode(array[rows[indices], layers])
            return np.asarray(vectors, np.float32) if is_plain else vectors

        width = read(np.arange(1), pooling, slice(None)).shape[-1]  # Packed bits get wider.
        blocks = array.shape[1] - 1
        return States(read, (pooling,), blocks, width), precision
