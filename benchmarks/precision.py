"""What half precision does to α, against the committed float32 fixture."""

import numpy as np
from common import LAYERCLAIMS, empty_cache, run

from layerclaims import magnitudes, open_study

NAME = "HuggingFaceTB/SmolLM2-360M"

with empty_cache() as folder:
    run([*LAYERCLAIMS, "init", ".", "--from", "scalar-variability"], cwd=folder)
    for dtype in ("float16", "bfloat16"):
        command = [
            "extract",
            "scalar-variability",
            "--model",
            NAME,
            "--name",
            dtype,
            "--dtype",
            dtype,
        ]
        run([*LAYERCLAIMS, *command], cwd=folder)
        study = open_study("scalar-variability", folder)
        for measure in ("eucl", "residual", "proj"):
            half, full = (
                magnitudes.scaling(study.model(m), measure).exponent.value for m in (dtype, NAME)
            )
            change = (half - full)[study.model(NAME).layers("primary")]
            print(
                f"{dtype}, {measure}: the most that a primary layer's α moves is "
                f"{np.abs(change).max():.1e}"
            )
