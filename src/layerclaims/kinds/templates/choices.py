"""The choices that go into an exponent."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self, TypedDict

from layerclaims.errors import one_of


class Measure(StrEnum):
    """The ways to measure V. The last two are variances, on and off the magnitude axis."""

    EUCL = "eucl"
    RESIDUAL = "residual"
    PROJ = "proj"
    ON = "on"
    OFF = "off"


class Estimator(StrEnum):
    OLS = "ols"
    THEIL_SEN = "theil-sen"


DISTANCES = (Measure.EUCL, Measure.RESIDUAL, Measure.PROJ)


class Keywords(TypedDict, total=False):
    """The choices as the keywords of a statistic."""

    measure: str
    estimator: str
    outliers: bool | None
    without_carrier: int | None
    without_values: Sequence[float]
    normalised: bool


@dataclass(frozen=True)
class Choices:
    """One way to get an exponent. The defaults are the registered way."""

    measure: Measure = Measure.EUCL
    estimator: Estimator = Estimator.OLS
    outliers: bool | None = None  # whether to apply the rule; by default, as registered
    without_carrier: int | None = None  # counted from 1
    without_values: tuple[float, ...] = ()
    normalised: bool = False  # divide V by the centroid's norm

    @classmethod
    def named(
        cls,
        measure: str = "eucl",
        estimator: str = "ols",
        outliers: bool | None = None,
        without_carrier: int | None = None,
        without_values: Sequence[float] = (),
        normalised: bool = False,
    ) -> Self:
        """The choices as a user writes them."""
        return cls(
            one_of(Measure, measure, "measure"),
            one_of(Estimator, estimator, "estimator"),
            outliers,
            without_carrier,
            tuple(without_values),
            normalised,
        )
