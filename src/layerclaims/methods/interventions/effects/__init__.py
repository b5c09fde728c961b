"""What an intervention returns: a metric for each row and cell, and the estimates made from it.

A *cell* is one entry of a result's grid, such as one head of a sweep or one condition. Everything
here works on plain arrays, and knows neither torch nor the spec of any method.

- `factory` checks an experiment's arrays and picks the class for them. Its `build_result` lists the
  arrays that a result may have.
- `base` has `EffectResult`, which is a readout's result and the base of the other classes.
- `edits` and `steering` have the classes for edits, patches, users' conditions and steering.
- `data` holds a result's arrays and settings. `missing` says which attributes those cannot give.
- `scales` knows each metric's range and its rounding error.
- `estimation` turns an array by row into an Estimate, with the intervals of `stats.means`.
- `display` prints and plots a result.
"""

from layerclaims.methods.interventions.effects.base import EffectResult
from layerclaims.methods.interventions.effects.edits import (
    EditResult,
    InterventionResult,
    PatchResult,
)
from layerclaims.methods.interventions.effects.factory import build_result
from layerclaims.methods.interventions.effects.steering import SteeringResult

__all__ = [
    "EditResult",
    "EffectResult",
    "InterventionResult",
    "PatchResult",
    "SteeringResult",
    "build_result",
]
