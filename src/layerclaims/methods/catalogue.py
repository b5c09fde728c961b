"""The list of the experiments that run a model. To add one, write its module and list it here."""

from layerclaims.methods.circuits.attribution import AttributeSpec, attribute
from layerclaims.methods.circuits.faithfulness import faithfulness
from layerclaims.methods.circuits.faithfulness_spec import FaithfulnessSpec
from layerclaims.methods.circuits.path_patching import PathPatchSpec, path_patch
from layerclaims.methods.generation.generate import Instruction, generate
from layerclaims.methods.generation.own_conditions import GenerateSpec
from layerclaims.methods.generation.steering import steering_conditions
from layerclaims.methods.generation.steering_spec import SteerRepliesSpec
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
    "Instruction",
    "ablate",
    "attention",
    "attribute",
    "faithfulness",
    "generate",
    "intervene",
    "lens",
    "patch",
    "path_patch",
    "score",
    "steer",
    "steering_conditions",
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
    "eap": AttributeSpec,
    "eap-ig": AttributeSpec,
    "path_patch": PathPatchSpec,
    "faithfulness": FaithfulnessSpec,
    "generate": GenerateSpec,
    "steer-replies": SteerRepliesSpec,
}

# What the report calls each of those methods.
METHOD_TITLES = {
    "score": "Scoring",
    "lens": "Logit lens",
    "attention": "Attention",
    "patch": "Activation patching",
    "trace": "Causal tracing",
    "ablate": "Ablation",
    "steer": "Steering",
    "intervene": "Custom edits",
    "eap": "Edge attribution patching",
    "eap-ig": "Edge attribution patching with integrated gradients",
    "path_patch": "Path patching",
    "faithfulness": "Test of a circuit",
    "generate": "Generation",
    "steer-replies": "Steering of replies",
}
