"""Make the title of a run's report, and the citation by which a paper can refer to it."""

import functools
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from layerclaims._files import digest
from layerclaims._words import listing
from layerclaims.report.escaping import as_latex, one_line, unset_characters_comment
from layerclaims.report.views import StudyView

_NAME_PARTICLES = "al bin da de del della den der di dos du el la le ten ter van von zu"
_WORD_OF_AN_INSTITUTION = re.compile(
    r"\b(?:AI|Academy|Agency|Anonymous|Authors|Cent(?:er|re)|Collaboration|College|Company"
    r"|Consortium|Contributors|Corp\w*|Department|Developers|Foundation|GmbH|Group|Inc|Institut\w*"
    r"|LLC|Labs?|Laborator\w*|Ltd|Project|Research|School|Society|Team|The|Uni[vw]ers\w*)\b"
)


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


def authors_of(studies: Sequence[StudyView]) -> list[str]:
    """List the authors of some studies, each once, in the order in which they first appear."""
    authors: list[str] = []
    for study in studies:
        authors += study.registration.report.authors
    return list(dict.fromkeys(authors))


def citation(studies: Sequence[StudyView], cells_csv: str) -> Citation:
    """Cite the report. A digest of the text of `cells.csv` says which results it held.

    The year is that of the newest evidence, so that running the claims again does not change it.
    """
    authors = authors_of(studies)
    years = []
    for study in studies:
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

    bibtex = bibtex_entry(f"results-{results_digest}", authors, title(studies), year, note)
    return Citation(text, bibtex)


def bibtex_entry(key: str, authors: Sequence[str], title: str, year: str, note: str) -> str:
    """Write a BibTeX entry of the type "misc" from plain text. An empty field is left out."""
    fields = {
        "author": " and ".join(_bibtex_author(author) for author in authors),
        "key": "" if authors else "layerclaims",  # BibTeX sorts by this if there is no author.
        "title": _kept_as_written(title),
        "year": year,
        "note": as_latex(note),
    }
    entry = f"@misc{{{key},\n"
    for name, value in fields.items():
        if value:
            entry += f"  {name} = {{{value}}},\n"
    return unset_characters_comment(entry) + entry + "}\n"


def _bibtex_author(name: str) -> str:
    """Let BibTeX divide a person's name into its parts, and keep any other name whole."""
    return as_latex(name) if _is_a_person(one_line(name)) else _kept_as_written(name)


def _is_a_person(name: str) -> bool:
    """Guess whether a name is a person's, as "Ana de la Vega" and "Muñoz, José" are.

    In doubt the answer is no. A person's name that is kept whole is still printed correctly, but an
    institution's that is divided is not.
    """
    if _WORD_OF_AN_INSTITUTION.search(name) or name.count(",") > 1:
        return False
    words = [word for word in name.split() if word not in _NAME_PARTICLES.split()]
    for word in words:
        letters = re.sub(r"[-.,'’]", "", word)
        is_acronym = len(word) > 1 and word.isalpha() and word.isupper()
        if not (letters.isalpha() and word[0].isupper()) or is_acronym or word.lower() == "and":
            return False
    return 2 <= len(words) <= 4 and not name.endswith(",")


def _kept_as_written(text: str) -> str:
    """Put text in braces, so that BibTeX neither divides it nor changes its capitals."""
    latex = as_latex(text)
    if latex.startswith(
        "\\"
    ):  # BibTeX would take all that the braces hold for one accented letter.
        latex = "{}" + latex
    return f"{{{latex}}}"
