"""Locate a row's target in its text, from the target word or from its character offsets."""

import re
import unicodedata

from layerclaims.datasets import conversations
from layerclaims.datasets.cells import cell_text, number_in, trimmed_text
from layerclaims.errors import LayerclaimsError

# The offsets of some characters, as in a slice: counted from 0, and ending just past the last.
Span = tuple[int, int]

# Scripts in which a word may start at any character, named as Unicode names their letters.
_UNSPACED_SCRIPTS = (
    *("CJK", "HIRAGANA", "KATAKANA", "HANGUL"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)


def _is_word_character(character: str) -> bool:
    """Tell whether this is a letter, accent or digit of a script with spaces between its words."""
    if not unicodedata.category(character).startswith(("L", "M", "N")):
        return False
    return not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _is_inside_a_word(text: str, offset: int) -> bool:
    if not 0 < offset < len(text):
        return False
    return _is_word_character(text[offset - 1]) and _is_word_character(text[offset])


def cuts_a_word(text: str, span: Span) -> bool:
    """Tell whether a span starts or ends in the middle of a word."""
    return any(_is_inside_a_word(text, offset) for offset in span)


def occurrences(text: str, word: str) -> list[Span]:
    """List every span at which `word` stands as a whole word, in a text or in its messages."""
    pattern = re.compile(f"(?={re.escape(word)})")  # A lookahead finds overlaps too.
    spans = []
    for start, end in conversations.content_spans(text):
        for match in pattern.finditer(text, start, end):
            span = (match.start(), match.start() + len(word))
            if not cuts_a_word(text, span):
                spans.append(span)
    return spans


def of_word(where: str, text: str, word: str) -> Span:
    """Return the span of a word that must stand in the text exactly once. `where` names the row."""
    spans = occurrences(text, word)
    if not spans:
        raise LayerclaimsError(
            f"{where} lacks its target {word!r:.60} as a whole word. Write it as the text has it, "
            "capitals included, or give its characters with span."
        )
    if len(spans) > 1:
        raise LayerclaimsError(
            f"{where} has its target {word!r:.60} {len(spans)} times. Reword the text, or give "
            "the characters of one with span."
        )
    return spans[0]


def of_characters(
    where: str, text_cell: object, offset_cells: tuple[object, object], word: str | None
) -> Span:
    """Check the offsets that a row gives, and return them as a span of the normalised text.

    The user counted characters in the cell as it was saved. Composing accents and shortening CRLF
    moves the later characters, so the span moves with them: in "café noir" with a separate accent,
    "noir" is at (6, 10) in the cell and at (5, 9) in the text. Spaces at its ends are dropped.
    If the row also names its target `word`, the span must hold exactly that.
    """
    if conversations.holds_a_list(text_cell):
        raise LayerclaimsError(
            f"{where} is a list of messages, in which characters cannot be counted. Name a column "
            "that holds the word itself."
        )
    raw_text = str(text_cell)
    start_cell, end_cell = offset_cells
    start, end = number_in(start_cell), number_in(end_cell)
    if not (0 <= start < end <= len(raw_text) and start.is_integer() and end.is_integer()):
        raise LayerclaimsError(
            f"{where} has the span {trimmed_text(start_cell)!r:.20} to "
            f"{trimmed_text(end_cell)!r:.20}, in a text of {len(raw_text)} characters. "
            "Count from 0, and end just past the last character."
        )
    target = trimmed_text(raw_text[int(start) : int(end)])
    if not target or word not in (None, target):
        raise LayerclaimsError(
            f"{where} has a span that holds {target!r:.60}, and not its target. Count from 0, "
            "and end just past the last character."
        )
    normalised_end = len(cell_text(raw_text[: int(end)]).rstrip())
    return normalised_end - len(target), normalised_end
