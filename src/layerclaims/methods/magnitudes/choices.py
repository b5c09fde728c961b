"""The analysis choices on which an exponent α depends."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from layerclaims.errors import one_of


class SpreadMeasure(StrEnum):
    """The ways to measure the spread V. `magnitudes.dispersion` defines them."""

    EUCL = "eucl"
    RESIDUAL = "residual"
    PROJ = "proj"
    ON = "on"
    OFF = "off"


class Estimator(StrEnum):
    """The ways to fit the line of log V on log n."""

    OLS = "ols"
    THEIL_SEN = "theil-sen"


# The measures that are distances. The other two are variances, whose exponents are twice as large.
DISTANCES = (SpreadMeasure.EUCL, SpreadMeasure.RESIDUAL, SpreadMeasure.PROJ)


@dataclass(frozen=True)
class ExponentChoices:
    """One way to get an exponent. The defaults are the registered way.

    Attributes
    ----------
    measure : The name of a `SpreadMeasure`.
    estimator : The name of an `Estimator`.
    outliers : Whether to apply the registration's outlier rule. None applies it to the measures
        that the rule lists.
    without_carrier : A template to leave out, counted from 1.
    without_values : Magnitudes to leave out.
    normalised : Whether to divide V by the norm of the value's centroid.
    """

    measure: str = SpreadMeasure.EUCL
    estimator: str = Estimator.OLS
    outliers: bool | None = None
    without_carrier: int | None = None
    without_values: Sequence[float] = ()
    normalised: bool = False

    def __post_init__(self) -> None:
        one_of(SpreadMeasure, self.measure, "measure")
        one_of(Estimator, self.estimator, "estimator")
        # Results are memoised by their choices, so every field must be hashable.
        object.__setattr__(self, "without_values", tuple(self.without_values))
