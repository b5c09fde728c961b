"""An Estimate acts like an array, and carries its interval and labels through each operation."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from strategies import normal

from layerclaims.errors import Defect
from layerclaims.stats.arrays import quantile, ratio
from layerclaims.stats.estimate import Estimate

draws = normal((3, 3), (4, 20))


def test_ratio_is_undefined_at_zero():
    assert_array_equal(ratio([[1], [0]], [0, 2, 1]), [[np.nan, 0.5, 1], [np.nan, 0, 0]])


def test_narrower_floats_are_computed_in_float64():
    assert ratio(np.float32(1), np.float32(3)) == 1 / 3
    assert Estimate.from_percentiles(np.float16(1), np.ones(3)).value.dtype == np.float64


def test_the_median_of_one_defined_value_is_that_value():
    assert quantile(np.array([np.nan, 3.0]), 0.5) == 3


@given(draws, st.floats(0, 1))
def test_quantile_against_numpy(x, q):
    x[0, 1] = np.nan
    x[2] = np.nan
    assert_allclose(quantile(x, q)[:2], np.nanquantile(x[:2], q, axis=1), atol=1e-12)
    assert_allclose(
        quantile(x, (q, 0.5))[:, :2], np.nanquantile(x[:2], (q, 0.5), axis=1), atol=1e-12
    )
    assert np.isnan(quantile(x, q)[2])


@given(draws, st.booleans())
def test_an_interval_leaves_out_undefined_replicates(x, has_nan):
    if has_nan:
        x[0, 0] = np.nan
    estimate = Estimate.from_percentiles(np.arange(3.0), x)
    assert_allclose([estimate.low, estimate.high], np.nanpercentile(x, [2.5, 97.5], axis=1))
    assert_allclose(estimate.se, np.nanstd(x, axis=1, ddof=1))


def test_one_replicate_has_no_standard_error():
    assert np.isnan(Estimate.from_percentiles(1, np.ones(1)).se)


@given(draws)
def test_derive_pairs_the_replicates(x):
    first = Estimate.from_percentiles([1, 2, 3], x)
    second = Estimate.from_percentiles([0, 0, 0], x - 5)
    difference = first.derive(lambda a, b: a[2] - b[2], second)
    assert_allclose(difference.value, 3)
    assert_allclose([difference.low, difference.high], [5, 5])  # Paired replicates all differ by 5.
    assert first.derive(np.subtract, Estimate(1)).low is None


def test_an_estimate_is_indexed_by_position_label_or_list():
    estimate = Estimate([1, 2, 3], pvalue=[0.1, 0.2, 0.3], note="n")
    labelled = estimate.labelled("abc")
    assert estimate[1] == labelled["b"] == Estimate(2, pvalue=0.2, note="n")
    assert estimate[[2, 0]].labels == ("2", "0")
    assert labelled[range(1, 3)].labels == ("b", "c")
    with pytest.raises(KeyError, match="'d' is not one of a, b, c"):
        labelled["d"]


def test_stack_keeps_only_the_fields_that_every_estimate_has():
    stacked = Estimate.stack([Estimate(1, low=0, high=2), Estimate(3, low=2)])
    assert_array_equal(stacked.value, [1, 3])
    assert_array_equal(stacked.low, [0, 2])
    assert stacked.high is None


@pytest.fixture
def grid():
    """An Estimate of the shape (4, 3), with 200 replicates."""
    rng = np.random.default_rng(0)
    value = rng.uniform(1, 2, (4, 3))
    return Estimate.from_percentiles(value, value[..., None] + rng.uniform(-0.5, 0.5, (4, 3, 200)))


OPERATIONS = [
    "x[1, 2]",
    "x[1:]",
    "x[::-1, 0]",
    "x[..., -1]",
    "x[[0, 2], [1, 1]]",
    "x[np.array([True, False, True, False])]",
    "x[np.eye(4, 3, dtype=bool)]",
    "x[None]",
    "x[3] - x[2]",
    "x[:, 0] / x[:, 1]",
    "x - x[0]",
    "1 - 2 * x",
    "1 / x",
    "np.arange(3) - x",
    "-x",
    "abs(x - 1.5)",
    "x ** 2",
    "np.maximum(x[0], x[1])",
    "x @ np.ones(3)",
    "x.mean()",
    "x.max(axis=-1)",
    "x.min(0) + x.sum(0)",
    "np.diff(x, axis=0)",
    "np.add.reduce(x)",
    "np.median(x[1:], axis=0)",
    "np.stack([x[0], x[2]], axis=1)",
    "sum(x)",
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_against_numpy_on_each_replicate(grid, operation):
    def apply(x):
        return eval(operation, {"np": np, "x": x})

    derived = apply(grid)
    replicates = np.array([apply(grid.draws[..., index]) for index in range(200)])
    assert derived.shape == np.shape(apply(grid.value))
    assert_allclose(derived.value, apply(grid.value))
    # An extreme's interval allows for the search, and that of abs is the image of the interval.
    if not re.search("max|min|abs", operation):
        expected = np.percentile(replicates, [2.5, 97.5], axis=0)
        tolerance = 1e-4 if "**" in operation else 1e-7
        assert_allclose([derived.low, derived.high], expected, rtol=tolerance)
    assert_allclose(derived.se, replicates.std(axis=0, ddof=1))


def test_conversions_are_those_of_the_value(grid):
    assert np.asarray(grid).dtype == np.float64
    assert_array_equal(np.asarray(grid), grid.value)
    assert_array_equal(np.array(list(grid[0])), grid.value[0])
    assert_array_equal(grid > 1.5, grid.value > 1.5)

    scalar = Estimate(2.5, 1, 4)
    assert float(scalar) == 2.5
    assert int(scalar) == 2
    assert f"{scalar:.2f}" == "2.50"
    assert bool(scalar)
    assert scalar == 2.5
    assert len(grid) == 4
    assert np.argmax(grid) == grid.value.argmax()

    with pytest.raises(TypeError):
        float(grid)
    with pytest.raises(TypeError):
        len(scalar)
    with pytest.raises(TypeError):
        list(scalar)
    with pytest.raises(IndexError):
        grid[0, 0, 0]


def test_an_interval_without_resamples_survives_a_monotonic_function_or_says_that_it_did_not():
    estimate = Estimate(2, 1, 4, se=0.5, pvalue=0.01)
    assert -10 * estimate == Estimate(-20, -40, -10, se=5, pvalue=0.01)
    assert estimate - 2 == Estimate(0, -1, 2, se=0.5)  # the p-value was of another hypothesis
    assert np.log2(estimate) == Estimate(1, 0, 2)
    product = estimate * estimate
    assert product.low is None
    assert (1 / estimate).low is None
    assert "no interval" in product.note


def test_arithmetic_in_place_leaves_the_original(grid):
    before = grid.value.copy()
    alias = grid
    alias -= 1
    assert_array_equal(grid.value, before)
    assert_array_equal(alias.value, before - 1)


def test_a_row_keeps_its_name_through_slices_and_arithmetic(grid):
    assert (2 * grid[1:])[1:, 0].labels == ("2", "3")
    assert grid.labelled("abcd")[["d", "a"]].labels == ("d", "a")
    assert grid.labelled("abcd")["b", 1] == grid[1, 1]
    assert (grid[1:] - grid[:-1]).labels is None
    assert grid[0].labels is None


def test_each_axis_keeps_its_labels_unless_the_operands_disagree():
    grid = Estimate(np.eye(3), axes={"block": [2, 4, 6], "position": [1, 3, 5]})
    assert grid[0].axes == {"position": [1, 3, 5]}
    assert grid[0].labels == ("1", "3", "5")
    steps = grid[:, 1:] - grid[:, :-1]
    assert steps.axes == {"block": [2, 4, 6], "axis 1": range(2)}
    assert steps.to_frame().index.names == ["block", None]
    assert Estimate(np.eye(3))[:, 1:][0].axes == {"axis 0": range(1, 3)}


def test_a_frame_has_a_row_for_each_cell_and_a_column_for_each_field(grid):
    frame = grid.labelled("abcd").to_frame()
    assert list(frame.columns) == ["value", "low", "high", "se"]
    assert frame.loc[("c", 1), "high"] == grid.high[2, 1]
    assert list(grid[2:, 0].to_frame().index) == [2, 3]
    assert Estimate(1, pvalue=0.5).to_frame().to_dict("records") == [{"value": 1, "pvalue": 0.5}]


def test_an_estimate_prints_without_its_replicates_and_escapes_html(grid):
    assert repr(Estimate(0.123456, 0.1, 0.2, pvalue=0.0123, draws=np.ones(99))) == (
        "<Estimate 0.1235 [0.1, 0.2], p = 0.012>"
    )
    assert len(repr(grid[0]).splitlines()) == 5
    page = Estimate([1, 2], note="<i>").labelled(["<a>", "b"])._repr_html_()
    assert "<th>&lt;a&gt;</th>" in page
    assert "<p>&lt;i&gt;</p>" in page


def test_rounding_gives_a_number_and_scaling_by_zero_keeps_no_test():
    estimate = Estimate(0.126, 0.1, 0.2, pvalue=0.01)
    assert round(estimate, 2) == 0.13
    assert round(estimate) == 0
    assert np.isnan((0 * estimate).pvalue)


def test_labels_may_be_given_when_an_estimate_is_made():
    estimate = Estimate(np.array([3.0, 5.0]), labels=("a", "b"))
    assert estimate.labels == ("a", "b")
    assert estimate["b"].value == 5


def test_a_value_with_no_interval_prints_the_reason():
    defect = Defect("there are only 4 groups", "Add groups")
    text = repr(Estimate(1.5, np.nan, np.nan, note="of 9.9", defect=defect))
    assert "1.5 (of 9.9; " in text
    assert "only 4 groups" in text
