"""The fixture of a study of templates, which keeps its states' geometry exactly.

It holds each layer's vectors as coordinates in their own span, which is a triangle of numbers
whatever the model's width. With `keep = "within-value"` each value has its own span.
"""

from collections.abc import Iterator

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.states import States
from layerclaims.methods.magnitudes.schema import TemplateStimuli
from layerclaims.stats import dispersion
from layerclaims.stats.arrays import Array

_PIECE = 2_000_000  # coordinates that are unpacked at once, unless one layer has more


def spans(spec: TemplateStimuli) -> tuple[int, int]:
    """How many spans a layer has, and how many vectors are in each."""
    count, carriers = spec.shape
    return (1, count * carriers) if spec.keep == "all" else (count, carriers)


def pack(spec: TemplateStimuli, states: States, pooling: str) -> Arrays:
    count, size = spans(spec)
    triangles, failed = [], []
    for layer in range(states.blocks + 1):
        vectors = states.read(np.arange(count * size), pooling, slice(layer, layer + 1))[:, 0]
        failed.append(~np.isfinite(vectors).all(axis=-1))
        usable = np.where(failed[-1][:, None], 0, vectors).reshape(count, size, -1)
        coordinates = dispersion.span_coordinates(usable)
        lower = np.tri(size, coordinates.shape[-1], dtype=bool)
        triangles.append(coordinates[:, lower].astype(np.float32))
    arrays = {"coordinates": np.stack(triangles), "rank": np.array([min(size, states.width)])}
    if np.any(failed):
        arrays["failed"] = np.stack(failed)
    if states.tokens is not None:
        arrays["tokens"] = states.tokens.reshape(spec.shape)
    return arrays


def unpack(spec: TemplateStimuli, arrays: Arrays, layers: slice = slice(None)) -> Array:
    """Shape (layers, values, templates, rank), with NaN for a failed vector."""
    packed, rank = arrays["coordinates"][layers], int(arrays["rank"][0])
    size = spans(spec)[1]
    full = np.zeros((*packed.shape[:2], size, rank))
    full[..., np.tri(size, rank, dtype=bool)] = packed
    full = full.reshape(len(packed), *spec.shape, rank)
    if "failed" in arrays:
        full[arrays["failed"][layers].reshape(full.shape[:-1])] = np.nan
    return full


def pieces(spec: TemplateStimuli, arrays: Arrays) -> Iterator[Array]:
    """`unpack`, a few layers at a time."""
    packed = arrays["coordinates"]
    step = max(1, _PIECE // packed[0].size)
    return (unpack(spec, arrays, slice(i, i + step)) for i in range(0, len(packed), step))
