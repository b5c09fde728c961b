"""Draw the measures of some replies, with a panel for each measure."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import printable
from layerclaims.plotting import charts
from layerclaims.plotting.figures import displayable
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 3
_TITLE_WIDTH = 26  # characters


def _panels(titles: Sequence[str], row_height: float) -> tuple["Figure", list["Axes"]]:
    """Make a grid with one titled panel for each title."""
    rows = math.ceil(len(titles) / _COLUMNS)
    figure, all_axes = charts.new_figure(rows, _COLUMNS, height=rows * row_height)
    for axes, title in zip(all_axes, titles, strict=False):
        axes.set_title(textwrap.fill(title, _TITLE_WIDTH), fontsize="medium", parse_math=False)
    for spare_axes in all_axes[len(titles) :]:
        spare_axes.remove()
    return figure, list(all_axes[: len(titles)])


def by_condition(names: Sequence[str], measures: Mapping[str, Estimate]) -> "Figure":
    """Draw a point with its interval for each condition. Each measure has the shape (names,)."""
    positions = np.arange(len(names))
    labels = [textwrap.shorten(printable(name), _TITLE_WIDTH) for name in names]
    with charts.style():
        figure, all_axes = _panels(list(measures), 1.3 + 0.2 * len(names))
        for number, (axes, estimate) in enumerate(zip(all_axes, measures.values(), strict=True)):
            axes.plot(estimate.value, positions, "o", color=charts.COLOURS[0])
            axes.hlines(positions, estimate.low, estimate.high, color=charts.COLOURS[0])
            axes.axvline(0, color=charts.GREY, linestyle=":", linewidth=1, zorder=0)
            axes.set_yticks(positions, labels, parse_math=False)
            axes.tick_params(labelleft=number % _COLUMNS == 0)
            axes.set_ylim(len(names) - 0.5, -0.5)
    return displayable(figure)


def by_scale(scales: Array, measures: Mapping[str, Estimate], null: Array | None) -> "Figure":
    """Draw each measure against the scale, and the effect among those of random directions.

    Each measure has an entry for each scale, and then one for the instruction if there was one. The
    first measure is the effect. `null` has the effect of each random direction.
    """
    scales_with_zero = np.append(scales, 0)
    order = np.argsort(scales_with_zero)
    titles = list(measures)
    if null is not None:
        titles.append(f"Effect at the scale {scales.max():g}, among random directions")
    with charts.style():
        figure, all_axes = _panels(titles, 2.7)
        for axes, estimate in zip(all_axes, measures.values(), strict=False):
            # Every measure compares with the unedited run, so it is exactly 0 at the scale 0.
            parts = (estimate.value, estimate.low, estimate.high)
            value, low, high = (np.append(part[: len(scales)], 0)[order] for part in parts)
            curve = Estimate(value, low, high)
            charts.draw_curve(axes, scales_with_zero[order], curve, label="the vector")
            if len(estimate.value) > len(scales):
                charts.draw_reference_line(axes, float(estimate.value[-1]), "asking")
            axes.set_xlabel("Scale")
        if null is not None:
            effects = next(iter(measures.values())).value
            all_axes[-1].hist(null, "sturges", color=charts.GREY, label="random directions")
            all_axes[-1].axvline(effects[scales.argmax()], color=charts.COLOURS[0])
            all_axes[-1].set(xlabel="Change in the score", ylabel="Count")
        charts.add_legend(figure)
    return displayable(figure)
