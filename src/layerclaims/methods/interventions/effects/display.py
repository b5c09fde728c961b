"""Print and plot the effects of an experiment."""

import functools
import html
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import counted, number, printable
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.effects.data import CAPTURES, EffectData
from layerclaims.plotting import charts, figures
from layerclaims.plotting.overview import RANKED_ENTRIES, NullComparison, Overview, describe_sample
from layerclaims.stats import labels
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LISTED_CELLS = 5


def is_change(data: EffectData) -> bool:
    """Tell whether the effects are differences from the unedited run, which have either sign."""
    return data.is_edit and data.metric != "kl"


def effect_label(data: EffectData) -> str:
    """Say what the effects are of, as in "Change in logit difference"."""
    if is_change(data):
        return f"Change in {data.quantity}"
    return data.quantity[:1].upper() + data.quantity[1:]


def summary(data: EffectData, effect: Estimate) -> str:
    """Describe a result in a few lines, given effects whose intervals hold over the grid."""
    heading = f"{effect_label(data)} ({data.method}), over {data.sample.rows:,} rows"
    if not data.axes:
        return ". ".join([f"{heading}: {effect.brief}", *_remarks(data, effect)])
    grid = " × ".join(counted(len(entries), axis) for axis, entries in data.axes.items())
    if not effect.value.size:
        return "\n".join([f"{heading} and {grid}.", *_remarks(data, effect)])
    coverage = "" if effect.defect else ", with 95% intervals that hold over the grid"
    lines = [f"{heading} and {grid}. The strongest{coverage}:"]
    for cell in _strongest_cells(effect, _LISTED_CELLS):
        name = printable(labels.cell_name(data.axes, cell))
        lines.append(f"  {name}: {effect[np.unravel_index(cell, effect.shape)].brief}")
    return "\n".join([*lines, *_remarks(data, effect)])


def _strongest_cells(effect: Estimate, count: int) -> Array:
    """Return the places in the flattened grid of the effects that lie furthest from zero."""
    return np.argsort(-np.abs(effect.value).ravel(), kind="stable")[:count]


def overview(data: EffectData, effect: Estimate, simultaneous: Estimate) -> Overview:
    """Say what the report shows. The intervals of `simultaneous` hold over the whole grid."""
    label = effect_label(data)
    if data.method.startswith("direct "):
        label += ", by the direct path to the logits"
    entries = {}
    draws_by_entry = {}
    for cell in _strongest_cells(effect, RANKED_ENTRIES):
        position = np.unravel_index(cell, effect.shape) if data.axes else ()
        name = labels.cell_name(data.axes, cell) if data.axes else "all rows"
        if list(data.axes) == ["block", "head"]:
            name = f"head {name}"
        entries[name] = simultaneous[position] if data.axes else effect
        if data.drawn_changes is not None:
            draws_by_entry[name] = data.drawn_changes[position][1:]

    null = None
    if draws_by_entry:
        strongest = next(iter(entries))
        null_label = f"{label}, where it is strongest" if data.axes else label
        noun = "random direction" if data.draws_directions else "random set of as many heads"
        null = NullComparison(null_label, entries[strongest], draws_by_entry[strongest], noun)
    about_entries = ""
    if data.axes:
        about_entries = (
            f"These are up to {RANKED_ENTRIES} cells of each model, from the furthest from zero "
            "down. Their intervals and p-values allow for that search."
        )
    # A result of one number that has a null is already drawn beside that null.
    has_figure = effect.value.size > 0 and (data.axes or null is None)
    return Overview(
        label,
        describe_sample(data.sample),
        entries,
        about_entries,
        values=effect if has_figure else None,
        is_change=is_change(data),
        draw=functools.partial(plot, data, effect) if has_figure else None,
        null=null,
    )


def _remarks(data: EffectData, effect: Estimate) -> list[str]:
    """Write the sentences that follow the numbers."""
    sentences = []
    if effect.defect:
        reason, remedy = effect.defect.args
        sentences.append(f"It has no interval, as {reason}. {remedy}.")
    if data.precision_error is not None:
        sentences.append(
            f"The model's own rounding gives an error of {number(data.precision_error, 2)} "
            "in each row. No effect below that can support a claim."
        )
    for prefix in CAPTURES:
        names = ", ".join(map(repr, data.arrays_under(prefix)))
        if names:
            sentences.append(f"`{prefix}` holds {names}.")
    return sentences


def as_html(text: str, figure: "Figure | None") -> str:
    """Show a summary in a notebook, below its figure if it has one."""
    escaped = f"<pre>{html.escape(text)}</pre>"
    if figure is None:
        return escaped
    with charts.style():
        svg = charts.to_svg(figure)
    return svg[svg.find("<svg") :] + escaped


def plot(data: EffectData, effect: Estimate) -> "Figure":
    """Draw the effects in the form that suits their axes."""
    label, axes = effect_label(data), dict(data.axes)
    if not axes:
        if data.drawn_changes is not None:
            null = data.drawn_changes[1:]
            return figures.histogram(null, label, "random", {"chosen": float(effect)})
        return figures.histogram(data.change, label, "rows", {"mean": float(effect)})
    if not effect.value.size:
        raise LayerclaimsError(
            "This result has no conditions, so it has no effect to plot. Read what it captured, "
            "or give `intervene` a condition."
        )
    if data.tokens and "position" in axes:
        axes["position"] = _positions_with_tokens(data)
    effect = replace(effect, axes=axes, draws=None)
    if list(axes) == ["condition"]:
        return figures.named_points([str(name) for name in axes["condition"]], effect, label)
    if list(axes) == ["scale"]:
        order = np.argsort(axes["scale"])
        curve = np.asarray(axes["scale"])[order], effect[order]
        return figures.curves([figures.Panel({"": curve}, "Scale", label)])
    if len(axes) == 1:
        return figures.profiles({"": effect}, label)
    return figures.heatmaps({"": effect}, label, centred=is_change(data))


def _positions_with_tokens(data: EffectData) -> list[str]:
    """Label each position with the first row's token there, as in "2 key"."""
    names = []
    for position in data.axes["position"]:
        if isinstance(position, int) and -len(data.tokens) <= position < len(data.tokens):
            names.append(f"{position} {data.tokens[position].strip()}")
        else:
            names.append(str(position))
    return names
