"""The post's charts of the layers, redrawn from the first model of the run.

`EXHIBITS` lists every figure of the geometry study, including those of `slice_figures` and
`control_figures`. An exhibit's function gives its name to the figure's file.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Model, Study
from layerclaims.methods.embeddings.pairs import similarity
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import (
    models_with_evidence,
    published_by_part,
    published_values,
)
from layerclaims.replications.shivendu import control_figures, dimensions, slice_figures
from layerclaims.replications.shivendu.slice_figures import SNLI, STSB
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _mark_published_layers(axes: "Axes", model: Model, claim: str) -> None:
    """Mark the values that the post gives for a claim at particular layers."""
    layers = []
    values = []
    for published in published_values(model, claim):
        if published.layer is not None:
            layers.append(published.layer)
            values.append(published.value)
    charts.mark_published(axes, layers, values)


def _first_model_beside_all(
    study: Study, measure: Callable[[Model], Estimate], *, quantity: str, claim: str, caption: str
) -> Chart:
    """Draw a measure for the first model by layer, beside every model's by relative depth.

    `measure` gives an Estimate of shape (layers,), and `quantity` names it. The post's values come
    from `claim`. `caption` is the first sentence of the caption.
    """
    models = models_with_evidence(study)
    figure, (left, right) = charts.new_figure(1, 2, height=3.3, sharey=True)
    for index, model in enumerate(models):
        relative_depth = np.linspace(0, 1, model.blocks + 1)
        charts.draw_curve(right, relative_depth, measure(model), index, model.label)
    right.set(xlabel="Relative depth", title="Every model")

    first_model = models[0]
    by_layer = measure(first_model)
    charts.draw_curve(left, first_model.layers(), by_layer)
    _mark_published_layers(left, first_model, claim)
    charts.use_layer_axis(left, quantity)
    left.set_title(first_model.label)
    charts.add_legend(figure, columns=3)

    peak_layer = int(np.nanargmax(by_layer.value))
    return Chart(
        figure,
        f"{caption} In {first_model.label} it is highest at layer {peak_layer}, at "
        f"{by_layer.value[peak_layer]:.3f}. Bands are 95% intervals.",
    )


@exhibit("attractor-peak", "contradiction-cosine", "any-attractor")
def attractor(study: Study) -> Chart:
    """Show how alike contradictory sentences look at each layer."""
    return _first_model_beside_all(
        study,
        partial(similarity.mean_cosine, name=SNLI),
        quantity="Mean cosine",
        claim="contradiction-cosine",
        caption="The mean cosine of SNLI contradictions.",
    )


@exhibit("bins-converge", "bin-cosine", "bin-gap", "bins-peak-together")
def bins(study: Study) -> Chart:
    """Show the mean cosine at each layer, for pairs that people rated as more or less similar."""
    model = models_with_evidence(study)[0]
    figure, (axes,) = charts.new_figure(height=3.2)
    for index, bin_name in enumerate(similarity.set_spec(study, STSB).edges):
        cosines = similarity.bin_cosine(model, STSB, bin_name)
        charts.draw_curve(axes, model.layers(), cosines, index, bin_name)
    _mark_published_layers(axes, model, "bin-cosine")
    charts.use_layer_axis(axes, "Mean cosine")
    charts.add_legend(figure, columns=5)

    gap = similarity.bin_gap(model, STSB).value
    return Chart(
        figure,
        f"STS-B pairs in {model.label}, binned by human score. The outer bins are {gap[0]:.3f} "
        f"apart at layer 0, {gap[model.blocks // 2]:.3f} at half depth and {gap[-1]:.3f} at the "
        "last layer.",
    )


@exhibit("best-layer", "human-correlation", "monotone-rise", "any-best-layer")
def correlation_by_layer(study: Study) -> Chart:
    """Show how well the cosine follows people's ratings at each layer."""
    return _first_model_beside_all(
        study,
        partial(similarity.score_correlation, name=STSB),
        quantity="Pearson's r",
        claim="human-correlation",
        caption="The correlation of cosine and human score on STS-B.",
    )


@exhibit("nothing-preserved", "preservation")
def preservation(study: Study) -> Chart:
    """Show how far each dimension of the first layer correlates with itself in the last."""
    model = models_with_evidence(study)[0]
    correlations = dimensions.dimension_correlations(model, STSB)[:, 0]  # (dimensions,)
    figure, (axes,) = charts.new_figure(height=2.8)
    bin_edges = np.linspace(-1, 1, 101).tolist()
    axes.hist(correlations[~np.isnan(correlations)], bins=bin_edges, color=charts.COLOURS[0])

    published = published_by_part(model, "preservation")
    published.pop("sd", None)  # A spread has no position on this axis.
    _, top = axes.get_ylim()
    heights = [top / 20] * len(published)
    charts.mark_published(axes, list(published.values()), heights, "published mean and maximum")
    axes.set(
        xlabel="Pearson's r between the first and last layers", ylabel="Dimensions", xlim=(-1, 1)
    )
    charts.add_legend(figure)

    mean, sd, maximum, _ = dimensions.preservation(model, STSB).value
    return Chart(
        figure,
        f"Each dimension of {model.label} against itself, over the STS-B sentences: mean "
        f"{mean:.3f}, SD {sd:.3f}, maximum {maximum:.3f}.",
    )


@exhibit("last-layer-dominates", "peak-layer", "peak-share")
def peak_layers(study: Study) -> Chart:
    """Count the dimensions that each layer changes most, under three scalings of the layers."""
    model = models_with_evidence(study)[0]
    figure, panels = charts.new_figure(1, 3, height=2.9, sharey=True)
    counts_at_last_layer = {}
    for axes, (scaling, title) in zip(panels, control_figures.SCALING_NAMES.items(), strict=True):
        peaks = dimensions.peak_layers(model, STSB, scaling)[:, 0]  # (dimensions,)
        counts = np.bincount(peaks, minlength=model.blocks + 1)[1:]  # Layer 0 makes no update.
        axes.bar(model.layers()[1:], counts, color=charts.COLOURS[0])
        charts.use_layer_axis(axes, "")
        axes.set_title(title.capitalize())
        counts_at_last_layer[scaling] = counts[-1]
    panels[0].set_ylabel("Dimensions")

    published_count = published_by_part(model, "peak-layer").get("layer 24")
    if published_count:
        charts.mark_published(panels[0], [model.blocks], [published_count])
    charts.add_legend(figure)
    return Chart(
        figure,
        f"The layer that gives each dimension of {model.label} its largest mean update. Of "
        f"{len(peaks):,} dimensions the last layer takes {counts_at_last_layer['raw']}; with the "
        f"layers rescaled, {counts_at_last_layer['unit']} or {counts_at_last_layer['z-score']}.",
    )


EXHIBITS = [
    attractor,
    bins,
    correlation_by_layer,
    preservation,
    peak_layers,
    *slice_figures.EXHIBITS,
    *control_figures.EXHIBITS,
]
