"""Four ways to get the same states, from the fastest to the plainest.

Each takes a batch, and gives float32 of shape (texts, poolings, layers, width) on the CPU. Only
pooled vectors leave the device.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from layerclaims.errors import Remark
from layerclaims.models.batching import Batch, tree_of
from layerclaims.models.network import Enough, Network
from layerclaims.models.request import Request

Pass = Callable[[Batch], Tensor]
Pool = Callable[[Tensor], Tensor]


class Passes:
    def __init__(self, network: Network, request: Request | None = None) -> None:
        self.network, self.device, self.dtype = network, network.device, network.dtype
        self.layers = request.select(network.depth) if request else list(range(network.depth + 1))

    def candidates(self, *, targets: bool) -> list[Pass]:
        hooked: list[Pass] = [self.tree, self.streaming] if targets else [self.streaming]
        can_hook = self.network.blocks and not self.network.projects
        return [*(hooked if can_hook else []), self.padded, self.alone]

    def remarks(self) -> Iterator[Remark]:
        if self.network.projects:
            yield Remark("its last layer is read before its projection to another width")

    def _weights(self, batch: Batch, paths: Sequence[Sequence[int]], length: int) -> Tensor:
        """Each pooling's weight on each place, given the places of each text's tokens."""
        weights = torch.zeros(len(batch), len(batch[0].pools), length).numpy()
        for row, (each, path) in enumerate(zip(batch, paths, strict=True)):
            for pooling, positions in enumerate(each.pools):
                weights[row, pooling, [path[i] for i in positions]] = 1 / len(positions)
        return torch.from_numpy(weights).to(self.device)

    def _pad(self, batch: Batch) -> tuple[dict[str, Tensor], Pool]:
        """Pad on the right, which moves no token's position. A repeated text has one row."""
        texts: dict[tuple[int, ...], int] = {}
        rows = [texts.setdefault(each.ids, len(texts)) for each in batch]
        length = max(map(len, texts))
        pad = max(getattr(self.network.config, "pad_token_id", None) or 0, 0)
        ids = torch.tensor([[*each, *[pad] * (length - len(each))] for each in texts])
        mask = torch.arange(length) < torch.tensor([[len(each)] for each in texts])
        # A text's stimuli each take a slot of its row, so that its states are never copied.
        counters = [itertools.count() for _ in texts]
        slots = [next(counters[row]) for row in rows]
        each = self._weights(batch, [range(length)] * len(batch), length)
        weights = each.new_zeros(len(texts), max(slots) + 1, *each.shape[1:])
        weights[rows, slots] = each
        inputs = {"input_ids": ids.to(self.device), "attention_mask": mask.long().to(self.device)}

        def pool(hidden: Tensor) -> Tensor:
            pooled = weights.flatten(1, 2) @ hidden.to(self.device, torch.float32)
            return pooled.view(*weights.shape[:3], -1)[rows, slots]

        return inputs, pool

    def _pool_as_layers_run(self, inputs: dict[str, Tensor], pool: Pool) -> Tensor:
        """Pool each layer that is wanted as it appears, and stop at the deepest of them."""
        pooled: list[Tensor] = []
        numbers = itertools.count()

        def see(hidden: Tensor) -> None:
            if next(numbers) in self.layers:
                pooled.append(pool(hidden))
            if len(pooled) == len(self.layers):
                raise Enough

        with suppress(Enough), self.network.watching(self.network.blocks, see):
            see(self.network.call(inputs).last_hidden_state)
        return torch.stack(pooled, dim=2).cpu()

    def tree(self, batch: Batch) -> Tensor:
        """One pass over the tree of the texts' prefixes, each token attending to its ancestors."""
        nodes, paths = tree_of(batch)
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
        weights = self._weights(batch, paths, len(nodes))
        return self._pool_as_layers_run(
            inputs, lambda hidden: weights @ hidden[0].to(self.device, torch.float32)
        )

    def streaming(self, batch: Batch) -> Tensor:
        """A batch, pooled as the layers run."""
        return self._pool_as_layers_run(*self._pad(batch))

    def padded(self, batch: Batch) -> Tensor:
        """A batch, pooled from the hidden states that transformers returns."""
        inputs, pool = self._pad(batch)
        hidden = self.network.hidden(inputs)
        return torch.stack([pool(hidden[layer]) for layer in self.layers], dim=2).cpu()

    def alone(self, batch: Batch) -> Tensor:
        """Each text by itself: the definition of the right answer."""
        texts = itertools.groupby(batch, lambda each: each.ids)
        return torch.cat([self.padded(list(own)) for _, own in texts])
