"""Circuits, path patches and scores equal those of a plain implementation of the graph."""

import functools

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402
from plain_graph import PlainGraph  # noqa: E402
from plain_hooks import Plain  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.models import strategies  # noqa: E402
from layerclaims.models.passes import Passes  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
TOKENIZER = tiny_models.tokenizer()
SHAPES = {
    "gpt2": ("gpt2", {}),
    "parallel gpt_neox": ("gpt_neox", {}),
    "sequential gpt_neox": ("gpt_neox", {"use_parallel_residual": False}),
    "llama": ("llama", {}),
    "qwen2 with one key": ("qwen2", {"num_key_value_heads": 1}),
}
ROWS = [
    {"text": "abcdefg", "source": "abcxefg", "answer": "p", "foil": "q"},
    {"text": "abhij", "source": "abyzj", "answer": "r", "foil": "s"},
    {"text": "klmno", "source": "wlmno", "answer": "t", "foil": "p"},
]
SCORING = {"answer": "answer", "foil": "foil", "glue": True}
TASK = {"source": "source", **SCORING}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@functools.cache
def built(shape):
    kind, settings = SHAPES[shape]
    model = tiny_models.with_head(kind, **settings)
    return (model, TOKENIZER), PlainGraph(model)


def ids(text):
    return [0, *TOKENIZER.encode(text)]


def difference(row, log_probabilities):
    answer, foil = TOKENIZER.encode(row["answer"] + row["foil"])
    return log_probabilities[-1, answer] - log_probabilities[-1, foil]


@torch.no_grad()
def plain_run(plain, row, is_kept, ablated=None, at=slice(None)):
    ablated = ablated or plain.outputs(ids(row["source"]))
    return float(difference(row, plain.run(ids(row["text"]), is_kept, ablated, at)[0]))


def some_edges(plain, share):
    edges = plain.edges()
    return set(np.random.default_rng(0).choice(edges, int(share * len(edges)), replace=False))


def circuit_of(edges):
    return lc.Circuit.from_edges(sorted(map(str, edges)))


@every_shape
def test_the_oracle_is_the_published_model(shape):
    (model, _), plain = built(shape)
    expected = model(torch.tensor([ids("abcde")])).logits[0].log_softmax(dim=-1)
    assert torch.allclose(plain.run(ids("abcde"))[0], expected, atol=1e-4)


@every_shape
@pytest.mark.parametrize(("method", "shares"), [("eap", [1]), ("eap-ig", [0, 1 / 3, 2 / 3])])
def test_the_scores_of_every_edge(shape, method, shares, capsys):
    pair, plain = built(shape)
    steps = {"steps": 3} if method == "eap-ig" else {}
    scores = lc.attribute(pair, ROWS, method=method, **steps, **TASK)
    assert "(prefix caching)" in capsys.readouterr().err
    assert scores.edges == plain.edges()
    for row, row_scores in zip(ROWS, scores.by_row, strict=True):
        metric = functools.partial(difference, row)
        expected = plain.scores(ids(row["text"]), ids(row["source"]), metric, shares)
        assert np.abs(list(expected.values())).max() > 0.05
        assert row_scores == pytest.approx(list(expected.values()), abs=1e-4)


@every_shape
@pytest.mark.parametrize("share", [0, 0.1, 0.6, 1])
def test_a_circuit_and_its_knockout(shape, share, capsys):
    pair, plain = built(shape)
    edges = some_edges(plain, share)
    result = lc.faithfulness(pair, ROWS, circuit_of(edges), draws=0, necessity=True, **TASK)
    assert "(prefix caching)" in capsys.readouterr().err
    for number, row in enumerate(ROWS):
        runs = [result.by_row, result.knocked_out, result.unedited, result.empty]
        rules = [edges.__contains__, lambda edge: edge not in edges, None, lambda _: False]
        expected = [plain_run(plain, row, rule) for rule in rules]
        assert [run[number] for run in runs] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", ["gpt2", "parallel gpt_neox", "llama"])
@pytest.mark.parametrize("using", ["source", "mean", "zero"])
@pytest.mark.parametrize("at", [None, 3])
def test_each_ablation_everywhere_and_at_one_place(shape, using, at):
    pair, plain = built(shape)
    rows, edges = [row | {"length": 5} for row in ROWS[1:]], some_edges(plain, 0.5)
    options = {"source": TASK, "mean": TASK | {"within": "length"}, "zero": SCORING}[using]
    result = lc.faithfulness(pair, rows, circuit_of(edges), using=using, at=at, draws=0, **options)
    first, second = (plain.outputs(ids(row["source"])) for row in rows)
    ablated = None
    if using != "source":
        weight = 0.5 if using == "mean" else 0
        ablated = {name: weight * (first[name] + second[name]) for name in first}
    positions = slice(None) if at is None else at
    expected = [plain_run(plain, row, edges.__contains__, ablated, positions) for row in rows]
    assert result.by_row == pytest.approx(expected, abs=1e-4)


@every_shape
def test_path_patching(shape):
    pair, plain = built(shape)
    receivers = ["a2.h1<q>", "a1.h3<k>", "a2.h0<v>", "m1"]
    paths = lc.path_patch(pair, ROWS[:2], to=receivers, **TASK)
    assert paths.senders == list(plain.outputs([0]))[:11]
    for row, values in zip(ROWS, paths.by_row, strict=False):
        expected = []
        for sender in paths.senders:
            removed = {f"{sender}->{receiver}" for receiver in receivers}
            expected.append(plain_run(plain, row, lambda edge, gone=removed: edge not in gone))
        assert np.ptp(expected) > 0.01
        assert values == pytest.approx(expected, abs=1e-4)


def test_each_edge_within_a_circuit_and_each_size():
    pair, plain = built("llama")
    scores = lc.attribute(pair, ROWS[:1], **TASK)
    circuit, row = scores.circuit(30), ROWS[1]
    result = lc.faithfulness(pair, [row], circuit, draws=0, minimality=True, curve=True, **TASK)
    edges = set(circuit.edges)
    without = [plain_run(plain, row, (edges - {edge}).__contains__) for edge in circuit.edges]
    assert result._runs["without_part"][0] == pytest.approx(without, abs=1e-4)
    for share, value in zip([0.1, 0.2, 0.5, 1], result._runs["by_size"][0, -4:], strict=True):
        kept = set(scores.circuit(int(share * len(scores.edges))).edges)
        assert value == pytest.approx(plain_run(plain, row, kept.__contains__), abs=1e-4)


@pytest.mark.parametrize(
    "strategy",
    [strategies.REUSE_PREFIXES, strategies.SKIP_BLOCKS, strategies.ONE_AT_A_TIME],
    ids=lambda strategy: strategy.name,
)
def test_answers_of_several_tokens_by_each_strategy(strategy, monkeypatch):
    monkeypatch.setattr(Passes, "strategies", lambda *_: [strategy])
    pair, plain = built("llama")
    rows = [row | {"answer": "pqr", "foil": "st"} for row in ROWS[:2]]
    edges = some_edges(plain, 0.4)
    result = lc.faithfulness(pair, rows, circuit_of(edges), draws=0, **TASK)
    scores = lc.attribute(pair, rows, method="eap", **TASK)
    for number, row in enumerate(rows):
        value, edge_scores = 0, 0
        for sign, answer in ((1, row["answer"]), (-1, row["foil"])):
            text, source = (ids(row[key] + answer[:-1]) for key in ("text", "source"))
            tokens = TOKENIZER.encode(answer)

            def metric(log_probabilities, tokens=tokens):
                return log_probabilities[range(-len(tokens), 0), tokens].sum()

            with torch.no_grad():
                value += sign * metric(
                    plain.run(text, edges.__contains__, plain.outputs(source))[0]
                )
            edge_scores += sign * np.array([*plain.scores(text, source, metric, [1]).values()])
        assert result.by_row[number] == pytest.approx(float(value), abs=1e-4)
        assert scores.by_row[number] == pytest.approx(edge_scores, abs=1e-4)


def test_the_kl_divergence_from_the_whole_model():
    pair, plain = built("gpt2")
    row, edges = ROWS[0], some_edges(plain, 0.5)
    whole = plain.run(ids(row["text"]))[0][-1].detach()

    def divergence(log_probabilities):
        return (whole.exp() * (whole - log_probabilities[-1])).sum()

    options = {"source": "source", "metric": "kl"}
    result = lc.faithfulness(pair, [row], circuit_of(edges), draws=0, **options)
    with torch.no_grad():
        run = plain.run(ids(row["text"]), edges.__contains__, plain.outputs(ids(row["source"])))
    assert result.by_row[0] == pytest.approx(float(divergence(run[0])), abs=1e-5)
    expected = plain.scores(ids(row["text"]), ids(row["source"]), divergence, [0, 0.5])
    scores = lc.attribute(pair, [row], steps=2, **options)
    assert scores.by_row[0] == pytest.approx(list(expected.values()), abs=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma2"])
def test_a_circuit_of_heads(kind):
    model = tiny_models.with_head(kind)
    plain, rows = Plain(model), ROWS[1:]
    kept = {(2, 1): -1, (2, 3): -1, (1, 0): 3, (0, 2): 3}
    circuit = lc.Circuit.from_heads({"last": ["2.1", "2.3"], 3: ["1.0", "0.2"]})
    result = lc.faithfulness((model, TOKENIZER), rows, circuit, draws=3, necessity=True, **TASK)

    def ablation(row, block, is_knockout):
        source = plain.state(ids(row["source"]), "heads", block).view(6, 4, -1)
        is_in_circuit = torch.zeros(6, 4, dtype=torch.bool)
        for (its_block, head), position in kept.items():
            is_in_circuit[position, head] |= its_block == block
        is_ablated = is_in_circuit == is_knockout

        def change(states):
            states.view(6, 4, -1)[is_ablated] = source[is_ablated]

        return "heads", block, change

    for is_knockout, values in ((False, result.by_row), (True, result.knocked_out)):
        for row, value in zip(rows, values, strict=True):
            edits = [ablation(row, block, is_knockout) for block in range(3)]
            expected = difference(row, plain.logits(ids(row["text"]), *edits))
            assert value == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize(
    "kind", ["mistral", "qwen3", "gemma", "phi3", "granite", "bloom", "mixtral"]
)
def test_an_edge_to_the_logits_is_a_direct_effect_in_other_architectures(kind):
    model = tiny_models.with_head(kind, **{"granite": {"residual_multiplier": 0.5}}.get(kind, {}))
    plain, row = Plain(model), ROWS[0]
    paths = lc.path_patch((model, TOKENIZER), [row], to="logits", **TASK)
    text, source = (plain.state(ids(row[key]), "mlp", 1) for key in ("text", "source"))
    change = getattr(model.config, "residual_multiplier", 1) * (source - text)
    logits = plain.logits(ids(row["text"]), ("residual", 3, lambda states: states.add_(change)))
    value = paths.by_row[0, paths.senders.index("m1")]
    assert value == pytest.approx(float(difference(row, logits)), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("gemma2", "normalises the sum of its heads"),
        ("mamba", "do not add up"),
        ("bert", "normalises"),
    ],
)
def test_an_architecture_without_such_a_graph_is_refused_by_name(kind, cause):
    tokenizer, rows = tiny_models.tokenizer(), ROWS
    if kind == "bert":
        tokenizer.add_special_tokens({"mask_token": "z"})
        rows = [{"text": "abz", "source": "acz", "answer": "p", "foil": "q"}]
    with pytest.raises(lc.LayerclaimsError, match=rf"\({kind}\) has no graph of edges.*{cause}"):
        lc.attribute((tiny_models.with_head(kind), tokenizer), rows, **TASK)


def test_a_model_that_fails_the_check_of_every_edge_is_refused():
    """This attention also reads the stream through a gate, which no edge describes."""
    model = tiny_models.with_head("llama")
    attention = model.model.layers[1].self_attn
    project = attention.q_proj.forward
    attention.q_proj.forward = lambda states: project(states) * states[..., :1].sigmoid()
    with pytest.raises(lc.LayerclaimsError, match="keeping every edge did not reproduce"):
        lc.attribute((model, TOKENIZER), ROWS, **TASK)
