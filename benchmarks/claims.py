"""The time and memory of a claims run, report included, against release 0.1.0 and its budgets.

Run it in a git checkout. Each release runs its own copy of the three studies that both have.
"""

import subprocess
import sys
import tempfile

from common import ROOT, run

RELEASE = "12b2378"
PYTEST = [sys.executable, "-m", "pytest", "-q"]
AS_MAKE = ["-n", "2", "--dist", "loadscope", "--no-loadscope-reorder"]
THREE = [
    f"tests/claims/test_{name}.py"
    for name in ("embedding_geometry", "scalar_carriers", "scalar_variability")
]

with tempfile.TemporaryDirectory() as old:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
    for name, options in {"two workers": AS_MAKE, "one process": []}.items():
        before, *_ = run([*PYTEST, *THREE, *options], old, PYTHONPATH=f"{old}/src")
        after, *_ = run([*PYTEST, *THREE, *options])
        print(
            f"the three, {name}: {after:.0f} s against {before:.0f} s, ratio {before / after:.2f}"
        )
seconds, memory, _ = run([*PYTEST, "tests/claims", *AS_MAKE])
print(f"everything, as `make report` runs it: {seconds:.0f} s of 45, {memory:.2f} GB of 1.5")
