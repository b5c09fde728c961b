"""`layerclaims.read`, against plain transformers on one text at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import layerclaims as lc
from layerclaims import LayerclaimsError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.hub

GPT = "distilbert/distilgpt2"
TABLE = pd.DataFrame(
    {
        "said": ["The old cat sleeps.", "A cat", "The old dog barks at night."],
        "word": ["cat", "cat", "barks"],
    },
    index=[7, 3, 5],
)


@pytest.fixture(scope="module")
def loaded():
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT)
    return model, transformers.AutoTokenizer.from_pretrained(GPT)


@torch.no_grad()
def states_from_transformers(loaded, text):
    """Return a text's states of shape (tokens, layers, width), without its start token's."""
    model, tokenizer = loaded
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
    hidden_states = model.eval()(ids, output_hidden_states=True).hidden_states
    return torch.stack(hidden_states, dim=2)[0, 1:]


def assert_close(states, expected):
    assert_allclose(np.asarray(states), np.stack(expected), atol=2e-3, rtol=1e-4)


def test_a_hub_id_is_read_in_the_rows_order_and_then_from_the_cache(cache, loaded, capsys):
    for encoded in (3, 0):
        states = lc.read(GPT, TABLE, text="said", pooling="last")
        assert f"encoded {encoded} of 3 texts" in capsys.readouterr().err
        assert_close(states, [states_from_transformers(loaded, text)[-1] for text in TABLE.said])
    assert states.rows.equals(TABLE)
    with pytest.raises(LayerclaimsError, match="in another order"):
        lc.probe(states, TABLE.word.sort_index())


def test_a_loaded_model_is_read_as_it_is_and_left_as_it_was(cache, loaded, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    model = loaded[0].train()

    def shift(_, args):
        return args[0] + 1, *args[1:]

    before = lc.read(loaded, list(TABLE.said), layers=[2, -1])
    assert model.training
    with model.transformer.h[0].register_forward_pre_hook(shift):
        after = lc.read(loaded, TABLE.said, layers=[2, -1])
        expected = [states_from_transformers(loaded, text).mean(0)[[2, 6]] for text in TABLE.said]
        assert_close(after, expected)
    assert not np.allclose(before.layer(2), after.layer(2), atol=0.1)
    assert list(cache.rglob("*.npy")) == []


def test_a_target_is_read_in_each_of_two_columns_of_texts(loaded):
    pairs = TABLE.assign(other="So " + TABLE.word)
    states = lc.read(loaded, pairs, text=["said", "other"], target="word", pooling="last")
    expected = []
    for text, word in zip(states.rows.text, states.rows.word, strict=True):
        through_target = text[: text.index(word) + len(word)]
        expected.append(states_from_transformers(loaded, through_target)[-1])
    assert_close(states, expected)
    assert list(states.rows.label) == [1, 0] * 3


@pytest.mark.parametrize("orient", ["records", "list"])
def test_a_list_of_dicts_and_a_dict_of_lists_are_tables(loaded, orient):
    states = lc.read(loaded, TABLE.to_dict(orient), text="said", pooling="last")
    assert_close(states, [states_from_transformers(loaded, text)[-1] for text in TABLE.said])
    assert states.rows["word"].tolist() == ["cat", "cat", "barks"]


def test_every_token_has_a_row(loaded):
    states = lc.read(loaded, TABLE, text="said", every_token=True)
    expected = []
    for text in TABLE.said:
        expected.extend(states_from_transformers(loaded, text))
    assert_close(states, expected)
    assert list(states.rows.loc[3].token) == ["A", "Ġcat"]
    assert list(states.rows.loc[3].position) == [1, 2]


def test_a_treebanks_word_is_read_at_the_token_that_it_ends_in(loaded, tmp_path, capsys):
    words = [("1", "I"), ("2-3", "don't"), ("2", "do"), ("3", "n't"), ("4", "mind")]
    path = tmp_path / "a.conllu"
    path.write_text("".join(f"{number}\t{word}" + "\t_" * 8 + "\n" for number, word in words))
    states = lc.read(loaded, path, pooling="last")
    # The word "do" ends in the token " don", and "n't" in the token "'t".
    assert_close(states, list(states_from_transformers(loaded, "I don't mind")))
    assert "1 words are read at a token that they share" in capsys.readouterr().err


def test_a_files_mark_for_a_missing_label_is_no_class(loaded, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("text,label\nNA,1.5\nb,NA\nc,2\n")
    states = lc.read(loaded, path, layers=0)
    assert list(states.rows.text) == ["NA", "b", "c"]
    assert states.rows.label.sum() == 3.5
    with pytest.raises(LayerclaimsError, match="missing in 1 rows"):
        lc.probe(states, "label")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TABLE, {"text": "sayd"}, "did you mean 'said'"),
        (TABLE, {"text": TABLE.said}, "text: Name a column"),
        (TABLE.assign(said=["a", None, "c"]), {"text": "said"}, "row 3 has no text"),
        (TABLE.assign(word="dog"), {"text": "said", "target": "word"}, "row 7 lacks its target"),
        (TABLE.assign(a=0, b=2), {"text": "said", "span": ("a", "b")}, "span that cuts a word"),
        (["x ab"], {"spill": True}, "there is no target"),
        (["x ab"], {"every_token": True, "pooling": "last"}, "would be ignored"),
        (["a"], {"pooling": "max"}, "pooling: must be 'mean'"),
        (["a"], {"layers": [1, 9]}, "0 to 6. Leave out 9"),
        (["a " * 2000], {"pooling": "last"}, "its last token would not be read"),
        (["a"], {"dtype": "float16"}, "run where it is and as it is"),
        ([], {}, "is empty"),
        ("nowhere.csv", {}, "nowhere.csv: no such file"),
    ],
)
def test_bad_input_is_explained(loaded, rows, options, message):
    with pytest.raises(LayerclaimsError, match=message):
        lc.read(loaded, rows, **options)


def test_a_probe_takes_tensors_as_it_takes_arrays():
    states = torch.randn(40, 2, 4).bfloat16().requires_grad_()
    labels = torch.arange(40) % 2
    from_arrays = lc.probe(states.detach().float().numpy(), labels.numpy())
    assert lc.probe(states, labels).auc == from_arrays.auc
