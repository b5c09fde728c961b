import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from strategies import normal

from layerclaims.stats.estimate import Estimate, quantile, ratio

draws = normal((3, 3), (4, 20))


def test_ratio_is_undefined_at_zero():
    assert_array_equal(ratio([[1], [0]], [0, 2, 1]), [[np.nan, 0.5, 1], [np.nan, 0, 0]])


def test_work_is_in_float64():
    assert ratio(np.float32(1), np.float32(3)) == 1 / 3
    assert Estimate.from_percentiles(np.float16(1), np.ones(3)).value.dtype == np.float64


def test_the_quantile_of_one_value():
    assert quantile(np.array([np.nan, 3.0]), 0.5) == 3


@given(draws, st.floats(0, 1))
def test_quantile_against_numpy(x, q):
    x[0, 1], x[2] = np.nan, np.nan
    assert_allclose(quantile(x, q)[:2], np.nanquantile(x[:2], q, axis=1), atol=1e-12)
    assert_allclose(
        quantile(x, (q, 0.5))[:, :2], np.nanquantile(x[:2], (q, 0.5), axis=1), atol=1e-12
    )
    assert np.isnan(quantile(x, q)[2])


@given(draws, st.booleans())
def test_both_intervals_leave_out_undefined_replicates(x, spoiled):
    if spoiled:
        x[0, 0] = np.nan
    se, value = np.nanstd(x, axis=1, ddof=1), np.arange(3.0)
    plain, centred = Estimate.from_percentiles(value, x), Estimate.from_error(value, x)
    assert_allclose([plain.low, plain.high], np.nanpercentile(x, [2.5, 97.5], axis=1))
    assert_allclose([plain.se, centred.se], [se, se])
    assert_allclose(
        [centred.low, centred.high], [value - 1.959964 * se, value + 1.959964 * se], atol=1e-6
    )
    assert_allclose(centred.draws, x + (value - np.nanmean(x, axis=1))[:, None], atol=1e-12)


def test_one_replicate_has_no_standard_error():
    assert np.isnan(Estimate.from_error(1, np.ones(1)).se)


@given(draws)
def test_derive_pairs_the_replicates(x):
    first, second = (
        Estimate.from_percentiles([1, 2, 3], x),
        Estimate.from_percentiles([0, 0, 0], x - 5),
    )
    found = first.derive(lambda a, b: a[2] - b[2], second)
    assert_allclose([found.value, found.low, found.high], [3, 5, 5])
    assert first.derive(np.subtract, Estimate(1)).low is None


def test_indexing_by_position_label_and_list():
    found = Estimate([1, 2, 3], pvalue=[0.1, 0.2, 0.3], note="n")
    assert found[1] == found.labelled("abc")["b"] == Estimate(2, pvalue=0.2, note="n")
    assert found[[2, 0]].labels == ("2", "0")
    assert found.labelled("abc")[range(1, 3)].labels == ("b", "c")
    with pytest.raises(KeyError, match="'d' is not one of a, b, c"):
        found.labelled("abc")["d"]


def test_stack_keeps_what_all_have():
    found = Estimate.stack([Estimate(1, low=0, high=2), Estimate(3, low=2)])
    assert_array_equal([found.value, found.low], [[1, 3], [0, 2]])
    assert found.high is None
