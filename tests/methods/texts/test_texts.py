"""Labelled texts, from a user's table to each statistic.

`TABLE` has 40 rows in 20 groups of two, and each group has one row of either label. `STATES` has
the shape (rows, layers, width), and only its last layer carries the label. A row number in a
message counts the header as row 1.
"""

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
SKLEARN_PROBE = make_pipeline(StandardScaler(), Ridge(10))  # The registered probe's penalty is 10.


@pytest.fixture
def project(tmp_path):
    """A project with a study of texts, whose one set is named "own" and holds `TABLE`."""
    return start(tmp_path, TEXTS, {"rows.csv": ROWS})


def rewrite(project, table):
    """Replace the set's file with this DataFrame."""
    table.to_csv(project.root / "rows.csv", index=False)


def mean_cosine(vectors):
    """Return SciPy's mean cosine similarity over all pairs of rows."""
    return 1 - spatial.distance.pdist(vectors, "cosine").mean()


def test_the_table_and_the_states_are_in_the_files_order(project):
    model = project.add("a", STATES)
    pd.testing.assert_frame_equal(texts.table(project.study, "own"), TABLE)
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
def test_a_probe_is_scikit_learns_with_each_group_in_one_fold(project, label, metric, score):
    project.edit('label = "label"', f'label = "{label}"')
    is_multiclass = label != "label" and metric != "r2"
    labels = pd.get_dummies(TABLE[label]) if is_multiclass else TABLE[label]
    targets = labels.to_numpy(float)
    probe = texts.probe(project.add("a", STATES), "p")
    assert list(probe.folds[::2]) == list(probe.folds[1::2])

    folds = PredefinedSplit(probe.folds)
    expected = []
    for layer_states in STATES.swapaxes(0, 1):
        predictions = cross_val_predict(SKLEARN_PROBE, layer_states, targets, cv=folds)
        expected.append(score(targets, predictions))
    np.testing.assert_allclose(probe.estimate(metric), expected, atol=1e-5)


def test_a_split_and_several_labels_are_as_in_a_notebook(project):
    held_out = TABLE.fold == 1
    roots = TABLE["size"] ** 0.5
    rewrite(project, TABLE.assign(part=np.where(held_out, "test", "train"), root=roots))
    project.edit('label = "label"', 'label = ["size", "root"]\nsplit = "part"')
    probe = texts.probe(project.add("a", STATES), "p")

    labels = np.column_stack([TABLE["size"], roots])
    fitted = SKLEARN_PROBE.fit(STATES[~held_out, 1], labels[~held_out])
    expected = metrics.r2_score(labels[held_out], fitted.predict(STATES[held_out, 1]))
    assert probe.r2[1].value == pytest.approx(expected, rel=1e-5)
    assert type(probe) is type(lc.probe(STATES, labels, split=held_out))


def test_two_columns_of_texts_are_two_labelled_rows_of_one_group(project):
    project.edit('group = "group"', 'text = ["text", "other"]\ntarget = "word"')
    table = texts.table(project.study)
    model = project.add("a", np.vstack([STATES] * 2))
    folds = texts.probe(model, "p").folds
    assert list(table.text[:3]) == [TABLE.text[0], TABLE.other[0], TABLE.text[1]]
    assert list(table.label[:3]) == [1, 0, 1]  # A text of the first column has the label 1.
    assert list(table["label of pair"][::2]) == list(TABLE.label)
    assert list(folds[::2]) == list(folds[1::2])


def test_once_the_rows_are_reordered_only_states_keyed_by_text_can_be_imported(project):
    before = texts.probe(project.add("a", STATES), "p", "auc")
    rewrite(project, TABLE.sort_values("label"))
    with pytest.raises(LayerclaimsError, match=r"another order.*--replace"):
        import_states(project.study.model("a"), project.root / "states.npy", None, {}, quiet())
    path = project.root / "keyed.npz"
    np.savez(path, states=STATES, texts=TABLE.text.to_numpy(str))
    import_states(project.study.model("a"), path, None, {}, quiet(), replace=True)
    assert texts.probe(project.study.model("a"), "p", "auc") == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x * (np.arange(40) != 3)[:, None, None], "row 5 is all zeros"),
        (lambda x: 0 * x + x[0], "every text has the same vector"),
    ],
)
def test_states_that_no_working_model_gives_are_refused(project, spoil, message):
    with pytest.raises(LayerclaimsError, match=message):
        project.add("a", spoil(STATES))


def test_transfer_and_the_direction_are_of_the_probe_fitted_on_all_rows(project):
    (project.root / "second.csv").write_text(ROWS.replace("the ", "not "))
    project.extend('[stimuli.sets.second]\nfile = "second.csv"\ngroup = "group"')
    project.edit("penalty", 'transfer = ["second"]\nsame_groups = true\npenalty')
    model = project.add("a", np.vstack([STATES, -STATES]))
    fitted = SKLEARN_PROBE.fit(STATES[:, 2], TABLE.label)
    transfer_auc = texts.probe(model, "p", "auc", on="second")[2]
    assert transfer_auc.value == metrics.roc_auc_score(TABLE.label, fitted.predict(-STATES[:, 2]))
    assert transfer_auc.value < 0.1  # The second set's states are negated.

    scaler, ridge = fitted
    direction = texts.direction(model, "p", 2)[0]
    np.testing.assert_allclose(direction, ridge.coef_ / scaler.scale_, atol=1e-5)

    # The sets have the same groups, so the difference is paired.
    auc_lost = texts.probe(model, "p", "auc")[2] - transfer_auc
    assert auc_lost.low > 0.5


def test_the_best_layer_is_tested_against_each_shuffles_own_best(project):
    model = project.add("a", STATES)
    auc = texts.probe(model, "p", "auc")
    shuffled_aucs = texts.shuffled(model, "p", "auc")
    # With 19 shuffles, the smallest possible p-value is 1 / 20.
    assert texts.best_layer(model, "p", "auc").pvalue == 0.05
    assert auc.pvalue[2] == 0.05

    best_of_noise = texts.best_layer(model, "p", "auc", [0, 1])
    shuffles_as_good = np.sum(shuffled_aucs[:2].max(axis=0) >= auc.value[:2].max())
    assert best_of_noise.pvalue == (1 + shuffles_as_good) / 20
    assert best_of_noise.pvalue > 0.05


def test_a_perfect_probe_still_has_an_interval(project):
    states = STATES.copy()
    states[:, 2, 0] += 99 * TABLE.label.to_numpy()
    accuracy = texts.probe(project.add("a", states), "p", "accuracy")[2]
    assert accuracy.value == 1
    exact_low = stats.binomtest(20, 20).proportion_ci().low  # All 20 groups are right.
    assert 0.8 < accuracy.low <= exact_low < accuracy.value


def test_a_probe_that_only_knows_the_word_is_not_selective(project):
    rewrite(project, TABLE.assign(label=TABLE.word.isin(["w0", "w3"])))
    project.edit("penalty", 'control = "word"\npenalty')
    word_layer = pd.get_dummies(TABLE.word).to_numpy(float)
    label_layer = word_layer[:, [0, 3]].sum(axis=1, keepdims=True) + np.ones(5)
    model = project.add("a", np.stack([word_layer, label_layer], axis=1))
    assert list(texts.probe(model, "p", "r2") > 0.8) == [True, True]
    by_word, by_label = texts.selectivity(model, "p", "r2").value
    assert abs(by_word) < 0.1
    assert by_label > 0.1


def test_a_control_task_that_no_fold_can_learn_is_undefined(project):
    project.edit("penalty", 'control = "group"\npenalty')
    selectivity = texts.selectivity(project.add("a", STATES), "p", "auc")
    assert np.isnan(selectivity.value).all()
    assert "control task cannot be learned" in str(selectivity.defect)


@pytest.mark.parametrize("shared", ["text", "group"])
def test_transfer_leaves_out_what_the_probe_was_fitted_on(project, shared):
    second_table = TABLE.assign(text="new " + TABLE.text, group="new " + TABLE.group)
    second_table.loc[:9, shared] = TABLE[shared]  # The first ten rows overlap the training rows.
    second_table.to_csv(project.root / "second.csv", index=False)
    project.extend('[stimuli.sets.second]\nfile = "second.csv"')
    project.edit("penalty", 'transfer = ["second"]\npenalty')
    second_states = np.vstack([STATES[:10], STATES[:9:-1]])
    model = project.add("a", np.vstack([STATES, second_states]))
    auc = texts.probe(model, "p", "auc", on="second")[1]
    scores = SKLEARN_PROBE.fit(STATES[:, 1], TABLE.label).predict(second_states[10:, 1])
    assert auc.value == pytest.approx(metrics.roc_auc_score(TABLE.label[10:], scores))
    assert auc.note.startswith("10 of the 40 held-out rows share a text or a group")


def test_a_transfer_to_the_training_rows_is_undefined(project):
    project.extend('[stimuli.sets.second]\nfile = "rows.csv"')
    project.edit("penalty", 'transfer = ["second"]\nsame_groups = true\npenalty')
    model = project.add("a", np.vstack([STATES, STATES]))
    auc = texts.probe(model, "p", "auc", on="second")
    assert np.isnan(auc.value).all()
    assert "40 of the 40 held-out rows" in str(auc.defect)


@pytest.mark.parametrize("metric", ["auc", "accuracy", "r2"])
def test_a_layer_that_was_not_read_has_no_score(project, metric):
    project.edit('kind = "texts"', 'kind = "texts"\nlayers = [-1]')
    by_layer = texts.probe(project.add("a", STATES), "p", metric)
    assert list(np.isnan(by_layer.value)) == [True, True, False]
    assert "holds only 2" in str(by_layer[1].defect)


def test_a_span_that_cuts_a_word_is_a_defect_until_its_target_is_named(project):
    rewrite(project, TABLE.assign(end=2, word="th"))
    project.edit("vectors", 'span = ["start", "end"]\nvectors')
    with pytest.raises(Defect, match="row 2 has a span that cuts a word"):
        texts.anisotropy(project.add("a", STATES))
    project.edit("vectors", 'target = "word"\nvectors')
    assert np.isfinite(texts.anisotropy(project.add("a", STATES)).value).all()


def test_yes_no_and_maybe_are_classes_but_a_mark_for_missing_is_not(project):
    rewrite(project, TABLE.assign(label=np.resize(["yes", "No", "maybe", "no"], 40)))
    assert project.study.kind.probers()["p"].design.labels.classes == ("maybe", "no", "yes")
    project.edit("maybe", "N/A", project.root / "rows.csv")
    with pytest.raises(LayerclaimsError, match="row 4 has the label 'N/A', which marks a missing"):
        project.study.kind.stimuli()


def test_a_repeated_text_joins_its_groups_and_cannot_span_two_folds(project):
    rewrite(project, TABLE.assign(text=TABLE.text.replace("the w4 of 39", "the w0 of 0")))
    folds = texts.probe(project.add("a", STATES), "p").folds
    assert len(set(folds[[0, 1, 38, 39]])) == 1  # the rows of the first group and of the last
    project.edit("penalty", 'folds = "fold"\npenalty')
    with pytest.raises(LayerclaimsError, match=r"row 40 shares a text or a group with .*row 2"):
        project.study.kind.stimuli()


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
def test_a_table_however_it_is_saved_keeps_its_lock_and_its_fixture(project, name, save):
    before = texts.probe(project.add("a", STATES), "p", "auc")
    digests = project.study.kind.data_digests()
    save(TABLE, project.root / name)
    project.edit("rows.csv", name)
    assert project.study.kind.data_digests() == digests
    assert texts.probe(project.study.model("a"), "p", "auc") == before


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
def test_a_bad_row_is_named(project, old, new, message):
    project.edit("vectors", 'target = "word"\nvectors')
    project.edit(old, new, project.root / "rows.csv")
    with pytest.raises(LayerclaimsError, match=f"rows.csv.*{message}"):
        project.study.kind.stimuli()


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


def test_a_span_follows_its_text_through_unicode_composition():
    # The "e" and its accent become one character, so the word moves back by one.
    assert spans.of_characters("", "  cafe\u0301 noir", (8, 12), "noir") == (7, 11)
    for ends in ((8, 11), (8, 13), ("a", 3)):
        with pytest.raises(LayerclaimsError, match="Count from 0"):
            spans.of_characters("", "  cafe\u0301 noir", ends, "noir")


def test_each_geometric_statistic_matches_its_formula_and_is_undefined_at_an_unread_layer(project):
    project.edit("vectors", 'target = "word"\ndimension = true\nvectors')
    project.edit('kind = "texts"', 'kind = "texts"\nlayers = [1, 2]')
    model = project.add("a", STATES)

    vectors = STATES[:, 1].astype(float)
    cosine_by_word = [mean_cosine(vectors[TABLE.word == word]) for word in set(TABLE.word)]
    _, nearest, second_nearest = np.sort(spatial.distance.cdist(vectors, vectors)).T[:3]
    covariance = np.cov(vectors.T)
    expected_at_layer_1 = {
        texts.anisotropy: mean_cosine(vectors),
        texts.self_similarity: np.mean(cosine_by_word),
        texts.intrinsic_dimension: 1 / np.log(second_nearest / nearest).mean(),  # TwoNN
        texts.participation_ratio: np.trace(covariance) ** 2 / np.sum(covariance**2),
    }
    for statistic, expected in expected_at_layer_1.items():
        by_layer = statistic(model)
        np.testing.assert_allclose(by_layer.value[:2], [np.nan, expected], rtol=1e-5)
        if statistic is texts.self_similarity:
            assert "there are 5 groups" in str(by_layer.defect)  # Five words give no interval.
            continue
        assert by_layer["50%"].low == by_layer.low[1]
        assert by_layer.low[1] < by_layer.high[1]
        assert "holds only 1 and 2" in str(by_layer.defect)


def test_rsa_takes_a_period_a_matrix_or_a_frame_and_cka_ignores_a_rotation(project):
    model = project.add("a", STATES)
    days = TABLE.fold.to_numpy()
    gaps = days[:, None] - days
    circle = np.minimum(gaps % 4, -gaps % 4)  # the shorter way round a cycle of four days
    cosine_distances = spatial.distance.pdist(texts.states(model), "cosine")
    expected = stats.spearmanr(cosine_distances, spatial.distance.squareform(circle))[0]
    # The same distances between the days 0, 1 and 2, with the rows and the columns out of order.
    frame = pd.DataFrame([[0, 1, 2], [1, 0, 1], [2, 1, 0]]).loc[[1, 2, 0], [2, 0, 1]]
    for options in (
        {"against": "fold", "period": 4},
        {"distances": circle},
        {"against": "fold", "distances": frame},
    ):
        assert texts.rsa(model, "own", -1, **options).value == pytest.approx(expected)
    with pytest.raises(LayerclaimsError, match=r"shape \(40, 40\)"):
        texts.rsa(model, "own", -1, distances=frame)

    rotated = project.add("b", 3 * STATES @ stats.ortho_group.rvs(8, random_state=0))
    assert texts.cka(model, "own", -1, other=rotated).value == pytest.approx(1, abs=1e-5)


def test_a_whole_geometry_takes_and_gives_rows_in_the_files_order(project):
    geometry = texts.geometry(project.add("a", STATES))
    vectors = STATES[:, 2]
    distances = spatial.distance.squareform(spatial.distance.pdist(vectors, "cosine"))
    # Each compares the layer with itself, which gives 1 only if the rows line up.
    assert geometry.rsa(2, distances).value == pytest.approx(1, abs=1e-3)
    by_function = geometry.rsa(2, lambda rows: distances[np.ix_(rows, rows)])
    assert by_function.value == pytest.approx(1, abs=1e-3)
    assert geometry.cka(2, other=STATES).value == pytest.approx(1, abs=1e-3)
    assert geometry.cka_matrix(vectors).item() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(geometry.states.layer(2), vectors, rtol=1e-3)


def test_a_users_statistic_is_paired_with_the_sets_own(project):
    model = project.add("a", STATES)
    mean_label = texts.resample(project.study, "own", np.mean, TABLE.label)
    # Whole groups are resampled and each has a 0 and a 1, so the mean never moves.
    assert (mean_label.low, mean_label.high) == (0.5, 0.5)
    assert (texts.anisotropy(model)[1] - mean_label).low is not None
    with pytest.raises(LayerclaimsError, match="40 rows"):
        texts.resample(project.study, "own", np.mean, STATES.T)


def test_a_trend_has_a_cell_for_each_layer_of_the_shallowest_model(preloaded, pytester):
    project = start(pytester.path, TEXTS.replace('["a"]', '["a", "b", "c"]'), {"rows.csv": ROWS})
    project.edit(
        "criterion = { above = 0.5 }", 'criterion = { above = 0 }\nper = "cohort"\nlayers = "all"'
    )
    project.extend("[models]\na.numbers.step = 1000\nb.numbers.step = 10\nc.numbers.step = 20")
    # The model "a" has five layers. Its first, middle and last match the three of the others.
    cohort = [
        project.add("a", (STATES + 2)[:, [0, 0, 1, 1, 2]]),
        project.add("b", STATES),
        project.add("c", STATES + 1),
    ]
    project.tests.write_text(
        "import pytest\nfrom layerclaims import texts, trends\n"
        "@pytest.mark.claim('readable')\ndef test_it(claim, cohort, layer):\n"
        "    claim.check(trends.slope(cohort, 'step', texts.anisotropy)[layer])"
    )
    pytester.runpytest("-p", "no:hypothesispytest").assert_outcomes(passed=4)
    anisotropies = []
    for shift in (2, 0, 1):
        anisotropies.append([mean_cosine(STATES[:, layer] + shift) for layer in range(3)])
    slopes, _ = np.polyfit(np.log10([1000, 10, 20]), anisotropies, 1)
    np.testing.assert_allclose(
        [float(cell["value"]) for cell in project.cells()], slopes, rtol=1e-5
    )
    curve = trends.curve(cohort, "step", texts.anisotropy)
    assert curve.labels == ("step 10", "step 20", "step 1000")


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
def test_a_faulty_measurement_is_explained(project, body, message):
    project.extend('[stimuli.measurements.m]\nfunction = "measure.py:f"\nset = "own"')
    (project.root / "measure.py").write_text(body)
    with pytest.raises(LayerclaimsError, match=message):
        project.add("a", STATES)


def test_a_measurement_gets_aligned_rows_and_states_and_never_runs_in_a_claim(project):
    project.extend(
        '[stimuli.measurements.m]\nfunction = "measure.py:f"\nset = "own"\nsettings.k = 3'
    )
    (project.root / "measure.py").write_text(
        "import pathlib\npathlib.Path(__file__).with_name('ran').touch()\n"
        "def f(rows, states, k):\n    return {'x': k * states[:, 1, 0] + rows['size'], 'n': 7}"
    )
    project.add("a", STATES)
    (project.root / "ran").unlink()
    model = project.study.model("a")
    np.testing.assert_allclose(
        texts.measurement(model, "m", "x"), 3 * STATES[:, 1, 0] + TABLE["size"]
    )
    assert texts.measurement(model, "m", "n").tolist() == 7
    assert not (project.root / "ran").exists()


def test_the_size_that_is_announced_is_the_fixtures(project):
    project.edit("vectors = [-1]", 'vectors = "all"\ntarget = "word"')
    arrays = project.add("a", np.tile(STATES, 40)).arrays()
    stored_bytes = sum(array.nbytes for array in arrays.values())
    announced_bytes, _ = project.study.kind.size("a", blocks=2, width=320)
    assert announced_bytes == pytest.approx(stored_bytes, rel=0.05)


def test_the_dimension_of_a_corpus_needs_a_set_that_no_probe_reads(project):
    project.edit('file = "rows.csv"\ngroup = "group"\nvectors = [-1]', 'corpus = "world"')
    project.extend('[stimuli.sets.second]\ncorpus = "world"\ndimension = true')
    assert lc.open_study("tiny", project.root).registration.stimuli.keeps_geometry("second")
    project.edit('set = "own"', 'set = "second"')
    with pytest.raises(LayerclaimsError, match="the set second has dimension = true"):
        lc.open_study("tiny", project.root)


@pytest.mark.parametrize("statistic", [texts.activations, texts.anisotropy, texts.geometry])
def test_a_probed_corpus_says_how_to_get_its_geometry(statistic):
    study = lc.open_study("world-map", ROOT)
    probed_set = study.registration.stimuli.probes["map"].set
    with pytest.raises(MissingEvidence, match="Add a second set of the same corpus"):
        statistic(study.model("openai-community/gpt2"), probed_set)
