"""Each study's results, and each collection's, as LaTeX and as Markdown."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from layerclaims.claims.registration.criteria import BOUNDS
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.plotting.displays import Table
from layerclaims.report.claims import ClaimView, values
from layerclaims.report.collection import Collection
from layerclaims.report.rendering import latex, markdown
from layerclaims.report.views import StudyView

if TYPE_CHECKING:
    from pandas import DataFrame

_KEY = (
    "✓ supported, ✗ not supported, ? inconclusive, – not evaluated. A number is the claim's value; "
    "a fraction counts the layers or parts that pass. † marks a post hoc result; any other "
    "was registered before its model ran."
)
_LINES, _CHARACTERS = 52, 85  # of a LaTeX float, in small type on an article's page
# In LaTeX these columns make one line above their row, as each would need the page's width.
_HEADINGS = {
    "Claim": "{}",
    "Criterion": "Criterion: {}.",
    "Source": "{}:",
    "Result": "{}.",
    "Also": "Also: {}.",
}
_IN_LATEX = str.maketrans({"✓": "√", "✗": "×"})  # marks that need no package


def _value(claim: ClaimView, cells: Sequence[Cell]) -> str:
    said, cell = values(cells, 3), cells[0]
    if len(cells) > 1 or not said:
        return said
    ends = f" [{cell.shown(cell.low, 3)}, {cell.shown(cell.high, 3)}]" if cell.interval else ""
    return said + ends + claim.pvalue_of(cell)


def _criterion(claim: ClaimView) -> str:
    criterion = claim.criterion
    if criterion.model_dump(exclude={*BOUNDS, "interval", "p_below"}, exclude_defaults=True):
        return criterion.describe()
    subject = "CI" if criterion.uses_interval else "value"
    said = [f"{subject} {words}" for words, _ in criterion.regions()]
    return "; ".join([*said, f"p < {criterion.p_below:g}"] if criterion.p_below else said)


def _rows(claim: ClaimView) -> Iterator[list[str]]:
    """Each cohort's; and each model's, if that is one cell."""
    view = claim.study
    statement = f"{claim.name}: {claim.spec.statement} {claim.warning}".strip()
    criterion = _criterion(claim)
    if claim.original_rule:
        criterion += f" (as first registered: {claim.original_rule})"
    opening = [statement, criterion]
    for overall in itertools.chain(*claim.overalls.values()):
        models = grouped(overall.cells, lambda cell: cell.model or cell.cohort)
        who = view.label(overall.cohort if len(models) > 1 else next(iter(models)))
        value, tally = _value(claim, overall.cells), overall.tally.partition(" ")[0]
        where = ", ".join(filter(None, [who, overall.part]))
        yield [*opening, where, value, tally, overall.verdict, claim.status_of(overall.cells)]
        opening = ["", ""]
        for cell in overall.cells if 1 < len(models) == len(overall.cells) else ():
            yield ["", "", view.label(cell.model), _value(claim, [cell]), "", cell.verdict, ""]


def of_study(view: StudyView) -> Table:
    claims = (claim for claim in view.claims.values() if not claim.spec.calibrates)
    return Table(
        ["Claim", "Criterion", "Models", "Value [95% CI]", "Cells", "Verdict", "Status"],
        [row for claim in claims for row in _rows(claim)],
        f"{view.registration.title.rstrip('.?')}: each claim's value and verdict. For several "
        "cells, the table gives their range and how many pass.",
    )


def key_of(collection: Collection) -> str:
    """Explain the marks in a collection's table."""
    entries = [entry for row in collection.rows for entry in row.entries.values()]
    if any(entry.claim.warning for entry in entries):
        return f"{_KEY} ‡ marks a claim that a rehearsal found cannot be trusted."
    return _KEY


def of_collection(collection: Collection) -> Table:
    rows = [
        [
            row.study.source or row.study.name,
            f"{row.label} ({row.number})" if row.number else row.label,
        ]
        + [str(row.entries.get(model, "")) for model in collection.models]
        + ["; ".join(f"{m} {e}" for m, e in collection.others(row).items())] * collection.has_others
        for row in collection.rows
    ]
    columns = ["Source", "Result", *collection.models, *["Also"] * collection.has_others]
    return Table(columns, rows, f"{collection.name}: result by model. {key_of(collection)}")


def _typeset(text: str) -> str:
    return latex(text.translate(_IN_LATEX)).replace(r"\sqrt{}", r"\surd")


def _floats(frame: "DataFrame", caption: str) -> Iterator[str]:
    """As many as its lines need."""
    named = [name for name in frame.columns if name in _HEADINGS]
    headings = [
        " ".join(_HEADINGS[name].format(row[name]) for name in named if row[name])
        for row in frame[named].to_dict("records")
    ]
    body = frame.drop(columns=named).map(_typeset).rename(columns=_typeset)
    span = rf"\addlinespace\multicolumn{{{body.shape[1]}}}{{p{{.97\linewidth}}}}"
    for row, heading in enumerate(headings):
        if heading:
            body.iat[row, 0] = rf"{span}{{\itshape {_typeset(heading)}}} \\ {body.iat[row, 0]!s}"
    lines = np.cumsum([1 + (len(each) / _CHARACTERS + 1) * bool(each) for each in headings])
    for page, own in body.groupby(lines // _LINES):
        yield (
            "\\begin{table}\n\\centering\\scriptsize\\setlength{\\tabcolsep}{3pt}\n"
            f"\\caption{{{_typeset(caption + ' Continued.' * bool(page))}}}\n"
            f"{own.to_latex(index=False, escape=False)}\\end{{table}}\n"
        )


def files(name: str, table: Table) -> dict[str, str]:
    import pandas as pd

    frame = pd.DataFrame(table.rows, columns=[*table.columns], dtype=object).map(str)
    plain = frame.map(markdown).rename(columns=markdown)
    grid = plain.to_markdown(index=False, disable_numparse=True)
    floats = _floats(frame, table.caption)
    return {
        f"tables/{name}.md": f"{markdown(table.caption)}\n\n{grid}\n",
        f"tables/{name}.tex": "% This needs \\usepackage{booktabs}.\n" + "\n".join(floats),
    }
