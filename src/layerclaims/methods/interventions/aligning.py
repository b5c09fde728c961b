"""Turn a table's rows into the runner's prompts, and refuse any whose parts do not line up."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.answers import after_text, at_mask
from layerclaims.methods.interventions.places import MASK, PROMPT, REPLY
from layerclaims.methods.interventions.tables import (
    Passage,
    PromptRow,
    PromptTable,
    RowPlace,
    SpanPart,
)
from layerclaims.models.prompts import Ids, Nodes, Prompt, ScoredToken, Scoring, TokenTree
from layerclaims.models.tokens import Tokens

# The tokens of a place. A string is a name such as "all", whose tokens are worked out later.
Positions = Sequence[int] | str | None
_UNEQUAL_LENGTH_REMEDY = (
    "Swap words for others of as many tokens, or name a place in each with at and source_at"
)


class Scored(Enum):
    """Which of a prompt's predictions an experiment reads."""

    NOTHING = auto()
    ANSWERS = auto()  # the tokens of the answers and the foils
    TEXT = auto()  # each of the text's own tokens, after the first
    LAST_POSITION = auto()  # the whole distribution of the next token
    EVERY_POSITION = auto()  # that distribution after each token

    @property
    def is_whole_text(self) -> bool:
        return self in (Scored.TEXT, Scored.EVERY_POSITION)


class TokenisedText(NamedTuple):
    """A text or a source as tokens.

    Attributes
    ----------
    places : The positions of each place, or "all" or "reply", which run on past the text's end. In
        a source, None stands for the text's own.
    continuations : The tokens of each answer, and then of each foil.
    own_positions : The positions that predict the user's tokens, and that of the last of them.
    """

    ids: Ids
    places: list[Positions]
    continuations: list[Ids]
    own_positions: range


class Aligner:
    """Tokenise the rows of one experiment for one model.

    A text with no answer or named place is cut at `max_tokens`. Any other that is too long is
    refused.

    Attributes
    ----------
    cut_texts : The texts that were cut.
    overlaps : By row, a description of a place whose tokens run past its edge.
    """

    def __init__(
        self, tokens: Tokens, scored: Scored, *, glue: bool, causal: bool, max_tokens: int | None
    ) -> None:
        self.causal = causal
        self.cut_texts: set[str] = set()
        self.overlaps: dict[str, str] = {}
        self.tokens = tokens
        self._scored = scored
        self._glue = glue
        self._max_tokens = max_tokens

    def _mask_position(self, where: str, ids: Ids) -> int:
        tokenizer = self.tokens.tokenizer
        if tokenizer.mask_token_id is None:
            remedy = "Name another place" if self.causal else "Give the tokenizer its mask token"
            raise LayerclaimsError(f"{where}: the tokenizer has no mask token. {remedy}.")
        if ids.count(tokenizer.mask_token_id) != 1:
            raise LayerclaimsError(
                f"{where}: a masked model is scored at its mask token. Put "
                f"{tokenizer.mask_token} in the text once."
            )
        return ids.index(tokenizer.mask_token_id)

    def _part_of_span(self, where: str, text: str, ids: Ids, place: SpanPart) -> int:
        """Find one token of a span. The middle of an even number is the earlier of the two."""
        span = self.positions(where, text, ids, place.span)
        first, last = int(span[0]), int(span[-1])
        if place.part == "next" and last + 1 >= len(ids):
            raise LayerclaimsError(
                f"{where} ends with {text[slice(*place.span)]!r:.60}, so no token follows that. "
                "Name other places with `at`, or lengthen the text."
            )
        parts = {"first": first, "middle": (first + last) // 2, "last": last, "next": last + 1}
        return parts[place.part]

    def positions(self, where: str, text: str, ids: Ids, place: RowPlace) -> Sequence[int] | str:
        """Find a place among a text's tokens. A name such as "all" is returned as it is."""
        if isinstance(place, int):
            if not -len(ids) <= place < len(ids):
                raise LayerclaimsError(
                    f"{where} has {len(ids)} tokens, counting any start token, so it has no "
                    f"position {place}. Name one from {-len(ids)} to {len(ids) - 1}."
                )
            return [place % len(ids)]
        if place == MASK:
            return [self._mask_position(where, ids)]
        if place in (PROMPT, REPLY) and not self.causal:
            raise LayerclaimsError(
                f'{where}: a masked model writes no reply, so it has no place "{place}". '
                "Name another place."
            )
        if place == PROMPT:
            return range(len(ids) - 1)
        if isinstance(place, str):
            return {"last": [len(ids) - 1], "first": [0]}.get(place, place)
        if isinstance(place, SpanPart):
            return [self._part_of_span(where, text, ids, place)]
        stimulus = Stimulus(text, place, where)
        overlap = self.tokens.overlap(stimulus)
        if overlap:
            self.overlaps.setdefault(where, overlap)
        return self.tokens.of_span(stimulus)

    def _own_positions(self, where: str, text: str, ids: Ids) -> range:
        """Find the tokens that count when the whole text is scored.

        Those of a chat template never do, and of several messages only the last one's count.
        """
        if not (self.tokens.is_chat(text) and self._scored.is_whole_text):
            return range(len(ids))
        positions = self.tokens.of_span(Stimulus(text, None, where, spill=True))
        if positions.start >= len(ids):
            raise LayerclaimsError(
                f"{where} is cut at {len(ids)} tokens, which the chat template alone fills. Raise "
                "max_tokens."
            )
        # The first of the user's tokens is predicted at the last token of the template.
        return range(max(positions.start - 1, 0), min(positions.stop, len(ids)))

    def tokenise(self, row: PromptRow, passage: Passage) -> TokenisedText:
        """Tokenise a row's text or its source, with the row's answers after it."""
        if self.causal:
            ids, continuations = after_text(self.tokens, row, passage.text, glue=self._glue)
        else:
            ids, continuations = at_mask(self.tokens, row, passage.text, glue=self._glue)
        has_no_spans = all(isinstance(place, str | None) for place in (*passage.places, row.to))
        may_be_cut = self.causal and has_no_spans and not continuations
        if may_be_cut and self._max_tokens and len(ids) > self._max_tokens:
            self.cut_texts.add(passage.text)
            ids = ids[: self._max_tokens]
        limit = self.tokens.limit
        if len(ids) + max(map(len, continuations), default=1) - 1 > limit:
            raise LayerclaimsError(f"{row.where} is over {limit} tokens long. Shorten it.")

        places: list[Positions] = []
        for place in passage.places:
            if place is None:
                places.append(None)
            elif place == "each":
                places += [[position] for position in range(len(ids))]
            else:
                places.append(self.positions(row.where, passage.text, ids, place))
        own_positions = self._own_positions(row.where, passage.text, ids)
        return TokenisedText(ids, places, continuations, own_positions)

    def texts(self, table: PromptTable) -> list[TokenisedText]:
        """Tokenise every text. Positions that are compared across rows must line up."""
        texts = [self.tokenise(row, row.text) for row in table.rows]
        first_of_stratum: dict[str, int] = {}
        for index, (row, text) in enumerate(zip(table.rows, texts, strict=True)):
            is_each = "each" in row.text.places
            first = first_of_stratum.setdefault("" if is_each else row.within, index)
            is_compared = is_each or (row.within and "all" in text.places)
            if is_compared and len(text.ids) != len(texts[first].ids):
                other = table.rows[first].where.rpartition(": ")[2]  # without the table's name
                raise LayerclaimsError(
                    f"{row.where} has {len(text.ids)} tokens, and {other} has "
                    f"{len(texts[first].ids)}, so their positions do not line up. Use rows of one "
                    'length, or name places, as in at=["subject", "last"].'
                )
        return texts

    def source(
        self,
        row: PromptRow,
        text: TokenisedText,
        source: TokenisedText,
        *,
        description: str = "its source",
        is_averaged: bool = False,
        remedy: str = _UNEQUAL_LENGTH_REMEDY,
    ) -> TokenisedText:
        """Give a source a match for each of the text's places.

        A place must have as many tokens in both, unless the source's states are only averaged.
        `description` names the source in an error, and `remedy` ends the error about its length.
        """
        goes_by_position = None in source.places or "each" in row.text.places
        copies_every_position = "all" in text.places and not is_averaged
        if len(text.ids) != len(source.ids) and (goes_by_position or copies_every_position):
            raise LayerclaimsError(
                f"{row.where} has {len(text.ids)} tokens, and {description} has {len(source.ids)}, "
                f"so they do not line up. {remedy}."
            )
        places = []
        for text_place, source_place in zip(text.places, source.places, strict=True):
            place = source_place or text_place
            text_count, source_count = len(text_place or ()), len(place or ())
            differs = (text_place == "all") != (place == "all") or text_count != source_count
            if differs and not is_averaged:
                raise LayerclaimsError(
                    f"{row.where} has a place of {text_count} tokens, which has {source_count} in "
                    f"{description}. Use words of as many tokens, or one token of each, as in "
                    'at="subject.last".'
                )
            places.append(place)
        return source._replace(places=places)

    def _predictions(
        self, row: PromptRow, text: TokenisedText, paths: Sequence[Nodes]
    ) -> list[list[tuple[int, int]]]:
        """List the node and the token of each prediction that is read, for each continuation.

        Where no one token is looked up, the token is a placeholder.
        """
        if not self.causal:
            if self._scored.is_whole_text:
                remedy = "Give an `answer` for the mask"
                if self._scored is Scored.EVERY_POSITION:
                    remedy = "Remove `over`"
                raise LayerclaimsError(
                    f"{row.where}: a masked model is scored at its mask token, and not over the "
                    f"whole text. {remedy}."
                )
            mask = self._mask_position(row.where, text.ids)
            return [[(mask, tokens[0])] for tokens in text.continuations or [(0,)]]
        if self._scored is Scored.ANSWERS:
            pairs = zip(paths, text.continuations, strict=True)
            return [list(zip(path, tokens, strict=True)) for path, tokens in pairs]
        if self._scored is Scored.LAST_POSITION:
            return [[(len(text.ids) - 1, 0)]]
        if self._scored is Scored.EVERY_POSITION:
            return [[(position, 0) for position in text.own_positions]]
        if len(text.own_positions) < 2:
            raise LayerclaimsError(f"{row.where} has one token, so none to score. Lengthen it.")
        return [[(position, text.ids[position + 1]) for position in text.own_positions[:-1]]]

    def _scoring(self, row: PromptRow, text: TokenisedText, paths: Sequence[Nodes]) -> Scoring:
        """List the nodes whose logits are read, and the tokens of each answer and foil there.

        `paths` holds the nodes that predict the tokens of each continuation.
        """
        indices: dict[int, int] = {}  # each scored node's index among the scored nodes
        continuations = []
        for predictions in self._predictions(row, text, paths):
            targets = []
            for node, token in predictions:
                targets.append(ScoredToken(indices.setdefault(node, len(indices)), token))
            continuations.append(tuple(targets))
        answer_count = len(row.answers) or 1
        answers, foils = continuations[:answer_count], continuations[answer_count:]
        return Scoring(tuple(indices), tuple(answers), tuple(foils))

    def prompt(
        self, row: PromptRow, text: TokenisedText, source: TokenisedText | None = None
    ) -> Prompt:
        """Build a row's prompt. The places "all" and "reply" include its answers' tokens."""
        read_tokens = [tokens[:-1] for tokens in text.continuations]
        tree, paths = TokenTree.with_branches(text.ids, read_tokens)
        places: list[Nodes] = []
        for place in text.places:
            if isinstance(place, str):
                first_node = len(text.ids) - 1 if place == REPLY else 0
                places.append(range(first_node, len(tree)))
            else:
                places.append(tuple(place or ()))
        return Prompt(
            row.where,
            tree,
            places,
            scoring=None if self._scored is Scored.NOTHING else self._scoring(row, text, paths),
            source=None if source is None else self.prompt(row, source),
            stratum=row.within,
        )

    def prompt_to_patch(self, row: PromptRow, text: TokenisedText, source: TokenisedText) -> Prompt:
        """Build a prompt whose source has a token for each token of every place."""
        prompt = self.prompt(row, text, source)
        assert prompt.source is not None
        if list(map(len, prompt.places)) != list(map(len, prompt.source.places)):
            raise LayerclaimsError(
                f"{row.where} has answers whose tokens do not line up with its source's. Edit "
                "another place than all."
            )
        return prompt
