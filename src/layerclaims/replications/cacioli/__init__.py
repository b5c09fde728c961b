"""Cacioli (2026), arXiv:2604.04469: what its claim tests need beyond the library."""

from layerclaims.replications.cacioli.analyses import (
    largest_exponent,
    mean_over_carriers,
    over_carriers,
    partial_correlation,
    sign_test,
)
from layerclaims.replications.cacioli.calibration import coverage, false_positives, power
from layerclaims.replications.cacioli.control_figures import carriers
from layerclaims.replications.cacioli.figures import EXHIBITS

__all__ = [
    "EXHIBITS",
    "carriers",
    "coverage",
    "false_positives",
    "largest_exponent",
    "mean_over_carriers",
    "over_carriers",
    "partial_correlation",
    "power",
    "sign_test",
]
