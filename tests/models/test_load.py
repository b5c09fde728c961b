"""`load` gives a model that is loaded once, and whose name stands only while it is unchanged."""

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.models.loading import Checkpoint  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

TABLE = pd.DataFrame({"text": [f"a {n} cat" for n in range(8)], "answer": " x", "foil": " y"})
ANSWERS = {"answer": "answer", "foil": "foil"}


@pytest.fixture
def folder(tmp_path):
    tiny_models.with_head("llama").save_pretrained(tmp_path / "model")
    tiny_models.tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_every_function_uses_the_one_copy_and_shares_the_cache(folder, monkeypatch, capsys):
    model = lc.load(folder)
    assert (model.blocks, model.width, model.dtype, model.device) == (3, 32, "float32", "cpu")
    monkeypatch.delattr(Checkpoint, "pretrained")  # so that nothing can be loaded again
    states = lc.read(model, TABLE)
    ablated = lc.ablate(model, TABLE, site="heads", **ANSWERS)
    attention = lc.attention(model, TABLE, to="first")
    capsys.readouterr()

    np.testing.assert_array_equal(lc.read(folder, TABLE), states)
    np.testing.assert_array_equal(
        lc.ablate(folder, TABLE, site="heads", **ANSWERS).by_row, ablated.by_row
    )
    np.testing.assert_array_equal(lc.attention(folder, TABLE, to="first").by_row, attention.by_row)
    assert "ran on" not in capsys.readouterr().err


def test_looking_at_the_model_does_not_cost_it_its_name(folder):
    model = lc.load(folder)
    model.model(torch.tensor([model.tokenizer.encode("a cat")]), output_hidden_states=True)
    lc.attention(model, TABLE, to="first")
    study = lc.register(lc.score(model, TABLE, **ANSWERS), "it", above=0, root=folder.parent)
    assert study.registration.model("model").revision == model.revision


def zero_one_weight(model):
    model.model.model.layers[2].mlp.down_proj.weight.data[3, 5] = 0


def add_a_hook(model):
    model.model.model.layers[1].mlp.register_forward_hook(lambda _, __, output: output * 2)


@pytest.mark.parametrize("change", [zero_one_weight, add_a_hook])
def test_a_changed_model_is_neither_cached_nor_registered(folder, change):
    model = lc.load(folder)
    before = lc.score(model, TABLE, **ANSWERS).by_row
    change(model)
    result = lc.score(model, TABLE, **ANSWERS)
    expected = lc.score((model.model, model.tokenizer), TABLE, **ANSWERS).by_row
    np.testing.assert_array_equal(result.by_row, expected)
    assert not np.array_equal(expected, before)
    np.testing.assert_array_equal(lc.score(folder, TABLE, **ANSWERS).by_row, before)
    with pytest.raises(lc.LayerclaimsError, match="loaded or changed yourself"):
        lc.register(result, "it", above=0, root=folder.parent)


def test_a_half_precision_model_is_registered_in_its_own_precision(folder):
    result = lc.score(lc.load(folder, dtype=torch.bfloat16), TABLE, **ANSWERS)
    study = lc.register(result, "it", above=0, root=folder.parent)
    assert study.registration.extraction.dtype == "bfloat16"
    in_study = lc.texts.experiment(study.model("model"), "it")
    assert in_study.precision_error == result.precision_error


def test_a_checkpoint_with_no_head_can_be_read_and_not_scored(tmp_path):
    model = lc.load(tiny_models.save(tmp_path, "llama"))
    assert lc.read(model, TABLE).shape == (8, 4, 32)
    with pytest.raises(lc.LayerclaimsError, match=r"lacks 1 weights, such as lm_head"):
        lc.score(model, TABLE, **ANSWERS)


def test_bad_arguments_are_named(folder):
    with pytest.raises(lc.LayerclaimsError, match="unknown dtype 'half'"):
        lc.load(folder, dtype="half")
    with pytest.raises(lc.LayerclaimsError, match="is a folder, so it has no revisions"):
        lc.load(folder, revision="main")
    with pytest.raises(lc.LayerclaimsError, match='device="cpu"'):
        lc.load(folder, device="cuda:99")
    with pytest.raises(lc.LayerclaimsError, match="give them to `load`"):
        lc.read(lc.load(folder), TABLE, dtype="float16")
