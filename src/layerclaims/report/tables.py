"""Tabulate each study's results, and each collection's, as Markdown and as LaTeX for a paper."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from layerclaims.claims.registration.criteria import BOUNDS
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.plotting.displays import Table
from layerclaims.report.claim_view import ClaimView, value_range
from layerclaims.report.collection import CollectionTable
from layerclaims.report.escaping import as_latex, as_markdown
from layerclaims.report.views import StudyView

if TYPE_CHECKING:
    from pandas import DataFrame

# Each of these columns would need the whole width of a printed page. So in LaTeX they are taken out
# of the table, and are joined, in these formats, into a heading above their row.
_HEADING_FORMATS = {
    "Claim": "{}",
    "Criterion": "Criterion: {}.",
    "Source": "{}:",
    "Result": "{}.",
    "Also": "Also: {}.",
}
# What fits into one LaTeX float, in small type on an article's page.
_LINES_PER_FLOAT = 52
_CHARACTERS_PER_LINE = 85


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


def table_files(name: str, table: Table) -> dict[str, str]:
    """Return the path and the text of a table's Markdown file and of its LaTeX file."""
    import pandas as pd

    frame = pd.DataFrame(table.rows, columns=list(table.columns), dtype=object).map(str)
    return {
        f"tables/{name}.md": _markdown_file(frame, table.caption),
        f"tables/{name}.tex": _latex_file(frame, table.caption),
    }


def _markdown_file(frame: "DataFrame", caption: str) -> str:
    escaped = frame.map(as_markdown).rename(columns=as_markdown)
    grid = escaped.to_markdown(index=False, disable_numparse=True)
    return f"{as_markdown(caption)}\n\n{grid}\n"


def _as_latex_with_marks(text: str) -> str:
    """Escape text for LaTeX, with a tick and a cross that need no package."""
    text = text.replace("✓", "√").replace("✗", "×")
    return as_latex(text).replace(r"\sqrt{}", r"\surd")


def _latex_file(frame: "DataFrame", caption: str) -> str:
    """Set a table as one LaTeX float, or as several if it would not fit on a page."""
    heading_columns = [column for column in frame.columns if column in _HEADING_FORMATS]
    body = frame.drop(columns=heading_columns)
    body = body.map(_as_latex_with_marks).rename(columns=_as_latex_with_marks)
    full_width = r"\multicolumn{" + str(len(body.columns)) + r"}{p{.97\linewidth}}"

    line_count = 0.0
    rows_by_float: dict[int, list[int]] = {}
    for row, texts_by_column in enumerate(frame[heading_columns].to_dict("records")):
        heading = _heading(texts_by_column)
        heading_lines = 0.0
        if heading:
            # pandas cannot add a line between rows, so the heading opens the row's first cell.
            italic = r"{\itshape " + _as_latex_with_marks(heading) + "}"
            body.iat[row, 0] = rf"\addlinespace{full_width}{italic} \\ {body.iat[row, 0]!s}"
            heading_lines = len(heading) / _CHARACTERS_PER_LINE + 1
        line_count += 1 + heading_lines
        float_number = int(line_count // _LINES_PER_FLOAT)
        rows_by_float.setdefault(float_number, []).append(row)

    floats = []
    for float_number, rows in rows_by_float.items():
        float_caption = f"{caption} Continued." if float_number else caption
        floats.append(_latex_float(body.iloc[rows], float_caption))
    return "% This needs \\usepackage{booktabs}.\n" + "\n".join(floats)


def _heading(texts_by_column: Mapping[Hashable, str]) -> str:
    """Join the texts of one row's wide columns into the heading that stands above that row."""
    phrases = []
    for column, text in texts_by_column.items():
        if text:
            phrases.append(_HEADING_FORMATS[str(column)].format(text))
    return " ".join(phrases)


def _latex_float(escaped_rows: "DataFrame", caption: str) -> str:
    lines = [
        r"\begin{table}",
        r"\centering\scriptsize\setlength{\tabcolsep}{3pt}",
        r"\caption{" + _as_latex_with_marks(caption) + "}",
        escaped_rows.to_latex(index=False, escape=False).rstrip("\n"),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
