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
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import effect_checks
import numpy as np
import pandas as pd
from effect_checks import AccuracyDesign, DirectionDesign, GridDesign
from scipy import spatial, stats
from sklearn.linear_model import LogisticRegression

import layerclaims as lc
from layerclaims.methods.embeddings.pairs.measures import PairMetric
from layerclaims.methods.interventions.effects import build_result
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats import resampling
from layerclaims.stats.units import Units

COVERAGE, REJECTION = 0.93, 0.06  # the promise, of a 95% interval and of a 5% test
WIDTH, SIGNALS, PENALTY, LARGE = 12, np.array([0, 1, 6]), 10, 200_000
LAYERS = ("noise", "weak", "near-perfect")


class Data(NamedTuple):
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
    """The rows of a group share half their variance, in the states and in the quantity."""

    groups: int = 200
    size: float = 1  # of a group
    unequal: float = 0  # the SD of the logarithm of that size
    shares: tuple[float, ...] = (0.5, 0.5)  # of the classes
    labels: str = "by row"  # or "by group", "by topic" or "alternating"
    ties: bool = False
    is_ordinary: bool = False

    def draw(self, rng, groups=None):
        groups = groups or self.groups
        sizes = np.ceil(self.size * np.exp(self.unequal * rng.standard_normal(groups))).astype(int)
        group = np.repeat(np.arange(groups), sizes)

        def noise(*shape):
            shared = rng.standard_normal((groups, *shape))[group]
            return (shared + rng.standard_normal((len(group), *shape))) / np.sqrt(2)

        chance = {
            "by row": rng.random(len(group)),
            "by group": rng.random(groups)[group],
            "by topic": (rng.uniform(0.2, 0.8, groups)[group] < rng.random(len(group))) * 0.9,
            "alternating": np.arange(len(group)) % 2 * 0.9,
        }[self.labels]
        classes, quantity = np.searchsorted(np.cumsum(self.shares), chance), noise()
        states = 0.8 * noise(1, WIDTH) + 0.6 * noise(3, WIDTH)
        states[np.arange(len(group)), :, classes] += SIGNALS / np.sqrt(2)
        states[..., -1] += quantity[:, None] * SIGNALS / 2
        states = np.round(states / 2.5 + 0.3) if self.ties else states
        return Data(states + 0.5, classes, quantity, group, np.arange(len(group)))

    @functools.cached_property
    def population(self):
        """Many rows, with few of any one group."""
        drawn = replace(self, size=min(self.size, 2), unequal=0).draw(
            np.random.default_rng(0), LARGE // min(self.size, 2)
        )
        return drawn.take(np.random.default_rng(0).permutation(LARGE))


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
    hits = positive.sum()
    return (
        (stats.rankdata(scores)[positive].sum() - hits * (hits + 1) / 2) / hits / (~positive).sum()
    )


def peer_scores(method, x, targets, fresh):
    """A column for each class or quantity."""
    if method == "mass-mean":
        x, fresh = x - x.mean(axis=0), fresh - x.mean(axis=0)
        means = targets.T @ x / np.maximum(targets.sum(axis=0), 1e-9)[:, None]
        return fresh @ means.T - np.sum(means**2, axis=1) / 2
    mean, sd = x.mean(axis=0), np.where(np.ptp(x, axis=0), x.std(axis=0), 1)
    z, fresh = (x - mean) / sd, (fresh - mean) / sd
    if method == "logistic":
        return LogisticRegression(C=1 / PENALTY).fit(z, targets.argmax(1)).predict_proba(fresh)
    weights = np.linalg.solve(z.T @ z + PENALTY * np.eye(WIDTH), z.T @ targets)
    return fresh @ weights + targets.mean(axis=0)


def true_metrics(scores, fresh, parts):
    """`parts` are the rows that each of the probes scored."""
    if scores.shape[1] == 1:
        return {"r2": 1 - np.mean((scores[:, 0] - fresh.quantity) ** 2) / fresh.quantity.var()}
    y, guess, is_two = fresh.classes, scores.argmax(axis=1), scores.shape[1] == 2
    counted = [1] if is_two else range(scores.shape[1])
    ranked = (scores - is_two * scores[:, :1]).round(9)
    return {
        "auc": np.mean([auc_of(y[p] == c, ranked[p, c]) for p in parts for c in counted]),
        "accuracy": np.mean(guess == y),
        "f1": np.mean(
            [2 * np.sum((guess == c) & (y == c)) / np.sum([guess == c, y == c]) for c in counted]
        ),
    }


def probe_truth(method, label, result, data, design):
    fresh, folds, by_layer = design.population.take(slice(10_000)), result.folds, []
    held = np.unique(folds) if result.design.is_crossed else [1]
    parts = np.array_split(np.arange(10_000), len(held))
    targets = (
        data.quantity[:, None] if label == "quantity" else np.eye(len(design.shares))[data.classes]
    )
    for x, new in zip(data.states.swapaxes(0, 1), fresh.states.swapaxes(0, 1), strict=True):
        scores = [
            peer_scores(method, x[folds != fold], targets[folds != fold], new[part])
            for fold, part in zip(held, parts, strict=True)
        ]
        by_layer.append(true_metrics(np.vstack(scores), fresh, parts))
    return pd.DataFrame(by_layer).to_dict("list")


class Estimator(NamedTuple):
    estimates: Callable  # of some Data: a dict of Estimates by layer, and what `truth` needs
    truth: Callable  # of that, the Data and the Design: a dict of values by layer


def probe(method, label="classes", *, split=False):
    def estimates(data):
        held = {"split": data.group % 3 == 0} if split else {}
        penalty = None if method == "mass-mean" else PENALTY
        options = {"method": method, "penalty": penalty, "permutations": 39, **held}
        result = lc.probe(data.hidden, getattr(data, label), group=data.group, **options)
        found = {name: result.estimate(name) for name in result.names[:3]}
        if "auc" in found:
            found["a gain in auc"] = result.auc - result.auc[0]
        return found, result

    def truth(result, data, design):
        found = probe_truth(method, label, result, data, design)
        if "auc" in found:
            found["a gain in auc"] = np.array(found["auc"]) - found["auc"][0] + [np.nan, 0, 0]
        return found

    return Estimator(estimates, truth)


def tuned_probe(data):
    """Its truth is known only for noise."""
    result = lc.probe(data.hidden, data.classes, group=data.group, permutations=39)
    of_noise = lc.probe(
        np.stack([data.states[:, 0, :6], data.states[:, 0, 6:]], axis=1),
        pd.Series(data.classes, data.ids),
        group=data.group,
        permutations=39,
    )
    return {
        "auc": result.auc,
        "the best layer": lc.Estimate.stack([of_noise.best_layer("auc")]),
    }, None


# Geometry


def directions(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def two_nn(x):
    distances = spatial.KDTree(x := np.unique(x, axis=0)).query(x, 3)[0]
    return 1 / np.mean(np.log(distances[:, 2] / distances[:, 1]))


def geometry(data):
    result, gaps = (
        lc.geometry(data.hidden, group=data.group),
        np.abs(data.quantity[:, None] - data.quantity),
    )
    found = {name: result.estimate(name) for name in result.names}
    found["cka"] = lc.Estimate.stack([result.cka(layer, (layer + 1) % 3) for layer in range(3)])
    found["rsa"] = lc.Estimate.stack([result.rsa(layer, gaps) for layer in range(3)])
    return found, None


@functools.cache
def true_geometry(design):
    fresh, rng, by_layer = design.population, np.random.default_rng(0), []
    samples = [design.draw(rng).states for _ in range(100)]  # as TwoNN depends on their size
    for layer, x in enumerate(fresh.states.swapaxes(0, 1)):
        both, unit = np.cov(x.T, fresh.states[:, (layer + 1) % 3].T), directions(x)
        xx, xy, yy = both[:WIDTH, :WIDTH], both[:WIDTH, WIDTH:], both[WIDTH:, WIDTH:]
        cosines = np.sum(unit[1:] * unit[:-1], axis=1).round(12)
        by_layer.append(
            {
                "anisotropy": np.sum(unit.mean(axis=0) ** 2),
                "standardised_anisotropy": np.sum(directions(stats.zscore(x)).mean(axis=0) ** 2),
                "participation_ratio": np.trace(xx) ** 2 / np.sum(xx**2),
                "intrinsic_dimension": np.mean([two_nn(each[:, layer]) for each in samples]),
                "cka": np.sum(xy**2) / np.linalg.norm(xx) / np.linalg.norm(yy),
                "rsa": stats.spearmanr(-cosines, np.abs(np.diff(fresh.quantity)))[0],
            }
        )
    return pd.DataFrame(by_layer).to_dict("list")


# What pairs, queries, templates and users' own statistics resample


def columns_of(data):
    """By layer: a similarity that follows the quantity, one that follows the last class, and a
    score like nDCG's, which is often 0 or 1.
    """
    last = data.classes.max()
    states = data.states
    return (
        states[..., -1].T,
        states[..., last].T,
        np.clip(states[..., 0].T + SIGNALS[:, None] / 3, 0, 1),
    )


def resampled(data):
    units = Units([f"row {each}" for each in data.ids], data.group.tolist())
    sample, (graded, binary, scores) = units.sample((), 400, 0), columns_of(data)
    positive = data.classes == data.classes.max()
    if positive.all():
        raise lc.LayerclaimsError("one class")
    found = {
        "mean": sample.estimate(functools.partial(resampling.mean, graded)),
        "mean score": sample.estimate(functools.partial(resampling.mean, scores), limits=(0, 1)),
    }
    for metric in PairMetric:
        x, y = (binary, positive) if metric is PairMetric.AUC else (graded, data.quantity)
        found[str(metric)] = lc.Estimate.stack([metric.estimate(v, y, sample, None) for v in x])
    return found, None


@functools.cache
def true_resampled(design):
    (graded, binary, scores), fresh = columns_of(design.population), design.population
    return {
        "mean": graded.mean(axis=1),
        "mean score": scores.mean(axis=1),
        "spearman": [stats.spearmanr(x, fresh.quantity)[0] for x in graded],
        "pearson": [stats.pearsonr(x, fresh.quantity)[0] for x in graded],
        "auc": [auc_of(fresh.classes == fresh.classes.max(), x) for x in binary],
    }


# Effects of edits: a grid of three layers by twelve cells, and one edit among its random draws


def changes_of(data):
    """Of mean 0 at the first layer, even where rounding has shifted the states."""
    return data.states - np.roll(data.states[:, :1], 1, axis=-1)


def effects(data):
    sample = Units([f"row {each}" for each in data.ids], data.group.tolist()).sample((), 400, 0)
    before, changes = data.quantity, changes_of(data)

    def result(change, axes, **more):
        arrays = {"by_row": (change.T + before).T, "unedited": before, **more}
        return build_result(
            arrays,
            axes,
            sample,
            method="patch",
            metric="logprob",
            quantity="logit difference",
            alternative="two-sided",
            zero_is_null=True,
        )

    source = before + 4 + changes[:, 0, 5]
    grids = [result(changes[:, n], {"head": range(WIDTH)}, source=source) for n in range(3)]
    ranked = result(changes[:, 0, 0], {}, draws=(changes[:, 0].T + before).mean(axis=1))
    drawn = np.random.default_rng(int(1e6 * abs(data.quantity).max())).standard_normal((WIDTH, 40))
    along = changes[:, 2] @ drawn
    steered = result(along[:, 0], {}, draws=(along.T + before).mean(axis=1))
    found = {
        "effect": [each.effect[0] for each in grids],
        "restored": [each.restored[0] for each in grids],
        "largest": [each.largest for each in grids],
        "top": [each.top(2) for each in grids],
    }
    chosen = [[int(name[5:]) for name in each.note[3:].split("; ")] for each in found["top"]]
    found["a rank among draws"] = [lc.Estimate(0, pvalue=steered.effect.pvalue)]
    found["among few draws"] = [lc.Estimate(0, pvalue=ranked.effect.pvalue)]
    return {name: lc.Estimate.stack(own) for name, own in found.items()}, chosen


def true_effects(chosen, data, design):
    means = changes_of(design.population).mean(axis=0)
    return {
        "effect": means[:, 0],
        "restored": means[:, 0] / (4 + means[0, 5]),
        "largest": means.max(axis=1),
        "top": [own[cells].sum() for own, cells in zip(means, chosen, strict=True)],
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
    "ridge, tuned": Estimator(
        tuned_probe, lambda *_: {"auc": [0.5, np.nan, np.nan], "the best layer": [np.nan]}
    ),
    "geometry": Estimator(geometry, lambda *given: true_geometry(given[-1])),
    "bootstrap": Estimator(resampled, lambda *given: true_resampled(given[-1])),
}

GRID = Estimator(effect_checks.grid_estimates, effect_checks.grid_truth)
ACCURACY = Estimator(effect_checks.accuracy_estimates, effect_checks.accuracy_truth)
DIRECTION = Estimator(effect_checks.direction_estimates, effect_checks.direction_truth)
SPECIAL = {
    "a grid of 6 exponential rows": (GRID, GridDesign("exponential", 6)),
    "a grid of 12 lognormal rows": (GRID, GridDesign("lognormal", 12)),
    "a grid of 30 normal rows": (GRID, GridDesign("normal", 30)),
    "a grid of 30 unequal lognormal groups": (GRID, GridDesign("lognormal", 30, size=6)),
    "the accuracy of 12 rows": (ACCURACY, AccuracyDesign(12)),
    "the accuracy of 60 unequal groups": (ACCURACY, AccuracyDesign(60, size=6)),
    "directions in states that are not isotropic": (DIRECTION, DirectionDesign(60, decay=1)),
    "directions in states with a few large dimensions": (DIRECTION, DirectionDesign(24, decay=2)),
}


# The checks


def _outcomes(estimator, design, seed):
    data = design.draw(np.random.default_rng([1, seed]))
    try:
        found, more = estimator.estimates(data)
    except lc.LayerclaimsError:  # as for a sample of one class
        return
    firsts = [layers[0] for layers in found.values()]
    is_empty = all(first.low is None and first.pvalue is None for first in firsts)
    for name, truth in () if is_empty else estimator.truth(more, data, design).items():
        for layer, (own, true) in enumerate(zip(found[name], truth, strict=True)):
            if own.low is not None and not np.isnan(own.low + true):
                yield name, LAYERS[layer], "covers", own.low - 1e-9 <= true <= own.high + 1e-9
            if layer == 0 and own.pvalue is not None and not np.isnan(own.pvalue):
                yield name, LAYERS[layer], "rejects", own.pvalue <= 0.05


def simulate(estimator, design, simulations, first_seed=0):
    """For each statistic, layer and check: how often it `happened`, of the times it was `given`."""
    seeds = range(first_seed, first_seed + simulations)
    rows = [row for seed in seeds for row in _outcomes(estimator, design, seed)]
    table = pd.DataFrame(rows, columns=["statistic", "layer", "check", "happened"])
    by_cell = table.astype({"happened": int}).groupby(["statistic", "layer", "check"], sort=False)
    return by_cell.happened.agg(happened="sum", given="size").reset_index()


def pooled(tables):
    """Add up the counts of several designs."""
    by_cell = pd.concat(tables).groupby(["statistic", "layer", "check"], sort=False)
    return by_cell[["happened", "given"]].sum().reset_index()


def broken(table, level):
    """The cells that break the promise by more than Monte Carlo error, at this one-sided level."""
    too_few = stats.binom.cdf(table.happened, table.given, COVERAGE)
    too_many = stats.binom.sf(table.happened - 1, table.given, REJECTION)
    return table[np.where(table.check == "covers", too_few, too_many) < level]
