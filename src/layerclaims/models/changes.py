"""Notice that a user has changed a model since it was loaded, so that its name no longer fits."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

_CHUNK = 2**22  # entries that are summed at once
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes


def _checksum(weight: Tensor) -> tuple[int, ...]:
    """Sum a tensor's bits, in chunks. Unlike torch's counter, this sees edits by `.data`."""
    if weight.is_meta:
        return ()
    bits = weight.detach().reshape(-1).view(_INTEGERS[weight.element_size()])
    sums = [chunk.sum(dtype=torch.int64) for chunk in bits.split(_CHUNK)]
    # A sum alone would miss a shuffle of the entries, so every 1,009th is summed too.
    sums.append(bits[::1009].sum(dtype=torch.int64))
    return tuple(torch.stack(sums).tolist())


def _added_behaviour(module: nn.Module) -> list[int]:
    """Identify a module's hooks and any `forward` of its own. transformers adds hooks itself."""
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    added = [
        hook
        for hook in hooks
        if not str(getattr(hook, "__module__", "")).startswith("transformers")
    ]
    return [id(function) for function in (*added, vars(module).get("forward"))]


def state_of(model: nn.Module, tokenizer: Any) -> object:
    """Summarise a model and its tokenizer. The summaries are equal as long as neither changes."""
    modules = [(id(module), _added_behaviour(module)) for module in model.modules()]
    tensors = itertools.chain(model.parameters(), model.buffers())
    weights = [(tensor.dtype, tensor.device, _checksum(tensor)) for tensor in tensors]
    tokens = len(tokenizer), tokenizer.chat_template, tokenizer.special_tokens_map
    return modules, weights, str(model.config), tokens, getattr(tokenizer, "add_bos_token", None)
