"""Divide a job's shards among processes, which share nothing but the cache."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from layerclaims.models.cache import StateCache


class Process(NamedTuple):
    """This process among `world` processes. `local_rank` counts only those on this machine."""

    rank: int = 0
    world: int = 1
    local_rank: int = 0


ALONE = Process()


def launched() -> Process:
    """Describe this process as torchrun or `accelerate launch` started it, if either did."""
    values = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    if not all(value.isdecimal() for value in values):
        return ALONE
    process = Process(*map(int, values))
    return process if process.rank < process.world else ALONE


def fill(
    cache: StateCache,
    keys_by_shard: Sequence[Sequence[bytes]],
    write: Callable[[int], None],
    process: Process = ALONE,
    finished: Callable[[int], None] = lambda _: None,
) -> int:
    """Write the shards that no other process has taken, and return how many keys they hold.

    A process starts on its own share, and then helps with the rest from the other end. The first
    process finally waits for every shard, and so redoes those of any process that died.

    `write` computes and stores a shard, given its index. `finished` is given the index of each
    shard that is complete, whoever wrote it.
    """
    indices = range(len(keys_by_shard))
    our_share = indices[process.rank :: process.world]
    # A round is an order of shards, and whether to wait for those that another process holds.
    rounds = [(our_share, False), (indices[::-1], False)]
    if process.rank == 0:
        rounds.append((indices, True))
    pending = set(indices)
    written = 0
    for order, wait in rounds:
        for index in order:
            if index not in pending:
                continue
            keys = keys_by_shard[index]
            with cache.claim(keys, wait=wait) as is_ours:
                if is_ours:
                    write(index)
                    written += len(keys)
            if all(key in cache for key in keys):
                pending.remove(index)
                finished(index)
    return written
