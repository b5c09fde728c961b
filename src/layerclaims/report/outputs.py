"""Write a run's files to `reports/latest/`.

Once a run has begun to judge claims, that folder must never show an earlier run's results as if
they were this run's. So the old files are always removed first, and a run that cannot finish leaves
files that say so.
"""

import html
from collections.abc import Mapping
from pathlib import Path

from layerclaims._files import exclusive, json_text, write_text, writing
from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.report.escaping import as_markdown

RESULTS_FORMAT = 1  # the version of the format of results.json
# Every file that a run may write. Whatever else a user keeps in the folder is left alone.
_OUTPUT_PATTERNS = (
    "summary.md",
    "results.json",
    "results.html",
    "cells.csv",
    "curves.csv",
    "figures.csv",
    "figures/*.svg",
    "tables/*.tex",
    "tables/*.md",
    "tables/*.csv",
    "methods.md",
    "methods.tex",
    "citation.bib",
)


def folder(root: Path) -> Path:
    """Return the folder for the outputs of the project at `root`."""
    return root / "reports" / "latest"


def page(title: str, body: str) -> str:
    """Make a whole HTML page from a title, which is plain text, and a body, which is HTML."""
    return (
        "<!DOCTYPE html>\n"
        '<html lang="en">\n'
        '<meta charset="utf-8">\n'
        f"<title>{html.escape(printable(title))}</title>\n"
        f"{body}"
    )


def publish(root: Path, files: Mapping[str, str]) -> None:
    """Replace the last run's files with these, which map a relative path to its text.

    If one of them cannot be written, none is left in the folder.
    """
    try:
        with exclusive(root):
            _remove_outputs(root)
            for name, text in files.items():
                write_text(folder(root) / name, text)
    except LayerclaimsError as write_error:
        try:
            _remove_outputs(root)  # This works even on a full disk.
        except LayerclaimsError:
            raise LayerclaimsError(
                f"{write_error} The files in {folder(root)} are an earlier run's."
            ) from None
        raise


def withdraw(root: Path, cause: str) -> None:
    """Replace the last run's files with ones that say why this run has no results."""
    if not folder(root).is_dir():
        return  # There are no files that could be mistaken for this run's.
    title = "Run failed: it gave no results"
    cause = printable(cause)
    results = {
        "format": RESULTS_FORMAT,
        "passed": False,
        "problems": [{"kind": "broken", "text": cause}],
        "studies": {},
    }
    files = {
        "summary.md": f"## {title}\n\n{as_markdown(cause)}\n",
        "results.json": json_text(results),
        "results.html": page(title, f"<h1>{title}</h1>\n<p>{html.escape(cause)}</p>\n"),
    }
    publish(root, files)


def _remove_outputs(root: Path) -> None:
    for pattern in _OUTPUT_PATTERNS:
        for path in folder(root).glob(pattern):
            with writing(path):
                path.unlink(missing_ok=True)
