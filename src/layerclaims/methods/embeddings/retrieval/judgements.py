"""Judgements out of a table, or out of TREC's qrels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from layerclaims._files import read_text
from layerclaims.datasets import tables
from layerclaims.datasets.cells import Cells, number_in, numbers, text_of
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.tables import Dialect, Limit, too_many_rows
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.embeddings.retrieval.schema import RetrievalSet

JUDGEMENTS = Limit(1_000_000, 1_000_000_000)
_USUAL = {
    "query_id": ("query_id", "qid", "questionid", "topicid"),
    "document_id": ("document_id", "docid", "corpusid", "cid", "docno", "did", "pid", "passageid"),
    "query": ("query", "question", "querytext"),
    "document": ("document", "passage", "doc", "documenttext", "answer"),
    "title": ("title",),
    "relevance": ("relevance", "score", "rel", "grade", "label", "relevant", "rating", "judgement"),
}
Grades = dict[tuple[str, str], float]


class File(NamedTuple):
    path: Path
    dialect: Dialect


class Judgements(NamedTuple):
    queries: Sequence[str]
    documents: Sequence[str]
    grades: Cells


def column_for(spec: RetrievalSet, key: str, position: int | None, *also: str) -> Column:
    """`position` is where it stands in a file with no header, and `also` are other names."""
    given, usual = getattr(spec.columns, key), (*_USUAL[key], *also)
    return Column(f"columns.{key}", given, usual, position, shared=key.endswith("_id"))


def _trec(path: Path, lines: list[tuple[int, str]]) -> Judgements:
    """TREC's qrels: a query, any iteration, a document and a grade."""
    if len(lines) > JUDGEMENTS.rows:
        raise too_many_rows(path, JUDGEMENTS.rows)
    rows = []
    for number, line in lines:
        if len(cells := line.split()) != 4:
            raise LayerclaimsError(
                f"{path}: row {number} has {len(cells)} fields. TREC's qrels have four: the query, "
                "0, the document and the grade. Correct it, or delete the row."
            )
        rows.append((cells[0], cells[2], (f"{path}: row {number}", cells[3])))
    return Judgements(*zip(*rows, strict=True))


def read_judgements(file: File, spec: RetrievalSet) -> Judgements:
    (path, dialect), top = file, []
    if path.is_file() and tables.type_of(path) not in (*tables.SELF_NAMING, ".xlsx"):
        numbered = enumerate(map(text_of, read_text(path, JUDGEMENTS.bytes).splitlines()), 1)
        lines = [(number, line) for number, line in numbered if line and line[0] != "#"]
        if not lines:
            raise LayerclaimsError(f"{path}: has no judgements. Check what made the file.")
        first = lines[0][1]
        is_data = not math.isnan(number_in("".join(first.split()[-1:])))
        spaced = (
            len(s.split()) == 4 and s.count("\t") != 2 and ", " not in s for _, s in lines[:2]
        )
        if any(spaced) and (is_data or first.split()[1:2] in (["0"], ["Q0"])):
            return _trec(path, lines)
        top = first.split("\t")
        dialect = replace(dialect, header=not is_data) if spec.folder else dialect
    keys = enumerate(("query_id", "document_id", "relevance"), 1)
    columns = [column_for(spec, key, place, key.removesuffix("_id")) for place, key in keys]
    columns[:2] = [c._replace(given=None) if isinstance(c.given, int) else c for c in columns[:2]]
    if spec.folder and not all(column.places(top) for column in columns):  # as BEIR's loader does
        columns = [column._replace(given=column.position) for column in columns]
    sheet = Sheet.read(path, columns, dialect, JUDGEMENTS)
    sheet.check_width(3, "Give it one that names query_id, document_id and relevance")
    return Judgements(
        sheet.ids(columns[0], "id"), sheet.ids(columns[1], "id"), sheet.cells(columns[2])
    )


def grades_of(judgements: Judgements, decimal: str | None) -> Grades:
    grades: Grades = {}
    for query, document, (where, cell), grade in zip(
        *judgements, numbers(judgements.grades, decimal), strict=True
    ):
        if not math.isfinite(grade):
            raise LayerclaimsError(
                f"{where} has the relevance {text_of(cell)!r:.60}, which is not a number. Write 0 "
                "for a document that is not relevant and more for one that is, or delete the row."
            )
        if (earlier := grades.setdefault((query, document), grade)) != grade:
            raise LayerclaimsError(
                f"{where} grades a document {grade:g}, which an earlier row grades {earlier:g} "
                "for the same query. Correct it, or delete the row."
            )
    return grades
