"""Embeddings as a search system stores and compares them.

The buckets and signs are those of sentence-transformers' `quantize_embeddings`, and work is in
float32 as it is there. A stored vector is called a *code*. Codes are held as floats too, since
their products are then fast.

A `similarity` is "cosine", "dot", "manhattan" or "euclidean". A distance is negated, so that a
higher score is always better.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.spatial.distance import cdist

from layerclaims.stats.arrays import Array, floats

Precision = Literal["float32", "int8", "binary"]
# What is compared in int8: the value that each bucket stands for, or the buckets' own numbers.
Int8 = Literal["decoded", "buckets"]

BITS = {"float32": 32, "int8": 8, "binary": 1}
_NORM_ORDERS = {"manhattan": 1, "euclidean": 2}


def normalised(vectors: Array) -> Array:
    """Scale vectors (..., width) to unit length, in float32. A zero vector stays zero."""
    vectors = np.asarray(vectors, np.float32)
    norms = np.sqrt(np.einsum("...w,...w->...", vectors, vectors, dtype=np.float64))[..., None]
    return np.asarray(vectors / np.where(norms > 0, norms, 1).astype(np.float32))


def prepared(vectors: Array, similarity: str) -> Array:
    """Convert vectors to float32. For the cosine, which is then a dot product, normalise them."""
    if similarity == "cosine":
        return normalised(vectors)
    return np.asarray(vectors, np.float32)


def pair_scores(a: Array, b: Array, similarity: str) -> Array:
    """Score each row of `a` with the same row of `b`. Both are `prepared`, as (pairs, width)."""
    if similarity in _NORM_ORDERS:
        return np.asarray(-np.linalg.norm(a - b, _NORM_ORDERS[similarity], axis=-1))
    return np.asarray(np.einsum("pw,pw->p", a, b))


def all_scores(queries: Array, documents: Array, similarity: str) -> Array:
    """Score every query with every document, as float32 of the shape (queries, documents).

    The arithmetic is in float64. A matrix product in float32 rounds according to each vector's
    position in the matrix, so two equal documents would not tie.
    """
    if similarity in _NORM_ORDERS:
        distances = cdist(queries, documents, "minkowski", p=_NORM_ORDERS[similarity])
        return np.asarray(-distances, np.float32)
    return np.asarray(floats(queries) @ floats(documents).T, np.float32)


@dataclass(frozen=True)
class Quantiser:
    """One way to store vectors. Make it with `calibrated`.

    Attributes
    ----------
    storage : "float32", "binary", or one of the two forms of int8.
    similarity : The similarity by which codes are compared.
    starts, steps : For int8, the start of each dimension's first bucket and the size of its
        buckets, of the shape (width,).
    """

    storage: Literal["float32", "binary"] | Int8
    similarity: str
    starts: Array | float = 0
    steps: Array | float = 1

    @classmethod
    def calibrated(
        cls, precision: Precision, int8: Int8, similarity: str, blocks: Iterable[Array]
    ) -> Self:
        """Make the quantiser of a precision, for a model whose own similarity is `similarity`.

        Only int8 reads the `blocks` of vectors. It spreads 256 buckets over each dimension's range.
        """
        if precision == "float32":
            return cls(precision, similarity)
        if precision == "binary":
            return cls(precision, "cosine")
        minima = []
        maxima = []
        for block in blocks:
            minima.append(block.min(axis=0))
            maxima.append(block.max(axis=0))
        starts = np.min(minima, axis=0)
        steps = (np.max(maxima, axis=0) - starts) / 255
        return cls(int8, similarity if int8 == "decoded" else "cosine", starts, steps)

    def codes(self, vectors: Array) -> Array:
        """Quantise vectors of the shape (rows, width).

        "binary" gives each sign as ±1, whose cosine ranks as the Hamming distance does. "buckets"
        gives each bucket's number, from -128 to 127. "decoded" gives the middle of each bucket.
        """
        if self.storage == "float32":
            return vectors
        if self.storage == "binary":
            return 2 * (vectors > 0).astype(np.float32) - 1
        steps = np.where(self.steps == 0, 1, self.steps)
        buckets = np.clip(np.floor((vectors - self.starts) / steps), 0, 255)
        if self.storage == "buckets":
            return np.asarray(buckets - 128)
        return np.asarray(self.starts + (buckets + 0.5) * self.steps)

    def queries_for_rescoring(self, queries: Array) -> Array:
        """Adapt unquantised queries for comparison with the codes, by undoing the bucket sizes."""
        if self.storage == "buckets":
            return np.asarray(queries * self.steps)
        return queries
