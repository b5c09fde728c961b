"""Record what an estimate's replicates resampled, and set the level of its interval.

What was resampled decides which other estimates it can be combined with, and how much its interval
must be widened for a small sample. A *unit* is what was sampled independently: a row, or a group of
rows.
"""

import itertools
import math
import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from scipy import special

from layerclaims.errors import Defect, LayerclaimsError

# The quantiles at the ends of a 95% interval, and the normal distribution's upper one, 1.96.
# An Estimate does not record its level, so all code that widens or combines intervals assumes this
# one. `FEWEST_UNITS`, the 0.95 in `resampling.simultaneous` and the "95%" in reports assume it too,
# but are not computed from it.
TAILS = (0.025, 0.975)
Z = float(special.ndtri(TAILS[1]))
# The fewest units that get an interval. Even the whole range of five holds their median only
# 15 times in 16 (Thompson 1936).
FEWEST_UNITS = 6
# The `special` method of `means.CountedMeans`. A report puts this phrase in the middle of a
# sentence, so it closes its own comma.
BOUNDED_MEAN_METHOD = "Gaffke's (2005) bound for a mean of bounded values, in a Beta approximation,"


class IntervalStep(Enum):
    """Something that made or changed an interval, and that its origins do not record.

    The steps decide no number. They let `interval_methods` describe the interval truly.
    """

    PERCENTILES = auto()  # It was taken from the percentiles of replicates.
    DIFFERENCE = auto()  # It combines two intervals, whose correlation comes from replicates.
    POSITION = auto()  # It covers the positions of the replicates' peaks or troughs.
    WHOLE_GRID = auto()  # A bootstrap widened it to hold for all the cells of a grid.
    BONFERRONI = auto()  # Bonferroni's rule widened it for a search.


class SampleOrigin(NamedTuple):
    """One sample, and how it was resampled. Fixtures store these fields in this order.

    Attributes
    ----------
    path : The name of the data, such as (study, set). A longer path names a part of a shorter one.
    scheme : A key that is equal for two estimates only if they met the same resamples.
    units : The number of units that were sampled.
    noun : What the units are, such as "pairs".
    effective : The number of units of equal size that would give as much information.
    widened : Whether the interval is widened for a small number of units.
    lacking : Why there are no replicates, if the reason is missing evidence.
    analytic : Whether the interval comes from a formula, and not from the replicates.
    special : A description of the interval's method, if it is none of the usual ones.
    is_mean : Whether the statistic is a mean, whose interval allows for skew.
    """

    path: tuple[str, ...]
    scheme: str
    units: int
    noun: str
    effective: float
    widened: bool = True
    lacking: str = ""
    analytic: bool = False
    special: str = ""
    is_mean: bool = False

    @property
    def resampling(self) -> tuple[int, int] | None:
        """The number of resamples and their seed, with which a `Sample` ends its `scheme`."""
        numbers = re.search(r" (\d+) (\d+)$", self.scheme)
        return (int(numbers[1]), int(numbers[2])) if numbers else None

    def overlaps(self, other: "SampleOrigin") -> bool:
        """Say whether two samples share data, which they do if one path starts with the other."""
        depth = min(len(self.path), len(other.path))
        return self.path[:depth] == other.path[:depth]

    def __str__(self) -> str:
        return f"{self.units:,} {self.noun} of {', '.join(self.path) or 'unnamed data'}"


Origins = frozenset[SampleOrigin]


def combined_origins(origins: Iterable[Origins]) -> Origins:
    """Return the origins of a combination of estimates.

    Any two must come from the same resamples, or from separate data. Otherwise their replicates
    would look independent when they are not, so this raises an error.
    """
    union = frozenset[SampleOrigin]().union(*origins)
    for first, second in itertools.combinations(sorted(union), 2):
        if first.overlaps(second) and first.scheme != second.scheme:
            raise LayerclaimsError(
                f"An estimate from {first} cannot be combined with one from {second}: they share "
                "data but not their resamples, so the interval would be wrong. Compute both with "
                "the same kind of statistic on the same rows, or combine their `value`s alone."
            )
    return union


def fewest_units(origins: Origins) -> float:
    """Return the effective number of units of the smallest sample."""
    return min(origin.effective for origin in origins)


def too_few(origins: Iterable[SampleOrigin]) -> Defect | None:
    """Return a defect if any sample has too few units for an interval, or else None."""
    smallest = min(origins, key=lambda origin: origin.effective, default=None)
    if smallest is None or smallest.effective >= FEWEST_UNITS:
        return None
    reason = f"there are {smallest.units:,} {smallest.noun}"
    if smallest.effective < smallest.units:
        rounded_down = math.floor(10 * smallest.effective) / 10
        reason += f", so unequal that they count as {rounded_down}"
    remedy = f"Add {smallest.noun}"
    if smallest.noun == "groups":
        remedy += ". Groups that share a text count as one"
    return Defect(f"{reason}, and an interval needs {FEWEST_UNITS}", remedy)


def reach(origins: Origins, level: float = TAILS[1]) -> float:
    """Return how many bootstrap standard errors an interval spans, up to the quantile `level`.

    For a 95% interval from many units that is 1.96. With few units it is more, by Bessel's
    correction and Student's t (Hesterberg 2015).
    """
    sizes = [origin.effective for origin in origins if origin.widened]
    smallest_size = min(sizes, default=math.inf)
    units = max(smallest_size, 2)  # Student's t needs at least one degree of freedom.
    if math.isinf(units):
        return float(special.ndtri(level))
    return math.sqrt(units / (units - 1)) * float(special.stdtrit(units - 1, level))


def bonferroni_factor(origins: Origins, tries: int) -> float:
    """Return how many times further an interval must reach to hold for the best of `tries`."""
    return reach(origins, 1 - TAILS[0] / tries) / reach(origins)


def percentile_levels(origins: Origins) -> tuple[float, float]:
    """Return the quantiles of the expanded percentile interval (Hesterberg 2015, section 5.3)."""
    if not any(origin.widened for origin in origins):
        return TAILS
    lower = float(special.ndtr(-reach(origins)))
    return lower, 1 - lower
