"""Filling the cache with one model's states, alone or beside other processes."""

import gc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from rich.progress import Progress

from layerclaims.evidence.cache import StateCache
from layerclaims.evidence.states import TARGET, States, Stimulus
from layerclaims.extraction import batching, loading, tokens
from layerclaims.extraction.loading import Source
from layerclaims.extraction.runner import Runner
from layerclaims.registration.schema import POOLINGS

# Tokens in a padded batch. On a CPU, a larger one only adds padding.
BUDGETS = {"cpu": 512, "mps": 4096, "cuda": 16384}
LIBRARIES = ("torch", "transformers", "tokenizers")


@dataclass(frozen=True)
class Extracted:
    states: States
    revision: str
    device: str
    versions: dict[str, str]
    max_tokens: int
    truncated: int
    first_written: float
    pool_first_token: tuple[str, ...]  # the means that take in the first token


def _launched() -> tuple[int, int, int]:
    """This process's rank, the number of processes and its rank on this machine.

    torchrun and `accelerate launch` set these. The processes share nothing but the cache.
    """
    rank, world, local = (int(os.environ.get(n, 0)) for n in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    return rank, max(world, 1), local


def encode(
    tokenizer: Any, config: Any, stimuli: Sequence[Stimulus], prompt: str, limit: int, budget: int
) -> list[batching.Batch]:
    """Tokenize the stimuli, and cut them into shards."""
    if stimuli and stimuli[0].span:
        return batching.by_prefix(
            [tokens.with_target(tokenizer, config, s, limit) for s in stimuli]
        )
    return batching.by_length([tokens.pooled(tokenizer, s, prompt, limit) for s in stimuli], budget)


def fill(
    cache: StateCache,
    shards: Sequence[batching.Batch],
    runner: Callable[[], Runner],
    advance: Callable[[int], None] = lambda _: None,
) -> tuple[int, Runner | None]:
    """Write the shards that no other process has taken, and return how many texts that was.

    A process starts on its own share and then helps with the rest. The first process also waits
    for the shards of the others, and redoes those of any that died.
    """
    rank, world, _ = _launched()
    turns = [(i, False) for i in [*range(rank, len(shards), world), *reversed(range(len(shards)))]]
    turns += [(i, True) for i in range(len(shards)) if rank == 0]
    pending, written, run = set(range(len(shards))), 0, None
    for index, wait in turns:
        if index not in pending:
            continue
        shard = shards[index]
        keys = [each.key for each in shard]
        with cache.claim(keys, wait=wait) as ours:
            if ours:
                run = run or runner()
                lengths, cut = [e.tokens for e in shard], [e.truncated for e in shard]
                cache.write(keys, run(shard).numpy(), lengths, cut)
                written += len(shard)
        if all(key in cache for key in keys):
            pending.remove(index)
            advance(sum(len(each.ids) for each in shard))
    return written, run


def extract(
    name: str,
    source: Source,
    stimuli: Sequence[Stimulus],
    *,
    prompt: str,
    max_tokens: int | None,
    progress: Progress,
) -> Extracted | None:
    """Get every stimulus's states into the cache. Only the first process gets them back."""

    def say(message: str) -> None:
        progress.console.print(f"{name}: {message}")

    rank, _, local_rank = _launched()
    revision, device = loading.resolve(source), loading.choose_device(source, local_rank)
    tokenizer, config = loading.load_tokenizer(source, revision)
    limit = tokens.token_limit(tokenizer, config, max_tokens)
    poolings = (TARGET,) if stimuli[0].span else POOLINGS
    versions = {library: version(library) for library in LIBRARIES}
    key = {"revision": revision, "random_seed": source.random_seed, "dtype": source.dtype}
    settings = {"poolings": poolings, "prompt": prompt, "max_tokens": limit}
    cache = StateCache(name, {**key, **settings, "device": device.type, **versions})
    cache.refresh()
    if cache.discarded:
        say(f"discarded {cache.discarded} corrupt shards")
    keys = [stimulus.key for stimulus in stimuli]
    missing = {k: stimulus for k, stimulus in zip(keys, stimuli, strict=True) if k not in cache}
    budget = BUDGETS.get(device.type, BUDGETS["cpu"])
    shards = encode(tokenizer, config, list(missing.values()), prompt, limit, budget)
    task = progress.add_task(name, total=sum(len(e.ids) for shard in shards for e in shard))
    with cache.scratch() as offload:

        def runner() -> Runner:
            model = loading.load_model(source, revision, device, offload, say)
            return Runner(model, device, budget=budget, targets=TARGET in poolings)

        try:
            written, run = fill(cache, shards, runner, lambda done: progress.advance(task, done))
        finally:
            progress.remove_task(task)
    how = f" ({run.passes[0].__name__} pass, {source.dtype}, {device.type})" if run else ""
    say(f"encoded {written:,} of {len(set(keys)):,} texts{how}")
    del run
    gc.collect()  # the weights make room for the reduction, and for the next model
    torch.cuda.empty_cache()
    if rank:
        return None
    pools = encode(tokenizer, config, stimuli[:1], prompt, limit, budget)[0][0].pools
    means = (p for p, pool in zip(poolings, pools, strict=True) if "mean" in p and 0 in pool)
    return Extracted(
        cache.states(keys, poolings),
        revision,
        device.type,
        versions,
        limit,
        int(cache.column(keys, "truncated").sum()),
        cache.first_written(keys),
        tuple(means),
    )
