"""The paper's Table 1 and its five figures, redrawn from the evidence at hand.

The paper puts each number n into several *carrier* sentences, and measures the variability V of its
hidden states across them. It then fits V ∝ n^α at each layer. Animals have α = 1. The *primary
layers* are those that the paper's hypotheses are about.

`EXHIBITS` lists every figure of the study, including those of `control_figures`. An exhibit's
function gives its name to the figure's file.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.registration.levels import WITH_STATES
from layerclaims.claims.study import Model, Study
from layerclaims.errors import MissingEvidence
from layerclaims.methods.magnitudes import comparisons
from layerclaims.methods.magnitudes.choices import DISTANCES, ExponentChoices
from layerclaims.methods.magnitudes.exponents import dispersion, mean_exponent, spreads_to_fit
from layerclaims.methods.magnitudes.vectors import covariate, registration_of, values
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart, Table
from layerclaims.replications.cacioli import control_figures
from layerclaims.replications.cacioli.axes import axis_exponents
from layerclaims.replications.cacioli.paper_methods import axis_contrast, baseline_contrast, scaling
from layerclaims.replications.drawing import (
    models_with_evidence,
    published_by_part,
    published_values,
)
from layerclaims.stats import correlation
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _ExampleLayer(NamedTuple):
    """The one layer that a figure shows number by number."""

    model: Model
    layer: int
    description: str  # for the caption, such as "at layer 16 of gpt2"


def _choose_example_layer(study: Study) -> _ExampleLayer:
    """Choose the first primary layer of the first model whose hidden states are at hand."""
    model = models_with_evidence(study, WITH_STATES)[0]
    layer = model.layers("primary")[0]
    description = f"at layer {layer} of {model.label}"
    paper_models = [candidate for candidate in study.selected if candidate.spec.archived]
    if any(paper_model.level not in WITH_STATES for paper_model in paper_models):
        description += ", which stands in for the paper's models as their states are not here"
    return _ExampleLayer(model, layer, description)


@exhibit("table-1", "H1", "H2", "H3", "anti-scalar")
def mean_exponents(study: Study) -> Table:
    """Recompute the paper's Table 1: the mean exponent, by model and measure."""
    rows = []
    for model in models_with_evidence(study):
        published = published_by_part(model, "table-1")
        row = [model.label, str(model.level)]
        for measure in DISTANCES:
            entry = f"{mean_exponent(model, measure=measure).value:.4f}"
            if measure in published:
                entry += f" ({published[measure]:.3f})"
            row.append(entry)
        rows.append(row)
    caption = (
        "Mean α over the primary layers, which run from half depth to the last but one. The "
        "paper's Table 1 is in brackets. V is measured in three ways: eucl is the mean distance of "
        "a number's vectors from their centroid, residual the same after each sentence's mean is "
        "removed, and proj their standard deviation along the magnitude axis, the first principal "
        "component of the centroids."
    )
    return Table(["Model", "Evidence", *DISTANCES], rows, caption)


@exhibit("H1", "H2")
def variability_by_magnitude(study: Study) -> Chart:
    """Redraw Figure 1: each number's variability at one layer, with the fitted power law."""
    example = _choose_example_layer(study)
    magnitudes = values(study)  # (numbers,)
    figure, panels = charts.new_figure(1, 2, height=3.2)
    for axes, measure in zip(panels, DISTANCES[:2], strict=True):
        variability_by_layer = spreads_to_fit(example.model, ExponentChoices(measure))
        variability = variability_by_layer[example.layer]  # (numbers,)
        exponent = scaling(example.model, measure).exponent[example.layer]

        # The fit is log V = log c + α log n. Find the coefficient c that goes with this α.
        has_logarithm = variability > 0
        log_variability = np.log(variability[has_logarithm])
        log_magnitudes = np.log(magnitudes[has_logarithm])
        coefficient = np.exp(np.mean(log_variability - exponent.value * log_magnitudes))
        fitted = coefficient * magnitudes**exponent.value

        axes.plot(magnitudes, variability, "o", color=charts.COLOURS[0], label="V")
        axes.plot(magnitudes, fitted, color=charts.COLOURS[1], label="least-squares fit")
        axes.plot(magnitudes, coefficient * magnitudes, ":", color=charts.GREY, label="α = 1")
        axes.set_ylim(np.nanmin(variability[has_logarithm]) / 1.25, np.nanmax(variability) * 2)
        title = f"{measure}: α = {exponent.value:.3f} [{exponent.low:.3f}, {exponent.high:.3f}]"
        axes.set(xlabel="Magnitude n", ylabel="V", title=title)
        charts.use_log_scale(axes, "x")
        charts.use_log_scale(axes, "y")
    charts.add_legend(figure)
    caption = f"Variability against magnitude {example.description}. After the paper's Figure 1."
    return Chart(figure, caption)


@exhibit("E5")
def frequency(study: Study) -> Chart:
    """Redraw Figure 2: variability against how often each number occurs in a corpus."""
    example = _choose_example_layer(study)
    corpus_counts = covariate(study, "frequency")  # (numbers,)
    variability = dispersion(example.model)[example.layer]  # (numbers,)
    rho = comparisons.covariate_correlation(example.model)[example.layer]

    figure, (left, right) = charts.new_figure(1, 2, height=3.4)
    left.plot(corpus_counts, variability, "o", color=charts.COLOURS[0])
    numerals = registration_of(study).stimuli.written
    for numeral, x, y in zip(numerals, corpus_counts, variability, strict=True):
        is_power_of_ten = numeral.strip("0") == "1"
        if is_power_of_ten:
            left.annotate(
                numeral, (x, y), xytext=(0, 4), textcoords="offset points", ha="center", size=8
            )
    left.set(xlabel="Corpus count", ylabel="V (eucl)", title=f"Spearman's ρ = {rho.value:.3f}")
    left.margins(0.1)
    charts.use_log_scale(left, "x")
    _draw_frequency_correlations(right, models_with_evidence(study))

    count_with_magnitude = correlation.spearman(corpus_counts, values(study)).value
    return Chart(
        figure,
        f"Left: corpus frequency against variability {example.description}. Right: that "
        "correlation in every model; a diamond is the paper's figure. Count and magnitude "
        f"themselves correlate at {count_with_magnitude:.2f}. After the paper's Figure 2.",
    )


def _draw_frequency_correlations(axes: "Axes", models: Sequence[Model]) -> None:
    """Give each model a row, with a tick at the correlation of each of its primary layers."""
    for row, model in enumerate(models):
        rhos = comparisons.covariate_correlation(model).value[model.layers("primary")]
        axes.plot(rhos, np.full(len(rhos), row), "|", color=charts.COLOURS[0], markersize=8)
        published = [number.value for number in published_values(model, "frequency-correlation")]
        charts.mark_published(axes, published, [row] * len(published))
    axes.set_yticks(range(len(models)), [model.label for model in models])
    axes.set(xlabel="Spearman's ρ", title="Each primary layer", ylim=(len(models) - 0.5, -0.5))


@exhibit("E4")
def on_and_off_axis(study: Study) -> Chart:
    """Redraw Figure 3: the exponent along the magnitude axis, and at right angles to it."""
    models = models_with_evidence(study)
    columns = min(len(models), 4)
    rows = math.ceil(len(models) / columns)
    figure, panels = charts.new_figure(rows, columns, height=0.9 + 1.55 * rows)
    for spare_axes in panels[len(models) :]:
        spare_axes.remove()
    panels = panels[: len(models)]

    for axes, model in zip(panels, models, strict=True):
        layers = model.layers("primary")
        published = published_by_part(model, "axis-exponents")
        on_axis, off_axis = axis_exponents(model)
        for index, (side, exponents) in enumerate([("on", on_axis), ("off", off_axis)]):
            charts.draw_curve(axes, layers, Estimate(exponents[layers]), index, f"{side} the axis")
            published_mean = published.get(f"{side}, Figure 3")
            if published_mean:
                middle_layer = float(np.mean(layers))
                charts.mark_published(axes, [middle_layer], [published_mean], "published mean")
        charts.draw_reference_line(axes, 0)
        axes.set_title(model.label, size=8)
        axes.locator_params(axis="x", integer=True, nbins=4)
    for leftmost_axes in panels[::columns]:
        leftmost_axes.set_ylabel("α")
    for lowest_axes in panels[-columns:]:
        lowest_axes.set_xlabel("Layer")
    charts.add_legend(figure)

    lower_on_axis_count = sum(axis_contrast(model).value < 0 for model in models)
    return Chart(
        figure,
        "The exponent of the variance on and off the magnitude axis; each panel has its own scale. "
        f"On the axis its mean is the lower in {lower_on_axis_count} of {len(models)} models. "
        "After the paper's Figure 3.",
    )


@exhibit("E6")
def instruct_and_base(study: Study) -> Chart:
    """Redraw Figure 4: each instruction-tuned model's exponents against its base model's."""
    tuned_models = []
    for model in models_with_evidence(study):
        if model.spec.baseline and model.baseline.level:
            tuned_models.append(model)
    if not tuned_models:
        raise MissingEvidence("No model of this run has a baseline with evidence.")

    columns = len(tuned_models)
    figure, panels = charts.new_figure(2, columns, height=4.0, sharex="col", sharey="row")
    top_row, bottom_row = panels[:columns], panels[columns:]
    for top, bottom, model in zip(top_row, bottom_row, tuned_models, strict=True):
        layers = model.layers("primary")
        tuned_exponents = scaling(model).exponent[layers].value
        base_exponents = scaling(model.baseline).exponent[layers].value
        charts.draw_curve(top, layers, Estimate(tuned_exponents), 0, "instruct")
        charts.draw_curve(top, layers, Estimate(base_exponents), 1, "base")
        charts.draw_reference_line(top, 0)
        top.set_title(model.label, size=8)

        bottom.bar(layers, tuned_exponents - base_exponents, color=charts.GREY)
        published = [number.value for number in published_values(model, "instruct-shift")]
        middle_layer = float(np.mean(layers))
        charts.mark_published(bottom, [middle_layer] * len(published), published, "published mean")
        charts.use_layer_axis(bottom, "")
        charts.draw_reference_line(bottom, 0)
    top_row[0].set_ylabel("α (eucl)")
    bottom_row[0].set_ylabel("Instruct less base")
    charts.add_legend(figure)

    shifts = listing(f"{baseline_contrast(model).value:+.3f}" for model in tuned_models)
    return Chart(
        figure,
        f"Instruct models against their bases. From the left, the mean shift is {shifts}. After "
        "the paper's Figure 4.",
    )


@exhibit("H1", "H3", "H4", "negative-at-all-depths", "sign-test")
def exponent_by_layer(study: Study) -> Chart:
    """Redraw Figure 5: the exponent at every block, with the paper's models above the others."""
    models = models_with_evidence(study)
    paper_models = [model for model in models if model.spec.archived]
    other_models = [model for model in models if not model.spec.archived]
    groups = [group for group in (paper_models, other_models) if group]

    columns = len(DISTANCES)
    height = 1.4 + 2.1 * len(groups)
    figure, panels = charts.new_figure(len(groups), columns, height=height, sharex=True)
    for row, group in enumerate(groups):
        for column, measure in enumerate(DISTANCES):
            _draw_exponents(panels[row * columns + column], measure, group, models)
    for top_axes, measure in zip(panels[:columns], DISTANCES, strict=True):
        top_axes.set_title(measure)
    for leftmost_axes in panels[::columns]:
        leftmost_axes.set_ylabel("α")
    for lowest_axes in panels[-columns:]:
        lowest_axes.set_xlabel("Relative depth")
    charts.add_legend(figure)

    caption = "α at every block, for each measure. The dotted line is α = 0."
    unusual_models = listing(model.label for model in models if model.remarks())
    if unusual_models:
        caption += f" The axes are not fitted to {unusual_models}, which may leave them."
    return Chart(figure, f"{caption} After the paper's Figure 5.")


def _draw_exponents(
    axes: "Axes", measure: str, group: Sequence[Model], all_models: Sequence[Model]
) -> None:
    """Draw a group's exponents by relative depth. A model's colour is its place in `all_models`."""
    ordinary_curves = []
    for model in group:
        exponents = scaling(model, measure).exponent.value[1:]  # (blocks,)
        relative_depth = np.arange(1, model.blocks + 1) / model.blocks
        index = all_models.index(model)
        charts.draw_curve(
            axes, relative_depth, Estimate(exponents), index, model.label, markersize=2.2
        )
        if not model.remarks():
            ordinary_curves.append(exponents)

    # A model with a remark, such as a massive activation, would flatten the others' curves.
    if 0 < len(ordinary_curves) < len(group):
        ordinary_values = np.hstack(ordinary_curves)
        low, high = np.nanmin(ordinary_values), np.nanmax(ordinary_values)
        margin = (high - low) / 10
        axes.set_ylim(low - margin, high + margin)
    charts.draw_reference_line(axes, 0)


EXHIBITS = [
    mean_exponents,
    variability_by_magnitude,
    frequency,
    on_and_off_axis,
    instruct_and_base,
    exponent_by_layer,
    control_figures.specification_curve,
    control_figures.intervals,
    control_figures.partial_correlations,
    control_figures.logarithmic_geometry,
]
