"""What the specs of attribution, path patching and faithfulness share."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from layerclaims.methods.circuits.graph import Graph
from layerclaims.methods.interventions import reach, simulated_metrics
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.places import place_in_words
from layerclaims.methods.interventions.plans import SUMMARY, Arrays, Setting, SimulatedRows
from layerclaims.methods.interventions.simulated_metrics import RunNoise, Runs
from layerclaims.methods.interventions.spec import ScoredSpec
from layerclaims.methods.interventions.tables import PromptTable
from layerclaims.models.prompts import Prompt
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from layerclaims.methods.circuits.backend import CheckedGraph

GRAPH = f"{SUMMARY}graph"  # the array with the graph's three integers, and then the model's width
_NODE = re.compile(r"[am]([0-9]+)(?:\.h([0-9]+))?")
# The remedy that an error gives if a text and its source do not line up.
SWAP_WORDS = "Swap words for others of as many tokens"
EDGE_DEFINITION = (
    "An edge carries the output of the embeddings, a head or an MLP to a later head's query, key "
    "or value, to a later MLP, or to the logits."
)


class StoredGraph(NamedTuple):
    """A model's graph and width, as a result's arrays keep them."""

    graph: Graph
    width: int

    @classmethod
    def of(cls, arrays: Arrays) -> "StoredGraph":
        return cls(Graph.from_array(arrays[GRAPH][:3]), int(arrays[GRAPH][3]))

    def as_summary(self) -> dict[str, list[int]]:
        return {GRAPH: [*self.graph.as_array().tolist(), self.width]}


def graph_of(setting: Setting) -> "CheckedGraph":
    """Find and check the graph of an experiment's model. This imports torch."""
    from layerclaims.methods.circuits.backend import checked_graph

    return checked_graph(setting.model)


class GraphSpec(ScoredSpec):
    """An experiment on the edges of a model. Unless it says otherwise, it covers every position."""

    makes_edits: ClassVar[bool] = True

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.columns.at == "each":
            yield '`at` is one place here, and "each" is many. Name one, or remove `at`'

    def default_place(self, *, has_mask: bool) -> str | None:
        return "all" if self.columns.at is None else None

    @property
    def where(self) -> str:
        return place_in_words("all" if self.columns.at is None else self.columns.at)

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        """Pair each text with its source, token by token."""
        prompts = []
        for row, text in zip(table.rows, aligner.texts(table), strict=True):
            assert row.source is not None
            source = aligner.source(row, text, aligner.tokenise(row, row.source), remedy=SWAP_WORDS)
            prompts.append(aligner.prompt_to_patch(row, text, source))
        return prompts

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        paths = reach.Paths(prompts, self.where, causal=causal)
        paths.refuse_unscored(is_direct=False, is_last_write=False)
        paths.refuse_equal_sources(scored_only=False)

    def simulated_runs(self, rows: SimulatedRows, effects: Array) -> Runs:
        """Simulate runs that each close the gap from `unedited` to `source` by one of `effects`."""
        noise = RunNoise(
            rows.noise("run", ()), rows.noise("source", ()), rows.noise("edges", effects.shape)
        )
        if rows.simulation.is_noiseless:  # so that a gap of zero is exactly zero
            no_noise = np.zeros(len(noise.unedited))
            noise = RunNoise(no_noise, no_noise, noise.edit)
        return simulated_metrics.edit(self, effects, noise, rows.simulation)


def simulated_graph(rows: SimulatedRows, names: Sequence[str] = ()) -> StoredGraph:
    """Make a graph of the simulated size, or a larger one if some nodes' names need that."""
    blocks, heads = rows.simulation.blocks, rows.simulation.heads
    for name in names:
        for block, head in _NODE.findall(name):
            blocks = max(blocks, int(block) + 1)
            heads = max(heads, int(head or 0) + 1)
    return StoredGraph(Graph(blocks, heads), width=1)
