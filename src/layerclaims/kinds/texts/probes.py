"""What a probe reads from each layer, and its controls. `name` is one of `stimuli.probes`."""

from dataclasses import replace
from typing import overload

import numpy as np

from layerclaims._memo import memoise, read_only
from layerclaims.analyses.probes import ProbeResult
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, unknown
from layerclaims.kinds.texts.kind import Texts
from layerclaims.kinds.texts.prober import Prober
from layerclaims.registration.layers import Layers, locate
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model


def _prober(model: Model, name: str) -> Prober:
    if name not in (probers := model.study.require(Texts).probers()):
        raise LayerclaimsError(f"{model.study.path}: {unknown('probe', name, probers)}.")
    return probers[name]


@memoise
def _result(model: Model, name: str, on: str | None = None) -> ProbeResult:
    prober = _prober(model, name)
    if on is not None and on not in prober.transfers:
        cause = unknown("set", on, prober.transfers)
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}.transfer: {cause}.")
    return replace(prober.result(model.arrays(), model.blocks + 1, on), model=model.id)


@overload
def probe(model: Model, name: str, metric: str, on: str | None = None) -> Estimate: ...
@overload
def probe(model: Model, name: str, *, on: str | None = None) -> ProbeResult: ...
def probe(
    model: Model, name: str, metric: str | None = None, on: str | None = None
) -> ProbeResult | Estimate:
    """A registered probe's result, as `layerclaims.probe` gives it; or one `metric` of that.

    `on` is one of the probe's `transfer` sets, to score with the probe of all its training rows.
    """
    found = _result(model, name, on)
    return found if metric is None else found.estimate(metric)


def shuffled(model: Model, name: str, metric: str) -> Array:
    """The probe's metric under each shuffle of its labels, of shape (layers, permutations)."""
    return _result(model, name).shuffled(metric)


def best_layer(model: Model, name: str, metric: str, layers: Layers = "all") -> Estimate:
    """The probe's metric at the best of some layers, tested against each shuffle's own best.

    `layers` is a window of the registration's, or a list. Any that was not read is left out.
    """
    return _result(model, name).best_layer(metric, model.layers(layers))


@memoise
def selectivity(model: Model, name: str, metric: str) -> Estimate:
    """By layer, the probe's metric less that on its control task (Hewitt and Liang 2019).

    In that task each value of the probe's `control` column has one random label.
    """
    if (prober := _prober(model, name)).probe.control is None:
        raise LayerclaimsError(
            f'{model.study.path}: stimuli.probes.{name} has no control task. Set control = "word", '
            "say, to the column of word types."
        )
    result = _result(model, name)
    try:
        control = prober.control(result)
    except Defect as defect:
        return Estimate.undefined(defect, result.depth)
    gain: Estimate = result.estimate(metric) - control.estimate(metric)
    return gain


def direction(model: Model, name: str, layer: int | str) -> Array:
    """One layer of the result's `direction`, always of the shape (columns, width).

    A quantity has one column, and so have two classes, for the later in sorted order.
    """
    result, place = _result(model, name), locate(layer, model.blocks)
    if place not in result.layers:
        raise MissingEvidence(
            f"Layer {place} was not read. List it in stimuli.layers, and extract."
        )
    return read_only(np.atleast_2d(result.direction[place]))
