"""This suite's own set-up."""

import os
from importlib.util import find_spec
from pathlib import Path

# The statistics are many small products, so a second BLAS thread only takes a core from another
# xdist worker. With one, the last digits do not depend on the number of cores either.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# For xdist's workers: glibc would give each large array back to the system, and fault in the next.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(128 << 20))
if "PYTEST_XDIST_WORKER" in os.environ:  # and likewise for torch
    os.environ.setdefault("OMP_NUM_THREADS", "1")

if os.environ.get("LAYERCLAIMS_DATA"):  # tests change folder
    os.environ["LAYERCLAIMS_DATA"] = str(Path(os.environ["LAYERCLAIMS_DATA"]).resolve())

if find_spec("hypothesis"):  # `make report` does without it
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, max_examples=40
    )
    settings.load_profile("seeded")
