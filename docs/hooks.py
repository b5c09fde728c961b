"""For MkDocs: the pages outside docs/, and links that also work in the repository's own view."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "reports/results.html")


def on_files(files, config):
    for name in OUTSIDE:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown, page, **_):
    """Mend the links that cross the edge of docs/, since the site has no such folder."""
    if page.file.src_uri in OUTSIDE:
        return markdown.replace("](docs/", "](")
    for name in OUTSIDE:
        markdown = markdown.replace(f"../{name}", name)
    return markdown


class Lists(griffe.Extension):
    """Our docstrings give a parameter as "name : What it is", under NumPy's headings.

    This turns each heading into bold text, each parameter into an item of a list, and each example
    into a block of code.
    """

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = re.sub(r"(?m)^(\w+)\n-{3,}$", r"**\1**\n", obj.docstring.value)
            text = re.sub(r"(?m)^([\w, *]+) : ", r"- `\1`: ", text)
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text)
