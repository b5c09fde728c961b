"""A fixture from states or embeddings that another tool saved."""

import time
from pathlib import Path

import numpy as np
from rich.console import Console

from layerclaims._files import file_digest, timestamp
from layerclaims.errors import LayerclaimsError, one_of
from layerclaims.evidence import tables
from layerclaims.evidence.embeddings import Embeddings, Integers
from layerclaims.evidence.states import States, by_stimulus, read_array
from layerclaims.pipeline.origins import Origin
from layerclaims.pipeline.writer import RULES, FixtureWriter
from layerclaims.study import Model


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
    pooling, stimuli = str(writer.recipe.pooling), kind.stimuli(writer.recipe.prompt)
    is_table = tables.type_of(path) in tables.SELF_NAMING and kind.embeds
    array = None if is_table else read_array(path, array_name)
    if array is None or (array.ndim == 2 and array.size and kind.embeds):
        meaning = one_of(Integers, integers, "--integers") if integers else None
        found = Embeddings.keyed(path, array, keys, meaning, stimuli, pooling)
        states, dtype, rule = found.states, found.dtype, "another tool's embedding, as layer 0"
    elif keys or integers:
        raise LayerclaimsError(
            f"{path}: --keys and --integers are for the shape (texts, width). Drop them."
        )
    else:
        states = States.of(by_stimulus(path, array, kind.shape(writer.recipe.prompt)), pooling)
        dtype, rule = array.dtype.name, f"as the other tool made them, taken to be {RULES[pooling]}"
    for rows in np.array_split(np.arange(len(stimuli)), len(stimuli) // 1024 + 1):
        for row in rows[~np.isfinite(states.read(rows, pooling, slice(None))).all(axis=(1, 2))]:
            raise LayerclaimsError(
                f"{path}: the states of {stimuli[row].text!r:.80} are not finite. "
                "Make them in float32."
            )
    del stimuli  # a million of them take more memory than the search does
    writer.write(
        states,
        console,
        origin="imported",
        revision=file_digest(path)[:40],
        rule=rule,
        dtype=dtype,
        device="unknown",
        extracted_at=timestamp(min(path.stat().st_mtime, time.time())),
    )
