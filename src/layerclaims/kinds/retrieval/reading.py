"""A collection out of users' files. Every row is used or counted, or is named in an error."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from layerclaims._files import read_text
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import tables
from layerclaims.evidence.cells import Cells, filled, id_key, number_in, numbers, text_of
from layerclaims.evidence.columns import Column, Sheet
from layerclaims.evidence.tables import Dialect, Limit, too_many_rows
from layerclaims.kinds.retrieval.collection import Collection, Entry
from layerclaims.kinds.retrieval.schema import RetrievalSet

DOCUMENTS = JUDGEMENTS = Limit(1_000_000, 1_000_000_000)
QUERIES = Limit(1_000_000)  # in the file, as BEIR's hold those of every split
MAX_QUERIES = 100_000  # that are searched for
MAX_CHARACTERS = 100_000
_USUAL = {
    "query_id": ("query_id", "qid", "questionid", "topicid"),
    "document_id": ("document_id", "docid", "corpusid", "cid", "docno", "did", "pid", "passageid"),
    "query": ("query", "question", "querytext"),
    "document": ("document", "passage", "doc", "documenttext", "answer"),
    "title": ("title",),
    "relevance": ("relevance", "score", "rel", "grade", "label", "relevant", "rating", "judgement"),
}
_TEXT = ("text", "contents", "content", "body")
Grades = dict[tuple[str, str], float]


class File(NamedTuple):
    path: Path
    dialect: Dialect


class Judgements(NamedTuple):
    queries: Sequence[str]
    documents: Sequence[str]
    grades: Cells


def _column(spec: RetrievalSet, key: str, position: int | None, *also: str) -> Column:
    """`position` is where it stands in a file with no header, and `also` are other names."""
    given, usual = getattr(spec.columns, key), (*_USUAL[key], *also)
    return Column(f"columns.{key}", given, usual, position, shared=key.endswith("_id"))


def _has_text(cell: object) -> bool:
    return bool(text_of(cell)) and cell == cell  # as NaN is not


def _texts(sheet: Sheet, spec: RetrievalSet, text: Column) -> Iterator[str]:
    """Each document as it is written; or with titles, the trimmed title, a space and the text."""
    has_titles = sheet.has(title := _column(spec, "title", None))
    columns = (sheet.cells(each) for each in ([title, text] if has_titles else [text]))
    for cells in zip(*columns, strict=True):
        parts = [filled(where, c, "text", MAX_CHARACTERS) for where, c in cells if _has_text(c)]
        if not parts and not spec.skip_empty:
            raise LayerclaimsError(
                f"{cells[0][0]} has no text. Fill it in, or set skip_empty = true."
            )
        yield " ".join(map(str.strip, parts) if has_titles else parts)


def _query_entries(
    sheet: Sheet, spec: RetrievalSet, ids: Sequence[str], text: Column
) -> list[Entry]:
    blank = [""] * len(ids)
    groups = sheet.ids(Column("group", spec.group), "group") if spec.group else blank
    segments = sheet.classes(Column("segment", spec.segment), "segment") if spec.segment else blank
    texts, rows = sheet.texts(text, "query", MAX_CHARACTERS), dict(sheet.rows)
    return [Entry(*each) for each in zip(ids, texts, rows, groups, segments, strict=True)]


def _rows_by_id(sheet: Sheet, column: Column) -> dict[str, int]:
    rows: dict[str, int] = {}
    for name, (row, _) in zip(sheet.ids(column, "id"), sheet.rows, strict=True):
        if (first := rows.setdefault(name, row)) != row:
            raise LayerclaimsError(
                f"{sheet.path}: row {row} repeats the id {name!r:.80} of row {first}. "
                "Give it its own id, or delete the row."
            )
    return rows


def _check_width(sheet: Sheet, text: Column) -> None:
    if not isinstance(text.given, int):
        sheet.check_width(2, f"Say which is the text, as in {text.key} = {len(sheet.names)}")


def _documents(file: File, spec: RetrievalSet) -> list[Entry]:
    name, text = _column(spec, "document_id", 1, "id"), _column(spec, "document", 2, *_TEXT)
    sheet = Sheet.read(file.path, [name, text], file.dialect, DOCUMENTS)
    _check_width(sheet, text)
    rows = zip(_rows_by_id(sheet, name).items(), _texts(sheet, spec, text), strict=True)
    return [Entry(own, whole, row) for (own, row), whole in rows]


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


def _judgements(file: File, spec: RetrievalSet) -> Judgements:
    (path, dialect), top = file, []
    if path.is_file() and tables.type_of(path) not in (*tables.SELF_NAMING, ".xlsx"):
        numbered = enumerate(map(text_of, read_text(path, JUDGEMENTS.bytes).splitlines()), 1)
        lines = [(number, line) for number, line in numbered if line and line[0] != "#"]
        first = lines[0][1] if lines else ""
        is_data = not math.isnan(number_in("".join(first.split()[-1:])))
        spaced = (
            len(s.split()) == 4 and s.count("\t") != 2 and ", " not in s for _, s in lines[:2]
        )
        if any(spaced) and (is_data or first.split()[1:2] in (["0"], ["Q0"])):
            return _trec(path, lines)
        top = first.split("\t")
        dialect = replace(dialect, header=not is_data) if spec.folder else dialect
    keys = enumerate(("query_id", "document_id", "relevance"), 1)
    columns = [_column(spec, key, place, key.removesuffix("_id")) for place, key in keys]
    columns[:2] = [c._replace(given=None) if isinstance(c.given, int) else c for c in columns[:2]]
    if spec.folder and not all(column.places(top) for column in columns):  # as BEIR's loader does
        columns = [column._replace(given=column.position) for column in columns]
    sheet = Sheet.read(path, columns, dialect, JUDGEMENTS)
    sheet.check_width(3, "Give it one that names query_id, document_id and relevance")
    return Judgements(
        sheet.ids(columns[0], "id"), sheet.ids(columns[1], "id"), sheet.cells(columns[2])
    )


def _grades(judgements: Judgements, decimal: str | None) -> Grades:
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


def _known(
    ids: Sequence[str], grades: Cells, what: str, held: Iterable[str], path: Path
) -> list[str]:
    """Judged ids as the file of queries or documents spells them."""
    spelled = {name: name for name in held}
    if not spelled.keys() >= set(ids):
        spelled = {id_key(name): name for name in spelled} | spelled
    for name, (where, _) in zip(ids, grades, strict=True):
        if name not in spelled and id_key(name) not in spelled:
            raise LayerclaimsError(
                f"{where} judges the {what} {name!r:.80}, which {path} lacks. Add it, or delete "
                "the row. Ids are text, so 007 is not 7."
            )
    return [spelled.get(name) or spelled[id_key(name)] for name in ids]


def _collection(
    documents: list[Entry], queries: list[Entry], grades: Grades, files: Sequence[Path], asked: int
) -> Collection:
    empty = {each.id for each in documents if not each.text}
    kept = {pair: grade for pair, grade in grades.items() if pair[1] not in empty}
    names = str(files[0]), str(files[1])
    found = Collection.of((each for each in documents if each.text), queries, kept, names, asked)
    if not found.queries:
        raise LayerclaimsError(f"{files[2]}: no grade is above 0. Check columns.relevance.")
    if len(found.queries) > MAX_QUERIES:
        raise LayerclaimsError(f"{files[2]}: judges over {MAX_QUERIES:,} queries. Use a sample.")
    said = f"{len(empty):,} documents, with {len(grades) - len(kept):,} judgements, have no text"
    return replace(found, left_out=[*found.left_out, said]) if empty else found


def from_files(files: Sequence[File], spec: RetrievalSet) -> Collection:
    """From the documents, the queries and the judgements. Only judged queries are read."""
    of_documents, of_queries, of_judgements = files
    judged = _judgements(of_judgements, spec)
    name, text = _column(spec, "query_id", 1, "id"), _column(spec, "query", 2, *_TEXT)
    sheet = Sheet.read(of_queries.path, [name, text], of_queries.dialect, QUERIES)
    _check_width(sheet, text)
    rows, documents = _rows_by_id(sheet, name), _documents(of_documents, spec)
    held = (each.id for each in documents)
    judged = judged._replace(
        queries=_known(judged.queries, judged.grades, "query", rows, of_queries.path),
        documents=_known(judged.documents, judged.grades, "document", held, of_documents.path),
    )
    ids = sorted(set(judged.queries), key=rows.__getitem__)
    queries = _query_entries(sheet.only([rows[each] for each in ids]), spec, ids, text)
    grades = _grades(judged, of_judgements.dialect.decimal)
    return _collection(documents, queries, grades, [each.path for each in files], len(rows))


def in_folder(folder: Path, spec: RetrievalSet) -> list[File]:
    """BEIR's three files."""
    names = "corpus.jsonl", "queries.jsonl", f"qrels/{spec.split}.tsv"
    return [File(folder / name, spec.dialect) for name in names]


def _once_each(path: Path, what: str, entries: list[Entry]) -> list[Entry]:
    """The first entry of each id, whose later rows must say the same."""
    found: dict[str, Entry] = {}
    for each in entries:
        first = found.setdefault(each.id, each)
        if first.text.strip() != each.text.strip() or first[3:] != each[3:]:
            raise LayerclaimsError(
                f"{path}: row {each.row} repeats the {what} of row {first.row} with another text, "
                "group or segment. Make them agree, give each its own id, or delete the row."
            )
    return list(found.values())


def from_table(path: Path, spec: RetrievalSet) -> Collection:
    """From rows of query, document and relevance. Where there are no ids, the texts serve."""
    query, document = _column(spec, "query", 1), _column(spec, "document", 2, *_TEXT)
    grade = _column(spec, "relevance", 3)
    sheet = Sheet.read(path, [query, document, grade], spec.dialect, JUDGEMENTS)
    if not isinstance(grade.given, int):
        sheet.check_width(3, "Set columns.query, columns.document and columns.relevance")
    texts = list(_texts(sheet, spec, document))
    query_ids, document_ids = (
        sheet.ids(c, "id") if sheet.has(c := _column(spec, key, None)) else [*map(str.strip, own)]
        for key, own in (
            ("query_id", sheet.texts(query, "query", MAX_CHARACTERS)),
            ("document_id", texts),
        )
    )
    documents = [Entry(*each) for each in zip(document_ids, texts, dict(sheet.rows), strict=True)]
    queries = _once_each(path, "query", _query_entries(sheet, spec, query_ids, query))
    grades = _grades(Judgements(query_ids, document_ids, sheet.cells(grade)), spec.decimal)
    return _collection(
        _once_each(path, "document", documents), queries, grades, [path] * 3, len(queries)
    )
