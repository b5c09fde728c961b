"""Cacioli (2026), arXiv:2604.04469: what its claim tests need beyond the library."""

from layerclaims.replications.cacioli.analyses import (
    largest_exponent,
    mean_over_carriers,
    over_carriers,
    partial_correlation,
    sign_test,
)
from layerclaims.replications.cacioli.calibration import simulation
from layerclaims.replications.cacioli.control_figures import carriers
from layerclaims.replications.cacioli.figures import EXHIBITS

__all__ = [
    "EXHIBITS",
    "carriers",
    "largest_exponent",
    "mean_over_carriers",
    "over_carriers",
    "partial_correlation",
    "sign_test",
    "simulation",
]
