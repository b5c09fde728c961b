"""Turning the labels that a grid prints into positions along its axes.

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

Axes = Mapping[str, Sequence[int | float | str]]
_NOT_DEPTHS = ("condition", "scale")  # axes on which "50%" is no share of the depth
_HEAD = re.compile(r"(?:head )?(\d+)\.(\d+)")
_PERCENTAGE = re.compile(r"\d+(\.\d*)?%|\.\d+%")
_NUMBER_AND_TOKEN = re.compile(r"(\d+) .*", re.DOTALL)  # as a plot labels a position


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


def _position(key: Any, axis: str, labels: Sequence[int | float | str]) -> Any:
    """Turn a label, or each label of a list, into a position. Other keys stay as they are."""
    if isinstance(key, list):
        return [_position(entry, axis, labels) for entry in key]
    if not isinstance(key, str):
        return key
    names = [str(label) for label in labels]
    spellings = [key, key.removeprefix(f"{axis} ")]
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


def _labels_in(name: Any, axes: Axes) -> dict[str, str] | None:
    """Read the name of a cell as a label for each axis that it mentions, if it is such a name."""
    if not isinstance(name, str) or name in next(iter(axes.values())):
        return None
    head = _HEAD.fullmatch(name)
    if head and "block" in axes and "head" in axes:
        return {"block": head[1], "head": head[2]}
    every_axis = ", ".join(f"{re.escape(axis)} (.+)" for axis in axes)
    cell = re.fullmatch(every_axis, name)
    return dict(zip(axes, cell.groups(), strict=True)) if cell else None


def _spread_over_axes(keys: tuple[Any, ...], axes: Axes) -> tuple[Any, ...]:
    """Replace a leading name of a cell, or a list of such names, by a key for each axis."""
    is_list = isinstance(keys[0], list)
    names = keys[0] if is_list else [keys[0]]
    cells = [cell for name in names if (cell := _labels_in(name, axes))]
    if not cells or len(cells) < len(names):
        return keys
    remaining = list(keys[1:])
    spread: list[Any] = []
    for axis in axes:
        if axis in cells[0]:
            labels = [cell[axis] for cell in cells]
            spread.append(labels if is_list else labels[0])
        else:
            spread.append(remaining.pop(0) if remaining else slice(None))
    return (*spread, *remaining)


def _axes_taken(key: Any) -> int:
    """Count the axes that one key of a NumPy index uses up."""
    if key is None or key is Ellipsis:
        return 0
    if isinstance(key, np.ndarray) and key.dtype == bool:
        return key.ndim
    return 1


def positions(key: Any, axes: Axes) -> tuple[Any, ...]:
    """Return the NumPy index that a key means, with every label turned into a position."""
    keys = key if isinstance(key, tuple) else (key,)
    if not axes or not keys:
        return keys
    keys = _spread_over_axes(keys, axes)
    named_axes = list(axes.items())
    index: list[Any] = []
    axis = 0
    for entry in keys:
        index.append(_position(entry, *named_axes[axis]) if axis < len(axes) else entry)
        axis += _axes_taken(entry)
        if entry is Ellipsis:
            axis += len(axes) - sum(map(_axes_taken, keys))
    return tuple(index)


def axes_after(index: tuple[Any, ...], axes: Axes) -> Axes | None:
    """Return the axes that an index of positions leaves, or None if they have no names."""
    keys: list[Any] = []
    for key in index:
        if key is Ellipsis:
            keys += [slice(None)] * (len(axes) - len(index) + 1)
        else:
            keys.append(key)
    keys += [slice(None)] * (len(axes) - len(keys))
    if not all(isinstance(key, int | np.integer | slice) for key in keys):
        return None
    kept = {}
    for (axis, labels), key in zip(axes.items(), keys, strict=True):
        if isinstance(key, slice):
            kept[axis] = labels[key]
    return kept or None
