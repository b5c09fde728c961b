"""Combine the verdicts of cells under a rule such as "all" or "majority"."""

import itertools

import pytest
from pydantic import TypeAdapter, ValidationError

from layerclaims.claims.registration.claims import Quorum, quorum_in_words
from layerclaims.claims.verdicts.quorum import Verdict, combine

S, N, U, E = Verdict  # supported, not supported, undecided and not evaluated
RULES = {"all": all, "majority": lambda x: sum(x) > len(x) / 2, 1: any, 3: lambda x: sum(x) >= 3}


@pytest.mark.parametrize("quorum", RULES)
@pytest.mark.parametrize("size", range(1, 6))
def test_a_verdict_is_decided_only_if_it_holds_however_the_unknown_cells_fall(quorum, size):
    for cells in itertools.combinations_with_replacement(Verdict, size):
        ways = ([cell == S] if cell in (S, N) else [True, False] for cell in cells)
        outcomes = {RULES[quorum](way) for way in itertools.product(*ways)}
        if set(cells) == {E} or len(outcomes) == 2:
            expected = E if E in cells else U
        elif isinstance(quorum, int) and quorum > size:
            expected = U
        else:
            expected = S if outcomes == {True} else N
        assert combine(iter(cells), quorum) == expected, cells


def test_no_cells_decide_nothing():
    assert combine([], "all") == U
    assert [Verdict.of(True), Verdict.of(False)] == [S, N]
    assert [verdict.decided for verdict in Verdict] == [True, True, False, False]


@pytest.mark.parametrize("bad", [0, "most", 0.5, True])
def test_a_bad_rule_names_the_good_ones(bad):
    assert [TypeAdapter(Quorum).validate_python(good) for good in RULES] == list(RULES)
    with pytest.raises(ValidationError, match='Allowed: "all", "majority"'):
        TypeAdapter(Quorum).validate_python(bad)


def test_a_rule_describes_itself_in_words():
    expected = ["every layer", "more than half of the layers", "at least 1 of the layers"]
    assert [quorum_in_words(quorum, "layer") for quorum in ("all", "majority", 1)] == expected
