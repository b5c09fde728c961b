"""The choices that go into an exponent."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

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


@dataclass(frozen=True)
class Choices:
    """One way to get an exponent. The defaults are the registered way."""

    measure: str = Measure.EUCL
    estimator: str = Estimator.OLS
    outliers: bool | None = None  # whether to apply the rule; by default, as registered
    without_carrier: int | None = None  # counted from 1
    without_values: Sequence[float] = ()
    normalised: bool = False  # divide V by the centroid's norm

    def __post_init__(self) -> None:
        one_of(Measure, self.measure, "measure")
        one_of(Estimator, self.estimator, "estimator")
        object.__setattr__(self, "without_values", tuple(self.without_values))
