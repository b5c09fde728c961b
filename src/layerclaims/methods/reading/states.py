"""Hidden states by layer, whichever tool made them, and the columns that describe their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from layerclaims.datasets.cells import typed_column
from layerclaims.datasets.columns import Column
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.reading.source import ReadSettings
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import FEWEST_UNITS
from layerclaims.stats.units import Units, joined_by

MAX_ROWS = 1_000_000
# A value for each row, or the name of a column of the table that was read, or a list of names.
ColumnLike: TypeAlias = str | Sequence[str] | ArrayLike


def as_numpy(values: Any) -> Array:
    """Convert anything array-like to a NumPy array, even a torch tensor on any device."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    tensor = values.detach().cpu()
    if tensor.is_floating_point() and tensor.itemsize < 4:
        tensor = tensor.float()  # NumPy has no bfloat16.
    return np.asarray(tensor)


@dataclass(frozen=True, eq=False, repr=False)
class HiddenStates:
    """One vector for each row and layer, as `layerclaims.read` returns them.

    A layer is read from the cache only when it is needed. ``np.asarray(states)`` reads them all,
    with the shape (rows, layers, width). A mask, a slice or a list of positions picks some rows,
    and gives `HiddenStates` again. An integer or a tuple indexes the array.

    Get these from `layerclaims.read` or `HiddenStates.of`, and not from the constructor.

    Attributes
    ----------
    layers : sequence of int
        The numbers of the layers that were read. Layer 0 is the embeddings.
    depth : int
        The number of layers that the model has, counting the embeddings.
    width : int
        The length of a vector.
    rows : DataFrame or None
        The table that was read, with a row for each vector. A bare array has none.

    Examples
    --------
    >>> import numpy as np
    >>> import layerclaims as lc
    >>> states = lc.HiddenStates.of(np.zeros((10, 3, 4)))
    >>> states
    <HiddenStates of 10 rows, 3 layers and width 4>
    >>> states[np.arange(10) < 6].layer(-1).shape
    (6, 4)
    >>> np.asarray(states).shape
    (10, 3, 4)
    """

    read: Callable[[int], Array]  # It gives one layer's vectors, without the checks of `layer`.
    layers: Sequence[int]
    depth: int
    width: int
    units: Units  # Which rows stay together in folds and resamples.
    rows: pd.DataFrame | None = None
    source: ReadSettings | None = None  # How `layerclaims.read` made them. A bare array has none.

    def __dir__(self) -> list[str]:
        """List the attributes, without the fields that only layerclaims' own modules use."""
        return [name for name in super().__dir__() if name not in ("read", "units", "source")]

    @classmethod
    def of(cls, states: "StatesLike", index: ArrayLike | None = None) -> "HiddenStates":
        """Wrap an array of states that another tool made.

        Parameters
        ----------
        states : array_like or HiddenStates
            Numbers of the shape (rows, layers, width), or (rows, width) for one layer. A torch
            tensor may be on any device. `HiddenStates` are returned as they are.
        index : array_like, optional
            A unique name for each row, so that folds and resamples do not depend on the rows'
            order. Without such names, rows are known by their positions.

        Returns
        -------
        HiddenStates
            The same numbers, with no table of `rows`.
        """
        if isinstance(states, HiddenStates):
            return states
        array = as_numpy(states)
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
            raise LayerclaimsError(
                f"The states are {array.dtype} of the shape {array.shape}. Give numbers of the "
                "shape (rows, layers, width), with one vector for each row."
            )
        if len(array) > MAX_ROWS:
            raise LayerclaimsError(f"The states have over {MAX_ROWS:,} rows. Use a sample of them.")
        array = array.reshape(len(array), -1, array.shape[-1])
        row_count, depth, width = array.shape
        if index is None:
            index = np.arange(row_count)
        row_names = pd.Index(np.asarray(index))
        if len(row_names) != row_count or not row_names.is_unique:
            raise LayerclaimsError(
                f"The states have {row_count:,} rows, but `index` has {len(row_names):,} names, of "
                f"which {row_names.nunique():,} are distinct. Give each row a name of its own."
            )
        units = Units([f"row {name}" for name in row_names])
        return cls(lambda layer: array[:, layer], range(depth), depth, width, units)

    def layer(self, number: int) -> Array:
        """Read the vectors of one layer.

        Parameters
        ----------
        number : int
            The layer's number in the model, which must be among `layers`. -1 is the last.

        Returns
        -------
        ndarray of shape (rows, width)
            The vectors, all of which are finite.
        """
        layer = number + self.depth if number < 0 else number
        if layer not in self.layers:
            raise MissingEvidence(
                f"Layer {number} is not among these states. Add it to `layers`, and in a study to "
                "the set's `vectors` too."
            )
        vectors = self.read(layer)
        if vectors.dtype.kind != "f":
            vectors = vectors.astype(np.float64)
        if not np.isfinite([vectors.min(), vectors.max()]).all():
            row = np.isfinite(vectors).all(axis=1).argmin()
            raise LayerclaimsError(
                f"The states of row {row} are not finite at layer {layer}. Make them in float32."
            )
        return vectors

    def column(self, column: ColumnLike, argument: str) -> ArrayLike:
        """Look up a column of `rows` by its name, or check that some values fit these rows.

        Parameters
        ----------
        column : str, list of str or array_like
            The name of a column, the names of several, or a value for each row.
        argument : str
            What an error should call the values, such as "labels".

        Returns
        -------
        array_like
            The named Series or DataFrame, or else the values as they were given.
        """
        if self.rows is not None:
            if isinstance(column, str):
                values: ArrayLike = self.rows[_column_name(column, self.rows, argument)]
                return values
            if isinstance(column, list | tuple) and _are_names(column, self.rows):
                return self.rows[list(column)]
        shape = np.shape(column)
        if shape[:1] != (len(self),):
            raise LayerclaimsError(
                f"The states have {len(self):,} rows, and {argument} has the shape {shape}. "
                "Give one value for each row, and states of the shape (rows, layers, width)."
            )
        if self.rows is not None and _is_reordered(column, self.rows):
            raise LayerclaimsError(
                f"{argument} has the rows of the table that was read, in another order. Take it "
                "from states.rows, or read the table again."
            )
        return column

    def grouped(self, group: ColumnLike | None) -> Self:
        """Say which rows were sampled together, in place of any groups that they have.

        Parameters
        ----------
        group : str, array_like or None
            Each row's group, or the name of that column of `rows`. None changes nothing.

        Returns
        -------
        HiddenStates
            The same vectors. `probe` and `geometry` keep each of their groups whole.
        """
        if group is None:
            return self
        values = values_of(self.column(group, "group"), "group")
        if values.ndim > 1:
            raise LayerclaimsError("group has several columns. Join them into one.")
        distinct, group_numbers = np.unique(values.astype(str), return_inverse=True)
        # Type the names as a file's cells are typed, so that a study of these rows gets the same.
        names = typed_column([("group", name) for name in distinct.tolist()], None)
        if None in names:
            raise LayerclaimsError("group is empty in some rows. Fill those in.")
        groups = [names[number] for number in group_numbers]
        return replace(self, units=replace(self.units, groups=groups))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of rows, the number of layers that were read, and the width."""
        return len(self), len(self.layers), self.width

    def __len__(self) -> int:
        return len(self.units)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return copy_into(self, np.zeros(self.shape, dtype or np.float32))

    @overload
    def __getitem__(self, key: int | tuple[object, ...]) -> Array: ...
    @overload
    def __getitem__(self, key: slice | ArrayLike) -> Self: ...
    def __getitem__(self, key: int | tuple[object, ...] | slice | ArrayLike) -> Array | Self:
        if isinstance(key, tuple | int | np.integer):
            entries: Array = np.asarray(self)[key]  # type: ignore[index]
            return entries
        # A list stays a list, because an empty one would become an array of floats.
        selection = key if isinstance(key, slice | list) else np.asarray(key)
        positions = np.arange(len(self))[selection]
        return replace(
            self,
            read=lambda layer: self.read(layer)[positions],
            units=self.units.take(positions),
            rows=None if self.rows is None else self.rows.iloc[positions],
        )

    def __repr__(self) -> str:
        return "<HiddenStates of {:,} rows, {} layers and width {}>".format(*self.shape)


# What `read` returns, or any array of the shape (rows, layers, width) or (rows, width).
StatesLike: TypeAlias = HiddenStates | ArrayLike


def states_indexed_like(states: StatesLike, labels: object) -> HiddenStates:
    """Wrap some states, and name their rows as the pandas index of `labels` does, if it can.

    The rows are known by their positions if `labels` is not from pandas, or if its index has
    repeats, as it often has after `pandas.concat`.
    """
    if not isinstance(labels, pd.Series | pd.DataFrame) or not labels.index.is_unique:
        return HiddenStates.of(states)
    if np.shape(states)[:1] != (len(labels),):
        return HiddenStates.of(states)  # `HiddenStates.column` will refuse these labels by name.
    return HiddenStates.of(states, labels.index)


def copy_into(states: HiddenStates, zeros: Array) -> Array:
    """Copy all the layers into `zeros`, of the shape (rows, layers, width), and return it.

    A layer that is narrower than the others leaves zeros in its last columns.
    """
    for position, layer in enumerate(states.layers):
        vectors = states.read(layer)
        zeros[:, position, : vectors.shape[1]] = vectors
    return zeros


def with_repeats_joined(states: HiddenStates) -> HiddenStates:
    """Give one name to the rows of a bare array that have the very same states at every layer.

    Such rows were made from one text, so they must stay together. An array with only a handful
    of distinct rows holds codes rather than the states of texts, and is left as it is.

    A bare array has no texts, so `HiddenStates.of` puts a name such as "row 3" in `units.texts`.
    Rows that are given one name there count as repeats of one text. No row is dropped.
    """
    keys = np.zeros(len(states), int)  # Rows share a key if they agree in every layer so far.
    distinct_count = 1
    for layer in reversed(states.layers):  # The last layer is the likeliest to tell all rows apart.
        row_hashes = [hash(vector.tobytes()) for vector in states.layer(layer)]
        keys_and_hashes = np.column_stack([keys, row_hashes])
        _, keys = np.unique(keys_and_hashes, axis=0, return_inverse=True)
        distinct_count = keys.max() + 1
        if distinct_count == len(states):
            return states
    if distinct_count < 2 * FEWEST_UNITS:
        return states
    names = joined_by(states.units.texts, keys.tolist())
    return replace(states, units=replace(states.units, texts=names))


def _column_name(name: str, rows: pd.DataFrame, argument: str) -> str:
    """Find a column as a study does, whatever the case, spaces and underscores of its name."""
    if name in rows:
        return name
    positions = Column(argument, name).indices_in(list(rows.columns))
    if len(positions) != 1:
        raise LayerclaimsError(f"{argument}: {unknown('column', name, rows.columns)}.")
    return rows.columns[positions[0]]


def _are_names(entries: Sequence[object], rows: pd.DataFrame) -> bool:
    """Whether a list names some columns, and is not a value for each row."""
    if not 0 < len(entries) < len(rows):
        return False
    return all(isinstance(entry, str) and entry in rows for entry in entries)


def _is_reordered(column: object, rows: pd.DataFrame) -> bool:
    """Whether a pandas column has the table's own index, but in another order."""
    if not isinstance(column, pd.Series | pd.DataFrame):
        return False
    if column.index.equals(rows.index) or not column.index.is_unique:
        return False
    return column.index.sort_values().equals(rows.index.sort_values())


def values_of(column: ArrayLike, argument: str) -> Array:
    """Convert a column or several to an array. A missing value is refused, naming `argument`."""
    values = as_numpy(column)
    is_missing = pd.isna(values).reshape(len(values), -1).any(axis=1)
    if is_missing.any():
        raise LayerclaimsError(
            f"{argument} is missing in {is_missing.sum():,} rows, such as that at position "
            f"{is_missing.argmax()}. Fill those in, or leave them out of the states too."
        )
    return values
