"""The building blocks of the schema."""

from collections.abc import MutableMapping
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from layerclaims.errors import unknown

# Names go into test ids, the record and the terminal, so they are one printable line.
Name = Annotated[str, StringConstraints(pattern=r"^[^|\x00-\x1f\x7f]+$", max_length=200)]
Count = Annotated[int, Field(ge=1)]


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
