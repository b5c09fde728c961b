"""A list of messages is a prompt in every function."""

import json

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")

import tiny_chat  # noqa: E402
from tiny_chat import ids_of, user  # noqa: E402

import layerclaims as lc  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
CHATS = [
    [{"role": "system", "content": "be kind"}, *user("a cat sat")],
    [*user(" the cat "), {"role": "assistant", "content": "yes"}, *user("why")],
    [*user("my user"), {"role": "assistant", "content": "one cat is"}],
]
ROWS = [{"text": chat, "word": "cat", "answer": " no", "foil": " so"} for chat in CHATS]
WRITTEN = [
    "<s>s0be kind<end>u0a cat sat<end>a0",
    "<s>u0the cat<end>a0yes<end>u0why<end>a0",
    "<s>u0my user<end>a0one cat is",
]
TOKENIZER = tiny_chat.tokenizer()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lc.load(tiny_chat.save(tmp_path_factory.mktemp("chat")))


@torch.no_grad()
def hidden_states(model, text):
    ids = torch.tensor([TOKENIZER.encode(text)])
    return model.model(ids, output_hidden_states=True).hidden_states[2][0].numpy()


@torch.no_grad()
def log_probability(model, text, answer):
    ids = torch.tensor(TOKENIZER.encode(text + answer))
    by_token = model.model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
    return float(by_token[-len(answer) :].sum())


def test_an_answer_follows_the_models_own_template(model):
    expected = [log_probability(model, text, " no") for text in WRITTEN]
    assert lc.score(model, ROWS, answer="answer").by_row == pytest.approx(expected, abs=1e-4)


def test_with_no_answer_the_last_message_is_scored(model):
    expected = log_probability(model, "<s>u0my user<end>a0", "one cat is")
    assert lc.score(model, CHATS[2:]).by_row == pytest.approx([expected], abs=1e-4)


def test_a_word_is_found_in_any_message_and_never_in_a_role(model):
    states = lc.read(model, ROWS, target="word", pooling="last", layers=[2]).layer(2)
    for vector, text in zip(states, WRITTEN, strict=True):
        up_to_word = text[: text.index("cat") + 3]
        assert vector == pytest.approx(hidden_states(model, up_to_word)[-1], abs=1e-4)
    role = lc.read(model, [{"text": CHATS[2], "word": "user"}], target="word", layers=[2])
    expected = hidden_states(model, "<s>u0my user")[-4:].mean(axis=0)
    assert role.layer(2)[0] == pytest.approx(expected, abs=1e-4)


def test_a_mean_is_of_the_last_message(model):
    expected = hidden_states(model, "<s>u0the cat<end>a0yes<end>u0why")[-3:].mean(axis=0)
    assert lc.read(model, CHATS, layers=[2]).layer(2)[1] == pytest.approx(expected, abs=1e-4)


def test_a_plain_text_stays_plain_beside_messages_unless_it_is_a_chat(model):
    rows = [{"text": text, "answer": " no"} for text in ("why", user("why"))]
    in_chat = log_probability(model, "<s>u0why<end>a0", " no")
    expected = [log_probability(model, "<s>why", " no"), in_chat]
    assert lc.score(model, rows, answer="answer").by_row == pytest.approx(expected, abs=1e-4)
    scores = lc.score(model, rows, answer="answer", chat=True).by_row
    assert scores == pytest.approx([in_chat, in_chat], abs=1e-4)


def test_options_reach_the_template(model):
    scores = lc.score(model, ROWS[:1], answer="answer", chat={"is_brief": True}).by_row
    assert scores == pytest.approx([log_probability(model, WRITTEN[0] + "1", " no")], abs=1e-4)
    states = lc.read(model, CHATS[:1], pooling="last", layers=[2], chat={"is_brief": True})
    assert states.layer(2)[0] == pytest.approx(hidden_states(model, WRITTEN[0] + "1")[-1], abs=1e-4)
    for option in ("is_breif", "role"):
        with pytest.raises(lc.LayerclaimsError, match=f"has no option `{option}`"):
            lc.score(model, ROWS, answer="answer", chat={option: True})


@pytest.mark.parametrize(
    "call",
    [
        lambda model, rows: lc.lens(model, rows, answer="answer"),
        lambda model, rows: lc.attention(model, rows, to="word"),
        lambda model, rows: lc.patch(model, rows, source="other", at="word", answer="answer"),
        lambda model, rows: lc.ablate(model, rows, site="mlp", at="prompt", answer="answer"),
        lambda model, rows: lc.attribute(model, rows, source="other", answer="answer"),
    ],
)
def test_each_method_gives_what_it_gives_for_the_template_written_out(model, call):
    others = json.loads(json.dumps(CHATS).replace("kind", "mild").replace("the", "one"))
    others[2][0]["content"] = "an user"
    as_messages = [row | {"other": other} for row, other in zip(ROWS, others, strict=True)]
    written_out = []
    for row, text in zip(as_messages, WRITTEN, strict=True):
        written_out.append(row | {"text": text, "other": TOKENIZER.decode(ids_of(row["other"]))})
    expected = call(model, written_out).by_row
    assert call(model, as_messages).by_row == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("at", ["reply", "prompt"])
def test_reply_and_prompt_divide_the_positions_of_a_fixed_answer(model, at):
    length = len(ids_of(CHATS[0]))
    positions = slice(length - 1, None) if at == "reply" else slice(0, length - 1)

    def halve(_, args):
        states = args[0].clone()
        states[:, positions] /= 2
        return states, *args[1:]

    # Columns of these names are the text and the answer, and so are no places.
    rows = [{"prompt": CHATS[0], "reply": " no"}]
    edit = lc.Edit("residual", 1, lambda states: states / 2, at=at)
    result = lc.intervene(model, rows, {"halved": edit}, answer="reply")
    with model.model.model.layers[1].register_forward_pre_hook(halve):
        expected = log_probability(model, WRITTEN[0], " no")
    assert result.by_row[0, 0] == pytest.approx(expected, abs=1e-4)


def test_a_column_of_words_may_still_be_named_reply(model):
    rows = [{"text": "a cat sat", "reply": "cat", "word": "cat", "answer": " no"}]
    by_name = [
        lc.ablate(model, rows, site="mlp", using="zero", blocks=[0], at=at, answer="answer").by_row
        for at in ("reply", "word")
    ]
    assert np.array_equal(*by_name)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_a_file_of_messages_gives_what_the_table_does(model, tmp_path, suffix):
    path = tmp_path / f"rows.{suffix}"
    frame = pd.DataFrame(ROWS)
    if suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    scores = [lc.score(model, rows, answer="answer").by_row for rows in (path, ROWS)]
    assert np.array_equal(*scores)
    states = lc.read(model, path, target="word")
    assert np.array_equal(states, lc.read(model, ROWS, target="word"))
    assert list(states.rows.text) == CHATS


def test_messages_that_were_saved_as_text_are_refused(model, tmp_path):
    pd.DataFrame(ROWS).to_csv(tmp_path / "rows.csv")
    with pytest.raises(lc.LayerclaimsError, match="row 2 has a list of messages written as text"):
        lc.score(model, tmp_path / "rows.csv", answer="answer")


@pytest.mark.parametrize("function", [lc.read, lc.score, lc.generate])
@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ([{"role": "narrator", "content": "a"}], "roles narrator, which the chat template rejects"),
        ([{"role": "note", "content": "zz"}, *user("a")], "leaves out or rewrites the message"),
        ([{"from": "human", "value": "a"}], "Give each message a role and a content"),
        (user(""), "has no content in message 1"),
        ([], "has no text"),
    ],
)
def test_bad_messages_are_refused_by_row(model, function, chat, message):
    with pytest.raises(lc.LayerclaimsError, match=f"row 1.*{message}"):
        function(model, [CHATS[0], chat])


def test_messages_need_a_chat_template(model):
    tokenizer = tiny_chat.tokenizer()
    tokenizer.chat_template = None
    with pytest.raises(lc.LayerclaimsError, match=r"row 0 is a chat, and .* has no chat template"):
        lc.generate((model.model, tokenizer), CHATS)


def test_states_are_read_again_if_a_folders_template_changes(tmp_path):
    folder = tiny_chat.save(tmp_path / "model")
    before = np.asarray(lc.read(folder, CHATS))
    (tmp_path / "model/chat_template.jinja").write_text(tiny_chat.TEMPLATE.replace("0", "7"))
    assert not np.allclose(lc.read(folder, CHATS), before)


def test_the_states_of_messages_can_be_registered(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = []
    for number in range(24):
        chat = [{"role": "system", "content": "ab"[number % 2]}, *user(f"{number} cat")]
        rows.append({"text": chat, "word": "cat", "label": number % 2})
    states = lc.read(model, rows, target="word", layers=[2], chat={"is_brief": True})
    result = lc.geometry(states)
    study = lc.register(result, "chats", metric="anisotropy", above=0)
    assert (
        json.loads((tmp_path / "data/chats.jsonl").read_text().splitlines()[0])["text"]
        == rows[0]["text"]
    )
    assert study.registration.stimuli.chat_options == {"is_brief": True}
