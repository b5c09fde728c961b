"""The `report` table of a registration, which holds words for the reader of the results.

Nothing in it decides a verdict, so the lock leaves it out.
"""

from typing import Annotated

from pydantic import Field, StringConstraints

from layerclaims._schema import Name, Section


class Publication(Section):
    """The work that a study replicates.

    Attributes
    ----------
    name
        How the report refers to the work, such as `"Cacioli (2026)"`.
    url
        The address to which that name links.
    """

    name: str
    url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s<>()]+$")] | None = None


class FindingWording(Section):
    """How the report words one main claim.

    Attributes
    ----------
    question
        The claim as a question, which a supported verdict answers with yes.
    number
        What the value that is shown beside the answer measures.
    cohort
        The cohort whose verdict gives the answer. The default is the first that has evidence.
    supported
        The sentence to show if the claim is supported. In it, `{value}` is replaced by the number,
        and `{passing}` and `{failing}` by the models that pass and fail.
    not_supported
        The sentence to show if the claim is not supported, with the same placeholders.
    inconclusive
        The sentence to show if the claim is inconclusive, with the same placeholders.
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
    source
        The publication that the study replicates.
    authors
        The study's authors, for the report's citation.
    licence
        The licence of the figures, for their credit line.
    findings
        The claims that open the report, by id and in order, each with its wording. Up to 12 are
        shown. A claim with `must_hold` is always a finding.
    terms
        Definitions, by term. The report shows each beside the claims that use the term.
    collection
        A name that several studies share, so that the report shows them in one table of results by
        model.
    rows
        The rows that this study adds to that table. Each key is a statement, and its value lists
        the ids of the claims that test it.
    related
        For each claim's id, the claims of other studies that the report links it to, each as
        `"STUDY/CLAIM"`.
    example_rows
        How many rows of each probe's and each experiment's file the report quotes. By default it
        quotes none, since your data may be private.
    no_default_figure
        The probes and experiments whose default figure the report leaves out, because the study
        draws its own. Their tables and their nulls are still shown.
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
