"""The building blocks of the schema."""

from collections.abc import Mapping, MutableMapping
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

from layerclaims.errors import LayerclaimsError, unknown

# Names go into test ids, the record and the terminal, so they are one printable line.
Name = Annotated[str, StringConstraints(pattern=r"^[^|\x00-\x1f\x7f]+$", max_length=200)]
Count = Annotated[int, Field(ge=1)]
SetName = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]
ColumnName = str | Count  # a name, or a position counted from 1
# Chooses between the members of a union that are tagged "<name>" and "<list>".
NAME_OR_LIST = Discriminator(
    lambda value: "<list>" if isinstance(value, list | tuple) else "<name>"
)


def is_stored(info: ValidationInfo) -> bool:
    """Whether a lock's copy is being read, which must open whatever has been refused since."""
    return bool(info.context and info.context.get("stored"))


def table(value: Any) -> MutableMapping[str, Any]:
    """A table of content that is not yet validated; an empty one for anything else."""
    return value if isinstance(value, MutableMapping) else {}


def tables(value: Any) -> list[MutableMapping[str, Any]]:
    return [table(each) for each in table(value).values()]


class Section(BaseModel):
    """A TOML table that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict | cls):
            raise ValueError(
                f"write a table, {{ key = value }}, with the keys {', '.join(cls.model_fields)}"
            )
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return data


SectionT = TypeVar("SectionT", bound=BaseModel)


def from_arguments(section: type[SectionT], arguments: Mapping[str, object]) -> SectionT:
    """Build a section from a function's arguments, and refuse a bad one by its name."""
    try:
        return section.model_validate(dict(arguments))
    except ValidationError as error:
        problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        cause += f", not {problem['input']!r:.80}"
    # A step such as "<list>" is the tag of a union's member, which the user never wrote.
    path = [str(step) for step in problem["loc"] if not str(step).startswith("<")]
    if not path:
        raise LayerclaimsError(f"{cause[0].upper()}{cause[1:]}.")
    raise LayerclaimsError(f"{'.'.join(path)}: {cause}.")
