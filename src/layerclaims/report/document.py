"""The results document, as static HTML."""

import base64
import functools
import itertools
from collections.abc import Sequence

from layerclaims.report import charts, exports, sentences
from layerclaims.report.exhibits import Chart, Exhibit
from layerclaims.report.rendering import render, slug
from layerclaims.report.run import Drawn, Run
from layerclaims.report.views import ClaimView, StudyView
from layerclaims.stats.arrays import floats
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Study
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import Cell, grouped

_PROFILES = 8
MAX_GRID_CELLS = 12_000  # past this, only each claim's first part has a grid


def _profile(claim: ClaimView, cells: list[Cell], _: Study) -> Chart:
    figure, (axes,) = charts.panels()
    for index, (model, row) in enumerate(
        grouped(cells, lambda cell: cell.model or cell.cohort).items()
    ):
        value, low, high = (
            floats([getattr(cell, name) for cell in row]) for name in ("value", "low", "high")
        )
        layers = [cell.layer for cell in row]
        charts.curve(axes, layers, Estimate(value, low, high), index, claim.study.label(model))
    charts.by_layer(axes, "Value")
    charts.legend(figure)
    what = " ".join(
        filter(None, [claim.spec.quantity or "the value", cells[0].part and f"({cells[0].part})"])
    )
    return Chart(figure, f"{claim.name}: {what}, by layer. A band is a 95% interval.")


def add_profiles(view: StudyView) -> None:
    """Give a study that draws no figure of its own one for each claim that has layers."""
    if any(drawn.svg for drawn in view.drawn):
        return
    for claim in view.main[:_PROFILES]:
        first = (c for c in claim.cells if c.part == claim.cells[0].part and c.layer is not None)
        cells = [cell for cell in first if cell.verdict != Verdict.NOT_EVALUATED]
        if len({cell.layer for cell in cells}) > 1:
            exhibit = Exhibit(claim.name, (claim.name,), functools.partial(_profile, claim, cells))
            view.drawn.append(exhibit.drawn(view.study))


def html(run: Run, studies: Sequence[StudyView]) -> str:
    figures, tables = itertools.count(1), itertools.count(1)
    titles = {
        (drawn.study, drawn.name): f"Figure {next(figures)}"
        if drawn.svg
        else f"Table {next(tables)}"
        for view in studies
        for drawn in view.drawn
    }

    def image(drawn: Drawn) -> str:
        # As an image, an SVG can run no script and its ids cannot clash with another's.
        return "data:image/svg+xml;base64," + base64.b64encode(drawn.svg.encode()).decode()

    return render(
        "document.html",
        run=run,
        studies=studies,
        sentences=sentences,
        versions=exports.versions(),
        every_grid=len(run.cells) <= MAX_GRID_CELLS,
        grouped=lambda items, name: grouped(items, lambda item: getattr(item, name)),
        title_of=lambda drawn: titles[drawn.study, drawn.name],
        anchor_of=lambda drawn: slug(drawn.study, "exhibit", drawn.name),
        image=image,
    )
