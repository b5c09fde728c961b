"""Whole figures, each drawn from the arrays or Estimates that it shows.

`heatmaps`, `profiles` and `scatters` are public, as `layerclaims.plots`. The others draw the
figures of the methods' results.
"""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layerclaims._words import capitalised, printable
from layerclaims.plotting import charts
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

_MAX_TICKS = 17  # The most numbered ticks along one side of a large heat map.
_MAX_NAMES = 400  # The most names that `named_points` writes out.
_MAX_NAME_LENGTH = 40
_TITLE_WIDTH = 90  # characters
_MAX_DRAWS = 200  # The most random draws that are shown one by one.


class Panel(NamedTuple):
    """What `curves` draws in one panel. A panel without curves shows only its title.

    Attributes
    ----------
    curves : For each name in the legend, the x values and an Estimate, both of shape (points,).
    x, y : The labels of the two axes.
    log : Whether the x axis is logarithmic.
    references : For each name in the legend, the height of a dotted horizontal line.
    """

    curves: Mapping[str, tuple[Any, Estimate]]
    x: str = "Layer"
    y: str = ""
    title: str = ""
    log: bool = False
    references: Mapping[str, float] = {}


def displayable(figure: "Figure") -> "Figure":
    """Let a notebook display a figure, which it otherwise does only once pyplot has been used."""
    figure._repr_svg_ = partial(charts.to_svg, figure)  # type: ignore[attr-defined]
    return figure


def titled(figure: "Figure", title: str) -> "Figure":
    """Put a title above a whole figure."""
    with charts.style():
        figure.suptitle(textwrap.fill(printable(title), _TITLE_WIDTH), fontsize=10)
    return figure


def curves(panels: Sequence[Panel], columns: int = 1, *, sharey: bool = False) -> "Figure":
    """Draw panels of curves in a grid with this many columns, above one shared legend."""
    rows = math.ceil(len(panels) / columns)
    with charts.style():
        figure, all_axes = charts.new_figure(rows, columns, height=3.1 * rows, sharey=sharey)
        for axes, panel in zip(all_axes, panels, strict=False):
            _draw_panel(axes, panel)
        for spare_axes in all_axes[len(panels) :]:
            spare_axes.remove()
        charts.add_legend(figure)
    return displayable(figure)


def _draw_panel(axes: "Axes", panel: Panel) -> None:
    for index, (name, (x, y)) in enumerate(panel.curves.items()):
        charts.draw_curve(axes, x, y, index, name)
    for name, height in panel.references.items():
        charts.draw_reference_line(axes, height, name)
    if panel.x == "Layer":
        charts.use_layer_axis(axes, panel.y)
    axes.set(title=panel.title, xlabel=panel.x, ylabel=panel.y)
    if not panel.curves:
        axes.set_axis_off()
    elif panel.log:
        charts.use_log_scale(axes, "x")


def similarity_heatmap(
    values: Array, rows: tuple[str, Sequence[int]], columns: tuple[str, Sequence[int]], label: str
) -> "Figure":
    """Draw a square heat map of similarities between 0 and 1, such as those of two models' layers.

    `values` has shape (rows, columns). `rows` and `columns` each hold the title of that side and
    the numbers of its entries. `label` names the quantity that the colours show.
    """
    with charts.style():
        figure, (axes,) = charts.new_figure(height=4.4)
        image = axes.pcolormesh(values, vmin=0, vmax=1, cmap="viridis")
        _number_mesh_side(axes.xaxis, *columns)
        _number_mesh_side(axes.yaxis, *rows)
        axes.set_box_aspect(1)
        figure.colorbar(image, label=label)
    return displayable(figure)


def _number_mesh_side(axis: "Axis", title: str, numbers: Sequence[int]) -> None:
    """Title one side of a `pcolormesh`, and put numbered ticks at the centres of its cells."""
    step = len(numbers) // _MAX_TICKS + 1
    centres = np.arange(len(numbers)) + 0.5
    _label_cells(axis, centres, numbers, step)
    axis.set_label_text(title)


def _new_grid(
    panel_count: int, row_height: float, *, share_axes: bool = False
) -> tuple["Figure", list["Axes"]]:
    """Create a figure with exactly this many panels, in rows of three, or two by two for four."""
    columns = 2 if panel_count == 4 else min(panel_count, 3)
    rows = math.ceil(panel_count / columns)
    height = row_height * rows
    if panel_count > 2:
        height *= 0.62  # The panels are then smaller, in height as in width.
    figure, all_axes = charts.new_figure(
        rows, columns, height, sharex=share_axes, sharey=share_axes
    )
    for spare_axes in all_axes[panel_count:]:
        spare_axes.remove()
    return figure, all_axes[:panel_count]


def heatmaps(grids: Mapping[str, Estimate], label: str, *, centred: bool = False) -> "Figure":
    """Draw a heat map of each of several Estimates.

    An Estimate's last axis runs across, and its other axes run up. All the maps share one colour
    scale, so that they can be compared.

    Parameters
    ----------
    grids
        Estimates with two or three axes, by the title of their panel. Those with named `axes` get
        their labels as ticks.
    label
        The name of the quantity that the colours show.
    centred
        Whether the scale is centred on zero even if no value is negative, as suits an effect.

    Returns
    -------
    Figure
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
    all_values = np.concatenate([np.ravel(grid.value) for grid in grids.values()])
    highest = float(np.nanmax(np.abs(all_values), initial=0)) or 1
    lowest = -highest if centred or (all_values < 0).any() else 0
    with charts.style():
        figure, all_axes = _new_grid(len(grids), row_height=4.4)
        for axes, (title, grid) in zip(all_axes, grids.items(), strict=True):
            image = _draw_heatmap(axes, grid, (lowest, highest), is_small=len(grids) > 2)
            axes.set_title(title)
        figure.colorbar(image, ax=all_axes, label=label, aspect=30)
    return displayable(figure)


def _draw_heatmap(
    axes: "Axes", grid: Estimate, limits: tuple[float, float], *, is_small: bool
) -> "AxesImage":
    """Draw an Estimate with two or three axes. With three, each row is a pair of labels.

    `limits` are the values at the two ends of the colour scale.
    """
    labels_by_axis = grid.axes
    if not labels_by_axis:
        labels_by_axis = {f"axis {index}": range(size) for index, size in enumerate(grid.shape)}
    *row_axes, column_axis = labels_by_axis
    column_labels = labels_by_axis[column_axis]
    values = np.reshape(grid.value, (-1, len(column_labels)))  # (rows, columns)

    lowest, highest = limits
    image = axes.imshow(
        values,
        origin="lower",
        aspect="auto",
        interpolation="none",
        vmin=lowest,
        vmax=highest,
        cmap="RdBu_r" if lowest < 0 else "viridis",
    )

    _label_image_side(axes.xaxis, column_axis, column_labels, 6 if is_small else _MAX_TICKS)
    if not _are_numbers(column_labels):
        axes.xaxis.set_tick_params(labelrotation=90 if len(column_labels) > 4 else 0)
    if len(row_axes) == 1:
        row_labels = labels_by_axis[row_axes[0]]
        _label_image_side(axes.yaxis, row_axes[0], row_labels, 8 if is_small else _MAX_TICKS)
    else:
        pairs = itertools.product(labels_by_axis[row_axes[0]], labels_by_axis[row_axes[1]])
        pair_labels = [f"{outer}, {inner}" for outer, inner in pairs]
        _label_image_side(axes.yaxis, ", ".join(row_axes), pair_labels, max_ticks=6)
    return image


def _are_numbers(labels: Sequence[object]) -> bool:
    return all(isinstance(label, int) for label in labels)


def _label_image_side(axis: "Axis", title: str, labels: Sequence[object], max_ticks: int) -> None:
    """Title one side of an `imshow` image, and label as many of its cells as there is room for."""
    if not _are_numbers(labels):
        max_ticks *= 4  # A reader can infer a number that was skipped, but not a name.
    step = len(labels) // max_ticks + 1
    _label_cells(axis, np.arange(len(labels)), labels, step)
    axis.set_label_text(capitalised(title))


def _label_cells(axis: "Axis", centres: Array, labels: Sequence[object], step: int) -> None:
    """Give an axis the label of every cell of a heat map, and a tick at every `step`th cell.

    `figures.csv` asks the axis for the labels, including those that have no tick.
    """
    labels_by_centre = dict(zip(centres.tolist(), labels, strict=True))
    axis.set_ticks(centres[::step])
    axis.set_major_formatter(partial(_format_label, labels_by_centre))


def _format_label(labels: Mapping[float, object], position: float, _tick: int | None) -> str:
    return printable(str(labels.get(position, "")))


def profiles(series: Mapping[str, Estimate], label: str) -> "Figure":
    """Draw each of several Estimates as a curve with its interval.

    Curves of unequal lengths, as from models of different depths, are drawn against the share of
    the depth. If the axis has names and not numbers, the entries are compared name by name.

    Parameters
    ----------
    series
        Estimates with one axis, by their name in the legend.
    label
        The name of the quantity.

    Returns
    -------
    Figure
        A matplotlib Figure.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("outlier-dimensions")
    >>> series = {model.label: lc.texts.anisotropy(model) for model in study.cohort("original")}
    >>> lc.plots.profiles(series, "Mean cosine").axes[0].get_xlabel()
    'Layer'
    """
    lengths = {len(estimate) for estimate in series.values()}
    use_relative_depth = len(lengths) != 1
    x_label = "Share of the depth"
    curves_by_name = {}
    for name, estimate in series.items():
        labels_by_axis = estimate.axes or {"layer": range(len(estimate))}
        axis_name, axis_labels = next(iter(labels_by_axis.items()))
        if axis_name == "axis 0":  # An axis that has no name is taken to be the layers.
            axis_name = "layer"
        if not _are_numbers(axis_labels):
            categories = [str(axis_label) for axis_label in axis_labels]
            with charts.style():
                figure = charts.dot_plot(categories, series, label)
                figure.axes[0].set_xlabel(capitalised(axis_name))
            return displayable(figure)

        defined_indices = np.flatnonzero(~np.isnan(estimate.value))
        x = np.array(axis_labels, dtype=float)[defined_indices]
        if use_relative_depth:
            x = x / axis_labels[-1]
        else:
            x_label = capitalised(axis_name)
        curves_by_name[name] = (x, estimate[defined_indices])
    return curves([Panel(curves_by_name, x_label, label)])


def scatters(
    clouds: Mapping[str, Array], x: str, y: str, groups: Mapping[str, Array] | None = None
) -> "Figure":
    """Draw a scatter plot of each of several arrays of points, on shared axes of equal scale.

    Parameters
    ----------
    clouds
        Arrays of shape (points, 2), by the title of their panel.
    x
        The label of the horizontal axis.
    y
        The label of the vertical axis.
    groups
        Boolean masks of shape (points,), by their name in the legend. The points of each mask get
        one colour, and a point in no mask is not drawn.

    Returns
    -------
    Figure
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
        figure, all_axes = _new_grid(len(clouds), row_height=2.5, share_axes=True)
        for axes, (title, points) in zip(all_axes, clouds.items(), strict=True):
            masks = groups or {"": np.ones(len(points), bool)}
            for (name, mask), colour in zip(masks.items(), itertools.cycle(charts.COLOURS)):
                axes.scatter(
                    points[mask, 0], points[mask, 1], s=5, color=colour, linewidths=0, label=name
                )
            axes.set(title=title, xlabel=x, ylabel=y, aspect="equal")
            axes.label_outer()
        charts.add_legend(figure, columns=5)
    return displayable(figure)


def histogram(values: Array, label: str, bar_label: str, marks: Mapping[str, float]) -> "Figure":
    """Draw a histogram of `values`, of shape (samples,), with a vertical line for each of `marks`.

    `label` names the quantity. The legend shows `bar_label` for the bars, and the marks' names.
    """
    with charts.style():
        figure, (axes,) = charts.new_figure()
        axes.hist(values, "sturges", color=charts.GREY, label=bar_label)
        for index, (name, position) in enumerate(marks.items(), start=1):
            axes.axvline(position, color=charts.COLOURS[index], label=name)
        axes.set(xlabel=label, ylabel="Count")
        charts.add_legend(figure)
    return displayable(figure)


def named_points(names: Sequence[str], estimate: Estimate, label: str) -> "Figure":
    """Draw a point with its interval for each name, from top to bottom, beside a line at zero.

    `estimate` has shape (names,). The figure grows with the number of names, and beyond 400 of
    them only some are written out.
    """
    positions = np.arange(len(names))
    step = (len(names) - 1) // _MAX_NAMES + 1
    tick_labels = [_shorten(name) for name in names[::step]]
    with charts.style():
        figure, (axes,) = charts.new_figure(height=1.2 + 0.18 * len(tick_labels))
        axes.plot(estimate.value, positions, "o", color=charts.COLOURS[0])
        axes.hlines(positions, estimate.low, estimate.high, color=charts.COLOURS[0])
        axes.axvline(0, color=charts.GREY, linestyle=":", linewidth=1, zorder=0)
        axes.set_yticks(positions[::step], tick_labels, parse_math=False)
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    return displayable(figure)


def estimates_among_draws(
    estimates: Mapping[str, Estimate], draws: Mapping[str, Array], label: str
) -> "Figure":
    """Draw some single numbers with their intervals, each on a line with any random draws of it.

    `draws` has arrays of the shape (draws,), under the same names as `estimates`. Of very many
    draws only evenly spaced ranks are shown, from the lowest to the highest.
    """
    with charts.style():
        figure, (axes,) = charts.new_figure(height=1.5 + 0.35 * len(estimates))
        for height, (name, estimate) in enumerate(estimates.items()):
            if name in draws:
                ranked = np.sort(draws[name])
                ranks = np.linspace(0, len(ranked) - 1, min(len(ranked), _MAX_DRAWS))
                shown = ranked[ranks.round().astype(int)]
                heights = np.full(len(shown), height + 0.15)
                axes.plot(shown, heights, ".", color=charts.GREY, alpha=0.6, label="random draws")
            legend_name = "the real result" if draws else None
            axes.plot(estimate.value, height, "D", color=charts.COLOURS[0], label=legend_name)
            if estimate.low is not None:
                axes.hlines(height, estimate.low, estimate.high, color=charts.COLOURS[0])
        axes.axvline(0, color=charts.GREY, linestyle=":", linewidth=1, zorder=0)
        axes.set_yticks(range(len(estimates)), [_shorten(name) for name in estimates])
        axes.set(xlabel=label, ylim=(len(estimates) - 0.5, -0.5))
        charts.add_legend(figure)
    return displayable(figure)


def _shorten(name: str) -> str:
    """Put a name on one line, and cut out its middle if it is too long for a tick."""
    one_line = printable(" ".join(name.split()))
    if len(one_line) <= _MAX_NAME_LENGTH:
        return one_line
    half = _MAX_NAME_LENGTH // 2
    return f"{one_line[: half - 1]}…{one_line[-half:]}"
