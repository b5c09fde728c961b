"""The figures for the controls that the geometry study adds to the post's own analyses."""

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Study
from layerclaims.methods.embeddings.pairs import similarity, widths
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import model_tick_labels, models_with_evidence
from layerclaims.replications.shivendu import analyses, dimensions, slices
from layerclaims.replications.shivendu.slice_figures import SNLI, STSB, narrow_slice_labels
from layerclaims.stats.arrays import quantile
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS

# What a figure calls each way to pool a sentence's tokens, and each way to scale the layers.
_POOLING_NAMES = {
    "mean": "mean",
    "centred": "mean, centred",
    "mean-special": "mean with special tokens",
    "cls": "CLS",
    "last": "last token",
}
SCALING_NAMES = {"raw": "raw layers", "unit": "unit-norm layers", "z-score": "z-scored layers"}


@exhibit("attractor-peak", "bins-converge", "best-layer")
def centring_and_pooling(study: Study) -> Chart:
    """Repeat the post's three curves under each pooling, and show how certain the peak is."""
    model = models_with_evidence(study)[0]
    figure, (*curve_panels, peak_panel) = charts.new_figure(2, 2, height=5.4)
    measures = [
        ("Mean cosine of contradictions", similarity.mean_cosine, SNLI),
        ("Gap between the outer bins", similarity.bin_gap, STSB),
        ("Pearson's r with human scores", similarity.score_correlation, STSB),
    ]
    for axes, (title, measure, pair_set) in zip(curve_panels, measures, strict=True):
        for index, (pooling, label) in enumerate(_POOLING_NAMES.items()):
            without_band = Estimate(measure(model, pair_set, pooling).value)
            charts.draw_curve(axes, model.layers(), without_band, index, label, markersize=2.5)
        charts.use_layer_axis(axes, "")
        axes.set_title(title)

    resampled_cosines = similarity.mean_cosine(model, SNLI).draws
    layer_count, resample_count = resampled_cosines.shape
    peak_counts = np.bincount(resampled_cosines.argmax(axis=0), minlength=layer_count)
    peak_shares = peak_counts / resample_count
    peak_panel.bar(model.layers(), peak_shares, color=charts.COLOURS[0])
    charts.use_layer_axis(peak_panel, "Share of resamples")
    peak_panel.set_title("Where the mean cosine peaks")
    charts.add_legend(figure, columns=5)

    centred = similarity.mean_cosine(model, SNLI, "centred").value
    middle = model.blocks // 2
    return Chart(
        figure,
        f"{model.label} under each pooling, and with each layer centred on its mean vector. "
        f"Centred, contradictions have a cosine of {centred[0]:.3f} at layer 0, "
        f"{centred[middle]:.3f} at layer {middle} and {centred[-1]:.3f} at the last. Uncentred, "
        f"the peak is at layer {peak_shares.argmax()} in {peak_shares.max():.0%} of resamples.",
    )


@exhibit("nothing-preserved")
def what_layer_zero_carries(study: Study) -> Chart:
    """Compare the first layer with the last, one dimension at a time and all together."""
    model = models_with_evidence(study)[0]
    spec = study.registration.claims["preservation-multivariate"]
    squared_correlations = dimensions.dimension_correlations(model, STSB)[:, 0] ** 2
    mean_r_squared = np.nanmean(squared_correlations)
    cka = analyses.first_last_cka(model, STSB)
    regression_settings = spec.settings_for("held-out regression")
    regression = analyses.first_last_regression(model, STSB, **regression_settings)
    shared_variance = {
        "One dimension:\nmean r²": mean_r_squared,
        "One dimension:\nlargest r²": np.nanmax(squared_correlations),
        "All dimensions:\nlinear CKA": cka.value,
        "All dimensions:\nheld-out R²": regression.value,
    }

    figure, (axes,) = charts.new_figure(height=2.4)
    heights = list(shared_variance.values())
    bars = axes.bar(list(shared_variance), heights, width=0.5, color=charts.COLOURS[0])
    axes.bar_label(bars, fmt="%.3f", padding=2)
    axes.set(ylabel="Shared variance", ylim=(0, 1))
    return Chart(
        figure,
        f"What the first layer of {model.label} shares with the last. Taken one at a time, "
        f"dimensions share {mean_r_squared:.1%} on average; a linear map predicts "
        f"{regression.value:.0%} for unseen sentences.",
    )


@exhibit("slice-lowest", "later-slices-wasteful", "other-statistics-against-random")
def random_dimensions(study: Study) -> Chart:
    """Compare each slice with random sets of as many dimensions."""
    model = models_with_evidence(study)[0]
    settings = study.registration.claims["slices-against-random"].settings_for("")
    partition_count = settings["partitions"]
    titles = {
        "cosine": "Mean cosine",
        "energy": "Share of energy",
        "participation": "Participation ratio",
    }
    figure, panels = charts.new_figure(1, 3)
    tick_labels = narrow_slice_labels(model)
    is_in_random_range: list[bool] = []
    for axes, (statistic, title) in zip(panels, titles.items(), strict=True):
        observed, null = slices.random_dimensions(model, SNLI, statistic, partition_count)
        low, high = quantile(null, TAILS)
        axes.bar(
            range(len(tick_labels)),
            high - low,
            width=0.5,
            bottom=low,
            color="#cccccc",
            label="middle 95% of random sets",
        )
        axes.use_sticky_edges = False  # Leave a margin below the bars, which do not start at 0.
        charts.draw_dots(axes, tick_labels, Estimate(observed), label="the slice")
        axes.set(title=title, xlabel="Slice")
        is_in_random_range.extend((low <= observed) & (observed <= high))
    charts.add_legend(figure)
    return Chart(
        figure,
        f"Each slice of {model.label} against {partition_count} random sets of dimensions of its "
        f"width. Of these {len(is_in_random_range)} values, {sum(is_in_random_range)} lie within "
        "the random range.",
    )


@exhibit("truncation-discriminates")
def truncation(study: Study) -> Chart:
    """Show what cutting the vectors short does to the cosine, and to two measures of quality."""
    model = models_with_evidence(study)[0]
    cosine = similarity.mean_cosine(model, SNLI, "widths")
    auc = analyses.separation(model, "entailment", SNLI)
    estimates_by_title = {
        "Mean cosine of contradictions": cosine,
        "AUC, entailment over contradiction": auc,
        "Pearson's r on STS-B": similarity.score_correlation(model, STSB, "widths"),
    }
    figure, panels = charts.new_figure(1, 3, height=2.6)
    width_labels = [str(width) for width in widths.widths(model)]
    for axes, (title, estimate) in zip(panels, estimates_by_title.items(), strict=True):
        charts.draw_dots(axes, width_labels, estimate)
        axes.set_title(title, size=8)
        axes.set_xlabel("Width")
    return Chart(
        figure,
        f"{model.label} cut to its first dimensions. From {width_labels[0]} dimensions to "
        f"{width_labels[-1]}, the cosine of contradictions goes from {cosine.value[0]:.3f} to "
        f"{cosine.value[-1]:.3f}, and the AUC from {auc.value[0]:.3f} to {auc.value[-1]:.3f}. Bars "
        "are 95% intervals for one width; differences between widths are paired, and tighter.",
    )


@exhibit("any-last-layer-dominates")
def last_layer_in_every_model(study: Study) -> Chart:
    """Show, for every model, the share of dimensions that the last layer changes most."""
    models = models_with_evidence(study)
    shares_by_scaling = {}
    ranges = []
    for scaling, label in SCALING_NAMES.items():
        shares = []
        for model in models:
            peak_layers = dimensions.peak_layers(model, STSB, scaling)
            shares.append(np.mean(peak_layers == model.blocks))
        shares_by_scaling[label] = Estimate(shares)
        lowest, highest = f"{min(shares):.0%}", f"{max(shares):.0%}"
        if lowest == highest:
            ranges.append(f"{lowest} with {label}")
        else:
            ranges.append(f"{lowest} to {highest} with {label}")

    figure = charts.dot_plot(
        model_tick_labels(models), shares_by_scaling, "Share of dimensions", reference=0.5
    )
    figure.axes[0].set_ylim(-0.05, 1.05)
    caption = f"The share of dimensions with their largest update last: {listing(ranges)}."
    return Chart(figure, caption)


@exhibit("any-slice-lowest")
def slices_in_every_model(study: Study) -> Chart:
    """Show each slice's mean cosine in every model, before and after centring."""
    models = models_with_evidence(study)
    figure, panels = charts.new_figure(1, 2, height=3.0)
    second_lowest_counts = []  # for each panel, in how many models the second slice is lowest
    for axes, is_centred in zip(panels, (False, True), strict=True):
        lowest_slices = []
        for index, model in enumerate(models):
            cosines = slices.slice_statistic(model, SNLI, "cosine", is_centred).value
            slice_cosines, full_cosine = cosines[:-1], cosines[-1]
            slice_numbers = np.arange(1, len(slice_cosines) + 1)
            excess = Estimate(slice_cosines - full_cosine)
            charts.draw_curve(axes, slice_numbers, excess, index, model.label)
            lowest_slices.append(slice_numbers[slice_cosines.argmin()])
        second_lowest_counts.append(lowest_slices.count(2))
        charts.draw_reference_line(axes, 0)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="Slice, in order", title="Centred" if is_centred else "As in the post")
    panels[0].set_ylabel("Cosine, less the full vector's")
    charts.add_legend(figure, columns=3)

    uncentred_count, centred_count = second_lowest_counts
    return Chart(
        figure,
        "The mean cosine of SNLI contradictions in each slice of the last layer. The second slice "
        f"is lowest in {uncentred_count} of {len(models)} drawn, and in {centred_count} after "
        "centring.",
    )


EXHIBITS = [
    centring_and_pooling,
    what_layer_zero_carries,
    random_dimensions,
    truncation,
    last_layer_in_every_model,
    slices_in_every_model,
]
