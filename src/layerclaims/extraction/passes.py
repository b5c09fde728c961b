"""Four ways to get the same states, from the fastest to the plainest.

Each takes a batch, and gives float32 of shape (texts, poolings, layers, width) on the CPU. Only
pooled vectors leave the device.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from layerclaims.extraction.batching import Batch, tree_of
from layerclaims.extraction.network import Network

Pass = Callable[[Batch], Tensor]
Pool = Callable[[Tensor], Tensor]


class Passes:
    def __init__(self, network: Network) -> None:
        self.network, self.device, self.dtype = network, network.device, network.dtype

    def candidates(self, *, targets: bool) -> list[Pass]:
        hooked: list[Pass] = [self.tree, self.streaming] if targets else [self.streaming]
        return [*(hooked if self.network.blocks else []), self.padded, self.alone]

    def flags(self) -> list[str]:
        dropped = "its output has another width and is left out, so its last block is not read"
        return [dropped] if self.network.drops_output else []

    def _pad(self, batch: Batch) -> tuple[dict[str, Tensor], Pool]:
        """Pad on the right, which moves no token's position."""
        length = max(len(each.ids) for each in batch)
        pad = max(getattr(self.network.config, "pad_token_id", None) or 0, 0)
        ids = torch.tensor([[*each.ids, *[pad] * (length - len(each.ids))] for each in batch])
        mask = torch.arange(length) < torch.tensor([[len(each.ids)] for each in batch])
        weights = torch.zeros(len(batch), len(batch[0].pools), length).numpy()
        for row, each in enumerate(batch):
            for pooling, positions in enumerate(each.pools):
                weights[row, pooling, positions] = 1 / len(positions)
        on_device = torch.from_numpy(weights).to(self.device)
        inputs = {"input_ids": ids.to(self.device), "attention_mask": mask.long().to(self.device)}
        return inputs, lambda hidden: on_device @ hidden.to(self.device, torch.float32)

    def _pool_as_layers_run(self, inputs: dict[str, Tensor], pool: Pool) -> Tensor:
        """Pool each block's input and the model's output, so that no layer's tokens are kept."""
        layers: list[Tensor] = []
        with self.network.watching(self.network.blocks, lambda hidden: layers.append(pool(hidden))):
            last = pool(self.network.call(inputs).last_hidden_state)
        return torch.stack([*layers, last], dim=2).cpu()

    def tree(self, batch: Batch) -> Tensor:
        """One pass over the tree of the texts' prefixes, each token attending to its ancestors."""
        nodes, targets = tree_of(batch)
        sees = torch.eye(len(nodes), dtype=torch.bool)
        rows = sees.numpy()
        for (parent, _), node in nodes.items():
            if parent >= 0:
                rows[node] |= rows[parent]
        mask = torch.where(sees, 0, torch.finfo(self.dtype).min).to(self.device, self.dtype)
        inputs = {
            "input_ids": torch.tensor([[token for _, token in nodes]], device=self.device),
            "position_ids": (sees.sum(dim=1) - 1)[None].to(self.device),
            "attention_mask": mask[None, None],
        }
        return self._pool_as_layers_run(
            inputs, lambda hidden: hidden[0, targets, None].to(self.device, torch.float32)
        )

    def streaming(self, batch: Batch) -> Tensor:
        """A batch, pooled as the layers run."""
        return self._pool_as_layers_run(*self._pad(batch))

    def padded(self, batch: Batch) -> Tensor:
        """A batch, pooled from the hidden states that transformers returns."""
        inputs, pool = self._pad(batch)
        return torch.stack([pool(each) for each in self.network.hidden(inputs)], dim=2).cpu()

    def alone(self, batch: Batch) -> Tensor:
        """Each text by itself: the definition of the right answer."""
        return torch.cat([self.padded([each]) for each in batch])
