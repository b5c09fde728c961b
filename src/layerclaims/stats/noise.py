"""Gaussian noise in the place of a model's states, for the simulated evidence of a rehearsal.

The noise carries nothing about any label, until an effect is planted in it.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from layerclaims.errors import TooLarge
from layerclaims.stats.arrays import Array, ratio_or_zero

_LAYER_CORRELATION = 0.9  # between one layer and the next
MAX_NUMBERS = 250_000_000  # the size of the largest array that a rehearsal will simulate
STRONG_EFFECT = 4.0  # the size of a planted effect that any sound test should notice


def standardised(values: Array) -> Array:
    """Give each column a mean of 0 and a standard deviation of 1. A constant column becomes 0."""
    return ratio_or_zero(values - values.mean(axis=0), values.std(axis=0))


@dataclass(frozen=True)
class SimulationSettings:
    """What to simulate in place of the experiments that only a real model could run.

    Attributes
    ----------
    blocks, heads : The size of the simulated model.
    tokens_per_word : How many positions each word or mark of a prompt takes.
    effect : The planted effect, of either sign, in standard deviations of one row's effect.
    is_uneven : Whether each cell gets the effect with a random sign, which moves contrasts.
    is_in_one_cell : Whether only the last cell of each grid gets the effect.
    has_gap : Whether a patch's source differs from its text even where no edit has an effect.
    is_noiseless : Whether every row has its expected value, so that a statistic has its true one.
    """

    blocks: int
    heads: int
    tokens_per_word: int = 1
    effect: float = 0
    is_uneven: bool = False
    is_in_one_cell: bool = False
    has_gap: bool = False
    is_noiseless: bool = False


class Noise:
    """The source of one simulated model's states.

    Parameters
    ----------
    layers : The numbers of the layers to simulate, in rising order.
    width : The number of dimensions.
    seed : The seed of the simulation, which all its models share.
    model : This model's number within the simulation.
    kinship : The share of its variance that this model has in common with the others.

    Attributes
    ----------
    common : A generator that gives the same numbers in every model of the simulation.
    """

    def __init__(
        self, layers: Sequence[int], width: int, seed: Sequence[int], model: int, kinship: float
    ) -> None:
        self.layers = layers
        self.width = width
        self.common = np.random.default_rng([*seed, 0])
        self._kinship = kinship
        self._seed = seed
        self._model_seed = [*seed, 1 + model]
        self._model_rng = np.random.default_rng(self._model_seed)

    def draw_states(self, keys: Iterable[Hashable]) -> Array:
        """Draw states of unit variance, as (keys, layers, width). Equal keys get equal states."""
        rows, distinct_count = _number_keys(keys)
        if len(rows) * len(self.layers) * self.width > MAX_NUMBERS:
            raise TooLarge(
                f"A placebo of {len(rows):,} texts, {len(self.layers)} layers and the width "
                f"{self.width} is over {MAX_NUMBERS:,} numbers. Rehearse with a lower --width."
            )
        shape = distinct_count, len(self.layers), self.width
        states = self._model_rng.standard_normal(shape, np.float32)
        if self._kinship:
            states *= (1 - self._kinship) ** 0.5
            states += self._kinship**0.5 * self.common.standard_normal(shape, np.float32)
        # Each layer is a mix of the one before it and fresh noise, as in an autoregressive process.
        correlations = (_LAYER_CORRELATION ** np.diff(self.layers)).tolist()
        for position, correlation in enumerate(correlations, start=1):
            fresh = (1 - correlation**2) ** 0.5 * states[:, position]
            states[:, position] = correlation * states[:, position - 1] + fresh
        return states if distinct_count == len(rows) else states[rows]

    def draw_unchanging_states(self, keys: Iterable[Hashable]) -> Array:
        """Draw states of shape (keys, 1, width) that are the same in every layer and model."""
        rows, distinct_count = _number_keys(keys)
        rng = np.random.default_rng([*self._seed, 0, 1])
        return rng.standard_normal((distinct_count, 1, self.width), np.float32)[rows]

    def stream(self, name: str) -> np.random.Generator:
        """Return a generator of this model's that gives the same numbers for the same name."""
        name_as_number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        return np.random.default_rng([*self._model_seed, name_as_number])

    def plant_similarity(self, states: Array, rows: Array, towards: Array, by: Array) -> None:
        """Plant a similarity, by adding a little of some rows' states to others in place.

        The last three arrays have an entry for each pair. The dot product of row `rows[i]` with row
        `towards[i]` rises by `by[i]` standard deviations of such a product.
        """
        weights = (by / np.sqrt(self.width)).astype(np.float32)
        mixing = sparse.csr_array((weights, (rows, towards)), shape=(len(states), len(states)))
        states += (mixing @ states.reshape(len(states), -1)).reshape(states.shape)


def _number_keys(keys: Iterable[Hashable]) -> tuple[list[int], int]:
    """Number the keys in the order of first appearance, and count the distinct ones."""
    numbers: dict[Hashable, int] = {}
    rows = [numbers.setdefault(key, len(numbers)) for key in keys]
    return rows, len(numbers)
