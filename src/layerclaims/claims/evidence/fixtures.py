"""Read and write a fixture: the arrays that a study keeps of one model, with their provenance.

A fixture is a safetensors file, with its provenance as JSON in the metadata. The provenance holds
a checksum of the arrays, and is itself sealed with a digest, so any damage or edit is noticed.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from layerclaims._files import digest, refuse_lfs_pointer, replacing
from layerclaims._memo import read_only
from layerclaims.claims.evidence import migration, stamps
from layerclaims.corrections import RELEASE
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.models.ledger import Stamp

Arrays = dict[str, NDArray[Any]]
SUFFIX = ".safetensors"
FORMAT = 3
_METADATA_KEY = "layerclaims"


class Provenance(BaseModel):
    """Where a fixture's states came from, and what they were made for.

    The names of the fields are the keys of the stored format.

    Attributes
    ----------
    release : The release whose corrections the fixture has.
    outdated : The name of a later `Correction` that would change the arrays, if there is one.
    kind : The study's kind of stimuli. An older fixture may lack it.
    model : The model's id in the study.
    source : The Hub id or the folder. A folder inside the project is given as "./PATH".
    from_folder : Whether the model came from a folder, even if its weights were then made random.
    file : The name of the file that was imported.
    revision : The Hub commit, or the digest of the model's folder or of the imported file.
    content : A digest of the imported states or rankings, whatever type of file held them.
    parts : Digests of what `revision` leaves out, such as an adapter's base model.
    recipe : The fields of the `Recipe` that the fixture was made by.
    chosen : The keys of the recipe that were set on the command line.
    stimuli_digest : A digest of the recipe's stimuli.
    order : A digest of the texts that an imported file is taken to be of, if it holds none itself.
    rule : Which tokens were read or pooled, in words.
    default_pooling : The pooling that this model gets when none is set.
    similarity : How two of the model's embeddings are compared.
    quantised : How the weights are quantised, if they are.
    tf32 : Whether the GPU multiplied matrices in TensorFloat-32.
    kernel : The kernel of the linear layers, if it is not torch's usual one.
    blocks, width : The model's size. Imported rankings have no states, so their width is 0.
    truncated : The number of texts that were cut at `max_tokens`.
    unknown : The share of tokens that the tokenizer does not know.
    spills : The number of texts in which the token that is read runs past the target.
    first_token_ratio : The norm of a text's first token, as a multiple of its last token's.
    declared : The settings that the model declares and this extraction did not follow, in words.
    flags : Remarks that were made during the extraction.
    versions : The version of each library that was used.
    code : The source of the user's measurements and edits, with the modules that they import. An
        older fixture has None here, and only a digest in its recipe.
    first : For each set, the stamp of the moment when its states were first computed.
    extracted_at : The earliest of those moments.
    checksum : A digest of the arrays, which `write` fills in.
    """

    format: int = FORMAT
    release: str = RELEASE
    outdated: str | None = None
    kind: str | None = None
    model: str
    origin: Literal["hub", "folder", "random weights", "imported"]
    source: str | None = None
    from_folder: bool = False
    file: str | None = None
    revision: str
    content: str | None = None
    parts: dict[str, str] = {}
    recipe: dict[str, Any]
    chosen: list[str] = []
    stimuli_digest: str
    order: str | None = None
    rule: str
    default_pooling: str = "mean"
    similarity: str = "cosine"
    dtype: str
    quantised: str | None = None
    device: str
    tf32: bool | None = None
    kernel: str | None = None
    blocks: int
    width: int
    truncated: int = 0
    max_tokens: int | None = None
    unknown: float = 0
    spills: int = 0
    first_token_ratio: float | None = None
    declared: str | None = None
    flags: list[str] = []
    versions: dict[str, str] = {}
    code: dict[str, str] | None = None
    first: dict[str, Stamp] = {}
    extracted_at: str
    checksum: str = ""

    @property
    def description(self) -> str:
        """The weights or the file behind the fixture, as in "org/model (commit 607a30d...)"."""
        if self.origin == "imported":
            return f"{self.file or 'an imported file'} (digest {self.revision})"
        revision_type = "digest" if self.from_folder else "commit"
        description = f"{self.source or self.model} ({revision_type} {self.revision})"
        if self.origin == "random weights":
            description += ", untrained"
        return description

    def stamp(self, set_name: str, root: Path) -> Stamp:
        """Return when a set's states were first computed, and which locks existed then.

        If the fixture has no stamp for the set, one is rebuilt from the dates of the locks in the
        project at `root`.
        """
        return self.first.get(set_name) or stamps.dated(self.extracted_at, root)

    def is_same_evidence_as(self, other: "Provenance") -> bool:
        """Tell whether two fixtures are the same evidence, perhaps under two ids.

        Equal arrays are not enough, since two good models can rank every document alike.
        """
        is_same_source = (self.revision, self.recipe) == (other.revision, other.recipe)
        is_same_content = bool(self.content) and self.content == other.content
        return self.checksum == other.checksum and (is_same_source or is_same_content)

    def defects(self, max_unknown: float) -> Iterator[Defect]:
        """Yield the faults in tokenizing that make the states unfit to judge."""
        if self.unknown > max_unknown:
            yield Defect(
                f"{self.unknown:.1%} of the tokens of {self.model} are unknown to its tokenizer, "
                f"and max_unknown is {max_unknown:g}",
                "Use a model that can spell these texts",
            )
        if self.spills:
            yield Defect(
                f"{self.model} has a token that runs past the target, in {self.spills:,} texts",
                "Lengthen the target, or put a space after it (see `layerclaims stimuli --tokens`)",
            )

    def remarks(self) -> Iterator[Remark]:
        """Yield whatever was unusual in the making of the states. "It" is the model."""
        for flag in self.flags:
            yield Remark(flag)
        if self.declared:
            yield Remark(
                f"it is read as you chose, and not with {self.declared}, which it declares"
            )
        if self.similarity != "cosine":
            yield Remark(f"its embeddings are compared by the similarity “{self.similarity}”")
        if self.quantised:
            yield Remark(f"its weights are quantised ({self.quantised})")
        if self.truncated:
            yield Remark(f"{self.truncated:,} texts were cut at {self.max_tokens} tokens")
        if self.origin == "imported" and self.width:
            yield Remark("its states were imported from another tool")
        if self.dtype in ("float16", "bfloat16", "int8", "binary"):
            yield Remark(f"its states are in {self.dtype}")


@dataclass(frozen=True)
class Fixture:
    """The content of one fixture file. The study's kind decides the arrays' names and shapes."""

    provenance: Provenance
    arrays: Arrays


def file_name(model: str) -> str:
    """Name the fixture of a model, as in "openai-community--gpt2.safetensors"."""
    return quote(model.replace("/", "--"), safe="@") + SUFFIX


def model_name(path: Path) -> str:
    """Recover a model's id from its fixture's name. An id that holds "--" comes back with "/"."""
    return unquote(path.stem).replace("--", "/")


def list_fixtures(folder: Path) -> list[Path]:
    """List the fixtures in a folder, leaving out hidden files."""
    return sorted(folder.glob(f"[!.]*{SUFFIX}"))


def write(path: Path, provenance: Provenance, arrays: Arrays) -> bool:
    """Write a fixture atomically. If the file already holds the same, leave it and return False."""
    non_finite = _first_non_finite(arrays)
    if non_finite:
        raise LayerclaimsError(
            f"{path}: not written, as {non_finite} would not be finite. "
            "Check the states for zero or overflowing vectors, and use float32."
        )
    # safetensors scrambles an array that is not contiguous.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    provenance = provenance.model_copy(update={"checksum": _checksum(arrays)})
    with suppress(LayerclaimsError):  # There may be no file yet, or a damaged one.
        if read(path).provenance == provenance:
            return False
    content = provenance.model_dump()
    metadata = {_METADATA_KEY: json.dumps({**content, "seal": digest(content)})}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, metadata))
    return True


def read(path: Path) -> Fixture:
    """Read a fixture of any format, and refuse one that is truncated, altered or not finite.

    This does not check that the fixture fits its registration, which `identity.staleness` does.
    """
    refuse_lfs_pointer(path)
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            content = json.loads(metadata.get(_METADATA_KEY, "{}"))
            arrays = {name: read_only(file.get_tensor(name)) for name in file.offset_keys()}
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise _damaged(path, "truncated, or not a safetensors file") from error
    if content.get("format", 1) not in range(1, FORMAT + 1):
        raise LayerclaimsError(f"{path}: a fixture of a later format. Upgrade layerclaims.")
    try:
        provenance = Provenance.model_validate(migration.migrated(content))
    except (ValidationError, KeyError) as error:
        raise _damaged(path, "it lacks a fixture's provenance") from error
    non_finite = _first_non_finite(arrays)
    if non_finite:
        raise _damaged(path, f"the array {non_finite} is not finite")
    seal = content.pop("seal", None)
    if seal != digest(content) or provenance.checksum != _checksum(arrays):
        raise _damaged(path, "altered, as its checksum does not match")
    return Fixture(provenance, arrays)


def _damaged(path: Path, cause: str) -> LayerclaimsError:
    return LayerclaimsError(f"{path}: {cause}. Restore it from version control, or extract it.")


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    checksum = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype.str} {array.shape}".encode())
        raw_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)  # This makes no copy.
        checksum.update(raw_bytes.data)
    return checksum.hexdigest()


def _first_non_finite(arrays: Mapping[str, NDArray[Any]]) -> str | None:
    """Return the name of an array that holds a NaN or an infinity, if any does."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            return name
    return None
