"""How well the last layer's cosine serves its task, whole and cut to its first dimensions."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, one_of, unknown
from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.kinds.pairs.similarity import cosines, over_pairs, scores, set_spec
from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model

_RARER_CLASS = 10  # an AUC needs a tenth of `min_pairs` in each class


class Metric(StrEnum):
    SPEARMAN = "spearman"
    PEARSON = "pearson"
    AUC = "auc"

    def of(self, cosines: Array, scores: Array, weights: Array) -> Array:
        match self:
            case Metric.SPEARMAN:
                return correlation.weighted_spearman(cosines, scores, weights)
            case Metric.PEARSON:
                return correlation.weighted_pearson(cosines, scores, weights)
            case Metric.AUC:
                return correlation.weighted_auc(cosines, scores == scores.max(), weights)


def widths(model: Model) -> list[int]:
    stimuli = model.study.require(Pairs).registration.stimuli
    return stimuli.prefix_widths(model.fixture().provenance.width)


def _too_few(model: Model, name: str | None, truth: Array, metric: Metric) -> str:
    least = model.study.require(Pairs).registration.analysis.min_pairs
    classes = np.unique(truth, return_counts=True)[1]
    if metric is Metric.AUC and len(classes) > 2:
        source = set_spec(model.study, name).source
        raise LayerclaimsError(
            f"{source}: AUC needs two classes, and there are {len(classes)}. "
            'Map them to 0 and 1 with labels, or use the metric "spearman".'
        )
    if len(truth) < least:
        return f"too few pairs: {len(truth)}, and min_pairs is {least}"
    if len(classes) < 2:
        return "every pair has the same score"
    if metric is Metric.AUC and classes.min() * _RARER_CLASS < least:
        return f"too few pairs: {classes.min()} in the rarer class"
    return ""


@memoise
def quality(
    model: Model, name: str | None = None, metric: str = "spearman", width: int | str = "full"
) -> Estimate:
    """The "spearman", "pearson" or "auc" of the last layer's cosines against the scores.

    `width` is one of the registered widths. Undefined with fewer than `min_pairs` pairs.
    """
    measure = one_of(Metric, metric, "metric")
    kept, truth = [str(each) for each in widths(model)], scores(model.study, name)
    chosen = kept[-1] if width == "full" else str(width)
    note = _too_few(model, name, truth, measure)
    if chosen.isdecimal() and int(chosen) > int(kept[-1]):
        note = f"the model has only {kept[-1]} dimensions"
    elif chosen not in kept:
        cause = unknown("width", chosen, [*kept, "full"])
        raise LayerclaimsError(f"{model.study.path}: {cause}. Add it to stimuli.widths.")
    if note:
        return Estimate(np.nan, note=note)
    found = cosines(model, name, "widths")[kept.index(chosen)]
    return over_pairs(model.study, name, lambda w: measure.of(found, truth, w), len(truth))


def change_from_baseline(
    model: Model, name: str | None = None, metric: str = "spearman", width: int | str = "full"
) -> Estimate:
    """The model's `quality` at a width less its baseline's at full width, by paired bootstrap."""
    if not model.baseline.level:
        raise model.baseline.missing()
    ours, theirs = quality(model, name, metric, width), quality(model.baseline, name, metric)
    note = ours.note or f"{ours.value:.4f} against {theirs.value:.4f}"
    return replace(ours.derive(np.subtract, theirs), note=note)
