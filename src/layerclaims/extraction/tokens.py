"""Turning stimuli into token ids, and saying which tokens each pooling takes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.states import Stimulus
from layerclaims.extraction import targets


class Counts(NamedTuple):
    """What the cache keeps about a text's tokens."""

    tokens: int  # of the target if there is one, else of the text
    length: int
    truncated: int = 0
    unknown: int = 0
    spills: int = 0
    disputed: int = 0  # whether tokenizer.json would give other tokens


@dataclass(frozen=True, slots=True)
class Encoded:
    """A stimulus's ids, and for each pooling the positions that it averages."""

    key: bytes
    ids: tuple[int, ...]
    pools: tuple[Sequence[int], ...]
    counts: Counts
    stimulus: Stimulus

    @property
    def prefix(self) -> tuple[int, ...]:
        """The ids up to the target, which are all that a causal model sees there."""
        return self.ids[: self.pools[0][-1] + 1]


class Tokens:
    """One model's way to tokenize. `saved` is its tokenizer.json, read by itself."""

    def __init__(self, tokenizer: Any, config: Any, limit: int, saved: Any = None) -> None:
        self.tokenizer, self.config, self.limit, self._saved = tokenizer, config, limit, saved
        self._unknown, self._bos = tokenizer.unk_token_id, tokenizer.bos_token_id
        if self._unknown in (self._bos, tokenizer.eos_token_id):  # GPT-2's can spell anything
            self._unknown = None

    @functools.cached_property
    def start(self) -> int | None:
        """The token to put first if the tokenizer does not; None if its own ids are complete."""
        declared = (self._bos, getattr(self.config, "bos_token_id", None))
        bos = next((each for each in declared if each is not None), None)
        if self.tokenizer.num_special_tokens_to_add():
            if bos is None or getattr(self.config, "is_encoder_decoder", False):
                return None
        if bos is None and self.tokenizer.eos_token_id is None:
            raise LayerclaimsError(
                "The tokenizer has no BOS or EOS token to put first. Give it one."
            )
        return int(self.tokenizer.eos_token_id if bos is None else bos)

    def _call(self, text: str, **options: Any) -> tuple[list[int], list[int], Any]:
        """The ids, the places of those that are the text's own, and the tokenizer's result."""
        found = self.tokenizer(text, return_special_tokens_mask=True, verbose=False, **options)
        ids, added = list(found["input_ids"]), list(found["special_tokens_mask"])
        return ids, [i for i, special in enumerate(added) if not special], found

    @staticmethod
    def _doubles_start(ids: list[int], own: list[int]) -> bool:
        """Whether the text begins with the start token that the tokenizer has added as well."""
        return own[:1] == [1] and ids[0] == ids[1]

    def _disputed(self, text: str, own: list[int]) -> bool:
        return bool(self._saved) and self._saved.encode(text, add_special_tokens=False).ids != own

    def with_target(self, stimulus: Stimulus) -> Encoded:
        """Put one start token first, and find the last token of the target."""
        fast = getattr(self.tokenizer, "is_fast", False)
        ids, own, found = self._call(stimulus.text, return_offsets_mapping=fast)
        words, offsets = (
            [ids[i] for i in own],
            [found["offset_mapping"][i] for i in own] if fast else None,
        )
        target = targets.find(self.tokenizer, stimulus, words, offsets)
        last = own[target.last]
        if self._doubles_start(ids, own):
            ids, last = ids[1:], last - 1
        elif own[0] == 0 and (start := self.start) not in (None, ids[0]):
            ids, last = [int(start or 0), *ids], last + 1
        if len(ids) > self.limit:
            raise LayerclaimsError(
                f"{stimulus.where} is over {self.limit} tokens long. Shorten it."
            )
        counts = Counts(
            tokens=target.last - target.first + 1,
            length=len(ids),
            unknown=words.count(self._unknown),
            spills=target.spills,
            disputed=self._disputed(stimulus.text, words),
        )
        return Encoded(stimulus.key, tuple(ids), ((last,),), counts, stimulus)

    def pooled(self, stimulus: Stimulus) -> Encoded:
        """Encode for the mean without special tokens, the mean with them, the first and last."""
        prompt = stimulus.prompt or ""
        ids, own, _ = self._call(text := prompt + stimulus.text)
        disputed, doubled = (
            self._disputed(text, [ids[i] for i in own]),
            self._doubles_start(ids, own),
        )
        if truncated := len(ids) - doubled > self.limit:
            ids, own, _ = self._call(text, truncation=True, max_length=self.limit + doubled)
        if doubled:
            ids, own = ids[1:], [i - 1 for i in own[1:]]
        elif prompt == self.tokenizer.bos_token:  # a start token for a tokenizer that adds none
            own = [i for i in own if i]
        if not own or (prompt and not self.tokenizer.tokenize(stimulus.text)):
            raise LayerclaimsError(
                f"{stimulus.where} has a text with no token to pool. Correct it, or delete the row."
            )
        counts = Counts(len(ids), len(ids), truncated, ids.count(self._unknown), disputed=disputed)
        pools = (own, range(len(ids)), (0,), (len(ids) - 1,))
        return Encoded(stimulus.key, tuple(ids), pools, counts, stimulus)

    def encode(self, stimuli: Sequence[Stimulus]) -> list[Encoded]:
        return [self.with_target(each) if each.span else self.pooled(each) for each in stimuli]
