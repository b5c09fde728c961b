"""Folds and shuffles that keep each unit's rows together. Units are numbered from 0.

References
----------
Winkler et al. (2015), Multi-level block permutation.
"""

import warnings

import numpy as np

from layerclaims.stats.arrays import Array


def _firsts(units: Array) -> Array:
    return np.unique(units, return_index=True)[1]


def is_uniform(labels: Array, units: Array) -> bool:
    """Whether all the rows of each unit have one label."""
    return bool(np.array_equal(labels, labels[_firsts(units)][units]))


def folds(classes: Array | None, units: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold, stratified by any classes.

    Units with one class each are stratified as they are, whatever their sizes. A shuffle of their
    labels within the folds is then as likely a labelling as the true one.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    units = rng.permutation(units.max() + 1)[units]
    found = np.arange(units.max() + 1) % count
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The (least populated|number of unique)")
        if classes is None or np.bincount(classes).max() < count:
            pass
        elif not is_uniform(classes, units):
            for fold, (_, held) in enumerate(
                StratifiedGroupKFold(count).split(units, classes, units)
            ):
                found[units[held]] = fold
        elif np.bincount(own := classes[_firsts(units)]).max() >= count:
            for fold, (_, held) in enumerate(StratifiedKFold(count).split(own, own)):
                found[held] = fold
    return np.unique(found[units], return_inverse=True)[1]  # as a fold may be left empty


class Shuffles:
    """For each row, a row of its own block to take its label from.

    Units that each have one label trade labels. Otherwise units of one size trade all theirs, and
    each shuffles what it gets. A unit lies in one block.
    """

    def __init__(self, labels: Array, units: Array, blocks: Array, seed: int) -> None:
        self.units, self.seed, self._firsts = units, seed, _firsts(units)
        self._is_uniform = is_uniform(labels, units)
        sizes = 0 if self._is_uniform else np.bincount(units)
        self._kinds = blocks[self._firsts] * (len(units) + 1) + sizes  # which may trade
        self._by_kind = np.argsort(self._kinds, kind="stable")
        self._by_unit, self._starts = np.argsort(units, kind="stable"), np.cumsum(sizes) - sizes

    def __call__(self, number: int) -> Array:
        """The shuffle of this number, which every layer meets."""
        rng, units = np.random.default_rng([self.seed, number]), self.units
        givers = np.empty(len(self._kinds), int)
        givers[self._by_kind] = np.argsort(self._kinds + rng.random(len(givers)))
        if self._is_uniform:
            return np.asarray(self._firsts[givers][units])
        mixed, own = np.argsort(units + rng.random(len(units))), units[self._by_unit]
        found = np.empty(len(units), int)
        found[self._by_unit] = mixed[
            np.arange(len(units)) + (self._starts[givers] - self._starts)[own]
        ]
        return found
