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
    """The ways to fit the line of log V on log n.

    A new member needs a branch in `exponents.exponents` and in `controls._permuted_exponents`,
    which both take anything but OLS to be Theil-Sen. `exponents.mean_under_choices` gives an
    interval to OLS alone. `controls.specification_curve` tries every member, so a new one changes
    the claims about that curve. In `replications.cacioli`, `archive` must then answer for it or
    refuse it, `control_figures` must name it, and `calibration` should measure any new interval.
    """

    OLS = "ols"
    THEIL_SEN = "theil-sen"


# The measures that are distances. The other two are variances, whose exponents are twice as large.
DISTANCES = (SpreadMeasure.EUCL, SpreadMeasure.RESIDUAL, SpreadMeasure.PROJ)


@dataclass(frozen=True)
class ExponentChoices:
    """The choices that one fit of the exponent makes. The defaults are the registered analysis.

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
