"""Correlations and rank statistics, plain and weighted, against SciPy and plain loops."""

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
    pearson = correlation.pearson(x[0], x[1:] + 3)
    expected = stats.pearsonr(x[0], x[1:], axis=-1)
    assert_allclose(pearson.value, expected.statistic)
    assert_allclose(pearson.pvalue, expected.pvalue)
    assert_allclose([pearson.low, pearson.high], expected.confidence_interval())
    # Fisher's z has the standard error 1 / √(n - 3), and dr/dz is 1 - r².
    assert_allclose(pearson.se, (1 - expected.statistic**2) / np.sqrt(x.shape[1] - 3))


@given(tied)
def test_spearman_against_scipy(x):
    spearman = correlation.spearman(x[0], x[1:])
    for index, row in enumerate(x[1:]):
        expected = stats.spearmanr(x[0], row)
        assert_allclose(spearman.value[index], expected.statistic, atol=1e-9)
        assert_allclose(spearman.pvalue[index], expected.pvalue, atol=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_perfect_correlation_has_a_finite_interval(sign):
    pearson = correlation.pearson(np.arange(4.0), sign * np.arange(4.0))
    assert_allclose([pearson.value, pearson.low, pearson.high], sign, atol=1e-7)
    assert_allclose(pearson.pvalue, 0, atol=1e-7)


def test_a_correlation_is_undefined_for_a_constant_a_nan_or_three_pairs():
    x = np.arange(9.0)
    ones = np.ones((1, 9))
    for y in (np.ones(9), np.where(x == 2, np.nan, x)):
        assert np.isnan(correlation.spearman(x, y).value)
        assert np.isnan(correlation.weighted_spearman(x, y, ones)).all()
    # Relative steps of 1e-8 are taken for rounding noise on a constant, and those of 1e-6 are not.
    for step, expected in ((1e-8, np.nan), (1e-6, 1)):
        y = 1000 * (1 + step * x)
        assert_allclose(correlation.pearson(x, y).value, expected)
        assert_allclose(correlation.weighted_pearson(y, x, ones), [expected])
    assert np.isnan(correlation.pearson(x[:3], x[:3]).value)


@given(samples)
def test_partial_spearman_against_the_precision_matrix(x):
    precision = np.linalg.inv(stats.spearmanr(x.T).statistic)
    residuals = correlation.rank_residuals(x[:3], x[2:])
    expected = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    assert_allclose(np.corrcoef(residuals[:2])[0, 1], expected, atol=1e-9)
    assert not residuals[2].any()  # Row 2 is itself one of the controls.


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
    pearsons = correlation.weighted_pearson(x[0], x[1], weights)
    spearmans = correlation.weighted_spearman(x[0], x[1], weights)
    aucs = correlation.weighted_auc(x[0], positive, weights)
    matrices = correlation.spearman_matrix(x, weights)
    for index, row in enumerate(weights):
        drawn = repeated(x, row)
        labels = repeated(positive, row)
        assert_allclose(pearsons[index], stats.pearsonr(*drawn[:2]).statistic, atol=1e-12)
        assert_allclose(spearmans[index], stats.spearmanr(*drawn[:2]).statistic, atol=1e-12)
        # The AUC is Mann and Whitney's U, as a share of all pairs of a positive and a negative.
        u = stats.mannwhitneyu(drawn[0][labels], drawn[0][~labels], method="asymptotic").statistic
        assert_allclose(aucs[index], u / labels.sum() / (~labels).sum(), atol=1e-12)
        assert_allclose(matrices[..., index], stats.spearmanr(drawn.T).statistic, atol=1e-12)


@given(normal((2, 2), (10, 70)), rngs, st.sampled_from([1, 0.1, 2**24 + 1]))
def test_rank_statistics_stay_exact_where_float32_could_not_sum_the_weights(x, rng, scale):
    x = x.round(1)
    positive = np.arange(x.shape[1]) % 3 == 0
    weights = 1 + resampling.counts(x.shape[1], resamples=1, rng=rng)
    drawn = repeated(x, weights[0])
    labels = repeated(positive, weights[0])

    spearman = correlation.weighted_spearman(*x, scale * weights)[0]
    assert_allclose(spearman, stats.spearmanr(*drawn).statistic, atol=1e-12)

    auc = correlation.weighted_auc(x[0], positive, scale * weights)[0]
    signs = np.sign(drawn[0][labels, None] - drawn[0][~labels])  # 1 where the positive is higher
    assert_allclose(auc, (1 + signs.mean()) / 2, atol=1e-12)


@given(normal((3, 9)))
def test_wilcoxon_against_enumeration_with_zeros_dropped(differences):
    ranks = stats.rankdata(np.abs(differences))
    all_signs = np.array(list(itertools.product([-1, 1], repeat=len(differences))))
    null_sums = all_signs @ ranks
    observed_sum = np.sign(differences) @ ranks

    test = paper_methods.wilcoxon(np.append(differences, 0))
    assert_allclose(test.pvalue, np.mean(np.abs(null_sums) >= abs(observed_sum)))
    assert_allclose(test.value, differences.sum() / (len(differences) + 1))  # The mean keeps the 0.
    assert_allclose(test.smallest_pvalue, 2 / len(null_sums))  # all positive, or all negative


@pytest.mark.parametrize("n", [50, 51])
def test_wilcoxon_agrees_with_scipy_on_either_side_of_its_limit_for_an_exact_test(n):
    differences = np.random.default_rng(0).normal(0.3, size=(2, n))
    expected = [stats.wilcoxon(row).pvalue for row in differences]
    assert_allclose(paper_methods.signed_rank_p(differences), expected)


@pytest.mark.parametrize("differences", [[0.0, 0.0], [1.0, np.nan]])
def test_wilcoxon_has_no_p_value_for_all_zeros_or_a_nan(differences):
    assert np.isnan(paper_methods.wilcoxon(np.array(differences)).pvalue)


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
    truth = 6 / np.pi * np.arcsin(0.45)  # For normal data, Spearman's ρ is (6 / π) arcsin(r / 2).
    spearman = correlation.spearman(x[..., 0], x[..., 1])
    assert 0.93 < resampling.coverage(spearman, truth).value < 0.97
    assert resampling.coverage(correlation.fisher(spearman.value, 40), truth).value < 0.93


@given(st.integers(0, 10**6))
def test_rank_sums_are_scipys_with_ties_and_zeros_of_either_sign(seed):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((3, 20)).round().astype(np.float32)
    chosen = rng.random((3, 20)) < 0.4
    expected = np.sum(stats.rankdata(data, axis=-1) * chosen, axis=-1)
    assert list(correlation.rank_sums(data, chosen)) == list(expected)
