"""Run a model with only some of its edges, exactly.

A receiver's input is the sum of the earlier senders' outputs: each one's output in this run if its
edge is kept, and its ablated output otherwise. That is computed as

    input = (the sum of all the ablated outputs) + (the kept senders' *departures*),

where a departure is a sender's output in this run less its ablated output. The first term is the
same for every circuit, so it is computed once for a batch. The second is short for a small circuit.
A node from which no kept edges lead to the logits is not computed at all, and neither is a block
before the first edge that is removed.

The model still makes its own forward pass, but hooks replace the input of every receiver, so the
model's own residual stream is never read. In the shapes below, *slots* are the tokens of the batch,
flattened to one axis with their padding, and *width* is that of the stream. A receiver *hears* the
senders that precede it, which are always the first few (see `graph`).
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerclaims.methods.circuits.activations import Activations, head_writes
from layerclaims.methods.circuits.wiring import BlockWiring, Wiring
from layerclaims.models.execution import Execution
from layerclaims.models.hooks import Change, hooked
from layerclaims.models.layout import Batch
from layerclaims.models.network import first_input, replaced_forward
from layerclaims.models.precision import Float32Arithmetic
from layerclaims.models.work import Point
from layerclaims.stats.arrays import Array

# If more than this share of edges is kept, one matrix product is faster than adding each edge.
_DENSE_SHARE = 1 / 8


class CircuitPasses:
    """Run any number of circuits on one batch, by calling `logits` once for each.

    Parameters
    ----------
    execution : The model, the strategy that says what may be skipped, and the unedited runs.
    wiring : The graph, and the modules that make up each of its blocks.
    batch : The tokens to compute, which are the same for every circuit.
    activations : The senders' unedited and ablated states at those tokens.
    """

    def __init__(
        self, execution: Execution, wiring: Wiring, batch: Batch, activations: Activations
    ) -> None:
        self._execution = execution
        self._wiring = wiring
        self._graph = wiring.graph
        self._batch = batch
        self._activations = activations
        self._ablated = {point: activations.ablated(point) for point in wiring.sender_points()}
        self._ablated_inputs = self._sum_ablated_outputs()

        # All circuits share one buffer of departures, of shape (senders, slots, width). A sender
        # that a circuit skips keeps an old value there, but no needed receiver has an edge from it.
        embeddings = Point("residual", 0)
        shape = (self._graph.sender_count, *self._ablated[embeddings].shape)
        self._departures = self._ablated[embeddings].new_zeros(shape)
        self._departures[0] = activations.unedited(embeddings) - self._ablated[embeddings]
        # This many blocks, from the first on, now hold the departures of the unedited run.
        self._intact_blocks = 0

        # These describe the circuit that is running.
        self._is_kept = self._graph.has_edge  # of shape (receivers, senders)
        self._is_needed = np.ones(self._graph.sender_count, dtype=bool)  # the senders to compute

    def _sum_ablated_outputs(self) -> dict[int, Tensor]:
        """Compute the input of a receiver that keeps no edge, of shape (slots, width).

        The key of each input is the number of senders that the receiver hears. The sums include the
        bias of each attention's output projection, which belongs to no head.
        """
        stream = self._ablated[Point("residual", 0)]
        inputs = {1: stream}
        for block, wiring in enumerate(self._wiring.blocks):
            with Float32Arithmetic():
                attention = wiring.parts.attention[0](self._ablated[Point("heads", block)])
            stream = stream + wiring.parts.scale * attention.to(stream)
            inputs[self._graph.head_senders(block).stop] = stream
            stream = stream + wiring.parts.scale * self._ablated[Point("mlp", block)].to(stream)
            inputs[self._graph.mlp_sender(block) + 1] = stream
        return inputs

    def _inputs(self, is_kept: Array) -> Tensor:
        """Add up the inputs of some receivers that hear the same senders.

        `is_kept` has the shape (receivers, senders heard). The result has the shape (receivers,
        slots, width).
        """
        inputs: Tensor
        departures = self._departures[: is_kept.shape[1]]
        ablated_input = self._ablated_inputs[is_kept.shape[1]]
        if is_kept.mean() > _DENSE_SHARE:
            inputs = torch.tensordot(departures.new_tensor(is_kept), departures, dims=1)
            inputs += ablated_input
        else:
            inputs = ablated_input.repeat(len(is_kept), 1, 1)
            for receiver, sender in np.argwhere(is_kept).tolist():
                inputs[receiver] += departures[sender]
        is_edited = self._activations.is_edited
        if is_edited is not None:  # `at` names some tokens, and at the others every edge is kept.
            intact_input = ablated_input + departures.sum(dim=0)
            inputs = torch.where(is_edited.to(inputs.device)[:, None], inputs, intact_input)
        return inputs

    def _input_of(self, receiver: int, like: Tensor) -> Tensor:
        """Return one receiver's input as (slots, width), with the dtype and device of `like`."""
        senders = slice(self._graph.senders_heard[receiver])
        return self._inputs(self._is_kept[[receiver], senders])[0].to(like)

    def _note_heads(self, block: int, is_chosen: Array, heads: Tensor) -> None:
        """Store the departures of the heads that a mask of shape (heads,) marks.

        `heads` has the outputs of all the block's heads before the output projection, with the
        shape (slots, heads, head width).
        """
        ablated = self._ablated[Point("heads", block)].view(heads.shape)
        senders = self._graph.head_senders(block)
        departures = self._departures[senders.start : senders.stop]
        head_writes(self._wiring.blocks[block], heads - ablated, is_chosen, out=departures)

    def _note_mlp(self, block: int, output: Tensor) -> Tensor:
        """Store an MLP's departure. This is a hook, so it returns the output unchanged."""
        departure = output - self._ablated[Point("mlp", block)]
        scale = self._wiring.blocks[block].parts.scale
        self._departures[self._graph.mlp_sender(block)] = scale * departure
        return output

    def _restore_blocks_before(self, first_block: int) -> None:
        """Give the blocks that this circuit leaves intact the departures of the unedited run."""
        every_head = np.ones(self._graph.heads, dtype=bool)
        for block in range(self._intact_blocks, first_block):
            heads = self._activations.unedited(Point("heads", block))
            self._note_heads(block, every_head, heads.unflatten(1, (self._graph.heads, -1)))
            self._note_mlp(block, self._activations.unedited(Point("mlp", block)))
        self._intact_blocks = first_block

    def _project(self, block: int, is_needed: Array, like: Tensor) -> Tensor:
        """Compute the needed heads' queries, keys and values, as (slots, heads, 3, head width).

        `is_needed` is a mask of shape (heads,), and the other heads get zeros. The result has the
        dtype and the device of `like`.
        """
        wiring, graph = self._wiring.blocks[block], self._graph
        shape = (self._batch.ids.size, graph.heads, 3, wiring.head_width)
        projected = like.new_zeros(shape)
        if not is_needed.any():
            return projected
        receivers = np.flatnonzero(is_needed.repeat(3))  # counted within the block
        senders = slice(graph.head_senders(block).start)
        is_kept = self._is_kept[graph.head_receivers(block).start + receivers, senders]
        # Receivers that keep the same edges have the same input.
        distinct_rows, row_of_receiver = np.unique(is_kept, axis=0, return_inverse=True)
        normed = wiring.norm.module(self._inputs(distinct_rows).to(like))
        for receiver, row in zip(receivers.tolist(), row_of_receiver.ravel().tolist(), strict=True):
            head, letter = divmod(receiver, 3)  # The letter is 0, 1 or 2, for q, k or v.
            weights, bias = wiring.input_weights(head, letter)
            product = normed[row] @ weights.T.to(normed.dtype)
            projected[:, head, letter] = product if bias is None else product + bias
        return projected

    def _attention(self, block: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Stand in for the forward method of a block's attention, and store its heads' departures.

        `forward` is the attention's own method, and the other arguments are those that the block
        passed. It still computes the attention, but from the queries, keys and values of
        `_project`. The block gets zeros back, since nothing reads the model's own stream.
        """
        states = first_input(args, kwargs)
        is_needed = self._is_needed[self._graph.head_senders(block)]

        def write(heads: Tensor) -> Tensor:
            self._note_heads(block, is_needed, heads)
            return torch.zeros_like(states)

        projected = self._project(block, is_needed, like=states)
        call_attention = functools.partial(forward, *args, **kwargs)
        return self._wiring.blocks[block].attend(call_attention, projected, write)

    def _mlp_input(self, block: int, states: Tensor) -> Tensor:
        """Return what replaces the `states` at a block's `mlp_entry`, of shape (slots, width).

        That entry is usually the input of the MLP's own norm. If the MLP shares the attention's
        norm, the entry comes after that norm, so the norm is applied here.
        """
        wiring = self._wiring.blocks[block]
        mlp_input = self._input_of(self._graph.mlp_receiver(block), like=states)
        return wiring.norm.module(mlp_input) if wiring.mlp_shares_norm else mlp_input

    def _skip_mlp(self, wiring: BlockWiring, stack: ExitStack) -> None:
        """Make an MLP give zeros until `stack` closes, to save computing it."""

        def zeros(states: Tensor, *_: Any, **__: Any) -> Tensor:
            return states.new_zeros(*states.shape[:-1], self._wiring.width)

        stack.enter_context(replaced_forward(wiring.parts.mlp[0], zeros))

    def logits(self, is_kept: Array) -> Tensor:
        """Run the circuit whose edges a mask of shape (receivers, senders) marks.

        Return the logits at the tokens that the metric reads, one prompt after another, with the
        shape (scored tokens, vocabulary). If `execution.columns` is set, only those columns are
        computed.
        """
        execution, graph = self._execution, self._graph
        self._is_kept = is_kept
        self._is_needed = np.ones(graph.sender_count, dtype=bool)
        first_block = 0
        if execution.strategy.skips_blocks:
            lacks_an_edge = np.asarray((graph.has_edge & ~is_kept).any(axis=1))
            lacks_an_edge[graph.logits_receiver] = True  # If none does, every block is skipped.
            first_block = graph.block_of(int(lacks_an_edge.argmax()))
            # A token outside `at` keeps all its edges, and then every sender is needed.
            if self._activations.is_edited is None:
                self._is_needed = graph.reaching_logits(is_kept)
        self._restore_blocks_before(first_block)

        logits_input = functools.partial(self._input_of, graph.logits_receiver)
        changes: dict[Point, Change] = {Point("residual", graph.blocks): logits_input}
        with execution.model.skipping_to(first_block), ExitStack() as stack:
            for block in range(first_block, graph.blocks):
                wiring = self._wiring.blocks[block]
                attention = functools.partial(self._attention, block, wiring.attention.forward)
                stack.enter_context(replaced_forward(wiring.attention, attention))
                if self._is_needed[graph.mlp_sender(block)]:
                    mlp_input = functools.partial(self._mlp_input, block)
                    stack.enter_context(hooked(wiring.mlp_entry, mlp_input))
                    changes[Point("mlp", block)] = functools.partial(self._note_mlp, block)
                else:
                    self._skip_mlp(wiring, stack)
            return execution.scored_logits(self._batch, changes)
