"""`layerclaims.probe` on arrays, against scikit-learn."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import spatial, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import layerclaims as lc
from layerclaims import LayerclaimsError
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.judging import judge
from layerclaims.stats import features, splitting
from layerclaims.stats import metrics as ours
from layerclaims.stats.units import Units

ROWS = np.arange(90)
widths = pytest.mark.parametrize("width", [6, 100])  # narrow, and wider than tall


def simulated_layer(width=6, classes=2, rows=90, seed=0, signal=1.0):
    """Simulate one layer whose dimensions differ in scale, and in which each class raises one.

    The states have the shape (rows, width), and the labels have (rows,).
    """
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes)
    states = rng.standard_normal((rows, width))
    states[np.arange(rows), labels % width] += 2 * signal
    scales = rng.uniform(0.1, 9, width)
    return states * scales + 7, labels


def ridge(penalty=5):
    return make_pipeline(StandardScaler(), Ridge(penalty))


def logistic(penalty=5):
    return make_pipeline(
        StandardScaler(), LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=999)
    )


def predict_on_same_folds(pipeline, states, labels, result, method="predict"):
    """Predict each row with a scikit-learn pipeline that is fitted on the result's other folds."""
    folds = PredefinedSplit(result.folds)
    return cross_val_predict(pipeline, states, labels, cv=folds, method=method)


@widths
@pytest.mark.parametrize("classes", [2, 4])
def test_ridge_is_scikit_learns(width, classes):
    x, y = simulated_layer(width, classes)
    result, targets = lc.probe(x, y, penalty=5), y if classes == 2 else np.eye(classes)[y]
    assert_allclose(
        result.predictions[:, 0], predict_on_same_folds(ridge(), x, targets, result), atol=1e-5
    )
    scaler, fitted = ridge().fit(x, targets)
    assert_allclose(result.direction[0], fitted.coef_ / scaler.scale_, atol=1e-6)


@widths
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("penalty", [0.1, 100])
def test_logistic_is_scikit_learns(width, classes, penalty):
    x, y = simulated_layer(width, classes)
    result = lc.probe(x, y, method="logistic", penalty=penalty, permutations=3)
    expected = predict_on_same_folds(logistic(penalty), x, y, result, "predict_proba")
    assert_allclose(
        result.predictions[:, 0], expected[:, 1] if classes == 2 else expected, atol=1e-3
    )
    scaler, fitted = logistic(penalty).fit(x, y)
    assert_allclose(result.direction[0], np.squeeze(fitted.coef_ / scaler.scale_), atol=5e-3)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_mass_mean_ranks_a_class_that_lies_between_two_others(scale):
    y = ROWS % 3
    x = scale * (np.random.default_rng(0).standard_normal((90, 2)) + 2 * y[:, None])
    result = lc.probe(x, y, method="mass-mean", permutations=0)
    aucs = []
    for train, test in PredefinedSplit(result.folds).split():
        means = NearestCentroid().fit(x[train], y[train]).centroids_
        distances = spatial.distance.cdist(x[test], means, "sqeuclidean")
        for label in range(3):
            margins = np.delete(distances, label, axis=1).min(axis=1) - distances[:, label]
            aucs.append(metrics.roc_auc_score(y[test] == label, margins))
    assert result.auc.value[0] == pytest.approx(np.mean(aucs))
    assert np.mean(aucs) > 0.95

    held_out = lc.probe(x, y, method="mass-mean", split=ROWS >= 45, permutations=0)
    assert held_out.auc.value[0] > 0.95


@pytest.mark.parametrize("classes", [2, 4])
def test_mass_mean_is_the_nearest_centroid(classes):
    x, y = simulated_layer(classes=classes)
    x, y = x[(y > 0) | (ROWS < 40)], y[(y > 0) | (ROWS < 40)]  # so that the classes are unequal
    result = lc.probe(x, y, method="mass-mean")
    assert list(result.predicted[:, 0]) == list(
        predict_on_same_folds(NearestCentroid(), x, y, result)
    )
    if classes == 2:
        between = x[y == 1].mean(axis=0) - x[y == 0].mean(axis=0)
        assert_allclose(result.direction[0], between / (between @ between), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_metrics_are_scikit_learns_and_the_auc_is_the_mean_over_folds(classes):
    x, y = simulated_layer(classes=classes, signal=0.5)
    names = np.array(["no", "on", "up"])[y]
    result = lc.probe(x.round(-1), names, method="logistic", penalty=5)  # with ties
    scores, guess, folds = result.predictions[:, 0], result.predicted[:, 0], result.folds
    aucs = [
        metrics.roc_auc_score(y[folds == k], scores[folds == k], multi_class="ovr")
        for k in range(5)
    ]
    how = {"pos_label": "on"} if classes == 2 else {"average": "macro"}
    expected = (
        np.mean(aucs),
        np.mean(guess == names),
        metrics.f1_score(names, guess.astype(str), **how),
    )
    assert_allclose(result.to_frame().loc[0, ["auc", "accuracy", "f1"]], expected)


def test_several_quantities_have_scikit_learns_r2_together_and_each():
    x, _ = simulated_layer()
    y = pd.DataFrame({"east": x[:, 0] + x[:, 1] ** 2, "time": 1.7e9 + 10 * np.sin(x[:, 2])})
    result = lc.probe(x, y, penalty=5)
    expected = predict_on_same_folds(ridge(), x, y, result)
    assert_allclose(result.predictions[:, 0], expected, atol=1e-3)
    assert result.r2[0].value == pytest.approx(metrics.r2_score(y, expected), abs=1e-5)
    assert result.r2_by_column["time", 0].value == pytest.approx(
        metrics.r2_score(y.time, expected[:, 1]), abs=1e-5
    )


@widths
def test_the_penalty_is_that_of_a_grid_search_within_the_training_rows(width):
    x, _ = simulated_layer(width)
    y = x[:, 0] / x[:, 0].std() + np.random.default_rng(1).standard_normal(90)
    result = lc.probe(x, y, split=ROWS >= 60, permutations=0)
    units = result.design.units.numbers[:60] % 3
    search = GridSearchCV(
        ridge(),
        {"ridge__alpha": 60 * np.logspace(1, -4, 11)},
        scoring=lambda peer, x, y: -np.sum((peer.predict(x) - y) ** 2),
        cv=PredefinedSplit(units),
    ).fit(x[:60], y[:60])
    assert result.penalty[0] == pytest.approx(search.best_params_["ridge__alpha"])
    assert_allclose(result.predictions[60:, 0], search.predict(x[60:]), atol=1e-5)
    assert np.isnan(result.predictions[:60]).all()


@pytest.mark.parametrize("method", ["ridge", "logistic", "mass-mean"])
def test_a_score_depends_on_no_label_or_other_row_of_its_own_fold(method):
    x, y = simulated_layer()
    before = lc.probe(x, y, method=method, folds=ROWS % 3, permutations=0).predictions[0]
    x[3::3] *= 9
    y[::3] = 1 - y[::3]
    after = lc.probe(x, y, method=method, folds=ROWS % 3, permutations=0).predictions[0]
    assert_allclose(after, before, atol=1e-4)


@pytest.mark.parametrize("method", ["ridge", "logistic"])
def test_each_shuffle_is_a_whole_new_fit(method):
    x, y = simulated_layer(signal=0.2)
    result = lc.probe(x, y, method=method, permutations=4)
    order = np.argsort(result.design.order)
    for shuffle, labels in enumerate(result.design.labellings.get(range(1, 5))[order].T):
        again = lc.probe(x, labels, method=method, folds=result.folds, permutations=0)
        assert result.shuffled("auc")[0, shuffle] == pytest.approx(again.auc[0].value, abs=1e-3)
    assert result.auc[0].pvalue == (1 + np.sum(result.shuffled("auc") >= result.auc[0].value)) / 5


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.booleans())
def test_shuffles_move_whole_groups_labels_within_their_fold(seed, is_uniform):
    units = np.repeat(np.arange(12), [1, 2, 2, 2, 3, 3] * 2)
    labels, folds = units % 2 if is_uniform else np.arange(26), units // 6
    order = splitting.LabelShuffles(labels, units, folds, seed)(1)
    assert len(set(zip(units, units[order], strict=True))) == 12 == len(set(units[order]))
    assert list(folds[order]) == list(folds)
    assert is_uniform or sorted(order) == list(range(26))


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        (ours.Auc(np.array([1])), metrics.roc_auc_score),
        (ours.F1(np.array([1])), lambda y, s, **w: metrics.f1_score(y, s > 0, **w)),
        (ours.R2(np.array([0, 1])), lambda y, s, **w: metrics.r2_score(y, s + 0.5, **w)),
    ],
)
def test_a_rows_influence_is_the_derivative_in_its_weight(metric, peer):
    y = (ROWS % 3 == 0) * 1
    scores = (y / 2 + np.random.default_rng(0).random(90) - 0.7).round(1)
    moved = np.array([peer(y, scores, sample_weight=1 + 1e-6 * (row == ROWS)) for row in range(6)])
    found = metric.spread(scores[:, None], y, 0 * ROWS).influence
    assert_allclose(found[:6], (moved - peer(y, scores)) / 1e-6, atol=1e-6)


def test_many_rows_in_float32_blocks_give_the_same(monkeypatch):
    x, y = simulated_layer(classes=3)
    expected = lc.probe(x, y, permutations=9)
    monkeypatch.setattr(features, "_HELD", 0)
    monkeypatch.setattr(features, "BLOCK", 7)
    monkeypatch.setattr("layerclaims.methods.probing.fitting._MAX_GRAM_NUMBERS", 80)
    monkeypatch.setattr("layerclaims.methods.probing.labellings._MAX_NUMBERS_PER_BATCH", 600)
    found = lc.probe(x, y, permutations=9)
    assert_allclose(found.predictions, expected.predictions, atol=1e-5)
    assert_allclose(found.shuffled("accuracy"), expected.shuffled("accuracy"))


def test_memory_does_not_grow_with_the_permutations(monkeypatch):
    monkeypatch.setattr("layerclaims.methods.probing.labellings._MAX_NUMBERS_PER_BATCH", 50_000)
    monkeypatch.setattr("layerclaims.methods.probing.labellings._MAX_CACHED_BYTES", 50_000)
    x, y = simulated_layer(rows=2000, width=2)
    lc.probe(x, y, permutations=0)  # which imports what it needs
    tracemalloc.start()
    lc.probe(x, y, penalty=1, folds=2, permutations=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 2000 * 2000  # a quarter of one array of all the labellings


# Awkward designs


def test_labels_that_alternate_down_the_ids_get_folds_of_both_classes():
    x, y = simulated_layer(rows=200, signal=0.4)
    x, y = x[order := np.argsort(y).reshape(2, -1).T.ravel()], y[order]
    result = lc.probe(x, y, group=np.arange(200), folds=4)
    assert pd.crosstab(result.folds, y).to_numpy().tolist() == [[25, 25]] * 4
    assert 0.5 < result.auc[0].low < result.auc[0].value < result.auc[0].high


@pytest.mark.parametrize("design", ["pairs", "topics"])
def test_noise_is_scattered_about_chance(design):
    rng, rows = np.random.default_rng(0), np.arange(400)
    topic = rows // 100
    y = rows % 2 if design == "pairs" else rng.random(400) < 0.2 + 0.2 * topic
    how = {"group": rows // 2, "folds": 10} if design == "pairs" else {"folds": topic}
    auc = lc.probe(rng.standard_normal((400, 13, 60)), y, penalty=1e4, permutations=19, **how).auc
    assert stats.ttest_1samp(auc.value, 0.5).pvalue > 0.001
    assert np.sum((auc.low < 0.5) & (auc.high > 0.5)) >= 12


def test_a_constant_layer_gives_chance_though_the_folds_are_unbalanced():
    x = (3 + 1e-7 * np.random.default_rng(1).standard_normal((90, 4))).astype(np.float32)
    for method in ("ridge", "logistic", "mass-mean"):
        auc = lc.probe(x, ROWS % 7 < 3, method=method, permutations=19).auc[0]
        assert (auc.value, auc.pvalue) == (0.5, 1)


@pytest.mark.parametrize(
    ("labels", "options", "reason"),
    [
        (ROWS < 3, {}, "all of one class"),
        (ROWS < 5, {}, "a class rests on 5 rows or groups"),
        (ROWS < 45, {"folds": ROWS // 30}, "all of one class"),
        (ROWS % 2, {"group": ROWS // 18}, "there are 5 groups"),
        (ROWS // 9, {"group": ROWS // 9}, "a class that their training rows lack"),
        (ROWS < 80, {"split": ROWS >= 80}, "held-out rows are all of one class"),
        (
            ROWS % 2,
            {"split": ROWS % 3 == 0, "group": ROWS // 3},
            "30 of the 30 held-out rows share",
        ),
    ],
)
def test_a_design_that_cannot_tell_a_claim_from_its_opposite_gives_no_verdict(
    labels, options, reason
):
    auc = lc.probe(simulated_layer()[0], labels, permutations=19, **options).auc[0]
    for criterion in (Criterion(above=0), Criterion(below=1.1)):
        assert reason in judge(criterion, auc).note


def test_shuffles_that_change_next_to_nothing_give_no_p_value():
    group = np.repeat(np.arange(30), np.arange(3, 33))
    y = group % 2
    x = y[:, None] + np.random.default_rng(0).standard_normal((len(y), 3)) / 3
    assert lc.probe(x, y, group=group, permutations=199).auc[0].pvalue == 0.005
    y[-1] = 0
    found = lc.probe(x, y, group=group, permutations=199).auc[0]
    assert np.isnan(found.pvalue) or found.pvalue == 0.005
    assert judge(Criterion(p_below=0.05), found).verdict != "not supported"


def test_a_held_out_accuracy_has_about_the_bootstraps_interval():
    x, y = simulated_layer(rows=1000, signal=0.85)
    group, held = np.arange(1000) // 9, np.arange(1000) >= 648
    result = lc.probe(x, y, group=group, split=held)
    right = pd.Series(result.predicted[held, 0] == y[held]).groupby(group[held])
    peer = stats.bootstrap(
        (right.sum(), right.size()), lambda a, b: a.sum() / b.sum(), paired=True, rng=0
    ).confidence_interval
    assert_allclose([result.accuracy[0].low, result.accuracy[0].high], peer, atol=0.015)


def test_two_perfect_probes_are_not_known_to_be_equal():
    x = ROWS[:, None, None] % 2 + np.random.default_rng(0).uniform(-0.1, 0.1, (90, 2, 3))
    found = lc.probe(x, ROWS % 2, split=ROWS >= 42).accuracy
    exact = stats.binomtest(48, 48).proportion_ci().low
    assert_allclose([found.value, found.low], [[1, 1], [exact, exact]])
    assert (found[1] - found[0]).low <= exact - 1 < 1 - exact <= (found[1] - found[0]).high


# Transfer


def test_transfer_is_the_probe_of_all_the_rows_and_an_unseen_class_is_an_error():
    (x, y), (new, truth) = (
        simulated_layer(classes=3, signal=4),
        simulated_layer(classes=3, signal=4),
    )
    new, truth[:2] = new + np.random.default_rng(1).standard_normal(new.shape) / 10, 7
    found = lc.probe(x, y, method="logistic", penalty=5).transfer(new, truth)
    assert_allclose(found.predictions[:, 0], logistic().fit(x, y).predict_proba(new), atol=1e-4)
    assert found.accuracy[0].value == 88 / 90
    assert "2 rows are of a class that training lacks" in found.accuracy.note


def test_transfer_of_bare_arrays_leaves_out_the_training_rows():
    x, y = simulated_layer(100, signal=0)
    new, result = (
        np.vstack([x[:40], simulated_layer(100, seed=1)[0][40:]]),
        lc.probe(x, y, penalty=5),
    )
    found = result.transfer(new, y).auc[0]
    assert found.value == pytest.approx(
        metrics.roc_auc_score(y[40:], ridge().fit(x, y).predict(new[40:]))
    )
    assert found.note.startswith("40 of the 90 held-out rows share")
    assert np.isnan(result.transfer(x, y).auc.value).all()


# What the user meets


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (ROWS[:80] % 2, {}, r"90 rows, and labels has the shape \(80,\)"),
        ([*"ab" * 44, "a", None], {}, "missing in 1 rows, such as that at position 89"),
        (0 * ROWS, {}, "has one value"),
        ([*map(str, ROWS[1:] % 2), "?"], {}, r"such as '\?', though most look like numbers"),
        (ROWS / 7, {"method": "logistic"}, "needs classes"),
        (ROWS % 2, {"method": "logistc"}, "did you mean 'logistic'"),
        (ROWS % 2, {"method": "mass-mean", "penalty": 1}, "mass-mean takes none"),
        (ROWS % 2, {"folds": np.where(ROWS < 80, "train", "test")}, "Give it as split"),
        (ROWS % 2, {"folds": ROWS < 80}, "Give it as split"),
        (ROWS % 2, {"folds": ROWS % 3, "group": ROWS // 2}, "is in another fold"),
        (ROWS % 2, {"split": ROWS % 3}, "true for the held-out"),
        (ROWS % 2, {"split": ROWS < 9, "folds": 3}, "Give only one"),
        (ROWS % 2, {"group": ROWS // 30}, "3 groups of rows, and 5 folds"),
        (ROWS % 2, {"permutations": 10**6}, "0 to 10,000"),
        (ROWS % 2, {"penalty": -1}, "penalty: must be greater than 0, not -1"),
        (ROWS % 2, {"folds": 1}, "folds: must be greater than or equal to 2"),
        (ROWS % 2, {"seed": -1}, "seed: must be greater than or equal to 0"),
        (None, {}, r"labels has the shape \(\)"),
    ],
)
def test_bad_input_is_explained(labels, options, message):
    with pytest.raises(LayerclaimsError, match=message):
        lc.probe(simulated_layer()[0], labels, **options)


OF_CLASSES = {"auc", "accuracy", "f1", "predicted"}
OF_NUMBERS = {"r2", "r2_by_column", "quintiles"}


@pytest.mark.parametrize(
    ("labels", "method", "missing"),
    [
        (ROWS / 7, "ridge", OF_CLASSES),
        (np.array([*"abc"])[ROWS % 3], "ridge", OF_NUMBERS),
        (np.array([*"ab"])[ROWS % 2], "ridge", {"quintiles"}),
        (ROWS % 3, "ridge", set()),
        (ROWS % 3, "logistic", {"r2", "r2_by_column"}),
    ],
)
def test_a_result_offers_only_the_attributes_that_suit_its_labels(labels, method, missing):
    result = lc.probe(simulated_layer()[0], labels, method=method, permutations=0)
    assert (OF_CLASSES | OF_NUMBERS) - set(dir(result)) == missing
    for name in dir(result):
        assert hasattr(result, name)
    for name in missing:
        assert not hasattr(result, name)
        with pytest.raises(LayerclaimsError, match=f"has no `{name}`, because .* Use `"):
            getattr(result, name)


def test_states_that_are_not_finite_are_refused_by_their_row():
    x, y = simulated_layer()
    x[17, 2] = np.inf
    with pytest.raises(LayerclaimsError, match="row 17 are not finite"):
        lc.probe(x, y)


def test_a_result_shows_itself_as_a_table_and_a_curve_and_its_text_stays_text():
    x, y = simulated_layer()
    result = lc.probe(np.stack([x, x**2], axis=1), pd.Series(y, name="<b>$x$</b>"), permutations=9)
    page = result._repr_html_()
    assert all(each in page for each in ("<svg", "<table", "&lt;b&gt;", result.auc[1].brief))
    assert "<b>" not in page
    assert result.auc[1].brief in repr(result)
    (line, *_), *_ = (axes.lines for axes in result.plot("f1").axes)
    assert_allclose(line.get_ydata(), result.f1.value)
    assert list(result.to_frame())[:4] == ["auc", "auc_low", "auc_high", "auc_p"]


def test_arrays_need_neither_torch_nor_pytest():
    code = (
        # From NumPy 2.6, importing SciPy loads pytest if it is there, so make it unavailable.
        "import sys; sys.modules['pytest'] = None\n"
        "import numpy as np, layerclaims as lc; x = np.random.rand(40, 2, 3)\n"
        "lc.probe(x, np.arange(40) % 2).auc, lc.geometry(x).anisotropy\n"
        "assert not {'torch', 'layerclaims.claims.study'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def states_at_words(sentences, targets):
    """Make random states as if each sentence were read at its word in `targets`."""
    spans = []
    for sentence, target in zip(sentences, targets, strict=True):
        spans.append((sentence.index(target), sentence.index(target) + len(target)))
    vectors = np.random.default_rng(0).standard_normal((len(sentences), 4))
    return replace(lc.HiddenStates.of(vectors), units=Units(sentences, spans=spans))


def test_forbidden_words_are_not_shared_even_if_they_are_few():
    words = np.repeat(["cat", "dog", "oak", "elm"], 30)
    states = states_at_words([f"{row} {word}" for row, word in enumerate(words)], words)
    # An animal has the label 1 in 22 of its 30 rows, and a tree in the other 8.
    labels = np.isin(words, ["cat", "dog"]) == (np.arange(120) % 30 < 22)
    assert "may only be recalling" in lc.probe(states, labels, permutations=0).auc.note

    result = lc.probe(states, labels, same_words=False, folds=2, permutations=0)
    assert pd.Series(result.folds).groupby(words).nunique().max() == 1
    with pytest.raises(LayerclaimsError, match="4 groups of rows, and 5 folds"):
        lc.probe(states, labels, same_words=False, permutations=0)


def test_a_word_level_task_cannot_forbid_the_same_words():
    sentences = np.repeat([f"the noun{number} sleeps" for number in range(20)], 3).tolist()
    targets = [sentence.split()[row % 3] for row, sentence in enumerate(sentences)]
    with pytest.raises(LayerclaimsError, match=r"same_words is false, but .* word-level task"):
        lc.probe(states_at_words(sentences, targets), np.arange(60) % 3, same_words=False)
