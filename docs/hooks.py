"""For MkDocs: the pages outside docs/, and links that also work in the repository's own view.

The hooks that generate the reference from the code are the files docs/reference/make_*.py.
"""

import gc
import json
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "reports/results.html")
# The address of a public function, of a command, or of an option of pytest.
MAIN_ENTRY = re.compile(r"reference/.*#(layerclaims\.[a-z_.]+|layerclaims-[a-z]+|pytest-.*)")

gc.set_threshold(100_000)  # The build parses the whole package, and little of that is garbage.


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


def on_post_build(config):
    """Weight the reference's main entries in the search, which otherwise prefers whole pages."""
    path = Path(config.site_dir) / "search/search_index.json"
    index = json.loads(path.read_text(encoding="utf-8"))
    for entry in index["docs"]:
        if MAIN_ENTRY.fullmatch(entry["location"]):
            entry["boost"] = 3
    path.write_text(json.dumps(index), encoding="utf-8")
