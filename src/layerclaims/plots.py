"""Draw Estimates and arrays as matplotlib figures, for a notebook or for an exhibit."""

from layerclaims.methods.circuits.verification import faithfulness_curves
from layerclaims.plotting.figures import heatmaps, profiles, scatters

__all__ = ["faithfulness_curves", "heatmaps", "profiles", "scatters"]
