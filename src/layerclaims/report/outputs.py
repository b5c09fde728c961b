"""Write the folder of a run's outputs.

Once a run has begun to judge claims, the folder never shows an earlier run in its place.
"""

import html
from collections.abc import Mapping
from pathlib import Path

from layerclaims._files import exclusive, json_text, write_text, writing
from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.report.rendering import markdown

FORMAT = 1  # of results.json
_TABLES = ("cells.csv", "curves.csv", "figures.csv")
_FOR_A_PAPER = ("figures/*.svg", "tables/*.tex", "tables/*.md", "methods.md", "citation.bib")
_FILES = ("summary.md", "results.json", "results.html", *_TABLES, *_FOR_A_PAPER)


def folder(root: Path) -> Path:
    return root / "reports" / "latest"


def page(title: str, body: str) -> str:
    head = f'<meta charset="utf-8">\n<title>{html.escape(printable(title))}</title>'
    return f'<!DOCTYPE html>\n<html lang="en">\n{head}\n{body}'


def _clear(root: Path) -> None:
    for path in (path for pattern in _FILES for path in folder(root).glob(pattern)):
        with writing(path):
            path.unlink(missing_ok=True)


def publish(root: Path, files: Mapping[str, str]) -> None:
    """Put these files in the place of the last run's. If one cannot be written, none stays."""
    try:
        with exclusive(root):
            _clear(root)
            for name, text in files.items():
                write_text(folder(root) / name, text)
    except LayerclaimsError as error:
        try:
            _clear(root)  # this needs no free space
        except LayerclaimsError:
            raise LayerclaimsError(
                f"{error} The files in {folder(root)} are an earlier run's."
            ) from None
        raise


def withdraw(root: Path, cause: str) -> None:
    """Replace the last run's outputs with ones that say why this run has no results."""
    if not folder(root).is_dir():  # nothing could be mistaken for this run's
        return
    title, cause = "Run failed: it gave no results", printable(cause)
    problems = [{"kind": "broken", "text": cause}]
    results = {"format": FORMAT, "passed": False, "problems": problems, "studies": {}}
    files = {
        "summary.md": f"## {title}\n\n{markdown(cause)}\n",
        "results.json": json_text(results),
        "results.html": page(title, f"<h1>{title}</h1>\n<p>{html.escape(cause)}</p>\n"),
    }
    publish(root, files)
