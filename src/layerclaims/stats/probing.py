"""Linear probes, fitted to many labellings of the same rows at once.

A *labelling* is the true labels or one shuffle of them. Targets have the shape (rows, labellings,
columns), with one column for two classes, and otherwise one for each class or quantity. `features`
explains cells and the standardised matrix z.

`ridge`, `logistic` and `mass_mean` share one signature, with a penalty for each labelling.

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
from layerclaims.stats.arrays import Array, floats, ratio_or_zero
from layerclaims.stats.features import Features, Training

# The penalties to choose among, for each training row. The strongest is first, and so wins a tie.
PENALTIES = np.logspace(1, -4, 11)

# A logistic fit has converged when Newton's step would change its scores by less than this.
_TOLERANCE = 2e-5
_MOST_STEPS = 2000
_MOST_BACKTRACKS = 30


class Fit(NamedTuple):
    """A fitted probe for each labelling.

    Attributes
    ----------
    weights : The weights on the training set's z, of the shape (width, labellings, columns).
    intercept : An array of the shape (labellings, columns).
    """

    weights: Array
    intercept: Array

    def scores(self, training: Training, cells: Sequence[int]) -> Array:
        """Score the rows of some cells, as float32 of the shape (rows, labellings, columns)."""
        scores = training.times(_flatten(self.weights), cells).reshape(-1, *self.intercept.shape)
        scores += self.intercept
        return scores.astype(np.float32, copy=False)


def _flatten(array: Array) -> Array:
    """Turn (n, labellings, columns) into (n, labellings × columns), for a matrix product."""
    return array.reshape(len(array), -1)


def _unflatten(matrix: Array, like: Array) -> Array:
    """Undo `_flatten`, with the labellings and columns of `like`."""
    return matrix.reshape(len(matrix), *like.shape[1:])


def _dot_by_labelling(a: Array, b: Array) -> Array:
    """Sum the products of two arrays of (n, labellings, columns), into the shape (labellings,)."""
    return np.asarray(np.einsum("rlc,rlc->l", a, b))


class Targets:
    """The targets of all the rows of `features`, of the shape (rows, labellings, columns).

    Their product with each cell's features is computed once, and serves every training set.
    """

    def __init__(self, features: Features, values: Array) -> None:
        self.values = values
        self._features = features
        self._cell_sums = np.array([values[cell].sum(axis=0) for cell in features.cells])
        self._cell_products: dict[int, Array] = {}

    def _cell_product(self, cell: int) -> Array:
        """Return one cell's x.T @ targets, as (width, labellings × columns), and keep it."""
        if cell not in self._cell_products:
            cell_targets = _flatten(self.values)[self._features.cells[cell]]
            self._cell_products[cell] = self._features.transposed_times(cell, cell_targets)
        return self._cell_products[cell]

    def sums(self, cells: Sequence[int]) -> Array:
        """Add up the targets of some cells' rows, into the shape (labellings, columns)."""
        return np.asarray(self._cell_sums[cells].sum(axis=0))

    def products(self, training: Training, cells: Sequence[int] | None = None) -> Array:
        """Compute z.T @ targets, as (width, labellings × columns).

        The rows are those of `training`, or of other `cells` that are standardised as it is.
        """
        cells = cells or training.cells
        cell_products = map(self._cell_product, cells)
        return training.standardised_product(cell_products, self.sums(cells).ravel())


def ridge(training: Training, targets: Targets, penalties: Array) -> Fit:
    """Fit ridge regression (Hoerl and Kennard 1970). A penalty is scikit-learn's `alpha`."""
    means = targets.sums(training.cells) / len(training.rows)
    penalty_by_column = np.repeat(penalties, means.shape[1])
    if training.is_wide:
        centred_targets = _flatten(targets.values[training.rows] - means)
        weights = training.wide_ridge_weights(centred_targets, penalty_by_column)
    else:
        weights = training.solve(targets.products(training), penalty_by_column)
    return Fit(_unflatten(weights, targets.values), means)


def mass_mean(training: Training, targets: Targets, penalties: Array) -> Fit:
    """Fit the mass-mean probe (Marks and Tegmark 2023), which picks the nearest class mean.

    With two classes, their means get the scores -1/2 and 1/2. It has no use for `penalties`.
    """
    counts = targets.sums(training.cells)
    class_means = _unflatten(targets.products(training), targets.values)
    class_means /= np.maximum(counts, 1)
    squared_norms = np.einsum("wlc,wlc->lc", class_means, class_means)
    if counts.shape[1] > 1:
        # The nearest mean m has the largest z·m - m·m / 2. A class with no rows must never win.
        return Fit(class_means, np.where(counts > 0, -squared_norms / 2, -1e30))
    # The rows are centred, so the other class's mean lies opposite, and nearer if it is the larger.
    share = counts / len(training.rows)
    class_means *= ratio_or_zero(1 - share, squared_norms).astype(class_means.dtype)
    return Fit(class_means, share - 0.5)


def logistic(training: Training, targets: Targets, penalties: Array) -> Fit:
    """Fit ridge logistic regression. A penalty is scikit-learn's `1 / C`.

    All the labellings descend together, by preconditioned conjugate gradients (Polak and Ribière
    1969). The parameters have the shape (width + 1, labellings, columns), with the intercept last.
    """
    y = targets.values[training.rows].astype(np.float32, copy=False)
    penalty = penalties.astype(np.float32)[:, None]
    parameters = _intercept_only(y, training.features.width)
    scores = np.broadcast_to(parameters[-1], y.shape)
    probabilities = _probabilities(scores)
    direction = np.zeros_like(parameters)
    previous_gradient = np.zeros_like(parameters)
    previous_decrement = np.zeros(1)
    for _ in range(_MOST_STEPS):
        weights = parameters[:-1]
        errors = probabilities - y
        loss_gradient = _unflatten(training.transposed_times(_flatten(errors)), y)
        intercept_gradient = errors.sum(axis=0, keepdims=True)
        gradient = np.concatenate([loss_gradient + penalty * weights, intercept_gradient])
        curvature = _mean_curvature(probabilities)
        newton_step = _approximate_newton_step(training, gradient, curvature, penalty)

        # Newton's decrement is about the curvature times the squared change in the scores.
        decrement = _dot_by_labelling(newton_step, gradient)
        has_converged = decrement < _TOLERANCE**2 * len(y) * curvature.sum(axis=1)
        if has_converged.all():
            return Fit(weights, parameters[-1])

        progress = np.maximum(_dot_by_labelling(newton_step, gradient - previous_gradient), 0)
        momentum = ratio_or_zero(progress, previous_decrement).astype(np.float32)
        direction = momentum[:, None] * direction - newton_step
        is_downhill = _dot_by_labelling(direction, gradient) < 0
        direction = np.where(is_downhill[:, None], direction, -newton_step)
        direction[:, has_converged] = 0

        penalised_direction = penalty * direction[:-1]
        line = _SearchLine(
            scores=scores,
            score_change=_unflatten(training.times(_flatten(direction[:-1])), y) + direction[-1],
            slope=_dot_by_labelling(direction, gradient),
            penalty_slope=_dot_by_labelling(penalised_direction, weights),
            penalty_curvature=_dot_by_labelling(penalised_direction, direction[:-1]),
        )
        step, probabilities = _line_search(line, probabilities, y)
        parameters = parameters + step[:, None] * direction
        scores = scores + step[:, None] * line.score_change
        previous_gradient, previous_decrement = gradient, decrement

    # On separable classes the probabilities come so near to 0 and 1 that float32 cannot meet the
    # tolerance. Such a fit is finished if rounding each probability would explain its decrement.
    rounding_floor = np.finfo(np.float32).eps ** 2 * len(y) * np.sum(1 / curvature, axis=1)
    if np.all(has_converged | (decrement < rounding_floor)):
        return Fit(parameters[:-1], parameters[-1])
    raise LayerclaimsError(
        f"The logistic probe did not converge in {_MOST_STEPS:,} steps. Give it a larger `penalty`."
    )


def _intercept_only(y: Array, width: int) -> Array:
    """Return the parameters that predict each class's share of the rows, whatever the features."""
    shares = np.clip(y.mean(axis=0), 1e-9, 1 - 1e-6)
    parameters = np.zeros((width + 1, *y.shape[1:]), np.float32)
    parameters[-1] = np.log(shares) if y.shape[2] > 1 else special.logit(shares)
    return parameters


def _probabilities(scores: Array) -> Array:
    """Apply the softmax over the columns, or the sigmoid if there is only one."""
    if scores.shape[2] > 1:
        return np.asarray(special.softmax(scores, axis=2))
    return np.asarray(np.tanh(scores / 2) / 2 + 0.5)


def _mean_curvature(probabilities: Array) -> Array:
    """Average the loss's curvature p (1 - p) over the rows, into the shape (labellings, columns).

    It is rounded to a power of 4, so that a few factorisations serve all labellings and steps.
    """
    total = np.einsum("rlc,rlc->lc", probabilities, 1 - probabilities)
    curvature = np.maximum(total / len(probabilities), 1e-6)
    return np.asarray(4 ** np.round(np.log2(curvature) / 2))


def _approximate_newton_step(
    training: Training, gradient: Array, curvature: Array, penalty: Array
) -> Array:
    """Divide the gradient by the Hessian that the loss would have if all rows had one curvature.

    That Hessian is curvature × z.T @ z + penalty, so this solves a ridge system.
    """
    solved = training.solve(_flatten(gradient[:-1]), floats(penalty / curvature).ravel())
    intercept_step = gradient[-1:] / len(training.rows)
    return np.asarray(np.concatenate([_unflatten(solved, gradient), intercept_step]) / curvature)


class _SearchLine(NamedTuple):
    """The logistic objective along one direction for each labelling.

    Attributes
    ----------
    scores : The scores at the start, of the shape (rows, labellings, columns).
    score_change : How a step of length 1 changes them.
    slope : The objective's slope at the start, which is negative, of the shape (labellings,).
    penalty_slope, penalty_curvature : The penalty's part of that slope, and its curvature.
    """

    scores: Array
    score_change: Array
    slope: Array
    penalty_slope: Array
    penalty_curvature: Array


def _line_search(line: _SearchLine, probabilities: Array, y: Array) -> tuple[Array, Array]:
    """Return the length of each labelling's step along a line, and the probabilities after it.

    It starts as Newton's step, and is cut back by the secant rule while it overshoots the minimum.
    """
    change = line.score_change
    weighted_change = probabilities * change
    mean_change = weighted_change.sum(axis=2, keepdims=True)
    variance = _dot_by_labelling(weighted_change, change)
    variance -= _dot_by_labelling(mean_change, mean_change)
    curvature = np.maximum(variance, 0) + line.penalty_curvature
    step = ratio_or_zero(-line.slope, curvature).astype(np.float32)
    for _ in range(_MOST_BACKTRACKS):
        probabilities = _probabilities(line.scores + step[:, None] * change)
        loss_slope = _dot_by_labelling(probabilities - y, change)
        new_slope = loss_slope + line.penalty_slope + step * line.penalty_curvature
        overshot = (new_slope > -line.slope / 10) & (step > 0)
        if not overshot.any():
            break
        step[overshot] *= line.slope[overshot] / (line.slope[overshot] - new_slope[overshot])
    return step, probabilities


class Validation:
    """One inner fold for choosing a penalty, whose `cells` are held out of `training`.

    On the training set's principal axes, ridge's weights are its products with the targets divided
    by (eigenvalue + penalty). So one decomposition gives the error of every penalty and labelling.
    """

    def __init__(self, training: Training, cells: Sequence[int]) -> None:
        self._training = training
        self._cells = cells
        self._rows = Training.rows_of(training.features, cells)
        if training.is_wide:
            components = training.principal_components(cells)
            self._eigenvalues, self._training_coordinates, self._held_out_coordinates = components
            held_out_gram = self._held_out_coordinates.T @ self._held_out_coordinates
        else:
            self._eigenvalues, self._axes, held_out_gram = training.principal_axes(cells)
        self._held_out_gram = held_out_gram.astype(np.float32)

    def _products(self, targets: Targets) -> tuple[Array, Array]:
        """Compute z.T @ targets on the principal axes, for the training and the held-out rows.

        The targets are centred on their training mean. Both results have the shape
        (axes, labellings × columns).
        """
        training = self._training
        means = targets.sums(training.cells).ravel() / len(training.rows)
        if training.is_wide:
            y = _flatten(targets.values)
            return (
                self._training_coordinates.T @ y[training.rows],
                self._held_out_coordinates.T @ (y[self._rows] - means),
            )
        x_sums = training.features.sums[self._cells].sum(axis=0)
        z_sums = (x_sums - len(self._rows) * training.mean) * training.scale
        held_out = targets.products(training, self._cells) - np.outer(z_sums, means)
        return self._axes.T @ targets.products(training), self._axes.T @ held_out

    def errors(self, targets: Targets, penalties: Array) -> Array:
        """Compute ridge's held-out squared error, less a constant, as (penalties, labellings).

        For the weights w that error is w' (z'z) w - 2 w' (z'y) + y'y, and y'y is the constant.
        """
        training_products, held_out_products = self._products(targets)
        training_products = training_products.astype(np.float32)
        held_out_products = held_out_products.astype(np.float32)
        errors = []
        for penalty in penalties:
            shrinkage = (1 / (self._eigenvalues + penalty)).astype(np.float32)
            weights = training_products * shrinkage[:, None]
            residual_products = self._held_out_gram @ weights - 2 * held_out_products
            errors.append(np.einsum("wc,wc->c", weights, residual_products))
        return floats(_unflatten(floats(errors), targets.values).sum(axis=2))
