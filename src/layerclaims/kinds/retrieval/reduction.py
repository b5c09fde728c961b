"""What the fixture of a study of retrieval keeps: ranks, and no vector, text or id.

docs/formats.md lists the arrays.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.fixtures import Arrays
from layerclaims.evidence.states import States
from layerclaims.kinds.comparison.options import Option
from layerclaims.kinds.retrieval.collection import Collection
from layerclaims.kinds.retrieval.schema import RetrievalStimuli, View
from layerclaims.registration.layers import locate
from layerclaims.stats import geometry, ranking
from layerclaims.stats.arrays import Array, ratio
from layerclaims.stats.quantising import Precision, Quantiser, prepared, unit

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


@dataclass(frozen=True)
class Searcher:
    stimuli: RetrievalStimuli
    collection: Collection
    within: bool  # whether a query ranks only the documents that were judged for it
    similarity: str

    def _among(self, score: Score, owners: Array, documents: Array, depth: int) -> Array:
        scores, queries = score(owners, documents), self.collection.queries
        places = ranking.best_of(owners, documents, scores, len(queries), depth)
        return np.where(places < 0, -1, documents[places])

    def _wins(self, score: Score) -> Array:
        """For each query, how often a relevant document outscores a hard negative."""
        relevant, negatives = self.collection.relevant, self.collection.negatives
        pairs = np.column_stack([relevant.documents, negatives[relevant.owners]])
        owners = np.repeat(relevant.owners, pairs.shape[1])
        scores = score(owners, pairs.ravel()).reshape(pairs.shape)
        credit = np.where(pairs[:, 1:] < 0, 1, (np.sign(scores[:, :1] - scores[:, 1:]) + 1) / 2)
        shares = np.bincount(relevant.owners, credit.mean(axis=1)) / np.bincount(relevant.owners)
        return np.asarray(shares, np.float32)

    def run(
        self, layer: Layer, change: Change, precision: Precision = "float32", rescore: bool = False
    ) -> Arrays:
        """Each query's best documents by the changed vectors, and its wins if it has negatives."""

        def exact(vectors: Array) -> Array:
            return prepared(change(vectors), self.similarity)

        quantiser = Quantiser.calibrated(
            precision, self.stimuli.int8, self.similarity, layer.blocks(exact)
        )

        def blocks() -> Iterator[Array]:
            return layer.blocks(lambda each: quantiser.codes(exact(each)))

        def score(owners: Array, documents: Array) -> Array:
            return ranking.pair_scores(queries, blocks(), owners, documents, quantiser.similarity)

        queries = quantiser.codes(exact(layer.queries))
        depth = self.stimuli.depth
        own = self.collection.own
        wanted = depth * (self.stimuli.rescore or 1 if rescore else 1)
        if self.within:
            lists = self._among(score, *self.collection.judged[:2], wanted + 1)
        else:
            lists = ranking.search(queries, blocks(), wanted + 1, quantiser.similarity)
        others_first = np.argsort(lists == own[:, None], axis=1, kind="stable")
        lists = np.take_along_axis(lists, others_first[:, :wanted], axis=1)
        if rescore:
            queries, candidates = quantiser.rescoring(exact(layer.queries)), np.nonzero(lists >= 0)
            lists = self._among(score, candidates[0], lists[candidates], depth)
        return {
            "lists": lists,
            **({"wins": self._wins(score)} if self.collection.negatives.size else {}),
        }

    def kept(self, found: Arrays, full: Arrays) -> Arrays:
        """What is kept of a run, given that of the whole last layer."""
        lists, top = found["lists"], full["lists"][:, :TOP]
        shared = ((lists[:, :TOP, None] == top[:, None]) & (top[:, None] >= 0)).sum(axis=(1, 2))
        return {
            **{name: array for name, array in found.items() if name != "lists"},
            "first": lists[:, 0].astype(np.uint32),
            "ranks": ranking.ranks_in(lists, *self.collection.relevant[:2]),
            "overlap": (100 * ratio(shared, np.sum(top >= 0, axis=1))).round().astype(np.uint8),
        }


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


def reduce(
    searcher: Searcher, states: States, pooling: str, first: int, layers: list[int], seed: int
) -> Arrays:
    """`first` is the place of the set's first document among the states."""
    stimuli, relevant = searcher.stimuli, searcher.collection.relevant
    arrays = {"owners": relevant.owners.astype(np.uint32)}
    if np.any(relevant.grades != 1):
        arrays["gains"] = relevant.grades
    viewed = {name: locate(view.layer, states.blocks) for name, view in stimuli.views.items()}
    full: Arrays = {}
    for number in range(states.blocks, -1, -1):
        if number not in (*layers, *viewed.values()):
            continue
        read = functools.partial(states.layer, pooling=pooling, layer=number)
        layer = Layer(read, first, searcher.collection)
        for option in options(stimuli, number, states.width_of(number)) if number in layers else ():
            cut = functools.partial(_cut, width=option.width)
            found = searcher.run(layer, cut, option.precision, option.rescore)
            full = full or found
            kept = searcher.kept(found, full)
            arrays |= {f"options/{option.key}/{key}": array for key, array in kept.items()}
        for name in (name for name, own in viewed.items() if own == number):
            changes = _changes(stimuli.views[name], layer, seed)
            draws = [searcher.kept(searcher.run(layer, change), full) for change in changes]
            arrays |= {f"views/{name}/{key}": np.stack([d[key] for d in draws]) for key in draws[0]}
    return arrays
