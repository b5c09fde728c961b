"""Store a result's arrays in a fixture, and get them back."""

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.stats.arrays import Array

_MASK_SUFFIX = "/undefined"


def pack_arrays(prefix: str, arrays: Arrays) -> Arrays:
    """Prepare some arrays for a fixture, under the keys "PREFIX/KEY".

    A fixture may not hold NaN. So each NaN becomes 0, and a mask under "PREFIX/KEY/undefined" says
    where they were. An infinity is left as it is, for the fixture's writer to refuse.
    """
    fixture_arrays = {}
    for key, array in arrays.items():
        fixture_key = f"{prefix}/{key}"
        fixture_arrays[fixture_key] = np.nan_to_num(array, posinf=np.inf, neginf=-np.inf)
        is_nan = np.isnan(array)
        if is_nan.any():
            fixture_arrays[fixture_key + _MASK_SUFFIX] = is_nan
    return fixture_arrays


def unpack_arrays(prefix: str, fixture_arrays: Arrays) -> Arrays:
    """Undo `pack_arrays`: select the arrays under a prefix, and put their NaNs back."""
    arrays = {}
    for fixture_key, array in fixture_arrays.items():
        if not fixture_key.startswith(f"{prefix}/") or fixture_key.endswith(_MASK_SUFFIX):
            continue
        key = fixture_key.removeprefix(f"{prefix}/")
        is_nan = fixture_arrays.get(fixture_key + _MASK_SUFFIX)
        arrays[key] = array if is_nan is None else np.where(is_nan, np.nan, array)
    return arrays


def sum_influences_by_text(geometry: Arrays, token_counts: Array) -> Arrays:
    """Shrink the geometry of a set that reads every token, by summing each text's influences.

    An influence array says how far each vector moves a statistic, and has shape (layers, tokens).
    Intervals resample whole texts, so shape (layers, texts) is enough. `token_counts` has shape
    (texts,), and is kept under the key "tokens".
    """
    first_tokens = np.cumsum(token_counts) - token_counts
    arrays = dict(geometry)
    for key, array in geometry.items():
        if "influence" in key:
            arrays[key] = np.add.reduceat(array, first_tokens, axis=1)
    arrays["tokens"] = token_counts
    return arrays


def spread_influences_over_tokens(geometry: Arrays) -> Arrays:
    """Restore the shapes that `sum_influences_by_text` changed.

    Each text's influence is shared among its tokens.
    """
    token_counts = geometry["tokens"]
    arrays = dict(geometry)
    for key, array in geometry.items():
        if "influence" in key:
            arrays[key] = np.repeat(array / token_counts, token_counts, axis=1)
    return arrays
