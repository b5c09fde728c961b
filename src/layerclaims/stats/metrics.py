"""How well scores follow labels: for many labellings at once, and each row's influence for one.

Scores have the shape (rows, labellings, columns). A class is its number, of shape (rows,
labellings). Scores of one labelling may stand for all. A metric is tallied fold by fold, and
its value comes from the sum of the tallies.

References
----------
DeLong, DeLong and Clarke-Pearson (1988) and LeDell, Petersen and van der Laan (2015), for the AUC's
influence. Newcombe (2006), for its variance between independent rows. Forman and Scholz (2010), for
the mean of the folds' AUCs and the pooled counts of F1.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.correlation import rank_sums, ranks


class Spread(NamedTuple):
    """What one labelling's interval needs."""

    influence: Array  # of each row
    trials: float = np.inf  # of a binomial as precise as the metric would be on independent rows


def predicted(scores: Array) -> Array:
    """The number of each row's class."""
    return (scores[..., 0] > 0).view(np.int8) if scores.shape[-1] == 1 else scores.argmax(axis=-1)


def _of_macro(trials: Array) -> float:
    """The trials of a mean over classes, from each one's."""
    return float(len(trials) / np.mean(1 / trials))


@dataclass(frozen=True)
class Auc:
    """The mean, over folds and over these classes, of the AUC of a class against the rest."""

    classes: Array

    def _sides(self, scores: Array, truth: Array) -> tuple[Array, Array]:
        """The scores and whether each row is a positive, both (labellings, classes, rows)."""
        own = scores if scores.shape[2] <= len(self.classes) else scores[:, :, self.classes]
        return np.moveaxis(own, 0, -1), np.ascontiguousarray(truth.T)[:, None] == self.classes[
            :, None
        ]

    def tally(self, scores: Array, truth: Array) -> Array:
        own, positive = self._sides(scores, truth)
        hits = positive.sum(axis=-1)
        if len(own) == 1:
            sums = np.einsum("cr,lcr->lc", ranks(own[0]), positive)
        else:
            sums = rank_sums(own, positive)
        wins = sums - hits * (hits + 1) / 2
        auc = ratio(wins, hits * (len(truth) - hits)).mean(axis=1)
        return np.stack([auc, np.ones(len(auc))])

    def value(self, tally: Array) -> Array:
        return ratio(*tally)

    def spread(self, scores: Array, truth: Array, folds: Array) -> Spread:
        """Placements are taken about the mean of all folds, as one fold may have few groups."""
        placements, weights = np.empty((2, len(self.classes), len(truth)))
        own, positive = (each[0] for each in self._sides(scores[:, None], truth[:, None]))
        for fold in (distinct := np.unique(folds)):
            x, y = own[:, folds == fold], positive[:, folds == fold]
            hits = y.sum(axis=1, keepdims=True)
            misses = y.shape[1] - hits
            above, below = ranks(np.where(y, x, np.inf)), ranks(np.where(y, np.inf, x))
            placements[:, folds == fold] = np.where(
                y, (ranks(x) - above) / misses, 1 - (ranks(x) - below) / hits
            )
            weights[:, folds == fold] = 1 / np.where(y, hits, misses) / len(distinct)
        auc = np.sum(placements * weights * positive, axis=1)
        m, n = (1 / np.sum((weights * side) ** 2, axis=1) for side in (positive, ~positive))
        shape = (1 - auc) / (2 - auc) + auc / (1 + auc)
        trials = m * n / (1 + ((m + n) / 2 - 1) * shape)
        return Spread(np.mean((placements - auc[:, None]) * weights, axis=0), _of_macro(trials))


@dataclass(frozen=True)
class Accuracy:
    def tally(self, scores: Array, truth: Array) -> Array:
        correct = np.sum(predicted(scores) == truth, axis=0)
        return floats([correct, np.full(len(correct), len(truth))])

    def value(self, tally: Array) -> Array:
        return ratio(*tally)

    def spread(self, scores: Array, truth: Array, folds: Array) -> Spread:
        correct = predicted(scores) == truth
        return Spread((correct - correct.mean()) / len(truth), len(truth))


@dataclass(frozen=True)
class F1:
    """The mean F1 of these classes."""

    classes: Array

    def tally(self, scores: Array, truth: Array) -> Array:
        """Twice each class's hits, and how often it is either the truth or the guess."""
        guess = predicted(scores)
        if scores.shape[2] == 1:
            actual = truth == 1
            sums = [each.sum(axis=0) for each in (actual & (guess == 1), actual, guess)]
            return floats([2 * sums[0], sums[1] + sums[2]])[..., None]
        count = max(scores.shape[2], self.classes.max() + 1)
        offsets = count * np.arange(truth.shape[1])

        def counts(classes: Array) -> Array:
            flat = np.bincount(classes.ravel(), minlength=count * truth.shape[1])
            return flat.reshape(-1, count)[:, self.classes]

        actual = truth + offsets
        return floats(
            [2 * counts(actual[guess == truth]), counts(actual) + counts(guess + offsets)]
        )

    def value(self, tally: Array) -> Array:
        return floats(np.nan_to_num(ratio(*tally)).mean(axis=-1))

    def spread(self, scores: Array, truth: Array, folds: Array) -> Spread:
        hits, either = self.tally(scores[:, None], truth[:, None])[:, 0]
        guess, f1 = predicted(scores), hits / either
        gain, cost = np.zeros((2, max(guess.max(), truth.max()) + 2))
        gain[self.classes], cost[self.classes] = 2 / either, f1 / either
        influence = (gain[truth] * (guess == truth) - cost[truth] - cost[guess]) / len(f1)
        return Spread(influence, _of_macro(either / (2 - f1)))


@dataclass(frozen=True)
class R2:
    """The mean R² of the columns, whose truth has the scores' shape.

    With `values`, the scores are of classes that stand for these numbers.
    """

    values: Array | None = None
    columns: slice = field(default_factory=lambda: slice(None))

    def _numbers(self, scores: Array, truth: Array) -> tuple[Array, Array]:
        if self.values is None:
            return floats(scores[..., self.columns]), truth[..., self.columns]
        if scores.shape[-1] == 1:
            return floats(scores) + 0.5, floats(truth)[..., None]
        centred = self.values - self.values.mean()
        return (scores @ centred[: scores.shape[-1]])[..., None], centred[truth][..., None]

    def tally(self, scores: Array, truth: Array) -> Array:
        guess, y = self._numbers(scores, truth)
        sums = [each.sum(axis=0) for each in (y, y**2, (y - guess) ** 2)]
        return floats([np.full(y.shape[1:], len(y)), *sums])

    def value(self, tally: Array) -> Array:
        rows, total, squares, errors = tally
        return floats(np.mean(1 - ratio(errors, squares - total**2 / rows), axis=-1))

    def spread(self, scores: Array, truth: Array, folds: Array) -> Spread:
        guess, y = self._numbers(scores, truth)
        errors, squares = (y - guess) ** 2, (y - y.mean(axis=0)) ** 2
        unexplained = ratio(errors.sum(axis=0), total := squares.sum(axis=0))
        return Spread(ratio(unexplained * squares - errors, total).mean(axis=1))


Metric = Auc | Accuracy | F1 | R2
