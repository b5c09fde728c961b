"""Documents, queries and judgements, in an order that does not depend on their files'."""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from layerclaims._files import digest
from layerclaims.stats import searching
from layerclaims.stats.arrays import Array, floats


class Entry(NamedTuple):
    """A document or a query."""

    id: str
    text: str
    row: int
    group: str = ""
    segment: str = ""

    @property
    def name(self) -> str:
        """Its id; or its row, where its text stands for one."""
        return f"row {self.row}" if self.id == self.text.strip() else self.id


class Judged(NamedTuple):
    """Pairs of a query and a document, each by its place, and their grades."""

    owners: Array
    documents: Array
    grades: Array

    def where(self, mask: Array) -> "Judged":
        return Judged(*(each[mask] for each in self))


def fingerprint(records: Iterable[Any]) -> str:
    """A digest of many records, which are never all held as one text."""
    total, rest = hashlib.sha256(), iter(records)
    while some := list(itertools.islice(rest, 10_000)):
        total.update(json.dumps(some).encode())
    return total.hexdigest()


@dataclass(frozen=True)
class Collection:
    """Only judged queries are here.

    Documents are in descending order of id, since trec_eval gives a tie to the greater id. Those
    that are judged and cannot be searched are `absent`, and are numbered after the others.
    """

    documents: Sequence[Entry]
    absent: Sequence[str]
    queries: Sequence[Entry]
    judged: Judged
    files: tuple[str, str]  # of the documents and of the queries
    remarks: Sequence[str] = ()
    segments: Set[str] = frozenset()  # of all the file's queries
    read: int = 0  # documents, before any sample
    identical_ids: bool | None = None  # whether a query skips the document of its own id
    negatives: Array = field(default_factory=lambda: np.empty((0, 0), int))  # (queries, each)

    @classmethod
    def of(
        cls,
        documents: Iterable[Entry],
        queries: Iterable[Entry],
        grades: Mapping[tuple[str, str], float],
        files: tuple[str, str],
    ) -> Self:
        """`grades` are by the query's id and the document's."""
        ordered, named = sorted(documents, reverse=True), {document for _, document in grades}
        places = {each.id: place for place, each in enumerate(ordered) if each.id in named}
        absent, queries = sorted(named - places.keys()), sorted(queries)
        places |= {name: place for place, name in enumerate(absent, len(ordered))}
        owners = {query.id: place for place, query in enumerate(queries)}
        rows = sorted((owners[q], places[d], grade) for (q, d), grade in grades.items())
        owner, document, grade = floats(rows).reshape(-1, 3).T
        judged = Judged(owner.astype(int), document.astype(int), grade)
        return cls(ordered, absent, queries, judged, files, read=len(ordered))

    @property
    def ids(self) -> list[str]:
        """Of the documents, by their numbers."""
        return [*(each.id for each in self.documents), *self.absent]

    @property
    def relevant(self) -> Judged:
        return self.judged.where(self.judged.grades > 0)

    @property
    def reachable(self) -> Judged:
        return self.judged.where(self.judged.documents < len(self.documents))

    @functools.cached_property
    def own(self) -> Array:
        """For each query, the document that it skips; or -1.

        Unless `identical_ids` says, that has the query's id and its text, and is not relevant.
        """
        asked, found = {q.id: i for i, q in enumerate(self.queries)}, np.full(len(self.queries), -1)
        alike = [(asked[name], place) for place, name in enumerate(self.ids) if name in asked]
        for query, place in alike:
            text = self.documents[place].text.strip() if place < len(self.documents) else ""
            is_itself = bool(text) and text.endswith(self.queries[query].text.strip())
            if is_itself if self.identical_ids is None else self.identical_ids:
                found[query] = place
        if self.identical_ids is None:
            owners, documents, _ = self.relevant
            found[owners[found[owners] == documents]] = -1
        return found

    def pools(self, *, within: bool, judged_only: bool) -> Array:
        """How many documents each query ranks. `within` is as for a set of one table."""
        if judged_only or within:
            counted = self.judged.owners[self.judged.grades >= 0 if judged_only else slice(None)]
            return np.bincount(counted, minlength=len(self.queries))
        return np.full(len(self.queries), len(self.documents) + len(self.absent))

    @functools.cached_property
    def answered(self) -> Array:
        """The queries for which a relevant document can be found."""
        return np.unique(self.reachable.owners[self.reachable.grades > 0])

    def digest(self) -> str:
        """Of the documents, and of the `answered` queries with their reachable judgements."""
        rows = self.reachable.where(np.isin(self.reachable.owners, self.answered))
        rows = rows._replace(owners=np.searchsorted(self.answered, rows.owners))
        entries = itertools.chain(self.documents, (self.queries[q] for q in self.answered))
        texts = ((each.id, each.text.strip()) for each in entries)
        return fingerprint(itertools.chain(texts, np.column_stack(rows).tolist()))

    def rest(self) -> dict[str, str]:
        """A digest of what `digest` leaves out, if there is any."""
        is_other = ~np.isin(self.judged.owners, self.answered)
        rows = self.judged.where(is_other | (self.judged.documents >= len(self.documents)))
        queries = (self.queries[q]._replace(row=0) for q in np.unique(self.judged.owners[is_other]))
        records = itertools.chain(queries, self.absent, np.column_stack(rows).tolist())
        return {"rest": fingerprint(records)} if len(rows.owners) else {}

    def with_negatives(self, count: int) -> Self:
        """With each query's documents of highest BM25 that are not judged relevant."""
        texts = ([each.text for each in side] for side in (self.queries, self.documents))
        relevant, found = self.relevant, []
        for query, scores in enumerate(searching.bm25(*texts)):
            own = np.append(relevant.documents[relevant.owners == query], self.own[query])
            order = np.argsort(-scores.round(9), kind="stable")[: count + len(own)]
            found.append([*order[~np.isin(order, own)], *[-1] * count][:count])
        return replace(self, negatives=np.array(found))

    def sampled(self, size: int) -> Self:
        """The judged documents, the hard negatives, and others up to `size` by their ids' hash."""
        needed = {*self.reachable.documents.tolist(), *self.negatives[self.negatives >= 0].tolist()}
        others = (place for place in range(len(self.documents)) if place not in needed)
        drawn = sorted(others, key=lambda place: digest(self.documents[place].id))
        kept = sorted([*needed, *drawn[: max(size - len(needed), 0)]])
        numbers = np.append(kept, len(self.documents) + np.arange(len(self.absent)))
        return replace(
            self,
            documents=[self.documents[place] for place in kept],
            judged=self.judged._replace(documents=np.searchsorted(numbers, self.judged.documents)),
            negatives=np.where(self.negatives < 0, -1, np.searchsorted(kept, self.negatives)),
        )
