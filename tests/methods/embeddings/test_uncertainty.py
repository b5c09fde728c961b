"""Intervals that pair what is paired, and resample what was sampled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.sparse import csgraph
from support import PAIRS, ROOT, Project, needs_mirror, planted

from layerclaims import (
    Estimate,
    LayerclaimsError,
    MissingEvidence,
    magnitudes,
    memoise,
    open_study,
    pairs,
)
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.judging import judge
from layerclaims.errors import StaleEvidence
from layerclaims.methods.embeddings.pairs.corpora import stsb_groups
from layerclaims.methods.embeddings.pairs.measures import PairMetric
from layerclaims.stats.sample import Sample

MXBAI, MPNET = "mixedbread-ai/mxbai-embed-large-v1", "sentence-transformers/all-mpnet-base-v2"


def bundled(name):
    """Return the model of the bundled geometry study whose id contains `name`."""
    study = open_study("embedding-geometry", ROOT)
    return next(model for model in study.selected if name in model.id)


@needs_mirror
@pytest.mark.parametrize(
    ("first", "second", "layer"),
    [((MPNET, None), ("bert-base", None), 3), ((MXBAI, "mean"), (MXBAI, "centred"), 24)],
)
def test_a_difference_of_correlations_against_scipys_paired_bootstrap(first, second, layer):
    sides = [(bundled(name), "stsb", view) for name, view in (first, second)]
    first_cosines, second_cosines = (pairs.cosines(*side, "hash")[layer] for side in sides)
    first_model = sides[0][0]
    scores = pairs.table(first_model.study, "stsb", "hash")["score"].to_numpy()
    groups = np.array(stsb_groups())
    members = {group: np.flatnonzero(groups == group) for group in set(groups)}

    def difference_in(drawn_groups):
        rows = np.concatenate([members[group] for group in drawn_groups])
        correlations = np.corrcoef([first_cosines[rows], second_cosines[rows], scores[rows]])
        return correlations[2, 0] - correlations[2, 1]

    expected = stats.bootstrap(
        ([*members],), difference_in, method="percentile", n_resamples=3000, rng=5
    )
    first_correlation = pairs.score_correlation(*sides[0])[layer]
    second_correlation = pairs.score_correlation(*sides[1])[layer]
    difference = first_correlation - second_correlation
    assert_allclose(difference.se, expected.standard_error, rtol=0.06)
    interval = [difference.low, difference.high]
    assert_allclose(interval, expected.confidence_interval, atol=0.25 * difference.se)


@needs_mirror
def test_a_difference_of_bins_is_paired():
    scores = pairs.table(bundled(MPNET).study, "stsb", "hash")["score"]
    inside = scores >= bundled(MPNET).study.sets["stsb"].edges["strong"]
    mpnet_cosines = pairs.cosines(bundled(MPNET), "stsb", None, "hash")[3, inside]
    mxbai_cosines = pairs.cosines(bundled(MXBAI), "stsb", None, "hash")[3, inside]
    mpnet_mean = pairs.bin_cosine(bundled(MPNET), "stsb", "strong")[3]
    mxbai_mean = pairs.bin_cosine(bundled(MXBAI), "stsb", "strong")[3]

    # This is the cluster-robust standard error of the mean of the pairs' differences.
    differences = mpnet_cosines - mxbai_cosines
    by_group = np.bincount(np.array(stsb_groups())[inside], differences - np.mean(differences))
    expected = np.linalg.norm(by_group) / len(differences)
    assert_allclose((mpnet_mean - mxbai_mean).se, expected, rtol=0.06)


def test_without_the_scores_an_interval_is_not_evaluated(offline):
    mpnet = pairs.score_correlation(bundled(MPNET), "stsb")[3]
    mxbai = pairs.score_correlation(bundled(MXBAI), "stsb")[3]
    for criterion in (Criterion(above=0), Criterion(p_below=0.05)):
        with pytest.raises(MissingEvidence, match="layerclaims fetch"):
            judge(criterion, mpnet)
    assert judge(Criterion(above=-1, interval=False), mpnet - mxbai).verdict == "supported"
    with pytest.raises(MissingEvidence, match="layerclaims fetch"):
        judge(Criterion(above=-1, interval=True), mpnet - mxbai)


@pytest.fixture
def questions(tmp_path):
    """A project of 30 questions, each paired with eight answers that share one vector.

    Its 240 pairs therefore carry only as much information as 30.
    """
    project = Project(tmp_path, PAIRS.replace("= 200", "= 2000"))  # the number of resamples
    lines = ["sentence1,sentence2,score,Question ID"]
    for question in range(30):
        for answer in range(8):
            lines.append(f"q{question:02},a{question:02} {answer},{question % 6},{question:03}")
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    answers, asked = np.random.default_rng(0).standard_normal((2, 30, 3, 16))
    project.states = np.concatenate([np.repeat(answers, 8, axis=0), asked])
    project.add("a", project.states)
    return project


@pytest.mark.parametrize("setting", ["", 'group = "question id"'])
def test_pairs_that_share_a_sentence_are_resampled_together(questions, setting):
    questions.edit("dimensions = true", f"dimensions = true\n{setting}")
    model = questions.add("a", questions.states)
    answers = questions.states[:240:8, -1]
    asked = questions.states[240:, -1]
    products = np.sum(answers * asked, 1)
    cosines = products / np.linalg.norm(answers, axis=1) / np.linalg.norm(asked, axis=1)
    mean_cosine = pairs.mean_cosine(model)[-1]
    # The interval holds Student's for 30 questions, and reaches a little further for skew.
    low, high = stats.t.interval(0.95, 29, cosines.mean(), stats.sem(cosines))
    assert_allclose(mean_cosine.se, stats.sem(cosines, ddof=0), rtol=0.05)
    assert low - 0.04 < mean_cosine.low < low + 0.01
    assert high - 0.01 < mean_cosine.high < high + 0.04
    assert_allclose(pairs.cosines(model, order="file")[-1], np.repeat(cosines, 8), atol=1e-6)
    assert_allclose(pairs.vectors(model, order="file")[::8, 0], asked, atol=0.01)
    assert set(model.arrays()["own/dimensions/sizes"]) == {2 * 8 * 3}  # no part splits a question


def test_a_group_needs_no_new_fixture_unless_dimensions_are_kept(questions):
    questions.edit("vectors =", "group = 3\nvectors =")
    with pytest.raises(StaleEvidence, match=r"groups in pairs.csv"):
        questions.study.model("a").fixture()
    questions.edit("dimensions = true\ngroup = 3", "")
    questions.add("a", questions.states)
    questions.edit("vectors =", "group = 3\nvectors =")
    quality = pairs.quality(questions.study.model("a"))
    # Column 3 is the score, which has six values.
    assert [origin.units for origin in quality.origins] == [6]


@pytest.mark.parametrize(
    ("group", "message"), [('"topic"', "unknown column .topic."), ("4", "row 2 has no group")]
)
def test_an_unknown_or_empty_group_column_is_refused(questions, group, message):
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
    fit = magnitudes.scaling(model)
    users_array = memoise(lambda _: np.ones(2))(model)
    shared = [
        magnitudes.states(model),
        magnitudes.dispersion(model),
        magnitudes.values(model.study),
        fit.exponent.value,
        fit.exponent.draws,
        fit.theil_sen,
        users_array,
        *model.arrays().values(),
    ]
    for array in shared:
        with pytest.raises(ValueError, match="read-only"):
            array *= 2


@needs_mirror
def test_the_stored_groups_of_stsb_are_its_pairs_linked_by_their_sentences():
    sentences = [set(pair[:2]) for pair in bundled(MPNET).study.kind.pairs("stsb")]
    shares = [[not one.isdisjoint(other) for other in sentences] for one in sentences]
    component = csgraph.connected_components(np.array(shares))[1]
    _, first_pair_of_component = np.unique(component, return_index=True)
    assert stsb_groups() == list(first_pair_of_component[component])


def test_a_search_does_not_cut_a_weak_correlations_interval_at_zero():
    scores, *similarities = np.random.default_rng(0).standard_normal((9, 40))
    sample = Sample(path=("pairs",), content="", rows=40, resamples=200, seed=0, noun="pairs")
    by_layer = [PairMetric.PEARSON.estimate(layer, scores, sample, None) for layer in similarities]
    correlations = Estimate.stack(by_layer)
    assert ((correlations.value > 0) & (correlations.low < 0)).any()
    assert (correlations.allowing_for_search().low < correlations.low).all()
