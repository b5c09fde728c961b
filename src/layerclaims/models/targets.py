"""Which tokens spell a target. Offsets and decoding each fail somewhere, so both are asked."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError

Offsets = Sequence[tuple[int, int]]


class Target(NamedTuple):
    first: int
    last: int
    spills: bool  # whether the last token also holds characters that follow the target


def _spelled(tokenizer: Any, ids: Sequence[int]) -> str:
    """Tokens as text, without the spaces that a tokenizer may add or drop."""
    return "".join(tokenizer.decode(ids, clean_up_tokenization_spaces=False).split())


def _are_broken(offsets: Offsets) -> bool:
    return 2 * sum(a == b for a, b in offsets) > len(offsets)


def _by_offsets(offsets: Offsets | None, text: str, start: int, end: int) -> int | None:
    """The last token that overlaps the target, unless the offsets are absent or plainly broken."""
    end = len(text[:end].rstrip())
    overlapping = [i for i, (a, b) in enumerate(offsets or ()) if a < end and b > start]
    if not offsets or _are_broken(offsets):
        return None
    return overlapping[-1] if overlapping else None


def _is_blank(tokenizer: Any, token: int) -> bool:
    return str(tokenizer.decode([token])).isspace() or "▁" in tokenizer.convert_ids_to_tokens(
        [token]
    )


def _overlapping(offsets: Offsets, start: int, end: int) -> Target:
    """By the offsets alone. A word that the tokenizer drops is read at the token before it."""
    own = [i for i, (a, b) in enumerate(offsets) if a < end and b > start]
    own = own or [max(sum(a < end for a, _ in offsets) - 1, 0)]
    return Target(own[0], own[-1], not start < offsets[own[-1]][1] <= end)


def find(tokenizer: Any, stimulus: Stimulus, ids: Sequence[int], offsets: Offsets | None) -> Target:
    """The target's place among a text's own tokens, which have no special ones added.

    The text up to the target's end is put through the tokenizer and back, so it has lost whatever
    the tokenizer loses. The last token is the one that completes it.
    """
    assert stimulus.span
    if stimulus.spill and offsets and not _are_broken(offsets):
        return _overlapping(offsets, *stimulus.span)

    @functools.cache
    def spelled(last: int) -> str:
        return _spelled(tokenizer, ids[: last + 1])

    def completes(last: int) -> bool:
        return spelled(last).startswith(through) and not spelled(last - 1).startswith(through)

    prefixes = [
        tokenizer.encode(stimulus.text[:end], add_special_tokens=False) for end in stimulus.span
    ]
    before, through = (_spelled(tokenizer, each) for each in prefixes)
    last = by_offsets = _by_offsets(offsets, stimulus.text, *stimulus.span)
    if last is None or not completes(last):
        last = next((i for i in range(len(ids)) if spelled(i).startswith(through)), None)
    if last is None or before == through or ids[last] == tokenizer.unk_token_id:
        raise LayerclaimsError(
            f"{stimulus.where}: its tokens decode to {tokenizer.decode(ids)!r:.200}, which lacks "
            "the target. Use words that this tokenizer knows, or another model."
        )
    if by_offsets not in (None, last):
        one, other = tokenizer.convert_ids_to_tokens([ids[by_offsets or 0], ids[last]])
        raise LayerclaimsError(
            f"{stimulus.where}: the target ends at the token {one!r} by the tokenizer's offsets, "
            f"and at {other!r} by decoding. Reword the text, or use another model."
        )
    # The first token is the one after those that complete the text before, unless it shares one.
    shared = sum(itertools.takewhile(bool, map(operator.eq, ids, prefixes[0])))
    reached = (i for i in range(max(shared - 3, -1), last) if spelled(i).startswith(before))
    first = next(reached, last)
    first += spelled(first) == before
    while first < last and _is_blank(tokenizer, ids[first]):
        first += 1
    return Target(first, last, spelled(last) != through)
