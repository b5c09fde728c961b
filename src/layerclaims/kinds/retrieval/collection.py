"""Documents, queries and judgements, in an order that does not depend on their files'."""

import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from layerclaims._files import digest
from layerclaims.stats import ranking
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
    """Only queries with a relevant document are here. `left_out` says what else was read.

    Documents are in descending order of id, since trec_eval gives a tie to the greater id.
    """

    documents: Sequence[Entry]
    queries: Sequence[Entry]
    judged: Judged
    files: tuple[str, str]  # of the documents and of the queries
    left_out: Sequence[str] = ()
    negatives: Array = field(default_factory=lambda: np.empty((0, 0), int))  # (queries, each)

    @classmethod
    def of(
        cls,
        documents: Iterable[Entry],
        queries: Sequence[Entry],
        grades: Mapping[tuple[str, str], float],
        files: tuple[str, str],
        asked: int,
    ) -> Self:
        """`grades` are by the query's id and the document's. The file has `asked` queries."""
        judged = {query for query, _ in grades}
        answered = {query for (query, _), grade in grades.items() if grade > 0}
        counts = {
            "no judgement": asked - len(judged),
            "no relevant document": len(judged) - len(answered),
        }
        left_out = [f"{n:,} of {asked:,} queries have {why}" for why, n in counts.items() if n]
        kept = sorted(query for query in queries if query.id in answered)
        ordered, named = sorted(documents, reverse=True), {document for _, document in grades}
        owners = {query.id: place for place, query in enumerate(kept)}
        places = {each.id: place for place, each in enumerate(ordered) if each.id in named}
        rows = sorted(
            (owners[q], places[d], grade) for (q, d), grade in grades.items() if q in owners
        )
        owner, document, grade = floats(rows).reshape(-1, 3).T
        return cls(
            ordered, kept, Judged(owner.astype(int), document.astype(int), grade), files, left_out
        )

    @property
    def relevant(self) -> Judged:
        return self.judged.where(self.judged.grades > 0)

    @functools.cached_property
    def own(self) -> Array:
        """For each query, the document that is the query itself, unless it is relevant; or -1."""
        asked, found = {q.id: i for i, q in enumerate(self.queries)}, np.full(len(self.queries), -1)
        for place, each in enumerate(self.documents):
            if each.id in asked and each.text.strip().endswith(
                self.queries[asked[each.id]].text.strip()
            ):
                found[asked[each.id]] = place
        owners, documents, _ = self.relevant
        found[owners[found[owners] == documents]] = -1
        return found

    def digest(self) -> str:
        texts = ((e.id, e.text.strip()) for e in itertools.chain(self.documents, self.queries))
        return fingerprint(itertools.chain(texts, np.column_stack(self.judged).tolist()))

    def with_negatives(self, count: int) -> Self:
        """With each query's documents of highest BM25 that are not judged relevant."""
        texts = ([each.text for each in side] for side in (self.queries, self.documents))
        relevant, found = self.relevant, []
        for query, scores in enumerate(ranking.bm25(*texts)):
            own = np.append(relevant.documents[relevant.owners == query], self.own[query])
            order = np.argsort(-scores.round(9), kind="stable")[: count + len(own)]
            found.append([*order[~np.isin(order, own)], *[-1] * count][:count])
        return replace(self, negatives=np.array(found))

    def sampled(self, size: int) -> Self:
        """The judged documents, the hard negatives, and others up to `size` by their ids' hash."""
        needed = {*self.judged.documents.tolist(), *self.negatives[self.negatives >= 0].tolist()}
        others = (place for place in range(len(self.documents)) if place not in needed)
        drawn = sorted(others, key=lambda place: digest(self.documents[place].id))
        kept = sorted([*needed, *drawn[: max(size - len(needed), 0)]])
        return replace(
            self,
            documents=[self.documents[place] for place in kept],
            judged=self.judged._replace(documents=np.searchsorted(kept, self.judged.documents)),
            negatives=np.where(self.negatives < 0, -1, np.searchsorted(kept, self.negatives)),
        )
