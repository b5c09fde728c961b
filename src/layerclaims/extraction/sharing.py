"""Dividing a job's shards among processes, which share nothing but the cache."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from layerclaims.evidence.cache import StateCache
from layerclaims.extraction import batching


def launched() -> tuple[int, int, int]:
    """This process's rank, the number of processes and its rank on this machine.

    torchrun and `accelerate launch` set these.
    """
    rank, world, local = (int(os.environ.get(n, 0)) for n in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    return rank, max(world, 1), local


def fill(
    cache: StateCache,
    shards: Sequence[batching.Batch],
    run: Callable[[batching.Batch], Any],
    advance: Callable[[int], None] = lambda _: None,
) -> int:
    """Write the shards that no other process has taken, and return how many texts that was.

    A process starts on its own share and then helps with the rest. The first process also waits
    for the shards of the others, and redoes those of any that died.
    """
    rank, world, _ = launched()
    turns = [(i, False) for i in [*range(rank, len(shards), world), *reversed(range(len(shards)))]]
    turns += [(i, True) for i in range(len(shards)) if rank == 0]
    pending, written = set(range(len(shards))), 0
    for index, wait in turns:
        if index not in pending:
            continue
        shard = shards[index]
        keys = [each.key for each in shard]
        with cache.claim(keys, wait=wait) as ours:
            if ours:
                cache.write(keys, run(shard).numpy(), [each.counts for each in shard])
                written += len(shard)
        if all(key in cache for key in keys):
            pending.remove(index)
            advance(sum(len(each.ids) for each in shard))
    return written
