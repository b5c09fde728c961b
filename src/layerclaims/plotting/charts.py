"""The style that all figures share, the pieces that they are built from, and their export as SVG.

Build a figure inside `with style():`. Start with `new_figure`, draw on its panels, and finish with
`add_legend`. A *panel* is one of matplotlib's Axes. A *series* is one curve or one set of dots, and
its index decides its colour, marker and dashes.
"""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.container import Container
    from matplotlib.figure import Figure

Coordinates = Sequence[float] | Array  # positions along one axis, of shape (points,)

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers differ as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
GREY = "#666666"
_MARKERS = "os^vDPX<"
_DASHES = ("-", "--", "-.", ":")
_FIGURE_WIDTH = 7.6  # inches, which is the width of the report's text
_MARKERS_PER_CURVE = 25  # A long curve gets about this many, and not one at every point.
_RC_PARAMS: Any = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # A dollar sign in a user's label does not start a formula.
    "svg.fonttype": "none",  # Text stays text, and is not turned into outlines.
    "svg.hashsalt": "layerclaims",  # The ids in an SVG are the same in every run.
}
_AUTOMATIC_LABEL = re.compile(r"_(child\d+|container\d+|nolegend_)")
_SVG_INDENTATION = re.compile(r"(?<=>)\n +(?=<)")  # which is an eighth of the file
_SVG_COORDINATES = re.compile(r'(?<= d=")[^"]*|(?<= [xy]=")[^"]*')  # the values of d, x and y


@contextmanager
def style() -> Iterator[None]:
    """Apply the shared style within a `with` block, and then restore the user's own settings."""
    import matplotlib

    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        # The reader's fonts draw the text of an SVG, so matplotlib's need not have every glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(
    rows: int = 1, columns: int = 1, height: float = 3.0, **subplot_options: Any
) -> tuple["Figure", list["Axes"]]:
    """Create a figure as wide as the report's text, and return it with its panels in reading order.

    `height` is in inches, and `subplot_options` go to matplotlib's `Figure.subplots`.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(_FIGURE_WIDTH, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **subplot_options)
    return figure, list(grid.flat)


def _series_style(series_index: int) -> dict[str, Any]:
    """Choose a series' colour, marker and dashes. When a colour recurs, its dashes differ."""
    cycle, position = divmod(series_index, len(COLOURS))
    return {
        "color": COLOURS[position],
        "marker": _MARKERS[position],
        "linestyle": _DASHES[(series_index + cycle) % len(_DASHES)],
    }


def draw_curve(
    axes: "Axes",
    x: Coordinates,
    y: Estimate,
    series_index: int = 0,
    label: str | None = None,
    **line_options: Any,
) -> None:
    """Draw an Estimate of shape (points,) as a curve, with its interval as a band."""
    series_style = _series_style(series_index)
    marker_step = max(len(x) // _MARKERS_PER_CURVE, 1)
    axes.plot(x, y.value, label=label, markevery=marker_step, **series_style, **line_options)
    if y.low is not None:
        axes.fill_between(x, y.low, y.high, color=series_style["color"], alpha=0.15, linewidth=0)


def draw_dots(
    axes: "Axes",
    categories: Sequence[str],
    y: Estimate,
    series_index: int = 0,
    label: str | None = None,
    offset: float = 0,
) -> None:
    """Draw an Estimate of shape (categories,) as dots, with its intervals as vertical bars.

    The categories stand at x = 0, 1, 2 and so on, and `offset` moves the dots sideways from there.
    """
    x = np.arange(len(categories)) + offset
    dot_style = _series_style(series_index)
    dot_style.update(linestyle="", markersize=5)
    axes.plot(x, y.value, label=label, **dot_style)
    if y.low is not None:
        axes.vlines(x, y.low, y.high, color=dot_style["color"])
    axes.set_xticks(range(len(categories)), categories)
    axes.set_xlim(-0.5, len(categories) - 0.5)


def side_by_side_offsets(series_count: int) -> list[float]:
    """Return the offsets that set several series of dots side by side, centred on each category."""
    middle = (series_count - 1) / 2
    return [(index - middle) / 7 for index in range(series_count)]


def dot_plot(
    categories: Sequence[str],
    series: Mapping[str, Estimate],
    quantity: str,
    reference: float | None = None,
) -> "Figure":
    """Create a figure that compares several series over the same categories.

    `series` maps each name in the legend to an Estimate of shape (categories,). `quantity` labels
    the y axis, and `reference` is the height of a dotted line, if one is wanted.
    """
    figure, (axes,) = new_figure(height=3.1)
    offsets = side_by_side_offsets(len(series))
    for index, (label, estimate) in enumerate(series.items()):
        draw_dots(axes, categories, estimate, index, label, offsets[index])
    if reference is not None:
        draw_reference_line(axes, reference)
    axes.set_ylabel(quantity)
    add_legend(figure)
    return figure


def mark_published(axes: "Axes", x: Coordinates, y: Coordinates, label: str = "published") -> None:
    """Mark the numbers that a replicated source published, if there are any, as hollow diamonds."""
    if len(x):
        axes.plot(x, y, "D", color="black", fillstyle="none", markersize=7, label=label, zorder=5)


def draw_reference_line(axes: "Axes", y: float, label: str | None = None) -> None:
    """Draw a dotted horizontal line behind the data, such as at zero or at chance."""
    axes.axhline(y, color=GREY, linestyle=":", linewidth=1, label=label, zorder=0)


def use_layer_axis(axes: "Axes", quantity: str) -> None:
    """Label the x axis "Layer" and give it whole-number ticks, and label the y axis `quantity`."""
    axes.set(xlabel="Layer", ylabel=quantity)
    axes.locator_params(axis="x", integer=True, steps=[1, 2, 4, 6, 10])


def use_log_scale(axes: "Axes", which: Literal["x", "y"]) -> None:
    """Make one axis logarithmic, with plain numbers at its ticks. Call this after drawing."""
    from matplotlib import ticker

    axis: Axis
    if which == "x":
        axes.set_xscale("log")
        axis = axes.xaxis
    else:
        axes.set_yscale("log")
        axis = axes.yaxis
    low, high = axis.get_view_interval()
    if high / low < 10:  # Ticks at the powers of ten would leave this axis with one or none.
        axis.set_major_locator(ticker.MaxNLocator(5))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())


def label_of(artist: "Artist | Container") -> str:
    """Return the label that an artist was given, or "" if matplotlib made one up.

    matplotlib's own legend drops every label that starts with an underscore, but a user's model or
    column may have such a name.
    """
    label = str(artist.get_label() or "")
    if _AUTOMATIC_LABEL.fullmatch(label):
        return ""
    return label


def add_legend(figure: "Figure", columns: int = 4) -> None:
    """Put one legend below all panels, where it covers no data. It replaces any earlier one."""
    artists_by_label: dict[str, Any] = {}
    for axes in figure.axes:
        artists: list[Artist | Container] = [*axes.lines, *axes.collections, *axes.patches]
        artists.extend(axes.containers)
        for artist in artists:
            label = label_of(artist)
            if label:
                artists_by_label[label] = artist
    for earlier_legend in list(figure.legends):
        earlier_legend.remove()
    if artists_by_label:
        figure.legend(
            artists_by_label.values(),
            artists_by_label.keys(),
            loc="outside lower center",
            ncols=columns,
        )


def to_svg(figure: "Figure") -> str:
    """Return a figure as SVG text.

    Call this inside `with style():`, which keeps text as text and makes the SVG the same in every
    run. The figure loses its layout engine, so it is not laid out again if it changes later.
    """
    # Lay the figure out now. If `savefig` had to, it would draw everything twice.
    layout_engine = figure.get_layout_engine()
    if layout_engine:
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    svg = _SVG_INDENTATION.sub("", buffer.getvalue())
    return _SVG_COORDINATES.sub(_shorten_coordinates, svg)


def _shorten_coordinates(coordinates: re.Match[str]) -> str:
    """Keep two decimals, which is finer than any screen and makes the file a third smaller."""
    shortened = re.sub(r"(\.\d\d)\d+", r"\1", coordinates[0])
    return " ".join(shortened.split())
