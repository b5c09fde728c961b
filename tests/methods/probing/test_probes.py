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
    states, labels = simulated_layer(width, classes)
    result = lc.probe(states, labels, penalty=5)
    targets = labels if classes == 2 else np.eye(classes)[labels]
    expected = predict_on_same_folds(ridge(), states, targets, result)
    assert_allclose(result.predictions[:, 0], expected, atol=1e-5)
    scaler, fitted = ridge().fit(states, targets)
    assert_allclose(result.direction[0], fitted.coef_ / scaler.scale_, atol=1e-6)


@widths
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("penalty", [0.1, 100])
def test_logistic_is_scikit_learns(width, classes, penalty):
    states, labels = simulated_layer(width, classes)
    result = lc.probe(states, labels, method="logistic", penalty=penalty, permutations=3)
    expected = predict_on_same_folds(logistic(penalty), states, labels, result, "predict_proba")
    assert_allclose(
        result.predictions[:, 0], expected[:, 1] if classes == 2 else expected, atol=1e-3
    )
    scaler, fitted = logistic(penalty).fit(states, labels)
    assert_allclose(result.direction[0], np.squeeze(fitted.coef_ / scaler.scale_), atol=5e-3)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_mass_mean_ranks_a_class_that_lies_between_two_others(scale):
    labels = ROWS % 3
    states = scale * (np.random.default_rng(0).standard_normal((90, 2)) + 2 * labels[:, None])
    result = lc.probe(states, labels, method="mass-mean", permutations=0)
    aucs = []
    for train, test in PredefinedSplit(result.folds).split():
        means = NearestCentroid().fit(states[train], labels[train]).centroids_
        distances = spatial.distance.cdist(states[test], means, "sqeuclidean")
        for label in range(3):
            margins = np.delete(distances, label, axis=1).min(axis=1) - distances[:, label]
            aucs.append(metrics.roc_auc_score(labels[test] == label, margins))
    assert result.auc.value[0] == pytest.approx(np.mean(aucs))
    assert np.mean(aucs) > 0.95

    held_out = lc.probe(states, labels, method="mass-mean", split=ROWS >= 45, permutations=0)
    assert held_out.auc.value[0] > 0.95


@pytest.mark.parametrize("classes", [2, 4])
def test_mass_mean_is_the_nearest_centroid(classes):
    states, labels = simulated_layer(classes=classes)
    kept = (labels > 0) | (ROWS < 40)  # so that the classes are unequal
    states = states[kept]
    labels = labels[kept]
    result = lc.probe(states, labels, method="mass-mean")
    expected = predict_on_same_folds(NearestCentroid(), states, labels, result)
    assert list(result.predicted[:, 0]) == list(expected)
    if classes == 2:
        between = states[labels == 1].mean(axis=0) - states[labels == 0].mean(axis=0)
        assert_allclose(result.direction[0], between / (between @ between), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_metrics_are_scikit_learns_and_the_auc_is_the_mean_over_folds(classes):
    states, labels = simulated_layer(classes=classes, signal=0.5)
    names = np.array(["no", "on", "up"])[labels]
    result = lc.probe(states.round(-1), names, method="logistic", penalty=5)  # with ties
    scores = result.predictions[:, 0]
    predicted = result.predicted[:, 0]
    aucs = []
    for fold in range(5):
        in_fold = result.folds == fold
        aucs.append(metrics.roc_auc_score(labels[in_fold], scores[in_fold], multi_class="ovr"))
    averaging = {"pos_label": "on"} if classes == 2 else {"average": "macro"}
    reported = result.to_frame().loc[0]
    assert_allclose(reported["auc"], np.mean(aucs))
    assert_allclose(reported["accuracy"], np.mean(predicted == names))
    assert_allclose(reported["f1"], metrics.f1_score(names, predicted.astype(str), **averaging))


def test_several_quantities_have_scikit_learns_r2_together_and_each():
    states, _ = simulated_layer()
    labels = pd.DataFrame(
        {"east": states[:, 0] + states[:, 1] ** 2, "time": 1.7e9 + 10 * np.sin(states[:, 2])}
    )
    result = lc.probe(states, labels, penalty=5)
    expected = predict_on_same_folds(ridge(), states, labels, result)
    assert_allclose(result.predictions[:, 0], expected, atol=1e-3)
    assert result.r2[0].value == pytest.approx(metrics.r2_score(labels, expected), abs=1e-5)
    assert result.r2_by_column["time", 0].value == pytest.approx(
        metrics.r2_score(labels.time, expected[:, 1]), abs=1e-5
    )


@widths
def test_the_penalty_is_that_of_a_grid_search_within_the_training_rows(width):
    states, _ = simulated_layer(width)
    labels = states[:, 0] / states[:, 0].std() + np.random.default_rng(1).standard_normal(90)
    result = lc.probe(states, labels, split=ROWS >= 60, permutations=0)
    inner_folds = result.design.units.numbers[:60] % 3
    search = GridSearchCV(
        ridge(),
        {"ridge__alpha": 60 * np.logspace(1, -4, 11)},
        scoring=lambda peer, states, labels: -np.sum((peer.predict(states) - labels) ** 2),
        cv=PredefinedSplit(inner_folds),
    ).fit(states[:60], labels[:60])
    assert result.penalty[0] == pytest.approx(search.best_params_["ridge__alpha"])
    assert_allclose(result.predictions[60:, 0], search.predict(states[60:]), atol=1e-5)
    assert np.isnan(result.predictions[:60]).all()


@pytest.mark.parametrize("method", ["ridge", "logistic", "mass-mean"])
def test_a_score_depends_on_no_label_or_other_row_of_its_own_fold(method):
    states, labels = simulated_layer()
    before = lc.probe(states, labels, method=method, folds=ROWS % 3, permutations=0).predictions[0]
    # Row 0 is in the fold of every third row. Spoil that fold's other states and all its labels.
    states[3::3] *= 9
    labels[::3] = 1 - labels[::3]
    after = lc.probe(states, labels, method=method, folds=ROWS % 3, permutations=0).predictions[0]
    assert_allclose(after, before, atol=1e-4)


@pytest.mark.parametrize("method", ["ridge", "logistic"])
def test_each_shuffle_is_a_whole_new_fit(method):
    states, labels = simulated_layer(signal=0.2)
    result = lc.probe(states, labels, method=method, permutations=4)
    order = np.argsort(result.design.order)
    labellings = result.design.labellings.get(range(1, 5))[order].T  # Labelling 0 is the true one.
    for shuffle, shuffled_labels in enumerate(labellings):
        refit = lc.probe(states, shuffled_labels, method=method, folds=result.folds, permutations=0)
        assert result.shuffled("auc")[0, shuffle] == pytest.approx(refit.auc[0].value, abs=1e-3)
    shuffles_as_good = np.sum(result.shuffled("auc") >= result.auc[0].value)
    assert result.auc[0].pvalue == (1 + shuffles_as_good) / 5


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.booleans())
def test_shuffles_move_whole_groups_labels_within_their_fold(seed, is_uniform):
    units = np.repeat(np.arange(12), [1, 2, 2, 2, 3, 3] * 2)
    labels = units % 2 if is_uniform else np.arange(26)
    folds = units // 6
    order = splitting.LabelShuffles(labels, units, folds, seed)(1)
    # Each of the 12 groups takes its labels from one group, and no two take them from the same.
    assert len(set(zip(units, units[order], strict=True))) == 12
    assert len(set(units[order])) == 12
    assert list(folds[order]) == list(folds)
    assert is_uniform or sorted(order) == list(range(26))


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        (ours.Auc(np.array([1])), metrics.roc_auc_score),
        (
            ours.F1(np.array([1])),
            lambda labels, scores, **weights: metrics.f1_score(labels, scores > 0, **weights),
        ),
        (
            ours.R2(np.array([0, 1])),
            lambda labels, scores, **weights: metrics.r2_score(labels, scores + 0.5, **weights),
        ),
    ],
)
def test_a_rows_influence_is_the_derivative_in_its_weight(metric, peer):
    labels = (ROWS % 3 == 0) * 1
    scores = (labels / 2 + np.random.default_rng(0).random(90) - 0.7).round(1)
    step = 1e-6
    nudged = [peer(labels, scores, sample_weight=1 + step * (row == ROWS)) for row in range(6)]
    derivatives = (np.array(nudged) - peer(labels, scores)) / step
    influence = metric.spread(scores[:, None], labels, 0 * ROWS).influence
    assert_allclose(influence[:6], derivatives, atol=1e-6)


def test_fitting_in_small_float32_blocks_gives_the_same_predictions_and_null(monkeypatch):
    states, labels = simulated_layer(classes=3)
    expected = lc.probe(states, labels, permutations=9)
    monkeypatch.setattr(features, "_HELD", 0)
    monkeypatch.setattr(features, "BLOCK", 7)
    monkeypatch.setattr("layerclaims.methods.probing.fitting._MAX_GRAM_NUMBERS", 80)
    monkeypatch.setattr("layerclaims.methods.probing.labellings._MAX_NUMBERS_PER_BATCH", 600)
    in_blocks = lc.probe(states, labels, permutations=9)
    assert_allclose(in_blocks.predictions, expected.predictions, atol=1e-5)
    assert_allclose(in_blocks.shuffled("accuracy"), expected.shuffled("accuracy"))


def test_memory_does_not_grow_with_the_permutations(monkeypatch):
    monkeypatch.setattr("layerclaims.methods.probing.labellings._MAX_NUMBERS_PER_BATCH", 50_000)
    monkeypatch.setattr("layerclaims.methods.probing.labellings._MAX_CACHED_BYTES", 50_000)
    states, labels = simulated_layer(rows=2000, width=2)
    lc.probe(states, labels, permutations=0)  # which imports what it needs
    tracemalloc.start()
    lc.probe(states, labels, penalty=1, folds=2, permutations=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 2000 * 2000  # a quarter of one array of all the labellings


# Awkward designs


def test_labels_that_alternate_down_the_ids_get_folds_of_both_classes():
    states, labels = simulated_layer(rows=200, signal=0.4)
    alternating = np.argsort(labels).reshape(2, -1).T.ravel()
    states = states[alternating]
    labels = labels[alternating]
    result = lc.probe(states, labels, group=np.arange(200), folds=4)
    assert pd.crosstab(result.folds, labels).to_numpy().tolist() == [[25, 25]] * 4
    assert 0.5 < result.auc[0].low < result.auc[0].value < result.auc[0].high


@pytest.mark.parametrize("design", ["pairs", "topics"])
def test_noise_is_scattered_about_chance(design):
    rng = np.random.default_rng(0)
    rows = np.arange(400)
    if design == "pairs":
        labels = rows % 2
        options = {"group": rows // 2, "folds": 10}
    else:  # Each topic is a fold, and has a different share of positive labels.
        topic = rows // 100
        labels = rng.random(400) < 0.2 + 0.2 * topic
        options = {"folds": topic}
    noise = rng.standard_normal((400, 13, 60))
    auc = lc.probe(noise, labels, penalty=1e4, permutations=19, **options).auc
    assert stats.ttest_1samp(auc.value, 0.5).pvalue > 0.001
    assert np.sum((auc.low < 0.5) & (auc.high > 0.5)) >= 12  # of the 13 layers' intervals


def test_a_constant_layer_gives_chance_though_the_folds_are_unbalanced():
    states = (3 + 1e-7 * np.random.default_rng(1).standard_normal((90, 4))).astype(np.float32)
    for method in ("ridge", "logistic", "mass-mean"):
        auc = lc.probe(states, ROWS % 7 < 3, method=method, permutations=19).auc[0]
        assert auc.value == 0.5
        assert auc.pvalue == 1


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
    labels = group % 2
    states = labels[:, None] + np.random.default_rng(0).standard_normal((len(labels), 3)) / 3
    auc = lc.probe(states, labels, group=group, permutations=199).auc[0]
    assert auc.pvalue == 0.005  # 1 / (199 + 1)

    # Once a group has both labels, only groups of equal size may swap, and all sizes differ.
    labels[-1] = 0
    auc = lc.probe(states, labels, group=group, permutations=199).auc[0]
    assert np.isnan(auc.pvalue) or auc.pvalue == 0.005
    assert judge(Criterion(p_below=0.05), auc).verdict != "not supported"


def test_a_held_out_accuracy_has_about_the_bootstraps_interval():
    states, labels = simulated_layer(rows=1000, signal=0.85)
    group = np.arange(1000) // 9
    held_out = np.arange(1000) >= 648
    result = lc.probe(states, labels, group=group, split=held_out)
    is_right = pd.Series(result.predicted[held_out, 0] == labels[held_out])
    by_group = is_right.groupby(group[held_out])
    expected = stats.bootstrap(
        (by_group.sum(), by_group.size()),
        lambda right, sizes: right.sum() / sizes.sum(),
        paired=True,
        rng=0,
    ).confidence_interval
    assert_allclose([result.accuracy[0].low, result.accuracy[0].high], expected, atol=0.015)


def test_two_perfect_probes_are_not_known_to_be_equal():
    states = ROWS[:, None, None] % 2 + np.random.default_rng(0).uniform(-0.1, 0.1, (90, 2, 3))
    accuracy = lc.probe(states, ROWS % 2, split=ROWS >= 42).accuracy
    exact_low = stats.binomtest(48, 48).proportion_ci().low  # All 48 held-out rows are right.
    assert_allclose(accuracy.value, [1, 1])
    assert_allclose(accuracy.low, [exact_low, exact_low])
    difference = accuracy[1] - accuracy[0]
    assert difference.low <= exact_low - 1 < 1 - exact_low <= difference.high


# Transfer


def test_transfer_is_the_probe_of_all_the_rows_and_an_unseen_class_is_an_error():
    states, labels = simulated_layer(classes=3, signal=4)
    new_states = states + np.random.default_rng(1).standard_normal(states.shape) / 10
    new_labels = labels.copy()
    new_labels[:2] = 7  # a class that training lacks, so these two rows must be wrong
    result = lc.probe(states, labels, method="logistic", penalty=5)
    transfer = result.transfer(new_states, new_labels)
    expected = logistic().fit(states, labels).predict_proba(new_states)
    assert_allclose(transfer.predictions[:, 0], expected, atol=1e-4)
    assert transfer.accuracy[0].value == 88 / 90
    assert "2 rows are of a class that training lacks" in transfer.accuracy.note


def test_transfer_of_bare_arrays_leaves_out_the_training_rows():
    states, labels = simulated_layer(100, signal=0)
    unseen_states = simulated_layer(100, seed=1)[0][40:]
    result = lc.probe(states, labels, penalty=5)
    auc = result.transfer(np.vstack([states[:40], unseen_states]), labels).auc[0]
    scores = ridge().fit(states, labels).predict(unseen_states)
    assert auc.value == pytest.approx(metrics.roc_auc_score(labels[40:], scores))
    assert auc.note.startswith("40 of the 90 held-out rows share")
    assert np.isnan(result.transfer(states, labels).auc.value).all()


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
    states, labels = simulated_layer()
    states[17, 2] = np.inf
    with pytest.raises(LayerclaimsError, match="row 17 are not finite"):
        lc.probe(states, labels)


def test_a_result_shows_itself_as_a_table_and_a_curve_and_its_text_stays_text():
    states, labels = simulated_layer()
    two_layers = np.stack([states, states**2], axis=1)
    result = lc.probe(two_layers, pd.Series(labels, name="<b>$x$</b>"), permutations=9)
    page = result._repr_html_()
    for fragment in ("<svg", "<table", "&lt;b&gt;", result.auc[1].brief):
        assert fragment in page
    assert "<b>" not in page
    assert result.auc[1].brief in repr(result)
    line = result.plot("f1").axes[0].lines[0]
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
