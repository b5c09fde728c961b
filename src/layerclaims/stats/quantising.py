"""Embeddings in fewer bits, by the rules of sentence-transformers' `quantize_embeddings`.

Work is in float32, as it is there. Codes are floats too, since their products are then fast.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from layerclaims.stats.arrays import Array

Precision = Literal["float32", "int8", "binary"]
BITS = {"float32": 32, "int8": 8, "binary": 1}


def unit(vectors: Array) -> Array:
    """Rows of unit length. A zero vector stays zero."""
    rows = np.asarray(vectors, np.float32)
    norms = np.sqrt(np.einsum("...w,...w->...", rows, rows))[..., None]
    return np.asarray(rows / np.maximum(norms, np.float32(1e-30)))


@dataclass(frozen=True)
class Quantiser:
    """`starts` and `steps` are the buckets of each dimension, which only int8 has."""

    precision: Precision
    starts: Array | float = 0
    steps: Array | float = 1

    @classmethod
    def calibrated(cls, precision: Precision, blocks: Iterable[Array]) -> Self:
        """For int8, 256 buckets over each dimension's range in these blocks of vectors."""
        if precision != "int8":
            return cls(precision)
        ends = np.array([[block.min(axis=0), block.max(axis=0)] for block in blocks])
        starts = ends[:, 0].min(axis=0)
        steps = (ends[:, 1].max(axis=0) - starts) / 255
        return cls(precision, starts, np.where(steps == 0, 1, steps))

    def codes(self, vectors: Array) -> Array:
        """Numbers from -128 to 127; or signs, whose product ranks as Hamming's distance does."""
        if self.precision == "int8":
            return np.asarray(np.clip(np.floor((vectors - self.starts) / self.steps), 0, 255) - 128)
        if self.precision == "binary":
            return 2 * (vectors > 0).astype(np.float32) - 1
        return vectors
