"""Scoring replies, testing a steering vector and registering the result, as a user does it."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

torch = pytest.importorskip("torch")

import tiny_chat  # noqa: E402
from tiny_chat import ids_of, user  # noqa: E402
from user_project import UserProject  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.methods.generation import decoding  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
ROWS = [{"text": user(f"say {letter}"), "letter": letter} for letter in "abcdefghijkl"]
CONTRASTS = [{"text": user(word), "good": "kkk", "bad": "zz"} for word in ("one", "two", "six")]
SIDES = {"positive": "good", "negative": "bad"}
SHORT = {"max_new_tokens": 5}
UNRELATED = [f"and {number}" for number in range(8)]


def letter_sum(replies):
    return [sum(map(ord, reply)) / 100 for reply in replies]


def adding(amount):
    vector = torch.linspace(-amount, amount, 32)
    return {"nudged": [lc.Edit("residual", 1, lambda states: states + vector, at="reply")]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lc.load(tiny_chat.save(tmp_path_factory.mktemp("chat")))


@pytest.fixture
def vector(model):
    return lc.steering_vector(model, CONTRASTS, text="text", layer=1, **SIDES)


@pytest.fixture
def steered(model, vector):
    conditions = lc.steering_conditions(vector, scales=[2, -1, 1], draws=5, ask="be k")
    return lc.generate(model, ROWS, conditions, score=letter_sum, unrelated=UNRELATED, **SHORT)


@pytest.fixture
def batches(monkeypatch):
    """A list that grows whenever a batch of replies is generated."""
    written = []
    write = decoding.Decoder.write

    def counting(self, batch, *arguments):
        written.append(batch)
        write(self, batch, *arguments)

    monkeypatch.setattr(decoding.Decoder, "write", counting)
    return written


def test_another_score_generates_nothing_but_another_edit_does(model, batches):
    first = lc.generate(model, ROWS, adding(3), score=letter_sum, **SHORT)
    batches.clear()
    second = lc.generate(model, ROWS[::-1], adding(3), score=lambda replies: [1] * 12, **SHORT)
    assert not batches
    assert second.texts.nudged.tolist() == first.texts.nudged.tolist()[::-1]
    assert not lc.generate(model, ROWS, adding(-3), **SHORT).texts.equals(first.texts)


def test_an_edit_that_may_have_changed_unseen_is_run_again(model, tmp_path, batches):
    layer = torch.nn.Linear(32, 32)
    path = str(tmp_path / "vector.npy")
    functions = [
        lambda states: layer(states),
        lambda states: states * (states.norm(dim=1, keepdim=True) < 1e6 * np.load(path)[-1]),
    ]
    for amount in (1, 2):
        np.save(path, np.linspace(0, amount, 32, dtype=np.float32))
        for function in functions:
            batches.clear()
            lc.generate(model, ROWS, {"edit": lc.Edit("mlp", 1, function)}, **SHORT)
            assert batches


def test_a_score_may_ask_for_the_rows(model):
    def has_its_letter(replies, rows):
        assert list(rows.text) == [row["text"] for row in ROWS]
        return np.array(
            [letter in reply for reply, letter in zip(replies, rows.letter, strict=True)]
        )

    result = lc.generate(model, ROWS, adding(3), score=has_its_letter, **SHORT)
    pairs = zip(ROWS, result.texts.nudged, strict=True)
    assert list(result.by_row[:, 0]) == [row["letter"] in reply for row, reply in pairs]


@pytest.mark.parametrize("scores", [[False] * 12, [5] * 12, [0, 1, 2] * 4])
def test_a_rare_change_that_was_never_seen_is_not_ruled_out(model, scores):
    result = lc.generate(model, ROWS, adding(3), score=lambda replies: scores, **SHORT)
    # A change in a fifth of all rows would be missing from twelve in 7% of samples.
    assert result.effect["nudged"].high > 0.2


def test_the_replies_keep_the_index_of_the_table(model):
    def is_indexed_alike(replies, rows):
        return list(rows.index == table.index)

    table = pd.DataFrame(ROWS).iloc[[7, 2, 5]]
    result = lc.generate(model, table, score=is_indexed_alike, **SHORT)
    assert result.texts.equals(lc.generate(model, ROWS, **SHORT).texts.loc[[7, 2, 5]])
    assert result.unedited.all()


def test_steering_vectors_do_arithmetic(vector):
    states = torch.ones(2, 32)
    values = np.asarray(vector)
    assert np.asarray(vector / 2 + vector - 3 * vector) == pytest.approx(-1.5 * values, abs=1e-6)
    assert (vector + states).numpy() == pytest.approx(np.ones((2, 32)) + values)
    assert (states - vector).numpy() == pytest.approx(np.ones((2, 32)) - values)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda replies: [1] * 3, "row 3 has no score, and .* returned 3 numbers for the 12"),
        (lambda replies: [1] * 13, "row 11 is the last row, and .* returned 13 numbers"),
        (lambda replies: [1, np.nan] * 6, "row 1: under no edit, .* gave its reply nan"),
        (lambda replies: [{"label": "yes"}] * 12, "row 0: .* Return a finite number"),
        (lambda replies: 1, "must return a list of 12 numbers"),
        (lambda reply: reply.count(), "raised TypeError"),
    ],
)
def test_a_failing_score_is_explained_and_loses_no_reply(model, batches, score, message):
    pair = (model.model, model.tokenizer)  # whose replies are not cached
    with pytest.raises(lc.LayerclaimsError, match=message) as failure:
        lc.generate(pair, ROWS, adding(3), score=score, **SHORT)
    batches.clear()
    rescued = failure.value.result.scored(letter_sum)
    assert not batches
    assert list(rescued.by_row[:, 0]) == letter_sum(rescued.texts.nudged)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_new_tokens": 2040}, "row 0 has 11 tokens, and with a reply of 2,040"),
        ({"top_p": 0.9}, "`top_p` is only for sampling"),
        ({"unrelated": ["a"]}, "needs `costs`"),
        ({"conditions": {"unedited": []}}, "Give that condition another name"),
        ({"conditions": {"a": lc.Edit("mlp", 2, abs, at="prompt")}}, "cannot affect the reply"),
        ({"conditions": {"a": lc.Edit("mlp", 9, abs)}}, "the model has no block 9"),
        ({"answer": "letter"}, "`generate` has no argument `answer`"),
    ],
)
def test_bad_input_is_explained(model, arguments, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        lc.generate(model, ROWS, **arguments)


@torch.no_grad()
def block_inputs(model, ids):
    return model.model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1][0].numpy()


def test_a_steering_vector_is_a_difference_of_means(model, vector):
    of_replies, of_prompts = [], []
    for row in CONTRASTS:
        good, bad = (
            [*row["text"], {"role": "assistant", "content": row[side]}] for side in SIDES.values()
        )
        good_states, bad_states = (block_inputs(model, ids_of(chat)) for chat in (good, bad))
        of_replies.append(good_states[-3:].mean(axis=0) - bad_states[-2:].mean(axis=0))
        good_states, bad_states = (
            block_inputs(model, ids_of(user(row[side]))) for side in SIDES.values()
        )
        of_prompts.append(good_states[-1] - bad_states[-1])
    assert np.asarray(vector) == pytest.approx(np.mean(of_replies, axis=0), abs=1e-4)
    from_prompts = lc.steering_vector(model, CONTRASTS, layer=1, chat=True, **SIDES)
    assert np.asarray(from_prompts) == pytest.approx(np.mean(of_prompts, axis=0), abs=1e-4)


def test_a_steering_vector_stays_at_its_layer_and_in_its_model(model, vector, tmp_path):
    with pytest.raises(lc.LayerclaimsError, match="found at layer 1, but the edit is at layer 2"):
        lc.steer(model, ROWS, vector, layer=2, answer="letter")
    other = tiny_chat.save(tmp_path, seed=1)
    conditions = lc.steering_conditions(vector, ask=None)
    with pytest.raises(lc.LayerclaimsError, match="whose weights differ"):
        lc.generate(other, ROWS, conditions, unrelated=UNRELATED)


def test_each_measure_of_steering_follows_its_definition(model, vector, steered):
    conditions = {"asked": lc.Instruction("be k")}
    for scale in (2, -1, 1):
        conditions[f"{scale:+}"] = lc.Edit(
            "residual", 1, lambda x, k=scale: x + k * vector, at="reply"
        )
    texts = lc.generate(model, ROWS, conditions, **SHORT).texts
    assert steered.texts.equals(texts[["unedited", "+2", "-1", "+1", "asked"]])

    scores = texts.apply(letter_sum)
    slopes = [
        stats.linregress([-1, 0, 1, 2], row).slope
        for row in scores[["-1", "unedited", "+1", "+2"]].values
    ]
    assert float(steered.slope.value) == pytest.approx(np.mean(slopes))
    assert float(steered.over_asking.value) == pytest.approx((scores["+2"] - scores.asked).mean())
    assert float(steered.wrong_way["+2"].value) == pytest.approx(
        (scores["+2"] < scores.unedited).mean()
    )
    assert float(steered.wrong_way["-1"].value) == pytest.approx(
        (scores["-1"] > scores.unedited).mean()
    )
    effect = (scores["+2"] - scores.unedited).mean()
    nearer_end = min(np.sum(steered.null >= effect), np.sum(steered.null <= effect))
    assert float(steered.against_random.pvalue) == pytest.approx(min(2 * (1 + nearer_end) / 6, 1))
    assert len(set(steered.null)) == 5


def test_one_table_and_one_figure_have_all_five_measures(steered):
    frame = steered.to_frame()
    assert list(frame.index) == ["+2", "-1", "+1", "asked"]
    assert {"effect", "rank_pvalue", "wrong_way", "loss_change", "repetition_change", "kl"} < set(
        frame
    )
    assert len(steered.plot().axes) == 6
    assert "random draws" in repr(steered)


def test_a_conditions_name_stays_text(model):
    name = "<b>$\\x$\x1b[2J"
    result = lc.generate(model, ROWS, {name: adding(3)["nudged"]}, **SHORT)
    assert "\x1b" not in repr(result)
    assert "<b>" not in result._repr_html_()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return UserProject(tmp_path, "replies")


@pytest.mark.parametrize(("metric", "cell"), [("against_random", None), ("kl", "+1")])
def test_a_registered_measure_has_the_notebooks_numbers(steered, project, metric, cell):
    study = lc.register(steered, "replies", metric=metric, cell=cell, above=0)
    registered = lc.texts.generation(study.selected[0], "replies")
    assert registered.to_frame().values == pytest.approx(steered.to_frame().values, nan_ok=True)
    assert not hasattr(registered, "texts")
    assert f'texts.generation(model, "replies").{metric}' in project.read(project.tests)


def test_a_study_locks_its_score_and_keeps_replies_only_if_it_asks(model, project):
    wanted = {"k", "z"}

    def score(replies, rows):
        pairs = zip(replies, rows.letter, strict=True)
        return [
            len(set(reply) & wanted) + ord(letter) / 100 + len(reply) for reply, letter in pairs
        ]

    conditions = adding(3) | {"asked": lc.Instruction("no")}
    result = lc.generate(model, ROWS, conditions, score=score, **SHORT)
    study = lc.register(result, "replies", cell="nudged", above=0)
    assert np.array_equal(lc.texts.generation(study.selected[0], "replies").by_row, result.by_row)
    assert json.loads(project.read("data/replies.jsonl").splitlines()[0]) == ROWS[0]
    assert "in 0 of 20 placebos" in project.layerclaims("rehearse", "replies", "--count", "20")

    project.layerclaims("lock", "replies")
    project.replace("edits/replies.py", "/ 100", "/ 50")
    assert "edits/replies.py" in project.pytest(status=1)
    project.replace(project.registration, "max_new_tokens", "keep_replies = true\nmax_new_tokens")
    project.amend()
    project.layerclaims("extract", "replies")
    kept = lc.texts.generation(lc.open_study("replies").selected[0], "replies")
    assert kept.texts.equals(result.texts)
    assert kept.by_row[0, 0] == pytest.approx(result.by_row[0, 0] + 0.97)
