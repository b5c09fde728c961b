"""Statistics for a study of texts: its probes, geometry, experiments and measurements.

Call these in the tests of a study whose registration has `kind = "texts"`. They read the model's
fixture, and never run the model.
"""

from layerclaims.methods.circuits.in_study import attribution, faithfulness
from layerclaims.methods.generation.in_study import generation
from layerclaims.methods.geometry.in_study import (
    activations,
    anisotropy,
    dimension_shares,
    geometry,
    intrinsic_dimension,
    participation_ratio,
    self_similarity,
)
from layerclaims.methods.geometry.similarity import cka, cka_figure, rsa
from layerclaims.methods.interventions.in_study import experiment
from layerclaims.methods.probing.in_study import (
    best_layer,
    commonest_label,
    direction,
    predictions,
    probe,
    quintiles,
    selectivity,
    shuffled,
)
from layerclaims.methods.texts.stored import measurement, resample, states, table

__all__ = [
    "activations",
    "anisotropy",
    "attribution",
    "best_layer",
    "cka",
    "cka_figure",
    "commonest_label",
    "dimension_shares",
    "direction",
    "experiment",
    "faithfulness",
    "generation",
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
