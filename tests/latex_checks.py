"""Compile LaTeX in a plain article, as an author would, and read what LaTeX says and prints.

This needs the Debian packages texlive-latex-base and poppler-utils.
"""

import re
import shutil
import subprocess
from typing import NamedTuple

import pytest

needs_latex = pytest.mark.skipif(
    not all(shutil.which(program) for program in ("pdflatex", "bibtex", "pdftotext")),
    reason="pdflatex, bibtex and pdftotext are not all on PATH",
)
_COMPLAINT = re.compile(r"^.*(?:Overfull|Float too large|Missing character|undefined).*$", re.M)


class Article(NamedTuple):
    """A compiled article. `text` has single spaces, and `letters` has no spaces at all."""

    complaints: list[str]
    text: str

    @property
    def letters(self):
        return "".join(self.text.split())


def _run(folder, *command):
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-3000:]
    return process.stdout


def compiled(folder, body, *, options="", preamble="", style=None):
    """Compile an article with this body. With a bibliography `style`, it lists citation.bib."""
    if style:
        body += rf"\nocite{{*}}\bibliographystyle{{{style}}}\raggedright\bibliography{{citation}}"
    (folder / "article.tex").write_text(
        rf"\documentclass[{options}]{{article}}{preamble}\pagestyle{{empty}}"
        f"\\begin{{document}}\n{body}\n\\end{{document}}\n"
    )
    pdflatex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "article"]
    _run(folder, *pdflatex)
    complaints = []
    if style:
        complaints += re.findall(r"^Warning.*", _run(folder, "bibtex", "article"), re.M)
        _run(folder, *pdflatex)
    complaints += _COMPLAINT.findall((folder / "article.log").read_text(errors="replace"))
    text = _run(folder, "pdftotext", "-raw", "article.pdf", "-")
    return Article(complaints, " ".join(text.split()))
