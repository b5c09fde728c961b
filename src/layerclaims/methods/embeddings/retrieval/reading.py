"""Read a collection for retrieval out of the user's files.

`from_files` takes documents, queries and judgements from a file each, and `from_table` takes them
from one table with a judgement in each row. Every row is used, is counted in a remark, or is named
in an error.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from scipy import special

from layerclaims._files import digest
from layerclaims.datasets.cells import (
    Cells,
    id_key,
    is_empty,
    label_key,
    required_text,
    trimmed_text,
)
from layerclaims.datasets.columns import Column
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, NumberedRow, SizeLimit
from layerclaims.errors import LayerclaimsError, TooLarge
from layerclaims.methods.embeddings.retrieval.collection import RetrievalCollection, RetrievalText
from layerclaims.methods.embeddings.retrieval.judgements import (
    JUDGEMENT_LIMIT,
    CollectionFile,
    Grades,
    Judgements,
    column_for,
    grades_of,
    read_judgements,
)
from layerclaims.methods.embeddings.retrieval.schema import RetrievalSet

DOCUMENT_LIMIT = SizeLimit(rows=1_000_000, bytes=1_000_000_000)
MAX_SAMPLED_BYTES = 100_000_000_000  # A file of documents may be this large if it is sampled.
QUERY_LIMIT = SizeLimit(rows=1_000_000)  # BEIR's file of queries holds those of every split.
MAX_JUDGED_QUERIES = 100_000
MAX_CHARACTERS = 100_000
_TEXT_NAMES = ("text", "contents", "content", "body")


# Ids


def _row_numbers_by_id(table: DataTable, id_column: Column) -> dict[str, int]:
    """Map each id to its row's number, in the table's order. No two rows may share an id."""
    row_numbers: dict[str, int] = {}
    for entry_id, row in zip(table.ids(id_column, "id"), table.row_numbers, strict=True):
        first_row = row_numbers.setdefault(entry_id, row)
        if first_row != row:
            raise LayerclaimsError(
                f"{table.path}: row {row} repeats the id {entry_id!r:.80} of row {first_row}. "
                "Give it its own id, or delete the row."
            )
    return row_numbers


def _respell_ids(judged_ids: Sequence[str], known_ids: Iterable[str]) -> list[str]:
    """Spell the judgements' ids as the file of queries or documents does, so that 7.0 finds 7."""
    spellings = {known_id: known_id for known_id in known_ids}
    if not spellings.keys() >= set(judged_ids):
        spellings = {id_key(known_id): known_id for known_id in spellings} | spellings
    return [
        spellings.get(judged_id) or spellings.get(id_key(judged_id), judged_id)
        for judged_id in judged_ids
    ]


def _refuse_unknown_ids(
    judged_ids: Sequence[str],
    grade_cells: Cells,
    known_ids: Set[str],
    *,
    what: str,
    path: Path,
    other_remedy: str = "",
) -> None:
    """Refuse the first judgement of a query or document that the file at `path` does not have."""
    for judged_id, (where, _) in zip(judged_ids, grade_cells, strict=True):
        if judged_id not in known_ids:
            raise LayerclaimsError(
                f"{where} judges the {what} {judged_id!r:.80}, which {path} lacks. Add it, or "
                f"delete the row{other_remedy}. Ids are text, so 007 is not 7."
            )


def _refuse_to_guess_text_column(table: DataTable, text_column: Column) -> None:
    """Refuse a file with no header and more than an id and a text, unless the user chose one."""
    if not text_column.is_chosen_by_position:
        remedy = f"Say which is the text, as in {text_column.setting} = {len(table.names)}"
        table.check_width(2, remedy)


# Documents


def _document_texts(table: DataTable, spec: RetrievalSet, text_column: Column) -> list[str]:
    """Return each document as it is written, or "" for an empty one that may be skipped.

    If there are titles, a document is its trimmed title, a space and its trimmed text, as in BEIR.
    """
    title_column = column_for(spec, "title")
    has_titles = table.should_read(title_column)
    columns = [title_column, text_column] if has_titles else [text_column]
    texts = []
    for row_cells in zip(*map(table.cells, columns), strict=True):
        parts = []
        for where, cell in row_cells:
            if not is_empty(cell):
                part = required_text(where, cell, "text", MAX_CHARACTERS)
                parts.append(part.strip() if has_titles else part)
        if not parts and not spec.skip_empty:
            where, _ = row_cells[0]
            raise LayerclaimsError(f"{where} has no text. Fill it in, or set skip_empty = true.")
        texts.append(" ".join(parts))
    return texts


class _DocumentSampler:
    """Samples a file of documents that is too large to hold, as the file is read.

    It keeps every judged document, and fills the sample with the others whose ids have the lowest
    hashes. `RetrievalCollection.sampled` would pick the same ones from the whole file.
    """

    def __init__(self, id_column: Column, judged_ids: Set[str], sample_size: int) -> None:
        self._id_column = id_column
        self._judged_keys = set(map(id_key, judged_ids))
        self._sample_size = sample_size
        self.rows_read = 0

    def _id_index(self, names: Sequence[Any]) -> int:
        """Find the column of ids. A file with no header has no `names` to find it by."""
        matches = self._id_column.indices_in(names)
        if matches:
            return matches[0]
        if isinstance(self._id_column.chosen, int):
            return self._id_column.chosen - 1
        return 0

    def __call__(self, names: Sequence[Any], rows: Iterable[NumberedRow]) -> list[NumberedRow]:
        rows = iter(rows)
        first_rows = list(itertools.islice(rows, 1))  # JSON has no names until a row has been read.
        id_index = self._id_index(names)
        judged_rows = []

        def unjudged_rows_with_hashes() -> Iterator[tuple[str, NumberedRow]]:
            """Go through the file once, and set the judged rows aside on the way."""
            self.rows_read = 0
            for row in itertools.chain(first_rows, rows):
                self.rows_read += 1
                document_id = trimmed_text(row.cells[id_index]) if id_index < len(row.cells) else ""
                if id_key(document_id) in self._judged_keys:
                    judged_rows.append(row)
                else:
                    yield digest(document_id), row

        lowest = heapq.nsmallest(self._sample_size, unjudged_rows_with_hashes())
        room = max(self._sample_size - len(judged_rows), 0)
        drawn_rows = [row for _, row in lowest[:room]]
        return sorted([*judged_rows, *drawn_rows], key=lambda row: row.number)


def _read_documents(
    file: CollectionFile, spec: RetrievalSet, judged_ids: Set[str]
) -> tuple[list[RetrievalText], int]:
    """Return the documents, and how many the file has. A file past the limit is sampled."""
    id_column = column_for(spec, "document_id", 1, ["id"])
    text_column = column_for(spec, "document", 2, _TEXT_NAMES)
    try:
        table = read_table(file.path, [id_column, text_column], file.dialect, DOCUMENT_LIMIT)
        document_count = len(table)
    except TooLarge as error:
        if not spec.sample or spec.hard_negatives:  # Hard negatives come from the whole file.
            cause, _, _usual_remedy = str(error).rpartition(". ")
            raise TooLarge(
                f"{cause}. Set `sample`, without hard_negatives; or if you only import runs, "
                "leave the documents out."
            ) from None
        sampler = _DocumentSampler(id_column, judged_ids, spec.sample)
        limit = SizeLimit(DOCUMENT_LIMIT.rows, MAX_SAMPLED_BYTES, sampler)
        table = read_table(file.path, [id_column, text_column], file.dialect, limit)
        document_count = sampler.rows_read or len(table)
    _refuse_to_guess_text_column(table, text_column)
    ids = _row_numbers_by_id(table, id_column)
    texts = _document_texts(table, spec, text_column)
    return list(map(RetrievalText, ids, texts, table.row_numbers)), document_count


# Queries


class _QueryFile(NamedTuple):
    """What a file of queries holds.

    Attributes
    ----------
    judged_queries : The queries that have a judgement, in the file's order.
    judged_ids : The query of each judgement, spelled as this file spells it.
    segments, row_count : The segments and the number of all the queries, judged or not.
    """

    judged_queries: list[RetrievalText]
    judged_ids: Sequence[str]
    segments: Set[str]
    row_count: int


def _query_entries(
    table: DataTable, spec: RetrievalSet, ids: Sequence[str], text_column: Column
) -> list[RetrievalText]:
    """Build a query from each row of a table, with its group and segment if the set names them."""
    groups = segments = [""] * len(table)
    if spec.group:
        groups = table.ids(Column("group", spec.group), "group")
    if spec.segment:
        segments = table.classes(Column("segment", spec.segment), "segment")
    texts = table.texts(text_column, "query", MAX_CHARACTERS)
    return list(map(RetrievalText, ids, texts, table.row_numbers, groups, segments))


def _all_segments(
    table: DataTable, spec: RetrievalSet, judged_queries: list[RetrievalText]
) -> set[str]:
    """Name the segments of all the file's queries, each spelled as its judged queries spell it."""
    if not spec.segment:
        return set()
    spellings = {label_key(query.segment): query.segment for query in judged_queries}
    for cell in table.values(Column("segment", spec.segment)):
        if not is_empty(cell):
            spellings.setdefault(label_key(cell), trimmed_text(cell))
    return set(spellings.values())


def _read_queries(file: CollectionFile, spec: RetrievalSet, judgements: Judgements) -> _QueryFile:
    """Read the queries that have a judgement, and refuse a judgement of any that the file lacks."""
    id_column = column_for(spec, "query_id", 1, ["id"])
    text_column = column_for(spec, "query", 2, _TEXT_NAMES)
    table = read_table(file.path, [id_column, text_column], file.dialect, QUERY_LIMIT)
    _refuse_to_guess_text_column(table, text_column)
    row_numbers = _row_numbers_by_id(table, id_column)
    judged_ids = _respell_ids(judgements.query_ids, row_numbers)
    _refuse_unknown_ids(
        judged_ids, judgements.grade_cells, row_numbers.keys(), what="query", path=file.path
    )

    distinct_ids = sorted(set(judged_ids), key=row_numbers.__getitem__)
    if len(distinct_ids) < len(table) and not spec.skip_unjudged:
        unjudged_ids = row_numbers.keys() - distinct_ids
        first_unjudged = min(row_numbers[query_id] for query_id in unjudged_ids)
        raise LayerclaimsError(
            f"{file.path}: row {first_unjudged} has no judgement. "
            "Judge it, delete the row, or set skip_unjudged = true."
        )
    judged_rows = table.with_rows([row_numbers[query_id] for query_id in distinct_ids])
    queries = _query_entries(judged_rows, spec, distinct_ids, text_column)
    return _QueryFile(queries, judged_ids, _all_segments(table, spec, queries), len(table))


def _queries_without_texts(judgements: Judgements) -> _QueryFile:
    """Stand in for the file of queries, in a set that only evaluates other systems' runs."""
    distinct_ids = dict.fromkeys(judgements.query_ids)
    queries = [RetrievalText(query_id, "", row) for row, query_id in enumerate(distinct_ids)]
    return _QueryFile(queries, judgements.query_ids, set(), len(queries))


# The collection


def _remarks(collection: RetrievalCollection, empty_ids: Set[str]) -> Iterator[str]:
    """Say what the set's settings left out, and which queries cannot score."""
    query_count = len(collection.queries)
    unanswerable = query_count - len(set(collection.relevant.queries))
    if unanswerable:
        yield f"{unanswerable:,} of {query_count:,} queries have nothing relevant, and score 0"
    if empty_ids:
        yield (
            f"skip_empty leaves out {len(empty_ids):,} documents with no text, "
            "which no search finds"
        )
    absent = len(set(collection.absent) - empty_ids)
    if collection.documents and absent:
        yield f"absent_documents counts {absent:,} judged documents that it lacks as misses"
    skipping = int((collection.skipped_documents >= 0).sum())
    if skipping:
        yield f"ignore_identical_ids makes {skipping:,} queries skip the document of their own id"


def _refuse_hidden_answers(collection: RetrievalCollection, judgements_path: Path) -> None:
    """Refuse BEIR's rule as a default, if it would hide more answers than chance explains.

    BEIR skips the document that has the query's own id. That is ruinous where each question is
    numbered as its answer is, and harmless where a few ids coincide by accident.
    """
    relevant = collection.relevant
    hidden = (collection.skipped_documents[relevant.queries] == relevant.documents).sum()
    expected_by_chance = len(relevant.queries) / len(collection.ids)
    # The regularised gamma function gives the chance that a Poisson count is `hidden` or more.
    if hidden and special.gammainc(hidden, expected_by_chance) < 1e-3:
        raise LayerclaimsError(
            f"{judgements_path}: {hidden:,} queries have the id of a relevant document, which BEIR "
            "would skip. Set ignore_identical_ids = false; or for BEIR's figures, true."
        )


def _build_collection(
    documents: list[RetrievalText],
    queries: list[RetrievalText],
    grades: Grades,
    spec: RetrievalSet,
    *,
    documents_path: Path,
    queries_path: Path,
    judgements_path: Path,
) -> RetrievalCollection:
    """Join the three parts and check the whole. Documents with no text are left out."""
    searchable = (document for document in documents if document.text)
    collection = RetrievalCollection.of(
        searchable, queries, grades, (str(documents_path), str(queries_path))
    )
    follows_beir = bool(spec.folder) and spec.ignore_identical_ids is None
    identical_ids = True if follows_beir else spec.ignore_identical_ids
    collection = replace(collection, identical_ids=identical_ids)

    if not len(collection.relevant.queries):
        raise LayerclaimsError(f"{judgements_path}: no grade is above 0. Check columns.relevance.")
    if len(collection.queries) > MAX_JUDGED_QUERIES:
        raise LayerclaimsError(
            f"{judgements_path}: judges over {MAX_JUDGED_QUERIES:,} queries. Use a sample."
        )
    if spec.ignore_identical_ids is None:
        _refuse_hidden_answers(collection, judgements_path)
    empty_ids = {document.id for document in documents if not document.text}
    return replace(collection, remarks=list(_remarks(collection, empty_ids)))


def from_files(
    document_file: CollectionFile | None,
    query_file: CollectionFile | None,
    judgement_file: CollectionFile,
    spec: RetrievalSet,
) -> RetrievalCollection:
    """Read a collection from its three files. Only the queries that have a judgement are kept.

    A set that only evaluates other systems' runs may lack the documents and the queries.
    """
    judgements = read_judgements(judgement_file, spec)
    if query_file:
        queries = _read_queries(query_file, spec, judgements)
    else:
        queries = _queries_without_texts(judgements)
    judgements = judgements._replace(query_ids=queries.judged_ids)

    documents: list[RetrievalText] = []
    document_count = 0
    if document_file:
        documents, document_count = _read_documents(
            document_file, spec, set(judgements.document_ids)
        )
        known_ids = {document.id for document in documents}
        judgements = judgements._replace(
            document_ids=_respell_ids(judgements.document_ids, known_ids)
        )
        if not spec.absent_documents:
            _refuse_unknown_ids(
                judgements.document_ids,
                judgements.grade_cells,
                known_ids,
                what="document",
                path=document_file.path,
                other_remedy="; or to count it as a miss, set absent_documents = true",
            )

    collection = _build_collection(
        documents,
        queries.judged_queries,
        grades_of(judgements, judgement_file.dialect.decimal),
        spec,
        documents_path=(document_file or judgement_file).path,
        queries_path=(query_file or judgement_file).path,
        judgements_path=judgement_file.path,
    )
    remarks = list(collection.remarks)
    unjudged = queries.row_count - len(queries.judged_queries)
    if unjudged:
        counts = f"{unjudged:,} of {queries.row_count:,}"
        remarks.insert(0, f"skip_unjudged leaves out {counts} queries, with no judgement")
    return replace(
        collection, remarks=remarks, segments=queries.segments, documents_in_file=document_count
    )


def in_folder(
    folder: Path, spec: RetrievalSet
) -> tuple[CollectionFile, CollectionFile, CollectionFile]:
    """Name the documents, queries and judgements of a folder that is laid out as BEIR's are."""
    return (
        CollectionFile(folder / "corpus.jsonl", spec.dialect),
        CollectionFile(folder / "queries.jsonl", spec.dialect),
        CollectionFile(folder / f"qrels/{spec.split}.tsv", spec.dialect),
    )


def _without_repeats(path: Path, what: str, entries: list[RetrievalText]) -> list[RetrievalText]:
    """Keep the first entry of each id. Any later row with that id must agree with it."""

    def content(entry: RetrievalText) -> tuple[str, str, str]:
        return entry.text.strip(), entry.group, entry.segment

    first_entries: dict[str, RetrievalText] = {}
    for entry in entries:
        first = first_entries.setdefault(entry.id, entry)
        if content(entry) != content(first):
            raise LayerclaimsError(
                f"{path}: row {entry.row} repeats the {what} of row {first.row} with another text, "
                "group or segment. Make them agree, give each its own id, or delete the row."
            )
    return list(first_entries.values())


def _ids_or_texts(table: DataTable, id_column: Column, texts: Sequence[str]) -> list[str]:
    """Read a column of ids. If the table has none, the trimmed texts serve as ids."""
    if table.should_read(id_column):
        return table.ids(id_column, "id")
    return [text.strip() for text in texts]


def from_table(path: Path, spec: RetrievalSet) -> RetrievalCollection:
    """Read a collection from one table, which has a query, a document and a grade in each row."""
    query_column = column_for(spec, "query", 1)
    document_column = column_for(spec, "document", 2, _TEXT_NAMES)
    grade_column = column_for(spec, "relevance", 3)
    needed = [query_column, document_column, grade_column]
    table = read_table(path, needed, spec.dialect, JUDGEMENT_LIMIT)
    if not grade_column.is_chosen_by_position:
        table.check_width(3, "Set columns.query, columns.document and columns.relevance")

    document_texts = _document_texts(table, spec, document_column)
    query_texts = table.texts(query_column, "query", MAX_CHARACTERS)
    query_ids = _ids_or_texts(table, column_for(spec, "query_id"), query_texts)
    document_ids = _ids_or_texts(table, column_for(spec, "document_id"), document_texts)

    queries = _without_repeats(path, "query", _query_entries(table, spec, query_ids, query_column))
    grades = grades_of(Judgements(query_ids, document_ids, table.cells(grade_column)), spec.decimal)
    documents = list(map(RetrievalText, document_ids, document_texts, table.row_numbers))
    return _build_collection(
        _without_repeats(path, "document", documents),
        queries,
        grades,
        spec,
        documents_path=path,
        queries_path=path,
        judgements_path=path,
    )
