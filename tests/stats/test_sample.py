"""Resampling rows and groups, and what may be combined."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from layerclaims import Estimate, LayerclaimsError
from layerclaims.replications.shivendu import intervals
from layerclaims.replications.shivendu.slices import participation
from layerclaims.stats import resampling
from layerclaims.stats.sample import Sample

X = np.random.default_rng(1).standard_normal(12)
SAMPLE = Sample(("data",), "", rows=12, resamples=20_000, seed=0)


def mean(sample, x=X):
    return sample.estimate(lambda weights: resampling.mean(x, weights))


def root_mean_square(x, axis):
    return np.sqrt(np.mean(x**2, axis=axis))


def test_an_interval_is_scipys_percentile_interval_at_the_expanded_level():
    # The level at which a normal interval of 12 rows is as wide as Student's 95% interval.
    level = 1 - 2 * stats.norm.cdf(-np.sqrt(12 / 11) * stats.t.ppf(0.975, 11))
    for sample, confidence in ((SAMPLE, level), (replace(SAMPLE, widened=False), 0.95)):
        expected = stats.bootstrap(
            (X,),
            root_mean_square,
            n_resamples=20_000,
            method="percentile",
            confidence_level=confidence,
            rng=np.random.default_rng(0),
        )
        estimate = sample.estimate(lambda weights: np.sqrt(resampling.mean(X**2, weights)))
        assert_allclose([estimate.low, estimate.high], expected.confidence_interval)
        assert estimate.derive(lambda x: x) == estimate


@pytest.mark.parametrize(
    ("statistic", "is_mean"),
    [(np.mean, True), (lambda x: 3 * np.mean(x**2) + 1, True), (np.median, False), (np.std, False)],
)
@pytest.mark.parametrize("groups", [None, np.array([0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 8])])
def test_a_mean_is_recognised_however_it_is_written(statistic, is_mean, groups):
    (origin,) = replace(SAMPLE, resamples=50, groups=groups).of_columns(statistic, X).origins
    assert origin.is_mean == is_mean


def test_copies_within_a_group_add_nothing():
    groups = np.repeat(np.arange(12), 50)
    copied_sample = replace(SAMPLE, rows=600, groups=groups)
    copied = mean(copied_sample, X[groups])
    original = mean(SAMPLE)
    assert_allclose(
        [copied.value, copied.low, copied.high], [original.value, original.low, original.high]
    )
    assert_allclose(copied_sample.pvalue(copied), stats.ttest_1samp(X, 0).pvalue, rtol=0.03)

    five_groups = replace(copied_sample, groups=groups % 5)
    assert "an interval needs 6" in str(mean(five_groups, X[groups]).defect)


def test_unequal_groups_count_as_kishs_effective_number():
    sample = replace(SAMPLE, rows=6, groups=np.array([0, 0, 0, 0, 1, 2]))
    (origin,) = sample.origins()
    assert origin.units == 3
    assert origin.noun == "groups"
    assert origin.effective == 36 / 18  # (4 + 1 + 1)² / (4² + 1² + 1²)

    # The last three rows are one from each group.
    (origin_of_last_rows,) = sample.origins(np.arange(6) > 2)
    assert origin_of_last_rows.effective == 3


def test_one_sample_is_paired_and_separate_ones_are_independent():
    assert (mean(SAMPLE) - mean(SAMPLE, X + 1)).se == pytest.approx(0)
    other = replace(SAMPLE, path=("other",), content="other")
    assert_allclose((mean(SAMPLE) - mean(other)).se, np.sqrt(2 * X.var() / 12), rtol=0.03)


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"groups": np.arange(12) // 2}, {"path": ("data", "part"), "content": "part"}],
)
@pytest.mark.parametrize(
    "combine",
    [np.subtract, lambda a, b: a.derive(np.add, b), lambda a, b: Estimate.stack([a, b]).mean()],
)
def test_other_resamples_of_the_same_data_are_refused(change, combine):
    few = replace(SAMPLE, resamples=50)
    with pytest.raises(LayerclaimsError, match="share data but not their resamples"):
        combine(mean(few), 2 * mean(replace(few, **change)))


def test_unequal_numbers_of_resamples_are_refused():
    with pytest.raises(LayerclaimsError, match="different numbers of resamples"):
        mean(SAMPLE) - Estimate(1, draws=np.ones(5))


def test_the_interval_of_a_participation_ratio_covers_the_populations_ratio():
    rng = np.random.default_rng(0)
    variances = np.arange(1, 65) ** -0.5
    population_ratio = variances.sum() ** 2 / np.sum(variances**2)
    estimates = []
    for seed in range(1000):
        states = rng.standard_normal((100, 2, 64)) * variances**0.5
        estimates.append(participation(states, Sample(("x",), "", 100, 100, seed)))
    assert resampling.coverage(Estimate.stack(estimates), population_ratio).high >= 0.95


def test_the_interval_of_a_spread_covers_more_often_than_percentiles():
    x = np.random.default_rng(0).gamma(9, size=(3000, 100))
    true_sd = 3  # A gamma distribution of shape 9 has the variance 9.
    sample = replace(SAMPLE, rows=100, resamples=400)
    sd = functools.partial(resampling.sd, x)
    spread_coverage = resampling.coverage(intervals.spread(sample, sd), true_sd).value
    percentile_coverage = resampling.coverage(sample.estimate(sd), true_sd).value
    assert percentile_coverage + 0.01 < spread_coverage
