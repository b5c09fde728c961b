"""Statistics for a study of labelled texts."""

from layerclaims.kinds.texts.experiments import experiment
from layerclaims.kinds.texts.geometry import (
    activations,
    anisotropy,
    dimension_shares,
    geometry,
    intrinsic_dimension,
    participation_ratio,
    self_similarity,
)
from layerclaims.kinds.texts.probes import (
    best_layer,
    commonest_label,
    direction,
    predictions,
    probe,
    quintiles,
    selectivity,
    shuffled,
)
from layerclaims.kinds.texts.similarity import cka, cka_figure, rsa
from layerclaims.kinds.texts.stored import measurement, resample, states, table

__all__ = [
    "activations",
    "anisotropy",
    "best_layer",
    "cka",
    "cka_figure",
    "commonest_label",
    "dimension_shares",
    "direction",
    "experiment",
    "geometry",
    "intrinsic_dimension",
    "measurement",
    "participation_ratio",
    "predictions",
    "probe",
    "quintiles",
    "resample",
    "rsa",
    "selectivity",
    "self_similarity",
    "shuffled",
    "states",
    "table",
]
