"""Designs and estimators for the tests of a circuit, which estimator_checks.py runs.

These designs draw each row's metric directly, so that the truth is known. There are three layers:
a circuit that is no better than a random one, a fair one, and one that matches the model.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from effect_checks import NOISES, by_statistic, draw_groups, sample_of, sweep

import layerclaims as lc
from layerclaims.methods.circuits import stability, verification

GAP, EMPTY = 6, 1
FAITHFULNESS = (0, 0.5, 1)
DRAWS = 39
PART_SHARES = np.linspace(0, 0.3, 8)  # of its faithfulness, which a circuit loses without each part
SIZE_SHARES = np.linspace(0.1, 1, 10) ** 0.1 * np.r_[np.ones(7), 1.03, 1.02, 1]
PERCENTAGES = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100])


class Runs(NamedTuple):
    arrays: list[dict]  # by layer
    group: np.ndarray  # (rows,)


@dataclass(frozen=True)
class CircuitDesign:
    """Rows differ in their gap, and every run has its own noise. A group shares most of both."""

    noise: str
    groups: int
    size: int = 1

    def draw(self, rng):
        group = draw_groups(rng, self.groups, self.size)

        def noise(*shape):
            of_groups = NOISES[self.noise](rng, (self.groups, *shape))[group]
            return 0.6 * of_groups + 0.3 * NOISES[self.noise](rng, of_groups.shape)

        empty = EMPTY + noise()
        gaps = GAP + noise()
        model = empty + gaps

        def runs(shares):
            return empty[:, None] + np.outer(gaps, shares) + noise(len(shares))

        layers = []
        for share in FAITHFULNESS:
            kept = runs([share, *np.zeros(DRAWS)])
            knocked_out = runs([1 - share, *np.ones(DRAWS)])
            arrays = {"unedited": model, "empty": empty, "by_row": kept[:, 0]}
            arrays |= {"draws": kept.mean(axis=0), "knocked_out": knocked_out[:, 0]}
            arrays[verification.KNOCKOUT_DRAWS] = knocked_out.mean(axis=0)
            arrays["without_part"] = runs(share * (1 - PART_SHARES))
            arrays["by_size"] = runs(share * SIZE_SHARES)
            layers.append(arrays)
        return Runs(layers, group)


def result_of(arrays, group):
    data = sweep({name: arrays[name] for name in ("by_row", "unedited")}, group)._data
    names = [f"part {number}" for number in range(len(PART_SHARES))]
    tested = verification.CircuitUnderTest(lc.Circuit.from_edges([]), names)
    return lc.FaithfulnessResult(data, arrays, tested)


def circuit_estimates(runs):
    layers, chosen = [], []
    for arrays in runs.arrays:
        result = result_of(arrays, runs.group)
        chosen.append(int(np.nan_to_num(result.minimality.value).argmax()))
        layers.append(
            {
                "faithfulness": result.faithfulness,
                "share of the model": result.share_of_model,
                "difference from the model": result.mean_of(result.change),
                "necessity": result.necessity,
                "the part that seems to matter most": result.minimality[chosen[-1]],
                "one size": result.curve[3],
                "cpr": result.cpr,
                "cmd": result.cmd,
            }
        )
    return by_statistic(layers), chosen


def circuit_truth(chosen, runs, design):
    shares = np.array(FAITHFULNESS)
    curves = np.outer(shares, SIZE_SHARES)
    return {
        "faithfulness": shares,
        "share of the model": (EMPTY + GAP * shares) / (EMPTY + GAP),
        "difference from the model": GAP * (shares - 1),
        "necessity": shares,
        "the part that seems to matter most": shares * PART_SHARES[chosen],
        "one size": curves[:, 3],
        "cpr": np.trapezoid(curves, PERCENTAGES / 100),
        "cmd": np.trapezoid(np.abs(1 - curves), PERCENTAGES / 100),
    }


# Stability

EDGES, CIRCUIT_SIZE = 200, 20
SIGNALS = (0, 1, 8)  # the largest mean score of any edge, in each layer


def strongest(scores):
    return np.argsort(-np.abs(scores))[:CIRCUIT_SIZE]


@dataclass(frozen=True)
class ScoreDesign:
    """Scores fall off as a power of their rank. Groups differ in scale, so edges are correlated."""

    noise: str
    groups: int

    def draw(self, rng, groups=None):
        """Return scores of the shape (layers, groups, edges)."""
        shape = (len(SIGNALS), groups or self.groups, EDGES)
        means = np.outer(SIGNALS, np.arange(1, EDGES + 1) ** -0.5)[:, None]
        scales = rng.lognormal(0, 0.4, (*shape[:2], 1))
        return scales * (means + NOISES[self.noise](rng, shape))

    @functools.cached_property
    def true_overlaps(self):
        """The mean overlap of circuits from two independent samples, each of half the groups."""
        rng, overlaps = np.random.default_rng(0), []
        for _ in range(1000):
            halves = [self.draw(rng, self.groups // 2).mean(axis=1) for _ in range(2)]
            pairs = [(set(strongest(a)), set(strongest(b))) for a, b in zip(*halves, strict=True)]
            overlaps.append([len(first & second) / len(first | second) for first, second in pairs])
        return np.mean(overlaps, axis=0)


def stability_estimates(scores):
    sample = sample_of(np.arange(scores.shape[1]))
    overlaps = [stability.split_overlaps(layer, sample, strongest) for layer in scores]
    return {"overlap": [stability.mean_overlap(o, sample, CIRCUIT_SIZE) for o in overlaps]}, None


def stability_truth(_, scores, design):
    return {"overlap": design.true_overlaps}
