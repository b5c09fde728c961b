"""The fixture format: arrays reduced from a real model's states, with their provenance."""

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

from layerclaims._files import digest, refuse_pointer, replacing
from layerclaims._memo import read_only
from layerclaims.claims.evidence import migration, stamps
from layerclaims.corrections import RELEASE
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.models.ledger import Stamp

Arrays = dict[str, NDArray[Any]]
SUFFIX = ".safetensors"
FORMAT = 3
CHOICES = ("dtype", "pooling", "prompt", "similarity")  # what the command line may set


class Provenance(BaseModel):
    """Where a fixture's states came from, and what they were made for."""

    format: int = FORMAT
    release: str = RELEASE  # whose corrections it has
    outdated: str | None = None  # the name of a later one, if that would change its arrays
    kind: str | None = None
    model: str
    origin: Literal["hub", "folder", "random weights", "imported"]
    source: str | None = None  # the Hub id; or the folder, from the project's root if it is inside
    from_folder: bool = False
    file: str | None = None  # the name of what was imported
    revision: str
    content: str | None = None  # a digest of some states or of the rankings, whatever held them
    parts: dict[str, str] = {}  # an adapter's base, and a served model's modules
    recipe: dict[str, Any]
    chosen: list[str] = []  # the recipe's keys that the command line set
    stimuli_digest: str
    order: str | None = None  # a digest of the stimuli, if an imported file has no texts
    rule: str
    default_pooling: str = "mean"  # what the model gets if none is set
    similarity: str = "cosine"
    dtype: str
    quantised: str | None = None
    device: str
    tf32: bool | None = None
    kernel: str | None = None  # of the linear layers, if it is not torch's usual one
    blocks: int
    width: int
    truncated: int = 0
    max_tokens: int | None = None
    unknown: float = 0  # the share of tokens that the tokenizer lacks
    spills: int = 0  # texts in which the token that is read runs past the target
    first_token_ratio: float | None = None
    declared: str | None = None  # what the model declares, and this extraction did not follow
    flags: list[str] = []  # remarks
    versions: dict[str, str] = {}
    code: dict[str, str] | None = None  # of its measurements, with the modules that they import
    first: dict[str, Stamp] = {}  # by set: when its states were first computed
    extracted_at: str
    checksum: str = ""

    @property
    def named(self) -> str:
        """What was judged, in words."""
        if self.origin == "imported":
            return f"{self.file or 'an imported file'} (digest {self.revision})"
        what = f"{self.source or self.model} ({'digest' if self.from_folder else 'commit'} "
        return f"{what}{self.revision}){', untrained' * (self.origin == 'random weights')}"

    def stamp(self, name: str, root: Path) -> Stamp:
        """Of one set, in the project at `root`."""
        return self.first.get(name) or stamps.dated(self.extracted_at, root)

    def has_the_evidence_of(self, other: "Provenance") -> bool:
        """Two good models can have the same ranks, so their arrays alone do not say."""
        is_same_source = (self.revision, self.recipe) == (other.revision, other.recipe)
        is_same_content = bool(self.content) and self.content == other.content
        return self.checksum == other.checksum and (is_same_source or is_same_content)

    def defects(self, max_unknown: float) -> Iterator[Defect]:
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
        yield from map(Remark, self.flags)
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
    provenance: Provenance
    arrays: Arrays


def file_name(model: str) -> str:
    return quote(model.replace("/", "--"), safe="@") + SUFFIX


def model_name(path: Path) -> str:
    """The inverse of `file_name`, unless the model's own name has two hyphens in a row."""
    return unquote(path.stem).replace("--", "/")


def saved(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"[!.]*{SUFFIX}"))


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    total = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        total.update(f"{name} {array.dtype.str} {array.shape}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _non_finite(arrays: Mapping[str, NDArray[Any]]) -> str | None:
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


def write(path: Path, provenance: Provenance, arrays: Arrays) -> bool:
    """Write a fixture atomically. Return False if the file there already says the same."""
    if name := _non_finite(arrays):
        raise LayerclaimsError(
            f"{path}: not written, as {name} would not be finite. "
            "Check the states for zero or overflowing vectors, and use float32."
        )
    # safetensors scrambles an array that is not contiguous.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    provenance = provenance.model_copy(update={"checksum": _checksum(arrays)})
    with suppress(LayerclaimsError):
        if read(path).provenance == provenance:
            return False
    content = provenance.model_dump()
    metadata = {"layerclaims": json.dumps({**content, "seal": digest(content)})}
    with replacing(path) as scratch:
        scratch.write_bytes(save(arrays, metadata))
    return True


def read(path: Path) -> Fixture:
    """Read a fixture, refusing one that is truncated, altered or not finite."""

    def refuse(cause: str) -> LayerclaimsError:
        return LayerclaimsError(f"{path}: {cause}. Restore it from version control, or extract it.")

    refuse_pointer(path)
    try:
        with safe_open(path, framework="numpy") as file:
            content = json.loads((file.metadata() or {}).get("layerclaims", "{}"))
            arrays = {name: read_only(file.get_tensor(name)) for name in file.offset_keys()}
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise refuse("truncated, or not a safetensors file") from error
    if content.get("format", 1) not in range(1, FORMAT + 1):
        raise LayerclaimsError(f"{path}: a fixture of a later format. Upgrade layerclaims.")
    try:
        provenance = Provenance.model_validate(migration.migrated(content))
    except (ValidationError, KeyError) as error:
        raise refuse("it lacks a fixture's provenance") from error
    if name := _non_finite(arrays):
        raise refuse(f"the array {name} is not finite")
    if content.pop("seal", None) != digest(content) or provenance.checksum != _checksum(arrays):
        raise refuse("altered, as its checksum does not match")
    return Fixture(provenance, arrays)


def halved(name: str, vectors: NDArray[Any]) -> Arrays:
    """Vectors in float16. A power of two scales them exactly, and keeps any model's in range."""
    scale = 2.0 ** (np.frexp(np.abs(vectors).max())[1] - 14)
    return {name: (vectors / scale).astype(np.float16), f"{name}/scale": np.array([scale], float)}
