"""A probe is never tested on a row whose answer it could have memorised.

The model has random weights, and its states show only which word or text was read. Labels are coin
flips, so any score above chance comes from a leak.
"""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run_module

import layerclaims as lc
from layerclaims import texts

pytest.importorskip("torch")
import tiny_models

FRAMES = ["we saw a {} there", "a {} came by", "so the {} left", "is that my {}"]
FAST = {"permutations": 0, "penalty": 1.0}


def random_words(count, seed=0):
    letters = np.random.default_rng(seed).choice(list("bcdfghjklmnpqrtvwxz"), (count, 6))
    return ["".join(word) for word in letters]


def coin_flips(count, seed=1):
    return np.random.default_rng(seed).permutation(count) % 2


def words_in_frames(count=30, frames=FRAMES):
    """Put each of `count` words, whose label is a coin flip, into every sentence frame."""
    rows = []
    for word, label in zip(random_words(count), coin_flips(count), strict=True):
        for frame_number, frame in enumerate(frames):
            row = {"text": frame.format(word), "word": word, "label": label, "frame": frame_number}
            rows.append(row | {"lemma": word})
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def read():
    model = tiny_models.model("llama"), tiny_models.tokenizer()

    def read_rows(rows, **options):
        return lc.read(model, rows, layers=[0], max_unknown=0.5, **options)

    return read_rows


def stay_together(result, keys):
    """Whether all the rows that share a key are in one of the result's folds."""
    folds_per_key = pd.Series(result.folds).groupby(np.asarray(keys)).nunique()
    return folds_per_key.max() == 1


def test_a_label_of_the_word_is_tested_on_new_words(read):
    table = words_in_frames()
    states = read(table, target="word")
    result = lc.probe(states, "label")
    assert stay_together(result, table.word)
    assert result.auc[0].low < 0.5
    assert "grouped by that word, into 30 groups" in result.auc.note
    assert float(result.auc[0]) == float(lc.probe(states, "label", group="word").auc[0])


def test_a_column_is_found_whatever_its_case(read):
    states = read(words_in_frames().rename(columns=str.upper), target="word")
    assert lc.probe(states, "label", group="lemma", **FAST).classes == (0, 1)


def test_the_same_words_can_be_asked_for(read):
    states = read(words_in_frames(), target="word")
    result = lc.probe(states, "label", same_words=True, **FAST)
    assert result.auc[0] > 0.8
    assert "may only be recalling" in result.auc.note


def with_some_labels_flipped(table):
    return table.assign(label=np.where(table.index % 11 == 0, 1 - table.label, table.label))


def with_a_quantity(table):
    return table.assign(label=np.repeat(np.random.default_rng(2).normal(size=30), len(FRAMES)))


def respelled(change):
    """Make a function that respells a table's words with `change`, from the third frame on."""

    def respell(table):
        words = table.word.where(table.frame < 2, table.word.map(change))
        sentences = [FRAMES[frame].format(w) for frame, w in zip(table.frame, words, strict=True)]
        return table.assign(word=words, text=sentences)

    return respell


@pytest.mark.parametrize(
    "change",
    [
        with_some_labels_flipped,
        with_a_quantity,
        respelled(str.capitalize),
        respelled(lambda word: f"{word}s"),
    ],
    ids=["nearly constant", "quantity", "capitals", "plurals"],
)
def test_other_labels_that_follow_the_word(read, change):
    table = change(words_in_frames())
    assert stay_together(lc.probe(read(table, target="word"), "label", **FAST), table.lemma)


def test_groups_that_divide_a_word_are_joined_unless_they_cut_across_all(read):
    table = words_in_frames().assign(item=range(120))
    states = read(table, target="word")
    assert stay_together(lc.probe(states, "label", group="item", **FAST), table.word)
    assert stay_together(lc.probe(states, "label", group="frame", folds=4, **FAST), table.frame)


def test_two_targets_in_each_text_do_not_chain_the_words_into_one_group(read):
    words, labels = random_words(30), coin_flips(30)
    rows = []
    for step in (1, 7):
        for first in range(30):
            second = (first + step) % 30
            text = f"we saw a {words[first]} by the {words[second]} there"
            rows += [{"text": text, "word": words[n], "label": labels[n]} for n in (first, second)]
    table = pd.DataFrame(rows)
    result = lc.probe(read(table, target="word"), "label", **FAST)
    assert stay_together(result, table.word)
    assert result.auc[0].low < 0.5


def test_minimal_pairs_of_the_same_two_words_stay_together(read):
    good, bad = random_words(15), random_words(15, seed=5)
    rows = []
    for pair in zip(good, bad, strict=True):
        rows += [[frame.format(pair[0]), frame.format(pair[1]), *pair] for frame in FRAMES]
    table = pd.DataFrame(rows, columns=["good", "bad", "good_word", "bad_word"])
    states = read(table, text=["good", "bad"], target=["good_word", "bad_word"])
    assert stay_together(lc.probe(states, "label", **FAST), np.repeat(table.good_word, 2))


def test_a_label_of_the_context_keeps_its_verdict_with_few_words(read):
    rows = []
    for number, filler in enumerate(random_words(60)):
        word = ["bank", "bat", "seal"][number % 3]
        rows.append({"text": f"{filler} {word}", "word": word, "label": number % 2})
    result = lc.probe(read(pd.DataFrame(rows), target="word"), "label", **FAST)
    assert np.isfinite(result.auc[0].low)
    assert not result.auc.note


def test_parts_of_speech_are_scored_by_sentence(read, tmp_path):
    rng = np.random.default_rng(0)
    lexicon = {"DET": ["the", "a"], "NOUN": random_words(10), "VERB": random_words(10, seed=3)}
    lines = []
    for _ in range(60):
        for number, tag in enumerate(["DET", "NOUN", "VERB", "DET", "NOUN"], 1):
            lines.append(f"{number}\t{rng.choice(lexicon[tag])}\t_\t{tag}\t_\t_\t0\tdep\t_\t_")
        lines.append("")
    (tmp_path / "tags.conllu").write_text("\n".join(lines))
    states = read(tmp_path / "tags.conllu")
    result = lc.probe(states, "upos", **FAST)
    assert stay_together(result, states.rows.sent_id)
    assert result.accuracy[0].low > 0.7


def test_a_given_division_cannot_put_a_word_on_both_sides(read):
    table = words_in_frames()
    states = read(table, target="word")
    with pytest.raises(lc.LayerclaimsError, match=r"target word.*same_words"):
        lc.probe(states, "label", folds="frame", **FAST)
    by_frame = lc.probe(states, "label", split=table.frame == 3, **FAST)
    assert "same_words" in str(by_frame.auc.defect)
    is_new_word = table.index >= 72
    partly = lc.probe(states, "label", split=is_new_word | (table.frame == 3), **FAST)
    assert partly.held_out.tolist() == is_new_word.tolist()


@pytest.mark.parametrize("training_frames", [FRAMES, FRAMES[:1]], ids=["repeated", "once each"])
@pytest.mark.parametrize("group", [None, "word"])
def test_a_transfer_leaves_out_the_training_words(read, training_frames, group):
    other = words_in_frames(50, ["look at this {} now"])
    training = words_in_frames(50, training_frames)
    training = training[training.word.isin(other.word[:30])]
    result = lc.probe(read(training, target="word"), "label", group=group, **FAST)
    other_states = read(other, target="word")
    assert result.transfer(other_states, "label").held_out.tolist() == [False] * 30 + [True] * 20
    assert result.transfer(other_states, "label", same_groups=True).held_out.all()


def repeated_texts(forms):
    """Write each of 40 words, whose label is a coin flip, in every one of these forms."""
    rows = []
    for word, label in zip(random_words(40), coin_flips(40), strict=True):
        rows += [{"text": form.format(word), "label": label, "base": word} for form in forms]
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "forms",
    [
        ["a {} ran.", "a {} ran!", "a {} ran?"],
        ["so {} ran", "so, {} ran", "so — {} ran…", "(so {} ran)"],
        ['"{} isn\'t"', "“{} isn’t”", "«{} isnt»"],
        ["café {}", "ｃａｆé {}", "caf\u200bé {}", "cafe {}。"],
        ["a {} ran", "a {} ran 🙂", "a {} ran 👍🏽", "❤️ a {} ran™"],
        ["a {} ran", "a {} ran<br />", "a {} ran&nbsp;", '<p class="x">a {} ran</p>'],
        ["a {} ran", "> a {} ran", "a {} ran ~", "a {} ran →"],
    ],
    ids=["final", "inner", "quotes", "unicode", "emoji", "html", "symbols"],
)
def test_texts_that_differ_only_in_punctuation_stay_together(read, forms):
    table = repeated_texts(forms)
    states = read(table)
    assert stay_together(lc.probe(states, "label", **FAST), table.base)
    assert stay_together(lc.probe(states, "label", group=table.index, **FAST), table.base)


def test_a_transfer_leaves_out_a_training_text_with_other_punctuation(read):
    result = lc.probe(read(repeated_texts(["a {} ran."])), "label", **FAST)
    assert not result.transfer(read(repeated_texts(["a {} ran?"])), "label").held_out.any()


def test_punctuation_that_is_the_content_links_nothing(read):
    sums = [f"what is {form.format(n)}" for n in range(1, 9) for form in ("{}", "-{}", "{} / 2")]
    brackets = [f"is it balanced ({'()' * n}" for n in range(1, 9)]
    table = pd.DataFrame({"text": sums + brackets, "label": coin_flips(32)})
    assert len(set(lc.probe(read(table), "label", folds=32, **FAST).folds)) == 32


EMOJI = [chr(0x1F600 + number) for number in range(40)]


def test_minimal_pairs_of_emoji_are_probed_pair_by_pair(read):
    table = repeated_texts(["a {} ran 🙂", "a {} ran 👍"]).assign(label=[0, 1] * 40)
    result = lc.probe(read(table), "label", **FAST)
    assert stay_together(result, table.base)
    assert np.isfinite(result.auc[0].low)


def test_many_emoji_in_one_frame_are_not_repeats(read):
    table = pd.DataFrame({"text": [f"today we feel {emoji}" for emoji in EMOJI]})
    states = read(table.assign(label=coin_flips(40)))
    assert len(set(lc.probe(states, "label", folds=40, **FAST).folds)) == 40


def test_many_emoji_do_not_hide_a_label_of_the_text(read):
    table = repeated_texts([f"a {{}} ran {emoji}" for emoji in EMOJI[:20]])[:240]
    assert stay_together(lc.probe(read(table), "label", **FAST), table.base)


def phrases_in_a_frame(forms):
    """Put each of the `repeated_texts` into one sentence, in which it is the target phrase."""
    table = repeated_texts(forms).rename(columns={"text": "phrase"})
    return table.assign(text="we saw " + table.phrase + " today")


@pytest.mark.parametrize("pooling", ["last", "mean"])
@pytest.mark.parametrize(
    "forms",
    [
        ["the {}", "a {}", "my {}"],
        ["{}", "ex-{}", "the big {}s"],
        ["{} food", "{} toy", "{} door"],
        ["the {} here", "a {} there", "my {} too"],
    ],
    ids=["last", "mixed", "first", "middle"],
)
def test_targets_that_share_the_labelled_word_stay_together(read, forms, pooling):
    table = phrases_in_a_frame(forms)
    result = lc.probe(read(table, target="phrase", pooling=pooling), "label", **FAST)
    assert stay_together(result, table.base)
    assert result.auc[0].low < 0.5


def test_a_label_of_a_targets_article_keeps_its_verdict(read):
    table = phrases_in_a_frame(["the {}", "a {}"]).assign(label=[0, 1] * 40)
    assert lc.probe(read(table, target="phrase"), "label", **FAST).auc[0].low > 0.5


def test_identical_rows_of_a_bare_array_stay_together():
    states = np.repeat(np.random.default_rng(0).normal(size=(40, 2, 64)), 3, axis=0)
    result = lc.probe(states, np.repeat(coin_flips(40), 3), **FAST)
    assert stay_together(result, np.repeat(range(40), 3))


def test_an_experiment_counts_a_repeated_prompt_once():
    model = tiny_models.with_head("llama"), tiny_models.tokenizer()
    table = repeated_texts([f"then a small {{}} ran down the road{end}" for end in ("", " ", ".")])
    ungrouped = lc.score(model, table, metric="loss")
    grouped = lc.score(model, table, metric="loss", group="base")
    assert float(ungrouped.mean.se) == pytest.approx(float(grouped.mean.se))


STUDY = """
format = 2
title = "Coin flips"
cohorts.main.models = ["memory"]
[stimuli]
kind = "texts"
sets.words = { file = "words.csv", target = "word" }
sets.x-marks = { file = "marks.csv" }
probes.word = { set = "words", label = "label", penalty = 1, permutations = 0 }
probes.same = { set = "words", label = "label", penalty = 1, permutations = 0, same_words = true }
probes.text = { set = "x-marks", label = "label", penalty = 1, permutations = 0 }
[claims.read]
statement = "The label can be read."
status = "post hoc"
parts = ["word", "same", "text"]
criterion = { above = 0.7 }
"""
TEST = """
import pytest
from layerclaims import texts

@pytest.mark.claim("read")
def test_read(claim, model, part):
    claim.check(texts.probe(model, part, "auc")[1])
"""


def test_a_study_supports_no_coin_flips(tmp_path):
    for path, text in {
        "preregistration/coins.toml": STUDY,
        "tests/claims/test_coins.py": TEST,
    }.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    words_in_frames().to_csv(tmp_path / "words.csv", index=False)
    repeated_texts(["a {} ran.", "a {} ran!", "a {} ran?"]).to_csv(tmp_path / "marks.csv")
    vectors = np.random.default_rng(0).normal(size=(70, 2, 64))
    np.save(tmp_path / "states.npy", np.repeat(vectors, [4] * 30 + [3] * 40, axis=0))
    done = run_module(
        "layerclaims", "import", "coins", "states.npy", "--model", "memory", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    run_module("pytest", "--claims-record", cwd=tmp_path)
    overall = json.loads((tmp_path / "reports/verdicts/coins.json").read_text())["overall"]
    supported = [key.split(" | ")[-1] for key, verdict in overall.items() if verdict == "supported"]
    assert (len(overall), supported) == (3, ["same"])
    assert "grouped by that word" in (tmp_path / "reports/latest/cells.csv").read_text()


@pytest.mark.parametrize("same_words", [None, True])
def test_a_registered_probe_has_the_folds_of_the_notebook(read, tmp_path, cache, same_words):
    options = {} if same_words is None else {"same_words": same_words}
    table = words_in_frames()
    result = lc.probe(read(table, target="word"), "label", **options, **FAST)
    study = lc.register(result, "coins", above=0.7, root=tmp_path)
    registered = texts.probe(study.selected[0], "coins")
    assert registered.folds.tolist() == result.folds.tolist()
    assert stay_together(registered, table.word) == (not same_words)


def test_new_rows_may_not_repeat_the_explored_ones_with_other_punctuation(read, tmp_path, cache):
    result = lc.probe(read(repeated_texts(["a {} ran."])), "label", **FAST)
    with pytest.raises(lc.LayerclaimsError, match="already read"):
        lc.register(result, "again", above=0.7, rows=repeated_texts(["a {} ran!"]), root=tmp_path)
