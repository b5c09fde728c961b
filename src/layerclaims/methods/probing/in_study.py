"""What a probe reads from each layer, and its controls. `name` is one of `stimuli.probes`."""

from dataclasses import replace
from typing import overload

import numpy as np

from layerclaims._memo import memoise, read_only
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.probing.prober import Prober
from layerclaims.methods.probing.probes import ProbeResult, as_score
from layerclaims.methods.texts import summaries
from layerclaims.methods.texts.kind import Texts
from layerclaims.models.layers import Layers, locate
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate


def _is_of_corpus(model: Model, name: str) -> bool:
    stimuli = model.study.require(Texts).registration.stimuli
    if name not in stimuli.probes:
        raise LayerclaimsError(f"{model.study.path}: {unknown('probe', name, stimuli.probes)}.")
    return stimuli.is_of_corpus(name)


def _prober(model: Model, name: str) -> Prober:
    if _is_of_corpus(model, name):
        raise LayerclaimsError(
            f"{model.study.path}: the probe {name} is of a corpus, so its fixture keeps only "
            "finished estimates. Ask for one metric, or save the rows as a file of yours."
        )
    return model.study.require(Texts).probers(of_corpora=False)[name]


@memoise
def _kept(model: Model, name: str, of: str | None, metric: str) -> Estimate:
    """Of a probe of a corpus: its metric on a set, or that of one of its controls."""
    own = model.study.require(Texts).registration.stimuli.probes[name].set
    found = summaries.estimate(f"{name}/{of or own}/{metric}", model.arrays())
    return (
        found
        if of
        else as_score(found, model.id, metric, model.arrays()[f"probes/{name}/chance/{metric}"][0])
    )


def _controlled(model: Model, name: str) -> bool:
    """Whether a probe is of a corpus. It must have a control task."""
    is_of_corpus = _is_of_corpus(model, name)
    if model.study.require(Texts).registration.stimuli.probes[name].control is None:
        raise LayerclaimsError(
            f'{model.study.path}: stimuli.probes.{name} has no control task. Set control = "word", '
            "say, to the column of word types."
        )
    return is_of_corpus


@memoise
def _result(model: Model, name: str, on: str | None = None) -> ProbeResult:
    prober = _prober(model, name)
    if on is not None and on not in prober.transfers:
        cause = unknown("set", on, prober.transfers)
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}.transfer: {cause}.")
    return replace(prober.result(model.arrays(), model.blocks + 1, on), _model_id=model.id)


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
    if metric and _is_of_corpus(model, name):
        return _kept(model, name, on, metric)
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
    if _controlled(model, name):
        return _kept(model, name, "selectivity", metric)
    return _prober(model, name).selectivity(_result(model, name), metric)


@memoise
def commonest_label(model: Model, name: str) -> Estimate:
    """The accuracy of giving each value of the `control` column its commonest training label."""
    if _controlled(model, name):
        return _kept(model, name, "commonest", "accuracy")
    if not (result := _result(model, name)).classes:
        raise LayerclaimsError(f"{model.study.path}: the probe {name} has no classes to look up.")
    return _prober(model, name).commonest(result.design)


def predictions(model: Model, name: str, layer: int | str) -> Array:
    """What the probe predicts for each held-out row at one layer. Of a corpus, only quantities."""
    place, read = locate(layer, model.blocks), model.arrays()["layers"].tolist()
    if place not in read:
        raise MissingEvidence(
            f"Layer {place} was not read. List it in stimuli.layers, and extract."
        )
    if _is_of_corpus(model, name):
        return model.array(f"probes/{name}/predictions", "Probe a quantity.")[:, read.index(place)]
    result = _result(model, name)
    return np.asarray(result.predictions[result.held_out, place])


def quintiles(model: Model, name: str) -> Array:
    """For each row of `predictions`, the fifth that each true quantity lies in, from 0 to 4.

    A fixture keeps no labels of a corpus, so a plot of its predictions is coloured by these.
    """
    if _is_of_corpus(model, name):
        return model.array(f"probes/{name}/quintiles", "Probe a quantity.")
    result = _result(model, name)
    return np.asarray(result.quintiles[result.held_out])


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
