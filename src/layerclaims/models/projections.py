"""Find the queries, keys and values of each block, and check that they are what they seem.

A table of module names and layouts gives the candidates. A candidate is believed only if an edit of
one head's query, key or value moves the output of just those heads and tokens that it should.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from layerclaims.models.block_parts import TRIAL_LENGTH, BlockParts, ModuleCall, trial_inputs
from layerclaims.models.hooks import Location, hooked
from layerclaims.models.network import Network
from layerclaims.models.precision import Float32Arithmetic

SITES = ("query", "key", "value")
_SEPARATE_NAMES = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("q_lin", "k_lin", "v_lin"),
    ("q", "k", "v"),
)
_FUSED_NAMES = ("c_attn", "query_key_value", "qkv_proj", "Wqkv")
_EDITED_TOKEN = 3  # of the trial's first text, so that some tokens come before it and some after

Projections = dict[str, Location]  # by site


class _Trial:
    """Measure how an edit moves each head's output, in every block at once."""

    def __init__(self, network: Network, parts: Sequence[BlockParts], heads: int) -> None:
        self._network = network
        self._parts = parts
        self._heads = heads
        self._block_inputs: dict[int, Tensor] = {}
        self.unedited = self.head_outputs([], lambda states: states)

    def head_outputs(
        self, locations: Sequence[Location], change: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the first text's heads, of shape (blocks, tokens, heads, head width).

        Each block gets the input that it had with no edit, so that it shows only its own edit.
        """
        outputs = []

        def hold_input(block: int, states: Tensor) -> Tensor:
            return self._block_inputs.setdefault(block, states).clone()

        def record(states: Tensor) -> Tensor:
            outputs.append(states[:TRIAL_LENGTH].float().cpu().view(TRIAL_LENGTH, self._heads, -1))
            return states

        with torch.no_grad(), Float32Arithmetic(), ExitStack() as hooks:
            for number, block in enumerate(self._network.blocks):
                holding = functools.partial(hold_input, number)
                hooks.enter_context(hooked(Location(block, "input"), holding))
                projection = self._parts[number].attention[0]
                hooks.enter_context(hooked(Location(projection, "input"), record))
            for location in locations:
                hooks.enter_context(hooked(location, change))
            self._network.call(trial_inputs(self._network))
        return torch.stack(outputs)


def _width(call: ModuleCall) -> int:
    return 0 if call.output is None else call.output.shape[-1]


def _fused_layouts(width: int, heads: int, head_width: int) -> Iterator[list[list[int]]]:
    """Yield each known way to divide a fused projection, as the columns of the three sites."""
    query_width = heads * head_width
    key_heads, remainder = divmod(width - query_width, 2 * head_width)
    if remainder or key_heads < 1 or heads % key_heads:
        return
    columns = np.arange(width)
    # GPT-2 has all the queries, then all the keys, and then all the values.
    ends = [query_width, query_width + key_heads * head_width]
    yield [part.tolist() for part in np.split(columns, ends)]
    # GPT-NeoX keeps each key and value together with the queries that read them.
    by_group = columns.reshape(key_heads, -1, head_width)
    yield [part.ravel().tolist() for part in (by_group[:, :-2], by_group[:, -2], by_group[:, -1])]


def _candidates(parts: BlockParts, heads: int) -> list[tuple[Projections, int]]:
    """List where a block's projections may be, each with the number of key-value heads."""
    linears, head_width = parts.attention_linears, parts.heads_width // heads
    candidates = []
    for names in _SEPARATE_NAMES:
        if not all(name in linears for name in names):
            continue
        query_width, key_width, value_width = (_width(linears[name]) for name in names)
        key_heads, remainder = divmod(key_width, head_width)
        if query_width == parts.heads_width and key_width == value_width and not remainder:
            locations = [Location(linears[name].module, "output") for name in names]
            candidates.append((dict(zip(SITES, locations, strict=True)), key_heads))
    for name in _FUSED_NAMES:
        if name not in linears:
            continue
        for layout in _fused_layouts(_width(linears[name]), heads, head_width):
            locations = [Location(linears[name].module, "output", columns) for columns in layout]
            key_heads = len(layout[1]) // head_width
            candidates.append((dict(zip(SITES, locations, strict=True)), key_heads))
    return candidates


def _behaves_as(trial: _Trial, site: str, locations: Sequence[Location], site_heads: int) -> bool:
    """Edit one head of a site, and tell whether the heads' outputs change as they should."""
    _, _, heads, head_width = trial.unedited.shape
    edited_head = min(1, site_heads - 1)  # The first would be the same in several layouts.
    columns = slice(edited_head * head_width, (edited_head + 1) * head_width)
    is_reader = torch.arange(heads) // (heads // site_heads) == edited_head

    def change(states: Tensor) -> Tensor:
        states = states.clone()
        if site == "value":
            states[:, columns] = 0
        else:
            states[_EDITED_TOKEN, columns] = 1 - 3 * states[_EDITED_TOKEN, columns]
        return states

    outputs = trial.head_outputs(locations, change)
    has_changed = (outputs != trial.unedited).any(dim=-1)  # by block, token and head
    if has_changed[:, :, ~is_reader].any() or not has_changed.any():
        return False
    if site == "value":
        return not outputs[:, :, is_reader].any()
    changes_other_tokens = bool(has_changed[:, torch.arange(TRIAL_LENGTH) != _EDITED_TOKEN].any())
    return changes_other_tokens == (site == "key")


def find_projections(
    network: Network, parts: Sequence[BlockParts], heads: int
) -> tuple[list[Projections], int] | None:
    """Return each block's projections and the number of key-value heads, if they can be found."""
    trial = _Trial(network, parts, heads)
    candidates_by_block = [_candidates(block_parts, heads) for block_parts in parts]
    for candidate in zip(*candidates_by_block, strict=False):
        projections = [block_projections for block_projections, _ in candidate]
        key_heads, *other_counts = {count for _, count in candidate}
        if other_counts or not key_heads or heads % key_heads:
            continue
        site_heads = {"query": heads, "key": key_heads, "value": key_heads}
        if all(
            _behaves_as(trial, site, [block[site] for block in projections], site_heads[site])
            for site in SITES
        ):
            return projections, key_heads
    return None
