"""Statistics for a study of values in templates.

Such a study writes each value, of magnitude n, into several sentences. It measures the spread V of
the value's states over those sentences, and fits the exponent α of V ∝ n^α.
"""

from layerclaims.methods.magnitudes.comparisons import (
    baseline_contrast,
    covariate_correlation,
    depth_correlation,
    log_geometry,
)
from layerclaims.methods.magnitudes.controls import permutation_test, specification_curve
from layerclaims.methods.magnitudes.exponents import dispersion, mean_exponent, scaling
from layerclaims.methods.magnitudes.vectors import states, values
from layerclaims.replications.cacioli.axes import axis_contrast, axis_exponents, axis_tracking

__all__ = [
    "axis_contrast",
    "axis_exponents",
    "axis_tracking",
    "baseline_contrast",
    "covariate_correlation",
    "depth_correlation",
    "dispersion",
    "log_geometry",
    "mean_exponent",
    "permutation_test",
    "scaling",
    "specification_curve",
    "states",
    "values",
]
