"""The senders' outputs at the tokens of a batch: unedited, and as an ablation replaces them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from layerclaims.methods.circuits.wiring import BlockWiring, Wiring
from layerclaims.methods.interventions.replacing import Replacement
from layerclaims.models import edit_planning
from layerclaims.models.baseline import PlaceTokens
from layerclaims.models.execution import Execution
from layerclaims.models.layout import Batch, Run
from layerclaims.models.prompts import Nodes
from layerclaims.models.work import Point
from layerclaims.stats.arrays import Array

EDITED_PLACE = 0  # A prompt's only place holds the tokens at which edges are ablated.
# The outputs of all senders at a batch's tokens may hold this many numbers, which take 512 MB.
_MOST_NUMBERS = 2**27


def _moved_nodes(execution: Execution, wiring: Wiring, replacement: Replacement) -> list[list[int]]:
    """List, for each prompt, the nodes at which the ablation alters any sender's output."""
    tokens = PlaceTokens.of_all(execution.baseline, EDITED_PLACE, execution.prompts)
    is_moved = np.zeros(len(tokens.nodes), dtype=bool)
    for point in wiring.sender_points():
        differs = replacement(point, EDITED_PLACE, tokens) != tokens.unedited(point)
        is_moved |= differs.any(dim=-1).cpu().numpy()
    return tokens.nodes_by_prompt(is_moved.tolist(), len(execution.prompts))


def batches(execution: Execution, wiring: Wiring, replacement: Replacement) -> Iterator[Batch]:
    """Lay out the tokens that any circuit's run must compute, which are the same for them all.

    Before the first token at which a text and its source differ, every run of the pair is alike.
    """
    nodes_by_prompt: list[Nodes] = [range(len(prompt.tree)) for prompt in execution.prompts]
    if execution.strategy.reuses_prefixes:
        for index, moved in enumerate(_moved_nodes(execution, wiring, replacement)):
            prompt = execution.prompts[index]
            is_computed = prompt.tree.between(moved, prompt.scored_nodes)
            is_computed[list(prompt.scored_nodes)] = True
            nodes_by_prompt[index] = np.flatnonzero(is_computed).tolist()
    runs = []
    for index, nodes in enumerate(nodes_by_prompt):
        runs.append(Run(index, execution.prompts[index], 0, nodes))
    budget = min(execution.budget, _MOST_NUMBERS // (wiring.graph.sender_count * wiring.width))
    return edit_planning.batches_of(execution, runs, max(budget, 1))


def head_writes(block: BlockWiring, heads: Tensor, is_chosen: Array, out: Tensor) -> None:
    """Compute what some heads write to the stream, without the bias that belongs to none of them.

    `heads` has the shape (slots, heads, head width), and `is_chosen` is a mask of shape (heads,).
    The chosen rows of `out`, of shape (heads, slots, width), are filled.
    """
    weights = block.output_weights()
    heads = heads.float() * block.parts.scale
    for head in np.flatnonzero(is_chosen).tolist():
        out[head] = heads[:, head] @ weights[head].float()


class Activations:
    """The states at the senders' points, with a row for each slot of one batch.

    Attributes
    ----------
    is_edited : A mask of shape (slots,), or None if the ablation covers every token of the batch.
        At any other token all edges are kept, and the ablated states are the unedited ones.
    """

    def __init__(self, execution: Execution, batch: Batch, replacement: Replacement) -> None:
        self._baseline = execution.baseline
        self._replacement = replacement
        # A text may be repeated before each of its answers. This index gives every copy of a token
        # the states of the first, which is the only one that `batch.slots` names.
        self._originals = slice(None) if batch.originals is None else batch.originals.tolist()
        self._tokens = PlaceTokens(self._baseline, EDITED_PLACE)
        self._edited_slots: list[int] = []
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            for offset, node in enumerate(run.prompt.places[EDITED_PLACE]):
                if node in slots:
                    self._tokens.add(run.prompt_index, offset, node)
                    self._edited_slots.append(slots[node])
        self._rows = self._baseline.rows_of(batch)[self._originals].tolist()

        self.is_edited: Tensor | None = None
        if len(self._edited_slots) < sum(map(len, batch.slots)):
            is_edited = torch.zeros(batch.ids.size, dtype=torch.bool)
            is_edited[self._edited_slots] = True
            self.is_edited = is_edited[self._originals]

    def unedited(self, point: Point) -> Tensor:
        """Return the unedited run's states, in float32, as (slots, the site's width)."""
        return self._baseline.states[point][self._rows].float()

    def ablated(self, point: Point) -> Tensor:
        """Return the states that an ablation puts in, in float32, as (slots, the site's width)."""
        states = self.unedited(point)
        if self._edited_slots:
            replaced = self._replacement(point, EDITED_PLACE, self._tokens)
            states[self._edited_slots] = replaced.to(states)
        return states[self._originals]
