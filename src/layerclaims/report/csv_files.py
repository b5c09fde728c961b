"""Write a run's numbers as `cells.csv`, `curves.csv` and `figures.csv`, and its tables as CSV.

In those three files, numbers keep their full precision. Any text that a user wrote goes through
`as_csv_text`.
"""

import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from layerclaims._words import printable
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts.results import Cell
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.escaping import as_csv_text
from layerclaims.report.run import RenderedExhibit, RunResults
from layerclaims.report.views import StudyView

_CELL_NAME_COLUMNS = ("study", "claim", "model", "layer", "part")
# Users may read these by position, so add a new column only at the end.
_CELL_COLUMNS = (
    *_CELL_NAME_COLUMNS,
    "value",
    "ci_low",
    "ci_high",
    "reported",
    "verdict",
    "pvalue",
    "note",
    "cohort",
    "nodeid",
    "status",
    "warning",
)
_CURVE_COLUMNS = (*_CELL_NAME_COLUMNS, "position", "value", "ci_low", "ci_high")
_FIGURE_COLUMNS = ("study", "figure", "panel", "series", "x", "y", "low", "high")
_NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?")


def cells_csv(run: RunResults, studies: Sequence[StudyView]) -> str:
    """List every cell, with its value and its verdict."""
    rows = []
    for claim, cell in _all_cells(studies):
        row = [
            *_cell_name(cell),
            cell.value,
            cell.low,
            cell.high,
            _reported_value(cell),
            cell.verdict,
            cell.pvalue,
            as_csv_text(printable(cell.note)),
            as_csv_text(cell.cohort),
            as_csv_text(_nodeid(run, claim, cell)),
            claim.preregistration.status_by_cohort[cell.cohort],
            claim.preregistration.warning,
        ]
        rows.append(row)
    return _csv_text(_CELL_COLUMNS, rows)


def curves_csv(studies: Sequence[StudyView]) -> str:
    """List the whole sequence behind each cell that judges an ordering, a peak or a trough."""
    rows = []
    for _, cell in _all_cells(studies):
        for point in cell.curve:
            position = as_csv_text(point.name)
            rows.append([*_cell_name(cell), position, point.value, point.low, point.high])
    return _csv_text(_CURVE_COLUMNS, rows)


def figures_csv(studies: Sequence[StudyView]) -> str:
    """List the numbers of every figure's lines, dots, bars and heat maps."""
    safe_text = functools.cache(_number_or_text)  # Thousands of rows share a few names.
    rows = []
    for study in studies:
        for exhibit in study.exhibits:
            for point in exhibit.points:
                texts = [study.name, exhibit.name, point.panel, point.series, point.x]
                rows.append([*map(safe_text, texts), point.y, point.low, point.high])
    return _csv_text(_FIGURE_COLUMNS, rows)


def table_csv(table: RenderedExhibit) -> str:
    """Write an exhibit's table as it is shown."""
    rows = [[_number_or_text(text) for text in row] for row in table.rows]
    return _csv_text([_number_or_text(heading) for heading in table.columns], rows)


def _number_or_text(text: str) -> str:
    """Make a text safe for a spreadsheet. A negative number starts like a formula, but is kept."""
    return text if _NUMBER.fullmatch(text) else as_csv_text(printable(text))


def _all_cells(studies: Sequence[StudyView]) -> Iterator[tuple[ClaimView, Cell]]:
    for study in studies:
        for claim in study.claims.values():
            for cell in claim.cells:
                yield claim, cell


def _cell_name(cell: Cell) -> list[object]:
    """Return the values of `_CELL_NAME_COLUMNS`."""
    return [
        as_csv_text(cell.study),
        as_csv_text(cell.claim),
        as_csv_text(cell.model),
        cell.layer,
        as_csv_text(cell.part),
    ]


def _reported_value(cell: Cell) -> float | str:
    """Return what the source printed: a number if it is one, or else text such as "1 to 2"."""
    if not cell.printed:
        return ""
    ends = PrintedFigure(printed=cell.printed).ends
    return ends[0] if len(ends) == 1 else as_csv_text(cell.printed)


def _nodeid(run: RunResults, claim: ClaimView, cell: Cell) -> str:
    """Return the id by which pytest can run this cell again."""
    if cell.key in run.nodeids:
        return run.nodeids[cell.key]
    # The cell ran only as part of its overall verdict, whose item belongs to the same function.
    test_function, _, _ = run.nodeids[cell.study, cell.claim].partition("[")
    return f"{test_function}[{claim.pytest_id(cell)}]"


def _csv_text(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(rows)
    return buffer.getvalue()
