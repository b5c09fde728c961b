"""Statistics for a study of sentence pairs, gathered under the name `layerclaims.pairs`.

Most are defined in `layerclaims.methods.embeddings`. Those of single dimensions and of slices of
dimensions come from `layerclaims.replications.shivendu`.
"""

from layerclaims.methods.embeddings.comparison.pair_exhibits import cheapest, regressions, tradeoff
from layerclaims.methods.embeddings.pairs.measures import change_from_baseline, quality
from layerclaims.methods.embeddings.pairs.rows import table
from layerclaims.methods.embeddings.pairs.similarity import (
    bin_cosine,
    bin_gap,
    cosines,
    mean_cosine,
    score_correlation,
    vectors,
)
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
