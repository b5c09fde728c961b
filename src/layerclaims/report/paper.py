"""Make the title of a run's report, and the citation by which a paper can refer to it."""

import functools
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from layerclaims._files import digest
from layerclaims._words import listing
from layerclaims.report.escaping import as_latex
from layerclaims.report.views import StudyView


class Citation(NamedTuple):
    """A reference to the report, as plain text and as a BibTeX entry."""

    text: str
    bibtex: str


@functools.cache
def tool_and_version() -> str:
    return f"layerclaims {version('layerclaims')}"


def title(studies: Sequence[StudyView]) -> str:
    """Return the title of the report, which is the study's if there is only one."""
    if len(studies) == 1:
        return studies[0].registration.title
    return "Claims about hidden states, tested"


def citation(studies: Sequence[StudyView], cells_csv: str) -> Citation:
    """Cite the report. A digest of the text of `cells.csv` says which results it held.

    The year is that of the newest evidence, so that running the claims again does not change it.
    """
    authors = []
    years = []
    for study in studies:
        for author in study.registration.report.authors:
            if author not in authors:
                authors.append(author)
        for evidence in study.evidence:
            if evidence.provenance:
                years.append(evidence.provenance.extracted_at[:4])
    year = max(years, default="")
    results_digest = digest(cells_csv)[:12]
    note = f"Results computed with {tool_and_version()}, digest {results_digest}"

    byline = listing(authors)
    if year:
        byline = f"{byline} ({year})".lstrip()
    text = " ".join(f"{part.rstrip('.')}." for part in (byline, title(studies), note) if part)

    fields = {
        "author": " and ".join(as_latex(author) for author in authors),
        "title": "{" + as_latex(title(studies)) + "}",  # The extra braces keep its capitals.
        "year": year,
        "note": note,
    }
    bibtex = "@misc{results-" + results_digest + ",\n"
    for name, value in fields.items():
        if value:
            bibtex += f"  {name} = {{{value}}},\n"
    return Citation(text, bibtex + "}\n")
