"""What an estimate's replicates resampled, which decides what it can be combined with."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from scipy import special

from layerclaims.errors import Defect, LayerclaimsError

TAILS = (0.025, 0.975)
Z = float(special.ndtri(TAILS[1]))
# With five units even their whole range holds the median only 15 times in 16 (Thompson 1936).
FEWEST = 6


class Origin(NamedTuple):
    """One sample, and how it was resampled."""

    path: tuple[str, ...]  # names the data; a longer path is a part of the shorter one
    scheme: str  # equal for two estimates only if they met the same resamples
    units: int  # how many were sampled
    noun: str  # what they are, such as "pairs"
    effective: float  # the number of units of one size that would say as much
    widened: bool = True  # whether an interval allows for that number
    lacking: str = ""  # why there are no replicates, if missing evidence is the reason
    analytic: bool = False  # whether the interval is from a formula, and not from the replicates
    special: str = ""  # how the interval was made, if in neither of the usual ways
    is_mean: bool = False  # whether the statistic is a mean, whose interval allows for skew

    @property
    def method(self) -> str:
        """How the interval was made, for a paper's methods."""
        usual = "the expanded percentile bootstrap (Hesterberg 2015)"
        if self.is_mean and self.analytic:
            usual = (
                "Student's t with the jackknife variance, lengthened by Hall's (1992) terms for "
                "the least favourable skewness that the sample allows,"
            )
        elif self.is_mean:
            usual += (
                ", extended to Student's t with Hall's (1992) terms for the least favourable "
                "skewness that the sample allows,"
            )
        elif self.analytic:
            usual = (
                "Student's t, with the jackknife variance of the influence function (MacKinnon and "
                "White 1985), Satterthwaite's (1946) degrees of freedom and Hall's (1988) term for "
                "skew, which lengthens one side,"
            )
        elif not self.widened:
            usual = "the percentile bootstrap (Efron 1979)"
        return self.special or usual

    def overlaps(self, other: "Origin") -> bool:
        return all(a == b for a, b in zip(self.path, other.path, strict=False))

    def __str__(self) -> str:
        return f"{self.units:,} {self.noun} of {', '.join(self.path) or 'unnamed data'}"


Origins = frozenset[Origin]


def joined(origins: Iterable[Origins]) -> Origins:
    """The origins of a combination, which must be of the same resamples or of separate data."""
    found = frozenset[Origin]().union(*origins)
    for first, second in itertools.combinations(sorted(found), 2):
        if first.overlaps(second) and first.scheme != second.scheme:
            raise LayerclaimsError(
                f"An estimate from {first} cannot be combined with one from {second}: they share "
                "data but not their resamples, so the interval would be wrong. Compute both with "
                "the same kind of statistic on the same rows, or combine their `value`s alone."
            )
    return found


def too_few(origins: Iterable[Origin]) -> Defect | None:
    fewest = min(origins, key=lambda each: each.effective, default=None)
    if not fewest or fewest.effective >= FEWEST:
        return None
    counted = f"there are {fewest.units:,} {fewest.noun}"
    if fewest.effective < fewest.units:
        counted += f", so unequal that they count as {math.floor(10 * fewest.effective) / 10}"
    linked = ". Groups that share a text count as one" if fewest.noun == "groups" else ""
    return Defect(f"{counted}, and an interval needs {FEWEST}", f"Add {fewest.noun}{linked}")


def reach(origins: Origins, level: float = TAILS[1]) -> float:
    """How many bootstrap standard errors a 95% interval spans on each side.

    With few units that is more than 1.96, by Bessel's correction and Student's t.
    """
    units = max(min((each.effective for each in origins if each.widened), default=math.inf), 2)
    if math.isinf(units):
        return float(special.ndtri(level))
    return math.sqrt(units / (units - 1)) * float(special.stdtrit(units - 1, level))


def widening(origins: Origins, tries: int) -> float:
    """How much further an interval must reach as the best of several, by Bonferroni's rule."""
    return reach(origins, 1 - TAILS[0] / tries) / reach(origins)


def tails(origins: Origins) -> tuple[float, float]:
    """The quantiles of the expanded percentile interval (Hesterberg 2015, section 5.3)."""
    if not any(each.widened for each in origins):
        return TAILS
    lower = float(special.ndtr(-reach(origins)))
    return lower, 1 - lower
