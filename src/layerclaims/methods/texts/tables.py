"""Declare the keys that say where the rows of a set or of an experiment come from."""

from typing import Literal, Self

from pydantic import model_validator

from layerclaims._schema import Count
from layerclaims.methods.sets import FileSet


class TableSection(FileSet):
    """A table that is either a file in the project, or a public corpus.

    Attributes
    ----------
    file
        The path of your table, from the project's root. Give either this or `corpus`.
    corpus
        A public corpus, which `layerclaims fetch` downloads. `"ewt"` is the treebank UD
        English-EWT, `"world"` is Gurnee and Tegmark's table of places, and `"scifact"` is SciFact's
        abstracts. `"greater-than"` has prompts about years, in the columns `clean`, `corrupted`,
        `later`, `others` and `half`. An experiment takes only the last two corpora, and no `group`
        with them.
    sample
        Take only about this many rows of the corpus, which are chosen by the hash of their texts.
    """

    file: str | None = None
    corpus: Literal["ewt", "world", "scifact", "greater-than"] | None = None
    sample: Count | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.file is None) == (self.corpus is None):
            raise ValueError("give a file, or a corpus")
        if self.sample and not self.corpus:
            raise ValueError("sample is for a corpus. Put a sample of your own rows in the file")
        return self

    @property
    def source_of_rows(self) -> str:
        """The file or the corpus, in words for a message."""
        if not self.corpus:
            return str(self.file)
        if self.sample:
            return f"about {self.sample:,} rows of the corpus {self.corpus}"
        return f"the corpus {self.corpus}"
