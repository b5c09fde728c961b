"""The paper's Table 1 and five figures, redrawn from the evidence at hand."""

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.registration.levels import WITH_STATES
from layerclaims.claims.study import Model, Study
from layerclaims.errors import MissingEvidence
from layerclaims.methods.magnitudes import analysis
from layerclaims.methods.magnitudes.choices import DISTANCES, Choices
from layerclaims.methods.magnitudes.exponents import dispersion, mean_exponent, points
from layerclaims.methods.magnitudes.vectors import covariate, registered, values
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart, Table
from layerclaims.replications.cacioli import control_figures
from layerclaims.replications.cacioli.axes import axis_exponents
from layerclaims.replications.cacioli.methods import axis_contrast, baseline_contrast, scaling
from layerclaims.replications.drawing import available, printed
from layerclaims.stats import correlation
from layerclaims.stats.estimate import Estimate


def _example(study: Study) -> tuple[Model, int, str]:
    """The first model with states, its first primary layer, and the words for them."""
    model = available(study, WITH_STATES)[0]
    layer = model.layers("primary")[0]
    words = f"at layer {layer} of {model.label}"
    if any(each.level not in WITH_STATES for each in study.selected if each.spec.archived):
        words += ", which stands in for the paper's models as their states are not here"
    return model, layer, words


@exhibit("table-1", "H1", "H2", "H3", "anti-scalar")
def mean_exponents(study: Study) -> Table:
    rows = []
    for model in available(study):
        said, row = printed(model, "table-1"), [model.label, str(model.level)]
        for measure in DISTANCES:
            beside = f" ({said[None, measure]:.3f})" if (None, measure) in said else ""
            row.append(f"{mean_exponent(model, measure=measure).value:.4f}{beside}")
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
    (model, layer, where), n = _example(study), values(study)
    figure, panels = charts.panels(1, 2, height=3.2)
    for axes, measure in zip(panels, DISTANCES, strict=False):
        spread = points(model, Choices(measure))[layer]
        alpha = scaling(model, measure).exponent[layer]
        usable = spread > 0
        start = np.exp(np.mean(np.log(spread[usable]) - alpha.value * np.log(n[usable])))
        axes.plot(n, spread, "o", color=charts.COLOURS[0], label="V")
        axes.plot(n, start * n**alpha.value, color=charts.COLOURS[1], label="least-squares fit")
        axes.plot(n, start * n, ":", color=charts.GREY, label="α = 1")
        axes.set_ylim(np.nanmin(spread[usable]) / 1.25, np.nanmax(spread) * 2)
        title = f"{measure}: α = {alpha.value:.3f} [{alpha.low:.3f}, {alpha.high:.3f}]"
        axes.set(xlabel="Magnitude n", ylabel="V", title=title)
        for which in "xy":
            charts.logarithmic(axes, which)
    charts.legend(figure)
    return Chart(figure, f"Variability against magnitude {where}. After the paper's Figure 1.")


@exhibit("E5")
def frequency(study: Study) -> Chart:
    (model, layer, where), counts = _example(study), covariate(study, "frequency")
    spread, rho = dispersion(model)[layer], analysis.covariate_correlation(model)[layer]
    figure, (left, right) = charts.panels(1, 2, height=3.4)
    left.plot(counts, spread, "o", color=charts.COLOURS[0])
    for word, x, y in zip(registered(study).stimuli.written, counts, spread, strict=True):
        if word.strip("0") == "1":
            left.annotate(
                word, (x, y), xytext=(0, 4), textcoords="offset points", ha="center", size=8
            )
    left.set(xlabel="Corpus count", ylabel="V (eucl)", title=f"Spearman's ρ = {rho.value:.3f}")
    left.margins(0.1)
    charts.logarithmic(left, "x")
    models = available(study)
    for row, each in enumerate(models):
        rhos = analysis.covariate_correlation(each).value[each.layers("primary")]
        right.plot(rhos, np.full(len(rhos), row), "|", color=charts.COLOURS[0], markersize=8)
        said = list(printed(each, "frequency-correlation").values())
        charts.published(right, said, [row] * len(said))
    right.set_yticks(range(len(models)), [each.label for each in models])
    right.set(xlabel="Spearman's ρ", title="Each primary layer", ylim=(len(models) - 0.5, -0.5))
    confound = correlation.spearman(counts, values(study)).value
    return Chart(
        figure,
        f"Left: corpus frequency against variability {where}. Right: that correlation in every "
        f"model; a diamond is the paper's figure. Count and magnitude themselves correlate at "
        f"{confound:.2f}. After the paper's Figure 2.",
    )


@exhibit("E4")
def on_and_off_axis(study: Study) -> Chart:
    models = available(study)
    columns = min(len(models), 4)
    rows = -(-len(models) // columns)
    figure, panels = charts.panels(rows, columns, height=0.9 + 1.55 * rows)
    for axes, model in zip(panels, models, strict=False):
        layers = model.layers("primary")
        for index, (side, alphas) in enumerate(
            zip(("on", "off"), axis_exponents(model), strict=True)
        ):
            charts.curve(axes, layers, Estimate(alphas[layers]), index, f"{side} the axis")
            if said := printed(model, "axis-exponents").get((None, f"{side}, Figure 3")):
                charts.published(axes, [np.mean(layers)], [said], "published mean")
        charts.reference(axes, 0)
        axes.set_title(model.label, size=8)
        axes.locator_params(axis="x", integer=True, nbins=4)
    for axes in panels[len(models) :]:
        axes.remove()
    for axes in panels[::columns]:
        axes.set_ylabel("α")
    for axes in panels[len(models) - columns : len(models)]:
        axes.set_xlabel("Layer")
    charts.legend(figure)
    steeper = sum(axis_contrast(model).value < 0 for model in models)
    return Chart(
        figure,
        "The exponent of the variance on and off the magnitude axis; each panel has its own scale. "
        f"On the axis its mean is the lower in {steeper} of {len(models)} models. After the "
        "paper's Figure 3.",
    )


@exhibit("E6")
def instruct_and_base(study: Study) -> Chart:
    tuned = [m for m in available(study) if m.spec.baseline and m.baseline.level]
    if not tuned:
        raise MissingEvidence("No model of this run has a baseline with evidence.")
    figure, panels = charts.panels(2, len(tuned), height=4.0, sharex="col", sharey="row")
    for top, bottom, model in zip(panels, panels[len(tuned) :], tuned, strict=False):
        layers = model.layers("primary")
        ours, base = (scaling(each).exponent[layers] for each in (model, model.baseline))
        charts.curve(top, layers, Estimate(ours.value), 0, "instruct")
        charts.curve(top, layers, Estimate(base.value), 1, "base")
        bottom.bar(layers, ours.value - base.value, color=charts.GREY)
        said = list(printed(model, "instruct-shift").values())
        charts.published(bottom, [np.mean(layers)] * len(said), said, "published mean")
        top.set_title(model.label, size=8)
        charts.by_layer(bottom, "")
        for axes in (top, bottom):
            charts.reference(axes, 0)
    panels[0].set_ylabel("α (eucl)")
    panels[len(tuned)].set_ylabel("Instruct less base")
    charts.legend(figure)
    shifts = listing(f"{baseline_contrast(model).value:+.3f}" for model in tuned)
    caption = f"Instruct models against their bases. From the left, the mean shift is {shifts}."
    return Chart(figure, f"{caption} After the paper's Figure 4.")


@exhibit("H1", "H3", "H4", "negative-at-all-depths", "sign-test")
def exponent_by_layer(study: Study) -> Chart:
    models = available(study)
    archived = [model for model in models if model.spec.archived]
    ours = [model for model in models if not model.spec.archived]
    groups = [group for group in (archived, ours) if group]
    figure, panels = charts.panels(len(groups), 3, height=1.4 + 2.1 * len(groups), sharex=True)
    for row, group in enumerate(groups):
        for axes, measure in zip(panels[3 * row :], DISTANCES, strict=False):
            plain = [scaling(m, measure).exponent.value[1:] for m in group if not m.remarks()]
            for model in group:
                depth = np.arange(1, model.blocks + 1) / model.blocks
                alphas = Estimate(scaling(model, measure).exponent.value[1:])
                charts.curve(axes, depth, alphas, models.index(model), model.label, markersize=2.2)
            if plain and len(plain) < len(group):
                low, high = np.nanmin(np.hstack(plain)), np.nanmax(np.hstack(plain))
                axes.set_ylim(low - (high - low) / 10, high + (high - low) / 10)
            charts.reference(axes, 0)
            axes.set(
                title=measure if row == 0 else "",
                xlabel="Relative depth" if group is groups[-1] else "",
            )
        panels[3 * row].set_ylabel("α")
    charts.legend(figure)
    unusual = listing(model.label for model in models if model.remarks())
    cut = unusual and f" The axes are not fitted to {unusual}, which may leave them."
    return Chart(
        figure,
        f"α at every block, for each measure. The dotted line is α = 0.{cut} After the paper's "
        "Figure 5.",
    )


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
