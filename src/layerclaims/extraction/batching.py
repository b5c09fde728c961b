"""Cutting the work into shards.

Taking whole shards out of either plan leaves the other shards as they were. So a resumed run,
and a process that starts late, make the same shards as a run that was never interrupted.
"""

import itertools
import operator
from collections.abc import Sequence

from layerclaims.extraction.tokens import Encoded

Batch = Sequence[Encoded]
MAX_TEXTS = 256
# Attention over a tree is quadratic in its nodes, so bounded trees keep the whole cost linear.
TREE_NODES = 512


def by_length(encoded: Batch, budget: int, *, pads: bool = True) -> list[Batch]:
    """Batches of similar length, each of at most `budget` tokens with its padding."""
    batches: list[list[Encoded]] = []
    for each in sorted(encoded, key=lambda each: (len(each.ids), each.key)):
        size = len(batches[-1]) if batches else MAX_TEXTS
        is_full = size == MAX_TEXTS or (size + 1) * len(each.ids) > budget
        if is_full or (not pads and len(each.ids) > len(batches[-1][0].ids)):
            batches.append([])
        batches[-1].append(each)
    return list(batches)


def by_prefix(encoded: Batch) -> list[Batch]:
    """Batches that share prefixes, each a tree of about `TREE_NODES` tokens."""
    batches: list[list[Encoded]] = []
    nodes = TREE_NODES
    for each in sorted(encoded, key=lambda each: (each.prefix, each.key)):
        if nodes >= TREE_NODES:
            batches.append([])
            nodes = 0
        previous = batches[-1][-1].prefix if batches[-1] else ()
        shared = sum(itertools.takewhile(bool, map(operator.eq, previous, each.prefix)))
        nodes += max(len(each.prefix) - shared, 1)
        batches[-1].append(each)
    return list(batches)


def tree_of(batch: Batch) -> tuple[dict[tuple[int, int], int], list[int]]:
    """The place in one sequence of each (parent's place, token), and of each text's target."""
    nodes: dict[tuple[int, int], int] = {}
    targets = []
    for each in batch:
        node = -1
        for token in each.prefix:
            node = nodes.setdefault((node, token), len(nodes))
        targets.append(node)
    return nodes, targets
