"""The files for programs: results.json, the tables as CSV, summary.md and the figures as SVG."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

from layerclaims._files import json_text
from layerclaims.evidence.fixtures import Provenance
from layerclaims.registration.levels import Levels
from layerclaims.registration.printed import PrintedFigure
from layerclaims.report import findings, sentences
from layerclaims.report.outputs import FORMAT
from layerclaims.report.rendering import render, slug
from layerclaims.report.run import Run
from layerclaims.report.views import ClaimView, StudyView
from layerclaims.verdicts.results import Cell

_PLACE = ("study", "claim", "model", "layer", "part")
COLUMNS = (*_PLACE, "value", "ci_low", "ci_high", "reported", "verdict")
_NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?")
LIBRARIES = ("layerclaims", "numpy", "scipy", "matplotlib", "pytest", "pytest-html")


def versions() -> dict[str, str]:
    return {library: version(library) for library in LIBRARIES}


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _place(cell: Cell) -> list[object]:
    return [*map(_inert, (cell.study, cell.claim, cell.model)), cell.layer, _inert(cell.part)]


def _row(cell: Cell) -> list[object]:
    ends = PrintedFigure(printed=cell.printed).ends if cell.printed else []
    reported = ends[0] if len(ends) == 1 else _inert(cell.printed)
    return [*_place(cell), cell.value, cell.low, cell.high, reported, cell.verdict]


def _csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *rows])
    return text.getvalue()


def _tables(studies: Sequence[StudyView]) -> dict[str, str]:
    """The cells, and the whole sequence behind each ordering, peak or trough."""
    cells = [cell for view in studies for claim in view.claims.values() for cell in claim.cells]
    points = (
        [*_place(cell), _inert(point.name), point.value, point.low, point.high]
        for cell in cells
        for point in cell.curve
    )
    return {
        "cells.csv": _csv(COLUMNS, map(_row, cells)),
        "curves.csv": _csv([*COLUMNS[:5], "position", *COLUMNS[5:8]], points),
    }


def _plotted(studies: Sequence[StudyView]) -> str:
    def row(names: tuple[str, ...], x: str, y: float) -> list[object]:
        return [*map(_inert, names), x if _NUMBER.fullmatch(x) else _inert(x), y]

    rows = (
        row((view.name, drawn.name, panel, series), x, y)
        for view in studies
        for drawn in view.drawn
        for panel, series, x, y in drawn.points
    )
    return _csv(["study", "figure", "panel", "series", "x", "y"], rows)


def _claim(claim: ClaimView) -> dict[str, Any]:
    verdicts = [
        overall.model_dump(mode="json", exclude={"study", "claim", "cells"})
        | {"status": "post hoc" if claim.why_post_hoc(overall.cells) else claim.spec.status}
        | {"tally": overall.tally, "missing": overall.missing}
        | {"robustness": (own := claim.by_part.get((overall.cohort, overall.part))) and own.word}
        for group in claim.overalls.values()
        for overall in group
    ]
    return {
        **claim.spec.model_dump(include={"statement", "source"}),
        "status": claim.status,
        "post_hoc_because": claim.unearned or None,
        "rehearsal": claim.rehearsed and claim.rehearsed.model_dump(),
        "criterion": claim.spec.rule(),
        "reported": claim.spec.source_says,
        "crashed": claim.crashed,
        "agreement": claim.agreement or None,
        "verdicts": verdicts,
        "cells": [
            cell.model_dump(mode="json", exclude={"study", "claim"}, exclude_defaults=True)
            for cell in claim.cells
        ],
        "robustness": {cohort: answer.model_dump() for cohort, answer in claim.answers.items()},
    }


def _model(view: StudyView, level: Levels, made: Provenance | None) -> dict[str, Any]:
    if not made:
        return {"level": str(level)}
    timing = sentences.timing(view, made)
    return {"level": str(level), "timing": timing, **made.model_dump(exclude={"recipe", "code"})}


def _study(view: StudyView) -> dict[str, Any]:
    lock, unamended, digest = view.lock
    return {
        "title": view.registration.title,
        "registration_digest": digest,
        "seed": view.registration.analysis.seed,
        "lock": lock.model_dump(exclude={"meaning", "rehearsal"}) if lock else None,
        "changed_since_lock": [change.model_dump() for change in unamended],
        "models": {model.id: _model(view, level, made) for model, level, made in view.evidence},
        "claims": {name: _claim(claim) for name, claim in view.claims.items()},
        "conclusions": [drawn.lead for drawn in view.drawn if drawn.lead],
    }


def files(run: Run, studies: Sequence[StudyView]) -> dict[str, str]:
    """Each file's name and text."""
    results = {
        "format": FORMAT,
        "mode": run.mode,
        "passed": not run.failed,
        "partial": run.partial or None,
        "problems": [problem.model_dump() for problem in run.problems],
        "moved": [move._asdict() for move in run.moves],
        "versions": versions(),
        "studies": {view.name: _study(view) for view in studies},
    }
    figures = ((view, drawn) for view in studies for drawn in view.drawn if drawn.svg)
    return {
        **{f"figures/{slug(view.name, drawn.name)}.svg": drawn.svg for view, drawn in figures},
        **_tables(studies),
        "figures.csv": _plotted(studies),
        "results.json": json_text(results),
        "summary.md": render(
            "summary.md", run=run, studies=studies, sentences=sentences, findings=findings.of
        ),
    }
