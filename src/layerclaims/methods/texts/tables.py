"""Where the rows of a set or of an experiment come from: a file, or a public corpus."""

from typing import Literal, Self

from pydantic import model_validator

from layerclaims._schema import Count
from layerclaims.methods.sets import FileSet


class TableSection(FileSet):
    """The keys that say where a table is. A corpus may be cut to a `sample` of its rows."""

    file: str | None = None
    corpus: Literal["ewt", "world", "scifact"] | None = None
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
        rows = f"about {self.sample:,} rows of " if self.sample else ""
        return f"{rows}the corpus {self.corpus}" if self.corpus else str(self.file)
