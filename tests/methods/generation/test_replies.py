"""Replies are those of transformers' `generate` with plain hooks, however they are batched."""

import functools

import numpy as np
import pytest
from scipy import stats

torch = pytest.importorskip("torch")

import tiny_chat  # noqa: E402
from tiny_chat import ids_of, user  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.methods.generation import decoding  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
CHATS = [
    user("x"),
    user("a long x one"),
    [{"role": "system", "content": "be kind"}, *user("so x")],
    [*user("an x 2"), {"role": "assistant", "content": "it is"}],
]
ROWS = [{"text": chat, "word": "x"} for chat in CHATS]
VECTOR = 2 * torch.randn(32, generator=torch.Generator().manual_seed(0))
TOKENIZER = tiny_chat.tokenizer()


def nudge(at, scale=1):
    return lc.Edit("residual", 1, lambda states: states + scale * VECTOR, at=at)


def is_at(at, ids, position):
    last = len(ids) - 1
    return {
        "reply": position >= last,
        "prompt": position < last,
        "all": True,
        "last": position == last,
        "word": position == ids.index(TOKENIZER.convert_tokens_to_ids("x")),
    }[at]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lc.load(tiny_chat.save(tmp_path_factory.mktemp("chat")))


@pytest.mark.parametrize(
    ("kind", "shape", "strategy"),
    [
        ("llama", {}, "prefix caching"),
        ("gpt2", {}, "prefix caching"),
        ("gpt_neox", {}, "prefix caching"),
        ("opt", {}, "prefix caching"),
        ("mistral", {}, "a sequence for each reply"),  # Its sliding window has four tokens.
        ("mistral", {"sliding_window": 32}, "prefix caching"),  # The lanes together exceed this.
        ("gemma3_text", {"sliding_window": 5}, "a sequence for each reply"),
        ("bloom", {}, "a sequence for each reply"),
        ("mamba", {}, "one run at a time"),
    ],
)
def test_greedy_replies_are_those_of_transformers(kind, shape, strategy, capsys):
    network = tiny_chat.model(kind, **shape)
    places = ["reply", "prompt", "all", "last", "word"]
    conditions = {at: [nudge(at)] for at in places}
    result = lc.generate((network, TOKENIZER), ROWS, conditions, max_new_tokens=6)
    assert f"({strategy})" in capsys.readouterr().err
    for row, chat in enumerate(CHATS):
        ids = ids_of(chat)
        assert result.texts["unedited"][row] == tiny_chat.reply(network, ids)
        for at in places:
            expected = tiny_chat.reply(network, ids, VECTOR, functools.partial(is_at, at, ids))
            assert result.texts[at][row] == expected, at
    assert (result.texts["reply"] != result.texts["unedited"]).any()


def test_edits_at_one_point_apply_in_their_order(model):
    zero = lc.Edit("residual", 1, torch.zeros_like, at="reply")
    add = nudge("reply")
    constant = lc.Edit("residual", 1, lambda states: 0 * states + VECTOR, at="reply")
    conditions = {"added": [zero, add], "constant": constant, "zeroed": [add, zero], "zero": zero}
    texts = lc.generate(model, ROWS, conditions, max_new_tokens=6).texts
    assert texts.added.equals(texts.constant)
    assert texts.zeroed.equals(texts.zero)
    assert not texts.added.equals(texts.zeroed)


def test_a_reply_stops_at_the_end_of_its_turn_whatever_the_models_settings_say():
    network = tiny_chat.model("llama")
    network.generation_config.update(do_sample=True, temperature=9.0, repetition_penalty=9.0)
    end = network.lm_head.weight[TOKENIZER.convert_tokens_to_ids(tiny_chat.END_OF_TURN)].detach()
    stop = lc.Edit("residual", 3, lambda states: 0 * states + end, at="reply")
    result = lc.generate((network, TOKENIZER), CHATS, {"stop": stop}, max_new_tokens=6)
    assert list(result.texts.stop) == [""] * 4
    assert not result.cut_off.stop.any()
    replies = [tiny_chat.reply_ids(tiny_chat.model("llama"), ids_of(chat)) for chat in CHATS]
    assert list(result.texts.unedited) == TOKENIZER.batch_decode(replies, skip_special_tokens=True)
    is_cut_off = [TOKENIZER.decode(reply[-1]) not in ("</s>", "<end>") for reply in replies]
    assert list(result.cut_off.unedited) == is_cut_off
    assert f"{sum(is_cut_off)} of 8 replies were cut off" in repr(result)


def test_a_prompt_of_one_token_gets_a_reply(model):
    texts = lc.generate(model, ["a", "b c"], bos=False, max_new_tokens=6).texts
    alone = lc.generate((model.model, TOKENIZER), ["a"], bos=False, max_new_tokens=6).texts
    assert texts.unedited[0] == alone.unedited[0]


def test_an_instruction_changes_the_prompt_and_edits_nothing(model):
    conditions = {"user": lc.Instruction("be sad"), "system": lc.Instruction("no", role="system")}
    texts = lc.generate(model, CHATS[1:3], conditions, max_new_tokens=6).texts
    written = {
        "user": [user("a long x one\n\nbe sad"), [CHATS[2][0], *user("so x\n\nbe sad")]],
        "system": [
            [{"role": "system", "content": "no"}, *CHATS[1]],
            [{"role": "system", "content": "be kind\n\nno"}, *user("so x")],
        ],
    }
    for name, chats in written.items():
        assert list(texts[name]) == [tiny_chat.reply(model.model, ids_of(chat)) for chat in chats]


def test_a_sample_depends_only_on_the_seed_and_its_row(model):
    def sample(rows, conditions, seed=0):
        pair = (model.model, TOKENIZER)  # whose replies are not cached
        return lc.generate(pair, rows, conditions, temperature=1, seed=seed, max_new_tokens=6).texts

    together = sample(CHATS, {"nothing": nudge("reply", 0), "nudged": nudge("reply")})
    alone = sample(CHATS[2:3], {"nudged": nudge("reply")})
    assert together.nothing.equals(together.unedited)
    assert list(alone.iloc[0]) == [together.unedited[2], together.nudged[2]]
    assert not sample(CHATS, {}, seed=1).unedited.equals(together.unedited)


@pytest.mark.parametrize("top_p", [1, 0.5])
def test_samples_follow_the_models_distribution(model, top_p):
    with torch.no_grad():
        logits = model.model(torch.tensor([ids_of(CHATS[0])])).logits[0, -1]
    probabilities = (logits.double() / 0.7).softmax(0).numpy()
    # Top-p sampling drops a token once the likelier ones hold `top_p` of the probability.
    mass_above = np.array([probabilities[probabilities > cutoff].sum() for cutoff in probabilities])
    probabilities[mass_above >= top_p] = 0
    expected = dict.fromkeys(["", *TOKENIZER.get_vocab()], 0)
    for token, probability in enumerate(probabilities / probabilities.sum()):
        expected[TOKENIZER.decode(token, skip_special_tokens=True)] += 600 * probability
    expected = {text: count for text, count in expected.items() if count}
    rows = [CHATS[0]] * 600
    result = lc.generate(model, rows, temperature=0.7, top_p=top_p, max_new_tokens=1)
    observed = [np.sum(result.texts.unedited == text) for text in expected]
    assert sum(observed) == 600
    assert stats.chisquare(observed, list(expected.values())).pvalue > 0.01


def test_batches_shrink_when_memory_runs_out(model, monkeypatch):
    pair = (model.model, TOKENIZER)
    conditions = {str(n): nudge("reply", n) for n in range(1, 6)}
    expected = lc.generate(pair, CHATS, conditions, max_new_tokens=6).texts
    write = decoding.Decoder.write

    def write_few(self, batch, *arguments):
        if sum(map(len, batch)) > 3:
            raise torch.OutOfMemoryError("out of memory")
        write(self, batch, *arguments)

    monkeypatch.setattr(decoding.Decoder, "write", write_few)
    assert lc.generate(pair, CHATS, conditions, max_new_tokens=6).texts.equals(expected)


def test_a_strategy_that_mixes_the_lanes_is_given_up(model, monkeypatch, capsys):
    pair = (model.model, TOKENIZER)
    conditions = {"nudged": nudge("reply")}
    expected = lc.generate(pair, CHATS, conditions, max_new_tokens=6).texts
    monkeypatch.setattr(decoding.np, "eye", lambda size, dtype: np.ones((size, size), dtype))
    assert lc.generate(pair, CHATS, conditions, max_new_tokens=6).texts.equals(expected)
    assert "“prefix caching” is given up" in capsys.readouterr().err


def test_half_precision_keeps_the_fast_strategy(tmp_path, capsys):
    folder = tiny_chat.save(tmp_path)
    conditions = {"nudged": nudge("reply")}
    lc.generate(folder, CHATS, conditions, max_new_tokens=6, dtype="bfloat16")
    assert "(prefix caching)" in capsys.readouterr().err


@torch.no_grad()
def log_probabilities(model, ids, reply, vector=None):
    """Return the distribution at each position that predicts a token of a reply."""

    def add(_, args):
        states = args[0].clone()
        states[:, len(ids) - 1 :] += 0 if vector is None else vector
        return states, *args[1:]

    with model.model.model.layers[1].register_forward_pre_hook(add):
        logits = model.model(torch.tensor([ids + reply[:-1]])).logits
    return logits[0, len(ids) - 1 :].log_softmax(-1)


def test_the_costs_follow_their_definitions(model):
    conditions = {"nudged": nudge("reply"), "asked": lc.Instruction("no")}
    unrelated = ["one", "and two"]
    options = {"costs": True, "unrelated": unrelated, "max_new_tokens": 6}
    result = lc.generate(model, CHATS[:2], conditions, **options)
    for row, chat in enumerate(CHATS[:2]):
        ids = ids_of(chat)
        replies = [
            tiny_chat.reply_ids(model.model, ids),
            tiny_chat.reply_ids(model.model, ids, VECTOR, functools.partial(is_at, "reply", ids)),
            tiny_chat.reply_ids(model.model, ids_of(user(chat[0]["content"] + "\n\nno"))),
        ]
        losses = []
        for reply in replies:
            predictions = log_probabilities(model, ids, reply)
            losses.append(float(torch.nn.functional.nll_loss(predictions, torch.tensor(reply))))
        assert list(result.losses.iloc[row]) == pytest.approx(losses, abs=1e-4)

    divergences = []
    for text in unrelated:
        ids = ids_of(user(text))
        reply = tiny_chat.reply_ids(model.model, ids)
        unedited = log_probabilities(model, ids, reply).exp()
        nudged = log_probabilities(model, ids, reply, VECTOR)
        asked = log_probabilities(model, ids_of(user(f"{text}\n\nno")), reply)
        divergences.append(
            [stats.entropy(unedited, run.exp(), axis=1).mean() for run in (nudged, asked)]
        )
    assert result.kl.value == pytest.approx(np.mean(divergences, axis=0), abs=1e-4)


def test_a_reply_that_repeats_one_token_is_all_repeats_but_its_first_trigram(model):
    letter = model.model.lm_head.weight[TOKENIZER.convert_tokens_to_ids("k")].detach()
    stuck = lc.Edit("residual", 3, lambda states: 0 * states + letter, at="reply")
    result = lc.generate(model, CHATS, {"stuck": stuck}, max_new_tokens=6)
    assert list(result.texts.stuck) == ["kkkkkk"] * 4
    assert list(result.repetition.stuck) == [0.75] * 4
