"""Time attribution and the test of a circuit, in plain forward passes of the same batch.

Usage: python benchmarks/circuits.py [MODEL ...] [--peer] [--default-kernel] [--draws N]

The batch is 32 prompts of 14 tokens, which first differ at the tenth. A plain pass computes only
the last position's logits. Our time is that of a whole call on a loaded model, with an empty cache.
`--peer` also times EAP in TransformerLens. `--default-kernel` keeps our linear layers off oneDNN.
"""

import argparse
import functools
import statistics

import numpy as np
import torch
from common import empty_cache, timed, times_of
from name_prompts import prompts, token_ids

import layerclaims as lc
from layerclaims.models.tuning import Tuning

TASK = {"source": "source", "answer": "answer", "foil": "foil", "bos": False}
CIRCUIT_EDGES = 200
PEER_ROWS = 4  # TransformerLens is timed on so many prompts, which stand for all 32


def in_passes(plain_pass, call, repeats):
    """Time a call between plain passes. Return its median cost in passes, and its result."""
    costs = []
    for _ in range(repeats):
        pass_times = times_of(plain_pass, 2)
        with empty_cache():
            seconds, result = timed(call)
        pass_times += times_of(plain_pass, 2)
        costs.append(seconds / statistics.median(pass_times))
    return statistics.median(costs), result


def scores_by_transformer_lens(bridge, table):
    """Return the score of each sender's edge to head 0's query in the last block, by EAP.

    Every edge is scored, from a gradient at each head's own copy of the stream. The result has the
    shape (rows, senders).
    """
    blocks = range(bridge.cfg.n_layers)
    senders = ["blocks.0.hook_in"]
    receivers = []
    for block in blocks:
        senders += [f"blocks.{block}.attn.hook_result", f"blocks.{block}.hook_mlp_out"]
        receivers += [f"blocks.{block}.attn.hook_{letter}_input" for letter in "qkv"]
        receivers.append(f"blocks.{block}.hook_mlp_in")
    receivers.append(f"blocks.{blocks[-1]}.hook_out")

    def run(column, hook_names):
        """Return the last logits for a column's prompts, and the states at these hooks by name."""
        states = {}

        def record(name, activations, hook):
            states[name] = activations

        hooks = [(name, functools.partial(record, name)) for name in hook_names]
        ids = token_ids(bridge.tokenizer, table[column], bridge.cfg.device)
        logits = bridge.run_with_hooks(ids, fwd_hooks=hooks)
        return logits[:, -1], states

    def by_node(states):
        """Give states the shape (rows, positions, nodes, width). Each head is a node of its own."""
        return states if states.ndim == 4 else states[:, :, None]

    with torch.no_grad():
        _, on_source = run("source", senders)
    logits, on_text = run("text", senders + receivers)
    answer_ids = token_ids(bridge.tokenizer, table["answer"], "cpu")
    foil_ids = token_ids(bridge.tokenizer, table["foil"], "cpu")
    metric = (logits.gather(1, answer_ids) - logits.gather(1, foil_ids)).sum()
    gradients = torch.autograd.grad(metric, [on_text[name] for name in receivers])

    changes_by_hook = [by_node(on_source[name] - on_text[name].detach()) for name in senders]
    changes = torch.cat(changes_by_hook, dim=2)
    scores = {}  # each of shape (rows, the hook's receiving nodes, senders)
    for name, gradient in zip(receivers, gradients, strict=True):
        scores[name] = torch.einsum("bpsw,bprw->brs", changes, by_node(gradient))
    return scores[f"blocks.{blocks[-1]}.attn.hook_q_input"][:, 0].numpy()


def time_transformer_lens(name, table, plain_pass, our_scores):
    """Print the cost of EAP in TransformerLens, and how far its scores are from ours."""
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(name, device="cpu", dtype=torch.float32)
    bridge.set_use_attn_result(True)
    bridge.set_use_split_qkv_input(True)
    bridge.set_use_hook_mlp_in(True)
    rows = table[:PEER_ROWS]
    cost, peer_scores = in_passes(
        plain_pass, lambda: scores_by_transformer_lens(bridge, rows), repeats=2
    )
    cost_of_all_rows = cost * len(table) / PEER_ROWS

    receiver = f"->a{bridge.cfg.n_layers - 1}.h0<q>"
    enters_receiver = [edge.endswith(receiver) for edge in our_scores.edges]
    ours = our_scores.by_row[:PEER_ROWS, enters_receiver]
    sender_count = ours.shape[1]  # The peer also lists senders that come after the receiver.
    error = np.abs(ours - peer_scores[:, :sender_count]).max()
    print(f"  TransformerLens, EAP: {cost_of_all_rows:.1f} passes (apart by {error:.0e})")


def measure(name, with_peer, draws):
    """Print the cost of each kind of attribution on one model, and of testing a circuit."""
    model = lc.load(name)
    train = prompts(32)
    held_out = train.replace("When", "After", regex=True)
    ids = token_ids(model.tokenizer, train.text, model.device)

    @torch.no_grad()
    def plain_pass():
        return float(model.model(ids, logits_to_keep=1, use_cache=False).logits.sum())

    def attribute(method):
        return lc.attribute(model, train, method=method, **TASK)

    with empty_cache():
        lc.score(model, train[:2], answer="answer")  # Imports are not timed.
    print(f"{name}: a plain pass takes {min(times_of(plain_pass, 3)):.2f} s")
    cost, _ = in_passes(plain_pass, lambda: attribute("eap"), repeats=1)
    print(f"  EAP, the first time, with the checks of the model: {cost:.1f} passes")
    cost, scores = in_passes(plain_pass, lambda: attribute("eap"), repeats=5)
    print(f"  EAP, {len(scores.edges):,} edges: {cost:.2f} passes", flush=True)
    if with_peer:
        time_transformer_lens(name, train, plain_pass, scores)
    cost, scores = in_passes(plain_pass, lambda: attribute("eap-ig"), repeats=5)
    print(f"  EAP-IG, 5 steps: {cost:.2f} passes", flush=True)

    size = CIRCUIT_EDGES
    while len(scores.circuit(size)) < CIRCUIT_EDGES:  # Pruning drops some edges.
        size += 1
    circuit = scores.circuit(size)
    test_circuit = functools.partial(lc.faithfulness, model, held_out, circuit, draws=draws, **TASK)
    cost, _ = in_passes(plain_pass, test_circuit, repeats=1)
    print(f"  {len(circuit)} edges against {draws} random circuits: {cost:.1f} passes")


def turn_off_one_dnn():
    """Make layerclaims use torch's default kernel for linear layers, as the other tools do."""
    usual_tuning = Tuning.of

    def tuning_without_one_dnn(device, dtype):
        return usual_tuning(device, dtype)._replace(one_dnn=False)

    Tuning.of = tuning_without_one_dnn


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "models", nargs="*", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
    )
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--default-kernel", action="store_true")
    parser.add_argument("--draws", type=int, default=99)
    arguments = parser.parse_args()
    if arguments.default_kernel:
        turn_off_one_dnn()
    for name in arguments.models:
        measure(name, arguments.peer, arguments.draws)


if __name__ == "__main__":
    main()
