"""What the fixture of a study of pairs keeps of their pooled states.

The states are read twice, a block of pairs at a time, so memory does not grow with their number.
docs/formats.md lists the arrays. None holds a sentence or a pair's score.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.states import States
from layerclaims.methods.embeddings.comparison.options import Option
from layerclaims.methods.embeddings.pairs.schema import PairSet, PairStimuli
from layerclaims.models import layers as layer_rules
from layerclaims.stats import geometry
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio
from layerclaims.stats.moments import Moments
from layerclaims.stats.quantising import Int8, Quantiser, pair_scores, prepared

PARTS = 10  # per-dimension means are kept for so many random parts, which gives them an interval
_BLOCK = 32


class Scaling(StrEnum):
    """How the layers are put on one scale, in the order of the stored updates."""

    RAW = "raw"
    UNIT = "unit"
    Z_SCORE = "z-score"


class Places(NamedTuple):
    """One set's pairs: each sentence's place among the stimuli, and each pair's score and group."""

    spec: PairSet
    places: Array  # (pairs, 2)
    scores: list[float | None]
    groups: Array | None = None


def _parts(sample: Places) -> list[Array]:
    """The pairs in a few random parts, which split no group. Both are in the order of a hash."""
    if sample.groups is None:
        return np.array_split(np.arange(len(sample.places)), min(PARTS, len(sample.places)))
    sizes = np.bincount(sample.groups)
    part = ((np.cumsum(sizes) - sizes) * PARTS // sizes.sum())[sample.groups]
    return [np.flatnonzero(part == each) for each in np.unique(part)]


def _blocks(sample: Places) -> Iterator[tuple[int, Array]]:
    """The places of a few pairs at a time, each block within one part."""
    for part, members in enumerate(_parts(sample)):
        for start in range(0, len(members), _BLOCK):
            yield part, sample.places[members[start : start + _BLOCK]]


def _read(states: States, places: Array, pooling: str) -> Array:
    """Shape (pairs, 2, layers, width)."""
    flat = floats(states.read(places.ravel(), pooling, slice(None)))
    return flat.reshape(*places.shape, *flat.shape[1:])


def _dimension_sums(block: Array, overall: Moments) -> dict[str, Array]:
    """Sums over a block's sentences: each layer's absolute update, and first-last products."""
    vectors = block.reshape(-1, *block.shape[2:])
    centred = vectors - overall.mean[..., 0]
    scaled = (
        vectors,
        ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True)),
        centred * np.nan_to_num(ratio(1, np.sqrt(overall.variance[..., 0]))),
    )
    first, last = centred[:, 0], centred[:, -1]
    return {
        "updates": np.stack([np.abs(np.diff(each, axis=1)).sum(axis=0) for each in scaled]),
        "ends": np.sum([first, last, first**2, last**2, first * last], axis=1),
        "sizes": floats(len(vectors)),
    }


def _bin_moments(view: Array, scores: Array, edges: list[float]) -> Arrays:
    bins = np.searchsorted(edges, scores, side="right") - 1
    both = np.column_stack([view, scores])
    found = [Moments.of(both[bins == index].T) for index in range(len(edges))]
    return {key: np.array([getattr(each, key) for each in found]) for key in vars(found[0])}


def reduce(
    stimuli: PairStimuli, sample: Places, model: str, states: States, pooling: str
) -> Arrays:
    spec, scores, width = sample.spec, sample.scores, states.width
    in_order = np.argsort(np.concatenate(_parts(sample)))
    widths = states.widths or [width] * (states.blocks + 1)
    prefixes = geometry.masks([(0, each) for each in stimuli.prefix_widths(width)], max(widths))
    slices = geometry.masks(stimuli.slice_bounds(width), max(widths))
    kept = layer_rules.present(spec.kept_layers(model), {}, states.blocks)

    overall = Moments.of(np.empty((states.blocks + 1, max(widths), 1, 0)))
    for _, block in _blocks(sample):
        sentences = np.concatenate(_read(states, block, pooling))
        overall += Moments.of(np.moveaxis(sentences, 0, -1)[..., None, :])

    views: dict[str, list[Array]] = defaultdict(list)
    sums: dict[str, dict[int, Any]] = defaultdict(lambda: defaultdict(float))
    vectors: dict[int, list[Array]] = defaultdict(list)
    for part, block in _blocks(sample):
        own = _read(states, block, pooling)
        for rule in states.poolings:
            pooled = own if rule == pooling else _read(states, block, rule)
            views[rule].append(geometry.cosine(pooled[:, 0], pooled[:, 1]))
        centred = own - overall.mean[..., 0]
        views["centred"].append(geometry.cosine(centred[:, 0], centred[:, 1]))
        views["widths"].append(geometry.slice_cosines(own[:, 0, -1], own[:, 1, -1], prefixes))
        views["shares"].append(geometry.contributions(own[:, 0, -1], own[:, 1, -1], slices))
        for layer in kept:
            vectors[layer].append(own[:, :, layer, : widths[layer]].astype(np.float32))
        for key, total in _dimension_sums(own, overall).items() if spec.dimensions else ():
            sums[key][part] += total

    arrays: Arrays = {}
    constant = np.all(overall.variance <= (CONSTANT * overall.mean) ** 2, axis=(1, 2))
    for view, blocks in views.items():
        cosines = np.concatenate(blocks)[in_order]
        # A zero vector has no cosine, nor has a constant layer once it is centred.
        undefined = np.isnan(cosines).any(axis=0) | (constant if view == "centred" else False)
        cosines[:, undefined] = 0
        arrays |= {f"{view}/pairs": cosines.astype(np.float32), f"{view}/undefined": undefined}
        if None not in scores:
            found = _bin_moments(cosines, floats(scores), list(spec.edges.values()))
            arrays |= {f"{view}/{key}": array for key, array in found.items()}
    for key, by_part in sums.items():
        arrays[f"dimensions/{key}"] = np.stack(list(by_part.values())).astype(np.float32)
    if spec.dimensions:
        arrays["dimensions/means"] = overall.mean[[0, -1], :, 0]
    for layer, blocks in vectors.items():
        arrays |= kept_vectors.stored(f"vectors/{layer}", np.concatenate(blocks)[in_order])
    return arrays


def of_options(
    options: list[Option], int8: Int8, places: Array, states: States, pooling: str
) -> Arrays:
    """Each pair's similarity under each option. Both sides share the buckets of int8."""
    arrays = {}
    for layer, own in itertools.groupby(options, lambda option: option.layer):
        vectors = states.layer(places.ravel(), pooling, layer)
        for option in own:
            cut = prepared(vectors[:, : option.width], states.similarity)
            quantiser = Quantiser.calibrated(option.precision, int8, states.similarity, [cut])
            sides = (codes := floats(quantiser.codes(cut)))[0::2], codes[1::2]
            if quantiser.similarity == "cosine":
                found = geometry.cosine(*sides)
            else:
                found = pair_scores(*sides, quantiser.similarity)
            arrays[f"options/{option.key}"] = np.nan_to_num(found).astype(np.float32)
            if np.isnan(found).any():  # a zero vector has no cosine
                arrays[f"options/{option.key}/undefined"] = np.isnan(found)
    return arrays
