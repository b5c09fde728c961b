"""Finished Estimates in a fixture, for a corpus. They need none of its texts or labels."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.errors import Defect, MissingEvidence
from layerclaims.methods.texts.reduction import packed, unpacked
from layerclaims.stats.arrays import floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import Origin

_NUMBERS = ("value", "low", "high", "se", "pvalue", "smallest_pvalue")


def stored(prefix: str, found: Estimate) -> Arrays:
    """The replicates are kept in half precision, as standard errors from the value."""
    arrays = {n: floats(own)[None] for n in _NUMBERS if (own := getattr(found, n)) is not None}
    if found.draws is not None:
        known = ~np.isnan(found.value)
        gaps = ratio(found.draws - found.value[..., None], found.se[..., None])
        arrays["draws"] = np.nan_to_num(gaps[known]).astype(np.float16)
    defect = found.defect.args if found.defect else None
    words = json.dumps([found.note, defect, found.limits, sorted(found.origins)])
    return packed(
        f"estimates/{prefix}", arrays | {"words": np.frombuffer(words.encode(), np.uint8)}
    )


def estimate(prefix: str, arrays: Arrays) -> Estimate:
    if not (own := unpacked(f"estimates/{prefix}", arrays)):
        raise MissingEvidence(
            f"The fixture of a corpus does not keep {prefix}. Use a file of yours."
        )
    note, defect, limits, origins = json.loads(own["words"].tobytes())
    numbers: dict[str, Any] = {name: own[name][0] for name in _NUMBERS if name in own}
    found = Estimate(
        **numbers,
        note=note,
        defect=defect and Defect(*defect),
        limits=limits and tuple(limits),
        origins=frozenset(Origin(tuple(path), *rest) for path, *rest in origins),
    )
    if "draws" not in own:
        return found
    gaps = np.zeros((*found.shape, own["draws"].shape[-1]))
    gaps[~np.isnan(found.value)] = own["draws"]
    return replace(found, draws=floats(found.value)[..., None] + gaps * floats(found.se)[..., None])
