"""One suite of checks for every estimator, on ordinary designs and awkward ones.

A design draws rows whose three layers carry nothing, something and nearly everything about their
labels. An estimator gives Estimates by layer, and the truth: from plain NumPy, SciPy and
scikit-learn, on a large fresh sample of that design. A new estimator goes into ESTIMATORS.

The designs in effect_checks.py suit only the effects of edits, and SPECIAL pairs each with its
estimator.

tests/stats/test_estimators.py runs a quick version and a long one.
benchmarks/estimator_checks.py runs as many simulations as you ask for.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import circuit_checks
import effect_checks
import numpy as np
import pandas as pd
from circuit_checks import CircuitDesign, ScoreDesign
from effect_checks import (
    AccuracyDesign,
    DirectionDesign,
    GridDesign,
    by_statistic,
    sample_of,
    sweep,
)
from scipy import spatial, stats
from sklearn.linear_model import LogisticRegression

import layerclaims as lc
from layerclaims.methods.embeddings.pairs.measures import PairMetric
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats import resampling

COVERAGE, REJECTION = 0.93, 0.06  # the promise, of a 95% interval and of a 5% test
LAYERS = ("noise", "weak", "near-perfect")
SIGNALS = np.array([0, 1, 6])  # the strength of the signal in each of those layers
WIDTH = 12
PENALTY = 10
POPULATION_ROWS = 200_000
FRESH_ROWS = 10_000  # on which a fitted probe's true score is measured


class Data(NamedTuple):
    """One sample. `states` has the shape (rows, layers, WIDTH), and the rest have (rows,)."""

    states: np.ndarray
    classes: np.ndarray
    quantity: np.ndarray
    group: np.ndarray
    ids: np.ndarray

    def take(self, rows):
        return Data(*(column[rows] for column in self))

    @property
    def hidden(self):
        return HiddenStates.of(self.states, pd.Index(self.ids))


@dataclass(frozen=True)
class Design:
    """How to draw a sample. A group's rows share half their variance, in states and quantity.

    Attributes
    ----------
    groups : The number of groups.
    size : The typical number of rows in a group.
    unequal : The standard deviation of the logarithm of that number.
    shares : The share of each class.
    labels : How classes are assigned: "by row", "by group", "by topic" or "alternating".
    ties : Whether the states are rounded so coarsely that many rows tie.
    is_ordinary : Whether every estimator must give an interval on this design.
    """

    groups: int = 200
    size: float = 1
    unequal: float = 0
    shares: tuple[float, ...] = (0.5, 0.5)
    labels: str = "by row"
    ties: bool = False
    is_ordinary: bool = False

    def draw(self, rng):
        log_sizes = self.unequal * rng.standard_normal(self.groups)
        sizes = np.ceil(self.size * np.exp(log_sizes)).astype(int)
        group = np.repeat(np.arange(self.groups), sizes)
        rows = np.arange(len(group))

        def noise(*shape):
            shared = rng.standard_normal((self.groups, *shape))[group]
            return (shared + rng.standard_normal((len(group), *shape))) / np.sqrt(2)

        classes = self._draw_classes(rng, group)
        quantity = noise()
        # A class raises the dimension with its number, and the quantity shows in the last one.
        states = 0.8 * noise(1, WIDTH) + 0.6 * noise(len(LAYERS), WIDTH)
        states[rows, :, classes] += SIGNALS / np.sqrt(2)
        states[..., -1] += quantity[:, None] * SIGNALS / 2
        if self.ties:
            states = np.round(states / 2.5 + 0.3)
        return Data(states + 0.5, classes, quantity, group, rows)

    def _draw_classes(self, rng, group):
        """Give each row a number from 0 to 1, and cut those numbers at the classes' shares."""
        by_row = rng.random(len(group))
        by_group = rng.random(self.groups)[group]
        base_rates = rng.uniform(0.2, 0.8, self.groups)[group]
        numbers = {
            "by row": by_row,
            "by group": by_group,
            "by topic": 0.9 * (base_rates < rng.random(len(group))),
            "alternating": 0.9 * (np.arange(len(group)) % 2),
        }
        return np.searchsorted(np.cumsum(self.shares), numbers[self.labels])

    @functools.cached_property
    def population(self):
        """A very large sample in a random order, with at most two rows of any group."""
        size = min(self.size, 2)
        design = replace(self, groups=POPULATION_ROWS // size, size=size, unequal=0)
        data = design.draw(np.random.default_rng(0))
        return data.take(np.random.default_rng(0).permutation(POPULATION_ROWS))


class Estimator(NamedTuple):
    """A family of statistics, and how to find their true values.

    Attributes
    ----------
    estimates : Takes some data. It returns a dict of Estimates by layer, and a context for `truth`,
        such as which cells were chosen.
    truth : Takes that context, the data and the design. It returns a dict of true values by layer,
        in which NaN means that the interval is not to be checked.
    """

    estimates: Callable
    truth: Callable


DESIGNS = {
    "independent rows": Design(is_ordinary=True),
    "groups of four": Design(60, 4, is_ordinary=True),
    "minimal pairs": Design(100, 2, labels="alternating", is_ordinary=True),
    "four classes": Design(240, shares=(0.4, 0.3, 0.2, 0.1), is_ordinary=True),
    "sixty rows": Design(60, is_ordinary=True),
    "labels follow the ids": Design(labels="alternating", is_ordinary=True),
    "labels follow the groups": Design(50, 4, labels="by group", is_ordinary=True),
    "ties": Design(ties=True),
    "a rare class": Design(shares=(0.95, 0.05)),
    "a very rare class": Design(shares=(0.985, 0.015)),
    "eight groups": Design(8, 25),
    "ten topics with their own base rates": Design(10, 20, labels="by topic"),
    "unequal groups": Design(40, 3, unequal=1),
    "unequal groups with one label each": Design(40, 3, unequal=1, labels="by group"),
}


# Probes. The truth is how well the probes that were fitted do on new rows.


def auc_of(positive, scores):
    """Compute the AUC by the Mann-Whitney rank sum."""
    positives = positive.sum()
    wins = stats.rankdata(scores)[positive].sum() - positives * (positives + 1) / 2
    return wins / positives / (~positive).sum()


def reference_scores(method, x, targets, fresh):
    """Fit a probe to `x` in the plainest way, and score the `fresh` rows as (rows, columns)."""
    mean = x.mean(axis=0)
    if method == "mass-mean":
        class_means = targets.T @ (x - mean) / np.maximum(targets.sum(axis=0), 1e-9)[:, None]
        nearness = (fresh - mean) @ class_means.T - np.sum(class_means**2, axis=1) / 2
        rivals = []
        for column in range(len(class_means)):
            rivals.append(np.delete(nearness, column, axis=1).max(axis=1))
        return nearness - np.column_stack(rivals)
    sd = np.where(np.ptp(x, axis=0), x.std(axis=0), 1)
    z = (x - mean) / sd
    fresh_z = (fresh - mean) / sd
    if method == "logistic":
        return LogisticRegression(C=1 / PENALTY).fit(z, targets.argmax(1)).predict_proba(fresh_z)
    weights = np.linalg.solve(z.T @ z + PENALTY * np.eye(WIDTH), z.T @ targets)
    return fresh_z @ weights + targets.mean(axis=0)


def true_metrics(scores, fresh, rows_by_fold):
    """Compute the metrics of `scores` on `fresh` data. Each fold's probe scored its own rows."""
    columns = scores.shape[1]
    if columns == 1:
        return {"r2": 1 - np.mean((scores[:, 0] - fresh.quantity) ** 2) / fresh.quantity.var()}
    guesses = scores.argmax(axis=1)
    scored_classes = range(columns)
    if columns == 2:
        scored_classes = [1]
        scores = scores - scores[:, :1]
    scores = scores.round(9)  # which keeps equal rows tied
    aucs = []
    f1s = []
    for number in scored_classes:
        is_actual = fresh.classes == number
        is_guessed = guesses == number
        aucs += [auc_of(is_actual[rows], scores[rows, number]) for rows in rows_by_fold]
        f1s.append(2 * np.sum(is_actual & is_guessed) / (is_actual.sum() + is_guessed.sum()))
    accuracy = np.mean(guesses == fresh.classes)
    return {"auc": np.mean(aucs), "accuracy": accuracy, "f1": np.mean(f1s)}


def probe_truth(method, label, result, data, design):
    """Refit each fold's probe, and measure it on its own share of some fresh rows."""
    fresh = design.population.take(slice(FRESH_ROWS))
    test_folds = np.unique(result.folds) if result.design.is_cross_validated else [1]
    rows_by_fold = np.array_split(np.arange(FRESH_ROWS), len(test_folds))
    if label == "quantity":
        targets = data.quantity[:, None]
    else:
        targets = np.eye(len(design.shares))[data.classes]
    layers = []
    for layer in range(len(LAYERS)):
        scores = []
        for fold, rows in zip(test_folds, rows_by_fold, strict=True):
            training = result.folds != fold
            x = data.states[training, layer]
            scores.append(reference_scores(method, x, targets[training], fresh.states[rows, layer]))
        layers.append(true_metrics(np.vstack(scores), fresh, rows_by_fold))
    return by_statistic(layers)


def probe(method, label="classes", *, split=False):
    """Make the Estimator of a probe with a fixed penalty, cross-validated or on a split."""

    def estimates(data):
        result = lc.probe(
            data.hidden,
            getattr(data, label),
            group=data.group,
            method=method,
            penalty=None if method == "mass-mean" else PENALTY,
            permutations=39,
            split=data.group % 3 == 0 if split else None,
        )
        metrics = {name: result.estimate(name) for name in result.names[:3]}
        if "auc" in metrics:
            metrics["a gain in auc"] = result.auc - result.auc[0]
        return metrics, result

    def truth(result, data, design):
        metrics = probe_truth(method, label, result, data, design)
        if "auc" in metrics:
            gains = np.array(metrics["auc"]) - metrics["auc"][0]
            gains[0] = np.nan  # The first layer's gain over itself is no estimate.
            metrics["a gain in auc"] = gains
        return metrics

    return Estimator(estimates, truth)


def tuned_probe(data):
    """Fit a probe that chooses its penalty, and pick the better of two layers of pure noise."""
    result = lc.probe(data.hidden, data.classes, group=data.group, permutations=39)
    two_noisy_layers = np.stack([data.states[:, 0, :6], data.states[:, 0, 6:]], axis=1)
    classes = pd.Series(data.classes, data.ids)
    of_noise = lc.probe(two_noisy_layers, classes, group=data.group, permutations=39)
    best_layer = lc.Estimate.stack([of_noise.best_layer("auc")])
    return {"auc": result.auc, "the best layer": best_layer}, None


def true_tuned_probe(*_):
    """Return the truth for a tuned probe, which is known only for noise."""
    return {"auc": [0.5, np.nan, np.nan], "the best layer": [np.nan]}


# Geometry


def directions(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def mean_cosine(x):
    """Compute the mean cosine of a large sample, as the squared length of its mean direction."""
    return np.sum(directions(x).mean(axis=0) ** 2)


def two_nn(x):
    """Compute the TwoNN dimension of the distinct rows, with SciPy's neighbours."""
    distinct = np.unique(x, axis=0)
    distances, _ = spatial.KDTree(distinct).query(distinct, 3)
    return 1 / np.mean(np.log(distances[:, 2] / distances[:, 1]))


def next_layer(layer):
    return (layer + 1) % len(LAYERS)


def geometry(data):
    result = lc.geometry(data.hidden, group=data.group)
    distances = np.abs(data.quantity[:, None] - data.quantity)
    layers = range(len(LAYERS))
    estimates = {name: result.estimate(name) for name in result.names}
    estimates["cka"] = lc.Estimate.stack([result.cka(layer, next_layer(layer)) for layer in layers])
    estimates["rsa"] = lc.Estimate.stack([result.rsa(layer, distances) for layer in layers])
    return estimates, None


@functools.cache
def true_geometry(design):
    fresh = design.population
    # TwoNN depends on the size of the sample, so its truth is its mean over samples of that size.
    rng = np.random.default_rng(0)
    samples = [design.draw(rng).states for _ in range(100)]
    layers = []
    for layer in range(len(LAYERS)):
        x = fresh.states[:, layer]
        covariance = np.cov(x.T, fresh.states[:, next_layer(layer)].T)
        xx = covariance[:WIDTH, :WIDTH]
        xy = covariance[:WIDTH, WIDTH:]
        yy = covariance[WIDTH:, WIDTH:]
        # The rows are in a random order, so consecutive ones are a random sample of the pairs.
        cosines = np.sum(directions(x)[1:] * directions(x)[:-1], axis=1).round(12)
        layers.append(
            {
                "anisotropy": mean_cosine(x),
                "standardised_anisotropy": mean_cosine(stats.zscore(x)),
                "participation_ratio": np.trace(xx) ** 2 / np.sum(xx**2),
                "intrinsic_dimension": np.mean([two_nn(states[:, layer]) for states in samples]),
                "cka": np.sum(xy**2) / np.linalg.norm(xx) / np.linalg.norm(yy),
                "rsa": stats.spearmanr(-cosines, np.abs(np.diff(fresh.quantity))).statistic,
            }
        )
    return by_statistic(layers)


# What pairs, queries, templates and users' own statistics resample


def columns_of(data):
    """Return three arrays of the shape (layers, rows).

    They are a similarity that follows the quantity, a similarity that follows the last class, and a
    score like nDCG's, which is often 0 or 1.
    """
    graded = data.states[..., -1].T
    binary = data.states[..., data.classes.max()].T
    scores = np.clip(data.states[..., 0].T + SIGNALS[:, None] / 3, 0, 1)
    return graded, binary, scores


def resampled(data):
    sample = sample_of(data.group, data.ids)
    graded, binary, scores = columns_of(data)
    positive = data.classes == data.classes.max()
    if positive.all():
        raise lc.LayerclaimsError("one class")
    estimates = {
        "mean": sample.estimate(functools.partial(resampling.mean, graded)),
        "mean score": sample.estimate(functools.partial(resampling.mean, scores), limits=(0, 1)),
    }
    for metric in PairMetric:
        layers, gold = (binary, positive) if metric is PairMetric.AUC else (graded, data.quantity)
        by_layer = [metric.estimate(similarities, gold, sample, None) for similarities in layers]
        estimates[str(metric)] = lc.Estimate.stack(by_layer)
    return estimates, None


@functools.cache
def true_resampled(design):
    fresh = design.population
    graded, binary, scores = columns_of(fresh)
    return {
        "mean": graded.mean(axis=1),
        "mean score": scores.mean(axis=1),
        "spearman": [stats.spearmanr(x, fresh.quantity).statistic for x in graded],
        "pearson": [stats.pearsonr(x, fresh.quantity).statistic for x in graded],
        "auc": [auc_of(fresh.classes == fresh.classes.max(), x) for x in binary],
    }


# Effects of edits: a grid of three layers by twelve cells, and one edit among its random draws

GAP = 4  # between a patch's source and its text


def changes_of(data):
    """Turn the states into each row's effects, of the shape (rows, layers, cells).

    Their mean is 0 at the first layer, even where rounding has shifted the states.
    """
    return data.states - np.roll(data.states[:, :1], 1, axis=-1)


def effects(data):
    unedited = data.quantity
    changes = changes_of(data)

    def result(by_row, **arrays):
        return sweep({"by_row": by_row, "unedited": unedited, **arrays}, data.group, ids=data.ids)

    def rank_of_first(drawn_changes):
        """Test the first of some edits, of the shape (rows, edits), by its rank among them all."""
        by_row = drawn_changes + unedited[:, None]
        ranked = result(by_row[:, 0], draws=by_row.mean(axis=0))
        return [lc.Estimate(0, pvalue=ranked.effect.pvalue)]

    source = unedited + GAP + changes[:, 0, 5]
    grids = []
    for layer in range(len(LAYERS)):
        grids.append(result(changes[:, layer] + unedited[:, None], source=source))
    rng = np.random.default_rng(int(1e6 * abs(data.quantity).max()))
    estimates = {
        "effect": [grid.effect[0] for grid in grids],
        "restored": [grid.restored[0] for grid in grids],
        "largest": [grid.largest for grid in grids],
        "top": [grid.top(2) for grid in grids],
        "a rank among draws": rank_of_first(changes[:, 2] @ rng.standard_normal((WIDTH, 40))),
        "among few draws": rank_of_first(changes[:, 0]),
    }
    chosen = [heads_named_in(top.note) for top in estimates["top"]]
    return {name: lc.Estimate.stack(layers) for name, layers in estimates.items()}, chosen


def heads_named_in(note):
    """Read the heads from a note such as "of head 3; head 7"."""
    return [int(head) for head in re.findall(r"head (\d+)", note)]


def true_effects(chosen, data, design):
    means = changes_of(design.population).mean(axis=0)
    return {
        "effect": means[:, 0],
        "restored": means[:, 0] / (GAP + means[0, 5]),
        "largest": means.max(axis=1),
        "top": [means[layer, heads].sum() for layer, heads in enumerate(chosen)],
        "a rank among draws": [np.nan],
        "among few draws": [np.nan],
    }


ESTIMATORS = {
    "effects": Estimator(effects, true_effects),
    "ridge": probe("ridge"),
    "logistic": probe("logistic"),
    "mass-mean": probe("mass-mean"),
    "ridge, of a quantity": probe("ridge", "quantity"),
    "ridge, split": probe("ridge", split=True),
    "ridge, of a quantity, split": probe("ridge", "quantity", split=True),
    "ridge, tuned": Estimator(tuned_probe, true_tuned_probe),
    "geometry": Estimator(geometry, lambda context, data, design: true_geometry(design)),
    "bootstrap": Estimator(resampled, lambda context, data, design: true_resampled(design)),
}

GRID = Estimator(effect_checks.grid_estimates, effect_checks.grid_truth)
ACCURACY = Estimator(effect_checks.accuracy_estimates, effect_checks.accuracy_truth)
DIRECTION = Estimator(effect_checks.direction_estimates, effect_checks.direction_truth)
CIRCUIT = Estimator(circuit_checks.circuit_estimates, circuit_checks.circuit_truth)
STABILITY = Estimator(circuit_checks.stability_estimates, circuit_checks.stability_truth)
SPECIAL = {
    "a grid of 6 exponential rows": (GRID, GridDesign("exponential", 6)),
    "a grid of 12 lognormal rows": (GRID, GridDesign("lognormal", 12)),
    "a grid of 30 normal rows": (GRID, GridDesign("normal", 30)),
    "a grid of 30 unequal lognormal groups": (GRID, GridDesign("lognormal", 30, size=6)),
    "the accuracy of 12 rows": (ACCURACY, AccuracyDesign(12)),
    "the accuracy of 60 unequal groups": (ACCURACY, AccuracyDesign(60, size=6)),
    "directions in states that are not isotropic": (DIRECTION, DirectionDesign(60, decay=1)),
    "directions in states with a few large dimensions": (DIRECTION, DirectionDesign(24, decay=2)),
    "a circuit on 12 unequal lognormal groups": (CIRCUIT, CircuitDesign("lognormal", 12, size=4)),
    "a circuit on 30 normal rows": (CIRCUIT, CircuitDesign("normal", 30)),
    "the stability of 8 lognormal groups": (STABILITY, ScoreDesign("lognormal", 8)),
    "the stability of 40 normal groups": (STABILITY, ScoreDesign("normal", 40)),
}


# The checks


CELL = ["statistic", "layer", "check"]  # the columns that name one cell of a table of results


def _outcomes(estimator, design, seed):
    """Simulate one sample, and yield a statistic, a layer, a check and whether it happened."""
    data = design.draw(np.random.default_rng([1, seed]))
    try:
        estimates, context = estimator.estimates(data)
    except lc.LayerclaimsError:  # as for a sample of one class
        return
    first_layers = [layers[0] for layers in estimates.values()]
    if all(estimate.low is None and estimate.pvalue is None for estimate in first_layers):
        return
    for name, truths in estimator.truth(context, data, design).items():
        for layer, (estimate, truth) in enumerate(zip(estimates[name], truths, strict=True)):
            if estimate.low is not None and not np.isnan(estimate.low + truth):
                covers = estimate.low - 1e-9 <= truth <= estimate.high + 1e-9
                yield name, LAYERS[layer], "covers", covers
            if layer == 0 and estimate.pvalue is not None and not np.isnan(estimate.pvalue):
                yield name, LAYERS[layer], "rejects", estimate.pvalue <= 0.05


def simulate(estimator, design, simulations, first_seed=0):
    """Tabulate how often each interval covers the truth, and each test rejects noise.

    The table has a row for each statistic, layer and check. `given` counts the simulations that
    gave an interval or a p-value, and `happened` counts those that covered or rejected.
    """
    rows = []
    for seed in range(first_seed, first_seed + simulations):
        rows += _outcomes(estimator, design, seed)
    table = pd.DataFrame(rows, columns=[*CELL, "happened"]).astype({"happened": int})
    return table.groupby(CELL, sort=False).happened.agg(happened="sum", given="size").reset_index()


def pooled(tables):
    """Add up the counts of several designs."""
    by_cell = pd.concat(tables).groupby(CELL, sort=False)
    return by_cell[["happened", "given"]].sum().reset_index()


def broken(table, level):
    """Pick the cells that break the promise beyond Monte Carlo error, at this one-sided level."""
    too_few = stats.binom.cdf(table.happened, table.given, COVERAGE)
    too_many = stats.binom.sf(table.happened - 1, table.given, REJECTION)
    return table[np.where(table.check == "covers", too_few, too_many) < level]
