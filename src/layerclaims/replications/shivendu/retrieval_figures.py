"""The figures of the study of the post's advice."""

from collections.abc import Callable

import numpy as np

from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Model, Study
from layerclaims.methods.embeddings.retrieval.measures import kept, quality
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import available
from layerclaims.stats.estimate import Estimate

_WINS = "Relevant beats hard negative"


def _two_panels(
    study: Study,
    metric: str,
    axis: str,
    curve: Callable[[Model, str], tuple[list[float], list[Estimate]]],
    caption: str,
) -> Chart:
    figure, panels = charts.panels(1, 2)
    for axes, (own, title) in zip(panels, {metric: metric, "wins": _WINS}.items(), strict=True):
        for index, model in enumerate(available(study)):
            x, y = curve(model, own)
            charts.curve(axes, x, Estimate.stack(y), index, model.label)
        axes.set(xlabel=axis, ylabel=title.replace("ndcg", "nDCG"))
    charts.legend(figure, 3)
    return Chart(figure, f"{caption} A band is the 95% interval of one score.")


@exhibit("middle-layer", "negatives-look-alike")
def retrieval_by_depth(study: Study) -> Chart:
    def curve(model: Model, metric: str) -> tuple[list[float], list[Estimate]]:
        scores = [quality(model, None, metric, layer) for layer in model.layers()]
        return np.linspace(0, 100, len(scores)).tolist(), scores

    caption = "Retrieval with each layer's whole vector. On the right, 0.5 is chance."
    return _two_panels(study, "ndcg@10", "Depth, in %", curve, caption)


@exhibit("truncation-loses-recall", "truncation-separates")
def retrieval_by_width(study: Study) -> Chart:
    def curve(model: Model, metric: str) -> tuple[list[float], list[Estimate]]:
        widths = sorted({option.width for option in kept(model)})
        return [*widths], [quality(model, None, metric, width=each) for each in widths]

    caption = "Retrieval with the first dimensions of the last layer."
    return _two_panels(study, "recall@10", "Dimensions", curve, caption)


RETRIEVAL_EXHIBITS = [retrieval_by_depth, retrieval_by_width]
