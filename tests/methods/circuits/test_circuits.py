"""Finding, testing and registering a circuit, as a user does it."""

import itertools
import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402
from user_project import UserProject  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.methods.circuits.backend import GraphPasses  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
SCORING = {"answer": "answer", "foil": "foil", "glue": True, "group": "template"}
TASK = {"source": "source", **SCORING}


def rows(letters):
    """Each letter is a group. The last letter of the text differs in the source."""
    return [
        {"text": f"{first}{second} x", "source": f"{first}{second} y", "template": first}
        | {"answer": "p", "foil": "q", "half": "train" if first < "i" else "test"}
        for first, second in itertools.product(letters, "01")
    ]


TRAIN, TEST, FRESH = rows("abcdefgh"), rows("ijklmnop"), rows("qrstuvwz")


def saved(folder, kind, **settings):
    """Save a tiny model that has begun to learn to put "p" after "x" and "q" after "y"."""
    model, tokenizer = tiny_models.with_head(kind, **settings), tiny_models.tokenizer()
    texts = [row[column] for row in rows("abcdefghijklmnop") for column in ("text", "source")]
    ids = torch.tensor([[0, *tokenizer.encode(text)] for text in texts])
    answers = torch.tensor(tokenizer.encode("pq" * (len(texts) // 2)))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(8):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(ids).logits[:, -1], answers).backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lc.load(saved(tmp_path_factory.mktemp("llama"), "llama"))


@pytest.fixture
def scores(model):
    return lc.attribute(model, TRAIN, **TASK)


def test_a_circuit_has_the_edges_of_largest_absolute_mean_score(scores):
    means = dict(zip(scores.edges, np.abs(scores.by_row.mean(axis=0)), strict=True))
    strongest = sorted(means, key=means.get, reverse=True)[:40]
    edges = scores.circuit(40).edges
    assert edges == [edge for edge in strongest if edge in edges]
    assert len(edges) > 20
    assert scores.to_frame().index[:40].tolist() == strongest


def test_each_statistic_follows_its_definition(model, scores):
    tests = {"necessity": True, "minimality": True, "curve": True}
    result = lc.faithfulness(model, TEST, scores.circuit(40), draws=19, **tests, **TASK)
    whole = lc.score(model, TEST, **SCORING).by_row.mean()
    empty = lc.score(model, TEST, text="source", **SCORING).by_row.mean()
    kept, gap = result.by_row.mean(), whole - empty
    assert result.faithfulness.value == pytest.approx((kept - empty) / gap, abs=1e-3)
    assert result.share_of_model.value == pytest.approx(kept / whole, abs=1e-3)
    assert result.effect.value == pytest.approx(kept - whole, abs=1e-4)
    assert result.necessity.value == pytest.approx((whole - result.knocked_out.mean()) / gap, 1e-3)
    as_faithful = np.sum(result.null >= result.faithfulness.value)
    assert result.faithfulness.pvalue == pytest.approx((1 + as_faithful) / 20)

    edge, *others = result.circuit.edges
    without = lc.faithfulness(model, TEST, lc.Circuit.from_edges(others), draws=0, **TASK)
    lost = result.faithfulness.value - without.faithfulness.value
    assert result.minimality[str(edge)].value == pytest.approx(lost, abs=1e-4)

    shares, curve = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]) / 100, result.curve.value
    assert curve[[0, -1]] == pytest.approx([0, 1], abs=1e-3)
    assert result.cpr.value == pytest.approx(np.trapezoid(curve, shares))
    assert result.cmd.value == pytest.approx(np.trapezoid(np.abs(1 - curve), shares))
    assert "faithfulness: " in repr(result)
    assert result.plot().axes[0].get_xscale() == "log"


def test_the_rank_counts_from_the_most_faithful_circuit_if_the_gap_is_negative(model, scores):
    swapped = TASK | {"answer": "foil", "foil": "answer"}
    first, second = (
        lc.faithfulness(model, TEST, scores.circuit(60), draws=19, **task).faithfulness
        for task in (TASK, swapped)
    )
    assert first.pvalue == second.pvalue == 0.05
    assert first.value == pytest.approx(second.value)


def test_a_result_has_only_the_tests_that_were_run(model, scores):
    result = lc.faithfulness(model, TEST, scores.circuit(40), draws=0, **TASK)
    assert not {"necessity", "minimality", "curve", "cpr", "null"} & set(dir(result))
    assert result.faithfulness.pvalue is None
    with pytest.raises(AttributeError, match="Set `necessity` to true"):
        _ = result.necessity


def test_faithfulness_is_undefined_if_text_and_source_score_alike(model, scores):
    swapped = [row | {"text": row["source"], "source": row["text"]} for row in TEST]
    result = lc.faithfulness(model, TEST + swapped, scores.circuit(40), draws=3, **TASK)
    assert np.isnan(result.faithfulness.value)
    assert "nothing for a circuit to recover" in str(result.faithfulness.defect)
    assert "nothing for a circuit to recover" in repr(result)
    assert "nothing for a circuit to recover" in result._repr_html_()


@pytest.mark.parametrize("route", ["itself", "its edges", "its heads", "the frame", "a file"])
@pytest.mark.parametrize("shared", ["text", "group"])
def test_a_circuit_remembers_the_rows_that_chose_it(model, scores, tmp_path, route, shared):
    circuit = scores.circuit(40)
    if route == "its edges":
        circuit = lc.Circuit.from_edges(circuit.edges[:20])
    elif route == "its heads":
        circuit = lc.Circuit.from_heads({"last": circuit.heads})
    elif route == "the frame":
        circuit = lc.Circuit.from_edges(scores.to_frame().index[:20])
    elif route == "a file":
        circuit.to_json(tmp_path / "circuit.json")
        assert TRAIN[0]["text"] not in (tmp_path / "circuit.json").read_text()
        circuit = lc.Circuit.from_json(tmp_path / "circuit.json")
    table = [
        *TEST,
        TRAIN[0] | {"template": "new"} if shared == "text" else FRESH[0] | {"template": "a"},
    ]
    with pytest.raises(lc.LayerclaimsError, match=f" on rows that share 1 {shared}.*same_rows"):
        lc.faithfulness(model, table, circuit, draws=0, **TASK)
    allowed = lc.faithfulness(model, table, circuit, draws=0, same_rows=True, **TASK)
    assert "on the rows that chose the circuit" in allowed.faithfulness.note


def test_the_curve_is_chosen_by_the_rows_even_if_the_circuit_is_not(model, scores):
    everything = scores.circuit(len(scores.edges))
    whole = lc.faithfulness(model, TRAIN, everything, draws=0, **TASK)
    assert float(whole.faithfulness.value) == pytest.approx(1, abs=1e-3)
    for circuit in (everything, scores.circuit(0)):
        with pytest.raises(lc.LayerclaimsError, match="found on rows that share"):
            lc.faithfulness(model, TRAIN, circuit, draws=0, curve=True, **TASK)


def test_heads_from_a_sweep_remember_their_rows_too(model):
    heads = lc.patch(model, TRAIN, site="heads", **TASK).cells(3)
    with pytest.raises(lc.LayerclaimsError, match="heads were chosen on rows that share"):
        lc.faithfulness(model, TRAIN, lc.Circuit.from_heads({"last": heads}), **TASK)


@pytest.mark.parametrize("settings", [{"seed": 1}, {"num_hidden_layers": 4}])
def test_a_circuit_from_another_model_is_refused(scores, tmp_path, settings):
    other = saved(tmp_path, "llama", **settings)
    with pytest.raises(lc.LayerclaimsError, match="another model"):
        lc.faithfulness(other, TEST, scores.circuit(40), draws=0, **TASK)
    carried = lc.Circuit.from_edges(scores.circuit(40).edges)
    assert lc.faithfulness(other, TEST, carried, draws=0, **TASK).by_row.shape == (16,)


@pytest.mark.parametrize(
    ("edge", "message"),
    [
        ("a9.h0->logits", "no edge a9.h0->logits. It has blocks 0 to 2, each with heads 0 to 3"),
        ("m1->a1.h0<q>", "m1 does not come before a1.h0<q>"),
    ],
)
def test_an_edge_that_the_model_lacks_is_refused(model, edge, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        lc.faithfulness(model, TEST, lc.Circuit.from_edges([edge]), **TASK)


def test_a_parallel_block_has_no_edge_from_its_heads_to_its_mlp():
    pair = tiny_models.with_head("gpt_neox"), tiny_models.tokenizer()
    with pytest.raises(lc.LayerclaimsError, match="run in parallel"):
        lc.faithfulness(pair, TEST, lc.Circuit.from_edges(["a1.h0->m1"]), **TASK)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (lc.attribute, {"method": "eap", "steps": 3}, "`steps` would be ignored"),
        (lc.attribute, {"method": "acdc"}, "unknown method 'acdc'"),
        (lc.attribute, {"metric": "accuracy", "foil": None}, "has no gradient"),
        (lc.attribute, {"source": "template"}, "row 0 has 5 tokens, and its source has 2"),
        (lc.attribute, {"source": "text"}, "Give sources that differ"),
        (lc.path_patch, {"to": "a1.h1"}, "is not a receiver"),
        (lc.path_patch, {"to": ["m7"]}, "no receiver m7"),
        (lc.faithfulness, {"circuit": ["m0->logits"]}, "must be a Circuit"),
        (lc.faithfulness, {"using": "zero"}, "takes no source"),
        (lc.faithfulness, {"within": "template"}, "`within` says which rows are averaged"),
        (lc.faithfulness, {"curve": True}, "has no score for each"),
        (lc.faithfulness, {"source": "template"}, "do not line up"),
        (lc.faithfulness, {"circuit": lc.Circuit.from_heads({"last": "1.7"})}, "no head 1.7"),
    ],
)
def test_bad_input_is_explained(model, function, arguments, message):
    if function is lc.faithfulness:
        arguments = {"circuit": lc.Circuit.from_edges(["m0->logits"])} | arguments
    with pytest.raises(lc.LayerclaimsError, match=message):
        function(model, TEST, **TASK | arguments)


def test_a_cached_result_is_served_only_for_the_same_circuit_and_receivers(model, capsys):
    first, second = (
        lc.Circuit.from_edges([f"m{block}->logits", f"input->m{block}"]) for block in (0, 1)
    )
    results = [lc.faithfulness(model, TEST, c, draws=0, **TASK) for c in (first, second, first)]
    paths = [lc.path_patch(model, TEST, to=to, **TASK) for to in ("a1.h0<q>", "a1.h0<v>")]
    assert capsys.readouterr().err.count("ran on 16 of 16 rows") == 4
    assert np.array_equal(results[0].by_row, results[2].by_row)
    assert not np.allclose(results[0].by_row, results[1].by_row)
    assert not np.allclose(paths[0].by_row, paths[1].by_row)


def test_batches_are_halved_when_memory_runs_out(model, scores, monkeypatch):
    execute, sizes = GraphPasses.execute, []

    def with_little_memory(self, work, prompts, *arguments, **options):
        if len(prompts) > 3:
            raise torch.OutOfMemoryError("out of memory")
        sizes.append(len(prompts))
        return execute(self, work, prompts, *arguments, **options)

    monkeypatch.setattr(GraphPasses, "execute", with_little_memory)
    again = lc.attribute((model.model, model.tokenizer), TRAIN, **TASK)
    assert max(sizes) == 2
    assert again.by_row == pytest.approx(scores.by_row, abs=1e-5)


def test_half_precision_is_close_and_reports_its_error(model):
    half = lc.load(model.name, dtype="bfloat16")
    scores = lc.attribute(half, TRAIN, **TASK)
    expected = lc.attribute(model, TRAIN, **TASK)
    assert np.abs(scores.mean - expected.mean).max() < 0.05 * np.abs(expected.mean).max()
    results = [lc.faithfulness(m, TEST, scores.circuit(40), draws=3, **TASK) for m in (half, model)]
    assert results[0].by_row == pytest.approx(results[1].by_row, abs=0.05)
    assert 0 < results[0].precision_error < 0.05


def test_the_figures_name_what_they_show(model, scores):
    circuit = scores.circuit(40)
    assert {text.get_text() for text in circuit.plot().axes[0].texts} == {*circuit.nodes, "logits"}
    heads = lc.Circuit.from_heads({"last": ["2.1"], 3: ["1.0", "0.2"]})
    assert [line.get_label() for line in heads.plot().axes[0].lines] == ["last", "3"]
    paths = lc.path_patch(model, TRAIN, to="logits", **TASK)
    image = paths.plot().axes[0].images[0].get_array()
    assert image[2, 3] == pytest.approx(paths["a1.h3"].value)
    assert image[1, 4] == pytest.approx(paths["m0"].value)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return UserProject(tmp_path, "circuit")


@pytest.mark.parametrize("kind", ["edges", "heads", "paths", "stability"])
def test_a_registered_result_has_the_notebooks_numbers(model, scores, project, kind):
    if kind == "stability":
        study = lc.register(scores, "circuit", metric="stability", cell=30, above=0.1)
        registered = lc.texts.attribution(study.selected[0], "circuit").stability(30)
        expected = scores.stability(30)
    elif kind == "paths":
        result = lc.path_patch(model, TEST, to=["a2.h1<v>"], **TASK)
        study = lc.register(result, "circuit", cell="m0", excludes=0)
        registered, expected = lc.texts.experiment(study.selected[0], "circuit")["m0"], result["m0"]
    else:
        circuit = (
            scores.circuit(40) if kind == "edges" else lc.Circuit.from_heads({-1: ["2.1", "0.0"]})
        )
        options = {"draws": 5, "necessity": True, "curve": kind == "edges"}
        result = lc.faithfulness(model, TEST, circuit, **options, **TASK)
        study = lc.register(result, "circuit", metric="necessity", above=0.1)
        registered = lc.texts.faithfulness(study.selected[0], "circuit").necessity
        expected = result.necessity
    assert float(registered.value) == pytest.approx(float(expected.value))
    assert float(registered.low) == pytest.approx(float(expected.low))


def test_no_claim_can_be_registered_on_a_score(scores, project):
    with pytest.raises(lc.LayerclaimsError, match="no claim may rest on one"):
        lc.register(scores, "circuit", cell="m0->logits", below=0)


def test_a_registered_circuit_is_locked_with_its_file_and_its_rows(model, scores, project):
    result = lc.faithfulness(model, TEST, scores.circuit(60), draws=39, **TASK)
    study = lc.register(result, "circuit", above=0.3, p_below=0.05, rows=FRESH)
    assert study.registration.claims["circuit"].status == "registered"
    project.layerclaims("extract", "circuit")
    project.pytest("--claims-record")
    assert lc.load_results("reports/latest").verdicts.verdict.tolist() == ["supported"]

    content = json.loads(project.read("data/circuit-circuit.json"))
    content["edges"].popitem()
    project.write("data/circuit-circuit.json", json.dumps(content))
    assert "changed since its lock" in project.pytest("--claims-gate", status=1)


def test_the_verdict_says_that_a_circuit_was_tested_on_its_own_rows(model, scores, project):
    result = lc.faithfulness(model, TRAIN, scores.circuit(60), draws=0, same_rows=True, **TASK)
    lc.register(result, "circuit", above=0.3)
    assert "rows that chose" in project.pytest("--claims-record")
    assert "rows that chose" in lc.load_results("reports/latest").cells.note[0]
    project.write(
        project.registration, project.read(project.registration).replace("same_rows = true", "")
    )
    refusal = project.layerclaims("extract", "circuit", status=1)
    assert "the circuit was found on rows that share 16 texts" in refusal


STUDY = """
format = 2
title = "A circuit"
stimuli.kind = "texts"
cohorts.main.models = ["tiny"]
models.tiny.load = "{model}"

[stimuli.experiments.scores]
method = "eap"
only = {{ half = "train" }}
{task}

[stimuli.experiments.tests]
method = "faithfulness"
only = {{ half = "{tested}" }}
circuit = {{ of = "scores", top = 40 }}
draws = 39
minimality = true
curve = true
{task}

[claims.faithful]
statement = "It is faithful."
status = "registered"
criterion = {{ above = 0.3, p_below = 0.05 }}
"""
STUDY_TASK = """file = "rows.jsonl"
source = "source"
answer = "answer"
foil = "foil"
glue = true
group = "template"
"""
STUDY_TEST = """
import pytest
from layerclaims import texts

@pytest.mark.claim("faithful")
def test_it(claim, model):
    claim.check(texts.faithfulness(model, "tests").faithfulness)
"""


def write_study(project, model, tested):
    project.write("rows.jsonl", "\n".join(map(json.dumps, TRAIN + TEST)))
    registration = STUDY.format(model=model.name, task=STUDY_TASK, tested=tested)
    project.write(project.registration, registration)
    project.write(project.tests, STUDY_TEST)


def test_a_study_finds_a_circuit_in_one_experiment_and_tests_it_in_another(model, project):
    write_study(project, model, "test")
    project.layerclaims("extract", "circuit")
    registered = lc.texts.faithfulness(lc.open_study("circuit").selected[0], "tests")
    circuit = lc.attribute(model, TRAIN, method="eap", **TASK).circuit(40)
    expected = lc.faithfulness(model, TEST, circuit, draws=39, **TASK)
    assert registered.circuit.edges == circuit.edges
    assert registered.null == pytest.approx(expected.null, abs=1e-4)
    with pytest.raises(lc.LayerclaimsError, match="found on rows that share"):
        lc.faithfulness(model, TRAIN, registered.circuit, draws=0, **TASK)


def test_a_study_cannot_ask_for_the_lowest_edges(model, project):
    write_study(project, model, "test")
    registration = project.read(project.registration).replace("top = 40", "top = -40")
    project.write(project.registration, registration)
    with pytest.raises(lc.LayerclaimsError, match="`top` must be positive"):
        lc.open_study("circuit")


def test_a_rehearsal_takes_a_circuit_and_unequal_parts_of_one_file(model, project):
    write_study(project, model, "test")
    project.write("rows.jsonl", "\n".join(map(json.dumps, TRAIN + TEST[:-2])))
    for half in ("train", "test"):
        sweep = f'\n[stimuli.experiments.{half}]\nmethod = "patch"\nonly.half = "{half}"\n'
        project.write(project.registration, project.read(project.registration) + sweep + STUDY_TASK)
    assert "supported in 0 of 20 placebos" in project.layerclaims(
        "rehearse", "circuit", "--count", "20"
    )


@pytest.mark.parametrize(
    ("tested", "message"),
    [("train", "the circuit was found on rows that share"), ("tset", "did you mean 'test'")],
)
def test_a_study_of_the_wrong_rows_is_refused(model, project, tested, message):
    write_study(project, model, tested)
    assert message in project.layerclaims("extract", "circuit", status=1)
