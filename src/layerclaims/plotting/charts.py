"""The look that all figures share. matplotlib loads on first use."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers differ as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
_MARKERS = "os^vDPX<"
_LINES = ("-", "--", "-.", ":")
GREY = "#666666"
_STYLE: Any = {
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
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "layerclaims",
}


@contextmanager
def style() -> Iterator[None]:
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's fonts draw the text
        yield


def panels(
    rows: int = 1, columns: int = 1, height: float = 3.0, **options: Any
) -> tuple["Figure", list["Axes"]]:
    """A figure as wide as the document's text, and its axes in reading order."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.6, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def look(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of a series."""
    return {
        "color": COLOURS[index % 8],
        "marker": _MARKERS[index % 8],
        "linestyle": _LINES[(index + index // 8) % 4],
    }


def curve(
    axes: "Axes", x: Any, y: Estimate, index: int = 0, label: str | None = None, **options: Any
) -> None:
    """A series, with its interval as a band."""
    axes.plot(x, y.value, label=label, markevery=max(len(x) // 25, 1), **look(index), **options)
    if y.low is not None:
        axes.fill_between(x, y.low, y.high, color=look(index)["color"], alpha=0.15, linewidth=0)


def dots(
    axes: "Axes",
    names: Sequence[str],
    y: Estimate,
    index: int = 0,
    label: str | None = None,
    shift: float = 0,
) -> None:
    """A value for each category, with its interval as a bar."""
    x = np.arange(len(names)) + shift
    unjoined: dict[str, Any] = look(index) | {"linestyle": "", "markersize": 5}
    axes.plot(x, y.value, label=label, **unjoined)
    if y.low is not None:
        axes.vlines(x, y.low, y.high, color=look(index)["color"])
    axes.set_xticks(range(len(names)), names)
    axes.set_xlim(-0.5, len(names) - 0.5)


def side_by_side(count: int) -> list[float]:
    """The shifts that set so many series of dots beside each other."""
    return [(index - (count - 1) / 2) / 7 for index in range(count)]


def compared(
    names: Sequence[str], series: Mapping[str, Estimate], quantity: str, line: float | None = None
) -> "Figure":
    """Several series of dots over the same categories, with a reference line and a legend."""
    figure, (axes,) = panels(height=3.1)
    for index, (label, shift) in enumerate(zip(series, side_by_side(len(series)), strict=True)):
        dots(axes, names, series[label], index, label, shift)
    if line is not None:
        reference(axes, line)
    axes.set_ylabel(quantity)
    legend(figure)
    return figure


def published(axes: "Axes", x: Any, y: Any, label: str | None = "published") -> None:
    """Mark the source's figures."""
    if len(x):
        axes.plot(x, y, "D", color="black", fillstyle="none", markersize=7, label=label, zorder=5)


def reference(axes: "Axes", y: float, label: str | None = None, style: str = ":") -> None:
    axes.axhline(y, color=GREY, linestyle=style, linewidth=1, label=label, zorder=0)


def by_layer(axes: "Axes", quantity: str) -> None:
    axes.set(xlabel="Layer", ylabel=quantity)
    axes.locator_params(axis="x", integer=True, steps=[1, 2, 4, 6, 10])


def logarithmic(axes: "Axes", which: str) -> None:
    """Make the "x" or "y" axis logarithmic, with plain numbers at its ticks."""
    from matplotlib import ticker

    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    if high / low < 10:
        axis.set_major_locator(ticker.MaxNLocator(5))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())


def _name(drawn: Any) -> str:
    """The label that was given. matplotlib itself would drop any that starts with an underscore."""
    label = str(drawn.get_label() or "")
    return "" if re.fullmatch(r"_(child\d+|container\d+|nolegend_)", label) else label


def legend(figure: "Figure", columns: int = 4) -> None:
    """One legend for all panels, below them, where it covers no data."""
    drawn: list[Any] = [
        each
        for axes in figure.axes
        for each in (*axes.lines, *axes.collections, *axes.patches, *axes.containers)
    ]
    entries = {name: each for each in drawn if (name := _name(each))}
    for earlier in figure.legends[:]:
        earlier.remove()
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def svg(figure: "Figure") -> str:
    # Laid out here, as saving would otherwise draw it all twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    # A hundredth of a point is finer than any screen, and makes the file a third smaller.
    return re.sub(r'(?<= d=")[^"]*|(?<= [xy]=")[^"]*', _rounded, text.getvalue())


def _rounded(numbers: re.Match[str]) -> str:
    return " ".join(re.sub(r"(\.\d\d)\d+", r"\1", numbers[0]).split())


def points(figure: "Figure") -> Iterator[tuple[str, str, str, float]]:
    """The panel, series, x and y of what a figure plots. A category's x is its name."""
    for axes in figure.axes:
        panel = "; ".join(
            filter(None, [axes.get_title("left"), axes.get_title(), axes.get_ylabel()])
        )
        names = dict(enumerate(_categories(axes)))
        for place, line in enumerate(axes.lines, start=1):
            if line.get_transform() is axes.transData:  # and so is no reference line
                for x, y in np.asarray(line.get_xydata()).tolist():
                    if np.isfinite([x, y]).all():
                        series = _name(line) or f"line {place}"
                        yield panel, series, names.get(round(x), f"{x:.10g}"), y


def _categories(axes: "Axes") -> list[str]:
    """The names under the x axis, if its ticks are 0, 1, 2 and so on."""
    ticks = axes.get_xticks()
    is_numbered = np.array_equal(ticks, np.arange(len(ticks)))
    if not is_numbered or axes.get_xlim() != (-0.5, len(ticks) - 0.5):
        return []
    return [" ".join(label.get_text().split()) for label in axes.get_xticklabels()]
