"""Rank a set's documents for each of its queries, once for every option and every view.

An option is a way to serve the model: a layer, a width to cut its vectors to, and a precision. A
view is an extra search that the registration names, with the vectors centred, sliced or rescaled.

The search is exact. Documents are scored a block at a time, so memory does not grow with their
number. Queries and documents go by their numbers in the set's `RetrievalCollection`.

No metric of the ranks is computed here. `reduction` stores where the relevant documents rank, and
`stored_search` later computes nDCG and the others from that.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from layerclaims.datasets.states import States
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.embeddings.comparison.options import ServingOption, truncated_widths
from layerclaims.methods.embeddings.retrieval.collection import NO_DOCUMENT, RetrievalCollection
from layerclaims.methods.embeddings.retrieval.schema import RetrievalStimuli, View
from layerclaims.models.layers import locate
from layerclaims.stats import geometry, searching
from layerclaims.stats.arrays import Array
from layerclaims.stats.quantising import Precision, Quantiser, normalised, prepared
from layerclaims.stats.ranking import Ranking

_DOCUMENTS_PER_BLOCK = 8192
_MAX_CACHED_BLOCKS = 8  # A set with more blocks than this is read again for each search.

# Takes vectors of shape (texts, width) to those that are searched, which may be narrower.
Transform = Callable[[Array], Array]
# Takes query numbers and document numbers, both of shape (pairs,), to the score of each pair.
PairScorer = Callable[[Array, Array], Array]


class SearchResult(NamedTuple):
    """The outcome of one search.

    `wins` is given if the set has hard negatives. It has the shape (queries,), and says how often
    one of the query's relevant documents outscores one of its hard negatives.
    """

    ranking: Ranking
    wins: Array | None = None


class NamedSearch(NamedTuple):
    """The results of one option, named by its key, or of one view, named as it is registered.

    There is one result, except that a view of random dimensions has one for each draw.
    """

    name: str
    results: list[SearchResult]
    is_view: bool = False


def options_of_layer(stimuli: RetrievalStimuli, layer: int, full_width: int) -> list[ServingOption]:
    """List the options to search at one layer. The first is the whole vector in float32."""
    quantised_precisions = sorted(set(stimuli.precisions) - {"float32"})
    options = []
    for width in reversed(truncated_widths(stimuli.widths, full_width)):
        options.append(ServingOption(layer, width))
        for precision in quantised_precisions:
            options.append(ServingOption(layer, width, precision))
            if stimuli.rescore:
                options.append(ServingOption(layer, width, precision, rescore=True))
    return options


class LayerVectors:
    """The vectors of one set's queries and documents at one layer.

    Parameters
    ----------
    read : Returns the layer's vectors at the given rows of the model's states.
    first_row : The row of the set's first document. Its queries follow its last document.
    """

    def __init__(
        self, read: Callable[[Array], Array], first_row: int, collection: RetrievalCollection
    ) -> None:
        self._read = read
        first_query_row = first_row + len(collection.documents)
        self._document_rows = range(first_row, first_query_row)
        self._cached_blocks: dict[int, Array] = {}

        queries = read(np.arange(first_query_row, first_query_row + len(collection.queries)))
        # Huge values would overflow a product in float32. A power of two scales them exactly.
        _, exponent = np.frexp(np.abs(queries).max())
        self._scale = 2.0 ** -int(exponent)
        self.queries = queries * self._scale  # (queries, width)

    def document_blocks(self) -> Iterator[Array]:
        """Yield the documents' vectors in order, in blocks of shape (documents, width)."""
        starts = self._document_rows[::_DOCUMENTS_PER_BLOCK]
        for start in starts:
            block = self._cached_blocks.get(start)
            if block is None:
                stop = min(start + _DOCUMENTS_PER_BLOCK, self._document_rows.stop)
                block = self._read(np.arange(start, stop)) * self._scale
                if len(starts) <= _MAX_CACHED_BLOCKS:
                    self._cached_blocks[start] = block
            yield block

    def document_mean(self) -> Array:
        """Return the documents' mean vector in float64, with the shape (width,)."""
        block_sums = [block.sum(axis=0, dtype=np.float64) for block in self.document_blocks()]
        return np.asarray(np.sum(block_sums, axis=0) / len(self._document_rows))


@dataclass(frozen=True)
class Searcher:
    """Searches one set.

    Attributes
    ----------
    stimuli : The registration's `[stimuli]` table, which lists the options and the views, and says
        how many documents a search keeps.
    collection : The set's documents, queries and relevance judgements.
    reranks : Whether each query ranks only the documents that are judged for it, as in a set that
        is one `file` of queries, documents and grades. Otherwise it ranks all the documents.
    similarity : How two vectors are compared: "cosine", "dot", "euclidean" or "manhattan".
    """

    stimuli: RetrievalStimuli
    collection: RetrievalCollection
    reranks: bool
    similarity: str = "cosine"

    def search_all(
        self, states: States, pooling: str, first_row: int, layers: list[int], seed: int
    ) -> Iterator[NamedSearch]:
        """Search with each option of the `layers` and with each view, reading every layer once.

        The last layer comes first, so the first search is always that of the full model.

        Parameters
        ----------
        states : The model's vectors for the texts of all the sets.
        pooling : The pooling whose vectors are searched, such as "mean".
        first_row : The row of the set's first document among the states.
        layers : The numbers of the layers whose options are searched, which must include the last.
            A view may name any other layer too.
        seed : The seed for the views that pick their dimensions at random.
        """
        last_layer = states.blocks  # Layer 0 is the embeddings, and each block adds a layer.
        for layer in range(last_layer, -1, -1):
            views = {}
            for name, view in self.stimuli.views.items():
                if locate(view.layer, last_layer) == layer:
                    views[name] = view
            if layer not in layers and not views:
                continue

            read = partial(states.layer, pooling=pooling, layer=layer)
            vectors = LayerVectors(read, first_row, self.collection)
            if layer in layers:
                for option in options_of_layer(self.stimuli, layer, states.width_of(layer)):
                    truncate = partial(_truncate, width=option.width)
                    result = self.search(vectors, truncate, option.precision, option.rescore)
                    yield NamedSearch(option.key, [result])
            for name, view in views.items():
                transforms = _view_transforms(view, vectors, seed)
                results = [self.search(vectors, transform) for transform in transforms]
                yield NamedSearch(name, results, is_view=True)

    def search(
        self,
        vectors: LayerVectors,
        transform: Transform,
        precision: Precision = "float32",
        rescore: bool = False,
    ) -> SearchResult:
        """Rank `stimuli.depth` documents for each query, by the transformed vectors.

        With `rescore`, the quantised query finds `stimuli.rescore` times as many, and the float
        query picks the best of those.
        """

        def prepare(block: Array) -> Array:
            """Transform vectors into float32, with unit length if the similarity is the cosine."""
            return prepared(transform(block), self.similarity)

        calibration_blocks = map(prepare, vectors.document_blocks())  # Only int8 reads these.
        quantiser = Quantiser.calibrated(
            precision, self.stimuli.int8, self.similarity, calibration_blocks
        )

        def document_codes() -> Iterator[Array]:
            """Start a new pass over the blocks of documents, as stored in this precision."""
            return (quantiser.codes(prepare(block)) for block in vectors.document_blocks())

        def score_pairs(query_vectors: Array, queries: Array, documents: Array) -> Array:
            """Score pairs of query and document numbers, given the vectors of all the queries."""
            return searching.pair_scores(
                query_vectors, document_codes(), queries, documents, quantiser.similarity
            )

        float_queries = prepare(vectors.queries)
        query_codes = quantiser.codes(float_queries)
        scorer = partial(score_pairs, query_codes)
        depth = self.stimuli.depth
        if rescore:
            depth *= self.stimuli.rescore or 1

        if self.reranks:
            searchable = self.collection.searchable
            ranking = self._rank_pairs(scorer, searchable.queries, searchable.documents)
        else:
            # Ask for two extra documents. One replaces the query itself, if that is taken out. The
            # other shows whether the last document that is kept ties with the first that is not.
            ranking = searching.search(
                query_codes, document_codes(), depth + 2, quantiser.similarity
            )
        ranking = self.without_skipped_documents(ranking).cut(depth)

        if rescore:
            scorer = partial(score_pairs, quantiser.queries_for_rescoring(float_queries))
            ranking = self._rank_pairs(scorer, ranking.owners, ranking.documents)
            ranking = ranking.cut(self.stimuli.depth)
        wins = self._wins(scorer) if self.collection.hard_negatives.size else None
        return SearchResult(ranking, wins)

    def without_skipped_documents(self, ranking: Ranking) -> Ranking:
        """Take out of each query's list the document that is the query itself, if there is one."""
        entry_queries = ranking.owners
        is_skipped = ranking.documents == self.collection.skipped_documents[entry_queries]
        return ranking.take(~is_skipped)

    def _rank_pairs(self, scorer: PairScorer, queries: Array, documents: Array) -> Ranking:
        """Rank just the listed documents for each query. Both arrays have the shape (pairs,)."""
        scores = scorer(queries, documents)
        return Ranking.of(queries, documents, scores, len(self.collection.queries))

    def _wins(self, scorer: PairScorer) -> Array:
        """Return, for each query, how often a relevant document outscores a hard negative.

        A tie counts as half a win. A relevant document that the set has no text for always loses.
        Any other wins against NO_DOCUMENT, which pads the row of a query with too few negatives.
        """
        relevant = self.collection.relevant
        negatives = self.collection.hard_negatives[relevant.queries]  # (relevant, negatives)
        # Each row is one relevant document, followed by the hard negatives of its query.
        documents = np.column_stack([relevant.documents, negatives])
        queries = np.repeat(relevant.queries, documents.shape[1])
        scores = scorer(queries, documents.ravel()).reshape(documents.shape)

        margins = scores[:, :1] - scores[:, 1:]
        outcomes = (np.sign(margins) + 1) / 2  # 1 for a win, 0.5 for a tie and 0 for a loss
        credit = np.where(negatives == NO_DOCUMENT, 1, outcomes)
        # The documents that have no text are numbered after all the others.
        is_absent = relevant.documents >= len(self.collection.documents)
        credit[is_absent] = 0

        query_count = len(self.collection.queries)
        totals = np.bincount(relevant.queries, credit.mean(axis=1), minlength=query_count)
        relevant_counts = np.bincount(relevant.queries, minlength=query_count)
        return np.asarray(totals / np.maximum(relevant_counts, 1), np.float32)


def _truncate(vectors: Array, width: int) -> Array:
    return vectors[:, :width]


def _view_transforms(view: View, vectors: LayerVectors, seed: int) -> Iterator[Transform]:
    """Yield the transform that a view describes, or one for each of its random draws."""
    width = vectors.queries.shape[1]
    start, stop = (locate(position, width) for position in view.dimensions)
    if not 0 <= start < stop <= width:
        raise LayerclaimsError(
            f"A view asks for the dimensions {start} to {stop}, and the model has {width}. "
            'Name them in a way that fits any width, such as ["50%", "100%"].'
        )
    mean = vectors.document_mean() if view.centred else 0.0

    def transform(block: Array, dimensions: Array) -> Array:
        """Centre a block if the view asks, keep the `dimensions`, and equalise their slices.

        With `view.equalised` = 3, a vector of 256 dimensions is split at 64 and at 128. Each of the
        three slices is then given unit length, so that they all weigh the same in a score.
        """
        selected = (block - mean)[:, dimensions]
        slice_count = view.equalised or 1
        inner_edges = geometry.halving_edges(len(dimensions), slice_count)[1:-1]
        slices = np.split(selected, inner_edges, axis=1)
        if view.equalised:
            slices = [normalised(piece) for piece in slices]
        return np.concatenate(slices, axis=1)

    if not view.random:
        yield partial(transform, dimensions=np.arange(start, stop))
        return
    rng = np.random.default_rng(seed)
    for _ in range(view.random):
        yield partial(transform, dimensions=rng.permutation(width)[start:stop])
