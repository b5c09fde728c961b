"""Path patching: corrupt one sender's edges to some receivers, and measure the result exactly."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from layerclaims._words import listing
from layerclaims.datasets.frames import TableLike
from layerclaims.methods.circuits import figures
from layerclaims.methods.circuits.conditions import EdgeCondition
from layerclaims.methods.circuits.graph import Graph, check_receiver_name
from layerclaims.methods.circuits.specs import (
    EDGE_DEFINITION,
    GraphSpec,
    StoredGraph,
    graph_of,
    simulated_graph,
)
from layerclaims.methods.interventions import notebook, results
from layerclaims.methods.interventions.effects import PatchResult
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import PlaceArgument, SinglePlace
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
from layerclaims.methods.interventions.wording import HEAD_NUMBERING, Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.request import ChatArgument, Dtype
from layerclaims.plotting.overview import Overview
from layerclaims.stats.arrays import Array
from layerclaims.stats.pvalues import Alternative

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_Receiver = Annotated[str, BeforeValidator(check_receiver_name)]
_Receivers = Annotated[tuple[_Receiver, ...], Field(min_length=1), BeforeValidator(_as_list)]
_INPUT_OF_HEAD = re.compile(r"a(\d+)\.h(\d+)<([qkv])>")


def _receiver_in_words(name: str) -> str:
    """Spell out a receiver's name, such as "a9.h6<q>" or "m3"."""
    input_of_head = _INPUT_OF_HEAD.fullmatch(name)
    if input_of_head:
        block, head, letter = input_of_head.groups()
        part = {"q": "query", "k": "key", "v": "value"}[letter]
        return f"the {part} of head {block}.{head}"
    return "the logits" if name == "logits" else f"the MLP of block {name.removeprefix('m')}"


class PathPatchResult(PatchResult):
    """The result of `path_patch`, whose one axis is the senders.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}s", "source": f"The {noun}", "answer": " are"}
    ...     for noun in ("key", "dog")
    ... ]
    >>> task = {"source": "source", "answer": "answer"}
    >>> paths = lc.path_patch("distilbert/distilgpt2", rows, to="m0", **task)
    >>> paths.senders[:2], paths["input"].shape
    (['input', 'a0.h0'], ())
    """

    @property
    def senders(self) -> list[str]:
        """Every node that precedes one of the receivers, such as "input", "a8.h6" and "m3"."""
        return [str(sender) for sender in self.axes["sender"]]

    def plot(self) -> "Figure":
        """Draw each sender's `effect`.

        Returns
        -------
        Figure
            A matplotlib Figure with a heat map by block and head, in which the MLP is the last
            column.
        """
        return figures.senders(self.senders, self.effect.value, self.label)

    def _overview(self) -> Overview:
        return replace(super()._overview(), values=None, draw=self.plot)


class PathPatchSpec(GraphSpec):
    """A patch of each sender's edges to some receivers.

    Attributes
    ----------
    method
        This value selects path patching.
    source
        The column of corrupted prompts. Each must have as many tokens as its text.
    to
        The receivers, or a single one. A receiver is a head's query, key or value, as in
        `"a9.h9<q>"`; an MLP, as in `"m3"`; or `"logits"`.
    at
        The one place at which edges are patched. The default is every position.
    """

    method: Literal["path_patch"]
    source: str
    to: _Receivers
    at: SinglePlace | None = None

    restores: ClassVar[bool] = True

    @property
    def columns(self) -> TableColumns:
        """The columns to read. In other methods `to` is a place, but here it names receivers."""
        return super().columns._replace(to=None)

    def _receivers(self, graph: Graph) -> Array:
        return np.array(sorted({graph.receiver_number(name) for name in self.to}))

    def _senders(self, graph: Graph) -> list[str]:
        """Name the senders that precede at least one of the receivers."""
        return graph.senders[: graph.senders_heard[self._receivers(graph)].max()]

    def axis_names(self, *, has_places: bool) -> list[str]:
        return ["sender"]

    def cell_shape(
        self, model: ModelShape, places: Sequence[str] | None, positions: int
    ) -> tuple[int, ...]:
        return (len(self._senders(Graph(model.blocks, model.heads))),)

    def plan(self, setting: Setting) -> Plan:
        from layerclaims.methods.circuits.backend import GraphPasses

        wiring = graph_of(setting).wiring
        graph = wiring.graph
        receivers = self._receivers(graph)
        conditions = []
        for sender, name in enumerate(self._senders(graph)):
            listeners = receivers[sender < graph.senders_heard[receivers]]
            edges = graph.first_edges[listeners] + sender
            conditions.append(EdgeCondition(name=f"patching {name}", edges=edges, removes=True))
        return Plan(
            conditions,
            (len(conditions),),
            backend=GraphPasses(setting.model, wiring, from_source),
            summaries=StoredGraph(graph, wiring.width).as_summary(),
        )

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        return {"by_row": results.edited, "unedited": results.unedited, "source": results.source}

    def result(self, arrays: Arrays, context: ResultContext) -> PathPatchResult:
        senders = self._senders(StoredGraph.of(arrays).graph)
        return PathPatchResult(results.effect_data(self, arrays, {"sender": senders}, context))

    def simulate(self, rows: SimulatedRows) -> Arrays:
        stored = simulated_graph(rows, self.to)
        runs = self.simulated_runs(rows, rows.effects((len(self._senders(stored.graph)),)))
        arrays = {name: np.array(numbers) for name, numbers in stored.as_summary().items()}
        return arrays | {"by_row": runs.edited, "unedited": runs.unedited, "source": runs.source}

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        sender = cell.get("sender", "a sender")
        return f"patching the edges from {sender} to {listing(self.to)} at {self.where}", {"sender"}

    def in_methods(self, wording: Wording) -> Procedure:
        receivers = listing(_receiver_in_words(name) for name in self.to)
        action = (
            "used path patching: for the embeddings and each earlier head and MLP in turn, we gave "
            f"its edges to {receivers}, at {wording.place('all' if self.at is None else self.at)}, "
            "their values in the run on the source prompt"
        )
        names_heads = any(_INPUT_OF_HEAD.fullmatch(name) for name in self.to)
        definitions = [EDGE_DEFINITION, HEAD_NUMBERING] if names_heads else [EDGE_DEFINITION]
        return Procedure(action, definitions=definitions)


@explaining_unknown_arguments
def path_patch(
    model: AnyModel,
    rows: TableLike,
    *,
    to: str | Sequence[str],
    source: str,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    at: PlaceArgument | None = None,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> PathPatchResult:
    """Find which senders matter to some receivers, by corrupting each sender's edges to them.

    For each sender in turn, the receivers get what it wrote in the run on `source`. Every other
    edge is kept, so the change reaches the logits only through those receivers. This is exact.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    to
        The receivers: a head's query, key or value, as in `"a9.h9<q>"`; an MLP, as in "m3"; or
        "logits".
    source
        The column of corrupted prompts. Each must have as many tokens as its text.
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
        logits of shape (positions, vocabulary) to a number for each position. "accuracy" and
        "agreement" count the top predictions.
    over
        For "kl" or your own metric, with no answer: the "last" position, which is the default, or
        the mean over "all" positions.
    glue
        Whether an answer may continue the last word of its text.
    at
        The one place at which edges are ablated: "last", a position, or a column with a word of the
        text. Everywhere else all edges are kept. The default is every position.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    alternative
        The side on which the p-value looks for an effect: "two-sided", "greater" or "less". The
        default is two-sided, except for "kl" and "agreement".
    seed
        The seed of the resamples.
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
    PathPatchResult
        A result whose `by_row` has the metric with the shape (rows, senders). Its `effect` is the
        mean change, and `senders` has their names.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}s", "source": f"The {noun}", "answer": " are", "foil": " is"}
    ...     for noun in ("key", "dog")
    ... ]
    >>> task = {"source": "source", "answer": "answer", "foil": "foil"}
    >>> lc.path_patch("distilbert/distilgpt2", rows, to="logits", **task).by_row.shape
    (2, 79)
    """
    spec = PathPatchSpec.of_call(
        to=to,
        source=source,
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        at=at,
        group=group,
        alternative=alternative,
    )
    result = notebook.run(spec, model, rows, RunOptions(bos, chat, max_tokens, dtype, device, seed))
    assert isinstance(result, PathPatchResult)
    return result
