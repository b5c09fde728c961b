"""This suite's own set-up."""

import os
from importlib.util import find_spec

# The statistics are many small products, so a second BLAS thread only takes a core from another
# xdist worker. With one, the last digits do not depend on the number of cores either.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

if find_spec("hypothesis"):  # `make report` does without it
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, max_examples=40
    )
    settings.load_profile("seeded")
