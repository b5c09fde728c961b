"""Each study's results, and each collection's, as LaTeX and as Markdown."""

from collections.abc import Iterator, Sequence

from layerclaims.plots.displays import Table
from layerclaims.report.claims import ClaimView
from layerclaims.report.collection import Collection
from layerclaims.report.rendering import latex, markdown
from layerclaims.report.views import StudyView
from layerclaims.verdicts.results import Cell, Overall, grouped

KEY = (
    "✓ supported, ✗ not supported, ? inconclusive, – not evaluated. A number is the claim's value; "
    "a fraction counts the layers or parts that pass. † marks a result that was in view; any other "
    "was registered before its model ran."
)
_PAGE = 36  # rows of one LaTeX float
# The marks that pylatexenc would leave out, or that need a package.
_IN_LATEX = str.maketrans({"✓": "√", "✗": "×"})


def _value(cells: Sequence[Cell]) -> str:
    known = sorted((c for c in cells if c.value is not None), key=lambda cell: cell.value or 0)
    if not known:
        return ""
    first, last = known[0], known[-1]
    if len(cells) > 1:
        return " to ".join(dict.fromkeys(c.shown(c.value, 3) for c in (first, last)))
    ends = f" [{first.shown(first.low, 3)}, {first.shown(first.high, 3)}]" if first.interval else ""
    return first.shown(first.value, 3) + ends


def _rows(claim: ClaimView, overall: Overall) -> Iterator[list[str]]:
    """The cohort's; and each model's, if that is one cell."""
    view, name = claim.study, ", ".join(filter(None, [claim.name, overall.part]))
    models = grouped(overall.cells, lambda cell: cell.model or cell.cohort)
    who = view.label(overall.cohort if len(models) > 1 else next(iter(models)))
    status = "post hoc" if claim.why_post_hoc(overall.cells) else claim.spec.status
    yield [
        name,
        who,
        _value(overall.cells),
        overall.tally.partition(" ")[0],
        overall.verdict,
        status,
    ]
    for cell in overall.cells if 1 < len(models) == len(overall.cells) else ():
        yield ["", view.label(cell.model), _value([cell]), "", cell.verdict, ""]


def of_study(view: StudyView) -> Table:
    claims = (claim for claim in view.claims.values() if not claim.spec.calibrates)
    return Table(
        ["Claim", "Models", "Value [95% CI]", "Cells", "Verdict", "Status"],
        [r for c in claims for own in c.overalls.values() for o in own for r in _rows(c, o)],
        f"{view.registration.title.rstrip('.?')}: each claim's value and verdict. For several "
        "cells, the table gives their range and how many pass.",
    )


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
    return Table(columns, rows, f"{collection.name}: result by model. {KEY}")


def files(name: str, table: Table) -> dict[str, str]:
    import pandas as pd

    frame = pd.DataFrame(table.rows, columns=[*table.columns], dtype=object).map(str)
    plain = frame.map(markdown).rename(columns=markdown)
    grid = plain.to_markdown(index=False, disable_numparse=True)

    def typeset(text: str) -> str:
        return latex(text.translate(_IN_LATEX))

    escaped = frame.map(typeset).rename(columns=typeset)
    floats = []
    for start in range(0, len(frame) or 1, _PAGE):
        tabular = escaped.iloc[start : start + _PAGE].to_latex(index=False, escape=False)
        caption = typeset(table.caption + " Continued." * bool(start))
        floats.append(
            f"\\begin{{table}}\n\\centering\\footnotesize\n\\caption{{{caption}}}\n{tabular}\\end{{table}}\n"
        )
    return {
        f"tables/{name}.md": f"{markdown(table.caption)}\n\n{grid}\n",
        f"tables/{name}.tex": "% This needs \\usepackage{booktabs}.\n" + "\n".join(floats),
    }
