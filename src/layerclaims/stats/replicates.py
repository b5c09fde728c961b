"""Bootstrap replicates of a large grid, computed only for the cells that are asked for.

A grid of 100,000 cells has 200 million replicates, which take 1.6 GB. Most users read the values
and intervals, which do not need the replicates, and then do arithmetic on a few cells.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from layerclaims.stats.arrays import Array

BLOCK = 1_000_000  # the number of replicates that are held at once

# From the numbers of some cells, of the shape (cells,), to the shape (cells, resamples).
ReplicatesOfCells = Callable[[Array], Array]


def blocks_of_cells(cells: int, resamples: int) -> Iterator[slice]:
    """Split a flattened grid into runs of cells that have at most `BLOCK` replicates together."""
    step = max(1, BLOCK // resamples)
    for start in range(0, cells, step):
        yield slice(start, start + step)


class LazyReplicates(NDArrayOperatorsMixin):
    """A stand-in for an array of replicates of the shape (*cells.shape, resamples).

    `of_cells` picks cells without computing the others. Any other use, such as arithmetic or
    `np.asarray`, computes the whole array and does not keep it.
    """

    def __init__(self, compute: ReplicatesOfCells, cells: Array, resamples: int) -> None:
        self._compute = compute
        self._cells = cells
        self._resamples = resamples

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._cells.shape, self._resamples)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def of_cells(self, places: Array) -> "Array | LazyReplicates":
        """Return the replicates of the cells at these places of the flattened grid."""
        cells = np.asarray(self._cells.ravel()[places])
        return replicates_on_demand(self._compute, cells, self._resamples)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        cells = self._cells.ravel()
        replicates = np.empty((len(cells), self._resamples), dtype)
        for block in blocks_of_cells(len(cells), self._resamples):
            replicates[block] = self._compute(cells[block])
        return replicates.reshape(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if any(isinstance(target, LazyReplicates) for target in options.get("out", ())):
            raise ValueError("The replicates of an Estimate are read-only.")
        arrays = []
        for operand in operands:
            arrays.append(np.asarray(operand) if isinstance(operand, LazyReplicates) else operand)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __iter__(self) -> Iterator[Array]:
        return iter(np.asarray(self))

    def __getattr__(self, name: str) -> Any:
        """Offer the methods of an array, such as `std`."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"An array of replicates has no attribute {name!r}.")
        return getattr(np.asarray(self), name)


def replicates_on_demand(
    compute: ReplicatesOfCells, cells: Array, resamples: int
) -> Array | LazyReplicates:
    """Return the replicates of these cells: an array if they fit in a block, or else a stand-in.

    `cells` holds the numbers that `compute` takes, arranged in the shape of the grid.
    """
    if cells.size > 1 and cells.size * resamples > BLOCK:
        return LazyReplicates(compute, cells, resamples)
    return compute(cells.ravel()).reshape(*cells.shape, resamples)
