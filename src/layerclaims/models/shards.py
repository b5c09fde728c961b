"""Split a job into shards whose boundaries stay the same when the job resumes.

A shard is what the cache stores at once. Each function here sorts its input and then cuts it
greedily, so taking whole shards out leaves the other shards as they were. A resumed run, and a
process that starts late, therefore make the same shards as a run that was never interrupted.
"""

import itertools
from collections.abc import Sequence

from layerclaims.models.layout import SHARED_SEQUENCE_LENGTH, filled
from layerclaims.models.prompts import Prompt
from layerclaims.models.tokens import Encoded

_MOST_TEXTS = 256  # in a batch
MOST_EDITED_TOKENS = 4096  # in a shard of an experiment, whose unedited states are held at once


def _by_text(encoded: Sequence[Encoded]) -> list[list[Encoded]]:
    """Group the stimuli that have the same tokens, as the targets of one text do."""
    ordered = sorted(encoded, key=lambda text: (text.ids, len(text.prefix), text.key))
    return [list(group) for _, group in itertools.groupby(ordered, key=lambda text: text.ids)]


def joined(batches: Sequence[Sequence[Encoded]], count: int) -> list[list[Encoded]]:
    """Make shards of `count` batches each, so that a large job does not write many small files."""
    starts = range(0, len(batches), count)
    return [list(itertools.chain(*batches[start : start + count])) for start in starts]


def by_length(encoded: Sequence[Encoded], budget: int) -> list[list[Encoded]]:
    """Group texts of similar length, with at most `budget` tokens to a group, padding included."""
    batches: list[list[Encoded]] = []
    text_count = _MOST_TEXTS
    for stimuli in sorted(_by_text(encoded), key=lambda stimuli: len(stimuli[0].ids)):
        if text_count == _MOST_TEXTS or (text_count + 1) * len(stimuli[0].ids) > budget:
            batches.append([])
            text_count = 0
        batches[-1] += stimuli
        text_count += 1
    return batches


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    for position, (token, other) in enumerate(zip(first, second, strict=False)):
        if token != other:
            return position
    return min(len(first), len(second))


def by_prefix(encoded: Sequence[Encoded]) -> list[list[Encoded]]:
    """Group texts that share prefixes, so that each group fills one shared sequence."""
    batches: list[list[Encoded]] = []
    node_count = SHARED_SEQUENCE_LENGTH
    previous_prefix: Sequence[int] = ()
    for stimuli in _by_text(encoded):
        if node_count >= SHARED_SEQUENCE_LENGTH:
            batches.append([])
            node_count = 0
            previous_prefix = ()
        prefix = stimuli[-1].prefix
        node_count += max(len(prefix) - _shared_length(previous_prefix, prefix), 1)
        batches[-1] += stimuli
        previous_prefix = prefix
    return batches


def for_editing(prompts: Sequence[Prompt], budget: int) -> list[list[Prompt]]:
    """Group the prompts of an experiment, by length and then by their tokens."""
    ordered = sorted(prompts, key=lambda prompt: (prompt.token_count, prompt.tree.ids, prompt.key))
    room = min(budget, MOST_EDITED_TOKENS)
    return list(filled(ordered, lambda prompt: prompt.token_count, room))
