"""A public corpus that a registration may name in place of the user's own files.

Each method lists its corpora in a `corpora` module of its own, with a function to parse each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from layerclaims.datasets.downloads import Download
from layerclaims.errors import LayerclaimsError, MissingEvidence

Content = TypeVar("Content")


@dataclass(frozen=True)
class Corpus(Generic[Content]):
    """A corpus's pinned files, and how to read them.

    Attributes
    ----------
    title : What a message or a report calls the corpus.
    files : The files that `layerclaims fetch` downloads.
    parse : Takes the path of each file in turn, and returns the content.
    digest : The digest of the content, if it is pinned by that and not by its files' bytes.
    document_count : How many documents it has, if it is a collection for retrieval. With this and
        `digest`, a study can be judged where the corpus was never downloaded.
    """

    title: str
    files: Sequence[Download]
    parse: Callable[..., Content]
    digest: str = ""
    document_count: int = 0

    @property
    def download(self) -> Download:
        """The file of a corpus that has only one."""
        [file] = self.files
        return file

    def load(self) -> Content:
        """Verify and parse the local copy. This never downloads anything."""
        paths = [file.find() for file in self.files]
        if not all(paths):
            raise MissingEvidence(f"{self.title} is not here. Run `layerclaims fetch`.")
        return self.parse(*paths)


def pinned_by_content(
    parse: Callable[[Path], Content], digest_of: Callable[[Content], str], expected_digest: str
) -> Callable[[Path], bool]:
    """Make a test that a file parses to the pinned content, however that content was saved."""

    def is_genuine(path: Path) -> bool:
        try:
            return digest_of(parse(path)) == expected_digest
        except LayerclaimsError:
            return False

    return is_genuine
