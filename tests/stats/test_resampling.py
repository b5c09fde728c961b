from functools import partial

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
    assert resampling.permutation_test(np.array([np.inf, 1, -np.inf, 2])).pvalue == 0.5


@given(normal((2, 2), (3, 20)), rngs)
def test_mean_and_sd_against_the_resample(x, rng):
    x += 1e5
    weights = resampling.counts(x.shape[1], resamples=3, rng=rng)
    drawn = np.stack([repeated(x, row) for row in weights], axis=1)
    assert drawn.shape[-1] == x.shape[1]
    assert_allclose(resampling.mean(x, weights), drawn.mean(axis=-1))
    assert_allclose(resampling.sd(x, weights), drawn.std(axis=-1), atol=1e-7)


@pytest.mark.parametrize("block", [1, 70, 10_000])
def test_bootstrap_against_scipy_whatever_the_block_size(block, monkeypatch):
    monkeypatch.setattr(resampling, "_BLOCK", block)
    x = seeded().exponential(size=(2, 10))
    expected = stats.bootstrap(
        (x,), np.mean, axis=-1, n_resamples=99, method="percentile", rng=seeded()
    )
    draws = [resampling.mean(x, w) for w in resampling.blocks(10, resamples=99, rng=seeded())]
    found = Estimate.from_percentiles(x.mean(axis=1), np.hstack(draws))
    assert_allclose([found.low, found.high], expected.confidence_interval)
    assert_allclose(found.se, expected.standard_error)


def test_the_jackknife_gives_students_interval_for_a_mean_and_unbiases_a_variance():
    x = seeded().standard_normal(6)
    found = intervals.jackknife(lambda w: resampling.mean(x, w), np.full(6, 4))
    assert_allclose([found.low, found.high], stats.t.interval(0.95, 5, x.mean(), stats.sem(x)))
    sizes = np.arange(1, 7)
    found = intervals.jackknife(lambda w: resampling.mean(x, w), sizes)
    assert_allclose(found.value, np.average(x, weights=sizes))
    found = intervals.jackknife(lambda w: resampling.sd(x, w) ** 2, np.ones(6))
    assert_allclose([found.value, (found.low + found.high) / 2], [x.var(), x.var(ddof=1)])
    assert np.isnan(intervals.jackknife(lambda w: resampling.mean(x[:1], w), np.ones(1)).value)


def test_a_clear_largest_has_its_own_interval_and_a_tied_one_still_covers():
    x, sizes = seeded().standard_normal((400, 30, 10)), np.ones(10)
    clear = x[0] + 9 * np.eye(30)[:, [4]]
    found = intervals.largest(lambda w: resampling.mean(clear, w), sizes, seeded())
    expected = stats.t.interval(0.95, 9, clear[4].mean(), stats.sem(clear[4]))
    assert_allclose([found.low, found.high], expected, atol=0.06)
    tied = x + 0.5 * seeded().standard_normal((30, 1))
    found = [intervals.largest(partial(resampling.mean, each), sizes, seeded()) for each in tied]
    assert resampling.coverage(Estimate.stack(found), (tied - x).max()).value > 0.93


def test_permutations_start_with_the_identity_and_shuffle_each_row():
    orders = resampling.permutations(8, resamples=5, rng=seeded())
    assert_array_equal(orders[0], np.arange(8))
    assert_array_equal(np.sort(orders), np.tile(np.arange(8), (6, 1)))
    assert len(np.unique(orders, axis=0)) == 6


def test_permutation_p_is_two_sided_and_counts_the_observed_order():
    values = np.array([[-0.3, 0.1 + 0.2, 0.29, 0.5, np.nan], [9, 0, 0, 0, 0], [np.nan, 1, 2, 3, 4]])
    values[0, :2] = values[0, 1::-1]  # equal but for rounding, the observed one the larger
    found = resampling.permutation_test(values)
    assert_allclose(found.value, [0.3, 9, np.nan])
    assert_allclose(found.pvalue, [3 / 4, 1 / 5, np.nan])
    assert_allclose(found.smallest_pvalue, [1 / 4, 1 / 5, 1 / 4])
    assert resampling.permutation_test(np.zeros(4)).pvalue == 1


@given(normal((1, 4), (5, 12)).map(np.exp))
def test_most_unusual_against_a_plain_loop(x):
    def rarity(row, column):
        z = (x[row, column] - x[row, 1:].mean()) / x[row, 1:].std(ddof=1)
        return min(sum(x[row] <= x[row, column]), sum(x[row] >= x[row, column])), -abs(z), z, row

    rarest = [min(rarity(row, column) for row in range(len(x))) for column in range(x.shape[1])]
    index, found = resampling.most_unusual(x)
    assert index == rarest[0][3]
    assert_allclose([found.value, found.smallest_pvalue], [rarest[0][2], 1 / x.shape[1]])
    assert_allclose(found.pvalue, np.mean([each[:2] <= rarest[0][:2] for each in rarest]))


def test_a_constant_null_has_no_most_unusual():
    index, found = resampling.most_unusual(np.ones((1, 9)))
    assert index == 0
    assert np.isnan(found.value)


@pytest.mark.parametrize("k", range(6))
def test_proportion_against_scipy(k):
    found = resampling.proportion(np.tile(np.arange(5) < k, (2, 1)))[1]
    assert_allclose(
        [found.value, found.low, found.high], [k / 5, *stats.binomtest(k, 5).proportion_ci()]
    )


def test_coverage_includes_the_ends():
    intervals = Estimate(None, low=np.array([0, -1, 1, -2]), high=np.array([1, 0, 2, -1]))
    assert resampling.coverage(intervals, 0).value == 0.5


@given(st.floats(0, 1))
def test_with_test_keeps_the_interval(p):
    found = resampling.with_test(Estimate(1, 0, 2), Estimate(5, pvalue=p, smallest_pvalue=p / 2))
    assert found == Estimate(1, 0, 2, pvalue=p, smallest_pvalue=p / 2)
