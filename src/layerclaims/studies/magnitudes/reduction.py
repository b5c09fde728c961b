"""Values in templates: the stimuli, and the fixture that keeps their states' geometry exactly.

The fixture holds each layer's vectors as coordinates in their own span, which is a triangle of
numbers whatever the model's width. With `keep = "within-value"` each value has its own span.
"""

from typing import Any

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.fixtures import Arrays
from layerclaims.evidence.states import States, Stimulus
from layerclaims.registration.stimuli import PLACEHOLDER, Templates
from layerclaims.stats import dispersion
from layerclaims.stats.estimate import Array, floats
from layerclaims.study import Model, Study


def registered(study: Study) -> Templates:
    found = study.registration.stimuli
    if found.kind != "templates":
        raise LayerclaimsError(f'{study.path}: this statistic needs stimuli.kind = "templates".')
    return found


def values(study: Study) -> Array:
    """The magnitude of each value."""
    return floats(list(registered(study).written.values()))


def stimuli(study: Study) -> list[Stimulus]:
    found = []
    for word in registered(study).written:
        for template in registered(study).templates:
            start, text = template.index(PLACEHOLDER), template.replace(PLACEHOLDER, word)
            found.append(Stimulus(text, (start, start + len(word)), f"{study.path}: {text!r:.80}"))
    return found


def shape(study: Study) -> tuple[int, ...]:
    return len(registered(study).written), len(registered(study).templates)


def recipe(model: Model) -> dict[str, Any]:
    spec = registered(model.study)
    return {"templates": spec.templates, "values": list(spec.written), "keep": spec.keep}


def _blocks(study: Study) -> tuple[int, int]:
    """How many spans a layer has, and how many vectors are in each."""
    count, carriers = shape(study)
    return (1, count * carriers) if registered(study).keep == "all" else (count, carriers)


def reduce(model: Model, states: States, pooling: str) -> Arrays:
    spans, size = _blocks(model.study)
    triangles, failed = [], []
    for layer in range(states.blocks + 1):
        vectors = states.read(np.arange(spans * size), pooling, slice(layer, layer + 1))[:, 0]
        failed.append(~np.isfinite(vectors).all(axis=-1))
        usable = np.where(failed[-1][:, None], 0, vectors).reshape(spans, size, -1)
        coordinates = dispersion.span_coordinates(usable)
        rows, columns = np.tril_indices(size, m=coordinates.shape[-1])
        triangles.append(coordinates[:, rows, columns].astype(np.float32))
    arrays = {"coordinates": np.stack(triangles), "rank": np.array([min(size, states.width)])}
    if np.any(failed):
        arrays["failed"] = np.stack(failed)
    if states.tokens is not None:
        arrays["tokens"] = states.tokens.reshape(shape(model.study))
    return arrays


@memoise
def _unpacked(model: Model) -> Array:
    arrays = model.arrays()
    packed, rank = arrays["coordinates"], int(arrays["rank"][0])
    size = _blocks(model.study)[1]
    full = np.zeros((*packed.shape[:2], size, rank))
    full[..., *np.tril_indices(size, m=rank)] = packed
    full = full.reshape(len(packed), *shape(model.study), rank)
    if "failed" in arrays:
        full[arrays["failed"].reshape(full.shape[:-1])] = np.nan
    return full


def states(model: Model, *, across_values: bool = True) -> Array:
    """The model's vectors up to a rotation of each layer: (layers, values, templates, rank).

    Pass `across_values=False` for a statistic that compares only the vectors of one value.
    """
    if across_values and registered(model.study).keep != "all":
        raise LayerclaimsError(
            f'{model.study.path}: this statistic compares values, so it needs keep = "all".'
        )
    return _unpacked(model)


def flags(model: Model) -> list[str]:
    found = []
    ratios = dispersion.norm_ratio(_unpacked(model))
    layer, value, carrier = np.unravel_index(np.argmax(np.nan_to_num(ratios)), ratios.shape)
    if ratios[layer, value, carrier] > model.study.registration.analysis.massive_norm:
        text = stimuli(model.study)[value * ratios.shape[-1] + carrier].text
        found.append(
            f"massive activation, {ratios[layer, value, carrier]:.0f}× the median norm "
            f"(layer {layer}, “{text}”)"
        )
    if "failed" in model.arrays():
        found.append(f"{model.arrays()['failed'].sum()} failed vectors are left out")
    return found
