"""List the numbers that a figure shows, which the report writes to `figures.csv`.

An exhibit is a function by which a study adds a figure or a table to the report. Its figure may be
any matplotlib Figure, including one that its author drew by hand or added to afterwards. The only
record of the data that all of those have is matplotlib's own: every line, bar, cloud of points and
heat map keeps the numbers that it was drawn from. So they are read from there, for our figures as
for a user's, and the file cannot disagree with the picture.

Other shapes are not listed. Among those is the graph of a circuit, whose coordinates are only a
layout.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerclaims.plotting.charts import label_of
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D


class PlottedPoint(NamedTuple):
    """One point of a curve, one dot, one bar, or one cell of a heat map.

    Attributes
    ----------
    panel : The panel's title and the label of its y axis.
    series : The name in the legend, or a name such as "line 2" if there is none. In a heat map it
        is the label of the row.
    x : Where the point stands, as a number or as the name of a category. In a heat map it is the
        label of the column. It is empty for a horizontal line across the whole panel.
    y : The number that is shown there. It is None for a vertical line across the whole panel.
    low, high : The ends of the point's interval, or of a bar that does not start at zero.

    A panel that lists its categories down the side is read as if it were turned upright, so `x` is
    the category there too.
    """

    panel: str
    series: str
    x: str
    y: float | None
    low: float | None = None
    high: float | None = None


def plotted_points(figure: "Figure") -> list[PlottedPoint]:
    """List the finite numbers of a figure, panel by panel."""
    points: list[PlottedPoint] = []
    for axes in _panels(figure):
        titles = [axes.get_title("left"), axes.get_title("center"), axes.get_ylabel()]
        panel = "; ".join(" ".join(title.split()) for title in titles if title)
        for read_points in (_lines, _reference_lines, _bars, _clouds, _images, _meshes):
            points.extend(read_points(axes, panel))
    return points


def _panels(figure: "Figure") -> list["Axes"]:
    """List a figure's axes without its colour bars, which matplotlib draws as heat maps too."""
    colour_bars = []
    for axes in figure.axes:
        for artist in (*axes.images, *axes.collections):
            if artist.colorbar is not None:
                colour_bars.append(artist.colorbar.ax)
    return [axes for axes in figure.axes if axes not in colour_bars]


# Curves and dots


def _lines(axes: "Axes", panel: str) -> Iterator[PlottedPoint]:
    """Read what `Axes.plot` drew."""
    next_artist = dict(itertools.pairwise(axes.get_children()))
    for number, line in enumerate(axes.lines, start=1):
        if line.get_transform() is axes.transData:
            series = label_of(line) or f"line {number}"
            outline = _interval_outline(line, next_artist[line])
            yield from _series(axes, panel, series, np.asarray(line.get_xydata()), outline)


def _clouds(axes: "Axes", panel: str) -> Iterator[PlottedPoint]:
    """Read what `Axes.scatter` drew."""
    from matplotlib.collections import PathCollection

    clouds = [artist for artist in axes.collections if isinstance(artist, PathCollection)]
    for number, cloud in enumerate(clouds, start=1):
        series = label_of(cloud) or f"cloud {number}"
        coordinates: Array = np.ma.filled(np.ma.asarray(cloud.get_offsets()), np.nan)
        yield from _series(axes, panel, series, coordinates, outline=np.empty((0, 2)))


def _interval_outline(line: "Line2D", next_artist: "Artist") -> Array:
    """Return the corners of a line's band or the ends of its bars, of the shape (corners, 2).

    matplotlib does not link a line to its intervals. We take them to be whatever `fill_between`,
    `vlines` or `hlines` drew straight after the line, if that has the line's colour.
    """
    from matplotlib.collections import FillBetweenPolyCollection, LineCollection
    from matplotlib.colors import to_rgb, to_rgba_array

    no_corners = np.empty((0, 2))
    if isinstance(next_artist, FillBetweenPolyCollection):
        colours = to_rgba_array(next_artist.get_facecolor())
    elif isinstance(next_artist, LineCollection):
        colours = to_rgba_array(next_artist.get_edgecolor())
    else:
        return no_corners
    if colours[:, :3].tolist() != [list(to_rgb(line.get_color()))]:
        return no_corners
    return np.concatenate([no_corners, *(path.vertices for path in next_artist.get_paths())])


def _series(
    axes: "Axes", panel: str, series: str, coordinates: Array, outline: Array
) -> Iterator[PlottedPoint]:
    """List points of the shape (points, 2), each with the ends that `outline` has at its x."""
    categories = _categories(axes.xaxis)
    categories_down_the_side = _categories(axes.yaxis)
    if categories_down_the_side and not categories:
        categories = categories_down_the_side
        coordinates, outline = coordinates[:, ::-1], outline[:, ::-1]

    ends_by_x: dict[float, list[float]] = {}
    for x, end in _finite_pairs(outline):
        ends_by_x.setdefault(x, []).append(end)
    for x, y in _finite_pairs(coordinates):
        ends = ends_by_x.get(x, [])
        low, high = (min(ends), max(ends)) if len(ends) > 1 else (None, None)
        yield PlottedPoint(panel, series, _name_position(x, categories), y, low, high)


def _finite_pairs(coordinates: Array) -> list[list[float]]:
    pairs: list[list[float]] = coordinates[np.isfinite(coordinates).all(axis=1)].tolist()
    return pairs


def _reference_lines(axes: "Axes", panel: str) -> Iterator[PlottedPoint]:
    """Read what `axhline` and `axvline` drew. A line with no name only guides the eye."""
    for line in axes.lines:
        series = label_of(line)
        if not series:
            continue
        if line.get_transform() is axes.get_yaxis_transform():
            _, height = np.asarray(line.get_xydata())[0].tolist()
            yield PlottedPoint(panel, series, "", height)
        elif line.get_transform() is axes.get_xaxis_transform():
            position, _ = np.asarray(line.get_xydata())[0].tolist()
            yield PlottedPoint(panel, series, _as_text(position), None)


# Bars


def _bars(axes: "Axes", panel: str) -> Iterator[PlottedPoint]:
    """Read the middle and the length of each bar that `bar`, `barh` or `hist` drew."""
    from matplotlib.container import BarContainer

    all_bars = [bars for bars in axes.containers if isinstance(bars, BarContainer) and len(bars)]
    for number, bars in enumerate(all_bars, start=1):
        # `hist` gives its label to the first bar, and not to the container.
        series = label_of(bars) or label_of(bars[0]) or f"bars {number}"
        is_horizontal = bars.orientation == "horizontal"
        categories = _tick_names(axes.yaxis if is_horizontal else axes.xaxis)
        for bar in bars:
            if is_horizontal:
                middle, base, length = bar.get_center()[1], bar.get_x(), bar.get_width()
            else:
                middle, base, length = bar.get_center()[0], bar.get_y(), bar.get_height()
            if math.isfinite(middle) and math.isfinite(length):
                low, high = sorted([float(base), float(base + length)]) if base else (None, None)
                x = _name_position(middle, categories)
                yield PlottedPoint(panel, series, x, float(length), low, high)


# Heat maps


def _images(axes: "Axes", panel: str) -> Iterator[PlottedPoint]:
    """Read what `imshow` drew, unless it is a picture, which has colours in place of numbers."""
    for image in axes.images:
        values: Array = np.ma.asarray(image.get_array())
        if values.ndim != 2:
            continue
        row_count, column_count = values.shape
        left, right, bottom, top = image.get_extent()
        column_edges = np.linspace(left, right, column_count + 1)
        row_edges = np.linspace(bottom, top, row_count + 1)
        if image.origin == "upper":
            row_edges = row_edges[::-1]
        yield from _cells(axes, panel, values, row_edges, column_edges)


def _meshes(axes: "Axes", panel: str) -> Iterator[PlottedPoint]:
    """Read what `pcolormesh` drew, if it has one number for each cell."""
    from matplotlib.collections import QuadMesh

    for mesh in axes.collections:
        if isinstance(mesh, QuadMesh):
            values: Array = np.ma.asarray(mesh.get_array())
            corners = np.asarray(mesh.get_coordinates())  # (rows + 1, columns + 1, 2)
            row_edges, column_edges = corners[:, 0, 1], corners[0, :, 0]
            if values.shape == (len(row_edges) - 1, len(column_edges) - 1):
                yield from _cells(axes, panel, values, row_edges, column_edges)


def _cells(
    axes: "Axes", panel: str, values: Array, row_edges: Array, column_edges: Array
) -> Iterator[PlottedPoint]:
    """List a heat map of the shape (rows, columns). Each side has one edge more than cells."""
    row_labels = _cell_labels(axes.yaxis, row_edges)
    column_labels = _cell_labels(axes.xaxis, column_edges)
    rows = np.ma.filled(values.astype(float), np.nan).tolist()
    for row_label, row in zip(row_labels, rows, strict=True):
        for column_label, value in zip(column_labels, row, strict=True):
            if math.isfinite(value):
                yield PlottedPoint(panel, row_label, column_label, value)


def _cell_labels(axis: "Axis", edges: Array) -> list[str]:
    """Label the cells along one side of a heat map, by the name or the number at their middles."""
    middles = (edges[:-1] + edges[1:]) / 2
    return [_name_at(axis, middle) or _as_text(middle) for middle in middles.tolist()]


# The names along an axis


def _name_at(axis: "Axis", position: float) -> str:
    """Return the name that an axis has for a position, even with no tick there, or else ""."""
    from matplotlib.category import StrCategoryFormatter
    from matplotlib.ticker import FuncFormatter

    # `set_ticks` with labels installs the first of these, and plotting strings the second.
    formatter = axis.get_major_formatter()
    if isinstance(formatter, FuncFormatter | StrCategoryFormatter):
        return str(formatter(position))
    return ""


def _tick_names(axis: "Axis") -> dict[int, str]:
    """Return the names of an axis's ticks by position, if it has named ticks at 0, 1, 2 and on."""
    if not _name_at(axis, 0):
        return {}
    positions = range(len(axis.get_majorticklocs()))
    if not np.array_equal(axis.get_majorticklocs(), positions):
        return {}
    return {position: " ".join(_name_at(axis, position).split()) for position in positions}


def _categories(axis: "Axis") -> dict[int, str]:
    """Return the names along an axis of categories, or nothing for an axis of numbers.

    Named ticks are not enough, since a curve may run between them. The axis must have been given
    strings, or have half a step of margin at each end, as `charts.draw_dots` lays it out.
    """
    from matplotlib.category import StrCategoryFormatter

    names = _tick_names(axis)
    was_given_strings = isinstance(axis.get_major_formatter(), StrCategoryFormatter)
    has_margins = sorted(axis.get_view_interval()) == [-0.5, len(names) - 0.5]
    return names if was_given_strings or has_margins else {}


def _name_position(position: float, categories: Mapping[int, str]) -> str:
    # Dots and bars that stand side by side are a little off their category's position.
    return categories.get(round(position)) or _as_text(position)


def _as_text(position: float) -> str:
    return f"{position:.10g}"
