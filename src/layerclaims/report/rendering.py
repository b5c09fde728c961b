"""Filling in the pages. Whatever a user wrote is escaped on the way in."""

import functools
import html
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup
from pylatexenc.latexencode import unicode_to_latex

from layerclaims._files import digest
from layerclaims._words import counted, listing, number, printable
from layerclaims.claims.verdicts.quorum import Verdict

# Colour is never the only signal, so each verdict has a mark.
MARKS = {
    Verdict.SUPPORTED: "✓",
    Verdict.NOT_SUPPORTED: "✗",
    Verdict.INCONCLUSIVE: "?",
    Verdict.NOT_EVALUATED: "–",
}


def slug(*names: str) -> str:
    """A name that is safe in a link and as a file's, and is distinct for distinct names."""
    text = "--".join(names)
    safe = re.sub(r"[^A-Za-z0-9-]", "_", text)
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"


def _with_code(text: object, plain: Callable[[str], str], code: Callable[[str], str]) -> str:
    """Text in which only a command between backticks is set apart."""
    pieces = re.split(r"`([^`|<\\]+)`", " ".join(printable(str(text)).split()))
    return "".join(code(piece) if place % 2 else plain(piece) for place, piece in enumerate(pieces))


def markdown(text: object) -> str:
    """One line that Markdown shows as it is."""

    def escaped(piece: str) -> str:
        untagged = re.sub("<(?! )", "&lt;", piece.replace("&", "&amp;"))
        return re.sub(r"([\\`*_\[\]|~$@])", r"\\\1", untagged)

    line = _with_code(text, escaped, "`{}`".format)
    # These start a heading, a quotation, a rule or a list, but only at the start of a line.
    return re.sub(r"^(?=[#>]|[-+=]+(?: |$))|^\d+(?=[.)](?: |$))", r"\g<0>\\", line)


def latex(text: str) -> str:
    """One line that LaTeX shows as it is. A script that it has no commands for is kept."""
    line = unicode_to_latex(
        " ".join(printable(text).split()), unknown_char_policy="keep", unknown_char_warning=False
    )
    line = line.replace("|", r"\textbar{}").replace("--", "-{}-")
    return f"{{}}{line}" if line.startswith(("[", "*")) else line  # or a row's end would take it


def prose(text: object) -> Markup:
    return Markup(_with_code(text, html.escape, lambda piece: f"<code>{html.escape(piece)}</code>"))


def data_url(kind: str, text: str) -> Markup:
    """A file as the value of an attribute in single quotes. Base64 would be a third longer."""
    return Markup(f"data:{kind};charset=utf-8," + quote(text, safe=' "=/:;,()[]{}!+*@|'))


def _shown(value: Any) -> Any:
    """Markup has been through this already."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def _environment(is_markdown: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layerclaims.report", "pages"),
        autoescape=not is_markdown,
        finalize=None if is_markdown else _shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {each.__name__: each for each in (number, listing, prose, counted)}
    environment.filters["md"] = markdown
    return environment


def render(page: str, **context: Any) -> str:
    template = _environment(page.endswith(".md")).get_template(page)
    return template.render(marks=MARKS, Verdict=Verdict, **context)
