"""Arrays with a first axis of layers: stack them, and index them by the layers' own numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from layerclaims.stats.arrays import Array


def stack_layers(layers: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Stack the layers' arrays along a new first axis. Zeros fill out a layer that is narrower."""
    stacks = {}
    for key in layers[0]:
        arrays = [np.asarray(layer[key]) for layer in layers]
        largest_shape = np.max([array.shape for array in arrays], axis=0)
        stack = np.zeros((len(arrays), *largest_shape), arrays[0].dtype)
        for position, array in enumerate(arrays):
            corner = tuple(slice(length) for length in array.shape)
            stack[position, ...][corner] = array
        stacks[key] = stack
    return stacks


def with_unread_layers(array: Array, layers: Sequence[int], depth: int) -> Array:
    """Spread an array of shape (len(layers), ...) over (depth, ...), with NaN at other layers."""
    if len(layers) == depth:
        return array
    dtype = np.result_type(array, np.float32)
    padded = np.full((depth, *array.shape[1:]), np.nan, dtype)
    padded[list(layers)] = array
    return padded
