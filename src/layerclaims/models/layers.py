"""Choosing layers in a way that fits a model of any depth."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Tag

from layerclaims._schema import Section
from layerclaims._words import listing
from layerclaims.errors import Defect

MAX_LAYERS = 10_000


def is_percentage(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(100|\d{1,2}(\.\d+)?)%", value))


def _position(value: Any) -> Any:
    if type(value) is int and abs(value) > MAX_LAYERS:
        raise ValueError(f"{value} is past the limit of {MAX_LAYERS:,}. Write -1 for the last")
    if type(value) is int or is_percentage(value):
        return value
    raise ValueError(f'{value!r} is not a position. Allowed: 12, -1 for the last, or "50%"')


Position = Annotated[int | str, BeforeValidator(_position)]


def locate(position: int | str, last: int) -> int:
    """The index that a position names among 0 to `last`. A percentage rounds down."""
    if isinstance(position, str):
        return math.floor(float(position[:-1]) * last / 100)
    return position if position >= 0 else last + 1 + position


def no_such_layer(blocks: int) -> Defect:
    remedy = 'Name it in a way that fits any depth, such as -1 or "50%"'
    return Defect(f"a model of {blocks} blocks has no such layer", remedy)


class Span(Section):
    """The layers from `first` to `last`, both included."""

    first: Position = 0
    last: Position = -1


def _form(value: Any) -> Literal["<name>", "<list>", "<span>"]:
    if isinstance(value, str):
        return "<name>"
    return "<list>" if isinstance(value, list | tuple) else "<span>"


Layers = Annotated[
    Annotated[str, Tag("<name>")]
    | Annotated[tuple[Position, ...], Tag("<list>")]
    | Annotated[Span, Tag("<span>")],
    Discriminator(_form),
]
BUILT_IN: dict[str, Layers] = {"all": Span(), "last": (-1,)}


def select(layers: Layers, named: dict[str, Layers], blocks: int) -> list[int]:
    """The indices into the hidden states of a model with `blocks` blocks; 0 is the embeddings.

    An index past the model's depth is kept, so that the caller can refuse it.
    """
    if isinstance(layers, str):
        return select({**BUILT_IN, **named}[layers], {}, blocks)
    if isinstance(layers, Span):
        return list(range(locate(layers.first, blocks), locate(layers.last, blocks) + 1))
    return sorted({locate(position, blocks) for position in layers})


def present(layers: Layers, named: dict[str, Layers], blocks: int) -> list[int]:
    """`select`, without the indices that the model lacks."""
    return [layer for layer in select(layers, named, blocks) if 0 <= layer <= blocks]


def written(layers: Layers) -> Any:
    """A window as JSON holds it."""
    return layers.model_dump() if isinstance(layers, Span) else layers


def in_words(layers: Layers) -> str:
    """A window, such as "50% of the depth to the last"."""

    def place(position: int | str) -> str:
        if isinstance(position, str):
            return f"{position} of the depth"
        if position < 0:
            return "the last layer" if position == -1 else f"{-1 - position} before the last layer"
        return f"layer {position}"

    window = BUILT_IN[layers] if isinstance(layers, str) else layers
    if isinstance(window, Span):
        return f"from {place(window.first)} to {place(window.last)}"
    return listing(map(place, window))
