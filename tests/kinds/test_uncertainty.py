"""Intervals that pair what is paired, and resample what was sampled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import PAIRS, ROOT, Project, needs_mirror, planted

from layerclaims import LayerclaimsError, MissingEvidence, magnitudes, memoise, open_study, pairs
from layerclaims.errors import StaleEvidence
from layerclaims.kinds.texts import probes
from layerclaims.registration.criteria import Criterion
from layerclaims.stats.sample import Sample
from layerclaims.verdicts.judging import judge

MXBAI, MPNET = "mixedbread-ai/mxbai-embed-large-v1", "sentence-transformers/all-mpnet-base-v2"


def bundled(name):
    study = open_study("embedding-geometry", ROOT)
    return next(model for model in study.selected if name in model.id)


@needs_mirror
@pytest.mark.parametrize(
    ("first", "second", "layer"),
    [((MPNET, None), ("bert-base", None), 3), ((MXBAI, "mean"), (MXBAI, "centred"), 24)],
)
def test_a_difference_of_correlations_against_scipys_paired_bootstrap(first, second, layer):
    sides = [(bundled(name), "stsb", view) for name, view in (first, second)]
    x, y = (pairs.cosines(*side)[layer] for side in sides)
    scores = pairs.table(sides[0][0].study, "stsb")["score"]

    def difference(x, y, scores, axis):
        return stats.pearsonr(x, scores, axis=axis)[0] - stats.pearsonr(y, scores, axis=axis)[0]

    expected = stats.bootstrap(
        (x, y, scores), difference, paired=True, method="percentile", n_resamples=3000, rng=5
    )
    found = pairs.score_correlation(*sides[0])[layer] - pairs.score_correlation(*sides[1])[layer]
    assert_allclose(found.se, expected.standard_error, rtol=0.06)
    assert_allclose([found.low, found.high], expected.confidence_interval, atol=0.25 * found.se)


@needs_mirror
def test_a_difference_of_bins_is_paired():
    scores = pairs.table(bundled(MPNET).study, "stsb")["score"]
    inside = scores >= bundled(MPNET).study.sets["stsb"].edges["strong"]
    x, y = (pairs.cosines(bundled(name), "stsb")[3, inside] for name in (MPNET, MXBAI))
    a, b = (pairs.bin_cosine(bundled(name), "stsb", "strong")[3] for name in (MPNET, MXBAI))
    assert_allclose((a - b).se, stats.sem(x - y), rtol=0.06)


def test_without_the_scores_a_difference_is_not_evaluated(offline):
    a, b = (pairs.score_correlation(bundled(name), "stsb")[3] for name in (MPNET, MXBAI))
    assert "normal approximation" in judge(Criterion(above=0, interval=True), a).note
    assert judge(Criterion(above=-1), a - b).verdict == "supported"
    with pytest.raises(MissingEvidence, match="layerclaims fetch"):
        judge(Criterion(above=-1, interval=True), a - b)


@pytest.fixture
def questions(tmp_path):
    """Thirty questions with eight answers each, all of which are alike."""
    project, rng = Project(tmp_path, PAIRS.replace("= 200", "= 2000")), np.random.default_rng(0)
    rows = [f"q{q:02},a{q:02} {a},{q % 6},{q:03}" for q in range(30) for a in range(8)]
    (tmp_path / "pairs.csv").write_text("\n".join(["sentence1,sentence2,score,Question ID", *rows]))
    answers, asked = rng.standard_normal((2, 30, 3, 16))
    project.states = np.concatenate([np.repeat(answers, 8, axis=0), asked])
    project.add("a", project.states)
    return project


def test_shared_sentences_are_flagged_until_their_group_is_named(questions):
    assert "shares a sentence with 7.0 others" in questions.study.model("a").flags()[0]
    questions.edit("dimensions = true", 'dimensions = true\ngroup = "question id"')
    with pytest.raises(StaleEvidence, match=r"groups in pairs.csv"):
        questions.study.model("a").fixture()
    model = questions.add("a", questions.states)
    assert not any("shares" in flag for flag in model.flags())
    answers, asked = questions.states[:240:8, -1], questions.states[240:, -1]
    cosines = (
        np.sum(answers * asked, 1) / np.linalg.norm(answers, axis=1) / np.linalg.norm(asked, axis=1)
    )
    found = pairs.mean_cosine(model)[-1]
    assert_allclose(
        [found.low, found.high],
        stats.t.interval(0.95, 29, cosines.mean(), stats.sem(cosines)),
        atol=0.01,
    )
    assert_allclose(pairs.cosines(model, order="file")[-1], np.repeat(cosines, 8), atol=1e-6)
    assert_allclose(pairs.vectors(model, order="file")[::8, 0], asked, atol=0.01)
    assert set(model.arrays()["own/dimensions/sizes"]) == {2 * 8 * 3}  # no part splits a question


def test_a_group_needs_no_new_fixture_unless_dimensions_are_kept(questions):
    questions.edit("dimensions = true", "")
    narrow = pairs.quality(questions.add("a", questions.states))
    questions.edit("vectors =", "group = 1\nvectors =")
    assert_allclose(pairs.quality(questions.study.model("a")).se / narrow.se, np.sqrt(8), rtol=0.15)


@pytest.mark.parametrize(
    ("group", "message"), [('"topic"', "unknown column .topic."), ("4", "row 2 has no group")]
)
def test_a_group_that_cannot_be_read(questions, group, message):
    questions.edit("dimensions = true", f"group = {group}")
    questions.edit("a00 0,0,000", "a00 0,0,", questions.root / "pairs.csv")
    with pytest.raises(LayerclaimsError, match=f"pairs.csv: .*{message}"):
        questions.study.meaning()


def test_a_set_and_a_sample_of_it_cannot_be_combined(questions):
    questions.extend('[stimuli.sets.few]\nfile = "pairs.csv"\nsample = 50')
    model = questions.add("a", questions.states)
    with pytest.raises(LayerclaimsError, match="share data"):
        pairs.mean_cosine(model, "own") - pairs.mean_cosine(model, "few")


def test_an_exponent_keeps_its_interval_through_derive(tmp_path):
    alpha = magnitudes.scaling(Project(tmp_path).add("a", planted(0.5))).exponent[1]
    doubled = alpha.derive(lambda x: 2 * x)
    assert doubled.low <= 2 * alpha.low < 2 * alpha.high <= doubled.high


def test_what_cells_share_cannot_be_changed_in_place(tmp_path):
    model = Project(tmp_path).add("a", planted(0.5))
    fit, own = magnitudes.scaling(model), memoise(lambda _: np.ones(2))(model)
    shared = [
        magnitudes.states(model),
        magnitudes.dispersion(model),
        magnitudes.values(model.study),
    ]
    for array in (
        *shared,
        fit.exponent.value,
        fit.exponent.draws,
        fit.theil_sen,
        own,
        *model.arrays().values(),
    ):
        with pytest.raises(ValueError, match="read-only"):
            array *= 2


def test_two_perfect_probes_are_not_known_to_be_equal():
    targets = np.arange(48.0)[:, None] % 2
    scores = targets + np.random.default_rng(0).uniform(-0.1, 0.1, (3, 48, 1))
    scores[2] = 0.5
    sample = Sample(("rows",), "", 48, 2000, 0)
    found = probes.estimate(sample, "accuracy", scores, targets, np.zeros(3))
    exact = stats.binomtest(48, 48).proportion_ci().low
    assert list(found.value[:2]) == [1, 1]
    assert found.low[:2] == pytest.approx(exact, abs=0.005)
    difference = found[1] - found[0]
    assert difference.low < exact - 1 < 1 - exact < difference.high
    assert (found[0] - found[0]).high == 0
