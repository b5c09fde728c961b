"""Interventions by plain forward hooks, one text and one cell at a time.

This is the oracle of the runner's tests, so it shares no code with layerclaims, and names each
architecture's modules by hand.
"""

import functools
from contextlib import ExitStack

import numpy as np
import torch

# Where the blocks are; and in each, the attention's write, its projection and the MLP's write.
_LLAMA = "model.layers", "self_attn", "self_attn.o_proj", "mlp"
_GEMMA = (
    "model.layers",
    "post_attention_layernorm",
    "self_attn.o_proj",
    "post_feedforward_layernorm",
)
MODULES = {
    "gpt2": ("transformer.h", "attn", "attn.c_proj", "mlp"),
    "gpt_neox": ("gpt_neox.layers", "attention", "attention.dense", "mlp"),
    "bloom": ("transformer.h", *["self_attention.dense"] * 2, "mlp.dense_4h_to_h"),
    "opt": ("model.decoder.layers", "self_attn", "self_attn.out_proj", "fc2"),
    "bert": ("bert.encoder.layer", *["attention.output.dense"] * 2, "output.dense"),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma", "phi3", "mixtral"], _LLAMA),
    "granite": _LLAMA,
    **dict.fromkeys(["gemma2", "gemma3_text"], _GEMMA),
}
_NEURONS = {
    "gpt2": "mlp.c_proj",
    "gpt_neox": "mlp.dense_4h_to_h",
    "bloom": "mlp.dense_4h_to_h",
    "opt": "fc2",
    "bert": "output.dense",
}
PROJECTIONS = ("query", "key", "value")


def projection(block, config, site):
    """Return the module whose output holds a site, and a view of it as (tokens, heads, width)."""
    kind, part, heads = config.model_type, PROJECTIONS.index(site), config.num_attention_heads
    if kind == "gpt2":
        return block.attn.c_attn, lambda x: x.view(len(x), 3, heads, -1)[:, part]
    if kind in ("gpt_neox", "bloom"):
        attention = block.attention if kind == "gpt_neox" else block.self_attention
        return attention.query_key_value, lambda x: x.view(len(x), heads, 3, -1)[:, :, part]
    if kind == "bert":
        return getattr(block.attention.self, site), lambda x: x.view(len(x), heads, -1)
    key_heads = getattr(config, "num_key_value_heads", heads)
    if kind == "phi3":
        sizes = [heads, key_heads, key_heads]
        module = block.self_attn.qkv_proj
        return module, lambda x: x.view(len(x), sum(sizes), -1).split(sizes, dim=1)[part]
    module = getattr(block.self_attn, f"{site[0]}_proj")
    return module, lambda x: x.view(len(x), key_heads if part else heads, -1)


def _changed(output, change, view):
    output = output.clone()
    change(view(output.view(-1, output.shape[-1])))
    return output


class Plain:
    """A model that is edited by hooks. An edit is a tuple of a site, a block and a change.

    Attributes
    ----------
    modules : Any module that is to be hooked for a site and a block, in place of the named one.
    """

    def __init__(self, model, paths=None):
        blocks, *part_paths = paths or MODULES[model.config.model_type]
        self.model = model
        self.blocks = model.get_submodule(blocks) if isinstance(blocks, str) else blocks
        self.paths = dict(zip(("attention", "heads", "mlp"), part_paths, strict=True))
        self.paths["neurons"] = _NEURONS.get(model.config.model_type, "mlp.down_proj")
        self.modules = {}

    def hook(self, site, block, change):
        """Attach `change`, which alters a tensor of shape (tokens, width) in place.

        For a query, a key or a value the shape is (tokens, heads, width).
        """
        if site in PROJECTIONS:
            module, view = projection(self.blocks[block], self.model.config, site)
            return module.register_forward_hook(lambda _, __, out: _changed(out, change, view))

        def changed(states):
            states = states.clone(memory_format=torch.contiguous_format)
            change(states.view(-1, states.shape[-1]))
            return states

        def change_input(_, args, kwargs):
            if not args:
                return args, kwargs | {"hidden_states": changed(kwargs["hidden_states"])}
            return (changed(args[0]), *args[1:]), kwargs

        def change_output(_, args, output):
            if isinstance(output, tuple | list):
                return changed(output[0]), *output[1:]
            return changed(output)

        if block == len(self.blocks):
            return self.blocks[-1].register_forward_hook(change_output)
        module = self.modules.get((site, block))
        if module is None:
            module = self.blocks[block].get_submodule(self.paths.get(site, ""))
        if site in ("residual", "heads", "neurons"):
            return module.register_forward_pre_hook(change_input, with_kwargs=True)
        return module.register_forward_hook(change_output)

    @torch.no_grad()
    def logits(self, ids, *edits):
        """Return the log-probabilities after each token, of shape (tokens, vocabulary)."""
        with ExitStack() as hooks:
            for edit in edits:
                hooks.enter_context(self.hook(*edit))
            return self.model(torch.tensor([ids])).logits[0].log_softmax(-1)

    def state(self, ids, site, block):
        """Return the unedited states at a site, in the shape that a change would get."""
        copies = []
        self.logits(ids, (site, block, lambda states: copies.append(states.clone())))
        return copies[0]

    def logprob(self, ids, answer, *edits):
        """Return the total log-probability of an answer's tokens after a text."""
        logits = self.logits([*ids, *answer[:-1]], *edits)
        return sum(logits[len(ids) - 1 + n, token].item() for n, token in enumerate(answer))

    def difference(self, ids, answer, foil, *edits):
        return self.logprob(ids, answer, *edits) - self.logprob(ids, foil, *edits)

    def patches(self, ids, source, site, positions, metric):
        """Return the metric after each patch, with the shape (blocks, positions, heads).

        Any site but "heads" counts as one head.
        """
        heads = self.model.config.get_text_config().num_attention_heads if site == "heads" else 1
        values = np.empty((len(self.blocks), len(positions), heads))
        for block in range(len(self.blocks)):
            source_states = self.state(source, site, block)
            for place, head in np.ndindex(values.shape[1:]):
                copy = functools.partial(_copy_head, source_states, positions[place], head, heads)
                values[block, place, head] = metric(ids, (site, block, copy))
        return values


def _copy_head(source_states, position, head, heads, states):
    states[position].view(heads, -1)[head] = source_states[position].view(heads, -1)[head]
