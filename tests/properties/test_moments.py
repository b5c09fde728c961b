import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from strategies import normal

from layerclaims.stats import moments
from layerclaims.stats.moments import Moments

COVARIANCE = np.array([[1, 0.7, 0.8], [0.7, 1, 0.3], [0.8, 0.3, 1]])


@given(normal((2, 2), (3, 3), (5, 30)), st.lists(st.integers(0, 30), max_size=5))
def test_batches_give_the_moments_of_the_whole(x, cuts):
    x += 1e4
    first, *rest = map(Moments.of, np.split(x, sorted(cuts), axis=-1))
    found = sum(rest, first)
    assert found.count == x.shape[-1]
    assert_allclose(found.mean, x.mean(axis=-1))
    assert_allclose(found.variance, x.var(axis=-1))
    assert_allclose(found.correlations(), [np.corrcoef(each) for each in x], atol=1e-8)


def test_one_observation_and_none_add_up():
    one, none = Moments.of(np.array([[3.0]])), Moments.of(np.empty((1, 0)))
    assert_allclose([(none + one).mean, (none + none).mean], [[3], [0]])


def test_a_constant_variable_has_no_correlation_and_spoils_no_other():
    x = np.array([[1.0, 2, 4, 3, 9], [7, 7, 7, 7, 7], [0, 1, 3, 5, 5]])
    found = moments.correlations_with_last(
        Moments.of(x), resamples=50, rng=np.random.default_rng(0)
    )
    assert_allclose(found.value, [np.corrcoef(x[0], x[2])[0, 1], np.nan])
    assert np.isfinite(found.draws[0]).all()


def test_means_have_scipys_standard_error_and_the_joint_covariance():
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal([1, 2, 3], COVARIANCE, size=8).T
    found = moments.means(Moments.of(x), resamples=100_000, rng=rng)
    assert_allclose(found.value, x.mean(axis=1))
    assert_allclose(found.se, stats.sem(x, axis=1), rtol=0.01)
    assert_allclose(np.cov(found.draws), np.cov(x) / 8, atol=0.003)


def test_a_mean_needs_two_observations():
    for n in range(3):
        found = moments.means(
            Moments.of(np.eye(2)[:, :n]), resamples=9, rng=np.random.default_rng(0)
        )
        assert np.isnan(found.value).all() == (n < 2)


def test_correlation_replicates_against_repeated_samples():
    rng, n = np.random.default_rng(0), 60
    x = rng.multivariate_normal(np.zeros(3), COVARIANCE, size=(20_000, n)).mT
    sampled = np.arctanh(Moments.of(x).correlations()[:, :2, 2].T)
    found = moments.correlations_with_last(
        Moments(n, np.zeros(3), n * COVARIANCE), resamples=200_000, rng=rng
    )
    drawn = np.arctanh(found.draws)
    assert_allclose(np.cov(drawn), np.cov(sampled), rtol=0.04)
    assert_allclose(drawn.var(axis=1), 1 / (n - 3), rtol=0.01)
    assert_allclose(np.tanh(drawn.mean(axis=1)), [0.8, 0.3], atol=0.002)
    assert_allclose(
        np.percentile(found.draws, [2.5, 97.5], axis=1), [found.low, found.high], atol=0.004
    )
