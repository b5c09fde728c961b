"""The report explains a failed run by its problems' remedies, and not by their wording."""

from types import SimpleNamespace

import pytest

from layerclaims.claims.verdicts.gate import Cause, Problem, Remedy
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.report.run_status import describe_run


def status_of_a_run_with(problem):
    run = SimpleNamespace(
        mode=Mode.GATE,
        failed=True,
        problems=[problem],
        overalls=[],
        cells=[],
        accepted=[],
        unrecorded=0,
    )
    return " ".join(describe_run(run))


@pytest.mark.parametrize(
    ("remedy", "expected"),
    [
        (Remedy.RECORD, "record them as expected"),
        (Remedy.VERIFY_WEIGHTS, "weights that could not be checked"),
        (Remedy.MEND_CLAIM, "Fix the claim that failed its rehearsal"),
    ],
)
def test_the_status_follows_the_remedy(remedy, expected):
    problem = Problem(kind=Cause.UNMET, text="Any words.", remedy=remedy)
    assert expected in status_of_a_run_with(problem)


def test_a_command_in_a_claims_own_statement_is_not_taken_for_a_remedy():
    problem = Problem(kind=Cause.UNMET, text="“Use --claims-record and `layerclaims rehearse x`”")
    assert "--claims-raw" in status_of_a_run_with(problem)
