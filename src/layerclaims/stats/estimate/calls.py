"""Repeat a call to NumPy with other arrays in the place of its Estimates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate.fields import EstimateFields


class NumpyCall:
    """A call that has Estimates among its arguments, which may be inside lists and tuples.

    For ``np.stack([a, b], axis=1)``, `estimates` is ``[a, b]``, and ``call(x, y)`` computes
    ``np.stack([x, y], axis=1)``. So one call can be made on the values, and then on each replicate.
    """

    def __init__(
        self, function: Callable[..., Any], args: Sequence[object], options: Mapping[str, object]
    ) -> None:
        self.function = function
        self._keywords = list(options)
        self._arguments = [list(args), list(options.values())]
        self.estimates = _find_estimates(self._arguments)

    def __call__(self, *arrays: Array) -> Any:
        """Call the function with one of `arrays` in the place of each Estimate, in order."""
        positional, by_keyword = _substitute(self._arguments, iter(arrays))
        return self.function(*positional, **dict(zip(self._keywords, by_keyword, strict=True)))

    def on_values(self) -> Any:
        """Call the function on the Estimates' values."""
        return self(*(floats(estimate.value) for estimate in self.estimates))

    def on_replicates(self, *draws: Array) -> Array:
        """Call the function on one replicate at a time, so that it need not know of their axis.

        The replicates lie along the last axis of each array, and of the result.
        """
        replicates = zip(*(np.moveaxis(array, -1, 0) for array in draws), strict=True)
        return np.stack([self(*arrays) for arrays in replicates], axis=-1)


def _find_estimates(argument: object) -> list[EstimateFields]:
    """List the Estimates in an argument, in the order in which `_substitute` replaces them."""
    if isinstance(argument, EstimateFields):
        return [argument]
    estimates = []
    if isinstance(argument, list | tuple):
        for element in argument:
            estimates += _find_estimates(element)
    return estimates


def _substitute(argument: object, arrays: Iterator[Array]) -> Any:
    """Copy an argument, with the next of `arrays` in the place of each Estimate."""
    if isinstance(argument, EstimateFields):
        return next(arrays)
    if isinstance(argument, list):
        return [_substitute(element, arrays) for element in argument]
    if isinstance(argument, tuple):
        return tuple(_substitute(element, arrays) for element in argument)
    return argument
