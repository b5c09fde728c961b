"""The time and memory of a claims run, report included, against release 0.1.0 and its budgets.

Run it in a git checkout. Each release runs its own copy of the three studies that both have. They
take turns. The ratio of their least times is given, and that of their median times.
"""

import subprocess
import sys
import tempfile
from statistics import median

from common import ROOT, run

RELEASE = "12b2378"
PYTEST = [sys.executable, "-m", "pytest", "-q"]
WORKERS = ["-n", "2", "--dist", "loadscope"]
ROUNDS = 5
THREE = [
    f"tests/claims/test_{name}.py"
    for name in ("embedding_geometry", "scalar_carriers", "scalar_variability")
]

with tempfile.TemporaryDirectory() as old:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
    for name, ours, theirs in [
        ("two workers", WORKERS, [*WORKERS, "--no-loadscope-reorder"]),  # as each Makefile has it
        ("one process", [], []),
    ]:
        before, after = [], []
        for _ in range(ROUNDS):
            before.append(
                round(run([*PYTEST, *THREE, *theirs], old, PYTHONPATH=f"{old}/src")[0], 1)
            )
            after.append(round(run([*PYTEST, *THREE, *ours])[0], 1))
        least, middle = (of(before) / of(after) for of in (min, median))
        print(f"the three, {name}: {after} s against {before}, ratios {least:.2f}, {middle:.2f}")
seconds, memory, _ = run([*PYTEST, "tests/claims", *WORKERS])
print(f"everything, as `make report` runs it: {seconds:.0f} s of 45, {memory:.2f} GB of 1.5")
