"""Reduce a model's pooled states to the arrays that the fixture of a study of pairs keeps.

The states are read twice, a block of pairs at a time, so that they are never all in memory. The
first pass finds each dimension's mean and variance, and the second computes everything else.

Here a view is one way to take a pair's cosines: under a pooling, or as "centred", "widths" or
"shares", which `similarity` defines.

docs/reference/formats.md lists the arrays. None of them holds a sentence or a pair's score.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.states import States
from layerclaims.methods.embeddings.comparison.options import ServingOption
from layerclaims.methods.embeddings.pairs.schema import PairSet, PairStimuli
from layerclaims.models import layers as layer_rules
from layerclaims.stats import geometry
from layerclaims.stats.arrays import CONSTANT, Array, floats, ratio
from layerclaims.stats.moments import Moments
from layerclaims.stats.quantising import Int8, Quantiser, pair_scores, prepared

# Statistics of single dimensions are too large to keep for every pair. They are summed over this
# many random parts of the pairs, which is enough for a jackknife interval.
PARTS = 10
_PAIRS_PER_BLOCK = 32


class LayerScaling(StrEnum):
    """The ways to put layers on one scale, in the order of the array "dimensions/updates"."""

    RAW = "raw"
    UNIT = "unit"
    Z_SCORE = "z-score"


class SetOfPairs(NamedTuple):
    """One set's pairs, in the order of the fixture.

    Attributes
    ----------
    spec : The set's table in the registration.
    state_rows : The row of each sentence among the model's states, of shape (pairs, 2).
    scores : Each pair's score from 0 to 1, or None if it has none.
    groups : Each pair's group number, if there are groups that a random part must not split.
    """

    spec: PairSet
    state_rows: Array
    scores: list[float | None]
    groups: Array | None = None


def set_arrays_from_states(
    stimuli: PairStimuli, pairs: SetOfPairs, model: str, states: States, pooling: str
) -> Arrays:
    """Compute one set's arrays, apart from those of its options.

    `model` is the model's id, and `pooling` is the pooling that is registered for it.
    """
    spec = pairs.spec
    layer_widths = states.widths or [states.width] * (states.blocks + 1)
    padded_width = max(layer_widths)  # Narrower layers are read with zeros after their end.
    prefix_bounds = [(0, width) for width in stimuli.prefix_widths(states.width)]
    prefix_masks = geometry.masks(prefix_bounds, padded_width)
    slice_masks = geometry.masks(stimuli.slice_bounds(states.width), padded_width)
    vector_layers = layer_rules.present(spec.kept_layers(model), {}, states.blocks)

    means, variances = _dimension_moments(pairs, states, pooling, padded_width)

    cosine_blocks: dict[str, list[Array]] = defaultdict(list)
    vector_blocks: dict[int, list[Array]] = defaultdict(list)
    dimension_sums = _DimensionSums(means, variances)
    for part, state_rows in _blocks(pairs):
        block = _read_pairs(states, state_rows, pooling)
        for view in states.poolings:
            pooled = block if view == pooling else _read_pairs(states, state_rows, view)
            cosine_blocks[view].append(_pair_cosines(pooled))
        cosine_blocks["centred"].append(_pair_cosines(block - means))

        first, second = block[:, 0, -1], block[:, 1, -1]  # the two sentences at the last layer
        cosine_blocks["widths"].append(geometry.slice_cosines(first, second, prefix_masks))
        cosine_blocks["shares"].append(geometry.contributions(first, second, slice_masks))

        for layer in vector_layers:
            unpadded = block[:, :, layer, : layer_widths[layer]]
            vector_blocks[layer].append(unpadded.astype(np.float32))
        if spec.dimensions:
            dimension_sums.add(part, block)

    # The blocks came part by part, and this index puts their pairs back in order.
    fixture_order = np.argsort(np.concatenate(_random_parts(pairs)))
    is_constant_layer = np.all(variances <= (CONSTANT * means) ** 2, axis=1)
    arrays: Arrays = {}
    for view, blocks in cosine_blocks.items():
        cosines = np.concatenate(blocks)[fixture_order]
        if view == "centred":
            cosines[:, is_constant_layer] = np.nan  # Centring leaves only rounding error there.
        arrays |= _view_arrays(view, cosines, pairs)
    if spec.dimensions:
        arrays |= dimension_sums.arrays()
    for layer, blocks in vector_blocks.items():
        arrays |= kept_vectors.stored(f"vectors/{layer}", np.concatenate(blocks)[fixture_order])
    return arrays


def _random_parts(pairs: SetOfPairs) -> list[Array]:
    """Split the pairs' indices into at most PARTS parts of about one size, keeping groups whole.

    Pairs and groups are both numbered in the order of a hash, so a run of them is a random sample.
    """
    if pairs.groups is None:
        count = len(pairs.state_rows)
        return np.array_split(np.arange(count), min(PARTS, count))
    group_sizes = np.bincount(pairs.groups)
    pairs_before_group = np.cumsum(group_sizes) - group_sizes
    part_of_group = pairs_before_group * PARTS // group_sizes.sum()
    part_of_pair = part_of_group[pairs.groups]
    return [np.flatnonzero(part_of_pair == part) for part in np.unique(part_of_pair)]


def _blocks(pairs: SetOfPairs) -> Iterator[tuple[int, Array]]:
    """Yield a part's number, and the rows among the states of a few of its pairs: (pairs, 2)."""
    for part, members in enumerate(_random_parts(pairs)):
        for start in range(0, len(members), _PAIRS_PER_BLOCK):
            yield part, pairs.state_rows[members[start : start + _PAIRS_PER_BLOCK]]


def _read_pairs(states: States, state_rows: Array, pooling: str) -> Array:
    """Read the states at rows of shape (pairs, 2), into the shape (pairs, 2, layers, width)."""
    sentences = floats(states.read(state_rows.ravel(), pooling, slice(None)))
    return sentences.reshape(*state_rows.shape, *sentences.shape[1:])


def _pair_cosines(block: Array) -> Array:
    """Take states of shape (pairs, 2, layers, width) to cosines of shape (pairs, layers)."""
    return geometry.cosine(block[:, 0], block[:, 1])


def _dimension_moments(
    pairs: SetOfPairs, states: States, pooling: str, width: int
) -> tuple[Array, Array]:
    """Return each dimension's mean and variance over the sentences, both (layers, width)."""
    # Moments takes data of shape (..., variables, observations). Each dimension is one variable
    # with a batch entry of its own, so that no covariance between dimensions is computed.
    moments = Moments.of(np.empty((states.blocks + 1, width, 1, 0)))
    for _, state_rows in _blocks(pairs):
        sentences = np.concatenate(_read_pairs(states, state_rows, pooling))
        moments += Moments.of(np.moveaxis(sentences, 0, -1)[..., None, :])
    return moments.mean[..., 0], moments.variance[..., 0]


def _view_arrays(view: str, cosines: Array, pairs: SetOfPairs) -> Arrays:
    """Build a view's arrays from its cosines, of shape (pairs, layers), which this overwrites.

    A fixture holds no NaN. So a layer at which some pair has no cosine, because of a zero vector,
    is marked as undefined and filled with zeros.
    """
    is_undefined = np.asarray(np.isnan(cosines).any(axis=0))
    cosines[:, is_undefined] = 0
    arrays = {f"{view}/pairs": cosines.astype(np.float32), f"{view}/undefined": is_undefined}
    if None in pairs.scores:
        return arrays

    # Each bin's moments give its mean cosine and the correlation, without storing any score.
    scores = floats(pairs.scores)
    bin_numbers = pairs.spec.bin_numbers(scores)
    variables = np.column_stack([cosines, scores])
    bins = [Moments.of(variables[bin_numbers == index].T) for index in range(len(pairs.spec.edges))]
    arrays[f"{view}/count"] = np.array([moments.count for moments in bins])
    arrays[f"{view}/mean"] = np.array([moments.mean for moments in bins])
    arrays[f"{view}/scatter"] = np.array([moments.scatter for moments in bins])
    return arrays


class _DimensionSums:
    """Add up, for each random part of the pairs, what single dimensions do between layers.

    The arrays under "dimensions/" are:

    - "updates", of shape (parts, scalings, layers - 1, width): the sum of each dimension's absolute
      change from one layer to the next, under each LayerScaling.
    - "ends", of shape (parts, 5, width): the sums of x, y, x², y² and xy, where x and y are a
      dimension's centred values at the first and the last layer.
    - "sizes", of shape (parts,): the number of sentences.
    - "means", of shape (2, width): the means that were subtracted from x and y.
    """

    def __init__(self, means: Array, variances: Array) -> None:
        self._means = means
        self._inverse_deviations = np.nan_to_num(ratio(1, np.sqrt(variances)))
        self._sums: dict[str, dict[int, Array]] = defaultdict(dict)

    def add(self, part: int, block: Array) -> None:
        """Add states of shape (pairs, 2, layers, width) to one part's sums."""
        sentences = block.reshape(-1, *block.shape[2:])
        centred = sentences - self._means
        scaled = {
            LayerScaling.RAW: sentences,
            LayerScaling.UNIT: ratio(sentences, np.linalg.norm(sentences, axis=-1, keepdims=True)),
            LayerScaling.Z_SCORE: centred * self._inverse_deviations,
        }
        updates = [np.abs(np.diff(scaled[scaling], axis=1)).sum(axis=0) for scaling in LayerScaling]
        first, last = centred[:, 0], centred[:, -1]
        block_sums = {
            "updates": np.stack(updates),
            "ends": np.sum([first, last, first**2, last**2, first * last], axis=1),
            "sizes": floats(len(sentences)),
        }
        for key, block_sum in block_sums.items():
            self._sums[key][part] = self._sums[key].get(part, 0.0) + block_sum

    def arrays(self) -> Arrays:
        arrays = {}
        for key, sums_by_part in self._sums.items():
            arrays[f"dimensions/{key}"] = np.stack(list(sums_by_part.values())).astype(np.float32)
        arrays["dimensions/means"] = self._means[[0, -1]]
        return arrays


def option_arrays(
    options: list[ServingOption], int8: Int8, state_rows: Array, states: States, pooling: str
) -> Arrays:
    """Compute each pair's similarity under each option, as arrays of shape (pairs,).

    `state_rows` has the row of each sentence among the states, with the shape (pairs, 2). The
    options must be in the order of their layers, so that each layer is read once.
    """
    arrays = {}
    for layer, layer_options in itertools.groupby(options, lambda option: option.layer):
        vectors = states.layer(state_rows.ravel(), pooling, layer)
        for option in layer_options:
            similarities = _similarities(vectors, option, int8, states.similarity)
            arrays[f"options/{option.key}"] = np.nan_to_num(similarities).astype(np.float32)
            is_undefined = np.isnan(similarities)  # A zero vector has no cosine.
            if is_undefined.any():
                arrays[f"options/{option.key}/undefined"] = is_undefined
    return arrays


def _similarities(vectors: Array, option: ServingOption, int8: Int8, similarity: str) -> Array:
    """Cut and quantise vectors of shape (2 × pairs, width), and compare each two in turn."""
    truncated = prepared(vectors[:, : option.width], similarity)
    # The buckets of int8 are fitted to the first and the second sentences together.
    quantiser = Quantiser.calibrated(option.precision, int8, similarity, [truncated])
    codes = floats(quantiser.codes(truncated))
    first, second = codes[0::2], codes[1::2]
    if quantiser.similarity == "cosine":
        return geometry.cosine(first, second)
    return pair_scores(first, second, quantiser.similarity)
