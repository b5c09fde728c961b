"""Claims about a transformer's hidden states, as pytest tests over model × layer.

The names here load on first use, since pytest imports this package in every project.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerclaims import magnitudes, pairs, plots, retrieval, texts, trends
    from layerclaims._memo import memoise
    from layerclaims.analyses.effects import EffectResult
    from layerclaims.analyses.geometry import GeometryResult, geometry
    from layerclaims.analyses.probes import ProbeResult, probe
    from layerclaims.analyses.states import HiddenStates
    from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
    from layerclaims.notebook.interventions import ablate, attention, lens, patch, score, steer
    from layerclaims.notebook.reading import read
    from layerclaims.notebook.registering import register
    from layerclaims.plots.displays import Chart, Table
    from layerclaims.plugin.claim import Claim
    from layerclaims.project import open_study
    from layerclaims.report.exhibits import exhibit
    from layerclaims.report.frames import load_results
    from layerclaims.stats import controls
    from layerclaims.stats.estimate import Estimate
    from layerclaims.study import Model, Study

__all__ = [
    "Chart",
    "Claim",
    "Defect",
    "EffectResult",
    "Estimate",
    "GeometryResult",
    "HiddenStates",
    "LayerclaimsError",
    "MissingEvidence",
    "Model",
    "ProbeResult",
    "Study",
    "Table",
    "ablate",
    "attention",
    "controls",
    "exhibit",
    "geometry",
    "lens",
    "load_results",
    "magnitudes",
    "memoise",
    "open_study",
    "pairs",
    "patch",
    "plots",
    "probe",
    "read",
    "register",
    "retrieval",
    "score",
    "steer",
    "texts",
    "trends",
]

_HOMES = {
    "_memo": ["memoise"],
    "analyses.geometry": ["GeometryResult", "geometry"],
    "analyses.probes": ["ProbeResult", "probe"],
    "analyses.states": ["HiddenStates"],
    "analyses.effects": ["EffectResult"],
    "notebook.interventions": ["ablate", "attention", "lens", "patch", "score", "steer"],
    "notebook.reading": ["read"],
    "notebook.registering": ["register"],
    "errors": ["Defect", "LayerclaimsError", "MissingEvidence"],
    "plugin.claim": ["Claim"],
    "project": ["open_study"],
    "plots.displays": ["Chart", "Table"],
    "report.exhibits": ["exhibit"],
    "report.frames": ["load_results"],
    "stats.estimate": ["Estimate"],
    "study": ["Model", "Study"],
}


def __getattr__(name: str) -> Any:
    if name == "controls":
        return import_module("layerclaims.stats.controls")
    if name in ("magnitudes", "pairs", "plots", "retrieval", "texts", "trends"):
        return import_module(f"layerclaims.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"layerclaims.{home}"), name)
    raise AttributeError(f"module 'layerclaims' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
