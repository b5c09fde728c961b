import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from strategies import normal, repeated, rngs, scales

from layerclaims.replications.cacioli import paper_methods
from layerclaims.stats import correlation, resampling

samples = normal((4, 4), (12, 30))
tied = samples.map(lambda x: np.round(2 * x))


@given(samples)
def test_pearson_against_scipy(x):
    found, expected = correlation.pearson(x[0], x[1:] + 3), stats.pearsonr(x[0], x[1:], axis=-1)
    assert_allclose([found.value, found.pvalue], [expected.statistic, expected.pvalue])
    assert_allclose([found.low, found.high], expected.confidence_interval())
    assert_allclose(found.se, (1 - expected.statistic**2) / np.sqrt(x.shape[1] - 3))


@given(tied)
def test_spearman_against_scipy(x):
    found = correlation.spearman(x[0], x[1:])
    for index, row in enumerate(x[1:]):
        assert_allclose(
            [found.value[index], found.pvalue[index]], stats.spearmanr(x[0], row), atol=1e-9
        )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_perfect_correlation_has_a_finite_interval(sign):
    found = correlation.pearson(np.arange(4.0), sign * np.arange(4.0))
    assert_allclose(
        [found.value, found.low, found.high, found.pvalue], [sign, sign, sign, 0], atol=1e-7
    )


def test_undefined_for_a_constant_a_nan_or_three_pairs():
    x, ones = np.arange(9.0), np.ones((1, 9))
    for y in (np.ones(9), np.where(x == 2, np.nan, x)):
        assert np.isnan(correlation.spearman(x, y).value)
        assert np.isnan(correlation.weighted_spearman(x, y, ones)).all()
    for size, expected in ((1e-8, np.nan), (1e-6, 1)):
        y = 1000 * (1 + size * x)
        assert_allclose(correlation.pearson(x, y).value, expected)
        assert_allclose(correlation.weighted_pearson(y, x, ones), [expected])
    assert np.isnan(correlation.pearson(x[:3], x[:3]).value)


@given(samples)
def test_partial_spearman_against_the_precision_matrix(x):
    precision = np.linalg.inv(stats.spearmanr(x.T).statistic)
    left = correlation.rank_residuals(x[:3], x[2:])
    expected = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    assert_allclose(np.corrcoef(left[:2])[0, 1], expected, atol=1e-9)
    assert not left[2].any()


@given(samples, rngs)
def test_leading_axes_broadcast_and_each_row_is_centred_by_itself(x, rng):
    weights = 1 + resampling.counts(x.shape[1], resamples=3, rng=rng)
    orders = resampling.permutations(x.shape[1], resamples=2, rng=rng)
    nested = (x + 1e4 * np.arange(4)[:, None] ** 2).reshape(2, 2, -1)
    for function, rows in (
        (correlation.weighted_pearson, weights),
        (correlation.permuted_pearson, orders),
    ):
        expected = [function(x[0], row, rows) for row in x]
        assert_allclose(function(x[0], nested, rows).reshape(4, -1), expected, atol=1e-9)


@given(normal((40, 40)), scales)
def test_rounding_takes_no_correlation_past_one(x, scale):
    for y in (scale * x, -scale * x):
        assert abs(correlation.pearson(x, y).value) <= 1
        assert abs(correlation.weighted_spearman(x, y, scale * np.ones((1, 40)))) <= 1


@given(samples, rngs)
def test_permuted_pearson_against_a_plain_loop(x, rng):
    orders = resampling.permutations(x.shape[1], resamples=2, rng=rng)
    expected = [[np.corrcoef(x[0][order], row)[0, 1] for order in orders] for row in x[1:]]
    assert_allclose(correlation.permuted_pearson(x[0], x[1:], orders), expected)


@given(tied, rngs)
def test_weighted_statistics_against_scipy_on_the_resample(x, rng):
    weights = 1 + resampling.counts(x.shape[1], resamples=3, rng=rng)
    weights[:, -1] = 0
    positive = np.arange(x.shape[1]) % 3 == 0
    for index, row in enumerate(weights):
        drawn, labels = repeated(x, row), repeated(positive, row)
        wins = stats.mannwhitneyu(
            drawn[0][labels], drawn[0][~labels], method="asymptotic"
        ).statistic
        found = [
            correlation.weighted_pearson(x[0], x[1], weights)[index],
            correlation.weighted_spearman(x[0], x[1], weights)[index],
            correlation.weighted_auc(x[0], positive, weights)[index],
        ]
        expected = [
            stats.pearsonr(*drawn[:2])[0],
            stats.spearmanr(*drawn[:2])[0],
            wins / labels.sum() / (~labels).sum(),
        ]
        assert_allclose(found, expected, atol=1e-12)
        assert_allclose(
            correlation.spearman_matrix(x, weights)[..., index],
            stats.spearmanr(drawn.T).statistic,
            atol=1e-12,
        )


@given(normal((2, 2), (10, 70)), rngs, st.sampled_from([1, 0.1, 2**24 + 1]))
def test_rank_statistics_stay_exact_where_float32_could_not_sum_the_weights(x, rng, scale):
    x, positive = x.round(1), np.arange(x.shape[1]) % 3 == 0
    (row,) = weights = 1 + resampling.counts(x.shape[1], resamples=1, rng=rng)
    drawn, labels = repeated(x, row), repeated(positive, row)
    found = [
        correlation.weighted_spearman(*x, scale * weights)[0],
        correlation.weighted_auc(x[0], positive, scale * weights)[0],
    ]
    wins = np.sign(drawn[0][labels, None] - drawn[0][~labels])
    assert_allclose(found, [stats.spearmanr(*drawn)[0], (1 + wins.mean()) / 2], atol=1e-12)


@given(normal((3, 9)))
def test_wilcoxon_against_enumeration_with_zeros_dropped(d):
    ranks = stats.rankdata(np.abs(d))
    sums = np.array(list(itertools.product([-1, 1], repeat=len(d)))) @ ranks
    found = paper_methods.wilcoxon(np.append(d, 0))
    assert_allclose(found.pvalue, np.mean(np.abs(sums) >= abs(np.sign(d) @ ranks)))
    assert_allclose([found.value, found.smallest_pvalue], [d.sum() / (len(d) + 1), 2 / len(sums)])


@pytest.mark.parametrize("n", [50, 51])
def test_wilcoxon_is_exact_as_far_as_scipy_is(n):
    d = np.random.default_rng(0).normal(0.3, size=(2, n))
    assert_allclose(paper_methods.signed_rank_p(d), [stats.wilcoxon(row).pvalue for row in d])


@pytest.mark.parametrize("d", [[0.0, 0.0], [1.0, np.nan]])
def test_wilcoxon_undefined(d):
    assert np.isnan(paper_methods.wilcoxon(np.array(d)).pvalue)


@given(normal((2, 2), (6, 6), (3, 8)))
def test_rsa_against_scipy_with_equal_ratios_tied(x):
    n = np.array([1, 2, 3, 6, 10, 20])
    ratios = [b / a for a, b in itertools.combinations(n, 2)]
    expected = [stats.spearmanr(pdist(layer, "cosine"), ratios)[0] for layer in x]
    assert_allclose(correlation.rsa(x, np.log(n)), expected, atol=1e-12)


def test_rsa_of_many_items_is_close_to_that_of_all_pairs(monkeypatch):
    rng = np.random.default_rng(0)
    positions = rng.uniform(size=300)
    x = np.column_stack([np.ones(300), positions, 0.2 * rng.standard_normal(300)])
    monkeypatch.setattr(correlation, "MAX_PAIRS", 20_000)
    expected = stats.spearmanr(pdist(x, "cosine"), pdist(positions[:, None]))[0]
    assert_allclose(correlation.rsa(x, positions), expected, atol=0.015)


def test_spearmans_interval_covers_where_fishers_does_not():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], (4000, 40))
    found, truth = correlation.spearman(x[..., 0], x[..., 1]), 6 / np.pi * np.arcsin(0.45)
    assert 0.93 < resampling.coverage(found, truth).value < 0.97
    assert resampling.coverage(correlation.fisher(found.value, 40), truth).value < 0.93


@given(st.integers(0, 10**6))
def test_rank_sums_are_scipys_with_ties_and_zeros_of_either_sign(seed):
    rng = np.random.default_rng(seed)
    data, chosen = (
        rng.standard_normal((3, 20)).round().astype(np.float32),
        rng.random((3, 20)) < 0.4,
    )
    expected = np.sum(stats.rankdata(data, axis=-1) * chosen, axis=-1)
    assert list(correlation.rank_sums(data, chosen)) == list(expected)
