"""Sweeps of activation patching against a loop of plain hooks, TransformerLens and nnsight.

Usage: python benchmarks/sweeps.py [MODEL ...] [--device cuda] [--peers] [--every N]

Every contender has its model loaded, and computes only the last logits where it can. Our time has
tokenizing, the checks on loading and the checks at run time. A peer is timed on
only every Nth cell, evenly over the blocks, which is also compared with ours. Last, a sweep of a
user's own edit is timed against the built-in ablation that does the same.
"""

import argparse
import time
from contextlib import ExitStack

import numpy as np
import torch
from name_prompts import prompts
from transformers import AutoModelForCausalLM, AutoTokenizer

import layerclaims as lc
from layerclaims.models.tuning import Tuning


def timed(function, *arguments):
    start = time.perf_counter()
    found = function(*arguments)
    return found, time.perf_counter() - start


def modules(model, site):
    """Those whose input is the site."""
    is_gpt2 = hasattr(model, "transformer")
    blocks = model.transformer.h if is_gpt2 else model.model.layers
    return [
        b if site == "residual" else b.attn.c_proj if is_gpt2 else b.self_attn.o_proj
        for b in blocks
    ]


def index(site, cell, width):
    return np.s_[:, cell] if site == "residual" else np.s_[:, -1, cell * width : (cell + 1) * width]


def loop(model, site, text, source, metric, cells, width):
    own, states, found = modules(model, site), {}, []
    with ExitStack() as hooks:
        for module in own:
            keep = module.register_forward_pre_hook(lambda m, x: states.update({m: x[0]}))
            hooks.enter_context(keep)
        model(source, logits_to_keep=1, use_cache=False)
    start = time.perf_counter()
    for block, cell in cells:

        def patch(module, args, at=index(site, cell, width)):  # noqa: B008
            x = args[0].clone()
            x[at] = states[module][at]
            return x, *args[1:]

        with own[block].register_forward_pre_hook(patch):
            found.append(metric(model(text, logits_to_keep=1, use_cache=False).logits))
    return np.array(found), time.perf_counter() - start


def with_nnsight(model, site, text, source, metric, cells, width):
    """It skips the blocks below the patch."""
    import nnsight

    wrapped, states, inputs, found = nnsight.NNsight(model), [], [], []
    own, blocks = modules(wrapped, site), modules(wrapped, "residual")
    with wrapped.trace(source, logits_to_keep=1, use_cache=False):
        for module in own:
            states.append(module.input)
    with wrapped.trace(text, logits_to_keep=1, use_cache=False):
        for module in blocks:
            inputs.append(module.input)
    start = time.perf_counter()
    for block, cell in cells:
        with wrapped.trace(text, logits_to_keep=1, use_cache=False):
            for below in range(block):
                blocks[below].skip(inputs[below + 1])
            x, at = own[block].input.clone(), index(site, cell, width)
            x[at] = states[block][at]
            own[block].input = x
            found.append(metric(wrapped.output.logits))
    return np.array(found), time.perf_counter() - start


def with_transformer_lens(model, site, text, source, metric, cells, width):
    """Its bridge to the same weights, with only the hook that a cell needs."""
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(model.name_or_path, device=model.device)
    name = "blocks.{}.hook_in" if site == "residual" else "blocks.{}.attn.o.hook_in"
    wanted = {name.format(block) for block, _ in cells}
    _, states = bridge.run_with_cache(source, names_filter=lambda each: each in wanted)
    found, start = [], time.perf_counter()
    for block, cell in cells:

        def patch(x, hook, at=np.s_[:, cell] if site == "residual" else np.s_[:, -1, cell]):
            x[at] = states[hook.name][at]
            return x

        hooks = [(name.format(block), patch)]
        found.append(metric(bridge.run_with_hooks(text, fwd_hooks=hooks, logits_to_keep=1)))
    return np.array(found), time.perf_counter() - start


def peak(device):
    """FLOP/s of a large matrix product, with the better kernel."""
    a, rates = torch.randn(4096, 2048, device=device), []
    for tuning in {Tuning(0), Tuning.of(torch.device(device), torch.float32)}:
        with torch.no_grad(), tuning.kernel():
            product = lambda: float(torch.nn.functional.linear(a, a[:2048], a[0])[0, 0])  # noqa: E731
            rates += [2 * 4096 * 2048**2 / timed(product)[1] for _ in range(3)]
    return max(rates)


def counted(model, function):
    """A function's result and seconds, and the FLOPs of the linear layers that it ran."""
    flops = []
    with ExitStack() as hooks:
        for module in model.modules():
            if getattr(getattr(module, "weight", None), "ndim", 0) == 2 and hasattr(module, "bias"):
                count = lambda _, x, y: flops.append(2 * x[0].numel() * y.shape[-1])  # noqa: E731
                hooks.enter_context(module.register_forward_hook(count))
        return *timed(function), sum(flops)


@torch.no_grad()
def race(model, tokenizer, contenders, every):
    table, rate, largest = prompts(), peak(model.device), 0

    def ids(column):
        own = tokenizer(table[column].tolist(), add_special_tokens=False).input_ids
        return torch.tensor(own, device=model.device)

    def metric(logits):
        both = logits[:, -1].gather(1, torch.hstack([ids("answer"), ids("foil")]))
        return (both[:, 0] - both[:, 1]).cpu().numpy()

    lc.score((model, tokenizer), table[:2], answer="answer")  # imports are not timed
    for title, site, at, source in (
        ("residual", "residual", "each", "source"),
        ("residual, every position differs", "residual", "each", "unlike"),
        ("heads", "heads", "last", "source"),
    ):
        options = {"source": source, "site": site, "at": at, "answer": "answer", "foil": "foil"}
        found, ours, flops = counted(
            model, lambda o=options: lc.patch((model, tokenizer), table, bos=False, **o).by_row
        )
        grid = list(np.ndindex(found.shape[1:]))
        cells, said = grid[every // 2 :: every], []
        width = model.config.hidden_size // model.config.num_attention_heads
        for contender in contenders:
            theirs, seconds = contender(model, site, ids("text"), ids(source), metric, cells, width)
            error = np.abs(theirs - [found[:, *cell] for cell in cells]).max()
            largest = max(largest, error)
            said.append(
                f"{seconds * len(grid) / len(cells) / ours:.1f}× {contender.__name__} ({error:.0e})"
            )
        share = f"{flops / ours / rate:.0%} of {rate / 1e9:,.0f} GFLOP/s"
        print(
            f"{model.name_or_path}, {title}: {ours:.1f} s, {share}; {', '.join(said)}", flush=True
        )
    return largest


def race_own_edit(model, tokenizer):
    """Zero each head with `intervene` and with `ablate`. Return the largest difference."""
    table, pair = prompts(), (model, tokenizer)
    scoring = {"answer": "answer", "foil": "foil", "bos": False}
    conditions = {}
    for block in range(model.config.num_hidden_layers):
        for head in range(model.config.num_attention_heads):
            edit = lc.Edit("heads", block, lambda states: states * 0, at="last", head=head)
            conditions[f"{block}.{head}"] = [edit]

    def built_in():
        return lc.ablate(pair, table, site="heads", at="last", using="zero", **scoring).by_row

    def users_own():
        return lc.intervene(pair, table, conditions, **scoring).by_row

    built_in_times, own_times = [], []
    for _ in range(3):  # in turn, so that both meet the same load on the machine
        expected, seconds = timed(built_in)
        built_in_times.append(seconds)
        values, seconds = timed(users_own)
        own_times.append(seconds)
    seconds = min(own_times)
    ratio = seconds / min(built_in_times)
    error = np.abs(values - expected.reshape(values.shape)).max()
    print(
        f"{model.name_or_path}, a user's edit of each head: {seconds:.1f} s, {ratio:.2f} times the "
        f"time of `ablate` ({error:.0e})",
        flush=True,
    )
    return error


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "models", nargs="*", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--every", type=int, default=17)
    given = parser.parse_args()
    for name in given.models:
        loaded = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(given.device)
        peers = [loop, *[with_nnsight, with_transformer_lens] * given.peers]
        tokenizer = AutoTokenizer.from_pretrained(name)
        assert race(loaded, tokenizer, peers, given.every) < 1e-3
        assert race_own_edit(loaded, tokenizer) < 1e-3
