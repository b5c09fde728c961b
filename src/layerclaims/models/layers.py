"""Name layers in a way that fits a model of any depth.

A model of 12 blocks has the layers 0 to 12, of which 0 is the embeddings. A `Position` names one
layer: 3, or -1 for the last, or "50%" for layer 6. A window, of the type `Layers`, names several:
as a list of positions, as a `Span`, or by a name such as "all".
"""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from layerclaims._schema import Section
from layerclaims._words import listing
from layerclaims.errors import Defect

MAX_LAYERS = 10_000
_PERCENTAGE = re.compile(r"(100|\d{1,2}(\.\d+)?)%")


def is_percentage(value: object) -> bool:
    """Say whether a value is a string from "0%" to "100%"."""
    return isinstance(value, str) and bool(_PERCENTAGE.fullmatch(value))


def _validate_position(value: Any) -> Any:
    is_integer = type(value) is int  # `isinstance` would let True and False through.
    if is_integer and abs(value) > MAX_LAYERS:
        raise ValueError(f"{value} is past the limit of {MAX_LAYERS:,}. Write -1 for the last")
    if is_integer or is_percentage(value):
        return value
    raise ValueError(f'{value!r} is not a position. Allowed: 12, -1 for the last, or "50%"')


Position = Annotated[int | str, BeforeValidator(_validate_position)]


def locate(position: int | str, last: int) -> int:
    """Return the index that a position names among 0 to `last`. A percentage rounds down."""
    if isinstance(position, str):
        percentage = float(position[:-1])
        return math.floor(percentage * last / 100)
    if position < 0:
        return last + 1 + position
    return position


def no_such_layer(blocks: int) -> Defect:
    """Build the defect for a position that lies outside a model with this many blocks."""
    remedy = 'Name it in a way that fits any depth, such as -1 or "50%"'
    return Defect(f"a model of {blocks} blocks has no such layer", remedy)


class Span(Section):
    """The layers from `first` to `last`, both included.

    Attributes
    ----------
    first
        The first layer of the window.
    last
        The last layer of the window, which is included.
    """

    first: Position = 0
    last: Position = -1


def _form_of_window(value: Any) -> Literal["<name>", "<list>", "<span>"]:
    """Tell pydantic which form a window has, so that it reports the errors of that form alone."""
    if isinstance(value, str):
        return "<name>"
    if isinstance(value, list | tuple):
        return "<list>"
    return "<span>"


Layers = Annotated[
    Annotated[str, Tag("<name>")]
    | Annotated[tuple[Position, ...], Tag("<list>")]
    | Annotated[Span, Tag("<span>")],
    Discriminator(_form_of_window),
]
BUILT_IN: dict[str, Layers] = {"all": Span(), "last": (-1,)}


def select(layers: Layers, named: dict[str, Layers], blocks: int) -> list[int]:
    """List, in order, the layers that a window names in a model with this many blocks.

    `named` holds the windows to which a registration has given names. A layer that the model lacks
    is kept in the list, so that the caller can refuse it.
    """
    if isinstance(layers, str):
        windows = BUILT_IN | named
        return select(windows[layers], {}, blocks)
    if isinstance(layers, Span):
        first = locate(layers.first, blocks)
        last = locate(layers.last, blocks)
        return list(range(first, last + 1))
    return sorted({locate(position, blocks) for position in layers})


def present(layers: Layers, named: dict[str, Layers], blocks: int) -> list[int]:
    """List the layers that a window names, leaving out those that the model lacks."""
    return [layer for layer in select(layers, named, blocks) if 0 <= layer <= blocks]


def written(layers: Layers) -> Any:
    """Return a window as plain values that JSON can hold."""
    return layers.model_dump() if isinstance(layers, Span) else layers


def in_words(layers: Layers) -> str:
    """Describe a window, for example as "from 50% of the depth to the last layer"."""
    window = BUILT_IN[layers] if isinstance(layers, str) else layers
    if isinstance(window, Span):
        return f"from {_position_in_words(window.first)} to {_position_in_words(window.last)}"
    return listing(_position_in_words(position) for position in window)


def _position_in_words(position: int | str) -> str:
    if isinstance(position, str):
        return f"{position} of the depth"
    if position == -1:
        return "the last layer"
    if position < 0:
        return f"{-1 - position} before the last layer"
    return f"layer {position}"
