"""What a probe reads from each layer, and its controls. `name` is one of `stimuli.probes`."""

import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import special

from layerclaims._memo import memoise, read_only
from layerclaims._words import listing
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.kinds.texts.kind import Texts
from layerclaims.kinds.texts.labels import Task
from layerclaims.kinds.texts.reduction import Prober
from layerclaims.kinds.texts.stored import by_layer, explained, sample_of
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
        how = ". If its numbers are classes, set classes = true" if metric != "r2" else ""
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}: {cause}{how}.")
    return offered[metric], metric


def _unlearnable(prober: Prober, task: Task) -> Defect | None:
    """A class whose rows are all in one fold is never in the training rows that score it."""
    members = zip(task.classes, prober.targets[task.name, prober.probe.set].T > 0, strict=False)
    lone = [repr(label) for label, own in members if np.ptp(prober.folds[own]) == 0]
    if len(task.classes) < 3 or not lone:
        return None
    return Defect(
        f"the probe cannot learn {listing(lone):.200}, as each is in one fold",
        "Give each rows in other groups, or merge it with another class",
    )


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
    sample: Sample,
    metric: Metric,
    scores: Array,
    targets: Array,
    shared: Array,
    used: Array | None = None,
) -> Estimate:
    """A metric of scores (layers, rows, columns). `shared` is the variance that they hide."""
    value, influence = np.full(len(scores), np.nan), np.zeros(scores.shape[:2])
    rows = slice(None) if used is None else used
    scores, targets = scores[:, rows], targets[rows]
    for layer, own in enumerate(scores):
        if not np.isnan(own).any():
            value[layer] = probing.measure(metric, own[:, None], targets[:, None])[0]
            influence[layer, rows] = probing.influence(metric, own, targets)(own, targets)
    variance = sample.variance(influence)
    draws = sample.linearised(value, influence, variance + np.clip(shared, 0, variance)).draws
    (origin,) = sample.origins(used)
    found = Estimate.from_percentiles(value, draws, frozenset([origin]))
    if metric == "r2":
        return found
    # A perfect score is the same in every resample, yet so few units cannot rule out some errors.
    sure, origins = TAILS[0] ** (1 / origin.effective), frozenset([origin._replace(guarded=True)])
    noise = _unseen_errors(found, scores, (1 - sure) / reach(origins))
    found = Estimate.from_percentiles(value, draws + noise, origins, limits=(0, 1))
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

    `metric` is "auc" or "accuracy" for classes, and "r2" for a quantity. The AUC of many classes is
    the mean of each against the rest. Two classes are cut at a score of 0.5. `on` is one of the
    probe's `transfer` sets, to score with the probe that is fitted on all its own. The shape is
    (layers,): the metric of the out-of-fold scores taken together. The interval resamples rows or
    groups, and allows for the folds' shared training rows. The p-value is one-sided, against
    shuffled labels. With `on` there is none, and the interval is of the other set's rows, less any
    that share a text or a group with the probe's own.
    """
    prober, (task, chosen) = _prober(model, name), _task(model, name, metric)
    if on is None:
        if defect := _unlearnable(prober, task):
            return Estimate.undefined(defect, model.blocks + 1)
        found = _out_of_fold(model, name, metric, control=False)
        return explained(
            model, resampling.with_test(found, _tested(_shuffled(model, name, metric)))
        )
    if on not in prober.probe.transfer:
        cause = unknown("set", on, prober.probe.transfer)
        raise LayerclaimsError(f"{model.study.path}: stimuli.probes.{name}.transfer: {cause}.")
    scores = by_layer(model, f"probes/{name}/{task.name}/transfer/{on}")
    unseen, targets = prober.unseen[on], prober.targets[task.name, on]
    shared = (
        f"{np.sum(~unseen):,} of the {len(unseen):,} rows of {on} share a text or a group with "
    )
    shared += "the probe's training rows"
    if not unseen.any():
        remedy = "Transfer to new ones. To test the same groups on purpose, set same_groups = true"
        return Estimate.undefined(Defect(shared, remedy), len(scores))
    found = estimate(sample_of(model.study, on), chosen, scores, targets, floats(0), unseen)
    return explained(
        model, found if unseen.all() else replace(found, note=f"{shared}, and are left out")
    )


def shuffled(model: Model, name: str, metric: str) -> Array:
    """The probe's metric under each shuffle of its labels, of shape (layers, permutations)."""
    return read_only(_shuffled(model, name, metric)[:, 1:])


def best_layer(model: Model, name: str, metric: str, layers: Layers = "all") -> Estimate:
    """The probe's metric at the best of some layers, with a test that allows for the search.

    Each shuffle of the labels gets its own best layer. The best was partly lucky, so it has no
    interval. `layers` is a window of the registration's, or a list. Layers that were not read are
    left out.
    """
    searched = [layer for layer in model.layers(layers) if layer in model.arrays()["layers"]]
    if defect := _unlearnable(prober := _prober(model, name), _task(model, name, metric)[0]):
        return Estimate.undefined(defect)
    if not searched:
        return Estimate.undefined(
            Defect("none of these layers was read", "Add one to stimuli.layers")
        )
    values = _shuffled(model, name, metric)[searched]
    origins = sample_of(model.study, prober.probe.set).origins()
    note = f"at layer {searched[values[:, 0].argmax()]}, the best of {len(searched)}"
    return replace(_tested(values.max(axis=0)), note=note, origins=origins)


@memoise
def selectivity(model: Model, name: str, metric: str) -> Estimate:
    """By layer, the probe's metric less that on its control task (Hewitt and Liang 2019).

    In that task each value of the probe's `control` column has one random label.
    """
    prober = _prober(model, name)
    if prober.probe.control is None:
        raise LayerclaimsError(
            f'{model.study.path}: stimuli.probes.{name} has no control task. Set control = "word", '
            "say, to the column of word types."
        )
    types = prober.rows.column("control", prober.probe.control)
    folds = Counter(each for each, _ in set(zip(types, prober.folds, strict=True)))
    if (share := np.mean([folds[each] > 1 for each in types])) < 0.5:
        defect = Defect(
            f"only {share:.0%} of rows have a {prober.probe.control} that is in another fold too, "
            "so the control task cannot be learned",
            "Name a `group` that spreads each over the folds",
        )
        return Estimate.undefined(defect, model.blocks + 1)
    return probe(model, name, metric).derive(
        np.subtract, _out_of_fold(model, name, metric, control=True)
    )


def direction(model: Model, name: str, layer: int | str) -> Array:
    """The weights of the probe that is fitted on all its rows, in the model's own basis.

    The shape is (columns, width). A quantity has one column, and so have two classes, for the later
    in sorted order. More classes have one each, in sorted order.
    """
    _prober(model, name)
    key = model.study.require(Texts).direction_key(name, locate(layer, model.blocks))
    return read_only(model.array(key, "List that layer in stimuli.layers, and extract again."))
