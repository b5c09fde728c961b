"""One layer's vectors as the features of a probe, arranged so that many fits share their work.

Cross-validation fits a probe on many overlapping training sets. So the rows are divided into
*cells*, such as one inner fold of one outer fold, and every training set is a list of cells. With
the cells 0 to 4, the first training set is [1, 2, 3, 4]. Its means, variances and Gram matrix are
sums of its cells' own, and each cell's are computed only once.

Throughout, x is the matrix of all the rows, centred on their overall mean. z is a training set's
rows, standardised by that set's own mean and spread: z = (x - mean) * scale. It is seldom formed,
since a product with z follows from the product with x.

Many fits are computed at once, as the k columns of a matrix of weights or of targets. In a ridge
fit, for example, there is a column for each combination of a penalty and a column of targets.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from layerclaims.stats.arrays import Array, floats, ratio, ratio_or_zero

BLOCK = 4096  # the number of rows that are converted to float64 at once
# Up to this many numbers, x is held in float64, and so are the cells' Gram matrices.
_HELD = 2**25
# The kernels of one model are taken to round one vector in at most this many ways.
_MOST_ROUNDINGS = 16


def blocks(start: int, stop: int) -> Iterator[slice]:
    """Split a range of rows into slices of at most `BLOCK` rows."""
    for first in range(start, stop, BLOCK):
        yield slice(first, min(first + BLOCK, stop))


class DimensionStats(NamedTuple):
    """The mean and the spread of each dimension of a layer's vectors.

    Attributes
    ----------
    unit : A power of two near the largest entry. The other fields are in this unit, so that their
        squares and fourth powers can neither overflow nor underflow.
    mean : Each dimension's mean, of the shape (width,).
    sd : Each dimension's standard deviation. It is 0 for one that varies only by rounding.
    floor : The standard deviation below which a dimension's variation is only rounding.
    """

    unit: float
    mean: Array
    sd: Array
    floor: Array

    @classmethod
    def of(cls, vectors: Array) -> Self:
        """Measure vectors of the shape (rows, width), without copying them all to float64."""
        low = floats(vectors.min(axis=0))
        high = floats(vectors.max(axis=0))
        _, exponent = np.frexp(max(-low.min(), high.max()))
        unit = float(2.0**exponent)
        mean = vectors.mean(axis=0, dtype=np.float64) / unit
        squares = np.zeros_like(mean)
        for block in blocks(0, len(vectors)):
            deviations = floats(vectors[block]) / unit - mean
            squares += np.einsum("rw,rw->w", deviations, deviations)
        sd = np.sqrt(squares / len(vectors))

        sample = floats(vectors[:BLOCK]) / unit
        is_single_precision = np.array_equal(sample, sample.astype(np.float32))
        rounding = 1e-5 if is_single_precision else 1e-13
        last_digit = np.finfo(np.float32 if is_single_precision else np.float64).eps
        floor = 2 * last_digit * np.abs(mean)
        varies = (sd > floor) & _varies_beyond_rounding(sample, low, high, rounding)
        return cls(unit, mean, sd * varies, floor)

    def centred(self, rows: Array) -> Array:
        """Centre some rows, in float64 and in `unit`. A constant dimension becomes exactly 0."""
        return floats((floats(rows) / self.unit - self.mean) * (self.sd > 0))

    def standardised(self, rows: Array) -> Array:
        """Centre some rows, and divide each dimension by its standard deviation."""
        return floats(self.centred(rows) * ratio_or_zero(1, self.sd))


def _varies_beyond_rounding(sample: Array, low: Array, high: Array, rounding: float) -> bool:
    """Say whether a layer holds different vectors, and not one vector rounded in different ways.

    `low` and `high` are each dimension's minimum and maximum over all the rows. `sample` holds some
    rows, and serves only to count the distinct ones, so its scale does not matter.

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


def _is_mostly_distinct(rows: Array) -> bool:
    """Tell real states from rounding, which repeats itself as passes of one shape round alike."""
    distinct_count = len({row.tobytes() for row in rows})
    return distinct_count > max(len(rows) / 2, _MOST_ROUNDINGS)


class Features:
    """A layer's centred rows, divided into cells.

    Parameters
    ----------
    vectors : The layer's vectors, of the shape (rows, width).
    order : The rows to use, sorted so that each cell's rows are consecutive.
    sizes : The number of rows in each cell.

    Attributes
    ----------
    columns : The mean and the spread of each dimension, over all of `vectors`.
    x : The centred rows in that order, divided by `columns.unit`, of the shape (len(order), width).
    cells : The slice of `x` that each cell holds.
    sums, squares : Each cell's column sums of `x` and of its squares, as (cells, width).
    """

    def __init__(self, vectors: Array, order: Array, sizes: Sequence[int]) -> None:
        self.columns = DimensionStats.of(vectors)
        self.width = vectors.shape[1]
        dtype = np.float64 if len(order) * self.width <= _HELD else np.float32
        self.x = np.empty((len(order), self.width), dtype)
        for block in blocks(0, len(order)):
            self.x[block] = self.columns.centred(vectors[order[block]])
        edges = np.cumsum([0, *sizes])
        self.cells = [slice(start, stop) for start, stop in itertools.pairwise(edges)]

        self.sums = np.zeros((len(self.cells), self.width))
        self.squares = np.zeros((len(self.cells), self.width))
        for cell in range(len(self.cells)):
            for rows in self._float64_blocks(cell):
                self.sums[cell] += rows.sum(axis=0)
                self.squares[cell] += np.einsum("rw,rw->w", rows, rows)
        self._grams: dict[int, Array] = {}

    def _float64_blocks(self, cell: int) -> Iterator[Array]:
        """Yield a cell's rows of `x` in float64, a block at a time so as to bound the memory."""
        for block in blocks(self.cells[cell].start, self.cells[cell].stop):
            yield floats(self.x[block])

    def gram(self, cell: int) -> Array:
        """Return a cell's x.T @ x, of the shape (width, width). It is kept if all of them fit."""
        if cell in self._grams:
            return self._grams[cell]
        gram = np.zeros((self.width, self.width))
        for rows in self._float64_blocks(cell):
            gram += rows.T @ rows
        if len(self.cells) * gram.size <= _HELD:
            self._grams[cell] = gram
        return gram

    @functools.cached_property
    def _x_float32(self) -> Array:
        return self.x.astype(np.float32, copy=False)

    def rows(self, cell: int, *, like: Array) -> Array:
        """Return a cell's rows of `x`. They are in float32 if `like` is, which is twice as fast."""
        x = self._x_float32 if like.dtype == np.float32 else self.x
        return x[self.cells[cell]]

    def transposed_times(self, cell: int, values: Array) -> Array:
        """Multiply a cell's x.T by `values` (rows of the cell, k), into the shape (width, k)."""
        x = self.rows(cell, like=values)
        return np.asarray(x.T @ values.astype(x.dtype, copy=False))


class Training:
    """A training set: some cells' rows as z, standardised as by scikit-learn's StandardScaler.

    With `standardise=False` the rows are only centred. Like x, they are then measured in
    `features.columns.unit`, and not on the scale of the original vectors.

    Attributes
    ----------
    rows : The positions of these rows in `features.x`.
    mean, scale : The arrays of the shape (width,) for which z = (x - mean) * scale. A dimension
        that is constant in these rows has the scale 0.
    is_wide : Whether there are fewer rows than dimensions. Linear systems are then solved with
        z @ z.T, which is the smaller of the two Gram matrices.
    """

    def __init__(self, features: Features, cells: Sequence[int], standardise: bool = True) -> None:
        self.features = features
        self.cells = cells
        self.rows = self.rows_of(features, cells)
        self.mean = features.sums[cells].sum(axis=0) / len(self.rows)
        mean_square = features.squares[cells].sum(axis=0) / len(self.rows)
        variance = mean_square - self.mean**2
        varies = variance > np.maximum(1e-12 * mean_square, features.columns.floor**2)
        self.scale = varies / np.sqrt(np.where(varies & standardise, variance, 1))
        self.is_wide = len(self.rows) < features.width
        self._inverse_factors: dict[tuple[float, str], Array] = {}  # by penalty and dtype

    @staticmethod
    def rows_of(features: Features, cells: Sequence[int]) -> Array:
        """Return the positions of some cells' rows in `features.x`."""
        slices = tuple(features.cells[cell] for cell in cells)
        return np.asarray(np.r_[slices])

    # Products with z

    def times(self, weights: Array, cells: Sequence[int] | None = None) -> Array:
        """Compute z @ weights, from the shape (width, k) to (rows, k).

        With `cells`, it is computed for those cells' rows, standardised as the training rows are.
        """
        pieces = [self.features.rows(cell, like=weights) for cell in cells or self.cells]
        scaled_weights = np.multiply(weights, self.scale[:, None], dtype=pieces[0].dtype)
        product = np.concatenate([piece @ scaled_weights for piece in pieces])
        product -= self.mean.astype(product.dtype) @ scaled_weights
        return product

    def transposed_times(self, values: Array) -> Array:
        """Compute z.T @ values, from the shape (rows, k) to (width, k)."""
        slices = [self.features.cells[cell] for cell in self.cells]
        sizes = [rows.stop - rows.start for rows in slices]
        values_by_cell = np.split(values, np.cumsum(sizes[:-1], dtype=int))
        products = map(self.features.transposed_times, self.cells, values_by_cell)
        return self.standardised_product(products, values.sum(axis=0))

    def standardised_product(self, cell_products: Iterable[Array], value_sums: Array) -> Array:
        """Compute z.T @ values, given each cell's x.T @ values and the values' column sums."""
        product = np.outer(-self.mean.astype(value_sums.dtype), value_sums)
        for cell_product in cell_products:
            product += cell_product
        product *= self.scale.astype(value_sums.dtype)[:, None]
        return product

    def _z_of(self, cells: Sequence[int]) -> Array:
        """Standardise some cells' rows by the training set's mean and scale, as (rows, width)."""
        x = self.features.x[self.rows_of(self.features, cells)]
        return floats((x - self.mean) * self.scale)

    def _gram_of(self, cells: Sequence[int]) -> Array:
        """Compute z.T @ z for some cells' rows, from those cells' x.T @ x.

        For n rows whose sum is s, centring on m subtracts s m' + m s' - n m m'. With
        u = s - n m / 2, that is u m' + m u', which is one product of rank two.
        """
        row_count = len(self.rows_of(self.features, cells))
        u = self.features.sums[cells].sum(axis=0) - row_count / 2 * self.mean
        gram = -np.column_stack([u, self.mean]) @ np.vstack([self.mean, u])
        for cell in cells:
            gram += self.features.gram(cell)
        gram *= self.scale
        gram *= self.scale[:, None]
        return floats(gram)

    @functools.cached_property
    def _z(self) -> Array:
        """The matrix z itself, which is formed only if it is wide."""
        return self._z_of(self.cells)

    @functools.cached_property
    def _gram(self) -> Array:
        """The smaller of z @ z.T and z.T @ z."""
        if self.is_wide:
            return floats(self._z @ self._z.T)
        return self._gram_of(self.cells)

    @functools.cached_property
    def _gram_eigensystem(self) -> tuple[Array, Array]:
        return np.linalg.eigh(self._gram)

    # Ridge systems

    def _solve_gram(self, right: Array, penalty: float) -> Array:
        """Compute (gram + penalty)⁻¹ @ right, in the precision of `right`.

        The inverse of the Cholesky factor is kept, so each later solve is two matrix products. That
        needs only NumPy. SciPy's solvers have their own threads, which would compete with NumPy's.
        """
        factors = self._inverse_factors
        if (penalty, "float64") not in factors:
            penalised = self._gram.copy()
            diagonal = np.diag_indices_from(penalised)
            penalised[diagonal] += max(penalty, 1e-13 * np.trace(penalised))
            factors[penalty, "float64"] = _invert_lower_triangular(np.linalg.cholesky(penalised))
        key = (penalty, right.dtype.name)
        if key not in factors:
            factors[key] = factors[penalty, "float64"].astype(right.dtype)
        return np.asarray(factors[key].T @ (factors[key] @ right))

    def solve(self, right: Array, penalties: Array) -> Array:
        """Compute (z.T @ z + penalty)⁻¹ @ right, for `right` (width, k) and `penalties` (k,)."""
        solution = np.empty_like(right)
        distinct_penalties = np.unique(penalties)
        for penalty in distinct_penalties:
            # A slice spares the copy that a mask would make.
            columns = penalties == penalty if len(distinct_penalties) > 1 else slice(None)
            part = right[:, columns]
            if self.is_wide:  # Woodbury's identity turns this into a system in z @ z.T.
                dual = self._solve_gram(floats(self.times(floats(part))), penalty)
                solution[:, columns] = (part - self.transposed_times(dual)) / penalty
            else:
                solution[:, columns] = self._solve_gram(part, penalty)
        return solution

    def wide_ridge_weights(self, centred_targets: Array, penalties: Array) -> Array:
        """Compute the ridge weights of a wide z in the dual form, z.T @ (z @ z.T + penalty)⁻¹ @ y.

        `centred_targets` has the shape (rows, k), `penalties` (k,), and the result (width, k).
        """
        if np.ptp(penalties):  # One eigendecomposition serves any number of penalties.
            eigenvalues, eigenvectors = self._gram_eigensystem
            penalised = np.maximum(eigenvalues, 0)[:, None] + penalties
            dual = eigenvectors @ (eigenvectors.T @ centred_targets / penalised)
        else:
            dual = self._solve_gram(centred_targets, penalties[0])
        return np.asarray(self._z.T.astype(dual.dtype, copy=False) @ dual)

    # Principal components, on which every ridge penalty is cheap to try

    def principal_axes(self, held_out: Sequence[int]) -> tuple[Array, Array, Array]:
        """Diagonalise z.T @ z, for a z that is not wide.

        This returns its eigenvalues (width,), its eigenvectors (width, width), and z.T @ z of the
        `held_out` cells in the basis of those eigenvectors.
        """
        eigenvalues, axes = np.linalg.eigh(self._gram)
        return np.maximum(eigenvalues, 0), axes, axes.T @ self._gram_of(held_out) @ axes

    def principal_components(self, held_out: Sequence[int]) -> tuple[Array, Array, Array]:
        """Project a wide z on its principal axes, without forming them.

        This returns the eigenvalues that are not zero (k,), the training rows' coordinates
        (rows, k), and the coordinates of the rows of the `held_out` cells.
        """
        eigenvalues, eigenvectors = self._gram_eigensystem
        is_positive = eigenvalues > 1e-12 * eigenvalues[-1]
        singular_values = np.sqrt(eigenvalues[is_positive])
        left_vectors = eigenvectors[:, is_positive]
        held_out_coordinates = self._z_of(held_out) @ self._z.T @ left_vectors / singular_values
        return singular_values**2, left_vectors * singular_values, held_out_coordinates


def _invert_lower_triangular(matrix: Array) -> Array:
    """Invert by blocks, which is faster than `np.linalg.inv` as it skips the zeros.

    The inverse of [[A, 0], [B, C]] is [[A⁻¹, 0], [-C⁻¹ B A⁻¹, C⁻¹]].
    """
    half = len(matrix) // 2
    if half < 32:
        return np.linalg.inv(matrix)
    top_left = _invert_lower_triangular(matrix[:half, :half])
    bottom_right = _invert_lower_triangular(matrix[half:, half:])
    inverse = np.zeros_like(matrix)
    inverse[:half, :half] = top_left
    inverse[half:, half:] = bottom_right
    inverse[half:, :half] = -bottom_right @ matrix[half:, :half] @ top_left
    return inverse
