"""List the numbers that a figure shows, which the report writes to `figures.csv`.

An exhibit may return any matplotlib Figure, including one that its author drew by hand or added to
afterwards. The only record of the data that all of those have is matplotlib's own: every line keeps
the exact arrays that were passed to `Axes.plot`. So the points are read from the lines, for our
figures as for a user's, and the file cannot disagree with the picture.

Only lines and markers made by `Axes.plot` are listed. Bars, bands, heat maps and the clouds of
`Axes.scatter` are not.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerclaims.plotting.charts import label_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PlottedPoint(NamedTuple):
    """One point of a curve, or one dot."""

    panel: str  # the panel's title and the label of its y axis
    series: str  # the name in the legend, or "line 2" for a panel's second line if it has none
    x: str  # a number, or the name of a category
    y: float


def plotted_points(figure: "Figure") -> list[PlottedPoint]:
    """List the finite points of every line in a figure, in the order in which they were drawn."""
    points = []
    for axes in figure.axes:
        points.extend(_points_of_panel(axes))
    return points


def _points_of_panel(axes: "Axes") -> list[PlottedPoint]:
    titles = [axes.get_title("left"), axes.get_title("center"), axes.get_ylabel()]
    panel = "; ".join(title for title in titles if title)
    categories = _categories_by_position(axes)

    points = []
    for line_number, line in enumerate(axes.lines, start=1):
        # A reference line spans its panel whatever the data, so it is not in data coordinates.
        if line.get_transform() is not axes.transData:
            continue
        series = label_of(line) or f"line {line_number}"
        for x, y in np.asarray(line.get_xydata()).tolist():
            if math.isfinite(x) and math.isfinite(y):
                # Dots that stand side by side are a little off their category's position.
                x_text = categories.get(round(x), f"{x:.10g}")
                points.append(PlottedPoint(panel, series, x_text, y))
    return points


def _categories_by_position(axes: "Axes") -> dict[int, str]:
    """Return the names under an x axis of categories, or nothing for an axis of numbers.

    An axis holds categories if it is laid out as `charts.draw_dots` lays it out: with ticks at 0,
    1, 2 and so on, and half a step of margin at each end.
    """
    ticks = axes.get_xticks()
    if not np.array_equal(ticks, np.arange(len(ticks))):
        return {}
    if axes.get_xlim() != (-0.5, len(ticks) - 0.5):
        return {}
    names = [" ".join(label.get_text().split()) for label in axes.get_xticklabels()]
    return dict(enumerate(names))
