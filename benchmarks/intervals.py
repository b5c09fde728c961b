"""How often each of our 95% intervals holds the truth, through the public functions.

Each simulation writes a file of pairs, imports synthetic states, and calls the statistics. The
truth is computed in plain NumPy and SciPy, on one very large sample.

Usage: python benchmarks/intervals.py [SIMULATIONS [SCENARIO ...]]
"""

import io
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from rich.console import Console
from scipy import stats

from layerclaims import magnitudes, open_study, pairs
from layerclaims.claims.pipeline.importing import import_states
from layerclaims.replications import shivendu

PAIRS, WIDTH, VALUES = 400, 32, np.unique(np.geomspace(1, 1000, 29).round())
# Whether the data are skewed, and whether the pairs come in groups that share a sentence.
SCENARIOS = {
    "plain": (False, False),
    "skewed": (True, False),
    "clustered": (False, True),
    "both": (True, True),
}
COMMON = """
format = 2
title = "Simulated"
cohorts.all.models = ["a", "b"]
claims.none = { statement = "s", status = "post hoc", criterion = { above = 0 } }
"""
OF_PAIRS = """
baseline = "b"
analysis = {{ resamples = 1000, seed = {seed} }}
stimuli.kind = "pairs"
stimuli.slices = 2
stimuli.sets.classes = {{ file = "pairs.csv", columns.score = "high", {group} }}
[stimuli.sets.own]
file = "pairs.csv"
score_range = [0, 1]
bins = {{ low = 0, high = 0.5 }}
dimensions = true
vectors = [0, -1]
{group}
"""
OF_VALUES = """
analysis = {{ resamples = 1000, seed = {seed}, covariates.x = {covariate} }}
layers.primary = [0, 1, 2]
stimuli = {{ kind = "templates", values = {values}, templates = {templates} }}
"""


def draw_pairs(rng, n, skewed, clustered):
    """Scores, groups, and two models' states of shape (pairs, 2, layers, width)."""
    sizes = rng.geometric(1 / 5, n // 5) if clustered else np.ones(n, int)
    group = np.repeat(np.arange(len(sizes)), sizes)

    def noise(*shape, shared=0.3):
        own = rng.standard_normal((len(group), *shape))
        common = rng.standard_normal((len(sizes), *shape))
        return np.sqrt(1 - shared) * own + np.sqrt(shared) * common[group]

    score = stats.norm.cdf(noise()) ** (2.5 if skewed else 1)
    likeness = np.tanh(0.3 + (2 if skewed else 1) * score + 0.25 * noise())[:, None, None]
    scale = np.exp(0.3 * skewed * noise(1, 1, 1))
    first = noise(3, WIDTH, shared=1)
    base = np.stack([first, likeness * first + np.sqrt(1 - likeness**2) * noise(3, WIDTH)], axis=1)
    spectrum, kept = np.arange(1, WIDTH + 1) ** -0.4, np.linspace(0, 2, WIDTH)

    def model(blur):
        found = base + blur * noise(2, 3, WIDTH)
        found[:, :, 2] += kept * found[:, :, 0]
        return (0.3 + scale * found) * spectrum

    return score.round(6), group, model(0.3), model(0.4)


def cosine(states):
    a, b = states[:, 0], states[:, 1]
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def truth_of_pairs(scenario):
    score, _, a, b = draw_pairs(np.random.default_rng(0), 300_000, *SCENARIOS[scenario])
    x, y, high, part = cosine(a), cosine(b), score >= 0.5, a[:, :, -1, WIDTH // 2 :]
    rows = a.reshape(-1, 3, WIDTH)
    r = stats.pearsonr(rows[:, 0], rows[:, -1]).statistic
    cross = np.cov(rows[:, 0].T, rows[:, -1].T)[:WIDTH, WIDTH:]
    spectrum = np.linalg.eigvalsh(np.cov(np.concatenate(part).T))

    def pearson(cosines):
        return stats.pearsonr(cosines, score).statistic

    def spearman(cosines):
        return stats.spearmanr(cosines, score).statistic

    wins = stats.mannwhitneyu(x[high, -1], x[~high, -1]).statistic
    return {
        "mean cosine": x[:, -1].mean(),
        "a bin's mean": x[high, -1].mean(),
        "the gap between bins": x[high, -1].mean() - x[~high, -1].mean(),
        "two models' bin means": (x - y)[high, -1].mean(),
        "r": pearson(x[:, -1]),
        "a step in r": pearson(x[:, -1]) - pearson(x[:, 1]),
        "two models' r": pearson(x[:, -1]) - pearson(y[:, -1]),
        "Spearman's ρ": spearman(x[:, -1]),
        "two models' ρ": spearman(x[:, -1]) - spearman(y[:, -1]),
        "AUC": wins / high.sum() / (~high).sum(),
        "a slice's SD": cosine(part).std(),
        "a slice's energy": np.mean((part**2).sum(-1) / (a[:, :, -1] ** 2).sum(-1)),
        "a slice's ranking": stats.spearmanr(cosine(part), x[:, -1]).statistic,
        "participation ratio": spectrum.sum() ** 2 / (spectrum**2).sum(),
        "preservation: mean": r.mean(),
        "preservation: SD": r.std(),
        "preservation: maximum": r.max(),
        "CKA": np.sum(cross**2) / np.prod([np.linalg.norm(np.cov(rows[:, i].T)) for i in (0, -1)]),
    }


def estimates_of_pairs(a, b):
    r, slices = pairs.score_correlation(a, "own"), pairs.slice_statistic
    high = [pairs.bin_cosine(model, "own", "high")[-1] for model in (a, b)]
    return [
        pairs.mean_cosine(a, "own")[-1],
        high[0],
        pairs.bin_gap(a, "own")[-1],
        high[0] - high[1],
        r[-1],
        r[-1] - r[1],
        r[-1] - pairs.score_correlation(b, "own")[-1],
        pairs.quality(a, "own"),
        pairs.change_from_baseline(a, "own"),
        pairs.quality(a, "classes", "auc"),
        *(slices(a, "own", each)[1] for each in ("sd", "energy", "ranking", "participation")),
        *pairs.preservation(a, "own")[:3],
        shivendu.first_last_cka(a, "own"),
    ]


def imported(folder, registration, states):
    (folder / "preregistration").mkdir()
    (folder / "preregistration/s.toml").write_text(COMMON + registration)
    study = open_study("s", folder)
    for model, array in zip(study.selected, states, strict=True):
        np.save(folder / "states.npy", array)
        import_states(model, folder / "states.npy", None, {}, Console(file=io.StringIO()))
    return open_study("s", folder).selected


def simulate_pairs(scenario, seed, folder):
    score, group, *states = draw_pairs(
        np.random.default_rng([1, seed]), PAIRS, *SCENARIOS[scenario]
    )
    table = pd.DataFrame({"score": score, "high": 1 * (score >= 0.5), "question": group})
    # Each row has texts of its own, since an import takes one vector for each text.
    texts = {
        side: [f"{side} {row:05} {seed}" for row in table.index] for side in ("first", "second")
    }
    table.assign(**texts).to_csv(folder / "pairs.csv", index=False)
    key = 'group = "question"' if SCENARIOS[scenario][1] else "header = true"
    by_text = [np.concatenate([each[:, 0], each[:, 1]]) for each in states]
    return estimates_of_pairs(*imported(folder, OF_PAIRS.format(group=key, seed=seed), by_text))


def draw_values(rng, skewed):
    """States whose spread grows as n^-0.05, and a covariate of the values that it ignores."""
    shape = (len(VALUES), 5, 3, 16)
    shared = rng.standard_normal((*shape[:2], 1, 16))
    scatter = 0.9 * shared + 0.44 * rng.standard_normal(shape)
    scale = np.exp(0.2 * skewed * rng.exponential(size=(len(VALUES), 1, 1, 1)))
    return 5 + scatter * scale * VALUES[:, None, None, None] ** -0.05


def simulate_values(scenario, seed, folder):
    rng = np.random.default_rng([2, seed])
    registration = OF_VALUES.format(
        seed=seed,
        values=VALUES.tolist(),
        templates=[f"{i} {{N}}" for i in range(5)],
        covariate=rng.uniform(size=len(VALUES)).tolist(),
    )
    a, b = imported(folder, registration, [draw_values(rng, SCENARIOS[scenario][0]) for _ in "ab"])
    alpha = magnitudes.scaling(a).exponent
    return [
        magnitudes.mean_exponent(a),
        magnitudes.mean_exponent(a) - magnitudes.mean_exponent(b),
        alpha[2] - alpha[1],
        magnitudes.covariate_correlation(a, "x")[1],
    ]


TRUTH_OF_VALUES = {
    "mean α": -0.05,
    "two models' mean α": 0,
    "a step in α": 0,
    "ρ with a covariate": 0,
}


def intervals(task):
    simulate, scenario, seed = task
    with tempfile.TemporaryDirectory() as folder:
        return [
            (float(each.low), float(each.high)) for each in simulate(scenario, seed, Path(folder))
        ]


if __name__ == "__main__":
    simulations, columns = int(sys.argv[1]) if sys.argv[1:] else 1000, {}
    with multiprocessing.Pool() as pool:
        for scenario in sys.argv[2:] or SCENARIOS:
            designs = [(simulate_pairs, truth_of_pairs(scenario))]
            designs += [] if SCENARIOS[scenario][1] else [(simulate_values, TRUTH_OF_VALUES)]
            columns[scenario] = {}
            for simulate, truth in designs:
                found = pool.map(intervals, [(simulate, scenario, s) for s in range(simulations)])
                (low, high), true = np.transpose(found, (2, 0, 1)), list(truth.values())
                covered = 100 * np.mean((low <= true) & (true <= high), axis=0)
                columns[scenario] |= dict(zip(truth, covered, strict=True))
    print(pd.DataFrame(columns).round(1).to_string(na_rep=""))
    print(f"Each has a Monte Carlo error of {100 * (0.95 * 0.05 / simulations) ** 0.5:.1f}.")
