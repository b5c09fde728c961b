"""What a probe predicts: classes, or one or more quantities."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layerclaims.datasets.cells import looks_numeric, number_in, spelling_key
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.reading.states import values_of
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.origins import FEWEST

MAX_CLASSES = 1000
NUMBERED_CLASSES = 20  # whole numbers with up to so many values are classes, and have an R² too
# What data sets write where a row has no label. -100 is the index that PyTorch's losses ignore.
_MISSING_LABEL_MARKS = (-1, -9, -99, -100, -999, -9999, -99999, 99, 255, 999, 9999, 99999)
_FAR_ABOVE = 10  # A positive mark lies above the real labels by so many times their range.
_NUMBER_WITH_UNIT = re.compile(r"[$€£¥]?\s?[-+−]?\d[\d.,]*\s?[^\d\s]{0,12}")


def label_names(labels: ArrayLike) -> tuple[str, ...]:
    """Name each column of labels as pandas does, or else as "label" or by its position."""
    column_count = math.prod(np.shape(labels)[1:])
    names = getattr(labels, "columns", [getattr(labels, "name", None) or "label"])
    if len(names) != column_count:
        names = range(column_count)
    return tuple(str(name) for name in names)


def _typed(given: Any) -> Array:
    """Numbers if they all are, and otherwise text; with a second axis only for several columns."""
    found = values_of(given, "A label")
    if found.dtype.kind == "O" and all(isinstance(each, Real) for each in found.flat):
        found = np.array(found.tolist())
        found = floats(found) if found.dtype.kind == "O" else found  # as a huge integer leaves it
    found = found if found.dtype.kind in "biuf" else found.astype(str)
    if found.ndim > 2 or (found[0].size > 1 and found.dtype.kind == "U"):
        raise LayerclaimsError(
            "Several columns of labels must all be numbers. Probe each by itself."
        )
    if found.dtype.kind == "f" and not np.isfinite(found).all():
        raise LayerclaimsError("A label is infinite. Correct it, or leave its row out.")
    return found.ravel() if found[0].size == 1 else found


def _refuse_numbers_as_text(distinct: Array, numbers: Array) -> None:
    """One stray word is enough for pandas to read a column of numbers as text."""
    is_number = np.array([looks_numeric(e) and not e.isalpha() for e in distinct.tolist()])
    if is_number[numbers].mean() > 0.5 and len(distinct) > (
        NUMBERED_CLASSES if is_number.all() else 2
    ):
        raise LayerclaimsError(
            f"The labels are text, such as {str(distinct[is_number.argmin()])!r:.60}, though most "
            "look like numbers. Make them all numbers; or if they are classes, set classes to true."
        )


def _refuse_numbers_with_units(distinct: Array) -> None:
    """Many labels such as "1.5 kg" or "$20" are a quantity, and not one class each."""
    labels = distinct.tolist()
    if len(labels) > NUMBERED_CLASSES and all(map(_NUMBER_WITH_UNIT.fullmatch, labels)):
        raise LayerclaimsError(
            f"The labels are numbers with a unit, such as {labels[0]!r:.60}. Leave the unit out; "
            "or if they are classes, set classes to true."
        )


def _stands_apart(mark: int, others: Array) -> bool:
    """Whether a mark is unlike the other distinct labels. Among those, a word is NaN."""
    if len(others) < 2:
        return False
    numbers = others[~np.isnan(others)]
    if not len(numbers):
        return mark < 0
    if mark == -1:  # which is an ordinary value of a quantity, so it must stand beside classes
        are_few = len(numbers) <= NUMBERED_CLASSES or len(numbers) < len(others)
        return are_few and bool(np.all((numbers >= 0) & (numbers == np.round(numbers))))
    if mark < 0:
        return bool(numbers.min() >= 0 or numbers.min() - mark > np.ptp(numbers))
    return bool(mark - numbers.max() > _FAR_ABOVE * max(np.ptp(numbers), 1))


def _missing_label_marks(distinct: Sequence[Any]) -> list[int]:
    """List those of the distinct labels that may mean "no label", such as -100 beside 0 and 1."""
    numbers = floats([number_in(label) for label in distinct])
    is_real = ~np.isin(numbers, _MISSING_LABEL_MARKS) | (numbers == -1)  # as beside 1 it may be
    marks = []
    for mark in _MISSING_LABEL_MARKS:
        if mark in numbers and _stands_apart(mark, numbers[is_real & (numbers != mark)]):
            marks.append(mark)
    return marks


def _missing_label_error(column: Array, name: str, mark: int) -> LayerclaimsError:
    is_marked = np.array([number_in(label) == mark for label in column.tolist()])
    writers = "Data sets on the Hugging Face Hub" if mark in (-1, -100) else "Data sets often"
    return LayerclaimsError(
        f"The label {name!r} is {mark} in {is_marked.sum():,} of {len(column):,} rows, such as "
        f"that at position {is_marked.argmax()}. {writers} write {mark} where a row has no label. "
        f"Leave those rows out. If {mark} is a class, say so with `classes=True` in Python, or "
        "`classes = true` in the registration. If the label is a quantity, set that to false."
    )


def _refuse_missing_label_marks(labels: Array, names: Sequence[str]) -> None:
    """Refuse a number that may mean "no label". `labels` has shape (rows,) or (rows, columns)."""
    for name, column in zip(names, labels.reshape(len(labels), -1).T, strict=True):
        marks = _missing_label_marks(np.unique(column).tolist())
        if marks:
            raise _missing_label_error(column, name, marks[0])


@dataclass(frozen=True, eq=False)
class Labels:
    """`values` are each row's class by number; or its quantities, less `centre`, over `scale`."""

    values: Array
    names: tuple[str, ...]  # of the columns that were given
    classes: tuple[Any, ...] = ()  # those of the training rows come first
    columns: int = 1  # of a probe's scores
    has_r2: bool = True
    centre: Any = 0
    scale: Any = 1
    are_declared_classes: bool = False  # Whether the user set `classes` to true.

    @classmethod
    def of(cls, given: Any, classes: bool | None = None) -> Self:
        """Text, two values or a few whole numbers are classes, unless `classes` says otherwise."""
        found = _typed(given)
        names = label_names(given)
        distinct, numbers = np.unique(found, return_inverse=True)
        is_text, is_whole = found.dtype.kind == "U", found.dtype.kind in "iu"
        if not (varies := np.any(found != found[0], 0)).all():
            raise LayerclaimsError(
                f"The label {names[varies.argmin()]!r} has one value, so nothing can be learned. "
                "Add rows that have another."
            )
        if classes is None or (is_text and not classes):
            _refuse_missing_label_marks(found, names)
        if is_text and not classes:
            _refuse_numbers_as_text(distinct, numbers)
            _refuse_numbers_with_units(distinct)
        are_few = len(distinct) == 2 or (is_whole and len(distinct) <= NUMBERED_CLASSES)
        if found.ndim > 1 or not (is_text or (are_few if classes is None else classes)):
            quantities = floats(found).reshape(len(found), -1)
            centre = quantities.mean(axis=0)
            scale = np.abs(quantities - centre).max(axis=0)
            scale *= ((quantities - centre) / scale).std(axis=0)
            values = (quantities - centre) / scale
            return cls(values, names, columns=len(names), centre=centre, scale=scale)
        if len(distinct) > MAX_CLASSES:
            raise LayerclaimsError(
                f"The label {names[0]!r} has {len(distinct):,} values, and a probe takes up to "
                f"{MAX_CLASSES:,} classes. Merge some, or give numbers."
            )
        columns = 1 if len(distinct) == 2 else len(distinct)
        has_r2 = columns == 1 or not (is_text or classes)
        known = tuple(distinct.tolist())
        return cls(numbers, names, known, columns, has_r2, are_declared_classes=bool(classes))

    @property
    def marks_counted_as_classes(self) -> list[int]:
        """The classes, such as -1 or -100, that could be taken to mean "no label"."""
        return _missing_label_marks(self.classes)

    def _refuse_new_marks(self, labels: Array) -> None:
        """Refuse other rows' labels if they add a class that may mean "no label"."""
        new_classes = set(labels.tolist()) - set(self.classes)
        new_numbers = {number_in(label) for label in new_classes}
        new_numbers -= {number_in(label) for label in self.classes}
        for mark in (-1, *_missing_label_marks([*self.classes, *new_classes])):
            if mark in new_numbers:
                raise _missing_label_error(labels, self.names[0], mark)

    def refuse_slips(self) -> None:
        """Refuse a class of a few rows that is spelled almost as a common one is.

        A study checks its files for such slips as it reads them. A notebook's labels need this.
        """
        if self.are_declared_classes or not (self.classes and isinstance(self.classes[0], str)):
            return
        counts = np.bincount(self.values)
        commonest: dict[str, int] = {}
        for number in np.argsort(-counts, kind="stable").tolist():
            usual = commonest.setdefault(spelling_key(self.classes[number]), number)
            if counts[number] < FEWEST <= counts[usual]:
                raise LayerclaimsError(
                    f"The row at position {np.argmax(self.values == number)} has the label "
                    f"{self.classes[number]!r:.60}, which is nearly {self.classes[usual]!r:.60}. "
                    "Correct it, or pass `classes=True` if they are different classes."
                )

    def like(self, given: Any) -> Self:
        """Other rows' labels on this scale. A class that these lack gets a number of its own."""
        found = _typed(given)
        if not self.classes:
            if found.dtype.kind == "U" or found[0].size != self.columns:
                raise LayerclaimsError(f"The probe predicts {self.columns} numbers. Give as many.")
            return replace(self, values=(found.reshape(len(found), -1) - self.centre) / self.scale)
        own = found.tolist()
        if found.ndim == 1 and not self.are_declared_classes:
            self._refuse_new_marks(found)
        if found.ndim > 1 or set(own).isdisjoint(self.classes):
            raise LayerclaimsError(
                f"None of these labels, such as {own[0]!r:.60}, is among the probe's classes, such "
                f"as {self.classes[0]!r:.60}. Write them alike."
            )
        classes = (*self.classes, *sorted(set(own) - set(self.classes)))
        places = {each: place for place, each in enumerate(classes)}
        has_r2 = self.has_r2 and (self.columns > 1 or classes == self.classes)
        return replace(
            self, values=np.array([places[e] for e in own]), classes=classes, has_r2=has_r2
        )

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def targets(self, values: Array, dtype: DTypeLike = np.float64) -> Array:
        """What a probe is fitted to, with a last axis of columns. `values` may have any shape."""
        if not self.classes:
            return values
        return np.asarray(
            values[..., None] == (np.arange(self.columns) if self.columns > 1 else 1), dtype
        )
