"""The files beside the page: results.json, the CSV files, summary.md and those for a paper."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

from layerclaims._files import json_text
from layerclaims._words import printable
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts.results import Cell
from layerclaims.report import abstract, collection, findings, paper, sentences, tables
from layerclaims.report.claims import ClaimView
from layerclaims.report.outputs import FORMAT
from layerclaims.report.rendering import markdown, render, slug
from layerclaims.report.run import Run
from layerclaims.report.views import StudyView

_PLACE = ("study", "claim", "model", "layer", "part")
_RELEASED = (*_PLACE, "value", "ci_low", "ci_high", "reported", "verdict")
COLUMNS = (*_RELEASED, "pvalue", "note", "cohort", "nodeid", "status", "warning")
_NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?")
LIBRARIES = ("layerclaims", "numpy", "scipy", "matplotlib", "pytest", "pytest-html")


def versions() -> dict[str, str]:
    return {library: version(library) for library in LIBRARIES}


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _place(cell: Cell) -> list[object]:
    return [*map(_inert, (cell.study, cell.claim, cell.model)), cell.layer, _inert(cell.part)]


def _nodeid(run: Run, claim: ClaimView, cell: Cell) -> str:
    """A cell that ran only within its overall verdict has the id that it would have had."""
    if own := run.nodeids.get(cell.key):
        return own
    return f"{run.nodeids[cell.study, cell.claim].partition('[')[0]}[{claim.item(cell)}]"


def _row(run: Run, claim: ClaimView, cell: Cell) -> list[object]:
    ends = PrintedFigure(printed=cell.printed).ends if cell.printed else []
    reported = ends[0] if len(ends) == 1 else _inert(cell.printed)
    numbers = [cell.value, cell.low, cell.high, reported, cell.verdict, cell.pvalue]
    texts = [printable(cell.note), cell.cohort, _nodeid(run, claim, cell)]
    status = claim.status_by_cohort[cell.cohort]
    return [*_place(cell), *numbers, *map(_inert, texts), status, claim.warning]


def _csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *rows])
    return text.getvalue()


def _tables(run: Run, studies: Sequence[StudyView]) -> dict[str, str]:
    """The cells, and the whole sequence behind each ordering, peak or trough."""
    cells = [(claim, cell) for v in studies for claim in v.claims.values() for cell in claim.cells]
    points = (
        [*_place(cell), _inert(point.name), point.value, point.low, point.high]
        for _, cell in cells
        for point in cell.curve
    )
    return {
        "cells.csv": _csv(COLUMNS, (_row(run, claim, cell) for claim, cell in cells)),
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
        "warning": claim.warning or None,
        "rehearsal": claim.rehearsed and claim.rehearsed.model_dump(),
        "criterion": claim.spec.rule(),
        "original_criterion": claim.original_rule or None,
        "reported": claim.spec.source_says,
        "crashed": claim.crashed,
        "agreement": claim.agreement or None,
        "verdicts": verdicts,
        "cells": [
            cell.model_dump(
                mode="json", exclude={"study", "claim", "resampled"}, exclude_defaults=True
            )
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


def _for_a_paper(studies: Sequence[StudyView], cells: str) -> dict[str, str]:
    paragraphs = (
        f"## {markdown(view.registration.title)}\n\n{markdown(paper.methods(view))}\n"
        for view in studies
    )
    found = {"methods.md": "\n".join(paragraphs), "citation.bib": paper.citation(studies, cells)[1]}
    for view in studies:
        found |= tables.files(view.anchor, tables.of_study(view))
        for drawn in filter(lambda each: each.svg, view.drawn):
            found[f"figures/{slug(view.name, drawn.name)}.svg"] = paper.credited(view, drawn)
    for each in collection.of(studies):
        found |= tables.files(each.anchor, tables.of_collection(each))
    return found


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
    numbers = _tables(run, studies)
    words = {
        "sentences": sentences,
        "findings": findings.of,
        "abstract": abstract,
        "rows_of": collection.rows,
    }
    return {
        **_for_a_paper(studies, numbers["cells.csv"]),
        **numbers,
        "figures.csv": _plotted(studies),
        "results.json": json_text(results),
        "summary.md": render("summary.md", run=run, studies=studies, **words),
    }
