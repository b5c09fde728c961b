"""`HiddenStates` around an array that another tool made."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import layerclaims as lc

ROWS = 60
STATES = np.random.default_rng(0).standard_normal((ROWS, 2, 4))
LABELS = np.arange(ROWS) % 2
NAMES = np.array([f"item {row}" for row in range(ROWS)])


def probe_auc(order, as_index):
    states = lc.HiddenStates.of(STATES[order], as_index(NAMES[order]))
    return lc.probe(states, LABELS[order], permutations=0).auc.value


@pytest.mark.parametrize("as_index", [list, np.array, pd.Index, pd.Series])
def test_with_any_kind_of_index_a_probe_does_not_depend_on_the_order_of_the_rows(as_index):
    shuffled = np.random.default_rng(1).permutation(ROWS)
    assert_allclose(probe_auc(shuffled, as_index), probe_auc(np.arange(ROWS), as_index))


@pytest.mark.parametrize("index", [NAMES[1:], [NAMES[1], *NAMES[1:]]])
def test_an_index_that_cannot_name_every_row_is_refused(index):
    with pytest.raises(lc.LayerclaimsError, match=r"60 rows, but `index` has .* 59 are distinct"):
        lc.HiddenStates.of(STATES, index)


def test_labels_whose_pandas_index_has_repeats_are_known_by_position():
    labels = pd.Series(LABELS, index=LABELS)
    by_position = lc.probe(STATES, LABELS, permutations=0)
    assert_allclose(lc.probe(STATES, labels, permutations=0).auc.value, by_position.auc.value)


def test_an_empty_list_selects_no_rows():
    assert lc.HiddenStates.of(STATES)[[]].shape == (0, 2, 4)
