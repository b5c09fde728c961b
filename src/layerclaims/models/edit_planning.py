"""Decide which tokens each edited run must compute, and put those runs into batches.

Suppose that a condition patches "John" in "When Mary and John went", and that the metric reads the
last token. In a causal model, only "John went" can change, so only those two tokens are computed.
If the patched state equals the one that it replaces, the run is left out altogether.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from layerclaims.models import layout
from layerclaims.models.baseline import PlaceTokens
from layerclaims.models.execution import Execution
from layerclaims.models.layout import Batch, Run
from layerclaims.models.prompts import Nodes, Prompt
from layerclaims.models.work import SiteEdit

_PLANNED_BATCHES = 16  # at a time, so that planning a large sweep takes little memory
_LOGITS_PER_TOKEN = 2**16  # This many logits take about as much memory as one token's activations.


def _moved_nodes(execution: Execution, edit: SiteEdit) -> list[list[int]]:
    """List, for each prompt, the nodes whose unedited states an edit would alter."""
    tokens = PlaceTokens.of_all(execution.baseline, edit.place, execution.prompts)
    states = tokens.unedited(edit.point)
    are_moved = (edit.apply(states, tokens) != states).any(dim=-1).tolist()
    return tokens.nodes_by_prompt(are_moved, len(execution.prompts))


def _nodes_to_compute(
    execution: Execution, prompt: Prompt, first_block: int, moved: tuple[int, ...]
) -> Nodes:
    """Find the nodes that follow a moved one and that come before one that is read."""
    if not moved:
        return ()
    if not execution.strategy.reuses_prefixes:
        return range(len(prompt.tree))
    read = sorted({*prompt.scored_nodes, *itertools.chain(*execution.captured_nodes(prompt))})
    if first_block == execution.model.sites.depth:  # No attention follows.
        return sorted(set(moved) & set(read))
    return list(np.flatnonzero(prompt.tree.between(moved, read)).tolist())


def _runs(execution: Execution, conditions: Sequence[int], first_block: int) -> Iterator[Run]:
    """Yield the runs of these conditions, prompt by prompt.

    A strategy that skips leaves out any run in which no edit moves a state. If a node is not
    moved in the unedited run and follows none that is, then it is not moved in the edited run.
    """
    moved_nodes = functools.cache(functools.partial(_moved_nodes, execution))
    for index, prompt in enumerate(execution.prompts):
        nodes_after = functools.cache(
            functools.partial(_nodes_to_compute, execution, prompt, first_block)
        )
        for condition in conditions:
            nodes: Nodes = range(len(prompt.tree))
            if execution.strategy.skips_blocks:
                moved = [moved_nodes(edit)[index] for edit in execution.work.edits_of(condition)]
                nodes = nodes_after(tuple(itertools.chain(*moved)))
            if nodes:
                yield Run(index, prompt, condition, nodes)


def batches_of(execution: Execution, runs: Sequence[Run], budget: int) -> Iterator[Batch]:
    """Lay out edited runs as the strategy allows. The runs of one prompt must be consecutive."""
    if execution.strategy.reuses_prefixes:
        return layout.changed_tokens(runs, functools.partial(_room_of, execution), budget)
    return layout.plain_sequences(runs, execution.strategy, budget, share_runs=False)


def _room_of(execution: Execution, run: Run) -> int:
    """Count the tokens that a run computes, or the logits that it needs if those take more."""
    if execution.columns is not None:
        return len(run.nodes)
    logit_room = 1 + execution.model.vocabulary_size // _LOGITS_PER_TOKEN
    return max(len(run.nodes), logit_room * len(run.prompt.scored_nodes))


def edited_batches(
    execution: Execution, conditions: Sequence[int], first_block: int
) -> Iterator[Batch]:
    """Yield the batches of some conditions, none of which edits a block before `first_block`."""
    room_of = functools.partial(_room_of, execution)
    planned_room = _PLANNED_BATCHES * execution.budget
    for runs in layout.filled(_runs(execution, conditions, first_block), room_of, planned_room):
        yield from batches_of(execution, runs, execution.budget)
