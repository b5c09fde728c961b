"""Statistics for a study of sentence pairs."""

from layerclaims.methods.embeddings.comparison.of_pairs import (
    cheapest,
    regressions,
    tradeoff,
)
from layerclaims.methods.embeddings.pairs.rows import table
from layerclaims.methods.embeddings.pairs.similarity import (
    bin_cosine,
    bin_gap,
    cosines,
    mean_cosine,
    score_correlation,
    vectors,
)
from layerclaims.methods.embeddings.pairs.widths import change_from_baseline, quality
from layerclaims.replications.shivendu.dimensions import peak_dimensions, preservation
from layerclaims.replications.shivendu.slices import (
    against_random,
    random_dimensions,
    slice_names,
    slice_statistic,
)

__all__ = [
    "against_random",
    "bin_cosine",
    "bin_gap",
    "change_from_baseline",
    "cheapest",
    "cosines",
    "mean_cosine",
    "peak_dimensions",
    "preservation",
    "quality",
    "random_dimensions",
    "regressions",
    "score_correlation",
    "slice_names",
    "slice_statistic",
    "table",
    "tradeoff",
    "vectors",
]
