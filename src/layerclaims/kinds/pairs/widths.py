"""How well the cosine serves its task, at each layer, width and precision."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, one_of
from layerclaims.kinds import options
from layerclaims.kinds.options import Option
from layerclaims.kinds.pairs import sampling
from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.kinds.pairs.similarity import cosines, scores, set_name, set_spec
from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats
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


def kept(model: Model, name: str | None = None) -> list[Option]:
    """The options that the fixture holds."""
    of_last_layer = (Option(model.blocks, each) for each in widths(model))
    return sorted([*of_last_layer, *options.stored(model, set_name(model.study, name))])


def similarities(
    model: Model,
    name: str,
    layer: int | str = -1,
    width: int | str = "full",
    precision: str = "float32",
) -> Array:
    """Each pair's cosine, with the model served in this way."""
    option = options.chosen(model, kept(model, name), layer, width, precision)
    if (option.layer, option.precision) == (model.blocks, "float32"):
        return floats(cosines(model, name, "widths")[widths(model).index(option.width)])
    return model.array(f"{name}/options/{option.key}", "")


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
    """The "spearman", "pearson" or "auc" of the pairs' cosines against their scores.

    Undefined with fewer than `min_pairs` pairs.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    metric : "spearman", "pearson", or "auc" for two classes.
    width : One of `stimuli.widths`, or "full".
    layer : A position such as 3, -1 or "50%".
    precision : One of `stimuli.precisions`.
    segment : Only the rows with this value in the set's `segment` column.

    Returns
    -------
    An Estimate of one number.
    """
    measure, name = one_of(Metric, metric, "metric"), set_name(model.study, name)
    used, truth = model.study.require(Pairs).within(name, segment), scores(model.study, name)
    picked = slice(None) if used is None else used
    note = _too_few(model, name, truth[picked], measure)
    try:
        found = similarities(model, name, layer, width, precision)[picked]
    except options.TooSmall as reason:
        return Estimate(np.nan, note=str(reason))
    if note:
        return Estimate(np.nan, note=note)
    sample = sampling.of_set(model.study, name, len(truth))
    return sample.estimate(lambda weights: measure.of(found, truth[picked], weights), used)


def change_from_baseline(
    model: Model,
    name: str | None = None,
    metric: str = "spearman",
    width: int | str = "full",
    layer: int | str = -1,
    precision: str = "float32",
    segment: str | None = None,
) -> Estimate:
    """The model's `quality` less its baseline's with its whole last layer, by paired bootstrap.

    Parameters
    ----------
    model : The model.
    name : The set, which may be left out if there is only one.
    metric : "spearman", "pearson", or "auc" for two classes.
    width : One of `stimuli.widths`, or "full".
    layer : A position such as 3, -1 or "50%".
    precision : One of `stimuli.precisions`.
    segment : Only the rows with this value in the set's `segment` column.

    Returns
    -------
    An Estimate of one number.
    """
    if not model.baseline.level:
        raise model.baseline.missing()
    ours = quality(model, name, metric, width, layer, precision, segment)
    theirs = quality(model.baseline, name, metric, segment=segment)
    note = ours.note or theirs.note or options.against(ours.value, theirs.value)
    return replace(ours.derive(np.subtract, theirs), note=note)
