"""One layer's vectors as features: centred and scaled in float64, a block of rows at a time."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio

BLOCK = 4096  # rows that are converted at once
_MOST_ROUNDINGS = 16  # ways in which the kernels of one model are taken to round one vector
_HELD = 2**25  # numbers, up to which a copy is in float64, and Gram matrices are kept


def blocks(start: int, stop: int) -> Iterator[slice]:
    return (slice(first, min(first + BLOCK, stop)) for first in range(start, stop, BLOCK))


def _inverse_factor(lower: Array) -> Array:
    """The inverse of a lower triangular matrix, by halves."""
    if (half := len(lower) // 2) < 32:
        return np.linalg.inv(lower)
    found = np.zeros_like(lower)
    found[:half, :half] = first = _inverse_factor(lower[:half, :half])
    found[half:, half:] = second = _inverse_factor(lower[half:, half:])
    found[half:, :half] = -second @ lower[half:, :half] @ first
    return found


def _is_mostly_distinct(rows: Array) -> bool:
    """Rounding repeats itself, as passes of one shape round alike. Real states seldom do."""
    distinct_count = len({row.tobytes() for row in rows})
    return distinct_count > max(len(rows) / 2, _MOST_ROUNDINGS)


def _varies_beyond_rounding(sample: Array, low: Array, high: Array, rounding: float) -> bool:
    """Whether a layer holds different vectors, and not one vector that was rounded differently.

    `sample` holds some rows, and `low` and `high` are each dimension's ends over all the rows.
    Two passes over one text differ by up to `rounding` times its largest number. A smaller
    variation is still real if it is large for its own dimension, or if it seldom repeats.
    """
    ranges = high - low
    sizes = np.maximum(-low, high)
    if ranges.max() > rounding * sizes.max():
        return True
    # A dimension that is near zero is a difference of typical numbers, and has their rounding.
    sizes = np.maximum(sizes, np.median(sizes))
    if np.any(ranges > 100 * rounding * sizes):
        return True
    is_resolved = np.median(ratio(ranges, sizes)) > rounding / 5
    return bool(is_resolved) and _is_mostly_distinct(sample)


class Columns(NamedTuple):
    """The mean and spread of each dimension, in a `unit` that keeps their powers in range."""

    unit: float
    mean: Array
    sd: Array  # 0 for a dimension that varies by no more than rounding
    floor: Array  # of that spread

    @classmethod
    def of(cls, vectors: Array) -> Self:
        low, high = floats(vectors.min(axis=0)), floats(vectors.max(axis=0))
        largest, rows = max(-low.min(), high.max()), len(vectors)
        unit = float(2.0 ** np.frexp(largest)[1])
        mean = vectors.mean(axis=0, dtype=np.float64) / unit
        deviations = (floats(vectors[each]) / unit - mean for each in blocks(0, rows))
        sd = np.sqrt(sum(np.einsum("rw,rw->w", each, each) for each in deviations) / rows)
        sample = floats(vectors[:BLOCK]) / unit
        is_single_precision = np.array_equal(sample, sample.astype(np.float32))
        rounding = 1e-5 if is_single_precision else 1e-13
        last_digit = np.finfo(np.float32 if is_single_precision else np.float64).eps
        floor = 2 * last_digit * np.abs(mean)
        varies = (sd > floor) & _varies_beyond_rounding(sample, low, high, rounding)
        return cls(unit, mean, sd * varies, floor)

    def centred(self, rows: Array) -> Array:
        return floats((floats(rows) / self.unit - self.mean) * (self.sd > 0))

    def standardised(self, rows: Array) -> Array:
        return floats(self.centred(rows) * np.nan_to_num(ratio(1, self.sd)))


class Features:
    """The rows in an `order` that makes each cell a run of them. A training set is some cells."""

    def __init__(self, vectors: Array, order: Array, sizes: Sequence[int]) -> None:
        self.columns, self.width = Columns.of(vectors), vectors.shape[1]
        dtype = np.float64 if len(order) * self.width <= _HELD else np.float32
        self.x = np.empty((len(order), self.width), dtype)
        for each in blocks(0, len(order)):
            self.x[each] = self.columns.centred(vectors[order[each]])
        self.cells = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *sizes]))]
        self.sums = floats([self._sums(cell) for cell in self.cells])
        self._grams: dict[int, Array] = {}

    def _rows(self, cell: slice) -> Iterator[Array]:
        return (floats(self.x[each]) for each in blocks(cell.start, cell.stop))

    def _sums(self, cell: slice) -> Array:
        """Of each dimension, and of its squares."""
        each = ([x.sum(axis=0), np.einsum("rw,rw->w", x, x)] for x in self._rows(cell))
        return sum(map(floats, each), np.zeros((2, self.width)))

    def gram(self, cell: int) -> Array:
        if (found := self._grams.get(cell)) is None:
            products = (x.T @ x for x in self._rows(self.cells[cell]))
            found = sum(products, np.zeros((self.width, self.width)))
            if len(self.cells) * found.size <= _HELD:
                self._grams[cell] = found
        return found

    @functools.cached_property
    def _single(self) -> Array:
        return self.x.astype(np.float32, copy=False)

    def of(self, cell: int, like: Array) -> Array:
        """A cell's rows, in float32 to meet an array of that precision."""
        return (self._single if like.dtype == np.float32 else self.x)[self.cells[cell]]

    def transposed_times(self, cell: int, values: Array) -> Array:
        return np.asarray((x := self.of(cell, values)).T @ values.astype(x.dtype, copy=False))


class Training:
    """Some cells' rows as z, standardised as by scikit-learn's StandardScaler.

    Without `standardise` they are only centred.
    """

    def __init__(self, features: Features, cells: Sequence[int], standardise: bool = True) -> None:
        self.features, self.cells, self.rows = features, cells, self.rows_of(features, cells)
        self.mean, square = features.sums[cells].sum(axis=0) / len(self.rows)
        variance = square - self.mean**2
        varies = variance > np.maximum(1e-12 * square, features.columns.floor**2)
        self.scale = varies / np.sqrt(np.where(varies & standardise, variance, 1))
        self.is_wide = len(self.rows) < features.width  # then the rows' Gram matrix is the smaller
        self._inverses: dict[float, Array] = {}  # by penalty
        self._cast: dict[tuple[float, str], Array] = {}

    @staticmethod
    def rows_of(features: Features, cells: Sequence[int]) -> Array:
        return np.r_[*(features.cells[cell] for cell in cells)]  # type: ignore[no-any-return]

    def times(self, weights: Array, cells: Sequence[int] | None = None) -> Array:
        """z @ weights, for these rows or those of other cells."""
        pieces = [self.features.of(cell, weights) for cell in cells or self.cells]
        scaled = np.multiply(weights, self.scale[:, None], dtype=pieces[0].dtype)
        found = np.concatenate([piece @ scaled for piece in pieces])
        found -= self.mean.astype(found.dtype) @ scaled
        return found

    def standardised(self, products: Iterable[Array], sums: Array) -> Array:
        """z.T @ values, from the column `sums` of the values and each cell's x.T @ values."""
        found = np.outer(-self.mean.astype(sums.dtype), sums)
        for each in products:
            found += each
        found *= self.scale.astype(sums.dtype)[:, None]
        return found

    def transposed_times(self, values: Array) -> Array:
        """z.T @ values."""
        sizes = [len(self.features.x[self.features.cells[cell]]) for cell in self.cells]
        parts = np.split(values, np.cumsum(sizes[:-1], dtype=int))
        products = map(self.features.transposed_times, self.cells, parts)
        return self.standardised(products, values.sum(axis=0))

    def _z(self, cells: Sequence[int]) -> Array:
        return floats(
            (self.features.x[self.rows_of(self.features, cells)] - self.mean) * self.scale
        )

    def _products(self, cells: Sequence[int]) -> Array:
        """z.T @ z of some cells' rows."""
        count = len(self.rows_of(self.features, cells))
        offset = self.features.sums[cells, 0].sum(axis=0) - count / 2 * self.mean
        found = -np.column_stack([offset, self.mean]) @ np.vstack([self.mean, offset])
        for cell in cells:
            found += self.features.gram(cell)
        found *= self.scale
        found *= self.scale[:, None]
        return floats(found)

    @functools.cached_property
    def _own(self) -> Array:
        """z, which is kept only if it is wide."""
        return self._z(self.cells)

    @functools.cached_property
    def _gram(self) -> Array:
        return self._own @ self._own.T if self.is_wide else self._products(self.cells)

    @functools.cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        return np.linalg.eigh(self._gram)

    def _solved(self, right: Array, penalty: float) -> Array:
        """By NumPy alone, as SciPy has its own threads, which would compete with NumPy's."""
        if penalty not in self._inverses:
            shifted = self._gram.copy()
            shifted.flat[:: len(shifted) + 1] += max(penalty, 1e-13 * np.trace(shifted))
            self._inverses[penalty] = _inverse_factor(np.linalg.cholesky(shifted))
        if (key := (penalty, right.dtype.name)) not in self._cast:
            self._cast[key] = self._inverses[penalty].astype(right.dtype, copy=False)
        return np.asarray(self._cast[key].T @ (self._cast[key] @ right))

    def solve(self, right: Array, penalties: Array) -> Array:
        """(z.T @ z + penalty)⁻¹ @ right, with a penalty for each column."""
        found = np.empty_like(right)
        for penalty in (distinct := np.unique(penalties)):
            own = penalties == penalty if len(distinct) > 1 else slice(None)
            if self.is_wide:  # by Woodbury's identity
                dual = self._solved(floats(self.times(floats(right[:, own]))), penalty)
                found[:, own] = (right[:, own] - self.transposed_times(dual)) / penalty
            else:
                found[:, own] = self._solved(right[:, own], penalty)
        return found

    def dual_weights(self, centred: Array, penalties: Array) -> Array:
        """`solve` of z.T @ centred, in fewer steps where z is wide."""
        if np.ptp(penalties):
            values, left = self._spectrum
            dual = left @ (left.T @ centred / (np.maximum(values, 0)[:, None] + penalties))
        else:
            dual = self._solved(centred, penalties[0])
        return np.asarray(self._own.T.astype(dual.dtype, copy=False) @ dual)

    def principal_axes(self, others: Sequence[int]) -> tuple[Array, Array, Array]:
        """The eigenvalues and eigenvectors of z.T @ z; and in that basis, other cells' z.T @ z."""
        values, axes = np.linalg.eigh(self._gram)
        return np.maximum(values, 0), axes, axes.T @ self._products(others) @ axes

    def principal_components(self, others: Sequence[int]) -> tuple[Array, Array, Array]:
        """Of a wide z: those eigenvalues; and z, and other cells' z, in that basis."""
        values, left = self._spectrum
        roots, left = np.sqrt(values[kept := values > 1e-12 * values[-1]]), left[:, kept]
        return roots**2, left * roots, self._z(others) @ self._own.T @ left / roots
