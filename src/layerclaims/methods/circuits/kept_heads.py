"""Run a circuit of heads: each head is kept at its own place, and ablated everywhere else.

This needs no edges. It is one ordinary edit in each block, at the site "heads", so it works on any
model that has that site.
"""

import functools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerclaims.methods.interventions.replacing import Replacement
from layerclaims.models.work import Condition, EditedTokens, Point, SiteEdit
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor

EVERYWHERE = 0  # The first of a prompt's places is all of its tokens.


class HeadAtPlace(NamedTuple):
    """One part of a circuit of heads. `place` is an index into a prompt's places."""

    block: int
    head: int
    place: int


class HeadCircuits:
    """Makes the conditions that run circuits of heads on one model."""

    def __init__(self, blocks: int, heads: int, replacement: Replacement) -> None:
        self._blocks = blocks
        self._heads = heads
        self._replacement = replacement
        # Circuits that agree on a block share one edit there, which the runner applies only once.
        self._edit = functools.cache(self._new_edit)

    def _is_in_circuit(self, parts: Collection[HeadAtPlace], tokens: EditedTokens) -> Array:
        """Mark the heads that a block's parts hold at each token, as (tokens, heads)."""
        is_in_circuit = np.zeros((len(tokens.nodes), self._heads), dtype=bool)
        located = list(zip(tokens.prompts, tokens.nodes, strict=True))
        for place in {part.place for part in parts}:
            is_at_place = [node in prompt.places[place] for prompt, node in located]
            heads = [part.head for part in parts if part.place == place]
            is_in_circuit[np.ix_(is_at_place, heads)] = True
        return is_in_circuit

    def _new_edit(self, block: int, parts: frozenset[HeadAtPlace], *, removes: bool) -> SiteEdit:
        """Make the edit of one block that ablates all but these parts, or only them."""
        point = Point("heads", block)

        def ablate(states: "Tensor", tokens: EditedTokens) -> "Tensor":
            is_kept = self._is_in_circuit(parts, tokens) != removes
            by_column = is_kept.repeat(states.shape[1] // self._heads, axis=1)
            ablated = self._replacement(point, EVERYWHERE, tokens).to(states)
            return states.where(states.new_tensor(by_column).bool(), ablated)

        return SiteEdit(point, EVERYWHERE, ablate)

    def condition(self, parts: Sequence[HeadAtPlace], name: str, *, removes: bool) -> Condition:
        """Keep only these parts; or, with `removes`, ablate only them."""
        edits = []
        for block in range(self._blocks):
            of_block = frozenset(part for part in parts if part.block == block)
            if of_block or not removes:
                edits.append(self._edit(block, of_block, removes=removes))
        return Condition(edits, name)
