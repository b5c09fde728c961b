"""Fitting a probe to each layer under a design, for the true labels and for each shuffle."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from layerclaims._progress import Reporter
from layerclaims.methods.probing.design import Design
from layerclaims.methods.reading.results import Arrays, stacked
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats import probing
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.features import Features, Training, blocks
from layerclaims.stats.probing import Targets
from layerclaims.stats.splitting import Shuffles

INNER_FOLDS = 3  # of the training rows' units, which choose a penalty
_FITS = {"ridge": probing.ridge, "logistic": probing.logistic, "mass-mean": probing.mass_mean}
_MATRICES = 2**22  # numbers in the Gram matrices of the folds in hand; each brings some twenty more
Advance = Callable[[float], None]


def _linked(scores: Array, design: Design) -> Array:
    """Many classes are ranked by their probabilities, here as logarithms."""
    is_multinomial = design.spec.method == "logistic" and design.labels.columns > 1
    return np.asarray(special.log_softmax(scores, axis=-1)) if is_multinomial else scores


class _Learner:
    """Scales, tunes and fits on some cells, and sees no other."""

    def __init__(
        self, features: Features, cells: Sequence[int], design: Design, inner: int
    ) -> None:
        self.design, self.method = design, design.spec.method
        self.training = Training(features, cells, standardise=self.method != "mass-mean")
        self._validations = []
        for part in range(inner if inner > 1 else 0):
            held = [cell for cell in cells if cell % inner == part]
            if 0 < len(Training.rows_of(features, held)) < len(self.training.rows):
                rest = Training(features, [cell for cell in cells if cell not in held])
                self._validations.append(probing.Validation(rest, held))

    def penalties(self, targets: Targets) -> Array:
        """For each labelling. A logistic probe takes the one that is best for its first Newton
        step, which is a ridge regression.
        """
        if (given := self.design.spec.penalty) or self.method == "mass-mean":
            return np.full(targets.values.shape[1], given or 0.0)
        grid = len(self.training.rows) * probing.PENALTIES
        errors = np.zeros((len(grid), targets.values.shape[1]))
        for each in self._validations:
            errors += each.errors(targets, grid)
        best = floats(grid[errors.argmin(axis=0)])
        if self.method == "ridge":
            return best
        shares = targets.sums(self.training.cells) / len(self.training.rows)
        return floats(best * np.maximum(np.mean(shares * (1 - shares), axis=1), 1e-6))

    def fit(self, targets: Targets) -> tuple[probing.Fit, Array]:
        penalties = self.penalties(targets)
        fit = _FITS[self.method](self.training, targets, penalties)
        if self.method == "ridge" and len(self.design.labels.classes) == 2:
            fit = fit._replace(intercept=fit.intercept - 0.5)
        return fit, penalties


def scored(vectors: Array, probe: Arrays, design: Design) -> Array:
    """The scores of a fitted probe, in the design's order."""
    own = floats(probe["weights"][:, : vectors.shape[1]]).T / probe["unit"]
    found = [floats(vectors[design.order[each]]) @ own for each in blocks(0, len(vectors))]
    return _linked((np.concatenate(found) + probe["intercept"]).astype(np.float32), design)


def _tallies(scores: Array, truth: Array, design: Design) -> list[Array]:
    return [metric.tally(scores, truth) for metric in design.metrics.values()]


def _values(tallies: Sequence[Sequence[Array]], design: Design) -> Array:
    """Shape (metrics, labellings), from each batch's tallies."""
    measures = design.metrics.values()
    return np.hstack([[m.value(t) for m, t in zip(measures, own, strict=True)] for own in tallies])


def held_out(scores: Array, design: Design) -> Arrays:
    """With fixed scores, only the held-out rows' labels need shuffling."""
    if not design.used.any():
        return {"scores": scores, "metrics": np.full((len(design.metrics), 1), np.nan)}
    own = scores[design.used, None]
    tallies = [_tallies(own, design.labellings(batch), design) for batch in design.batches()]
    return {"scores": scores, "metrics": _values(tallies, design)}


def _inner(design: Design) -> int:
    spec = design.spec
    return INNER_FOLDS if spec.penalty is None and spec.method != "mass-mean" else 1


def _is_well_conditioned(design: Design) -> bool:
    """Whether float32 gives the shuffles' scores to about four digits."""
    spec = design.spec
    return spec.method == "mass-mean" or (spec.penalty or 0) > len(design.order) / 100


def _probe(features: Features, truth: Array, design: Design) -> Arrays:
    """That of all the rows that may be trained on."""
    cells = range(len(features.cells) if design.is_crossed else _inner(design))
    learner = _Learner(features, list(cells), design, _inner(design))
    fit, (penalty,) = learner.fit(Targets(features, design.labels.targets(truth[:, None])))
    columns, training = features.columns, learner.training
    weights = (fit.weights[:, 0].T * training.scale).astype(np.float32)
    return {
        "weights": weights,
        "unit": floats(columns.unit),  # of the states that the weights are for
        "intercept": fit.intercept[0] - weights @ (columns.mean + training.mean),
        "penalty": penalty,
    }


def _out_of_fold(features: Features, order: Array, design: Design, advance: Advance) -> Arrays:
    """`order` takes the design's rows to the features'. A few folds are in hand at a time."""
    inner, every, width = _inner(design), range(len(features.cells)), features.width
    folds = [list(every[start : start + inner]) for start in every[::inner]]
    batches, step = (
        design.batches(width * len(every)),
        _MATRICES // (width * min(width, len(order))),
    )
    scores = np.empty((len(order), design.labels.columns), np.float32)
    tallies = [[floats(0)] * len(design.metrics) for _ in batches]
    for some in np.array_split(np.arange(len(folds)), -(-len(folds) // max(step, 1))):
        rests = ([cell for cell in every if cell not in folds[fold]] for fold in some)
        learners = [_Learner(features, rest, design, inner) for rest in rests]
        for batch, total in zip(batches, tallies, strict=True):
            truth = design.labellings(batch)[order]
            dtype = np.float32 if batch.start and _is_well_conditioned(design) else np.float64
            targets = Targets(features, design.labels.targets(truth, dtype))
            for fold, learner in zip(some, learners, strict=True):
                rows, fit = Training.rows_of(features, folds[fold]), learner.fit(targets)[0]
                own = _linked(fit.scores(learner.training, folds[fold]), design)
                total[:] = map(np.add, total, _tallies(own, truth[rows], design))
                if not batch.start:
                    scores[order[rows]] = own[:, 0]
                advance(1 / len(folds) / len(batches))
    return {"scores": scores, "metrics": _values(tallies, design)}


def fitted(vectors: Array, design: Design, advance: Advance) -> Arrays:
    """Each row's score from a probe that never saw it, the metrics, and the probe of all the rows
    that may be trained on. What `advance` is told sums to 1.
    """
    inner = _inner(design)
    cells = design.folds * inner + design.sample.units % inner
    order, sizes = (
        np.argsort(cells, kind="stable"),
        np.bincount(cells, minlength=(design.folds.max() + 1) * inner),
    )
    features = Features(vectors, design.order[order], sizes.tolist())
    probe = _probe(features, design.labels.values[order], design)
    if design.is_crossed:
        return probe | _out_of_fold(features, order, design, advance)
    found = probe | held_out(scored(vectors, probe, design), design)
    advance(1)
    return found


def _agreement(design: Design) -> Array:
    """How much of the true labels each labelling keeps, of the shape (labellings,)."""
    return design.agreement() if design.used.any() else np.ones(1)


def fit_layers(states: HiddenStates, design: Design, progress_label: str) -> Arrays:
    """Fit and score a probe at every layer of the states.

    The arrays are those of `fitted`, with a first axis of layers, and the shuffles' "agreement".
    """
    layer_arrays = []
    with Reporter(progress_label).counting(len(states.layers)) as advance:
        for layer in states.layers:
            layer_arrays.append(fitted(states.layer(layer), design, advance))
    return stacked(layer_arrays) | {"agreement": _agreement(design)}


def score_layers(
    probes: Arrays, layers: Sequence[int], states: HiddenStates, design: Design
) -> Arrays:
    """Score other rows with the `probes` that `fit_layers` gave for these `layers`.

    Only the arrays that depend on the rows are returned: "scores", "metrics" and "agreement".
    """
    layer_arrays = []
    for position, layer in enumerate(layers):
        probe = {key: probes[key][position] for key in ("weights", "unit", "intercept")}
        scores = scored(states.layer(layer), probe, design)
        layer_arrays.append(held_out(scores, design))
    return stacked(layer_arrays) | {"agreement": _agreement(design)}


def shuffled_weights(vectors: Array, design: Design, count: int, seed: int) -> Array:
    """Refit the probe of all the training rows to each of `count` shuffles of their labels.

    `vectors` has the shape (rows, width), and the labels must be of two classes or one quantity.
    Each refit chooses its own penalty, as the probe did. The weights are in the states' own basis,
    with the shape (count, width).
    """
    inner = _inner(design)
    cells = design.folds * inner + design.sample.units % inner
    order = np.argsort(cells, kind="stable")
    sizes = np.bincount(cells, minlength=(design.folds.max() + 1) * inner)
    features = Features(vectors, design.order[order], sizes.tolist())
    training_cells = range(len(features.cells) if design.is_crossed else inner)
    learner = _Learner(features, list(training_cells), design, inner)

    is_trained = np.full(len(order), design.is_crossed) | (design.folds == 0)
    labels = design.labels.values[is_trained]
    units = np.unique(design.sample.units[is_trained], return_inverse=True)[1]
    shuffle = Shuffles(labels, units, np.zeros_like(units), seed)
    weights = []
    for batch in np.array_split(np.arange(count), -(-count * len(order) // _MATRICES)):
        labellings = np.stack([design.labels.values] * len(batch), axis=1)
        for column, number in enumerate(batch.tolist()):
            labellings[is_trained, column] = labels[shuffle(number)]
        fit, _ = learner.fit(Targets(features, design.labels.targets(labellings[order])))
        weights.append(fit.weights[:, :, 0].T * learner.training.scale / features.columns.unit)
    return floats(np.concatenate(weights))
