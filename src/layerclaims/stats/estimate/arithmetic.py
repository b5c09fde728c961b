"""NumPy's ufuncs on Estimates, which is also how operators such as `-` and `>` arrive.

A result normally gets its interval from the replicates. There are three exceptions: a function of
one Estimate maps that Estimate's interval, a ratio needs a denominator that is clearly not zero,
and a difference of two intervals from formulas combines their ends.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._conversions import Use
from layerclaims.errors import Defect
from layerclaims.stats import intervals, labels
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import operations
from layerclaims.stats.estimate.calls import NumpyCall
from layerclaims.stats.estimate.fields import (
    EstimateFields,
    axes_of,
    by_entry,
    log_use,
    with_value,
)
from layerclaims.stats.estimate.propagation import derive
from layerclaims.stats.intervals import Limits
from layerclaims.stats.origins import IntervalStep, Origins

_UNBOUNDED_RATIO = Defect(
    "the interval of a ratio's denominator holds zero, so the ratio's own has no ends",
    "Test a difference instead, or add data",
)


def apply_ufunc(
    ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Mapping[str, Any]
) -> object:
    """Implement `Estimate.__array_ufunc__`. A result that is not of floats stays plain."""
    options = dict(options)
    # `a += b` asks for the result in `a`. An Estimate never changes, so that only rebinds `a`.
    if any(isinstance(target, EstimateFields) for target in options.get("out", ())):
        del options["out"]
    if method == "__call__" and not ufunc.signature and not options:
        return _apply_elementwise(ufunc, operands)

    # This is a call such as `np.add.reduce(e)` or `e @ matrix`, which can move or remove axes.
    call = NumpyCall(getattr(ufunc, method), operands, options)
    value = call.on_values()
    if "out" not in options and operations.is_quantity(value):
        return derive(value, call.estimates, call.on_replicates)
    if operations.holds_quantity(value):
        for estimate in call.estimates:
            log_use(estimate, Use.AS_ARRAY)
    return value


def _apply_elementwise(ufunc: np.ufunc, operands: Sequence[Any]) -> object:
    """Apply a ufunc entry by entry, and give the result the kind of interval that suits it."""
    call = NumpyCall(ufunc, operands, {})
    inputs = call.estimates
    value = call.on_values()
    _log_operation(ufunc, inputs[0], operands)
    if not operations.is_quantity(value):
        return value
    if ufunc in operations.ROUNDING:
        return with_value(inputs[0], value)

    batched_call = NumpyCall(ufunc, [_with_last_axis(operand) for operand in operands], {})
    limits = operations.limits(ufunc, [_limits_of(operand) for operand in operands])
    derived = derive(value, inputs, batched_call, limits)
    input_axes = [axes_of(estimate) for estimate in inputs if estimate.shape == derived.shape]
    derived = replace(derived, axes=labels.shared_axes(input_axes))

    if ufunc is np.divide and isinstance(operands[1], EstimateFields):
        return _without_unbounded_intervals(derived, divisor=operands[1])
    if len(inputs) == 1:
        return _with_mapped_interval(derived, ufunc, call)
    if ufunc is np.subtract and derived.low is not None and _has_formula(derived.origins):
        return _with_interval_of_difference(derived, *inputs)
    return derived


def _with_last_axis(operand: EstimateFields | ArrayLike) -> EstimateFields | Array:
    """Give a constant an extra last axis, so that it broadcasts against the replicates."""
    if isinstance(operand, EstimateFields):
        return operand
    return floats(operand)[..., None]


def _limits_of(operand: Any) -> Limits:
    """Return an operand's range. That of a single constant is just that number."""
    if isinstance(operand, EstimateFields):
        return operand.limits
    if np.ndim(operand):
        return None
    return float(operand), float(operand)


def _log_operation(ufunc: np.ufunc, estimate: EstimateFields, operands: Sequence[Any]) -> None:
    """Log a comparison of two numbers, or arithmetic with a number that NumPy computed."""
    for other in operands:
        if other is estimate:
            continue
        if ufunc in operations.COMPARISONS:
            if not estimate.ndim and not np.ndim(other):
                log_use(estimate, Use.COMPARED, other)
        elif operations.is_quantity(other):
            log_use(estimate, Use.COMBINED_WITH_ARRAY)


def _with_mapped_interval(
    derived: EstimateFields, ufunc: np.ufunc, call: NumpyCall
) -> EstimateFields:
    """Give a function of one estimate the image of that estimate's interval.

    This needs no replicates, and it keeps whatever care went into the original interval.
    """
    (source,) = call.estimates

    def evaluate(points: ArrayLike) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            return floats(call(floats(points)))

    mapped = replace(derived, note=source.note, origins=source.origins, defect=source.defect)
    if source.low is not None and source.high is not None:
        ends = by_entry(source, "low"), by_entry(source, "high")
        low, high = operations.image(ufunc, evaluate, *ends)
        mapped = replace(mapped, low=low, high=high, interval_steps=source.interval_steps)
    if source.se is not None and ufunc in operations.LINEAR:
        mapped = replace(mapped, se=np.abs(evaluate(source.se) - evaluate(0)))
    if ufunc in operations.SCALING:
        # The test is of zero, which scaling leaves in place. Scaling by 0 leaves nothing to test.
        pvalue = source.pvalue
        if pvalue is not None:
            pvalue = np.where(evaluate(1) == 0, np.nan, pvalue)[()]
        mapped = replace(mapped, pvalue=pvalue, smallest_pvalue=source.smallest_pvalue)
    # If nothing could be carried over, `derived` has the defect that says what was lost.
    return derived if mapped.is_exact else mapped


def _without_unbounded_intervals(
    quotient: EstimateFields, divisor: EstimateFields
) -> EstimateFields:
    """Remove the interval where the divisor may be zero, as no finite one covers (Fieller 1954)."""
    if quotient.low is None or divisor.low is None:
        return quotient
    may_be_zero = (divisor.low <= 0) & (divisor.high >= 0)
    if not np.any(may_be_zero):
        return quotient
    return replace(
        quotient,
        low=np.where(may_be_zero, np.nan, quotient.low)[()],
        high=np.where(may_be_zero, np.nan, quotient.high)[()],
        defect=quotient.defect or _UNBOUNDED_RATIO,
    )


def _has_formula(origins: Origins) -> bool:
    """Say whether an interval came from a formula that the replicates cannot reproduce."""
    return any(origin.analytic and not origin.is_mean for origin in origins)


def _with_interval_of_difference(
    difference: EstimateFields, first: EstimateFields, second: EstimateFields
) -> EstimateFields:
    """Compute a difference's interval from the ends of its terms' intervals.

    The replicates serve only to measure how the two terms are correlated.
    """
    low, high = intervals.of_difference(
        floats([first.value, first.low, first.high]),
        floats([second.value, second.low, second.high]),
        intervals.correlation_of_replicates(first.draws, second.draws),
    )
    steps = frozenset([IntervalStep.DIFFERENCE])
    return replace(difference, low=low, high=high, interval_steps=steps)
