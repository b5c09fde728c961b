"""A fixture from the states, embeddings or rankings that another tool saved."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from layerclaims._files import digest, file_digest
from layerclaims._words import listing
from layerclaims.claims.pipeline.origins import Origin
from layerclaims.claims.pipeline.writer import RULES, FixtureWriter
from layerclaims.claims.study import Model
from layerclaims.claims.study.providers import Extracted
from layerclaims.datasets import tables
from layerclaims.datasets.embeddings import Imported, Integers
from layerclaims.datasets.states import States, Stimulus
from layerclaims.errors import LayerclaimsError, one_of
from layerclaims.models import weights
from layerclaims.stats.arrays import Array

_NUMBERS = 2**22  # that are checked at once
_OF_VECTORS = (".npy", ".npz", ".safetensors", *tables.SELF_NAMING)


def _checked(name: object, states: States, stimuli: Sequence[Stimulus]) -> str:
    """A digest of the states, unless they are what no working model gives."""

    def read(rows: Array) -> Array:
        return states.read(rows, states.poolings[0], slice(None))

    roles = np.array([each.role or "text" for each in stimuli])
    firsts = {role: int(np.argmax(roles == role)) for role in np.unique(roles).tolist()}
    alike = {  # the last layer of each role's first text, until another text's differs
        role: read(np.array([first]))[0, -1]
        for role, first in firsts.items()
        if any(s.text != stimuli[first].text for s in stimuli if (s.role or "text") == role)
    }
    step, content = max(_NUMBERS // read(np.arange(1)).size, 1), hashlib.sha256()
    for rows in np.array_split(np.arange(len(stimuli)), -(-len(stimuli) // step)):
        content.update((own := np.ascontiguousarray(read(rows))).data)
        for row in rows[~np.isfinite(own).all(axis=(1, 2))]:
            raise LayerclaimsError(
                f"{name}: the states of {stimuli[row].text!r:.80} are not finite. "
                "Make them in float32."
            )
        for row, layer in np.argwhere(~own.any(axis=-1)):
            at = f" at layer {layer}" if states.blocks else ""
            raise LayerclaimsError(
                f"{name}: the vector of {stimuli[rows[row]].where} is all zeros{at}, as a failed "
                "request may leave. Make it again."
            )
        alike = {r: last for r, last in alike.items() if np.all(own[roles[rows] == r, -1] == last)}
    for role in alike:
        raise LayerclaimsError(f"{name}: every {role} has the same vector. Check what made them.")
    return content.hexdigest()


def revision(path: Path) -> str:
    """The digest of a file, of a model's folder, or of a folder of runs or of Parquet."""
    if not path.exists():
        raise LayerclaimsError(f"{path}: no such file or folder. Correct the path.")
    if not path.is_dir():
        return file_digest(path)[:40]
    if any(path.glob("*config.json")) or (path / "modules.json").exists():
        return weights.whole_digest(path)
    files = (each for each in path.rglob("[!.]*") if each.is_file())
    return digest({each.relative_to(path).as_posix(): file_digest(each) for each in files})[:40]


def _source(writer: FixtureWriter, path: Path, texts: str | None) -> dict[str, Any]:
    """What a fixture says of its file. `texts` digests the study's, if the file has none."""
    study, found = writer.model.study, revision(path)
    for name in (writer.model.id, *study.registration.model_ids) if texts else ():
        made = None if writer.replace else Extracted(study, name).stored()
        if made and made.revision == found and made.order not in (None, texts):
            raise LayerclaimsError(
                f"{path}: was imported for {name} when the study had other texts, or had them "
                "in another order, so its rows would now meet the wrong ones. Make it again; or "
                "if it does fit these texts, pass --replace."
            )
    return {"file": path.resolve().name, "revision": found, "order": texts}


def file_states(writer: FixtureWriter, states: States, console: Console, **made: Any) -> None:
    """Write the fixture of states that layerclaims cannot make again."""
    rule = f"as the other tool made them, taken to be {RULES[str(writer.recipe.pooling)]}"
    made.setdefault("rule", rule if states.blocks else "another tool's embedding, as layer 0")
    writer.write(states, console, origin="imported", device="unknown", **made)


def _import_run(writer: FixtureWriter, path: Path, console: Console) -> None:
    found = writer.model.study.kind.read_runs(path)
    provenance = writer.provenance(
        origin="imported",
        rule="the ranks in another system's run",
        dtype="float64",
        device="unknown",
        blocks=0,
        width=0,
        content=found.content,
        flags=found.remarks,
        **_source(writer, path, found.texts),
    )
    writer.store(provenance, found.arrays, console)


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
    runs: Path | None = None,
) -> None:
    """Make a fixture from another tool's states, plain embeddings or TREC run."""
    kind = model.study.kind
    writer = FixtureWriter(model, Origin(), chosen, replace=replace, runs=runs)
    if tables.type_of(path) not in _OF_VECTORS or any(path.glob("*.run*")):
        if array_name or keys or integers or runs:
            raise LayerclaimsError(f"{path}: is not a file of vectors, so give it only --model.")
        if path.suffix in (".json", ".bz2", ".xz", ".zip", ".zst"):
            raise LayerclaimsError(
                f"{path}: unknown type. Give a TREC run, plain or .gz; or vectors in "
                f"{listing(_OF_VECTORS)}."
            )
        return _import_run(writer, path, console)
    stimuli, pooling = kind.stimuli(writer.recipe.prompt), str(writer.recipe.pooling)
    meaning = one_of(Integers, integers, "--integers") if integers else None
    found = Imported.read(path, array_name, keys, ids=stimuli[0].id is not None)
    states, dtype = found.states(stimuli, kind.shape(writer.recipe.prompt), meaning, pooling)
    content = _checked(path, states, stimuli)
    has_texts = found.keys and found.keys.has_texts
    texts = None if has_texts else digest([(each.text.strip(), each.span) for each in stimuli])
    made = _source(writer, path, texts) | {"content": content}
    del stimuli, found  # a million of them take more memory than the search does
    return file_states(writer, states, console, dtype=dtype, **made)
