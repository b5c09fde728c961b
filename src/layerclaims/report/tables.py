"""Tabulate each study's results, and each collection's, as Markdown and as LaTeX for a paper."""

from collections.abc import Sequence
from typing import NamedTuple

from layerclaims._words import listing
from layerclaims.claims.registration.criteria import BOUNDS
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.plotting.displays import Table
from layerclaims.report.claim_view import ClaimView, value_range
from layerclaims.report.collection import CollectionTable
from layerclaims.report.escaping import as_markdown
from layerclaims.report.latex_tables import TableRow, latex_table
from layerclaims.report.paper import authors_of, tool_and_version
from layerclaims.report.views import StudyView

# A study's table and a collection's each start with two columns that would need the whole width of
# a printed page. So in LaTeX those columns, and "Also", are taken out of the table. They are
# joined, in these formats, into a heading above their row.
_HEADING_FORMATS: dict[tuple[str, ...], dict[str, str]] = {
    ("Claim", "Criterion"): {"Claim": "{}", "Criterion": "Criterion: {}."},
    ("Source", "Result"): {"Source": "{}:", "Result": "{}.", "Also": "Also: {}."},
}


class _StudyTableRow(NamedTuple):
    """A row of a study's table, with a field for each of `_STUDY_COLUMNS`."""

    claim: str = ""
    criterion: str = ""
    models: str = ""
    value: str = ""
    cells: str = ""
    verdict: str = ""
    status: str = ""


_STUDY_COLUMNS = ["Claim", "Criterion", "Models", "Value [95% CI]", "Cells", "Verdict", "Status"]


def study_table(study: StudyView) -> Table:
    """Tabulate the overall verdicts of all of a study's claims, apart from its calibrations."""
    rows = []
    for claim in study.claims.values():
        if not claim.spec.calibrates:
            rows.extend(_claim_rows(claim))
    caption = (
        f"{study.registration.title.rstrip('.?')}: each claim's value and verdict. For several "
        "cells, the table gives their range and how many pass."
    )
    return Table(_STUDY_COLUMNS, rows, caption)


def _claim_rows(claim: ClaimView) -> list[_StudyTableRow]:
    """List a claim's rows. Only the first of them states the claim and its criterion."""
    rows = []
    for overall in claim.overalls:
        rows.extend(_overall_rows(claim, overall))
    if not rows:
        return []
    statement = f"{claim.name}: {claim.spec.statement} {claim.preregistration.warning}".strip()
    criterion = _short_criterion(claim)
    if claim.preregistration.original_criterion:
        criterion += f" (as first registered: {claim.preregistration.original_criterion})"
    rows[0] = rows[0]._replace(claim=statement, criterion=criterion)
    return rows


def _overall_rows(claim: ClaimView, overall: Overall) -> list[_StudyTableRow]:
    """List a row for an overall verdict, and a row for each model if each has just one cell."""
    models = list(grouped(overall.cells, lambda cell: cell.model or cell.cohort))
    subject = claim.study.label(overall.cohort if len(models) > 1 else models[0])
    if overall.part:
        subject += f", {overall.part}"
    passing_fraction, _, _ = overall.tally.partition(" ")  # the "3/4" of "3/4 layers"
    overall_row = _StudyTableRow(
        models=subject,
        value=_value_with_interval(claim, overall.cells),
        cells=passing_fraction,
        verdict=overall.verdict,
        status=claim.preregistration.status_of(overall.cells),
    )

    rows = [overall_row]
    if len(models) > 1 and len(models) == len(overall.cells):
        for cell in overall.cells:
            label = claim.study.label(cell.model)
            value = _value_with_interval(claim, [cell])
            rows.append(_StudyTableRow(models=label, value=value, verdict=cell.verdict))
    return rows


def _value_with_interval(claim: ClaimView, cells: Sequence[Cell]) -> str:
    """Give one cell's value with its interval, or the range of the values of several."""
    text = value_range(cells, 3)
    if len(cells) > 1 or not text:
        return text
    cell = cells[0]
    if cell.interval:
        text += f" [{cell.shown(cell.low, 3)}, {cell.shown(cell.high, 3)}]"
    return text + claim.pvalue_suffix(cell)


def _short_criterion(claim: ClaimView) -> str:
    """Abbreviate a criterion of bounds, as in "CI above 0; p < 0.05". Give any other in full."""
    criterion = claim.applied_criterion
    simple_keys = {*BOUNDS, "interval", "p_below"}
    if criterion.model_dump(exclude=simple_keys, exclude_defaults=True):
        return criterion.describe()
    subject = "CI" if criterion.uses_interval else "value"
    conditions = [f"{subject} {bound}" for bound, _ in criterion.regions()]
    if criterion.p_below:
        conditions.append(f"p < {criterion.p_below:g}")
    return "; ".join(conditions)


def collection_table(collection: CollectionTable) -> Table:
    """Turn a collection's table of results by model into a `Table` of plain text."""
    columns = ["Source", "Result", *collection.column_models]
    if collection.has_other_entries:
        columns.append("Also")

    rows = []
    for row in collection.rows:
        result = f"{row.label} ({row.quantity})" if row.quantity else row.label
        texts = [row.study.source_name or row.study.name, result]
        for model in collection.column_models:
            texts.append(str(row.entries.get(model, "")))
        if collection.has_other_entries:
            other_entries = collection.other_entries(row).items()
            texts.append("; ".join(f"{model} {entry}" for model, entry in other_entries))
        rows.append(texts)
    return Table(columns, rows, f"{collection.name}: result by model. {collection.key}")


def credit_line(studies: Sequence[StudyView]) -> str:
    """Credit a table of these studies' results to their sources, their authors and this tool."""
    sources = dict.fromkeys(study.source_name for study in studies if study.source_name)
    licences = dict.fromkeys(study.registration.report.licence for study in studies)
    phrases = [
        f"After {listing(sources)}" if sources else "",
        listing(authors_of(studies)),
        f"Computed with {tool_and_version()}",
        listing(licence for licence in licences if licence),
    ]
    return " ".join(f"{phrase.rstrip('.')}." for phrase in phrases if phrase)


def table_files(name: str, table: Table, credit: str = "") -> dict[str, str]:
    """Return the path and the text of a table's Markdown file and of its LaTeX file.

    `credit` goes below the table, and usually comes from `credit_line`. By default it names only
    this tool.
    """
    credit = credit or credit_line([])
    rows = [[str(cell) for cell in row] for row in table.rows]
    return {
        f"tables/{name}.md": _markdown_file(table.columns, rows, table.caption, credit),
        f"tables/{name}.tex": _latex_file(name, table.columns, rows, table.caption, credit),
    }


def _markdown_file(columns: Sequence[str], rows: list[list[str]], caption: str, credit: str) -> str:
    import pandas as pd

    frame = pd.DataFrame(rows, columns=list(columns), dtype=object)
    escaped = frame.map(as_markdown).rename(columns=as_markdown)
    grid = escaped.to_markdown(index=False, disable_numparse=True)
    return f"{as_markdown(caption)}\n\n{grid}\n\n{as_markdown(credit)}\n"


def _latex_file(
    name: str, columns: Sequence[str], rows: list[list[str]], caption: str, credit: str
) -> str:
    """Set a table in LaTeX, with the texts of any wide columns as a heading above their row."""
    heading_formats = _HEADING_FORMATS.get(tuple(columns[:2]), {})
    body_columns = [column for column in columns if column not in heading_formats]
    latex_rows = []
    for row in rows:
        cells = []
        phrases = []
        for column, text in zip(columns, row, strict=True):
            if column not in heading_formats:
                cells.append(text)
            elif text:
                phrases.append(heading_formats[column].format(text))
        latex_rows.append(TableRow(cells, " ".join(phrases)))
    return latex_table(
        name, body_columns, latex_rows, caption, credit, first_column_names_rows=not heading_formats
    )
