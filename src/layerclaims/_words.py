"""The wording of numbers, lists and users' text."""

import math
import re
from collections.abc import Iterable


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


def gist(text: str) -> str:
    """A text without what a tokenizer may ignore, by which a repeat of it is known."""
    return " ".join(text.casefold().split())
