"""What a registered probe is fitted to: its targets, folds and control task."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.columns import has_doubtful_comma, label_key, number_in
from layerclaims.kinds import sets
from layerclaims.kinds.texts.rows import Rows
from layerclaims.kinds.texts.schema import Probe
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.probing import Metric

MAX_CLASSES = 100
NUMBERED_CLASSES = 20  # whole numbers with up to so many values may be classes or a quantity
_MISSING = ("n/a", "#n/a", "nan")


class Task(NamedTuple):
    """One reading of a label. A quantity has no classes."""

    name: str
    metrics: tuple[Metric, ...]
    classes: Sequence[Any] = ()

    def targets(self, rows: Rows, probe: Probe) -> Array:
        """Shape (rows, columns)."""
        labels, places = values(rows, probe), {name: i for i, name in enumerate(self.classes)}
        for row in rows.file_order:
            if labels[row] not in places if places else isinstance(labels[row], str):
                raise LayerclaimsError(
                    f"{rows.where(row)} has the label {labels[row]!r:.60}, unlike any in the set "
                    f"{probe.set} that the probe is fitted on. Correct it, or delete the row."
                )
        if not places:
            return floats(labels)[:, None]
        found = np.eye(len(places))[[places[label] for label in labels]]
        return found[:, 1:] if len(places) == 2 else found


def _is_number(label: str, decimal: str | None) -> bool:
    return math.isfinite(number_in(label, decimal)) and label_key(label) not in ("yes", "no")


def values(rows: Rows, probe: Probe) -> list[Any]:
    """The labels, as numbers or as names without their case."""
    found = rows.column("label", probe.label)
    if not isinstance(found[0], str):
        return found
    words = [row for row in rows.file_order if not _is_number(found[row], rows.spec.decimal)]
    if 0 < len(words) < len(found) / 2:
        raise LayerclaimsError(
            f"{rows.where(words[0])} has the label {found[words[0]]!r:.60}, among numbers. "
            "Correct it or delete the row; if it is a class, name every class in words."
        )
    for row in (row for row in words if label_key(found[row]) in _MISSING):
        raise LayerclaimsError(
            f"{rows.where(row)} has the label {found[row]!r}, which marks a missing one. "
            "Fill it in or delete the row; if it is a class, give it another name."
        )
    for row in () if words else rows.file_order:
        if has_doubtful_comma(found[row], rows.spec.decimal):
            raise LayerclaimsError(
                f"{rows.where(row)} has the label {found[row]!r}, whose comma may mark decimals "
                'or thousands. Set decimal = "," or decimal = ".".'
            )
    return [label_key(each) for each in found]


def tasks(rows: Rows, probe: Probe) -> list[Task]:
    """Two values are two classes, and names are classes. A few whole numbers are read both ways."""
    classes = sorted(set(values(rows, probe)))
    if len(classes) < 2 or (isinstance(classes[0], str) and len(classes) > MAX_CLASSES):
        raise LayerclaimsError(
            f"{rows.path}: the label {probe.label!r} has {len(classes):,} values. A probe "
            f"needs from 2 to {MAX_CLASSES} classes, or numbers."
        )
    if len(classes) == 2:
        return [Task("classes", ("auc", "accuracy", "r2"), classes)]
    many, quantity = Task("classes", ("auc", "accuracy"), classes), Task("quantity", ("r2",))
    if isinstance(classes[0], str):
        return [many]
    may_be_classes = len(classes) <= NUMBERED_CLASSES and all(isinstance(c, int) for c in classes)
    return [many, quantity] if may_be_classes else [quantity]


def _places(names: Sequence[Any]) -> Array:
    """Each name's place among the sorted ones."""
    places = {name: place for place, name in enumerate(sorted(set(names)))}
    return np.array([places[name] for name in names])


def folds(rows: Rows, probe: Probe) -> Array:
    """Each row's fold. Labels have no say in it, so shuffling them is an exact test."""
    if isinstance(probe.folds, int):
        if (count := rows.units.max() + 1) < probe.folds:
            raise LayerclaimsError(
                f"{rows.path}: has {count} groups of rows, too few for {probe.folds} folds. A text "
                "that is in two groups joins them. Lower folds, or name a finer group."
            )
        found = _places(rows.groups) % probe.folds
    else:
        found, firsts = _places(rows.column("folds", probe.folds)), dict[int, int]()
        for row in rows.file_order:
            if found[first := firsts.setdefault(rows.units[row], row)] != found[row]:
                raise LayerclaimsError(
                    f"{rows.where(row)} shares its group or its text with row {rows.numbers[first]}"
                    ", and is in another fold. Put them in one, or set folds to a number."
                )
    labels = _places(values(rows, probe))
    if any(len(set(labels[found != fold])) < 2 for fold in np.unique(found)):
        raise LayerclaimsError(
            f"{rows.path}: without one of its folds, the label {probe.label!r} has one value or "
            "none, so nothing can be learned. Give folds a column that spreads the labels out."
        )
    return np.asarray(found)


def control_rows(rows: Rows, probe: Probe, seed: int) -> Array:
    """For each row, the random row whose label its word type takes (Hewitt and Liang 2019)."""
    assert probe.control
    types = np.asarray(sets.numbered([str(each) for each in rows.column("control", probe.control)]))
    return np.asarray(np.random.default_rng(seed).integers(len(rows), size=types.max() + 1)[types])
