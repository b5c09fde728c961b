"""Statistics for a study of retrieval. docs/api.md describes each."""

from layerclaims.kinds.retrieval.measures import (
    by_query,
    change_from_baseline,
    change_from_full,
    quality,
)
from layerclaims.kinds.retrieval.upgrade import cheapest, regressions, tradeoff

__all__ = [
    "by_query",
    "change_from_baseline",
    "change_from_full",
    "cheapest",
    "quality",
    "regressions",
    "tradeoff",
]
