"""Measure how well a model's similarities follow the pairs' scores, and compare two models."""

from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect, LayerclaimsError, one_of
from layerclaims.methods.embeddings.comparison import differences
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.similarity import WEAK_BASELINE_ADVICE, scores
from layerclaims.methods.embeddings.pairs.widths import find_option, similarities
from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample
from layerclaims.stats.scenarios import Score

_RARER_CLASS_DIVISOR = 10  # An AUC needs a tenth of `min_pairs` in each class.


class PairMetric(StrEnum):
    """The measures of agreement between the pairs' similarities and their scores."""

    SPEARMAN = "spearman"
    PEARSON = "pearson"
    AUC = "auc"

    @property
    def chance(self) -> float:
        """The value that random similarities have on average."""
        return 0.5 if self is PairMetric.AUC else 0

    def estimate(
        self, pair_similarities: Array, pair_scores: Array, sample: Sample, used: Array | None
    ) -> Estimate:
        """Compute the metric with its bootstrap interval.

        `used` is a mask of the sample's pairs, or None for all of them. The similarities and the
        scores have an entry for each pair that is used.
        """
        if self is PairMetric.AUC:
            is_positive = pair_scores == pair_scores.max()
            auc = partial(correlation.weighted_auc, pair_similarities, is_positive)
            return sample.of_two_classes(auc, is_positive, used)
        if self is PairMetric.SPEARMAN:
            statistic = partial(correlation.weighted_spearman, pair_similarities, pair_scores)
        else:
            statistic = partial(correlation.weighted_pearson, pair_similarities, pair_scores)
        # These limits are the scores of the one unseen pair that each end of the interval allows
        # for. At worst, its similarity is unrelated to its score. That can only widen the
        # bootstrap's interval, so a negative correlation keeps its negative ends.
        return sample.estimate(statistic, used, limits=(0, 1))


def _check_scores(kind: Pairs, name: str, pair_scores: Array, metric: PairMetric) -> None:
    """Raise a Defect if a set's scores are too few or too alike for the metric."""
    min_pairs = kind.registration.analysis.min_pairs
    _, class_sizes = np.unique(pair_scores, return_counts=True)
    if metric is PairMetric.AUC and len(class_sizes) > 2:
        raise LayerclaimsError(
            f"{kind.sets[name].source}: AUC needs two classes, and there are {len(class_sizes)}. "
            'Map them to 0 and 1 with labels, or use the metric "spearman".'
        )
    if len(pair_scores) < min_pairs:
        reason = f"too few pairs: {len(pair_scores)}, and min_pairs is {min_pairs}"
        raise Defect(reason, "Add pairs")
    if len(class_sizes) < 2:
        raise Defect("every pair has the same score", "Add pairs with other scores")
    if metric is PairMetric.AUC and class_sizes.min() * _RARER_CLASS_DIVISOR < min_pairs:
        raise Defect(
            f"too few pairs: {class_sizes.min()} in the rarer class, and an AUC needs a tenth of "
            f"min_pairs, which is {min_pairs}, in each",
            "Add pairs of that class",
        )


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
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric
        "spearman" or "pearson" for a correlation, or "auc" if the scores have two classes.
    width
        How many leading dimensions to keep: one of `stimuli.widths`, or "full".
    layer
        The layer that gives the embedding: the last, or one of `stimuli.layers`.
    precision
        How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    segment
        Use only the pairs that have this value in the set's `segment` column.

    Returns
    -------
    Estimate
        An Estimate of one number, whose interval resamples the pairs or their groups. It is
        undefined with fewer pairs than `analysis.min_pairs`, if all scores are equal, or if the
        model lacks the layer or the width. An AUC also needs a tenth of `min_pairs` in each class.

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
    pair_metric = one_of(PairMetric, metric, "metric")
    kind = model.study.require(Pairs)
    name = kind.set_name(name)
    in_segment = kind.segment_mask(name, segment)
    selection = slice(None) if in_segment is None else in_segment
    all_scores = scores(model.study, name)
    pair_scores = all_scores[selection]
    try:
        _check_scores(kind, name, pair_scores, pair_metric)
        option = find_option(model, name, layer, width, precision)
        pair_similarities = similarities(model, name, option)[selection]
    except Defect as defect:
        return Estimate.undefined(defect)

    sample = kind.sample(name, len(all_scores))
    estimate = pair_metric.estimate(pair_similarities, pair_scores, sample, in_segment)
    score = Score(model.id, WEAK_BASELINE_ADVICE, option.key, name, segment)
    return estimate.as_score(score, pair_metric.chance)


class PercentileRanks(NamedTuple):
    """Each pair's rank among all, from 0 for the least alike to 100, in three arrays (pairs,)."""

    by_score: Array
    by_baseline: Array
    by_model: Array

    def losses(self) -> Array:
        """Return how much further than the baseline the model puts each pair from its true rank."""
        model_errors = np.abs(self.by_model - self.by_score)
        baseline_errors = np.abs(self.by_baseline - self.by_score)
        return floats(model_errors - baseline_errors)


def percentile_ranks(
    model: Model,
    name: str,
    layer: int | str = -1,
    width: int | str = "full",
    precision: str = "float32",
) -> PercentileRanks:
    """Rank a set's pairs by score, by the full baseline, and by the model under one option."""
    baseline = model.baseline
    by_baseline = similarities(baseline, name, find_option(baseline, name))
    by_model = similarities(model, name, find_option(model, name, layer, width, precision))
    return PercentileRanks(
        by_score=_percentiles(scores(model.study, name)),
        by_baseline=_percentiles(by_baseline),
        by_model=_percentiles(by_model),
    )


def _percentiles(values: Array) -> Array:
    """Return each value's rank among them all, on a scale from 0 to 100."""
    return floats(100 * (correlation.ranks(values) - 0.5) / len(values))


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
    model
        A model of a study of sentence pairs, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    metric
        "spearman" or "pearson" for a correlation, or "auc" if the scores have two classes.
    width
        How many leading dimensions to keep: one of `stimuli.widths`, or "full".
    layer
        The layer that gives the embedding: the last, or one of `stimuli.layers`.
    precision
        How the vectors are stored: one of `stimuli.precisions`, such as "int8" or "binary".
    segment
        Use only the pairs that have this value in the set's `segment` column.

    Returns
    -------
    Estimate
        An Estimate of one number, by a paired bootstrap. Its `note` gives both scores, and its
        `worst` names the rows that lose most.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> model = study.model("sentence-transformers/all-mpnet-base-v2")
    >>> change = lc.pairs.change_from_baseline(model, width=64)
    >>> print(f"{change:.2f}, from {change.low:.2f} to {change.high:.2f}")
    0.04, from -0.03 to 0.12
    """
    differences.require_evidence(model.baseline)
    model_quality = quality(model, name, metric, width, layer, precision, segment)
    baseline_quality = quality(model.baseline, name, metric, segment=segment)
    change = differences.paired_difference(model_quality, baseline_quality)
    if np.isnan(change.value):
        return change

    kind = model.study.require(Pairs)
    name = kind.set_name(name)
    losses = percentile_ranks(model, name, layer, width, precision).losses()
    worst_pairs = differences.largest_losses(losses, among=kind.segment_mask(name, segment))
    pairs = kind.pairs(name)
    return replace(change, worst=tuple(f"row {pairs[index].row}" for index in worst_pairs))
