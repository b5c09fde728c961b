"""The whole suite of tests/estimator_checks.py. It fails if any cell breaks the promise.

Usage: python benchmarks/estimator_checks.py [SIMULATIONS [ESTIMATOR ...]]

The estimator "special" runs the designs of tests/effect_checks.py.
"""

import multiprocessing
import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import pandas as pd
from estimator_checks import DESIGNS, ESTIMATORS, SPECIAL, broken, simulate

SIMULATIONS = int(sys.argv[1]) if sys.argv[1:] else 400


def cells(task):
    """Simulate one estimator on one design. "special" stands for the estimator of a design."""
    estimator, design = task
    if estimator == "special":
        table = simulate(*SPECIAL[design], SIMULATIONS)
    else:
        table = simulate(ESTIMATORS[estimator], DESIGNS[design], SIMULATIONS)
    return table.assign(estimator=estimator, design=design)


if __name__ == "__main__":
    tasks = []
    for estimator in sys.argv[2:] or [*ESTIMATORS, "special"]:
        tasks += [(estimator, name) for name in (SPECIAL if estimator == "special" else DESIGNS)]
    with multiprocessing.Pool() as pool:
        table = pd.concat(pool.map(cells, tasks, 1), ignore_index=True)
    table["share"] = (100 * table.happened / table.given).round(1)
    common = table[table.given >= SIMULATIONS / 2]
    summary = common.groupby(["check", "estimator", "statistic"], sort=False).share
    print(
        summary.agg(["min", "median", "max"]).sort_index(level=0, sort_remaining=False).to_string()
    )
    worst = common[common.check == "covers"].nsmallest(15, "share")
    print(f"\nThe lowest coverage, of {len(table):,} cells:\n{worst.to_string(index=False)}")
    if len(failed := broken(table, 0.05 / len(table))):
        raise SystemExit(f"These break the promise:\n{failed.to_string(index=False)}")
