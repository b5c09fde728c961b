"""The result of `attribute`: a score for every edge, and the circuits that those scores choose."""

import functools
import operator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from layerclaims._memo import read_only
from layerclaims._words import number
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits import figures, stability
from layerclaims.methods.circuits.circuit import Circuit
from layerclaims.methods.circuits.edge_sets import EdgeSet, remembering
from layerclaims.methods.circuits.specs import StoredGraph
from layerclaims.methods.interventions.plans import SUMMARY, Arrays, ResultContext
from layerclaims.methods.texts.drafts import ALREADY_IN_A_STUDY, Cell, Draft
from layerclaims.plotting.overview import RANKED_ENTRIES, Overview, describe_sample
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MEAN_SCORES = f"{SUMMARY}scores"
OVERLAPS = f"{SUMMARY}overlaps"  # followed by a circuit's size
_LISTED_EDGES = 5


class AttributionResult:
    """An estimate of what corrupting each edge would do to the metric. `attribute` makes one.

    A score is only a linear estimate, so it has no interval, and no claim should rest on one. Take
    a `circuit`, and measure that exactly with `faithfulness` on other rows.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}s", "source": f"The {noun}", "answer": " are", "foil": " is"}
    ...     for noun in ("key", "dog")
    ... ]
    >>> task = {"source": "source", "answer": "answer", "foil": "foil"}
    >>> scores = lc.attribute("distilbert/distilgpt2", rows, **task)
    >>> scores.by_row.shape, scores.edges[0]
    ((2, 7588), 'input->a0.h0<q>')
    """

    def __init__(self, arrays: Arrays, spec: BaseModel, context: ResultContext) -> None:
        self._arrays = arrays
        self._spec = spec
        self._context = context
        self._graph, self._width = StoredGraph.of(arrays)

    @property
    def spec(self) -> BaseModel:
        """The validated description of the experiment, with every option that it ran with."""
        return self._spec

    @functools.cached_property
    def edges(self) -> list[str]:
        """The name of every edge of the model, such as `"a8.h6->a9.h9<q>"`."""
        return self._graph.names_of(np.arange(self._graph.edge_count))

    @property
    def by_row(self) -> Array:
        """The estimated change in the metric if an edge is corrupted, as (rows, edges)."""
        if "by_row" not in self._arrays:
            raise LayerclaimsError(
                "A fixture keeps only each edge's mean score, so that it stays small. Read `mean`."
            )
        return np.asarray(read_only(self._arrays["by_row"]))

    @functools.cached_property
    def mean(self) -> Array:
        """The mean of `by_row`, of the shape (edges,)."""
        return np.asarray(read_only(self._arrays[MEAN_SCORES].astype(np.float64)))

    def _checked_size(self, size: int) -> int:
        is_whole = isinstance(size, int | np.integer) and not isinstance(size, bool)
        if not (is_whole and 0 <= size <= self._graph.edge_count):
            raise LayerclaimsError(
                f"A circuit's size is a whole number of edges, from 0 to the model's "
                f"{self._graph.edge_count:,}, but got {size!r:.60}."
            )
        return operator.index(size)

    def circuit(self, size: int) -> Circuit:
        """Take the edges of largest absolute mean score, and prune them.

        Pruning drops any node that lacks an incoming or an outgoing edge, until none is left.

        Parameters
        ----------
        size
            The number of edges before pruning.

        Returns
        -------
        Circuit
            A circuit that remembers these rows and this model.
        """
        edges = self._graph.strongest(self.mean, self._checked_size(size))
        edge_set = EdgeSet(
            self._graph.names_of(edges),
            self._graph,
            self._width,
            self.mean,
            self._context.origin,
            chosen_on=[self._context.row_set],
        )
        return Circuit(edge_set)

    def _split_overlaps(self, size: int) -> Array:
        """Compute the overlap in each split, or read it from a fixture, which has no `by_row`."""
        if "by_row" in self._arrays:
            choose = functools.partial(self._graph.strongest, count=size)
            return stability.split_overlaps(self.by_row, self._context.sample, choose)
        if f"{OVERLAPS}/{size}" not in self._arrays:
            raise LayerclaimsError(
                f"The fixture has no stability for circuits of {size} edges. Add {size} to the "
                "experiment's `sizes`, and extract it again."
            )
        return self._arrays[f"{OVERLAPS}/{size}"]

    def stability(self, size: int) -> Estimate:
        """Estimate how far two circuits overlap if they are found on separate halves of the groups.

        This needs no further passes. A circuit from all the groups is more stable than one from
        half of them, so the estimate errs on the low side.

        Parameters
        ----------
        size
            The number of edges in each circuit before pruning.

        Returns
        -------
        Estimate
            The edges that both circuits have, as a share of those that either has.
        """
        size = self._checked_size(size)
        return stability.mean_overlap(self._split_overlaps(size), self._context.sample, size)

    def to_frame(self) -> "DataFrame":
        """Tabulate the mean scores.

        Returns
        -------
        DataFrame
            A row for each edge, indexed by its name, with the largest absolute `score` first. The
            names remember these rows, so a circuit that is built from some of them does too.
        """
        import pandas as pd

        names = remembering(self.edges, [self._context.row_set])
        frame = pd.DataFrame({"score": self.mean}, index=pd.Index(names, name="edge", dtype=object))
        return frame.sort_values("score", key=abs, ascending=False, kind="stable")

    def plot(self, size: int = 100) -> "Figure":
        """Draw the strongest edges as a graph, without pruning them.

        Parameters
        ----------
        size
            The number of edges to draw.

        Returns
        -------
        Figure
            A matplotlib Figure.
        """
        edges = self._ranked_edges()[:size]
        return figures.graph(self._graph.names_of(edges), self.mean[edges])

    def _overview(self) -> Overview:
        """Say what the report shows of these scores."""
        edges = self._ranked_edges()[:RANKED_ENTRIES]
        entries = {}
        for name, score in zip(self._graph.names_of(edges), self.mean[edges], strict=True):
            entries[name] = Estimate(score)
        return Overview(
            "Estimated effect of corrupting an edge",
            describe_sample(self._context.sample),
            entries,
            f"These are the {len(entries)} strongest edges of each model. A score is only an "
            "approximation from gradients, so it has no interval.",
            draw=self.plot,
        )

    def _ranked_edges(self) -> Array:
        return np.argsort(-np.abs(self.mean), kind="stable")

    def __repr__(self) -> str:
        edges = self._ranked_edges()[:_LISTED_EDGES]
        lines = [
            f"Estimated effects of corrupting each of {self._graph.edge_count:,} edges, over "
            f"{self._context.sample.rows:,} rows. The strongest:"
        ]
        for name, score in zip(self._graph.names_of(edges), self.mean[edges], strict=True):
            lines.append(f"  {name}: {number(score)}")
        return "\n".join(lines)

    def _draft(
        self, name: str, metric: str | None, cell: Cell | None, rows: TableLike | None, root: Path
    ) -> Draft:
        """Draft a study of a circuit's stability, for `register`."""
        call: Any = self._context.call
        if call is None:
            raise LayerclaimsError(ALREADY_IN_A_STUDY)
        if metric not in (None, "stability") or not isinstance(cell, int):
            raise LayerclaimsError(
                "A score is only an estimate, so no claim may rest on one. Register the result of "
                '`faithfulness`; or give metric="stability", with a circuit\'s size as the `cell`.'
            )
        size = self._checked_size(cell)
        call = replace(call, spec=call.spec.model_copy(update={"sizes": (size,)}))
        words = f"the overlap of circuits of {size:,} edges from separate halves of the rows"
        statistic = f'texts.attribution(model, "{name}").stability({size})'
        draft: Draft = call.draft(name, rows, root, lambda _: (statistic, words))
        return draft
