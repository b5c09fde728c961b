"""Lay out many runs as the batches of a few forward passes.

A prompt is a tree of tokens, because its text may be followed by several answers (see `prompts`). A
*node* is a token's index in that tree, and a *path* is the nodes from the root to one leaf. A batch
has the shape (sequences, length), and a token's *slot* is its index in the flattened batch.

There are three layouts. Take the prompts "a b c" and "a b d":

`plain_sequences` gives each prompt its own sequence, as anyone would::

    a b c
    a b d

`shared_prefixes` puts both in one sequence. An attention mask lets "c" and "d" each see "a b" and
not one another, and both get the position 2::

    a b c d

`changed_tokens` is for edited runs. If one run edits "b" of the first prompt and another edits
"c", only these tokens are computed, in one sequence::

    b' c' c''

The mask lets each token see the recomputed tokens of its own run, and the tokens that its run
leaves unchanged, whose keys and values were stored during the unedited run. So c' sees a and b',
and c'' sees a and b.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from layerclaims.models.prompts import Nodes, Prompt, TokenTree
from layerclaims.models.strategies import Strategy
from layerclaims.stats.arrays import Array

T = TypeVar("T")
Slots = dict[int, int]  # the slot of each node that a run computes

PADDING = -1
# Attention is quadratic in a sequence's length, so these bounds keep the whole cost linear.
SHARED_SEQUENCE_LENGTH = 512
_EDITED_SEQUENCE_LENGTH = 128
_MOST_PADDING = 1 / 8  # of the budget; beyond that, shorter sequences go in another batch


class Run(NamedTuple):
    """One prompt under one condition.

    Attributes
    ----------
    prompt_index : The prompt's index among those that are run together.
    condition : 0 for the unedited run, and 1 for the first condition.
    nodes : The nodes that must be computed, in rising order. A plain sequence computes them all.
    """

    prompt_index: int
    prompt: Prompt
    condition: int
    nodes: Nodes


@dataclass
class Batch:
    """The inputs of one forward pass, and where each run's tokens lie in it.

    Attributes
    ----------
    slots : For each run, the slot of each of its nodes.
    ids : The tokens, of shape (sequences, length), with PADDING after a short sequence.
    positions : Each token's position, in the same shape, if that is not its index.
    visible : The attention mask, of shape (sequences, length, stored tokens + length), if it is not
        the model's own.
    continued_prompts : For each sequence, the prompt whose stored keys and values come before it.
    originals : For each slot, the first slot that holds the same node, or None if no node has two.
        Plain sequences repeat a text before each of its answers. `slots` names only the first copy,
        so an edit is made there, and indexing the states by `originals` spreads it to the others.
    """

    runs: list[Run]
    slots: list[Slots]
    ids: Array
    positions: Array | None = None
    visible: Array | None = None
    continued_prompts: list[int] | None = None
    originals: Array | None = None

    @property
    def attention_width(self) -> int:
        """The number of keys in the batch's attention, with stored tokens and padding."""
        return int(self.ids.shape[1] if self.visible is None else self.visible.shape[2])

    def scored_slots(self) -> list[int]:
        """List, run by run, the slots of the nodes whose logits the metric reads.

        The batch must compute all of those nodes, which one from `changed_tokens` may not.
        """
        scored_slots = []
        for run, slots in zip(self.runs, self.slots, strict=True):
            scored_slots += [slots[node] for node in run.prompt.scored_nodes]
        return scored_slots


def filled(items: Iterable[T], size: Callable[[T], int], room: int) -> Iterator[list[T]]:
    """Group consecutive items so that their sizes add up to at most `room`.

    An item that is larger than `room` gets a group of its own.
    """
    group: list[T] = []
    total = 0
    for item in items:
        item_size = size(item)
        if group and total + item_size > room:
            yield group
            group = []
            total = 0
        group.append(item)
        total += item_size
    if group:
        yield group


def padded(sequences: Sequence[Sequence[int]], filler: int = PADDING) -> Array:
    """Stack sequences, with the filler after each that is short."""
    stacked = np.full((len(sequences), max(map(len, sequences))), filler)
    for index, sequence in enumerate(sequences):
        stacked[index, : len(sequence)] = sequence
    return stacked


def _with_the_same_tokens(runs: Sequence[Run]) -> list[list[Run]]:
    """Group the runs that one pass can serve, as it does several targets in one text."""
    groups: dict[object, list[Run]] = {}
    for number, run in enumerate(runs):
        is_unedited = run.condition == 0 and run.prompt.noise is None
        groups.setdefault(run.prompt.tree if is_unedited else number, []).append(run)
    return list(groups.values())


def _plain_batch(groups: Sequence[Sequence[Run]]) -> Batch:
    """Build a batch with a sequence for each path of each group's tree.

    The runs of a group have the same tokens and no edits of their own, so they share their slots.
    """
    length = max(group[0].prompt.tree.depth for group in groups)
    sequences: list[list[int]] = []
    run_slots: list[Slots] = []
    original_of_copy: dict[int, int] = {}  # Both are slots.
    for group in groups:
        tree = group[0].prompt.tree
        slots: Slots = {}
        for path in tree.paths:
            for slot, node in enumerate(path, len(sequences) * length):
                if node in slots:
                    original_of_copy[slot] = slots[node]
                else:
                    slots[node] = slot
            sequences.append([tree.ids[node] for node in path])
        run_slots += [slots] * len(group)
    batch = Batch(list(itertools.chain(*groups)), run_slots, padded(sequences))
    if original_of_copy:
        batch.originals = np.arange(batch.ids.size)
        batch.originals[list(original_of_copy)] = list(original_of_copy.values())
    return batch


def plain_sequences(
    runs: Sequence[Run], strategy: Strategy, budget: int, *, share_runs: bool = True
) -> Iterator[Batch]:
    """Give each run one sequence for each path of its tree, in batches of `budget` tokens.

    `strategy` says whether runs may share a batch, and whether they may if their lengths differ.
    Padding goes on the right, where it moves no token's position.

    With `share_runs`, unedited runs that have the same tokens share their sequences. Turn it off if
    each run needs its own, as it does to get its own gradients or its own attention pattern.
    """
    groups = _with_the_same_tokens(runs) if share_runs else [[run] for run in runs]
    groups.sort(key=lambda group: group[0].prompt.tree.depth)
    pending: list[list[Run]] = []
    sequence_count = 0
    for group in groups:
        tree = group[0].prompt.tree
        if pending:
            is_longer = tree.depth > pending[-1][0].prompt.tree.depth
            is_full = (sequence_count + len(tree.paths)) * tree.depth > budget
            if is_full or not strategy.batches or (is_longer and not strategy.pads):
                yield _plain_batch(pending)
                pending = []
                sequence_count = 0
        pending.append(group)
        sequence_count += len(tree.paths)
    if pending:
        yield _plain_batch(pending)


class _SharedSequence:
    """The trees of several prompts, merged wherever they start with the same tokens.

    Attributes
    ----------
    slots : For each run, the index in `ids` of each of its nodes.
    ids : The tokens of the merged tree, in the order in which they were added.
    parents : For each token, the index of the one before it in its own text, or -1 for a first one.
    """

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.slots: list[Slots] = []
        self.ids: list[int] = []
        self.parents: list[int] = []
        # A token's index, by its parent's index, its id, and the prompt whose noise it has if any.
        self._children: dict[tuple[int, int, int | None], int] = {}

    def add(self, run: Run) -> None:
        """Add a run, and append those of its tokens that no earlier run has supplied."""
        tree, noise = run.prompt.tree, run.prompt.noise
        parents = tree.parents
        slots: Slots = {}
        for node in run.nodes:
            parent = slots.get(parents[node], -1)
            # No other prompt has this one's noise, so none may share a noisy token.
            owner = run.prompt_index if noise and node in noise.nodes else None
            key = (parent, tree.ids[node], owner)
            if key not in self._children:
                self._children[key] = len(self.ids)
                self.ids.append(tree.ids[node])
                self.parents.append(parent)
            slots[node] = self._children[key]
        self.runs.append(run)
        self.slots.append(slots)


def _shared_batch(sequences: Sequence[_SharedSequence]) -> Batch:
    """Build a batch in which each token sees only itself and its ancestors."""
    ids = padded([sequence.ids for sequence in sequences])
    length = ids.shape[1]
    visible = np.tile(np.eye(length, dtype=bool), (len(sequences), 1, 1))
    batch = Batch([], [], ids, visible=visible)
    for index, sequence in enumerate(sequences):
        for token, parent in enumerate(sequence.parents):
            if parent >= 0:
                visible[index, token] |= visible[index, parent]
        batch.runs += sequence.runs
        for slots in sequence.slots:
            batch.slots.append({node: index * length + slot for node, slot in slots.items()})
    batch.positions = visible.sum(axis=2) - 1  # A token's position is its number of ancestors.
    return batch


def _batch_size(lengths: Sequence[int], budget: int) -> int:
    """Count how many sequences go in the next batch, given their lengths in falling order."""
    # The passes get about equal shares, because a small last one would be inefficient.
    pass_count = math.ceil(sum(lengths) / budget)
    most = min(math.ceil(len(lengths) / pass_count), max(budget // lengths[0], 1))
    padding = np.cumsum(lengths[0] - np.array(lengths[:most]))
    return int(np.sum(padding <= _MOST_PADDING * budget))


def shared_prefixes(groups: Sequence[Sequence[Run]], budget: int) -> Iterator[Batch]:
    """Lay out unedited runs so that each prefix that they share is computed once.

    The runs of a group, such as a prompt and its source, stay in one sequence. Their common tokens
    then have the very same states, so a patch of those is seen to change nothing.
    """
    sequences: list[_SharedSequence] = []
    previous_tree: TokenTree | None = None
    for group in sorted(groups, key=lambda runs: runs[0].prompt.tree.ids):
        first = group[0].prompt
        # Prompts that are scored come from an experiment, and not from reading states. They share
        # little, so long sequences would only add attention.
        room = _EDITED_SEQUENCE_LENGTH if first.scoring else SHARED_SEQUENCE_LENGTH
        is_full = not sequences or len(sequences[-1].ids) >= min(room, budget)
        # A repeat of the previous text takes no new slot, so even a full sequence can serve it.
        adds_nothing = first.tree == previous_tree and first.noise is None and len(group) == 1
        if is_full and not adds_nothing:
            sequences.append(_SharedSequence())
        for run in group:
            sequences[-1].add(run)
        previous_tree = first.tree

    sequences.sort(key=lambda sequence: -len(sequence.ids))
    while sequences:
        count = _batch_size([len(sequence.ids) for sequence in sequences], budget)
        yield _shared_batch(sequences[:count])
        sequences = sequences[count:]


def _edited_batch(sequences: Sequence[Sequence[Run]]) -> Batch:
    """Build a batch in which each sequence holds the changed nodes of some runs of one prompt."""
    stored_count = max(len(runs[0].prompt.tree) for runs in sequences)
    length = max(sum(len(run.nodes) for run in runs) for runs in sequences)
    visible = np.zeros((len(sequences), length, stored_count + length), dtype=bool)
    visible[:, :, stored_count:] = np.eye(length, dtype=bool)  # Padding must see something.
    ids = np.full((len(sequences), length), PADDING)
    positions = np.zeros_like(ids)
    batch = Batch([], [], ids, positions, visible)
    batch.continued_prompts = [runs[0].prompt_index for runs in sequences]

    for index, runs in enumerate(sequences):
        tree = runs[0].prompt.tree
        nodes = np.concatenate([run.nodes for run in runs])
        count = len(nodes)
        ancestors = tree.ancestors()[nodes]
        ids[index, :count] = np.take(tree.ids, nodes)
        positions[index, :count] = ancestors.sum(axis=1) - 1

        run_of_token = np.repeat(np.arange(len(runs)), [len(run.nodes) for run in runs])
        is_recomputed = np.zeros((len(runs), len(tree)), dtype=bool)
        is_recomputed[run_of_token, nodes] = True
        is_same_run = run_of_token[:, None] == run_of_token
        visible[index, :count, : len(tree)] = ancestors & ~is_recomputed[run_of_token]
        new_tokens = slice(stored_count, stored_count + count)
        visible[index, :count, new_tokens] = ancestors[:, nodes] & is_same_run

        next_slots = itertools.count(index * length)
        for run in runs:
            batch.runs.append(run)
            batch.slots.append(dict(zip(run.nodes, next_slots, strict=False)))
    return batch


def changed_tokens(runs: Sequence[Run], size: Callable[[Run], int], budget: int) -> Iterator[Batch]:
    """Lay out only the nodes that edits change. The runs of one prompt must be consecutive.

    `size` gives the room that a run takes, which is at least its number of nodes.
    """
    room = min(_EDITED_SEQUENCE_LENGTH, budget)
    sized_sequences = []
    for _, runs_of_prompt in itertools.groupby(runs, key=lambda run: run.prompt_index):
        for sequence in filled(runs_of_prompt, size, room):
            sized_sequences.append((sum(map(size, sequence)), sequence))
    sized_sequences.sort(key=lambda pair: -pair[0])

    while sized_sequences:
        count = _batch_size([sequence_size for sequence_size, _ in sized_sequences], budget)
        yield _edited_batch([sequence for _, sequence in sized_sequences[:count]])
        sized_sequences = sized_sequences[count:]
