"""What an estimate's replicates resampled, which decides what it can be combined with."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from scipy import special

from layerclaims.errors import LayerclaimsError

TAILS = (0.025, 0.975)
Z = float(special.ndtri(TAILS[1]))
FEWEST = 15  # units, below which a bootstrap interval covers too seldom


class Origin(NamedTuple):
    """One sample, and how it was resampled."""

    path: tuple[str, ...]  # names the data; a longer path is a part of the shorter one
    scheme: str  # equal for two estimates only if they met the same resamples
    units: int  # how many were sampled
    noun: str  # what they are, such as "pairs"
    effective: float  # the number of units of one size that would say as much
    widened: bool = True  # whether an interval allows for that number
    lacking: str = ""  # why there are no replicates, if missing evidence is the reason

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


def reach(origins: Origins, level: float = TAILS[1]) -> float:
    """How many bootstrap standard errors a 95% interval spans on each side.

    With few units that is more than 1.96, by Bessel's correction and Student's t.
    """
    units = max(min((each.effective for each in origins if each.widened), default=math.inf), 2)
    if math.isinf(units):
        return float(special.ndtri(level))
    return math.sqrt(units / (units - 1)) * float(special.stdtrit(units - 1, level))


def tails(origins: Origins) -> tuple[float, float]:
    """The quantiles of the expanded percentile interval (Hesterberg 2015, section 5.3)."""
    if not any(each.widened for each in origins):
        return TAILS
    lower = float(special.ndtr(-reach(origins)))
    return lower, 1 - lower
