"""A collection out of users' files. Every row is used or counted, or is named in an error."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy import special

from layerclaims._files import digest
from layerclaims.datasets.cells import Cells, filled, id_key, label_key, text_of
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.delimited import Row
from layerclaims.datasets.tables import Limit
from layerclaims.errors import LayerclaimsError, TooLarge
from layerclaims.methods.embeddings.retrieval.collection import Collection, Entry
from layerclaims.methods.embeddings.retrieval.judgements import (
    JUDGEMENTS,
    File,
    Grades,
    Judgements,
    column_for,
    grades_of,
    read_judgements,
)
from layerclaims.methods.embeddings.retrieval.schema import RetrievalSet

DOCUMENTS = Limit(1_000_000, 1_000_000_000)
SAMPLED_BYTES = 100_000_000_000
QUERIES = Limit(1_000_000)  # in the file, as BEIR's hold those of every split
MAX_QUERIES = 100_000  # that are searched for
MAX_CHARACTERS = 100_000
_TEXT = ("text", "contents", "content", "body")


def _has_text(cell: object) -> bool:
    return bool(text_of(cell)) and cell == cell  # as NaN is not


def _texts(sheet: Sheet, spec: RetrievalSet, text: Column) -> Iterator[str]:
    """Each document as it is written; or with titles, the trimmed title, a space and the text."""
    has_titles = sheet.has(title := column_for(spec, "title", None))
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


class _Sampler:
    """Keeps the judged documents, and those others whose ids' hashes sort first."""

    def __init__(self, name: Column, judged: Set[str], size: int) -> None:
        self.name, self.judged, self.size, self.read = name, set(map(id_key, judged)), size, 0

    def __call__(self, names: Sequence[Any], rows: Iterable[Row]) -> list[Row]:
        kept, rows = [], iter(rows)
        first = list(itertools.islice(rows, 1))  # as JSON Lines has no names before it
        given = self.name.given if isinstance(self.name.given, int) else 1
        place = [*self.name.places(names), given - 1][0]

        def others() -> Iterator[tuple[str, Row]]:
            for self.read, row in enumerate(itertools.chain(first, rows), 1):
                name = text_of(row[1][place]) if place < len(row[1]) else ""
                if id_key(name) in self.judged:
                    kept.append(row)
                else:
                    yield digest(name), row

        drawn = heapq.nsmallest(self.size, others())
        return sorted([*kept, *(row for _, row in drawn[: max(self.size - len(kept), 0)])])


def _documents(file: File, spec: RetrievalSet, judged: Set[str]) -> tuple[list[Entry], int]:
    """With the number in the file. One that is past the limit is sampled as it is read."""
    name, text = column_for(spec, "document_id", 1, "id"), column_for(spec, "document", 2, *_TEXT)
    sampler = _Sampler(name, judged, spec.sample or 0)
    try:
        sheet = Sheet.read(file.path, [name, text], file.dialect, DOCUMENTS)
    except TooLarge as error:
        if not spec.sample or spec.hard_negatives:
            cause = str(error).rpartition(". ")[0]
            raise TooLarge(
                f"{cause}. Set `sample`, without hard_negatives; or for runs alone, leave it out."
            ) from None
        limit = Limit(DOCUMENTS.rows, SAMPLED_BYTES, sampler)
        sheet = Sheet.read(file.path, [name, text], file.dialect, limit)
    _check_width(sheet, text)
    rows = zip(_rows_by_id(sheet, name).items(), _texts(sheet, spec, text), strict=True)
    return [Entry(own, whole, row) for (own, row), whole in rows], sampler.read or len(sheet.rows)


def _spelled(ids: Sequence[str], held: Iterable[str]) -> list[str]:
    """Judged ids as the file of queries or documents spells them, if it has them."""
    spelled = {name: name for name in held}
    if not spelled.keys() >= set(ids):
        spelled = {id_key(name): name for name in spelled} | spelled
    return [spelled.get(name) or spelled.get(id_key(name), name) for name in ids]


def _refuse_unknown(
    ids: Sequence[str], grades: Cells, what: str, held: Set[str], path: Path, otherwise: str = ""
) -> None:
    for name, (where, _) in zip(ids, grades, strict=True):
        if name not in held:
            raise LayerclaimsError(
                f"{where} judges the {what} {name!r:.80}, which {path} lacks. Add it, or delete "
                f"the row{otherwise}. Ids are text, so 007 is not 7."
            )


def _remarks(found: Collection, empty: Set[str]) -> Iterator[str]:
    if barren := len(found.queries) - len(set(found.relevant.owners)):
        yield f"{barren:,} of {len(found.queries):,} queries have nothing relevant, and score 0"
    if empty:
        yield f"skip_empty leaves out {len(empty):,} documents with no text, which no search finds"
    if found.documents and (lacking := len(set(found.absent) - empty)):
        yield f"absent_documents counts {lacking:,} judged documents that it lacks as misses"
    if own := int((found.own >= 0).sum()):
        yield f"ignore_identical_ids makes {own:,} queries skip the document of their own id"


def _collection(
    documents: list[Entry],
    queries: list[Entry],
    grades: Grades,
    files: Sequence[Path],
    spec: RetrievalSet,
) -> Collection:
    names, rule = (str(files[0]), str(files[1])), spec.ignore_identical_ids
    found = Collection.of((each for each in documents if each.text), queries, grades, names)
    found = replace(found, identical_ids=True if spec.folder and rule is None else rule)
    owners, relevant, _ = found.relevant
    if not len(owners):
        raise LayerclaimsError(f"{files[2]}: no grade is above 0. Check columns.relevance.")
    if len(found.queries) > MAX_QUERIES:
        raise LayerclaimsError(f"{files[2]}: judges over {MAX_QUERIES:,} queries. Use a sample.")
    lost, by_accident = (found.own[owners] == relevant).sum(), len(owners) / len(found.ids)
    if rule is None and lost and special.gammainc(lost, by_accident) < 1e-3:  # Poisson's tail
        raise LayerclaimsError(
            f"{files[2]}: {lost:,} queries have the id of a relevant document, which BEIR would "
            "skip. Set ignore_identical_ids = false; or for BEIR's figures, true."
        )
    return replace(found, remarks=[*_remarks(found, {e.id for e in documents if not e.text})])


def _queries(
    file: File, spec: RetrievalSet, judged: Judgements
) -> tuple[list[str], list[Entry], Set[str], int]:
    """The judgements' queries as the file spells them; their entries; all its segments and rows."""
    name, text = column_for(spec, "query_id", 1, "id"), column_for(spec, "query", 2, *_TEXT)
    sheet = Sheet.read(file.path, [name, text], file.dialect, QUERIES)
    _check_width(sheet, text)
    spelled = _spelled(judged.queries, rows := _rows_by_id(sheet, name))
    _refuse_unknown(spelled, judged.grades, "query", rows.keys(), file.path)
    ids = sorted(set(spelled), key=rows.__getitem__)
    if not spec.skip_unjudged and len(ids) < len(rows):
        raise LayerclaimsError(
            f"{file.path}: row {min(rows[each] for each in rows.keys() - ids)} has no judgement. "
            "Judge it, delete the row, or set skip_unjudged = true."
        )
    entries = _query_entries(sheet.only([rows[each] for each in ids]), spec, ids, text)
    segments = {label_key(each.segment): each.segment for each in entries if spec.segment}
    for _, cell in sheet.cells(Column("segment", spec.segment)) if spec.segment else ():
        if _has_text(cell):
            segments.setdefault(label_key(cell), text_of(cell))
    return spelled, entries, set(segments.values()), len(rows)


def from_files(
    of_documents: File | None, of_queries: File | None, of_judgements: File, spec: RetrievalSet
) -> Collection:
    """Only judged queries are read."""
    judged, documents, read = read_judgements(of_judgements, spec), list[Entry](), 0
    queries = [Entry(name, "", row) for row, name in enumerate(dict.fromkeys(judged.queries))]
    segments: Set[str] = set()
    asked = len(queries)
    if of_queries:
        spelled, queries, segments, asked = _queries(of_queries, spec, judged)
        judged = judged._replace(queries=spelled)
    if of_documents:
        documents, read = _documents(of_documents, spec, set(judged.documents))
        held = {each.id for each in documents}
        judged = judged._replace(documents=_spelled(judged.documents, held))
        if not spec.absent_documents:
            how = "; or to count it as a miss, set absent_documents = true"
            _refuse_unknown(*judged[1:], "document", held, of_documents.path, how)
    paths = [(each or of_judgements).path for each in (of_documents, of_queries, of_judgements)]
    grades = grades_of(judged, of_judgements.dialect.decimal)
    found = _collection(documents, queries, grades, paths, spec)
    said = (
        f"skip_unjudged leaves out {asked - len(queries):,} of {asked:,} queries, with no judgement"
    )
    remarks = [said] * (asked > len(queries))
    return replace(found, remarks=[*remarks, *found.remarks], segments=segments, read=read)


def in_folder(folder: Path, spec: RetrievalSet) -> tuple[File, File, File]:
    """BEIR's three files."""
    names = "corpus.jsonl", "queries.jsonl", f"qrels/{spec.split}.tsv"
    documents, queries, judgements = (File(folder / name, spec.dialect) for name in names)
    return documents, queries, judgements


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
    query, document = column_for(spec, "query", 1), column_for(spec, "document", 2, *_TEXT)
    grade = column_for(spec, "relevance", 3)
    sheet = Sheet.read(path, [query, document, grade], spec.dialect, JUDGEMENTS)
    if not isinstance(grade.given, int):
        sheet.check_width(3, "Set columns.query, columns.document and columns.relevance")
    texts = list(_texts(sheet, spec, document))
    query_ids, document_ids = (
        sheet.ids(c, "id")
        if sheet.has(c := column_for(spec, key, None))
        else [*map(str.strip, own)]
        for key, own in (
            ("query_id", sheet.texts(query, "query", MAX_CHARACTERS)),
            ("document_id", texts),
        )
    )
    documents = [Entry(*each) for each in zip(document_ids, texts, dict(sheet.rows), strict=True)]
    queries = _once_each(path, "query", _query_entries(sheet, spec, query_ids, query))
    grades = grades_of(Judgements(query_ids, document_ids, sheet.cells(grade)), spec.decimal)
    return _collection(_once_each(path, "document", documents), queries, grades, [path] * 3, spec)
