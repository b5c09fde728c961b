"""Test a circuit: run it by itself, exactly, beside the whole model and beside random circuits."""

from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits.circuit import Circuit
from layerclaims.methods.circuits.faithfulness_spec import Ablation, FaithfulnessSpec
from layerclaims.methods.circuits.verification import (
    FaithfulnessResult,
)
from layerclaims.methods.interventions import choices, notebook
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import PlaceArgument
from layerclaims.methods.interventions.spec import GIVEN, Over
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.request import ChatArgument, Dtype


@explaining_unknown_arguments
def faithfulness(
    model: AnyModel,
    rows: TableLike,
    circuit: Circuit,
    *,
    source: str | None = None,
    using: Ablation = "source",
    within: str | None = None,
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    at: PlaceArgument | None = None,
    draws: int = 99,
    necessity: bool = False,
    minimality: bool = False,
    curve: bool = False,
    same_rows: bool = False,
    group: str | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> FaithfulnessResult:
    """Measure exactly how much of a model's performance a circuit recovers by itself.

    Everything outside the circuit is ablated. The same is done for random circuits of its size, to
    rank it among them.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    circuit
        A circuit of edges or of heads. The rows must not be those that chose it.
    source
        The column of corrupted prompts, whose states replace what is ablated.
    using
        "source" for the states of the row's own source; "mean" for their mean over the sources, or
        over the texts if there are no sources; or "zero". This choice can change the result a great
        deal, so state it in any claim.
    within
        For "mean", a column such as the template. Its rows are averaged position by position.
        Without it, all positions but the first are averaged together.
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
    draws
        The number of random circuits. Those of edges are unions of random paths from the input to
        the logits. Those of heads have the same blocks and places.
    necessity
        Whether also to knock the circuit, and each random one, out of the whole model.
    minimality
        Whether also to run the circuit without each of its edges or heads.
    curve
        Whether also to run circuits of ten sizes, up to every edge. This needs a circuit that came
        from scores.
    same_rows
        Whether to allow rows or groups that chose the circuit. That flatters it, so every Estimate
        then carries a note.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    seed
        The seed of the resamples and of the random circuits.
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
    FaithfulnessResult
        A result whose `by_row`, of the shape (rows,), is the circuit's metric. Its `faithfulness`
        is an Estimate, whose p-value is the circuit's rank among the random ones.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}s", "source": f"The {noun}", "answer": " are", "foil": " is"}
    ...     for noun in "key dog cat car hat cup pen map boy bed toy".split()
    ... ]
    >>> task = {"source": "source", "answer": "answer", "foil": "foil"}
    >>> circuit = lc.attribute("distilbert/distilgpt2", rows[:4], **task).circuit(200)
    >>> result = lc.faithfulness("distilbert/distilgpt2", rows[4:], circuit, draws=9, **task)
    >>> result.by_row.shape, float(result.faithfulness.pvalue)
    ((7,), 0.1)
    """
    if not isinstance(circuit, Circuit):
        raise LayerclaimsError(
            f"`circuit` must be a Circuit, but got a {type(circuit).__name__}. Take one from "
            "`attribute(...).circuit(size)`, `Circuit.from_edges` or `Circuit.from_heads`."
        )
    edge_set = circuit._edge_set
    spec = FaithfulnessSpec.of_call(
        circuit=GIVEN
        if edge_set is not None
        else [group.model_dump() for group in circuit._kept_heads],
        source=source,
        using=using,
        within=within,
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        at=at,
        draws=draws,
        necessity=necessity,
        minimality=minimality,
        curve=curve,
        same_rows=same_rows,
        group=group,
    )
    result = notebook.run(
        spec,
        model,
        rows,
        RunOptions(bos, chat, max_tokens, dtype, device, seed),
        attachment=None if edge_set is None else spec.attach(edge_set),
        choices=[choices.of_heads(chosen_on) for chosen_on in circuit._heads_chosen_on],
    )
    assert isinstance(result, FaithfulnessResult)
    return result
