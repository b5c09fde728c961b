"""Where in a row's text its target is."""

import re
import unicodedata

from layerclaims.datasets import cells
from layerclaims.datasets.cells import number_in, text_of
from layerclaims.errors import LayerclaimsError

Span = tuple[int, int]
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def _inside_a_word(text: str, place: int) -> bool:
    """Whether a place lies between two letters of a script that puts spaces between its words."""
    return 0 < place < len(text) and all(
        unicodedata.category(each)[0] in "LMN"
        and not unicodedata.name(each, "").startswith(_UNSPACED)
        for each in text[place - 1 : place + 1]
    )


def cuts_a_word(text: str, span: Span) -> bool:
    return any(_inside_a_word(text, end) for end in span)


def occurrences(text: str, word: str) -> list[Span]:
    """Where a word stands whole."""
    starts = (found.start() for found in re.finditer(f"(?={re.escape(word)})", text))
    return [span for s in starts if not cuts_a_word(text, span := (s, s + len(word)))]


def of_word(where: str, text: str, word: str) -> Span:
    """The one place where a word stands whole."""
    if not (spans := occurrences(text, word)):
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


def of_characters(where: str, cell: object, ends: tuple[object, object], word: str | None) -> Span:
    """A span of a cell as it was written, moved to fit the cell's normalised text."""
    written, (start, end) = str(cell), (number_in(each) for each in ends)
    if not (0 <= start < end <= len(written) and start.is_integer() and end.is_integer()):
        raise LayerclaimsError(
            f"{where} has the span {text_of(ends[0])!r:.20} to {text_of(ends[1])!r:.20}, in a text "
            f"of {len(written)} characters. Count from 0, and end just past the last character."
        )
    spanned = text_of(written[int(start) : int(end)])
    stop = len(cells.written(written[: int(end)]).rstrip())
    if not spanned or word not in (None, spanned):
        raise LayerclaimsError(
            f"{where} has a span that holds {spanned!r:.60}, and not its target. Count from 0, "
            "and end just past the last character."
        )
    return stop - len(spanned), stop
