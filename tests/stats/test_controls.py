"""Permutation tests, specification curves and random dimensions, against exact answers."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import stats
from strategies import normal

from layerclaims import Estimate, LayerclaimsError, MissingEvidence, controls


def seeded():
    return np.random.default_rng(3)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("block", [600, 10**6])
def test_permutation_test_against_scipys_exact_one(vectorized, block, monkeypatch):
    monkeypatch.setattr(controls, "_BLOCK", block)
    x = np.arange(6.0) - 2.5
    y = np.array([0.3, -1, 0.9, 0.1, 2, 1.2])
    exact = stats.permutation_test(
        (y,), lambda shuffled: abs(shuffled @ x), permutation_type="pairings", alternative="greater"
    )
    test = controls.permutation_test(
        y, lambda shuffled: shuffled @ x, resamples=20_000, rng=seeded(), vectorized=vectorized
    )
    assert_allclose(test.value, y @ x)
    assert test.pvalue == pytest.approx(exact.pvalue, abs=0.01)  # four standard errors
    assert test.smallest_pvalue == 1 / 20_001


def test_permutation_test_gives_a_p_for_each_entry_of_the_statistic():
    x = np.arange(30.0) - 14.5
    test = controls.permutation_test(
        x, lambda shuffled: [shuffled @ x, 0], resamples=99, rng=seeded()
    )
    # None of the 99 shuffles reaches x @ x, and all of them tie with the constant.
    assert_allclose(test.pvalue, [0.01, 1])


def test_specification_curve_against_a_plain_loop():
    def statistic(a, b):
        if b is None:
            raise MissingEvidence("Not kept.")
        return Estimate(a**b, 0, 99)

    curve = controls.specification_curve(statistic, {"a": [2, 3], "b": [None, 1, 4]})
    assert curve.to_numpy().tolist() == [[a, b, a**b] for a, b in itertools.product([2, 3], [1, 4])]
    with pytest.raises(MissingEvidence):
        controls.specification_curve(statistic, {"a": [2], "b": [None]})
    with pytest.raises(LayerclaimsError, match="another name"):
        controls.specification_curve(statistic, {"value": [1]})


@given(normal((2, 4), (6, 9)))
def test_random_dimensions_deals_out_every_dimension_once(x):
    width = x.shape[1]
    groups = [range(2), range(2, width)]
    sums = controls.random_dimensions(x, np.sum, groups, partitions=20, rng=seeded())
    assert_allclose(sums.observed, [x[:, :2].sum(), x[:, 2:].sum()])
    assert_allclose(sums.null.sum(axis=0), np.full(20, x.sum()))

    # In every partition, the first group's sum is that of some two different dimensions.
    pair_sums = [x[:, list(pair)].sum() for pair in itertools.combinations(range(width), 2)]
    distance_to_nearest = np.abs(sums.null[0][:, None] - pair_sums).min(axis=1)
    assert distance_to_nearest.max() < 1e-12

    def sum_by_mask(states, masks):
        return masks @ states.sum(0)

    vectorized_sums = controls.random_dimensions(
        x, sum_by_mask, groups, partitions=20, rng=seeded(), vectorized=True
    )
    assert_allclose(vectorized_sums.null, sums.null)


def test_the_null_of_random_dimensions_has_the_moments_of_sampling_without_replacement():
    x = seeded().exponential(size=40)
    x[10:20] += 3
    groups = [range(10), range(10, 20)]
    means = controls.random_dimensions(x, np.mean, groups, partitions=4000, rng=seeded())
    assert_allclose(means.null.mean(axis=1), x.mean(), rtol=0.02)
    # Drawing 10 of 40 has the finite population correction (40 - 10) / (40 - 1).
    assert_allclose(means.null.var(axis=1), x.var() / 10 * 30 / 39, rtol=0.07)
    index, test = means.most_unusual()
    assert index == 1  # the group that was raised by 3
    assert test.pvalue == 1 / 4001


def test_random_dimensions_gives_the_same_null_in_any_number_of_blocks(monkeypatch):
    x = seeded().normal(size=12)
    groups = [range(4), range(4, 12)]
    whole = controls.random_dimensions(x, np.max, groups, partitions=50, rng=seeded())
    monkeypatch.setattr(controls, "_BLOCK", 100)
    in_blocks = controls.random_dimensions(x, np.max, groups, partitions=50, rng=seeded())
    assert_allclose(in_blocks.null, whole.null)


def test_a_null_that_varies_only_by_rounding_gives_no_test():
    null = np.float32(0.7) + np.float32(6e-8) * seeded().integers(2, size=(1, 99))
    _, test = controls.RandomDimensions(np.array([0.7 + 2e-7]), null).most_unusual()
    assert np.isnan(test.value)
