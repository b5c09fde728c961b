"""The list of the methods. To add one, write its module and add its spec here."""

from layerclaims.methods.interventions.ablation import AblateSpec, ablate
from layerclaims.methods.interventions.custom_edits import Capture, Edit, InterveneSpec, intervene
from layerclaims.methods.interventions.patching import PatchSpec, patch
from layerclaims.methods.interventions.readouts import (
    AttentionSpec,
    LensSpec,
    ScoreSpec,
    attention,
    lens,
    score,
)
from layerclaims.methods.interventions.spec import ExperimentSpec
from layerclaims.methods.interventions.steering import SteerSpec, steer
from layerclaims.methods.interventions.tracing import TraceSpec, trace

__all__ = [
    "SPECS",
    "Capture",
    "Edit",
    "ablate",
    "attention",
    "intervene",
    "lens",
    "patch",
    "score",
    "steer",
    "trace",
]

# Each spec, by the value of a study's key `method`.
SPECS: dict[str, type[ExperimentSpec]] = {
    "score": ScoreSpec,
    "lens": LensSpec,
    "attention": AttentionSpec,
    "patch": PatchSpec,
    "trace": TraceSpec,
    "ablate": AblateSpec,
    "steer": SteerSpec,
    "intervene": InterveneSpec,
}
