"""The base class and field types of every TOML table, and the wording of a validation error.

The same pydantic models validate a registration and the arguments of a public function. This is
the only module that turns pydantic's description of a bad value into a message for the user.
"""

import re
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from layerclaims.errors import LayerclaimsError, unknown

# Names go into test ids, the record and the terminal, so they are one printable line.
Name = Annotated[str, StringConstraints(pattern=r"^[^|\x00-\x1f\x7f]+$", max_length=200)]
Count = Annotated[int, Field(ge=1)]
SetName = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]
ColumnName = str | Count  # a name, or a position counted from 1


def _name_or_list(value: object) -> str:
    return "<list>" if isinstance(value, list | tuple) else "<name>"


# This chooses between the members of a union that are tagged "<name>" and "<list>", so that an
# error describes only the member that the user meant.
NAME_OR_LIST = Discriminator(_name_or_list)


def is_stored(info: ValidationInfo) -> bool:
    """Tell a validator whether it is reading the copy of a registration that a lock holds.

    A lock must still open after a later release has begun to refuse something in it, so a
    validator that enforces a newer rule skips stored copies.
    """
    return bool(info.context and info.context.get("stored"))


def table_or_empty(value: object) -> MutableMapping[str, Any]:
    """Return a value that is not yet validated if it is a table, and an empty table if not.

    This lets code look into raw TOML content, and leave any complaint to the validation.
    """
    return value if isinstance(value, MutableMapping) else {}


class Section(BaseModel):
    """A TOML table that cannot be changed once it is read, and that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, cls):
            return data
        if not isinstance(data, dict):
            keys = ", ".join(cls.model_fields)
            raise ValueError(f"write a table, {{ key = value }}, with the keys {keys}")
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return data


def location_of(problem: ErrorDetails, content: Mapping[str, object]) -> list[str]:
    """List the keys and list positions that lead to a bad value in `content`.

    pydantic's own location has further steps that the user never wrote, such as the member of a
    union that it tried. Those are left out.
    """
    location = []
    value: object = content
    for step in problem["loc"]:
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and step in value:
            location.append(str(step))
            value = value[step]
    if problem["type"] == "missing":
        location.append(str(problem["loc"][-1]))
    return location


def _cause_of(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":  # One of our validators wrote this message.
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return "this key is required. Add it"
    requirement = re.sub(r"^\w+ should ", "must ", problem["msg"])
    requirement = requirement.replace("a valid tuple", "a list").replace(" after validation", "")
    if problem["type"] in ("too_short", "too_long") or isinstance(problem["input"], dict):
        return requirement  # The first two give the length, and a table is too long to quote.
    return f"{requirement}, not {problem['input']!r:.80}"


def describe_problem(problem: ErrorDetails, location: Sequence[str]) -> str:
    """Word one of pydantic's problems, as in "analysis.seed: must be a valid integer, not 'a'."."""
    if location:
        return f"{'.'.join(location)}: {_cause_of(problem)}."
    return f"{_cause_of(problem)}."


ModelT = TypeVar("ModelT", bound=BaseModel)


def from_arguments(
    section: type[ModelT], arguments: Mapping[str, object], *, column_keys: Collection[str] = ()
) -> ModelT:
    """Build a section from a function's arguments, or raise an error that names the first bad one.

    `column_keys` are the arguments that each name one column of a table. Users often pass the
    column's values or several names instead, so that mistake has a message of its own.
    """
    try:
        return section.model_validate(dict(arguments))
    except ValidationError as error:
        problem = error.errors()[0]
    location = location_of(problem, arguments)
    if problem["type"] == "string_type" and location and location[0] in column_keys:
        raise LayerclaimsError(
            f"`{location[0]}` must be the name of one column, but got {problem['input']!r:.80}."
        )
    message = describe_problem(problem, location)
    starts_with_argument = re.split(r"\W", message)[0] in section.model_fields
    if not location and not starts_with_argument:
        message = message[0].upper() + message[1:]
    raise LayerclaimsError(message)
