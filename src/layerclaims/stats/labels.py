"""The named axes of a grid: turn their labels into positions, and follow them through indexing.

With the axes block, place and head, these keys all work::

    grid[9, "subject", 6]
    grid["75%", "subject", "6"]
    grid["block 9, place subject, head 6"]
    grid["9.6"]  # every place of that head

A condition goes by the name that its user gave it, and a scale by its number: ``grid["0.5"]``.
"""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerclaims.stats.arrays import Array

Label = int | float | str
# Each axis's name and the labels of its entries, in the order of the array's axes.
Axes = Mapping[str, Sequence[Label]]

_UNNAMED = re.compile(r"axis \d+")
_NOT_DEPTHS = ("condition", "scale")  # axes on which "50%" is no share of the depth
_HEAD = re.compile(r"(?:head )?(\d+)\.(\d+)")
_PERCENTAGE = re.compile(r"\d+(\.\d*)?%|\.\d+%")
_NUMBER_AND_TOKEN = re.compile(r"(\d+) .*", re.DOTALL)  # as a plot labels a position


def unnamed_axes(shape: tuple[int, ...]) -> dict[str, Sequence[Label]]:
    """Return the axes "axis 0", "axis 1" and so on, whose labels are the entries' positions."""
    return {f"axis {number}": range(length) for number, length in enumerate(shape)}


def is_unnamed(axis: str) -> bool:
    """Say whether an axis has only the kind of name that `unnamed_axes` gives."""
    return _UNNAMED.fullmatch(axis) is not None


def cell_name(axes: Axes, cell: int) -> str:
    """Name a cell, given by its place in the flattened grid, as "9.6" or "block 9, position 2"."""
    positions = np.unravel_index(cell, [len(labels) for labels in axes.values()])
    chosen = {}
    for (axis, labels), position in zip(axes.items(), positions, strict=True):
        chosen[axis] = labels[int(position)]
    if list(chosen) == ["condition"]:
        return str(chosen["condition"])
    if list(chosen) == ["block", "head"]:
        return "{block}.{head}".format(**chosen)
    return ", ".join(f"{axis} {label}" for axis, label in chosen.items())


def _at_depth(percentage: str, axis: str, length: int) -> int:
    """Return the position at a share of the depth, rounded down. Block b reads layer b."""
    share = float(percentage[:-1])
    if axis == "block" and share <= 100:
        return min(math.floor(share * length / 100), length - 1)
    return math.floor(share * (length - 1) / 100)


def scale_label(scale: float | str) -> int | float:
    """Return the label of a steering scale, which prints as -2 or 0.5 and never as -2.0."""
    number = float(str(scale))  # by way of its text, so that a float32 of 0.1 stays 0.1
    return int(number) if number.is_integer() else number


def _position(key: object, axis: str, labels: Sequence[Label]) -> object:
    """Turn a label, or each label of a list, into a position. Other keys stay as they are."""
    if isinstance(key, list):
        return [_position(entry, axis, labels) for entry in key]
    if not isinstance(key, str):
        return key
    names = [str(label) for label in labels]
    spellings = [key, key.removeprefix(f"{axis} ")]
    if axis == "axis 0":  # which holds the layers in most statistics
        spellings.append(key.removeprefix("layer "))
    if axis == "position":
        spellings.append(_NUMBER_AND_TOKEN.sub(r"\1", key))
    if axis == "scale":  # a DataFrame prints the scale -2 as -2.0
        with contextlib.suppress(ValueError):
            spellings.append(str(scale_label(spellings[-1])))
    for spelling in spellings:
        if spelling in names:
            return names.index(spelling)
    is_numbered = names == [str(number) for number in range(len(names))]
    if _PERCENTAGE.fullmatch(key) and is_numbered and axis not in _NOT_DEPTHS:
        return _at_depth(key, axis, len(names))
    raise KeyError(f"{key!r} is not one of {', '.join(names)}")


def _labels_in(name: object, axes: Axes) -> dict[str, str]:
    """Read the name of a cell as a label for each axis that it mentions. Other keys give {}."""
    if not isinstance(name, str) or name in next(iter(axes.values())):
        return {}
    head = _HEAD.fullmatch(name)
    if head and "block" in axes and "head" in axes:
        return {"block": head[1], "head": head[2]}
    every_axis = ", ".join(f"{re.escape(axis)} (.+)" for axis in axes)
    cell = re.fullmatch(every_axis, name)
    return dict(zip(axes, cell.groups(), strict=True)) if cell else {}


def _spread_over_axes(keys: tuple[Any, ...], axes: Axes) -> tuple[Any, ...]:
    """Replace a leading name of a cell, or a list of such names, by a key for each axis."""
    is_list = isinstance(keys[0], list)
    names = keys[0] if is_list else [keys[0]]
    cells = [_labels_in(name, axes) for name in names]
    if not cells or not all(cells):
        return keys
    remaining = list(keys[1:])
    spread: list[Any] = []
    for axis in axes:
        if axis in cells[0]:
            labels = [cell[axis] for cell in cells]
            spread.append(labels if is_list else labels[0])
        elif remaining:
            spread.append(remaining.pop(0))
        else:
            spread.append(slice(None))
    return (*spread, *remaining)


def _axes_taken(key: object) -> int:
    """Count the axes that one key of a NumPy index uses up."""
    if key is None or key is Ellipsis:
        return 0
    if isinstance(key, np.ndarray) and key.dtype == bool:
        return key.ndim
    return 1


def positions(key: object, axes: Axes) -> tuple[Any, ...]:
    """Return the NumPy index that a key means, with every label turned into a position."""
    keys = key if isinstance(key, tuple) else (key,)
    if not axes or not keys:
        return keys
    keys = _spread_over_axes(keys, axes)
    named_axes = list(axes.items())
    index: list[Any] = []
    axis = 0
    for entry in keys:
        if axis < len(axes):
            name, labels = named_axes[axis]
            index.append(_position(entry, name, labels))
        else:
            index.append(entry)  # NumPy will say that there are too many indices.
        axis += _axes_taken(entry)
        if entry is Ellipsis:
            axis += len(axes) - sum(map(_axes_taken, keys))
    return tuple(index)


def axes_after(index: tuple[Any, ...], axes: Axes, serial_numbers: Array) -> Axes | None:
    """Return the axes that an index of positions leaves, or None if they would say nothing.

    `serial_numbers` holds the entries of the flattened grid that it picks, in the result's shape.
    """
    keys: list[Any] = []
    for key in index:
        if key is Ellipsis:
            keys += [slice(None)] * (len(axes) - len(index) + 1)
        else:
            keys.append(key)
    keys += [slice(None)] * (len(axes) - len(keys))
    if not all(isinstance(key, int | np.integer | slice) for key in keys):
        return _axes_of_picked_rows(index[0], axes, serial_numbers)
    kept = []
    for (axis, labels), key in zip(axes.items(), keys, strict=True):
        if isinstance(key, slice):
            kept.append((axis, labels[key]))
    return _tidied(kept)


def _axes_of_picked_rows(first_key: Any, axes: Axes, serial_numbers: Array) -> Axes | None:
    """Label the result of an index with lists or masks, by the row that each entry came from.

    Such an index can merge axes, so their names are lost. But a layer still keeps its own number.
    """
    keeps_rows = first_key is Ellipsis or isinstance(first_key, slice) or np.ndim(first_key) > 0
    if not (keeps_rows and serial_numbers.ndim and serial_numbers.size):
        return None
    first_entries = serial_numbers.reshape(len(serial_numbers), -1)[:, 0]
    rows = np.unravel_index(first_entries, [len(labels) for labels in axes.values()])[0]
    row_labels = next(iter(axes.values()))
    picked = unnamed_axes(serial_numbers.shape)
    picked["axis 0"] = [row_labels[row] for row in rows]
    return _tidied(list(picked.items()))


def shared_axes(grids: Sequence[Axes]) -> Axes | None:
    """Return the axes of an elementwise function of grids that have one shape.

    An axis keeps the first grid's name and labels only if all the grids label it alike. So the
    entries of ``x[1:] - x[:-1]`` have only their positions.
    """
    shared: list[tuple[str, Sequence[Label]]] = []
    for versions in zip(*(grid.items() for grid in grids), strict=True):
        axis, labels = versions[0]
        spellings = {tuple(map(str, other_labels)) for _, other_labels in versions}
        if len(spellings) == 1:
            shared.append((axis, labels))
        else:
            shared.append((f"axis {len(shared)}", range(len(labels))))
    return _tidied(shared)


def _tidied(axes: Sequence[tuple[str, Sequence[Label]]]) -> Axes | None:
    """Renumber the unnamed axes. Return None if no axis has a name or any labels but positions."""
    tidied = {}
    is_informative = False
    for number, (axis, labels) in enumerate(axes):
        if is_unnamed(axis):
            tidied[f"axis {number}"] = labels
            is_informative |= list(labels) != list(range(len(labels)))
        else:
            tidied[axis] = labels
            is_informative = True
    return tidied if is_informative else None
