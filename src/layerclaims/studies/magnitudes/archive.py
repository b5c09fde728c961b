"""The per-layer results in the paper's archive, as arrays. They hold no V(n)."""

import json
from typing import Any

import numpy as np

from layerclaims._files import read_text
from layerclaims._memo import memoise
from layerclaims.registration.levels import Level
from layerclaims.stats.estimate import Array
from layerclaims.study import Model

_MEASURES = {"eucl": "raw", "residual": "residual", "proj": "proj"}
_EXCLUDED = {"eucl": "n_excluded_raw", "residual": "n_excluded_resid"}


def in_use(model: Model) -> bool:
    return model.level == Level.ARCHIVED_RESULTS


@memoise
def _content(model: Model) -> dict[str, Any]:
    """The model's own file, merged with its entry in the file that all models share."""
    assert model.spec.archived
    merged: dict[str, Any] = {}
    for name in model.spec.archived.results:
        path = model.study.archived(name).find()
        assert path
        content = json.loads(read_text(path))
        merged |= content.get(model.spec.archived.key, content)
    return merged


def _by_layer(model: Model, rows: list[dict[str, Any]], *path: str) -> Array:
    found = np.full(model.blocks + 1, np.nan)
    for row in rows:
        found[row["layer"]] = (row[path[0]] if path[:-1] else row).get(path[-1], np.nan)
    found[0] = np.nan  # V is zero there, so the archive's exponents are fits to rounding noise
    return found


def fit(model: Model, measure: str, field: str) -> Array:
    """One field of each layer's fit: alpha, alpha_ts, alpha_ci_lo or alpha_ci_hi."""
    if measure in ("on", "off") and field == "alpha":
        return exploratory(model, "e4", f"alpha_{measure}_axis")
    if measure not in _MEASURES:
        raise model.missing(Level.EXTRACTION, Level.ARCHIVED_STATES)
    return _by_layer(model, _content(model)["layer_details"], _MEASURES[measure], field)


def excluded(model: Model, measure: str) -> Array:
    if measure not in _EXCLUDED:
        return np.zeros(model.blocks + 1)
    return _by_layer(model, _content(model)["layer_details"], _EXCLUDED[measure])


def exploratory(model: Model, analysis: str, field: str) -> Array:
    return _by_layer(model, _content(model)[analysis]["per_layer"], field)
