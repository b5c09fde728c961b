"""Measure how often a claim about a mean effect is supported, when it is false and when it is true.

The claim is always `above = 0`. Each row's effect has a standard deviation of 1. Under "false
support" its mean is 0, and any long tail is the lower one, which is the side that misleads. Under
"verdicts" its mean is the given number of standard deviations.
docs/explanation/statistics.md has the figures.

Usage: python benchmarks/skewed_means.py
"""

import numpy as np
import pandas as pd

import layerclaims as lc
from layerclaims.methods.interventions.effects import build_result
from layerclaims.stats.units import Units

ROWS = (6, 8, 12, 30, 100)
CELLS = 72
CELL_SIMULATIONS, GRID_SIMULATIONS = 4000, 400
LOGNORMAL_SD = np.sqrt(np.e * (np.e - 1))
# Each draws noise of mean 0 and standard deviation 1. The skewed ones have a long lower tail.
NOISES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "exponential": lambda rng, shape: 1 - rng.exponential(size=shape),
    "lognormal": lambda rng, shape: (np.exp(0.5) - rng.lognormal(size=shape)) / LOGNORMAL_SD,
}


def experiment(changes):
    """Wrap changes of the shape (rows, cells) as the result of a sweep."""
    rows, cells = changes.shape
    sample = Units([f"row {row}" for row in range(rows)]).sample((), 2000, 0)
    arrays = {"by_row": changes, "unedited": np.zeros(rows)}
    return build_result(
        arrays,
        {"head": range(cells)},
        sample,
        method="patch",
        metric="logprob",
        quantity="logit difference",
        alternative="two-sided",
        zero_is_null=True,
    )


def lower_ends_of_cells(noise):
    return experiment(noise).effect.low


def lower_ends_of_bootstrap(noise):
    rng = np.random.default_rng(0)
    return lc.controls.bootstrap(lambda values: values.mean(axis=0), noise, rng=rng).low


def one_cell(rows):
    """Adding an effect to every row adds it to the interval, so one simulation serves all sizes."""
    shares = {}
    for name, draw in NOISES.items():
        noise = draw(np.random.default_rng(rows), (rows, CELL_SIMULATIONS))
        lows = lower_ends_of_cells(noise)
        shares[f"false support, {name}"] = np.mean(lows > 0)
        shares[f"false support, {name}, bootstrap"] = np.mean(lower_ends_of_bootstrap(noise) > 0)
        tails = {name: lows}
        if name != "normal":
            tails = {f"{name} below": lows, f"{name} above": lower_ends_of_cells(-noise)}
        for tail, ends in tails.items():
            for size in (1, 2, 3):
                shares[f"verdicts at {size}, {tail}"] = np.mean(ends + size > 0)
    return shares


def largest_cell(rows):
    """Only the first cell of the grid has the true effect."""
    shares = {}
    rng = np.random.default_rng(rows)
    for name, draw in NOISES.items():
        grids = [draw(rng, (rows, CELLS)) for _ in range(GRID_SIMULATIONS)]
        tails = {name: 1} if name == "normal" else {f"{name} below": 1, f"{name} above": -1}
        for tail, sign in tails.items():
            lows = np.array([experiment(sign * grid).simultaneous.low for grid in grids])
            if sign > 0:
                shares[f"false support, {name}"] = np.mean(lows.max(axis=1) > 0)
            for size in (1, 3, 5):
                shares[f"verdicts at {size}, {tail}"] = np.mean(lows[:, 0] + size > 0)
    return shares


for title, simulate in {"One cell": one_cell, f"The best of {CELLS} cells": largest_cell}.items():
    table = pd.DataFrame({f"{rows} rows": simulate(rows) for rows in ROWS})
    print(f"{title}, in percent:\n{(100 * table).sort_index().round(1).to_string()}\n", flush=True)
