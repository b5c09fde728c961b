"""Label an experiment's arrays as its result, for the notebook and for a study alike."""

import math
from dataclasses import replace

import numpy as np

from layerclaims.errors import Defect
from layerclaims.methods.interventions.effects.data import EffectData
from layerclaims.methods.interventions.effects.factory import checked_data, result_of
from layerclaims.methods.interventions.plans import BLOCKS, SUMMARY, Arrays, ResultContext
from layerclaims.methods.interventions.spec import ExperimentSpec
from layerclaims.stats.labels import Axes

# The names of the arrays that have no axis of rows.
REMARKS = "remarks"  # the experiment's remarks as UTF-8, one on each line
PRECISION_ERROR = "precision_error"  # the measured rounding error of one row's effect, if large
_NOT_BY_ROW = (REMARKS, BLOCKS, PRECISION_ERROR, "draws", "direct/draws")


def is_by_row(name: str) -> bool:
    return name not in _NOT_BY_ROW and not name.startswith(SUMMARY)


def _idle_edit(spec: ExperimentSpec, arrays: Arrays) -> Defect | None:
    """Notice that no edit changed any row's metric, even in its last digit.

    Most such edits are refused before they run. This catches the rest, such as the ablation of a
    direction along which the states do not vary, and a fixture made without that check.
    """
    # An accuracy or an agreement often stays the same under an edit that does reach the logits.
    if not spec.makes_edits or spec.metric_name in ("accuracy", "agreement"):
        return None
    unedited = arrays["unedited"][:, None]
    cell_count = math.prod(arrays["by_row"].shape[1:])
    edited = arrays["by_row"].reshape(len(unedited), cell_count)
    if np.any(edited != unedited):
        return None
    return Defect(
        f"the edit leaves the {spec.quantity} of every row exactly as it was, so it either "
        "changes no state that the scored positions read, or is lost in rounding",
        "Edit another place or layer, make the edit larger, or use float32",
    )


def effect_data(
    spec: ExperimentSpec, arrays: Arrays, axes: Axes, context: ResultContext
) -> EffectData:
    """Join an experiment's arrays, whose cells lie along these axes, to all else about it."""
    numbers = {}
    for name, array in arrays.items():
        if name not in (REMARKS, BLOCKS) and not name.startswith(SUMMARY):
            numbers[name] = array
    data = EffectData(
        numbers | spec.constant_arrays(),
        axes,
        context.sample,
        method=spec.method if "total" in spec.paths else f"direct {spec.method}",
        metric=spec.metric_name,
        quantity=spec.quantity,
        alternative=spec.tested_side,
        zero_is_null=spec.zero_is_null,
        tokens=context.tokens,
        row_set=context.row_set,
        defect=context.defect,
        spec=spec,
        call=context.call,
    )
    return checked_data(data)


def labelled(spec: ExperimentSpec, arrays: Arrays, context: ResultContext) -> object:
    """Build an experiment's result: give its arrays their axes, and say what may be tested."""
    special_result = spec.result(arrays, context)
    if special_result is not None:
        return special_result
    idle_edit = _idle_edit(spec, arrays)
    if idle_edit and not spec.shows_idle_edits:
        raise idle_edit
    labels = spec.axis_labels(context.places)
    if BLOCKS in arrays:
        labels["block"] = arrays[BLOCKS].tolist()
    names = spec.axis_names(has_places=bool(context.places))
    axes = {}
    for name, size in zip(names, arrays["by_row"].shape[1:], strict=True):
        axes[name] = list(labels.get(name, range(size)))
    context = replace(context, defect=context.defect or idle_edit)
    return result_of(effect_data(spec, arrays, axes, context))
