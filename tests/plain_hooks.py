"""Interventions by plain forward hooks, one text and one cell at a time: the oracle."""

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
    def __init__(self, model, modules=None):
        self.model, (blocks, *parts) = model, modules or MODULES[model.config.model_type]
        self.blocks = model.get_submodule(blocks) if isinstance(blocks, str) else blocks
        self.parts = dict(zip(("attention", "heads", "mlp"), parts, strict=True))
        self.parts["neurons"] = _NEURONS.get(model.config.model_type, "mlp.down_proj")
        self.found = {}  # any module that is given for a site and a block

    def hook(self, site, block, change):
        """`change` alters an array of shape (tokens, width) in place.

        For a query, a key or a value the shape is (tokens, heads, width).
        """
        if site in PROJECTIONS:
            module, view = projection(self.blocks[block], self.model.config, site)
            return module.register_forward_hook(lambda _, __, y: _changed(y, change, view))

        def changed(x):
            x = x.clone(memory_format=torch.contiguous_format)
            change(x.view(-1, x.shape[-1]))
            return x

        def before(_, args, named):
            if not args:
                return args, named | {"hidden_states": changed(named["hidden_states"])}
            return (changed(args[0]), *args[1:]), named

        def after(_, args, y):
            return (changed(y[0]), *y[1:]) if isinstance(y, tuple | list) else changed(y)

        if block == len(self.blocks):
            return self.blocks[-1].register_forward_hook(after)
        module = self.found.get((site, block)) or self.blocks[block].get_submodule(
            self.parts.get(site, "")
        )
        if site in ("residual", "heads", "neurons"):
            return module.register_forward_pre_hook(before, with_kwargs=True)
        return module.register_forward_hook(after)

    @torch.no_grad()
    def logits(self, ids, *edits):
        with ExitStack() as hooks:
            for edit in edits:
                hooks.enter_context(self.hook(*edit))
            return self.model(torch.tensor([ids])).logits[0].log_softmax(-1)

    def state(self, ids, site, block):
        found = []
        self.logits(ids, (site, block, lambda x: found.append(x.clone())))
        return found[0]

    def logprob(self, ids, answer, *edits):
        logits = self.logits([*ids, *answer[:-1]], *edits)
        return sum(logits[len(ids) - 1 + n, token].item() for n, token in enumerate(answer))

    def difference(self, ids, answer, foil, *edits):
        return self.logprob(ids, answer, *edits) - self.logprob(ids, foil, *edits)

    def patches(self, ids, source, site, positions, metric):
        """Shape (blocks, positions, heads), with one head for any other site."""
        heads = self.model.config.get_text_config().num_attention_heads if site == "heads" else 1
        found = np.empty((len(self.blocks), len(positions), heads))
        for block, place, head in np.ndindex(found.shape):
            if not place + head:
                theirs = self.state(source, site, block)

            def copy(x, at=positions[place], head=head, theirs=theirs):
                x[at].view(heads, -1)[head] = theirs[at].view(heads, -1)[head]

            found[block, place, head] = metric(ids, (site, block, copy))
        return found
