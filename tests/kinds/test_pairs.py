"""Degenerate pairs, and the upgrade gate."""

import numpy as np
import pytest
from support import PAIRS, Project

from layerclaims import LayerclaimsError, pairs

GATE = """
import pytest
from layerclaims import exhibit, pairs

@pytest.mark.claim("no-worse")
def test_it(claim, model):
    claim.check(pairs.change_from_baseline(model, **claim.settings))

@exhibit("no-worse")
def widths(study):
    return pairs.narrowest_width(study, "no-worse")

@exhibit("no-worse")
def regressions(study):
    return pairs.regressions(study, "no-worse", 1)
"""


def embedding(scores):
    """Pairs at an angle that follows the score, in dimensions 4 and 5 of 16."""
    states = np.zeros((2, len(scores), 3, 16))
    states[..., 0] = 1e-3
    for side, angle in enumerate((0 * scores, (5 - scores) / 4)):
        states[side, ..., 4], states[side, ..., 5] = np.cos(angle)[:, None], np.sin(angle)[:, None]
    return np.concatenate(states) + 1e-2 * np.random.default_rng(0).standard_normal(
        (2 * len(scores), 3, 16)
    )


@pytest.fixture
def gate(preloaded, pytester):
    def run(scores, candidate, metric="spearman"):
        project = Project(pytester.path, PAIRS.replace("spearman", metric), GATE)
        project.write_pairs(scores)
        project.add("b", embedding(scores))
        project.add("a", embedding(candidate))
        return project, pytester.runpytest("--claims-gate")

    return run


@pytest.mark.parametrize(
    ("metric", "scores"),
    [
        ("spearman", np.arange(200) % 6),
        ("pearson", np.arange(200) % 6),
        ("auc", np.arange(200) % 2 * 5),
    ],
)
def test_a_good_candidate_passes_and_its_narrowest_width_and_worst_pair_are_named(
    gate, metric, scores
):
    candidate = scores.copy()
    candidate[0] = 5
    project, result = gate(scores, candidate, metric)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*The narrowest width of a that passes is 8 of 16.*"])
    assert "<td>2</td><td>first 000</td>" in (project.latest / "results.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("count", "step", "verdict"), [(200, -1, "not supported"), (19, 1, "inconclusive")]
)
def test_a_worse_candidate_or_too_few_pairs_does_not_pass(gate, count, step, verdict):
    scores = np.arange(count) % 6
    project, result = gate(scores, scores[::step])
    assert (result.ret, project.verdicts("no-worse")) == (1, [verdict])
    result.stdout.fnmatch_lines(["*No width of a passes*"])


def test_auc_refuses_graded_scores(tmp_path):
    project = Project(tmp_path, PAIRS)
    project.write_pairs(scores := np.arange(30) % 6)
    with pytest.raises(
        LayerclaimsError, match=r"pairs.csv: AUC needs two classes, and there are 6"
    ):
        pairs.quality(project.add("a", embedding(scores)), metric="auc")


def test_a_constant_dimension_is_counted_and_an_empty_bin_is_undefined(tmp_path):
    project = Project(tmp_path, PAIRS)
    project.write_pairs(scores := np.arange(30) % 2)
    states = embedding(scores)
    states[..., 9] = 0.3
    model = project.add("a", states)
    assert pairs.preservation(model).note == "1 constant dimensions are left out"
    assert np.isfinite(pairs.preservation(model).value).all()
    assert np.isnan(pairs.bin_gap(model).value).all()
    assert pairs.bin_gap(model).note == "the bin high holds 0 pairs"
    assert np.isfinite(pairs.score_correlation(model).value).all()
