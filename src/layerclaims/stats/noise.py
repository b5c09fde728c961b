"""Gaussian noise for the placebos of a rehearsal, which carries nothing about any label."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from layerclaims.errors import TooLarge
from layerclaims.stats.arrays import Array, floats, ratio

NEIGHBOURS = 0.9  # the correlation of one layer with the next
MAX_NUMBERS = 250_000_000
STRONG = 4.0  # the size of a planted effect that any sound test should notice


def standardised(values: Array) -> Array:
    return floats(np.nan_to_num(ratio(values - values.mean(axis=0), values.std(axis=0))))


@dataclass(frozen=True)
class Simulation:
    """What to simulate in place of the experiments that only a real model could run.

    Attributes
    ----------
    blocks, heads : The size of the simulated model.
    tokens_per_word : How many positions each word or mark of a prompt takes.
    effect : The planted effect, of either sign, in standard deviations of one row's effect.
    is_uneven : Whether each cell gets the effect with a random sign, which moves contrasts.
    has_gap : Whether a patch's source differs from its text even where no edit has an effect.
    is_noiseless : Whether every row has its expected value, so that a statistic has its true one.
    """

    blocks: int
    heads: int
    tokens_per_word: int = 1
    effect: float = 0
    is_uneven: bool = False
    has_gap: bool = False
    is_noiseless: bool = False


class Noise:
    """One model's. It shares `kinship` of its variance with any other's of the same seed."""

    def __init__(
        self, layers: Sequence[int], width: int, seed: Sequence[int], model: int, kinship: float
    ) -> None:
        self.layers, self.width, self._kinship = layers, width, kinship
        self._seed, self._model_seed = seed, [*seed, 1 + model]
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

    def unchanging(self, keys: Iterable[Hashable]) -> Array:
        """Draw states of shape (keys, 1, width) that are the same in every layer and model."""
        numbers: dict[Hashable, int] = {}
        rows = [numbers.setdefault(key, len(numbers)) for key in keys]
        rng = np.random.default_rng([*self._seed, 0, 1])
        return rng.standard_normal((len(numbers), 1, self.width), np.float32)[rows]

    def stream(self, name: str) -> np.random.Generator:
        """Return a generator of this model's that gives the same numbers for the same name."""
        name_as_number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        return np.random.default_rng([*self._model_seed, name_as_number])

    def lean(self, states: Array, rows: Array, towards: Array, by: Array) -> None:
        """Raise each row's product with another, `by` so many of its standard deviations."""
        weights = (by / np.sqrt(self.width)).astype(np.float32)
        matrix = sparse.csr_array((weights, (rows, towards)), (len(states),) * 2)
        states += (matrix @ states.reshape(len(states), -1)).reshape(states.shape)
