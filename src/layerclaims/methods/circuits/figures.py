"""Draw a circuit as a graph, and the results of its tests."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits.graph import nodes_of
from layerclaims.methods.interventions.blocks import parse_heads
from layerclaims.plotting import charts, figures
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_EDGES = 1000  # that a graph shows
_ROW_HEIGHT = 0.36  # inches
_INPUT_NAMES = {"<q>": "to a query", "<k>": "to a key", "<v>": "to a value"}
_OTHER_INPUT = "to an MLP or the logits"
_EDGE_COLOURS = dict(zip(_INPUT_NAMES.values(), charts.COLOURS, strict=False))
_EDGE_COLOURS[_OTHER_INPUT] = charts.GREY


def node_position(node: str) -> tuple[float, int]:
    """Give a node's depth and head, by which nodes sort in the model's order."""
    numbers = [int(number) for number in re.findall("[0-9]+", node)]
    if node.startswith("a"):
        return numbers[0], numbers[1]
    if node.startswith("m"):
        return numbers[0] + 0.5, 0
    return (-1 if node == "input" else np.inf), 0


def _layout(nodes: Sequence[str]) -> dict[str, Array]:
    """Give each depth that has a node a row, and spread that row's nodes evenly from -1 to 1.

    A lone node leans to the left or the right in turn, so that edges do not pass through it.
    """
    points = {}
    ordered = sorted(nodes, key=node_position)
    rows = itertools.groupby(ordered, key=lambda node: node_position(node)[0])
    for height, (_, row) in enumerate(rows):
        names = list(row)
        across = np.linspace(-1, 1, len(names) + 2)[1:-1]
        if len(names) == 1 and names[0] not in ("input", "logits"):
            across += 0.3 * np.sin(2.4 * height)
        for name, x in zip(names, across, strict=True):
            points[name] = np.array([x, height])
    return points


def _arc(start: Array, end: Array, bend: float) -> Array:
    """Return points of shape (steps, 2) along an edge. A longer edge bows further to the side."""
    shares = np.linspace(0, 1, 17)[:, None]
    sideways = np.array([bend * np.sqrt(end[1] - start[1]), 0])
    return np.asarray(start + shares * (end - start) + shares * (1 - shares) * sideways)


def _draw_nodes(axes: "Axes", points: dict[str, Array]) -> None:
    box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": charts.GREY}
    for name, (x, y) in points.items():
        axes.text(x, y, name, ha="center", va="center", fontsize=7, bbox=box)


def _input_label(edge: str) -> str:
    """Say, for the legend, which kind of input an edge feeds."""
    return _INPUT_NAMES.get(edge[-3:], _OTHER_INPUT)


def graph(edges: Sequence[str], scores: Array) -> "Figure":
    """Draw edges from the input at the bottom to the logits at the top, as wide as their scores."""
    from matplotlib.collections import LineCollection

    strongest = np.argsort(-np.abs(scores), kind="stable")[:_MOST_EDGES]
    nodes = {node for index in strongest for node in nodes_of(edges[index])}
    points = _layout([*nodes | {"input", "logits"}])
    row_count = int(points["logits"][1]) + 1
    widths = 0.3 + 2.7 * np.sqrt(np.abs(scores) / (np.abs(scores).max(initial=0) or 1))
    if len(np.unique(widths)) == 1:  # A circuit that was built by hand has no scores.
        widths = np.ones(len(edges))

    with charts.style():
        figure, (axes,) = charts.new_figure(height=1 + _ROW_HEIGHT * row_count)
        for number, (label, colour) in enumerate(_EDGE_COLOURS.items()):
            chosen = [index for index in strongest if _input_label(edges[index]) == label]
            arcs = []
            for index in chosen:
                sender, receiver = nodes_of(edges[index])
                outwards = 1 if points[sender][0] + points[receiver][0] > 0 else -1
                arcs.append(_arc(points[sender], points[receiver], outwards * 0.08 * (1 + number)))
            if arcs:
                lines = LineCollection(arcs, colors=colour, linewidths=widths[chosen], alpha=0.55)
                lines.set_label(label)
                axes.add_collection(lines)
        _draw_nodes(axes, points)
        axes.set(xlim=(-1, 1), ylim=(-0.5, row_count - 0.5))
        axes.set_axis_off()
        if len(edges) > _MOST_EDGES:
            axes.set_title(f"The strongest {_MOST_EDGES:,} of {len(edges):,} edges")
        charts.add_legend(figure)
    return figures.displayable(figure)


def heads_by_place(groups: Sequence[tuple[object, Sequence[str]]]) -> "Figure":
    """Mark the heads that are kept at each place, on a grid of blocks and heads."""
    with charts.style():
        figure, (axes,) = charts.new_figure(height=4.4)
        offsets = charts.side_by_side_offsets(len(groups))
        for index, (place, names) in enumerate(groups):
            blocks, heads = np.array(parse_heads(names)).T
            colour = charts.COLOURS[index % len(charts.COLOURS)]
            label = printable("-".join(place) if isinstance(place, tuple) else str(place))
            axes.plot(heads + offsets[index], blocks, "s", color=colour, markersize=8, label=label)
        axes.set(xlabel="Head", ylabel="Block")
        axes.locator_params(integer=True)
        charts.add_legend(figure)
    return figures.displayable(figure)


def senders(names: Sequence[str], effects: Array, label: str) -> "Figure":
    """Draw a heat map of the senders' effects by block and head. The input is below block 0."""
    positions = [node_position(name) for name in names]
    block_count = int(max(depth for depth, _ in positions) + 1)
    head_count = 1 + max(head for _, head in positions)
    values = np.full((1 + block_count, head_count + 1), np.nan)
    for name, (depth, head), effect in zip(names, positions, effects, strict=True):
        values[int(depth + 1), head if name.startswith("a") else -1] = effect
    axes = {"block": ["input", *map(str, range(block_count))]}
    axes["head"] = [*map(str, range(head_count)), "MLP"]
    return figures.heatmaps({"": Estimate(values, axes=axes)}, label)


def curves(percentages: Array, faithfulness: Mapping[str, Estimate]) -> "Figure":
    """Draw each named faithfulness against the percentage of the edges that a circuit keeps."""
    panel = figures.Panel(
        {name: (percentages, curve) for name, curve in faithfulness.items()},
        "Edges kept before pruning (%)",
        "Faithfulness",
        log=True,
        references={"the whole model": 1},
    )
    return figures.curves([panel])


def distribution(values: Array, of_what: str, faithfulness: float) -> "Figure":
    """Draw the faithfulness of random circuits or of rows, and mark that of the circuit."""
    if np.isnan(faithfulness):
        raise LayerclaimsError("The faithfulness is undefined, so there is nothing to draw.")
    finite = values[np.isfinite(values)]
    return figures.histogram(finite, "Faithfulness", of_what, {"the circuit": faithfulness})
