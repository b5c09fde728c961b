"""What is kept of the unedited runs, so that edited runs can start from it and borrow from it."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from layerclaims.models.hooked_model import KeysAndValues
from layerclaims.models.layout import Batch, Slots
from layerclaims.models.prompts import Prompt
from layerclaims.models.work import Point
from layerclaims.stats.arrays import Array

HEAD_INPUT = Point("the head's input", 0)


class Baseline:
    """The unedited runs of some prompts and of their sources.

    The slots of all the batches lie end to end, and each stored tensor has a row for every slot.

    Attributes
    ----------
    prompts : The prompts, followed by their sources.
    source_indices : The index in `prompts` of each prompt's source, if it has one.
    rows : For each of `prompts`, the row of each of its nodes.
    states : The states at each point that was kept, of shape (rows, width).
    keys_and_values : Each block's keys and values, of shape (rows, heads, width), if any were kept.
    log_probabilities : Each prompt's log-probabilities, of shape (scored nodes, vocabulary), if the
        metric needs them.
    """

    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self.prompts = list(prompts)
        self.source_indices: dict[int, int] = {}
        for index, prompt in enumerate(prompts):
            if prompt.source is not None:
                self.source_indices[index] = len(self.prompts)
                self.prompts.append(prompt.source)
        self.rows: list[Slots] = [{} for _ in self.prompts]
        self.states: dict[Point, Tensor] = {}
        self.keys_and_values: KeysAndValues = {}
        self.log_probabilities: dict[int, Tensor] = {}
        self._row_count = 0
        self._state_parts: dict[Point, list[Tensor]] = defaultdict(list)
        self._cache_parts: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def keep_states(self, point: Point, states: Tensor) -> Tensor:
        """Store a copy of one batch's states. This is a hook, so it returns them unchanged."""
        self._state_parts[point].append(states.clone())
        return states

    def add_batch(self, batch: Batch, keys_and_values: KeysAndValues) -> None:
        """Note where a batch's nodes are stored, after `keep_states` has been given its states."""
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            self.rows[run.prompt_index] = {
                node: self._row_count + slot for node, slot in slots.items()
            }
        self._row_count += batch.ids.size
        for block, (keys, values) in keys_and_values.items():
            by_slot = keys.transpose(1, 2).flatten(0, 1), values.transpose(1, 2).flatten(0, 1)
            self._cache_parts[block].append(by_slot)

    def rows_of(self, batch: Batch) -> Array:
        """Return the row of each slot of a later batch. Padding gets row 0."""
        rows = np.zeros(batch.ids.size, dtype=int)
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            rows[list(slots.values())] = [self.rows[run.prompt_index][node] for node in slots]
        return rows

    def finish(self) -> None:
        """Join the batches, and free each part as soon as it has been copied."""
        while self._state_parts:
            point, parts = self._state_parts.popitem()
            self.states[point] = torch.cat(parts)
        while self._cache_parts:
            block, pairs = self._cache_parts.popitem()
            keys, values = zip(*pairs, strict=True)
            self.keys_and_values[block] = torch.cat(keys), torch.cat(values)


class PlaceTokens:
    """Some tokens of one place, from any number of prompts. This is what an edit is told."""

    def __init__(self, baseline: Baseline, place: int) -> None:
        self._baseline = baseline
        self._place = place
        self._offsets: list[int] = []  # of each token within its place
        self.indices: list[int] = []  # of each token's prompt
        self.nodes: list[int] = []

    @classmethod
    def of_all(cls, baseline: Baseline, place: int, prompts: Sequence[Prompt]) -> Self:
        """Gather all the tokens of a place. `prompts` are the baseline's, without the sources."""
        tokens = cls(baseline, place)
        for index, prompt in enumerate(prompts):
            for offset, node in enumerate(prompt.places[place]):
                tokens.add(index, offset, node)
        return tokens

    def nodes_by_prompt(self, are_chosen: Sequence[bool], prompt_count: int) -> list[list[int]]:
        """List each prompt's nodes among the tokens that are chosen."""
        nodes: list[list[int]] = [[] for _ in range(prompt_count)]
        for index, node, is_chosen in zip(self.indices, self.nodes, are_chosen, strict=True):
            if is_chosen:
                nodes[index].append(node)
        return nodes

    def add(self, index: int, offset: int, node: int) -> None:
        """Add a token, given its prompt's index, its offset within the place, and its node."""
        self.indices.append(index)
        self._offsets.append(offset)
        self.nodes.append(node)

    @property
    def prompts(self) -> list[Prompt]:
        return [self._baseline.prompts[index] for index in self.indices]

    @functools.cached_property
    def _rows(self) -> list[int]:
        rows = self._baseline.rows
        return [rows[index][node] for index, node in zip(self.indices, self.nodes, strict=True)]

    @functools.cached_property
    def _source_rows(self) -> list[int]:
        rows = []
        for index, offset in zip(self.indices, self._offsets, strict=True):
            source_index = self._baseline.source_indices[index]
            node = self._baseline.prompts[source_index].places[self._place][offset]
            rows.append(self._baseline.rows[source_index][node])
        return rows

    def unedited(self, point: Point) -> Tensor:
        return self._baseline.states[point][self._rows]

    def in_source(self, point: Point) -> Tensor:
        return self._baseline.states[point][self._source_rows]
