"""Make every file of a run's outputs, apart from the HTML page."""

from collections.abc import Sequence

from layerclaims.plotting.displays import Table
from layerclaims.report import csv_files, paper, study_sentences, tables
from layerclaims.report.abstract import word_row
from layerclaims.report.collection import collection_tables, rows_of_study
from layerclaims.report.escaping import slug
from layerclaims.report.figure_credits import credited_svg, figure_path
from layerclaims.report.findings import count_omitted_findings, findings_of
from layerclaims.report.methods_paragraph import methods_latex, methods_markdown
from layerclaims.report.rendering import render
from layerclaims.report.results_json import results_json
from layerclaims.report.run import RunResults
from layerclaims.report.run_status import describe_run
from layerclaims.report.views import StudyView


def files(run: RunResults, studies: Sequence[StudyView]) -> dict[str, str]:
    """Return the text of each file, by its path within the folder of outputs.

    A new file also needs a pattern in `outputs`, which removes the last run's files.
    """
    cells_csv = csv_files.cells_csv(run, studies)
    texts = {
        "methods.md": methods_markdown(studies),
        "methods.tex": methods_latex(studies),
        "citation.bib": paper.citation(studies, cells_csv).bibtex,
    }
    for study in studies:
        credit = tables.credit_line([study])
        texts.update(tables.table_files(study.anchor, tables.study_table(study), credit))
        for exhibit in study.exhibits:
            if exhibit.is_figure:
                texts[figure_path(exhibit)] = credited_svg(study, exhibit)
            else:
                texts[exhibit.csv_path] = csv_files.table_csv(exhibit)
                table = Table(exhibit.columns, exhibit.rows, exhibit.caption)
                texts.update(tables.table_files(slug(study.name, exhibit.name), table, credit))
    for collection in collection_tables(studies):
        table = tables.collection_table(collection)
        credit = tables.credit_line([row.study for row in collection.rows])
        texts.update(tables.table_files(collection.anchor, table, credit))
    texts["cells.csv"] = cells_csv
    texts["curves.csv"] = csv_files.curves_csv(studies)
    texts["figures.csv"] = csv_files.figures_csv(studies)
    texts["results.json"] = results_json(run, studies)
    texts["summary.md"] = _summary_markdown(run, studies)
    return texts


def _summary_markdown(run: RunResults, studies: Sequence[StudyView]) -> str:
    return render(
        "summary.md",
        run=run,
        status=describe_run(run),
        studies=studies,
        study_sentences=study_sentences,
        findings_of=findings_of,
        count_omitted_findings=count_omitted_findings,
        rows_of_study=rows_of_study,
        word_row=word_row,
    )
