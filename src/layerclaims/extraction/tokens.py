"""Turning stimuli into token ids, and saying which tokens each pooling takes."""

import bisect
import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.states import Stimulus

_NO_LIMIT = 1_000_000


@dataclass(frozen=True, slots=True)
class Encoded:
    """A stimulus's ids, and for each pooling the positions that it averages."""

    key: bytes
    ids: tuple[int, ...]
    pools: tuple[Sequence[int], ...]
    tokens: int  # of the target if there is one, else of the text
    truncated: bool = False

    @property
    def prefix(self) -> tuple[int, ...]:
        """The ids up to the target, which are all that a causal model sees there."""
        return self.ids[: self.pools[0][-1] + 1]


def token_limit(tokenizer: Any, config: Any, registered: int | None) -> int:
    """The least of what the registration, the tokenizer and the position embeddings allow."""
    positions = getattr(config, "max_position_embeddings", None) or _NO_LIMIT
    if config.model_type == "mpnet" or "roberta" in config.model_type:
        positions -= 2  # these count positions from after the padding index
    limits = (registered or _NO_LIMIT, tokenizer.model_max_length, positions, _NO_LIMIT)
    return int(min(limit for limit in limits if limit > 0))


def _squashed(text: str) -> str:
    """Text without the spaces, case and accents that a tokenizer may not give back."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(c for c in letters if not c.isspace() and not unicodedata.combining(c))


def _start_token(tokenizer: Any, config: Any) -> int:
    candidates = (
        tokenizer.bos_token_id,
        getattr(config, "bos_token_id", None),
        tokenizer.eos_token_id,
    )
    for candidate in candidates:
        if candidate is not None:
            return int(candidate)
    raise LayerclaimsError("The tokenizer has no BOS or EOS token to put first. Give it one.")


def with_target(tokenizer: Any, config: Any, stimulus: Stimulus, limit: int) -> Encoded:
    """Put BOS first, and find the last token that overlaps the target's characters.

    The token is found by decoding ever longer prefixes, which verifies it as well: some
    tokenizers report wrong offsets.
    """
    assert stimulus.span
    found = tokenizer(stimulus.text, return_special_tokens_mask=True)
    ids = list(found["input_ids"])
    if found["special_tokens_mask"][:1] != [1]:
        ids.insert(0, _start_token(tokenizer, config))
    if len(ids) > limit:
        raise LayerclaimsError(f"{stimulus.where} is over {limit} tokens long. Shorten it.")

    @functools.cache
    def decoded(last: int) -> str:
        return _squashed(tokenizer.decode(ids[1 : last + 1], clean_up_tokenization_spaces=False))

    before, through = (_squashed(stimulus.text[:end]) for end in stimulus.span)
    places = range(len(ids))
    last = bisect.bisect_left(places, True, key=lambda i: decoded(i).startswith(through))
    if last == len(ids) or before == through:
        raise LayerclaimsError(
            f"{stimulus.where}: its tokens decode to {tokenizer.decode(ids)!r}, which lacks the "
            "target. Use words that this tokenizer knows, or another model."
        )
    first = bisect.bisect_left(places, True, hi=last, key=lambda i: len(decoded(i)) > len(before))
    return Encoded(stimulus.key, tuple(ids), ((last,),), last - first + 1)


def pooled(tokenizer: Any, stimulus: Stimulus, prompt: str, limit: int) -> Encoded:
    """Encode for the mean without special tokens, the mean with them, the first and the last."""
    text = prompt + stimulus.text
    found = tokenizer(text, return_special_tokens_mask=True, verbose=False)
    if truncated := len(found["input_ids"]) > limit:
        found = tokenizer(text, return_special_tokens_mask=True, truncation=True, max_length=limit)
    ids = tuple(found["input_ids"])
    words = [i for i, special in enumerate(found["special_tokens_mask"]) if not special]
    if prompt == tokenizer.bos_token:  # a start token for a tokenizer that adds none
        words = [i for i in words if i]
    if not words or (prompt and not tokenizer.tokenize(stimulus.text)):
        raise LayerclaimsError(
            f"{stimulus.where} has a text with no token to pool. Correct it, or delete the row."
        )
    pools = (words, range(len(ids)), (0,), (len(ids) - 1,))
    return Encoded(stimulus.key, ids, pools, len(ids), truncated)
