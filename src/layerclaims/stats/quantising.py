"""Embeddings as a search system keeps and compares them.

The buckets and signs are those of sentence-transformers' `quantize_embeddings`.

Work is in float32, as it is there. Codes are floats too, since their products are then fast.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.spatial.distance import cdist

from layerclaims.stats.arrays import Array, floats

Precision = Literal["float32", "int8", "binary"]
Int8 = Literal["decoded", "buckets"]
BITS = {"float32": 32, "int8": 8, "binary": 1}
_NORMS = {"manhattan": 1, "euclidean": 2}


def unit(vectors: Array) -> Array:
    """Rows of unit length. A zero vector stays zero."""
    rows = np.asarray(vectors, np.float32)
    norms = np.sqrt(np.einsum("...w,...w->...", rows, rows, dtype=np.float64))[..., None]
    return np.asarray(rows / np.where(norms > 0, norms, 1).astype(np.float32))


def prepared(vectors: Array, similarity: str) -> Array:
    return unit(vectors) if similarity == "cosine" else np.asarray(vectors, np.float32)


def pair_scores(a: Array, b: Array, similarity: str) -> Array:
    """The similarity of each row of `a` with that of `b`. For the cosine, pass unit vectors."""
    if similarity in _NORMS:
        return np.asarray(-np.linalg.norm(a - b, _NORMS[similarity], axis=-1))
    return np.asarray(np.einsum("pw,pw->p", a, b))


def all_scores(queries: Array, documents: Array, similarity: str) -> Array:
    """For each query, scores that rank the documents as `pair_scores` does.

    A product in float32 rounds by each vector's place in the matrix, which would part equal ones.
    """
    if similarity in _NORMS:
        return np.asarray(-cdist(queries, documents, "minkowski", p=_NORMS[similarity]), np.float32)
    return np.asarray(floats(queries) @ floats(documents).T, np.float32)


@dataclass(frozen=True)
class Quantiser:
    """`starts` and `steps` are the buckets of each dimension, which only int8 has."""

    storage: Literal["float32", "binary"] | Int8
    similarity: str  # of the codes
    starts: Array | float = 0
    steps: Array | float = 1

    @classmethod
    def calibrated(
        cls, precision: Precision, int8: Int8, similarity: str, blocks: Iterable[Array]
    ) -> Self:
        """For int8, 256 buckets over each dimension's range in these blocks of vectors."""
        if precision != "int8":
            return cls(precision, similarity if precision == "float32" else "cosine")
        ends = np.array([[block.min(axis=0), block.max(axis=0)] for block in blocks])
        starts = ends[:, 0].min(axis=0)
        steps = (ends[:, 1].max(axis=0) - starts) / 255
        return cls(int8, similarity if int8 == "decoded" else "cosine", starts, steps)

    def codes(self, vectors: Array) -> Array:
        """Each bucket's middle, or its number from -128; or signs, which rank as Hamming's does."""
        if self.storage == "float32":
            return vectors
        if self.storage == "binary":
            return 2 * (vectors > 0).astype(np.float32) - 1
        steps = np.where(self.steps == 0, 1, self.steps)
        buckets = np.clip(np.floor((vectors - self.starts) / steps), 0, 255)
        if self.storage == "buckets":
            return np.asarray(buckets - 128)
        return np.asarray(self.starts + (buckets + 0.5) * self.steps)

    def rescoring(self, queries: Array) -> Array:
        """Float queries to compare with the codes, with any buckets' sizes undone."""
        return queries * self.steps if self.storage == "buckets" else queries
