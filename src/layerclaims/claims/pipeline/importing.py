"""Make a fixture from the hidden states, embeddings or rankings that another tool saved."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from layerclaims._files import digest, file_digest
from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Fixture
from layerclaims.claims.pipeline.origins import IMPORTED
from layerclaims.claims.pipeline.reducing import POOLING_RULES, reduce_to_fixture
from layerclaims.claims.pipeline.writer import FixtureWriter, ReadingOptions
from layerclaims.claims.study import Model
from layerclaims.claims.study.providers import FixtureProvider
from layerclaims.datasets import tables
from layerclaims.datasets.embeddings import ImportedVectors, IntegerEncoding
from layerclaims.datasets.states import States, Stimulus
from layerclaims.errors import LayerclaimsError, one_of
from layerclaims.models import weights
from layerclaims.stats.arrays import Array

# What the provenance of every imported fixture says.
IMPORTED_FACTS = {"origin": "imported", "device": "unknown"}

_NUMBERS_PER_CHUNK = 2**22
_VECTOR_FILE_TYPES = (".npy", ".npz", ".safetensors", *tables.TYPES_WITH_NAMED_COLUMNS)
# A TREC run may have any name. These suffixes show that a file is something else.
_UNSUPPORTED_SUFFIXES = (".json", ".bz2", ".xz", ".zip", ".zst")


def import_states(
    model: Model,
    path: Path,
    array_name: str | None,
    options: ReadingOptions,
    console: Console,
    *,
    replace: bool = False,
    keys: Path | None = None,
    integers: str | None = None,
    runs: Path | None = None,
) -> None:
    """Write a model's fixture from a file of hidden states or embeddings, or from a TREC run.

    Parameters
    ----------
    array_name : Which array to read, if the file has several.
    options : The pooling, prompt or similarity with which the other tool read the model.
    replace : Whether to write over a fixture that came from another source.
    keys : A table with the id or the text of each vector, if the file itself has neither.
    integers : What a file of bytes holds, as a value of `IntegerEncoding`.
    runs : A folder in which to save the model's rankings as TREC runs.
    """
    writer = FixtureWriter(model, IMPORTED, options, replace=replace)
    # A folder counts as Parquet files, unless the name of a file in it marks a TREC run.
    holds_vectors = tables.type_of(path) in _VECTOR_FILE_TYPES and not any(path.glob("*.run*"))
    if holds_vectors:
        if runs:
            model.study.kind.check_has_runs()
        states, facts = _read_vectors(writer, path, array_name, keys, integers)
        fixture = reduce_to_fixture(writer, states, facts, console, runs=runs)
    elif array_name or keys or integers or runs:
        raise LayerclaimsError(
            f"{path}: is not a file of vectors, so --array, --keys, --integers and --runs do not "
            "apply. For a TREC run, give only --model."
        )
    else:
        fixture = _read_trec_run(writer, path)
    writer.write(fixture, console)


def revision(path: Path) -> str:
    """Digest a file, a model's folder, or a folder of TREC runs or Parquet files."""
    if not path.exists():
        raise LayerclaimsError(f"{path}: no such file or folder. Correct the path.")
    if not path.is_dir():
        return file_digest(path)[:40]
    holds_a_model = any(path.glob("*config.json")) or (path / "modules.json").exists()
    if holds_a_model:
        return weights.whole_digest(path)
    digests = {}
    for file in path.rglob("[!.]*"):
        if file.is_file():
            digests[file.relative_to(path).as_posix()] = file_digest(file)
    return digest(digests)[:40]


def _read_vectors(
    writer: FixtureWriter,
    path: Path,
    array_name: str | None,
    keys: Path | None,
    integers: str | None,
) -> tuple[States, dict[str, Any]]:
    """Read and check a file of vectors. Return them with the facts for their provenance.

    The stimuli are dropped when this returns. A million of them take more memory than a search.
    """
    kind, prompt = writer.model.study.kind, writer.recipe.prompt
    stimuli = kind.stimuli(prompt)
    integer_meaning = one_of(IntegerEncoding, integers, "--integers") if integers else None
    imported = ImportedVectors.read(path, array_name, keys, ids=stimuli[0].id is not None)
    states, dtype = imported.states(stimuli, kind.shape(prompt), integer_meaning, writer.pooling)
    content_digest = _check_and_digest(path, states, stimuli)

    texts_digest = None
    file_has_texts = imported.keys and imported.keys.has_texts
    if not file_has_texts:
        texts_digest = digest([(stimulus.text.strip(), stimulus.span) for stimulus in stimuli])
    if states.blocks:
        rule = f"as the other tool made them, taken to be {POOLING_RULES[writer.pooling]}"
    else:
        rule = "another tool's embedding, as layer 0"
    facts = _facts_of_file(writer, path, texts_digest)
    return states, facts | {"dtype": dtype, "content": content_digest, "rule": rule}


def _read_trec_run(writer: FixtureWriter, path: Path) -> Fixture:
    """Compute the fixture of a search system's own rankings, which come with no vectors."""
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise LayerclaimsError(
            f"{path}: unknown type. Give a TREC run, plain or .gz; or vectors in "
            f"{listing(_VECTOR_FILE_TYPES)}."
        )
    rankings = writer.model.study.kind.read_runs(path)
    facts = _facts_of_file(writer, path, rankings.texts) | {
        "rule": "the ranks in another system's run",
        "dtype": "float64",
        "blocks": 0,
        "width": 0,
        "content": rankings.content,
        "flags": rankings.remarks,
    }
    return Fixture(writer.provenance(facts), rankings.arrays)


def _facts_of_file(writer: FixtureWriter, path: Path, texts_digest: str | None) -> dict[str, Any]:
    """Gather the fields of the provenance that identify an imported file.

    A file that holds no texts can only be trusted to match the study's. `texts_digest` is then the
    digest of those, and we refuse a file that was imported earlier for different ones.
    """
    study = writer.model.study
    file_revision = revision(path)
    if texts_digest and not writer.replace:
        for model_id in (writer.model.id, *study.registration.model_ids):
            earlier = FixtureProvider(study, model_id).stored()
            if earlier is None or earlier.revision != file_revision:
                continue
            if earlier.order not in (None, texts_digest):  # `order` stores the `texts_digest`.
                raise LayerclaimsError(
                    f"{path}: was imported for {model_id} when the study had other texts, or had "
                    "them in another order, so its rows would now be matched with the wrong "
                    "texts. Make the file again. If you are sure that it fits, pass --replace."
                )
    file_name = path.resolve().name
    return {**IMPORTED_FACTS, "file": file_name, "revision": file_revision, "order": texts_digest}


def _check_and_digest(path: Path, states: States, stimuli: Sequence[Stimulus]) -> str:
    """Refuse states that no working model gives, and return a digest of them all.

    The states may not fit in memory, so one pass over them does both jobs, a chunk at a time.
    """

    def read(rows: Array) -> Array:
        """Return states of shape (rows, layers, width)."""
        return states.read(rows, states.poolings[0], slice(None))

    # A role, such as "query", stays in `constant_vectors` for as long as all of its texts have had
    # the same vector in the last layer.
    roles = np.array([stimulus.role or "text" for stimulus in stimuli])
    constant_vectors = {}
    for role in np.unique(roles).tolist():
        role_rows = np.flatnonzero(roles == role)
        first_text = stimuli[int(role_rows[0])].text
        if any(stimuli[int(row)].text != first_text for row in role_rows):
            constant_vectors[role] = read(role_rows[:1])[0, -1]

    numbers_per_row = read(np.arange(1)).size
    rows_per_chunk = max(_NUMBERS_PER_CHUNK // numbers_per_row, 1)
    chunk_count = math.ceil(len(stimuli) / rows_per_chunk)
    content = hashlib.sha256()
    for rows in np.array_split(np.arange(len(stimuli)), chunk_count):
        chunk = np.ascontiguousarray(read(rows))
        content.update(chunk.data)
        _refuse_broken_vectors(path, chunk, rows, stimuli, has_layers=bool(states.blocks))
        for role, vector in list(constant_vectors.items()):
            last_layer_of_role = chunk[roles[rows] == role, -1]  # of shape (texts, width)
            if not np.all(last_layer_of_role == vector):
                del constant_vectors[role]

    if constant_vectors:
        role = next(iter(constant_vectors))
        raise LayerclaimsError(
            f"{path}: every {role} has the same vector. Check the program that made the file."
        )
    return content.hexdigest()


def _refuse_broken_vectors(
    path: Path, chunk: Array, rows: Array, stimuli: Sequence[Stimulus], *, has_layers: bool
) -> None:
    """Refuse a vector that is not finite or is all zeros.

    `chunk` has shape (rows, layers, width), and holds the states of the stimuli numbered `rows`.
    """
    non_finite_rows = rows[~np.isfinite(chunk).all(axis=(1, 2))]
    if len(non_finite_rows):
        text = stimuli[non_finite_rows[0]].text
        raise LayerclaimsError(
            f"{path}: the states of {text!r:.80} are not finite. Half precision can overflow, so "
            "make them again in float32."
        )
    zero_vectors = np.argwhere(~chunk.any(axis=-1))
    if len(zero_vectors):
        row_in_chunk, layer = zero_vectors[0]
        stimulus = stimuli[rows[row_in_chunk]]
        at_layer = f" at layer {layer}" if has_layers else ""
        raise LayerclaimsError(
            f"{path}: the vector of {stimulus.where} is all zeros{at_layer}. A failed request to "
            "an embedding service can leave such a vector. Make it again."
        )
