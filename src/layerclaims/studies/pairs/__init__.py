"""Statistics for a study of sentence pairs. docs/api.md describes each."""

from layerclaims.studies.pairs.dimensions import peak_dimensions, preservation
from layerclaims.studies.pairs.similarity import (
    bin_cosine,
    bin_gap,
    cosines,
    mean_cosine,
    score_correlation,
    vectors,
)
from layerclaims.studies.pairs.slices import slice_statistic
from layerclaims.studies.pairs.upgrade import narrowest_width, regressions
from layerclaims.studies.pairs.widths import change_from_baseline, quality

__all__ = [
    "bin_cosine",
    "bin_gap",
    "change_from_baseline",
    "cosines",
    "mean_cosine",
    "narrowest_width",
    "peak_dimensions",
    "preservation",
    "quality",
    "regressions",
    "score_correlation",
    "slice_statistic",
    "vectors",
]
