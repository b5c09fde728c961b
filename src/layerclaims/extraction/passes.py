"""Four ways to get the same states, from the fastest to the plainest.

Each takes a model and a batch, and gives float32 of shape (texts, poolings, layers, width) on
the CPU. Only pooled vectors leave the device.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from layerclaims.extraction.batching import Batch

Pass = Callable[[Any, Batch, torch.device], Tensor]
Pool = Callable[[Tensor], Tensor]


def _pad(model: Any, batch: Batch, device: torch.device) -> tuple[dict[str, Tensor], Pool]:
    """Pad on the right, which moves no token's position."""
    length = max(len(each.ids) for each in batch)
    pad = getattr(model.config, "pad_token_id", None) or 0
    ids = torch.tensor([[*each.ids, *[max(pad, 0)] * (length - len(each.ids))] for each in batch])
    mask = torch.arange(length) < torch.tensor([[len(each.ids)] for each in batch])
    weights = torch.zeros(len(batch), len(batch[0].pools), length).numpy()
    for row, each in enumerate(batch):
        for pooling, positions in enumerate(each.pools):
            weights[row, pooling, positions] = 1 / len(positions)
    on_device = torch.from_numpy(weights).to(device)
    inputs = {"input_ids": ids.to(device), "attention_mask": mask.long().to(device)}
    return inputs, lambda hidden: on_device @ hidden.to(device, torch.float32)


def _call(model: Any, inputs: dict[str, Tensor], **options: bool) -> Any:
    if hasattr(model.config.get_text_config(), "use_cache"):
        options["use_cache"] = False
    return model(**inputs, **options, return_dict=True)


def _pool_as_layers_run(model: Any, inputs: dict[str, Tensor], pool: Pool) -> Tensor:
    """Pool each block's input and the model's output, so that no layer's tokens are kept."""
    depth = model.config.get_text_config().num_hidden_layers
    blocks = next(m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth)
    layers = []

    def keep(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        layers.append(pool(args[0] if args else kwargs["hidden_states"]))

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(keep, with_kwargs=True))
        last = pool(_call(model, inputs).last_hidden_state)
    return torch.stack([*layers, last], dim=2).cpu()


def tree(model: Any, batch: Batch, device: torch.device) -> Tensor:
    """One pass over the tree of the stimuli's prefixes, each token attending to its ancestors."""
    nodes: dict[tuple[int, int], int] = {}  # (parent, token) to its place in the sequence
    targets = []
    for each in batch:
        node = -1
        for token in each.prefix:
            node = nodes.setdefault((node, token), len(nodes))
        targets.append(node)
    sees = torch.eye(len(nodes), dtype=torch.bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            sees[node] |= sees[parent]
    mask = torch.where(sees, 0, torch.finfo(model.dtype).min).to(device, model.dtype)
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]], device=device),
        "position_ids": (sees.sum(dim=1) - 1)[None].to(device),
        "attention_mask": mask[None, None],
    }
    return _pool_as_layers_run(
        model, inputs, lambda hidden: hidden[0, targets, None].to(device, torch.float32)
    )


def streaming(model: Any, batch: Batch, device: torch.device) -> Tensor:
    """A padded batch, pooled as the layers run."""
    return _pool_as_layers_run(model, *_pad(model, batch, device))


def padded(model: Any, batch: Batch, device: torch.device) -> Tensor:
    """A padded batch, pooled from the hidden states that transformers returns."""
    inputs, pool = _pad(model, batch, device)
    hidden = _call(model, inputs, output_hidden_states=True).hidden_states
    # OPT-350M projects its last state to another width, which has no place beside the others.
    layers = [pool(each) for each in hidden if each.shape[-1] == hidden[0].shape[-1]]
    return torch.stack(layers, dim=2).cpu()


def alone(model: Any, batch: Batch, device: torch.device) -> Tensor:
    """Each text by itself: the definition of the right answer."""
    return torch.cat([padded(model, [each], device) for each in batch])
