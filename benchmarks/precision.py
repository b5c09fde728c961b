"""Measure how far half precision moves the scaling exponent α, against the float32 fixture."""

import numpy as np
from common import LAYERCLAIMS, empty_cache, run

from layerclaims import magnitudes, open_study

STUDY = "scalar-variability"
MODEL = "HuggingFaceTB/SmolLM2-360M"

with empty_cache() as folder:
    run([*LAYERCLAIMS, "init", ".", "--from", STUDY], cwd=folder)
    extract = [*LAYERCLAIMS, "extract", STUDY, "--model", MODEL]
    for dtype in ("float16", "bfloat16"):
        run([*extract, "--name", dtype, "--dtype", dtype], cwd=folder)
        study = open_study(STUDY, folder)
        primary_layers = study.model(MODEL).layers("primary")
        for measure in ("eucl", "residual", "proj"):
            in_half = magnitudes.scaling(study.model(dtype), measure).exponent.value
            in_float32 = magnitudes.scaling(study.model(MODEL), measure).exponent.value
            largest_change = np.abs(in_half - in_float32)[primary_layers].max()
            print(
                f"{dtype}, {measure}: α moves by at most {largest_change:.1e} in a primary layer."
            )
