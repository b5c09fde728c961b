"""The figures behind the controls of the magnitude study."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.registration.levels import WITH_STATES
from layerclaims.claims.study import Study
from layerclaims.methods.magnitudes import analysis
from layerclaims.methods.magnitudes.choices import DISTANCES, Estimator
from layerclaims.methods.magnitudes.controls import specification_curve as curve_of
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.cacioli import analyses
from layerclaims.replications.cacioli.methods import scaling
from layerclaims.replications.drawing import available, ticks
from layerclaims.stats.arrays import floats, quantile
from layerclaims.stats.estimate import Estimate


def _traits(chosen: Mapping[str, Any]) -> list[str]:
    """The choices in one row of a specification curve, in words."""
    left_out = ", ".join(f"{n:g}" for n in chosen["without_values"])
    marked = {
        "Theil-Sen": chosen["estimator"] == Estimator.THEIL_SEN,
        "outlier rule": chosen["outliers"],
        f"without carrier {chosen['without_carrier']}": chosen["without_carrier"],
        f"without {left_out}": left_out,
        "V over the norm": chosen["normalised"],
    }
    return [chosen["measure"], f"layers: {chosen['layers']}", *filter(marked.get, marked)]


@exhibit("anti-scalar", "H3")
def specification_curve(study: Study) -> Chart:
    settings = study.registration.claims["H3-specifications"].settings_for("")
    curves = [curve_of(m, **settings) for m in available(study, WITH_STATES)]
    curves = [curve for curve in curves if len(curve) == len(curves[0])]
    alphas = floats([curve["value"] for curve in curves]).T
    order = np.argsort(quantile(alphas, 0.5))
    low, median, high = quantile(alphas[order], (0.25, 0.5, 0.75))
    traits = [_traits(dict(curves[0].iloc[index])) for index in order]
    names = [*DISTANCES, *sorted({name for each in traits for name in each} - set(DISTANCES))]
    figure, (top, bottom) = charts.panels(2, 1, height=5.6, sharex=True, height_ratios=[2, 3])
    top.fill_between(range(len(order)), low, high, color=charts.COLOURS[0], alpha=0.25, linewidth=0)
    top.plot(median, color=charts.COLOURS[0])
    charts.reference(top, 0)
    top.set_ylabel("Mean α")
    for row, name in enumerate(names):
        used = [index for index, each in enumerate(traits) if name in each]
        # One path for a whole row keeps the file small.
        x, y = np.repeat(used, 3), np.tile([row - 0.35, row + 0.35, np.nan], len(used))
        bottom.plot(x, y, color="black", linewidth=0.35, solid_capstyle="butt")
    bottom.set_yticks(range(len(names)), names, size=8)
    bottom.set(xlabel="Specification, in order of α", ylim=(len(names) - 0.5, -0.5), xmargin=0)
    return Chart(
        figure,
        f"The specification curve: the median and quartiles of mean α over {len(curves)} models "
        f"with states, under {len(order):,} combinations of choices. The median is negative in "
        f"{np.mean(median < 0):.0%} of them and at most {np.nanmax(median):.2f}. A mark below "
        "shows that a choice is in force.",
    )


@exhibit("anti-scalar", "residual-includes-zero")
def intervals(study: Study) -> Chart:
    models = available(study)[:3]
    figure, panels = charts.panels(1, len(models), height=2.9, sharey=True)
    spanning = []
    for axes, model in zip(panels, models, strict=True):
        layers = model.layers("primary")
        for index, measure in enumerate(DISTANCES[:2]):
            found = scaling(model, measure).exponent[layers]
            charts.curve(axes, layers, found, index, measure)
        spanning += list((found.low <= 0) & (found.high >= 0))
        charts.reference(axes, 0)
        charts.by_layer(axes, "α" if model is models[0] else "")
        axes.set_title(model.label)
    charts.legend(figure)
    return Chart(
        figure,
        "α with its 95% interval, before and after each carrier's mean is removed. "
        f"Of these {len(spanning)} residual intervals, {sum(spanning)} include zero.",
    )


@exhibit("E5")
def partial_correlations(study: Study) -> Chart:
    models, spec = available(study, WITH_STATES), study.registration.claims["E5-confounds"]
    models = [model for model in models if "tokens" in model.arrays()] or models
    plain = (analysis.covariate_correlation(m).value[m.layers("primary")] for m in models)
    series: dict[str, Any] = {"plain": [each.mean() for each in plain]}
    for part in spec.part_names:
        series[part] = [
            analyses.partial_correlation(m, **spec.settings_for(part)).value for m in models
        ]
    rhos = {label: Estimate(each) for label, each in series.items()}
    figure = charts.compared(ticks(models), rhos, "Mean ρ of count and V", line=0)
    label, partial = list(series.items())[1]
    return Chart(
        figure,
        "The correlation of corpus count and V over the primary layers, plain and with a confound "
        f"held fixed. With {label} it runs from {min(partial):+.2f} to {max(partial):+.2f}.",
    )


@exhibit("log-geometry")
def logarithmic_geometry(study: Study) -> Chart:
    models, spec = available(study, WITH_STATES), study.registration.claims["log-geometry-choices"]
    variants = {part: spec.settings_for(part) for part in spec.part_names}
    gains = {
        label: Estimate(
            [analysis.log_geometry(m, **chosen).value[m.layers("primary")].mean() for m in models]
        )
        for label, chosen in {"as registered": {}, **variants}.items()
    }
    figure = charts.compared(ticks(models), gains, "RSA with log n, less RSA with n", line=0)
    positive = (f"{sum(g > 0 for g in each.value)} ({label})" for label, each in gains.items())
    return Chart(
        figure,
        "How much better the centroids' distances follow log n than n, as a mean over the primary "
        f"layers. Of {len(models)} models with states, it is above zero in {listing(positive)}.",
    )


@exhibit("falls-across-carriers")
def carriers(study: Study) -> Chart:
    figure, (axes,) = charts.panels(height=3.2)
    means = []
    for index, model in enumerate(available(study, WITH_STATES)):
        layers = model.layers("primary")
        found = analyses.over_carriers(model, "primary")[layers]
        charts.curve(axes, floats(layers) / model.blocks, found, index, model.label)
        means.append(f"{model.label} {analyses.mean_over_carriers(model).value:+.3f}")
    charts.reference(axes, 0)
    axes.set(xlabel="Relative depth", ylabel="α (eucl)")
    charts.legend(figure)
    caption = "α at the primary layers, with 95% intervals that resample the carriers."
    return Chart(figure, f"{caption} The means are: {', '.join(means)}.")
