"""The post's comparisons of shortened vectors, on sets of pairs that are not the post's own."""

import numpy as np
import pytest
from support import PAIRS, Project

from layerclaims import Estimate, LayerclaimsError
from layerclaims.replications import shivendu

QUESTIONS = 40  # in each set
ANSWERS = 8  # to each question, which all have one vector
WIDTH = 64


@pytest.fixture
def model_and_cosines(tmp_path):
    """Make two sets of questions and answers. The cosines have the shape (sets, questions)."""
    project = Project(tmp_path, PAIRS.replace("= 200", "= 2000"))  # the number of resamples
    project.extend('[stimuli.sets.other]\nfile = "other.csv"\nscore_range = [0, 5]')
    for name in ("pairs", "other"):
        lines = ["sentence1,sentence2,score"]
        for question in range(QUESTIONS):
            for answer in range(ANSWERS):
                lines.append(f"q {name} {question:02},a {name} {question:02} {answer},{answer % 6}")
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))

    answers, questions = np.random.default_rng(0).standard_normal((2, 2, QUESTIONS, 3, WIDTH))
    # An imported array follows the sorted texts, in which "a" precedes "q", and "other" "pairs".
    answer_states = np.repeat(answers.reshape(-1, 3, WIDTH), ANSWERS, axis=0)
    model = project.add("a", np.concatenate([answer_states, questions.reshape(-1, 3, WIDTH)]))
    products = np.sum(answers * questions, axis=-1)
    cosines = products / np.linalg.norm(answers, axis=-1) / np.linalg.norm(questions, axis=-1)
    return model, cosines[..., -1]


def test_the_interval_of_a_separation_keeps_groups_whole(model_and_cosines):
    model, (other_cosines, own_cosines) = model_and_cosines
    auc = shivendu.separation(model, "own", "other")[-1]
    assert auc.value == pytest.approx(np.mean(own_cosines[:, None] > other_cosines), abs=1e-3)
    # This is the standard error of Mann and Whitney's U, as a share, for two samples of questions.
    # Resampling single pairs would give about a third of it.
    assert auc.se == pytest.approx(np.sqrt((2 * QUESTIONS + 1) / (12 * QUESTIONS**2)), rel=0.1)


def test_the_full_width_is_never_narrow(model_and_cosines):
    model, _ = model_and_cosines
    by_width = Estimate(np.array(shivendu.widths(model), float))
    assert shivendu.gain(model, by_width, up_to=WIDTH).value == WIDTH / 2 - WIDTH
    with pytest.raises(LayerclaimsError, match="no shortened vector of at most 0 dimensions"):
        shivendu.gain(model, by_width, up_to=0)
