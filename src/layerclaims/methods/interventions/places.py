"""The ways to name a place in a prompt, and how a sentence describes one."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, Discriminator, Field, Tag

from layerclaims._schema import NAME_OR_LIST, Section
from layerclaims._words import listing

NAMED_PLACES = ("last", "first", "all", "each")  # Any other name is a column's.
MASK = "mask"  # A masked model's mask token, unless the table has a column of this name.
REPLY = "reply"  # The positions that predict a reply's tokens: the text's last, and all after it.
PROMPT = "prompt"  # The positions before those.
ATTENTION_RULES = ("previous", "duplicate", "induction")  # Where attention may go from each query.
SPAN_PARTS = ("first", "middle", "last", "next")  # Single tokens of a span, as in "subject.last".

# What the public functions take. A sequence within a mapping is the two columns of a span.
PlaceArgument: TypeAlias = str | int | Sequence[str]
PlacesArgument: TypeAlias = str | int | Sequence[str | int] | Mapping[str, PlaceArgument]

PLACES_IN_WORDS = {
    "last": "the last token",
    "first": "the first token",
    "mask": "the mask token",
    "all": "every position",
    "reply": "the positions that predict the reply",
    "prompt": "the positions before the reply",
    "each": "each position in turn",
    "previous": "the previous token",
    "duplicate": "its earlier occurrences",
    "induction": "the tokens after its earlier occurrences",
}


def place_in_words(place: str | int | Collection[str | int]) -> str:
    if isinstance(place, int):
        return f"position {place}"
    if not isinstance(place, str):
        return f"the places given by {listing(f'“{name}”' for name in place)}"
    column, dot, part = place.rpartition(".")
    if dot and part in SPAN_PARTS:
        token = "token after" if part == "next" else f"{part} token of"
        return f"the {token} the word in the column “{column}”"
    return PLACES_IN_WORDS.get(place, f"the word in the column “{place}”")


def _form(value: Any) -> str:
    """Tell pydantic which member of a union to try, so that its error is of that member alone."""
    if isinstance(value, list | tuple):
        return "<list>"
    return "<table>" if isinstance(value, dict | Section) else "<name>"


BY_FORM = Discriminator(_form)


def _check_place(value: Any) -> Any:
    if isinstance(value, str) or type(value) is int:
        return value
    raise ValueError(
        f'{value!r:.60} is not a place. Give a name such as "last", the name of a column, or a '
        "token's position, such as 3 or -2"
    )


def _check_span_column(value: Any) -> Any:
    if isinstance(value, str):
        return value
    raise ValueError(
        f"a list here names the two columns that hold a span of characters, but it has "
        f"{value!r:.60}. Give one position by itself, or mark several tokens with a column of words"
    )


_Place = Annotated[str | int, BeforeValidator(_check_place)]
_SpanColumns = tuple[Annotated[str, BeforeValidator(_check_span_column)], ...]
SinglePlace = Annotated[
    Annotated[_Place, Tag("<name>")] | Annotated[_SpanColumns, Field(min_length=1), Tag("<list>")],
    NAME_OR_LIST,
]
Places = Annotated[
    Annotated[_Place, Tag("<name>")]
    | Annotated[tuple[_Place, ...], Field(min_length=1), Tag("<list>")]
    | Annotated[dict[str, SinglePlace], Field(min_length=1), Tag("<table>")],
    BY_FORM,
]
