"""`read`: a model's hidden states for the rows of a table."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import ValidationError

from layerclaims._progress import Reporter
from layerclaims.claims.evidence import stamps
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.pipeline.extracting import running
from layerclaims.claims.registration.schema import Analysis, Extraction
from layerclaims.datasets import frames
from layerclaims.datasets.states import SERVED
from layerclaims.datasets.texts import Layout
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts.schema import TextSet, TextStimuli
from layerclaims.models import layers as layer_rules
from layerclaims.models.request import Request

if TYPE_CHECKING:
    from pandas import DataFrame

    from layerclaims.models.job import Extracted, Job


@dataclass(frozen=True)
class Reading:
    """How some states were read, as a registration would say it. Equal ones read texts alike."""

    model: str | None  # a Hub id or a folder; None for a model that was passed in
    revision: str | None
    extraction: Extraction
    stimuli: dict[str, Any]
    device: str = field(compare=False)
    blocks: int | None = None  # so that a rehearsal has the model's depth before any fixture does
    max_unknown: float = Analysis().max_unknown
    layout: Layout = field(default_factory=Layout, compare=False)
    spill: bool = field(default=False, compare=False)
    texts: Sequence[str] = field(default=(), compare=False, repr=False)  # of all that were read
    firsts: Any = field(default=None, compare=False, repr=False)  # the first state of each row
    weights: str | None = field(default=None, compare=False, repr=False)  # their fingerprint

    @classmethod
    def of(cls, job: "Job", extraction: Extraction, stimuli: dict[str, Any], **more: Any) -> Self:
        from layerclaims.methods.interventions.experiments import known_weights

        more["weights"] = known_weights(job)
        name = job.source.folder.resolve() if job.source.folder else job.source.location
        model = str(name) if job.checkpoint.is_named else None
        return cls(model, job.source.revision, extraction, stimuli, str(job.device), **more)


def window(layers: Any) -> Any:
    """Layers as a registration writes them."""
    if isinstance(layers, dict) or (isinstance(layers, str) and layers in layer_rules.BUILT_IN):
        return layers
    several = isinstance(layers, Iterable) and not isinstance(layers, str)
    return [int(n) if isinstance(n, np.integer) else n for n in (layers if several else [layers])]


def job_for(model: Any, how: Extraction, request: Request, device: str | None) -> "Job":
    from layerclaims.models.job import Job
    from layerclaims.models.loading import Checkpoint, InMemory
    from layerclaims.models.sources import Source

    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        location, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
        source = Source(location, revision or None, dtype=how.dtype or "float32", device=device)
        checkpoint = Checkpoint(source)
    elif not isinstance(model, tuple | list) or len(model) != 2:
        raise LayerclaimsError("The model must be a Hub id, a folder, or (model, tokenizer).")
    elif how.dtype or device or how.pooling == SERVED:
        raise LayerclaimsError(
            "A loaded model is read where it is and as it is. Drop dtype, device and "
            'pooling="served", or give its Hub id or folder.'
        )
    else:
        checkpoint = InMemory(*model)
    reporter = Reporter(checkpoint.source.location)
    caller = stamps.caller_in(Path.cwd())
    return Job(checkpoint, how.pooling or "last", how.max_tokens, reporter, request, caller=caller)


def _vouch(job: "Job", found: "Extracted", max_unknown: float) -> None:
    """Refuse states that a study would give no verdict on, and say what it would remark."""
    source = job.source
    made = Provenance.model_construct(
        model=source.location, origin=source.origin, dtype=source.dtype, **found.provenance
    )
    for defect in made.defects(max_unknown):
        raise LayerclaimsError("{}. {}.".format(*defect.args))
    for remark in made.remarks():
        job.reporter.say(remark)


def _with_tokens(table: "DataFrame", job: "Job", found: "Extracted") -> "DataFrame":
    encoded = job.tokens.encode(found.stimuli)
    ids = [each.ids[each.pools[0][0]] for each in encoded]
    return table.iloc[np.asarray(found.states.owners)].assign(
        position=np.array([each.token for each in found.stimuli]),
        token=job.tokens.tokenizer.convert_ids_to_tokens(ids),
        token_id=ids,
    )


def read(
    model: Any,
    rows: Any,
    *,
    text: Any = None,
    target: Any = None,
    span: Any = None,
    group: Any = None,
    pooling: str = "mean",
    layers: Any = "all",
    site: str = "residual",
    every_token: bool = False,
    spill: bool = False,
    prompt: str | None = None,
    chat: bool = False,
    bos: bool = True,
    max_tokens: int | None = None,
    max_unknown: float = 0.02,
    dtype: str | None = None,
    device: str | None = None,
) -> HiddenStates:
    """Read one vector for each row at each layer, just as a study does, and through its cache.

    The options that are not described here are the registration's keys of the same names.

    Parameters
    ----------
    model : A Hub id, perhaps with ``@revision``; a folder; or a loaded ``(model, tokenizer)``,
        whose states are not cached.
    rows : A DataFrame, a list of texts, or the path of a table or a CoNLL-U treebank.
    text : The column of texts. Two columns are minimal pairs: each gives two rows that stay
        together, with the `label` 1 for the first column and 0 for the second.
    target, span : The column of a word to read in each text, or the two columns of its characters.
    group : The column of rows that were sampled together.
    pooling : "mean", "mean-special", "cls" or "last", of any target or else the text; or "served".
    layers : Such as 6, [0, "50%", -1] or range(4). Layer 0 is the embeddings.
    site : Or "attention", "mlp", "block" or "heads", whose `layers` are numbered by block. The
        heads lie side by side.
    every_token : A row for each token of each text, with its `position`, `token` and `token_id`.
    """
    columns = {"text": text, "target": target, "span": span, "group": group}
    try:
        spec = TextSet.model_validate(
            {"file": "", "every_token": every_token, "spill": spill} | columns
        )
        given = {"layers": window(layers), "bos": bos, "chat": chat, "site": site}
        stimuli = TextStimuli.model_validate({"kind": "texts", "sets": {"own": spec}} | given)
        how = Extraction.model_validate(
            {"pooling": pooling, "prompt": prompt, "max_tokens": max_tokens, "dtype": dtype}
        )
        Analysis(max_unknown=max_unknown)
    except ValidationError as error:
        key, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        cause = "Name a column of the table" if key in columns else cause
        raise LayerclaimsError(f"{key}: {cause.removeprefix('Value error, ')}.") from None
    own, table = frames.read(rows, spec.layout)
    units = own.units
    if defect := own.defect():
        raise LayerclaimsError("{}. {}.".format(*defect.args))
    if every_token and pooling not in ("mean", SERVED):
        raise LayerclaimsError(
            f'every_token reads each token by itself, so pooling="{pooling}" would be ignored. '
            "Remove one of the two."
        )
    if spill and not units.spans:
        raise LayerclaimsError(
            "`spill` says how a target is read, and there is no target. Give `target` or `span`, "
            "or remove `spill`."
        )
    if pooling == SERVED and (units.spans or every_token or chat or site != "residual"):
        raise LayerclaimsError("A served model embeds only whole texts. Name another pooling.")

    request = Request(
        poolings=(pooling,), layers=(stimuli.layers,), start=bos, chat=chat, site=stimuli.site
    )
    with running(model[0] if isinstance(model, tuple | list) and model else None):
        job = job_for(model, how, request, device)
        found = job.extract(own.stimuli(prompt))
        assert found  # as no other process shares the job
        _vouch(job, found, max_unknown)
        states, owners = found.states, found.states.owners
        if owners is not None:
            table, units = _with_tokens(table, job, found), units.take(owners)
    read_layers = layer_rules.select(stimuli.layers, {}, states.blocks)
    if absent := [n for n in read_layers if not 0 <= n <= states.blocks]:
        raise LayerclaimsError(f"The layers are 0 to {states.blocks}. Leave out {absent[0]}.")

    reading = Reading.of(
        job,
        how,
        stimuli.model_dump(mode="json", include=set(given), exclude_defaults=True),
        blocks=states.blocks,
        max_unknown=max_unknown,
        layout=spec.layout,
        spill=own.layout.spill,
        texts=units.texts,
        firsts=np.arange(len(own)) if owners is None else np.unique(owners, return_index=True)[1],
    )
    layer = functools.partial(states.layer, np.arange(len(units)), pooling)
    width = max(states.widths or [states.width])
    return HiddenStates(layer, read_layers, states.blocks + 1, width, units, table, reading)
