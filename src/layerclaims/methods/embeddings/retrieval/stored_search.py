"""Compute each query's nDCG, recall and other measures from the ranks in a model's fixture.

A new metric of those ranks needs no new fixture. To add one:

1. Write its formula as a method of `stats.ranking.RelevantRanks`, and name it in `_RANK_METRICS`.
2. If its name is not of the form "family@cutoff", change the two functions that read the cutoff
   from the name: `StoredSearch._parse_metric` and `baseline_checks._check_depth`. They refuse a
   search or a run that is too shallow for the metric.
3. List it under `metric` in the docstrings of `measures` and `changes`, and in the manual.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import IMPORTED_RUN, ServingOption
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.methods.embeddings.retrieval.reduction import OVERLAP_DEPTH
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.ranking import RelevantRanks

# These two metrics are stored for each query. The others are computed from the stored ranks.
OVERLAP = f"overlap@{OVERLAP_DEPTH}"
WINS = "wins"
_RANK_METRICS = {
    "ndcg": RelevantRanks.ndcg,
    "recall": RelevantRanks.recall,
    "mrr": RelevantRanks.mrr,
    "map": RelevantRanks.map,
    "precision": RelevantRanks.precision,
    "p": RelevantRanks.precision,  # as trec_eval names it
}


class RankingMeasure(NamedTuple):
    """What to measure of a ranking. The fields are the arguments of `quality` of those names."""

    metric: str = "ndcg@10"
    relevance_level: float | None = None
    judged_only: bool = False


class Serving(NamedTuple):
    """How a model is served, as the user wrote it. By default it is the full model.

    The fields are the arguments of `quality` of those names.
    """

    layer: int | str = -1
    width: int | str | None = None
    precision: str = "float32"
    rescore: bool = False
    view: str | None = None


class DocumentOrder(Enum):
    """The order of the documents that is measured. For a random one, a measure is its mean."""

    AS_RANKED = auto()  # Ties go to the greater id, as in trec_eval.
    TIES_SHUFFLED = auto()
    ALL_SHUFFLED = auto()


class _RankRanges(NamedTuple):
    """Where the relevant documents may rank, as two arrays of shape (relevant,).

    Each document is equally likely at any of `sizes` ranks from its start. A start of 0 means that
    it was not found.
    """

    starts: Array
    sizes: Array


@memoise
def stored_options(model: Model, set_name: str) -> list[ServingOption]:
    """List, in order, the ways to serve a model whose searches its fixture holds for a set."""
    return options.in_fixture(model, set_name)


def list_lengths(model: Model, set_name: str) -> Array | None:
    """Return how many documents an imported run lists for each query, or None for a real model."""
    return model.arrays().get(f"{set_name}/listed")


@dataclass(frozen=True)
class StoredSearch:
    """One search of one set, whose arrays are under `prefix` in a model's fixture.

    All arrays by query are in the order of the set's collection.
    """

    model: Model
    set_name: str
    prefix: str

    @classmethod
    def find(cls, model: Model, set_name: str, serving: Serving) -> Self:
        """Find the search that a user's arguments name, or say why the fixture lacks it."""
        if serving.view is None:
            available = stored_options(model, set_name)
            option = options.find(
                model, available, serving.layer, serving.width, serving.precision, serving.rescore
            )
            return cls(model, set_name, f"{set_name}/options/{option.key}")

        study = model.study
        views = study.require(Retrieval).registration.stimuli.views
        if serving.view not in views:
            raise LayerclaimsError(f"{study.path}: {unknown('view', serving.view, views)}.")
        if serving != Serving(view=serving.view):
            raise LayerclaimsError(
                f"{study.path}: the view {serving.view!r} has its own layer and dimensions, and is "
                "always in float32. Pass `view` without `layer`, `width`, `precision` and "
                "`rescore`."
            )
        options.layer_number(model, views[serving.view].layer)  # The model may lack that layer.
        return cls(model, set_name, f"{set_name}/views/{serving.view}")

    @property
    def kind(self) -> Retrieval:
        """The study's `Retrieval`, which gives its registration and the data of its sets."""
        return self.model.study.require(Retrieval)

    @property
    def query_count(self) -> int:
        first_documents = self.model.arrays()[f"{self.prefix}/first"]
        return int(first_documents.shape[-1])

    @property
    def relevant_queries(self) -> Array:
        """The query of each relevant document, with the shape (relevant,)."""
        return self.model.arrays()[f"{self.set_name}/owners"]

    @property
    def ranks(self) -> Array:
        """Each relevant document's rank from 1, or 0 if it was not found.

        The shape is (relevant,), or (draws, relevant) for a view.
        """
        return self.model.arrays()[f"{self.prefix}/ranks"]

    def first_document(self, query: int) -> int:
        """Return the number of the document that ranks first, in the first draw of a view."""
        by_draw = np.atleast_2d(self.model.arrays()[f"{self.prefix}/first"])  # (draws, queries)
        return int(by_draw[0, query])

    def values(
        self, measure: RankingMeasure, order: DocumentOrder = DocumentOrder.AS_RANKED
    ) -> Array:
        """Return each query's value of a measure, with the shape (queries,).

        For a view of random dimensions it is the mean over the draws. "wins" and "overlap@10" are
        stored as they are, so `order` does not affect them.
        """
        metric = measure.metric.casefold()
        if metric in (WINS, OVERLAP):
            if measure.relevance_level or measure.judged_only:
                raise LayerclaimsError(
                    f"{self.kind.path}: {metric} takes no relevance_level or judged_only. Remove "
                    "them, or use another metric."
                )
            return self._wins() if metric == WINS else self._overlap()

        family, cutoff = self._parse_metric(metric)
        queries = self.relevant_queries
        # A fixture leaves the grades out if they are all 1.
        gains = self.model.arrays().get(f"{self.set_name}/gains", np.ones(len(queries), int))
        level = measure.relevance_level
        if not level or family == "ndcg":  # As in trec_eval, nDCG uses every grade.
            level = 0
        is_relevant = gains >= level
        if not is_relevant.any():
            reason = f"no grade of {self.set_name} reaches the relevance_level {level:g}"
            raise Defect(reason, "Lower it")

        by_draw = []
        for starts, sizes in self._rank_ranges(order, measure.judged_only):
            ranked = RelevantRanks(
                queries[is_relevant],
                gains[is_relevant],
                starts[is_relevant],
                sizes[is_relevant],
                self.query_count,
            )
            by_draw.append(_RANK_METRICS[family](ranked, cutoff))
        return floats(np.mean(by_draw, axis=0))

    def _parse_metric(self, metric: str) -> tuple[str, int]:
        """Split "ndcg@10" into "ndcg" and 10, and check that the search went that deep."""
        match = re.fullmatch(r"(\w+)@([1-9]\d*)", metric)
        if not match or match[1] not in _RANK_METRICS:
            examples = [f"{family}@10" for family in _RANK_METRICS]
            cause = unknown("metric", metric, [*examples, OVERLAP, WINS])
            raise LayerclaimsError(f"{self.kind.path}: {cause}.")
        family, cutoff = match[1], int(match[2])

        depth = self.kind.registration.stimuli.depth
        if cutoff > depth and stored_options(self.model, self.set_name) != [IMPORTED_RUN]:
            raise LayerclaimsError(
                f"{self.kind.path}: {metric} looks at {cutoff} documents, but each search keeps "
                f"only {depth}. Set stimuli.depth = {cutoff}, and extract again."
            )
        return family, cutoff

    def _overlap(self) -> Array:
        """Return, for each query, the share of the full model's top ten that is in this top ten."""
        percentages = np.atleast_2d(self.model.arrays()[f"{self.prefix}/overlap"])
        return floats(percentages.mean(axis=0) / 100)

    def _wins(self) -> Array:
        """Return each query's share of wins, or NaN if it has no relevant document."""
        remedy = "Give the set hard_negatives, and extract again."
        wins = np.atleast_2d(self.model.array(f"{self.prefix}/wins", remedy)).mean(axis=0)
        has_relevant = np.isin(np.arange(len(wins)), self.relevant_queries)
        return np.where(has_relevant, wins, np.nan)

    def _rank_ranges(self, order: DocumentOrder, judged_only: bool) -> list[_RankRanges]:
        """Say where the relevant documents may rank under an order, once for each draw."""
        prefix = f"{self.prefix}/judged" if judged_only else self.prefix
        ranks = self.model.array(f"{prefix}/ranks", "Extract or import it again.")
        if order is DocumentOrder.ALL_SHUFFLED:
            return [self._shuffled_ranges(ranks, judged_only)]

        relevant_count = len(self.relevant_queries)
        ties = self.model.arrays().get(f"{prefix}/ties")  # None if no relevant document ties
        if order is DocumentOrder.TIES_SHUFFLED and ties is not None:
            by_draw = ties.astype(int).reshape(-1, 2, relevant_count)
            return [_RankRanges(starts, sizes) for starts, sizes in by_draw]
        ones = np.ones(relevant_count, int)
        return [_RankRanges(draw, ones) for draw in np.atleast_2d(ranks)]

    def _shuffled_ranges(self, ranks: Array, judged_only: bool) -> _RankRanges:
        """Say where a system that knows nothing would rank the relevant documents.

        It would shuffle all the documents that the query could rank. But a reranker is handed its
        baseline's list, and gets whatever is on it for free, so for a reranker only that list is
        shuffled.
        """
        queries = self.relevant_queries
        pool_sizes = self.kind.pool_sizes(self.set_name, self.query_count, judged_only=judged_only)
        relevant_counts = np.bincount(queries)
        starts = np.ones(len(queries), int)
        sizes = np.maximum(pool_sizes[queries], relevant_counts[queries])

        is_reranked = self._reorders_baseline()[queries]
        lengths = list_lengths(self.model, self.set_name)
        if lengths is None or not is_reranked.any():
            return _RankRanges(starts, sizes)
        lengths = np.maximum(lengths, 1)
        if judged_only:
            lengths = np.minimum(lengths, pool_sizes)
        is_listed = ranks > 0
        return _RankRanges(
            np.where(is_reranked, is_listed, starts), np.where(is_reranked, lengths[queries], sizes)
        )

    def _reorders_baseline(self) -> Array:
        """Say for each query whether this is a run that lists just what its baseline's run does."""
        model = self.model
        key = f"{self.set_name}/lists"  # a hash of each query's documents, which only a run has
        if model.spec.baseline and key in model.arrays():
            baseline = model.baseline
            if baseline.id != model.id and baseline.level and key in baseline.arrays():
                return np.asarray(model.arrays()[key] == baseline.arrays()[key])
        return np.zeros(self.query_count, bool)
