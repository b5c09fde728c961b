"""The time and memory of a claims run, report included, against its budgets.

Usage: python benchmarks/claims.py [PYTHON], where PYTHON is an environment without torch.
"""

import sys

from common import run

PYTEST = [sys.argv[1] if sys.argv[1:] else sys.executable, "-m", "pytest", "-q"]
AS_MAKE = ["-n", "2", "--dist", "loadscope", "--no-loadscope-reorder"]
SCALAR, GEOMETRY = (
    f"tests/claims/test_{name}.py" for name in ("scalar_variability", "embedding_geometry")
)

for name, arguments, seconds, gigabytes in [
    ("scalar-variability, one process", [SCALAR], 30, 1.0),
    ("scalar-variability, as `make report` runs it", [SCALAR, *AS_MAKE], 30, 1.0),
    ("both studies, as `make report` runs them", [SCALAR, GEOMETRY, *AS_MAKE], 60, 1.5),
    ("everything, as `make report` runs it", ["tests/claims", *AS_MAKE], 90, 1.5),
]:
    took, memory, _ = run([*PYTEST, *arguments])
    print(
        f"{name}: {took:.0f} s ({took / seconds:.0%} of its budget), {memory:.2f} GB "
        f"({memory / gigabytes:.0%})"
    )
