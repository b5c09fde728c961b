"""Whether a baseline's run is one that a candidate can be held to."""

import numpy as np

from layerclaims.claims.study import Model
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison.options import RUN
from layerclaims.stats.arrays import Array

_SURE = 4  # standard errors


def listed(model: Model, name: str) -> Array | None:
    """How many documents each query has in a run. A model's own ranking gives None."""
    return model.arrays().get(f"{name}/listed")


def is_reordering(model: Model, name: str) -> Array:
    """For each query, whether a run lists just the documents that its baseline's does."""
    baseline, key = model.baseline if model.spec.baseline else model, f"{name}/lists"
    if baseline.id != model.id and key in model.arrays() and baseline.level:
        return np.asarray(model.arrays()[key] == baseline.arrays().get(key))
    return np.array(False)


def check(baseline: Model, name: str, ranks: Array, depth: int) -> None:
    """Refuse a run that is spoilt, or is too short for the `ranks` that a candidate is paid for."""
    if (lengths := listed(baseline, name)) is None:
        return
    arrays, prefix = baseline.arrays(), f"{name}/options/{RUN.key}"
    own, run = arrays[f"{prefix}/ranks"].astype(int), f"the run of {baseline.label}"
    starts, sizes = arrays.get(f"{prefix}/ties", np.array([own, np.ones_like(own)]))[:, own > 0]
    whole = lengths[arrays[f"{name}/owners"]][own > 0]
    if np.array_equal(sizes, whole) and whole.max(initial=0) > 1:
        raise Defect(f"{run} has no order but that of its ids", "Write each document's score")
    places = (starts - 1 + sizes / 2) / whole  # uniform in a shuffled list
    if np.sum(places - 0.5) > _SURE * np.sqrt(len(places) / 12):
        raise Defect(
            f"{run} puts the relevant documents last, so its scores may be ranks or distances",
            "Give the best document the highest score, in the fifth field",
        )
    if np.any((lengths.max() < ranks) & (ranks <= depth)):
        raise Defect(
            f"{run} stops at {lengths.max():,} documents, and the measure looks at {depth:,}",
            "Lower K, or import a deeper run",
        )
