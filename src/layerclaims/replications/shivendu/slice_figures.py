"""The post's charts of the Matryoshka slices, redrawn from the first model of the run.

A *slice* is a run of consecutive dimensions of the last layer, such as 64 to 128. The function
`slice_statistic` gives one value for each slice, and a last one for the full vector.
"""

from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Model, Study
from layerclaims.methods.embeddings.pairs import similarity
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import models_with_evidence, published_by_part
from layerclaims.replications.shivendu import analyses, slices
from layerclaims.replications.shivendu.slices import FULL, slice_names, slice_statistic
from layerclaims.stats import geometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The names of the two sets of sentence pairs in the study's registration.
SNLI = "contradiction"
STSB = "stsb"


def narrow_slice_labels(model: Model) -> list[str]:
    """Break each slice's name over two lines, so that all fit under a narrow panel."""
    return [name.replace("-", "-\n") for name in slice_names(model)]


def _draw_slice_statistic(
    axes: "Axes",
    model: Model,
    statistic: str,
    *,
    claim: str,
    quantity: str,
    with_full_vector: bool = False,
) -> None:
    """Draw a statistic for each slice, and mark the values that the post gives for `claim`."""
    if with_full_vector:
        names = [*slice_names(model), FULL]
        tick_labels = names
    else:
        names = slice_names(model)
        tick_labels = narrow_slice_labels(model)
    measured = slice_statistic(model, SNLI, statistic)[range(len(names))]
    charts.draw_dots(axes, tick_labels, measured, label="measured")

    positions = []
    values = []
    for name, value in published_by_part(model, claim).items():
        if name in names:
            positions.append(names.index(name))
            values.append(value)
    charts.mark_published(axes, positions, values)
    axes.set(xlabel="Slice", ylabel=quantity)


@exhibit("slice-lowest", "slice-cosine", "slice-highest")
def slice_cosines(study: Study) -> Chart:
    """Show the mean cosine of contradictions in each slice, before and after centring."""
    model = models_with_evidence(study)[0]
    figure, (axes,) = charts.new_figure()
    _draw_slice_statistic(
        axes, model, "cosine", claim="slice-cosine", quantity="Mean cosine", with_full_vector=True
    )
    centred = slice_statistic(model, SNLI, "cosine", centred=True)
    charts.draw_dots(axes, [*slice_names(model), FULL], centred, 1, "after centring")
    charts.add_legend(figure)

    uncentred = slice_statistic(model, SNLI, "cosine")
    return Chart(
        figure,
        f"The mean cosine of contradictions in each slice of {model.label}, with 95% intervals. "
        f"The slices span {np.ptp(uncentred.value):.3f}; with the mean vector removed they span "
        f"{np.ptp(centred.value):.3f}.",
    )


@exhibit("slice-energy", "slice-norm", "norms-rise")
def energy(study: Study) -> Chart:
    """Show each slice's share of the squared norm, beside its share of the dimensions."""
    model = models_with_evidence(study)[0]
    figure, (left, right) = charts.new_figure(1, 2)
    _draw_slice_statistic(
        left, model, "energy", claim="slice-energy", quantity="Share of the squared norm"
    )
    width_shares = slices.slice_masks(model).mean(axis=1)
    left.plot(
        width_shares, "_", color=charts.GREY, markersize=22, label="share of the width", zorder=0
    )
    _draw_slice_statistic(right, model, "norm", claim="slice-norm", quantity="Mean norm")
    charts.add_legend(figure)

    energy_shares = slice_statistic(model, SNLI, "energy").value[:-1]  # without the full vector
    return Chart(
        figure,
        f"Energy and norm by slice. The last slice has {width_shares[-1]:.0%} of the dimensions "
        f"and {energy_shares[-1]:.1%} of the energy.",
    )


@exhibit("slice-ranking", "small-slices-agreement", "small-slices-agree-least")
def rank_correlations(study: Study) -> Chart:
    """Show how far each two slices agree on the ranking of the pairs, as a triangular table."""
    model = models_with_evidence(study)[0]
    column_names = slice_names(model)
    row_names = [*column_names[1:], FULL]
    slice_count = len(column_names)

    # Fill the upper triangle of a matrix whose last row and column are for the full vector.
    between_slices = analyses.agreement(model, SNLI)
    upper = np.full((slice_count + 1, slice_count + 1), np.nan)
    upper[np.triu_indices(slice_count, k=1)] = between_slices.value
    upper[:-1, -1] = slice_statistic(model, SNLI, "ranking").value[:-1]
    correlations = upper.T[1:, :-1]  # the lower triangle, without its empty row and column

    published = {}
    for name, value in published_by_part(model, "slice-ranking").items():
        published[f"{name} with {FULL}"] = value
    published.update(published_by_part(model, "small-slices-agreement"))

    figure, (axes,) = charts.new_figure(height=3.2)
    # The scale runs past 1, which keeps the darkest cell light enough for black text.
    lightest = np.nanmin(correlations) - 0.03
    axes.pcolormesh(correlations, cmap="Blues", vmin=lightest, vmax=1.25, edgecolors="white")
    for row in range(slice_count):
        for column in range(row + 1):
            text = f"{correlations[row, column]:.3f}"
            pair = f"{column_names[column]} with {row_names[row]}"
            if pair in published:
                text += f" ({published[pair]:.3f})"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center")
    centres = np.arange(slice_count) + 0.5
    axes.set_xticks(centres, column_names)
    axes.set_yticks(centres, row_names)
    axes.invert_yaxis()

    pair_names = between_slices.labels or ()
    lowest_pair = pair_names[np.argmin(between_slices.value)]
    return Chart(
        figure,
        "Spearman's ρ between the slices' cosines, with the post's figures in brackets. The "
        f"lowest is {lowest_pair}.",
    )


@exhibit("equalised", "equalising-lowers")
def equalisation(study: Study) -> Chart:
    """Show each pair's cosine before and after every slice is scaled to unit norm."""
    model = models_with_evidence(study)[0]
    pairs = similarity.vectors(model, SNLI, order="hash")  # (pairs, 2, dimensions)
    equalised_pairs = geometry.equalise(pairs, slices.slice_masks(model))
    before = geometry.cosine(pairs[:, 0], pairs[:, 1])
    after = geometry.cosine(equalised_pairs[:, 0], equalised_pairs[:, 1])

    figure, (axes,) = charts.new_figure(height=3.4)
    axes.plot(before, after, ".", color=charts.COLOURS[0], alpha=0.5, markersize=4, label="a pair")
    axes.axline((0.5, 0.5), slope=1, color=charts.GREY, linestyle=":", label="no change")
    axes.plot(before.mean(), after.mean(), "s", color=charts.COLOURS[1], markersize=6, label="mean")
    published_after = published_by_part(model, "equalised").get("cosine")
    if published_after:
        published_before = published_by_part(model, "slice-cosine")[FULL]
        charts.mark_published(axes, [published_before], [published_after], "published mean")
    axes.set(xlabel="Cosine", ylabel="Cosine with each slice at unit norm")
    charts.add_legend(figure)

    _, mean_shift, rank_correlation = analyses.equalised(model, SNLI).value
    return Chart(
        figure,
        f"Equalising the slices moves the contradictions' mean cosine by {mean_shift:+.3f}. The "
        f"two rankings correlate at {rank_correlation:.3f}.",
    )


@exhibit("later-slices-wasteful", "anisotropy", "anisotropy-dimensions")
def anisotropy(study: Study) -> Chart:
    """Show how many dimensions each slice effectively uses, by two measures."""
    model = models_with_evidence(study)[0]
    figure, (left, right) = charts.new_figure(1, 2)
    _draw_slice_statistic(
        left, model, "participation", claim="anisotropy", quantity="Participation ratio"
    )
    _draw_slice_statistic(
        right,
        model,
        "dimensions",
        claim="anisotropy-dimensions",
        quantity="Components for 90% of variance",
    )
    charts.add_legend(figure)

    shares_of_width = slice_statistic(model, SNLI, "budget").value
    percentages = listing(f"{share:.0%}" for share in shares_of_width)
    return Chart(
        figure,
        "The effective dimensions of each slice. As shares of its width, the participation "
        f"ratios are {percentages}.",
    )


@exhibit("dot-share")
def dot_product_shares(study: Study) -> Chart:
    """Show how much each slice contributes to the cosine, for each kind of pair."""
    model = models_with_evidence(study)[0]
    spec = study.registration.claims["dot-share"]
    shares_by_part = {}
    for part in spec.part_names:
        shares_by_part[part] = analyses.dot_shares(model, **spec.settings_for(part))
    figure = charts.dot_plot(slice_names(model), shares_by_part, "Share of the mean cosine")

    # The post gives only the last slice's share, once for each kind of pair.
    (axes,) = figure.axes
    published = list(published_by_part(model, "dot-share").values())
    last_slice = len(slice_names(model)) - 1
    positions = [last_slice + offset for offset in charts.side_by_side_offsets(len(published))]
    charts.mark_published(axes, positions, published)
    axes.set_xlabel("Slice")
    charts.add_legend(figure)

    percentages = listing(f"{shares.value[-1]:.1%}" for shares in shares_by_part.values())
    return Chart(
        figure,
        "Where the cosine comes from, for three kinds of pair. The last slice gives "
        f"{percentages}.",
    )


EXHIBITS = [slice_cosines, energy, rank_correlations, equalisation, anisotropy, dot_product_shares]
