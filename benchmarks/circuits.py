"""Time attribution and the test of a circuit, in plain forward passes of the same batch.

Usage: python benchmarks/circuits.py [MODEL ...] [--peer] [--default-kernel] [--draws N]

The batch is 32 prompts of 14 tokens, which first differ at the tenth. A plain pass computes only
the last position's logits. Our time is that of a whole call on a loaded model, with an empty cache.
`--peer` also times EAP in TransformerLens. `--default-kernel` keeps our linear layers off oneDNN.
"""

import argparse
import statistics

import numpy as np
import torch
from common import empty_cache, timed
from name_prompts import prompts, token_ids

import layerclaims as lc
from layerclaims.models.tuning import Tuning

TASK = {"source": "source", "answer": "answer", "foil": "foil", "bos": False}
PEER_ROWS = 4  # TransformerLens is timed on so many prompts, which stand for all 32


def in_passes(plain_pass, call, repeats):
    """Time a call between plain passes. Return its median cost in passes, and its result."""
    costs = []
    for _ in range(repeats):
        pass_times = [timed(plain_pass)[0] for _ in range(2)]
        with empty_cache():
            seconds, result = timed(call)
        pass_times += [timed(plain_pass)[0] for _ in range(2)]
        costs.append(seconds / statistics.median(pass_times))
    return statistics.median(costs), result


def scores_by_transformer_lens(bridge, table):
    """Return the score of each sender's edge to head 0's query in the last block, by EAP.

    Every edge is scored, from a gradient at each head's own copy of the stream.
    """
    blocks = range(bridge.cfg.n_layers)
    senders = ["blocks.0.hook_in"]
    receivers = []
    for block in blocks:
        senders += [f"blocks.{block}.attn.hook_result", f"blocks.{block}.hook_mlp_out"]
        receivers += [f"blocks.{block}.attn.hook_{letter}_input" for letter in "qkv"]
        receivers.append(f"blocks.{block}.hook_mlp_in")
    receivers.append(f"blocks.{blocks[-1]}.hook_out")

    def run(column, names):
        states = {}
        hooks = [(name, lambda x, hook, name=name: states.update({name: x})) for name in names]
        ids = token_ids(bridge.tokenizer, table[column], bridge.cfg.device)
        return bridge.run_with_hooks(ids, fwd_hooks=hooks)[:, -1], states

    def by_node(states):
        return states if states.ndim == 4 else states[:, :, None]

    with torch.no_grad():
        _, on_source = run("source", senders)
    logits, on_text = run("text", senders + receivers)
    answers, foils = (token_ids(bridge.tokenizer, table[key], "cpu") for key in ("answer", "foil"))
    metric = (logits.gather(1, answers) - logits.gather(1, foils)).sum()
    gradients = torch.autograd.grad(metric, [on_text[name] for name in receivers])
    differences = torch.cat([by_node(on_source[n] - on_text[n].detach()) for n in senders], dim=2)
    scores = [torch.einsum("bpsw,bprw->brs", differences, by_node(g)) for g in gradients]
    return scores[receivers.index(f"blocks.{blocks[-1]}.attn.hook_q_input")][:, 0].numpy()


def time_transformer_lens(name, table, plain_pass, our_scores):
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(name, device="cpu", dtype=torch.float32)
    bridge.set_use_attn_result(True)
    bridge.set_use_split_qkv_input(True)
    bridge.set_use_hook_mlp_in(True)
    rows = table[:PEER_ROWS]
    cost, scores = in_passes(plain_pass, lambda: scores_by_transformer_lens(bridge, rows), 2)
    receiver = f"->a{bridge.cfg.n_layers - 1}.h0<q>"
    ours = our_scores.by_row[:PEER_ROWS, [edge.endswith(receiver) for edge in our_scores.edges]]
    error = np.abs(ours - scores[:, : ours.shape[1]]).max()
    print(
        f"  TransformerLens, EAP: {cost * len(table) / PEER_ROWS:.1f} passes (apart by {error:.0e})"
    )


def measure(name, arguments):
    model, train = lc.load(name), prompts(32)
    held_out = train.replace("When", "After", regex=True)
    ids = token_ids(model.tokenizer, train.text, model.device)

    @torch.no_grad()
    def plain_pass():
        return float(model.model(ids, logits_to_keep=1, use_cache=False).logits.sum())

    def attribute(method):
        return lc.attribute(model, train, method=method, **TASK)

    with empty_cache():
        lc.score(model, train[:2], answer="answer")  # Imports are not timed.
    print(f"{name}: a plain pass takes {min(timed(plain_pass)[0] for _ in range(3)):.2f} s")
    cost, _ = in_passes(plain_pass, lambda: attribute("eap"), 1)
    print(f"  EAP, the first time, with the checks of the model: {cost:.1f} passes")
    cost, scores = in_passes(plain_pass, lambda: attribute("eap"), 5)
    print(f"  EAP, {len(scores.edges):,} edges: {cost:.2f} passes", flush=True)
    if arguments.peer:
        time_transformer_lens(name, train, plain_pass, scores)
    cost, scores = in_passes(plain_pass, lambda: attribute("eap-ig"), 5)
    print(f"  EAP-IG, 5 steps: {cost:.2f} passes", flush=True)

    size = 200
    while len(scores.circuit(size)) < 200:  # Pruning drops some edges.
        size += 1
    circuit = scores.circuit(size)
    cost, _ = in_passes(
        plain_pass,
        lambda: lc.faithfulness(model, held_out, circuit, draws=arguments.draws, **TASK),
        1,
    )
    print(f"  {len(circuit)} edges against {arguments.draws} random circuits: {cost:.1f} passes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "models", nargs="*", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
    )
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--default-kernel", action="store_true")
    parser.add_argument("--draws", type=int, default=99)
    arguments = parser.parse_args()
    if arguments.default_kernel:
        tuning_of = Tuning.of
        Tuning.of = lambda device, dtype: tuning_of(device, dtype)._replace(one_dnn=False)
    for model_name in arguments.models:
        measure(model_name, arguments)
