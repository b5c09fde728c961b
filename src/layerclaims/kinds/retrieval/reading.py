"""A collection out of users' files. Every row is used or counted, or is named in an error."""

import math
import re
from collections.abc import Collection as Container
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from layerclaims._files import read_text
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.columns import Column, Sheet, filled, number_in, plain
from layerclaims.evidence.tables import Limit, text_of, too_many_rows
from layerclaims.kinds.retrieval.collection import Collection, Entry
from layerclaims.kinds.retrieval.schema import RetrievalSet

DOCUMENTS = JUDGEMENTS = Limit(1_000_000, 1_000_000_000)
QUERIES = Limit(1_000_000)  # in the file, as BEIR's hold those of every split
MAX_QUERIES = 100_000  # that are searched for
MAX_CHARACTERS = 100_000
_USUAL = {
    "query_id": ("query_id", "qid", "questionid", "topicid"),
    "document_id": ("document_id", "docid", "corpusid", "docno", "did", "pid", "passageid"),
    "query": ("query", "question", "querytext"),
    "document": ("document", "passage", "doc", "documenttext", "answer"),
    "title": ("title",),
    "relevance": ("relevance", "score", "rel", "grade", "label", "relevant", "rating"),
}
_TEXT = ("text", "contents", "content", "body")
_TREC = re.compile(r"\S+\s+(?:Q?\d+)\s+\S+\s+-?\d+")
Grades = dict[tuple[str, str], float]
Judgement = tuple[str, str, str, object]  # its name in an error, the two ids, and its grade


def _column(spec: RetrievalSet, key: str, position: int | None, *also: str) -> Column:
    """`position` is where it stands in a file with no header, and `also` are other names."""
    given = getattr(spec.columns, key) or (None if spec.header else position)
    return Column(f"columns.{key}", given, (*_USUAL[key], *also))


def _id_column(spec: RetrievalSet, key: str, position: int) -> Column:
    """In the file of judgements, which need not use the name that was set for another file."""
    names = (*_USUAL[key], key.removesuffix("_id"), plain(getattr(spec.columns, key) or key))
    return Column(f"columns.{key}", None if spec.header else position, names)


def _texts(sheet: Sheet, spec: RetrievalSet, text: Column) -> Iterator[tuple[str, str]]:
    """Each document's name in an error, and its title, a space and its text."""
    title = _column(spec, "title", None)
    titles = sheet.cells(title) if sheet.has(title) else None
    for where, cell in sheet.cells(text):
        parts = [next(titles)[1] if titles else None, cell]
        whole = " ".join(filled(where, p, "text", MAX_CHARACTERS) for p in parts if text_of(p))
        if not whole and not spec.skip_empty:
            raise LayerclaimsError(f"{where} has no text. Fill it in, or set skip_empty = true.")
        yield where, whole


def _labels(sheet: Sheet, spec: RetrievalSet) -> Iterator[tuple[str, ...]]:
    """Each query's group and segment."""
    named = {"group": spec.group, "segment": spec.segment}
    columns = (
        sheet.texts(Column(key, given), key) if given else [""] * len(sheet.rows)
        for key, given in named.items()
    )
    return zip(*columns, strict=True)


def _distinct(path: Path, entries: list[Entry]) -> list[Entry]:
    rows: dict[str, int] = {}
    for each in entries:
        if (first := rows.setdefault(each.id, each.row)) != each.row:
            raise LayerclaimsError(
                f"{path}: row {each.row} repeats the id {each.id!r:.80} of row {first}. "
                "Delete one, or give it its own id."
            )
    return entries


def _documents(path: Path, spec: RetrievalSet) -> list[Entry]:
    name, text = _column(spec, "document_id", 1, "id"), _column(spec, "document", 2, *_TEXT)
    sheet = Sheet.read(path, [name, text], spec.dialect, DOCUMENTS)
    rows = zip(sheet.texts(name, "id"), _texts(sheet, spec, text), sheet.rows, strict=True)
    return _distinct(path, [Entry(own, whole, number) for own, (_, whole), (number, _) in rows])


def _queries(path: Path, spec: RetrievalSet) -> list[Entry]:
    name, text = _column(spec, "query_id", 1, "id"), _column(spec, "query", 2, *_TEXT)
    sheet = Sheet.read(path, [name, text], spec.dialect, QUERIES)
    texts, numbers = sheet.texts(text, "text", MAX_CHARACTERS), (number for number, _ in sheet.rows)
    rows = zip(sheet.texts(name, "id"), texts, numbers, _labels(sheet, spec), strict=True)
    return _distinct(path, [Entry(own, query, row, *labels) for own, query, row, labels in rows])


def _trec_lines(path: Path) -> list[str] | None:
    """The lines of a file of TREC's qrels: query, iteration, document and grade, with no header."""
    if not path.is_file() or path.suffix.lower() in (".jsonl", ".ndjson", ".parquet", ".xlsx"):
        return None
    if path.stat().st_size > JUDGEMENTS.bytes:
        raise too_many_rows(path, JUDGEMENTS.rows)
    lines = read_text(path).splitlines()
    return lines if _TREC.fullmatch(next(filter(None, map(str.strip, lines)), "")) else None


def _judgements(path: Path, spec: RetrievalSet) -> Iterator[Judgement]:
    if lines := _trec_lines(path):
        if len(lines) > JUDGEMENTS.rows:
            raise too_many_rows(path, JUDGEMENTS.rows)
        for number, line in enumerate(lines, start=1):
            if len(cells := text_of(line).split()) == 4:
                yield f"{path}: row {number}", cells[0], cells[2], cells[3]
            elif cells:
                raise LayerclaimsError(
                    f"{path}: row {number} has {len(cells)} fields. TREC's qrels have four: "
                    "the query, 0, the document and the grade."
                )
        return
    ids = [_id_column(spec, "query_id", 1), _id_column(spec, "document_id", 2)]
    grade = _column(spec, "relevance", 3)
    sheet = Sheet.read(path, [*ids, grade], spec.dialect, JUDGEMENTS)
    named = (sheet.texts(column, "id") for column in ids)
    for query, document, (where, cell) in zip(*named, sheet.cells(grade), strict=True):
        yield where, query, document, cell


def _grades(judgements: Iterator[Judgement], decimal: str | None) -> tuple[Grades, list[str]]:
    """The grades, and the first row of each."""
    grades: Grades = {}
    rows = []
    for where, query, document, cell in judgements:
        if not math.isfinite(grade := number_in(cell, decimal)):
            raise LayerclaimsError(
                f"{where} has the relevance {text_of(cell)!r:.60}, which is not a number. "
                "Write 0 for a document that is not relevant, and more for one that is."
            )
        if (query, document) not in grades:
            rows.append(where)
        if (earlier := grades.setdefault((query, document), grade)) != grade:
            raise LayerclaimsError(
                f"{where} grades a document {grade:g}, which an earlier row grades {earlier:g} "
                "for the same query. Keep one."
            )
    return grades, rows


def _check_known(where: str, what: str, name: str, known: Container[str], path: Path) -> None:
    if name not in known:
        raise LayerclaimsError(
            f"{where} judges the {what} {name!r:.80}, which {path} lacks. Add it, or delete the "
            "row. Ids are text, so 007 is not 7."
        )


def _collection(
    documents: list[Entry], queries: list[Entry], grades: Grades, files: tuple[Path, Path, Path]
) -> Collection:
    empty = {each.id for each in documents if not each.text}
    kept = {pair: grade for pair, grade in grades.items() if pair[1] not in empty}
    names = str(files[0]), str(files[1])
    found = Collection.of((each for each in documents if each.text), queries, kept, names)
    if not found.queries:
        raise LayerclaimsError(f"{files[2]}: no grade is above 0. Check columns.relevance.")
    if len(found.queries) > MAX_QUERIES:
        raise LayerclaimsError(f"{files[2]}: judges over {MAX_QUERIES:,} queries. Use a sample.")
    said = f"{len(empty):,} documents, with {len(grades) - len(kept):,} judgements, have no text"
    return replace(found, left_out=[*found.left_out, said]) if empty else found


def from_files(files: tuple[Path, Path, Path], spec: RetrievalSet) -> Collection:
    """From the documents, the queries and the judgements."""
    grades, rows = _grades(_judgements(files[2], spec), spec.decimal)
    queries, documents = _queries(files[1], spec), _documents(files[0], spec)
    asked, held = ({each.id for each in side} for side in (queries, documents))
    for where, (query, document) in zip(rows, grades, strict=True):
        _check_known(where, "query", query, asked, files[1])
        _check_known(where, "document", document, held, files[0])
    return _collection(documents, queries, grades, files)


def in_folder(folder: Path, split: str) -> tuple[Path, Path, Path]:
    """BEIR's three files."""
    return folder / "corpus.jsonl", folder / "queries.jsonl", folder / "qrels" / f"{split}.tsv"


def _once_each(path: Path, what: str, entries: list[Entry]) -> list[Entry]:
    """The first entry of each id, whose later rows must say the same."""
    found: dict[str, Entry] = {}
    for each in entries:
        first = found.setdefault(each.id, each)
        if first._replace(row=each.row) != each:
            differs = "text" if first.text != each.text else "group or segment"
            raise LayerclaimsError(
                f"{path}: row {each.row} gives the {what} {each.id!r:.80} another {differs} than "
                f"row {first.row} does. Make them agree, or give each its own id."
            )
    return list(found.values())


def from_table(path: Path, spec: RetrievalSet) -> Collection:
    """From rows of query, document and relevance. Where there are no ids, the texts serve."""
    query, document = _column(spec, "query", 1), _column(spec, "document", 2, *_TEXT)
    grade = _column(spec, "relevance", 3)
    sheet = Sheet.read(path, [query, document, grade], spec.dialect, JUDGEMENTS)
    wheres, texts = zip(*_texts(sheet, spec, document), strict=True)
    asked, numbers = sheet.texts(query, "query", MAX_CHARACTERS), [row for row, _ in sheet.rows]
    query_ids, document_ids = (
        sheet.texts(column, "id") if sheet.has(column := _column(spec, key, None)) else own
        for key, own in (("query_id", asked), ("document_id", texts))
    )
    rows = zip(query_ids, asked, numbers, _labels(sheet, spec), strict=True)
    queries = [Entry(own, text, row, *labels) for own, text, row, labels in rows]
    documents = [Entry(*each) for each in zip(document_ids, texts, numbers, strict=True)]
    cells = (cell for _, cell in sheet.cells(grade))
    grades, _ = _grades(zip(wheres, query_ids, document_ids, cells, strict=True), spec.decimal)
    sides = _once_each(path, "document", documents), _once_each(path, "query", queries)
    return _collection(*sides, grades, (path, path, path))
