"""`read`: a model's hidden states for the rows of a table."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from pandas import DataFrame

from layerclaims._progress import Reporter
from layerclaims._schema import from_arguments
from layerclaims.claims.evidence import stamps
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.schema import Analysis, Extraction
from layerclaims.datasets import frames
from layerclaims.datasets.frames import TableLike
from layerclaims.datasets.states import SERVED
from layerclaims.datasets.texts import TextRows
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.reading.source import ReadSettings
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts.schema import TextSet, TextStimuli
from layerclaims.models import layers as layer_rules
from layerclaims.models.loaded_model import AnyModel, loader_for, running
from layerclaims.models.request import ChatArgument, Dtype, Pooling, Request, Site, chat_keys

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractedStates, ExtractionJob

Column: TypeAlias = str | int  # A column's name, or its position counted from 1.
LayersLike: TypeAlias = int | str | Iterable[int | str] | dict[str, int | str]


def as_window(layers: LayersLike) -> object:
    """Convert a `layers` argument to the value that a registration would hold, unchecked."""
    is_window_name = isinstance(layers, str) and layers in layer_rules.BUILT_IN
    if is_window_name or isinstance(layers, dict):
        return layers
    if isinstance(layers, Iterable) and not isinstance(layers, str):
        positions = list(layers)
    else:
        positions = [layers]
    return [int(layer) if isinstance(layer, np.integer) else layer for layer in positions]


def _as_error(defect: Defect) -> LayerclaimsError:
    """Turn what would make a study's cell undefined into an error, as a notebook has no cells."""
    reason, remedy = defect.args
    return LayerclaimsError(f"{reason}. {remedy}.")


def _text_set(columns: dict[str, object], *, every_token: bool, spill: bool) -> TextSet:
    """Check the arguments that name columns, by building the set that a study would register."""
    for argument, column in columns.items():
        try:
            from_arguments(TextSet, {"file": "", argument: column})
        except LayerclaimsError:
            raise LayerclaimsError(
                f"{argument}: Name a column of the table. The call gave {column!r:.60}."
            ) from None
    options = {"file": "", "every_token": every_token, "spill": spill}
    return from_arguments(TextSet, options | columns)


def _refuse_unused_options(
    rows: TextRows, text_set: TextSet, stimuli: TextStimuli, pooling: str
) -> None:
    """Refuse an option that the other options would leave without any effect."""
    has_targets = bool(rows.units.spans)
    if text_set.every_token and pooling not in ("mean", SERVED):
        raise LayerclaimsError(
            f'every_token reads each token by itself, so pooling="{pooling}" would be ignored. '
            "Remove one of the two."
        )
    if text_set.spill and not has_targets:
        raise LayerclaimsError(
            "`spill` says how a target is read, and there is no target. Give `target` or `span`, "
            "or remove `spill`."
        )
    reads_within_texts = has_targets or text_set.every_token or stimuli.site != "residual"
    if pooling == SERVED and (reads_within_texts or stimuli.chat or rows.has_messages):
        raise LayerclaimsError(
            "A served model embeds only whole, plain texts. Name another pooling."
        )


def _check_provenance(
    job: "ExtractionJob", extracted: "ExtractedStates", max_unknown: float
) -> None:
    """Refuse states that a study would give no verdict on, and say what it would remark."""
    source = job.source
    provenance = Provenance.model_construct(
        model=source.location, origin=source.origin, dtype=source.dtype, **extracted.provenance
    )
    defect = next(provenance.defects(max_unknown), None)
    if defect:
        raise _as_error(defect)
    for remark in provenance.remarks():
        job.reporter.say(remark)


def _with_tokens(table: DataFrame, job: "ExtractionJob", extracted: "ExtractedStates") -> DataFrame:
    """Repeat each row for each of its tokens, and add the columns that say which token that is."""
    token_ids = []
    for encoded in job.tokens.encode(extracted.stimuli):
        position = encoded.pools[0][0]  # Each stimulus is read at just one token.
        token_ids.append(encoded.ids[position])
    return table.iloc[np.asarray(extracted.states.stimulus_indices)].assign(
        position=np.array([stimulus.token for stimulus in extracted.stimuli]),
        token=job.tokens.tokenizer.convert_ids_to_tokens(token_ids),
        token_id=token_ids,
    )


def _layer_numbers(stimuli: TextStimuli, blocks: int) -> list[int]:
    """List the layers that were asked for, and refuse one that a model of this size lacks."""
    numbers = layer_rules.select(stimuli.layers, {}, blocks)
    absent = [layer for layer in numbers if not 0 <= layer <= blocks]
    if absent:
        raise LayerclaimsError(f"The layers are 0 to {blocks}. Leave out {absent[0]}.")
    return numbers


def read(
    model: AnyModel,
    rows: TableLike,
    *,
    text: Column | Sequence[Column] | None = None,
    target: Column | Sequence[Column] | None = None,
    span: Sequence[Column] | None = None,
    group: Column | None = None,
    pooling: Pooling | Literal["served"] = "mean",
    layers: LayersLike = "all",
    site: Site = "residual",
    every_token: bool = False,
    spill: bool = False,
    prompt: str | None = None,
    chat: ChatArgument = False,
    bos: bool = True,
    max_tokens: int | None = None,
    max_unknown: float = 0.02,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> HiddenStates:
    """Read one vector for each row at each layer, just as a study does, and through its cache.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose states are not cached.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table or a CoNLL-U treebank.
    text
        The column of texts. Two columns are minimal pairs: each gives two rows that stay together,
        with the `label` 1 for the first column and 0 for the second.
    target
        The column of a word to read in each text, or two such columns for minimal pairs.
    span
        The two columns with the start and the end of the characters to read.
    group
        The column of rows that were sampled together.
    pooling
        How the tokens of the target, or else of the text, become one vector: their "mean", the mean
        with special tokens as "mean-special", the first as "cls", or the "last". "served" gives the
        embedding that sentence-transformers gives.
    layers
        Such as 6, ``[0, "50%", -1]`` or ``range(4)``. Layer 0 is the embeddings, and the last layer
        is after the final norm.
    site
        "residual", for the hidden states; or "query", "key", "value", "heads", "attention",
        "neurons", "mlp" or "block", whose `layers` are numbered by block. Heads lie side by side.
    every_token
        Whether each token gets a row, with its `position`, `token` and `token_id`.
    spill
        Whether a target may be read at tokens that hold other characters too.
    prompt
        Text that goes before each text, such as "query: ".
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    bos
        Whether a decoder's texts begin with its start token.
    max_tokens
        The length at which a text is cut. The default is the model's own limit.
    max_unknown
        The share of tokens unknown to the tokenizer, above which the call is refused.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    HiddenStates
        The states, which ``np.asarray`` turns into an array of shape (rows, layers, width).

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {"text": ["The keys are here.", "A dog is there."], "noun": ["keys", "dog"]}
    >>> lc.read("distilbert/distilgpt2", rows, target="noun", layers=[0, "50%", -1]).shape
    (2, 3, 768)
    """
    # The arguments are checked by the very models that check a study's registration.
    columns: dict[str, object] = {"text": text, "target": target, "span": span, "group": group}
    text_set = _text_set(columns, every_token=every_token, spill=spill)
    stimuli_keys = {"layers": as_window(layers), "bos": bos, "site": site, **chat_keys(chat)}
    stimuli = from_arguments(
        TextStimuli, {"kind": "texts", "sets": {"rows": text_set}} | stimuli_keys
    )
    extraction = from_arguments(
        Extraction, {"pooling": pooling, "prompt": prompt, "max_tokens": max_tokens, "dtype": dtype}
    )
    from_arguments(Analysis, {"max_unknown": max_unknown})

    text_rows, table = frames.read_texts(rows, text_set.layout)
    defect = text_rows.defect()
    if defect:
        raise _as_error(defect)
    _refuse_unused_options(text_rows, text_set, stimuli, pooling)

    request = Request(
        poolings=(pooling,),
        layers=(stimuli.layers,),
        start=bos,
        chat=bool(stimuli.chat),
        chat_options=stimuli.chat_options,
        has_messages=text_rows.has_messages,
        site=site,
    )
    units = text_rows.units
    with running(model):
        from layerclaims.models.extraction import ExtractionJob  # This imports torch.

        loader = loader_for(model, dtype, device)
        if pooling == SERVED and not loader.checkpoint.is_named:
            raise LayerclaimsError(
                'pooling="served" loads the model through sentence-transformers, so it needs a Hub '
                "id or a folder, and not a model that is already loaded."
            )
        caller = stamps.caller_in(Path.cwd())
        job = ExtractionJob(
            loader, pooling, max_tokens, Reporter(loader.name), request, caller=caller
        )
        extracted = job.extract(text_rows.stimuli(prompt))
        assert extracted  # No other process shares the job.
        _check_provenance(job, extracted, max_unknown)
        states = extracted.states
        first_states = np.arange(len(text_rows))
        if states.stimulus_indices is not None:
            # Every token was read, so each row of the table has several states.
            table = _with_tokens(table, job, extracted)
            units = units.take(states.stimulus_indices)
            _, first_states = np.unique(states.stimulus_indices, return_index=True)

    layer_numbers = _layer_numbers(stimuli, states.blocks)
    changed_keys = stimuli.model_dump(mode="json", include=set(stimuli_keys), exclude_defaults=True)
    source = replace(
        ReadSettings.of(job, extraction, changed_keys, states.blocks),
        max_unknown=max_unknown,
        layout=text_set.layout,
        spill=text_rows.layout.spill,
        texts=units.texts,
        first_states=first_states,
    )
    return HiddenStates(
        read=functools.partial(states.layer, np.arange(len(units)), pooling),
        layers=layer_numbers,
        depth=states.blocks + 1,
        width=max(states.widths or [states.width]),
        units=units,
        rows=table,
        source=source,
    )
