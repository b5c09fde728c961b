"""NumPy's functions on Estimates, such as `np.mean`, `np.max` and `np.where`.

`operations` lists the functions that keep an interval, grouped by the rule that they follow. Any
other function sees only the values, and that loss is logged.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._conversions import Use
from layerclaims.stats import intervals
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import entries, operations, search
from layerclaims.stats.estimate.calls import NumpyCall
from layerclaims.stats.estimate.fields import EstimateFields, log_use, with_value
from layerclaims.stats.estimate.propagation import derive


def apply_function(
    function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> object:
    """Implement `Estimate.__array_function__`."""
    call = NumpyCall(function, args, options)
    value = call.on_values()
    if operations.is_quantity(value) and options.get("out") is None:
        if function in operations.REARRANGING:
            return entries.rearrange(call, value)
        if args and isinstance(args[0], EstimateFields):
            estimate = args[0]
            if function in operations.ROUNDING:
                return with_value(estimate, value)
            if function is np.clip:
                return _clip(*args, **options)
            if function in operations.EXTREMES and estimate.low is not None:
                return _extreme(estimate, call, value)
            if function in operations.SPREADS and estimate.draws is not None:
                return _spread(estimate, call, value)
        if function in operations.APPLIED_TO_REPLICATES:
            return _apply_to_replicates(call, value)
    if operations.holds_quantity(value):
        for estimate in call.estimates:
            log_use(estimate, Use.AS_ARRAY)
    return value


def _clip(
    estimate: Any, a_min: ArrayLike | None = None, a_max: ArrayLike | None = None, **bounds: Any
) -> object:
    """Clip by `np.maximum` and `np.minimum`. NumPy has two names for each bound."""
    lower_bound = bounds.get("min", a_min)
    upper_bound = bounds.get("max", a_max)
    if lower_bound is not None:
        estimate = np.maximum(estimate, lower_bound)
    if upper_bound is not None:
        estimate = np.minimum(estimate, upper_bound)
    return estimate


def _apply_to_replicates(call: NumpyCall, value: Array) -> EstimateFields:
    """Derive a call's interval from its replicates. An average or a sum of scores keeps limits."""
    is_sum = call.function is np.sum
    is_summary = len(call.estimates) == 1 and (is_sum or call.function in operations.AVERAGES)
    if not is_summary:
        return derive(value, call.estimates, call.on_replicates)

    (estimate,) = call.estimates
    if np.size(estimate.value) == 1 and np.size(value) == 1:
        # The summary of one entry is that entry, which keeps its own interval and p-value.
        return entries.take(estimate, np.zeros(np.shape(value), int)[()])
    limits = estimate.limits
    if limits and is_sum:
        term_count = np.size(estimate.value) // max(np.size(value), 1)
        limits = (term_count * limits[0], term_count * limits[1])
    return derive(value, call.estimates, call.on_replicates, limits)


def _extreme(estimate: EstimateFields, call: NumpyCall, value: Array) -> EstimateFields:
    """Estimate a maximum or a minimum, with an interval that allows for the search."""
    extreme = _apply_to_replicates(call, value)
    if np.isnan(estimate.low).all():
        return extreme
    tries = np.size(estimate.value) // np.size(extreme.value)
    highest = call.function in operations.MAXIMA
    wide = search.widened_for_search(estimate, tries)
    lows, highs = search.ends_for_extreme(estimate, wide, highest=highest)
    if estimate.draws is None:  # The ends need no replicates, so no interval was lost.
        extreme = replace(extreme, defect=estimate.defect, note=estimate.note)
    return replace(extreme, low=call(lows), high=call(highs), interval_steps=wide.interval_steps)


def _spread(estimate: EstimateFields, call: NumpyCall, value: Array) -> EstimateFields:
    """Estimate a spread or a length of the entries, with a lower bound that can reach zero.

    Every resample has a positive spread even if the true entries are all equal. But by the
    triangle inequality, the true spread is at least the observed one less that of the errors.
    """
    spread = _apply_to_replicates(call, value)
    if spread.low is None:
        return spread
    power = operations.SPREADS[call.function]
    errors = estimate.draws - floats(estimate.value)[..., None]
    spreads_of_errors = call.on_replicates(errors) ** (1 / power)
    _, largest_error = intervals.percentiles(spreads_of_errors, estimate.origins)
    lower_bound = np.maximum(value ** (1 / power) - largest_error, 0) ** power
    return replace(spread, low=np.minimum(spread.low, lower_bound))
