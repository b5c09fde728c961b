"""A target's tokens are located in any script and with any kind of tokenizer."""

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
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        backend.train_from_iterator(
            texts, trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, **options)
        )
    elif kind == "WordPiece":
        backend = Tokenizer(models.WordPiece(unk_token="<unk>"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        backend.decoder = decoders.WordPiece()
        backend.train_from_iterator(texts, trainers.WordPieceTrainer(vocab_size=330, **options))
    elif kind == "Unigram":
        backend = Tokenizer(models.Unigram())
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        backend.decoder = decoders.Metaspace()
        backend.train_from_iterator(
            texts, trainers.UnigramTrainer(vocab_size=200, unk_token="<unk>", **options)
        )
    else:  # it knows two scripts, and spells the rest in bytes
        backend = Tokenizer(models.BPE(byte_fallback=True))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        known = [text for text in texts if max(text) < "\u0500"]
        options["special_tokens"] += [f"<0x{byte:02X}>" for byte in range(256)]
        backend.train_from_iterator(known, trainers.BpeTrainer(vocab_size=350, **options))
        saved = json.loads(backend.to_str())
        backend = Tokenizer.from_str(
            json.dumps(saved | {"added_tokens": saved["added_tokens"][:2]})
        )
        backend.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", unk_token="<unk>"
    )


def bytes_of(kind, token):
    """Return a token's bytes without spaces, using neither the offsets nor the decoder."""
    if kind == "byte-level BPE":
        return b"".join(BYTES[character] for character in token).replace(b" ", b"")
    if token.startswith("<0x"):
        return bytes.fromhex(token[3:5])
    return token.removeprefix("##").replace("▁", "").encode()


def target(tokenizer, before, value, after="", config=None):
    """Encode the text `before + value + after`, with `value` as its target."""
    stimulus = Stimulus(before + value + after, (len(before), len(before + value)), "study.toml")
    return Tokens(tokenizer, config, 200).with_target(stimulus)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=5), st.sampled_from(["", " "]), st.data()
)
def test_the_targets_tokens_are_those_that_hold_its_bytes(kind, words, gap, data):
    place = data.draw(st.integers(0, len(words) - 1))
    before = "".join(word + gap for word in words[:place])
    after = "".join(gap + word for word in words[place + 1 :])
    encoded = target(trained(kind), before, words[place], after)

    tokens = trained(kind).convert_ids_to_tokens(encoded.ids[1:])  # without the start token
    pieces = [bytes_of(kind, token) for token in tokens]
    assert b"".join(pieces) == "".join(words).encode()

    target_start = len("".join(words[:place]).encode())
    target_end = len("".join(words[: place + 1]).encode())
    token_ends = list(itertools.accumulate(map(len, pieces)))
    first = next(index for index, end in enumerate(token_ends) if end > target_start)
    last = next(index for index, end in enumerate(token_ends) if end >= target_end)
    assert encoded.pools[0][-1] == 1 + last
    assert encoded.counts.tokens == last - first + 1
    assert encoded.counts.spills == (token_ends[last] > target_end)


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("opening", ["", "<s>"])
def test_one_bos_comes_first_and_the_target_is_found_by_its_place(special, opening):
    tokenizer = tiny_models.tokenizer(special=special)
    encoded = target(tokenizer, opening + "10 or ", "10", " or 10")
    assert encoded.ids[0] == 0  # the id of <s>
    assert encoded.ids.count(0) == 1
    # Each character is a token, so the second "10" is at positions 7 and 8.
    assert encoded.pools[0][-1] == 8
    assert encoded.counts.tokens == 2
    pooled = Tokens(tokenizer, None, 9).pooled(Stimulus("ab", None, "", "<s>"))
    assert pooled.ids.count(0) == 1
    assert pooled.pools[0] == [1, 2]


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
def test_with_a_real_tokenizer_the_prefix_ends_at_the_targets_last_token(name, before, value, last):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = target(tokenizer, before, value, ".", transformers.AutoConfig.from_pretrained(name))
    assert tokenizer.convert_ids_to_tokens(encoded.prefix[-1]) == last
    if "t5" in name:  # T5 has no start token.
        assert list(encoded.ids) == tokenizer.encode(f"{before}{value}.")
    else:
        assert encoded.ids[0] in (tokenizer.bos_token_id, tokenizer.cls_token_id)


def test_a_target_is_located_by_a_tokenizer_without_offsets():
    encoded = target(transformers.ByT5Tokenizer(), "มี ", "สี่", " วัน")
    assert encoded.pools[0][-1] == len("มี สี่".encode()) - 1
    assert encoded.counts.tokens == 9  # Each byte is a token, and a Thai character has three.


def test_broken_offsets_give_way_to_decoding_and_plausible_ones_that_disagree_are_refused():
    tokenizer = tiny_models.tokenizer()
    stimulus = Stimulus("a bc d", (2, 4), "row 3")
    ids = tokenizer.encode(stimulus.text)
    empty_offsets = [(i, i) for i in range(6)]
    assert targets.find(tokenizer, stimulus, ids, empty_offsets)[:2] == (2, 3)
    shifted_offsets = [(i + 1, i + 2) for i in range(6)]
    with pytest.raises(LayerclaimsError, match=r"row 3: .*'b' by the tokenizer's offsets.*'c'"):
        targets.find(tokenizer, stimulus, ids, shifted_offsets)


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
    # The limit of 6 has room for <s>, the prompt "q", three characters and </s>.
    tokens = Tokens(tiny_models.tokenizer(special=True), None, 6)
    encoded = tokens.pooled(Stimulus(text, None, "", "q"))
    assert len(encoded.ids) == 6
    assert encoded.ids[-1] == 2  # the id of </s>
    assert encoded.counts.truncated == truncated
