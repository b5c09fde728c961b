"""Check the arrays of an experiment, and wrap them in the result class that suits them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from layerclaims.errors import Defect
from layerclaims.methods.interventions.effects.base import EffectResult
from layerclaims.methods.interventions.effects.data import CAPTURES, EffectData
from layerclaims.methods.interventions.effects.edits import (
    EditResult,
    InterventionResult,
    PatchResult,
)
from layerclaims.methods.interventions.effects.steering import SteeringResult
from layerclaims.stats import labels
from layerclaims.stats.arrays import Array
from layerclaims.stats.choices import RowSet
from layerclaims.stats.labels import Axes
from layerclaims.stats.pvalues import Alternative
from layerclaims.stats.sample import Sample

_UNKNOWN_ERROR = Defect(
    "the model's rounding error is not a finite number",
    "Run the model in float32",
)


def build_result(
    arrays: Mapping[str, Array],
    axes: Axes,
    sample: Sample,
    *,
    method: str,
    metric: str,
    quantity: str,
    alternative: Alternative,
    zero_is_null: bool,
    tokens: Sequence[str] = (),
    row_set: RowSet | None = None,
    defect: Defect | None = None,
    spec: BaseModel | None = None,
    call: object = None,
) -> EffectResult:
    """Make the result of an experiment, of the class that offers what its arrays hold.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        The engine's output. Only "by_row" is required.

        - "by_row", (rows, *cells): the metric after any edit.
        - "unedited", (rows,): the metric with no edit. It makes an `EditResult`.
        - "source", (rows,): the metric on the source. It makes a `PatchResult`.
        - "scales", (scales,): the steering scales. They make a `SteeringResult`.
        - "draws", (*cells, 1 + draws): the mean metric under the real edit, and then under each
          random one. A draw must be the same random direction at every scale.
        - "precision_error", (1,): the measured rounding error, if it is beyond float32's usual one.
        - "direct/NAME": the array that replaces NAME in the result's `direct`.
        - "states/NAME" and "gradients/NAME", (rows, conditions, width), and
          "unedited_states/NAME" and "unedited_gradients/NAME", (rows, width). These, or the axis
          "condition", make an `InterventionResult`.
    axes : mapping of str to sequence
        The name and the labels of each axis of the cells, in order.
    sample : Sample
        How the rows are resampled.
    method : str
        The name of the method, for messages.
    metric : str
        "logprob", "probability", "loss", "accuracy", "kl", "agreement", "attention" or "custom".
    quantity : str
        The metric in words.
    alternative : Literal["two-sided", "greater", "less"]
        The side on which p-values look for an effect.
    zero_is_null : bool
        Whether an effect of zero is a null hypothesis worth testing.
    tokens : sequence of str, optional
        The first row's tokens, which label a plot of positions.
    row_set : RowSet, optional
        The identity of the rows, which the names from `cells` remember.
    defect : Defect, optional
        Why these rows cannot test the effect. The values stay, but have no interval or p-value.
    spec : pydantic.BaseModel, optional
        The description of the experiment, which the result exposes.
    call : object, optional
        What `register` needs in order to write a study. The result only carries it.

    Returns
    -------
    EffectResult

    Raises
    ------
    ValueError
        If the arrays do not fit the axes or each other, which is a fault of the calling code.
    """
    data = EffectData(
        arrays=dict(arrays),
        axes=axes,
        sample=sample,
        method=method,
        metric=metric,
        quantity=quantity,
        alternative=alternative,
        zero_is_null=zero_is_null,
        tokens=tokens,
        row_set=row_set,
        defect=defect,
        spec=spec,
        call=call,
    )
    return result_of(checked_data(data))


def checked_data(data: EffectData) -> EffectData:
    """Check the arrays against the axes, label any scales, and notice an unknown rounding."""
    axes = dict(data.axes)
    if "scale" in axes:
        axes["scale"] = [labels.scale_label(scale) for scale in axes["scale"]]
    defect = data.defect
    if defect is None and not np.isfinite(data.arrays.get("precision_error", 0)).all():
        defect = _UNKNOWN_ERROR
    _check_shapes(data)
    return replace(data, axes=axes, defect=defect)


def result_of(data: EffectData) -> EffectResult:
    """Wrap checked data in the class that offers what its arrays hold."""
    return _result_class(data)(data)


def _check_shapes(data: EffectData) -> None:
    rows = data.sample.rows
    cells = tuple(len(entries) for entries in data.axes.values())
    expected_shapes = {
        "by_row": (rows, *cells),
        "direct/by_row": (rows, *cells),
        "unedited": (rows,),
        "source": (rows,),
        "draws": (*cells, 1 + (data.draw_count or 0)),
        "scales": (len(data.axes["scale"]) if "scale" in data.axes else 1,),
        "precision_error": (1,),
    }
    for name, shape in expected_shapes.items():
        if name in data.arrays and data.arrays[name].shape != shape:
            raise ValueError(
                f"The array {name!r} has the shape {data.arrays[name].shape}, but {rows} rows and "
                f"the axes {list(data.axes)} need the shape {shape}."
            )


def _result_class(data: EffectData) -> type[EffectResult]:
    special_classes: list[type[EffectResult]] = []
    if "source" in data.arrays:
        special_classes.append(PatchResult)
    if "scales" in data.arrays:
        special_classes.append(SteeringResult)
    if "condition" in data.axes or any(data.arrays_under(prefix) for prefix in CAPTURES):
        special_classes.append(InterventionResult)

    if len(special_classes) > 1:
        names = " and ".join(result_class.__name__ for result_class in special_classes)
        raise ValueError(f"The arrays {list(data.arrays)} belong to different results: {names}.")
    if data.is_edit:
        return special_classes[0] if special_classes else EditResult
    if special_classes or "draws" in data.arrays or data.arrays_under("direct"):
        raise ValueError(f"The arrays {list(data.arrays)} are an edit's, but lack 'unedited'.")
    return EffectResult
