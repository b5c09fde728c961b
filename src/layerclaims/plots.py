"""Draw Estimates and arrays as matplotlib figures, for a notebook or for an exhibit."""

from layerclaims.plotting.figures import heatmaps, profiles, scatters

__all__ = ["heatmaps", "profiles", "scatters"]
