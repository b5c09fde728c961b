"""`judge` turns a measurement into a verdict, the numbers that it rests on, and a note."""

import numpy as np
import pytest

from layerclaims import Estimate, LayerclaimsError, load_results
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts.judging import judge
from layerclaims.claims.verdicts.quorum import Verdict

S, N, U, _ = Verdict  # supported, not supported and undecided
HILL = [0, 1, 4, 9, 5, 2, 1, 1, -1]


@pytest.mark.parametrize(
    ("criterion", "measured", "verdict", "value"),
    [
        ({"above": 0}, np.float32(2), S, 2),
        ({"peak": 3}, HILL, S, 3),
        ({"peak": "50%"}, HILL, N, 3),
        ({"peak": "50%", "within": 1}, HILL, S, 3),
        ({"peak": 1, "within": "25%"}, HILL, S, 3),
        ({"peak": 1, "within": 1}, HILL, N, 3),
        ({"trough": -1}, HILL, S, 8),
        ({"peak": 5}, Estimate(HILL)[[5, 6, 8]], S, 5),
        ({"trough": 1}, {"x": 2, "y": 1}, S, 1),
        ({"peak": 1}, [0, 3, 1, 3], U, np.nan),
        ({"peak": 10, "within": 1}, HILL, U, np.nan),
        ({"peak": 9, "within": 1}, HILL, N, 3),
        ({"peak": 0}, [2, np.nan], U, np.nan),
        ({"peak": 0}, np.nan, U, np.nan),
        ({"order": "increasing"}, [1, 3, 7], S, 2),
        ({"order": "increasing"}, [1, 1], N, 0),
        ({"order": "decreasing"}, [7, 3, 1], S, 2),
        ({"order": "decreasing"}, [7, np.nan, 1], U, np.nan),
    ],
)
def test_the_judged_value_is_the_number_the_extremes_position_or_the_smallest_step(
    criterion, measured, verdict, value
):
    actual_verdict, numbers, _ = judge(Criterion(**criterion), measured)
    assert actual_verdict == verdict
    assert numbers.value == pytest.approx(value, nan_ok=True)


def test_notes_say_what_went_wrong():
    def note(measured, **criterion):
        return judge(Criterion(**criterion), measured).note

    plateau = {"a": 1, "b": 2, "c": 2}
    assert note(plateau, order="increasing") == "the smallest step; 2 at b, then 2 at c"
    assert note([5, 4, 3, 2, 1], order="increasing").count("then") == 3
    assert note([3, 1, 2], trough=0) == "the trough is 1, at 1"
    assert "tied" in note([1, 1], peak=0)
    assert "position 7" in note([1, 2], peak=7)
    assert note(Estimate(1, note="why"), above=0) == "why"
    too_few_permutations = Estimate(1, pvalue=0.05, smallest_pvalue=0.05)
    assert "to give p below 0.05" in note(too_few_permutations, p_below=0.05)
    assert note(Estimate(1, pvalue=0.5), p_below=0.05) == ""


@pytest.mark.parametrize(("word", "sign"), [("peak", 1), ("trough", -1)])
def test_the_interval_of_a_position_comes_from_the_replicates(word, sign):
    # The extreme is at position 1 in eight replicates, and at position 2 in the other two.
    draws = sign * np.eye(4)[[1] * 8 + [2] * 2].T
    profile = Estimate.from_percentiles(draws.mean(axis=1), draws)
    verdict, position, note = judge(Criterion(**{word: 1}, interval=True), profile)
    assert verdict == U
    assert (position.low, position.high) == (1, 2)
    assert note.endswith("as in 80% of resamples")


def test_an_ordering_needs_the_interval_of_every_step():
    draws = np.array([[0, 0, 0], [1, 1, 5], [9, 9, 4]])  # so the steps are 1, 1, 5 and 8, 8, -1
    profile = Estimate.from_percentiles([0, 1, 9], draws)
    verdict, smallest_step, _ = judge(Criterion(order="increasing"), profile)
    assert verdict == U
    assert smallest_step.value == 1
    assert smallest_step.low == pytest.approx(np.percentile([8, 8, -1], 2.5))


def test_a_printed_figure_reaches_the_criterion():
    rounded = Criterion(published="rounded")
    figure = PrintedFigure(printed="0.50")
    assert [judge(rounded, value, figure=figure).verdict for value in (0.504, 0.543)] == [S, N]


def test_bonferronis_correction_multiplies_p_by_the_family_size_only_if_it_is_registered():
    measured = Estimate(1, pvalue=0.02, smallest_pvalue=0.001)
    corrected = Criterion(p_below=0.05, correction="bonferroni")
    # p becomes 0.04 and then 0.06. In a family of 60, even the smallest possible p is 0.06.
    assert [judge(corrected, measured, family_size=k).verdict for k in (2, 3, 60)] == [S, N, U]
    _, of_sixty, _ = judge(corrected, measured, family_size=60)
    assert of_sixty.pvalue == 1
    assert judge(corrected, Estimate(1, pvalue=0.02), family_size=2).verdict == S
    _, of_one, _ = judge(corrected, measured)
    assert of_one.pvalue == 0.02
    assert judge(Criterion(p_below=0.05), measured, family_size=3).verdict == S


@pytest.mark.parametrize(
    ("criterion", "measured", "cause"),
    [
        ({"above": 0}, [1, 2], "needs one value"),
        ({"above": 0}, [np.nan], "needs one value"),
        ({"peak": 0}, 1.0, "at least two values"),
        ({"peak": 0}, [1.0], "at least two values"),
        ({"peak": 0}, np.eye(2), "at least two values"),
        ({"above": 0}, np.True_, "the statistic itself"),
        ({"above": 0}, None, "the statistic itself"),
    ],
)
def test_a_wrong_measurement_is_an_error_and_no_verdict(criterion, measured, cause):
    with pytest.raises(LayerclaimsError, match=cause):
        judge(Criterion(**criterion), measured)


PRINTED_RANGE = """
[claims.range]
statement = "It is in the printed range."
status = "reported"
source = "Table 1"
criterion = { published = "resampled", standard_errors = 3 }
figures = [{ printed = "2 to 4" }]
"""
TEST_OF_RANGE = """
from layerclaims import Estimate

@pytest.mark.claim("range")
def test_range(claim, model):
    claim.check(Estimate({"a": 1, "b": 3, "c": 6}[model.id], se=0.5**0.5))
"""


def test_z_is_measured_from_the_nearer_end_of_a_printed_range(project):
    project.extend(PRINTED_RANGE, TEST_OF_RANGE)
    project.run("-k", "test_range")
    # The difference of two samples with this standard error has a standard error of 1.
    assert list(load_results(project.latest).cells.z) == pytest.approx([-1, 0, 2])


@pytest.mark.parametrize(
    ("criterion", "is_adjusted"),
    [({"includes": 0}, False), ({"includes": 0, "p_below": 0.05}, True), ({"p_below": 0.05}, True)],
)
def test_the_note_tells_of_an_adjustment_only_if_one_was_made(criterion, is_adjusted):
    estimate = Estimate(1.0, -1.0, 3.0, se=1.0, pvalue=0.25)
    _, numbers, note = judge(Criterion(**criterion), estimate, chances=3)
    assert ((numbers.low, numbers.high, numbers.pvalue) != (-1, 3, 0.25)) == is_adjusted
    assert ("adjusted for 3 chances" in note) == is_adjusted


@pytest.mark.parametrize(
    ("criterion", "verdict"),
    [
        ({"includes": 2, "above": 0}, "inconclusive"),
        ({"includes": 0, "above": -5}, "not supported"),
        ({"includes": 2, "above": -5}, "supported"),
    ],
)
def test_a_search_widens_the_interval_for_a_bound_but_not_for_includes(criterion, verdict):
    # For ten chances, Bonferroni's rule turns 1.96 standard errors into 2.81, which reach below 0.
    estimate = Estimate(2.2, 2.2 - 1.96, 2.2 + 1.96, se=1.0)
    assert judge(Criterion(**criterion), estimate, chances=10).verdict == verdict
