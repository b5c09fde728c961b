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
CELL_SIMULATIONS = 4000
GRID_SIMULATIONS = 400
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
    """Return the lower end of each cell's own interval, for noise of shape (rows, cells)."""
    return experiment(noise).effect.low


def lower_ends_of_bootstrap(noise):
    """Return the lower end of each cell's bootstrap interval, for noise of shape (rows, cells)."""
    rng = np.random.default_rng(0)
    return lc.controls.bootstrap(lambda values: values.mean(axis=0), noise, rng=rng).low


def simultaneous_lower_ends(grids):
    """Return lower ends that hold for all of a grid's cells at once, of shape (grids, cells)."""
    return np.array([experiment(grid).simultaneous.low for grid in grids])


def verdict_shares(noise_description, lower_ends, effect_sizes):
    """Return the share of simulations that support the claim, for each size of a true effect.

    `lower_ends` has the shape (simulations,), and comes from noise alone. Adding an effect to every
    row adds it to the interval, so the same simulations serve all sizes.
    """
    shares = {}
    for size in effect_sizes:
        shares[f"verdicts at {size}, {noise_description}"] = np.mean(lower_ends + size > 0)
    return shares


def one_cell(rows):
    """Simulate a claim about one cell. Return each share of support, by its description."""
    effect_sizes = (1, 2, 3)
    shares = {}
    for name, draw in NOISES.items():
        # Each cell of this one sweep serves as a simulation.
        noise = draw(np.random.default_rng(rows), (rows, CELL_SIMULATIONS))
        lower_ends = lower_ends_of_cells(noise)
        shares[f"false support, {name}"] = np.mean(lower_ends > 0)
        shares[f"false support, {name}, bootstrap"] = np.mean(lower_ends_of_bootstrap(noise) > 0)
        if name == "normal":
            shares |= verdict_shares(name, lower_ends, effect_sizes)
        else:
            mirrored_ends = lower_ends_of_cells(-noise)  # The long tail is now the upper one.
            shares |= verdict_shares(f"{name} below", lower_ends, effect_sizes)
            shares |= verdict_shares(f"{name} above", mirrored_ends, effect_sizes)
    return shares


def largest_cell(rows):
    """Simulate a claim about the best cell of a grid. Return each share of support, likewise.

    Any cell can give false support. A true effect is only in the first cell.
    """
    effect_sizes = (1, 3, 5)
    shares = {}
    rng = np.random.default_rng(rows)
    for name, draw in NOISES.items():
        grids = [draw(rng, (rows, CELLS)) for _ in range(GRID_SIMULATIONS)]
        lower_ends = simultaneous_lower_ends(grids)
        shares[f"false support, {name}"] = np.mean(lower_ends.max(axis=1) > 0)
        if name == "normal":
            shares |= verdict_shares(name, lower_ends[:, 0], effect_sizes)
        else:
            mirrored_ends = simultaneous_lower_ends([-grid for grid in grids])
            shares |= verdict_shares(f"{name} below", lower_ends[:, 0], effect_sizes)
            shares |= verdict_shares(f"{name} above", mirrored_ends[:, 0], effect_sizes)
    return shares


def print_table(title, simulate):
    """Print the shares that `simulate` returns, with a column for each number of rows."""
    shares = pd.DataFrame({f"{rows} rows": simulate(rows) for rows in ROWS})
    percentages = (100 * shares).sort_index().round(1)
    print(f"{title}, in percent:\n{percentages.to_string()}\n", flush=True)


def main():
    print_table("One cell", one_cell)
    print_table(f"The best of {CELLS} cells", largest_cell)


if __name__ == "__main__":
    main()
