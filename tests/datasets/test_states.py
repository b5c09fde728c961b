"""Files of hidden states that another tool saved."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from support import Project, planted

from layerclaims import LayerclaimsError
from layerclaims.datasets.embeddings import ImportedVectors
from layerclaims.datasets.states import load_states

STATES = np.arange(2 * 3 * 4 * 5, dtype=np.float32).reshape(2, 3, 4, 5)


def save_bfloat16(path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors.torch").save_file({"x": torch.tensor(STATES).bfloat16()}, path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", lambda path: np.save(path, STATES)),
        ("flat.npy", lambda path: np.save(path, STATES.reshape(6, 4, 5).astype(np.float16))),
        ("x.npz", lambda path: np.savez_compressed(path, STATES)),
        ("x.safetensors", lambda path: save_file({"x": STATES}, path)),
        ("X.SAFETENSORS", lambda path: save_file({"x": STATES}, path)),
        ("half.safetensors", save_bfloat16),
    ],
)
def test_each_format_gives_the_same_states(tmp_path, name, save):
    save(tmp_path / name)
    assert_array_equal(load_states(tmp_path / name, None, (2, 3)), STATES.reshape(6, 4, 5))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": STATES.swapaxes(0, 1)},
            r"has the shape \(3, 2, 4, 5\), but the study needs \(2, 3, layers, width\)",
        ),
        ({"x": np.ones(3)}, "has the shape"),
        ({"x": STATES, "y": STATES}, "holds x, y. Choose one with --array"),
        ({"x": STATES.astype(int)}, "holds int64"),
        ({"x": STATES.astype(object)}, "not a readable .* no pickled objects"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(LayerclaimsError, match=f"x.npz: {message}"):
        load_states(tmp_path / "x.npz", None, (2, 3))


def test_states_that_are_not_finite_name_their_text(tmp_path):
    states = planted(0)
    states[1, 1, 2, 0] = np.inf
    with pytest.raises(LayerclaimsError, match="'there are 2' are not finite"):
        Project(tmp_path).add("a", states)


def test_an_archive_keeps_its_keys_whatever_the_case_of_its_suffix(tmp_path):
    path = tmp_path / "X.NPZ"
    with path.open("wb") as file:
        np.savez(file, embeddings=np.eye(2), texts=["a cat", "a dog"])
    assert ImportedVectors.read(path, None, None, ids=False).keys.has_texts
