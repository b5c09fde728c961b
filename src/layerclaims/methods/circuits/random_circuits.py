"""Draw the random circuits among which a circuit is ranked, after Shi et al. (2024).

Edges that are drawn one by one are hardly ever connected, and any circuit would beat those. So a
random circuit is a union of random paths from the input to the logits.
"""

from collections.abc import Sequence

import numpy as np

from layerclaims.methods.circuits.graph import Graph
from layerclaims.stats.arrays import Array

# After this many paths in a row that add no edge or too many, shortcuts fill the rest of a circuit.
_PATIENCE = 20


class RandomCircuits:
    """Draws circuits of edges in one graph."""

    def __init__(self, graph: Graph, rng: np.random.Generator) -> None:
        self._graph = graph
        self._rng = rng
        self._first_edges: list[int] = graph.first_edges.tolist()
        self._node_of_receiver: list[int] = graph.node_of_receiver.tolist()
        # A sender is heard by this receiver and by all the later ones.
        self._first_receiver: list[int] = graph.has_edge.argmax(axis=0).tolist()

    def path(self) -> set[int]:
        """Walk from the input to the logits, and return the numbers of the edges on the way.

        Each of a node's outgoing edges is equally likely to be taken.
        """
        edges = set()
        node = 0
        while node < self._graph.sender_count:
            receiver = int(self._rng.integers(self._first_receiver[node], len(self._first_edges)))
            edges.add(self._first_edges[receiver] + node)
            node = self._node_of_receiver[receiver]
        return edges

    def _shortcuts(self, edges: set[int]) -> Array:
        """List the other edges between a circuit's nodes. Each of them completes one more path."""
        graph = self._graph
        numbers = np.array(sorted(edges), dtype=np.int64)
        is_node = np.zeros(graph.sender_count + 1, dtype=bool)
        is_node[[0, -1]] = True
        is_node[graph.ends_of(numbers)[0]] = True
        joins_nodes = is_node[graph.node_of_receiver, None] & is_node[:-1]
        return np.flatnonzero((joins_nodes & ~graph.as_mask(numbers))[graph.has_edge])

    def circuit(self, size: int) -> Array:
        """Draw a circuit of exactly this many edges, each of which lies on a path."""
        edges: set[int] = set()
        failures = 0
        while len(edges) < size:
            new_edges = self.path() - edges
            if 0 < len(new_edges) <= size - len(edges):
                edges |= new_edges
                failures = 0
                continue
            failures += 1
            if failures == _PATIENCE:
                shortcuts = self._rng.permutation(self._shortcuts(edges))
                edges.update(shortcuts[: size - len(edges)].tolist())
                if not len(shortcuts):  # No further path fits, so start again.
                    edges.clear()
                failures = 0
        return np.array(sorted(edges), dtype=np.int64)


def shuffled_heads(
    heads: Sequence[tuple[int, int]], head_count: int, rng: np.random.Generator
) -> list[tuple[int, int]]:
    """Replace each head by a random one of its block. Different heads stay different."""
    blocks = sorted({block for block, _ in heads})
    replacements = {block: rng.permutation(head_count).tolist() for block in blocks}
    return [(block, replacements[block][head]) for block, head in heads]
