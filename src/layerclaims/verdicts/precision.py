"""What a reader is told of an interval: its bias, its limits, and what more data would do."""

import math

from layerclaims.registration.criteria import Criterion
from layerclaims.stats.origins import FEWEST, Origins
from layerclaims.verdicts.conditions import Measurement

MOST = 100  # times the data, past which the estimate's own error makes any figure a guess


def growth(criterion: Criterion, found: Measurement) -> float | None:
    """How many times the data would decide a straddling interval, if the estimate held.

    An interval's reach on each side shrinks with the square root of the data.
    """
    if not (criterion.interval or criterion.equivalent) or found.low is None or found.high is None:
        return None
    value, low, high = found.value, found.low, found.high
    if not low <= value <= high:  # undefined, or a biased estimate that more data would move
        return None
    if criterion.absolute and value < 0:
        value, low, high = -value, -high, -low

    def to_clear(bound: float) -> float:
        reach = high - value if bound > value else value - low
        return (reach / (bound - value)) ** 2 if bound != value else math.inf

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


def caution(criterion: Criterion, found: Measurement, origins: Origins) -> str:
    """A warning for a verdict that rests on an interval of very few units, or of no width."""
    fewest = min(origins, key=lambda each: each.effective, default=None)
    if not (criterion.uses_interval and fewest):
        return ""
    if fewest.effective < FEWEST:
        units = f"{fewest.effective:.0f} {fewest.noun}"
        return f"the interval rests on only about {units}, so it may be too narrow"
    if found.low is not None and found.low == found.high and criterion.extreme is None:
        return f"every resample gave this value, though other {fewest.noun} might not"
    return ""


def bias(found: Measurement) -> str:
    """Why a value lies outside its own interval, if it does by more than rounding."""
    if found.low is None or found.high is None:
        return ""
    rounding = 1e-9 * max(abs(found.value), 1)
    if found.value < found.low - rounding or found.value > found.high + rounding:
        side = "understates" if found.value < found.low else "overstates"
        return f"a sample {side} this statistic, and the interval is of its true value"
    return ""
