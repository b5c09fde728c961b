"""The figures for the controls that the magnitude study adds to the paper's own analyses.

`figures` explains the terms V, α, carrier and primary layer.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.registration.levels import WITH_STATES
from layerclaims.claims.study import Model, Study
from layerclaims.methods.magnitudes import comparisons, controls
from layerclaims.methods.magnitudes.choices import DISTANCES, Estimator
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.cacioli import further_checks
from layerclaims.replications.cacioli.paper_methods import scaling
from layerclaims.replications.drawing import model_tick_labels, models_with_evidence
from layerclaims.stats.arrays import floats, quantile
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _mean_over_primary_layers(model: Model, by_layer: Estimate) -> float:
    return float(by_layer.value[model.layers("primary")].mean())


def _name_choices(specification: Mapping[str, Any]) -> list[str]:
    """Name the choices of analysis that one row of a specification curve makes."""
    choices = [specification["measure"], f"layers: {specification['layers']}"]
    if specification["estimator"] == Estimator.THEIL_SEN:
        choices.append("Theil-Sen")
    if specification["outliers"]:
        choices.append("outlier rule")
    if specification["without_carrier"]:
        choices.append(f"without carrier {specification['without_carrier']}")
    left_out = ", ".join(f"{magnitude:g}" for magnitude in specification["without_values"])
    if left_out:
        choices.append(f"without {left_out}")
    if specification["normalised"]:
        choices.append("V over the norm")
    return choices


def _draw_choices(axes: "Axes", choices_by_position: Sequence[list[str]]) -> None:
    """Give each choice a row, with a mark under every specification that makes that choice."""
    other_choices = set().union(*choices_by_position) - set(DISTANCES)
    row_names = [*DISTANCES, *sorted(other_choices)]
    for row, name in enumerate(row_names):
        positions = np.flatnonzero([name in choices for choices in choices_by_position])
        # A whole row is one line, which a NaN breaks after each mark. That keeps the SVG small.
        x = np.repeat(positions, 3)
        y = np.tile([row - 0.35, row + 0.35, np.nan], len(positions))
        axes.plot(x, y, color="black", linewidth=0.35, solid_capstyle="butt")
    axes.set_yticks(range(len(row_names)), row_names, size=8)
    axes.set(xlabel="Specification, in order of α", ylim=(len(row_names) - 0.5, -0.5), xmargin=0)


@exhibit("anti-scalar", "H3")
def specification_curve(study: Study) -> Chart:
    """Show the mean exponent under every combination of the choices that an analyst could make."""
    settings = study.registration.claims["H3-specifications"].settings_for("")
    models = models_with_evidence(study, WITH_STATES)
    tables = [controls.specification_curve(model, **settings) for model in models]
    specifications = tables[0]
    # Models can be pooled only if the same specifications are possible for all of them.
    tables = [table for table in tables if len(table) == len(specifications)]
    exponents = floats([table["value"] for table in tables]).T  # (specifications, models)
    order = np.argsort(quantile(exponents, 0.5))
    low, median, high = quantile(exponents[order], (0.25, 0.5, 0.75))

    figure, (top, bottom) = charts.new_figure(2, 1, height=5.6, sharex=True, height_ratios=[2, 3])
    top.fill_between(range(len(order)), low, high, color=charts.COLOURS[0], alpha=0.25, linewidth=0)
    top.plot(median, color=charts.COLOURS[0])
    charts.draw_reference_line(top, 0)
    top.set_ylabel("Mean α")
    _draw_choices(bottom, [_name_choices(dict(specifications.iloc[row])) for row in order])
    return Chart(
        figure,
        f"The specification curve: the median and quartiles of mean α over {len(tables)} models "
        f"with states, under {len(order):,} combinations of choices. The median is negative in "
        f"{np.mean(median < 0):.0%} of them and at most {np.nanmax(median):.2f}. A mark below "
        "shows that a choice is in force.",
    )


@exhibit("anti-scalar", "residual-includes-zero")
def intervals(study: Study) -> Chart:
    """Show how uncertain the exponent is at each primary layer, in the first three models."""
    models = models_with_evidence(study)[:3]
    figure, panels = charts.new_figure(1, len(models), height=2.9, sharey=True)
    includes_zero: list[bool] = []
    for axes, model in zip(panels, models, strict=True):
        layers = model.layers("primary")
        euclidean = scaling(model, "eucl").exponent[layers]
        residual = scaling(model, "residual").exponent[layers]
        charts.draw_curve(axes, layers, euclidean, 0, "eucl")
        charts.draw_curve(axes, layers, residual, 1, "residual")
        includes_zero.extend((residual.low <= 0) & (residual.high >= 0))
        charts.draw_reference_line(axes, 0)
        charts.use_layer_axis(axes, "")
        axes.set_title(model.label)
    panels[0].set_ylabel("α")
    charts.add_legend(figure)
    return Chart(
        figure,
        "α with its 95% interval, before and after each carrier's mean is removed. "
        f"Of these {len(includes_zero)} residual intervals, {sum(includes_zero)} include zero.",
    )


@exhibit("E5")
def partial_correlations(study: Study) -> Chart:
    """Show the correlation of frequency and variability, with each confound held fixed."""
    spec = study.registration.claims["E5-confounds"]
    models = models_with_evidence(study, WITH_STATES)
    # One confound is a number's count of tokens, which an author's archived states do not give.
    models = [model for model in models if "tokens" in model.arrays()] or models

    plain_rhos = []
    for model in models:
        rho_by_layer = comparisons.covariate_correlation(model)
        plain_rhos.append(_mean_over_primary_layers(model, rho_by_layer))
    correlations = {"plain": Estimate(plain_rhos)}
    for part in spec.part_names:
        settings = spec.settings_for(part)
        partial_rhos = []
        for model in models:
            partial_rhos.append(further_checks.partial_correlation(model, **settings).value)
        correlations[part] = Estimate(partial_rhos)
    figure = charts.dot_plot(
        model_tick_labels(models), correlations, "Mean ρ of count and V", reference=0
    )

    first_part = spec.part_names[0]
    first_values = correlations[first_part].value
    return Chart(
        figure,
        "The correlation of corpus count and V over the primary layers, plain and with a confound "
        f"held fixed. With {first_part} it runs from {min(first_values):+.2f} to "
        f"{max(first_values):+.2f}.",
    )


@exhibit("log-geometry")
def logarithmic_geometry(study: Study) -> Chart:
    """Show whether distances between numbers follow their logarithms, under each analysis."""
    models = models_with_evidence(study, WITH_STATES)
    spec = study.registration.claims["log-geometry-choices"]
    settings_by_label: dict[str, Mapping[str, Any]] = {"as registered": {}}
    for part in spec.part_names:
        settings_by_label[part] = spec.settings_for(part)

    gains_by_label = {}
    positive_counts = []
    for label, settings in settings_by_label.items():
        gains = []
        for model in models:
            gain_by_layer = comparisons.log_geometry(model, **settings)
            gains.append(_mean_over_primary_layers(model, gain_by_layer))
        gains_by_label[label] = Estimate(gains)
        positive_counts.append(f"{sum(gain > 0 for gain in gains)} ({label})")
    figure = charts.dot_plot(
        model_tick_labels(models), gains_by_label, "RSA with log n, less RSA with n", reference=0
    )
    return Chart(
        figure,
        "How much better the centroids' distances follow log n than n, as a mean over the primary "
        f"layers. Of {len(models)} models with states, it is above zero in "
        f"{listing(positive_counts)}.",
    )


@exhibit("falls-across-carriers")
def carriers(study: Study) -> Chart:
    """Show the exponent with intervals that treat the carrier sentences as a random sample."""
    figure, (axes,) = charts.new_figure(height=3.2)
    means = []
    for index, model in enumerate(models_with_evidence(study, WITH_STATES)):
        layers = model.layers("primary")
        exponents = further_checks.over_carriers(model, "primary")[layers]
        charts.draw_curve(axes, floats(layers) / model.blocks, exponents, index, model.label)
        means.append(f"{model.label} {further_checks.mean_over_carriers(model).value:+.3f}")
    charts.draw_reference_line(axes, 0)
    axes.set(xlabel="Relative depth", ylabel="α (eucl)")
    charts.add_legend(figure)
    return Chart(
        figure,
        "α at the primary layers, with 95% intervals that resample the carriers. "
        f"The means are: {', '.join(means)}.",
    )
