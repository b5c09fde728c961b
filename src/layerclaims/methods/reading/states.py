"""Hidden states by layer, whichever tool made them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from layerclaims.datasets.cells import typed
from layerclaims.datasets.columns import Column
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import FEWEST
from layerclaims.stats.units import Units, joined_by

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_ROWS = 1_000_000


def plain(given: Any) -> Array:
    """An array, perhaps of a torch tensor on any device."""
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        given = given.float() if given.is_floating_point() and given.itemsize < 4 else given
    return np.asarray(given)


@dataclass(frozen=True, eq=False, repr=False)
class HiddenStates:
    """One vector for each row and layer. ``np.asarray`` gives the shape (rows, layers, width).

    A layer is read from the cache only when it is needed. A mask or a slice picks some rows.

    Attributes
    ----------
    layers : The numbers of those that were read. Layer 0 is the embeddings.
    rows : The table that they were read from, with a row for each vector.
    """

    read: Callable[[int], Array]
    layers: Sequence[int]
    depth: int  # the number of layers that the model has
    width: int
    units: Units
    rows: "DataFrame | None" = None
    source: Any = None  # how they were read, if `read` made them

    @classmethod
    def of(cls, given: Any, index: Any = None) -> "HiddenStates":
        """From an array of shape (rows, layers, width), or (rows, width) for one layer.

        Its rows are known by a pandas `index`, or else by their positions.
        """
        if isinstance(given, cls):
            return given
        array = plain(given)
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
            raise LayerclaimsError(
                f"The states are {array.dtype} of the shape {array.shape}. Give numbers of the "
                "shape (rows, layers, width), with one vector for each row."
            )
        if len(array) > MAX_ROWS:
            raise LayerclaimsError(f"The states have over {MAX_ROWS:,} rows. Use a sample of them.")
        array = array.reshape(len(array), -1, array.shape[-1])
        is_named = getattr(index, "is_unique", False) and len(index) == len(array)
        units = Units([f"row {name}" for name in (index if is_named else range(len(array)))])
        _, depth, width = array.shape
        return cls(lambda layer: array[:, layer], range(depth), depth, width, units)

    def layer(self, number: int) -> Array:
        """Shape (rows, width)."""
        if (place := number + self.depth * (number < 0)) not in self.layers:
            raise MissingEvidence(
                f"Layer {number} is not among these states. Add it to `layers`, and in a study to "
                "the set's `vectors` too."
            )
        found = self.read(place)
        found = found if found.dtype.kind == "f" else found.astype(np.float64)
        if not np.isfinite([found.min(), found.max()]).all():
            row = np.isfinite(found).all(axis=1).argmin()
            raise LayerclaimsError(
                f"The states of row {row} are not finite at layer {place}. Make them in float32."
            )
        return found

    def column(self, given: Any, what: str) -> Any:
        """A value for each row: as it is given, or by its name in `rows`."""
        is_name = isinstance(given, str)
        if self.rows is not None and (is_name or _are_names(given, self.rows)):
            return self.rows[_column_name(given, self.rows, what) if is_name else given]
        if is_name or np.shape(given)[:1] != (len(self),):
            raise LayerclaimsError(
                f"The states have {len(self):,} rows, and {what} has the shape {np.shape(given)}. "
                "Give one value for each row, and states of the shape (rows, layers, width)."
            )
        if self.rows is not None and hasattr(given, "iloc"):
            own, ours = given.index, self.rows.index
            if (
                not own.equals(ours)
                and own.is_unique
                and own.sort_values().equals(ours.sort_values())
            ):
                raise LayerclaimsError(
                    f"{what} has the rows of the table that was read, in another order. Take it "
                    "from states.rows, or read the table again."
                )
        return given

    def grouped(self, group: Any) -> Self:
        """With these groups in place of any that the table has."""
        if group is None:
            return self
        given = values_of(self.column(group, "group"), "group")
        if given.ndim > 1:
            raise LayerclaimsError("group has several columns. Join them into one.")
        distinct, places = np.unique(given.astype(str), return_inverse=True)
        found = typed([("group", each) for each in distinct.tolist()], None)  # as a file's would be
        if None in found:
            raise LayerclaimsError("group is empty in some rows. Fill those in.")
        names = [found[place] for place in places]
        return replace(self, units=replace(self.units, groups=names))

    def with_repeats_joined(self) -> Self:
        """Give one name to the rows of a bare array that have the very same states at every layer.

        Such rows were made from one text, so they must stay together. An array with only a handful
        of distinct rows holds codes rather than the states of texts, and is left as it is.
        """
        keys = np.zeros(len(self), int)
        for layer in reversed(self.layers):
            row_hashes = [hash(vector.tobytes()) for vector in self.layer(layer)]
            keys = np.unique(np.column_stack([keys, row_hashes]), axis=0, return_inverse=True)[1]
            if keys.max() + 1 == len(self):
                return self
        if keys.max() + 1 < 2 * FEWEST:
            return self
        names = joined_by(self.units.texts, keys.tolist())
        return replace(self, units=replace(self.units, texts=names))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), len(self.layers), self.width

    def __len__(self) -> int:
        return len(self.units)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.into(np.zeros(self.shape, dtype or np.float32))

    def into(self, zeros: Array) -> Array:
        for place, own in enumerate(map(self.read, self.layers)):
            zeros[:, place, : own.shape[1]] = own
        return zeros

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple | int | np.integer):
            return np.asarray(self)[key]
        some = np.arange(len(self))[key if isinstance(key, slice) else np.asarray(key)]
        rows = None if self.rows is None else self.rows.iloc[some]
        units = self.units.take(some)
        return replace(self, read=lambda layer: self.read(layer)[some], units=units, rows=rows)

    def __repr__(self) -> str:
        return "<HiddenStates of {:,} rows, {} layers and width {}>".format(*self.shape)


def _column_name(given: str, rows: "DataFrame", what: str) -> Any:
    """Find a column as a study does, whatever the case, spaces and underscores of its name."""
    if given in rows:
        return given
    places = Column(what, given).places(list(rows.columns))
    if len(places) != 1:
        raise LayerclaimsError(f"{what}: {unknown('column', given, rows.columns)}.")
    return rows.columns[places[0]]


def _are_names(given: Any, rows: "DataFrame") -> bool:
    is_short = isinstance(given, list | tuple) and 0 < len(given) < len(rows)
    return is_short and all(isinstance(each, str) and each in rows for each in given)


def values_of(given: Any, what: str) -> Array:
    """A column or several as an array, none of whose values may be missing."""
    import pandas as pd

    found = plain(given)
    if (missing := pd.isna(found).reshape(len(found), -1).any(axis=1)).any():
        raise LayerclaimsError(
            f"{what} is missing in {missing.sum():,} rows, such as that at position "
            f"{missing.argmax()}. Fill those in, or leave them out of the states too."
        )
    return found
