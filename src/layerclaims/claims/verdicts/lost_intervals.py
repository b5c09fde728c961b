"""Notice a checked number that lost its confidence interval, as in `np.mean([a, b])`.

A plain number is judged by its value. That is right for a count, and for `estimate.value`, where
the test says that it means the value. It is wrong for a number that a conversion stripped of its
interval. While a test runs, `layerclaims._conversions` logs each such conversion. Where that log
shows which interval belongs to the number, the number gets it back. Otherwise the cell has no
verdict.
"""

import re
from collections.abc import Sequence

import numpy as np

from layerclaims._conversions import Conversion, Use
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.checked_statistic import (
    CheckedStatistic,
    Measured,
    as_estimate,
    read_statistic,
)
from layerclaims.errors import Defect
from layerclaims.stats.estimate import Estimate

_CONVERTED = Defect(
    "the test turned an Estimate into plain numbers, as np.mean([a, b]), float(a) and to_frame() "
    "do, so the checked number may have lost its interval",
    "Keep the interval with Estimate.stack([a, b]).mean() or (a + b) / 2. Where you mean the value "
    "alone, write a.value, or set interval = false",
)
_NUMBER_IN_TEXT = re.compile(r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")
_PICKED = Defect(
    "the checked number was picked by comparing values, as max(a, 0) and sorted do, which ignores "
    "their intervals",
    "Use np.maximum(a, 0), or a NumPy function of Estimate.stack([a, b])",
)


def _distinct(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Drop any repeats of the very same object, and keep the order."""
    return list({id(estimate): estimate for estimate in estimates}.values())


def _with_interval_of_extreme(checked: Estimate, log: Sequence[Conversion]) -> Estimate:
    """Give the result of `max(a, b)` or `min(a, b)` the interval of that maximum or minimum."""
    contenders = []
    for entry in log:
        if entry.use is Use.COMPARED and isinstance(entry.other, Estimate):
            contenders += [entry.estimate, entry.other]
    if not any(contender is checked for contender in contenders):
        return checked
    together = Estimate.stack(_distinct(contenders))
    if checked.value == np.max(together.value):
        return together.max()
    if checked.value == np.min(together.value):
        return together.min()
    raise _PICKED


def _is_mixed_with_stripped(log: Sequence[Conversion]) -> bool:
    """Detect `a - np.mean([b, c])`, whose interval would leave out the error of b and c."""
    is_stripped = False
    for entry in log:
        if entry.use is Use.AS_ARRAY and not entry.estimate.ndim:
            is_stripped = True
        if entry.use is Use.COMBINED_WITH_ARRAY and is_stripped:
            return True
    return False


def _was_read_from_text(measured: Measured, log: Sequence[Conversion]) -> bool:
    """Detect `float(f"{a:.1%}".rstrip("%"))`, whose text was edited before it was read back.

    The sign is a Python float that equals what was printed, and is not the Estimate's own value.
    """
    if type(measured) is not float:
        return False
    for entry in log:
        if entry.use is not Use.FORMATTED or measured == entry.estimate.value:
            continue
        for digits in _NUMBER_IN_TEXT.findall(entry.other.replace(",", "")):
            printed = float(digits)
            if measured == printed or ("%" in entry.other and measured == printed / 100):
                return True
    return False


def _original_estimate(
    measured: Measured, checked: Estimate, log: Sequence[Conversion]
) -> Estimate:
    """Return the Estimate that a plain number was taken from, or the number if there was none.

    `measured` is what the test passed to `claim.check`, and `checked` is the same as an Estimate. A
    Defect is raised if the number may have lost an interval that the log cannot identify.
    """
    for entry in log:
        is_bound = entry.use is Use.COMPARED and not isinstance(entry.other, Estimate)
        if is_bound and measured is entry.other:  # as when max(a, 0) returns the 0
            raise _PICKED
    is_integer = isinstance(measured, int | np.integer)
    # An integer is most likely a count, unless it came straight from an Estimate.
    uses = {Use.AS_INTEGER} if is_integer else {Use.AS_INTEGER, Use.AS_FLOAT, Use.AS_ARRAY}
    converted = _distinct([entry.estimate for entry in log if entry.use in uses])
    if not converted:
        if _was_read_from_text(measured, log):
            raise _CONVERTED
        return checked
    if len(converted) == 1 and np.array_equal(converted[0].value, checked.value):
        return converted[0]
    are_numbers = not any(estimate.ndim for estimate in converted)
    if are_numbers and np.array_equal([estimate.value for estimate in converted], checked.value):
        return Estimate.stack(converted)
    raise _CONVERTED


def read_restoring_interval(
    criterion: Criterion, measured: Measured, log: Sequence[Conversion]
) -> CheckedStatistic:
    """Call `read_statistic`, after restoring any interval that the test's conversions dropped."""
    if not log or not (criterion.prefers_interval or criterion.uses_interval):
        return read_statistic(criterion, measured)
    log = list(log)  # The test's own log is still open, and the calls below would add to it.
    checked = as_estimate(measured)
    try:
        if checked.is_exact:
            checked = _original_estimate(measured, checked, log)
        elif _is_mixed_with_stripped(log):
            raise _CONVERTED
        else:
            checked = _with_interval_of_extreme(checked, log)
    except Defect as defect:
        return CheckedStatistic.undefined(defect)
    return read_statistic(criterion, checked)
