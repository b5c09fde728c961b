"""An experiment's arrays as its result, for the notebook and for a study alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.errors import Defect
from layerclaims.methods.interventions.effects import EffectResult, build_result
from layerclaims.methods.interventions.specs import Procedure
from layerclaims.stats.sample import Sample

REMARKS = "remarks"  # the array that holds an experiment's remarks as UTF-8, one on each line


def axis_names(how: Procedure, places: Sequence[str] | None) -> list[str]:
    """Name the axes that a result has after its rows."""
    names = []
    if how.method == "lens" or how.sweeps_layers:
        names.append("layer")
    if how.is_sweep or how.method == "attention":
        names.append("block")
    if how.at == "each":
        names.append("position")
    elif places:
        names.append("place")
    if how.method == "attention" or (how.is_sweep and how.site == "heads"):
        names.append("head")
    return names


def _refuse_idle_edit(how: Procedure, arrays: Arrays) -> None:
    """Withhold a result in which no edit changed any row's metric, even in its last digit.

    Most such edits are refused before they run. This catches the rest, such as the ablation of a
    direction along which the states do not vary, and a fixture made without that check.
    """
    if "unedited" not in arrays or how.metric in ("accuracy", "agreement"):
        return  # those two often stay the same under an edit that does reach the logits
    unedited = arrays["unedited"].reshape(-1, 1)
    if np.all(arrays["by_row"].reshape(len(unedited), -1) == unedited):
        raise Defect(
            f"the edit leaves the {how.quantity} of every row exactly as it was, so it either "
            "changes no state that the scored positions read, or is lost in rounding",
            "Edit another place or layer, make the edit larger, or use float32",
        )


def result(
    how: Procedure, places: Sequence[str] | None, arrays: Arrays, sample: Sample, **more: Any
) -> EffectResult:
    """Label an experiment's arrays with their axes, and say what may be tested."""
    arrays = {name: array for name, array in arrays.items() if name != REMARKS}
    _refuse_idle_edit(how, arrays)
    axes: dict[str, Any] = {}
    for name, size in zip(axis_names(how, places), arrays["by_row"].shape[1:], strict=True):
        if name == "place" and places:
            axes[name] = list(places)
        elif name == "layer" and how.sweeps_layers:
            axes[name] = list(how.layers)
        else:
            axes[name] = list(range(size))
    method = f"direct {how.method}" if how.direct == "only" else how.method
    return build_result(
        arrays,
        axes,
        sample,
        method=method,
        quantity=how.quantity,
        metric="attention" if how.method == "attention" else how.metric,
        alternative=how.tested_side,
        zero_is_null=how.zero_is_null,
        spec=how,
        **more,
    )
