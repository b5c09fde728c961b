"""Folds and shuffles of labels that keep each unit's rows together.

`units` has the shape (rows,), and numbers each row's unit from 0.

References
----------
Winkler et al. (2015), Multi-level block permutation.
"""

import warnings

import numpy as np

from layerclaims.stats.arrays import Array


def _first_rows(units: Array) -> Array:
    """Return the position of each unit's first row."""
    return np.unique(units, return_index=True)[1]


def _has_one_label_per_unit(labels: Array, units: Array) -> bool:
    """Say whether all the rows of each unit have the same label."""
    unit_labels = labels[_first_rows(units)]
    return bool(np.array_equal(labels, unit_labels[units]))


def folds(classes: Array | None, units: Array, count: int, rng: np.random.Generator) -> Array:
    """Deal the units into at most `count` folds, and return each row's fold.

    The folds are stratified by `classes`, which holds each row's class number, if there are any.
    """
    shuffled_units = rng.permutation(units.max() + 1)[units]
    with warnings.catch_warnings():
        # scikit-learn warns of rare classes, which the probe's own checks report.
        warnings.filterwarnings("ignore", "The (least populated|number of unique)")
        unit_folds = _unit_folds(classes, shuffled_units, count)
    # A fold may be left empty, so the folds are numbered again.
    return np.unique(unit_folds[shuffled_units], return_inverse=True)[1]


def _unit_folds(classes: Array | None, units: Array, count: int) -> Array:
    """Return each unit's fold. If no class is large enough to stratify, units are dealt in turn."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    unit_folds = np.arange(units.max() + 1) % count
    if classes is None or np.bincount(classes).max() < count:
        return unit_folds
    if not _has_one_label_per_unit(classes, units):
        splits = StratifiedGroupKFold(count).split(units, classes, units)
        for fold, (_, held_out_rows) in enumerate(splits):
            unit_folds[units[held_out_rows]] = fold
        return unit_folds
    # Units with one class each are stratified whatever their sizes. A shuffle of their labels
    # within the folds is then as likely a labelling as the true one.
    unit_classes = classes[_first_rows(units)]
    if np.bincount(unit_classes).max() >= count:
        splits = StratifiedKFold(count).split(unit_classes, unit_classes)
        for fold, (_, held_out_units) in enumerate(splits):
            unit_folds[held_out_units] = fold
    return unit_folds


class LabelShuffles:
    """Shuffles of labels that respect the units, by block permutation (Winkler et al. 2015).

    If every unit has one label, the units trade labels. Otherwise units of equal size trade all
    their labels, and each shuffles those that it gets.

    `blocks` holds each row's block, such as its fold, and labels never leave their block. All the
    rows of a unit must lie in one block.
    """

    def __init__(self, labels: Array, units: Array, blocks: Array, seed: int) -> None:
        self._units = units
        self._seed = seed
        self._first_rows = _first_rows(units)
        self._has_one_label_per_unit = _has_one_label_per_unit(labels, units)
        sizes = np.bincount(units)
        # Two units may trade if they are in the same pool.
        self._pools = blocks[self._first_rows] * (len(units) + 1)
        if not self._has_one_label_per_unit:
            self._pools = self._pools + sizes
        self._units_by_pool = np.argsort(self._pools, kind="stable")
        self._rows_by_unit = np.argsort(units, kind="stable")
        self._unit_starts = np.cumsum(sizes) - sizes  # in `_rows_by_unit`

    def __call__(self, number: int) -> Array:
        """Return, for each row, the row to take its label from in the shuffle with this number.

        The same number always gives the same shuffle, so that every layer meets the same ones.
        """
        rng = np.random.default_rng([self._seed, number])
        units = self._units
        # Adding a random fraction before sorting shuffles the entries that have the same integer.
        source_units = np.empty(len(self._pools), int)
        source_units[self._units_by_pool] = np.argsort(self._pools + rng.random(len(self._pools)))
        if self._has_one_label_per_unit:
            return np.asarray(self._first_rows[source_units][units])

        shuffled_within_units = np.argsort(units + rng.random(len(units)))
        # With the rows sorted by unit, a unit's k-th row takes the k-th of its source unit's.
        offsets = self._unit_starts[source_units] - self._unit_starts
        positions = np.arange(len(units)) + offsets[units[self._rows_by_unit]]
        source_rows = np.empty(len(units), int)
        source_rows[self._rows_by_unit] = shuffled_within_units[positions]
        return source_rows
