"""Shivendu (2026), on embedding geometry: what its claim tests need beyond the library."""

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
