"""Find the nodes of the graph among a model's modules, and run a block's heads one by one.

The model is never converted. Its own norms, attention and MLP do the arithmetic, and this module
only decides what each of them is given. An architecture that does not fit is refused by name.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits.graph import Graph
from layerclaims.models import projections
from layerclaims.models.block_parts import BlockParts, ModuleCall, is_sum, record_calls
from layerclaims.models.hooks import Location
from layerclaims.models.network import replaced_forward
from layerclaims.models.sites import Sites
from layerclaims.models.work import Point


class _DoesNotFit(Exception):
    """A block is not of the kind that the graph describes. The message says how."""


def refusal(sites: Sites, cause: str) -> LayerclaimsError:
    """Make the error for a model that has no graph. `cause` follows the word "because"."""
    return LayerclaimsError(
        f"{sites.name} has no graph of edges that layerclaims can vouch for, because {cause}. Use "
        "another model, or a circuit of heads."
    )


def matrix_of(module: Any) -> Tensor:
    """Return a linear layer's weights, with the shape (outputs, inputs)."""
    weight: Tensor = module.weight.detach()
    return weight.T if isinstance(module, Conv1D) else weight


class Norm(NamedTuple):
    """A LayerNorm or an RMSNorm, written out as ``gain * standardise(x) + shift``.

    `gain` and `shift` have the shape (width,), and are in float32.
    """

    module: nn.Module
    gain: Tensor
    shift: Tensor
    centres: bool
    epsilon: float

    def standardise(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states with a mean square of 1, and what each was divided by."""
        states = states.float()
        if self.centres:
            states = states - states.mean(dim=-1, keepdim=True)
        spread = (states.square().mean(dim=-1, keepdim=True) + self.epsilon).sqrt()
        return states / spread, spread


def _written_out(module: nn.Module, like: Tensor) -> Norm:
    """Work out a norm's formula from its outputs, since architectures store the gain variously.

    Zeros give the shift. Large alternating signs standardise to ±1, so they give the gain. A
    constant gives the shift again only if the norm centres. A random vector checks the formula.
    `like` supplies the width, the dtype and the device.
    """
    width = like.shape[-1]
    signs = np.resize([1.0, -1.0], width)
    rng = np.random.default_rng(0)
    probes = like.new_tensor(np.array([0 * signs, 64 * signs, 64 * signs**2, rng.random(width)]))
    of_zeros, of_signs, of_constant, of_random = module(probes[None])[0].float()
    epsilon = getattr(module, "eps", None) or getattr(module, "variance_epsilon", 0)
    centres = torch.allclose(of_constant, of_zeros, atol=1e-3)
    gain = (of_signs - of_zeros) * of_signs.new_tensor(signs)
    norm = Norm(module, gain, of_zeros, centres, epsilon)
    expected = gain * norm.standardise(probes[-1])[0] + norm.shift
    if (expected - of_random).norm() > 32 * torch.finfo(like.dtype).eps * of_random.norm():
        raise _DoesNotFit("the norm before its attention is neither a LayerNorm nor an RMSNorm")
    return norm


@dataclass
class BlockWiring:
    """The modules through which one block's heads and MLP read and write the stream.

    Attributes
    ----------
    norm : The norm before the attention.
    projections : Where the queries, the keys and the values are, in that order.
    mlp_entry : The input that only the MLP reads: that of its norm, or else its own.
    mlp_shares_norm : Whether the MLP reads the attention's norm, as in GPT-J.
    is_parallel : Whether the MLP reads the block's input, and so does not hear the block's heads.
    heads, key_heads : The numbers of query heads and of key-value heads.
    """

    parts: BlockParts
    norm: Norm
    attention: nn.Module
    projections: Sequence[Location]
    mlp_entry: Location
    mlp_shares_norm: bool
    is_parallel: bool
    heads: int
    key_heads: int

    @property
    def head_width(self) -> int:
        return self.parts.heads_width // self.heads

    @property
    def group_size(self) -> int:
        """The number of query heads that share one key and one value in the model itself."""
        return self.heads // self.key_heads

    def input_weights(self, head: int, letter: int) -> tuple[Tensor, Tensor | None]:
        """Return the matrix and the bias of a head's query (0), key (1) or value (2).

        The matrix has the shape (head width, width).
        """
        module, _, columns = self.projections[letter]
        start = (head // self.group_size if letter else head) * self.head_width
        if columns is not None:
            start = columns[start]
        rows = slice(start, start + self.head_width)
        bias: Any = module.bias
        return matrix_of(module)[rows], None if bias is None else bias.detach()[rows]

    def output_weights(self) -> Tensor:
        """Return the matrices through which the heads write, as (heads, head width, width)."""
        return matrix_of(self.parts.attention[0]).T.view(self.heads, self.head_width, -1)

    def project(self, normed: Tensor) -> Tensor:
        """Compute what the model's own projections give, as (tokens, heads, 3, head width)."""
        # A fused projection is one module for all three, and the cache runs it only once.
        output_of = functools.cache(
            lambda module: module(normed).reshape(normed[..., 0].numel(), -1)
        )
        by_letter = []
        for module, _, columns in self.projections:
            output = output_of(module) if columns is None else output_of(module)[:, columns]
            by_head = output.unflatten(1, (-1, self.head_width))
            by_letter.append(by_head.repeat_interleave(self.heads // by_head.shape[1], dim=1))
        return torch.stack(by_letter, dim=2)

    @functools.cached_property
    def _fused_order(self) -> list[int] | None:
        """Where each column of a fused projection is among the queries, keys and values."""
        if self.projections[0].columns is None:
            return None
        columns = np.concatenate([location.columns or () for location in self.projections])
        return list(np.argsort(columns).tolist())

    def _projection_outputs(self, projected: Tensor, member: int) -> dict[nn.Module, Tensor]:
        """Give each key-value head the key and the value of one member of its group."""
        of_member = projected[:, member :: self.group_size]
        outputs = [projected[:, :, 0], of_member[:, :, 1], of_member[:, :, 2]]
        outputs = [output.flatten(1) for output in outputs]
        modules = [location.module for location in self.projections]
        if self._fused_order is None:
            return dict(zip(modules, outputs, strict=True))
        return {modules[0]: torch.cat(outputs, dim=1)[:, self._fused_order]}

    def attend(
        self,
        call_attention: Callable[[], Any],
        projected: Tensor,
        write: Callable[[Tensor], Tensor],
    ) -> Any:
        """Run the model's own attention on queries, keys and values that each head has to itself.

        With grouped-query attention, the model has room for only one key per group. So the
        attention runs once for each member of a group. If heads 0, 1 and 2 share a key, the first
        run has head 0's key, and only head 0's output is kept from it.

        Parameters
        ----------
        call_attention : It calls the attention module with the arguments that the block gave it.
        projected : Shape (tokens, heads, 3, head width).
        write : It stands in for the output projection, and maps the heads' outputs of shape
            (tokens, heads, head width) to (tokens, width).

        Returns
        -------
        What the attention module returns.
        """
        by_member: list[Tensor] = []
        width = len(self.norm.gain)

        def shaped_like_input(output: Tensor, states: Tensor) -> Tensor:
            return output.to(states).reshape(*states.shape[:-1], -1)

        def collect(states: Tensor) -> Tensor:
            """Keep this member's outputs, and call `write` once every member has run."""
            heads = states.reshape(-1, self.key_heads, self.group_size, self.head_width)
            by_member.append(heads[:, :, len(by_member)])
            if len(by_member) < self.group_size:
                return states.new_zeros(*states.shape[:-1], width)
            every_head = torch.stack(by_member, dim=2).flatten(1, 2)
            return shaped_like_input(write(every_head), states)

        for member in range(self.group_size):
            with ExitStack() as stack:
                for module, output in self._projection_outputs(projected, member).items():
                    forward = functools.partial(shaped_like_input, output)
                    stack.enter_context(replaced_forward(module, forward))
                stack.enter_context(replaced_forward(self.parts.attention[0], collect))
                returned = call_attention()
        return returned


class Wiring(NamedTuple):
    """A model's graph, with the wiring of each of its blocks."""

    graph: Graph
    blocks: Sequence[BlockWiring]

    @property
    def width(self) -> int:
        return len(self.blocks[0].norm.gain)

    def sender_points(self) -> list[Point]:
        """List the points whose states give the outputs of all the senders."""
        points = [Point("residual", 0)]
        for block in range(self.graph.blocks):
            points += [Point("heads", block), Point("mlp", block)]
        return points


def _require_plain_matrices(modules: Sequence[Any]) -> None:
    for module in modules:
        is_plain = isinstance(module, nn.Linear | Conv1D) and module.weight.is_floating_point()
        if not is_plain or module.weight.is_meta:
            raise _DoesNotFit("its attention's weights are quantised, offloaded or in an adapter")


def _enclosing_call(calls: Sequence[ModuleCall], modules: Sequence[nn.Module]) -> ModuleCall:
    """Find the smallest module of a block that holds all of these."""
    for call in calls[:-1]:  # A module's call ends after those of its parts. The last is the block.
        if set(modules) <= set(call.module.modules()):
            return call
    raise _DoesNotFit("its attention is not one module")


def _block_wiring(sites: Sites, block: int, calls: Sequence[ModuleCall]) -> BlockWiring:
    """Work out which module of a block reads what, from the calls recorded in one pass.

    ``is_sum(total, *terms)`` compares recorded tensors. With one term it tests their equality.
    """
    parts, stream = sites.parts[block], calls[-1].input
    if not parts.adds_up:
        raise _DoesNotFit("it normalises the residual stream in each block")
    if len(parts.attention) > 1:
        raise _DoesNotFit("it normalises the sum of its heads, so they do not write one by one")
    locations = [sites.location(Point(site, block)) for site in projections.SITES]
    linears = [parts.attention[0], *(location.module for location in locations)]
    _require_plain_matrices(linears)
    attention = _enclosing_call(calls, linears)

    call_of = {call.module: call for call in calls}
    norms = [call for call in calls if call.is_norm]
    normed = call_of[locations[0].module].input
    attention_norms = [call for call in norms if is_sum(call.output, normed)]
    if not attention_norms or not is_sum(attention_norms[0].input, stream):
        raise _DoesNotFit("its attention does not read a norm of the residual stream")
    norms.remove(attention_norms[0])

    attention_write = call_of[parts.attention[0]].output
    assert attention_write is not None
    scaled_write = parts.scale * attention_write
    sequential_norms = [call for call in norms if is_sum(call.input, stream, scaled_write)]
    parallel_norms = [call for call in norms if is_sum(call.input, stream)]
    mlp_norms = sequential_norms or parallel_norms
    if not mlp_norms and not is_sum(call_of[parts.mlp[0]].input, normed):
        raise _DoesNotFit("its MLP does not read a norm of the residual stream")
    return BlockWiring(
        parts,
        _written_out(attention_norms[0].module, like=matrix_of(locations[0].module)),
        attention.module,
        locations,
        mlp_entry=Location(mlp_norms[0].module if mlp_norms else parts.mlp[0], "input"),
        mlp_shares_norm=not mlp_norms,
        is_parallel=not sequential_norms,
        heads=sites.head_count("heads"),
        key_heads=sites.head_count("key"),
    )


@torch.no_grad()
def find_wiring(sites: Sites) -> Wiring:
    """Watch a model run on a few tokens, and find its graph, or refuse it by name."""
    cause = sites.why_absent("query")
    if cause:
        raise refusal(sites, cause)
    calls_by_block, _ = record_calls(sites.network)
    try:
        blocks = [_block_wiring(sites, block, calls) for block, calls in enumerate(calls_by_block)]
    except _DoesNotFit as misfit:
        raise refusal(sites, str(misfit)) from None
    if len({block.is_parallel for block in blocks}) > 1:
        raise refusal(sites, "only some of its blocks are parallel")
    return Wiring(Graph(sites.depth, blocks[0].heads, blocks[0].is_parallel), blocks)
