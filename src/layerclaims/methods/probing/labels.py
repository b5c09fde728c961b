"""What a probe predicts: classes, or one or more quantities, encoded as numbers to fit."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layerclaims.datasets.cells import spelling_key
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.probing import label_checks
from layerclaims.methods.reading.states import values_of
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.origins import FEWEST_UNITS

MAX_CLASSES = 1000


def label_names(labels: ArrayLike) -> tuple[str, ...]:
    """Name each column of labels as pandas does, or else as "label" or by its position."""
    column_count = math.prod(np.shape(labels)[1:])
    names = getattr(labels, "columns", [getattr(labels, "name", None) or "label"])
    if len(names) != column_count:
        names = range(column_count)
    return tuple(str(name) for name in names)


@dataclass(frozen=True, eq=False)
class Labels:
    """The encoded labels of some rows, with what is needed to decode a prediction.

    Attributes
    ----------
    values : For classes, each row's position in `classes`, of shape (rows,). For quantities,
        `(quantity - centre) / scale`, of shape (rows, columns).
    names : The name of each column that the user gave.
    classes : The classes of the training rows in sorted order, and then any that only a transfer's
        rows have. It is empty for quantities.
    score_columns : How many scores the probe gives a row: one for two classes, and otherwise one
        for each training class or each quantity.
    has_r2 : Whether the labels can be read as numbers, so that an R² means something.
    centre, scale : Each quantity's mean and standard deviation, of shape (columns,).
    are_declared_classes : Whether the user set `classes` to true, which turns off the checks for
        labels that look like mistakes.
    """

    values: Array
    names: tuple[str, ...]
    classes: tuple[str | float, ...] = ()
    score_columns: int = 1
    has_r2: bool = True
    centre: Array | float = 0
    scale: Array | float = 1
    are_declared_classes: bool = False

    @classmethod
    def of(cls, raw_labels: ArrayLike, classes: bool | None = None) -> Self:
        """Check and encode a user's labels, of shape (rows,) or (rows, columns).

        Text is always classes, and several columns are always quantities, so a value of `classes`
        that says otherwise is refused. For one column of numbers `classes` decides. If that is
        None, two values or a few whole numbers are classes.
        """
        labels = _as_numbers_or_text(raw_labels)
        names = label_names(raw_labels)
        column_varies = np.any(labels != labels[0], axis=0)
        if not column_varies.all():
            raise LayerclaimsError(
                f"The label {names[column_varies.argmin()]!r} has one value, so nothing can be "
                "learned. Add rows that have another."
            )

        if classes and labels.ndim > 1:
            raise LayerclaimsError(
                "`classes` is true, but several columns of labels are always fitted as quantities. "
                "Leave `classes` out, or probe each column by itself."
            )

        if _is_text(labels):
            if classes is False:
                raise LayerclaimsError(
                    f"`classes` is false, but the label {names[0]!r} is text, which can only be "
                    "classes. Leave `classes` out, or give the quantity as numbers."
                )
            if not classes:
                label_checks.refuse_missing_label_marks(labels, names)
                label_checks.refuse_quantity_as_text(labels)
            return cls._of_classes(labels, names, are_declared=bool(classes))

        are_classes = classes
        if classes is None:
            label_checks.refuse_missing_label_marks(labels, names)
            are_classes = _numbers_look_like_classes(labels)
        if are_classes and labels.ndim == 1:
            return cls._of_classes(labels, names, are_declared=bool(classes))
        return cls._of_quantities(labels, names)

    @classmethod
    def _of_quantities(cls, labels: Array, names: tuple[str, ...]) -> Self:
        """Standardise each column of numbers."""
        quantities = floats(labels).reshape(len(labels), -1)
        centre = quantities.mean(axis=0)
        deviations = quantities - centre
        # Dividing by the largest deviation first keeps the squares from overflowing or vanishing.
        largest = np.abs(deviations).max(axis=0)
        scale = largest * (deviations / largest).std(axis=0)
        return cls(deviations / scale, names, score_columns=len(names), centre=centre, scale=scale)

    @classmethod
    def _of_classes(cls, labels: Array, names: tuple[str, ...], *, are_declared: bool) -> Self:
        """Number the classes of labels of shape (rows,), in sorted order."""
        classes, class_numbers = np.unique(labels, return_inverse=True)
        if len(classes) > MAX_CLASSES:
            raise LayerclaimsError(
                f"The label {names[0]!r} has {len(classes):,} values, and a probe takes up to "
                f"{MAX_CLASSES:,} classes. Merge some classes, or give a quantity as numbers."
            )
        has_two_classes = len(classes) == 2
        may_be_ratings = not _is_text(labels) and not are_declared
        return cls(
            class_numbers,
            names,
            classes=tuple(classes.tolist()),
            score_columns=1 if has_two_classes else len(classes),
            has_r2=has_two_classes or may_be_ratings,
            are_declared_classes=are_declared,
        )

    @property
    def training_class_count(self) -> int:
        """How many of the `classes` the probe was fitted to tell apart."""
        return max(self.score_columns, 2)

    @property
    def marks_counted_as_classes(self) -> list[int]:
        """The classes, such as -1 or -100, that could be taken to mean "no label"."""
        return label_checks.missing_label_marks(self.classes)

    def refuse_misspelled_classes(self) -> None:
        """Refuse a class of a few rows that is spelled almost as a common one is.

        A study checks its files for such slips as it reads them. A notebook's labels need this.
        """
        are_words = bool(self.classes) and isinstance(self.classes[0], str)
        if self.are_declared_classes or not are_words:
            return
        counts = np.bincount(self.values)
        commonest_by_spelling: dict[str, int] = {}
        for number in np.argsort(-counts, kind="stable").tolist():
            spelling = spelling_key(str(self.classes[number]))
            commonest = commonest_by_spelling.setdefault(spelling, number)
            if counts[number] < FEWEST_UNITS <= counts[commonest]:
                raise LayerclaimsError(
                    f"The row at position {np.argmax(self.values == number)} has the label "
                    f"{self.classes[number]!r:.60}, which is nearly "
                    f"{self.classes[commonest]!r:.60}. Correct it, or pass `classes=True` if they "
                    "are different classes."
                )

    def encode(self, raw_labels: ArrayLike) -> Self:
        """Encode other rows' labels as these were. A new class gets the next free number."""
        labels = _as_numbers_or_text(raw_labels)
        if self.classes:
            return self._encode_classes(labels)
        if _is_text(labels) or labels[0].size != self.score_columns:
            raise LayerclaimsError(
                f"The probe predicts {self.score_columns} numbers for each row, and the labels of "
                "the other rows do not match. Give them as that many columns of numbers."
            )
        quantities = labels.reshape(len(labels), -1)
        return replace(self, values=(quantities - self.centre) / self.scale)

    def _encode_classes(self, labels: Array) -> Self:
        if labels.ndim == 1 and not self.are_declared_classes:
            label_checks.refuse_new_marks(labels, self.names[0], self.classes)
        row_labels = labels.tolist()
        if labels.ndim > 1 or set(row_labels).isdisjoint(self.classes):
            raise LayerclaimsError(
                f"None of these labels, such as {row_labels[0]!r:.60}, is among the probe's "
                f"classes, such as {self.classes[0]!r:.60}. Write them as the training rows do."
            )
        new_classes = sorted(set(row_labels) - set(self.classes))
        classes = (*self.classes, *new_classes)
        number_of = {label: number for number, label in enumerate(classes)}
        class_numbers = np.array([number_of[label] for label in row_labels])
        # The R² of two classes reads them as 0 and 1, which leaves no number for a third.
        adds_a_third_class = self.score_columns == 1 and bool(new_classes)
        has_r2 = self.has_r2 and not adds_a_third_class
        return replace(self, values=class_numbers, classes=classes, has_r2=has_r2)

    def take(self, rows: Array) -> Self:
        """Return the labels of the rows that some positions or a mask pick."""
        return replace(self, values=self.values[rows])

    def class_counts(self, folds: Array) -> Array:
        """Count the rows of each fold and class. `folds` gives each row's fold, from 0."""
        counts = np.zeros((folds.max(initial=0) + 1, len(self.classes)))
        np.add.at(counts, (folds, self.values), 1)
        return counts

    def targets(self, values: Array, dtype: DTypeLike = np.float64) -> Array:
        """Turn encoded labels into the numbers that a probe is fitted to.

        Quantities are returned as they are. Classes, of any shape, get a last axis of
        `score_columns` indicators. The one indicator of two classes is 1 for the second.
        """
        if not self.classes:
            return values
        if self.score_columns == 1:
            return np.asarray(values[..., None] == 1, dtype)
        return np.asarray(values[..., None] == np.arange(self.score_columns), dtype)


def _is_text(labels: Array) -> bool:
    return labels.dtype.kind == "U"


def _numbers_look_like_classes(labels: Array) -> bool:
    distinct_count = len(np.unique(labels))
    are_integers = labels.dtype.kind in "iu"
    are_few = distinct_count <= label_checks.MAX_NUMBERED_CLASSES
    return distinct_count == 2 or (are_integers and are_few)


def _as_numbers_or_text(raw_labels: ArrayLike) -> Array:
    """Convert labels to numbers if they all are numbers, and otherwise to text.

    One column gets the shape (rows,), and several get (rows, columns).
    """
    labels = values_of(raw_labels, "A label")
    if labels.dtype.kind == "O" and all(isinstance(label, Real) for label in labels.flat):
        labels = np.array(labels.tolist())
        if labels.dtype.kind == "O":  # An integer is too large for 64 bits.
            labels = floats(labels)
    if labels.dtype.kind not in "biuf":
        labels = labels.astype(str)

    has_one_column = labels[0].size == 1
    if labels.ndim > 2 or (_is_text(labels) and not has_one_column):
        raise LayerclaimsError(
            "Several columns of labels must all be numbers. Probe each column by itself."
        )
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise LayerclaimsError("A label is infinite. Correct it, or leave its row out.")
    return labels.ravel() if has_one_column else labels
