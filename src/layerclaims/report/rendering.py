"""Templates, and the wording of numbers. Whatever a user wrote is escaped on the way in."""

import math
import re
from collections.abc import Iterable
from typing import Any

import jinja2

from layerclaims._files import digest
from layerclaims.registration.verdicts import Verdict

# Colour is never the only signal, so each verdict has a mark.
MARKS = {
    Verdict.SUPPORTED: "✓",
    Verdict.NOT_SUPPORTED: "✗",
    Verdict.INCONCLUSIVE: "?",
    Verdict.NOT_EVALUATED: "–",
}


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


def slug(*names: str) -> str:
    """A name that is safe in a link and as a file's, and is distinct for distinct names."""
    text = "--".join(names)
    safe = re.sub(r"[^A-Za-z0-9-]", "_", text)
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"


def markdown(text: object) -> str:
    """One line that Markdown shows as it is."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_\[\]|~$@])", r"\\\1", line)


def render(template: str, **context: Any) -> str:
    is_markdown = template.endswith(".md")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layerclaims.report"),
        autoescape=not is_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"number": number, "listing": listing, "md": markdown}
    return environment.get_template(template).render(marks=MARKS, Verdict=Verdict, **context)
