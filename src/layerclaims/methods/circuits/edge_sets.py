"""The edges of a circuit, with all that is known about where they were found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from layerclaims._files import digest
from layerclaims._words import gist
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits.graph import Graph
from layerclaims.methods.interventions.directions import Origin
from layerclaims.stats.arrays import Array
from layerclaims.stats.choices import ChosenCell, RowSet


def _digests(keys: Sequence[str]) -> list[str]:
    return sorted({digest(key)[:16] for key in keys})


class DigestedRows(RowSet):
    """Rows that are known only by digests, so that a file can remember them without their text."""

    @classmethod
    def of(cls, rows: RowSet) -> "DigestedRows":
        if isinstance(rows, DigestedRows):
            return rows
        return cls(
            _digests([gist(text) for text in rows.texts]),
            _digests([gist(text) for text in rows.sources]),
            _digests([str(group) for group in rows.groups or ()]),
        )

    @classmethod
    def union(cls, row_sets: Sequence[RowSet]) -> "DigestedRows":
        parts = [cls.of(rows) for rows in row_sets]
        return cls(
            sorted({text for part in parts for text in part.texts}),
            sorted({source for part in parts for source in part.sources}),
            sorted({str(group) for part in parts for group in part.groups or ()}),
        )

    def shared_with(self, other: RowSet) -> str:
        return super().shared_with(self.of(other))


def remembering(names: Sequence[str], chosen_on: Sequence[RowSet]) -> list[str]:
    """Return the names of some edges or heads as strings that remember the rows that chose them."""
    if not chosen_on:
        return list(names)
    rows = chosen_on[0] if len(chosen_on) == 1 else DigestedRows.union(chosen_on)
    chosen_names: list[str] = []
    for name in names:
        chosen_name = ChosenCell(name)
        chosen_name.rows = rows
        chosen_names.append(chosen_name)
    return chosen_names


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """Some edges by name. Any other field is empty if it is not known.

    Attributes
    ----------
    graph, width : The shape of the model that the edges belong to.
    scores : The score of every edge of that graph, of shape (edges,).
    origin : The model whose weights gave the scores.
    chosen_on : The rows on which the edges were chosen.
    """

    names: Sequence[str]
    graph: Graph | None = None
    width: int | None = None
    scores: Array | None = None
    origin: Origin = field(default_factory=Origin)
    chosen_on: Sequence[RowSet] = ()

    @property
    def is_none_or_all(self) -> bool:
        """Whether it has no edges or every edge, which is the same whatever the rows were."""
        return not self.names or (
            self.graph is not None and len(self.names) == self.graph.edge_count
        )

    def own_scores(self) -> Array:
        """Return the score of each of these edges, or ones if there are no scores."""
        if self.scores is None or self.graph is None:
            return np.ones(len(self.names))
        return np.asarray(self.scores[self.graph.edge_numbers(self.names)])

    def numbers_in(self, graph: Graph, width: int) -> Array:
        """Find the edges in a model's graph, and refuse a circuit that is of another model."""
        if self.graph not in (None, graph) or self.width not in (None, width):
            its_width = f" and the width {self.width}" if self.width else ""
            raise LayerclaimsError(
                f"The circuit is from another model, which has {self.graph}{its_width}. This model "
                f"has {graph} and the width {width}. Find a circuit in this model with `attribute`."
            )
        return graph.edge_numbers(self.names)
