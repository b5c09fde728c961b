"""Probes against scikit-learn, and the rules that keep a test fold unseen."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from layerclaims.stats import probing

seeds, widths = st.integers(0, 10**6), st.sampled_from([3, 70])  # narrow, and wider than tall
ROWS = np.arange(60)


def problem(seed, width, columns=1):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((60, width)) * rng.uniform(0.1, 50, width) + 7
    return x, x[:, None, :1] / x[:, 0].std() + rng.standard_normal((60, 2, columns))


@settings(max_examples=15)
@given(seeds, widths, st.sampled_from([0.1, 1000]), st.sampled_from([3, 20]))
def test_out_of_fold_scores_are_scikit_learns(seed, width, penalty, columns):
    (x, y), peer = problem(seed, width, columns), make_pipeline(StandardScaler(), Ridge(penalty))
    expected = cross_val_predict(peer, x, y.reshape(60, -1), cv=PredefinedSplit(ROWS % 4))
    found = probing.out_of_fold(x, y, ROWS % 4, ROWS, penalty).scores
    np.testing.assert_allclose(found.reshape(60, -1), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("width", [3, 70])
def test_each_labelling_gets_the_penalty_of_a_grid_search_over_its_groups(width):
    (x, y), units = problem(1, width), ROWS // 2
    y[:, 1] = y[::-1, 1]
    chosen = probing.penalties(x, y, units, None)
    for labelling in range(2):
        search = GridSearchCV(
            make_pipeline(StandardScaler(), Ridge()),
            {"ridge__alpha": 60 * np.logspace(-4, 1, 11)},
            scoring="neg_mean_squared_error",
            cv=PredefinedSplit(units % 3),
        ).fit(x, y[:, labelling, 0])
        assert chosen[labelling] == pytest.approx(search.best_params_["ridge__alpha"])
        found = probing.Ridge(x).scores(y, chosen, x)[:, labelling, 0]
        np.testing.assert_allclose(found, search.predict(x), atol=1e-6)


@settings(max_examples=8)
@given(seeds, widths, st.sampled_from([None, 5.0]))
def test_a_score_depends_on_no_label_or_other_row_of_its_own_fold(seed, width, penalty):
    (x, y), folds = problem(seed, width), ROWS % 4
    before = probing.out_of_fold(x, y, folds, ROWS, penalty).scores[0]
    x[4::4] *= 9
    y[::4] = 50
    np.testing.assert_allclose(probing.out_of_fold(x, y, folds, ROWS, penalty).scores[0], before)


@pytest.mark.parametrize("width", [3, 70])
def test_leverage_is_how_far_a_label_moves_a_score(width):
    x, y = problem(0, width)
    before = probing.out_of_fold(x, y, ROWS % 4, ROWS, 5.0)
    y[7] += 1
    moved = probing.out_of_fold(x, y, ROWS % 4, ROWS, 5.0).scores - before.scores
    np.testing.assert_allclose(before.leverage[:, 7], moved[:, 0, 0], atol=1e-5)


def test_a_constant_layer_gives_chance_though_the_folds_are_unbalanced():
    y = (np.random.default_rng(0).random((60, 1, 1)) < 0.4).astype(float)
    x = 3 + 1e-7 * np.random.default_rng(1).standard_normal((60, 4))
    assert probing.measure("auc", probing.out_of_fold(x, y, ROWS % 5, ROWS, 1).scores, y) == 0.5


@given(seeds)
def test_the_metrics_are_scikit_learns_with_ties(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.permutation(ROWS % 3), rng.uniform(-1, 1, (60, 3)).round(1)
    many, two = np.eye(3)[labels], (labels == 0)[:, None] * 1.0
    for metric, own, targets, expected in [
        ("auc", scores, many, metrics.roc_auc_score(many, scores)),
        ("auc", scores[:, :1], two, metrics.roc_auc_score(two, scores[:, 0])),
        ("accuracy", scores, many, metrics.accuracy_score(labels, scores.argmax(1))),
        ("accuracy", scores[:, :1], two, metrics.accuracy_score(two, scores[:, 0] > 0.5)),
        ("r2", scores[:, :1], scores[:, 1:2], metrics.r2_score(scores[:, 1], scores[:, 0])),
    ]:
        assert probing.measure(metric, own[:, None], targets[:, None]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "peer"), [("auc", metrics.roc_auc_score), ("r2", metrics.r2_score)]
)
def test_a_rows_influence_is_the_derivative_in_its_weight(metric, peer):
    rng = np.random.default_rng(0)
    y = (ROWS % 3 == 0) * 1.0
    scores = (y / 2 + rng.random(60)).round(1)
    found = probing.influence(metric, scores[:, None], y[:, None])(scores[:, None], y[:, None])
    moved = [peer(y, scores, sample_weight=1 + 1e-6 * (row == ROWS)) for row in range(6)]
    np.testing.assert_allclose(found[:6], (np.array(moved) - peer(y, scores)) / 1e-6, atol=1e-6)


def test_shuffles_move_whole_groups_labels():
    units, rng = np.repeat(np.arange(6), [1, 2, 2, 2, 3, 3]), np.random.default_rng(0)
    for labels, is_uniform in ((units % 2, True), (np.arange(13), False)):
        orders = list(itertools.islice(probing.shuffles(labels, units, rng), 30))
        for order in orders:
            assert len(set(zip(units, units[order], strict=True))) == 6 == len(set(units[order]))
            assert is_uniform or sorted(order) == list(range(13))
        assert len({tuple(order) for order in orders}) > 20
