"""Replicate Shivendu (2026), "Transformer Geometry at Scale", a blog post on embedding geometry.

The post follows the cosines of sentence pairs through a model's layers, and compares slices of the
last layer's dimensions. This package has what its claim tests need beyond the library:

- `slices` computes statistics of those slices, and compares them with random sets of dimensions.
- `dimensions` follows single dimensions from layer to layer.
- `analyses` has the post's other experiments, and our controls for them.
- `intervals` has the confidence intervals that only these statistics use.
- `calibration` checks by simulation that the intervals and the tests are as reliable as they say.
- The modules whose names end in `figures` draw the charts of the report.
"""

from layerclaims.methods.embeddings.pairs.widths import widths
from layerclaims.replications.shivendu.analyses import (
    agreement,
    dot_shares,
    equalised,
    first_last_cka,
    first_last_correlation,
    first_last_regression,
    gain,
    rank_correlation,
    separation,
)
from layerclaims.replications.shivendu.calibration import coverage, false_positives
from layerclaims.replications.shivendu.figures import EXHIBITS
from layerclaims.replications.shivendu.retrieval_figures import RETRIEVAL_EXHIBITS

__all__ = [
    "EXHIBITS",
    "RETRIEVAL_EXHIBITS",
    "agreement",
    "coverage",
    "dot_shares",
    "equalised",
    "false_positives",
    "first_last_cka",
    "first_last_correlation",
    "first_last_regression",
    "gain",
    "rank_correlation",
    "separation",
    "widths",
]
