"""The post's charts of the layers, redrawn from the first model of the run."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Model, Study
from layerclaims.methods.embeddings.pairs import similarity
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import available, printed
from layerclaims.replications.shivendu import control_figures, dimensions, slice_figures
from layerclaims.replications.shivendu.slice_figures import SNLI, STSB
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _overlay(axes: "Axes", model: Model, claim: str) -> None:
    said = [(layer, y) for (layer, _), y in printed(model, claim).items() if layer is not None]
    charts.published(axes, [layer for layer, _ in said], [y for _, y in said])


def _with_others(
    study: Study, quantity: str, claim: str, measure: Callable[[Model], Estimate], opening: str
) -> Chart:
    """The first model by layer, beside every model by relative depth."""
    models = available(study)
    figure, (left, right) = charts.panels(1, 2, height=3.3, sharey=True)
    for index, model in enumerate(models):
        depth = np.linspace(0, 1, model.blocks + 1)
        charts.curve(right, depth, measure(model), index, model.label)
    first = measure(models[0])
    charts.curve(left, models[0].layers(), first)
    _overlay(left, models[0], claim)
    charts.by_layer(left, quantity)
    left.set_title(models[0].label)
    right.set(xlabel="Relative depth", title="Every model")
    charts.legend(figure, 3)
    peak = int(np.nanargmax(first.value))
    highest = f"In {models[0].label} it is highest at layer {peak}, at {first.value[peak]:.3f}."
    return Chart(figure, f"{opening} {highest} Bands are 95% intervals.")


@exhibit("attractor-peak", "contradiction-cosine", "any-attractor")
def attractor(study: Study) -> Chart:
    measure = partial(similarity.mean_cosine, name=SNLI)
    opening = "The mean cosine of SNLI contradictions."
    return _with_others(study, "Mean cosine", "contradiction-cosine", measure, opening)


@exhibit("bins-converge", "bin-cosine", "bin-gap", "bins-peak-together")
def bins(study: Study) -> Chart:
    model = available(study)[0]
    figure, (axes,) = charts.panels(height=3.2)
    for index, name in enumerate(similarity.set_spec(study, STSB).edges):
        charts.curve(axes, model.layers(), similarity.bin_cosine(model, STSB, name), index, name)
    _overlay(axes, model, "bin-cosine")
    charts.by_layer(axes, "Mean cosine")
    charts.legend(figure, 5)
    gap = similarity.bin_gap(model, STSB).value
    return Chart(
        figure,
        f"STS-B pairs in {model.label}, binned by human score. The outer bins are {gap[0]:.3f} "
        f"apart at layer 0, {gap[model.blocks // 2]:.3f} at half depth and {gap[-1]:.3f} at the "
        "last layer.",
    )


@exhibit("best-layer", "human-correlation", "monotone-rise", "any-best-layer")
def correlation_by_layer(study: Study) -> Chart:
    measure = partial(similarity.score_correlation, name=STSB)
    opening = "The correlation of cosine and human score on STS-B."
    return _with_others(study, "Pearson's r", "human-correlation", measure, opening)


@exhibit("nothing-preserved", "preservation")
def preservation(study: Study) -> Chart:
    model = available(study)[0]
    r = dimensions.dimension_correlations(model, STSB)[:, 0]
    figure, (axes,) = charts.panels(height=2.8)
    axes.hist(r[~np.isnan(r)], bins=np.linspace(-1, 1, 101).tolist(), color=charts.COLOURS[0])
    said = [y for (_, part), y in printed(model, "preservation").items() if part != "sd"]
    charts.published(
        axes, said, [axes.get_ylim()[1] / 20] * len(said), "published mean and maximum"
    )
    axes.set(
        xlabel="Pearson's r between the first and last layers", ylabel="Dimensions", xlim=(-1, 1)
    )
    charts.legend(figure)
    mean, sd, largest, _ = dimensions.preservation(model, STSB).value
    return Chart(
        figure,
        f"Each dimension of {model.label} against itself, over the STS-B sentences: mean "
        f"{mean:.3f}, SD {sd:.3f}, maximum {largest:.3f}.",
    )


@exhibit("last-layer-dominates", "peak-layer", "peak-share")
def peak_layers(study: Study) -> Chart:
    model = available(study)[0]
    figure, panels = charts.panels(1, 3, height=2.9, sharey=True)
    last = []
    for axes, (scaling, title) in zip(panels, control_figures.SCALING_NAMES.items(), strict=True):
        peaks = dimensions.peak_layers(model, STSB, scaling)[:, 0]
        counts = np.bincount(peaks, minlength=model.blocks + 1)[1:]
        axes.bar(model.layers()[1:], counts, color=charts.COLOURS[0])
        charts.by_layer(axes, "Dimensions" if scaling == "raw" else "")
        axes.set_title(title.capitalize())
        last.append(counts[-1])
    if said := printed(model, "peak-layer").get((None, "layer 24")):
        charts.published(panels[0], [model.blocks], [said])
    charts.legend(figure)
    return Chart(
        figure,
        f"The layer that gives each dimension of {model.label} its largest mean update. Of "
        f"{len(peaks):,} dimensions the last layer takes {last[0]}; with the layers rescaled, "
        f"{last[1]} or {last[2]}.",
    )


EXHIBITS = [attractor, bins, correlation_by_layer, preservation, peak_layers]
EXHIBITS += [*slice_figures.EXHIBITS, *control_figures.EXHIBITS]
