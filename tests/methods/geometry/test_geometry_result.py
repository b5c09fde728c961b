"""`layerclaims.geometry` on arrays. test_pairwise.py has each statistic's oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import spatial

import layerclaims as lc
from layerclaims.stats import pairwise

STATES = np.random.default_rng(0).standard_normal((60, 2, 5)) + np.array([3, 0, 1, 0, 0])


def test_each_dimensions_share_of_the_mean_cosine_is_a_loop_over_pairs():
    unit = STATES[:, 1] / np.linalg.norm(STATES[:, 1], axis=1, keepdims=True)
    terms = np.mean([a * b for i, a in enumerate(unit) for b in unit[:i]], axis=0)
    result = lc.geometry(STATES)
    assert_allclose(result.dimension_shares[1], terms / terms.sum(), atol=1e-6)
    expected = 1 - spatial.distance.pdist(STATES[:, 1], "cosine").mean()
    assert result.to_frame().anisotropy[1] == pytest.approx(expected)


def test_copies_of_a_row_in_its_group_add_no_certainty():
    once = lc.geometry(STATES).anisotropy
    copied = lc.geometry(np.repeat(STATES, 4, axis=0), group=np.arange(240) // 4).anisotropy
    assert_allclose(copied.se, once.se, rtol=0.01)


def test_computing_a_few_rows_at_a_time_gives_the_same_statistics(monkeypatch):
    expected = lc.geometry(STATES, group=np.arange(60) // 3)
    monkeypatch.setattr(pairwise, "BLOCK", 7)
    in_blocks = lc.geometry(STATES, group=np.arange(60) // 3)
    assert_allclose(in_blocks.to_frame(), expected.to_frame(), rtol=1e-6)
    assert_allclose(in_blocks.cka(0, 1).value, expected.cka_matrix()[0, 1], rtol=1e-4)


def test_a_constant_layer_has_no_dimension_and_says_so():
    result = lc.geometry(np.stack([np.ones((60, 5)), STATES[:, 0]], axis=1))
    assert list(np.isnan(result.participation_ratio.value)) == [True, False]
    assert "undefined" in repr(result)


def test_states_with_no_target_words_offer_no_self_similarity():
    result = lc.geometry(STATES)
    assert not {"self_similarity", "of_words"} & set(dir(result))
    assert not hasattr(result, "self_similarity")
    with pytest.raises(lc.MissingEvidence, match="Read a `target`"):
        result.self_similarity  # noqa: B018
    for name in dir(result):
        assert hasattr(result, name)
