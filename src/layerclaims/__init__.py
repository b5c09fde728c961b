"""Claims about a transformer's hidden states, as pytest tests over model × layer.

pytest imports this package in every project where it is installed, even one with no claims. So each
public name is imported only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # These imports are for type checkers and editors. `__getattr__` does the work.
    from layerclaims import magnitudes, pairs, plots, retrieval, texts, trends
    from layerclaims._memo import memoise
    from layerclaims.claims.exhibits import exhibit
    from layerclaims.claims.study import Model, Study
    from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
    from layerclaims.methods.catalogue import (
        Capture,
        Edit,
        Instruction,
        ablate,
        attention,
        attribute,
        faithfulness,
        generate,
        intervene,
        lens,
        patch,
        path_patch,
        score,
        steer,
        steering_conditions,
        trace,
    )
    from layerclaims.methods.circuits.circuit import Circuit
    from layerclaims.methods.circuits.path_patching import PathPatchResult
    from layerclaims.methods.circuits.scores import AttributionResult
    from layerclaims.methods.circuits.verification import FaithfulnessResult
    from layerclaims.methods.generation.results import GenerationResult
    from layerclaims.methods.generation.steering import SteeringConditions
    from layerclaims.methods.generation.steering_results import SteeredRepliesResult
    from layerclaims.methods.generation.vectors import steering_vector
    from layerclaims.methods.geometry.geometry import GeometryResult, geometry
    from layerclaims.methods.interventions.directions import SteeringVector
    from layerclaims.methods.interventions.effects import (
        EditResult,
        EffectResult,
        InterventionResult,
        PatchResult,
        SteeringResult,
    )
    from layerclaims.methods.probing.probes import ProbeResult, probe
    from layerclaims.methods.reading.reading import read
    from layerclaims.methods.reading.states import HiddenStates
    from layerclaims.models.loaded_model import LoadedModel, load
    from layerclaims.plotting.displays import Chart, Table
    from layerclaims.projects.discovery import open_study
    from layerclaims.projects.registering.register import register
    from layerclaims.pytest_plugin.claim import Claim
    from layerclaims.report.frames import load_results
    from layerclaims.stats import controls
    from layerclaims.stats.estimate import Estimate

    __version__: str

__all__ = [
    "AttributionResult",
    "Capture",
    "Chart",
    "Circuit",
    "Claim",
    "Defect",
    "Edit",
    "EditResult",
    "EffectResult",
    "Estimate",
    "FaithfulnessResult",
    "GenerationResult",
    "GeometryResult",
    "HiddenStates",
    "Instruction",
    "InterventionResult",
    "LayerclaimsError",
    "LoadedModel",
    "MissingEvidence",
    "Model",
    "PatchResult",
    "PathPatchResult",
    "ProbeResult",
    "SteeredRepliesResult",
    "SteeringConditions",
    "SteeringResult",
    "SteeringVector",
    "Study",
    "Table",
    "ablate",
    "attention",
    "attribute",
    "controls",
    "exhibit",
    "faithfulness",
    "generate",
    "geometry",
    "intervene",
    "lens",
    "load",
    "load_results",
    "magnitudes",
    "memoise",
    "open_study",
    "pairs",
    "patch",
    "path_patch",
    "plots",
    "probe",
    "read",
    "register",
    "retrieval",
    "score",
    "steer",
    "steering_conditions",
    "steering_vector",
    "texts",
    "trace",
    "trends",
]

# The public names that are modules, each with its path in this package.
_PUBLIC_MODULES = {
    "controls": "stats.controls",
    "magnitudes": "magnitudes",
    "pairs": "pairs",
    "plots": "plots",
    "retrieval": "retrieval",
    "texts": "texts",
    "trends": "trends",
}

# Every other public name, under the module that it is imported from.
_NAMES_BY_MODULE = {
    "_memo": ["memoise"],
    "claims.exhibits": ["exhibit"],
    "claims.study": ["Model", "Study"],
    "errors": ["Defect", "LayerclaimsError", "MissingEvidence"],
    "methods.circuits.circuit": ["Circuit"],
    "methods.circuits.path_patching": ["PathPatchResult"],
    "methods.circuits.scores": ["AttributionResult"],
    "methods.circuits.verification": ["FaithfulnessResult"],
    "methods.generation.results": ["GenerationResult"],
    "methods.generation.steering": ["SteeringConditions"],
    "methods.generation.steering_results": ["SteeredRepliesResult"],
    "methods.generation.vectors": ["steering_vector"],
    "methods.interventions.directions": ["SteeringVector"],
    "methods.geometry.geometry": ["GeometryResult", "geometry"],
    "methods.catalogue": [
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
    ],
    "methods.interventions.effects": [
        "EditResult",
        "EffectResult",
        "InterventionResult",
        "PatchResult",
        "SteeringResult",
    ],
    "methods.probing.probes": ["ProbeResult", "probe"],
    "methods.reading.reading": ["read"],
    "methods.reading.states": ["HiddenStates"],
    "models.loaded_model": ["LoadedModel", "load"],
    "plotting.displays": ["Chart", "Table"],
    "projects.discovery": ["open_study"],
    "projects.registering.register": ["register"],
    "pytest_plugin.claim": ["Claim"],
    "report.frames": ["load_results"],
    "stats.estimate": ["Estimate"],
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("layerclaims")
    if name in _PUBLIC_MODULES:
        return import_module(f"layerclaims.{_PUBLIC_MODULES[name]}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"layerclaims.{module}"), name)
    raise AttributeError(f"module 'layerclaims' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
