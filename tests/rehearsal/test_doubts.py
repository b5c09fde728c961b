"""What raises a doubt about a claim, and what lifts it, with no rehearsal being played."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import Project

from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.lock import RehearsalOutcome
from layerclaims.claims.study import rehearsals
from layerclaims.rehearsal import doubtful_claims
from layerclaims.rehearsal.cherry_picking import PickedEntry


def test_a_doubt_gives_way_only_to_as_many_placebos_as_first_found_it(tmp_path):
    study = Project(tmp_path).study

    def rehearse(placebos, *, is_doubtful):
        outcome = RehearsalOutcome(placebos=placebos, is_doubtful=is_doubtful, words="")
        rehearsals.remember(study, {"grows": outcome})
        standing = rehearsals.stored_outcomes(study)["grows"]
        return standing.placebos, standing.is_doubtful

    rehearse(1000, is_doubtful=True)
    rehearse(5, is_doubtful=True)
    assert rehearse(5, is_doubtful=False) == (1000, True)
    assert rehearse(1000, is_doubtful=False) == (1000, False)


def furthest_from_zero(values):
    return np.abs(values).argmax()


def nearest_to_zero(values):
    return np.abs(values).argmin()


@pytest.mark.parametrize(
    ("criterion", "null", "choose", "is_lucky"),
    [
        ({"above": 1, "absolute": True}, 0, furthest_from_zero, True),
        ({"above": 1, "absolute": True}, 0, np.argmax, True),
        ({"above": 1, "absolute": True}, 0, nearest_to_zero, False),
        ({"above": 1, "absolute": True}, -9, np.argmax, False),
        ({"below": 1, "absolute": True}, 0, nearest_to_zero, True),
        ({"below": 1, "absolute": True}, 0, furthest_from_zero, False),
        ({"excludes": 0}, 0, furthest_from_zero, True),
        ({"p_below": 0.05}, 0, furthest_from_zero, True),
        ({"p_below": 0.05}, 0, nearest_to_zero, False),
    ],
)
def test_a_pick_by_size_is_lucky_only_if_it_favours_the_claim(criterion, null, choose, is_lucky):
    placebos = []
    for values in np.random.default_rng(0).normal(null, size=(40, 6)):
        pick = PickedEntry(values, int(choose(values)))
        placebos.append(SimpleNamespace(addresses=["cell"], picks={"cell": pick}))
    history = SimpleNamespace(
        spec=SimpleNamespace(criterion=Criterion(**criterion)),
        statistic=SimpleNamespace(is_judged_by_value=False),
        placebos=placebos,
        null=null,
        verdict_count=1,
    )
    assert (doubtful_claims._pvalue_of_luck(history) < 0.005) == is_lucky
