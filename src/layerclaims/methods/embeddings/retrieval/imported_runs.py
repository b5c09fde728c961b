"""Turn another search system's TREC run into a ranking of one set's documents.

A run names queries and documents by their ids. Here those are matched to the set's numbers, and
whatever does not match is refused or counted in a remark.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.cells import id_key
from layerclaims.datasets.runs import IdColumn, TrecRun
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.methods.embeddings.retrieval.collection import RetrievalCollection
from layerclaims.stats.arrays import Array
from layerclaims.stats.ranking import Ranking

# If this many lines are in the order of the documents' ids, that is no accident.
_LINES_CHECKED_FOR_ORDER = 1_000_000


class ImportedRanking(NamedTuple):
    """A run's ranking, the fixture's arrays that describe its lists, and remarks about it."""

    ranking: Ranking
    list_arrays: Arrays
    remarks: list[Remark]


def run_files(path: Path, collections: Mapping[str, RetrievalCollection]) -> dict[str, Path]:
    """Find each set's run. A folder has a file for each set, and a single file serves them all."""
    if path.is_dir():
        files = {}
        for name in collections:
            compressed = path / f"{name}.run.gz"
            files[name] = compressed if compressed.exists() else path / f"{name}.run"
        return files

    query_ids = []
    for collection in collections.values():
        query_ids += collection.query_ids
    if len(set(query_ids)) < len(query_ids):
        file_names = ", ".join(f"{name}.run" for name in collections)
        raise LayerclaimsError(
            f"{path}: one file cannot hold the runs of all the sets, because their queries share "
            f"ids. Import a folder that holds {file_names}."
        )
    return dict.fromkeys(collections, path)


def rank(run: TrecRun, set_name: str, collection: RetrievalCollection) -> ImportedRanking:
    """Rank each judged query's documents by the run's scores, as `trec_eval -c` does."""
    query_count = len(collection.queries)
    document_ids = collection.ids
    # The run numbers its own distinct ids. These two arrays take its numbers to the set's.
    query_numbers = _match_ids(run, run.queries, collection.query_ids, "query", set_name)
    document_numbers = _match_ids(run, run.documents, document_ids, "document", set_name)
    line_queries = query_numbers[run.queries.numbers]
    line_documents = document_numbers[run.documents.numbers]
    run.refuse_repeats(line_queries, line_documents)

    is_judged_query = line_queries < query_count
    unknown_lines = np.empty(0, int)
    if collection.documents:  # A set without documents cannot tell which ones exist.
        unknown_lines = np.flatnonzero(is_judged_query & (line_documents >= len(document_ids)))
    if len(unknown_lines) and len(collection.documents) < collection.documents_in_file:
        raise LayerclaimsError(
            f"{run.path}: line {run.line_numbers[unknown_lines[0]]} ranks a document that the set "
            f"{set_name} leaves out. The run searched more documents than this study's models do, "
            "so the scores could not be compared. Remove the set's `sample`, or make the run from "
            "only the documents that `layerclaims stimuli` lists."
        )

    # The run's own numbers break ties as trec_eval does, even among documents that the set lacks.
    ranking = Ranking.of(line_queries, run.documents.numbers, run.scores, query_count)
    if not is_judged_query.all():
        ranking = ranking.take(ranking.owners < query_count)
    ranking = _without_self_matches(ranking, run, set_name, collection)
    list_arrays = _list_arrays(ranking, run, query_count)
    ranking = ranking._replace(documents=document_numbers[ranking.documents])

    clauses = _mismatches(query_numbers, query_count, len(unknown_lines))
    if _is_in_id_or_row_order(ranking, collection):
        # Such an order says nothing about relevance, so all of a list's documents count as tied.
        ranking = ranking._replace(scores=np.zeros(len(ranking.scores)))
        clauses.append(
            f"lists the documents of all its {np.sum(query_numbers < query_count):,} queries by id "
            "or by row, so they are treated as tied"
        )
    remarks = [Remark(f"its run for {set_name} {clause}") for clause in clauses]
    return ImportedRanking(ranking, list_arrays, remarks)


def _match_ids(
    run: TrecRun, run_ids: IdColumn, set_ids: Sequence[str], role: str, set_name: str
) -> Array:
    """Return the position among `set_ids` of each of a run's distinct ids.

    Each id that the set lacks gets a number of its own, from `len(set_ids)` upwards. `role` is
    "query" or "document".
    """
    example = run_ids.names[0].as_py()
    positions = run_ids.indices_among(_spellings(set_ids, example, role, set_name))
    if positions.max() < 0:
        first_id = run_ids.names[run_ids.numbers[0]].as_py()
        raise LayerclaimsError(
            f"{run.path}: has no {role} of the set {set_name}. For example, line "
            f"{run.line_numbers[0]} has the id {first_id!r:.80}, while the set has "
            f"{set_ids[0]!r:.80}. Use the same ids in both. Ids are compared as text, so 007 is "
            "not 7."
        )
    spare_numbers = len(set_ids) + np.arange(len(positions), dtype=np.int32)
    return np.where(positions < 0, spare_numbers, positions)


def _spellings(
    set_ids: Sequence[str], example: str, role: str, set_name: str
) -> Iterator[Sequence[str]]:
    """Yield the set's ids in each way that a run with the id `example` may have spelled them."""
    yield set_ids
    # pandas writes 7 as 7.0 if its column has a gap, and that may have happened on either side.
    if any(set_id.endswith((".0", ",0")) for set_id in set_ids):
        yield [id_key(set_id) for set_id in set_ids]
    if example.endswith(".0"):
        yield [f"{set_id}.0" for set_id in set_ids]
    # `layerclaims stimuli` lists ids with these prefixes.
    for prefix in (f"{role}:", f"{set_name}:{role}:"):
        if example.startswith(prefix):
            yield [prefix + set_id for set_id in set_ids]


def _without_self_matches(
    ranking: Ranking, run: TrecRun, set_name: str, collection: RetrievalCollection
) -> Ranking:
    """Apply `ignore_identical_ids` for a set that has no documents.

    Such a set does not know that a query is also a document, so the run's ids must show it. The
    ranking's documents still have the run's numbers.
    """
    if collection.documents or collection.identical_ids is False:
        return ranking
    query_with_same_id = run.documents.indices_among([collection.query_ids])
    is_self_match = query_with_same_id[ranking.documents] == ranking.owners
    if not is_self_match.any():
        return ranking
    if collection.identical_ids:
        return ranking.take(~is_self_match)

    # The registration does not say. That is harmless unless most queries find themselves first.
    misled_queries = set(ranking.owners[is_self_match & (ranking.ranks == 1)])
    document_ids = collection.ids
    relevant = collection.relevant
    for query, document in zip(relevant.queries, relevant.documents, strict=True):
        if document_ids[document] == collection.queries[query].id:
            misled_queries.discard(query)
    if len(misled_queries) > len(collection.queries) / 2:
        raise LayerclaimsError(
            f"{run.path}: most queries rank the document of their own id first, and it is not "
            f"relevant. Set stimuli.sets.{set_name}.ignore_identical_ids to true to skip those "
            "documents, or to false to count them."
        )
    return ranking


def _list_arrays(ranking: Ranking, run: TrecRun, query_count: int) -> Arrays:
    """Record each query's number of documents, and a hash of which they are, in any order.

    The hashes later show whether two runs merely reorder the same lists, as two rerankers do.
    """
    lengths = np.bincount(ranking.owners, minlength=query_count).astype(np.uint32)
    document_hashes = run.documents.hashes().astype(np.uint32)
    list_hashes = np.zeros(query_count, np.uint32)
    np.add.at(list_hashes, ranking.owners, document_hashes[ranking.documents])
    return {"listed": lengths, "lists": list_hashes}


def _mismatches(query_numbers: Array, query_count: int, unknown_line_count: int) -> list[str]:
    """Say how the run's queries and documents differ from the set's, in clauses for remarks."""
    missing_count = query_count - np.sum(query_numbers < query_count)
    unjudged_count = np.sum(query_numbers >= query_count)
    clauses = []
    if missing_count:
        clauses.append(
            f"lacks {missing_count:,} of the {query_count:,} judged queries, which score 0"
        )
    if unjudged_count:
        clauses.append(f"has {unjudged_count:,} queries that are not judged, and do not count")
    if unknown_line_count:
        clauses.append(
            f"has {unknown_line_count:,} lines of documents that the set lacks, which count as "
            "unjudged"
        )
    return clauses


def _is_in_id_or_row_order(ranking: Ranking, collection: RetrievalCollection) -> bool:
    """Say whether every list simply follows the documents' ids, or their rows in their file."""
    id_order = np.arange(len(collection.documents) + len(collection.absent))
    row_order = np.array([document.row for document in collection.documents], int)
    return _is_sorted_by(ranking, id_order) or _is_sorted_by(ranking, row_order)


def _is_sorted_by(ranking: Ranking, keys: Array) -> bool:
    """Say whether all the lists rise, or all fall, in `keys`, which go by document number."""
    entries_with_key = np.flatnonzero(ranking.documents < len(keys))
    checked = ranking.take(entries_with_key[:_LINES_CHECKED_FOR_ORDER])
    is_same_query = np.diff(checked.owners) == 0
    steps = np.diff(keys[checked.documents])[is_same_query]
    return len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())
