"""A model's folder: the digest of its files, and where it lies on this machine."""

import hashlib
import json
import re
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from layerclaims._files import (
    cache_home,
    digest,
    file_digest,
    local_folder,
    refuse_pointer,
    write_json,
    write_text,
)
from layerclaims.errors import LayerclaimsError

_TEXT = {".json", ".txt", ".tiktoken", ".jinja"}  # whose line ends git may change
_SUFFIXES = {".safetensors", ".bin", ".json", ".txt", ".model", ".tiktoken"}
ADAPTER = "adapter_config.json"
WHOLE_MODEL = ("model.safetensors.index.json", "model.safetensors", "pytorch_model.bin")
COMMIT = re.compile(r"[0-9a-f]{40}")
_PARTS = ("modules", "base", "chat")
_LARGE = 50_000_000  # bytes, from which a file's digest is remembered
_SETTLED = 3  # seconds, after which any further write must change the file's times


def _remembered_digest(path: Path) -> str:
    """A file's digest, read again only if the system says that the file may have changed."""
    refuse_pointer(path)
    if path.suffix in _TEXT:
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    stat = path.stat()
    if stat.st_size < _LARGE or time.time() - stat.st_ctime < _SETTLED:
        return file_digest(path)
    signs = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    note = cache_home() / "digests" / digest(signs)
    with suppress(OSError):
        return note.read_text()
    found = file_digest(path)
    with suppress(LayerclaimsError):
        write_text(note, found)
    return found


def _digests(folder: Path, suffixes: Container[str]) -> dict[str, str]:
    files = (f for f in folder.iterdir() if f.suffix in suffixes and not f.name.startswith("._"))
    return {file.name: _remembered_digest(file) for file in files if file.is_file()}


def revision(folder: Path) -> str:
    """The digest of a folder's weights, configuration and tokenizer."""
    try:
        return digest(_digests(folder, _SUFFIXES))[:40]
    except OSError as error:
        raise LayerclaimsError(
            f"{error.filename}: cannot be read ({error.strerror}). Check its permissions."
        ) from error


def _json(path: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return {}


def base_folder(folder: Path) -> Path | None:
    """The folder of the model under an adapter, if it has none beside it and that is here."""
    named = _json(folder / ADAPTER).get("base_model_name_or_path")
    if not named or any((folder / name).exists() for name in WHOLE_MODEL):
        return None
    # The name is as it was typed in training, so it may be relative to any folder above.
    places = (above / named for above in folder.resolve().parents)
    return next((each for each in places if (each / "config.json").is_file()), None)


def parts(folder: Path, *, served: bool, chat: bool = False) -> dict[str, str]:
    """What else makes a model's states, beyond the files that `revision` digests."""
    found = {"adapter": "applied"} if (folder / ADAPTER).exists() else {}
    if base := base_folder(folder):
        found["base"] = revision(base)
    if chat:
        found["chat"] = digest(_digests(folder, {".jinja"}))
    if served:
        tops = {folder / module["path"] for module in _json(folder / "modules.json")}
        tops |= {folder / name for name in _json(folder / "router_config.json").get("types", ())}
        inner = [
            each for top in tops - {folder} for each in (top, *top.rglob("*")) if each.is_dir()
        ]
        found["modules"] = digest(
            {each.relative_to(folder).as_posix(): revision(each) for each in inner}
            | _digests(folder, {".jinja"})
        )
    return found


def whole_digest(folder: Path) -> str:
    """`revision`; and if the folder has any `parts`, a few digits of each."""
    found = parts(folder, served=(folder / "modules.json").exists(), chat=True)
    tail = "".join(found.get(name, "0" * 8)[:8] for name in _PARTS)
    return revision(folder) + tail * (len(found) > 1 or any(folder.glob("*.jinja")))


def is_of(whole: str, own_revision: str, own_parts: Mapping[str, str]) -> bool:
    """Whether a fixture of a folder, with that revision and those parts, has a `whole_digest`."""
    tails = dict(zip(_PARTS, (whole[40:48], whole[48:56], whole[56:]), strict=True))
    optional = {"modules": (), "base": ("", "0" * 8), "chat": ("",)}  # as it may lie elsewhere
    asked = (name for name in _PARTS if name in own_parts and tails[name] not in optional[name])
    return whole.startswith(own_revision) and all(tails[n] == own_parts[n][:8] for n in asked)


def _notes(root: Path) -> dict[str, str]:
    return dict(_json(local_folder(root) / "folders.json"))


def noted(root: Path, fixture: str) -> Path | None:
    """The folder that a fixture was extracted from on this machine. No fixture holds a path."""
    return Path(path) if (path := _notes(root).get(fixture)) else None


def note(root: Path, fixture: str, folder: Path) -> None:
    """Remember a fixture's folder. Hold the project's lock."""
    write_json(local_folder(root) / "folders.json", _notes(root) | {fixture: str(folder.resolve())})
