"""Cutting the work into shards.

Taking whole shards out of either plan leaves the other shards as they were. So a resumed run,
and a process that starts late, make the same shards as a run that was never interrupted.
"""

import itertools
import operator
from collections.abc import Sequence

from layerclaims.models.tokens import Encoded

Batch = Sequence[Encoded]
MAX_TEXTS = 256
# Attention over a tree is quadratic in its nodes, so bounded trees keep the whole cost linear.
TREE_NODES = 512


def _by_text(encoded: Batch) -> list[list[Encoded]]:
    """The stimuli that have the same tokens, as the targets of one text do. They run as one."""
    ordered = sorted(encoded, key=lambda each: (each.ids, len(each.prefix), each.key))
    return [list(own) for _, own in itertools.groupby(ordered, lambda each: each.ids)]


def by_length(encoded: Batch, budget: int, *, pads: bool = True) -> list[Batch]:
    """Batches of similar length, each of at most `budget` tokens with its padding."""
    batches: list[list[Encoded]] = []
    texts = MAX_TEXTS
    for own in sorted(_by_text(encoded), key=lambda own: len(own[0].ids)):
        length = len(own[0].ids)
        is_full = texts == MAX_TEXTS or (texts + 1) * length > budget
        if is_full or (not pads and length > len(batches[-1][0].ids)):
            batches.append([])
            texts = 0
        batches[-1] += own
        texts += 1
    return list(batches)


def joined(batches: Sequence[Batch], count: int) -> list[Batch]:
    """Shards of so many batches each, so that a large job does not make a file for every few."""
    starts = range(0, len(batches), count)
    return [list(itertools.chain(*batches[start : start + count])) for start in starts]


def by_prefix(encoded: Batch) -> list[Batch]:
    """Batches that share prefixes, each a tree of about `TREE_NODES` tokens."""
    batches: list[list[Encoded]] = []
    nodes = TREE_NODES
    for own in _by_text(encoded):
        if nodes >= TREE_NODES:
            batches.append([])
            nodes = 0
        previous, longest = batches[-1][-1].prefix if batches[-1] else (), own[-1].prefix
        shared = sum(itertools.takewhile(bool, map(operator.eq, previous, longest)))
        nodes += max(len(longest) - shared, 1)
        batches[-1] += own
    return list(batches)


def tree_of(batch: Batch) -> tuple[dict[tuple[int, int], int], list[list[int]]]:
    """The place in one sequence of each (parent's place, token), and of each text's tokens."""
    nodes: dict[tuple[int, int], int] = {}
    paths = []
    for each in batch:
        path = [-1]
        for token in each.prefix:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(path[1:])
    return nodes, paths
