"""Score every edge at once, from the gradient of the metric at each receiver's input.

The score of an edge is (its sender's output on the source − its output on the text) · (the mean
gradient at its receiver's input), summed over the tokens.

Giving every head its own copy of the stream would make that gradient plain, but the pass would be
many times slower. So the pass is an ordinary one, and the gradient is taken at the queries, keys
and values. It is then carried back by hand through each head's projection and the norm. Write one
head's query as p = W x̂ + p₀, where x̂ is the input x divided by its spread σ, and where W includes
the norm's gain and any centring. If the gradient at p is g, then that at x is

    Wᵀ g / σ  −  x̂ (g · (p − p₀)) / (σ × width).

W is the same at every step of EAP-IG. So g / σ is summed over the steps, and the one large product
is made only once.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerclaims.methods.circuits.activations import Activations, head_writes
from layerclaims.methods.circuits.wiring import BlockWiring, Wiring
from layerclaims.models.edited_runs import gradients_of
from layerclaims.models.execution import Execution
from layerclaims.models.hooks import Change, hooked
from layerclaims.models.layout import Batch
from layerclaims.models.network import first_input, replaced_forward
from layerclaims.models.work import Point
from layerclaims.stats.arrays import Array

_EMBEDDINGS = Point("residual", 0)


@dataclass
class _BlockTape:
    """The tensors of one block in one pass, at which gradients are taken.

    Attributes
    ----------
    stream : The block's input, of shape (slots, width).
    projected : The queries, keys and values, of shape (slots, heads, 3, head width).
    mlp_input : A copy of the stream that only the MLP reads, of shape (slots, width).
    """

    wiring: BlockWiring
    stream: Tensor = field(init=False)
    projected: Tensor = field(init=False)
    mlp_input: Tensor = field(init=False)

    def keep_stream(self, stream: Tensor) -> Tensor:
        self.stream = stream
        return stream

    def attention(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Stand in for the attention's `forward`, and keep its queries, keys and values."""
        self.projected = self.wiring.project(first_input(args, kwargs))
        output_projection = self.wiring.parts.attention[0].forward
        return self.wiring.attend(
            functools.partial(forward, *args, **kwargs),
            self.projected,
            write=lambda heads: output_projection(heads.flatten(1)),
        )

    def enter_mlp(self, states: Tensor) -> Tensor:
        """Give the MLP its own copy of the stream, so that the gradient there is its alone."""
        if not self.wiring.mlp_shares_norm:
            self.mlp_input = states.clone()
            return self.mlp_input
        self.mlp_input = self.stream.clone()
        return torch.as_tensor(self.wiring.norm.module(self.mlp_input))


class _HeadGradients:
    """Sums the gradients at the inputs of one block's heads over several passes."""

    def __init__(self, wiring: BlockWiring) -> None:
        self._wiring = wiring
        shift = wiring.norm.shift.to(wiring.output_weights().dtype)
        self._projected_zero = wiring.project(shift[None]).float().flatten(1, 2)  # p₀
        self._scaled_sum: Tensor | int = 0  # g / σ, of shape (slots, receivers, head width)
        self._standardised: list[Tensor] = []  # each pass's x̂, of shape (slots, width)
        # Each pass's factor of x̂ in the module's formula, of shape (slots, receivers).
        self._factors: list[Tensor] = []

    def add(self, tape: _BlockTape, gradient: Tensor) -> None:
        """Add one pass's gradient with respect to `tape.projected`."""
        standardised, spread = self._wiring.norm.standardise(tape.stream.to(gradient.device))
        scaled = gradient.float().flatten(1, 2) / spread[:, None]
        moved = tape.projected.float().flatten(1, 2) - self._projected_zero  # p − p₀
        self._scaled_sum = self._scaled_sum + scaled
        self._standardised.append(standardised)
        self._factors.append((scaled * moved).sum(dim=-1) / standardised.shape[1])

    def at_inputs(self) -> Tensor:
        """Return the sum of the gradients, of shape (receivers, slots, width)."""
        wiring = self._wiring
        matrices = [wiring.input_weights(*pair)[0] for pair in np.ndindex(wiring.heads, 3)]
        weights = torch.stack(matrices).float().mul_(wiring.norm.gain)
        if wiring.norm.centres:
            weights -= weights.mean(dim=-1, keepdim=True)
        gradients = torch.bmm(torch.as_tensor(self._scaled_sum).transpose(0, 1), weights)
        for standardised, factors in zip(self._standardised, self._factors, strict=True):
            gradients.addcmul_(factors.T[:, :, None], standardised, value=-1)
        return gradients


class GradientPasses:
    """Score the edges for one batch: call `run` for each step, and then `add_scores`."""

    def __init__(
        self, execution: Execution, wiring: Wiring, batch: Batch, activations: Activations
    ) -> None:
        self._execution = execution
        self._wiring = wiring
        self._batch = batch
        self._activations = activations
        self._pass_count = 0
        self._at_heads = [_HeadGradients(block) for block in wiring.blocks]
        # The sums at each MLP and then at the logits, each of shape (slots, width).
        self._at_streams: list[Tensor | int] = [0] * (len(wiring.blocks) + 1)

    def run(self, share_of_text: float, score: Callable[[Tensor], Tensor]) -> None:
        """Make one pass on embeddings that lie this far from the source's to the text's.

        `score` maps the logits of the batch's scored nodes to the metric of each run.
        """
        source = self._activations.ablated(_EMBEDDINGS)
        text = self._activations.unedited(_EMBEDDINGS)
        embeddings = torch.lerp(source, text, share_of_text).requires_grad_()
        tapes = [_BlockTape(block) for block in self._wiring.blocks]
        last_streams = []

        def keep_last_stream(stream: Tensor) -> Tensor:
            last_streams.append(stream)
            return stream

        changes: dict[Point, Change] = {Point("residual", len(tapes)): keep_last_stream}
        with torch.enable_grad(), ExitStack() as stack:
            for block, tape in enumerate(tapes):
                changes[Point("residual", block)] = tape.keep_stream
                attention = functools.partial(tape.attention, tape.wiring.attention.forward)
                stack.enter_context(replaced_forward(tape.wiring.attention, attention))
                stack.enter_context(hooked(tape.wiring.mlp_entry, tape.enter_mlp))
            changes[_EMBEDDINGS] = lambda states: tapes[0].keep_stream(embeddings.to(states))
            values = score(self._execution.scored_logits(self._batch, changes))
            streams = [*(tape.mlp_input for tape in tapes), *last_streams]
            gradients = gradients_of(values, [*streams, *(tape.projected for tape in tapes)])

        for number, gradient in enumerate(gradients[: len(streams)]):
            self._at_streams[number] = self._at_streams[number] + gradient.float()
        head_gradients = gradients[len(streams) :]
        for sums, tape, gradient in zip(self._at_heads, tapes, head_gradients, strict=True):
            sums.add(tape, gradient)
        self._pass_count += 1

    def _differences(self) -> Tensor:
        """Return the outputs on the source less those on the text, as (senders, slots, width)."""
        graph, activations = self._wiring.graph, self._activations

        def difference(point: Point) -> Tensor:
            return activations.ablated(point) - activations.unedited(point)

        of_embeddings = difference(_EMBEDDINGS)
        differences = of_embeddings.new_empty(graph.sender_count, *of_embeddings.shape)
        differences[0] = of_embeddings
        every_head = np.ones(graph.heads, dtype=bool)
        for block, wiring in enumerate(self._wiring.blocks):
            heads = difference(Point("heads", block)).unflatten(1, (graph.heads, -1))
            senders = graph.head_senders(block)
            head_writes(wiring, heads, every_head, out=differences[senders.start : senders.stop])
            differences[senders.stop] = wiring.parts.scale * difference(Point("mlp", block))
        return differences

    def _prompt_of_each_sequence(self) -> Sequence[int]:
        """List the index of the prompt that each sequence of the batch belongs to.

        A prompt with several answers may take several sequences, but never shares one.
        """
        length = self._batch.ids.shape[1]
        prompts = [0] * len(self._batch.ids)
        for run, slots in zip(self._batch.runs, self._batch.slots, strict=True):
            for slot in slots.values():
                prompts[slot // length] = run.prompt_index
        return prompts

    def add_scores(self, scores: Array) -> None:
        """Add this batch's scores to an array of shape (prompts, edges)."""
        graph, sequence_count = self._wiring.graph, len(self._batch.ids)

        def by_sequence(states: Tensor) -> Tensor:
            """Turn (nodes, slots, width) into (sequences, nodes, length × width)."""
            return states.reshape(len(states), sequence_count, -1).transpose(0, 1)

        differences = by_sequence(self._differences())

        def products(first_receiver: int, gradients: Tensor) -> Tensor:
            """Score the edges of receivers that hear the same senders, as (sequences, edges)."""
            heard = differences[:, : graph.senders_heard[first_receiver]]
            return torch.bmm(by_sequence(gradients.to(heard.device)), heard.mT).flatten(1)

        at_streams = [torch.as_tensor(gradient)[None] for gradient in self._at_streams]
        parts = []
        for block, at_heads in enumerate(self._at_heads):
            parts.append(products(graph.head_receivers(block).start, at_heads.at_inputs()))
            parts.append(products(graph.mlp_receiver(block), at_streams[block]))
        parts.append(products(graph.logits_receiver, at_streams[-1]))
        sequence_scores = (torch.cat(parts, dim=1) / self._pass_count).cpu().numpy()
        for prompt, row in zip(self._prompt_of_each_sequence(), sequence_scores, strict=True):
            scores[prompt] += row
