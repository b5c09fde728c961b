"""Find the tokens that spell a target, which is a span of characters in a text.

There are two ways to do it, and each fails for some tokenizer. Character offsets may be absent, or
all empty, or overlap. Decoding loses whatever the tokenizer normalises away, such as case and
accents. So we find the target by decoding, check it against the offsets, and refuse if they differ.

Take the target "cats" in "The cats sat", with a tokenizer that lowers the case:

    position                 0        1         2          3
    token                    "the"    " cat"    "s"        " sat"
    spelling up to here      the      thecat    thecats    thecatssat

A spelling is decoded text without its spaces, which tokenizers add and drop freely. We encode and
decode the text before the target, and the text through the target's end, so that they lose what
the whole text lost. That gives "the" and "thecats". The target's last token is the first one whose
spelling starts with "thecats", at position 2. Its first token follows the one that completes
"the", and so is at position 1.

Had the target been "ca", it would end at position 1, where the spelling "thecat" runs past
"theca". We say that such a target spills.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError

Offsets = Sequence[tuple[int, int]]  # the characters at which each token starts and ends

# The last few tokens of a shortened text may be split differently from those of the whole text.
_UNSTABLE_TOKENS = 3


class Target(NamedTuple):
    """The positions of a target's first and last tokens, both included."""

    first: int
    last: int
    spills: bool  # whether the last token also holds characters that follow the target


def find(tokenizer: Any, stimulus: Stimulus, ids: Sequence[int], offsets: Offsets | None) -> Target:
    """Find the tokens of a stimulus's target, as the top of this module describes.

    `ids` and `offsets` describe the text's own tokens, without any special tokens that the
    tokenizer adds. The positions in the result count only those.
    """
    assert stimulus.span
    start, end = stimulus.span
    if offsets and _are_broken(offsets):
        offsets = None
    if stimulus.spill and offsets:  # Any token that overlaps the target will do.
        return _find_by_offsets(offsets, start, end)

    @functools.cache
    def spelling_up_to(position: int) -> str:
        return _spelling(tokenizer, ids[: position + 1])

    ids_before = tokenizer.encode(stimulus.text[:start], add_special_tokens=False)
    ids_through = tokenizer.encode(stimulus.text[:end], add_special_tokens=False)
    spelling_before = _spelling(tokenizer, ids_before)
    spelling_through = _spelling(tokenizer, ids_through)

    last_by_offsets = None
    if offsets:
        end_without_spaces = len(stimulus.text[:end].rstrip())
        overlapping = _overlapping_tokens(offsets, start, end_without_spaces)
        last_by_offsets = max(overlapping, default=None)

    # Decoding every prefix is slow, so we first try the position that the offsets suggest.
    if last_by_offsets is not None and _completes(
        spelling_up_to, spelling_through, last_by_offsets
    ):
        last: int | None = last_by_offsets
    else:
        last = _first_to_reach(spelling_up_to, spelling_through, range(len(ids)))

    target_was_dropped = spelling_before == spelling_through
    if last is None or target_was_dropped or ids[last] == tokenizer.unk_token_id:
        raise LayerclaimsError(
            f"{stimulus.where}: its tokens decode to {tokenizer.decode(ids)!r:.200}, which lacks "
            "the target. Use words that this tokenizer knows, or another model."
        )
    if last_by_offsets is not None and last_by_offsets != last:
        token_by_offsets, token_by_decoding = tokenizer.convert_ids_to_tokens(
            [ids[last_by_offsets], ids[last]]
        )
        raise LayerclaimsError(
            f"{stimulus.where}: the target ends at the token {token_by_offsets!r} by the "
            f"tokenizer's offsets, and at {token_by_decoding!r} by decoding. Reword the text, or "
            "use another model."
        )

    # Position -1 spells "", which is the text before a target that opens the text.
    search_from = max(_common_prefix_length(ids, ids_before) - _UNSTABLE_TOKENS, -1)
    first = _first_to_reach(spelling_up_to, spelling_before, range(search_from, last))
    if first is None:
        first = last
    if spelling_up_to(first) == spelling_before:  # This token holds nothing of the target.
        first += 1
    while first < last and _is_blank(tokenizer, ids[first]):
        first += 1
    return Target(first, last, spills=spelling_up_to(last) != spelling_through)


def _spelling(tokenizer: Any, ids: Sequence[int]) -> str:
    """Decode tokens, and remove all whitespace."""
    text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    return "".join(text.split())


def _first_to_reach(spelling_up_to: Callable[[int], str], text: str, among: range) -> int | None:
    """Return the first of these positions by which all of `text` has been spelled, if any."""
    for position in among:
        if spelling_up_to(position).startswith(text):
            return position
    return None


def _completes(spelling_up_to: Callable[[int], str], text: str, position: int) -> bool:
    """Say whether all of `text` has been spelled by this position, but not by the one before."""
    if not spelling_up_to(position).startswith(text):
        return False
    return not spelling_up_to(position - 1).startswith(text)


def _common_prefix_length(ids: Sequence[int], other_ids: Sequence[int]) -> int:
    length = 0
    for token_id, other_id in zip(ids, other_ids, strict=False):
        if token_id != other_id:
            break
        length += 1
    return length


def _is_blank(tokenizer: Any, token_id: int) -> bool:
    """Say whether a token is only whitespace. SentencePiece's "▁" decodes to nothing by itself."""
    if str(tokenizer.decode([token_id])).isspace():
        return True
    (token,) = tokenizer.convert_ids_to_tokens([token_id])
    return bool(token == "▁")


def _are_broken(offsets: Offsets) -> bool:
    """Say whether most tokens cover no characters, as with some releases of tokenizers."""
    empty_count = sum(start == end for start, end in offsets)
    return empty_count > len(offsets) / 2


def _overlapping_tokens(offsets: Offsets, start: int, end: int) -> list[int]:
    """List the positions of the tokens that hold any character from `start` up to `end`."""
    positions = []
    for position, (token_start, token_end) in enumerate(offsets):
        if token_start < end and token_end > start:
            positions.append(position)
    return positions


def _find_by_offsets(offsets: Offsets, start: int, end: int) -> Target:
    """Find a target by offsets alone. A word that the tokenizer drops gets the token before it."""
    positions = _overlapping_tokens(offsets, start, end)
    if not positions:
        earlier_count = sum(token_start < end for token_start, _ in offsets)
        positions = [max(earlier_count - 1, 0)]
    _, last_token_end = offsets[positions[-1]]
    ends_inside_target = start < last_token_end <= end
    return Target(positions[0], positions[-1], spills=not ends_inside_target)
