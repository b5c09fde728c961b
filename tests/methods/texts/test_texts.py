"""Labelled texts, from a user's table to each statistic."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import spatial, stats
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import ROOT, ROWS, TEXTS, quiet, start

import layerclaims as lc
from layerclaims import Defect, LayerclaimsError, MissingEvidence, texts, trends
from layerclaims.claims.pipeline.importing import import_states
from layerclaims.datasets import spans

TABLE = pd.read_csv(io.StringIO(ROWS))
STATES = np.random.default_rng(0).standard_normal((40, 3, 8)).astype(np.float32) + 1
STATES[:, 2, 0] += 4 * TABLE.label.to_numpy()
PEER = make_pipeline(StandardScaler(), Ridge(10))


@pytest.fixture
def own(tmp_path):
    """A project with a study of texts, whose one set is named "own" and holds `TABLE`."""
    return start(tmp_path, TEXTS, {"rows.csv": ROWS})


def rewrite(project, table):
    """Replace the set's file with this DataFrame."""
    table.to_csv(project.root / "rows.csv", index=False)


def test_the_table_and_the_states_are_in_the_files_order(own):
    model = own.add("a", STATES)
    pd.testing.assert_frame_equal(texts.table(own.study, "own"), TABLE)
    np.testing.assert_allclose(texts.states(model, "own", 2), STATES[:, 2], rtol=1e-3)
    with pytest.raises(MissingEvidence, match="`vectors`"):
        texts.states(model, "own", 1)


@pytest.mark.parametrize(
    ("label", "metric", "score"),
    [
        ("label", "accuracy", lambda y, scores: np.mean((scores > 0.5) == y)),
        ("size", "r2", metrics.r2_score),
        ("fold", "r2", metrics.r2_score),  # a few whole numbers are a quantity, and classes too
        ("fold", "accuracy", lambda y, scores: np.mean(y.argmax(1) == scores.argmax(1))),
        ("word", "accuracy", lambda y, scores: np.mean(y.argmax(1) == scores.argmax(1))),
    ],
)
def test_a_probe_is_scikit_learns_with_each_group_in_one_fold(own, label, metric, score):
    own.edit('label = "label"', f'label = "{label}"')
    is_many = label != "label" and metric != "r2"
    y = (pd.get_dummies(TABLE[label]) if is_many else TABLE[label]).to_numpy(float)
    result = texts.probe(own.add("a", STATES), "p")
    assert list(result.folds[::2]) == list(result.folds[1::2])
    folds = PredefinedSplit(result.folds)
    expected = [score(y, cross_val_predict(PEER, x, y, cv=folds)) for x in STATES.swapaxes(0, 1)]
    np.testing.assert_allclose(result.estimate(metric), expected, atol=1e-5)


def test_a_split_and_several_labels_are_as_in_a_notebook(own):
    rewrite(
        own,
        TABLE.assign(part=np.where(TABLE.fold == 1, "test", "train"), root=TABLE["size"] ** 0.5),
    )
    own.edit('label = "label"', 'label = ["size", "root"]\nsplit = "part"')
    labels, held = np.column_stack([TABLE["size"], TABLE["size"] ** 0.5]), TABLE.fold == 1
    found = texts.probe(own.add("a", STATES), "p")
    scores = PEER.fit(STATES[~held, 1], labels[~held]).predict(STATES[held, 1])
    assert found.r2[1].value == pytest.approx(metrics.r2_score(labels[held], scores), rel=1e-5)
    assert type(found) is type(lc.probe(STATES, labels, split=held))


def test_two_columns_of_texts_are_two_labelled_rows_of_one_group(own):
    own.edit('group = "group"', 'text = ["text", "other"]\ntarget = "word"')
    table, folds = (
        texts.table(own.study),
        texts.probe(own.add("a", np.vstack([STATES] * 2)), "p").folds,
    )
    assert list(table.text[:3]) == [TABLE.text[0], TABLE.other[0], TABLE.text[1]]
    assert (list(table.label[:3]), list(table["label of pair"][::2])) == (
        [1, 0, 1],
        list(TABLE.label),
    )
    assert list(folds[::2]) == list(folds[1::2])


def test_a_file_of_states_cannot_meet_other_rows_than_it_first_did(own):
    before = texts.probe(own.add("a", STATES), "p", "auc")
    rewrite(own, TABLE.sort_values("label"))
    with pytest.raises(LayerclaimsError, match=r"another order.*--replace"):
        import_states(own.study.model("a"), own.root / "states.npy", None, {}, quiet())
    np.savez(path := own.root / "keyed.npz", states=STATES, texts=TABLE.text.to_numpy(str))
    import_states(own.study.model("a"), path, None, {}, quiet(), replace=True)
    assert texts.probe(own.study.model("a"), "p", "auc") == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x * (np.arange(40) != 3)[:, None, None], "row 5 is all zeros"),
        (lambda x: 0 * x + x[0], "every text has the same vector"),
    ],
)
def test_states_that_no_working_model_gives_are_refused(own, spoil, message):
    with pytest.raises(LayerclaimsError, match=message):
        own.add("a", spoil(STATES))


def test_transfer_and_the_direction_are_of_the_probe_fitted_on_all_rows(own):
    (own.root / "second.csv").write_text(ROWS.replace("the ", "not "))
    own.extend('[stimuli.sets.second]\nfile = "second.csv"\ngroup = "group"')
    own.edit("penalty", 'transfer = ["second"]\nsame_groups = true\npenalty')
    model, fitted = own.add("a", np.vstack([STATES, -STATES])), PEER.fit(STATES[:, 2], TABLE.label)
    found = texts.probe(model, "p", "auc", on="second")[2]
    assert found.value == metrics.roc_auc_score(TABLE.label, fitted.predict(-STATES[:, 2])) < 0.1
    np.testing.assert_allclose(
        texts.direction(model, "p", 2)[0], fitted[1].coef_ / fitted[0].scale_, atol=1e-5
    )
    assert (texts.probe(model, "p", "auc")[2] - found).low > 0.5  # the same groups, so paired


def test_the_best_layer_is_tested_against_each_shuffles_own_best(own):
    model = own.add("a", STATES)
    auc, null = texts.probe(model, "p", "auc"), texts.shuffled(model, "p", "auc")
    assert (texts.best_layer(model, "p", "auc").pvalue, auc.pvalue[2]) == (0.05, 0.05)
    noise = texts.best_layer(model, "p", "auc", [0, 1])
    assert noise.pvalue == (1 + np.sum(null[:2].max(axis=0) >= auc.value[:2].max())) / 20 > 0.05


def test_a_perfect_probe_still_has_an_interval(own):
    states = STATES.copy()
    states[:, 2, 0] += 99 * TABLE.label.to_numpy()
    found = texts.probe(own.add("a", states), "p", "accuracy")[2]
    assert 0.8 < found.low <= stats.binomtest(20, 20).proportion_ci().low < found.value == 1


def test_a_probe_that_only_knows_the_word_is_not_selective(own):
    rewrite(own, TABLE.assign(label=TABLE.word.isin(["w0", "w3"])))
    own.edit("penalty", 'control = "word"\npenalty')
    identity = pd.get_dummies(TABLE.word).to_numpy(float)
    model = own.add("a", np.stack([identity, identity[:, [0, 3]].sum(1)[:, None] + np.ones(5)], 1))
    assert list(texts.probe(model, "p", "r2") > 0.8) == [True, True]
    by_word, by_label = texts.selectivity(model, "p", "r2").value
    assert abs(by_word) < 0.1 < by_label


def test_a_control_task_that_no_fold_can_learn_is_undefined(own):
    own.edit("penalty", 'control = "group"\npenalty')
    found = texts.selectivity(own.add("a", STATES), "p", "auc")
    assert np.isnan(found.value).all()
    assert "control task cannot be learned" in str(found.defect)


@pytest.mark.parametrize("shared", ["text", "group"])
def test_transfer_leaves_out_what_the_probe_was_fitted_on(own, shared):
    new = TABLE.assign(text="new " + TABLE.text, group="new " + TABLE.group)
    new.loc[:9, shared] = TABLE[shared]
    new.to_csv(own.root / "second.csv", index=False)
    own.extend('[stimuli.sets.second]\nfile = "second.csv"')
    own.edit("penalty", 'transfer = ["second"]\npenalty')
    other = np.vstack([STATES[:10], STATES[:9:-1]])
    found = texts.probe(own.add("a", np.vstack([STATES, other])), "p", "auc", on="second")[1]
    scores = PEER.fit(STATES[:, 1], TABLE.label).predict(other[10:, 1])
    assert found.value == pytest.approx(metrics.roc_auc_score(TABLE.label[10:], scores))
    assert found.note.startswith("10 of the 40 held-out rows share a text or a group")


def test_a_transfer_to_the_training_rows_is_undefined(own):
    own.extend('[stimuli.sets.second]\nfile = "rows.csv"')
    own.edit("penalty", 'transfer = ["second"]\nsame_groups = true\npenalty')
    found = texts.probe(own.add("a", np.vstack([STATES, STATES])), "p", "auc", on="second")
    assert np.isnan(found.value).all()
    assert "40 of the 40 held-out rows" in str(found.defect)


@pytest.mark.parametrize("metric", ["auc", "accuracy", "r2"])
def test_a_layer_that_was_not_read_has_no_score(own, metric):
    own.edit('kind = "texts"', 'kind = "texts"\nlayers = [-1]')
    found = texts.probe(own.add("a", STATES), "p", metric)
    assert list(np.isnan(found.value)) == [True, True, False]
    assert "holds only 2" in str(found[1].defect)


def test_a_span_that_cuts_a_word_is_a_defect_until_its_target_is_named(own):
    rewrite(own, TABLE.assign(end=2, word="th"))
    own.edit("vectors", 'span = ["start", "end"]\nvectors')
    with pytest.raises(Defect, match="row 2 has a span that cuts a word"):
        texts.anisotropy(own.add("a", STATES))
    own.edit("vectors", 'target = "word"\nvectors')
    assert np.isfinite(texts.anisotropy(own.add("a", STATES)).value).all()


def test_yes_no_and_maybe_are_classes_but_a_mark_for_missing_is_not(own):
    rewrite(own, TABLE.assign(label=np.resize(["yes", "No", "maybe", "no"], 40)))
    assert own.study.kind.probers()["p"].design.labels.classes == ("maybe", "no", "yes")
    own.edit("maybe", "N/A", own.root / "rows.csv")
    with pytest.raises(LayerclaimsError, match="row 4 has the label 'N/A', which marks a missing"):
        own.study.kind.stimuli()


def test_a_repeated_text_joins_its_groups_and_cannot_span_two_folds(own):
    rewrite(own, TABLE.assign(text=TABLE.text.replace("the w4 of 39", "the w0 of 0")))
    assert len(set(texts.probe(own.add("a", STATES), "p").folds[[0, 1, 38, 39]])) == 1
    own.edit("penalty", 'folds = "fold"\npenalty')
    with pytest.raises(LayerclaimsError, match=r"row 40 shares a text or a group with .*row 2"):
        own.study.kind.stimuli()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("rows.csv", lambda table, path: table.iloc[::-1, ::-1].to_csv(path, encoding="utf-8-sig")),
        ("rows.csv", lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False)),
        ("rows.csv", lambda table, path: table.astype({"label": bool}).to_csv(path, index=False)),
        ("rows.xlsx", lambda table, path: table.to_excel(path, startrow=2, index=False)),
        ("rows.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
        ("rows.parquet", lambda table, path: table.astype({"label": float}).to_parquet(path)),
    ],
)
def test_a_table_however_it_is_saved_keeps_its_lock_and_its_fixture(own, name, save):
    before, digests = texts.probe(own.add("a", STATES), "p", "auc"), own.study.kind.data_digests()
    save(TABLE, own.root / name)
    own.edit("rows.csv", name)
    assert own.study.kind.data_digests() == digests
    assert texts.probe(own.study.model("a"), "p", "auc") == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("of 3,w3", "of 3,w", "row 5 lacks its target 'w'"),
        ("w3 of 3,", "w3 w3,", "row 5 has its target 'w3' 2 times"),
        ("the w3 of 3,", ",", "row 5 has no text"),
        ("w3,g01,1", "w3,,1", "row 5 has no group"),
        ("w3,g01,1", "w3,g01,", "row 5 has no label"),
        ("w3,g01,1", "w3,g01,N/A", "row 5 has the label 'N/A', which marks a missing"),
        ("w3,g01,1", 'w3,g01,"1,250"', "row 5 has the number '1,250', whose comma"),
        ("w3 of 3,", "w3, of 3,", "row 5 has 10 fields"),
        ("text,", "phrase,", "no header names 'text'. Set text"),
        (",label,", ",class,", "label: unknown column 'label'"),
    ],
)
def test_a_bad_row_is_named(own, old, new, message):
    own.edit("vectors", 'target = "word"\nvectors')
    own.edit(old, new, own.root / "rows.csv")
    with pytest.raises(LayerclaimsError, match=f"rows.csv.*{message}"):
        own.study.kind.stimuli()


@pytest.mark.parametrize(
    ("text", "word", "start"),
    [
        ("concatenate a cat's", "cat", 14),
        ("私は猫が好き", "猫", 2),
        ("रामायण राम", "राम", 7),
        ("C++ or C+", "C++", 0),
        ("in New York.", "New York", 3),
    ],
)
def test_a_target_is_a_whole_word_in_any_script(text, word, start):
    assert spans.of_word("", text, word) == (start, start + len(word))


def test_a_span_follows_its_text_through_composition():
    assert spans.of_characters("", "  cafe\u0301 noir", (8, 12), "noir") == (7, 11)
    for ends in ((8, 11), (8, 13), ("a", 3)):
        with pytest.raises(LayerclaimsError, match="Count from 0"):
            spans.of_characters("", "  cafe\u0301 noir", ends, "noir")


def test_geometry_by_layer_and_a_layer_that_was_not_read(own):
    own.edit("vectors", 'target = "word"\ndimension = true\nvectors')
    own.edit('kind = "texts"', 'kind = "texts"\nlayers = [1, 2]')
    model, x = own.add("a", STATES), STATES[:, 1].astype(float)
    by_word = [
        1 - spatial.distance.pdist(x[TABLE.word == w], "cosine").mean() for w in set(TABLE.word)
    ]
    _, first, second = np.sort(spatial.distance.cdist(x, x)).T[:3]
    for statistic, expected in {
        texts.anisotropy: 1 - spatial.distance.pdist(x, "cosine").mean(),
        texts.self_similarity: np.mean(by_word),
        texts.intrinsic_dimension: 1 / np.log(second / first).mean(),
        texts.participation_ratio: np.trace(np.cov(x.T)) ** 2 / np.sum(np.cov(x.T) ** 2),
    }.items():
        found = statistic(model)
        np.testing.assert_allclose(found.value[:2], [np.nan, expected], rtol=1e-5)
        if statistic is texts.self_similarity:
            assert "there are 5 groups" in str(found.defect)
            continue
        assert found["50%"].low == found.low[1] < found.high[1]
        assert "holds only 1 and 2" in str(found.defect)


def test_rsa_against_a_circle_a_matrix_and_a_frame_and_cka_of_a_rotation(own):
    model, days = own.add("a", STATES), TABLE.fold.to_numpy()
    circle = np.minimum(*((sign * (days[:, None] - days)) % 4 for sign in (1, -1)))
    cosines = spatial.distance.pdist(texts.states(model), "cosine")
    expected = stats.spearmanr(cosines, spatial.distance.squareform(circle))[0]
    frame = pd.DataFrame([[0, 1, 2], [1, 0, 1], [2, 1, 0]]).loc[[1, 2, 0], [2, 0, 1]]
    for given in (
        {"against": "fold", "period": 4},
        {"distances": circle},
        {"against": "fold", "distances": frame},
    ):
        assert texts.rsa(model, "own", -1, **given).value == pytest.approx(expected)
    with pytest.raises(LayerclaimsError, match=r"shape \(40, 40\)"):
        texts.rsa(model, "own", -1, distances=frame)
    rotated = own.add("b", 3 * STATES @ stats.ortho_group.rvs(8, random_state=0))
    assert texts.cka(model, "own", -1, other=rotated).value == pytest.approx(1, abs=1e-5)


def test_a_whole_geometry_takes_and_gives_rows_in_the_files_order(own):
    result, vectors = texts.geometry(own.add("a", STATES)), STATES[:, 2]
    cosines = spatial.distance.squareform(spatial.distance.pdist(vectors, "cosine"))
    assert result.rsa(2, cosines).value == pytest.approx(1, abs=1e-3)
    by_function = result.rsa(2, lambda rows: cosines[np.ix_(rows, rows)])
    assert by_function.value == pytest.approx(1, abs=1e-3)
    assert result.cka(2, other=STATES).value == pytest.approx(1, abs=1e-3)
    assert result.cka_matrix(vectors).item() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(result.states.layer(2), vectors, rtol=1e-3)


def test_a_users_statistic_is_paired_with_the_sets_own(own):
    model = own.add("a", STATES)
    within_groups = texts.resample(own.study, "own", np.mean, TABLE.label)  # each has a 0 and a 1
    assert (within_groups.low, within_groups.high) == (0.5, 0.5)
    assert (texts.anisotropy(model)[1] - within_groups).low is not None
    with pytest.raises(LayerclaimsError, match="40 rows"):
        texts.resample(own.study, "own", np.mean, STATES.T)


def test_a_trend_has_a_cell_for_each_layer_of_the_shallowest_model(preloaded, pytester):
    own = start(pytester.path, TEXTS.replace('["a"]', '["a", "b", "c"]'), {"rows.csv": ROWS})
    own.edit(
        "criterion = { above = 0.5 }", 'criterion = { above = 0 }\nper = "cohort"\nlayers = "all"'
    )
    own.extend("[models]\na.numbers.step = 1000\nb.numbers.step = 10\nc.numbers.step = 20")
    states = [(STATES + 2)[:, [0, 0, 1, 1, 2]], STATES, STATES + 1]
    cohort = [own.add(name, each) for name, each in zip("abc", states, strict=True)]
    own.tests.write_text(
        "import pytest\nfrom layerclaims import texts, trends\n"
        "@pytest.mark.claim('readable')\ndef test_it(claim, cohort, layer):\n"
        "    claim.check(trends.slope(cohort, 'step', texts.anisotropy)[layer])"
    )
    pytester.runpytest("-p", "no:hypothesispytest").assert_outcomes(passed=4)
    cosines = [
        [1 - spatial.distance.pdist(STATES[:, n] + k, "cosine").mean() for n in range(3)]
        for k in (2, 0, 1)
    ]
    expected = np.polyfit(np.log10([1000, 10, 20]), cosines, 1)[0]
    np.testing.assert_allclose([float(cell["value"]) for cell in own.cells()], expected, rtol=1e-5)
    assert trends.curve(cohort, "step", texts.anisotropy).labels == (
        "step 10",
        "step 20",
        "step 1000",
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "def f(states):\n    return states[99]",
            r'(?s)No states were lost.*measure.py", line 2, in f.*IndexError',
        ),
        ("def f(states:", "SyntaxError"),
        ("def g(): pass", "unknown function 'f'"),
        ("def f(state): pass", "did you mean 'states'"),
        ("def f(): return {'x': [float('nan')]}", "finite numbers"),
        ("def f(rows): return rows.text", "finite numbers"),
        ("def f(model): pass", "imported states do not bring"),
    ],
)
def test_a_faulty_measurement_is_explained(own, body, message):
    own.extend('[stimuli.measurements.m]\nfunction = "measure.py:f"\nset = "own"')
    (own.root / "measure.py").write_text(body)
    with pytest.raises(LayerclaimsError, match=message):
        own.add("a", STATES)


def test_a_measurement_gets_aligned_rows_and_states_and_never_runs_in_a_claim(own):
    own.extend('[stimuli.measurements.m]\nfunction = "measure.py:f"\nset = "own"\nsettings.k = 3')
    (own.root / "measure.py").write_text(
        "import pathlib\npathlib.Path(__file__).with_name('ran').touch()\n"
        "def f(rows, states, k):\n    return {'x': k * states[:, 1, 0] + rows['size'], 'n': 7}"
    )
    own.add("a", STATES)
    (own.root / "ran").unlink()
    model = own.study.model("a")
    np.testing.assert_allclose(
        texts.measurement(model, "m", "x"), 3 * STATES[:, 1, 0] + TABLE["size"]
    )
    assert texts.measurement(model, "m", "n").tolist() == 7
    assert not (own.root / "ran").exists()


def test_the_size_that_is_announced_is_the_fixtures(own):
    own.edit("vectors = [-1]", 'vectors = "all"\ntarget = "word"')
    arrays = own.add("a", np.tile(STATES, 40)).arrays()
    size = sum(each.nbytes for each in arrays.values())
    assert own.study.kind.size("a", 2, 320)[0] == pytest.approx(size, rel=0.05)


def test_the_dimension_of_a_corpus_needs_a_set_that_no_probe_reads(own):
    own.edit('file = "rows.csv"\ngroup = "group"\nvectors = [-1]', 'corpus = "world"')
    own.extend('[stimuli.sets.second]\ncorpus = "world"\ndimension = true')
    assert lc.open_study("tiny", own.root).registration.stimuli.keeps_geometry("second")
    own.edit('set = "own"', 'set = "second"')
    with pytest.raises(LayerclaimsError, match="the set second has dimension = true"):
        lc.open_study("tiny", own.root)


@pytest.mark.parametrize("statistic", [texts.activations, texts.anisotropy, texts.geometry])
def test_a_probed_corpus_says_how_to_get_its_geometry(statistic):
    study = lc.open_study("world-map", ROOT)
    probed_set = study.registration.stimuli.probes["map"].set
    with pytest.raises(MissingEvidence, match="Add a second set of the same corpus"):
        statistic(study.model("openai-community/gpt2"), probed_set)
