"""How well the last layer's cosine serves its task, whole and cut to its first dimensions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.stats import correlation
from layerclaims.stats.estimate import Array, Estimate
from layerclaims.studies.pairs import reduction
from layerclaims.studies.pairs.similarity import cosines, over_pairs, scores, set_name
from layerclaims.study import Model

METRICS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "spearman": correlation.weighted_spearman,
    "pearson": correlation.weighted_pearson,
    "auc": lambda x, y, weights: correlation.weighted_auc(x, y == y.max(), weights),
}
_RARER_CLASS = 10  # an AUC needs a tenth of `min_pairs` in each class


def widths(model: Model) -> list[int]:
    return reduction.prefix_widths(model.study, model.fixture().provenance.width)


def _too_few(model: Model, name: str | None, truth: Array, metric: str) -> str:
    least = model.study.registration.analysis.min_pairs
    classes = np.unique(truth, return_counts=True)[1]
    if metric == "auc" and len(classes) > 2:
        source = model.study.sets[set_name(model.study, name)]
        raise LayerclaimsError(
            f"{source.file or source.corpus}: AUC needs two classes, and there are {len(classes)}. "
            'Map them to 0 and 1 with labels, or use the metric "spearman".'
        )
    if len(truth) < least:
        return f"too few pairs: {len(truth)}, and min_pairs is {least}"
    if len(classes) < 2:
        return "every pair has the same score"
    if metric == "auc" and classes.min() * _RARER_CLASS < least:
        return f"too few pairs: {classes.min()} in the rarer class"
    return ""


@memoise
def quality(
    model: Model, name: str | None = None, metric: str = "spearman", width: int | str = "full"
) -> Estimate:
    """The "spearman", "pearson" or "auc" of the last layer's cosines against the scores.

    `width` is one of the registered widths. Undefined with fewer than `min_pairs` pairs.
    """
    if metric not in METRICS:
        raise LayerclaimsError(f"{model.study.path}: {unknown('metric', metric, METRICS)}.")
    kept, truth = [str(each) for each in widths(model)], scores(model.study, name)
    chosen = kept[-1] if width == "full" else str(width)
    note = _too_few(model, name, truth, metric)
    if chosen.isdecimal() and int(chosen) > int(kept[-1]):
        note = f"the model has only {kept[-1]} dimensions"
    elif chosen not in kept:
        cause = unknown("width", chosen, [*kept, "full"])
        raise LayerclaimsError(f"{model.study.path}: {cause}. Add it to stimuli.widths.")
    if note:
        return Estimate(np.nan, note=note)
    found = cosines(model, name, "widths")[kept.index(chosen)]
    return over_pairs(model.study, lambda w: METRICS[metric](found, truth, w), len(truth))


def change_from_baseline(
    model: Model, name: str | None = None, metric: str = "spearman", width: int | str = "full"
) -> Estimate:
    """The model's `quality` at a width less its baseline's at full width, by paired bootstrap."""
    if not model.baseline.level:
        raise model.baseline.missing()
    ours, theirs = quality(model, name, metric, width), quality(model.baseline, name, metric)
    note = ours.note or f"{ours.value:.4f} against {theirs.value:.4f}"
    return replace(ours.derive(np.subtract, theirs), note=note)


@memoise
def separation(model: Model, positive: str, negative: str) -> Estimate:
    """By width, the AUC with which cosine ranks the pairs of one set above those of another."""
    sides = [cosines(model, name, "widths") for name in (positive, negative)]
    both = np.hstack(sides)
    truth = np.arange(both.shape[1]) < sides[0].shape[1]

    def aucs(weights: Array) -> Array:
        return np.stack([correlation.weighted_auc(row, truth, weights) for row in both])

    return over_pairs(model.study, aucs, len(truth))


def gain(model: Model, by_width: Estimate, up_to: int) -> Estimate:
    """The most that any width up to `up_to` gains over the full vector."""
    narrow = [index for index, width in enumerate(widths(model)) if width <= up_to]
    return by_width.derive(lambda x: np.max(x[narrow] - x[-1], axis=0))
