"""The results document, as static HTML."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from layerclaims.plots import charts
from layerclaims.plots.displays import Chart
from layerclaims.report import exports, findings, sentences
from layerclaims.report.exhibits import Exhibit
from layerclaims.report.rendering import data_url, render, slug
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


def _spark(cell: Cell) -> str:
    """A cell's curve as the points of an SVG polyline, in a box of 100 by 24."""
    values = floats([point.value for point in cell.curve])
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < 2:
        return ""
    heights = (values[known] - values[known].min()) / (np.ptp(values[known]) or 1)
    places = known / (len(values) - 1)
    return " ".join(
        f"{2 + 96 * x:.0f},{22 - 20 * y:.0f}" for x, y in zip(places, heights, strict=True)
    )


def _box(drawn: Drawn) -> list[str]:
    """A figure's width and height."""
    found = re.search(r'viewBox="0 0 ([\d.]+) ([\d.]+)"', drawn.svg)
    return list(found.groups()) if found else ["4", "3"]


def html(run: Run, studies: Sequence[StudyView], files: Mapping[str, str]) -> str:
    """The page, which carries two of the exported `files` for download."""
    figures, tables = itertools.count(1), itertools.count(1)
    titles = {
        (drawn.study, drawn.name): f"Figure {next(figures)}"
        if drawn.svg
        else f"Table {next(tables)}"
        for view in studies
        for drawn in view.drawn
    }
    return render(
        "document.html",
        run=run,
        studies=studies,
        sentences=sentences,
        findings=findings,
        versions=exports.versions(),
        downloads={name: files[name] for name in ("cells.csv", "curves.csv")},
        every_grid=len(run.cells) <= MAX_GRID_CELLS,
        grouped=lambda items, name: grouped(items, lambda item: getattr(item, name)),
        by_claim=lambda view, changes: grouped(changes, view.claim_of),
        title_of=lambda drawn: titles[drawn.study, drawn.name],
        anchor_of=lambda drawn: slug(drawn.study, "exhibit", drawn.name),
        slug=slug,
        data_url=data_url,
        spark=_spark,
        box=_box,
    )
