"""Full hidden states, from the cache or from another tool's file."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from layerclaims._files import digest, refuse_pointer
from layerclaims.errors import LayerclaimsError

TARGET = "target"  # the pooling that takes one token
SERVED = "served"  # the pooling that is whatever sentence-transformers does
EVERY = -1  # the token of a stimulus that stands for one stimulus at each of its tokens
KEYS = ("ids", "texts")  # arrays that say whose another tool's embeddings are


@dataclass(frozen=True, slots=True)
class Stimulus:
    """A text, the characters of its target if it has one, and how to name it in an error."""

    text: str
    span: tuple[int, int] | None
    where: str
    prompt: str | None = None
    role: Literal["query", "document"] | None = None  # a served model may treat them differently
    id: str | None = None  # by which another tool's embedding may be keyed
    spill: bool = (
        False  # whether any token that overlaps the span will do, as for a treebank's word
    )
    token: int | None = None  # the one place to read

    @property
    def key(self) -> bytes:
        role = [self.role] if self.role else []
        how = [self.spill, self.token] if self.spill or self.token is not None else []
        return digest([self.text, self.span, self.prompt, *role, *how])[:32].encode()


@dataclass(frozen=True)
class States:
    """One vector for each stimulus, pooling and layer, read on demand.

    `read(stimuli, pooling, layers)` takes indices and gives shape (stimuli, layers, width). Its
    slice is of the layers that were kept.
    """

    read: Callable[[NDArray[Any], str, slice], NDArray[Any]]
    poolings: tuple[str, ...]
    blocks: int
    width: int
    tokens: NDArray[Any] | None = None
    widths: Sequence[int] | None = None  # by layer, if zeros fill out some; `width` is the last's
    kept: Sequence[int] | None = None  # the layers, if they are not all
    similarity: str = "cosine"  # how two of them are compared
    owners: NDArray[Any] | None = None  # each vector's stimulus, if some have one for every token

    def width_of(self, layer: int) -> int:
        return self.widths[layer] if self.widths else self.width

    def layer(self, stimuli: NDArray[Any], pooling: str, layer: int) -> NDArray[Any]:
        """Shape (stimuli, width)."""
        place = self.kept.index(layer) if self.kept else layer
        return self.read(stimuli, pooling, slice(place, place + 1))[:, 0, : self.width_of(layer)]

    def only(self, layers: Sequence[int]) -> "States":
        """With just these of the layers that were kept."""
        places = [(self.kept or range(self.blocks + 1)).index(layer) for layer in layers]

        def read(rows: NDArray[Any], pooling: str, wanted: slice) -> NDArray[Any]:
            own = [self.read(rows, pooling, slice(place, place + 1)) for place in places[wanted]]
            return np.concatenate(own, axis=1)

        return self if layers == self.kept else replace(self, read=read, kept=layers)

    @classmethod
    def of(cls, array: NDArray[Any], pooling: str) -> "States":
        _, layers, width = array.shape
        return cls(lambda rows, _, kept: array[rows, kept], (pooling,), layers - 1, width)


class Read(NamedTuple):
    """A text's token ids, and the places among them whose mean is its state."""

    ids: list[int]
    places: list[int]


def _pick(path: Path, names: Sequence[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise LayerclaimsError(f"{path}: holds {', '.join(names)}. Choose one with --array.")
    return name


def _safetensor(path: Path, name: str | None) -> NDArray[Any]:
    tensors = dict(deserialize(path.read_bytes()))
    tensor = tensors[_pick(path, list(tensors), name)]
    if tensor["dtype"] == "BF16":  # NumPy lacks it, but it is the upper half of a float32
        flat = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
    else:
        kinds = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I8": "i1", "U8": "u1"}
        flat = np.frombuffer(tensor["data"], kinds[tensor["dtype"]])
    return np.asarray(flat.reshape(tensor["shape"]))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        raise LayerclaimsError(
            f"{path}: not a readable .npy, .npz or .safetensors file of numbers. "
            "Check the path, and save the states as a plain array, with no pickled objects."
        ) from error


def read_array(path: Path, name: str | None) -> NDArray[Any]:
    """One of a file's arrays. That of an .npy file is only mapped. Pickled data is refused."""
    refuse_pointer(path)
    with reading(path):
        if path.suffix == ".safetensors":
            return _safetensor(path, name)
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.lib.npyio.NpzFile):
            return np.asarray(loaded)
        with loaded:
            return np.asarray(loaded[_pick(path, [n for n in loaded.files if n not in KEYS], name)])


def by_stimulus(path: Path, array: NDArray[Any], leading: tuple[int, ...]) -> NDArray[Any]:
    """States of shape (*leading, layers, width), or so already, as (stimuli, layers, width)."""
    count = int(np.prod(leading))
    fewest = 1 if len(leading) == 1 else 2  # layers, or a missing axis could pass for them
    if (
        array.shape[:-2] not in (leading, (count,))
        or array.shape[-2] < fewest
        or array.shape[-1] < 2
    ):
        shapes = dict.fromkeys(", ".join(map(str, each)) for each in (leading, (count,)))
        wanted = " or ".join(f"({each}, layers, width)" for each in shapes)
        raise LayerclaimsError(
            f"{path}: has the shape {array.shape}, but the study needs {wanted}, with the "
            "embeddings as layer 0. `layerclaims stimuli` lists the texts in order."
        )
    if array.dtype.kind != "f":
        raise LayerclaimsError(f"{path}: holds {array.dtype}. Save the states as floats.")
    return array.reshape(count, *array.shape[-2:])


def load_array(path: Path, name: str | None, leading: tuple[int, ...]) -> NDArray[Any]:
    """A file's states, as (stimuli, layers, width)."""
    return by_stimulus(path, read_array(path, name), leading)
