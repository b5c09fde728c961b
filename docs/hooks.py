"""For MkDocs: the pages outside docs/, and links that also work in the repository's own view.

The hooks that generate the reference from the code are the files docs/reference/make_*.py.
"""

from pathlib import Path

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
