r"""Predict how wide a text is in LaTeX and how many lines it takes, and let long words break.

A float cannot break across pages, and a tabular does not wrap its cells. So a table has to be laid
out before LaTeX sees it. Widths here are in em, and are upper bounds for LaTeX's default font,
which is wider than Times and most others that journals use.

A text is cut into *pieces*, after each of which a line may break. A piece is usually a word with
the space that follows it. A word that is too long for its column, such as a model's id, is cut
after its slashes and hyphens, or if need be anywhere, and `\allowbreak` joins its pieces.
"""

import functools
import re
import unicodedata

from layerclaims.report.escaping import as_latex, one_line
from layerclaims.report.latex_characters import characters_of, code_points, spelling

_CHARACTERS_BY_WIDTH = {
    0.28: "il.,:;!'[]|’‘",
    0.34: " -fj",
    0.40: "Irst()",
    0.45: "cez†‡",
    0.50: "0123456789ago$*/?_–“”",
    0.56: "bdhknpquvxyJS",
    0.79: "wABCDEFGHKLNOPQRTUVXYZ+=<>&@−×✗",
    0.84: "m%#✓",
}
_WIDEST_CHARACTER = 1.1
_WIDEST_PIECE = 12.0  # LaTeX cannot justify the lines around a longer word that does not break.
_WORD = re.compile(r"(?:p = )?\S+ ?")  # A p-value stays on one line with its name.
_PART_OF_WORD = re.compile(r"[^-/_]*[-/_]+ ?|[^-/_]+")


@functools.cache
def _character_width(character: str) -> float:
    if spelling(character) is None:
        return text_width(code_points(character))
    without_accents = unicodedata.normalize("NFD", character)[0]
    for width, characters in _CHARACTERS_BY_WIDTH.items():
        if without_accents in characters:
            return width
    return _WIDEST_CHARACTER


def text_width(text: str) -> float:
    """Return the most that a text measures on one line, in em."""
    return sum(_character_width(character) for character in characters_of(text.rstrip()))


def widest_part(text: str) -> float:
    """Return the width below which a text cannot go without a break between two letters."""
    widths = [0.0]
    for word in _WORD.findall(text):
        widths += [text_width(part) for part in _PART_OF_WORD.findall(word)]
    return max(widths)


def _pieces(text: str, width: float) -> list[str]:
    """Cut a text into pieces that are no wider than `width`."""
    pieces = []
    for word in _WORD.findall(one_line(text)):
        if text_width(word) <= width:
            pieces.append(word)
            continue
        for part in _PART_OF_WORD.findall(word):
            pieces += [part] if text_width(part) <= width else characters_of(part)
    return pieces


def wrapped(text: str, width: float) -> list[list[str]]:
    """Fill lines of this width with a text's pieces. LaTeX needs no more lines than this does."""
    lines: list[list[str]] = []
    room = 0.0
    for piece in _pieces(text, min(width, _WIDEST_PIECE)):
        if not lines or text_width(piece) > room:
            lines.append([])
            room = width
        lines[-1].append(piece)
        room -= text_width(piece)
        if piece.endswith(" "):
            room -= _character_width(" ")
    return lines


def lines_as_latex(lines: list[list[str]]) -> str:
    """Join `wrapped` lines into one paragraph, which LaTeX may break after any of its pieces."""
    latex = []
    for line in lines:
        for piece in line:
            latex.append(as_latex(piece).replace(" = ", "~=~"))
            latex.append(" " if piece.endswith(" ") else r"\allowbreak{}")
    return "".join(latex[:-1])


def breakable_latex(text: str) -> str:
    """Escape running text, and let its long words break."""
    return lines_as_latex(wrapped(text, _WIDEST_PIECE))
