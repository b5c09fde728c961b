import functools
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

transformers = pytest.importorskip("transformers")

import tiny_models  # noqa: E402
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers  # noqa: E402
from transformers.convert_slow_tokenizer import bytes_to_unicode  # noqa: E402

from layerclaims import LayerclaimsError  # noqa: E402
from layerclaims.datasets.states import Stimulus  # noqa: E402
from layerclaims.models import targets  # noqa: E402
from layerclaims.models.tokens import Tokens  # noqa: E402

SCRIPTS = {
    "Latin": ["the", "café", "naïve", "1999", "5%", "Straße"],
    "Cyrillic": ["пять", "дней", "ёлка", "мой"],
    "Arabic": ["خمسة", "أيام", "كِتَابٌ", "٣٤"],
    "Indic": ["पाँच", "दिन", "नमस्ते", "ஐந்து"],
    "Thai": ["สี่", "ห้า", "วัน", "น้ำ"],
    "CJK": ["七", "三十", "日間", "ひと", "다섯"],
    "emoji": ["🙂", "👍🏽", "👩‍🔬", "🇳🇴"],
}
WORDS = [word for words in SCRIPTS.values() for word in words]
KINDS = ("byte-level BPE", "WordPiece", "Unigram", "SentencePiece BPE")
BYTES = {character: bytes([byte]) for byte, character in bytes_to_unicode().items()}


@functools.cache
def trained(kind):
    """A small tokenizer whose tokens cut across the words, and for two kinds across characters."""
    texts = [gap.join(words) for words in itertools.permutations(WORDS, 2) for gap in ("", " ")]
    options = {"special_tokens": ["<s>", "<unk>"], "show_progress": False}
    if kind == "byte-level BPE":
        made, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
        made.pre_tokenizer, made.decoder = (
            pre_tokenizers.ByteLevel(False, use_regex=False),
            decoders.ByteLevel(),
        )
        made.train_from_iterator(
            texts, trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, **options)
        )
    elif kind == "WordPiece":
        made = Tokenizer(models.WordPiece(unk_token="<unk>"))
        made.pre_tokenizer, made.decoder = pre_tokenizers.WhitespaceSplit(), decoders.WordPiece()
        made.train_from_iterator(texts, trainers.WordPieceTrainer(vocab_size=330, **options))
    elif kind == "Unigram":
        made = Tokenizer(models.Unigram())
        made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        made.train_from_iterator(
            texts, trainers.UnigramTrainer(vocab_size=200, unk_token="<unk>", **options)
        )
    else:  # it knows two scripts, and spells the rest in bytes
        made = Tokenizer(models.BPE(byte_fallback=True))
        made.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        known = [text for text in texts if max(text) < "\u0500"]
        options["special_tokens"] += [f"<0x{byte:02X}>" for byte in range(256)]
        made.train_from_iterator(known, trainers.BpeTrainer(vocab_size=350, **options))
        saved = json.loads(made.to_str())
        made = Tokenizer.from_str(json.dumps(saved | {"added_tokens": saved["added_tokens"][:2]}))
        made.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, bos_token="<s>", unk_token="<unk>"
    )


def bytes_of(kind, token):
    """From the vocabulary alone, with no offsets and no decoder."""
    if kind == "byte-level BPE":
        return b"".join(BYTES[each] for each in token).replace(b" ", b"")
    if token.startswith("<0x"):
        return bytes.fromhex(token[3:5])
    return token.removeprefix("##").replace("▁", "").encode()


def target(tokenizer, before, value, after="", config=None):
    stimulus = Stimulus(before + value + after, (len(before), len(before + value)), "study.toml")
    return Tokens(tokenizer, config, 200).with_target(stimulus)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=5), st.sampled_from(["", " "]), st.data()
)
def test_the_targets_tokens_against_a_count_of_bytes(kind, words, gap, data):
    place = data.draw(st.integers(0, len(words) - 1))
    before, after = (
        "".join(w + gap for w in words[:place]),
        "".join(gap + w for w in words[place + 1 :]),
    )
    found = target(trained(kind), before, words[place], after)
    pieces = [bytes_of(kind, each) for each in trained(kind).convert_ids_to_tokens(found.ids[1:])]
    assert b"".join(pieces) == "".join(words).encode()
    start, end = (len("".join(words[:count]).encode()) for count in (place, place + 1))
    ends = list(itertools.accumulate(map(len, pieces)))
    first, last = (
        next(i for i, reached in enumerate(ends) if reached >= byte) for byte in (start + 1, end)
    )
    assert (found.pools[0][-1], found.counts.tokens) == (1 + last, last - first + 1)
    assert found.counts.spills == (ends[last] > end)


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("opening", ["", "<s>"])
def test_one_bos_comes_first_and_the_target_is_found_by_its_place(special, opening):
    tokenizer = tiny_models.tokenizer(special=special)
    found = target(tokenizer, opening + "10 or ", "10", " or 10")
    assert (found.ids[0], found.ids.count(0)) == (0, 1)
    assert (found.pools[0][-1], found.counts.tokens) == (8, 2)
    pooled = Tokens(tokenizer, None, 9).pooled(Stimulus("ab", None, "", "<s>"))
    assert (pooled.ids.count(0), pooled.pools[0]) == (1, [1, 2])


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "before", "value", "last"),
    [
        ("openai-community/gpt2", "The count reached ", "1000", "Ġ1000"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "The count reached ", "150", "0"),
        ("openai-community/gpt2", "Es dauert ", "fünf Tage", "age"),
        ("openai-community/gpt2", "มี", "สี่", "Ī"),  # the last byte of the tone mark
        ("sentence-transformers/all-MiniLM-L6-v2", "Il est ", "Trés", "tres"),
        ("sentence-transformers/all-MiniLM-L6-v2", "🙂 we saw ", "seven", "seven"),
        ("google-t5/t5-small", "🙂 we saw ", "seven", "▁seven"),
    ],
)
def test_real_tokenizers(name, before, value, last):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    found = target(tokenizer, before, value, ".", transformers.AutoConfig.from_pretrained(name))
    assert tokenizer.convert_ids_to_tokens(found.prefix[-1]) == last
    if "t5" in name:
        assert list(found.ids) == tokenizer.encode(f"{before}{value}.")
    else:
        assert found.ids[0] in (tokenizer.bos_token_id, tokenizer.cls_token_id)


def test_a_tokenizer_without_offsets():
    found = target(transformers.ByT5Tokenizer(), "มี ", "สี่", " วัน")
    assert (found.pools[0][-1], found.counts.tokens) == (len("มี สี่".encode()) - 1, 9)


def test_broken_offsets_give_way_to_decoding_and_plausible_ones_that_disagree_are_refused():
    tokenizer, stimulus = tiny_models.tokenizer(), Stimulus("a bc d", (2, 4), "row 3")
    ids = tokenizer.encode(stimulus.text)
    assert targets.find(tokenizer, stimulus, ids, [(i, i) for i in range(6)])[:2] == (2, 3)
    with pytest.raises(LayerclaimsError, match=r"row 3: .*'b' by the tokenizer's offsets.*'c'"):
        targets.find(tokenizer, stimulus, ids, [(i + 1, i + 2) for i in range(6)])


def test_a_target_that_the_tokenizer_cannot_spell_is_refused():
    with pytest.raises(LayerclaimsError, match=r"study.toml: .*lacks the target"):
        target(tiny_models.tokenizer(), "we saw ", "七", " here")


def test_a_text_with_no_token_names_its_row():
    with pytest.raises(LayerclaimsError, match="row 7 has a text with no token to pool"):
        Tokens(tiny_models.tokenizer(special=True), None, 9).pooled(
            Stimulus("", None, "row 7", "query ")
        )


@pytest.mark.parametrize(("text", "truncated"), [("abc", False), ("abcd", True)])
def test_truncation_keeps_the_special_tokens(text, truncated):
    found = Tokens(tiny_models.tokenizer(special=True), None, 6).pooled(
        Stimulus(text, None, "", "q")
    )
    assert (len(found.ids), found.ids[-1], found.counts.truncated) == (6, 2, truncated)
