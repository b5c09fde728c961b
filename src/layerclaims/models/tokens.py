"""Turn stimuli into token ids, and say which positions each pooling averages.

A stimulus is a text, perhaps with a prompt to put before it and a target inside it. Its `span`
gives the target's start and end in characters. Here is one with the target "cats", for a tokenizer
that adds a start token and an end token:

    position    0      1      2       3    4       5
    token       <s>    The    cat     s    sat     </s>

    pooling           of the whole text    of the target
    "mean"            1, 2, 3, 4           2, 3
    "mean-special"    0, 1, 2, 3, 4, 5     2, 3
    "cls"             0                    2
    "last"            5                    3

Positions 1 to 4 are the "text positions": they hold the tokens that the tokenizer did not add.

Some tokenizers, such as GPT-2's, add no start token. A causal model's state at position 0 is unlike
all its others, so we put a start token there, unless the study asks us not to. We also make sure
that a text which begins with the start token does not get a second one.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from layerclaims.datasets import conversations
from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.models import targets
from layerclaims.models.chat import ChatTemplate
from layerclaims.models.request import POOLINGS, Request


class Counts(NamedTuple):
    """What the cache keeps about a text's tokens. The order of the fields is part of its format.

    `tokens` counts the tokens of the target. Without a target, it counts all that the model is
    given, except in a chat template, where it counts only the text's own.
    """

    tokens: int
    length: int  # how many the model is given
    truncated: int = 0  # 1 if the text was cut to the token limit
    unknown: int = 0  # how many are the unknown token
    spills: int = 0  # 1 if the target's last token also holds characters that follow the target
    disputed: int = 0  # 1 if the model's tokenizer.json would give other tokens
    bare: int = 0  # 1 if position 0 is read, and holds an ordinary token


@dataclass(frozen=True, slots=True)
class Encoded:
    """A stimulus that is ready for the model.

    Attributes
    ----------
    key : The key under which the cache stores its states.
    ids : The token ids that the model is given.
    pools : For each pooling, the positions in `ids` whose states are averaged, in rising order.
    counts : What the cache keeps about its tokens.
    stimulus : The stimulus itself.
    """

    key: bytes
    ids: tuple[int, ...]
    pools: tuple[Sequence[int], ...]
    counts: Counts
    stimulus: Stimulus

    @property
    def prefix(self) -> tuple[int, ...]:
        """The ids up to the last position that is read. A causal model needs no others."""
        last_position = max(pool[-1] for pool in self.pools)
        return self.ids[: last_position + 1]


@dataclass(frozen=True, slots=True)
class _TokenizedText:
    """A text's tokens, uncut and with at most one start token."""

    ids: tuple[int, ...]
    text_positions: list[int]  # the positions in `ids` of the tokens that the text itself has
    text_ids: list[int]  # the ids at those positions
    offsets: targets.Offsets | None  # the characters of those tokens, if the tokenizer knows them
    is_disputed: bool


class Tokens:
    """Tokenize texts for one model.

    Parameters
    ----------
    tokenizer : The model's transformers tokenizer.
    config : The model's configuration, which may name a start token that the tokenizer does not.
    limit : The most tokens that the model may be given.
    saved : The model's tokenizer.json as the tokenizers library reads it, to compare with.
    request : The poolings to encode for, and whether to use the chat template. Without a request,
        a target is read at its last token, and a text with no target gets all four poolings.
    starts : Whether to put a start token first if the tokenizer adds none.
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
        self.tokenizer = tokenizer
        self.config = config
        self.limit = limit
        self.request = request
        self.starts = starts
        self.chat_template = ChatTemplate(tokenizer, request.chat_options if request else {})
        self._saved_tokenizer = saved
        self._special_ids = set(tokenizer.all_special_ids)

        # GPT-2's tokenizer can spell anything, and names its end token as the unknown one.
        self.unknown = tokenizer.unk_token_id
        if self.unknown in (tokenizer.bos_token_id, tokenizer.eos_token_id):
            self.unknown = None

        # The stimuli of one text come one after another, so it is enough to remember the last text.
        self._tokenize_cached = functools.lru_cache(1)(self._tokenize)
        self._encode_for_mean_cached = functools.lru_cache(1)(self._encode_for_mean)

    def is_chat(self, text: str) -> bool:
        """Tell whether a text goes through the model's chat template, as messages always do."""
        return conversations.is_transcript(text) or bool(self.request and self.request.chat)

    def ends_with_template(self, text: str) -> bool:
        """Tell whether the chat template follows a text, so that an answer starts a new turn."""
        return self.is_chat(text) and conversations.messages_of(text)[-1].role != "assistant"

    @functools.cached_property
    def start(self) -> int | None:
        """The id to put first if the tokenizer puts nothing there, or None if none is needed."""
        bos_id = self.tokenizer.bos_token_id
        if bos_id is None:
            bos_id = getattr(self.config, "bos_token_id", None)

        # A tokenizer such as T5's adds only an end token, and its model expects nothing more.
        if self.tokenizer.num_special_tokens_to_add():
            if bos_id is None or getattr(self.config, "is_encoder_decoder", False):
                return None
        if bos_id is not None:
            return int(bos_id)
        if self.tokenizer.eos_token_id is not None:
            return int(self.tokenizer.eos_token_id)
        raise LayerclaimsError("The tokenizer has no BOS or EOS token to put first. Give it one.")

    # Encoding stimuli whose states are to be read

    def encode(self, stimuli: Sequence[Stimulus]) -> list[Encoded]:
        """Encode each stimulus, with one pool for each of the request's poolings.

        Without a request, a stimulus with a target gets one pool, which is the target's last token.
        Any other stimulus gets a pool for each of the four `POOLINGS`.
        """
        encoded = []
        for stimulus in stimuli:
            if self.request:
                encoded.append(self._encode_for_request(stimulus, self.request))
            elif stimulus.span:
                encoded.append(self.with_target(stimulus))
            else:
                encoded.append(self.pooled(stimulus))
        return encoded

    def with_target(self, stimulus: Stimulus) -> Encoded:
        """Encode a stimulus to be read at its target's last token. A long text is refused.

        This ignores `stimulus.prompt`, so a prompt must first be written in by `_framed`.
        """
        tokenized, target = self._find_target(stimulus)
        if len(tokenized.ids) > self.limit:
            raise LayerclaimsError(
                f"{stimulus.where} is over {self.limit} tokens long. Shorten it."
            )
        counts = Counts(
            tokens=target.last - target.first + 1,
            length=len(tokenized.ids),
            unknown=tokenized.text_ids.count(self.unknown),
            spills=target.spills,
            disputed=tokenized.is_disputed,
        )
        pool = (tokenized.text_positions[target.last],)
        return Encoded(stimulus.key, tokenized.ids, (pool,), counts, stimulus)

    def pooled(self, stimulus: Stimulus) -> Encoded:
        """Encode a whole text for all the poolings, in the order of `POOLINGS`.

        The prompt goes before the text, and its tokens are pooled with the text's own. A long text
        is cut to the limit, and keeps the special tokens at its end.
        """
        prompt = stimulus.prompt or ""
        text = prompt + stimulus.text
        ids, text_positions, _ = self._call_tokenizer(text)
        is_disputed = self._is_disputed(text, [ids[position] for position in text_positions])
        has_doubled_start = _has_doubled_start(ids, text_positions)
        start_ids = self._missing_start(ids, text_positions)

        # The limit applies after we have added a missing start token, or removed a doubled one.
        room = self.limit - len(start_ids)
        if has_doubled_start:
            room += 1
        is_truncated = len(ids) > room
        if is_truncated:
            ids, text_positions, _ = self._call_tokenizer(text, truncation=True, max_length=room)

        # The "mean" pooling leaves out the start token, even if it was written in the text.
        if has_doubled_start:
            ids = ids[1:]
            text_positions = _shifted(text_positions[1:], -1)
        elif prompt == self.tokenizer.bos_token:
            text_positions = [position for position in text_positions if position != 0]

        has_only_prompt = prompt and not self.tokenizer.tokenize(stimulus.text)
        if not text_positions or has_only_prompt:
            raise LayerclaimsError(
                f"{stimulus.where} has a text with no token to pool. Correct it, or delete the row."
            )

        if start_ids:
            ids = start_ids + ids
            text_positions = _shifted(text_positions, 1)
        elif self.starts and len(text_positions) > 1:
            if text_positions[0] == 0 and ids[0] == self.start:
                text_positions = text_positions[1:]

        counts = Counts(
            tokens=len(ids),
            length=len(ids),
            truncated=is_truncated,
            unknown=ids.count(self.unknown),
            disputed=is_disputed,
        )
        pools = (text_positions, range(len(ids)), (0,), (len(ids) - 1,))
        return Encoded(stimulus.key, tuple(ids), pools, counts, stimulus)

    def at_every_token(self, stimulus: Stimulus) -> list[Stimulus]:
        """Make one stimulus for each position that the "mean" pooling would average.

        Each one's `token` is a position in the ids that the model is given, so it counts any start
        token, prompt and chat template. This method needs a request.
        """
        whole_text = self._encode_for_mean_cached(replace(stimulus, token=None))
        (positions,) = whole_text.pools
        return [replace(stimulus, token=position) for position in positions]

    def _encode_for_request(self, stimulus: Stimulus, request: Request) -> Encoded:
        """Encode a stimulus for the request's poolings, which cover its target if it has one."""
        if stimulus.token is not None:
            return self._encode_one_token(stimulus, stimulus.token, len(request.poolings))

        if stimulus.span or self.is_chat(stimulus.text):
            encoded = self._encode_span(stimulus)
        else:
            encoded = self.pooled(stimulus)
        pools = tuple(encoded.pools[POOLINGS.index(name)] for name in request.poolings)
        reads_first_position = any(pool[0] == 0 for pool in pools)
        counts = encoded.counts._replace(
            bare=reads_first_position and encoded.ids[0] not in self._special_ids,
            spills=encoded.counts.spills if stimulus.span else 0,
        )
        return Encoded(stimulus.key, encoded.ids, pools, counts, stimulus)

    def _encode_span(self, stimulus: Stimulus) -> Encoded:
        """Encode a target, or a text in a chat template, for all the poolings in `POOLINGS`."""
        encoded = self.with_target(self._framed(stimulus))
        span_end = encoded.pools[0][0] + 1
        span_positions = range(span_end - encoded.counts.tokens, span_end)
        # Without a target, the chat template's tokens count as the text's special tokens.
        all_positions = span_positions if stimulus.span else range(len(encoded.ids))
        pools = (span_positions, all_positions, all_positions[:1], all_positions[-1:])
        return replace(encoded, pools=pools)

    def _encode_one_token(self, stimulus: Stimulus, position: int, pooling_count: int) -> Encoded:
        """Encode a stimulus to be read at one position, where every pooling gives the same."""
        whole_text = self._encode_for_mean_cached(replace(stimulus, token=None))
        counts = whole_text.counts
        # These flags are summed to count texts, so only a text's first stimulus carries them.
        if position != whole_text.pools[0][0]:
            counts = counts._replace(truncated=0, disputed=0, bare=0)
        pools = ((position,),) * pooling_count
        return Encoded(stimulus.key, whole_text.ids, pools, counts, stimulus)

    def _encode_for_mean(self, stimulus: Stimulus) -> Encoded:
        assert self.request
        mean_request = self.request.model_copy(update={"poolings": ("mean",)})
        return self._encode_for_request(stimulus, mean_request)

    # Tokenizing prompts that are to be scored or edited

    def of_prompt(
        self, where: str, text: str, answer: str = "", *, closed: bool
    ) -> tuple[int, ...]:
        """Return the ids of a prompt, in any chat template, followed by an answer.

        Special tokens after the text, such as BERT's [SEP], are kept only if `closed` is true.
        `where` names the row in an error.
        """
        is_chat = self.is_chat(text)
        if is_chat:
            text = self.chat_template.render(where, text)
        tokenized = self._tokenize(text + answer, is_chat)
        if closed or not tokenized.text_positions:
            return tokenized.ids
        return tokenized.ids[: tokenized.text_positions[-1] + 1]

    def of_span(self, stimulus: Stimulus) -> range:
        """Find the positions of the tokens that overlap a span, or the whole text if it has none.

        The positions count any start token and chat template, and the text may be of any length.
        """
        tokenized, target = self._find_target(self._framed(stimulus))
        positions = tokenized.text_positions
        return range(positions[target.first], positions[target.last] + 1)

    def overlap(self, stimulus: Stimulus) -> str | None:
        """Show a span's tokens if they also hold characters outside it, other than spaces."""
        framed = self._framed(stimulus)
        assert framed.span
        start, end = framed.span
        tokenized, target = self._find_target(framed)

        starts_early = False
        if tokenized.offsets:
            token_start, token_end = tokenized.offsets[target.first]
            starts_early = token_end > start and bool(framed.text[token_start:start].strip())
        if not (starts_early or target.spills):
            return None
        target_ids = tokenized.text_ids[target.first : target.last + 1]
        target_tokens = [self.tokenizer.decode([token_id]) for token_id in target_ids]
        return f"{framed.text[start:end]!r:.60} has the tokens {target_tokens!r:.200}"

    # Calling the tokenizer

    def _call_tokenizer(self, text: str, **options: Any) -> tuple[list[int], list[int], Any]:
        """Return a text's ids, its text positions, and the tokenizer's whole output."""
        output = self.tokenizer(text, return_special_tokens_mask=True, verbose=False, **options)
        was_added = output["special_tokens_mask"]
        text_positions = [position for position, added in enumerate(was_added) if not added]
        return list(output["input_ids"]), text_positions, output

    def _tokenize(self, text: str, is_in_template: bool) -> _TokenizedText:
        """Tokenize a text whose prompt and chat template have already been written in."""
        has_offsets = getattr(self.tokenizer, "is_fast", False)
        # A chat template writes out all the special tokens that its model expects.
        ids, text_positions, output = self._call_tokenizer(
            text, return_offsets_mapping=has_offsets, add_special_tokens=not is_in_template
        )
        text_ids = [ids[position] for position in text_positions]
        offsets = None
        if has_offsets:
            offsets = [output["offset_mapping"][position] for position in text_positions]

        if _has_doubled_start(ids, text_positions):
            ids = ids[1:]
            text_positions = _shifted(text_positions, -1)
        elif not is_in_template:
            start_ids = self._missing_start(ids, text_positions)
            ids = start_ids + ids
            text_positions = _shifted(text_positions, len(start_ids))
        is_disputed = self._is_disputed(text, text_ids)
        return _TokenizedText(tuple(ids), text_positions, text_ids, offsets, is_disputed)

    def _find_target(self, stimulus: Stimulus) -> tuple[_TokenizedText, targets.Target]:
        """Tokenize a stimulus, and find its target among the `text_ids` of the result.

        The target's `first` and `last` are both included. They index `text_ids`, and
        `text_positions` turns them into positions in `ids`.
        """
        tokenized = self._tokenize_cached(stimulus.text, stimulus.is_in_template)
        target = targets.find(self.tokenizer, stimulus, tokenized.text_ids, tokenized.offsets)
        return tokenized, target

    def _missing_start(self, ids: list[int], text_positions: list[int]) -> list[int]:
        """Return the ids to put before a text's: one start token if it needs that, or else none."""
        if not self.starts:
            return []
        is_empty_or_has_start = not text_positions or text_positions[0] > 0
        if is_empty_or_has_start or self.start is None or ids[0] == self.start:
            return []
        return [self.start]

    def _is_disputed(self, text: str, text_ids: list[int]) -> bool:
        """Say whether the model's tokenizer.json splits a text otherwise than transformers did."""
        if not self._saved_tokenizer:
            return False
        saved_ids: list[int] = self._saved_tokenizer.encode(text, add_special_tokens=False).ids
        return saved_ids != text_ids

    # Writing in the prompt and the chat template

    def _framed(self, stimulus: Stimulus) -> Stimulus:
        """Return a stimulus whose text has its prompt, and any chat template, written in.

        The span of the result covers the original target, or the original text if it had none.
        """
        if self.is_chat(stimulus.text):
            return self.chat_template.framed(stimulus)
        prompt = stimulus.prompt or ""
        start, end = stimulus.span or (0, len(stimulus.text))
        span = (start + len(prompt), end + len(prompt))
        return replace(stimulus, text=prompt + stimulus.text, span=span, prompt=None)


def _has_doubled_start(ids: list[int], text_positions: list[int]) -> bool:
    """Say whether a text begins with the same start token that the tokenizer has put before it."""
    return bool(text_positions) and text_positions[0] == 1 and ids[0] == ids[1]


def _shifted(positions: list[int], shift: int) -> list[int]:
    return [position + shift for position in positions]
