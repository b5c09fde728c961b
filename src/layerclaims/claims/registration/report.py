"""Words for the report's reader. They decide no verdict, so the lock leaves them out."""

from typing import Annotated

from pydantic import StringConstraints

from layerclaims._schema import Name, Section


class Source(Section):
    name: str
    url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s<>()]+$")] | None = None


class Finding(Section):
    """A main claim as a question, which a supported verdict answers with yes."""

    question: str | None = None
    number: str | None = None  # what the value is
    cohort: Name | None = None
    # A sentence for each verdict, in which {value}, {passing} and {failing} are filled in.
    supported: str | None = None
    not_supported: str | None = None
    inconclusive: str | None = None


class ReportSpec(Section):
    source: Source | None = None
    authors: tuple[str, ...] = ()  # for the page's citation
    licence: str = ""  # of the figures, for their credit line
    findings: dict[Name, Finding] = {}
    terms: dict[Name, str] = {}
    collection: Name | None = None  # studies that share one are shown in one table
    rows: dict[Name, tuple[Name, ...]] = {}  # of that table, each with its claims
    related: dict[Name, tuple[Name, ...]] = {}  # by claim, those of other studies as "STUDY/CLAIM"
