"""How much more data would decide an inconclusive cell."""

import math

from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.conditions import Measurement
from layerclaims.stats.origins import Origins, Z

MOST = 100  # times the data, past which the estimate's own error makes any figure a guess


def growth(criterion: Criterion, found: Measurement) -> float | None:
    """How many times the data would decide a straddling interval, if the estimate held.

    What the standard error gives of an interval's reach shrinks with the square root of the data.
    The rest, which allows for losses that the sample lacks, shrinks with the data itself.
    """
    if not (criterion.interval or criterion.equivalent) or found.low is None or found.high is None:
        return None
    value, low, high = found.value, found.low, found.high
    if criterion.absolute and value < 0:
        value, low, high = -value, -high, -low

    def to_clear(bound: float) -> float:
        reach = high - value if bound > value else value - low
        gap, error = abs(bound - value), reach if found.se is None else min(reach, Z * found.se)
        if not 0 < gap < math.inf:
            return 0 if gap else math.inf
        return ((error + math.sqrt(error**2 + 4 * gap * (reach - error))) / (2 * gap)) ** 2

    regions = [region for _, region in criterion.regions()]
    missed = [min(max(value, r.low), r.high) for r in regions if not r.low <= value <= r.high]
    if missed:  # leaving any one region decides against the claim
        return min(map(to_clear, missed))
    bounds = [b for r in regions for b in (r.low, r.high) if b > 0 or not criterion.absolute]
    return max(map(to_clear, bounds), default=None)


def _two_digits(number: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return math.ceil(number / unit) * unit


def advice(criterion: Criterion, found: Measurement, origins: Origins) -> str:
    times = growth(criterion, found)
    if times is None or times < 1:
        return ""
    if times > MOST:
        return "the estimate lies too close to the bound to say how much data would decide it"
    wanted = f"{_two_digits(times):g} times the data"
    if len(sizes := {(each.units, each.noun) for each in origins}) == 1:
        ((units, noun),) = sizes
        wanted = f"{math.ceil(_two_digits(units * times)):,} {noun}, in place of {units:,},"
    return f"about {wanted} would decide it if the estimate held"
