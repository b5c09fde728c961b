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
from layerclaims.replications.cacioli.methods import (
    axis_contrast,
    baseline_contrast,
    depth_correlation,
    scaling,
)

__all__ = [
    "EXHIBITS",
    "axis_contrast",
    "baseline_contrast",
    "carriers",
    "coverage",
    "depth_correlation",
    "false_positives",
    "largest_exponent",
    "mean_over_carriers",
    "over_carriers",
    "partial_correlation",
    "power",
    "scaling",
    "sign_test",
]
