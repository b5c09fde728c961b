"""Bootstrap weights, permutations and the jackknife, against SciPy and plain loops."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from strategies import normal, repeated, rngs

from layerclaims.replications.shivendu import intervals
from layerclaims.stats import resampling
from layerclaims.stats.estimate import Estimate


def seeded():
    return np.random.default_rng(3)


def test_an_infinite_statistic_still_has_a_rank():
    # The first value is the observed one, and two of the four values are as far from zero.
    assert resampling.permutation_test(np.array([np.inf, 1, -np.inf, 2])).pvalue == 0.5


@given(normal((2, 2), (3, 20)), rngs)
def test_the_weighted_mean_and_sd_are_those_of_the_resample_written_out(x, rng):
    x += 1e5  # A careless formula for the variance loses its precision so far from zero.
    weights = resampling.counts(x.shape[1], resamples=3, rng=rng)
    resamples = np.stack([repeated(x, row) for row in weights], axis=1)
    assert resamples.shape[-1] == x.shape[1]
    assert_allclose(resampling.mean(x, weights), resamples.mean(axis=-1))
    assert_allclose(resampling.sd(x, weights), resamples.std(axis=-1), atol=1e-7)


@pytest.mark.parametrize("block", [1, 70, 10_000])
def test_bootstrap_against_scipy_whatever_the_block_size(block, monkeypatch):
    monkeypatch.setattr(resampling, "_BLOCK", block)
    x = seeded().exponential(size=(2, 10))
    expected = stats.bootstrap(
        (x,), np.mean, axis=-1, n_resamples=99, method="percentile", rng=seeded()
    )
    weight_blocks = resampling.blocks(10, resamples=99, rng=seeded())
    draws = [resampling.mean(x, weights) for weights in weight_blocks]
    means = Estimate.from_percentiles(x.mean(axis=1), np.hstack(draws))
    assert_allclose([means.low, means.high], expected.confidence_interval)
    assert_allclose(means.se, expected.standard_error)


def test_the_jackknife_gives_students_interval_for_a_mean_and_unbiases_a_variance():
    x = seeded().standard_normal(6)
    mean = intervals.jackknife(partial(resampling.mean, x), np.full(6, 4))
    assert_allclose([mean.low, mean.high], stats.t.interval(0.95, 5, x.mean(), stats.sem(x)))

    unequal_sizes = np.arange(1, 7)
    weighted_mean = intervals.jackknife(partial(resampling.mean, x), unequal_sizes)
    assert_allclose(weighted_mean.value, np.average(x, weights=unequal_sizes))

    variance = intervals.jackknife(lambda weights: resampling.sd(x, weights) ** 2, np.ones(6))
    assert_allclose(variance.value, x.var())
    interval_centre = (variance.low + variance.high) / 2
    assert_allclose(interval_centre, x.var(ddof=1))

    mean_of_one_part = intervals.jackknife(partial(resampling.mean, x[:1]), np.ones(1))
    assert np.isnan(mean_of_one_part.value)


def test_the_largest_mean_has_students_interval_if_it_stands_out_and_covers_if_it_does_not():
    noise = seeded().standard_normal((400, 30, 10))  # simulations, statistics, parts
    sizes = np.ones(10)

    clear = noise[0] + 9 * np.eye(30)[:, [4]]  # Statistic 4 is far above the rest.
    largest = intervals.largest(partial(resampling.mean, clear), sizes, seeded())
    expected = stats.t.interval(0.95, 9, clear[4].mean(), stats.sem(clear[4]))
    assert_allclose([largest.low, largest.high], expected, atol=0.06)

    close_means = 0.5 * seeded().standard_normal((30, 1))
    estimates = []
    for simulation in noise + close_means:
        estimates.append(intervals.largest(partial(resampling.mean, simulation), sizes, seeded()))
    assert resampling.coverage(Estimate.stack(estimates), close_means.max()).value > 0.93


def test_permutations_start_with_the_identity_and_shuffle_each_row():
    orders = resampling.permutations(8, resamples=5, rng=seeded())
    assert_array_equal(orders[0], np.arange(8))
    assert_array_equal(np.sort(orders), np.tile(np.arange(8), (6, 1)))
    assert len(np.unique(orders, axis=0)) == 6


def test_permutation_p_is_two_sided_and_counts_the_observed_order():
    values = np.array([[-0.3, 0.1 + 0.2, 0.29, 0.5, np.nan], [9, 0, 0, 0, 0], [np.nan, 1, 2, 3, 4]])
    values[0, :2] = values[0, 1::-1]  # equal but for rounding, the observed one the larger
    test = resampling.permutation_test(values)
    assert_allclose(test.value, [0.3, 9, np.nan])
    # p is the share of a row's defined values that are at least as far from zero as its first.
    assert_allclose(test.pvalue, [3 / 4, 1 / 5, np.nan])
    assert_allclose(test.smallest_pvalue, [1 / 4, 1 / 5, 1 / 4])
    assert resampling.permutation_test(np.zeros(4)).pvalue == 1


class Rarity(NamedTuple):
    """How unusual one value is in its row. The most unusual value sorts first."""

    order: tuple[int, float]  # its rank from the nearer end, and then -|z| to break ties
    z: float
    row: int


@given(normal((1, 4), (5, 12)).map(np.exp))
def test_most_unusual_against_a_plain_loop(x):
    """Each row of `x` is a statistic. Column 0 is its observed value, and the rest are its null."""

    def rarity(row, column):
        value = x[row, column]
        null = x[row, 1:]
        z = (value - null.mean()) / null.std(ddof=1)
        rank_from_nearer_end = min(sum(x[row] <= value), sum(x[row] >= value))
        return Rarity(order=(rank_from_nearer_end, -abs(z)), z=z, row=row)

    rarest_by_column = []
    for column in range(x.shape[1]):
        rarest_by_column.append(min(rarity(row, column) for row in range(len(x))))
    observed = rarest_by_column[0]
    is_as_rare = [rarest.order <= observed.order for rarest in rarest_by_column]

    index, test = resampling.most_unusual(x)
    assert index == observed.row
    assert_allclose(test.value, observed.z)
    assert_allclose(test.smallest_pvalue, 1 / x.shape[1])
    assert_allclose(test.pvalue, np.mean(is_as_rare))


def test_no_statistic_is_the_most_unusual_if_the_null_is_constant():
    index, test = resampling.most_unusual(np.ones((1, 9)))
    assert index == 0
    assert np.isnan(test.value)


@pytest.mark.parametrize("successes", range(6))
def test_a_proportion_has_scipys_exact_interval(successes):
    hits = np.arange(5) < successes
    share = resampling.proportion(np.tile(hits, (2, 1)))[1]
    assert_allclose(share.value, successes / 5)
    assert_allclose([share.low, share.high], stats.binomtest(successes, 5).proportion_ci())


def test_coverage_includes_the_ends():
    intervals = Estimate(None, low=np.array([0, -1, 1, -2]), high=np.array([1, 0, 2, -1]))
    assert resampling.coverage(intervals, 0).value == 0.5


@given(st.floats(0, 1))
def test_with_test_takes_the_p_value_and_keeps_the_value_and_interval(p):
    test = Estimate(5, pvalue=p, smallest_pvalue=p / 2)
    combined = resampling.with_test(Estimate(1, 0, 2), test)
    assert combined == Estimate(1, 0, 2, pvalue=p, smallest_pvalue=p / 2)
