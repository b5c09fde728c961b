"""Statistics for a study of values in templates. docs/api.md describes each."""

from layerclaims.studies.magnitudes.analysis import (
    axis_contrast,
    axis_exponents,
    axis_tracking,
    baseline_contrast,
    covariate_correlation,
    depth_correlation,
    log_geometry,
)
from layerclaims.studies.magnitudes.exponents import dispersion, mean_exponent, scaling
from layerclaims.studies.magnitudes.reduction import states, values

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
    "scaling",
    "states",
    "values",
]
