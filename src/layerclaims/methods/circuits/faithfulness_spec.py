"""The spec of `faithfulness`: the circuit, the runs that test it, and their arrays.

Most methods here override those of `ExperimentSpec`, which the shared engine calls in this order:
`prompts` tokenises the table, `plan` lists the *conditions* under which every row is run, `arrays`
divides those runs among the tests, and `result` wraps the arrays. A rehearsal of a study has no
model, so it calls `simulate` to make up the same arrays.

A test therefore appears in several places. It has a field here and an argument of `faithfulness`.
Its runs are listed in `_conditions`, found again by position in `_named_runs`, and made up in
`simulate`, so those three must agree on their order. Its statistic is in `verification`, which also
lists it in `_OPTIONAL_TESTS` and, so that it can be registered, in `_STATISTICS_IN_WORDS`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Discriminator, Tag

from layerclaims._words import counted
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.circuits import circuit_files
from layerclaims.methods.circuits.attribution import AttributeSpec
from layerclaims.methods.circuits.circuit import Circuit, KeptHeads
from layerclaims.methods.circuits.circuit_files import AttachedEdges
from layerclaims.methods.circuits.conditions import EdgeCondition
from layerclaims.methods.circuits.edge_sets import EdgeSet
from layerclaims.methods.circuits.graph import Graph, check_edge_name
from layerclaims.methods.circuits.kept_heads import EVERYWHERE, HeadAtPlace, HeadCircuits
from layerclaims.methods.circuits.random_circuits import RandomCircuits, shuffled_heads
from layerclaims.methods.circuits.scores import AttributionResult
from layerclaims.methods.circuits.specs import (
    EDGE_DEFINITION,
    SWAP_WORDS,
    GraphSpec,
    StoredGraph,
    graph_of,
    simulated_graph,
)
from layerclaims.methods.circuits.verification import (
    CURVE_SHARES,
    CURVE_SIZES,
    KNOCKOUT_DRAWS,
    CircuitUnderTest,
    FaithfulnessResult,
)
from layerclaims.methods.interventions import reach, results
from layerclaims.methods.interventions.ablation import zeros
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.blocks import parse_heads, refuse_absent_heads
from layerclaims.methods.interventions.means import MeanStates, Pools
from layerclaims.methods.interventions.places import SinglePlace, place_in_words
from layerclaims.methods.interventions.plans import (
    SUMMARY,
    Arrays,
    Attachment,
    ModelShape,
    Plan,
    PromptResults,
    ResultContext,
    Setting,
    SimulatedRows,
)
from layerclaims.methods.interventions.replacing import Replacement, from_source
from layerclaims.methods.interventions.spec import Chosen, Draws, ExperimentSpec
from layerclaims.methods.interventions.tables import Passage, PromptTable, TableColumns
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.prompts import Prompt
from layerclaims.models.work import Condition, Point
from layerclaims.stats.arrays import Array

Ablation = Literal["source", "mean", "zero"]
Part = TypeVar("Part")  # an edge's number, or a head at a place

MAX_PARTS_FOR_MINIMALITY = 5000
_EDGES = f"{SUMMARY}edges"  # the name of the array with the numbers of a circuit's edges


def _form_of_circuit(value: Any) -> str:
    """Tell pydantic which form of `circuit` to try, so that an error is about that form alone."""
    if isinstance(value, dict | Chosen):
        return "<table>"
    if not isinstance(value, list | tuple):
        return "<name>"
    has_tables = any(isinstance(entry, dict | KeptHeads) for entry in value)
    return "<heads>" if has_tables else "<edges>"


_Circuit = Annotated[
    Annotated[str, Tag("<name>")]
    | Annotated[Chosen, Tag("<table>")]
    | Annotated[tuple[Annotated[str, BeforeValidator(check_edge_name)], ...], Tag("<edges>")]
    | Annotated[tuple[KeptHeads, ...], Tag("<heads>")],
    Discriminator(_form_of_circuit),
]


class FaithfulnessSpec(GraphSpec):
    """The tests of one circuit.

    Its conditions are, in this order: the empty circuit; the circuit, and then each random one;
    those again, knocked out; the circuit without each of its parts; and each size of the curve.

    If `circuit` names a file or another experiment, the edges are not in the spec, and arrive as
    its `Attachment`. So do those of a notebook's `Circuit`, for which `circuit` is `GIVEN`.

    Attributes
    ----------
    method
        This value selects the exact test of a circuit.
    circuit
        The circuit to test, in one of four forms. It may be the path of a JSON file; the strongest
        edges of another experiment, as in `{ of = "scores", top = 100 }`; a list of edges, such as
        `["a8.h6->a9.h9<q>"]`; or a list of heads by place, as in
        `[{ at = "last", heads = ["9.9"] }]`.
    source
        The column of corrupted prompts, whose states replace what is ablated. The default `using`
        needs it.
    using
        What replaces everything outside the circuit: its state in the run on the row's source, its
        mean over the sources (or over the texts if there are none), or zero. This choice can change
        the result a great deal.
    within
        For `using = "mean"`, a column such as the template, whose rows are averaged position by
        position. Without it, all positions but the first are averaged together.
    at
        The one place at which edges are ablated. Everywhere else all edges are kept. The default is
        every position. A circuit of heads has its own places, and takes none.
    draws
        The number of random circuits of the same size among which the circuit is ranked.
    necessity
        Whether also to knock the circuit, and each random one, out of the whole model.
    minimality
        Whether also to run the circuit without each of its edges or heads, of which there may be up
        to 5,000.
    curve
        Whether also to run circuits of ten sizes, up to every edge. This needs a circuit that came
        from scores.
    same_rows
        Whether to allow the rows or groups that chose the circuit. They flatter it, so every
        Estimate then carries a note.
    """

    method: Literal["faithfulness"]
    circuit: _Circuit
    source: str | None = None
    using: Ablation = "source"
    within: str | None = None
    at: SinglePlace | None = None
    draws: Draws = 99
    necessity: bool = False
    minimality: bool = False
    curve: bool = False
    same_rows: bool = False

    # These words go into the messages about a circuit that another experiment chooses.
    choice_key: ClassVar[str] = "circuit"
    choice_source: ClassVar[str] = "attribution"
    what_was_chosen: ClassVar[str] = "the circuit was found"
    attaches_choice: ClassVar[bool] = True

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.using == "source" and not self.source:
            yield 'give the `source` whose states replace what is ablated, or set `using` to "mean"'
        if self.using == "zero" and self.source:
            yield 'using="zero" takes no source. Remove `source`, or use "source" or "mean"'
        if self.within and self.using != "mean":
            yield '`within` says which rows are averaged. Remove it, or set `using` to "mean"'
        if self._kept_heads and self.at is not None:
            yield "a circuit of heads has its own places, so `at` would be ignored. Remove it"
        if any(group.at == "each" for group in self._kept_heads):
            yield 'a head is kept at one place, and "each" is many. Use "all"'
        if self.choice and self.choice.top < 0:
            yield "edges are ranked by their absolute scores, so `top` must be positive"
        if self.curve and isinstance(self.circuit, tuple):
            yield "the `curve` ranks all the edges, so it needs a circuit from their scores"

    @property
    def has_pvalue(self) -> bool:
        """Whether the user may choose the side of a p-value with `alternative`.

        The result does have p-values, but a rank always counts from the best circuit.
        """
        return False

    # The circuit.

    @property
    def _kept_heads(self) -> list[KeptHeads]:
        """The groups of heads with their places. The list is empty for a circuit of edges."""
        entries = self.circuit if isinstance(self.circuit, tuple) else ()
        return [entry for entry in entries if isinstance(entry, KeptHeads)]

    @property
    def _heads_at_places(self) -> list[HeadAtPlace]:
        """Each kept head, with its place's index in `columns`, where the groups start at 1."""
        parts = []
        for place, group in enumerate(self._kept_heads, EVERYWHERE + 1):
            parts += [HeadAtPlace(block, head, place) for block, head in parse_heads(group.heads)]
        return parts

    @property
    def attachment_key(self) -> str:
        """The key under which `register` names the file that it writes the circuit to."""
        return "circuit"

    @property
    def attachment_file(self) -> str | None:
        return self.circuit if isinstance(self.circuit, str) else None

    def read_attachment(self, path: Path) -> AttachedEdges:
        return self.attach(circuit_files.read(path))

    def attach(self, edge_set: EdgeSet) -> AttachedEdges:
        """Wrap some edges as the attachment, and refuse them if the curve lacks their scores."""
        if self.curve and edge_set.scores is None:
            raise LayerclaimsError(
                "The `curve` ranks all the edges, and this circuit has no score for each. Take the "
                "circuit from `attribute`, or from a file with every edge's score."
            )
        return AttachedEdges(edge_set, needs_scores=self.curve)

    def _edge_set(self, attachment: Attachment | None) -> EdgeSet:
        """Return the attached edges, or else those that the spec lists, without repeats."""
        if isinstance(attachment, AttachedEdges):
            return attachment.edge_set
        assert isinstance(self.circuit, tuple)
        return EdgeSet([str(name) for name in dict.fromkeys(self.circuit)])

    @property
    def choice(self) -> Chosen | None:
        return self.circuit if isinstance(self.circuit, Chosen) else None

    def can_choose_from(self, other: ExperimentSpec) -> bool:
        return isinstance(other, AttributeSpec)

    def with_choice(self, result: object) -> tuple[Self, Attachment | None]:
        """Attach the strongest edges of `result`, which is that of the attribution it names."""
        assert isinstance(result, AttributionResult)
        assert self.choice is not None
        circuit = result.circuit(self.choice.top)
        return self, self.attach(circuit._require_edges(purpose="chosen"))

    @property
    def allows_same_rows(self) -> bool:
        return self.same_rows

    def admitting(self, circularity: Defect | None) -> Self:
        """Refuse the rows that chose the circuit, unless the user has asked for them.

        `circularity` says how these rows overlap with those, or is None if they do not. In that
        case `same_rows` is turned off, so that the result carries no false warning.
        """
        if circularity is None:
            return self.model_copy(update={"same_rows": False})
        if self.same_rows:
            return self
        reason, remedy = circularity.args
        raise LayerclaimsError(
            f"Nothing was run, because {reason}. {remedy}. To use these rows anyway, as some "
            "papers do, set `same_rows` to true, and the result will say so."
        )

    # The table and its tokens.

    @property
    def columns(self) -> TableColumns:
        """The columns and places to read. The first place is always where states are ablated.

        For a circuit of edges that is `at`, and there is no other. For a circuit of heads it is
        every token, and is followed by the place at which each group of heads is kept.
        """
        if not self._kept_heads:
            return super().columns
        places = {f"place {n}": group.at for n, group in enumerate(self._kept_heads, 1)}
        return super().columns._replace(at={"everywhere": "all", **places})

    @property
    def where(self) -> str:
        return place_in_words("all" if self.at is None else self.at)

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        """Tokenise each row, and pair it with its source if it has one.

        Only the first of the places in `columns` is ever ablated, so the source is matched at that
        one alone. The prompt then gets all its places back, since they say where heads are kept.
        """
        prompts = []
        for row, text in zip(table.rows, aligner.texts(table), strict=True):
            ablated = text._replace(places=text.places[:1])
            source = None
            if row.source is not None:
                source = aligner.tokenise(row, Passage(row.source.text, row.source.places[:1]))
                is_averaged = self.using == "mean"
                source = aligner.source(
                    row, ablated, source, is_averaged=is_averaged, remedy=SWAP_WORDS
                )
            if source is not None and self.using == "source":
                prompt = aligner.prompt_to_patch(row, ablated, source)
            else:
                prompt = aligner.prompt(row, ablated, source)
            prompts.append(replace(prompt, places=aligner.prompt(row, text).places))
        return prompts

    @property
    def _pools(self) -> Pools:
        """The rule for which tokens are averaged together in a mean ablation.

        `Pools` is told the indices of the places that cover every position, since it keeps some of
        their positions apart. The ablated place has the index 0, and is such a place unless `at`
        narrows it.
        """
        return Pools({EVERYWHERE} if self.at in (None, "all", "prompt") else ())

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        """Refuse an `at` that comes after every scored prediction, and so could not matter."""
        ablated = [replace(prompt, places=prompt.places[:1]) for prompt in prompts]
        paths = reach.Paths(ablated, self.where, causal=causal)
        paths.refuse_unscored(is_direct=False, is_last_write=False)

    def depends_on_other_rows(self, attachment: Attachment | None) -> bool:
        return self.using == "mean"

    # Running.

    @property
    def sites(self) -> set[str]:
        """The sites to check on the model. For edges, `graph_of` makes checks of its own."""
        return {"heads"} if self._kept_heads else set()

    @property
    def draw_count(self) -> int:
        return self.draws

    def cell_shape(
        self, model: ModelShape, places: Sequence[str] | None, positions: int
    ) -> tuple[int, ...]:
        """Count the sets of ranked runs, which the engine multiplies by 1 + `draws`.

        It only serves to refuse too large a result before the model loads. The runs of the other
        tests are counted later, from the plan.
        """
        if not self._kept_heads:
            Graph(model.blocks, model.heads)  # This refuses too many edges before any weights load.
        return (1 + self.necessity,)

    def _replacement(self, setting: Setting, points: Sequence[Point]) -> Replacement:
        """Return the function that gives the ablated states at these points."""
        if self.using == "mean":
            return MeanStates(setting, self._pools, points, place_count=1)
        return zeros if self.using == "zero" else from_source

    def _conditions(
        self,
        parts: Sequence[Part],
        random_circuits: Sequence[Sequence[Part]],
        condition: Callable[..., Condition],
    ) -> list[Condition]:
        """List the conditions of every test but the curve, in the order that `_named_runs` reads.

        `parts` are the circuit's edges or heads. ``condition(parts, name, removes=...)`` makes a
        run that keeps only those parts or, with `removes`, ablates only them. Its name is for
        errors.
        """
        if self.minimality and not 0 < len(parts) <= MAX_PARTS_FOR_MINIMALITY:
            raise LayerclaimsError(
                f"`minimality` runs the circuit once without each of its parts, of which it takes "
                f"1 to {MAX_PARTS_FOR_MINIMALITY:,}. This circuit has {len(parts):,}."
            )
        conditions = [condition([], "ablating everything", removes=False)]
        for removes in (False, True) if self.necessity else (False,):
            action = "knocking out" if removes else "keeping only"
            conditions.append(condition(parts, f"{action} the circuit", removes=removes))
            for drawn in random_circuits:
                conditions.append(condition(drawn, f"{action} a random circuit", removes=removes))
        for index in range(len(parts) if self.minimality else 0):
            others = [*parts[:index], *parts[index + 1 :]]
            conditions.append(condition(others, "leaving out one part", removes=False))
        return conditions

    def _plan_for_heads(self, setting: Setting) -> Plan:
        """Plan a circuit of heads, whose conditions are ordinary edits and need no backend."""
        parts, blocks = self._heads_at_places, setting.sites.depth
        heads = [(part.block, part.head) for part in parts]
        head_count = setting.sites.head_count("heads")
        refuse_absent_heads(heads, blocks, head_count)
        rng = np.random.default_rng(setting.seed)
        random_circuits = []
        for _ in range(self.draws):
            drawn = zip(shuffled_heads(heads, head_count, rng), parts, strict=True)
            random_circuits.append([HeadAtPlace(*head, part.place) for head, part in drawn])
        replacement = self._replacement(setting, [Point("heads", block) for block in range(blocks)])
        circuits = HeadCircuits(blocks, head_count, replacement)
        conditions = self._conditions(parts, random_circuits, circuits.condition)
        return Plan(conditions, (len(conditions),))

    def plan(self, setting: Setting) -> Plan:
        """List the conditions, with the backend that runs them if they are circuits of edges."""
        if self._kept_heads:
            return self._plan_for_heads(setting)
        from layerclaims.methods.circuits.backend import GraphPasses

        wiring = graph_of(setting).wiring
        graph, edge_set = wiring.graph, self._edge_set(setting.attachment)
        edges = edge_set.numbers_in(graph, wiring.width).tolist()
        drawer = RandomCircuits(graph, np.random.default_rng(setting.seed))
        random_circuits = [drawer.circuit(len(edges)).tolist() for _ in range(self.draws)]

        def condition(numbers: Sequence[int], name: str, *, removes: bool) -> Condition:
            return EdgeCondition(name=name, edges=np.array(numbers, np.int64), removes=removes)

        conditions = self._conditions(edges, random_circuits, condition)
        summaries = StoredGraph(graph, wiring.width).as_summary() | {_EDGES: edges}
        if self.curve:
            assert edge_set.scores is not None
            summaries[CURVE_SIZES] = []
            for share in CURVE_SHARES:
                strongest = graph.strongest(edge_set.scores, int(share * graph.edge_count))
                conditions.append(
                    EdgeCondition(name="keeping the strongest edges", edges=strongest)
                )
                summaries[CURVE_SIZES].append(len(strongest))
        replacement = self._replacement(setting, wiring.sender_points())
        backend = GraphPasses(setting.model, wiring, replacement)
        return Plan(conditions, (len(conditions),), backend=backend, summaries=summaries)

    def _named_runs(self, model: Array, runs: Array, row_order: Sequence[int]) -> Arrays:
        """Divide the conditions' runs, of shape (rows, conditions), among the tests.

        `model` is the whole model's metric, of shape (rows,). Of the random circuits only the means
        over the rows are kept, each set as an array of shape (1 + draws,) with the real circuit
        first. Any other array has an axis of rows. A fixture reorders every array by row, unless
        `results.is_by_row` exempts its name, as it does "draws" and those that start with SUMMARY.
        """
        circuit_count = 1 + self.draws
        knockout_count = circuit_count if self.necessity else 0
        curve_start = runs.shape[1] - (len(CURVE_SHARES) if self.curve else 0)
        ends = [1, 1 + circuit_count, 1 + circuit_count + knockout_count, curve_start]
        empty, kept, knocked_out, without_part, by_size = np.split(runs, ends, axis=1)

        def means(columns: Array) -> Array:
            """Average the rows in `row_order`, so that shuffling the table changes no digit."""
            return np.asarray(columns[row_order].mean(axis=0, dtype=np.float64))

        arrays = {"unedited": model, "empty": empty[:, 0], "by_row": kept[:, 0]}
        if self.draws:
            arrays["draws"] = means(kept)
        if self.necessity:
            arrays["knocked_out"] = knocked_out[:, 0]
        if self.necessity and self.draws:
            arrays[KNOCKOUT_DRAWS] = means(knocked_out)
        if self.minimality:
            arrays["without_part"] = without_part
        if self.curve:
            arrays["by_size"] = by_size
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        return self._named_runs(results.unedited, results.edited, table.order)

    # The result.

    def _tested_circuit(self, arrays: Arrays, attachment: Attachment | None) -> CircuitUnderTest:
        """Rebuild the circuit, and name its parts in the order in which they were left out."""
        if self._kept_heads:
            names = []
            for part in self._heads_at_places:
                place = self._kept_heads[part.place - 1].at
                label = "-".join(place) if isinstance(place, tuple) else place
                names.append(f"{part.block}.{part.head} at {label}")
            return CircuitUnderTest(Circuit(None, self._kept_heads), names, self.same_rows)
        graph, width = StoredGraph.of(arrays)
        names = graph.names_of(arrays[_EDGES].astype(np.int64))
        edge_set = attachment.edge_set if isinstance(attachment, AttachedEdges) else EdgeSet(names)
        circuit = Circuit(replace(edge_set, graph=graph, width=width))
        return CircuitUnderTest(circuit, names, self.same_rows)

    def result(self, arrays: Arrays, context: ResultContext) -> FaithfulnessResult:
        """Build the result. Its base class gets only the circuit's own run and the model's."""
        base_names = ("by_row", "unedited", results.PRECISION_ERROR)
        base_arrays = {name: arrays[name] for name in base_names if name in arrays}
        data = results.effect_data(self, base_arrays, {}, context)
        return FaithfulnessResult(data, arrays, self._tested_circuit(arrays, context.attachment))

    def _simulated_summaries(self, rows: SimulatedRows) -> Arrays:
        """Make up the arrays that `plan` would store: the graph, the edges and the curve's sizes.

        A rehearsal runs no attribution, so a random circuit stands in for one that is to be chosen.
        """
        if self.choice:
            stored = simulated_graph(rows)
            size = min(self.choice.top, stored.graph.edge_count)
            edges = RandomCircuits(stored.graph, rows.rng("circuit")).circuit(size)
        else:
            edge_set = self._edge_set(rows.attachment)
            stored = simulated_graph(rows, edge_set.names)
            stored = stored._replace(graph=edge_set.graph or stored.graph)
            edges = stored.graph.edge_numbers(edge_set.names)
        sizes = (CURVE_SHARES * stored.graph.edge_count).astype(int)
        summaries = {name: np.array(numbers) for name, numbers in stored.as_summary().items()}
        return summaries | {_EDGES: edges, CURVE_SIZES: sizes}

    def simulate(self, rows: SimulatedRows) -> Arrays:
        """Make up the arrays for a rehearsal, which tries a study's claims without a model.

        The effect that the rehearsal assumes is *planted* in the circuit, in each of its parts and
        in each size of the curve, but in no random circuit.
        """
        summaries = {} if self._kept_heads else self._simulated_summaries(rows)
        part_count = len(self._heads_at_places or summaries[_EDGES]) if self.minimality else 0
        # A run has the weight 1 if it gets the effect, and 0 if it does not.
        circuit_then_random = np.r_[1, np.zeros(self.draws)]
        weights_by_test = [
            circuit_then_random,
            circuit_then_random if self.necessity else np.zeros(0),
            np.ones(part_count),
            np.ones(len(CURVE_SHARES) if self.curve else 0),
        ]
        weights = np.concatenate(weights_by_test)
        runs = self.simulated_runs(rows, weights * rows.effects(weights.shape))

        # The simulator makes patches that move the metric from `unedited` towards `source`. A
        # circuit likewise moves it from the empty circuit's towards the whole model's.
        empty, model = runs.unedited, runs.source
        ends = np.cumsum([len(test_weights) for test_weights in weights_by_test[:-1]])
        kept, lost, lost_by_part, by_size = np.split(runs.edited - empty[:, None], ends, axis=1)
        gains_over_empty = [
            np.zeros((len(empty), 1)),  # the empty circuit itself
            kept,
            (model - empty)[:, None] - lost,  # each circuit, knocked out of the model
            kept[:, :1] - lost_by_part,  # the circuit without each part
            by_size,
        ]
        simulated = empty[:, None] + np.hstack(gains_over_empty)
        return summaries | self._named_runs(model, simulated, range(len(empty)))

    def in_methods(self, wording: Wording) -> Procedure:
        rows = wording.averaged_rows(self.source, self.within, self.group)
        replacements = {
            "source": "its value in the run on the source prompt",
            "mean": f"its mean over {rows}",
            "zero": "zero",
        }
        outside = "head's output outside the circuit"
        if not self._kept_heads:
            outside = f"other edge, at {wording.place('all' if self.at is None else self.at)},"
        action = (
            f"tested {self._circuit_in_methods(wording)}, by replacing every {outside} by "
            f"{replacements[self.using]}"
        )
        definitions = [
            "A circuit's faithfulness is the share that it recovers of the gap in the mean metric "
            "between the empty circuit and the whole model."
        ]
        if not self._kept_heads:
            definitions.append(EDGE_DEFINITION)
        return Procedure(action, self._tests_in_methods(), definitions)

    def _circuit_in_methods(self, wording: Wording) -> str:
        if self.choice:
            return (
                f"the circuit of the {self.choice.top:,} edges with the largest absolute scores in "
                f"{wording.experiment_titles[self.choice.of]}, pruned of dead ends"
            )
        if self._kept_heads:
            heads = {(part.block, part.head) for part in self._heads_at_places}
            return f"a given circuit of {counted(len(heads), 'head')}, each kept at given tokens"
        if isinstance(self.circuit, tuple):
            return f"a given circuit of {counted(len(set(self.circuit)), 'edge')}"
        return "a circuit of edges that is stored with the study"

    def _tests_in_methods(self) -> list[str]:
        """List a sentence for each test beyond the circuit's faithfulness."""
        sentences = []
        if self.same_rows:
            sentences.append("Its rows were allowed to include those that chose the circuit.")
        if self.draws:
            sentences.append(
                f"The p-value is its rank, from the best, among {self.draws:,} random circuits of "
                "the same size (Shi et al. 2024)."
            )
        if self.necessity:
            sentences.append("We also knocked the circuit out of the whole model.")
        if self.minimality:
            sentences.append("We also ran the circuit without each of its parts in turn.")
        if self.curve:
            sentences.append("We also ran circuits of the strongest 0.1% to 100% of all edges.")
        return sentences
