"""How a fixture keeps the arrays of a result. docs/formats.md lists them."""

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.stats.arrays import Array

_MASK = "/undefined"


def packed(prefix: str, arrays: Arrays) -> Arrays:
    """With a mask in place of any NaN, which a fixture may not hold."""
    found = {}
    for key, array in arrays.items():
        found[f"{prefix}/{key}"] = np.nan_to_num(array, posinf=np.inf, neginf=-np.inf)
        if (mask := np.isnan(array)).any():
            found[f"{prefix}/{key}{_MASK}"] = mask
    return found


def unpacked(prefix: str, arrays: Arrays) -> Arrays:
    own = {k: v for k, v in arrays.items() if k.startswith(f"{prefix}/") and not k.endswith(_MASK)}
    for key in (key for key in own if key + _MASK in arrays):
        own[key] = np.where(arrays[key + _MASK], np.nan, own[key])
    return {key.removeprefix(f"{prefix}/"): array for key, array in own.items()}


def by_text(arrays: Arrays, tokens: Array) -> Arrays:
    """The geometry of every token, with one influence for each text, as intervals need no more."""
    starts = np.cumsum(tokens) - tokens
    summed = {k: np.add.reduceat(v, starts, axis=1) for k, v in arrays.items() if "influence" in k}
    return arrays | summed | {"tokens": tokens}


def by_token(arrays: Arrays) -> Arrays:
    tokens = arrays["tokens"]
    return arrays | {
        k: np.repeat(v / tokens, tokens, axis=1) for k, v in arrays.items() if "influence" in k
    }
