"""The post's charts of the Matryoshka slices, redrawn from the first model of the run."""

from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import listing
from layerclaims.claims.exhibits import exhibit
from layerclaims.claims.study import Model, Study
from layerclaims.methods.embeddings.pairs import similarity
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.replications.drawing import available, printed
from layerclaims.replications.shivendu import analyses, slices
from layerclaims.replications.shivendu.slices import FULL, slice_names, slice_statistic
from layerclaims.stats import geometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SNLI, STSB = "contradiction", "stsb"


def _by_slice(
    axes: "Axes", model: Model, statistic: str, claim: str, quantity: str, full: bool = False
) -> None:
    names = [*slice_names(model), FULL] if full else slice_names(model)
    found = slice_statistic(model, SNLI, statistic)[range(len(names))]
    charts.dots(
        axes, [name if full else name.replace("-", "-\n") for name in names], found, 0, "measured"
    )
    said = {names.index(part): y for (_, part), y in printed(model, claim).items() if part in names}
    charts.published(axes, list(said), list(said.values()))
    axes.set(xlabel="Slice", ylabel=quantity)


@exhibit("slice-lowest", "slice-cosine", "slice-highest")
def slice_cosines(study: Study) -> Chart:
    model = available(study)[0]
    figure, (axes,) = charts.panels()
    _by_slice(axes, model, "cosine", "slice-cosine", "Mean cosine", full=True)
    centred = slice_statistic(model, SNLI, "cosine", centred=True)
    charts.dots(axes, [*slice_names(model), FULL], centred, 1, "after centring")
    charts.legend(figure)
    raw = slice_statistic(model, SNLI, "cosine").value
    return Chart(
        figure,
        f"The mean cosine of contradictions in each slice of {model.label}, with 95% intervals. "
        f"The slices span {np.ptp(raw):.3f}; with the mean vector removed they span "
        f"{np.ptp(centred.value):.3f}.",
    )


@exhibit("slice-energy", "slice-norm", "norms-rise")
def energy(study: Study) -> Chart:
    model = available(study)[0]
    figure, (left, right) = charts.panels(1, 2)
    _by_slice(left, model, "energy", "slice-energy", "Share of the squared norm")
    shares = slices.slice_masks(model).mean(axis=1)
    left.plot(shares, "_", color=charts.GREY, markersize=22, label="share of the width", zorder=0)
    _by_slice(right, model, "norm", "slice-norm", "Mean norm")
    charts.legend(figure)
    last = slice_statistic(model, SNLI, "energy").value[-2]
    return Chart(
        figure,
        f"Energy and norm by slice. The last slice has {shares[-1]:.0%} of the dimensions and "
        f"{last:.1%} of the energy.",
    )


@exhibit("slice-ranking", "small-slices-agreement", "small-slices-agree-least")
def rank_correlations(study: Study) -> Chart:
    model = available(study)[0]
    names, between = slice_names(model), analyses.agreement(model, SNLI)
    matrix = np.full((len(names) + 1, len(names) + 1), np.nan)
    matrix[np.triu_indices(len(names), k=1)] = between.value
    matrix[:-1, -1] = slice_statistic(model, SNLI, "ranking").value[:-1]
    said = {f"{part} with {FULL}": y for (_, part), y in printed(model, "slice-ranking").items()}
    said |= {part: y for (_, part), y in printed(model, "small-slices-agreement").items()}
    figure, (axes,) = charts.panels(height=3.2)
    shown, rows = matrix.T[1:, :-1], [*names[1:], FULL]
    axes.pcolormesh(
        shown, cmap="Blues", vmin=np.nanmin(shown) - 0.03, vmax=1.25, edgecolors="white"
    )
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        source = said.get(f"{names[column]} with {rows[row]}")
        text = f"{shown[row, column]:.3f}" + (f" ({source:.3f})" if source else "")
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center")
    axes.set_xticks(np.arange(len(names)) + 0.5, names)
    axes.set_yticks(np.arange(len(names)) + 0.5, rows)
    axes.invert_yaxis()
    least = str((between.labels or ())[np.argmin(between.value)])
    return Chart(
        figure,
        "Spearman's ρ between the slices' cosines, with the post's figures in brackets. The "
        f"lowest is {least}.",
    )


@exhibit("equalised", "equalising-lowers")
def equalisation(study: Study) -> Chart:
    model = available(study)[0]
    pairs = similarity.vectors(model, SNLI, order="hash")
    raw, even = (
        geometry.cosine(v[:, 0], v[:, 1])
        for v in (pairs, geometry.equalise(pairs, slices.slice_masks(model)))
    )
    figure, (axes,) = charts.panels(height=3.4)
    axes.plot(raw, even, ".", color=charts.COLOURS[0], alpha=0.5, markersize=4, label="a pair")
    axes.axline((0.5, 0.5), slope=1, color=charts.GREY, linestyle=":", label="no change")
    axes.plot(raw.mean(), even.mean(), "s", color=charts.COLOURS[1], markersize=6, label="mean")
    if said := printed(model, "equalised").get((None, "cosine")):
        charts.published(
            axes, [printed(model, "slice-cosine")[None, FULL]], [said], "published mean"
        )
    axes.set(xlabel="Cosine", ylabel="Cosine with each slice at unit norm")
    charts.legend(figure)
    _, shift, rho = analyses.equalised(model, SNLI).value
    return Chart(
        figure,
        f"Equalising the slices moves the contradictions' mean cosine by {shift:+.3f}. The two "
        f"rankings correlate at {rho:.3f}.",
    )


@exhibit("later-slices-wasteful", "anisotropy", "anisotropy-dimensions")
def anisotropy(study: Study) -> Chart:
    model = available(study)[0]
    figure, (left, right) = charts.panels(1, 2)
    _by_slice(left, model, "participation", "anisotropy", "Participation ratio")
    _by_slice(right, model, "dimensions", "anisotropy-dimensions", "Components for 90% of variance")
    charts.legend(figure)
    used = listing(f"{share:.0%}" for share in slice_statistic(model, SNLI, "budget").value)
    return Chart(
        figure,
        "The effective dimensions of each slice. As shares of its width, the participation "
        f"ratios are {used}.",
    )


@exhibit("dot-share")
def dot_product_shares(study: Study) -> Chart:
    model, spec = available(study)[0], study.registration.claims["dot-share"]
    shares = {p: analyses.dot_shares(model, **spec.settings_for(p)) for p in spec.part_names}
    figure = charts.compared(slice_names(model), shares, "Share of the mean cosine")
    said = list(printed(model, "dot-share").values())
    places = [len(slice_names(model)) - 1 + shift for shift in charts.side_by_side(len(said))]
    charts.published(figure.axes[0], places, said)
    figure.axes[0].set_xlabel("Slice")
    charts.legend(figure)
    last = (f"{each.value[-1]:.1%}" for each in shares.values())
    return Chart(
        figure,
        "Where the cosine comes from, for three kinds of pair. The last slice gives "
        f"{listing(last)}.",
    )


EXHIBITS = [slice_cosines, energy, rank_correlations, equalisation, anisotropy, dot_product_shares]
