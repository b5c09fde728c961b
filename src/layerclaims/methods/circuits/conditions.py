"""A circuit of edges, as one of the conditions that the runner is asked to compute."""

from dataclasses import dataclass, field

import numpy as np

from layerclaims.methods.circuits.graph import Graph
from layerclaims.models.work import Condition
from layerclaims.stats.arrays import Array

EDGE_SCORES = "scores"  # the name of attribution's array among an outcome's extras


def _no_edges() -> Array:
    return np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class EdgeCondition(Condition):
    """A run that keeps only some numbered edges; or, with `removes`, all the others."""

    edges: Array = field(default_factory=_no_edges)
    removes: bool = False

    def kept_mask(self, graph: Graph) -> Array:
        """Mark the edges that are kept, with the shape (receivers, senders)."""
        mask = graph.as_mask(self.edges)
        return np.asarray(graph.has_edge & ~mask) if self.removes else mask
