"""Linear probes, fitted to many labellings of the same rows at once.

Targets have the shape (rows, labellings, columns), with one column for two classes, and otherwise
one for each class or quantity. Two classes part at a score of zero.

References
----------
Hoerl and Kennard (1970), Ridge regression. Le Cessie and van Houwelingen (1992), Ridge estimators
in logistic regression. Marks and Tegmark (2023), The geometry of truth, for the mass-mean probe.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from layerclaims.errors import LayerclaimsError
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.features import Features, Training

PENALTIES = np.logspace(1, -4, 11)  # for each training row; a tie goes to the first
_TOLERANCE, _STEPS = 2e-5, 2000  # of the logistic scores that Newton's step would still change


class Fit(NamedTuple):
    weights: Array  # (width, labellings, columns), of the training rows' z
    intercept: Array  # (labellings, columns)

    def scores(self, training: Training, cells: Sequence[int]) -> Array:
        found = training.times(_flat(self.weights), cells).reshape(-1, *self.intercept.shape)
        found += self.intercept
        return found.astype(np.float32, copy=False)


def _flat(array: Array) -> Array:
    return array.reshape(len(array), -1)


def _shaped(flat: Array, like: Array) -> Array:
    return flat.reshape(len(flat), *like.shape[1:])


class Targets:
    """Of all the cells' rows. Their products with a cell's features serve every training set."""

    def __init__(self, features: Features, values: Array) -> None:
        self.values, self._features, self._products = values, features, dict[int, Array]()
        self._sums = np.array([values[cell].sum(axis=0) for cell in features.cells])

    def _product(self, cell: int) -> Array:
        if cell not in self._products:
            own = _flat(self.values)[self._features.cells[cell]]
            self._products[cell] = self._features.transposed_times(cell, own)
        return self._products[cell]

    def sums(self, cells: Sequence[int]) -> Array:
        return np.asarray(self._sums[cells].sum(axis=0))

    def products(self, training: Training, cells: Sequence[int] | None = None) -> Array:
        """z.T @ the flattened targets, of the training rows or of other cells."""
        cells = cells or training.cells
        return training.standardised(map(self._product, cells), self.sums(cells).ravel())


def ridge(training: Training, targets: Targets, penalties: Array) -> Fit:
    """scikit-learn's Ridge, whose alpha is each labelling's penalty."""
    means = targets.sums(training.cells) / len(training.rows)
    penalties = np.repeat(penalties, means.shape[1])
    if training.is_wide:
        weights = training.dual_weights(_flat(targets.values[training.rows] - means), penalties)
    else:
        weights = training.solve(targets.products(training), penalties)
    return Fit(_shaped(weights, targets.values), means)


def mass_mean(training: Training, targets: Targets, _: Array) -> Fit:
    """The nearest class mean. Two classes' means get the scores -1/2 and 1/2."""
    counts = targets.sums(training.cells)
    means = _shaped(targets.products(training), targets.values)
    means /= np.maximum(counts, 1)
    squares = np.einsum("wlc,wlc->lc", means, means)
    if counts.shape[1] > 1:
        return Fit(means, np.where(counts > 0, -squares / 2, -1e30))
    # The rows are centred, so the other class's mean lies opposite, and nearer if it is the larger.
    share = counts / len(training.rows)
    means *= np.nan_to_num(ratio(1 - share, squares)).astype(means.dtype)
    return Fit(means, share - 0.5)


def _probabilities(scores: Array) -> Array:
    if scores.shape[2] > 1:
        return np.asarray(special.softmax(scores, axis=2))
    return np.asarray(np.tanh(scores / 2) / 2 + 0.5)


def _dot(a: Array, b: Array) -> Array:
    """For each labelling."""
    return np.asarray(np.einsum("rlc,rlc->l", a, b))


def _line_search(
    scores: Array, p: Array, change: Array, y: Array, slope: Array, penalty: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Newton's step along a direction, cut back until it does not overshoot; and the new p.

    `penalty` is the slope and the curvature that the penalty adds along it.
    """
    moved = p * change
    mean = moved.sum(axis=2, keepdims=True)
    curvature = np.maximum(_dot(moved, change) - _dot(mean, mean), 0) + penalty[1]
    step = np.nan_to_num(ratio(-slope, curvature)).astype(np.float32)
    for _ in range(30):
        p = _probabilities(scores + step[:, None] * change)
        there = _dot(p - y, change) + penalty[0] + step * penalty[1]
        if not (overshot := (there > -slope / 10) & (step > 0)).any():
            break
        step[overshot] *= slope[overshot] / (slope[overshot] - there[overshot])
    return step, p


def logistic(training: Training, targets: Targets, penalties: Array) -> Fit:
    """scikit-learn's LogisticRegression, whose 1 / C is each labelling's penalty.

    It is found by conjugate gradients (Polak and Ribière 1969). Their preconditioner is the Hessian
    with every row given its column's mean curvature, so a few factorisations serve all labellings.
    """
    y = targets.values[training.rows].astype(np.float32, copy=False)
    penalty, rows = penalties.astype(np.float32)[:, None], len(y)
    shares = np.clip(y.mean(axis=0), 1e-9, 1 - 1e-6)
    # The last row of the weights is the intercept.
    weights = np.zeros((training.features.width + 1, *y.shape[1:]), np.float32)
    weights[-1] = np.log(shares) if y.shape[2] > 1 else special.logit(shares)
    scores = np.broadcast_to(weights[-1], y.shape)
    p, direction, before, size = _probabilities(scores), 0 * weights, 0 * weights, np.zeros(1)
    for _ in range(_STEPS):
        errors = p - y
        of_features = _shaped(training.transposed_times(_flat(errors)), y) + penalty * weights[:-1]
        gradient = np.concatenate([of_features, errors.sum(axis=0, keepdims=True)])
        curvature = np.maximum(np.einsum("rlc,rlc->lc", p, 1 - p) / rows, 1e-6)
        curvature = 4 ** np.round(np.log2(curvature) / 2)
        solved = training.solve(_flat(of_features), floats(penalty / curvature).ravel())
        newton = np.concatenate([_shaped(solved, y), gradient[-1:] / rows]) / curvature
        memory = np.nan_to_num(ratio(np.maximum(_dot(newton, gradient - before), 0), size))
        before, size = gradient, _dot(newton, gradient)
        if (settled := size < _TOLERANCE**2 * rows * curvature.sum(axis=1)).all():
            return Fit(weights[:-1], weights[-1])
        direction = memory.astype(np.float32)[:, None] * direction - newton
        direction = np.where(_dot(direction, gradient)[:, None] < 0, direction, -newton)
        direction[:, settled] = 0
        change = _shaped(training.times(_flat(direction[:-1])), y) + direction[-1]
        pull = penalty * direction[:-1]
        added = _dot(pull, weights[:-1]), _dot(pull, direction[:-1])
        step, p = _line_search(scores, p, change, y, _dot(direction, gradient), added)
        weights, scores = weights + step[:, None] * direction, scores + step[:, None] * change
    raise LayerclaimsError("The logistic probe does not converge. Give it a larger penalty.")


class Validation:
    """One inner fold, whose `cells` are held out of `training`."""

    def __init__(self, training: Training, cells: Sequence[int]) -> None:
        self.training, self.cells = training, cells
        self._rows = Training.rows_of(training.features, cells)
        if training.is_wide:
            self._values, self._own, self._held = training.principal_components(cells)
            gram = self._held.T @ self._held
        else:
            self._values, self._axes, gram = training.principal_axes(cells)
        self._gram = gram.astype(np.float32)

    def _products(self, targets: Targets) -> tuple[Array, Array]:
        """z.T @ the centred targets on the principal axes, of the training and held-out rows."""
        training, y = self.training, _flat(targets.values)
        means = targets.sums(training.cells).ravel() / len(training.rows)
        if training.is_wide:
            return self._own.T @ y[training.rows], self._held.T @ (y[self._rows] - means)
        total = training.features.sums[self.cells, 0].sum(axis=0) - len(self._rows) * training.mean
        held = targets.products(training, self.cells) - np.outer(total * training.scale, means)
        return self._axes.T @ targets.products(training), self._axes.T @ held

    def errors(self, targets: Targets, penalties: Array) -> Array:
        """Ridge's held-out squared error, less a constant: shape (penalties, labellings)."""
        fitted, wanted = (each.astype(np.float32) for each in self._products(targets))
        shrinkage = (1 / (self._values + penalties[:, None])).astype(np.float32)
        weights = (fitted * each[:, None] for each in shrinkage)
        errors = [np.einsum("wc,wc->c", w, self._gram @ w - 2 * wanted) for w in weights]
        return floats(_shaped(floats(errors), targets.values).sum(axis=2))
