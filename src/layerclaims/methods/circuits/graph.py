"""The computational graph of a transformer: its senders, its receivers and the edges between them.

A *sender* writes to the residual stream: the embeddings, each head and each MLP. A *receiver* reads
the stream: each head's query, key and value, each MLP, and the logits. An *edge* joins a sender to
a later receiver. A model with one block of two heads has these, in this order:

    senders      input  a0.h0  a0.h1  m0
    receivers    a0.h0<q>  a0.h0<k>  a0.h0<v>  a0.h1<q>  a0.h1<k>  a0.h1<v>  m0  logits

Every receiver hears the first few senders, and no others. Edges are numbered receiver by receiver,
so edge 0 is "input->a0.h0<q>" and the last is "m0->logits". The names are those of the EAP-IG
library (Hanna, Pezzelle and Belinkov 2024) and of the MIB benchmark.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.stats.arrays import Array

MAX_EDGES = 2_000_000  # Llama-3-8B has 1,592,881.
ARROW = "->"
HEAD_INPUTS = "qkv"

_NUMBER = "(?:0|[1-9][0-9]{0,3})"
_SENDER = rf"input|a{_NUMBER}\.h{_NUMBER}|m{_NUMBER}"
_RECEIVER = rf"logits|a{_NUMBER}\.h{_NUMBER}<[qkv]>|m{_NUMBER}"


def check_receiver_name(name: object) -> str:
    """Refuse what could not name a receiver in any model."""
    if not (isinstance(name, str) and re.fullmatch(_RECEIVER, name)):
        raise ValueError(
            f"{name!r:.60} is not a receiver. Name a head's query, key or value, as in "
            '"a9.h9<q>"; an MLP, as in "m3"; or "logits"'
        )
    return name


def check_edge_name(name: object) -> str:
    """Refuse what could not name an edge in any model."""
    if not (isinstance(name, str) and re.fullmatch(f"(?:{_SENDER}){ARROW}(?:{_RECEIVER})", name)):
        raise ValueError(
            f"{name!r:.60} is not an edge. Write a sender, an arrow and a receiver, as in "
            '"a8.h6->a9.h9<q>", "input->m0" or "m11->logits"'
        )
    return name


def nodes_of(edge: str) -> tuple[str, str]:
    """Return the nodes that an edge joins. A head is one node, whichever of its inputs is meant."""
    sender, receiver = edge.split(ARROW)
    return sender, receiver.partition("<")[0]


@dataclass(frozen=True)
class Graph:
    """The graph of a model with this many blocks, and this many query heads in each.

    In a parallel block, as in Pythia, the heads do not feed the same block's MLP.
    """

    blocks: int
    heads: int
    is_parallel: bool = False

    def __post_init__(self) -> None:
        if self.edge_count > MAX_EDGES:
            raise LayerclaimsError(
                f"A model with {self.blocks} blocks of {self.heads} heads has {self.edge_count:,} "
                f"edges, and the limit is {MAX_EDGES:,}. Use a smaller model."
            )

    def __str__(self) -> str:
        kind = "parallel blocks" if self.is_parallel else "blocks"
        return f"{self.blocks} {kind} of {self.heads} heads"

    def as_array(self) -> Array:
        """Describe the graph in three integers, for a cache or a fixture."""
        return np.array([self.blocks, self.heads, self.is_parallel])

    @classmethod
    def from_array(cls, numbers: Array) -> "Graph":
        blocks, heads, is_parallel = numbers.tolist()
        return cls(int(blocks), int(heads), bool(is_parallel))

    # Where each node is among the senders and the receivers.

    def head_senders(self, block: int) -> range:
        first = 1 + block * (self.heads + 1)
        return range(first, first + self.heads)

    def mlp_sender(self, block: int) -> int:
        return self.head_senders(block).stop

    def head_receivers(self, block: int) -> range:
        first = block * (3 * self.heads + 1)
        return range(first, first + 3 * self.heads)

    def mlp_receiver(self, block: int) -> int:
        return self.head_receivers(block).stop

    @property
    def sender_count(self) -> int:
        return self.head_senders(self.blocks).start

    @property
    def logits_receiver(self) -> int:
        return self.head_receivers(self.blocks).start

    def block_of(self, receiver: int) -> int:
        """Return the block of a receiver. That of the logits is one past the last."""
        return receiver // (3 * self.heads + 1)

    @functools.cached_property
    def senders(self) -> list[str]:
        names = ["input"]
        for block in range(self.blocks):
            names += [f"a{block}.h{head}" for head in range(self.heads)]
            names.append(f"m{block}")
        return names

    @functools.cached_property
    def receivers(self) -> list[str]:
        names = []
        for node in self.senders[1:]:
            is_head = node.startswith("a")
            names += [f"{node}<{letter}>" for letter in HEAD_INPUTS] if is_head else [node]
        return [*names, "logits"]

    @functools.cached_property
    def node_of_receiver(self) -> Array:
        """The sender that each receiver is an input of. For the logits it is `sender_count`."""
        inputs_per_node = np.tile([*[3] * self.heads, 1], self.blocks)
        return np.repeat(np.arange(1, self.sender_count + 1), [*inputs_per_node, 1])

    # The edges.

    def _senders_before_mlp(self, block: int) -> int:
        heads = self.head_senders(block)
        return heads.start if self.is_parallel else heads.stop

    @property
    def edge_count(self) -> int:
        count = self.sender_count
        for block in range(self.blocks):
            count += 3 * self.heads * self.head_senders(block).start
            count += self._senders_before_mlp(block)
        return count

    @functools.cached_property
    def senders_heard(self) -> Array:
        """The number of senders that precede each receiver, of shape (receivers,)."""
        counts = []
        for block in range(self.blocks):
            counts += [self.head_senders(block).start] * (3 * self.heads)
            counts.append(self._senders_before_mlp(block))
        return np.array([*counts, self.sender_count])

    @functools.cached_property
    def first_edges(self) -> Array:
        """The number of each receiver's first edge. Its edge from sender s is s further on."""
        return np.asarray(np.cumsum(self.senders_heard) - self.senders_heard)

    @functools.cached_property
    def has_edge(self) -> Array:
        """A mask of shape (receivers, senders) that marks the pairs which an edge joins."""
        return np.asarray(np.arange(self.sender_count) < self.senders_heard[:, None])

    def ends_of(self, edges: Array) -> tuple[Array, Array]:
        """Return the sender and the receiver of each of some numbered edges."""
        receivers = np.searchsorted(self.first_edges, edges, side="right") - 1
        return edges - self.first_edges[receivers], receivers

    def names_of(self, edges: Array) -> list[str]:
        """Name some numbered edges."""
        senders, receivers = self.ends_of(edges)
        pairs = zip(senders.tolist(), receivers.tolist(), strict=True)
        return [
            f"{self.senders[sender]}{ARROW}{self.receivers[receiver]}" for sender, receiver in pairs
        ]

    @functools.cached_property
    def _sender_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.senders)}

    @functools.cached_property
    def _receiver_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.receivers)}

    def _absence(self, what: str) -> LayerclaimsError:
        """Make the error for a receiver or an edge that this model lacks."""
        return LayerclaimsError(
            f"The model has no {what}. It has blocks 0 to {self.blocks - 1}, each with heads 0 to "
            f"{self.heads - 1}."
        )

    def receiver_number(self, name: str) -> int:
        if name not in self._receiver_numbers:
            raise self._absence(f"receiver {name}")
        return self._receiver_numbers[name]

    def edge_number(self, name: str) -> int:
        sender_name, _, receiver_name = name.partition(ARROW)
        sender = self._sender_numbers.get(sender_name)
        receiver = self._receiver_numbers.get(receiver_name)
        if sender is None or receiver is None:
            raise self._absence(f"edge {name:.60}")
        if sender >= self.senders_heard[receiver]:
            cause = f"{sender_name} does not come before {receiver_name}"
            if self.is_parallel and sender < self.node_of_receiver[receiver]:
                cause = "the heads and the MLP of one of its blocks run in parallel"
            raise LayerclaimsError(f"The model has no edge {name}, because {cause}. Remove it.")
        return int(self.first_edges[receiver]) + sender

    def edge_numbers(self, names: Iterable[str]) -> Array:
        return np.array([self.edge_number(name) for name in names], dtype=np.int64)

    def as_mask(self, edges: Array) -> Array:
        """Mark some numbered edges in a mask of shape (receivers, senders)."""
        senders, receivers = self.ends_of(edges)
        mask = np.zeros_like(self.has_edge)
        mask[receivers, senders] = True
        return mask

    # Paths.

    def pruned(self, edges: Array) -> Array:
        """Drop each node that lacks an incoming or an outgoing edge, until no such node is left.

        What remains are the edges that lie on some path from the input to the logits.
        """
        while True:
            senders, receivers = self.ends_of(edges)
            nodes = self.node_of_receiver[receivers]
            has_incoming = np.isin(senders, nodes) | (senders == 0)
            has_outgoing = np.isin(nodes, senders) | (receivers == self.logits_receiver)
            is_kept = has_incoming & has_outgoing
            if is_kept.all():
                return edges
            edges = edges[is_kept]

    def strongest(self, scores: Array, count: int) -> Array:
        """Return the `count` edges of largest absolute score, pruned, with the largest first."""
        sizes = np.abs(scores)
        # Sorting only the candidates is faster. The sort is stable, so earlier edges win ties.
        threshold = np.partition(sizes, -count)[-count] if count else np.inf
        candidates = np.flatnonzero(sizes >= threshold)
        ranked = candidates[np.argsort(-sizes[candidates], kind="stable")]
        return self.pruned(ranked[:count])

    def reaching_logits(self, mask: Array) -> Array:
        """Mark the senders from which the edges of a mask lead to the logits, as (senders,)."""
        reaches = mask[self.logits_receiver].copy()
        for block in reversed(range(self.blocks)):
            if reaches[self.mlp_sender(block)]:
                reaches |= mask[self.mlp_receiver(block)]
            receivers = np.array(self.head_receivers(block))
            is_needed = reaches[self.node_of_receiver[receivers]]
            reaches |= mask[receivers[is_needed]].any(axis=0)
        return np.asarray(reaches)
