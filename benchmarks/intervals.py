"""Measure how often each of our 95% intervals holds the truth, through the public functions.

Usage: python benchmarks/intervals.py [SIMULATIONS [SCENARIO ...]]

Each simulation writes a study of two models, imports synthetic states, and calls the statistics.
For a study of sentence pairs, the truth is computed in plain NumPy and SciPy, on one very large
sample. For a study of numeric values, the truth is built into the states.
"""

import argparse
import functools
import io
import multiprocessing
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The pool has a process for each core already.

import numpy as np
import pandas as pd
from rich.console import Console
from scipy import stats

from layerclaims import magnitudes, open_study, pairs
from layerclaims.claims.pipeline.importing import import_states
from layerclaims.replications import shivendu


@dataclass(frozen=True)
class Scenario:
    """The ways in which the simulated data are awkward."""

    skewed: bool
    clustered: bool  # whether the pairs come in groups that share a sentence


SCENARIOS = {
    "plain": Scenario(skewed=False, clustered=False),
    "skewed": Scenario(skewed=True, clustered=False),
    "clustered": Scenario(skewed=False, clustered=True),
    "both": Scenario(skewed=True, clustered=True),
}
LAYERS = 3
REGISTRATION_HEADER = """
format = 2
title = "Simulated"
cohorts.all.models = ["a", "b"]
claims.none = { statement = "s", status = "post hoc", criterion = { above = 0 } }
"""


def import_study(folder, registration, states_by_model):
    """Write a study, import states of shape (texts, layers, width) for each model, and open it."""
    (folder / "preregistration").mkdir()
    (folder / "preregistration/s.toml").write_text(REGISTRATION_HEADER + registration)
    path = folder / "states.npy"
    for model, states in zip(open_study("s", folder).selected, states_by_model, strict=True):
        np.save(path, states)
        import_states(model, path, array_name=None, options={}, console=Console(file=io.StringIO()))
    return open_study("s", folder)


# A study of sentence pairs

PAIRS = 400
POPULATION_PAIRS = 300_000
MEAN_GROUP_SIZE = 5
WIDTH = 32
PAIRS_REGISTRATION = """
baseline = "b"
analysis = {{ resamples = 1000, seed = {seed} }}
stimuli.kind = "pairs"
stimuli.slices = 2
stimuli.sets.classes = {{ file = "pairs.csv", columns.score = "high", {grouping} }}
[stimuli.sets.own]
file = "pairs.csv"
score_range = [0, 1]
bins = {{ low = 0, high = 0.5 }}
dimensions = true
vectors = [0, -1]
{grouping}
"""


@dataclass(frozen=True)
class PairSample:
    """Simulated pairs of sentences, and the states that the models "a" and "b" give them."""

    scores: np.ndarray  # each pair's similarity from 0 to 1, of shape (pairs,)
    groups: np.ndarray  # the number of each pair's group, of shape (pairs,)
    states_a: np.ndarray  # of shape (pairs, 2, LAYERS, WIDTH)
    states_b: np.ndarray  # likewise


def draw_pairs(rng, pair_count, scenario):
    """Draw about this many pairs, whose two sentences are more alike the higher their score."""
    if scenario.clustered:
        group_sizes = rng.geometric(1 / MEAN_GROUP_SIZE, pair_count // MEAN_GROUP_SIZE)
    else:
        group_sizes = np.ones(pair_count, int)
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)

    def noise(*shape, shared=0.3):
        """Draw normals of shape (pairs, *shape). A group shares `shared` of their variance of 1."""
        by_pair = rng.standard_normal((len(groups), *shape))
        by_group = rng.standard_normal((len(group_sizes), *shape))
        return np.sqrt(1 - shared) * by_pair + np.sqrt(shared) * by_group[groups]

    if scenario.skewed:
        score_power, score_slope, log_scale_sd = 2.5, 2, 0.3
    else:
        score_power, score_slope, log_scale_sd = 1, 1, 0
    scores = stats.norm.cdf(noise()) ** score_power
    correlations = np.tanh(0.3 + score_slope * scores + 0.25 * noise())[:, None, None]
    pair_scales = np.exp(log_scale_sd * noise(1, 1, 1))
    first = noise(LAYERS, WIDTH, shared=1)
    second = correlations * first + np.sqrt(1 - correlations**2) * noise(LAYERS, WIDTH)
    meanings = np.stack([first, second], axis=1)

    dimension_scales = np.arange(1, WIDTH + 1) ** -0.4
    carried_over = np.linspace(0, 2, WIDTH)  # how much of the first layer is added to the last

    def model_states(noise_sd):
        states = meanings + noise_sd * noise(2, LAYERS, WIDTH)
        states[:, :, -1] += carried_over * states[:, :, 0]
        return (0.3 + pair_scales * states) * dimension_scales

    return PairSample(scores.round(6), groups, model_states(0.3), model_states(0.4))


def pair_cosines(states):
    """Turn states of shape (pairs, 2, ..., width) into cosines of shape (pairs, ...)."""
    first, second = states[:, 0], states[:, 1]
    products = (first * second).sum(-1)
    return products / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def truth_of_pairs(scenario):
    """Return the true value of each statistic, by name, from one very large sample."""
    population = draw_pairs(np.random.default_rng(0), POPULATION_PAIRS, scenario)

    def pearson(cosines):
        return stats.pearsonr(cosines, population.scores).statistic

    def spearman(cosines):
        return stats.spearmanr(cosines, population.scores).statistic

    cosines_by_layer = pair_cosines(population.states_a)
    cosines_a = cosines_by_layer[:, -1]
    cosines_b = pair_cosines(population.states_b)[:, -1]
    is_high = population.scores >= 0.5
    high_cosines, low_cosines = cosines_a[is_high], cosines_a[~is_high]
    wins = stats.mannwhitneyu(high_cosines, low_cosines).statistic

    # The slice is the second half of the last layer's dimensions.
    last_states = population.states_a[:, :, -1]
    slice_states = last_states[..., WIDTH // 2 :]
    slice_cosines = pair_cosines(slice_states)
    slice_energies = (slice_states**2).sum(-1) / (last_states**2).sum(-1)
    eigenvalues = np.linalg.eigvalsh(np.cov(np.concatenate(slice_states).T))

    sentences = population.states_a.reshape(-1, LAYERS, WIDTH)
    first_layer, last_layer = sentences[:, 0], sentences[:, -1]
    preservation = stats.pearsonr(first_layer, last_layer).statistic  # (WIDTH,)
    cross_covariance = np.cov(first_layer.T, last_layer.T)[:WIDTH, WIDTH:]
    cka_scale = np.linalg.norm(np.cov(first_layer.T)) * np.linalg.norm(np.cov(last_layer.T))

    return {
        "mean cosine": cosines_a.mean(),
        "a bin's mean": high_cosines.mean(),
        "the gap between bins": high_cosines.mean() - low_cosines.mean(),
        "two models' bin means": (cosines_a - cosines_b)[is_high].mean(),
        "r": pearson(cosines_a),
        "a step in r": pearson(cosines_a) - pearson(cosines_by_layer[:, 1]),
        "two models' r": pearson(cosines_a) - pearson(cosines_b),
        "Spearman's ρ": spearman(cosines_a),
        "two models' ρ": spearman(cosines_a) - spearman(cosines_b),
        "AUC": wins / len(high_cosines) / len(low_cosines),
        "a slice's SD": slice_cosines.std(),
        "a slice's energy": slice_energies.mean(),
        "a slice's ranking": stats.spearmanr(slice_cosines, cosines_a).statistic,
        "participation ratio": eigenvalues.sum() ** 2 / (eigenvalues**2).sum(),
        "preservation: mean": preservation.mean(),
        "preservation: SD": preservation.std(),
        "preservation: maximum": preservation.max(),
        "CKA": np.sum(cross_covariance**2) / cka_scale,
    }


def estimates_of_pairs(model_a, model_b):
    """Return our Estimate of each statistic, under the name that `truth_of_pairs` gives it."""
    correlations_a = pairs.score_correlation(model_a, "own")
    correlations_b = pairs.score_correlation(model_b, "own")
    high_bin_a = pairs.bin_cosine(model_a, "own", "high")[-1]
    high_bin_b = pairs.bin_cosine(model_b, "own", "high")[-1]
    preservation = pairs.preservation(model_a, "own")

    def of_second_slice(statistic):
        return pairs.slice_statistic(model_a, "own", statistic)[1]

    return {
        "mean cosine": pairs.mean_cosine(model_a, "own")[-1],
        "a bin's mean": high_bin_a,
        "the gap between bins": pairs.bin_gap(model_a, "own")[-1],
        "two models' bin means": high_bin_a - high_bin_b,
        "r": correlations_a[-1],
        "a step in r": correlations_a[-1] - correlations_a[1],
        "two models' r": correlations_a[-1] - correlations_b[-1],
        "Spearman's ρ": pairs.quality(model_a, "own"),
        "two models' ρ": pairs.change_from_baseline(model_a, "own"),
        "AUC": pairs.quality(model_a, "classes", "auc"),
        "a slice's SD": of_second_slice("sd"),
        "a slice's energy": of_second_slice("energy"),
        "a slice's ranking": of_second_slice("ranking"),
        "participation ratio": of_second_slice("participation"),
        "preservation: mean": preservation[0],
        "preservation: SD": preservation[1],
        "preservation: maximum": preservation[2],
        "CKA": shivendu.first_last_cka(model_a, "own"),
    }


def simulate_pairs(scenario, seed, folder):
    """Write one study of pairs in this folder, and return its Estimates by name."""
    sample = draw_pairs(np.random.default_rng([1, seed]), PAIRS, scenario)
    is_high = sample.scores >= 0.5
    table = pd.DataFrame(
        {"score": sample.scores, "high": is_high.astype(int), "question": sample.groups}
    )
    # Each row has texts of its own, since an import takes one vector for each text.
    for side in ("first", "second"):
        table[side] = [f"{side} {row:05} {seed}" for row in table.index]
    table.to_csv(folder / "pairs.csv", index=False)

    # Without groups, a harmless setting fills the place, since TOML allows no trailing comma there.
    grouping = 'group = "question"' if scenario.clustered else "header = true"
    registration = PAIRS_REGISTRATION.format(grouping=grouping, seed=seed)
    states_by_model = []
    for states in (sample.states_a, sample.states_b):
        states_by_model.append(np.concatenate([states[:, 0], states[:, 1]]))
    model_a, model_b = import_study(folder, registration, states_by_model).selected
    return estimates_of_pairs(model_a, model_b)


# A study of numeric values, each of which is put into several templates

VALUES = np.unique(np.geomspace(1, 1000, 29).round())
TEMPLATES = [f"{number} {{N}}" for number in range(5)]
VALUES_WIDTH = 16
TRUE_EXPONENT = -0.05
TRUTH_OF_VALUES = {
    "mean α": TRUE_EXPONENT,
    "two models' mean α": 0,
    "a step in α": 0,
    "ρ with a covariate": 0,
}
VALUES_REGISTRATION = """
analysis = {{ resamples = 1000, seed = {seed}, covariates.x = {covariate} }}
layers.primary = [0, 1, 2]
stimuli = {{ kind = "templates", values = {values}, templates = {templates} }}
"""


def draw_values(rng, scenario):
    """Draw states whose spread around a value n is proportional to n ** TRUE_EXPONENT.

    They have the shape (values, templates, layers, width).
    """
    shared_by_layers = rng.standard_normal((len(VALUES), len(TEMPLATES), 1, VALUES_WIDTH))
    by_layer = rng.standard_normal((len(VALUES), len(TEMPLATES), LAYERS, VALUES_WIDTH))
    scatter = 0.9 * shared_by_layers + 0.44 * by_layer
    skew = 0.2 if scenario.skewed else 0
    value_scales = np.exp(skew * rng.exponential(size=(len(VALUES), 1, 1, 1)))
    return 5 + scatter * value_scales * VALUES[:, None, None, None] ** TRUE_EXPONENT


def simulate_values(scenario, seed, folder):
    """Write one study of values in this folder, and return its Estimates by name."""
    rng = np.random.default_rng([2, seed])
    unrelated_covariate = rng.uniform(size=len(VALUES))
    registration = VALUES_REGISTRATION.format(
        seed=seed,
        values=VALUES.tolist(),
        templates=TEMPLATES,
        covariate=unrelated_covariate.tolist(),
    )
    states_by_model = [draw_values(rng, scenario), draw_values(rng, scenario)]
    model_a, model_b = import_study(folder, registration, states_by_model).selected
    exponents = magnitudes.scaling(model_a).exponent
    mean_exponent = magnitudes.mean_exponent(model_a)
    return {
        "mean α": mean_exponent,
        "two models' mean α": mean_exponent - magnitudes.mean_exponent(model_b),
        "a step in α": exponents[2] - exponents[1],
        "ρ with a covariate": magnitudes.covariate_correlation(model_a, "x")[1],
    }


# Coverage


def intervals_hold_truth(simulate, scenario, truth, seed):
    """Run one simulation, and tell for each statistic whether its interval holds the truth."""
    holds = {}
    with tempfile.TemporaryDirectory() as folder:
        estimates = simulate(scenario, seed, Path(folder))
        for name, true_value in truth.items():
            holds[name] = float(estimates[name].low) <= true_value <= float(estimates[name].high)
    return holds


def coverage(pool, simulate, scenario, truth, simulations):
    """Return the percentage of simulations whose interval holds the truth, by statistic."""
    simulate_seed = functools.partial(intervals_hold_truth, simulate, scenario, truth)
    holds = pd.DataFrame(pool.map(simulate_seed, range(simulations)))
    return (100 * holds.mean()).to_dict()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("simulations", nargs="?", type=int, default=1000)
    parser.add_argument(
        "scenarios", nargs="*", default=list(SCENARIOS), help=f"any of {', '.join(SCENARIOS)}"
    )
    arguments = parser.parse_args()
    simulations = arguments.simulations

    columns = {}
    with multiprocessing.Pool() as pool:
        for name in arguments.scenarios:
            scenario = SCENARIOS[name]
            truth = truth_of_pairs(scenario)
            column = coverage(pool, simulate_pairs, scenario, truth, simulations)
            if not scenario.clustered:  # Values have no groups.
                column |= coverage(pool, simulate_values, scenario, TRUTH_OF_VALUES, simulations)
            columns[name] = column
    print(pd.DataFrame(columns).round(1).to_string(na_rep=""))
    standard_error = (0.95 * 0.05 / simulations) ** 0.5
    print(f"Each has a Monte Carlo error of {100 * standard_error:.1f}.")


if __name__ == "__main__":
    main()
