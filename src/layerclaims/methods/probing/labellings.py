"""The true labels and their shuffles, which together give a probe's permutation test.

A labelling gives a label to each scored row. Labelling 0 is the true one, and every later one is a
shuffle of it within the folds. A probe is fitted to a whole batch of labellings at once, because
they share all the work that depends only on the states.
"""

import functools
from dataclasses import dataclass

import numpy as np

from layerclaims.methods.probing.labels import Labels
from layerclaims.stats import splitting
from layerclaims.stats.arrays import Array, floats, ratio, unit_sums

_MAX_NUMBERS_PER_BATCH = 2**22
_MAX_CACHED_BYTES = 2**27  # Labellings that take more than this are drawn again for each layer.


@dataclass(frozen=True, eq=False)
class Labellings:
    """Draws any labelling by its number, so that every layer meets the same shuffles.

    Attributes
    ----------
    labels : The true labels of the scored rows.
    units : Each scored row's unit, of shape (scored rows,). A shuffle keeps a unit together.
    folds : Each scored row's fold, of shape (scored rows,). No label leaves its fold.
    shuffle_count : The number of labellings besides the true one.
    row_count : The number of rows in the whole design, scored or not, which limits a batch's size.
    """

    labels: Labels
    units: Array
    folds: Array
    shuffle_count: int
    seed: int
    row_count: int

    def batches(self, numbers_per_column: int = 0) -> list[range]:
        """Divide the labellings into batches that fit in memory.

        The true labelling is a batch by itself, as it may be fitted in a higher precision. Each
        score column of a labelling is taken to need one number for each row, or
        `numbers_per_column` if that is more.
        """
        numbers_per_labelling = max(self.row_count, numbers_per_column) * self.labels.score_columns
        batch_size = max(_MAX_NUMBERS_PER_BATCH // numbers_per_labelling, 1)
        stop = self.shuffle_count + 1
        batches = [range(1)]
        for start in range(1, stop, batch_size):
            batches.append(range(start, min(start + batch_size, stop)))
        return batches

    def get(self, batch: range) -> Array:
        """Return the labellings with these numbers.

        Classes have the shape (scored rows, labellings), and quantities add a last axis of columns.
        """
        if self._cached is None:
            return self._draw(batch)
        return self._cached[:, batch.start : batch.stop]

    def agreement(self) -> Array:
        """Measure how much of the true labels each labelling keeps, of shape (labellings,).

        1 is all of them, and 0 is what a free shuffle within the folds would keep by chance.
        """
        folds = np.unique(self.folds, return_inverse=True)[1]
        if self.labels.classes:
            agreement = self._agreement_of_classes(folds)
        else:
            agreement = self._agreement_of_quantities(folds)
        # If no fold has two different labels, the ratio is 0 / 0 and no shuffle changes anything.
        return floats(np.nan_to_num(agreement, nan=1))

    def _agreement_of_classes(self, folds: Array) -> Array:
        """Compute Cohen's kappa between each labelling and the true one."""
        counts = self.labels.class_counts(folds)
        fold_sizes = counts.sum(axis=1, keepdims=True)
        chance = np.sum(counts**2 / fold_sizes) / len(folds)
        shares_unchanged = []
        for batch in self.batches():
            is_unchanged = self.get(batch) == self.labels.values[:, None]
            shares_unchanged.append(np.mean(is_unchanged, axis=0))
        return ratio(np.concatenate(shares_unchanged) - chance, 1 - chance)

    def _agreement_of_quantities(self, folds: Array) -> Array:
        """Correlate each labelling with the true one, after centring both within the folds."""
        quantities = self.labels.values
        fold_means = unit_sums(quantities, folds) / np.bincount(folds)[:, None]
        row_means = fold_means[folds, None]  # (scored rows, 1, columns)
        centred = quantities[:, None] - row_means
        squared_distances = []
        for batch in self.batches():
            differences = self.get(batch) - row_means - centred
            squared_distances.append(np.sum(differences**2, axis=(0, 2)))
        # Two vectors of one length |v| whose correlation is r are 2 |v|² (1 - r) apart, squared.
        return 1 - ratio(np.concatenate(squared_distances), 2 * np.sum(centred**2))

    @functools.cached_property
    def _shuffles(self) -> splitting.LabelShuffles:
        units = np.unique(self.units, return_inverse=True)[1]
        return splitting.LabelShuffles(self.labels.values, units, self.folds, self.seed)

    @functools.cached_property
    def _cached(self) -> Array | None:
        """All the labellings, or None if they are too large to keep."""
        labelling_count = self.shuffle_count + 1
        bytes_per_labelling = self._draw(range(1)).nbytes
        if bytes_per_labelling * labelling_count > _MAX_CACHED_BYTES:
            return None
        return self._draw(range(labelling_count))

    def _draw(self, batch: range) -> Array:
        true_labels = self.labels.values
        if self.labels.classes:
            true_labels = true_labels.astype(np.int16)  # This saves memory.
        labellings = []
        for number in batch:
            if number == 0:
                labellings.append(true_labels)
            else:
                labellings.append(true_labels[self._shuffles(number)])
        return np.stack(labellings, axis=1)
