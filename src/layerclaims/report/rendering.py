"""Filling in the pages. Whatever a user wrote is escaped on the way in."""

import functools
import re
from typing import Any

import jinja2

from layerclaims._files import digest
from layerclaims._words import listing, number
from layerclaims.verdicts.quorum import Verdict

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


def markdown(text: object) -> str:
    """One line that Markdown shows as it is."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_\[\]|~$@])", r"\\\1", line)


@functools.cache
def _environment(is_markdown: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layerclaims.report", "pages"),
        autoescape=not is_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"number": number, "listing": listing, "md": markdown}
    return environment


def render(page: str, **context: Any) -> str:
    return (
        _environment(page.endswith(".md"))
        .get_template(page)
        .render(marks=MARKS, Verdict=Verdict, **context)
    )
