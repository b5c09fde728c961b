"""What a registered probe is fitted to: its targets, folds and control task."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.cells import label_key
from layerclaims.kinds import sets
from layerclaims.kinds.texts.rows import Rows
from layerclaims.kinds.texts.schema import Probe
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.probing import Metric

MAX_CLASSES = 100
NUMBERED_CLASSES = 20  # whole numbers with up to so many values may be classes or a quantity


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


def values(rows: Rows, probe: Probe) -> list[Any]:
    return rows.labels("label", probe.label)


def tasks(rows: Rows, probe: Probe) -> list[Task]:
    """Two values are two classes, and names are classes. A few whole numbers are read both ways."""
    classes = sorted(set(values(rows, probe)))
    named = isinstance(classes[0], str) or probe.classes
    if len(classes) < 2 or (named and len(classes) > MAX_CLASSES):
        raise LayerclaimsError(
            f"{rows.path}: the label {probe.label!r} has {len(classes):,} values. A probe "
            f"needs from 2 to {MAX_CLASSES} classes, or numbers."
        )
    if len(classes) == 2:
        return [Task("classes", ("auc", "accuracy", "r2"), classes)]
    many, quantity = Task("classes", ("auc", "accuracy"), classes), Task("quantity", ("r2",))
    if named:
        return [many]
    may_be_classes = len(classes) <= NUMBERED_CLASSES and all(isinstance(c, int) for c in classes)
    return [many, quantity] if may_be_classes and probe.classes is None else [quantity]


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


def unseen(own: Rows, other: Rows, probe: Probe) -> Array:
    """Which rows of a transfer set share neither a text nor a group with the probe's own."""
    texts = {text for text, _ in own.trimmed}
    found = np.array([text not in texts for text, _ in other.trimmed])
    if (ours := own.spec.group) and not probe.same_groups:
        theirs = other.spec.group or (ours if isinstance(ours, str) and other.has(ours) else None)
        groups = set(map(label_key, own.column("group", ours)))
        found &= (
            [label_key(g) not in groups for g in other.column("group", theirs)] if theirs else True
        )
    return found


def control_rows(rows: Rows, probe: Probe, seed: int) -> Array:
    """For each row, the random row whose label its word type takes (Hewitt and Liang 2019)."""
    assert probe.control
    types = np.asarray(sets.numbered([str(each) for each in rows.column("control", probe.control)]))
    return np.asarray(np.random.default_rng(seed).integers(len(rows), size=types.max() + 1)[types])
