"""Read relevance judgements, each of which grades one document for one query.

They come as a table, or in TREC's "qrels" format. That has no header, and four fields on each line
with spaces between them: the query, an iteration that nothing reads, the document and the grade.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from layerclaims._files import read_text
from layerclaims.datasets import tables
from layerclaims.datasets.cells import Cells, column_numbers, number_in, trimmed_text
from layerclaims.datasets.columns import Column
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import Dialect, SizeLimit, too_many_rows
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.embeddings.retrieval.schema import RetrievalSet

JUDGEMENT_LIMIT = SizeLimit(rows=1_000_000, bytes=1_000_000_000)
_USUAL_NAMES = {
    "query_id": ("query_id", "qid", "questionid", "topicid"),
    "document_id": ("document_id", "docid", "corpusid", "cid", "docno", "did", "pid", "passageid"),
    "query": ("query", "question", "querytext"),
    "document": ("document", "passage", "doc", "documenttext", "answer"),
    "title": ("title",),
    "relevance": ("relevance", "score", "rel", "grade", "label", "relevant", "rating", "judgement"),
}

Grades = dict[tuple[str, str], float]  # The key is a query's id and a document's id.


class CollectionFile(NamedTuple):
    """One of a collection's files, with the settings that say how it is written."""

    path: Path
    dialect: Dialect


class Judgements(NamedTuple):
    """The three columns of a file of judgements. The grades are not yet read as numbers."""

    query_ids: Sequence[str]
    document_ids: Sequence[str]
    grade_cells: Cells


def column_for(
    spec: RetrievalSet, role: str, position: int | None = None, extra_names: Sequence[str] = ()
) -> Column:
    """Describe the column that has a role, which is a key of the set's `columns`.

    `position` is where it stands in a file with no header. `extra_names` are names that it may have
    in this file, besides the usual ones.
    """
    return Column(
        f"columns.{role}",
        chosen=getattr(spec.columns, role),
        usual_names=(*_USUAL_NAMES[role], *extra_names),
        default_position=position,
        is_shared=role.endswith("_id"),  # An id is in the judgements, and in another file too.
    )


def _data_lines(path: Path) -> dict[int, str]:
    """Return a text file's trimmed lines by their numbers, without blank lines and comments."""
    lines = {}
    for number, raw_line in enumerate(read_text(path, JUDGEMENT_LIMIT.bytes).splitlines(), start=1):
        line = trimmed_text(raw_line)
        if line and not line.startswith("#"):
            lines[number] = line
    if not lines:
        raise LayerclaimsError(f"{path}: has no judgements. Check what made the file.")
    return lines


def _ends_in_a_number(line: str) -> bool:
    return not math.isnan(number_in(line.split()[-1]))


def _has_four_spaced_fields(line: str) -> bool:
    """Tell whether a line is as in qrels, and is not a row of a TSV or CSV that has some spaces."""
    return len(line.split()) == 4 and line.count("\t") != 2 and ", " not in line


def _look_like_qrels(lines: Sequence[str]) -> bool:
    """Judge by the first two lines, so that a bad first line gets the error that fits it."""
    if not any(map(_has_four_spaced_fields, lines[:2])):
        return False
    fields = lines[0].split()
    has_usual_iteration = len(fields) > 1 and fields[1] in ("0", "Q0")
    return has_usual_iteration or _ends_in_a_number(lines[0])


def _parse_qrels(path: Path, lines: dict[int, str]) -> Judgements:
    if len(lines) > JUDGEMENT_LIMIT.rows:
        raise too_many_rows(path, JUDGEMENT_LIMIT.rows)
    query_ids, document_ids, grade_cells = [], [], []
    for number, line in lines.items():
        fields = line.split()
        if len(fields) != 4:
            raise LayerclaimsError(
                f"{path}: row {number} has {len(fields)} fields. TREC's qrels have four: the "
                "query, 0, the document and the grade. Correct it, or delete the row."
            )
        query_id, _iteration, document_id, grade = fields
        query_ids.append(query_id)
        document_ids.append(document_id)
        grade_cells.append((f"{path}: row {number}", grade))
    return Judgements(query_ids, document_ids, grade_cells)


def _read_judgement_table(
    file: CollectionFile, spec: RetrievalSet, first_line: str | None
) -> Judgements:
    """Read a table of judgements. `first_line` is None unless the file is plain text."""
    columns = [
        # A position that the user chose for an id applies to the file of queries or of documents.
        column_for(spec, "query_id", 1, ["query"]).without_chosen_position(),
        column_for(spec, "document_id", 2, ["document"]).without_chosen_position(),
        column_for(spec, "relevance", 3),
    ]
    dialect = file.dialect
    if spec.folder:
        # BEIR's loader takes the columns by position, so its folders may have any header or none.
        first_cells = []
        if first_line:
            first_cells = first_line.split("\t")
            dialect = replace(dialect, header=not _ends_in_a_number(first_line))
        if not all(column.indices_in(first_cells) for column in columns):
            columns = [column._replace(chosen=column.default_position) for column in columns]

    table = read_table(file.path, columns, dialect, JUDGEMENT_LIMIT)
    table.check_width(3, "Give it a header that names query_id, document_id and relevance")
    query_column, document_column, grade_column = columns
    return Judgements(
        table.ids(query_column, "id"), table.ids(document_column, "id"), table.cells(grade_column)
    )


def read_judgements(file: CollectionFile, spec: RetrievalSet) -> Judgements:
    """Read a file of judgements. Qrels have no suffix of their own, so their content tells."""
    path = file.path
    if not path.is_file() or tables.type_of(path) in (*tables.TYPES_WITH_NAMED_COLUMNS, ".xlsx"):
        return _read_judgement_table(file, spec, first_line=None)
    lines_by_number = _data_lines(path)
    lines = list(lines_by_number.values())
    if _look_like_qrels(lines):
        return _parse_qrels(path, lines_by_number)
    return _read_judgement_table(file, spec, first_line=lines[0])


def grades_of(judgements: Judgements, decimal_mark: str | None) -> Grades:
    """Read the grades as numbers. A judgement may be repeated, but only with the same grade."""
    numbers = column_numbers(judgements.grade_cells, decimal_mark)
    keys = zip(judgements.query_ids, judgements.document_ids, strict=True)
    grades: Grades = {}
    for key, (where, cell), grade in zip(keys, judgements.grade_cells, numbers, strict=True):
        if not math.isfinite(grade):
            raise LayerclaimsError(
                f"{where} has the relevance {trimmed_text(cell)!r:.60}, which is not a number. "
                "Write 0 for a document that is not relevant and more for one that is, or delete "
                "the row."
            )
        earlier_grade = grades.setdefault(key, grade)
        if earlier_grade != grade:
            raise LayerclaimsError(
                f"{where} grades a document {grade:g}, which an earlier row grades "
                f"{earlier_grade:g} for the same query. Correct it, or delete the row."
            )
    return grades
