"""What raises a doubt about a claim, and what lifts it, with no rehearsal being played."""

from support import Project

from layerclaims.claims.registration.lock import RehearsalOutcome
from layerclaims.claims.study import rehearsals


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
