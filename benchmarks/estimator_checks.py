"""Run the whole suite of tests/estimator_checks.py, with as many simulations as you ask for.

Usage: python benchmarks/estimator_checks.py [SIMULATIONS [ESTIMATOR ...]]

The suite checks a promise: that 95% intervals cover the truth, and 5% tests reject noise, about as
often as they should. A cell is one such check of one statistic, at one layer of one design. The
script fails if any cell breaks the promise by more than Monte Carlo error explains.

The name "special" runs the designs of tests/effect_checks.py, which each have their own estimator.
"""

import argparse
import multiprocessing
import os
import sys

from common import ROOT

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The pool has a process for each core already.
sys.path.insert(0, str(ROOT / "tests"))  # It goes first, since its module has this script's name.

import pandas as pd
from estimator_checks import DESIGNS, ESTIMATORS, SPECIAL, broken, simulate

FALSE_ALARM_RATE = 0.05  # for all the cells together


def simulate_cells(estimator_name, design_name, simulations):
    """Simulate one estimator on one design, and return a table with a row for each cell."""
    if estimator_name == "special":
        estimator, design = SPECIAL[design_name]
    else:
        estimator, design = ESTIMATORS[estimator_name], DESIGNS[design_name]
    cells = simulate(estimator, design, simulations)
    return cells.assign(estimator=estimator_name, design=design_name)


def simulate_all(estimator_names, simulations):
    """Simulate each estimator on each of its designs, and return one table of all the cells.

    `given` counts the simulations that gave an interval or a p-value. `happened` counts those that
    covered or rejected, and `share` is their percentage.
    """
    tasks = []
    for estimator_name in estimator_names:
        designs = SPECIAL if estimator_name == "special" else DESIGNS
        for design_name in designs:
            tasks.append((estimator_name, design_name, simulations))
    with multiprocessing.Pool() as pool:
        tables = pool.starmap(simulate_cells, tasks, chunksize=1)
    cells = pd.concat(tables, ignore_index=True)
    cells["share"] = (100 * cells.happened / cells.given).round(1)
    return cells


def print_summary(cells, simulations):
    """Print the range of each statistic's shares, and then the cells with the lowest coverage."""
    usually_given = cells[cells.given >= simulations / 2]  # The other shares are too noisy to show.
    shares = usually_given.groupby(["check", "estimator", "statistic"], sort=False).share
    ranges = shares.agg(["min", "median", "max"])
    print(ranges.sort_index(level="check", sort_remaining=False).to_string())
    lowest = usually_given[usually_given.check == "covers"].nsmallest(15, "share")
    print(f"\nThe lowest coverage, of {len(cells):,} cells:\n{lowest.to_string(index=False)}")


def main():
    all_names = [*ESTIMATORS, "special"]
    parser = argparse.ArgumentParser()
    parser.add_argument("simulations", nargs="?", type=int, default=400)
    parser.add_argument(
        "estimators", nargs="*", default=all_names, help=f"any of {', '.join(all_names)}"
    )
    arguments = parser.parse_args()
    cells = simulate_all(arguments.estimators, arguments.simulations)
    print_summary(cells, arguments.simulations)
    broken_cells = broken(cells, FALSE_ALARM_RATE / len(cells))
    if not broken_cells.empty:
        raise SystemExit(f"These break the promise:\n{broken_cells.to_string(index=False)}")


if __name__ == "__main__":
    main()
