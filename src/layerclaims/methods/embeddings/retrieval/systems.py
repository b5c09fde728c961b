"""Another system's run, as a ranking of one set's documents."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.cells import id_key
from layerclaims.datasets.runs import Ids, Run
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.methods.embeddings.retrieval.collection import Collection
from layerclaims.stats.arrays import Array
from layerclaims.stats.ranking import Ranking

_ENOUGH = 1_000_000  # lines, which no order of relevance could follow by accident


def files(path: Path, collections: Mapping[str, Collection]) -> dict[str, Path]:
    """Each set's run: its own in a folder, or the one file."""
    if path.is_dir():
        zipped = {name: path / f"{name}.run.gz" for name in collections}
        return {name: z if z.exists() else z.with_suffix("") for name, z in zipped.items()}
    ids = [query.id for each in collections.values() for query in each.queries]
    if len(set(ids)) < len(ids):
        raise LayerclaimsError(
            f"{path}: cannot serve every set, as their queries share ids. Import a folder that "
            f"holds {', '.join(f'{name}.run' for name in collections)}."
        )
    return dict.fromkeys(collections, path)


def _numbered(run: Run, ids: Ids, known: Sequence[str], role: str, name: str) -> Array:
    """Each distinct id's place among those known. The others are numbered after them."""

    def spellings() -> Iterator[Sequence[str]]:
        yield known
        if any(each.endswith((".0", ",0")) for each in known):
            yield [id_key(each) for each in known]
        if ids.names[0].as_py().endswith(".0"):  # as pandas writes whole numbers beside a gap
            yield [f"{each}.0" for each in known]
        for prefix in (f"{role}:", f"{name}:{role}:"):  # as `layerclaims stimuli` lists them
            if ids.names[0].as_py().startswith(prefix):
                yield [prefix + each for each in known]

    found = ids.among(spellings())
    if found.max() < 0:
        raise LayerclaimsError(
            f"{run.path}: has no {role} of the set {name}. Line {run.lines[0]} has "
            f"{ids.names[ids.numbers[0]].as_py()!r:.80}, and the set has {known[0]!r:.80}. Give "
            "them the same ids, which are text, so 007 is not 7."
        )
    return np.where(found < 0, len(known) + np.arange(len(found), dtype=np.int32), found)


def _is_sorted_by(ranking: Ranking, keys: Array) -> bool:
    """Whether the lists all run one way by the documents' keys."""
    known = ranking.take(np.flatnonzero(ranking.documents < len(keys))[:_ENOUGH])
    steps = np.diff(keys[known.documents])[np.diff(known.owners) == 0]
    return len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())


def _without_queries(found: Ranking, run: Run, name: str, collection: Collection) -> Ranking:
    """Without each query's own id, where a set has no documents to tell that by."""
    if collection.documents or collection.identical_ids is False:
        return found
    is_own = run.documents.among([[q.id for q in collection.queries]])[found.documents]
    is_own = is_own == found.owners
    if collection.identical_ids or not is_own.any():
        return found.take(~is_own) if is_own.any() else found
    ids, (owners, relevant, _) = collection.ids, collection.relevant
    answers = {
        q for q, d in zip(owners, relevant, strict=True) if ids[d] == collection.queries[q].id
    }
    if 2 * len({*found.owners[is_own & (found.ranks == 1)]} - answers) > len(collection.queries):
        raise LayerclaimsError(
            f"{run.path}: most queries rank the document of their own id first, and it is not "
            f"relevant. Set stimuli.sets.{name}.ignore_identical_ids, as true to skip those."
        )
    return found


def ranking(run: Run, name: str, collection: Collection) -> tuple[Ranking, Arrays, list[Remark]]:
    """As `trec_eval -c` ranks it; what its lists hold; and what a reader should know of it."""
    ids, count = collection.ids, len(collection.queries)
    queries = _numbered(run, run.queries, [q.id for q in collection.queries], "query", name)
    documents = _numbered(run, run.documents, ids, "document", name)
    owners, listed = queries[run.queries.numbers], documents[run.documents.numbers]
    run.refuse_repeats(owners, listed)
    is_judged = owners < count
    strangers = np.flatnonzero(is_judged & (listed >= len(ids)) & bool(collection.documents))
    if len(strangers) and len(collection.documents) < collection.read:
        raise LayerclaimsError(
            f"{run.path}: line {run.lines[strangers[0]]} ranks a document that the set {name} "
            "leaves out, so it had a harder task than a model of this study. Remove `sample`, or "
            "search only what `layerclaims stimuli` lists."
        )
    found = Ranking.of(owners, run.documents.numbers, run.scores, count)
    found = found if is_judged.all() else found.take(found.owners < count)
    found = _without_queries(found, run, name, collection)
    lists = {"listed": np.bincount(found.owners, minlength=count).astype(np.uint32)}
    lists["lists"] = np.zeros(count, np.uint32)
    np.add.at(
        lists["lists"], found.owners, run.documents.hashes().astype(np.uint32)[found.documents]
    )
    found = found._replace(documents=documents[found.documents])
    said = {
        f"lacks {{:,}} of the {count:,} judged queries, which score 0": count
        - (queries < count).sum(),
        "has {:,} queries that are not judged, and do not count": (queries >= count).sum(),
        "has {:,} lines of documents that the set lacks, which count as unjudged": len(strangers),
    }
    rows = np.array([each.row for each in collection.documents], int)
    if any(_is_sorted_by(found, keys) for keys in (np.arange(len(ids)), rows)):
        found = found._replace(scores=np.zeros(len(found.scores)))  # that is no better than a tie
        said["lists the documents of all its {:,} queries by id or by row"] = (
            queries < count
        ).sum()
    remarks = [Remark(f"its run for {name} {text.format(n)}") for text, n in said.items() if n]
    return found, lists, remarks
