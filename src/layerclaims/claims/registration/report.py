"""The `report` table of a registration, which holds words for the reader of the results.

Nothing in it decides a verdict, so the lock leaves it out.
"""

from typing import Annotated

from pydantic import Field, StringConstraints

from layerclaims._schema import Name, Section


class Publication(Section):
    """The work that a study replicates."""

    name: str
    url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s<>()]+$")] | None = None


class FindingWording(Section):
    """How the report words one main claim.

    Attributes
    ----------
    question : The claim as a question, which a supported verdict answers with yes.
    number : What the value that is shown beside the answer measures.
    cohort : The cohort whose verdict gives the answer.
    supported, not_supported, inconclusive : A sentence for each verdict, in which {value},
        {passing} and {failing} are filled in.
    """

    question: str | None = None
    number: str | None = None
    cohort: Name | None = None
    supported: str | None = None
    not_supported: str | None = None
    inconclusive: str | None = None


class ReportSpec(Section):
    """The `report` table.

    Attributes
    ----------
    source : The work that the study replicates.
    authors : The authors, for the page's citation.
    licence : The licence of the figures, for their credit line.
    findings : The wording of each main claim, by the claim's id.
    terms : Definitions for the reader, by the term.
    collection : A name that several studies share, to be shown in one table.
    rows : The rows of that table, each with its claims.
    related : For each claim, related claims of other studies, as "STUDY/CLAIM".
    example_rows : How many rows of each probe's and each experiment's file the report quotes. By
        default it quotes none, since your data may be private.
    no_default_figure : The probes and experiments whose default figure the report leaves out, as
        the study draws its own. Their tables and their nulls are still shown.
    """

    source: Publication | None = None
    authors: tuple[str, ...] = ()
    licence: str = ""
    findings: dict[Name, FindingWording] = {}
    terms: dict[Name, str] = {}
    collection: Name | None = None
    rows: dict[Name, tuple[Name, ...]] = {}
    related: dict[Name, tuple[Name, ...]] = {}
    example_rows: Annotated[int, Field(ge=0, le=100, strict=True)] = 0
    no_default_figure: tuple[Name, ...] = ()
