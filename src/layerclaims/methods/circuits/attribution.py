"""Edge attribution patching: estimate, from gradients, what corrupting each edge would do."""

import functools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from layerclaims._schema import Count
from layerclaims._words import listing
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.circuits import stability
from layerclaims.methods.circuits.conditions import EDGE_SCORES, EdgeCondition
from layerclaims.methods.circuits.graph import Graph
from layerclaims.methods.circuits.scores import MEAN_SCORES, OVERLAPS, AttributionResult
from layerclaims.methods.circuits.specs import (
    EDGE_DEFINITION,
    GraphSpec,
    StoredGraph,
    graph_of,
    simulated_graph,
)
from layerclaims.methods.interventions import notebook
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.plans import (
    Arrays,
    ModelShape,
    Plan,
    PromptResults,
    ResultContext,
    Setting,
    SimulatedRows,
)
from layerclaims.methods.interventions.replacing import from_source
from layerclaims.methods.interventions.spec import Over
from layerclaims.methods.interventions.tables import PromptTable, TableColumns
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.prompts import Prompt
from layerclaims.models.request import ChatArgument, Dtype
from layerclaims.stats.arrays import Array
from layerclaims.stats.sample import Sample

AttributionMethod = Literal["eap", "eap-ig"]
MAX_STEPS = 1000
# A rehearsal of stability chooses a circuit from among this many times as many edges.
_SIMULATED_EDGES = 10


def _largest(count: int, scores: Array) -> Array:
    """Return the indices of the `count` largest absolute scores, in no particular order."""
    return np.argpartition(-np.abs(scores), count)[:count]


class AttributeSpec(GraphSpec):
    """A score for every edge, by EAP or by EAP-IG.

    Attributes
    ----------
    method
        `"eap"` takes the gradient on the text. `"eap-ig"` averages the gradient over runs whose
        embeddings go from the source's towards the text's. Neither takes the metric `"accuracy"` or
        `"agreement"`, and only `"eap-ig"` takes `"kl"`.
    source
        The column of corrupted prompts. Each must have as many tokens as its text.
    steps
        The number of runs over which `"eap-ig"` averages the gradient, up to 1,000. `"eap"` takes
        none.
    sizes
        The sizes of circuit, in edges, whose stability the fixture keeps.
    """

    method: AttributionMethod
    source: str
    steps: Count = 5
    sizes: tuple[Count, ...] = ()

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.method == "eap" and self.is_given("steps"):
            yield 'EAP takes one gradient, so `steps` would be ignored. Remove it, or use "eap-ig"'
        if self.steps > MAX_STEPS:
            yield f"`steps` may be up to {MAX_STEPS:,}. Five are usually enough"
        if self.metric_name in ("accuracy", "agreement"):
            yield f'the {self.metric_name} has no gradient. Use a smooth metric, such as "logprob"'
        if self.metric_name == "kl" and self.method == "eap":
            yield 'the KL divergence has no gradient at the text\'s own run. Use method="eap-ig"'

    @property
    def columns(self) -> TableColumns:
        return super().columns._replace(at="all")

    @property
    def has_pvalue(self) -> bool:
        return False

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        prompts = super().prompts(aligner, table, seed)
        for prompt in prompts:
            assert prompt.source is not None
            if prompt.tree.branch_parents != prompt.source.tree.branch_parents:
                raise LayerclaimsError(
                    f"{prompt.name} has answers whose tokens do not line up with its source's. "
                    "Give answers that start with a space."
                )
        return prompts

    def cell_shape(
        self, model: ModelShape, places: Sequence[str] | None, positions: int
    ) -> tuple[int, ...]:
        return (Graph(model.blocks, model.heads).edge_count,)

    def plan(self, setting: Setting) -> Plan:
        """Ask for gradients. For EAP-IG, one condition with no edges stands for its first run."""
        from layerclaims.methods.circuits.backend import GraphPasses

        checked = graph_of(setting)
        wiring = checked.wiring
        is_integrated = self.method == "eap-ig"
        conditions = [EdgeCondition(name="taking the source's tokens")] if is_integrated else []
        return Plan(
            conditions,
            (len(conditions),),
            gradients=True,
            backend=GraphPasses(
                setting.model, wiring, from_source, self.steps if is_integrated else 1
            ),
            checks=checked.attribution_checks,
            summaries=StoredGraph(wiring.graph, wiring.width).as_summary(),
        )

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        by_row = results.extras[EDGE_SCORES]
        total = np.zeros(by_row.shape[1])
        for row in table.order:  # so that the sum does not depend on the table's own order
            total += by_row[row]
        if not total.any():
            raise LayerclaimsError(
                "Every edge has a score of zero, so the metric does not respond to the difference "
                "between the texts and their sources. Check the answers and the metric."
            )
        mean = (total / len(by_row)).astype(np.float32)
        return {"by_row": by_row, "unedited": results.unedited, MEAN_SCORES: mean}

    def for_fixture(self, arrays: Arrays, sample: Sample) -> Arrays:
        """Keep the mean scores and the stability, in place of a score for every row and edge."""
        kept = {name: array for name, array in arrays.items() if name != "by_row"}
        graph = StoredGraph.of(arrays).graph
        for size in self.sizes:
            choose = functools.partial(graph.strongest, count=min(size, graph.edge_count))
            kept[f"{OVERLAPS}/{size}"] = stability.split_overlaps(arrays["by_row"], sample, choose)
        return kept

    def result(self, arrays: Arrays, context: ResultContext) -> AttributionResult:
        return AttributionResult(arrays, self, context)

    def simulate(self, rows: SimulatedRows) -> Arrays:
        """Give a circuit's worth of edges the planted effect, among many that have only noise."""
        stored = simulated_graph(rows)
        arrays = {name: np.array(numbers) for name, numbers in stored.as_summary().items()}
        arrays["unedited"] = rows.noise("run", ())
        arrays[MEAN_SCORES] = rows.rng("scores").standard_normal(
            stored.graph.edge_count, np.float32
        )
        for size in self.sizes:
            scores = rows.noise("scores", (_SIMULATED_EDGES * size,))
            scores[:, :size] += rows.simulation.effect
            choose = functools.partial(_largest, size)
            overlaps = stability.split_overlaps(scores, rows.sample, choose)
            if rows.simulation.is_noiseless and not rows.simulation.effect:
                overlaps[:] = 1 / (2 * _SIMULATED_EDGES - 1)  # what two random choices share
            arrays[f"{OVERLAPS}/{size}"] = overlaps
        return arrays

    def in_methods(self, wording: Wording) -> Procedure:
        method = "edge attribution patching (Syed, Rager and Conmy 2023)"
        if self.method == "eap-ig":
            method = (
                f"edge attribution patching with integrated gradients, or EAP-IG, in {self.steps} "
                "steps (Hanna, Pezzelle and Belinkov 2024)"
            )
        action = f"scored every edge of the model by {method}"
        details = []
        if self.sizes:
            details.append(
                f"The stability of the strongest {listing(f'{size:,}' for size in self.sizes)} "
                "edges is the Jaccard overlap of the circuits that two halves of the data give, "
                f"averaged over {stability.SPLITS} random splits (Shah and Samworth 2013)."
            )
        score = (
            "An edge's score estimates how the metric would change if that edge took its value "
            "from the run on the source prompt."
        )
        return Procedure(action, details, [EDGE_DEFINITION, score])

    @property
    def is_random(self) -> bool:
        return bool(self.sizes)


@explaining_unknown_arguments
def attribute(
    model: AnyModel,
    rows: TableLike,
    *,
    source: str,
    method: AttributionMethod = "eap-ig",
    steps: int | None = None,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    group: str | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> AttributionResult:
    """Estimate, for every edge of a model, how the metric would change if that edge were corrupted.

    An edge is corrupted if its receiver gets what its sender wrote in the run on `source`. The
    estimates are linear, and cost a few forward passes in all. Use them to choose a circuit, and
    then measure that circuit exactly with `faithfulness`, on other rows.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    source
        The column of corrupted prompts. Each must have as many tokens as its text.
    method
        "eap" takes the gradient on the text (Syed, Rager and Conmy 2023). "eap-ig" averages it over
        runs whose embeddings go from the source's towards the text's, which finds more faithful
        circuits (Hanna, Pezzelle and Belinkov 2024).
    steps
        For "eap-ig", the number of those runs. The default is 5.
    text
        The column of prompts. By default it is "text", "sentence", "statement" or "prompt".
    answer
        The column of answers, or several columns, whose probabilities are added. An answer is
        appended as it is written, so " Mary" has its space. With no answer, the whole text is
        scored.
    foil
        The column of wrong answers, or several. The metric is then the answer's less the foil's,
        which for the default metric is the logit difference.
    metric
        "logprob", "probability" or "loss"; "kl", against the whole model; or your own function from
        logits of shape (positions, vocabulary) to a number for each position.
    over
        For "kl" or your own metric, with no answer: the "last" position, which is the default, or
        the mean over "all" positions.
    glue
        Whether an answer may continue the last word of its text.
    group
        The column of rows that were sampled together, such as their template. A circuit is then not
        tested on these groups, and its stability is measured over whole groups.
    seed
        The seed of the splits that measure stability.
    bos
        Whether a decoder's texts begin with its start token.
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    max_tokens
        The length at which a text with no answer is cut. Any other text that is longer is refused.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    AttributionResult
        A result whose `by_row` has the shape (rows, edges), and whose `circuit` takes the best
        edges.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}s", "source": f"The {noun}", "answer": " are", "foil": " is"}
    ...     for noun in ("key", "dog")
    ... ]
    >>> task = {"source": "source", "answer": "answer", "foil": "foil"}
    >>> scores = lc.attribute("distilbert/distilgpt2", rows, method="eap", **task)
    >>> "input->m0" in scores.circuit(50).edges
    True
    """
    if method not in ("eap", "eap-ig"):
        raise LayerclaimsError(f"{unknown('method', str(method), ['eap', 'eap-ig'])}.")
    spec = AttributeSpec.of_call(
        method=method,
        source=source,
        steps=steps,
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        group=group,
    )
    result = notebook.run(spec, model, rows, RunOptions(bos, chat, max_tokens, dtype, device, seed))
    assert isinstance(result, AttributionResult)
    return result
