"""Fill in the Jinja templates in `pages/`.

An HTML template escapes every value by itself. A Markdown template does not, so it must pass
whatever a user wrote through the filter `md`. Every template also has these filters:

- `with_code`, which escapes for HTML and shows a command between backticks as code;
- `number`, `listing` and `counted`, which word a number, a list and a count;
- `grouped_by`, which groups items by an attribute and, unlike Jinja's `groupby`, keeps their order.
"""

import functools
import operator
import re
from collections.abc import Iterable
from typing import TypeVar

import jinja2
import jinja2.ext
from markupsafe import Markup

from layerclaims._words import counted, listing, number, printable
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import grouped
from layerclaims.report.escaping import as_html, as_markdown

Item = TypeVar("Item")

# Each verdict has a mark, so that colour is never the only signal.
VERDICT_MARKS = {
    Verdict.SUPPORTED: "✓",
    Verdict.NOT_SUPPORTED: "✗",
    Verdict.INCONCLUSIVE: "?",
    Verdict.NOT_EVALUATED: "–",
}


def render(page: str, **context: object) -> str:
    """Fill in the template with this file name. A name that it lacks in `context` is an error."""
    template = _environment(is_html=not page.endswith(".md")).get_template(page)
    return template.render(marks=VERDICT_MARKS, Verdict=Verdict, **context)


class _WithoutIndentation(jinja2.ext.Extension):
    """Drop the indentation of an HTML template, which a page would repeat for every cell."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        if name and name.endswith(".html"):
            return re.sub(r"(?m)^ +", "", source)
        return source


@functools.cache
def _environment(*, is_html: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layerclaims.report", "pages"),
        extensions=[_WithoutIndentation],
        autoescape=is_html,
        finalize=_spell_out_control_characters if is_html else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        md=as_markdown,
        with_code=as_html,
        number=number,
        listing=listing,
        counted=counted,
        grouped_by=_grouped_by,
    )
    return environment


def _spell_out_control_characters(value: object) -> object:
    # Markup comes from a macro or from `as_html`, whose text has been through `printable` already.
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return value


def _grouped_by(items: Iterable[Item], attribute: str) -> list[tuple[object, list[Item]]]:
    return list(grouped(items, operator.attrgetter(attribute)).items())
