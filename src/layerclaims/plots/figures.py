"""Whole figures, each from the data that it shows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layerclaims.plots import charts
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Panel(NamedTuple):
    """Curves by name, each with its x. A panel with none shows its title alone."""

    curves: Mapping[str, tuple[Any, Estimate]]
    x: str = "Layer"
    y: str = ""
    title: str = ""
    log: bool = False
    references: Mapping[str, float] = {}


def _shown(figure: "Figure") -> "Figure":
    """A notebook shows a figure by itself only once pyplot has been used."""
    vars(figure)["_repr_svg_"] = partial(charts.svg, figure)
    return figure


def curves(panels: Sequence[Panel], columns: int = 1, *, sharey: bool = False) -> "Figure":
    rows = -(-len(panels) // columns)
    with charts.style():
        figure, every = charts.panels(rows, columns, 3.1 * rows, sharey=sharey)
        for axes, panel in zip(every, panels, strict=False):
            for index, (name, (x, y)) in enumerate(panel.curves.items()):
                charts.curve(axes, x, y, index, name)
            for name, level in panel.references.items():
                charts.reference(axes, level, name)
            if panel.x == "Layer":
                charts.by_layer(axes, panel.y)
            axes.set(title=panel.title, xlabel=panel.x, ylabel=panel.y)
            if not panel.curves:
                axes.set_axis_off()
            elif panel.log:
                charts.logarithmic(axes, "x")
        for axes in every[len(panels) :]:
            axes.remove()
        charts.legend(figure, 4)
    return _shown(figure)


def heatmap(
    values: Array, rows: tuple[str, Sequence[int]], columns: tuple[str, Sequence[int]], label: str
) -> "Figure":
    """Values from 0 to 1. Each side has its title, and the numbers of its entries."""
    with charts.style():
        figure, (axes,) = charts.panels(height=4.4)
        image = axes.pcolormesh(values, vmin=0, vmax=1, cmap="viridis")
        for axis, (title, numbers) in ((axes.xaxis, columns), (axes.yaxis, rows)):
            shown = slice(None, None, len(numbers) // 17 + 1)
            axis.set_ticks(np.arange(len(numbers))[shown] + 0.5, [*map(str, numbers[shown])])
            axis.set_label_text(title)
        axes.set_box_aspect(1)
        figure.colorbar(image, label=label)
    return _shown(figure)
