"""Dividing a job's shards among processes, which share nothing but the cache."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from layerclaims.models.cache import StateCache


class Process(NamedTuple):
    rank: int = 0
    world: int = 1  # the number of processes
    local_rank: int = 0  # on this machine


ALONE = Process()


def launched() -> Process:
    """This process, as torchrun or `accelerate launch` started it. They set all three names."""
    given = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    found = Process(*map(int, given)) if all(map(str.isdecimal, given)) else ALONE
    return found if found.rank < found.world else ALONE


def fill(
    cache: StateCache,
    shards: Sequence[Sequence[Any]],
    run: Callable[[Any], Any],
    process: Process = ALONE,
    advance: Callable[[int], None] = lambda _: None,
) -> int:
    """Write the shards that no other process has taken, and return how many texts that was.

    Each item of a shard has a `key`, `ids` and `counts`. A process starts on its own share and
    then helps with the rest. The first process also waits for the shards of the others, and redoes
    those of any that died.
    """
    rank, world, _ = process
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
