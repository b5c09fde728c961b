"""Means, variances and correlations that are added up one batch at a time."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from strategies import normal

from layerclaims.stats.moments import Moments


@given(normal((2, 2), (3, 3), (5, 30)), st.lists(st.integers(0, 30), max_size=5))
def test_batches_give_the_moments_of_the_whole(x, cuts):
    x += 1e4
    first, *rest = map(Moments.of, np.split(x, sorted(cuts), axis=-1))
    total = sum(rest, first)
    assert total.count == x.shape[-1]
    assert_allclose(total.mean, x.mean(axis=-1))
    assert_allclose(total.variance, x.var(axis=-1))
    assert_allclose(total.correlations(), [np.corrcoef(variables) for variables in x], atol=1e-8)


def test_an_empty_batch_adds_nothing_to_the_mean():
    single = Moments.of(np.array([[3.0]]))
    empty = Moments.of(np.empty((1, 0)))
    assert_allclose((empty + single).mean, [3])
    assert_allclose((empty + empty).mean, [0])


def test_a_constant_variable_has_no_correlation_and_spoils_no_other():
    x = np.array([[1.0, 2, 4, 3, 9], [7, 7, 7, 7, 7], [0, 1, 3, 5, 5]])
    assert_allclose(Moments.of(x).correlations()[:2, 2], [np.corrcoef(x[0], x[2])[0, 1], np.nan])
