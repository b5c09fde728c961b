"""Fit the exponent of a power law between the values N and their spreads."""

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


def slope(values, spread):
    """Fit the exponent with SciPy, as the slope on log-log axes."""
    return stats.linregress(np.log(values), np.log(spread)).slope


@fits
@given(st.floats(-1.2, 1.2), rngs)
@example(1.0, np.random.default_rng(0))
def test_a_planted_exponent_is_recovered_from_states(fit, alpha, rng):
    states = rng.standard_normal((5, 8)) * (N**alpha)[:, None, None]
    assert_allclose(fit(N, dispersion.euclidean(states), min_points=5), alpha, atol=1e-9)


@given(spreads, st.sampled_from([None, 0, np.nan]))
def test_both_fits_agree_with_scipy_on_the_positive_spreads(spread, unusable):
    if unusable is not None:
        spread[0, [1, 4]] = unusable
    ols_slopes = scaling.ols(N, spread, min_points=5)
    robust_slopes = scaling.theil_sen(N, spread, min_points=5)
    for row, ols, robust in zip(spread, ols_slopes, robust_slopes, strict=True):
        usable = row > 0
        assert_allclose(ols, slope(N[usable], row[usable]))
        assert_allclose(robust, stats.theilslopes(np.log(row[usable]), np.log(N[usable])).slope)


@given(rngs, scales)
def test_theil_sen_resists_outliers_that_move_least_squares(rng, scale):
    spread = scale * N**-0.5
    spread[-2:] *= rng.uniform(100, 1000, 2)
    assert_allclose(scaling.theil_sen(N, spread, min_points=5), -0.5)
    assert scaling.ols(N, spread, min_points=5) > -0.2


@fits
def test_a_fit_is_undefined_with_fewer_than_min_points(fit):
    usable_counts = np.array([[0], [4], [5]])
    spread = np.where(np.arange(len(N)) < usable_counts, N, 0)
    assert_allclose(fit(N, spread, min_points=5), [np.nan, np.nan, 1])


def test_outliers_are_strictly_above_the_multiple_of_the_median():
    is_outlier = scaling.outliers(np.array([[1, 2, 2, 6, 6.1, np.nan, 0, 2]]), factor=3)
    assert_array_equal(np.flatnonzero(is_outlier), [4])  # The median is 2, so the limit is 6.


@given(spreads, st.integers(0, 100))
def test_the_bootstrap_interval_is_that_of_a_loop_over_linregress(spread, seed):
    spread[0, 3] = np.nan
    spread = np.vstack([spread, np.zeros(len(N))])  # The last row has no usable point.
    exponents = paper_methods.bootstrap_exponents(N, spread, min_points=5, resamples=12, seed=seed)
    for index, row in enumerate(spread[:-1]):
        values = N[row > 0]
        usable_spread = row[row > 0]
        resamples = np.random.default_rng(seed).integers(len(values), size=(12, len(values)))
        slopes = [slope(values[picks], usable_spread[picks]) for picks in resamples]
        expected = np.percentile(slopes, [2.5, 97.5])
        assert_allclose([exponents.low[index], exponents.high[index]], expected)
        assert_allclose(exponents.value[index], slope(values, usable_spread))
    assert np.isnan([exponents.value[-1], exponents.low[-1], exponents.high[-1]]).all()


@given(spreads)
def test_a_resample_of_one_value_has_no_slope(spread):
    weights = np.eye(len(N)) * 11  # Each resample draws one value eleven times.
    assert np.isnan(scaling.weighted_ols(N, spread, weights, min_points=5)).all()


def test_values_far_from_one_lose_no_precision():
    n = 1e9 * (1 + 1e-6 * N)
    assert_allclose(scaling.ols(n, n**2, min_points=5), 2, rtol=1e-6)


@given(spreads, rngs, st.booleans())
def test_permuted_slopes_against_a_plain_loop(spread, rng, has_zero):
    if has_zero:
        spread[0, 2] = 0
    orders = resampling.permutations(len(N), resamples=3, rng=rng)
    expected = []
    for row in spread:
        usable = row > 0
        expected.append([slope(N[order][usable], row[usable]) for order in orders])
    assert_allclose(scaling.permuted_ols(N, spread, orders, min_points=5), expected)


@pytest.mark.parametrize("count", [501, 502, 503])
def test_theil_sen_of_many_values_against_scipy(count):
    rng = np.random.default_rng(count)
    values = rng.integers(1, 2000, count).astype(float)  # some are tied
    spread = np.stack([values**0.3 * rng.lognormal(size=count), np.ones(count), np.zeros(count)])
    expected = stats.theilslopes(np.log(spread[0]), np.log(values)).slope
    assert_allclose(
        scaling.theil_sen(values, spread, min_points=5), [expected, 0, np.nan], atol=1e-9
    )
