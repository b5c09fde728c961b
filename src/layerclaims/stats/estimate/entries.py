"""Index, join and rearrange the entries of Estimates. Each keeps its interval and its p-value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.stats import labels
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.choices import chosen_cells
from layerclaims.stats.estimate import search
from layerclaims.stats.estimate.calls import NumpyCall
from layerclaims.stats.estimate.fields import (
    NO_REPLICATES,
    NUMERIC_FIELDS,
    EstimateFields,
    EstimateT,
    all_origins,
    axes_of,
    by_entry,
    main_defect,
    present_fields,
)
from layerclaims.stats.estimate.propagation import derive_scenarios
from layerclaims.stats.replicates import LazyReplicates
from layerclaims.stats.scenarios import SCENARIO_COUNT


def select(estimate: EstimateT, key: object) -> EstimateT:
    """Return ``estimate[key]``, where `key` is a NumPy index that may also hold labels.

    A cell that was chosen on the estimate's own rows gets an interval that allows for that search.
    """
    was_chosen_here = any(cell.origins & estimate.origins for cell in chosen_cells(key))
    if was_chosen_here and estimate.draws is not None:
        estimate = replace(search.simultaneous(estimate), draws=None)
    axes = axes_of(estimate)
    index = labels.positions(key, axes)
    # Indexing the entries' serial numbers first leaves the replicates' axis alone.
    serial_numbers = _serial_numbers(estimate)[index]
    layer = ""
    if index and isinstance(index[0], int | np.integer):
        layer = f"[{index[0] % estimate.shape[0]}]"
    selected = take(estimate, serial_numbers, layer)
    return replace(selected, axes=labels.axes_after(index, axes, serial_numbers))


def _serial_numbers(estimate: EstimateFields) -> Array:
    """Number the entries in the order of the flattened value, and keep the value's shape."""
    return np.arange(np.size(estimate.value)).reshape(estimate.shape)


def take(estimate: EstimateT, serial_numbers: Array, layer: str = "") -> EstimateT:
    """Return the entries with these serial numbers, in that array's shape and with no axes.

    `layer` is added to the name of each score, so that two layers count as two scores.
    """
    taken: dict[str, Any] = {}
    for name in present_fields(estimate):
        if name == "draws" and isinstance(estimate.draws, LazyReplicates):
            taken[name] = estimate.draws.of_cells(serial_numbers)
            continue
        numbers = by_entry(estimate, name)
        flattened = numbers.reshape(-1, *numbers.shape[estimate.ndim :])
        taken[name] = flattened[serial_numbers]
    scenarios = {}
    for score, values in estimate.scenarios.items():
        score_of_layer = score._replace(serving=score.serving + layer)
        scenarios[score_of_layer] = values.reshape(-1, SCENARIO_COUNT)[serial_numbers]
    return replace(estimate, **taken, axes=None, scenarios=scenarios)


def join(
    estimate_class: type[EstimateT],
    estimates: Sequence[EstimateFields],
    join_arrays: Callable[[Sequence[Array]], Array],
) -> EstimateT:
    """Join estimates along the first axis, by `np.stack` or `np.concatenate`.

    The result has the fields that all of them have. Entries may stand side by side whatever they
    resampled, because their origins are checked only when they are combined.
    """
    uncertain = [estimate for estimate in estimates if not estimate.is_exact]
    if uncertain:
        estimates = [_filled_if_exact(estimate, like=uncertain[0]) for estimate in estimates]
    numbers: dict[str, Any] = {}
    for name in NUMERIC_FIELDS:
        if all(getattr(estimate, name) is not None for estimate in estimates):
            numbers[name] = join_arrays([by_entry(estimate, name) for estimate in estimates])
    limits = {estimate.limits for estimate in estimates}
    steps = [step for estimate in estimates for step in estimate.interval_steps]
    joined = estimate_class(
        **numbers,
        origins=all_origins(estimates),
        scenarios=derive_scenarios(estimates, lambda *arrays: join_arrays(arrays)),
        defect=main_defect(estimates),
        limits=limits.pop() if len(limits) == 1 else None,
        interval_steps=frozenset(steps),
    )
    if uncertain and joined.is_exact:  # They shared no kind of uncertainty, so all of it was lost.
        return replace(joined, defect=NO_REPLICATES)
    return joined


def _filled_if_exact(estimate: EstimateFields, *, like: EstimateFields) -> EstimateFields:
    """Give an exact number the fields that `like` has, so that joining the two loses none."""
    if not estimate.is_exact:
        return estimate
    value = floats(estimate.value)
    fillers: dict[str, Any] = {
        "low": value,
        "high": value,
        "se": 0,
        "rounding": 0,
        "pvalue": np.nan,
        "smallest_pvalue": np.nan,
    }
    if like.draws is not None:
        fillers["draws"] = np.broadcast_to(value[..., None], (*value.shape, like.draws.shape[-1]))
    needed = {name: fillers[name] for name in present_fields(like) if name != "value"}
    return replace(estimate, **needed)


def rearrange(call: NumpyCall, value: Array) -> EstimateFields:
    """Follow each entry through a call that only moves entries, and whose result is `value`.

    The call is repeated on the entries' serial numbers, and again on those numbers plus one. Where
    the result goes up by one, it names the entry that landed there. Elsewhere it is a constant.
    For ``np.where([True, False, True], e, 0)`` the two results are [0, 0, 2] and [1, 0, 3]. So the
    output holds entry 0, a constant and entry 2.
    """
    numbers_by_input = []
    entry_count = 0
    for estimate in call.estimates:
        numbers_by_input.append(floats(entry_count + _serial_numbers(estimate)))
        entry_count += np.size(estimate.value)
    moved = floats(call(*numbers_by_input))
    is_entry = call(*(numbers + 1 for numbers in numbers_by_input)) == moved + 1

    # The constants are numbered after all the entries.
    constants = np.asarray(value)[~is_entry]
    sources = np.where(is_entry, moved, 0).astype(int)
    sources[~is_entry] = entry_count + np.arange(len(constants))
    rearranged = _gather(call.estimates, constants, sources[()])
    if not np.array_equal(rearranged.value, value, equal_nan=True):
        raise LayerclaimsError(
            "An Estimate was given where NumPy expects a condition or a position. Pass a "
            "comparison there, such as `estimate > 0`."
        )

    first = call.estimates[0]
    if rearranged.shape != first.shape:
        return rearranged
    has_not_moved = np.array_equal(moved[is_entry], numbers_by_input[0][is_entry])
    return replace(rearranged, axes=first.axes) if has_not_moved else rearranged


def _gather(inputs: Sequence[EstimateT], constants: Array, sources: Array) -> EstimateT:
    """Pick from the flattened inputs, followed by the constants, by their serial numbers."""
    first = inputs[0]
    if len(inputs) == 1 and first.ndim == 1 and not len(constants):
        return select(first, sources)  # which keeps the entries' labels
    parts = [take(estimate, _serial_numbers(estimate).ravel()) for estimate in inputs]
    if len(constants):
        parts.append(type(first)(constants))
    if len(parts) == 1:
        return take(parts[0], sources)
    return take(join(type(first), parts, np.concatenate), sources)
