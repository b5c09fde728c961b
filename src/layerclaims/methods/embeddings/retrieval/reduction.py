"""What the fixture of a study of retrieval keeps: ranks, and no vector, text or id.

docs/formats.md lists the arrays.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.states import States
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.embeddings.comparison.options import Option
from layerclaims.methods.embeddings.retrieval.collection import Collection
from layerclaims.methods.embeddings.retrieval.schema import RetrievalStimuli, View
from layerclaims.models.layers import locate
from layerclaims.stats import geometry, searching
from layerclaims.stats.arrays import Array
from layerclaims.stats.quantising import Precision, Quantiser, prepared, unit
from layerclaims.stats.ranking import Ranking

TOP = 10  # documents of each ranking that are compared with the full vectors'
_BLOCK = 8192  # documents that are scored at once
_HELD = 8  # blocks that stay in memory between searches
Change = Callable[[Array], Array]
Score = Callable[[Array, Array], Array]  # of each listed query and document


def options(stimuli: RetrievalStimuli, layer: int, width: int) -> Iterator[Option]:
    """Those of one layer. The first is the whole vector in float32."""
    for cut in sorted({width, *(each for each in stimuli.widths if each < width)}, reverse=True):
        yield Option(layer, cut)
        for precision in sorted(set(stimuli.precisions) - {"float32"}):
            yield Option(layer, cut, precision)
            if stimuli.rescore:
                yield Option(layer, cut, precision, rescore=True)


class Layer:
    """One layer's vectors of a set, whose documents start at `first` and whose queries follow."""

    def __init__(self, read: Change, first: int, collection: Collection) -> None:
        end = first + len(collection.documents)
        queries = read(np.arange(end, end + len(collection.queries)))
        scale = 2.0 ** -int(np.frexp(np.abs(queries).max())[1])  # so that no product overflows
        self.queries = queries * scale
        self._starts = range(first, end, _BLOCK)

        def block(start: int) -> Array:
            return read(np.arange(start, min(start + _BLOCK, end))) * scale

        self._block = functools.cache(block) if len(self._starts) <= _HELD else block

    def blocks(self, change: Change) -> Iterator[Array]:
        return (change(self._block(start)) for start in self._starts)


class Found(NamedTuple):
    ranking: Ranking
    wins: Array | None = None  # for each query, how often a relevant document beats a hard negative


@dataclass(frozen=True)
class Searcher:
    stimuli: RetrievalStimuli
    collection: Collection
    within: bool  # whether a query ranks only the documents that were judged for it
    similarity: str = "cosine"

    def _among(self, score: Score, owners: Array, documents: Array) -> Ranking:
        return Ranking.of(owners, documents, score(owners, documents), len(self.collection.queries))

    def _wins(self, score: Score) -> Array:
        relevant, negatives = self.collection.relevant, self.collection.negatives
        pairs = np.column_stack([relevant.documents, negatives[relevant.owners]])
        owners = np.repeat(relevant.owners, pairs.shape[1])
        scores = score(owners, pairs.ravel()).reshape(pairs.shape)
        credit = np.where(pairs[:, 1:] < 0, 1, (np.sign(scores[:, :1] - scores[:, 1:]) + 1) / 2)
        credit[relevant.documents >= len(self.collection.documents)] = 0
        count = functools.partial(np.bincount, relevant.owners, minlength=len(negatives))
        return np.asarray(count(credit.mean(axis=1)) / np.maximum(count(), 1), np.float32)

    def without_own(self, ranking: Ranking) -> Ranking:
        return ranking.take(ranking.documents != self.collection.own[ranking.owners])

    def run(
        self, layer: Layer, change: Change, precision: Precision = "float32", rescore: bool = False
    ) -> Found:
        """The search by the changed vectors."""

        def exact(vectors: Array) -> Array:
            return prepared(change(vectors), self.similarity)

        quantiser = Quantiser.calibrated(
            precision, self.stimuli.int8, self.similarity, layer.blocks(exact)
        )

        def blocks() -> Iterator[Array]:
            return layer.blocks(lambda each: quantiser.codes(exact(each)))

        def score(owners: Array, documents: Array) -> Array:
            return searching.pair_scores(queries, blocks(), owners, documents, quantiser.similarity)

        queries, depth = quantiser.codes(exact(layer.queries)), self.stimuli.depth
        wanted = depth * (self.stimuli.rescore or 1 if rescore else 1)
        if self.within:
            ranking = self._among(score, *self.collection.reachable[:2])
        else:  # one more may be the query itself, and one shows whether a tie is cut
            ranking = searching.search(queries, blocks(), wanted + 2, quantiser.similarity)
        ranking = self.without_own(ranking).cut(wanted)
        if rescore:
            queries = quantiser.rescoring(exact(layer.queries))
            ranking = self._among(score, *ranking[:2]).cut(depth)
        return Found(ranking, self._wins(score) if self.collection.negatives.size else None)

    def _ranks(self, ranking: Ranking, prefix: str, *, judged_only: bool) -> Arrays:
        pools = self.collection.pools(within=self.within, judged_only=judged_only)
        found = ranking.locate(*self.collection.relevant[:2], pools)
        ranks = np.where(found[0] > np.iinfo(np.uint16).max, 0, found[0]).astype(np.uint16)
        return {f"{prefix}ranks": ranks, f"{prefix}ties": found[1:].astype(np.uint32)}

    def kept(self, found: Found, full: Found) -> Arrays:
        """What is kept of a search, given that of the whole last layer."""
        ranking, judged = found.ranking, self.collection.judged
        ours, top = ranking.top(TOP), full.ranking.top(TOP)
        shared = ((ours[:, :, None] == top[:, None]) & (top[:, None] >= 0)).sum(axis=(1, 2))
        entries = ranking.find(*judged.where(judged.grades >= 0)[:2])
        return {
            **({} if found.wins is None else {"wins": found.wins}),
            "first": ours[:, 0].astype(np.uint32),
            "overlap": (100 * shared / np.maximum(np.sum(top >= 0, axis=1), 1))
            .round()
            .astype(np.uint8),
            **self._ranks(ranking, "", judged_only=False),
            **self._ranks(
                ranking.take(np.sort(entries[entries >= 0])), "judged/", judged_only=True
            ),
        }

    def fixture(self, searches: Iterable[tuple[str, Sequence[Found]]]) -> Arrays:
        """The set's arrays, from each search by its place. The first is of the whole last layer."""
        relevant, full = self.collection.relevant, None
        arrays = {"owners": relevant.owners.astype(np.uint32)}
        if np.any(relevant.grades != 1):
            arrays["gains"] = relevant.grades
        for place, draws in searches:
            full = full or draws[0]
            kept = [self.kept(each, full) for each in draws]
            for key in kept[0]:
                own = np.stack([each[key] for each in kept])
                if not key.endswith("ties") or own[:, 1].max() > 1:
                    arrays[f"{place}/{key}"] = own if place.startswith("views/") else own[0]
        return arrays


def _changes(view: View, layer: Layer, seed: int) -> Iterator[Change]:
    """A view's change to the vectors, or one for each of its random draws."""
    width, rng = layer.queries.shape[1], np.random.default_rng(seed)
    start, stop = (locate(end, width) for end in view.dimensions)
    if not 0 <= start < stop <= width:
        raise LayerclaimsError(
            f"A view asks for the dimensions {start} to {stop}, and the model has {width}. "
            'Name them in a way that fits any width, such as ["50%", "100%"].'
        )
    mean: Array | float = 0.0
    if view.centred:
        sums = [
            (block.sum(axis=0, dtype=np.float64), len(block)) for block in layer.blocks(np.asarray)
        ]
        mean = np.sum([total for total, _ in sums], axis=0) / sum(count for _, count in sums)
    edges = geometry.halving_edges(stop - start, view.equalised or 1)[1:-1]

    def change(vectors: Array, dimensions: Array) -> Array:
        slices = np.split((vectors - mean)[:, dimensions], edges, axis=1)
        return np.concatenate([unit(each) for each in slices] if view.equalised else slices, axis=1)

    for _ in range(view.random or 1):
        order = rng.permutation(width) if view.random else np.arange(width)
        yield functools.partial(change, dimensions=order[start:stop])


def _cut(vectors: Array, width: int) -> Array:
    return vectors[:, :width]


def searches(
    searcher: Searcher, states: States, pooling: str, first: int, layers: list[int], seed: int
) -> Iterator[tuple[str, list[Found]]]:
    """Each option and view. `first` is the place of the set's first document among the states."""
    stimuli = searcher.stimuli
    viewed = {name: locate(view.layer, states.blocks) for name, view in stimuli.views.items()}
    for number in range(states.blocks, -1, -1):
        if number not in (*layers, *viewed.values()):
            continue
        read = functools.partial(states.layer, pooling=pooling, layer=number)
        layer = Layer(read, first, searcher.collection)
        for option in options(stimuli, number, states.width_of(number)) if number in layers else ():
            cut = functools.partial(_cut, width=option.width)
            yield (
                f"options/{option.key}",
                [searcher.run(layer, cut, option.precision, option.rescore)],
            )
        for name in (name for name, own in viewed.items() if own == number):
            changes = _changes(stimuli.views[name], layer, seed)
            yield f"views/{name}", [searcher.run(layer, change) for change in changes]
