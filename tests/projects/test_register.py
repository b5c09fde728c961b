"""The study that `layerclaims.register` writes gives the notebook's own numbers."""

import inspect
import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import ROOT, layerclaims

import layerclaims as lc
from layerclaims import LayerclaimsError, texts
from layerclaims.claims.registration.criteria import Criterion

GPT = "distilbert/distilgpt2"
ROWS = np.arange(72)
STATES = np.random.default_rng(0).standard_normal((72, 3, 5))
STATES[:, 2, 0] += 3 * (ROWS % 2)
NOUNS, QUESTIONS = (
    pd.read_csv(ROOT / f"src/layerclaims/scaffolds/probe/data/{name}.csv")
    for name in ("statements", "questions")
)


@pytest.fixture
def cells(preloaded, offline, pytester):
    """A function that runs pytest on the test's project, and returns the table of its verdicts."""

    def run():
        assert pytester.runpytest("-p", "no:hypothesispytest", "--claims-record").ret == 0
        return lc.load_results(pytester.path).cells

    return run


def assert_same(study, result, **probe_options):
    """Check that a study gives the numbers of the notebook's result from which it was written."""
    (model,) = study.selected
    if isinstance(result, lc.ProbeResult):
        study_table = texts.probe(model, study.name, **probe_options).to_frame()
    else:
        study_table = texts.geometry(model).to_frame()
    assert_allclose(study_table, result.to_frame()[study_table.columns], atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (ROWS % 2 == 1, {"method": "logistic", "group": ROWS // 3, "seed": 4}),
        (ROWS % 3, {"folds": np.array([*"xyzw"])[ROWS // 18], "penalty": np.float32(2)}),
        (np.array(["NA", "Xx", "xx"])[ROWS % 3], {"method": "mass-mean", "split": ROWS >= 36}),
        (np.array(["10", "2", " [1]"])[ROWS % 3], {"classes": True, "group": ROWS // 2 / 4}),
        (ROWS % 4 * 1.0, {"group": [f"{row // 2}.0" for row in ROWS], "permutations": 0}),
        (pd.DataFrame({"text": 1e19 * STATES[:, 2, 0], "y": ROWS}, index=ROWS[::-1]), {"folds": 3}),
    ],
)
def test_a_probe_of_a_bare_array_is_filed_as_imported_evidence(tmp_path, labels, options):
    result = lc.probe(STATES, labels, **{"permutations": 19} | options)
    study = lc.register(result, "mine", above=0, root=tmp_path)
    assert study.selected[0].fixture().provenance.origin == "imported"
    assert_same(study, result)


def test_a_transfer_and_a_geometry_of_one_layer_keep_their_numbers_in_a_study(tmp_path):
    other_states = np.vstack([STATES[:6], -STATES[6:]])
    probe = lc.probe(STATES, ROWS % 2, group=ROWS // 2)
    transfer = probe.transfer(other_states, np.minimum(ROWS % 35, 2))
    study = lc.register(transfer, "moved", below=0.5, root=tmp_path)
    assert_same(study, transfer, on="transfer")

    geometry = lc.geometry(STATES[:, 0], group=ROWS // 2)
    study = lc.register(geometry, "shape", metric="participation_ratio", above=2, root=tmp_path)
    assert_same(study, geometry)


def test_pytest_judges_some_layer_every_layer_the_best_layer_or_the_curve(cells):
    result = lc.probe(STATES, ROWS % 2, permutations=39)
    lc.register(result, "some", above=0.6)
    lc.register(result, "every-one", metric="accuracy", below=0.7)
    lc.register(result, "listed", layers=-1, above=0.6, statement='A "quoted"\nclaim.')
    lc.register(result, "best", p_below=0.05)
    lc.register(result, "curve", peak=-1)
    cells_by_study = dict(list(cells().groupby("study")))
    assert_allclose(cells_by_study["some"].value, result.auc.value)
    assert "adjusted for 3 chances" in cells_by_study["some"].note.iloc[0]
    assert_allclose(
        cells_by_study["every-one"][["value", "low", "high"]],
        result.accuracy.to_frame().iloc[:, :3],
    )
    # Only the last layer of STATES holds the label, and its accuracy is well above 0.7.
    verdicts = lc.load_results().verdicts.set_index("study")
    assert set(verdicts.status) == {"post hoc"}
    assert list(verdicts.index[verdicts.verdict != "supported"]) == ["every-one"]


def test_nothing_is_written_over_unless_that_is_asked_for(tmp_path):
    result = lc.probe(STATES, ROWS % 2, permutations=0)
    for _ in range(2):  # as a notebook's cell is run again
        study = lc.register(result, "mine", above=0.6, root=tmp_path)
    with pytest.raises(LayerclaimsError, match=r"mine.toml: already exists.*replace=True"):
        lc.register(result, "mine", above=0.7, root=tmp_path)
    assert "0.6" in study.path.read_text()
    lc.register(result, "mine", above=0.7, root=tmp_path, replace=True)
    layerclaims("lock", cwd=tmp_path)
    with pytest.raises(LayerclaimsError, match="locked study"):
        lc.register(result, "mine", above=0.8, root=tmp_path, replace=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a", {}, "has no condition"),
        ("a", {"between": (2, 1)}, "lower bound first"),
        ("a", {"equivalent": {"to": 1}}, "equivalent.margin: this key is required"),
        ("a", {"peak": -1, "layers": [0]}, "whole curve"),
        ("a", {"above": 1, "cell": "9.9"}, "Name `layers` instead"),
        ("a", {"above": "high"}, "above: must be a valid number.*not 'high'"),
        ("a", {"above": 1, "metric": "ndcg"}, "unknown metric"),
        ("a", {"above": 1, "layers": [7]}, "was not read"),
        ("a", {"above": 1, "rows": NOUNS}, "bare array"),
        ("../a", {"above": 1}, "cannot name files"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(tmp_path, name, options, message):
    with pytest.raises(LayerclaimsError, match=message):
        lc.register(lc.probe(STATES, ROWS % 2, permutations=0), name, root=tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


def test_each_condition_of_a_criterion_is_a_keyword():
    # These compare a statistic with a paper's printed figures, which a notebook's claim lacks.
    about_printed_figures = {"published", "standard_errors"}
    parameters = inspect.signature(lc.register).parameters
    assert Criterion.model_fields.keys() - parameters.keys() == about_printed_figures


@pytest.mark.parametrize(
    "criterion",
    [
        {"above": 0.1, "below": 0.9, "at_least": 0.2, "at_most": 0.8, "absolute": True},
        {"between": [0, 1], "interval": False},
        {"equivalent": {"to": 0.5, "margin": 0.1}, "excludes": 0, "includes": 0.5},
        {"p_below": 0.05, "correction": "bonferroni"},
        {"order": "increasing"},
        {"peak": "50%", "within": 1},
        {"trough": 0},
    ],
)
def test_each_condition_reaches_the_registration(tmp_path, criterion):
    result = lc.probe(STATES, ROWS % 2, permutations=0)
    study = lc.register(result, "mine", root=tmp_path, **criterion)
    assert tomllib.loads(study.path.read_text())["claims"]["mine"]["criterion"] == criterion


@pytest.mark.parametrize("held_out", [{"folds": 3}, {"folds": ROWS // 18}, {"split": ROWS >= 36}])
def test_the_study_has_the_spec_that_the_result_carries(tmp_path, held_out):
    labels = pd.Series(ROWS % 2, name="parity")
    result = lc.probe(STATES, labels, method="logistic", penalty=2, permutations=9, **held_out)
    study = lc.register(result, "mine", above=0.6, root=tmp_path)
    assert study.registration.stimuli.probes["mine"] == result.spec
    assert texts.probe(study.selected[0], "mine").spec == result.spec


def test_only_a_whole_result_of_a_notebook_can_be_registered(tmp_path):
    result = lc.probe(STATES, ROWS % 2, permutations=0)
    with pytest.raises(LayerclaimsError, match="Give the whole result"):
        lc.register(result.auc, "mine", above=0, root=tmp_path)

    (model,) = lc.register(result, "mine", above=0, root=tmp_path).selected
    in_study = texts.probe(model, "mine")
    for studys_result in (in_study, in_study.transfer(-STATES, ROWS % 2), texts.geometry(model)):
        with pytest.raises(LayerclaimsError, match="a study's already"):
            lc.register(studys_result, "again", above=0, root=tmp_path)


def test_a_studys_geometry_lacks_the_dimensions_that_it_did_not_measure(tmp_path):
    (model,) = lc.register(lc.geometry(STATES), "cone", above=0, root=tmp_path).selected
    assert not hasattr(texts.geometry(model), "participation_ratio")
    with pytest.raises(lc.MissingEvidence, match="Set dimension = true"):
        texts.participation_ratio(model)


def read(rows, **options):
    pytest.importorskip("torch")
    return lc.read(GPT, rows, text="sentence", layers=[1, 3], **options)


@pytest.mark.hub
def test_a_named_models_study_is_extracted_from_the_cache_at_its_commit(cells, capsys):
    states = read(NOUNS, target="word", pooling="last")
    question_states = read(QUESTIONS, target="word", pooling="last")
    result = lc.probe(states[NOUNS.index % 5 > 0], "alive", group="word", penalty=100)
    capsys.readouterr()
    transfer = result.transfer(question_states, "alive")
    study = lc.register(transfer, "alive", above=0.6)
    assert "encoded 0 of" in capsys.readouterr().err
    assert len(study.registration.model(GPT).revision) == 40
    assert_same(study, result)
    assert_same(study, transfer, on="transfer")
    assert_allclose(cells().value, transfer.auc.value[[1, 3]])


@pytest.mark.hub
@pytest.mark.long
def test_every_tokens_geometry_keeps_no_states_and_its_probe_is_imported(cache, tmp_path):
    states = read(NOUNS, every_token=True)
    shape = lc.geometry(states, group="word")
    study = lc.register(shape, "cone", metric="intrinsic_dimension", above=1, root=tmp_path)
    assert_same(study, shape)
    # The largest array has one number for each of 768 dimensions in the two layers that were read.
    assert max(array.size for array in study.model(GPT).arrays().values()) == 2 * 768
    result = lc.probe(states, "position", classes=False, penalty=100, permutations=9)
    assert_same(lc.register(result, "place", above=0, root=tmp_path), result)


@pytest.mark.hub
@pytest.mark.long
def test_new_rows_make_a_claim_that_is_locked_before_any_model_reads_them(cells, pytester):
    result = lc.probe(read(NOUNS, target="word"), NOUNS.alive, group=NOUNS.word, penalty=100)
    with pytest.raises(LayerclaimsError, match="1 of the new rows have a text that you have"):
        lc.register(result, "alive", above=0.6, rows=pd.concat([QUESTIONS, NOUNS[:1]]))
    study = lc.register(result, "alive", above=0.6, rows=QUESTIONS)
    assert study.registration.registered_claims == ["alive"]
    assert study.lock()
    assert not study.fixture_folder.exists()
    layerclaims("extract", "alive", cwd=pytester.path)
    expected = lc.probe(read(QUESTIONS, target="word"), "alive", group="word", penalty=100)
    assert_allclose(cells().value, expected.auc.value[[1, 3]])
