"""How well the cosine serves its task, at each layer, width and precision."""

from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect, LayerclaimsError, one_of
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import Option
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.similarity import (
    ADVICE,
    cosines,
    sample_of,
    scores,
    set_name,
    set_spec,
)
from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample
from layerclaims.stats.scenarios import Score

_RARER_CLASS = 10  # an AUC needs a tenth of `min_pairs` in each class


class Metric(StrEnum):
    SPEARMAN = "spearman"
    PEARSON = "pearson"
    AUC = "auc"

    def of(self, cosines: Array, scores: Array, sample: Sample, used: Array | None) -> Estimate:
        """`cosines` and `scores` are of the pairs that are `used`."""
        if self is Metric.AUC:
            auc = partial(correlation.weighted_auc, cosines, positive := scores == scores.max())
            return sample.of_two_classes(auc, positive, used)
        is_ranked = self is Metric.SPEARMAN
        statistic = correlation.weighted_spearman if is_ranked else correlation.weighted_pearson
        return sample.estimate(partial(statistic, cosines, scores), used, limits=(0, 1))


def widths(model: Model) -> list[int]:
    """List the widths to which a model's embeddings were cut, as `stimuli.widths` asks.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.

    Returns
    -------
    The numbers of leading dimensions in increasing order, ending with the full width.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("sentence-transformers/all-MiniLM-L6-v2")
    >>> from layerclaims.replications import shivendu
    >>> shivendu.widths(model)
    [24, 48, 96, 192, 384]
    """
    stimuli = model.study.require(Pairs).registration.stimuli
    return stimuli.prefix_widths(model.fixture().provenance.width)


def _check_enough(model: Model, name: str | None, truth: Array, metric: Metric) -> None:
    least = model.study.require(Pairs).registration.analysis.min_pairs
    classes = np.unique(truth, return_counts=True)[1]
    if metric is Metric.AUC and len(classes) > 2:
        source = set_spec(model.study, name).source
        raise LayerclaimsError(
            f"{source}: AUC needs two classes, and there are {len(classes)}. "
            'Map them to 0 and 1 with labels, or use the metric "spearman".'
        )
    if len(truth) < least:
        raise Defect(f"too few pairs: {len(truth)}, and min_pairs is {least}", "Add pairs")
    if len(classes) < 2:
        raise Defect("every pair has the same score", "Add pairs with other scores")
    if metric is Metric.AUC and classes.min() * _RARER_CLASS < least:
        raise Defect(f"too few pairs: {classes.min()} in the rarer class", "Add pairs of it")


def kept(model: Model, name: str | None = None) -> list[Option]:
    """The options that the fixture holds."""
    of_last_layer = (Option(model.blocks, each) for each in widths(model))
    return sorted({*of_last_layer, *options.stored(model, set_name(model.study, name))})


def similarities(
    model: Model,
    name: str,
    layer: int | str = -1,
    width: int | str = "full",
    precision: str = "float32",
) -> Array:
    """Each pair's similarity, with the model served in this way."""
    option = options.chosen(model, kept(model, name), layer, width, precision)
    if (key := f"{name}/options/{option.key}") not in model.arrays():
        return floats(cosines(model, name, "widths", "hash")[widths(model).index(option.width)])
    return np.where(model.arrays().get(f"{key}/undefined", False), np.nan, model.array(key, ""))


@memoise
def quality(
    model: Model,
    name: str | None = None,
    metric: str = "spearman",
    width: int | str = "full",
    layer: int | str = -1,
    precision: str = "float32",
    segment: str | None = None,
) -> Estimate:
    """Measure how well the similarity of a pair's embeddings follows the pair's score.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric : "spearman" or "pearson" for a correlation, or "auc" if the scores have two classes.
    width : How many leading dimensions to keep: one of `stimuli.widths`, or "full".
    layer : The layer that gives the embedding: the last, or one of `stimuli.layers`.
    precision : How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    segment : Use only the pairs that have this value in the set's `segment` column.

    Returns
    -------
    An Estimate of one number, whose interval resamples the pairs or their groups. It is undefined
    with fewer pairs than `analysis.min_pairs`, if all scores are equal, or if the model lacks the
    layer or the width. An AUC also needs a tenth of `min_pairs` in each class.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> for width in ("full", 64):
    ...     print(f"{width}: {lc.pairs.quality(model, width=width):.2f}")
    full: 0.76
    64: 0.73
    """
    measure, name = one_of(Metric, metric, "metric"), set_name(model.study, name)
    used, truth = model.study.require(Pairs).within(name, segment), scores(model.study, name)
    picked = slice(None) if used is None else used
    try:
        _check_enough(model, name, truth[picked], measure)
        found = similarities(model, name, layer, width, precision)[picked]
        option = options.chosen(model, kept(model, name), layer, width, precision)
    except Defect as defect:
        return Estimate.undefined(defect)
    estimate = measure.of(found, truth[picked], sample_of(model.study, name, len(truth)), used)
    score = Score(model.id, ADVICE, option.key, name, segment)
    return estimate.as_score(score, 0.5 if measure is Metric.AUC else 0)


def percentiles(model: Model, name: str, **serving: Any) -> list[Array]:
    """Each pair's place among all, from 0 to 100: by score, by the baseline and by the model."""
    both = similarities(model.baseline, name), similarities(model, name, **serving)
    return [100 * (correlation.ranks(c) - 0.5) / len(c) for c in (scores(model.study, name), *both)]


def change_from_baseline(
    model: Model,
    name: str | None = None,
    metric: str = "spearman",
    width: int | str = "full",
    layer: int | str = -1,
    precision: str = "float32",
    segment: str | None = None,
) -> Estimate:
    """Subtract the `quality` of a model's baseline from the model's own.

    `width`, `layer` and `precision` apply to the model alone. The baseline always uses its whole
    last layer in float32.

    Parameters
    ----------
    model : A model of a study of sentence pairs, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric : "spearman" or "pearson" for a correlation, or "auc" if the scores have two classes.
    width : How many leading dimensions to keep: one of `stimuli.widths`, or "full".
    layer : The layer that gives the embedding: the last, or one of `stimuli.layers`.
    precision : How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    segment : Use only the pairs that have this value in the set's `segment` column.

    Returns
    -------
    An Estimate of one number, by a paired bootstrap. Its `note` gives both scores, and its `worst`
    names the rows that lose most.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> change = lc.pairs.change_from_baseline(model, width=64)
    >>> print(f"{change:.2f}, from {change.low:.2f} to {change.high:.2f}")
    0.04, from -0.03 to 0.12
    """
    if not model.baseline.level:
        raise model.baseline.missing()
    ours = quality(model, name, metric, width, layer, precision, segment)
    found = options.change(ours, quality(model.baseline, name, metric, segment=segment))
    if np.isnan(found.value):
        return found
    kind, name = model.study.require(Pairs), set_name(model.study, name)
    wanted, old, new = percentiles(model, name, layer=layer, width=width, precision=precision)
    pairs, used = kind.pairs(name), kind.within(name, segment)
    losses = (np.abs(new - wanted) - np.abs(old - wanted)) * (1 if used is None else used)
    return replace(found, worst=tuple(f"row {pairs[place].row}" for place in options.worst(losses)))
