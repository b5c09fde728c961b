"""A fixture from states or embeddings that another tool saved."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from layerclaims._files import digest, file_digest, timestamp
from layerclaims.errors import LayerclaimsError, one_of
from layerclaims.evidence.embeddings import Imported, Integers
from layerclaims.evidence.states import States, Stimulus
from layerclaims.pipeline.origins import Origin
from layerclaims.pipeline.writer import RULES, FixtureWriter
from layerclaims.stats.arrays import Array
from layerclaims.study import Model
from layerclaims.study.providers import Extracted

_NUMBERS = 2**22  # that are checked at once


def _check(name: object, states: States, stimuli: Sequence[Stimulus]) -> None:
    """Refuse what no working model gives."""
    read = functools.partial(_every_layer, states)
    first, differ = read(np.arange(1)), len({each.text for each in stimuli[:1000]}) < 2
    step = max(_NUMBERS // first.size, 1)
    for rows in np.array_split(np.arange(len(stimuli)), -(-len(stimuli) // step)):
        own = read(rows)
        for row in rows[~np.isfinite(own).all(axis=1)]:
            raise LayerclaimsError(
                f"{name}: the states of {stimuli[row].text!r:.80} are not finite. "
                "Make them in float32."
            )
        for row in rows[~own.any(axis=1)]:
            raise LayerclaimsError(
                f"{name}: the vector of {stimuli[row].where} is all zeros, as a failed request "
                "may leave. Make it again."
            )
        differ = differ or bool(np.any(own != first))
    if not differ:
        raise LayerclaimsError(f"{name}: every text has the same vector. Check what made them.")


def _every_layer(states: States, rows: Array) -> Array:
    return states.read(rows, states.poolings[0], slice(None)).reshape(len(rows), -1)


def _refuse_other_rows(model: Model, path: Path, revision: str, order: str) -> None:
    for name in (model.id, *model.study.registration.model_ids):
        made = Extracted(model.study, name).stored()
        if made and made.revision == revision and made.order not in (None, order):
            raise LayerclaimsError(
                f"{path}: was imported for {name} when the study had other texts, or had them "
                "in another order, so its rows would now meet the wrong ones. Make it again, or "
                "give its texts with --keys. If it is this order that is right, pass --replace."
            )


def file_states(writer: FixtureWriter, states: States, console: Console, **made: Any) -> None:
    """Write the fixture of states that layerclaims cannot make again."""
    rule = f"as the other tool made them, taken to be {RULES[str(writer.recipe.pooling)]}"
    made.setdefault("rule", rule if states.blocks else "another tool's embedding, as layer 0")
    writer.write(states, console, origin="imported", device="unknown", **made)


def import_states(
    model: Model,
    path: Path,
    array_name: str | None,
    chosen: dict[str, str | None],
    console: Console,
    *,
    replace: bool = False,
    keys: Path | None = None,
    integers: str | None = None,
) -> None:
    """Make a fixture from states, or plain embeddings, that another tool saved."""
    kind, writer = model.study.kind, FixtureWriter(model, Origin(), chosen, replace=replace)
    shape, stimuli = kind.shape(writer.recipe.prompt), kind.stimuli(writer.recipe.prompt)
    meaning = one_of(Integers, integers, "--integers") if integers else None
    found = Imported.read(path, array_name, keys, ids=stimuli[0].id is not None)
    states, dtype = found.states(stimuli, shape, meaning, str(writer.recipe.pooling))
    _check(path, states, stimuli)
    revision, order = file_digest(path)[:40], None
    if not found.keys:
        order = digest([(each.text.strip(), each.span) for each in stimuli])
        if not replace:
            _refuse_other_rows(model, path, revision, order)
    del stimuli, found  # a million of them take more memory than the search does
    extracted_at = timestamp(min(path.stat().st_mtime, time.time()))
    file_states(
        writer,
        states,
        console,
        revision=revision,
        order=order,
        dtype=dtype,
        extracted_at=extracted_at,
    )
