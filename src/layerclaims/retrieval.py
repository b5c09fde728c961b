"""Statistics for a study of retrieval."""

from layerclaims.methods.embeddings.comparison.of_queries import cheapest, regressions, tradeoff
from layerclaims.methods.embeddings.retrieval.measures import (
    by_query,
    change_from_baseline,
    change_from_full,
    quality,
)

__all__ = [
    "by_query",
    "change_from_baseline",
    "change_from_full",
    "cheapest",
    "quality",
    "regressions",
    "tradeoff",
]
