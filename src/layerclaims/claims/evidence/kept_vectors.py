"""Keep vectors in a fixture at half precision, without letting an offset swallow their variation.

float16 has about three digits, so it would turn 8000.01 and 8000.02 into one number. The mean of
such a dimension is therefore stored by itself, and only the deviations from it are rounded.
"""

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.stats.arrays import Array, floats

# Beyond this ratio of mean to spread, float16's step is about a tenth of the spread or more.
_LARGE_OFFSET = 100
_LARGEST_STORED_EXPONENT = 14  # Scaled values stay below 2**14, and float16 overflows near 2**16.


def stored(name: str, vectors: Array) -> Arrays:
    """Return the arrays that keep vectors of shape (..., width) under this name.

    They are NAME in float16, "NAME/scale" of shape (1,), and "NAME/offset" of shape (width,) if any
    dimension needs one.
    """
    rows = vectors.reshape(-1, vectors.shape[-1])
    means = rows.mean(axis=0, dtype=np.float64)
    needs_offset = np.abs(means) > _LARGE_OFFSET * rows.std(axis=0, dtype=np.float64)
    if not needs_offset.any():
        return _in_float16(name, vectors)
    offset = np.where(needs_offset, means, 0)
    return _in_float16(name, vectors - offset) | {f"{name}/offset": offset}


def restored(name: str, rounded: Array, arrays: Arrays) -> Array:
    """Undo the scale and offset of `rounded`, which is the fixture's array of this name."""
    return floats(floats(rounded) * arrays[f"{name}/scale"] + arrays.get(f"{name}/offset", 0))


def _in_float16(name: str, vectors: Array) -> Arrays:
    """Scale vectors into float16's range and round them. A power of two scales without error."""
    _, largest_exponent = np.frexp(np.abs(vectors).max())
    scale = 2.0 ** (largest_exponent - _LARGEST_STORED_EXPONENT)
    return {name: (vectors / scale).astype(np.float16), f"{name}/scale": np.array([scale], float)}
