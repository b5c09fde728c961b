"""Laying out many edited runs as the batches of a few forward passes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from layerclaims.methods.interventions.aligning import Row, Run
from layerclaims.stats.arrays import Array

T = TypeVar("T")
_LANE = 128  # tokens; attention is quadratic in them


class Edit(NamedTuple):
    """An operation at some nodes of one block. What `donors` and `variant` index is its own."""

    block: int
    nodes: Sequence[int]
    donors: Sequence[int]
    variant: int = 0


class Task(NamedTuple):
    """One run of one row, with its edits in rising order of block."""

    row: int
    run: Run
    edits: Sequence[Edit] = ()
    nodes: Sequence[int] = ()  # those that the edits can change


class Packed(NamedTuple):
    """A batch. A slot is a token's place in it, counted along its lanes."""

    tasks: list[int]
    slots: list[dict[int, int]]  # of each task's nodes
    rows: Array  # by lane
    nodes: Array  # by lane and token; -1 is padding
    sees: Array | None = None  # by lane and token: the unedited nodes, and then the lane's own
    first: Array | None = None  # by slot, if some are copies of one node: the first of those


def filled(items: Iterable[T], size: Callable[[T], int], room: int) -> Iterator[list[T]]:
    """Consecutive items, as many at a time as have room."""
    some: list[T] = []
    total = 0
    for item in items:
        if some and total + size(item) > room:
            yield some
            some, total = [], 0
        some.append(item)
        total += size(item)
    yield from [some] if some else []


def _padded(lanes: Sequence[Sequence[int]]) -> Array:
    found = np.full((len(lanes), max(map(len, lanes))), -1)
    for place, lane in enumerate(lanes):
        found[place, : len(lane)] = lane
    return found


def _paths(row: Row, run: Run) -> list[list[int]]:
    """From the root to each of a run's leaves."""
    leaves = sorted(set(run.nodes) - {row.parents[node] for node in run.nodes})
    return [np.flatnonzero(row.sees[leaf]).tolist() for leaf in leaves]


def whole(rows: Sequence[Row], tasks: Sequence[Task], budget: int) -> Iterator[Packed]:
    """Each run as plain sequences, one for each answer. Only those of one task are ever padded."""
    paths = [_paths(rows[each.row], each.run) for each in tasks]
    lengths = [max(map(len, own)) for own in paths]
    order = sorted(range(len(tasks)), key=lengths.__getitem__)
    for length, alike in itertools.groupby(order, lengths.__getitem__):
        for batch in filled(alike, lambda n: len(paths[n]), budget // length):
            lanes = [(place, path) for place, n in enumerate(batch) for path in paths[n]]
            slots: list[dict[int, int]] = [{} for _ in batch]
            first = np.arange(len(lanes) * length)
            for lane, (place, path) in enumerate(lanes):
                for slot, node in enumerate(path, lane * length):
                    first[slot] = slots[place].setdefault(node, slot)
            owners = np.array([tasks[batch[place]].row for place, _ in lanes])
            copies = first if len(lanes) > len(batch) else None
            yield Packed(batch, slots, owners, _padded([path for _, path in lanes]), first=copies)


def trees(rows: Sequence[Row], tasks: Sequence[Task]) -> Packed:
    """Each row's whole tree as one lane, for its unedited runs."""
    nodes = _padded([range(len(row.ids)) for row in rows])
    sees = np.tile(np.eye(length := nodes.shape[1], dtype=bool), (len(rows), 1, 1))
    for lane, row in enumerate(rows):
        sees[lane, : len(row.ids), : len(row.ids)] = row.sees
    slots = [{node: each.row * length + node for node in each.run.nodes} for each in tasks]
    return Packed(list(range(len(tasks))), slots, np.arange(len(rows)), nodes, sees)


def branches(
    rows: Sequence[Row], tasks: Sequence[Task], size: Callable[[Task], int], budget: int
) -> Iterator[Packed]:
    """Only the nodes that change. A row's tasks share a lane, with its keys and values."""
    by_row = itertools.groupby(range(len(tasks)), lambda n: tasks[n].row)
    room, past = min(_LANE, budget), max(len(row.ids) for row in rows)
    lanes = [lane for _, own in by_row for lane in filled(own, lambda n: size(tasks[n]), room)]
    sizes = [sum(size(tasks[n]) for n in lane) for lane in lanes]
    order = sorted(range(len(lanes)), key=lambda lane: -sizes[lane])
    while order:
        passes = -(-sum(sizes[lane] for lane in order) // budget)  # as a small last one is slow
        count = min(-(-len(order) // passes), max(budget // sizes[order[0]], 1))
        batch, order = [lanes[lane] for lane in order[:count]], order[count:]
        nodes = _padded([[node for n in lane for node in tasks[n].nodes] for lane in batch])
        length, slots = nodes.shape[1], []
        sees = np.zeros((len(batch), length, past + length), bool)
        sees[:, :, past:] = np.eye(length, dtype=bool)
        for lane, own in enumerate(batch):
            owner = np.repeat(np.arange(len(own)), [len(tasks[n].nodes) for n in own])
            mine, ancestors = nodes[lane, : len(owner)], rows[tasks[own[0]].row].sees
            is_new = np.zeros((len(own), len(ancestors)), bool)
            is_new[owner, mine] = True
            sees[lane, : len(mine), : len(ancestors)] = ancestors[mine] & ~is_new[owner]
            sees[lane, : len(mine), past : past + len(mine)] = ancestors[np.ix_(mine, mine)] & (
                owner[:, None] == owner
            )
            counter = itertools.count(lane * length)
            slots += [dict(zip(tasks[n].nodes, counter, strict=False)) for n in own]
        owners = np.array([tasks[own[0]].row for own in batch])
        yield Packed([n for own in batch for n in own], slots, owners, nodes, sees)
