"""`Circuit`: some edges of a model, or some heads at given places, and where those came from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from layerclaims._files import write_text
from layerclaims._schema import Section, from_arguments
from layerclaims._words import counted
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits import circuit_files, figures
from layerclaims.methods.circuits.edge_sets import EdgeSet, remembering
from layerclaims.methods.circuits.graph import check_edge_name, nodes_of
from layerclaims.methods.interventions.blocks import HeadName, HeadsArgument, parse_heads
from layerclaims.methods.interventions.places import SinglePlace
from layerclaims.methods.interventions.spec import as_written
from layerclaims.stats.choices import RowSet, chosen_cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class KeptHeads(Section):
    """Some heads of a circuit, and the one place at which they are kept.

    Attributes
    ----------
    at
        The place at which these heads are kept. They are ablated everywhere else.
    heads
        The heads, each as "block.head", such as `"9.9"`.
    """

    at: SinglePlace
    heads: Annotated[tuple[HeadName, ...], Field(min_length=1)]


def _rows_that_chose(names: object) -> tuple[RowSet, ...]:
    """Find the rows that some names of heads or edges remember having been chosen on."""
    row_sets = dict.fromkeys(cell.rows for cell in chosen_cells(names))
    return tuple(rows for rows in row_sets if rows is not None)


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """A part of a model that is claimed to perform a task, for `faithfulness` to test.

    A circuit of edges comes from `attribute`, `from_edges` or `from_json`. A circuit of heads comes
    from `from_heads`. A circuit that was found on some rows remembers them and its model, so it is
    not tested on those rows, or on another model, by accident.

    Examples
    --------
    >>> import layerclaims as lc
    >>> circuit = lc.Circuit.from_edges(["input->m0", "m0->a9.h9<v>", "a9.h9->logits"])
    >>> circuit
    <Circuit of 3 edges and 3 nodes>
    >>> circuit.nodes
    ['input', 'm0', 'a9.h9']
    """

    _edge_set: EdgeSet | None = None
    _kept_heads: Sequence[KeptHeads] = ()
    _heads_chosen_on: Sequence[RowSet] = field(default=())

    @classmethod
    def from_edges(cls, edges: Iterable[str]) -> Self:
        """Build a circuit from the names of its edges. It is not pruned.

        Parameters
        ----------
        edges
            Names such as `"a8.h6->a9.h9<q>"`. A sender is "input", a head such as "a8.h6" or an MLP
            such as "m3". A receiver is a head's `<q>`, `<k>` or `<v>`, an MLP or "logits". Names
            from another circuit's `edges` still remember the rows that chose them.

        Returns
        -------
        Self
            The circuit. Whether a model has these edges is checked when it is run.
        """
        names = [edges] if isinstance(edges, str) else list(edges)
        try:
            distinct_names = dict.fromkeys(str(check_edge_name(name)) for name in names)
        except ValueError as error:
            raise LayerclaimsError(f"{error}.") from None
        return cls(EdgeSet(tuple(distinct_names), chosen_on=_rows_that_chose(names)))

    @classmethod
    def from_heads(cls, heads: Mapping[str | int | tuple[str, str], HeadsArgument]) -> Self:
        """Build a circuit that keeps each head at its own place, and keeps every MLP.

        Parameters
        ----------
        heads
            The heads that are kept at each place, as in ``{"last": ["9.9", "9.6"]}``. A place is
            "last", "first" or "all"; a position; a column with a word of the text, or one token of
            that word, as in "subject.next"; or the two columns of a span of characters.

        Returns
        -------
        Self
            The circuit. Every other head is ablated everywhere, and these heads everywhere else.

        Examples
        --------
        >>> import layerclaims as lc
        >>> lc.Circuit.from_heads({"last": ["9.9", "9.6"], "subject.next": ["4.11"]})
        <Circuit of 3 heads at 2 places>
        """
        if not isinstance(heads, Mapping) or not heads:
            raise LayerclaimsError(
                'Give the heads that are kept at each place, as in {"last": ["9.9", "9.6"]}.'
            )
        groups = []
        chosen_on: list[RowSet] = []
        for place, names in heads.items():
            listed = [names] if isinstance(names, str) else names
            groups.append(from_arguments(KeptHeads, as_written({"at": place, "heads": listed})))
            chosen_on += _rows_that_chose(names)
        return cls(None, groups, chosen_on)

    @classmethod
    def from_json(cls, path: str | os.PathLike[str]) -> Self:
        """Read a circuit in the format of the EAP-IG library and the MIB benchmark.

        Parameters
        ----------
        path
            A JSON file with `cfg`, `nodes` and `edges`. The circuit has the edges whose `in_graph`
            is true.

        Returns
        -------
        Self
            The circuit, with the scores of all edges if the file has them.
        """
        return cls(circuit_files.read(Path(path)))

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write a circuit of edges in the format of the EAP-IG library and the MIB benchmark.

        The file also has digests of the rows that chose the circuit, but none of their text. A
        circuit that you built by hand does not know its model's shape, which those tools need. To
        get one that does, take the `circuit` of a result of `faithfulness`.

        Parameters
        ----------
        path
            The file to write.
        """
        write_text(Path(path), circuit_files.as_json(self._require_edges("written as JSON")))

    def _require_edges(self, purpose: str) -> EdgeSet:
        """Return the edges, or refuse a circuit of heads. `purpose` follows "it cannot be"."""
        if self._edge_set is None:
            raise LayerclaimsError(f"A circuit of heads has no edges, so it cannot be {purpose}.")
        return self._edge_set

    @property
    def edges(self) -> list[str]:
        """The names of a circuit's edges. Those from `attribute` come with the strongest first."""
        edge_set = self._require_edges("asked for them. Read its `heads`")
        return remembering(edge_set.names, edge_set.chosen_on)

    @property
    def nodes(self) -> list[str]:
        """The circuit's input, heads and MLPs, in the model's order. "logits" is left out."""
        if self._edge_set is None:
            names = [name for group in self._kept_heads for name in group.heads]
            return [f"a{block}.h{head}" for block, head in parse_heads(names)]
        nodes = {node for edge in self._edge_set.names for node in nodes_of(edge)}
        return sorted(nodes - {"logits"}, key=figures.node_position)

    @property
    def heads(self) -> list[str]:
        """The circuit's heads, with names such as "9.9" that `ablate` and `patch` take.

        Like those of its `edges`, the names remember the rows that chose the circuit.
        """
        names = [node[1:].replace("h", "") for node in self.nodes if node.startswith("a")]
        if self._edge_set is None:
            return remembering(names, self._heads_chosen_on)
        return remembering(names, self._edge_set.chosen_on)

    def __len__(self) -> int:
        """Count the edges; or, in a circuit of heads, the pairs of a head and a place."""
        if self._edge_set is None:
            return sum(len(parse_heads(group.heads)) for group in self._kept_heads)
        return len(self._edge_set.names)

    def __repr__(self) -> str:
        if self._edge_set is None:
            places = counted(len(self._kept_heads), "place")
            return f"<Circuit of {counted(len(self.nodes), 'head')} at {places}>"
        return f"<Circuit of {counted(len(self), 'edge')} and {counted(len(self.nodes), 'node')}>"

    def plot(self) -> "Figure":
        """Draw the circuit as a graph, with the input at the bottom and the logits at the top.

        Returns
        -------
        Figure
            A matplotlib Figure. An edge's colour shows which of a head's inputs it feeds, and its
            width shows the size of its score. A circuit of heads is drawn as its heads, coloured by
            place.
        """
        if self._edge_set is None:
            return figures.heads_by_place([(group.at, group.heads) for group in self._kept_heads])
        return figures.graph(self._edge_set.names, self._edge_set.own_scores())
