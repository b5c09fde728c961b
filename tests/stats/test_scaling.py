import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from strategies import normal, rngs, scales

from layerclaims.replications.cacioli import paper_methods
from layerclaims.stats import dispersion, resampling, scaling

N = np.array([1, 2, 3, 5, 8, 10, 20, 50, 100, 300, 1000.0])
spreads = normal((1, 4), (len(N), len(N))).map(np.exp)
fits = pytest.mark.parametrize("fit", [scaling.ols, scaling.theil_sen])


def slope(n, v):
    return stats.linregress(np.log(n), np.log(v)).slope


@fits
@given(st.floats(-1.2, 1.2), rngs)
@example(1.0, np.random.default_rng(0))
def test_a_planted_exponent_is_recovered_from_states(fit, alpha, rng):
    states = rng.standard_normal((5, 8)) * (N**alpha)[:, None, None]
    assert_allclose(fit(N, dispersion.euclidean(states), min_points=5), alpha, atol=1e-9)


@given(spreads, st.sampled_from([None, 0, np.nan]))
def test_against_scipy(v, unusable):
    if unusable is not None:
        v[0, [1, 4]] = unusable
    for row, ols, robust in zip(
        v, scaling.ols(N, v, min_points=5), scaling.theil_sen(N, v, min_points=5), strict=True
    ):
        n, kept = N[row > 0], row[row > 0]
        assert_allclose(ols, slope(n, kept))
        assert_allclose(robust, stats.theilslopes(np.log(kept), np.log(n)).slope)


@given(rngs, scales)
def test_theil_sen_resists_outliers_that_move_least_squares(rng, scale):
    v = scale * N**-0.5
    v[-2:] *= rng.uniform(100, 1000, 2)
    assert_allclose(scaling.theil_sen(N, v, min_points=5), -0.5)
    assert scaling.ols(N, v, min_points=5) > -0.2


@fits
def test_undefined_below_the_least_number_of_points(fit):
    v = np.where(np.arange(len(N)) < np.array([[0], [4], [5]]), N, 0)
    assert_allclose(fit(N, v, min_points=5), [np.nan, np.nan, 1])


def test_outliers_are_strictly_above_the_multiple_of_the_median():
    found = scaling.outliers(np.array([[1, 2, 2, 6, 6.1, np.nan, 0, 2]]), factor=3)
    assert_array_equal(np.flatnonzero(found), [4])


@given(spreads, st.integers(0, 100))
def test_interval_against_a_loop_over_linregress(v, seed):
    v[0, 3] = np.nan
    v = np.vstack([v, np.zeros(len(N))])
    found = paper_methods.bootstrap_exponents(N, v, min_points=5, resamples=12, seed=seed)
    for index, row in enumerate(v[:-1]):
        n, kept = N[row > 0], row[row > 0]
        picks = np.random.default_rng(seed).integers(len(n), size=(12, len(n)))
        expected = np.percentile([slope(n[i], kept[i]) for i in picks], [2.5, 97.5])
        assert_allclose([found.low[index], found.high[index]], expected)
        assert_allclose(found.value[index], slope(n, kept))
    assert np.isnan([found.value[-1], found.low[-1], found.high[-1]]).all()


@given(spreads)
def test_a_resample_of_one_value_has_no_slope(v):
    assert np.isnan(scaling.weighted_ols(N, v, np.eye(len(N)) * 11, min_points=5)).all()


def test_values_far_from_one_lose_no_precision():
    n = 1e9 * (1 + 1e-6 * N)
    assert_allclose(scaling.ols(n, n**2, min_points=5), 2, rtol=1e-6)


@given(spreads, rngs, st.booleans())
def test_permuted_against_a_plain_loop(v, rng, masked):
    v[0, 2] *= not masked
    orders = resampling.permutations(len(N), resamples=3, rng=rng)
    expected = [[slope(N[order][row > 0], row[row > 0]) for order in orders] for row in v]
    assert_allclose(scaling.permuted_ols(N, v, orders, min_points=5), expected)


@pytest.mark.parametrize("count", [501, 502, 503])
def test_theil_sen_of_many_values_against_scipy(count):
    rng = np.random.default_rng(count)
    values = rng.integers(1, 2000, count).astype(float)  # some are tied
    spread = np.stack([values**0.3 * rng.lognormal(size=count), np.ones(count), np.zeros(count)])
    expected = stats.theilslopes(np.log(spread[0]), np.log(values)).slope
    assert_allclose(
        scaling.theil_sen(values, spread, min_points=5), [expected, 0, np.nan], atol=1e-9
    )
