"""Keep a user's text as text in HTML, Markdown, LaTeX, CSV, links and file names.

A title, a statement or a model's name may hold any character. Each function here makes such text
safe for one format. The terminal needs only `printable`, which the pytest plugin applies.
"""

import html
import re
from collections.abc import Callable
from urllib.parse import quote

from markupsafe import Markup

from layerclaims._files import digest
from layerclaims._words import printable
from layerclaims.report.latex_characters import characters_of, spelling_or_code

# A command between backticks. It may hold nothing that could end a table's cell or open a tag.
_COMMAND = re.compile(r"`([^`|<\\]+)`")
_MARKDOWN_PUNCTUATION = re.compile(r"([\\`*_\[\]|~$@])")
# The place for a backslash, in a line that would start a heading, a quotation, a rule or a list.
_MARKDOWN_BLOCK_START = re.compile(
    r"""
    ^(?= [#>] | [-+=]+ (?:[ ]|$) )  # before "#", ">", "- " or "==="
    | ^\d+ (?= [.)] (?:[ ]|$) )     # after the "1" of "1. " or "1) "
    """,
    re.VERBOSE,
)
# The place between two hyphens, apostrophes or commas, which LaTeX would join into another sign.
_LATEX_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)")


def slug(*names: str) -> str:
    """Join names into one that is safe as a link's anchor and as a file's name.

    If any character has to be replaced, a short digest is added, so distinct names stay distinct.
    """
    joined = "--".join(names)
    safe = re.sub(r"[^A-Za-z0-9-]", "_", joined)
    if safe == joined:
        return safe
    return f"{safe}-{digest(joined)[:6]}"


def one_line(text: object) -> str:
    """Put text on one line, with single spaces and with its control characters made visible."""
    return " ".join(printable(str(text)).split())


def _convert_line(
    text: object, convert_words: Callable[[str], str], convert_command: Callable[[str], str]
) -> str:
    """Put text on one line, and convert its words and the commands between backticks separately."""
    converted = []
    for position, piece in enumerate(_COMMAND.split(one_line(text))):
        is_command = position % 2 == 1  # `split` alternates between words and captured commands.
        converted.append(convert_command(piece) if is_command else convert_words(piece))
    return "".join(converted)


def _escape_markdown_words(words: str) -> str:
    words = words.replace("&", "&amp;")
    words = re.sub("<(?! )", "&lt;", words)  # The "<" of "p < 0.05" cannot open a tag.
    return _MARKDOWN_PUNCTUATION.sub(r"\\\1", words)


def as_markdown(text: object) -> str:
    """Return one line that Markdown shows as it is. A command between backticks stays code."""
    line = _convert_line(text, _escape_markdown_words, lambda command: f"`{command}`")
    return _MARKDOWN_BLOCK_START.sub(r"\g<0>\\", line)


def as_html(text: object) -> Markup:
    """Return one line that a browser shows as it is. A command between backticks becomes code."""
    line = _convert_line(text, html.escape, lambda command: f"<code>{html.escape(command)}</code>")
    return Markup(line)


def as_latex(text: str) -> str:
    """Return one line that pdflatex shows as it is, with no package.

    A character that pdflatex cannot set is shown as its code point, such as [U+4E2D].
    """
    line = "".join(spelling_or_code(character) for character in characters_of(one_line(text)))
    line = _LATEX_LIGATURE.sub("{}", line)
    if line.startswith(("[", "*")):  # The \\ that ends the row above would take it as an argument.
        return "{}" + line
    return line


def unset_characters_comment(latex: str) -> str:
    """Write a comment for the top of a file, if `as_latex` left any code points in the file."""
    if r"\keepunicode" not in latex:
        return ""
    return (
        "% pdflatex has no font for some characters here, and prints their codes, as in [U+4E2D].\n"
        "% If your document has such a font, put \\newcommand{\\keepunicode}{} in its preamble.\n"
    )


def as_csv_text(text: str) -> str:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if text.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{text}"
    return text


def data_url(media_type: str, content: str) -> Markup:
    """Pack a file into a URL, which must stand in an HTML attribute between *single* quotes.

    Common punctuation, including the double quote, is left unescaped. Base64 would be a third
    longer.
    """
    escaped = quote(content, safe=' "=/:;,()[]{}!+*@|')
    return Markup(f"data:{media_type};charset=utf-8,{escaped}")
