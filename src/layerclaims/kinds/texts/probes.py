"""What a registered probe reads from each layer, and its controls."""

import zlib
from dataclasses import replace

import numpy as np
from scipy import special

from layerclaims._memo import memoise, read_only
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.kinds.texts.kind import Texts
from layerclaims.kinds.texts.labels import Task
from layerclaims.kinds.texts.reduction import Prober
from layerclaims.kinds.texts.stored import by_layer, sample_of, unread
from layerclaims.registration.layers import Layers, locate
from layerclaims.stats import probing, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS, reach
from layerclaims.stats.probing import Metric
from layerclaims.stats.sample import Sample
from layerclaims.study import Model


def _prober(model: Model, name: str) -> Prober:
    if name not in (probers := model.study.require(Texts).probers()):
        raise LayerclaimsError(f"{model.study.path}: {unknown('probe', name, probers)}.")
    return probers[name]


def _task(model: Model, name: str, metric: str) -> tuple[Task, Metric]:
    offered = {own: task for task in _prober(model, name).tasks for own in task.metrics}
    if metric not in offered:
        cause = unknown("metric for its labels", metric, offered)
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}: {cause}.")
    return offered[metric], metric


def _unseen_errors(found: Estimate, scores: Array, least: float) -> Array:
    """Noise for the replicates that raises each layer's standard error to `least`.

    It goes into the replicates so that differences have it too. Equal scores get equal noise, and a
    constant layer, which is known to be at chance, gets none.
    """
    resamples = found.draws.shape[-1]
    normal = special.ndtri((np.arange(resamples) + 0.5) / resamples)
    noise = np.zeros(found.draws.shape)
    for layer, (own, se) in enumerate(zip(scores, found.se, strict=True)):
        if se < least and np.ptp(own, axis=0).any():
            rng = np.random.default_rng(zlib.crc32(own.astype(np.float32).tobytes()))
            noise[layer] = np.sqrt(least**2 - se**2) * rng.permutation(normal)
    return noise


def estimate(
    sample: Sample, metric: Metric, scores: Array, targets: Array, shared: Array
) -> Estimate:
    """A metric of scores (layers, rows, columns). `shared` is the variance that they hide."""
    value, influence = np.full(len(scores), np.nan), np.full(scores.shape[:2], np.nan)
    for layer, own in enumerate(scores):
        if not np.isnan(own).any():
            value[layer] = probing.measure(metric, own[:, None], targets[:, None])[0]
            influence[layer] = probing.influence(metric, own, targets)(own, targets)
    variance = sample.variance(influence)
    found = sample.linearised(value, influence, variance + np.clip(shared, 0, variance))
    if found.draws is None or metric == "r2":
        return found
    # A perfect score is the same in every resample, yet so few units cannot rule out some errors.
    sure = TAILS[0] ** (1 / next(iter(found.origins)).effective)
    noise = _unseen_errors(found, scores, (1 - sure) / reach(found.origins))
    found = Estimate.from_percentiles(value, found.draws + noise, found.origins)
    return replace(found, low=np.clip(found.low, 0, sure), high=np.clip(found.high, 1 - sure, 1))


def _shuffled(model: Model, name: str, metric: str) -> Array:
    """Shape (layers, labellings), of which the first is the true one."""
    task, chosen = _task(model, name, metric)
    return by_layer(model, f"probes/{name}/{task.name}/shuffled")[:, task.metrics.index(chosen)]


def _tested(values: Array) -> Estimate:
    """The one-sided test of the first labelling, which counts as one of them all."""
    if values.shape[-1] == 1:
        return Estimate(values[..., 0])
    observed = values[..., 0]
    pvalue = np.mean(values >= observed[..., None] - 1e-12, axis=-1) + 0 * observed
    return Estimate(observed, pvalue=pvalue, smallest_pvalue=1 / values.shape[-1])


def _out_of_fold(model: Model, name: str, metric: str, *, control: bool) -> Estimate:
    prober, (task, chosen) = _prober(model, name), _task(model, name, metric)
    key = f"probes/{name}/{task.name}/control" if control else f"probes/{name}/{task.name}"
    targets = prober.targets[task.name, prober.probe.set][
        prober.control if control else slice(None)
    ]
    shared = by_layer(model, f"{key}/shared")[:, task.metrics.index(chosen)]
    sample = sample_of(model.study, prober.probe.set)
    scores = by_layer(model, f"{key}/scores")
    if chosen != "auc":
        return estimate(sample, chosen, scores, targets, shared)
    # A fold with many positives is scored by a probe that saw few, which lowers the pooled AUC.
    # The interval is of scores without that offset. A constant layer has none.
    means = floats(
        [targets[prober.folds != fold].mean(axis=0) for fold in range(prober.folds.max() + 1)]
    )
    offsets = means[prober.folds] * (np.ptp(scores, axis=1, keepdims=True) > 0)
    found = estimate(sample, chosen, scores - offsets, targets, shared)
    pooled = floats(
        [probing.measure(chosen, each[:, None], targets[:, None])[0] for each in scores]
    )
    return replace(found, value=pooled)


@memoise
def probe(model: Model, name: str, metric: str, on: str | None = None) -> Estimate:
    """How well a registered probe reads its label, by layer.

    Parameters
    ----------
    model : The model.
    name : One of `stimuli.probes`.
    metric : "auc" or "accuracy" for classes, and "r2" for a quantity. The AUC of many classes is
        the mean of each against the rest. Two classes are cut at a score of 0.5.
    on : One of the probe's `transfer` sets, to score with the probe that is fitted on all its own.

    Returns
    -------
    Shape (layers,): the metric of the out-of-fold scores taken together. The interval resamples
    rows or groups, and allows for the folds' shared training rows. The p-value is one-sided,
    against shuffled labels. With `on` there is none, and the interval is of the other set's rows.
    """
    prober, (task, chosen) = _prober(model, name), _task(model, name, metric)
    if on is None:
        found = _out_of_fold(model, name, metric, control=False)
        test = _tested(_shuffled(model, name, metric))
        return replace(resampling.with_test(found, test), note=unread(model))
    if on not in prober.probe.transfer:
        cause = unknown("set", on, prober.probe.transfer)
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}.transfer: {cause}.")
    scores = by_layer(model, f"probes/{name}/{task.name}/transfer/{on}")
    found = estimate(
        sample_of(model.study, on), chosen, scores, prober.targets[task.name, on], floats(0)
    )
    return replace(found, note=unread(model))


def shuffled(model: Model, name: str, metric: str) -> Array:
    """The probe's metric under each shuffle of its labels.

    Parameters
    ----------
    model : The model.
    name : One of `stimuli.probes`.
    metric : "auc", "accuracy" or "r2", as for `probe`.

    Returns
    -------
    Shape (layers, permutations).
    """
    return read_only(_shuffled(model, name, metric)[:, 1:])


def best_layer(model: Model, name: str, metric: str, layers: Layers = "all") -> Estimate:
    """The probe's metric at the best of some layers, with a test that allows for the search.

    Each shuffle of the labels gets its own best layer. The best was partly lucky, so it has no
    interval.

    Parameters
    ----------
    model : The model.
    name : One of `stimuli.probes`.
    metric : "auc", "accuracy" or "r2", as for `probe`.
    layers : A window of the registration's, or a list. Layers that were not read are left out.

    Returns
    -------
    An Estimate of one number, with its p-value and no interval.
    """
    searched = [layer for layer in model.layers(layers) if layer in model.arrays()["layers"]]
    if not searched:
        return Estimate(np.nan, note=unread(model) or "the model has no such layer")
    values = _shuffled(model, name, metric)[searched]
    note = f"at layer {searched[values[:, 0].argmax()]}, the best of {len(searched)}"
    return replace(_tested(values.max(axis=0)), note=note)


@memoise
def selectivity(model: Model, name: str, metric: str) -> Estimate:
    """By layer, the probe's metric less that on its control task (Hewitt and Liang 2019).

    In that task each value of the probe's `control` column has one random label.

    Parameters
    ----------
    model : The model.
    name : One of `stimuli.probes`.
    metric : "auc", "accuracy" or "r2", as for `probe`.

    Returns
    -------
    An Estimate of shape (layers,).
    """
    if _prober(model, name).control is None:
        raise LayerclaimsError(
            f'{model.study.path}: stimuli.probes.{name} has no control task. Set control = "word", '
            "say, to the column of word types."
        )
    control = _out_of_fold(model, name, metric, control=True)
    return replace(probe(model, name, metric).derive(np.subtract, control), note=unread(model))


def direction(model: Model, name: str, layer: int | str) -> Array:
    """The weights of the probe that is fitted on all its rows, in the model's own basis.

    Parameters
    ----------
    model : The model.
    name : One of `stimuli.probes`.
    layer : A position such as 3, -1 or "50%".

    Returns
    -------
    Shape (columns, width). A quantity has one column, and so have two classes, for the later in
    sorted order. More classes have one each, in sorted order.
    """
    _prober(model, name)
    key = model.study.require(Texts).direction_key(name, locate(layer, model.blocks))
    return read_only(model.array(key, "List that layer in stimuli.layers, and extract again."))
