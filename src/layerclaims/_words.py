"""The wording of numbers, lists and users' text."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable

_BRACKETS = "()[]{}"
_ACCENTS = range(0x300, 0x370)  # Unicode's combining diacritical marks
_END_OF_PUNCTUATION = 0x20000  # Unicode has none beyond its first two planes.
# A number with its sign, or several with the marks between them, such as "-3.5" or "12 / 4".
_NUMBERS = re.compile(r"((?:(?<!\w)[-.])?\d+(?:\W{1,3}\d+)*)")


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    if abs(value) >= 10**digits and abs(value) < 1e12:
        return f"{value:,.0f}"
    return re.sub(r"e([-+])0", r"e\1", f"{value + 0:.{digits}g}")


def listing(words: Iterable[object]) -> str:
    """Words joined as "a, b and c"."""
    *rest, last = [str(word) for word in words] or [""]
    return f"{', '.join(rest)} and {last}" if rest else last


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that none drives or reverses a display."""
    controls = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda found: repr(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def folded(text: str) -> str:
    """Return a text in lower case, with one space between its words."""
    return " ".join(text.casefold().split())


@functools.cache
def _ignored_characters(*, keep_brackets: bool) -> dict[int, None]:
    """Build the table for `str.translate` that deletes whatever `gist` ignores."""
    ignored = [ord(" "), ord("`"), *_ACCENTS]
    for code in range(_END_OF_PUNCTUATION):
        category = unicodedata.category(chr(code))
        if category.startswith("P") or category == "Cf":  # Cf holds the invisible characters.
            ignored.append(code)
    table = dict.fromkeys(ignored)
    if keep_brackets:
        for bracket in _BRACKETS:
            del table[ord(bracket)]
    return table


def gist(text: str) -> str:
    """Reduce a text to a key that it shares with its repeats.

    The key ignores case, spaces, punctuation, accents and Unicode forms, so "Café, please!" and
    "cafe please" have the same one. Punctuation is kept where it is the content: in numbers such
    as -3.5, in a text with several pairs of brackets, and in a text that has nothing else.
    """
    plain = unicodedata.normalize("NFKD", folded(text)).casefold()
    bracket_count = sum(plain.count(bracket) for bracket in _BRACKETS)
    ignored = _ignored_characters(keep_brackets=bracket_count > 2)
    pieces = _NUMBERS.split(plain)  # The pieces at the odd positions are the numbers.
    for position in range(0, len(pieces), 2):
        pieces[position] = pieces[position].translate(ignored)
    return "".join(pieces) or plain
