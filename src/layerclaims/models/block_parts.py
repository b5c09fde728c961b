"""Find a block's attention and MLP by watching it run on a few tokens.

Names only suggest the candidates. A pair of modules is believed if their outputs are what the
residual stream gains in that block, to within rounding.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from layerclaims.models.network import Network, first_input

_ATTENTION_NAME = re.compile(r"(.*\.)?(self_?)?att(n|ention)")
_MLP_NAME = re.compile(r"mlp|ffn?|feed_forward|(block_sparse_)?moe")
TRIAL_TEXTS, TRIAL_LENGTH = 2, 7


class ModuleCall(NamedTuple):
    """One module's call in the trial. A tensor has the shape (tokens, width), or else is None."""

    name: str
    module: nn.Module
    input: Tensor | None
    output: Tensor | None

    @property
    def is_linear(self) -> bool:
        weight = getattr(self.module, "weight", None)
        return getattr(weight, "ndim", 0) == 2 and self.input is not None

    @property
    def is_norm(self) -> bool:
        return "norm" in type(self.module).__name__.lower()


@dataclass
class BlockParts:
    """The modules through which one block writes to the residual stream.

    Attributes
    ----------
    returned : What the block returned in the trial, which shows whether that is a tuple.
    attention : The attention's output projection, followed by any norms that take its output.
    mlp : The MLP or its output projection, followed by any norms that take its output.
    mlp_projection : The linear layer that gives the MLP's output, if one does so alone.
    attention_linears : The other linear layers of the attention, by their own names.
    heads_width : The width of the attention's output projection's input.
    adds_up : Whether the block's output is its input plus the two parts. It is not in BERT.
    scale : The factor by which the block multiplies each part before it adds it.
    """

    returned: Any = None
    attention: Sequence[nn.Module] = ()
    mlp: Sequence[nn.Module] = ()
    mlp_projection: nn.Module | None = None
    attention_linears: dict[str, ModuleCall] = field(default_factory=dict)
    heads_width: int = 0
    adds_up: bool = False
    scale: float = 1


Chain = Sequence[ModuleCall]


def first_output(output: Any) -> Any:
    """Return the states among what a module returns."""
    return output[0] if isinstance(output, tuple | list) and output else output


def trial_inputs(network: Network) -> dict[str, Tensor]:
    """Make the inputs of the trial, which are a few short texts of arbitrary tokens."""
    ids = torch.arange(5, 5 + TRIAL_TEXTS * TRIAL_LENGTH, device=network.device)
    ids = ids.view(TRIAL_TEXTS, TRIAL_LENGTH)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _by_token(value: Any) -> Tensor | None:
    """Copy a tensor that has a row for each token of the trial."""
    token_count = TRIAL_TEXTS * TRIAL_LENGTH
    shapes = ((TRIAL_TEXTS, TRIAL_LENGTH), (token_count,))
    if isinstance(value, Tensor) and value.shape[:-1] in shapes:
        return value.reshape(token_count, -1).cpu().clone()
    return None


def is_sum(total: Tensor | None, *terms: Tensor | None) -> bool:
    """Tell whether each token's total is the sum of its terms, to within rounding."""
    known_terms = [term for term in terms if term is not None]
    if total is None or len(known_terms) < len(terms):
        return False
    if any(term.shape != total.shape for term in known_terms):
        return False
    rounding = 4 * max(torch.finfo(tensor.dtype).eps for tensor in (total, *known_terms))
    stacked = torch.stack([term.float() for term in known_terms])
    errors = (stacked.sum(dim=0) - total.float()).norm(dim=-1)
    return bool((errors <= rounding * stacked.norm(dim=-1).sum(dim=0)).all())


def _scale_of_sum(block: ModuleCall, attention: Tensor | None, mlp: Tensor | None) -> float | None:
    """Find the factor by which a block scales two parts before it adds them, as Granite does."""
    if block.output is None or block.input is None or attention is None or mlp is None:
        return None
    if not block.output.shape == block.input.shape == attention.shape == mlp.shape:
        return None
    gain = block.output.double() - block.input.double()
    parts = attention.double() + mlp.double()
    scale = float((gain * parts).sum() / (parts * parts).sum())  # by least squares
    return scale if is_sum(block.output, block.input, scale * attention, scale * mlp) else None


def _is_normalised_sum(block: ModuleCall, calls: Chain, attention: Chain, mlp: Chain) -> bool:
    """Tell whether a norm takes each of the two sums, and its output is the stream, as in BERT."""
    norms = [call for call in calls if call.is_norm]
    for first_norm, second_norm in itertools.combinations(norms, 2):
        if (
            is_sum(first_norm.input, block.input, attention[-1].output)
            and is_sum(second_norm.input, first_norm.output, mlp[-1].output)
            and is_sum(block.output, second_norm.output)
        ):
            return True
    return False


def _chains(starts: Chain, calls: Chain) -> Iterator[Chain]:
    """Yield each start alone, and then with each further norm that takes its output."""
    names = [call.name for call in calls]
    for start in starts:
        chain = [start]
        yield chain
        for call in calls[names.index(start.name) + 1 :]:
            if call.is_norm and is_sum(call.input, chain[-1].output):
                chain = [*chain, call]
                yield chain


def _matching_pair(
    block: ModuleCall, calls: Chain, pairs: Sequence[tuple[Chain, Chain]]
) -> tuple[Chain, Chain, float | None] | None:
    """Pick the attention and the MLP that explain a block's output, with the scale of their sum.

    The scale is None if the block normalises its sums.
    """
    for attention, mlp in pairs:
        if is_sum(block.output, block.input, attention[-1].output, mlp[-1].output):
            return attention, mlp, 1
    for attention, mlp in pairs:
        scale = _scale_of_sum(block, attention[-1].output, mlp[-1].output)
        if scale is not None:
            return attention, mlp, scale
    for attention, mlp in pairs:
        if _is_normalised_sum(block, calls, attention, mlp):
            return attention, mlp, None
    return None


def _parts_of(all_calls: Chain, returned: Any) -> BlockParts:
    """Find a block's parts from its calls, in the order in which they ended."""
    if not all_calls or all_calls[-1].output is None:
        return BlockParts(returned)
    block, stream_shape = all_calls[-1], all_calls[-1].output.shape
    names = [call.name for call in all_calls]
    # The shortest name is that of the outermost module. No name starts with the default.
    attention_names = filter(_ATTENTION_NAME.fullmatch, names)
    attention_prefix = min(attention_names, key=len, default="?") + "."

    calls: list[ModuleCall] = []  # of the modules that ran once, and gave a state for each token
    # A writer is a linear layer whose output has the shape of the residual stream.
    mlps, attention_writers, other_writers = [], [], []
    attention_linears = {}
    for call in all_calls[:-1]:
        if call.output is None or names.count(call.name) > 1:
            continue
        calls.append(call)
        is_in_attention = call.name.startswith(attention_prefix)
        if call.is_linear and is_in_attention:
            attention_linears[call.name.rpartition(".")[2]] = call
        if call.output.shape != stream_shape:
            continue
        if _MLP_NAME.fullmatch(call.name):
            mlps.append(call)
        elif call.is_linear and is_in_attention:
            attention_writers.append(call)
        elif call.is_linear:
            other_writers.append(call)

    attention_chains = _chains(attention_writers[-1:], calls)
    mlp_chains = _chains([*mlps, *other_writers[-1:]], calls)
    match = _matching_pair(block, calls, list(itertools.product(attention_chains, mlp_chains)))
    if match is None:
        return BlockParts(returned)
    attention, mlp, scale = match
    assert attention[0].input is not None
    is_one_projection = bool(other_writers) and is_sum(mlp[0].output, other_writers[-1].output)
    return BlockParts(
        returned,
        attention=[call.module for call in attention],
        mlp=[call.module for call in mlp],
        mlp_projection=other_writers[-1].module if is_one_projection else None,
        attention_linears=attention_linears,
        heads_width=attention[0].input.shape[-1],
        adds_up=scale is not None,
        scale=scale or 1,
    )


@torch.no_grad()
def record_calls(network: Network) -> tuple[list[list[ModuleCall]], list[Any]]:
    """Run a network once. Return the calls within each block, and what each block returned.

    A block's calls are in the order in which they ended, so its own is the last.
    """
    inputs: dict[nn.Module, Tensor | None] = {}
    returned: dict[nn.Module, Any] = {}
    calls: dict[nn.Module, list[ModuleCall]] = {block: [] for block in network.blocks}

    def before(module: nn.Module, args: Any, kwargs: Any) -> None:
        inputs[module] = _by_token(first_input(args, kwargs))

    def after(block: nn.Module, name: str, module: nn.Module, _: Any, output: Any) -> None:
        states = _by_token(first_output(output))
        calls[block].append(ModuleCall(name, module, inputs[module], states))
        if module is block:
            returned[block] = output

    with ExitStack() as hooks:
        for block in network.blocks:
            for name, module in block.named_modules():
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                record = functools.partial(after, block, name)
                hooks.enter_context(module.register_forward_hook(record))
        network.call(trial_inputs(network))
    calls_by_block = [calls[block] for block in network.blocks]
    returned_by_block = [returned.get(block) for block in network.blocks]
    return calls_by_block, returned_by_block


def find_parts(network: Network) -> list[BlockParts]:
    """Run a network once, and find the parts of each of its blocks."""
    calls_by_block, returned_by_block = record_calls(network)
    return list(map(_parts_of, calls_by_block, returned_by_block))
