"""Make `results.html`: one static page, which holds its own figures and downloads.

The markup is in `pages/`, and `pages/document.html` says how those templates fit together. This
module hands them the views, and computes whatever would be awkward in a template.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from layerclaims.claims.verdicts.results import Cell
from layerclaims.report import exhibits, paper, study_sentences
from layerclaims.report.abstract import abstract_of, abstract_of_collection, summed_up_collections
from layerclaims.report.collection import collection_tables, rows_of_study
from layerclaims.report.escaping import data_url, slug
from layerclaims.report.figure_credits import figure_path, svg_size
from layerclaims.report.findings import count_omitted_findings, findings_of
from layerclaims.report.method_exhibits import method_exhibits
from layerclaims.report.methods_paragraph import methods_paragraph
from layerclaims.report.rendering import render
from layerclaims.report.results_json import library_versions
from layerclaims.report.run import RenderedExhibit, RunResults
from layerclaims.report.run_status import describe_run
from layerclaims.report.views import StudyView
from layerclaims.stats.arrays import floats

_MAX_DEFAULT_FIGURES = 8  # for one study
MAX_GRID_CELLS = 12_000  # In a larger run, the page shows the cells of only one part of each claim.


def add_default_exhibits(study: StudyView) -> None:
    """Add the figures and tables of a study's methods, and of its first claims with layers.

    The claims get theirs only if the study draws no figure of its own.
    """
    if not any(exhibit.is_figure for exhibit in study.exhibits):
        for claim in study.standalone_claims[:_MAX_DEFAULT_FIGURES]:
            figure = exhibits.default_figure(claim)
            if figure:
                study.exhibits.append(figure)
    taken_names = {exhibit.name for exhibit in study.exhibits}
    study.exhibits += [
        exhibit for exhibit in method_exhibits(study) if exhibit.name not in taken_names
    ]


def html(run: RunResults, studies: Sequence[StudyView], files: Mapping[str, str]) -> str:
    """Return the body of the page. It embeds `files`, which are those of `exports.files`."""
    exhibit_titles = _number_exhibits(studies)
    collections = collection_tables(studies)
    claim_count = sum(len(study.standalone_claims) for study in studies)
    return render(
        "document.html",
        run=run,
        status=describe_run(run),
        title=paper.title(studies),
        citation=paper.citation(studies, files["cells.csv"]),
        studies=studies,
        collections=collections,
        summed_up_collections=summed_up_collections(collections),
        files=files,
        library_versions=library_versions(),
        shows_every_part=len(run.cells) <= MAX_GRID_CELLS,
        opens_claims=claim_count == 1,
        # Functions of a study
        abstract_of=abstract_of,
        findings_of=functools.cache(findings_of),
        count_omitted_findings=count_omitted_findings,
        rows_of_study=functools.cache(rows_of_study),
        methods_paragraph=methods_paragraph,
        study_sentences=study_sentences,
        # Functions of an exhibit
        exhibit_title=lambda exhibit: exhibit_titles[exhibit.study, exhibit.name],
        exhibit_anchor=_exhibit_anchor,
        figure_path=figure_path,
        # Other functions
        abstract_of_collection=abstract_of_collection,
        data_url=data_url,
        slug=slug,
        sparkline_points=_sparkline_points,
        svg_size=svg_size,
    )


def _exhibit_anchor(exhibit: RenderedExhibit) -> str:
    return slug(exhibit.study, "exhibit", exhibit.name)


def _number_exhibits(studies: Sequence[StudyView]) -> dict[tuple[str, str], str]:
    """Give each exhibit a title such as "Figure 3", by its study and its name, in page order."""
    counts = {"Figure": 0, "Table": 0}
    titles = {}
    for study in studies:
        exhibits_by_name = {exhibit.name: exhibit for exhibit in study.exhibits}
        unhosted = [name for name in exhibits_by_name if name not in study.exhibit_hosts]
        for name in [*unhosted, *study.exhibit_hosts]:
            noun = "Figure" if exhibits_by_name[name].is_figure else "Table"
            counts[noun] += 1
            titles[study.name, name] = f"{noun} {counts[noun]}"
    return titles


def _sparkline_points(cell: Cell) -> str:
    """Scale a cell's curve to the points of an SVG polyline.

    The image is 100 wide and 24 high, with a margin of 2 on every side, and its y runs downwards.
    """
    values = floats([point.value for point in cell.curve])
    defined = np.flatnonzero(~np.isnan(values))
    if len(defined) < 2:
        return ""
    defined_values = values[defined]
    heights = (defined_values - defined_values.min()) / (np.ptp(defined_values) or 1)  # 0 to 1
    positions = defined / (len(values) - 1)  # 0 to 1
    xs = 2 + 96 * positions
    ys = 22 - 20 * heights
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(xs, ys, strict=True))
