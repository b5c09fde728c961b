"""Prompts as the runner sees them: tokens, places among them, and what is scored.

A text and its possible answers form a tree. The text "The keys" with the answer " are" and the
foil " is not" has these nodes:

    0 <s> ── 1 The ── 2 keys ── 3 is

An answer's last token is only predicted, and never read, so it needs no node. Here " are" and " is"
are both predicted at node 2, and " not" at node 3.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from layerclaims._files import digest
from layerclaims.datasets.states import Stimulus
from layerclaims.stats.arrays import Array

Ids = tuple[int, ...]
Nodes = Sequence[int]


@dataclass(frozen=True)
class TokenTree:
    """A text's tokens, followed by those of the continuations that branch from its end.

    Attributes
    ----------
    ids : The token of each node. The text's nodes come first, so their numbers are their positions.
    branch_parents : The parent of each node after the text.
    """

    ids: Ids
    branch_parents: tuple[int, ...] = ()

    @classmethod
    def with_branches(cls, text: Ids, continuations: Sequence[Ids]) -> tuple[Self, list[list[int]]]:
        """Build a tree. With it, return each continuation's nodes, from the text's last node on."""
        children: dict[tuple[int, int], int] = {}
        paths = []
        for continuation in continuations:
            path = [len(text) - 1]
            for token in continuation:
                path.append(children.setdefault((path[-1], token), len(text) + len(children)))
            paths.append(path)
        branch_ids = tuple(token for _, token in children)
        branch_parents = tuple(parent for parent, _ in children)
        return cls(text + branch_ids, branch_parents), paths

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def text_length(self) -> int:
        return len(self.ids) - len(self.branch_parents)

    @property
    def parents(self) -> list[int]:
        """The parent of each node. That of the first is -1."""
        return [*range(-1, self.text_length - 1), *self.branch_parents]

    @functools.cached_property
    def paths(self) -> list[Nodes]:
        """The nodes from the root to each leaf. Each path is one plain sequence of tokens."""
        if not self.branch_parents:
            return [range(len(self))]
        ancestors = self.ancestors()
        leaves = sorted(set(range(self.text_length, len(self))) - set(self.branch_parents))
        return [np.flatnonzero(ancestors[leaf]).tolist() for leaf in leaves]

    @property
    def depth(self) -> int:
        """The length of the longest path."""
        return max(map(len, self.paths))

    def positions(self) -> list[int]:
        """List the position that each node has in its own sequence."""
        positions = list(range(self.text_length))
        for parent in self.branch_parents:
            positions.append(positions[parent] + 1)
        return positions

    def ancestors(self) -> Array:
        """Return a mask of shape (nodes, nodes) whose row marks a node and all that precede it."""
        mask = np.tri(len(self), dtype=bool)
        for node, parent in enumerate(self.branch_parents, self.text_length):
            mask[node] = mask[parent]
            mask[node, node] = True
        return mask

    def between(self, starts: Nodes, ends: Nodes) -> Array:
        """Mark the nodes on any path from one of `starts` to one of `ends`, as (nodes,)."""
        ancestors = self.ancestors()
        follows_a_start = ancestors[:, list(starts)].any(axis=1)
        precedes_an_end = ancestors[list(ends)].any(axis=0)
        return np.asarray(follows_a_start & precedes_an_end)


class ScoredToken(NamedTuple):
    """A token whose probability is read, and which of the scored nodes predicts it."""

    scored_index: int
    token: int


class Scoring(NamedTuple):
    """The nodes whose logits a metric reads, and the tokens that it looks up there.

    If the whole text is scored, the text itself is the one answer.
    """

    nodes: tuple[int, ...]
    answers: tuple[tuple[ScoredToken, ...], ...] = ()
    foils: tuple[tuple[ScoredToken, ...], ...] = ()


class EmbeddingNoise(NamedTuple):
    """Gaussian noise on the embeddings of some nodes, in standard deviations of all embeddings."""

    nodes: tuple[int, ...]
    level: float
    seed: int


@dataclass(frozen=True, eq=False)
class Prompt:
    """One row of an experiment, or one text whose states are read.

    Attributes
    ----------
    name : What an error calls it, such as "The table: row 3".
    places : The nodes of each place. An edit or a capture names a place by its index here, so that
        "the subject" can be other tokens in every prompt.
    source : The prompt from whose run an edit may take states. Its places match these.
    noise : A corruption that is part of the prompt, so that even its unedited run has it.
    attends_to : For a capture of attention, the keys that count: some nodes, or a rule of
        `attended_keys`.
    stratum : The label of the rows whose states it is averaged with, in a mean ablation.
    stimulus : The text itself, for a model that does its own tokenizing.
    """

    name: str
    tree: TokenTree
    places: Sequence[Nodes]
    scoring: Scoring | None = None
    source: "Prompt | None" = None
    noise: EmbeddingNoise | None = None
    attends_to: tuple[int, ...] | str | None = None
    stratum: str = ""
    stimulus: Stimulus | None = None

    @property
    def scored_nodes(self) -> Nodes:
        return self.scoring.nodes if self.scoring else ()

    @property
    def token_count(self) -> int:
        """The number of its nodes and its source's, which measures the work that it needs."""
        return len(self.tree) + (len(self.source.tree) if self.source else 0)

    @functools.cached_property
    def key(self) -> bytes:
        """A digest of all that decides this prompt's results, by which the cache knows it."""
        tokens = [self.tree.ids, self.tree.branch_parents]
        places = [list(nodes) for nodes in self.places]
        source_key = self.source.key.decode() if self.source else None
        content = [tokens, places, self.scoring, source_key, self.noise, self.attends_to]
        content.append(self.stratum)
        return digest(content)[:32].encode()


def attended_keys(ids: Ids, attends_to: Nodes | str) -> Array:
    """Return a mask of shape (queries, keys) that marks the keys which count for each query.

    The rule "previous" marks the token before the query, "duplicate" the earlier copies of the
    query's token, and "induction" the tokens that followed those copies.
    """
    if attends_to == "previous":
        return np.eye(len(ids), k=-1, dtype=bool)
    if isinstance(attends_to, str):
        tokens = np.array(ids)
        earlier_copies = np.tril(tokens[:, None] == tokens, -1)
        if attends_to == "duplicate":
            return np.asarray(earlier_copies)
        return np.asarray(np.roll(earlier_copies, 1, axis=1))
    mask = np.zeros((len(ids), len(ids)), dtype=bool)
    mask[:, list(attends_to)] = True
    return mask
