"""What a probe predicts: classes, or one or more quantities."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from layerclaims.analyses.states import values_of
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.cells import looks_numeric
from layerclaims.stats.arrays import Array, floats

MAX_CLASSES = 1000
NUMBERED_CLASSES = 20  # whole numbers with up to so many values are classes, and have an R² too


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

    @classmethod
    def of(cls, given: Any, classes: bool | None = None) -> Self:
        """Text, two values or a few whole numbers are classes, unless `classes` says otherwise."""
        found = _typed(given)
        named = getattr(given, "columns", [getattr(given, "name", None) or "label"])
        names = tuple(map(str, named if len(named) == found[0].size else range(found[0].size)))
        distinct, numbers = np.unique(found, return_inverse=True)
        is_text, is_whole = found.dtype.kind == "U", found.dtype.kind in "iu"
        if not (varies := np.any(found != found[0], 0)).all():
            raise LayerclaimsError(
                f"The label {names[varies.argmin()]!r} has one value, so nothing can be learned. "
                "Add rows that have another."
            )
        if is_text and not classes:
            _refuse_numbers_as_text(distinct, numbers)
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
        return cls(numbers, names, tuple(distinct.tolist()), columns, has_r2)

    def like(self, given: Any) -> Self:
        """Other rows' labels on this scale. A class that these lack gets a number of its own."""
        found = _typed(given)
        if not self.classes:
            if found.dtype.kind == "U" or found[0].size != self.columns:
                raise LayerclaimsError(f"The probe predicts {self.columns} numbers. Give as many.")
            return replace(self, values=(found.reshape(len(found), -1) - self.centre) / self.scale)
        own = found.tolist()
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
