"""Fit a probe to each layer under a design, for the true labels and for each shuffle.

Cross-validation fits many probes to overlapping rows, and choosing each one's penalty fits several
more. To share that work, a layer's rows are sorted into cells, one for each pair of a fold and an
inner fold. With two folds and three inner folds:

                  inner fold 0    inner fold 1    inner fold 2
        fold 0       cell 0          cell 1          cell 2
        fold 1       cell 3          cell 4          cell 5

Every training set is then a list of cells. The probe that scores fold 0 is fitted on cells 3, 4
and 5, and chooses its penalty by holding out each of those in turn. Each cell's sums and products
are computed once, and are added up for whichever training set needs them.

A split has two folds: fold 0 holds its training rows, and fold 1 its held-out rows.

A design says which rows a probe is fitted on, which it is scored on, and by which metrics. A unit
is a set of rows that stay together in folds and shuffles, such as the rows of one text or group.

A labelling is the true labels, which come first, or one shuffle of them. A probe gives each row one
score for two classes, and otherwise a score column for each class or quantity.

The results are arrays, under the keys that they have in a study's fixture, its file of saved
results. Rows are in the design's order.

    scores      (layers, rows, score columns)     from a probe that never saw the row
    metrics     (layers, metrics, labellings)     in the order of `design.metrics`
    agreement   (labellings,)                     how much of the true labels a labelling keeps
    weights     (layers, score columns, width)    of the final probe, fitted on all training rows
    intercept   (layers, score columns)           of the final probe
    penalty     (layers,)                         of the final probe
    unit        (layers,)                         the weights apply to the states divided by this

The array "unit" is a unit of measurement, which keeps very large or very small states from
overflowing. It is unrelated to the units of rows that stay together.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from layerclaims._progress import Reporter
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.methods.probing.design import ProbeDesign
from layerclaims.methods.reading.layer_arrays import stack_layers
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats import probing
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.features import Features, Training, blocks
from layerclaims.stats.probing import Targets
from layerclaims.stats.splitting import LabelShuffles

INNER_FOLDS = 3
# There is a solver for each `ProbeMethod`. Mass-mean is the nearest-centroid probe. It alone has no
# penalty and is not standardised, so this module and `spec` also test for it by name.
_SOLVERS = {"ridge": probing.ridge, "logistic": probing.logistic, "mass-mean": probing.mass_mean}
# The most numbers in the Gram matrices of the folds that are fitted side by side. Choosing a
# penalty takes some twenty more matrices of that size for each.
_MAX_GRAM_NUMBERS = 2**22
_MAX_SHUFFLED_LABELS = 2**22  # How many labels `shuffled_weights` holds at once.

# It is told what fraction of one layer's work has just been done.
ProgressCallback = Callable[[float], None]


def fit_layers(states: HiddenStates, design: ProbeDesign, progress_label: str) -> Arrays:
    """Fit and score a probe at every layer. The module's docstring lists the arrays."""
    layer_arrays = []
    with Reporter(progress_label).counting(len(states.layers)) as advance:
        for layer in states.layers:
            layer_arrays.append(_fit_layer(states.layer(layer), design, advance))
    return stack_layers(layer_arrays) | {"agreement": _agreement(design)}


def score_layers(
    probes: Arrays, layers: Sequence[int], states: HiddenStates, design: ProbeDesign
) -> Arrays:
    """Score other rows with the `probes` that `fit_layers` gave for these `layers`.

    Only the arrays that depend on the rows are returned: "scores", "metrics" and "agreement".
    """
    layer_arrays = []
    for position, layer in enumerate(layers):
        probe = {key: probes[key][position] for key in ("weights", "unit", "intercept")}
        layer_arrays.append(_score_with_fixed_probe(states.layer(layer), probe, design))
    return stack_layers(layer_arrays) | {"agreement": _agreement(design)}


def shuffled_weights(vectors: Array, design: ProbeDesign, count: int, seed: int) -> Array:
    """Refit the probe of all the training rows to each of `count` shuffles of their labels.

    `vectors` has the shape (rows, width), and the labels must be of two classes or one quantity.
    Each refit chooses its own penalty, as the probe did. The weights are in the states' own basis,
    with the shape (count, width).
    """
    layer = _LayerInCells(vectors, design)
    learner = _Learner(layer, layer.training_cells)

    is_training_row = design.is_training_row
    training_labels = design.labels.values[is_training_row]
    units = np.unique(design.sample.units[is_training_row], return_inverse=True)[1]
    one_block = np.zeros_like(units)  # Nothing is scored here, so labels may cross the folds.
    shuffles = LabelShuffles(training_labels, units, one_block, seed)

    weights = []
    batch_count = math.ceil(count * len(vectors) / _MAX_SHUFFLED_LABELS)
    for batch in np.array_split(np.arange(count), batch_count):
        labellings = np.stack([design.labels.values] * len(batch), axis=1)
        for column, number in enumerate(batch.tolist()):
            labellings[is_training_row, column] = training_labels[shuffles(number)]
        targets = Targets(layer.features, design.labels.targets(labellings[layer.order]))
        fit = learner.fit(targets, learner.choose_penalties(targets))
        standardised_weights = fit.weights[:, :, 0].T
        weights.append(standardised_weights * learner.training.scale / layer.features.columns.unit)
    return floats(np.concatenate(weights))


class _LayerInCells:
    """One layer's vectors, sorted into the cells that the module's docstring describes.

    Attributes
    ----------
    inner_fold_count : It is 1 if there is no penalty to choose, so that each fold is one cell.
    order : Shape (rows,). Row i of the `features` is the design's row `order[i]`.
    """

    def __init__(self, vectors: Array, design: ProbeDesign) -> None:
        self.design = design
        chooses_penalty = design.spec.penalty is None and design.spec.method != "mass-mean"
        self.inner_fold_count = INNER_FOLDS if chooses_penalty else 1
        self.fold_count = int(design.folds.max()) + 1
        self.cells = list(range(self.fold_count * self.inner_fold_count))

        # Units are numbered in an order that looks random, so this deals them out at random.
        inner_folds = design.sample.units % self.inner_fold_count
        cell_of_row = design.folds * self.inner_fold_count + inner_folds
        self.order = np.argsort(cell_of_row, kind="stable")
        cell_sizes = np.bincount(cell_of_row, minlength=len(self.cells))
        self.features = Features(vectors, design.order[self.order], cell_sizes.tolist())

    def cells_in(self, fold: int) -> list[int]:
        return [cell for cell in self.cells if cell // self.inner_fold_count == fold]

    def cells_outside(self, fold: int) -> list[int]:
        return [cell for cell in self.cells if cell // self.inner_fold_count != fold]

    @property
    def training_cells(self) -> list[int]:
        """The cells that the final probe is fitted on: all, or a split's training fold."""
        return self.cells if self.design.is_cross_validated else self.cells_in(fold=0)


class _Learner:
    """Standardises, tunes and fits a probe on some cells, and never sees the others."""

    def __init__(self, layer: _LayerInCells, cells: Sequence[int]) -> None:
        """Prepare the training set of these cells, and a validation for each usable inner fold."""
        self._design = layer.design
        self._method = layer.design.spec.method
        # A mass-mean probe measures distances in the states' own space, which scaling would change.
        self.training = Training(layer.features, cells, standardise=self._method != "mass-mean")

        self._validations: list[probing.Validation] = []
        if layer.inner_fold_count == 1:
            return
        for inner_fold in range(layer.inner_fold_count):
            held_out_cells = [cell for cell in cells if cell % layer.inner_fold_count == inner_fold]
            other_cells = [cell for cell in cells if cell not in held_out_cells]
            held_out_rows = Training.rows_of(layer.features, held_out_cells)
            if 0 < len(held_out_rows) < len(self.training.rows):
                inner_training = Training(layer.features, other_cells)
                self._validations.append(probing.Validation(inner_training, held_out_cells))

    def choose_penalties(self, targets: Targets) -> Array:
        """Choose each labelling's penalty by the inner folds, of shape (labellings,)."""
        labelling_count = targets.values.shape[1]
        if self._method == "mass-mean":
            return np.zeros(labelling_count)
        if self._design.spec.penalty is not None:
            return np.full(labelling_count, self._design.spec.penalty)

        row_count = len(self.training.rows)
        candidates = row_count * probing.PENALTIES
        errors = np.zeros((len(candidates), labelling_count))
        for validation in self._validations:
            errors += validation.errors(targets, candidates)
        ridge_penalties = floats(candidates[errors.argmin(axis=0)])
        if self._method == "ridge":
            return ridge_penalties

        # A logistic probe takes the penalty that is best for its first Newton step. That step is a
        # ridge regression in which every row has the weight p (1 - p), for a class's share p.
        class_shares = targets.sums(self.training.cells) / row_count
        row_weights = np.mean(class_shares * (1 - class_shares), axis=1)
        return floats(ridge_penalties * np.maximum(row_weights, 1e-6))

    def fit(self, targets: Targets, penalties: Array) -> probing.Fit:
        """Fit a probe to each labelling. With any method, two classes part at a score of 0."""
        fit = _SOLVERS[self._method](self.training, targets, penalties)
        if self._method == "ridge" and len(self._design.labels.classes) == 2:
            return fit._replace(intercept=fit.intercept - 0.5)  # Its targets were 0 and 1.
        return fit


class _MetricTotals:
    """The running totals of every metric for one batch of labellings, as folds are scored."""

    def __init__(self, design: ProbeDesign) -> None:
        self._metrics = list(design.metrics.values())
        self._totals = [floats(0) for _ in self._metrics]

    def add_fold(self, scores: Array, labellings: Array) -> None:
        """Count a fold's rows. `scores` has the shape (rows, labellings or 1, score columns)."""
        for position, metric in enumerate(self._metrics):
            self._totals[position] = self._totals[position] + metric.tally(scores, labellings)

    def values(self) -> Array:
        """Compute the metrics of the folds so far, of shape (metrics, labellings)."""
        metrics_and_totals = zip(self._metrics, self._totals, strict=True)
        return np.array([metric.value(total) for metric, total in metrics_and_totals])


def _fit_layer(vectors: Array, design: ProbeDesign, advance: ProgressCallback) -> Arrays:
    """Fit and score the probe of one layer, whose `vectors` have the shape (rows, width)."""
    layer = _LayerInCells(vectors, design)
    probe = _fit_final_probe(layer)
    if design.is_cross_validated:
        return probe | _cross_validate(layer, advance)
    scored = _score_with_fixed_probe(vectors, probe, design)
    advance(1)
    return probe | scored


def _fit_final_probe(layer: _LayerInCells) -> Arrays:
    """Fit the true labels of all the training rows, and undo the standardising of the features."""
    labels = layer.design.labels
    true_labelling = labels.values[layer.order][:, None]
    learner = _Learner(layer, layer.training_cells)
    targets = Targets(layer.features, labels.targets(true_labelling))
    penalties = learner.choose_penalties(targets)
    fit = learner.fit(targets, penalties)

    # The fit read (states / unit - training_mean) * scale. That mean has two parts, because the
    # features were centred on all the rows first, and on the training rows afterwards.
    weights = (fit.weights[:, 0].T * learner.training.scale).astype(np.float32)
    training_mean = layer.features.columns.mean + learner.training.mean
    return {
        "weights": weights,
        "unit": floats(layer.features.columns.unit),
        "intercept": fit.intercept[0] - weights @ training_mean,
        "penalty": penalties[0],
    }


def _cross_validate(layer: _LayerInCells, advance: ProgressCallback) -> Arrays:
    """Score each fold with a probe that is fitted on the other folds, under every labelling.

    A fold's factorisations serve every batch of labellings, and a batch's products with the
    features serve every fold. So the outer loop takes as many folds as fit in memory together.
    """
    design, features = layer.design, layer.features
    # For each score column of a labelling, `Targets` keeps its product with each cell's features.
    batches = design.labellings.batches(numbers_per_column=features.width * len(layer.cells))
    totals_by_batch = [_MetricTotals(design) for _ in batches]
    true_scores = np.empty((len(design.order), design.labels.score_columns), np.float32)

    for folds in _folds_that_fit_together(layer):
        learners = {fold: _Learner(layer, layer.cells_outside(fold)) for fold in folds}
        for batch, totals in zip(batches, totals_by_batch, strict=True):
            is_true_labelling = batch.start == 0  # It is a batch by itself.
            dtype = np.float64 if is_true_labelling else _dtype_for_shuffles(design)
            labellings = design.labellings.get(batch)[layer.order]
            targets = Targets(features, design.labels.targets(labellings, dtype))

            for fold, learner in learners.items():
                held_out_cells = layer.cells_in(fold)
                held_out_rows = Training.rows_of(features, held_out_cells)
                fit = learner.fit(targets, learner.choose_penalties(targets))
                scores = _rankable_scores(fit.scores(learner.training, held_out_cells), design)
                totals.add_fold(scores, labellings[held_out_rows])
                if is_true_labelling:
                    true_scores[layer.order[held_out_rows]] = scores[:, 0]
                advance(1 / layer.fold_count / len(batches))

    metric_values = np.hstack([totals.values() for totals in totals_by_batch])
    return {"scores": true_scores, "metrics": metric_values}


def _folds_that_fit_together(layer: _LayerInCells) -> list[list[int]]:
    """Divide the folds into as few even groups as `_MAX_GRAM_NUMBERS` allows."""
    width = layer.features.width
    numbers_per_fold = width * min(width, len(layer.order))
    folds_per_group = max(_MAX_GRAM_NUMBERS // numbers_per_fold, 1)
    group_count = math.ceil(layer.fold_count / folds_per_group)
    return [group.tolist() for group in np.array_split(np.arange(layer.fold_count), group_count)]


def _dtype_for_shuffles(design: ProbeDesign) -> type[np.floating]:
    """Choose float32, which is faster, wherever it gives the scores to about four digits.

    It does for mass-mean, which solves no equations, and where a strong penalty is fixed.
    """
    if design.spec.method == "mass-mean":
        return np.float32
    penalty = design.spec.penalty
    is_well_conditioned = penalty is not None and penalty > len(design.order) / 100
    return np.float32 if is_well_conditioned else np.float64


def _score_with_fixed_probe(vectors: Array, probe: Arrays, design: ProbeDesign) -> Arrays:
    """Compute the "scores" and "metrics" of one layer's `vectors` under a probe that is fitted.

    Every row gets a score, but the metrics count only the rows that `design.is_scored` marks. The
    labellings cover only those rows, so the probe is the same under all of them. The metrics are
    NaN if no row counts, as happens when every held-out row repeats a training text.
    """
    # A layer that is narrower than the others had its weights filled out with zeros.
    weights = floats(probe["weights"][:, : vectors.shape[1]]).T / probe["unit"]
    products = []
    for rows in blocks(0, len(vectors)):
        products.append(floats(vectors[design.order[rows]]) @ weights)
    linear_scores = (np.concatenate(products) + probe["intercept"]).astype(np.float32)
    scores = _rankable_scores(linear_scores, design)
    if not design.is_scored.any():
        return {"scores": scores, "metrics": np.full((len(design.metrics), 1), np.nan)}

    held_out_scores = scores[design.is_scored, None]
    values_by_batch = []
    for batch in design.labellings.batches():
        totals = _MetricTotals(design)
        totals.add_fold(held_out_scores, design.labellings.get(batch))
        values_by_batch.append(totals.values())
    return {"scores": scores, "metrics": np.hstack(values_by_batch)}


def _rankable_scores(linear_scores: Array, design: ProbeDesign) -> Array:
    """Make scores comparable between rows, as an AUC needs them to be.

    With many classes, a logistic or a mass-mean score means something only beside the row's other
    scores. By itself it is linear in the state, so it could never rank first a class that lies
    between two others. Logistic scores therefore become log-probabilities. Mass-mean scores become
    margins, as a softmax of them would depend on the states' scale. A ridge score already estimates
    whether the row is of its class.
    """
    if design.labels.score_columns == 1 or design.spec.method == "ridge":
        return linear_scores
    if design.spec.method == "logistic":
        return np.asarray(special.log_softmax(linear_scores, axis=-1))
    return _margins(linear_scores)


def _margins(scores: Array) -> Array:
    """Subtract from each class's score the best score of any other class, along the last axis.

    For example, the scores [5, 3, 1] have the margins [2, -2, -4].
    """
    top_two = np.partition(scores, -2, axis=-1)[..., -2:]
    second_best, best = top_two[..., :1], top_two[..., 1:]
    return np.asarray(scores - np.where(scores == best, second_best, best))


def _agreement(design: ProbeDesign) -> Array:
    """Measure how much of the true labels each labelling keeps: 1 is all, and 0 is chance.

    `inference` gives no p-value if the shuffles keep too much.
    """
    if not design.is_scored.any():
        return np.ones(1)  # No shuffle was scored, so only the true labelling is listed.
    return design.labellings.agreement()
