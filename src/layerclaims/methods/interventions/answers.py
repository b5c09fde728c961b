"""Find the tokens of a prompt and of its answers, as the model would meet them in one string.

A tokenizer may split the end of a text differently once something follows it. GPT-2 writes a final
blank line as one token, but as two tokens when a word comes next:

    "Italy:\\n\\n"        ["Italy", ":", "\\n\\n"]
    "Italy:\\n\\nRome"    ["Italy", ":", "\\n", "\\n", "R", "ome"]

The model was trained on strings of the second kind, so those are the tokens that we score. The
prompt keeps the tokens that lie wholly within the text, and each answer gets the rest.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims.datasets.spans import cuts_a_word
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.tables import PromptRow
from layerclaims.models.tokens import Tokens

Ids = tuple[int, ...]


class Tokenised(NamedTuple):
    """The tokens of a text, and those of each of its answers and then of each foil."""

    text: Ids
    answers: list[Ids]


def _decoded(tokens: Tokens, ids: Sequence[int]) -> str:
    return str(tokens.tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def _shared_length(sequences: Sequence[Ids]) -> int:
    """Count the tokens with which all the sequences start."""
    length = 0
    for column in zip(*sequences, strict=False):
        if len(set(column)) > 1:
            break
        length += 1
    return length


def _resplit_whitespace(tokens: Tokens, text_ids: Ids, strings: Sequence[Ids]) -> Ids | None:
    """Find the prompt's tokens in the whole strings, if only its final whitespace is split anew.

    Whitespace that joins an answer's first token, as in "is " and "Rome", is left to the answers.
    """
    text = _decoded(tokens, text_ids)
    length = _shared_length([text_ids, *strings])
    longest = min(_shared_length(strings), min(map(len, strings)) - 1)
    while length < longest and text.startswith(_decoded(tokens, strings[0][: length + 1])):
        length += 1
    prompt_ids = strings[0][:length]
    if text[-1:].isspace() and _decoded(tokens, prompt_ids).rstrip() == text.rstrip():
        return prompt_ids
    return None


def _forced_apart(tokens: Tokens, where: str, text: str, answer: str, *, glue: bool) -> Ids:
    """Tokenise an answer by itself, though in the whole string it shares a token with its text."""
    text_ids = tokens.of_prompt(where, text, closed=False)
    string = tokens.of_prompt(where, text, answer, closed=False)
    if not glue:
        shared = _decoded(tokens, string[_shared_length([text_ids, string]) :][:1])
        raise LayerclaimsError(
            f"{where} has the answer {answer!r:.60}, which is glued to its text's end, "
            f"{text[-20:]!r}: together they have the token {shared!r}. Move the text's part of "
            "that token to the start of each answer and foil; or to score the answer as separate "
            "tokens, set glue to true."
        )
    answer_ids = tuple(tokens.tokenizer.encode(answer, add_special_tokens=False))
    if _decoded(tokens, text_ids + answer_ids) != _decoded(tokens, string):
        raise LayerclaimsError(
            f"{where} has the answer {answer!r:.60}, which this tokenizer cannot add to the "
            "text's own tokens. End the text at the end of a token."
        )
    return answer_ids


def _refuse_unknown(tokens: Tokens, where: str, answer: str, ids: Ids) -> None:
    if not ids or tokens.unknown in ids:
        raise LayerclaimsError(
            f"{where} has the answer {answer!r:.60}, whose tokens are "
            f"{tokens.tokenizer.convert_ids_to_tokens(list(ids))}. Use one that the tokenizer "
            "knows."
        )


def _refuse_nested(tokens: Tokens, where: str, answers: Sequence[Ids]) -> None:
    """Refuse answers and foils that do not exclude one another."""
    for shorter, longer in itertools.pairwise(sorted(answers)):
        if shorter == longer:
            raise LayerclaimsError(
                f"{where} has {_decoded(tokens, shorter)!r:.60} twice among its answers and "
                "foils, so it would count twice. Remove one."
            )
        if longer[: len(shorter)] == shorter:
            short, long = _decoded(tokens, shorter), _decoded(tokens, longer)
            raise LayerclaimsError(
                f"{where} has both {short!r:.60} and {long!r:.60}, and the tokens of the first "
                "begin the second, so the first is the more probable for any model. End every "
                "answer and foil with what follows it, such as a full stop or the rest of the "
                f"sentence: {short + '.'!r:.60} and {long + '.'!r:.60}."
            )


def after_text(tokens: Tokens, row: PromptRow, text: str, *, glue: bool) -> Tokenised:
    """Tokenise a causal model's text, and each answer and foil that continues it."""
    answers = (*row.answers, *row.foils)
    for answer in answers:
        continues_a_word = cuts_a_word(text + answer, (len(text), len(text)))
        if continues_a_word and not glue and not tokens.ends_with_template(text):
            raise LayerclaimsError(
                f"{row.where} has the answer {answer!r:.60}, which is glued to its text's end, "
                f"{text[-20:]!r}. Start the answer with its space; or if it is meant to continue "
                "the last word, set glue to true."
            )
    text_ids = tokens.of_prompt(row.where, text, closed=False)
    strings = [tokens.of_prompt(row.where, text, answer, closed=False) for answer in answers]
    if any(string[: len(text_ids)] != text_ids for string in strings):
        text_ids = _resplit_whitespace(tokens, text_ids, strings) or text_ids

    answer_ids = []
    for answer, string in zip(answers, strings, strict=True):
        if string[: len(text_ids)] == text_ids:
            ids = string[len(text_ids) :]
        else:
            ids = _forced_apart(tokens, row.where, text, answer, glue=glue)
        _refuse_unknown(tokens, row.where, answer, ids)
        answer_ids.append(ids)
    _refuse_nested(tokens, row.where, answer_ids)
    return Tokenised(text_ids, answer_ids)


def _continuing_a_word(tokens: Tokens, where: str, answer: str, *, glue: bool) -> Ids:
    """Tokenise an answer that would join the word before the mask into other tokens."""
    if not glue:
        raise LayerclaimsError(
            f"{where} has the answer {answer!r:.60}, which is glued to the word before the mask, "
            "and the whole word is not split there. Mask the whole word; or to score the answer "
            "as a separate token, set glue to true."
        )
    tokenizer = tokens.tokenizer
    backend = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    prefix = getattr(backend, "continuing_subword_prefix", None)
    if prefix:  # BERT writes a token that continues a word as "##s".
        return (tokenizer.convert_tokens_to_ids(prefix + answer),)
    return tuple(tokenizer.encode(answer, add_special_tokens=False))


def _in_place_of_mask(
    tokens: Tokens, where: str, text: str, text_ids: Ids, answer: str, *, glue: bool
) -> Ids:
    """Find an answer's tokens when it is written where the mask is.

    RoBERTa's mask swallows the space before it, so "Paris" in "It is <mask>." is the token
    " Paris". If writing the answer in changes the tokens around it, it is tokenised by itself.
    """
    tokenizer = tokens.tokenizer
    if text_ids.count(tokenizer.mask_token_id) == 1 and tokenizer.mask_token in text:
        before, _, after = text.partition(tokenizer.mask_token)
        written = answer.lstrip(" ") if before.endswith(" ") else answer
        string = tokens.of_prompt(where, before + written + after, closed=True)
        start = text_ids.index(tokenizer.mask_token_id)
        stop = len(string) - len(text_ids[start + 1 :])
        if start < stop and (*string[:start], text_ids[start], *string[stop:]) == text_ids:
            return string[start:stop]
        if cuts_a_word(before + written, (len(before), len(before))):
            return _continuing_a_word(tokens, where, answer, glue=glue)
    return tuple(tokenizer.encode(answer, add_special_tokens=False))


def at_mask(tokens: Tokens, row: PromptRow, text: str, *, glue: bool) -> Tokenised:
    """Tokenise a masked model's text, and each answer and foil that may fill its mask."""
    text_ids = tokens.of_prompt(row.where, text, closed=True)
    answer_ids = []
    for answer in (*row.answers, *row.foils):
        ids = _in_place_of_mask(tokens, row.where, text, text_ids, answer, glue=glue)
        _refuse_unknown(tokens, row.where, answer, ids)
        if len(ids) > 1:
            raise LayerclaimsError(
                f"{row.where} has the answer {answer!r:.60}, whose tokens are "
                f"{tokens.tokenizer.convert_ids_to_tokens(list(ids))}, and a mask stands for one "
                "token. Use an answer that is one token, or leave the row out."
            )
        answer_ids.append(ids)
    _refuse_nested(tokens, row.where, answer_ids)
    return Tokenised(text_ids, answer_ids)
