"""The figures of the study that tests the post's advice on retrieval."""

from collections.abc import Callable

import numpy as np

from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Model, Study
from layerclaims.methods.embeddings.retrieval.measures import quality, searched_options
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import models_with_evidence
from layerclaims.stats.estimate import Estimate

# Takes a model and a metric's name, and gives x values and scores, both of shape (points,).
ScoreCurve = Callable[[Model, str], tuple[charts.Coordinates, Estimate]]

_METRIC_LABELS = {
    "ndcg@10": "nDCG@10",
    "recall@10": "recall@10",
    "wins": "Relevant beats hard negative",
}


def _metric_beside_wins(
    study: Study, score_curve: ScoreCurve, *, metric: str, x_label: str, caption: str
) -> Chart:
    """Draw every model's `metric`, beside how often a relevant text outranks a hard negative."""
    figure, panels = charts.new_figure(1, 2)
    for axes, panel_metric in zip(panels, (metric, "wins"), strict=True):
        for index, model in enumerate(models_with_evidence(study)):
            x, scores = score_curve(model, panel_metric)
            charts.draw_curve(axes, x, scores, index, model.label)
        axes.set(xlabel=x_label, ylabel=_METRIC_LABELS[panel_metric])
    charts.add_legend(figure, columns=3)
    return Chart(figure, f"{caption} A band is the 95% interval of one score.")


def _scores_by_depth(model: Model, metric: str) -> tuple[charts.Coordinates, Estimate]:
    scores = [quality(model, None, metric, layer) for layer in model.layers()]
    return np.linspace(0, 100, len(scores)), Estimate.stack(scores)


def _scores_by_width(model: Model, metric: str) -> tuple[charts.Coordinates, Estimate]:
    widths = sorted({option.width for option in searched_options(model)})
    scores = [quality(model, None, metric, width=width) for width in widths]
    return widths, Estimate.stack(scores)


@exhibit("middle-layer", "negatives-look-alike")
def retrieval_by_depth(study: Study) -> Chart:
    """Show how well each layer retrieves."""
    return _metric_beside_wins(
        study,
        _scores_by_depth,
        metric="ndcg@10",
        x_label="Depth, in %",
        caption="Retrieval with each layer's whole vector. On the right, 0.5 is chance.",
    )


@exhibit("truncation-loses-recall", "truncation-separates")
def retrieval_by_width(study: Study) -> Chart:
    """Show how well the last layer retrieves when its vectors are cut short."""
    return _metric_beside_wins(
        study,
        _scores_by_width,
        metric="recall@10",
        x_label="Dimensions",
        caption="Retrieval with the first dimensions of the last layer.",
    )


RETRIEVAL_EXHIBITS = [retrieval_by_depth, retrieval_by_width]
