"""Measure the memory that each attribute of a large patching result takes to compute.

Each figure is the peak that tracemalloc sees on a fresh result of 32 rows and 2,000 resamples.

Usage: python benchmarks/result_memory.py [CELLS ...]
"""

import argparse
import tracemalloc

import numpy as np

from layerclaims.methods.interventions.effects import build_result
from layerclaims.stats.units import Units

ROWS, RESAMPLES, HEADS = 32, 2000, 64
USES = {
    "effect": lambda result: result.effect,
    "effect[3, 5]": lambda result: result.effect[3, 5],
    "mean": lambda result: result.mean,
    "restored": lambda result: result.restored,
    "repr": repr,
    "repr(effect)": lambda result: repr(result.effect),
    "to_frame": lambda result: result.to_frame(),
    "plot": lambda result: result.plot(),
    "simultaneous": lambda result: result.simultaneous,
    "largest": lambda result: result.largest,
}


def simulated_sweep(cells):
    """Simulate patching each of this many heads."""
    rng = np.random.default_rng(0)
    blocks = cells // HEADS
    arrays = {
        "by_row": rng.standard_normal((ROWS, blocks, HEADS), dtype=np.float32),
        "unedited": rng.standard_normal(ROWS),
        "source": 5 + rng.standard_normal(ROWS),
    }
    axes = {"block": range(blocks), "head": range(HEADS)}
    sample = Units([f"row {row}" for row in range(ROWS)]).sample((), RESAMPLES, 0)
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


def peak_megabytes(use, result):
    """Return the most memory that `use(result)` holds at once."""
    tracemalloc.start()
    try:
        use(result)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cells", nargs="*", type=int, default=[20_480, 102_400])
    sizes = parser.parse_args().cells
    print(f"{'cells':<14}" + "".join(f"{cells:>12,}" for cells in sizes))
    for name, use in USES.items():
        use(simulated_sweep(4 * HEADS))  # so that importing pandas or matplotlib is not counted
        peaks = [peak_megabytes(use, simulated_sweep(cells)) for cells in sizes]
        print(f"{name:<14}" + "".join(f"{peak:>9,.0f} MB" for peak in peaks), flush=True)


if __name__ == "__main__":
    main()
