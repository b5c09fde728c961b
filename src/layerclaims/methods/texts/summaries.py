"""Store a finished Estimate in a fixture, and get it back.

Most estimates are computed in a test, from a fixture and the set's rows. But a public corpus may
not be at hand, and a fixture may hold none of its text. So the estimates of a corpus are computed
during extraction, and stored whole.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.errors import Defect, MissingEvidence
from layerclaims.methods.texts.reduction import pack_arrays, unpack_arrays
from layerclaims.stats.arrays import floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import SampleOrigin

_NUMERIC_FIELDS = ("value", "low", "high", "se", "pvalue", "smallest_pvalue")


def pack_estimate(name: str, estimate: Estimate) -> Arrays:
    """Turn an estimate into arrays, under the keys "estimates/NAME/FIELD".

    Each numeric field gets a first axis of length 1, so that a single number keeps its shape. The
    replicates are by far the largest part. They are kept in float16, as distances from the value in
    standard errors, with shape (defined values, replicates). All else is JSON, under "words".
    """
    arrays = {}
    for field in _NUMERIC_FIELDS:
        numbers = getattr(estimate, field)
        if numbers is not None:
            arrays[field] = floats(numbers)[None]
    if estimate.draws is not None:
        distances = ratio(estimate.draws - estimate.value[..., None], estimate.se[..., None])
        is_defined = ~np.isnan(estimate.value)
        arrays["draws"] = np.nan_to_num(distances[is_defined]).astype(np.float16)

    defect_args = estimate.defect.args if estimate.defect else None
    words = json.dumps([estimate.note, defect_args, estimate.limits, sorted(estimate.origins)])
    arrays["words"] = np.frombuffer(words.encode(), np.uint8)
    return pack_arrays(f"estimates/{name}", arrays)


def unpack_estimate(name: str, fixture_arrays: Arrays) -> Estimate:
    """Rebuild the estimate that `pack_estimate` kept under this name."""
    arrays = unpack_arrays(f"estimates/{name}", fixture_arrays)
    if not arrays:
        raise MissingEvidence(
            f"The fixture of a corpus does not keep {name}. To compute it, put the rows in a file "
            "of your own, and name that file in the set."
        )
    note, defect_args, limits, origin_fields = json.loads(arrays["words"].tobytes())
    numbers: dict[str, Any] = {}
    for field in _NUMERIC_FIELDS:
        if field in arrays:
            numbers[field] = arrays[field][0]
    origins = [SampleOrigin(tuple(path), *other_fields) for path, *other_fields in origin_fields]
    restored = Estimate(
        **numbers,
        note=note,
        defect=Defect(*defect_args) if defect_args else None,
        limits=tuple(limits) if limits else None,
        origins=frozenset(origins),
    )
    if "draws" not in arrays:
        return restored

    replicate_count = arrays["draws"].shape[-1]
    distances = np.zeros((*restored.shape, replicate_count))
    distances[~np.isnan(restored.value)] = arrays["draws"]
    draws = floats(restored.value)[..., None] + distances * floats(restored.se)[..., None]
    return replace(restored, draws=draws)
