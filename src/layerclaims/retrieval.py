"""Statistics for a study of retrieval, gathered under the name `layerclaims.retrieval`.

They are defined in `layerclaims.methods.embeddings`.
"""

from layerclaims.methods.embeddings.comparison.retrieval_exhibits import (
    cheapest,
    regressions,
    tradeoff,
)
from layerclaims.methods.embeddings.retrieval.changes import change_from_baseline, change_from_full
from layerclaims.methods.embeddings.retrieval.measures import by_query, quality

__all__ = [
    "by_query",
    "change_from_baseline",
    "change_from_full",
    "cheapest",
    "quality",
    "regressions",
    "tradeoff",
]
