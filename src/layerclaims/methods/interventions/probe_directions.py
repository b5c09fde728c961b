"""Turn a probe into the direction that an experiment edits, in a notebook and in a study alike."""

from dataclasses import replace

import numpy as np

from layerclaims._words import listing
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.direction_edits import DirectionSpec
from layerclaims.methods.interventions.directions import PROBE_AS_VECTOR, Direction, Origin
from layerclaims.methods.probing import fitting
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.models.layers import locate
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.directions import unit_vectors

_DECIMALS = 7  # of a refit's unit vector: float32's precision, in a file of half the size


def _probed_layers(probe: ProbeResult, spec: DirectionSpec) -> list[int]:
    """Find the probe's layer for each layer that the experiment edits."""
    if spec.layer == "all":
        if len(probe.layers) > 1:
            raise LayerclaimsError(
                'layer="all" edits one direction at every layer, and the probe has one for each of '
                f"its layers. Probe a single layer, or pass {PROBE_AS_VECTOR}."
            )
        return list(probe.layers)
    layers = [locate(layer, probe.depth - 1) for layer in spec.layers]
    for written, layer in zip(spec.layers, layers, strict=True):
        if layer not in probe.layers:
            raise LayerclaimsError(
                f"The probe has no layer {written}. Name one that was read: "
                f"{listing(probe.layers):.200}."
            )
    return layers


def _unit_step(weights: Array) -> Array:
    """Scale a probe's weights, of shape (width,), so that adding them raises its score by 1."""
    return floats(weights / (np.sum(weights**2) or 1))


def of_probe(
    probe: ProbeResult, states: HiddenStates | None, spec: DirectionSpec, seed: int, origin: Origin
) -> Direction:
    """Take a probe's direction at each edited layer, with its refits on shuffled labels.

    A ridge or logistic probe leans towards directions in which the states vary little, and a
    mass-mean probe towards those in which they vary most. Only the same probe, fitted to the same
    `states`, leans in the same way, so its refits are the random directions of the comparison.
    """
    if probe.direction.ndim != 2:
        raise LayerclaimsError(
            "The probe has a direction for each of several classes or columns. Fit a probe of two "
            "classes or one quantity, or pass one vector of its `direction`."
        )
    if probe.depth == 1 and origin.site is None:
        layers = [0]  # a probe of one bare array of states, which may be of any layer
    else:
        layers = _probed_layers(probe, spec)
        origin = replace(origin, layers=tuple(layers), layer_count=probe.depth)
    vectors = np.array([_unit_step(probe.direction[layer]) for layer in layers])
    if not vectors.any():
        raise LayerclaimsError(
            f"The probe's direction is zero at layer {listing(layers)}, so editing it cannot "
            "matter. Name a layer at which the states differ between the labels."
        )
    if states is None or not spec.draws:
        return Direction(vectors, None, origin)
    refits = np.zeros((len(layers), spec.draws, vectors.shape[1]))
    for number, layer in enumerate(layers):
        weights = fitting.shuffled_weights(states.layer(layer), probe.design, spec.draws, seed)
        refits[number, :, : weights.shape[1]] = unit_vectors(weights).round(_DECIMALS)
    return Direction(vectors, refits, origin)
