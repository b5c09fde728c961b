"""What the replication of Cacioli (2026), arXiv:2604.04469, needs beyond `magnitudes`.

The paper asks whether the noise in a model's representation of a number grows in proportion to the
number, as it does in animals. It calls a template sentence a carrier.

- `paper_methods` reproduces the paper's own interval and tests, and `axes` has its statistics of
  the magnitude axis.
- `further_checks` tests the result against confounds, other choices and other sentences.
- `calibration` measures the error rates of all those methods, on the states that `simulation`
  generates.
- `archive` reads the author's published results, for the models whose weights we cannot run.
- The modules whose names end in `figures` draw the exhibits.
"""

from layerclaims.replications.cacioli.calibration import coverage, false_positives, power
from layerclaims.replications.cacioli.control_figures import carriers
from layerclaims.replications.cacioli.figures import EXHIBITS
from layerclaims.replications.cacioli.further_checks import (
    largest_exponent,
    mean_over_carriers,
    over_carriers,
    partial_correlation,
    sign_test,
)
from layerclaims.replications.cacioli.paper_methods import (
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
