"""Refuse labels that a probe could be fitted to, but that are probably not what the user meant.

There are two such mistakes: a quantity that was read as text, and so would become one class for
each value; and a number such as -100 that a data set writes where a row has no label.
"""

import re
from collections.abc import Sequence

import numpy as np

from layerclaims.datasets.cells import looks_numeric, number_in
from layerclaims.errors import LayerclaimsError
from layerclaims.stats.arrays import Array, floats

MAX_NUMBERED_CLASSES = 20  # Whole numbers with more values than this are taken for a quantity.
# What data sets write where a row has no label. -100 is the index that PyTorch's losses ignore.
_MISSING_LABEL_MARKS = (-1, -9, -99, -100, -999, -9999, -99999, 99, 255, 999, 9999, 99999)
_FAR_ABOVE = 10  # A positive mark lies above the real labels by so many times their range.
_NUMBER_WITH_UNIT = re.compile(r"[$€£¥]?\s?[-+−]?\d[\d.,]*\s?[^\d\s]{0,12}")


def refuse_quantity_as_text(labels: Array) -> None:
    """Refuse text labels, of shape (rows,), that look like the values of a quantity.

    One stray word is enough for pandas to read a whole column of numbers as text.
    """
    distinct_labels, counts = np.unique(labels, return_counts=True)
    spellings = distinct_labels.tolist()

    # Words such as "yes" and "true" are read as numbers elsewhere, but here they name classes.
    is_number = np.array([looks_numeric(text) and not text.isalpha() for text in spellings])
    are_mostly_numbers = counts[is_number].sum() > len(labels) / 2
    max_classes = MAX_NUMBERED_CLASSES if is_number.all() else 2
    if are_mostly_numbers and len(spellings) > max_classes:
        raise LayerclaimsError(
            f"The labels are text, such as {spellings[is_number.argmin()]!r:.60}, though most "
            "look like numbers. Make them all numbers; or if they are classes, set classes to true."
        )

    if len(spellings) > MAX_NUMBERED_CLASSES and all(map(_NUMBER_WITH_UNIT.fullmatch, spellings)):
        raise LayerclaimsError(
            f"The labels are numbers with a unit, such as {spellings[0]!r:.60}. Leave the unit "
            "out; or if they are classes, set classes to true."
        )


def missing_label_marks(distinct_labels: Sequence[str | float]) -> list[int]:
    """List those of the distinct labels that may mean "no label", such as -100 beside 0 and 1."""
    numbers = floats([number_in(label) for label in distinct_labels])
    # When another mark is judged, -1 counts as a real label, as it is in the pair -1 and 1.
    may_be_real = ~np.isin(numbers, _MISSING_LABEL_MARKS) | (numbers == -1)
    marks = []
    for mark in _MISSING_LABEL_MARKS:
        other_labels = numbers[may_be_real & (numbers != mark)]
        if mark in numbers and _stands_apart(mark, other_labels):
            marks.append(mark)
    return marks


def _stands_apart(mark: int, other_labels: Array) -> bool:
    """Whether a mark is unlike the other distinct labels. Among those, a word is NaN."""
    if len(other_labels) < 2:
        return False
    numbers = other_labels[~np.isnan(other_labels)]
    if not len(numbers):
        return mark < 0
    if mark == -1:  # This is an ordinary value of a quantity, so it stands out only among classes.
        has_words = len(numbers) < len(other_labels)
        look_like_classes = has_words or len(numbers) <= MAX_NUMBERED_CLASSES
        are_counting_numbers = np.all((numbers >= 0) & (numbers == np.round(numbers)))
        return look_like_classes and bool(are_counting_numbers)
    if mark < 0:
        return bool(numbers.min() >= 0 or numbers.min() - mark > np.ptp(numbers))
    return bool(mark - numbers.max() > _FAR_ABOVE * max(np.ptp(numbers), 1))


def refuse_missing_label_marks(labels: Array, names: Sequence[str]) -> None:
    """Refuse a number that may mean "no label". `labels` has shape (rows,) or (rows, columns)."""
    for name, column in zip(names, labels.reshape(len(labels), -1).T, strict=True):
        marks = missing_label_marks(np.unique(column).tolist())
        if marks:
            raise _missing_label_error(column, name, marks[0])


def refuse_new_marks(labels: Array, name: str, training_classes: Sequence[str | float]) -> None:
    """Refuse a transfer's labels, of shape (rows,), if they add a class that may mean "no label".

    A new class of -1 is always refused, because test sets often hide their labels behind it.
    """
    new_classes = set(labels.tolist()) - set(training_classes)
    new_numbers = {number_in(label) for label in new_classes}
    new_numbers -= {number_in(label) for label in training_classes}
    for mark in (-1, *missing_label_marks([*training_classes, *new_classes])):
        if mark in new_numbers:
            raise _missing_label_error(labels, name, mark)


def _missing_label_error(column: Array, name: str, mark: int) -> LayerclaimsError:
    is_marked = np.array([number_in(label) == mark for label in column.tolist()])
    writers = "Data sets on the Hugging Face Hub" if mark in (-1, -100) else "Data sets often"
    return LayerclaimsError(
        f"The label {name!r} is {mark} in {is_marked.sum():,} of {len(column):,} rows, such as "
        f"that at position {is_marked.argmax()}. {writers} write {mark} where a row has no label. "
        f"Leave those rows out. If {mark} is a class, say so with `classes=True` in Python, or "
        "`classes = true` in the registration. If the label is a quantity, set that to false."
    )
