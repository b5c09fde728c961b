"""Whole figures, each from the data that it shows."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layerclaims._words import printable
from layerclaims.plotting import charts
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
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


def _grid(count: int, height: float, **options: Any) -> tuple["Figure", list["Axes"]]:
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure, every = charts.panels(
        rows, columns, height * rows * (0.62 if count > 2 else 1), **options
    )
    for axes in every[count:]:
        axes.remove()
    return figure, every[:count]


def _ticks(axis: Any, title: str, labels: Sequence[object], most: int) -> None:
    is_numbered = all(isinstance(each, int) for each in labels)
    shown = slice(None, None, len(labels) // (most if is_numbered else 4 * most) + 1)
    axis.set_ticks(np.arange(len(labels))[shown], [printable(str(each)) for each in labels[shown]])
    axis.set_label_text(title.capitalize())
    if not is_numbered and axis.axis_name == "x":
        axis.set_tick_params(labelrotation=90 if len(labels) > 4 else 0)


def heatmaps(grids: Mapping[str, Estimate], label: str) -> "Figure":
    """Draw a heat map of each of several Estimates.

    An Estimate's last axis runs across, and its other axes run up. Each map has its own colour
    scale, which is centred on zero if any value is negative.

    Parameters
    ----------
    grids : Estimates with two or three axes, by the title of their panel. Those with named `axes`
        get their labels as ticks.
    label : The name of the quantity that the colours show.

    Returns
    -------
    A matplotlib Figure.

    Examples
    --------
    >>> import numpy as np
    >>> import layerclaims as lc
    >>> grid = lc.Estimate(np.eye(3), axes={"block": range(3), "head": range(3)})
    >>> figure = lc.plots.heatmaps({"Every head": grid}, "Attention")
    >>> figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()
    ('Head', 'Block')
    """
    with charts.style():
        figure, every = _grid(len(grids), 4.4)
        for axes, (title, grid) in zip(every, grids.items(), strict=True):
            *up, across = (
                grid.axes or {f"axis {n}": range(s) for n, s in enumerate(grid.shape)}
            ).items()
            values = np.reshape(grid.value, (-1, len(across[1])))
            reach, is_signed = np.nanmax(np.abs(values), initial=0) or 1, (values < 0).any()
            colours: Any = {
                "vmin": -reach * is_signed,
                "cmap": "RdBu_r" if is_signed else "viridis",
            }
            image = axes.imshow(
                values, origin="lower", aspect="auto", interpolation="none", vmax=reach, **colours
            )
            rows = up[0][1] if len(up) == 1 else [f"{a}, {b}" for a in up[0][1] for b in up[1][1]]
            most = 17 if len(grids) < 3 else 8
            _ticks(axes.xaxis, *across, most if len(grids) < 3 else 6)
            _ticks(axes.yaxis, ", ".join(name for name, _ in up), rows, most if len(up) == 1 else 6)
            axes.set_title(title)
            figure.colorbar(image, label=label if len(grids) == 1 else None)
        if len(grids) > 1:
            figure.suptitle(label, fontsize=9)
    return _shown(figure)


def profiles(series: Mapping[str, Estimate], label: str) -> "Figure":
    """Draw each of several Estimates as a curve with its interval.

    Curves of unequal lengths, as from models of different depths, are drawn against the share of
    the depth. If the axis has names and not numbers, the entries are compared name by name.

    Parameters
    ----------
    series : Estimates with one axis, by their name in the legend.
    label : The name of the quantity.

    Returns
    -------
    A matplotlib Figure.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("outlier-dimensions")
    >>> series = {model.label: lc.texts.anisotropy(model) for model in study.cohort("original")}
    >>> lc.plots.profiles(series, "Mean cosine").axes[0].get_xlabel()
    'Layer'
    """
    drawn, is_even = {}, len({len(each) for each in series.values()}) == 1
    for name, each in series.items():
        (title, labels), *_ = (each.axes or {"layer": range(len(each))}).items()
        if not all(isinstance(label, int) for label in labels):
            with charts.style():
                return _shown(charts.compared([*map(str, labels)], series, label))
        known = np.flatnonzero(~np.isnan(each.value))
        drawn[name] = np.array(labels)[known] / (1 if is_even else labels[-1]), each[known]
    return curves([Panel(drawn, title.capitalize() if is_even else "Share of the depth", label)])


def scatters(
    clouds: Mapping[str, Array], x: str, y: str, groups: Mapping[str, Array] | None = None
) -> "Figure":
    """Draw a scatter plot of each of several arrays of points, on shared axes of equal scale.

    Parameters
    ----------
    clouds : Arrays of shape (points, 2), by the title of their panel.
    x : The label of the horizontal axis.
    y : The label of the vertical axis.
    groups : Boolean masks of shape (points,), by their name in the legend. The points of each mask
        get one colour, and a point in no mask is not drawn.

    Returns
    -------
    A matplotlib Figure.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("world-map")
    >>> model = study.model("openai-community/gpt2")
    >>> places = lc.texts.predictions(model, "map", "60%")
    >>> figure = lc.plots.scatters({model.label: places}, "Longitude", "Latitude")
    >>> len(figure.axes), figure.axes[0].get_xlabel()
    (1, 'Longitude')
    """
    with charts.style():
        figure, every = _grid(len(clouds), 2.5, sharex=True, sharey=True)
        for axes, (title, points) in zip(every, clouds.items(), strict=True):
            masks = (groups or {"": np.ones(len(points), bool)}).items()
            for (name, mask), colour in zip(masks, itertools.cycle(charts.COLOURS)):
                axes.scatter(
                    points[mask, 0], points[mask, 1], s=5, color=colour, linewidths=0, label=name
                )
            axes.set(title=title, xlabel=x, ylabel=y, aspect="equal")
            axes.label_outer()
        charts.legend(figure, 5)
    return _shown(figure)


def histogram(values: Array, label: str, counted: str, marks: Mapping[str, float]) -> "Figure":
    with charts.style():
        figure, (axes,) = charts.panels()
        axes.hist(values, "sturges", color=charts.GREY, label=counted)
        for index, (name, mark) in enumerate(marks.items(), 1):
            axes.axvline(mark, color=charts.COLOURS[index], label=name)
        axes.set(xlabel=label, ylabel="Count")
        charts.legend(figure)
    return _shown(figure)


def named_points(names: Sequence[str], estimate: Estimate, label: str) -> "Figure":
    """Draw a point with its interval for each name, from top to bottom, beside a line at zero.

    The figure grows with the number of names. Beyond 400 of them, only some are written out.
    """
    positions = np.arange(len(names))
    shown = slice(None, None, (len(names) - 1) // 400 + 1)
    tick_labels = []
    for name in names[shown]:
        one_line = printable(" ".join(name.split()))
        tick_labels.append(one_line if len(one_line) <= 40 else f"{one_line[:19]}…{one_line[-20:]}")
    with charts.style():
        figure, (axes,) = charts.panels(height=1.2 + 0.18 * len(tick_labels))
        axes.plot(estimate.value, positions, "o", color=charts.COLOURS[0])
        axes.hlines(positions, estimate.low, estimate.high, color=charts.COLOURS[0])
        axes.axvline(0, color=charts.GREY, linestyle=":", linewidth=1, zorder=0)
        axes.set_yticks(positions[shown], tick_labels, parse_math=False)
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    return _shown(figure)
