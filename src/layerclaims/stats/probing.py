"""Linear probes: ridge regression on standardised features, for many labellings at once.

Features have the shape (rows, width). Targets have the shape (rows, labellings, columns), with one
column for two classes or a quantity, and otherwise one for each class.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import scipy
from scipy import linalg

from layerclaims.stats import pairwise
from layerclaims.stats.arrays import Array, floats, ratio, unit_sums

Metric = Literal["auc", "accuracy", "r2"]
PENALTIES = np.logspace(-4, 1, 11)  # to choose from, for each training row
INNER_FOLDS = 3


def _flat(targets: Array) -> Array:
    """Centred, with the labellings' columns side by side."""
    return floats((targets - targets.mean(axis=0)).reshape(len(targets), -1))


class Ridge:
    """scikit-learn's StandardScaler and Ridge, on some training rows."""

    def __init__(self, features: Array) -> None:
        self.mean, self.scales = features.mean(axis=0), pairwise.scales(features)
        self.z = z = self.standardised(features)
        self.is_wide = len(z) < z.shape[1]  # then the rows' Gram matrix is the smaller
        self.gram = z @ z.T if self.is_wide else z.T @ z
        self._factors: dict[float, tuple[Array, bool]] = {}

    def standardised(self, features: Array) -> Array:
        return floats((features - self.mean) * self.scales)

    @functools.cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        return np.linalg.eigh(self.gram)

    def _solve(self, right: Array, penalties: Array) -> Array:
        """With a penalty for each column of `right`, or one for all."""
        if not np.ptp(penalties):
            if (penalty := float(penalties[0])) not in self._factors:
                self._factors[penalty] = linalg.cho_factor(
                    self.gram + penalty * np.eye(len(self.gram))
                )
            return floats(linalg.cho_solve(self._factors[penalty], right, check_finite=False))
        values, vectors = self._spectrum
        return floats(vectors @ (vectors.T @ right / (values[:, None] + penalties)))

    def weights(self, targets: Array, penalties: Array) -> Array:
        """Of the standardised features: shape (width, labellings × columns)."""
        each = np.repeat(penalties, targets.shape[2])
        if self.is_wide:
            return floats(self.z.T @ self._solve(_flat(targets), each))
        return self._solve(self.z.T @ _flat(targets), each)

    def scores(self, targets: Array, penalties: Array, features: Array) -> Array:
        if not np.ptp(penalties) and targets[0].size > 2 * len(features):  # the shorter product
            found = self.leverage(features, slice(None), penalties[0]) @ targets.reshape(
                len(targets), -1
            )
            return floats(found.reshape(-1, *targets.shape[1:]))
        found = self.standardised(features) @ self.weights(targets, penalties)
        return floats(found.reshape(-1, *targets.shape[1:]) + targets.mean(axis=0))

    def errors(self, targets: Array, penalties: Array, features: Array, truth: Array) -> Array:
        """The squared error on other rows: shape (penalties, labellings)."""
        (values, vectors), z, flat = self._spectrum, self.standardised(features), _flat(targets)
        left, right = (z @ self.z.T, flat) if self.is_wide else (z, self.z.T @ flat)
        left, right, wanted = left @ vectors, vectors.T @ right, truth - targets.mean(axis=0)
        fits = ((left / (values + each)) @ right for each in penalties)
        return floats([np.sum((f.reshape(wanted.shape) - wanted) ** 2, axis=(0, 2)) for f in fits])

    def leverage(self, features: Array, rows: Array | slice, penalty: float) -> Array:
        """How far each score moves with the target of each of these training rows."""
        z = self.standardised(features)
        if self.is_wide:
            found = self._solve(self.z @ z.T, floats([penalty]))[rows]
        else:
            found = self.z[rows] @ self._solve(z.T, floats([penalty]))
        return floats(found.T + 1 / len(self.z))


def penalties(features: Array, targets: Array, units: Array, given: float | None) -> Array:
    """Each labelling's penalty. If none is given, folds of these rows' own units choose it."""
    if given is not None:
        return np.full(targets.shape[1], given)
    grid = len(features) * PENALTIES[::-1]  # so that a tie goes to the stronger
    folds = np.unique(units, return_inverse=True)[1] % INNER_FOLDS
    errors = np.zeros((len(grid), targets.shape[1]))
    for held in (folds == fold for fold in np.unique(folds) if folds.any()):
        errors += Ridge(features[~held]).errors(targets[~held], grid, features[held], targets[held])
    return floats(grid[errors.argmin(axis=0)])


class OutOfFold(NamedTuple):
    scores: Array  # float32, in the targets' shape
    leverage: Array  # among `pairwise.few_rows`, of the first labelling's targets on its scores


def out_of_fold(
    features: Array, targets: Array, folds: Array, units: Array, penalty: float | None
) -> OutOfFold:
    """Each row's score from a probe that was scaled, tuned and fitted without its fold.

    Constant features score every row alike. The folds' own means would score below chance.
    """
    scores, few = np.empty(targets.shape, np.float32), pairwise.few_rows(units)
    leverage = np.zeros((len(few), len(few)))
    if pairwise.is_constant(features):
        scores[:] = targets.mean(axis=0)
        return OutOfFold(scores, leverage)
    for held in (folds == fold for fold in np.unique(folds)):
        x, y = features[~held], targets[~held]
        chosen, ridge = penalties(x, y, units[~held], penalty), Ridge(x)
        scores[held] = ridge.scores(y, chosen, features[held])
        tested, trained = few[held[few]], np.cumsum(~held)[few[~held[few]]] - 1
        leverage[np.ix_(held[few], ~held[few])] = ridge.leverage(
            features[tested], trained, chosen[0]
        )
    return OutOfFold(scores, leverage)


def _correct(scores: Array, targets: Array) -> Array:
    if targets.shape[-1] == 1:
        return floats((scores > 0.5) == (targets > 0.5))[..., 0]
    return floats(scores.argmax(axis=-1) == targets.argmax(axis=-1))


def measure(metric: Metric, scores: Array, targets: Array) -> Array:
    """The metric of each labelling. Of many classes, the AUC is the mean of one against all."""
    if metric == "accuracy":
        return floats(_correct(scores, targets).mean(axis=0))
    if metric == "r2":
        return 1 - ratio(np.mean((scores - targets) ** 2, axis=0), targets.var(axis=0))[:, 0]
    hits = targets.sum(axis=0)
    wins = np.sum(scipy.stats.rankdata(scores, axis=0) * targets, axis=0) - hits * (hits + 1) / 2
    each = ratio(wins, hits * (len(targets) - hits))
    return ratio(np.nansum(each, axis=1), np.sum(~np.isnan(each), axis=1))


def _share_below(ordered: Array, scores: Array) -> Array:
    ends = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return floats(ends / (2 * len(ordered)))


def influence(metric: Metric, scores: Array, targets: Array) -> Callable[[Array, Array], Array]:
    """A function from rows' scores and targets, both (rows, columns), to their effects on a metric.

    For AUC these are the components of DeLong, DeLong and Clarke-Pearson (1988).
    """
    value = measure(metric, scores[:, None], targets[:, None])[0]
    if metric == "accuracy":
        return lambda s, y: floats((_correct(s, y) - value) / len(targets))
    if metric == "r2":
        mean, total = targets.mean(), len(targets) * targets.var()
        return lambda s, y: ratio((1 - value) * (y - mean) ** 2 - (y - s) ** 2, total)[:, 0]
    classes = {}
    for column, (own, hit) in enumerate(zip(scores.T, targets.T > 0.5, strict=True)):
        if hit.any() and not hit.all():
            hits, misses = np.sort(own[hit]), np.sort(own[~hit])
            classes[column] = hits, misses, _share_below(misses, hits).mean()

    def of_auc(s: Array, y: Array) -> Array:
        total = np.zeros(len(s))
        for k, (hits, misses, auc) in classes.items():
            as_hit = (_share_below(misses, s[:, k]) - auc) / len(hits)
            as_miss = (1 - _share_below(hits, s[:, k]) - auc) / len(misses)
            total += np.where(y[:, k] > 0.5, as_hit, as_miss)
        return ratio(total, len(classes))

    return of_auc


def shared_variance(
    metric: Metric, fit: OutOfFold, targets: Array, folds: Array, units: Array
) -> float:
    """The variance that resampling the first labelling's scores leaves out.

    Two rows of different folds each help to score the other, so their errors are correlated. That
    doubles the variance for labels that are noise (Bengio and Grandvalet 2004). It is the sum over
    two units of each one's effect on the other's part of the metric, multiplied together.
    """
    few, scores = pairwise.few_rows(units), floats(fit.scores[:, 0])
    if len(few) < 4 or (count := units[few].max() + 1) < 4:
        return np.inf
    effect, s, y = influence(metric, scores, targets), scores[few], targets[few]
    steps = np.diag(0.3 * scores.std(axis=0))
    slopes = [ratio(effect(s + d, y) - effect(s - d, y), 2 * d.sum()) for d in steps]
    terms = fit.leverage * (np.nan_to_num(np.transpose(slopes)) @ (y - s).T)
    terms, apart = (
        unit_sums(unit_sums(each, units[few]).T, units[few])
        for each in (terms, floats(folds[few, None] != folds[few]))
    )
    for axis in (0, 1):
        share = ratio(terms.sum(axis, keepdims=True), apart.sum(axis, keepdims=True))
        terms -= apart * np.nan_to_num(share)
    return float(np.sum(terms * terms.T) * units.max() * (units.max() + 1) / (count * (count - 1)))


def shuffles(labels: Array, units: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Endless choices of a row for each row to take its label from, which respect the units.

    Units that each have one label trade labels. Otherwise units of one size trade all theirs,
    and each shuffles what it gets.
    """
    sizes, firsts = np.bincount(units), np.unique(units, return_index=True)[1]
    is_uniform = np.array_equal(labels, labels[firsts][units])
    places = np.lexsort((units, sizes[units]))
    while True:
        if is_uniform:
            yield rng.permutation(firsts)[units]
        else:
            sources = np.empty(len(units), int)
            keys = rng.random(len(units)), rng.permutation(len(sizes))[units], sizes[units]
            sources[places] = np.lexsort(keys)
            yield sources
