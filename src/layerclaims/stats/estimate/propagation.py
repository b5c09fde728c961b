"""Give an interval to a function of Estimates, by applying that function to every replicate.

Replicate i of every Estimate of one sample comes from the same resample. So the replicates of a
difference are the differences of the replicates, and their percentiles are a paired interval.

The replicates are an Estimate's `draws`. Four of its other fields are carried along with them:

- `origins` says what was resampled, which decides how much a small sample widens the interval.
- `defect` is an error that is kept and not raised. It says why a value or an interval is missing.
- `scenarios` holds what the value would be if a *score* behind it, such as an accuracy or an AUC,
  were at chance, were perfect, or had its ties broken at random.
- `rounding` is the size of the error that the model's floating-point arithmetic left in the value.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.errors import LayerclaimsError
from layerclaims.stats import intervals, skew
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate.fields import (
    NO_REPLICATES,
    EstimateFields,
    EstimateT,
    all_origins,
    by_entry,
    has_inference,
    main_defect,
)
from layerclaims.stats.intervals import Limits
from layerclaims.stats.origins import IntervalStep, Origins, combined_origins, fewest_units, too_few
from layerclaims.stats.scenarios import SCENARIO_COUNT, Scenarios

# It takes one array for each input. Those arrays and its result all have an extra last axis, whose
# entries it must treat separately. That axis holds replicates, scenarios or perturbed values.
BatchedFunction = Callable[..., ArrayLike]

# A function is taken to be linear over this share of the way from a value to a replicate.
_LINEAR_STEP = 1e-3


def allows_for_skew(origins: Origins, limits: Limits) -> bool:
    """Say whether an interval is lengthened for skew, as that of a mean or a function of one is.

    A statistic with `limits`, such as an accuracy between 0 and 1, is the exception. Its interval
    allows for a row at each limit that the sample may have missed.
    """
    return limits is None and any(origin.is_mean for origin in origins)


def from_replicates(
    estimate_class: type[EstimateT],
    value: ArrayLike,
    draws: Array,
    origins: Origins,
    limits: Limits,
    linear_draws: Array | None,
) -> EstimateT:
    """Give a value the 95% percentile interval of its replicates, lengthened for skew if need be.

    If too few units were resampled, the ends are NaN and the result's `defect` says so.

    Parameters
    ----------
    estimate_class : The class `Estimate`, which this module cannot import without a cycle.
    value : The statistic of the sample itself.
    draws : The replicates, of the shape (*value.shape, resamples).
    origins : What the replicates resampled.
    limits : The worst and the best that the statistic can be, or None if it is not a score.
    linear_draws : For a function of means, the replicates of its linear approximation. The formula
        for skew holds only for a mean, and that approximation is one. With None, it uses `draws`.
    """
    value = floats(value)
    ends = intervals.percentiles(draws, origins, limits)
    defect = too_few(origins)
    if defect:
        ends = np.full_like(ends, np.nan)
    elif allows_for_skew(origins, limits):
        # Replicates that were built from influences already have Bessel's correction.
        lacks_bessel = not all(origin.analytic for origin in origins)
        draws_of_mean = draws if linear_draws is None else linear_draws
        skewed_ends = skew.ends_from_replicates(
            value, draws_of_mean, fewest_units(origins), bessel=lacks_bessel
        )
        ends = intervals.extended_to(ends, skewed_ends)
    low, high = ends
    if limits:
        # A score that is the best which its ties allow has every replicate on one side of it.
        low = np.minimum(low, value)
        high = np.maximum(high, value)
    se = intervals.standard_error(draws)
    return estimate_class(
        value,
        low,
        high,
        se,
        draws=draws,
        origins=origins,
        defect=defect,
        limits=limits,
        interval_steps=frozenset([IntervalStep.PERCENTILES]),
    )


def derive(
    value: ArrayLike, inputs: Sequence[EstimateT], function: BatchedFunction, limits: Limits = None
) -> EstimateT:
    """Estimate `function` of `inputs`, given its `value` on their values.

    `limits` are those of the result, if it is a score. The result has no interval unless every
    input has replicates, and it never has a p-value.

    This raises a LayerclaimsError if the replicates cannot be paired: if two inputs share data but
    not their resamples, or have different numbers of resamples.
    """
    scenarios = derive_scenarios(inputs, function)
    rounding = _derive_rounding(inputs, function)
    if any(estimate.draws is None for estimate in inputs):
        bare = _without_interval(value, inputs)
        return replace(bare, scenarios=scenarios, rounding=rounding)

    origins = combined_origins(estimate.origins for estimate in inputs)
    if len({estimate.draws.shape[-1] for estimate in inputs}) > 1:
        raise LayerclaimsError(
            "Estimates with different numbers of resamples cannot be combined. "
            "Give them the same number, or combine their `value`s alone."
        )
    input_draws = [np.asarray(estimate.draws) for estimate in inputs]
    draws = np.asarray(function(*input_draws))
    linear_draws = None
    if allows_for_skew(origins, limits):
        linear_draws = _linearised_draws(inputs, function)
    derived = from_replicates(type(inputs[0]), value, draws, origins, limits, linear_draws)

    low, high = derived.low, derived.high
    if rounding is not None:
        low, high = intervals.beyond_rounding(floats([low, high]), derived.value, rounding)
    defect = main_defect(inputs) or derived.defect
    return replace(
        derived, low=low, high=high, defect=defect, scenarios=scenarios, rounding=rounding
    )


def _without_interval(value: ArrayLike, inputs: Sequence[EstimateT]) -> EstimateT:
    """Wrap a value whose inputs lack replicates. If any had an interval, say that it was lost."""
    defect = main_defect(inputs)
    note = ""
    was_lost_earlier = defect is NO_REPLICATES
    if was_lost_earlier or any(has_inference(estimate) for estimate in inputs):
        note = NO_REPLICATES.args[0]  # This is the defect's reason, without its remedy.
        defect = defect or NO_REPLICATES
    return type(inputs[0])(value, note=note, origins=all_origins(inputs), defect=defect)


def derive_scenarios(inputs: Sequence[EstimateFields], function: BatchedFunction) -> Scenarios:
    """Apply a function to each score's scenarios in turn, with all other scores as they are.

    For `a - b` of two accuracies, the result has a key for each. Under the key of `a` is what the
    difference would be if `a` were at chance, perfect or untied, while `b` kept its value. Each
    array has the shape of the function's value, and a last axis of length `SCENARIO_COUNT`.
    """
    scores = dict.fromkeys(score for estimate in inputs for score in estimate.scenarios)
    scenarios = {}
    for score in scores:
        arguments = []
        for estimate in inputs:
            value = floats(estimate.value)[..., None]
            unchanged = np.broadcast_to(value, (*estimate.shape, SCENARIO_COUNT))
            arguments.append(estimate.scenarios.get(score, unchanged))
        with np.errstate(all="ignore"):
            scenarios[score] = np.asarray(function(*arguments))
    return scenarios


def _derive_rounding(inputs: Sequence[EstimateFields], function: BatchedFunction) -> Array | None:
    """Add up how far each input's rounding error can move the result. Return None if none has any.

    The inputs are perturbed one at a time, in several subsets of their entries, and the subset that
    moves the result furthest counts.
    """
    if all(estimate.rounding is None for estimate in inputs):
        return None
    values = [floats(estimate.value)[..., None] for estimate in inputs]
    with np.errstate(all="ignore"):
        unperturbed = np.asarray(function(*values))
        total = np.zeros_like(unperturbed)
        for position, estimate in enumerate(inputs):
            if estimate.rounding is None:
                continue
            errors = by_entry(estimate, "rounding")[..., None] * _separating_subsets(estimate.shape)
            subset_count = errors.shape[-1]
            arguments = [
                np.broadcast_to(value, (*value.shape[:-1], subset_count)) for value in values
            ]
            arguments[position] = values[position] + errors
            shifts = np.abs(np.asarray(function(*arguments)) - unperturbed)
            total = total + np.nan_to_num(shifts, posinf=0).max(axis=-1, keepdims=True)
    return floats(total[..., 0])


def _separating_subsets(shape: tuple[int, ...]) -> Array:
    """Return 0/1 masks of the entries to perturb together, of the shape (*shape, subsets).

    The first subset holds all the entries. But an error that moves all entries alike cancels in a
    difference between two of them. So each further subset holds the entries whose serial number has
    a 1 in one binary digit. Four entries get 1111, 0101 and 0011, which separate any two.
    """
    serial_numbers = np.arange(np.prod(shape, dtype=int)).reshape(*shape, 1)
    digits = np.arange(int(serial_numbers.max(initial=0)).bit_length())
    has_digit = (serial_numbers >> digits) & 1
    return np.concatenate([np.ones_like(serial_numbers), has_digit], axis=-1)


def _linearised_draws(inputs: Sequence[EstimateFields], function: BatchedFunction) -> Array:
    """Return the replicates of a function's linear approximation, up to a constant."""
    nearby_draws = []
    for estimate in inputs:
        value = floats(estimate.value)[..., None]
        nearby_draws.append(value + _LINEAR_STEP * (estimate.draws - value))
    with np.errstate(all="ignore"):
        return floats(np.asarray(function(*nearby_draws)) / _LINEAR_STEP)
