"""Figures and tables from plain data, for a notebook and for the report alike."""

from layerclaims.plotting.figures import heatmaps, profiles, scatters

__all__ = ["heatmaps", "profiles", "scatters"]
