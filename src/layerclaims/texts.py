"""Statistics for a study of labelled texts. docs/api.md describes each."""

from layerclaims.kinds.texts.geometry import (
    anisotropy,
    geometry,
    intrinsic_dimension,
    participation_ratio,
    self_similarity,
)
from layerclaims.kinds.texts.probes import best_layer, direction, probe, selectivity, shuffled
from layerclaims.kinds.texts.similarity import cka, cka_figure, rsa
from layerclaims.kinds.texts.stored import measurement, resample, states, table

__all__ = [
    "anisotropy",
    "best_layer",
    "cka",
    "cka_figure",
    "direction",
    "geometry",
    "intrinsic_dimension",
    "measurement",
    "participation_ratio",
    "probe",
    "resample",
    "rsa",
    "selectivity",
    "self_similarity",
    "shuffled",
    "states",
    "table",
]
