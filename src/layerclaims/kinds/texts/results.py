"""An experiment's arrays as its result, for the notebook and for a study alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerclaims.analyses.effects import EffectResult
from layerclaims.analyses.probes import ProbeResult
from layerclaims.analyses.states import plain
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.fixtures import Arrays
from layerclaims.registration.experiments import Procedure
from layerclaims.registration.layers import Position, locate
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.sample import Sample


def axis_names(how: Procedure, places: Sequence[str] | None) -> list[str]:
    if how.method == "lens":
        return ["layer"]
    is_grid = how.is_sweep or how.method == "attention"
    across = ["position"] if how.at == "each" else ["place"] if places else []
    heads = ["head"] * (is_grid and (how.site == "heads" or how.method == "attention"))
    return [*["block"] * is_grid, *across, *heads]


def result(
    how: Procedure, places: Sequence[str] | None, arrays: Arrays, sample: Sample, **more: Any
) -> EffectResult:
    sizes = zip(axis_names(how, places), arrays["by_row"].shape[1:], strict=True)
    axes = {n: [*places] if n == "place" and places else [*range(size)] for n, size in sizes}
    is_share = how.metric in ("accuracy", "agreement")
    method = f"direct {how.method}" if how.direct == "only" else how.method
    return EffectResult(
        arrays,
        axes,
        sample,
        how.quantity,
        method,
        is_share,
        metric="attention" if how.method == "attention" else how.metric,
        alternative=how.tested_side,
        zero_is_null=how.zero_is_null,
        **more,
    )


def direction_of(given: Any, layer: Position, name: object = "The direction") -> Array:
    """A vector as it is. A probe's is scaled so that adding it raises the probe's score by 1."""
    if isinstance(given, ProbeResult):
        if (place := locate(layer, given.depth - 1)) not in given.layers:
            raise LayerclaimsError(f"The probe has no layer {place}. Name one that was read.")
        weights = given.direction[place]
        given = weights / (np.sum(weights**2) or 1)
    found = plain(given)
    if (
        found.ndim != 1
        or found.dtype.kind not in "iuf"
        or not np.isfinite(found).all()
        or not found.any()
    ):
        raise LayerclaimsError(
            f"{name} is {found.dtype} of the shape {found.shape}. Give one vector of finite "
            "numbers that are not all zero, or a probe of two classes or one quantity."
        )
    return floats(found)
