"""The functions with which a claim's test reads a registered probe, such as `texts.probe`.

Nothing is fitted here, since extraction has done that. For a probe of the user's own file, the
whole `ProbeResult` is rebuilt from the fixture and the file. For a probe of a built-in corpus, the
fixture has only finished estimates, so most functions have a second path that looks those up.
"""

from dataclasses import replace
from typing import overload

import numpy as np

from layerclaims._memo import memoise, read_only
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.probing.prober import Prober
from layerclaims.methods.probing.probes import ProbeResult, as_score
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.texts import summaries
from layerclaims.methods.texts.kind import Texts
from layerclaims.models.layers import Layers, locate
from layerclaims.plotting.overview import RANKED_ENTRIES, NullComparison, Overview, describe_sample
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.estimate.fields import with_step
from layerclaims.stats.origins import IntervalStep

_METRIC_LABELS = {
    "accuracy": "Held-out accuracy",
    "auc": "Held-out AUC",
    "f1": "Held-out F1",
    "r2": "Held-out R²",
}
_KEPT_ONLY_FOR_QUANTITIES = "For a corpus, it is kept only if the probe's label is a quantity."


def _spec(model: Model, name: str) -> ProbeSpec:
    """Look up a probe in the registration, and refuse a name that is not there."""
    specs = model.study.require(Texts).registration.stimuli.probes
    if name not in specs:
        raise LayerclaimsError(f"{model.study.path}: {unknown('probe', name, specs)}.")
    return specs[name]


def _is_of_corpus(model: Model, name: str) -> bool:
    _spec(model, name)  # This refuses an unknown name.
    return model.study.require(Texts).registration.stimuli.probe_reads_a_corpus(name)


def _prober(model: Model, name: str) -> Prober:
    if _is_of_corpus(model, name):
        raise LayerclaimsError(
            f"{model.study.path}: the probe {name} is of a corpus, so its fixture keeps only "
            "finished estimates. Ask for one metric, or save the rows as a file of yours."
        )
    return model.study.require(Texts).probers(include_corpora=False)[name]


@memoise
def _result(model: Model, name: str, transfer_set: str | None = None) -> ProbeResult:
    """Rebuild the result of a probe of the user's own file, or of one of its transfers."""
    prober = _prober(model, name)
    if transfer_set is not None and transfer_set not in prober.transfers:
        cause = unknown("set", transfer_set, prober.transfers)
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}.transfer: {cause}.")
    result = prober.result(model.arrays(), model.blocks + 1, transfer_set)
    return replace(result, _model_id=model.id)


@memoise
def _metric_on_corpus(model: Model, name: str, metric: str, transfer_set: str | None) -> Estimate:
    """Look up a metric that `Prober.summary` stored, on the probe's own set or on a transfer's."""
    arrays = model.arrays()
    if transfer_set:
        return summaries.unpack_estimate(f"{name}/{transfer_set}/{metric}", arrays)
    estimate = summaries.unpack_estimate(f"{name}/{_spec(model, name).set}/{metric}", arrays)
    (chance,) = arrays[f"probes/{name}/chance/{metric}"]
    return as_score(estimate, model.id, metric, chance)


def _require_control_task(model: Model, name: str) -> None:
    if _spec(model, name).control is None:
        raise LayerclaimsError(
            f"{model.study.path}: stimuli.probes.{name} has no control task. Set its `control` to "
            'the column of word types, as in control = "word".'
        )


def _layer_that_was_read(model: Model, layer: int | str) -> int:
    """Turn a layer's number or depth into its number from 0, and refuse one that was not read."""
    number = locate(layer, model.blocks)
    if number not in model.arrays()["layers"]:
        raise MissingEvidence(
            f"Layer {number} was not read. List it in stimuli.layers, and extract."
        )
    return number


def overview_of_probe(model: Model, name: str) -> Overview:
    """Say what the report shows of a registered probe: its first metric, and the best layers."""
    null = None
    sample = ""
    if _is_of_corpus(model, name):
        stored = [key for key in _METRIC_LABELS if f"probes/{name}/chance/{key}" in model.arrays()]
        metric = stored[0]
    else:
        result = _result(model, name)
        metric = result.names[0]
        sample = describe_sample(result.design.sample)
        best_of_shuffles = result.shuffled(metric)[list(result.layers)].max(axis=0)
        best = result.best_layer(metric)
        if best_of_shuffles.size and np.isfinite(best.value):
            label = f"{_METRIC_LABELS[metric]} at the best layer"
            null = NullComparison(label, best, best_of_shuffles, "shuffle of the labels")

    by_layer = probe(model, name, metric)
    layers = model.arrays()["layers"]
    best_layers = layers[np.argsort(-by_layer.value[layers], kind="stable")][:RANKED_ENTRIES]
    entries = {f"layer {layer}": by_layer[int(layer)] for layer in best_layers}
    about_entries = (
        f"These are up to {RANKED_ENTRIES} layers of each model, from the best down. Each interval "
        "is for its own layer, and does not allow for that ranking."
    )
    return Overview(_METRIC_LABELS[metric], sample, entries, about_entries, by_layer, null=null)


@overload
def probe(model: Model, name: str, metric: str, on: str | None = None) -> Estimate: ...
@overload
def probe(model: Model, name: str, *, on: str | None = None) -> ProbeResult: ...
def probe(
    model: Model, name: str, metric: str | None = None, on: str | None = None
) -> ProbeResult | Estimate:
    """Return how well a registered probe reads its label from each layer.

    The probe was fitted during extraction, and is scored on rows that it was not fitted on. For a
    probe of one of the built-in corpora the fixture keeps only finished estimates, so `metric` is
    required.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.
    metric
        "accuracy", "auc" or "f1" for classes, or "r2" for a quantity. Leave it out to get the whole
        result.
    on
        One of the probe's `transfer` sets. That set is then scored by the probe that was fitted on
        all the training rows.

    Returns
    -------
    ProbeResult | Estimate
        With a `metric`, an Estimate of shape (layers,), which is NaN at a layer that was not read.
        Without one, the `ProbeResult` that `layerclaims.probe` would give.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("parts-of-speech")
    >>> model = study.model("openai-community/gpt2")
    >>> accuracy = lc.texts.probe(model, "tags", "accuracy")
    >>> print(f"{accuracy[0]:.2f} at the embeddings, {accuracy['50%']:.2f} halfway up")
    0.86 at the embeddings, 0.93 halfway up
    """
    if metric and _is_of_corpus(model, name):
        return _metric_on_corpus(model, name, metric, on)
    result = _result(model, name, on)
    return result if metric is None else result.estimate(metric)


def shuffled(model: Model, name: str, metric: str) -> Array:
    """Return a probe's metric under each shuffle of its labels.

    These values are the null distribution behind the probe's p-value. The probe must be of a file
    of your own, and not of a built-in corpus.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.
    metric
        "accuracy", "auc" or "f1" for classes, or "r2" for a quantity.

    Returns
    -------
    ndarray
        An array of shape (layers, permutations).

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.shuffled(model, "tense", "auc").shape
    (13, 20)
    """
    return _result(model, name).shuffled(metric)


def best_layer(model: Model, name: str, metric: str, layers: Layers = "all") -> Estimate:
    """Find a probe's metric at its best layer, and test it in a way that allows for the search.

    The best layer is compared with each shuffle's own best layer. The probe must be of a file of
    your own, and not of a built-in corpus.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.
    metric
        "accuracy", "auc" or "f1" for classes, or "r2" for a quantity.
    layers
        The layers to search: the name of a window in the registration's `layers`, or a list of
        positions. Any layer that was not read is left out.

    Returns
    -------
    Estimate
        An Estimate of one number with a one-sided p-value, whose `note` names the layer. It has no
        interval, since the best of several layers was partly lucky.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> best = lc.texts.best_layer(model, "tense", "auc")
    >>> print(f"AUC {best:.1f}, p = {best.pvalue:.2f}")
    AUC 1.0, p = 0.05
    """
    return _result(model, name).best_layer(metric, model.layers(layers))


@memoise
def selectivity(model: Model, name: str, metric: str) -> Estimate:
    """Compute how much better a probe does on its label than on a control task.

    In the control task (Hewitt and Liang 2019), each value of the probe's `control` column, such as
    each word type, has one random label. A probe can solve that only by memorising the words.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.
    metric
        The metric to compare. For a probe of a built-in corpus, only "accuracy" is kept.

    Returns
    -------
    Estimate
        An Estimate of shape (layers,): the probe's metric minus that on the control task.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("parts-of-speech")
    >>> model = study.model("openai-community/gpt2")
    >>> selectivity = lc.texts.selectivity(model, "tags", "accuracy")
    >>> print(f"{selectivity['50%']:.2f}")
    0.41
    """
    _require_control_task(model, name)
    if _is_of_corpus(model, name):
        stored = summaries.unpack_estimate(f"{name}/selectivity/{metric}", model.arrays())
        return with_step(stored, IntervalStep.DIFFERENCE)  # A fixture does not keep the steps.
    return _prober(model, name).selectivity(_result(model, name), metric)


@memoise
def commonest_label(model: Model, name: str) -> Estimate:
    """Compute the accuracy of a lookup table, as a baseline for a probe of classes.

    The table gives each value of the probe's `control` column its commonest label in the training
    rows. A value that those rows lack gets the commonest label of all.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.

    Returns
    -------
    Estimate
        An Estimate of one number: the table's accuracy on the held-out rows.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("parts-of-speech")
    >>> model = study.model("openai-community/gpt2")
    >>> print(f"{lc.texts.commonest_label(model, 'tags'):.2f}")
    0.71
    """
    _require_control_task(model, name)
    if _is_of_corpus(model, name):
        return summaries.unpack_estimate(f"{name}/commonest/accuracy", model.arrays())
    result = _result(model, name)
    if not result.classes:
        raise LayerclaimsError(
            f"{model.study.path}: the probe {name} has no classes to look up, because its label is "
            "a quantity. Use texts.selectivity as its baseline."
        )
    return _prober(model, name).lookup_accuracy(result)


def predictions(model: Model, name: str, layer: int | str) -> Array:
    """Return what a probe predicts for each held-out row at one layer.

    A quantity is predicted in its own units. Classes get a score, which for two classes parts them
    at 0.5. For a probe of a built-in corpus, only predictions of quantities are kept.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.
    layer
        A layer's number, where 0 is the embeddings and -1 the last, or a depth such as "50%".

    Returns
    -------
    ndarray
        An array of shape (held-out rows,), or (held-out rows, columns) if there are more than two
        classes or several quantities.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("world-map")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.predictions(model, "map", "60%").shape  # longitude and latitude
    (310, 2)
    """
    layer_number = _layer_that_was_read(model, layer)
    if _is_of_corpus(model, name):
        stored = model.array(f"probes/{name}/predictions", _KEPT_ONLY_FOR_QUANTITIES)
        stored_layers = model.arrays()["layers"].tolist()
        return stored[:, stored_layers.index(layer_number)]
    result = _result(model, name)
    return np.asarray(result.predictions[result.held_out, layer_number])


def quintiles(model: Model, name: str) -> Array:
    """Return the quintile in which each held-out row's true quantity lies.

    A fixture keeps no labels of a built-in corpus, so a plot of `predictions` is coloured by these
    instead.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.

    Returns
    -------
    ndarray
        An array of shape (held-out rows, columns) with values from 0 to 4, in the order of
        `predictions`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("world-map")
    >>> model = study.model("openai-community/gpt2")
    >>> fifths = lc.texts.quintiles(model, "map")
    >>> fifths.shape, int(fifths.min()), int(fifths.max())
    ((310, 2), 0, 4)
    """
    if _is_of_corpus(model, name):
        return model.array(f"probes/{name}/quintiles", _KEPT_ONLY_FOR_QUANTITIES)
    result = _result(model, name)
    return np.asarray(result.quintiles[result.held_out])


def direction(model: Model, name: str, layer: int | str) -> Array:
    """Return a probe's weights at one layer, in the basis of the model's own states.

    They are the weights of the probe that was fitted on all the training rows. The probe must be of
    a file of your own, and not of a built-in corpus.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The probe's key in the registration's `stimuli.probes`.
    layer
        A layer's number, where 0 is the embeddings and -1 the last, or a depth such as "50%".

    Returns
    -------
    ndarray
        An array of shape (columns, width). A quantity has one column. So have two classes, whose
        direction points to the class that sorts later. More classes or quantities have a column
        each.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.direction(model, "tense", "50%").shape
    (1, 768)
    """
    result = _result(model, name)
    weights = result.direction[_layer_that_was_read(model, layer)]
    return read_only(np.atleast_2d(weights))
