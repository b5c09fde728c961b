"""The levels of evidence that a verdict can rest on."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BeforeValidator
from pydantic_core import core_schema

from layerclaims.errors import unknown


class Level(StrEnum):
    """Best first."""

    EXTRACTION = "extraction"
    ARCHIVED_STATES = "archived states"
    ARCHIVED_RESULTS = "archived results"
    SIMULATION = "simulation"  # of a claim about no model


WITH_STATES = (Level.EXTRACTION, Level.ARCHIVED_STATES)
MODEL_LEVELS = (*WITH_STATES, Level.ARCHIVED_RESULTS)


def _of_a_model(name: Any) -> Any:
    if name not in MODEL_LEVELS:
        raise ValueError(unknown("level of evidence", str(name), MODEL_LEVELS))
    return name


ModelLevel = Annotated[Level, BeforeValidator(_of_a_model)]


class Levels(frozenset[Level]):
    """The levels that one verdict draws on. Files and pages spell them "a + b"."""

    @classmethod
    def of(cls, parts: Iterable["Levels"]) -> Self:
        return cls(level for part in parts for level in part)

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(Level(name) for name in text.split(" + ") if name)

    def __str__(self) -> str:
        return " + ".join(level for level in Level if level in self)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda given: cls.parse(given) if isinstance(given, str) else cls(given),
            serialization=core_schema.to_string_ser_schema(),
        )
