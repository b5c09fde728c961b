"""Read and write a circuit as the JSON of the EAP-IG library and the MIB benchmark.

Such a file has the model's shape under `cfg`, a table of `nodes`, and a table of `edges` that gives
each name a `score` and `in_graph`. We add the key `layerclaims`, which those tools ignore. It names
the model that the circuit was found in, and has digests of the rows that chose it.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, StrictBool

from layerclaims._files import digest, read_text
from layerclaims._schema import from_arguments
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits.edge_sets import DigestedRows, EdgeSet
from layerclaims.methods.circuits.graph import Graph, check_edge_name, nodes_of
from layerclaims.methods.interventions.directions import Origin
from layerclaims.stats.choices import Choice

MAX_BYTES = 300_000_000  # which holds every edge of the largest graph


class _StoredShape(BaseModel):
    n_layers: PositiveInt | None = None
    n_heads: PositiveInt | None = None
    parallel_attn_mlp: bool = False
    d_model: PositiveInt | None = None


class _StoredEdge(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    in_graph: StrictBool
    score: float | None = None


class _StoredOrigin(BaseModel):
    model: str | None = None
    revision: str | None = None
    weights: str | None = None
    texts: list[str] = []
    sources: list[str] = []
    groups: list[str] = []


class _StoredCircuit(BaseModel):
    cfg: _StoredShape
    nodes: dict[str, Any] = {}
    edges: dict[str, _StoredEdge]
    layerclaims: _StoredOrigin = _StoredOrigin()


def _refuse_neurons(nodes: dict[str, Any]) -> None:
    for name, node in nodes.items():
        if isinstance(node, dict) and node.get("in_graph") and not all(node.get("neurons", ())):
            raise LayerclaimsError(
                f"it keeps only some neurons of {name:.60}, and a circuit here has whole nodes. "
                "Save a circuit of edges."
            )


def _edge_set(stored: _StoredCircuit) -> EdgeSet:
    """Take the edges that are `in_graph`. Keep the scores only if they rank every edge."""
    _refuse_neurons(stored.nodes)
    names = [check_edge_name(name) for name, edge in stored.edges.items() if edge.in_graph]
    ours, shape = stored.layerclaims, stored.cfg
    origin = Origin(model=ours.model, revision=ours.revision, weights=ours.weights)
    rows = DigestedRows(ours.texts, ours.sources, ours.groups)
    edge_set = EdgeSet(names, origin=origin, chosen_on=[rows] if ours.texts or ours.groups else [])
    if shape.n_layers is None or shape.n_heads is None:
        return edge_set

    graph = Graph(shape.n_layers, shape.n_heads, shape.parallel_attn_mlp)
    scores = np.full(graph.edge_count, np.nan)
    for name, edge in stored.edges.items():
        scores[graph.edge_number(name)] = np.nan if edge.score is None else edge.score
    ranks_every_edge = np.isfinite(scores).all() and scores.any()
    edge_set = replace(edge_set, graph=graph, width=shape.d_model)
    return replace(edge_set, scores=scores) if ranks_every_edge else edge_set


def read(path: Path) -> EdgeSet:
    """Read a circuit's file. Any error in it names the file."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise LayerclaimsError(
            f"{path}: is over {MAX_BYTES:,} bytes. Keep only the circuit's edges."
        )
    text = read_text(path)
    try:
        content = json.loads(text)
        if not isinstance(content, dict):
            raise LayerclaimsError("it must be a JSON object with the keys cfg, nodes and edges.")
        return _edge_set(from_arguments(_StoredCircuit, content))
    except json.JSONDecodeError as error:
        raise LayerclaimsError(
            f"{path}: line {error.lineno} is not JSON ({error.msg}). Save the circuit again."
        ) from None
    except (LayerclaimsError, ValueError) as error:
        raise LayerclaimsError(f"{path}: {str(error).rstrip('.')}.") from None


def _content(edge_set: EdgeSet, *, lists_every_edge: bool) -> dict[str, Any]:
    """Lay out a circuit as the tables of its file.

    With `lists_every_edge`, the edges outside the circuit are listed too, if the graph is known.
    """
    graph = edge_set.graph
    shape: dict[str, Any] = {}
    edge_scores = dict.fromkeys(edge_set.names, 0.0)
    if edge_set.scores is not None:
        edge_scores = dict(zip(edge_set.names, edge_set.own_scores().tolist(), strict=True))
    circuit_nodes = {node for edge in edge_set.names for node in nodes_of(edge)}
    nodes = sorted(circuit_nodes)
    if graph is not None:
        shape = {"n_layers": graph.blocks, "n_heads": graph.heads}
        shape |= {"parallel_attn_mlp": graph.is_parallel, "d_model": edge_set.width}
        nodes = [*graph.senders, "logits"]
    if graph is not None and lists_every_edge:
        scores = np.zeros(graph.edge_count) if edge_set.scores is None else edge_set.scores
        every_name = graph.names_of(np.arange(graph.edge_count))
        edge_scores |= dict(zip(every_name, scores.tolist(), strict=True))

    circuit_edges = set(edge_set.names)
    origin, rows = edge_set.origin, DigestedRows.union(edge_set.chosen_on)
    return {
        "cfg": shape,
        "nodes": {node: {"in_graph": node in circuit_nodes} for node in nodes},
        "edges": {
            name: {"score": score, "in_graph": name in circuit_edges}
            for name, score in edge_scores.items()
        },
        "layerclaims": {
            "model": origin.model,
            "revision": origin.revision,
            "weights": origin.weights,
            "texts": rows.texts,
            "sources": rows.sources,
            "groups": rows.groups,
        },
    }


def as_json(edge_set: EdgeSet, *, lists_every_edge: bool = True) -> str:
    return json.dumps(_content(edge_set, lists_every_edge=lists_every_edge)) + "\n"


@dataclass(frozen=True)
class AttachedEdges:
    """A circuit of edges as the `Attachment` of an experiment.

    Attributes
    ----------
    needs_scores : Whether the experiment ranks all the edges, so that their scores decide it too.
    """

    edge_set: EdgeSet
    needs_scores: bool

    @property
    def origin(self) -> Origin:
        return self.edge_set.origin

    @property
    def choices(self) -> list[Choice]:
        if self.edge_set.is_none_or_all and not self.needs_scores:
            return []
        return [Choice("the circuit was found", rows) for rows in self.edge_set.chosen_on]

    def content(self) -> object:
        scores = self.edge_set.scores if self.needs_scores else None
        graph = self.edge_set.graph
        rows = DigestedRows.union(self.edge_set.chosen_on)
        return {
            "edges": list(self.edge_set.names),
            "shape": None if graph is None else [*graph.as_array().tolist(), self.edge_set.width],
            "scores": None if scores is None else scores.tolist(),
            "chosen_on": [rows.texts, rows.sources, rows.groups],
        }

    @property
    def digest(self) -> str:
        return digest(self.content())

    def to_json(self) -> str:
        return as_json(self.edge_set, lists_every_edge=self.needs_scores)

    def other_model(self, location: str) -> LayerclaimsError:
        return LayerclaimsError(
            f"The circuit was found in another model, {self.origin.model}, whose weights differ "
            f"from those of {location}. Find one in this model with `attribute`. To carry the "
            "edges over on purpose, use `Circuit.from_edges(circuit.edges)`."
        )
