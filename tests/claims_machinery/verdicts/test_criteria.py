"""Which numbers meet a criterion, which criteria are refused, and how one reads in words."""

from math import nan

import pytest
from pydantic import ValidationError

from layerclaims import LayerclaimsError
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts.conditions import CellNumbers, meets
from layerclaims.claims.verdicts.quorum import Verdict

S, N, U, _ = Verdict  # supported, not supported and undecided
LETTERS = {"S": S, "N": N, "U": U}


def expect(letters):
    """Turn a string such as "NNS" into a list of verdicts."""
    return [LETTERS[letter] for letter in letters]


@pytest.mark.parametrize(
    ("criterion", "verdicts"),
    [
        ({"above": 0}, "NNNSS"),
        ({"below": 0}, "SSNNN"),
        ({"at_least": 0}, "NNSSS"),
        ({"at_most": 0}, "SSSNN"),
        ({"between": (-1, 1)}, "NSSSN"),
        ({"between": (1, 1)}, "NNNSN"),
        ({"above": -2, "at_most": 0}, "NSSNN"),
        ({"above": 1, "absolute": True}, "SNNNS"),
        ({"at_most": 0, "absolute": True}, "NNSNN"),
        ({"order": "decreasing"}, "NNNSS"),
    ],
)
def test_a_criterion_gives_these_verdicts_to_the_values_from_minus_two_to_two(criterion, verdicts):
    rule = Criterion(**criterion)
    assert [meets(rule, CellNumbers(value)) for value in range(-2, 3)] == expect(verdicts)


@pytest.mark.parametrize(
    ("criterion", "verdicts"),
    [
        ({"above": 0, "interval": True}, "NNUUS"),
        ({"below": 0, "interval": True}, "SUUNN"),
        ({"at_least": 0, "interval": True}, "NUUSS"),
        ({"at_most": 0, "interval": True}, "SSUUN"),
        ({"equivalent": {"margin": 1}}, "USSSU"),
        ({"equivalent": {"to": 1.5, "margin": 0.5}}, "NNUUS"),
        ({"above": 0.5, "interval": True, "absolute": True}, "SUUUS"),
        ({"below": 1.5, "interval": True, "absolute": True}, "USSSU"),
        ({"excludes": 0}, "SNNNS"),
        ({"includes": 0}, "NSSSN"),
    ],
)
def test_a_criterion_gives_these_verdicts_to_intervals_below_across_and_above_zero(
    criterion, verdicts
):
    rule = Criterion(**criterion)
    intervals = [(-2, -1), (-1, 0), (-1, 1), (0, 1), (1, 2)]
    assert [meets(rule, CellNumbers(0.5, low, high)) for low, high in intervals] == expect(verdicts)


@pytest.mark.parametrize(
    ("value", "p", "smallest", "verdict"),
    [
        (1, 0.049, None, S),
        (1, 0.05, 0.01, N),
        (1, 0.05, 0.05, U),
        (-1, 0.5, 0.5, N),
        (-1, 0.01, None, N),
    ],
)
def test_a_p_that_cannot_be_reached_is_no_refutation(value, p, smallest, verdict):
    numbers = CellNumbers(value, pvalue=p, smallest_pvalue=smallest)
    assert meets(Criterion(above=0, p_below=0.05), numbers) == verdict


@pytest.mark.parametrize(
    ("figure", "ends", "bounds"),
    [
        ({"printed": "0.570"}, [0.57], (0.5695, 0.5705)),
        ({"printed": "894"}, [894], (893.5, 894.5)),
        ({"printed": "87.3%"}, [0.873], (0.8725, 0.8735)),
        ({"printed": "2.7e-9"}, [2.7e-9], (2.65e-9, 2.75e-9)),
        ({"printed": "-.1 to -0.42"}, [-0.1, -0.42], (-0.425, -0.05)),
        ({"printed": "55%", "unit": 0.05}, [0.55], (0.525, 0.575)),
    ],
)
def test_a_printed_figure_keeps_its_precision(figure, ends, bounds):
    assert PrintedFigure(**figure).ends == pytest.approx(ends, rel=1e-12, abs=0)
    assert PrintedFigure(**figure).bounds == pytest.approx(bounds, rel=1e-12, abs=0)


def test_a_value_matches_a_printed_figure_within_its_rounding_or_its_sampling_error():
    figure = PrintedFigure(printed="10")

    def verdicts(criterion, values, se=None):
        return [meets(criterion, CellNumbers(value, se=se), figure=figure) for value in values]

    rounded = Criterion(published="rounded")
    assert verdicts(rounded, [9.4, 9.5, 10.5, 10.6]) == expect("NSSN")

    resampled = Criterion(published="resampled", standard_errors=3)
    # 0.5 of rounding and 3 × √2 × 0.5 of sampling reach 2.62 each way.
    assert verdicts(resampled, [7.37, 7.39, 12.61, 12.63], se=0.5) == expect("NSSN")


@pytest.mark.parametrize(
    "criterion", [{"above": 0, "interval": True}, {"p_below": 0.05}, {"excludes": 0}]
)
def test_a_bare_number_cannot_meet_a_criterion_that_needs_more(criterion):
    with pytest.raises(LayerclaimsError, match="The criterion needs"):
        meets(Criterion(**criterion), CellNumbers(1))


@pytest.mark.parametrize(
    ("criterion", "cause"),
    [
        ({"interval": True}, "no condition"),
        ({"between": (2, 1)}, "lower bound first"),
        ({"peak": 1, "above": 0}, "stand alone"),
        ({"published": "resampled"}, "go together"),
        ({"above": 0, "standard_errors": 0.5}, "go together"),
        ({"above": 0, "correction": "bonferroni"}, "needs p_below"),
        ({"above": 0, "within": 1}, "within is a distance"),
        ({"peak": 0, "within": -1}, "within is a distance"),
        ({"above": nan}, "finite"),
        ({"p_below": 1}, "less than 1"),
        ({"p_below": 0}, "greater than 0"),
    ],
)
def test_incoherent_criteria_are_refused(criterion, cause):
    with pytest.raises(ValidationError, match=cause):
        Criterion(**criterion)


@pytest.mark.parametrize("printed", [0.57, "about 3", "1,000"])
def test_a_figure_must_be_quoted_digits(printed):
    with pytest.raises(ValidationError, match="Quote it"):
        PrintedFigure(printed=printed)


@pytest.mark.parametrize(
    ("criterion", "words"),
    [
        ({"below": 0}, "the value, with its whole 95% interval if it has one, is below 0"),
        ({"below": 0, "p_below": 0.001}, "the value is below 0, and p < 0.001"),
        ({"between": (0.8, 1.2), "absolute": True}, "the absolute value is between 0.8 and 1.2"),
        (
            {"equivalent": {"margin": 0.1}},
            "the value, with its whole 95% interval, is within 0.1 of 0",
        ),
        (
            {"p_below": 0.05, "correction": "bonferroni"},
            "p < 0.05, after Bonferroni's correction over the cohort's cells",
        ),
        ({"excludes": 0}, "the 95% interval excludes 0"),
        ({"published": "rounded"}, "the value rounds to the printed figure"),
        (
            {"peak": 12, "within": 1, "interval": True},
            "the peak, with its whole 95% interval, is at most 1 step from position 12 "
            "(counted from 0)",
        ),
        ({"trough": -1}, "the trough is at the last position"),
        ({"peak": 0}, "the peak is at the first position"),
        ({"peak": "50%"}, "the peak is at 50% of the way along"),
    ],
)
def test_a_criterion_describes_itself_in_words(criterion, words):
    default = {} if "if it has one" in words else {"interval": False}
    assert Criterion(**default | criterion).describe() == words
