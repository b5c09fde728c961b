"""`pairs.table` has its rows in the same order as a model's vectors and cosines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import PAIRS, Project

from layerclaims import LayerclaimsError, pairs


@pytest.fixture
def model(tmp_path):
    """The first coordinate of both of a pair's vectors is its `size` in the file."""
    project = Project(tmp_path, PAIRS)
    sizes = np.arange(1, 31)
    pd.DataFrame(
        {
            "topic": ["NA", "b", "c"] * 10,
            "sentence1": [f"first {i:03}" for i in sizes],
            "sentence2": [f"second {i:03}" for i in sizes],
            "score": sizes % 6,
            "size": sizes,
            "row": -sizes,
        }
    ).to_csv(tmp_path / "pairs.csv", index=False)
    states = np.ones((2, 30, 2, 4))
    states[..., 0] = sizes[:, None]
    states[1, ..., 1] = -1
    return project.add("a", np.concatenate(states))


@pytest.mark.parametrize("order", ["hash", "file"])
def test_a_table_is_aligned_with_its_vectors_and_cosines(model, order):
    table = pairs.table(model.study, order=order)
    size = table["size"].to_numpy()
    assert_allclose(pairs.vectors(model, order=order)[:, 0, 0], size)
    assert_allclose(pairs.cosines(model, order=order)[-1], (size**2 + 1) / (size**2 + 3), 1e-6)
    assert_allclose(table["score"], size % 6 / 5)
    assert list(table.index) == list(size + 1)
    assert table.index.is_monotonic_increasing == (order == "file")


def test_the_default_orders_agree_and_the_other_columns_come_too(model):
    table = pairs.table(model.study)
    assert_allclose([pairs.vectors(model)[:, 1, 0], table["size"]], [np.arange(1, 31)] * 2)
    assert (np.diff(pairs.cosines(model)[-1]) > 0).all()
    assert list(table.columns) == ["first", "second", "score", "topic", "size", "row (column 6)"]
    assert set(table["topic"]) == {"NA", "b", "c"}
    with pytest.raises(LayerclaimsError, match="unknown order 'row'"):
        pairs.table(model.study, order="row")
