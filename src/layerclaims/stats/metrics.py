"""The metrics of a probe: how well its scores follow the labels.

A *labelling* is the true labels or one shuffle of them. Every metric has the same three methods:

- `tally(scores, truth)` summarises one fold, for many labellings at once. `scores` has the shape
  (rows, labellings, columns), where one labelling's scores may stand for all. `truth` holds class
  numbers, of the shape (rows, labellings). The tallies of several folds add up.
- `value(tally)` turns the sum of the tallies into the metric, of the shape (labellings,).
- `spread(scores, truth, folds)` gives what the interval of one labelling needs. Its arrays have
  the rows of all the folds, and no axis of labellings.

Two classes have one column of scores, and part at a score of zero.

References
----------
DeLong, DeLong and Clarke-Pearson (1988) and LeDell, Petersen and van der Laan (2015), for the AUC's
influence. Newcombe (2006), for its variance between independent rows. Forman and Scholz (2010), for
the mean of the folds' AUCs and the pooled counts of F1.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio, ratio_or_zero
from layerclaims.stats.correlation import rank_sums, ranks


class MetricSpread(NamedTuple):
    """What the interval of a metric needs.

    Attributes
    ----------
    influence : How far each row moves the metric, of the shape (rows,).
    trials : The size of a binomial that is as precise as the metric would be on independent rows.
    """

    influence: Array
    trials: float = np.inf


def predicted(scores: Array) -> Array:
    """Turn scores of the shape (..., columns) into class numbers of the shape (...)."""
    if scores.shape[-1] == 1:
        return (scores[..., 0] > 0).view(np.int8)
    return np.asarray(scores.argmax(axis=-1))


def _trials_of_mean(trials_by_class: Array) -> float:
    """Return the trials of a mean over classes, whose variances add up."""
    return float(len(trials_by_class) / np.mean(1 / trials_by_class))


@dataclass(frozen=True)
class Auc:
    """The AUC of each of `classes` against the rest, averaged over the classes and the folds."""

    classes: Array

    def _by_class(self, scores: Array, truth: Array) -> tuple[Array, Array]:
        """Return the scores and the mask of positives, both as (labellings, classes, rows)."""
        if scores.shape[2] > len(self.classes):
            scores = scores[:, :, self.classes]
        truth_by_labelling = np.ascontiguousarray(truth.T)
        is_positive = truth_by_labelling[:, None] == self.classes[:, None]
        return np.moveaxis(scores, 0, -1), is_positive

    def tally(self, scores: Array, truth: Array) -> Array:
        """Return the fold's AUC, by the Mann-Whitney rank sum, and a 1 that counts the fold."""
        class_scores, is_positive = self._by_class(scores, truth)
        positives = is_positive.sum(axis=-1)
        if len(class_scores) == 1:  # One ranking serves every labelling.
            sums = np.einsum("cr,lcr->lc", ranks(class_scores[0]), is_positive)
        else:
            sums = rank_sums(class_scores, is_positive)
        wins = sums - positives * (positives + 1) / 2
        auc = ratio(wins, positives * (len(truth) - positives)).mean(axis=1)
        return np.stack([auc, np.ones(len(auc))])

    def value(self, tally: Array) -> Array:
        sum_of_aucs, fold_count = tally
        return ratio(sum_of_aucs, fold_count)

    def spread(self, scores: Array, truth: Array, folds: Array) -> MetricSpread:
        """Compute influences from placements (DeLong et al. 1988), and Newcombe's (2006) trials.

        Placements are centred on the mean of all the folds, as one fold may have few groups.
        """
        (class_scores,), (is_positive,) = self._by_class(scores[:, None], truth[:, None])
        placements = np.empty(is_positive.shape)  # (classes, rows)
        weights = np.empty(is_positive.shape)
        fold_numbers = np.unique(folds)
        for fold in fold_numbers:
            rows = folds == fold
            placements[:, rows], side_sizes = _placements(
                class_scores[:, rows], is_positive[:, rows]
            )
            weights[:, rows] = 1 / side_sizes / len(fold_numbers)
        auc = np.sum(placements * weights * is_positive, axis=1)
        influence = np.mean((placements - auc[:, None]) * weights, axis=0)

        positives = 1 / np.sum((weights * is_positive) ** 2, axis=1)
        negatives = 1 / np.sum((weights * ~is_positive) ** 2, axis=1)
        dependence = (1 - auc) / (2 - auc) + auc / (1 + auc)  # of two pairs that share a row
        trials = positives * negatives / (1 + ((positives + negatives) / 2 - 1) * dependence)
        return MetricSpread(influence, _trials_of_mean(trials))


def _placements(scores: Array, is_positive: Array) -> tuple[Array, Array]:
    """Return each row's placement, and the number of rows on its side. All are (classes, rows).

    A placement is the share of the other side's rows with which a row is in the right order. A
    row's rank among all, less its rank on its own side, counts the other side's rows below it.
    """
    positives = is_positive.sum(axis=1, keepdims=True)
    negatives = is_positive.shape[1] - positives
    overall_ranks = ranks(scores)
    negatives_below = overall_ranks - ranks(np.where(is_positive, scores, np.inf))
    positives_below = overall_ranks - ranks(np.where(is_positive, np.inf, scores))
    placements = np.where(is_positive, negatives_below / negatives, 1 - positives_below / positives)
    return placements, np.where(is_positive, positives, negatives)


@dataclass(frozen=True)
class Accuracy:
    """The share of rows whose class is predicted correctly."""

    def tally(self, scores: Array, truth: Array) -> Array:
        """Count the correct rows, and all the rows."""
        correct = np.sum(predicted(scores) == truth, axis=0)
        return floats([correct, np.full(len(correct), len(truth))])

    def value(self, tally: Array) -> Array:
        correct, rows = tally
        return ratio(correct, rows)

    def spread(self, scores: Array, truth: Array, folds: Array) -> MetricSpread:
        is_correct = predicted(scores) == truth
        return MetricSpread((is_correct - is_correct.mean()) / len(truth), len(truth))


@dataclass(frozen=True)
class F1:
    """The mean F1 of `classes`, from counts that are pooled over the folds.

    A class's F1 is twice its true positives, over its actual rows plus its predicted rows.
    """

    classes: Array

    def tally(self, scores: Array, truth: Array) -> Array:
        """Return the numerator and the denominator of F1, each as (labellings, classes)."""
        guesses = predicted(scores)
        if scores.shape[2] == 1:
            is_positive = truth == 1
            true_positives = np.sum(is_positive & (guesses == 1), axis=0)
            denominator = is_positive.sum(axis=0) + guesses.sum(axis=0)
            return floats([2 * true_positives, denominator])[..., None]

        # Each labelling gets its own range of class numbers, so that one bincount serves them all.
        class_count = max(scores.shape[2], self.classes.max() + 1)
        labellings = truth.shape[1]
        offsets = class_count * np.arange(labellings)

        def count(offset_classes: Array) -> Array:
            counts = np.bincount(offset_classes.ravel(), minlength=class_count * labellings)
            return counts.reshape(labellings, class_count)[:, self.classes]

        actual = truth + offsets
        true_positives = count(actual[guesses == truth])
        return floats([2 * true_positives, count(actual) + count(guesses + offsets)])

    def value(self, tally: Array) -> Array:
        numerator, denominator = tally
        return floats(ratio_or_zero(numerator, denominator).mean(axis=-1))

    def spread(self, scores: Array, truth: Array, folds: Array) -> MetricSpread:
        """Compute influences by the delta method, as each F1 is a ratio of two counts."""
        numerator, denominator = self.tally(scores[:, None], truth[:, None])[:, 0]
        f1 = numerator / denominator
        guesses = predicted(scores)
        # By class number: what a hit adds to F1, and what each actual or predicted row takes away.
        gain, cost = np.zeros((2, max(guesses.max(), truth.max()) + 2))
        gain[self.classes] = 2 / denominator
        cost[self.classes] = f1 / denominator
        influence = (gain[truth] * (guesses == truth) - cost[truth] - cost[guesses]) / len(f1)
        return MetricSpread(influence, _trials_of_mean(denominator / (2 - f1)))


@dataclass(frozen=True)
class R2:
    """The mean R² of some columns of quantities. Here `truth` has the shape of the scores.

    Attributes
    ----------
    values : If the probe was fitted to classes that stand for numbers, each class's number. The
        R² is then that of those numbers, and `truth` holds class numbers as usual.
    columns : Otherwise, the quantities to average over.
    """

    values: Array | None = None
    columns: slice = field(default_factory=lambda: slice(None))

    def _as_numbers(self, scores: Array, truth: Array) -> tuple[Array, Array]:
        """Return the predicted and the actual numbers, each with a last axis of quantities."""
        if self.values is None:
            return floats(scores[..., self.columns]), truth[..., self.columns]
        if scores.shape[-1] == 1:  # The scores of the classes 0 and 1 were moved to part at zero.
            return floats(scores) + 0.5, floats(truth)[..., None]
        class_values = self.values - self.values.mean()
        predictions = scores @ class_values[: scores.shape[-1]]
        return predictions[..., None], class_values[truth][..., None]

    def tally(self, scores: Array, truth: Array) -> Array:
        """Count the rows, and add up the actual numbers, their squares and the squared errors."""
        predictions, actual = self._as_numbers(scores, truth)
        rows = np.full(actual.shape[1:], len(actual))
        squared_errors = np.sum((actual - predictions) ** 2, axis=0)
        return floats([rows, actual.sum(axis=0), np.sum(actual**2, axis=0), squared_errors])

    def value(self, tally: Array) -> Array:
        rows, total, squares, squared_errors = tally
        return floats(np.mean(1 - ratio(squared_errors, squares - total**2 / rows), axis=-1))

    def spread(self, scores: Array, truth: Array, folds: Array) -> MetricSpread:
        """Compute influences by the delta method, as 1 - R² is a ratio of two sums."""
        predictions, actual = self._as_numbers(scores, truth)
        squared_errors = (actual - predictions) ** 2
        squared_deviations = (actual - actual.mean(axis=0)) ** 2
        total = squared_deviations.sum(axis=0)
        unexplained = ratio(squared_errors.sum(axis=0), total)
        influences = ratio(unexplained * squared_deviations - squared_errors, total)
        return MetricSpread(influences.mean(axis=1))


Metric = Auc | Accuracy | F1 | R2
