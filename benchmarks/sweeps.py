"""Time sweeps of activation patching against a loop of plain hooks, TransformerLens and nnsight.

Usage: python benchmarks/sweeps.py [MODEL ...] [--device cuda] [--peers] [--every N]

Every contender has its model loaded, and computes only the last logits where it can. Our time
includes tokenizing and all the self-checks. A peer is timed on only every Nth cell of the grid, and
its values there are compared with ours. Last, a sweep of a user's own edit is timed against the
built-in ablation that does the same.
"""

import argparse
import functools
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from common import peak_flops_per_second, timed
from name_prompts import prompts, token_ids
from transformers import AutoModelForCausalLM, AutoTokenizer

import layerclaims as lc

SCORING = {"answer": "answer", "foil": "foil", "bos": False}
LAST_LOGITS = {"logits_to_keep": 1, "use_cache": False}
SWEEPS = {
    "residual": {"site": "residual", "at": "each", "source": "source"},
    "residual, every position differs": {"site": "residual", "at": "each", "source": "unlike"},
    "heads": {"site": "heads", "at": "last", "source": "source"},
}


@dataclass(frozen=True)
class Task:
    """What a peer needs in order to patch one cell.

    A cell is a block and a unit. The unit is a position for the residual stream, and a head for
    the heads, which are patched at the last position.
    """

    site: str
    text: torch.Tensor  # token ids, of shape (rows, positions)
    source: torch.Tensor  # likewise
    answers: torch.Tensor  # the ids of the answer and the foil, of shape (rows, 2)
    head_width: int

    def index(self, unit):
        """Return the index of a unit in states of shape (rows, positions, width)."""
        if self.site == "residual":
            return np.s_[:, unit]
        return np.s_[:, -1, unit * self.head_width : (unit + 1) * self.head_width]

    def logit_differences(self, logits):
        answer, foil = logits[:, -1].gather(1, self.answers).T
        return (answer - foil).cpu().numpy()


def modules_reading(model, site):
    """List the module of each block whose input is the site, in GPT-2 or a Llama."""
    is_gpt2 = hasattr(model, "transformer")
    blocks = model.transformer.h if is_gpt2 else model.model.layers
    if site == "residual":
        return list(blocks)
    if is_gpt2:
        return [block.attn.c_proj for block in blocks]
    return [block.self_attn.o_proj for block in blocks]


# Each peer runs the source prompts, and returns a function that gives one cell's logit differences.


def with_plain_hooks(model, task):
    modules = modules_reading(model, task.site)
    source_states = {}

    def capture(module, args):
        source_states[module] = args[0]

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(capture))
        model(task.source, **LAST_LOGITS)

    def patch(index, module, args):
        states = args[0].clone()
        states[index] = source_states[module][index]
        return states, *args[1:]

    def patch_cell(block, unit):
        with modules[block].register_forward_pre_hook(functools.partial(patch, task.index(unit))):
            return task.logit_differences(model(task.text, **LAST_LOGITS).logits)

    return patch_cell


def with_nnsight(model, task):
    """Use nnsight, which can skip the blocks below the patch."""
    import nnsight

    wrapped = nnsight.NNsight(model)
    modules = modules_reading(wrapped, task.site)
    blocks = modules_reading(wrapped, "residual")
    source_states, block_inputs = [], []
    with wrapped.trace(task.source, **LAST_LOGITS):
        for module in modules:
            source_states.append(module.input)
    with wrapped.trace(task.text, **LAST_LOGITS):
        for module in blocks:
            block_inputs.append(module.input)

    def patch_cell(block, unit):
        index = task.index(unit)
        with wrapped.trace(task.text, **LAST_LOGITS):
            for lower_block in range(block):
                blocks[lower_block].skip(block_inputs[lower_block + 1])
            states = modules[block].input.clone()
            states[index] = source_states[block][index]
            modules[block].input = states
            logits = wrapped.output.logits.save()
        return task.logit_differences(logits)

    return patch_cell


def with_transformer_lens(model, task):
    """Use TransformerLens's bridge to the same weights, with only the hook that a cell needs."""
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(model.name_or_path, device=model.device)
    hook_point = "hook_in" if task.site == "residual" else "attn.o.hook_in"
    names = [f"blocks.{block}.{hook_point}" for block in range(bridge.cfg.n_layers)]
    _, source_states = bridge.run_with_cache(task.source, names_filter=lambda name: name in names)

    def patch_cell(block, unit):
        # TransformerLens gives the heads an axis of their own.
        index = np.s_[:, unit] if task.site == "residual" else np.s_[:, -1, unit]

        def patch(states, hook):
            states[index] = source_states[hook.name][index]
            return states

        hooks = [(names[block], patch)]
        logits = bridge.run_with_hooks(task.text, fwd_hooks=hooks, logits_to_keep=1)
        return task.logit_differences(logits)

    return patch_cell


def count_linear_flops(model, hooks):
    """Hook the linear layers until `hooks` closes. Return a list that gets each call's FLOPs."""
    flops = []

    def count(_module, args, output):
        flops.append(2 * args[0].numel() * output.shape[-1])

    for module in model.modules():
        weight = getattr(module, "weight", None)
        if weight is not None and weight.ndim == 2 and hasattr(module, "bias"):
            hooks.enter_context(module.register_forward_hook(count))
    return flops


def race_peer(patch_cell, our_values, every):
    """Time a peer on every Nth cell of `our_values`, of shape (rows, blocks, units).

    Return the seconds that it would take for the whole grid, and its largest difference from us.
    """
    grid = list(np.ndindex(our_values.shape[1:]))
    cells = grid[every // 2 :: every]
    total_seconds = largest_difference = 0
    for block, unit in cells:
        seconds, values = timed(patch_cell, block, unit)
        total_seconds += seconds
        difference = np.abs(values - our_values[:, block, unit]).max()
        largest_difference = np.maximum(largest_difference, difference)
    return total_seconds * len(grid) / len(cells), largest_difference


@torch.no_grad()
def race(model, tokenizer, peers, every):
    """Print each sweep's speed against each peer. Return the largest difference in any value."""
    table = prompts()
    peak_rate = peak_flops_per_second(model.device)
    head_width = model.config.hidden_size // model.config.num_attention_heads

    ids = {column: token_ids(tokenizer, table[column], model.device) for column in table}
    answers = torch.hstack([ids["answer"], ids["foil"]])
    lc.score((model, tokenizer), table[:2], answer="answer")  # Imports are not timed.
    differences = []
    for title, sweep in SWEEPS.items():
        with ExitStack() as hooks:
            flops = count_linear_flops(model, hooks)
            our_seconds, result = timed(lc.patch, (model, tokenizer), table, **sweep, **SCORING)
        print(
            f"{model.name_or_path}, {title}: {our_seconds:.1f} s, at "
            f"{sum(flops) / our_seconds / peak_rate:.0%} of {peak_rate / 1e9:,.0f} GFLOP/s"
        )
        task = Task(sweep["site"], ids["text"], ids[sweep["source"]], answers, head_width)
        for peer in peers:
            peer_seconds, difference = race_peer(peer(model, task), result.by_row, every)
            differences.append(difference)
            print(
                f"  {peer_seconds / our_seconds:.1f} times as fast as "
                f"{peer.__name__.replace('_', ' ')} (apart by {difference:.0e})",
                flush=True,
            )
    return np.max(differences)


def race_own_edit(model, tokenizer):
    """Zero each head with `intervene` and with `ablate`. Return the largest difference."""
    table = prompts()
    loaded = (model, tokenizer)
    conditions = {}
    for block in range(model.config.num_hidden_layers):
        for head in range(model.config.num_attention_heads):
            edit = lc.Edit("heads", block, lambda states: states * 0, at="last", head=head)
            conditions[f"{block}.{head}"] = [edit]

    def built_in():
        return lc.ablate(loaded, table, site="heads", at="last", using="zero", **SCORING).by_row

    def users_own():
        return lc.intervene(loaded, table, conditions, **SCORING).by_row

    built_in_times, own_times = [], []
    for _ in range(3):  # They take turns, so that both meet the same load on the machine.
        seconds, expected = timed(built_in)
        built_in_times.append(seconds)
        seconds, values = timed(users_own)
        own_times.append(seconds)
    ratio = min(own_times) / min(built_in_times)
    difference = np.abs(values - expected.reshape(values.shape)).max()
    print(
        f"{model.name_or_path}, a user's edit of each head: {min(own_times):.1f} s, {ratio:.2f} "
        f"times the time of `ablate` (apart by {difference:.0e})",
        flush=True,
    )
    return difference


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "models", nargs="*", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--every", type=int, default=17)
    arguments = parser.parse_args()
    peers = [with_plain_hooks]
    if arguments.peers:
        peers += [with_nnsight, with_transformer_lens]
    for name in arguments.models:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(arguments.device)
        tokenizer = AutoTokenizer.from_pretrained(name)
        assert race(model, tokenizer, peers, arguments.every) < 1e-3
        assert race_own_edit(model, tokenizer) < 1e-3


if __name__ == "__main__":
    main()
