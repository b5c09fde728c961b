"""The fixture of a study of templates, which keeps its states' geometry exactly.

The statistics need only the inner products of a layer's vectors. So the fixture keeps each vector
as its coordinates in an orthonormal basis of their span, built up one vector at a time. Vector k
then has only k coordinates, however wide the model is:

    vector 1    a
    vector 2    b  c
    vector 3    d  e  f         is stored as  [a, b, c, d, e, f]

With `keep = "within-value"` each value's vectors have a span of their own. That takes far less
space, but the vectors of two values can no longer be compared.

The fixture's arrays are:

    coordinates   (layers, spans, numbers)   each span's triangle, row by row
    rank          (1,)                       the size of a span's basis
    failed        (layers, vectors)          which vectors were not finite, if any was
    tokens        (values, templates)        how many tokens each value took, if that is known
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.states import States
from layerclaims.methods.magnitudes.schema import TemplateStimuli
from layerclaims.stats import dispersion
from layerclaims.stats.arrays import Array

_MAX_UNPACKED_COORDINATES = 2_000_000  # How many are unpacked at once, unless one layer has more.


class SpanLayout(NamedTuple):
    """How one layer's vectors are divided into spans."""

    span_count: int
    vectors_per_span: int


def _span_layout(stimuli: TemplateStimuli) -> SpanLayout:
    value_count, template_count = stimuli.shape
    if stimuli.keep == "all":
        return SpanLayout(span_count=1, vectors_per_span=value_count * template_count)
    return SpanLayout(span_count=value_count, vectors_per_span=template_count)


def bytes_per_layer(stimuli: TemplateStimuli, width: int) -> int:
    """Compute the size of one layer's float32 coordinates, for a model of this width."""
    span_count, vectors_per_span = _span_layout(stimuli)
    rank = min(vectors_per_span, width)
    zeros_above_diagonal = rank * (rank - 1) // 2
    return 4 * span_count * (vectors_per_span * rank - zeros_above_diagonal)


def pack(stimuli: TemplateStimuli, states: States, pooling: str) -> Arrays:
    """Reduce a model's states to the fixture's arrays, reading one layer at a time."""
    span_count, vectors_per_span = _span_layout(stimuli)
    every_stimulus = np.arange(span_count * vectors_per_span)
    triangles, failures = [], []
    for layer in range(states.blocks + 1):
        vectors = states.read(every_stimulus, pooling, slice(layer, layer + 1))[:, 0]
        has_failed = ~np.isfinite(vectors).all(axis=-1)
        vectors = np.where(has_failed[:, None], 0, vectors)
        coordinates = dispersion.span_coordinates(vectors.reshape(span_count, vectors_per_span, -1))
        lower_triangle = np.tri(vectors_per_span, coordinates.shape[-1], dtype=bool)
        triangles.append(coordinates[:, lower_triangle].astype(np.float32))
        failures.append(has_failed)

    rank = min(vectors_per_span, states.width)
    arrays = {"coordinates": np.stack(triangles), "rank": np.array([rank])}
    if np.any(failures):
        arrays["failed"] = np.stack(failures)
    if states.token_counts is not None:
        arrays["tokens"] = states.token_counts.reshape(stimuli.shape)
    return arrays


def unpack(stimuli: TemplateStimuli, arrays: Arrays, layers: slice = slice(None)) -> Array:
    """Rebuild vectors of shape (layers, values, templates, rank). A failed vector is NaN."""
    triangles = arrays["coordinates"][layers]
    rank = int(arrays["rank"][0])
    span_count, vectors_per_span = _span_layout(stimuli)
    by_span = np.zeros((len(triangles), span_count, vectors_per_span, rank))
    by_span[..., np.tri(vectors_per_span, rank, dtype=bool)] = triangles
    vectors = by_span.reshape(len(triangles), *stimuli.shape, rank)
    if "failed" in arrays:
        has_failed = arrays["failed"][layers].reshape(vectors.shape[:-1])
        vectors[has_failed] = np.nan
    return vectors


def unpack_in_chunks(stimuli: TemplateStimuli, arrays: Arrays) -> Iterator[Array]:
    """Yield what `unpack` gives, a few layers at a time, so that a large study fits in memory."""
    triangles = arrays["coordinates"]
    layers_per_chunk = max(1, _MAX_UNPACKED_COORDINATES // triangles[0].size)
    for start in range(0, len(triangles), layers_per_chunk):
        yield unpack(stimuli, arrays, slice(start, start + layers_per_chunk))
