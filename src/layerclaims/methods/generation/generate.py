"""`generate`: a model's replies to some prompts, with no edit and under each of some conditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from layerclaims._schema import from_arguments
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.generation.own_conditions import GenerateSpec
from layerclaims.methods.generation.results import GenerationResult
from layerclaims.methods.generation.spec import InstructionSpec, ReplySpec
from layerclaims.methods.generation.steering import SteeringConditions
from layerclaims.methods.generation.steering_spec import SteerRepliesSpec
from layerclaims.methods.interventions import notebook
from layerclaims.methods.interventions.custom_edits import Edit, condition_specs, refuse_unnamed
from layerclaims.methods.interventions.notebook import RunOptions, explaining_unknown_arguments
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.request import ChatArgument, Dtype
from layerclaims.stats.pvalues import Alternative


@dataclass(frozen=True)
class Instruction:
    """A condition for `generate` that adds words to every prompt, and edits nothing.

    In a chat, the words follow the last message of their role, after a blank line. If no message
    has that role, they become the first message. In a text that is no chat, they come first.

    Parameters
    ----------
    text
        The words to add.
    role
        "user" or "system". A new system message takes the place of the template's default one.

    Examples
    --------
    >>> import layerclaims as lc
    >>> conditions = {"asked": lc.Instruction("Here is a sad story.")}
    >>> result = lc.generate("distilbert/distilgpt2", ["One day"], conditions, max_new_tokens=3)
    >>> list(result.texts.columns)
    ['unedited', 'asked']
    """

    text: str
    _: KW_ONLY
    role: Literal["user", "system"] = "user"

    def __post_init__(self) -> None:
        self._spec()  # Refuse a bad argument on the line that gave it.

    def _spec(self) -> InstructionSpec:
        return from_arguments(InstructionSpec, {"instruction": self.text, "role": self.role})


def _condition_specs(
    conditions: Mapping[str, Edit | Sequence[Edit] | Instruction],
) -> dict[str, object]:
    refuse_unnamed("conditions", conditions, '{"steered": [lc.Edit("residual", 15, nudge)]}')
    specs: dict[str, object] = {}
    for name, condition in conditions.items():
        if isinstance(condition, Instruction):
            specs[name] = condition._spec()
        else:
            specs |= condition_specs({name: condition})
    return specs


@explaining_unknown_arguments
def generate(
    model: AnyModel,
    rows: TableLike,
    conditions: Mapping[str, Edit | Sequence[Edit] | Instruction]
    | SteeringConditions
    | None = None,
    *,
    text: str | None = None,
    score: Callable[..., object] | None = None,
    max_new_tokens: int = 40,
    temperature: float = 0,
    top_p: float = 1,
    costs: bool | None = None,
    unrelated: Sequence[str] | None = None,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> GenerationResult:
    """Let a model reply to each row, with no edit and under each condition, and score the replies.

    Decoding ignores the model's own generation settings, apart from its stop tokens. A reply ends
    at one of those, or at the end of the assistant's turn.

    Replies are cached, so another `score` generates nothing again. That holds for an edit's
    function too, if it uses only numbers, arrays, torch and NumPy. Otherwise use the result's
    `scored`.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose replies are not cached. It must be a causal language model.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    conditions
        Each condition by its name, as a list of `Edit`s or as an `Instruction`; or what
        `steering_conditions` returns. An edit at "reply" or at "all" is applied at every step.
    text
        The column of prompts, each of which is a text or a list of messages. If the last message is
        the assistant's, the reply continues it. By default the column is found by a usual name,
        such as "text".
    score
        A function from a list of replies to a number for each. It is called once for each
        condition. If it has a parameter `rows`, that gets the table as a DataFrame. Without a
        score, each reply's number of tokens serves.
    max_new_tokens
        The length at which a reply is cut off, up to 4,096.
    temperature
        0 takes the most probable token at each step, and a higher value samples. A sample depends
        only on the seed and its row, and a row's conditions share their random numbers. Repeat a
        row to get several samples of it.
    top_p
        Sample only among the most probable tokens whose probabilities add up to this.
    costs
        Whether to measure the unedited model's loss on each reply, and each condition's KL
        divergence on unrelated prompts. This more than doubles the time. It is always done for
        `steering_conditions`, and by default for no others.
    unrelated
        The texts on which that divergence is measured. The default is twelve short, factual
        requests.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    alternative
        The side on which the p-value looks for an effect: "two-sided", which is the default,
        "greater" or "less". With "less", the score is meant to fall.
    seed
        The seed of any sampling, of the random directions and of the resamples.
    bos
        Whether a decoder's texts begin with its start token.
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    GenerationResult
        A result whose `texts` is a DataFrame of the replies, and whose ``effect[name]`` is the mean
        change in the score under one condition. If the score fails, the error's `result` has the
        replies.

    Examples
    --------
    >>> import layerclaims as lc
    >>> def count_commas(replies):
    ...     return [reply.count(",") for reply in replies]
    >>> halved = {"halved": [lc.Edit("mlp", 3, lambda states: states / 2, at="reply")]}
    >>> rows = ["One day", "We saw"]
    >>> result = lc.generate(
    ...     "distilbert/distilgpt2", rows, halved, max_new_tokens=3, score=count_commas
    ... )
    >>> result.texts.shape, result.effect["halved"].shape
    ((2, 2), ())
    """
    if score is not None and not callable(score):
        raise LayerclaimsError(f"`score` must be a function, but got {score!r:.60}.")
    keys = {
        "text": text,
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "unrelated": unrelated,
        "group": group,
        "alternative": alternative,
    }
    spec: ReplySpec
    direction = None
    if isinstance(conditions, SteeringConditions):
        if costs is False:
            raise LayerclaimsError("The costs of steering are always measured. Remove `costs`.")
        spec = SteerRepliesSpec.of_call(**conditions._spec.model_dump(exclude_unset=True), **keys)
        direction = notebook.direction_of(conditions._direction, spec.as_steering, seed)
    else:
        named_conditions = {} if conditions is None else _condition_specs(conditions)
        spec = GenerateSpec.of_call(conditions=named_conditions, costs=costs, **keys)
    options = RunOptions(bos, chat, None, dtype, device, seed)
    result = notebook.run(spec, model, rows, options, attachment=direction)
    assert isinstance(result, GenerationResult)
    return result if score is None else result.scored(score)
