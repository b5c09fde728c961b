import pytest

transformers = pytest.importorskip("transformers")

import tiny_models  # noqa: E402

from layerclaims import LayerclaimsError  # noqa: E402
from layerclaims.evidence.states import Stimulus  # noqa: E402
from layerclaims.extraction import tokens  # noqa: E402


def target(tokenizer, before, value, after):
    stimulus = Stimulus(before + value + after, (len(before), len(before + value)), "study.toml")
    return tokens.with_target(tokenizer, None, stimulus, 100)


@pytest.mark.parametrize("special", [False, True])
def test_one_bos_comes_first_and_the_target_is_found_by_its_place(special):
    found = target(tiny_models.tokenizer(special=special), "10 or ", "10", " or 10")
    assert (found.ids[0], found.ids.count(0)) == (0, 1)
    assert (found.pools, found.tokens) == (((8,),), 2)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "value", "last", "count"),
    [
        ("openai-community/gpt2", "1000", " 1000", 1),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "150", "0", 3),
        ("openai-community/gpt2", "fünf Tage", "age", 6),
        ("sentence-transformers/all-MiniLM-L6-v2", "Trés", "tres", 1),
    ],
)
def test_real_tokenizers(name, value, last, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    found = target(tokenizer, "The count reached ", value, ".")
    assert (tokenizer.decode(found.prefix[-1:]), found.tokens) == (last, count)
    assert found.ids[0] in (tokenizer.bos_token_id, tokenizer.cls_token_id)


def test_a_target_that_the_tokenizer_cannot_spell_is_refused():
    with pytest.raises(LayerclaimsError, match=r"study.toml: .*lacks the target"):
        target(tiny_models.tokenizer(), "we saw ", "七", " here")


def test_a_text_with_no_token_names_its_row():
    with pytest.raises(LayerclaimsError, match="row 7 has a text with no token to pool"):
        tokens.pooled(tiny_models.tokenizer(special=True), Stimulus("", None, "row 7"), "query ", 9)


@pytest.mark.parametrize(("text", "truncated"), [("abc", False), ("abcd", True)])
def test_truncation_keeps_the_special_tokens(text, truncated):
    found = tokens.pooled(tiny_models.tokenizer(special=True), Stimulus(text, None, ""), "q", 6)
    assert (len(found.ids), found.ids[-1], found.truncated) == (6, 2, truncated)
