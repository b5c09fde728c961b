"""The results document, as static HTML."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart
from layerclaims.report import (
    abstract,
    collection,
    exhibits,
    exports,
    findings,
    paper,
    sentences,
    tables,
)
from layerclaims.report.claims import ClaimView
from layerclaims.report.rendering import data_url, render, slug
from layerclaims.report.run import Run
from layerclaims.report.views import StudyView
from layerclaims.stats.arrays import floats
from layerclaims.stats.estimate import Estimate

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
            view.drawn.append(exhibits.draw(exhibit, view.study))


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


def html(run: Run, studies: Sequence[StudyView], files: Mapping[str, str]) -> str:
    """The page, which carries the exported `files` for download."""
    figures, counted, titles = itertools.count(1), itertools.count(1), {}
    for view in studies:
        is_figure = {drawn.name: bool(drawn.svg) for drawn in view.drawn}
        for name in view.homes:
            title = f"Figure {next(figures)}" if is_figure[name] else f"Table {next(counted)}"
            titles[view.name, name] = title
    return render(
        "document.html",
        run=run,
        studies=studies,
        collections=collection.of(studies),
        rows_of=functools.cache(collection.rows),
        key_of=tables.key_of,
        abstract=abstract,
        sentences=sentences,
        findings=findings,
        paper=paper,
        versions=exports.versions(),
        files=files,
        every_grid=len(run.cells) <= MAX_GRID_CELLS,
        grouped=lambda items, name: grouped(items, lambda item: getattr(item, name)),
        title_of=lambda drawn: titles[drawn.study, drawn.name],
        anchor_of=lambda drawn: slug(drawn.study, "exhibit", drawn.name),
        file_of=lambda drawn: f"figures/{slug(drawn.study, drawn.name)}.svg",
        slug=slug,
        data_url=data_url,
        spark=_spark,
    )
