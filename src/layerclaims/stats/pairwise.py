"""Statistics over every two rows, with what their intervals need from each row.

Vectors have the shape (rows, width). `units` has the shape (rows,) and says which rows were sampled
together. Units are numbered from 0 in a random order. Two rows of one unit are alike for a reason
that does not concern the population, so an interval rests on the pairs from different units.

Anisotropy, CKA and the participation ratio never form a matrix of all the pairs. A sum over pairs
of xᵢ·xⱼ is a product of two sums, so they read the rows in blocks and take linear time.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array, floats, ratio, ratio_or_zero, unit_sums
from layerclaims.stats.features import BLOCK, DimensionStats

# Two states are a repeat if their distance is below both of these shares: of a state's length,
# which is the rounding of a float32 pass, and of its distance from the mean state.
_ROUNDING = 1e-5
_NEGLIGIBLE = 1e-2

# From the positions of some rows to their vectors in float64, so that no whole copy is needed.
RowReader = Callable[[Array], Array]


class PairwiseTerms(NamedTuple):
    """A statistic, and its first-order expansion in the rows' weights.

    `Sample.of_pairwise_terms` turns this into an Estimate.

    Attributes
    ----------
    value : The statistic of the sample.
    centre : The centre of its interval: the value without the bias of a finite sample.
    excess : A correction of zero or less, which is subtracted from the variance and so widens the
        interval. It is negative where the influences are known to understate the variance.
    influence : How far each row moves the statistic, of the shape (..., rows). It sums to zero.
        Summing it within each unit, and adding the squares of those sums, gives the variance.
    """

    value: Array
    centre: Array
    excess: Array
    influence: Array

    def within_table(self, positions: Array, row_count: int) -> "PairwiseTerms":
        """Place the terms of the rows at `positions` in a larger table, whose other rows get 0."""
        influence = np.zeros(row_count)
        influence[positions] = self.influence
        return self._replace(influence=influence)

    @classmethod
    def undefined(cls, row_count: int) -> "PairwiseTerms":
        """Return terms that are all NaN."""
        return cls(floats(np.nan), floats(np.nan), floats(np.nan), np.full(row_count, np.nan))


# Reading the rows, a few units at a time


def first_rows(units: Array, most: int) -> Array:
    """Return the rows of the first units, taking as many whole units as `most` rows can hold."""
    unit_count = np.searchsorted(np.cumsum(np.bincount(units)), most, "right")
    return np.flatnonzero(units < unit_count)


def _blocks_of_units(units: Array) -> Iterator[tuple[Array, Array]]:
    """Yield about `BLOCK` rows of whole units at a time, and their units numbered from 0 again."""
    rows_by_unit = np.argsort(units, kind="stable")
    unit_ends = np.cumsum(np.bincount(units))
    last_units = np.flatnonzero(np.diff(unit_ends // BLOCK))
    for rows in np.split(rows_by_unit, unit_ends[last_units]):
        if len(rows):
            yield rows, np.unique(units[rows], return_inverse=True)[1]


def _centred_reader(vectors: Array) -> RowReader | None:
    """Return a reader of the centred rows, or None if all the rows are the same."""
    stats = DimensionStats.of(vectors)
    if not stats.sd.any():
        return None
    return lambda rows: stats.centred(vectors[rows])


def _scaled_reader(vectors: Array, *, standardise: bool) -> RowReader:
    """Return a reader of the standardised rows, or of the rows scaled so as not to overflow."""
    stats = DimensionStats.of(vectors)
    if standardise:
        return lambda rows: stats.standardised(vectors[rows])
    return lambda rows: floats(vectors[rows]) / stats.unit


def _directions(vectors: Array) -> Array:
    """Scale each row to unit length. A zero vector stays zero."""
    return floats(vectors * ratio_or_zero(1, np.linalg.norm(vectors, axis=1))[:, None])


def _dot_with_own_unit(x: Array, units: Array) -> Array:
    """Return each row's sum of xᵢ·xⱼ over the rows j of its own unit, itself included."""
    return floats(np.einsum("rw,rw->r", x, unit_sums(x, units)[units]))


def _partner_counts(units: Array) -> Array:
    """Count, for each row, the rows of other units."""
    return floats(len(units) - np.bincount(units)[units])


# Mean cosines


def anisotropy(
    vectors: Array, units: Array, *, standardise: bool = False
) -> tuple[PairwiseTerms, Array]:
    """Compute the mean cosine of two different rows (Ethayarajh 2019).

    The value averages all such pairs, and the centre only the pairs from different units. This also
    returns each dimension's term of the value, of the shape (width,). With `standardise`, each
    dimension is first given a mean of 0 and a standard deviation of 1.
    """
    n, width = vectors.shape
    read = _scaled_reader(vectors, standardise=standardise)
    direction_sum = np.zeros(width)
    direction_squares = np.zeros(width)
    mean_inverse_norm = 0.0
    for rows, _ in _blocks_of_units(units):
        x = read(rows)
        directions = _directions(x)
        direction_sum += directions.sum(axis=0)
        direction_squares += np.sum(directions**2, axis=0)
        mean_inverse_norm += np.nansum(ratio(1 / n, np.linalg.norm(x, axis=1)))
    if not (direction_squares.any() and units.any()):
        return PairwiseTerms.undefined(n), np.full(width, np.nan)
    dimension_terms = (direction_sum**2 - direction_squares) / (n * (n - 1))

    cosine_sums = np.empty(n)  # of each row with the rows of other units
    for rows, local_units in _blocks_of_units(units):
        x = read(rows)
        directions = _directions(x)
        if standardise:  # A row also moves the mean that is subtracted from every other row.
            directions = directions - mean_inverse_norm * x
        cosine_sums[rows] = directions @ direction_sum - _dot_with_own_unit(directions, local_units)
    partners = _partner_counts(units)
    centre = cosine_sums.sum() / partners.sum()
    influence = 2 * (cosine_sums - centre * partners) / partners.sum()
    terms = PairwiseTerms(floats(dimension_terms.sum()), floats(centre), floats(0), influence)
    return terms, dimension_terms


def self_similarity(
    vectors: Array, words: Array, contexts: Array, *, standardise: bool = False
) -> Array:
    """Compute each row's mean cosine with the same word in other contexts (Ethayarajh 2019).

    `words` and `contexts` number each row's word and text. The result has the shape (rows,), and is
    NaN for a word that has no other context.
    """
    read = _scaled_reader(vectors, standardise=standardise)
    similarities = np.empty(len(words))
    for rows, local_words in _blocks_of_units(words):
        directions = _directions(read(rows))
        if not directions.any():
            similarities[rows] = np.nan
            continue
        word_in_context = np.column_stack([local_words, contexts[rows]])
        uses = np.unique(word_in_context, axis=0, return_inverse=True)[1]
        sums = _dot_with_own_unit(directions, local_words) - _dot_with_own_unit(directions, uses)
        counts = np.bincount(local_words)[local_words] - np.bincount(uses)[uses]
        similarities[rows] = ratio(sums, counts)
    return similarities


# Linear kernels: CKA and the participation ratio


def _additive_fit(row_sums: Array, units: Array) -> Array:
    """Find the aᵢ for which aᵢ + aⱼ best fits a kernel, over the pairs from different units.

    `row_sums` holds each row's sum of the kernel over those pairs. Subtracting this fit is the
    U-centring of Székely and Rizzo (2014), here for units of any size. It is NaN unless there are
    at least four units, each with fewer than half of the rows.
    """
    sizes = np.bincount(units)
    unit_totals = np.bincount(units, row_sums)
    denominators = floats(len(units) - 2 * sizes)
    if len(sizes) < 4 or denominators.min() <= 0:
        return np.full(len(units), np.nan)
    # The normal equations give the sum of all the aᵢ first, then each unit's sum, then each aᵢ.
    overall_sum = np.sum(unit_totals / denominators) / (1 + np.sum(sizes / denominators))
    sum_by_unit = (unit_totals - sizes * overall_sum) / denominators
    return floats((row_sums - overall_sum + sum_by_unit[units]) / _partner_counts(units))


def u_centred(kernel: Array, units: Array) -> Array:
    """U-centre a kernel of the shape (rows, rows). The pairs within one unit become 0."""
    are_apart = units[:, None] != units
    additive = _additive_fit(np.sum(kernel * are_apart, axis=1), units)
    return floats((kernel - additive - additive[:, None]) * are_apart)


def kernel(vectors: Array, units: Array) -> Array:
    """Return the U-centred linear kernel, flattened to the shape (rows²,) and of unit length.

    The CKA of two layers is the dot product of their kernels, which is the quick way to compare
    every two layers.
    """
    read = _centred_reader(vectors)
    if read is None:
        return np.full(len(units) ** 2, np.nan)
    x = read(np.arange(len(units)))
    flattened = u_centred(x @ x.T, units).ravel()
    return ratio(flattened, np.linalg.norm(flattened))


def _kernel_products(x: Array, y: Array) -> Array:
    """Sum (xᵢ·xⱼ)(yᵢ·yⱼ) over all j for each row i, from (..., rows, width) to (..., rows)."""
    has_few_rows = x.shape[-2] <= 2 * min(x.shape[-1], y.shape[-1])
    if has_few_rows:
        return floats(np.einsum("...ij,...ij->...i", x @ x.mT, y @ y.mT))
    return floats(np.einsum("...rw,...rw->...r", x @ (x.mT @ y), y))


class _Hsic(NamedTuple):
    """The inner product of the linear kernels of x and y, which is HSIC up to a constant factor.

    Attributes
    ----------
    by_row : Each row's part of the inner product of the U-centred kernels, of the shape (rows,).
    biased : The inner product of the kernels themselves.
    x_row_sums : Each row's sum of the kernel of x, over the rows of other units.
    """

    by_row: Array
    biased: Array
    x_row_sums: Array


def _hsic(read_x: RowReader, read_y: RowReader, units: Array) -> _Hsic:
    """Compute the unbiased HSIC (Song et al. 2012) of two sets of centred rows."""
    blocks = list(_blocks_of_units(units))
    cross_products = None
    if len(blocks) > 1:
        cross_products = sum(read_x(rows).T @ read_y(rows) for rows, _ in blocks)
    over_all_rows, over_own_unit, x_row_sums, y_row_sums = np.empty((4, len(units)))
    for rows, local_units in blocks:
        x, y = read_x(rows), read_y(rows)
        if cross_products is None:
            over_all_rows[rows] = _kernel_products(x, y)
        else:
            over_all_rows[rows] = np.einsum("rw,rw->r", x @ cross_products, y)
        # A centred kernel's row sums to zero, so the other units hold minus what its own unit does.
        x_row_sums[rows] = -_dot_with_own_unit(x, local_units)
        y_row_sums[rows] = -_dot_with_own_unit(y, local_units)
        sizes = np.bincount(local_units)[local_units]
        for size in np.unique(sizes):  # The units of one size make one batch.
            batch = np.flatnonzero(sizes == size).reshape(-1, size)
            over_own_unit[rows[batch]] = _kernel_products(x[batch], y[batch])
    by_row = over_all_rows - over_own_unit
    by_row -= _additive_fit(x_row_sums, units) * y_row_sums
    by_row -= _additive_fit(y_row_sums, units) * x_row_sums
    return _Hsic(by_row, floats(over_all_rows.sum()), x_row_sums)


def _leave_one_unit_out(by_row: Array, units: Array) -> Array:
    """Compute a sum over pairs without each unit in turn, as (units,), from each row's part."""
    return floats(by_row.sum() - 2 * np.bincount(units, by_row))


def _jackknife_influence(without_unit: Array, units: Array) -> Array:
    """Return each row's influence, from a statistic's value without each unit in turn.

    A derivative would understate the influence of a far row on a statistic of fourth moments.
    """
    shifts = np.nan_to_num(np.nanmean(without_unit) - without_unit)
    unit_influences = shifts * (1 - 1 / len(without_unit))
    return floats((unit_influences / np.bincount(units))[units])


def cka(first: Array, second: Array, units: Array) -> PairwiseTerms:
    """Compute linear CKA (Kornblith et al. 2019), from the unbiased HSIC of Song et al. (2012).

    `first` and `second` hold two representations of the same rows, as two layers or two models give
    them. Each has the shape (rows, width), and their widths may differ.
    """
    read_x, read_y = _centred_reader(first), _centred_reader(second)
    if read_x is None or read_y is None:
        return PairwiseTerms.undefined(len(units))
    xy = _hsic(read_x, read_y, units).by_row
    xx = _hsic(read_x, read_x, units).by_row
    yy = _hsic(read_y, read_y, units).by_row
    if not (xx.sum() > 0 and yy.sum() > 0):
        return PairwiseTerms.undefined(len(units))
    value = floats(xy.sum() / np.sqrt(xx.sum() * yy.sum()))
    squared_norms = _leave_one_unit_out(xx, units) * _leave_one_unit_out(yy, units)
    without_unit = ratio(_leave_one_unit_out(xy, units), np.sqrt(np.maximum(squared_norms, 0)))
    return PairwiseTerms(value, value, floats(0), _jackknife_influence(without_unit, units))


def log_participation(vectors: Array, units: Array) -> PairwiseTerms:
    """Compute the logarithm of the participation ratio, (Σλ)² / Σλ² of the covariance.

    A sample understates that ratio. So the centre uses unbiased estimates of Σλ and Σλ², where the
    second is the HSIC of the vectors with themselves.
    """
    n = len(vectors)
    read = _centred_reader(vectors)
    if read is None:
        return PairwiseTerms.undefined(n)
    hsic = _hsic(read, read, units)
    if not hsic.by_row.sum() > 0:
        return PairwiseTerms.undefined(n)
    squared_norms = np.empty(n)
    for rows, _ in _blocks_of_units(units):
        squared_norms[rows] = np.sum(read(rows) ** 2, axis=1)
    value = squared_norms.sum() ** 2 / hsic.biased

    partners = _partner_counts(units)
    trace = squared_norms.mean() - hsic.x_row_sums.sum() / partners.sum()
    centre = trace**2 * (partners.sum() - 2 * n) / hsic.by_row.sum()

    # The jackknife computes the same ratio without each unit.
    remaining_rows = n - np.bincount(units)
    traces = (squared_norms.sum() - np.bincount(units, squared_norms)) / remaining_rows
    pair_counts = _leave_one_unit_out(partners, units)
    hsics = np.maximum(_leave_one_unit_out(hsic.by_row, units), 0)
    ratios = ratio(traces**2 * pair_counts, hsics)
    influence = _jackknife_influence(np.log(np.where(ratios > 0, ratios, np.nan)), units)
    return PairwiseTerms(np.log(value), np.log(centre), floats(0), influence)


# Distances: the intrinsic dimension and RSA, which do form a matrix of all the pairs


def intrinsic_dimension(vectors: Array, units: Array) -> PairwiseTerms:
    """Estimate the TwoNN dimension (Facco et al. 2017), by maximum likelihood.

    It is one over the mean logarithm of a row's distance to its second neighbour over that to its
    first. A repeated vector counts once. Neighbours share a distance, so their influences covary,
    which gives a negative `excess`.
    """
    stats = DimensionStats.of(vectors)
    if not stats.sd.any():
        return PairwiseTerms.undefined(len(vectors))
    distinct, squared_distances = _distances_without_repeats(floats(vectors) / stats.unit)
    if len(distinct) < 3:
        return PairwiseTerms.undefined(len(vectors))
    np.fill_diagonal(squared_distances, np.inf)
    rows = np.arange(len(distinct))[:, None]
    neighbours = np.argpartition(squared_distances, 1, axis=1)[:, :2]
    log_ratios = np.diff(np.log(squared_distances[rows, neighbours]))[:, 0] / 2
    value = ratio(1, log_ratios.mean())
    influence = value**2 * (log_ratios.mean() - log_ratios) / len(log_ratios)

    # The jackknife over units already allows for neighbours within one unit.
    distinct_units = units[distinct]
    are_apart = distinct_units[neighbours] != distinct_units[:, None]
    are_linked = np.zeros(squared_distances.shape, bool)
    are_linked[rows, neighbours] = are_apart
    are_linked[neighbours, rows] = are_apart
    covariance = np.maximum(influence @ (are_linked @ influence), 0)
    return PairwiseTerms(value, value, -covariance, influence).within_table(distinct, len(vectors))


def _distances_without_repeats(vectors: Array) -> tuple[Array, Array]:
    """Return the rows that repeat no earlier row, and the matrix of their squared distances."""
    centred = vectors - vectors.mean(axis=0)
    centred_norms = np.einsum("rw,rw->r", centred, centred)
    squared_distances = centred_norms + centred_norms[:, None] - 2 * centred @ centred.T
    # A large offset makes all the rows close for their size, so a repeat must also be close
    # compared with its distance from the mean.
    rounding = _ROUNDING**2 * np.einsum("rw,rw->r", vectors, vectors)
    tolerance = np.minimum(rounding, _NEGLIGIBLE**2 * centred_norms) + 1e-13 * centred_norms
    is_repeat = np.tril(squared_distances <= tolerance, -1).any(axis=1)
    distinct = np.flatnonzero(~is_repeat)
    return distinct, squared_distances[np.ix_(distinct, distinct)]


def rsa(vectors: Array, distances: Array, units: Array) -> PairwiseTerms:
    """Compare the rows' geometry with `distances` (rows, rows), by RSA (Kriegeskorte et al. 2008).

    The statistic is Spearman's ρ between the rows' cosine distances and the given ones.
    """
    n = len(vectors)
    read = _scaled_reader(vectors, standardise=False)
    pairs = np.triu_indices(n, k=1)
    observed = _cosine_distances(_directions(read(np.arange(n))))[pairs]
    both_distances = floats([_with_ties_kept(observed), _with_ties_kept(distances[pairs])])
    are_parallel = observed.max(initial=0) < np.finfo(np.float32).eps ** 2
    if n < 4 or are_parallel or _centred_reader(vectors) is None:
        return PairwiseTerms.undefined(n)
    if not np.ptp(both_distances, axis=1).all():
        return PairwiseTerms.undefined(n)

    rho, pair_influences = _spearman_with_influences(both_distances)
    influences = np.zeros((n, n))
    influences[pairs] = (pair_influences - pair_influences.mean()) / (n * (n - 1))
    influences += influences.T
    # The pairs within a unit are a bias, since the population has hardly any such pairs.
    bias = np.sum(influences * (units[:, None] == units))
    return PairwiseTerms(rho, rho - bias, floats(0), 2 * influences.sum(axis=1))


def _spearman_with_influences(data: Array) -> tuple[Array, Array]:
    """Return Spearman's ρ of the two rows of `data` (2, n), and each observation's influence.

    An observation moves ρ directly, as it would move Pearson's r, and also by shifting the ranks of
    all the observations above it.
    """
    ranks = correlation.ranks(data) / data.shape[1]
    sds = ranks.std(axis=1)
    x, y = (ranks - ranks.mean(axis=1)[:, None]) / sds[:, None]
    rho = floats(np.mean(x * y))
    direct = x * y - rho / 2 * (x**2 + y**2)
    through_x_ranks = _mean_above(x, y - rho * x) / sds[0]
    through_y_ranks = _mean_above(y, x - rho * y) / sds[1]
    return rho, direct + (through_x_ranks + through_y_ranks)


def _mean_above(ranks: Array, values: Array) -> Array:
    """Sum `values` over the observations ranked above each one, and divide by their total number.

    An observation that ties with it counts half.
    """
    _, tie_numbers = np.unique(ranks, return_inverse=True)
    tie_sums = np.bincount(tie_numbers, values)
    sums_above = tie_sums.sum() - np.cumsum(tie_sums) + tie_sums / 2
    return floats(sums_above[tie_numbers] / len(ranks))


def _cosine_distances(unit_vectors: Array) -> Array:
    """Compute the matrix of 1 - cosine without losing the digits of nearly parallel vectors."""
    centred = unit_vectors - unit_vectors.mean(axis=0)
    is_zero = ~unit_vectors.any(axis=1)  # A zero vector has the cosine 0 with every other.
    halves = (np.einsum("rw,rw->r", centred, centred) + is_zero) / 2
    return floats(halves + halves[:, None] - centred @ centred.T)


def _with_ties_kept(distances: Array) -> Array:
    """Round distances to twelve digits of the largest, so that equal ones stay tied."""
    scale = 10.0 ** np.ceil(np.log10(np.abs(distances).max(initial=0) or 1))
    return floats(np.round(distances / scale, 12))
