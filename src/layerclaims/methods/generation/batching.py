"""Lay out runs in batches, so that the runs of one prompt share its keys and values.

A batch is a list of *sequences*, each of which is a row of the model's input. A sequence holds one
prompt and has one or more *lanes*, each of which writes one reply. With the prompt "A B C" and two
lanes, x and y, the model's cache grows like this:

    the prefix, run once    step 0    step 1    step 2
    A  B                    Cx Cy     x1 y1     x2 y2

The prompt's last token is run in every lane, because it predicts the first token of the reply and
so may be edited. An attention mask of our own lets a token see only the prefix and its own lane.
A model that cannot take such a mask gets one lane in each sequence.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from layerclaims.methods.generation.runs import ReplyRun
from layerclaims.models.strategies import Strategy

Lanes: TypeAlias = Sequence[ReplyRun]
Batch: TypeAlias = Sequence[Lanes]

# Every token attends over all the lanes of its sequence, so a sequence is kept short.
_MOST_REPLY_TOKENS = 512
# A cached token takes far less memory than one that is being computed, so a batch holds more.
CACHED_TOKENS_PER_BUDGET = 8


def _sequences(runs: Sequence[ReplyRun], most_lanes: int) -> Iterator[Lanes]:
    """Group the runs that share a prefix, and divide a large group evenly.

    Runs share a prefix if they have the same prompt and instruction, and the same edits before the
    prompt's last token.
    """
    by_prefix: dict[object, list[ReplyRun]] = {}
    for run in runs:
        by_prefix.setdefault(run.prefix_key, []).append(run)
    for group in by_prefix.values():
        sequence_count = math.ceil(len(group) / most_lanes)
        for first in range(sequence_count):
            yield group[first::sequence_count]


def batches(
    runs: Sequence[ReplyRun], strategy: Strategy, budget: int, max_new_tokens: int
) -> Iterator[Batch]:
    """Divide runs into batches, all of whose sequences have the same number of lanes.

    `budget` is the number of tokens in a batch of an ordinary forward pass. A batch here may cache
    `CACHED_TOKENS_PER_BUDGET` times as many, if every lane writes all of its `max_new_tokens`.
    """
    room = CACHED_TOKENS_PER_BUDGET * budget if strategy.batches else 0
    most_lanes = 1
    if strategy.reuses_prefixes:
        most_lanes = max(min(_MOST_REPLY_TOKENS, room) // max_new_tokens, 1)

    def shape(lanes: Lanes) -> tuple[int, int]:
        return len(lanes), len(lanes[0].prompt_ids)

    def shape_that_must_match(lanes: Lanes) -> tuple[int, ...]:
        return shape(lanes)[:1] if strategy.pads else shape(lanes)

    ordered = sorted(_sequences(runs, most_lanes), key=shape)
    for _, sequences in itertools.groupby(ordered, key=shape_that_must_match):
        batch: list[Lanes] = []
        for lanes in sequences:
            lane_count, length = shape(lanes)  # This sequence is the longest so far.
            if batch and (len(batch) + 1) * (length + lane_count * max_new_tokens) > room:
                yield batch
                batch = []
            batch.append(lanes)
        yield batch
