"""Turning stimuli into token ids, and saying which tokens each pooling takes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.models import targets
from layerclaims.models.request import POOLINGS, Request

_MARK = "LAYERCLAIMSTEXT"  # stands for a text in a chat template
_TODAY = datetime(2025, 1, 1)  # for a chat template that writes the date


class Counts(NamedTuple):
    """What the cache keeps about a text's tokens."""

    tokens: int  # of the target if there is one, else of the text
    length: int
    truncated: int = 0
    unknown: int = 0
    spills: int = 0
    disputed: int = 0  # whether tokenizer.json would give other tokens
    bare: int = 0  # whether the first token is read, and is the text's own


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
        """The ids up to the last that is read, which are all that a causal model sees there."""
        return self.ids[: max(pool[-1] for pool in self.pools) + 1]


class _Split(NamedTuple):
    ids: tuple[int, ...]  # with one start token
    own: list[int]  # the places of the text's own tokens
    words: list[int]  # those tokens
    offsets: targets.Offsets | None
    disputed: bool


class Tokens:
    """One model's way to tokenize. `saved` is its tokenizer.json, read by itself.

    `starts` says whether a start token goes first, if the tokenizer adds none.
    """

    def __init__(
        self,
        tokenizer: Any,
        config: Any,
        limit: int,
        saved: Any = None,
        request: Request | None = None,
        starts: bool = True,
    ) -> None:
        self.request, self.starts = request, starts
        self.tokenizer, self.config, self.limit, self._saved = tokenizer, config, limit, saved
        self._special = set(tokenizer.all_special_ids)
        self.unknown, self._bos = tokenizer.unk_token_id, tokenizer.bos_token_id
        if self.unknown in (self._bos, tokenizer.eos_token_id):  # GPT-2's can spell anything
            self.unknown = None
        # The targets or tokens of one text come one after another, and share its ids.
        self._split = functools.lru_cache(1)(self._split_text)
        self._whole = functools.lru_cache(1)(self._whole_text)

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

    def _missing_start(self, ids: list[int], own: list[int]) -> list[int]:
        """The start token to put first, unless the text has one or the study wants none."""
        if own[0] or not self.starts or self.is_chat:
            return []
        return [] if self.start in (None, ids[0]) else [int(self.start or 0)]

    def _split_text(self, text: str) -> _Split:
        fast, framed = getattr(self.tokenizer, "is_fast", False), self.is_chat
        ids, own, found = self._call(
            text, return_offsets_mapping=fast, add_special_tokens=not framed
        )
        words = [ids[i] for i in own]
        offsets = [found["offset_mapping"][i] for i in own] if fast else None
        if self._doubles_start(ids, own):
            ids, own = ids[1:], [i - 1 for i in own]
        elif own and (start := self._missing_start(ids, own)):
            ids, own = start + ids, [i + 1 for i in own]
        return _Split(tuple(ids), own, words, offsets, self._disputed(text, words))

    def with_target(self, stimulus: Stimulus) -> Encoded:
        """Put one start token first, and find the last token of the target."""
        ids, own, words, offsets, disputed = self._split(stimulus.text)
        target = targets.find(self.tokenizer, stimulus, words, offsets)
        if len(ids) > self.limit:
            raise LayerclaimsError(
                f"{stimulus.where} is over {self.limit} tokens long. Shorten it."
            )
        counts = Counts(
            tokens=target.last - target.first + 1,
            length=len(ids),
            unknown=words.count(self.unknown),
            spills=target.spills,
            disputed=disputed,
        )
        return Encoded(stimulus.key, ids, ((own[target.last],),), counts, stimulus)

    @property
    def is_chat(self) -> bool:
        return bool(self.request and self.request.chat)

    def of_prompt(self, text: str, answer: str = "", *, closed: bool) -> tuple[int, ...]:
        """With one start token; and only if it is `closed`, with any that ends a text."""
        framed = self._in_place(Stimulus(text, None, repr(text[:60])), self.is_chat).text
        ids, own, *_ = self._split_text(framed + answer)
        return ids if closed or not own else ids[: own[-1] + 1]

    def of_span(self, stimulus: Stimulus) -> range:
        """Find the positions of the tokens that overlap a span, or the whole text if it has none.

        The positions count any start token and chat template, and the text may be of any length.
        """
        framed = self._in_place(stimulus, self.is_chat)
        split = self._split(framed.text)
        target = targets.find(self.tokenizer, framed, split.words, split.offsets)
        return range(split.own[target.first], split.own[target.last] + 1)

    def overlap(self, stimulus: Stimulus) -> str | None:
        """Show a span's tokens if they also hold characters outside it, other than spaces."""
        framed = self._in_place(stimulus, self.is_chat)
        assert framed.span
        start, end = framed.span
        split = self._split(framed.text)
        target = targets.find(self.tokenizer, framed, split.words, split.offsets)
        starts_early = False
        if split.offsets:
            first_start, first_end = split.offsets[target.first]
            starts_early = first_end > start and bool(framed.text[first_start:start].strip())
        if not (starts_early or target.spills):
            return None
        ids = split.words[target.first : target.last + 1]
        shown = [self.tokenizer.decode([token]) for token in ids]
        return f"{framed.text[start:end]!r:.60} has the tokens {shown!r:.200}"

    def pooled(self, stimulus: Stimulus) -> Encoded:
        """Encode for the mean without special tokens, the mean with them, the first and last."""
        prompt = stimulus.prompt or ""
        ids, own, _ = self._call(text := prompt + stimulus.text)
        disputed = self._disputed(text, [ids[i] for i in own])
        doubled = self._doubles_start(ids, own)
        start = self._missing_start(ids, own) if own else []
        if truncated := len(ids) > (room := self.limit + doubled - len(start)):
            ids, own, _ = self._call(text, truncation=True, max_length=room)
        if doubled:
            ids, own = ids[1:], [i - 1 for i in own[1:]]
        elif prompt == self.tokenizer.bos_token:  # a start token for a tokenizer that adds none
            own = [i for i in own if i]
        if not own or (prompt and not self.tokenizer.tokenize(stimulus.text)):
            raise LayerclaimsError(
                f"{stimulus.where} has a text with no token to pool. Correct it, or delete the row."
            )
        if start and not doubled:
            ids, own = start + ids, [i + 1 for i in own]
        elif self.starts and own[1:] and own[0] == 0 and ids[0] == self.start:
            own = own[1:]  # the text brought its own
        counts = Counts(len(ids), len(ids), truncated, ids.count(self.unknown), disputed=disputed)
        pools = (own, range(len(ids)), (0,), (len(ids) - 1,))
        return Encoded(stimulus.key, tuple(ids), pools, counts, stimulus)

    @functools.cached_property
    def _chat_frame(self) -> tuple[str, str]:
        """What the chat template puts before and after the user's words."""
        if not self.tokenizer.chat_template:
            raise LayerclaimsError(
                f"{self.tokenizer.name_or_path} has no chat template. Set stimuli.chat to a list "
                "of the models that have one."
            )
        before, _, after = self._as_chat(_MARK).partition(_MARK)
        return before, after

    def _as_chat(self, text: str) -> str:
        turn = [{"role": "user", "content": text}]
        options = {"add_generation_prompt": True, "strftime_now": _TODAY.strftime}
        return str(self.tokenizer.apply_chat_template(turn, tokenize=False, **options))

    def _in_place(self, stimulus: Stimulus, chat: bool) -> Stimulus:
        """A stimulus with its prompt and frame written in. Its span is the target, or the text."""
        before, after = self._chat_frame if chat else ("", "")
        prompt, (start, end) = stimulus.prompt or "", stimulus.span or (0, len(stimulus.text))
        text, shift = before + prompt + stimulus.text + after, len(before + prompt)
        if chat and self._as_chat(prompt + stimulus.text) != text:
            raise LayerclaimsError(
                f"{stimulus.where}: the chat template rewrites this text. Write the template into "
                "the file's texts, and remove stimuli.chat."
            )
        return replace(stimulus, text=text, span=(start + shift, end + shift), prompt=None)

    def _whole_text(self, stimulus: Stimulus) -> Encoded:
        assert self.request
        return self._requested(stimulus, self.request.model_copy(update={"poolings": ("mean",)}))

    def at_every_token(self, stimulus: Stimulus) -> list[Stimulus]:
        """A stimulus for each token that the text's mean would average."""
        (places,) = self._whole(replace(stimulus, token=None)).pools
        return [replace(stimulus, token=place) for place in places]

    def _requested(self, stimulus: Stimulus, request: Request) -> Encoded:
        """Encode for the request's poolings, which are over the target if there is one."""
        if stimulus.token is not None:
            whole_text = self._whole(replace(stimulus, token=None))
            counts = whole_text.counts
            if stimulus.token != whole_text.pools[0][0]:  # a text counts once
                counts = counts._replace(truncated=0, disputed=0, bare=0)
            one = ((stimulus.token,),) * len(request.poolings)
            return Encoded(stimulus.key, whole_text.ids, one, counts, stimulus)
        if stimulus.span or request.chat:
            found = self.with_target(self._in_place(stimulus, request.chat))
            end = found.pools[0][0] + 1
            own = range(end - found.counts.tokens, end)
            whole = own if stimulus.span else range(len(found.ids))
            pools: Sequence[Sequence[int]] = (own, whole, whole[:1], whole[-1:])
        else:
            found = self.pooled(stimulus)
            pools = found.pools
        chosen = tuple(pools[POOLINGS.index(name)] for name in request.poolings)
        is_read = any(pool[0] == 0 for pool in chosen)
        bare, spills = is_read and found.ids[0] not in self._special, found.counts.spills
        counts = found.counts._replace(bare=bare, spills=spills if stimulus.span else 0)
        return Encoded(stimulus.key, found.ids, chosen, counts, stimulus)

    def encode(self, stimuli: Sequence[Stimulus]) -> list[Encoded]:
        if self.request:
            return [self._requested(each, self.request) for each in stimuli]
        return [self.with_target(each) if each.span else self.pooled(each) for each in stimuli]
