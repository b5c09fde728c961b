"""Small functions on text: wording for messages, and keys by which to recognise a repeated text."""

import functools
import html
import math
import re
import unicodedata
from collections.abc import Callable, Iterable

# These are all the control characters but the newline, and the marks that set a text's direction.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_OPENING_WORDS = ("A", "An", "The", "Each", "One", "Its", "How", "What", "Whether", "Which")
_BRACKETS = "()[]{}"
_ACCENTS = range(0x300, 0x370)  # Unicode's combining diacritical marks
_END_OF_PUNCTUATION = 0x20000  # Unicode has none beyond its first two planes.
# A number with its sign, or several with the marks between them, such as "-3.5" or "12 / 4".
_NUMBERS = re.compile(r"((?:(?<!\w)[-.])?\d+(?:\W{1,3}\d+)*)")
_HTML_ENTITY = re.compile(r"&(?:amp;)*#?\w+;")
# Only the names of HTML count, since "<mask>" and the "<int>" of "List<int>" are content.
_HTML_TAG = re.compile(
    r"</?(?:a|b|blockquote|body|br|center|code|div|em|font|h[1-6]|hr|html|i|img|li|ol|p|pre|s|small"
    r"|span|strong|sub|sup|table|td|th|tr|u|ul|wbr)(?:\s+[\w-]+=[^<>]*)?\s*/?>",
    re.IGNORECASE,
)
_EMOJI_MODIFIERS = [*range(0xFE00, 0xFE10), 0x20E3]  # variation selectors, and the keycap


def number(value: float | None, digits: int = 4) -> str:
    """Format a number to some significant digits, as in "0.1235", "12,346" or "1e-7"."""
    if value is None or math.isnan(value):
        return "undefined"
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    text = f"{value + 0:.{digits}g}"  # Adding zero turns -0.0 into 0.0.
    return re.sub(r"e([-+])0", r"e\1", text)


def listing(items: Iterable[object]) -> str:
    """Join some items as in "a, b and c"."""
    words = [str(item) for item in items]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def capitalised(text: str) -> str:
    """Give a text a capital first letter. Unlike `str.capitalize`, this leaves "KL" as it is."""
    return text[:1].upper() + text[1:]


def as_phrase(sentence: str) -> str:
    """Fit a definition, such as "The tag.", into another sentence. A name keeps its capital."""
    phrase = sentence.strip().removesuffix(".")
    first_word = phrase.partition(" ")[0]
    if first_word in _OPENING_WORDS or (first_word.istitle() and first_word.endswith("ing")):
        return phrase[0].lower() + phrase[1:]
    return phrase


def printable(text: str) -> str:
    """Escape a text's control characters, so that it cannot drive a terminal or reverse a line."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0]).strip("'"), text)


def counted(count: int, noun: str) -> str:
    """Put a count before a noun whose plural ends in "s", as in "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def folded(text: str) -> str:
    """Return a text in lower case, with one space between its words."""
    return " ".join(text.casefold().split())


@functools.cache
def _ignored_characters(*, keep_brackets: bool) -> dict[int, None]:
    """Build the table for `str.translate` that deletes whatever `gist_with_symbols` ignores."""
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


def gist_with_symbols(text: str) -> str:
    """Reduce a text to a key that it shares with its repeats, keeping its emoji and its markup.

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


@functools.cache
def _pictographs() -> dict[int, None]:
    """Build the table for `str.translate` that deletes emoji, and signs such as © and ★."""
    codes = list(_EMOJI_MODIFIERS)
    for code in range(_END_OF_PUNCTUATION):
        character = chr(code)
        # Some symbols, such as a circled letter, are only another way to write a letter.
        is_letter = unicodedata.normalize("NFKD", character).isalnum() and character != "™"
        if unicodedata.category(character) in ("So", "Sk") and not is_letter:
            codes.append(code)
    codes.remove(ord("^"))  # which is an operator
    return dict.fromkeys(codes)


def gist(text: str) -> str:
    """Reduce a text to a key that it shares with its repeats, however they are decorated.

    Besides all that `gist_with_symbols` ignores, the key ignores emoji, HTML tags and entities, and
    any symbols at either end. So "Nice 🙂", "nice<br />" and "> nice ~" have the same one. An
    operator within a text is kept, and so are the symbols of a text that has nothing else.
    """
    unescaped = _HTML_ENTITY.sub(lambda entity: html.unescape(html.unescape(entity[0])), text)
    undecorated = _HTML_TAG.sub(" ", unescaped).translate(_pictographs())
    key = gist_with_symbols(undecorated)
    if not any(character.isalnum() for character in key):
        return gist_with_symbols(text)
    symbols = [character for character in set(key) if unicodedata.category(character)[0] == "S"]
    return key.strip("".join(symbols))


def key_for_repeats(texts: Iterable[str]) -> Callable[[str], str]:
    """Choose between `gist` and `gist_with_symbols` to find the repeats among some texts.

    Thirty sentences with three emoji each are thirty texts and their repeats. But three frames such
    as "I feel ...", with thirty emoji each, are a table about emoji. So symbols count as content
    if the average text has more variants than there are texts.
    """
    distinct_texts = set(texts)
    text_count = len(set(map(gist, distinct_texts)))
    if len(distinct_texts) <= text_count**2:  # which saves computing the other key
        return gist
    variant_count = len(set(map(gist_with_symbols, distinct_texts)))
    return gist_with_symbols if variant_count > text_count**2 else gist
