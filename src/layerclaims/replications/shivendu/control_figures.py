"""The figures behind the controls of the geometry study."""

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Study
from layerclaims.methods.embeddings.pairs import similarity, widths
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import available, ticks
from layerclaims.replications.shivendu import analyses, dimensions, slices
from layerclaims.replications.shivendu.slice_figures import SNLI, STSB
from layerclaims.stats.arrays import quantile
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS

_VIEWS = {
    "mean": "mean",
    "centred": "mean, centred",
    "mean-special": "mean with special tokens",
    "cls": "CLS",
    "last": "last token",
}
SCALING_NAMES = {"raw": "raw layers", "unit": "unit-norm layers", "z-score": "z-scored layers"}


@exhibit("attractor-peak", "bins-converge", "best-layer")
def centring_and_pooling(study: Study) -> Chart:
    model = available(study)[0]
    figure, panels = charts.panels(2, 2, height=5.4)
    measures = [
        ("Mean cosine of contradictions", similarity.mean_cosine, SNLI),
        ("Gap between the outer bins", similarity.bin_gap, STSB),
        ("Pearson's r with human scores", similarity.score_correlation, STSB),
    ]
    for axes, (title, measure, name) in zip(panels, measures, strict=False):
        for index, (view, label) in enumerate(_VIEWS.items()):
            found = Estimate(measure(model, name, view).value)
            charts.curve(axes, model.layers(), found, index, label, markersize=2.5)
        charts.by_layer(axes, "")
        axes.set_title(title)
    draws = similarity.mean_cosine(model, SNLI).draws
    shares = np.bincount(draws.argmax(axis=0), minlength=len(draws)) / draws.shape[1]
    panels[3].bar(model.layers(), shares, color=charts.COLOURS[0])
    charts.by_layer(panels[3], "Share of resamples")
    panels[3].set_title("Where the mean cosine peaks")
    charts.legend(figure, 5)
    centred, middle = similarity.mean_cosine(model, SNLI, "centred").value, model.blocks // 2
    return Chart(
        figure,
        f"{model.label} under each pooling, and with each layer centred on its mean vector. "
        f"Centred, contradictions have a cosine of {centred[0]:.3f} at layer 0, "
        f"{centred[middle]:.3f} at layer {middle} and {centred[-1]:.3f} at the last. Uncentred, "
        f"the peak is at layer {shares.argmax()} in {shares.max():.0%} of resamples.",
    )


@exhibit("nothing-preserved")
def what_layer_zero_carries(study: Study) -> Chart:
    model, spec = available(study)[0], study.registration.claims["preservation-multivariate"]
    r = dimensions.dimension_correlations(model, STSB)[:, 0]
    cka = analyses.first_last_cka(model, STSB)
    ridge = analyses.first_last_regression(model, STSB, **spec.settings_for("held-out regression"))
    names = [
        "One dimension:\nmean r²",
        "One dimension:\nlargest r²",
        "All dimensions:\nlinear CKA",
        "All dimensions:\nheld-out R²",
    ]
    figure, (axes,) = charts.panels(height=2.4)
    found = [np.nanmean(r**2), np.nanmax(r**2), cka.value, ridge.value]
    axes.bar_label(
        axes.bar(names, found, width=0.5, color=charts.COLOURS[0]), fmt="%.3f", padding=2
    )
    axes.set(ylabel="Shared variance", ylim=(0, 1))
    return Chart(
        figure,
        f"What the first layer of {model.label} shares with the last. Taken one at a time, "
        f"dimensions share {found[0]:.1%} on average; a linear map predicts {ridge.value:.0%} for "
        "unseen sentences.",
    )


@exhibit("slice-lowest", "later-slices-wasteful", "other-statistics-against-random")
def random_dimensions(study: Study) -> Chart:
    model = available(study)[0]
    partitions = study.registration.claims["slices-against-random"].settings_for("")["partitions"]
    titles = {
        "cosine": "Mean cosine",
        "energy": "Share of energy",
        "participation": "Participation ratio",
    }
    figure, panels = charts.panels(1, 3)
    names, inside = [name.replace("-", "-\n") for name in slices.slice_names(model)], []
    for axes, (statistic, title) in zip(panels, titles.items(), strict=True):
        observed, null = slices.random_dimensions(model, SNLI, statistic, partitions)
        low, high = quantile(null, TAILS)
        label = "middle 95% of random sets"
        axes.bar(range(len(names)), high - low, 0.5, low, color="#cccccc", label=label)
        axes.use_sticky_edges = False
        charts.dots(axes, names, Estimate(observed), 0, "the slice")
        axes.set(title=title, xlabel="Slice")
        inside += list((low <= observed) & (observed <= high))
    charts.legend(figure)
    return Chart(
        figure,
        f"Each slice of {model.label} against {partitions} random sets of dimensions of its width. "
        f"Of these {len(inside)} values, {sum(inside)} lie within the random range.",
    )


@exhibit("truncation-discriminates")
def truncation(study: Study) -> Chart:
    model = available(study)[0]
    series = {
        "Mean cosine of contradictions": similarity.mean_cosine(model, SNLI, "widths"),
        "AUC, entailment over contradiction": analyses.separation(model, "entailment", SNLI),
        "Pearson's r on STS-B": similarity.score_correlation(model, STSB, "widths"),
    }
    figure, panels = charts.panels(1, 3, height=2.6)
    names = [str(width) for width in widths.widths(model)]
    for axes, (title, found) in zip(panels, series.items(), strict=True):
        charts.dots(axes, names, found)
        axes.set_title(title, size=8)
        axes.set_xlabel("Width")
    cosine, auc, _ = (found.value for found in series.values())
    return Chart(
        figure,
        f"{model.label} cut to its first dimensions. From {names[0]} dimensions to {names[-1]}, "
        f"the cosine of contradictions goes from {cosine[0]:.3f} to {cosine[-1]:.3f}, and the AUC "
        f"from {auc[0]:.3f} to {auc[-1]:.3f}. Bars are 95% intervals for one width; differences "
        "between widths are paired, and tighter.",
    )


@exhibit("any-last-layer-dominates")
def last_layer_in_every_model(study: Study) -> Chart:
    models = available(study)
    shares, ranges = {}, []
    for scaling, label in SCALING_NAMES.items():
        last = [np.mean(dimensions.peak_layers(m, STSB, scaling) == m.blocks) for m in models]
        shares[label] = Estimate(last)
        ends = dict.fromkeys(f"{end(last):.0%}" for end in (min, max))
        ranges.append(f"{' to '.join(ends)} with {label}")
    figure = charts.compared(ticks(models), shares, "Share of dimensions", line=0.5)
    figure.axes[0].set_ylim(-0.05, 1.05)
    caption = f"The share of dimensions with their largest update last: {listing(ranges)}."
    return Chart(figure, caption)


@exhibit("any-slice-lowest")
def slices_in_every_model(study: Study) -> Chart:
    models = available(study)
    figure, panels = charts.panels(1, 2, height=3.0)
    second = []
    for axes, centred in zip(panels, (False, True), strict=True):
        found = [slices.slice_statistic(m, SNLI, "cosine", centred).value for m in models]
        for index, (model, cosines) in enumerate(zip(models, found, strict=True)):
            excess = Estimate(cosines[:-1] - cosines[-1])
            charts.curve(axes, np.arange(1, len(cosines)), excess, index, model.label)
        charts.reference(axes, 0)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="Slice, in order", title="Centred" if centred else "As in the post")
        second.append(sum(cosines[:-1].argmin() == 1 for cosines in found))
    panels[0].set_ylabel("Cosine, less the full vector's")
    charts.legend(figure, 3)
    return Chart(
        figure,
        "The mean cosine of SNLI contradictions in each slice of the last layer. The second slice "
        f"is lowest in {second[0]} of {len(models)} drawn, and in {second[1]} after centring.",
    )


EXHIBITS = [
    centring_and_pooling,
    what_layer_zero_carries,
    random_dimensions,
    truncation,
    last_layer_in_every_model,
    slices_in_every_model,
]
