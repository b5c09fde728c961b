"""The graph, its pruning, random circuits, and a circuit's file."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerclaims as lc
from layerclaims.methods.circuits.graph import Graph
from layerclaims.methods.circuits.random_circuits import RandomCircuits, shuffled_heads

GRAPHS = st.builds(Graph, st.integers(1, 4), st.integers(1, 3), st.booleans())


def on_a_path(names):
    """Keep the edges whose sender the input reaches, and whose receiver reaches the logits."""
    pairs = {name: name.partition("<")[0].split("->") for name in names}
    reached, reaching = {"input"}, {"logits"}
    for _ in names:
        reached |= {receiver for sender, receiver in pairs.values() if sender in reached}
        reaching |= {sender for sender, receiver in pairs.values() if receiver in reaching}
    return [name for name, (start, end) in pairs.items() if start in reached and end in reaching]


@pytest.mark.parametrize(
    ("graph", "count"),
    [
        (Graph(12, 12), 32_491),  # gpt2, as Hanna, Pezzelle and Belinkov count it
        (Graph(24, 14), 179_749),  # Qwen2.5-0.5B and Llama-3.1-8B, as MIB counts them
        (Graph(32, 32), 1_592_881),
        (Graph(12, 12, is_parallel=True), 32_491 - 12 * 12),
    ],
)
def test_the_number_of_edges(graph, count):
    assert graph.edge_count == graph.has_edge.sum() == count


def test_too_many_edges_are_refused():
    with pytest.raises(lc.LayerclaimsError, match="edges, and the limit is 2,000,000"):
        Graph(80, 64)


@given(GRAPHS, st.integers(0, 1000), st.floats(0, 0.5))
def test_pruning_keeps_just_the_edges_that_lie_on_a_path(graph, seed, share):
    edges = np.flatnonzero(np.random.default_rng(seed).random(graph.edge_count) < share)
    assert graph.edge_numbers(graph.names_of(edges)).tolist() == edges.tolist()
    assert graph.names_of(graph.pruned(edges)) == on_a_path(graph.names_of(edges))


@given(GRAPHS, st.integers(0, 1000), st.floats(0, 1))
def test_a_random_circuit_has_its_size_and_is_made_of_paths(graph, seed, share):
    size = round(share * graph.edge_count)
    names = graph.names_of(RandomCircuits(graph, np.random.default_rng(seed)).circuit(size))
    assert len(set(names)) == size
    assert on_a_path(names) == names


def test_a_path_leaves_the_input_by_each_edge_alike():
    graph = Graph(1, 2)
    drawer = RandomCircuits(graph, np.random.default_rng(0))
    counts = Counter()
    for _ in range(4000):
        names = graph.names_of(np.array(list(drawer.path())))
        counts.update(name for name in names if name.startswith("input"))
    assert list(counts.values()) == pytest.approx([500] * 8, abs=80)


def test_random_heads_keep_their_blocks_and_stay_distinct():
    heads = [(1, 0), (1, 2), (1, 0), (3, 1)]
    drawn = [shuffled_heads(heads, 4, np.random.default_rng(seed)) for seed in range(50)]
    assert all([block for block, _ in draw] == [1, 1, 1, 3] for draw in drawn)
    assert all(draw[0] == draw[2] != draw[1] for draw in drawn)
    assert {draw[3][1] for draw in drawn} == {0, 1, 2, 3}


@pytest.mark.parametrize("name", ["a1.h1", "m0 -> m1", "m0->a1.h1", "logits->m1", "m01->m2", 3])
def test_a_name_that_is_no_edge_is_refused(name):
    with pytest.raises(lc.LayerclaimsError, match="is not an edge"):
        lc.Circuit.from_edges([name])


def library_file(path, **changes):
    """Write a model of one block and one head as the EAP-IG library does."""
    receivers = {"input": ["a0.h0<q>", "a0.h0<k>", "a0.h0<v>", "m0", "logits"]}
    receivers |= {"a0.h0": ["m0", "logits"], "m0": ["logits"]}
    names = [f"{sender}->{end}" for sender, ends in receivers.items() for end in ends]
    content = {
        "cfg": {"n_layers": 1, "n_heads": 1, "parallel_attn_mlp": False, "d_model": 8},
        "nodes": {node: {"in_graph": node != "a0.h0"} for node in [*receivers, "logits"]},
        "edges": {
            name: {"score": number - 2.5, "in_graph": name in ("input->m0", "m0->logits")}
            for number, name in enumerate(names)
        },
    }
    path.write_text(json.dumps(content | changes))
    return content


def test_the_librarys_file_is_read_and_written_again(tmp_path):
    content = library_file(tmp_path / "theirs.json")
    circuit = lc.Circuit.from_json(tmp_path / "theirs.json")
    assert circuit.edges == ["input->m0", "m0->logits"]
    circuit.to_json(tmp_path / "ours.json")
    written = json.loads((tmp_path / "ours.json").read_text())
    assert {key: written[key] for key in content} == content


def test_a_circuit_that_was_built_by_hand_can_be_saved(tmp_path):
    edges = ["m0->logits", "input->m0"]
    lc.Circuit.from_edges(edges).to_json(tmp_path / "circuit.json")
    assert lc.Circuit.from_json(tmp_path / "circuit.json").edges == edges


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": {"m0->m4": {"in_graph": True}}}, "no edge m0->m4"),
        ({"edges": {"m0->logits": {"in_graph": "no"}}}, "in_graph: must be a valid boolean"),
        ({"edges": {"m0->logits": {"score": 1}}}, "in_graph: this key is required"),
        ({"edges": ["m0->logits"]}, "edges: must be"),
        ({"nodes": {"m0": {"in_graph": True, "neurons": [1, 0]}}}, "only some neurons of m0"),
    ],
)
def test_a_bad_file_is_refused_by_its_name(tmp_path, changes, message):
    library_file(tmp_path / "bad.json", **changes)
    with pytest.raises(lc.LayerclaimsError, match=f"bad.json: .*{message}"):
        lc.Circuit.from_json(tmp_path / "bad.json")
