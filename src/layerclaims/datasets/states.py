"""What a model is asked to read, the hidden states that it gives, and files of such states."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from layerclaims._files import digest, refuse_lfs_pointer
from layerclaims.errors import LayerclaimsError

TARGET = "target"  # The pooling that takes the state of one token.
SERVED = "served"  # The pooling that is whatever sentence-transformers does with the model.
EVERY_TOKEN = -1  # As a stimulus's `token`, this asks for one vector at each of its tokens.

# The arrays with which an .npz file says what each of its rows is the embedding of.
ID_ARRAY = "ids"
TEXT_ARRAY = "texts"
KEYS = (ID_ARRAY, TEXT_ARRAY)

_SAFETENSORS_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I8": "i1", "U8": "u1"}


@dataclass(frozen=True, slots=True)
class Stimulus:
    """One text for a model to read.

    Attributes
    ----------
    span : The characters of the text's target, if it has one.
    where : Names the stimulus in an error, as in "rows.csv: row 7".
    prompt : What goes before the text.
    role : Its part in a search, because a served model may treat the two parts differently.
    id : The id under which another tool may have saved its embedding.
    spill : Whether any token that overlaps the span will do, as for a word of a treebank.
    token : The position of the one token to read, if that is fixed.
    is_in_template : Whether a chat template has already been written into the text.
    """

    text: str
    span: tuple[int, int] | None
    where: str
    prompt: str | None = None
    role: Literal["query", "document"] | None = None
    id: str | None = None
    spill: bool = False
    token: int | None = None
    is_in_template: bool = False

    @property
    def key(self) -> bytes:
        """The key under which its states are cached. An option is in it only if it is set."""
        content: list[object] = [self.text, self.span, self.prompt]
        if self.role:
            content.append(self.role)
        if self.spill or self.token is not None:
            content += [self.spill, self.token]
        return digest(content)[:32].encode()


@dataclass(frozen=True)
class States:
    """One vector for each stimulus, pooling and layer, read on demand.

    Attributes
    ----------
    read : `read(stimuli, pooling, layers)` takes the indices of some stimuli, and a slice of the
        layers that were kept. It returns an array of shape (stimuli, layers, width).
    poolings : The poolings that can be read.
    blocks : The number of blocks in the model. Its layers run from 0, the embeddings, to `blocks`.
    width : The width of the last layer.
    token_counts : The number of tokens behind each vector, with shape (stimuli,), if that is known.
    widths : Each layer's own width, if they differ. `read` pads the narrower layers with zeros.
    kept_layers : The layers that can be read, or None for all of them.
    similarity : The measure by which the model's vectors are meant to be compared.
    stimulus_indices : The index of each vector's stimulus, with shape (vectors,), if some stimuli
        have a vector at every token. `read` then takes the indices of vectors.
    """

    read: Callable[[NDArray[Any], str, slice], NDArray[Any]]
    poolings: tuple[str, ...]
    blocks: int
    width: int
    token_counts: NDArray[Any] | None = None
    widths: Sequence[int] | None = None
    kept_layers: Sequence[int] | None = None
    similarity: str = "cosine"
    stimulus_indices: NDArray[Any] | None = None

    @classmethod
    def from_array(cls, array: NDArray[Any], pooling: str) -> "States":
        """Wrap an array of shape (stimuli, layers, width) that was made with one pooling."""
        _, layer_count, width = array.shape

        def read(stimuli: NDArray[Any], _pooling: str, layers: slice) -> NDArray[Any]:
            return array[stimuli, layers]

        return cls(read, (pooling,), layer_count - 1, width)

    def width_of(self, layer: int) -> int:
        """Return a layer's width, without any padding."""
        return self.widths[layer] if self.widths else self.width

    def layer(self, stimuli: NDArray[Any], pooling: str, layer: int) -> NDArray[Any]:
        """Read one layer without any padding, as an array of shape (stimuli, width)."""
        index = self.kept_layers.index(layer) if self.kept_layers else layer
        return self.read(stimuli, pooling, slice(index, index + 1))[:, 0, : self.width_of(layer)]

    def with_layers(self, layers: Sequence[int]) -> "States":
        """Return a view that has only these layers, all of which must have been kept."""
        if layers == self.kept_layers:
            return self
        available = self.kept_layers or range(self.blocks + 1)
        indices = [available.index(layer) for layer in layers]

        def read(stimuli: NDArray[Any], pooling: str, wanted: slice) -> NDArray[Any]:
            arrays = [
                self.read(stimuli, pooling, slice(index, index + 1)) for index in indices[wanted]
            ]
            return np.concatenate(arrays, axis=1)

        return replace(self, read=read, kept_layers=layers)


class TokensRead(NamedTuple):
    """A text's token ids, and the positions among them whose mean is the text's state."""

    ids: list[int]
    places: list[int]


# Files of states that another tool saved


@contextmanager
def explaining_unreadable(path: Path) -> Iterator[None]:
    """Turn any failure to read a file of arrays into a short error."""
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        raise LayerclaimsError(
            f"{path}: not a readable .npy, .npz or .safetensors file of numbers. "
            "Check the path, and save the states as a plain array, with no pickled objects."
        ) from error


def _choose_array(path: Path, names: Sequence[str], chosen: str | None) -> str:
    """Return the name of the array that the user chose, or else of the file's only array."""
    if chosen is None and len(names) == 1:
        return names[0]
    if chosen is None or chosen not in names:
        raise LayerclaimsError(f"{path}: holds {', '.join(names)}. Choose one with --array.")
    return chosen


def _read_safetensors(path: Path, name: str | None) -> NDArray[Any]:
    tensors = dict(deserialize(path.read_bytes()))
    tensor = tensors[_choose_array(path, list(tensors), name)]
    if tensor["dtype"] == "BF16":  # NumPy lacks bfloat16, which is the upper half of a float32.
        upper_halves = np.frombuffer(tensor["data"], "<u2").astype("<u4")
        values = (upper_halves << 16).view("<f4")
    else:
        values = np.frombuffer(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]])
    return np.asarray(values.reshape(tensor["shape"]))


def read_array(path: Path, name: str | None) -> NDArray[Any]:
    """Read the array called `name`, or the only one, from a .npy, .npz or .safetensors file.

    A .npy file is mapped into memory, and not loaded. Pickled data is refused.
    """
    refuse_lfs_pointer(path)
    with explaining_unreadable(path):
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path, name)
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.lib.npyio.NpzFile):
            return np.asarray(loaded)
        with loaded as archive:
            names = [array_name for array_name in archive.files if array_name not in KEYS]
            return np.asarray(archive[_choose_array(path, names, name)])


def flatten_stimuli(
    path: Path, array: NDArray[Any], stimulus_shape: tuple[int, ...]
) -> NDArray[Any]:
    """Check a file's states, and return them with the shape (stimuli, layers, width).

    `array` may have that shape already, or the shape (*stimulus_shape, layers, width).
    """
    stimulus_count = int(np.prod(stimulus_shape))
    leading_shapes = dict.fromkeys([stimulus_shape, (stimulus_count,)])
    # Where the stimuli have several axes, an array that lacks one could pass for a single layer.
    min_layers = 1 if len(stimulus_shape) == 1 else 2
    fits_stimuli = array.shape[:-2] in leading_shapes
    if not fits_stimuli or array.shape[-2] < min_layers or array.shape[-1] < 2:
        allowed = [f"({', '.join(map(str, shape))}, layers, width)" for shape in leading_shapes]
        raise LayerclaimsError(
            f"{path}: has the shape {array.shape}, but the study needs {' or '.join(allowed)}, "
            "with the embeddings as layer 0. `layerclaims stimuli` lists the texts in order."
        )
    if array.dtype.kind != "f":
        raise LayerclaimsError(f"{path}: holds {array.dtype}. Save the states as floats.")
    return array.reshape(stimulus_count, *array.shape[-2:])


def load_states(path: Path, name: str | None, stimulus_shape: tuple[int, ...]) -> NDArray[Any]:
    """Read and check a file's states, and return them with the shape (stimuli, layers, width)."""
    return flatten_stimuli(path, read_array(path, name), stimulus_shape)
