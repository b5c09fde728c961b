"""Degenerate pairs, and the upgrade gate."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import PAIRS, Project, import_states, quiet, write_pairs

from layerclaims import LayerclaimsError, load_results, open_study, pairs
from layerclaims.claims.registration.lock import Lock
from layerclaims.projects import scaffold

GATE = """
import pytest
from layerclaims import exhibit, pairs

@pytest.mark.claim("no-worse")
def test_it(claim, model):
    claim.check(pairs.change_from_baseline(model, **claim.settings))

@exhibit("no-worse")
def cheapest(study):
    return pairs.cheapest(study, "no-worse")

@exhibit("no-worse")
def regressions(study):
    return pairs.regressions(study, "no-worse", 1, quote=True)
"""


def embedding(scores):
    """Make states in which the angle between a pair's sentences shrinks as its score grows.

    The shape is (2 × pairs, 3 layers, 16 dimensions), with all the first sentences before the
    second ones. Only the dimensions 4 and 5 follow the score, so a width of 4 loses it.
    """
    angles = np.concatenate([np.zeros(len(scores)), (5 - scores) / 4])
    states = np.zeros((len(angles), 3, 16))
    states[..., 0] = 1e-3
    states[..., 4] = np.cos(angles)[:, None]
    states[..., 5] = np.sin(angles)[:, None]
    return states + 1e-2 * np.random.default_rng(0).standard_normal(states.shape)


@pytest.fixture
def gate(preloaded, pytester):
    """Run a gate whose baseline "b" follows the true scores, and whose "a" follows `candidate`."""

    def run(scores, candidate, metric="spearman"):
        project = Project(pytester.path, PAIRS.replace("spearman", metric), GATE)
        project.write_pairs(scores)
        project.add("b", embedding(scores))
        project.add("a", embedding(candidate))
        return project, pytester.runpytest("--claims-gate")

    return run


@pytest.mark.parametrize(
    ("metric", "scores", "width"),
    [
        ("spearman", np.arange(200) % 6, 16),  # 8 misses the margin once its interval is widened
        ("pearson", np.arange(200) % 6, 8),
        ("auc", np.arange(200) % 2 * 5, 8),
    ],
)
def test_a_good_candidate_passes_and_its_cheapest_option_and_worst_pair_are_named(
    gate, metric, scores, width
):
    candidate = scores.copy()
    candidate[0] = 5
    project, result = gate(scores, candidate, metric)
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"*cheapest way to serve a that passes is {width} dim*layer 2*"])
    page = (project.latest / "results.html").read_text(encoding="utf-8")
    assert re.search(r'>2</td>\s*<td data-column="First">first 000<', page)


def test_the_pairs_that_regress_are_those_of_the_option_that_is_gated(tmp_path):
    project = Project(tmp_path, PAIRS)
    scores = np.arange(60) % 6
    project.write_pairs(scores)
    for name in "ab":
        project.add(name, embedding(scores))
    assert pairs.regressions(project.study, "no-worse").rows == []
    project.edit('metric = "spearman"', "width = 4")  # which cuts off all that follows the score
    rows = pairs.regressions(project.study, "no-worse").rows
    assert len(rows) == 10  # the default count
    assert "first" not in str(rows)  # A pair's sentences are quoted only on request.


@pytest.mark.parametrize(
    ("count", "step", "verdict"), [(200, -1, "not supported"), (19, 1, "inconclusive")]
)
def test_a_worse_candidate_or_too_few_pairs_does_not_pass(gate, count, step, verdict):
    scores = np.arange(count) % 6
    project, result = gate(scores, scores[::step])
    assert result.ret == 1
    assert project.verdicts("no-worse") == [verdict]
    (conclusion,) = project.results()["studies"]["tiny"]["conclusions"]
    assert conclusion.startswith("No way to serve a can be")


def test_auc_refuses_graded_scores(tmp_path):
    project = Project(tmp_path, PAIRS)
    scores = np.arange(30) % 6
    project.write_pairs(scores)
    with pytest.raises(
        LayerclaimsError, match=r"pairs.csv: AUC needs two classes, and there are 6"
    ):
        pairs.quality(project.add("a", embedding(scores)), metric="auc")


def test_a_constant_dimension_is_counted_and_an_empty_bin_is_undefined(tmp_path):
    project = Project(tmp_path, PAIRS)
    scores = np.arange(30) % 2
    project.write_pairs(scores)
    states = embedding(scores)
    states[..., 9] = 0.3
    model = project.add("a", states)
    assert pairs.preservation(model).note == "1 constant dimensions are left out"
    assert np.isfinite(pairs.preservation(model).value).all()
    assert np.isnan(pairs.bin_gap(model).value).all()
    assert "the bin high holds 0 pairs" in str(pairs.bin_gap(model).defect)
    assert np.isfinite(pairs.score_correlation(model).value).all()


def test_the_scaffold_gives_a_verdict_for_each_set_and_both_tables(preloaded, pytester):
    scaffold.init(pytester.path, "upgrade-gate", quiet())
    with Path("preregistration/upgrade-gate.toml").open("a") as file:
        file.write('[stimuli.sets.more]\nfile = "data/more.csv"\n')
    scores = np.arange(120) % 6
    write_pairs(Path("data/pairs.csv"), scores)
    Path("data/more.csv").write_text(
        Path("data/pairs.csv").read_text().replace("first", "top").replace("second", "under")
    )
    candidate, baseline = open_study("upgrade-gate").selected
    import_states(candidate, np.vstack([embedding(scores), embedding(scores[::-1])]))
    import_states(baseline, np.vstack([embedding(np.minimum(scores, 1)), embedding(scores)]))
    result = pytester.runpytest("--claims-gate")
    verdicts = load_results().verdicts
    assert dict(verdicts[["part", "verdict"]].to_numpy()) == {
        "pairs": "supported",
        "more": "not supported",
    }
    page = Path("reports/latest/results.html").read_text("utf-8")
    assert "are those of the part pairs, but a row is supported only if it passes on every" in page
    assert "all-mpnet-base-v2 on more" in page  # among the pairs that regress
    result.assert_outcomes(passed=5, failed=1, xfailed=1)
    summary = Path("reports/latest/summary.md").read_text("utf-8")
    assert re.search(r"-more\\?\) must hold, and is not supported.*lose most: row \d", summary)


def test_rows_without_a_score_can_be_skipped_and_are_counted(tmp_path):
    project = Project(tmp_path, PAIRS)
    project.write_pairs([1, "", 2, "", "", 4])
    with pytest.raises(LayerclaimsError, match=r"row 3 has no score.*skip_unscored"):
        project.study.kind.pairs("own")
    project.edit("dimensions = true", "skip_unscored = true")
    project.edit("first 001,second 001,", "a stray line", tmp_path / "pairs.csv")
    with pytest.raises(LayerclaimsError, match="row 3 has no second sentence"):
        project.study.kind.pairs("own")
    project.edit("a stray line", "first 001,second 001,", tmp_path / "pairs.csv")
    assert (
        "3 rows of pairs.csv have no score, and are left out"
        in project.add("a", embedding(np.arange(3))).remarks()
    )


@pytest.mark.parametrize("key", ["columns.first = 2", "labels = { a = 1, b = 0 }", "group = 1"])
def test_a_corpus_refuses_the_keys_of_a_file_but_a_lock_that_has_them_opens(tmp_path, key):
    project = Project(tmp_path, PAIRS.replace('file = "pairs.csv"', 'corpus = "stsb"'))
    meaning = project.study.meaning()
    meaning.registration["stimuli"]["sets"]["own"] |= tomllib.loads(key)
    Lock.of(meaning).write(project.study.lock_path)
    assert len(project.study.changes_since_lock()) == 1
    project.edit("dimensions = true", key)
    with pytest.raises(LayerclaimsError, match="cannot apply to a corpus"):
        open_study("tiny", tmp_path)
