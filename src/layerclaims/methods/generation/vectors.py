"""Make a steering vector from contrasting prompts or replies."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from layerclaims.datasets import conversations, frames
from layerclaims.datasets.columns import Column
from layerclaims.datasets.conversations import Message
from layerclaims.datasets.frames import TableLike
from layerclaims.datasets.tables import DataTable
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import notebook
from layerclaims.methods.interventions.directions import SteeringVector
from layerclaims.methods.reading.reading import read
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.request import ChatArgument, Dtype, Site


def _contrasting_prompts(data: DataTable, column: Column) -> list[dict[str, object]]:
    """Lay out one side of the contrast as rows for `read`."""
    return [{"text": conversations.as_cell(text)} for text in data.prompts(column, column.setting)]


def _contrasting_replies(
    data: DataTable, column: Column, prompt_column: Column, *, is_chat: bool
) -> list[dict[str, object]]:
    """Lay out one side of the contrast as rows for `read`, with each reply after its prompt.

    `read` takes the last of some messages for the text, and a span of a plain text for a target.
    """
    prompts = data.prompts(prompt_column, "text")
    is_chat = is_chat or any(map(conversations.is_transcript, prompts))
    rows: list[dict[str, object]] = []
    for prompt, reply in zip(prompts, data.texts(column, column.setting), strict=True):
        if not is_chat:
            rows.append({"text": prompt + reply, "start": len(prompt), "end": len(prompt + reply)})
            continue
        messages = conversations.messages_of(prompt)
        if messages[-1].role == "assistant":
            reply = messages.pop().content + reply
        messages.append(Message("assistant", reply))
        rows.append({"text": [message._asdict() for message in messages]})
    return rows


def steering_vector(
    model: AnyModel,
    rows: TableLike,
    *,
    positive: str,
    negative: str,
    layer: int | str,
    text: str | None = None,
    site: Site = "residual",
    pooling: Literal["mean", "last"] | None = None,
    bos: bool = True,
    chat: ChatArgument = False,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> SteeringVector:
    """Subtract the mean state of some negative examples from that of their positive partners.

    This is the vector of contrastive activation addition (Rimsky et al. 2024). It is not
    normalised, so adding it once moves a state by the mean distance between the two kinds of
    example.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair.
    rows
        A DataFrame, a list of dicts, or the path of a table, with one pair in each row.
    positive, negative
        The columns of the two examples. Each holds a prompt, which may be a list of messages; or,
        if you give `text`, a reply to that.
    layer
        The layer to read, such as 15 or "50%". In the residual stream, that is the input of the
        block with the same number.
    text
        The column of the prompts that `positive` and `negative` reply to.
    site
        "residual", or a site within the block, such as "mlp".
    pooling
        "mean" averages the tokens of each example, or of its last message. "last" takes the last
        token. The default is "mean" for replies, and "last" for prompts.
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
    SteeringVector
        The vector, which points from the negative examples towards the positive ones.

    Examples
    --------
    >>> import layerclaims as lc
    >>> import numpy as np
    >>> rows = {"text": ["The film was", "The food was"], "good": [" great", " lovely"]}
    >>> rows["bad"] = [" awful", " vile"]
    >>> vector = lc.steering_vector(
    ...     "distilbert/distilgpt2", rows, text="text", positive="good", negative="bad", layer="50%"
    ... )
    >>> vector.layer, np.asarray(vector).shape
    (3, (768,))
    """
    if not isinstance(layer, int | np.integer | str) or layer == "all":
        raise LayerclaimsError(f'`layer` is one layer, such as 15 or "50%", but got {layer!r:.60}.')
    sides = [Column("positive", positive), Column("negative", negative)]
    data = frames.as_table(rows, sides[0])
    examples = []
    for side in sides:
        if text is None:
            examples += _contrasting_prompts(data, side)
        else:
            examples += _contrasting_replies(
                data, side, Column("text", text), is_chat=chat is not False
            )

    has_spans = "start" in examples[0]
    states = read(
        model,
        pd.DataFrame(examples, index=data.row_numbers * 2),  # so that an error names the user's row
        span=["start", "end"] if has_spans else None,
        spill=has_spans,
        pooling=pooling or ("last" if text is None else "mean"),
        layers=[layer],
        site=site,
        chat=chat,
        bos=bos,
        dtype=dtype,
        device=device,
    )
    (layer_number,) = states.layers
    if site == "residual" and layer_number == states.depth - 1:
        raise LayerclaimsError(
            f"Layer {layer} comes after the final norm, where no block reads it, so nothing can be "
            f"steered there. Name a layer from 0 to {layer_number - 1}."
        )
    positives, negatives = np.split(states.layer(layer_number).astype(np.float64), 2)
    difference = (positives - negatives).mean(axis=0).astype(np.float32)
    if not difference.any():
        raise LayerclaimsError(
            f"The two columns have the same mean state at layer {layer}, so their difference is "
            'zero. Name a later layer, or set pooling="mean".'
        )
    assert states.source is not None
    origin = notebook.model_of(states.source)
    origin = replace(origin, layers=(layer_number,), layer_count=states.depth, site=site)
    return SteeringVector(difference, origin)
