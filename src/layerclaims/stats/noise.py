"""Gaussian states that carry nothing, and that are alike from layer to layer as real ones are."""

import copy
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy import sparse

from layerclaims.errors import TooLarge
from layerclaims.stats.arrays import Array, floats, ratio

NEIGHBOURS = 0.9  # the correlation of one layer with the next
MAX_NUMBERS = 250_000_000


def standardised(values: Array) -> Array:
    return floats(np.nan_to_num(ratio(values - values.mean(axis=0), values.std(axis=0))))


class Noise:
    """One model's. It shares `kinship` of its variance with any other's of the same seed."""

    def __init__(
        self, layers: Sequence[int], width: int, seed: Sequence[int], model: int, kinship: float
    ) -> None:
        self.layers, self.width, self._kinship = layers, width, kinship
        self.common, self._own = (np.random.default_rng([*seed, n]) for n in (0, 1 + model))

    def like(self, keys: Iterable[Hashable]) -> Array:
        """States of unit variance, of shape (keys, layers, width). Equal keys get equal ones."""
        numbers: dict[Hashable, int] = {}
        rows = [numbers.setdefault(key, len(numbers)) for key in keys]
        if len(rows) * len(self.layers) * self.width > MAX_NUMBERS:
            raise TooLarge(
                f"A placebo of {len(rows):,} texts, {len(self.layers)} layers and the width "
                f"{self.width} is over {MAX_NUMBERS:,} numbers. Rehearse with a lower --width."
            )
        shape = len(numbers), len(self.layers), self.width
        found = self._own.standard_normal(shape, np.float32)
        if self._kinship:
            found *= (1 - self._kinship) ** 0.5
            found += self._kinship**0.5 * self.common.standard_normal(shape, np.float32)
        for place, kept in enumerate((NEIGHBOURS ** np.diff(self.layers)).tolist(), 1):
            found[:, place] = kept * found[:, place - 1] + (1 - kept**2) ** 0.5 * found[:, place]
        return found if len(numbers) == len(rows) else found[rows]

    def over(self, layers: int, width: int) -> "Noise":
        """More of this model's, in another shape."""
        found = copy.copy(self)
        found.layers, found.width = range(layers), width
        return found

    def lean(self, states: Array, rows: Array, towards: Array, by: Array) -> None:
        """Raise each row's product with another, `by` so many of its standard deviations."""
        weights = (by / np.sqrt(self.width)).astype(np.float32)
        matrix = sparse.csr_array((weights, (rows, towards)), (len(states),) * 2)
        states += (matrix @ states.reshape(len(states), -1)).reshape(states.shape)
