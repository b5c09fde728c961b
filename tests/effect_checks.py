"""Designs and estimators for the effects of edits, which estimator_checks.py runs.

These designs draw each row's effect directly, so that the truth is known exactly. As in the other
designs, there are three layers: no effect, a weak one and a strong one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import layerclaims as lc
from layerclaims.methods.interventions.effects import build_result
from layerclaims.stats.directions import random_directions, unit_vectors
from layerclaims.stats.units import Units

RESAMPLES = 400
CELLS = 72
GAP = 8  # between a patch's source and its text
STRENGTHS = (0, 1, 6)  # the largest true effect in each layer
LOGNORMAL_SD = np.sqrt(np.e * (np.e - 1))
# Each draws noise of mean 0 and standard deviation 1. The skewed ones have a long lower tail.
NOISES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "exponential": lambda rng, shape: 1 - rng.exponential(size=shape),
    "lognormal": lambda rng, shape: (np.exp(0.5) - rng.lognormal(size=shape)) / LOGNORMAL_SD,
}


def draw_groups(rng, groups, size):
    """Return each row's group. A group has from 1 to `size` rows."""
    return np.repeat(np.arange(groups), rng.integers(1, size + 1, groups))


def sample_of(group, ids=None):
    """Make the Sample of rows in these groups. `ids` names the rows, by default by position."""
    names = range(len(group)) if ids is None else ids
    return Units([f"row {name}" for name in names], group.tolist()).sample((), RESAMPLES, 0)


def sweep(arrays, group, quantity="logit difference", *, ids=None, **options):
    """Wrap arrays by row as a result. `by_row` has the shape (rows,) or (rows, cells)."""
    by_row = arrays["by_row"]
    axes = {"head": range(by_row.shape[1])} if by_row.ndim > 1 else {}
    sample = sample_of(group, ids)
    options = {"metric": "logprob", "alternative": "two-sided", "zero_is_null": True} | options
    return build_result(arrays, axes, sample, method="patch", quantity=quantity, **options)


def by_statistic(layers):
    """Turn a dict for each layer into a list of layers for each statistic."""
    return {name: [layer[name] for layer in layers] for name in layers[0]}


# Skewed effects over a grid, and a cell that is chosen and tested on the same rows


class Grid(NamedTuple):
    changes: np.ndarray  # (layers, rows, cells)
    gaps: np.ndarray  # (rows,)
    group: np.ndarray  # (rows,)


@dataclass(frozen=True)
class GridDesign:
    """The rows of a group share most of their noise."""

    noise: str
    groups: int
    size: int = 1

    @property
    def means(self):
        """The true effects, of the shape (layers, cells)."""
        return np.outer(STRENGTHS, np.linspace(0, 1, CELLS))

    def draw(self, rng):
        group = draw_groups(rng, self.groups, self.size)
        noise = NOISES[self.noise](rng, (len(STRENGTHS), self.groups, CELLS))[:, group]
        if self.size > 1:
            noise = noise + 0.5 * NOISES[self.noise](rng, noise.shape)
        gaps = GAP + rng.standard_normal(self.groups)[group]
        return Grid(noise + self.means[:, None], gaps, group)


def grid_estimates(grid):
    layers, chosen = [], []
    for changes in grid.changes:
        arrays = {"by_row": changes, "unedited": np.zeros(len(changes)), "source": grid.gaps}
        result = sweep(arrays, grid.group)
        (name,) = result.cells(1)
        chosen.append(int(name.removeprefix("head ")))
        layers.append(
            {
                "one cell": result.effect[-1],
                "one cell, restored": result.restored[-1],
                "a sum of two cells": result.effect[0] + result.effect[-1],
                "largest": result.largest,
                "smallest": result.smallest,
                "the chosen cell": result.simultaneous[chosen[-1]],
                "the chosen cell, restored": result.simultaneous_restored[chosen[-1]],
            }
        )
    return by_statistic(layers), chosen


def grid_truth(chosen, grid, design):
    means = design.means
    of_chosen = means[np.arange(len(means)), chosen]
    return {
        "one cell": means[:, -1],
        "one cell, restored": means[:, -1] / GAP,
        "a sum of two cells": means[:, 0] + means[:, -1],
        "largest": means.max(axis=1),
        "smallest": means.min(axis=1),
        "the chosen cell": of_chosen,
        "the chosen cell, restored": of_chosen / GAP,
    }


# Changes in accuracy and in agreement

ACCURACY = 0.8
LOSSES = np.array([0.02, 0.15, 0.9])  # by layer, the chance that an edit spoils a right answer
GAIN = 0.08  # the chance that it mends a wrong one, which at the first layer cancels the losses


class Hits(NamedTuple):
    before: np.ndarray  # (rows,)
    after: np.ndarray  # (layers, rows, cells)
    group: np.ndarray  # (rows,)


@dataclass(frozen=True)
class AccuracyDesign:
    """An edit changes all the rows of a group or none of them."""

    groups: int
    size: int = 1

    def draw(self, rng):
        group = draw_groups(rng, self.groups, self.size)
        before = rng.random(self.groups) < ACCURACY
        luck = rng.random((len(LOSSES), self.groups, 4))
        after = np.where(before[:, None], luck >= LOSSES[:, None, None], luck < GAIN)
        return Hits(before[group].astype(float), after[:, group].astype(float), group)


def accuracy_estimates(hits):
    def result(metric, unedited, by_row):
        arrays = {"unedited": unedited, "by_row": by_row}
        return sweep(arrays, hits.group, metric, metric=metric)

    layers = []
    for after in hits.after:
        accuracy = result("accuracy", hits.before, after)
        is_same = after == hits.before[:, None]
        agreement = result("agreement", np.ones(len(after)), is_same.astype(float))
        layers.append(
            {
                "accuracy": accuracy.mean[0],
                "change in accuracy": accuracy.effect[0],
                "largest change in accuracy": accuracy.largest,
                "contrast of two cells": accuracy.effect[0] - accuracy.effect[1],
                "mean of the cells": accuracy.effect.mean(),
                "change in agreement": agreement.effect[0],
            }
        )
    return by_statistic(layers), None


def accuracy_truth(*_):
    lost, gained = ACCURACY * LOSSES, (1 - ACCURACY) * GAIN
    return {
        "accuracy": ACCURACY + gained - lost,
        "change in accuracy": gained - lost,
        "largest change in accuracy": gained - lost,
        "contrast of two cells": np.zeros(len(LOSSES)),
        "mean of the cells": gained - lost,
        "change in agreement": -gained - lost,
    }


# Directions in states that are not isotropic


class States(NamedTuple):
    states: np.ndarray  # (rows, width)
    labels: np.ndarray  # (rows,), which are coin flips
    seed: int


@dataclass(frozen=True)
class DirectionDesign:
    """The variance of dimension k is 1 / k to the power `decay`."""

    rows: int
    decay: float
    width: int = 64

    def draw(self, rng):
        spreads = np.arange(1, self.width + 1) ** (-self.decay / 2)
        states = rng.standard_normal((self.rows, self.width)) * spreads
        return States(states, rng.permutation(self.rows) % 2 == 0, int(rng.integers(2**32)))


def direction_estimates(data, draw_directions=random_directions):
    """Ablate the difference of the two classes' means, and rank it among random directions.

    An ablation's KL divergence is taken to be the square of what it removes from the state.
    """
    states, labels = data.states, data.labels
    direction = unit_vectors(states[labels].mean(axis=0) - states[~labels].mean(axis=0))
    others = draw_directions(states, 39, np.random.default_rng(data.seed))
    divergences = ((states - states.mean(axis=0)) @ np.vstack([direction, others]).T) ** 2
    arrays = {
        "unedited": np.zeros(len(states)),
        "by_row": divergences[:, 0],
        "draws": divergences.mean(axis=0),
    }
    ranks = {}
    for alternative in ("two-sided", "greater"):
        options = {"metric": "kl", "zero_is_null": False, "alternative": alternative}
        result = sweep(arrays, np.arange(len(states)), "KL divergence", **options)
        ranks[f"rank, {alternative}"] = [lc.Estimate(0, pvalue=result.effect.pvalue)]
    return ranks, None


def direction_truth(*_):
    return {"rank, two-sided": [np.nan], "rank, greater": [np.nan]}
