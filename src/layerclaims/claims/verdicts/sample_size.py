"""Estimate how much more data would decide a cell whose interval straddles a bound.

The estimate assumes that the value stays where it is, and that only its interval shrinks. If the
value is 1 with the interval [-1, 3], that interval must halve before it clears 0. An interval
shrinks with the square root of the data, so this takes four times as much.
"""

import math

from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.conditions import CellNumbers
from layerclaims.stats.origins import Origins, Z

_MAX_FACTOR = 100  # Beyond this, the error in the value itself makes any figure a guess.


def advice(criterion: Criterion, numbers: CellNumbers, origins: Origins) -> str:
    """Say in a clause how much data would decide the cell, or return "" if more would not help."""
    factor = _factor_to_decide(criterion, numbers)
    if factor is None or factor < 1:
        return ""
    if factor > _MAX_FACTOR:
        return "the estimate lies too close to the bound to say how much data would decide it"
    amount = f"{_round_up_to_two_digits(factor):g} times the data"
    samples = {(origin.units, origin.noun) for origin in origins}
    if len(samples) == 1:
        present_size, noun = samples.pop()
        needed_size = math.ceil(_round_up_to_two_digits(present_size * factor))
        amount = f"{needed_size:,} {noun}, in place of {present_size:,},"
    return f"about {amount} would decide it if the estimate held"


def _factor_to_decide(criterion: Criterion, numbers: CellNumbers) -> float | None:
    """Return how many times the data would decide the criterion, if an interval decides it."""
    if not (criterion.interval or criterion.equivalent):
        return None
    value, low, high = numbers.value, numbers.low, numbers.high
    if low is None or high is None:
        return None
    if criterion.absolute and value < 0:
        value, low, high = -value, -high, -low

    def factor_to_clear(bound: float) -> float:
        half_width = high - value if bound > value else value - low
        return _factor_to_shrink(half_width, abs(bound - value), numbers.se)

    broken_bounds = []
    all_bounds = []
    for _, region in criterion.regions():
        all_bounds += [region.low, region.high]
        if value < region.low:
            broken_bounds.append(region.low)
        elif value > region.high:
            broken_bounds.append(region.high)
    if broken_bounds:  # To refute the claim, the interval need only clear one of these.
        return min(map(factor_to_clear, broken_bounds))
    if criterion.absolute:  # An absolute value cannot cross a bound at or below zero.
        all_bounds = [bound for bound in all_bounds if bound > 0]
    return max(map(factor_to_clear, all_bounds), default=None)


def _factor_to_shrink(half_width: float, target: float, standard_error: float | None) -> float:
    """Return how many times the data would shrink one side of an interval to a target length.

    The side has two pieces. The piece that the standard error explains shrinks with the square root
    of the data. The rest allows for rare losses that the sample lacks, and shrinks with the data
    itself. So the factor f solves `normal_piece / sqrt(f) + rest / f = target`.
    """
    if target == 0:
        return math.inf
    if math.isinf(target):
        return 0
    normal_piece = half_width
    if standard_error is not None:
        normal_piece = min(half_width, Z * standard_error)
    rest = half_width - normal_piece
    root_of_factor = (normal_piece + math.sqrt(normal_piece**2 + 4 * target * rest)) / (2 * target)
    return root_of_factor**2


def _round_up_to_two_digits(number: float) -> float:
    """Round a positive number up to two significant digits, so that 1,234 gives 1,300."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return math.ceil(number / unit) * unit
