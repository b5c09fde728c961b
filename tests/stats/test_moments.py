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
    assert_allclose(Moments.of(x).correlations()[:2, 2], [np.corrcoef(x[0], x[2])[0, 1], np.nan])
