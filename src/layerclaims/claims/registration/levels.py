"""The levels of evidence that a verdict can rest on."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BeforeValidator
from pydantic_core import core_schema

from layerclaims.errors import unknown


class Level(StrEnum):
    """Where the numbers behind a verdict came from. The most direct evidence is listed first."""

    EXTRACTION = "extraction"  # a fixture that this project extracted or imported
    ARCHIVED_STATES = "archived states"  # another author's hidden states, which we analyse
    ARCHIVED_RESULTS = "archived results"  # another author's finished numbers
    SIMULATION = "simulation"  # for a claim that is about no model


WITH_STATES = (Level.EXTRACTION, Level.ARCHIVED_STATES)
MODEL_LEVELS = (*WITH_STATES, Level.ARCHIVED_RESULTS)


def _check_model_level(name: object) -> object:
    if name not in MODEL_LEVELS:
        raise ValueError(unknown("level of evidence", str(name), MODEL_LEVELS))
    return name


# The type of a registration's key that takes any level but "simulation".
ModelLevel = Annotated[Level, BeforeValidator(_check_model_level)]


class Levels(frozenset[Level]):
    """The levels that one verdict draws on, which are written as "extraction + archived states"."""

    @classmethod
    def of(cls, parts: Iterable["Levels"]) -> Self:
        """Return the union of several sets of levels."""
        return cls(frozenset[Level]().union(*parts))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read levels as `str` writes them."""
        return cls(Level(name) for name in text.split(" + ") if name)

    def __str__(self) -> str:
        return " + ".join(level for level in Level if level in self)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        """Tell pydantic to store levels as their string, and to accept either form."""

        def validate(value: str | Iterable[Level]) -> Levels:
            return cls.parse(value) if isinstance(value, str) else cls(value)

        return core_schema.no_info_plain_validator_function(
            validate, serialization=core_schema.to_string_ser_schema()
        )
