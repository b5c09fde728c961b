"""Identify the model in a folder by digests of its files, and remember where that folder is.

A model on the Hub is identified by its commit. A folder has no commit, so we compute:

- its `revision`, a digest of the weights, configuration and tokenizer at the top of the folder;
- its `parts`, digests of whatever else affects some readings: the base model of an adapter, a chat
  template, and the subfolders of a sentence-transformers model.

This module does not import torch, so a claims run can use it to check that a fixture is fresh.
"""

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
    refuse_lfs_pointer,
    write_json,
    write_text,
)
from layerclaims.errors import LayerclaimsError

ADAPTER = "adapter_config.json"
# A folder that has any of these files has a model's full weights.
WHOLE_MODEL = ("model.safetensors.index.json", "model.safetensors", "pytorch_model.bin")
COMMIT = re.compile(r"[0-9a-f]{40}")

_MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".txt", ".model", ".tiktoken"}
_TEXT_SUFFIXES = {".json", ".txt", ".tiktoken", ".jinja"}  # Git may change their line ends.
_LARGE = 50_000_000  # We remember the digest of a file of at least this many bytes.
_SETTLED = 3  # After this many seconds, any further write must change a file's times.

# A whole digest is a revision, perhaps followed by the first digits of each of these parts.
_PART_NAMES = ("modules", "base", "chat")
_REVISION_DIGITS = 40
_PART_DIGITS = 8
_ABSENT_PART = "0" * _PART_DIGITS


def revision(folder: Path) -> str:
    """Digest a folder's weights, configuration and tokenizer, in as many digits as a commit has."""
    try:
        return digest(_file_digests(folder, _MODEL_SUFFIXES))[:_REVISION_DIGITS]
    except OSError as error:
        raise LayerclaimsError(
            f"{error.filename}: cannot be read ({error.strerror}). Check its permissions."
        ) from error


def base_folder(folder: Path) -> Path | None:
    """Find the folder of the base model of the adapter in `folder`.

    Return None if there is no adapter, if the full weights lie beside it, or if its base model is
    not in a folder on this machine.
    """
    base_name: str | None = _read_json(folder / ADAPTER).get("base_model_name_or_path")
    if not base_name or any((folder / name).exists() for name in WHOLE_MODEL):
        return None
    # The name is as it was typed for training, so it may be relative to any folder above this one.
    for ancestor in folder.resolve().parents:
        candidate = ancestor / base_name
        if (candidate / "config.json").is_file():
            return candidate
    return None


def parts(folder: Path, *, served: bool, chat: bool = False) -> dict[str, str]:
    """Digest whatever affects a model's states beyond the files that `revision` covers.

    `served` says that the model runs through sentence-transformers, and `chat` that its chat
    template is used.
    """
    part_digests = {}
    if (folder / ADAPTER).exists():
        part_digests["adapter"] = "applied"
    base = base_folder(folder)
    if base:
        part_digests["base"] = revision(base)
    if chat:
        part_digests["chat"] = digest(_file_digests(folder, {".jinja"}))
    if served:
        part_digests["modules"] = _modules_digest(folder)
    return part_digests


def whole_digest(folder: Path) -> str:
    """Identify a folder by one string, which a user can write down with states made elsewhere.

    For a plain model this is its revision. If it has parts, eight digits of each one follow.
    """
    part_digests = parts(folder, served=(folder / "modules.json").exists(), chat=True)
    whole = revision(folder)
    # The part "chat" is always there, as the digest of however many templates the folder has.
    has_parts = len(part_digests) > 1 or any(folder.glob("*.jinja"))
    if has_parts:
        for name in _PART_NAMES:
            whole += part_digests.get(name, _ABSENT_PART)[:_PART_DIGITS]
    return whole


def is_of(whole: str, fixture_revision: str, fixture_parts: Mapping[str, str]) -> bool:
    """Say whether a fixture with this revision and these parts came from a folder's model.

    `whole` is the `whole_digest` of that folder. Only the parts that the fixture used are compared.
    """
    if not whole.startswith(fixture_revision):
        return False
    base_start = _REVISION_DIGITS + _PART_DIGITS
    chat_start = base_start + _PART_DIGITS
    modules_digits = whole[_REVISION_DIGITS:base_start]
    base_digits = whole[base_start:chat_start]
    chat_digits = whole[chat_start:]

    expected_digits = {"modules": modules_digits}
    # The base model may have been out of reach on the machine that computed the whole digest.
    if base_digits not in ("", _ABSENT_PART):
        expected_digits["base"] = base_digits
    if chat_digits:
        expected_digits["chat"] = chat_digits
    for name, digits in expected_digits.items():
        if name in fixture_parts and fixture_parts[name][:_PART_DIGITS] != digits:
            return False
    return True


def noted(root: Path, fixture: str) -> Path | None:
    """Return the folder from which a fixture of the project at `root` was extracted, if known.

    Fixtures are shared between machines and so hold no paths. This record is kept out of git.
    """
    path = _noted_folders(root).get(fixture)
    return Path(path) if path else None


def note(root: Path, fixture: str, folder: Path) -> None:
    """Record the folder from which a fixture was extracted. The caller holds the project's lock."""
    folders = _noted_folders(root)
    folders[fixture] = str(folder.resolve())
    write_json(local_folder(root) / "folders.json", folders)


def _noted_folders(root: Path) -> dict[str, str]:
    return dict(_read_json(local_folder(root) / "folders.json"))


def _read_json(path: Path) -> Any:
    """Return the content of a JSON file, or {} if the file is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


def _modules_digest(folder: Path) -> str:
    """Digest the subfolders and chat templates of a sentence-transformers model."""
    module_folders = set()
    for module in _read_json(folder / "modules.json"):
        module_folders.add(folder / module["path"])
    for route in _read_json(folder / "router_config.json").get("types", ()):
        module_folders.add(folder / route)
    module_folders.discard(folder)  # The model's revision covers the top folder.

    digests = {}
    for module_folder in module_folders:
        for path in (module_folder, *module_folder.rglob("*")):
            if path.is_dir():
                digests[path.relative_to(folder).as_posix()] = revision(path)
    digests.update(_file_digests(folder, {".jinja"}))
    return digest(digests)


def _file_digests(folder: Path, suffixes: Container[str]) -> dict[str, str]:
    """Return the digest, by name, of each file directly in a folder that has such a suffix."""
    digests = {}
    for path in folder.iterdir():
        is_macos_metadata = path.name.startswith("._")
        if path.suffix in suffixes and not is_macos_metadata and path.is_file():
            digests[path.name] = _remembered_digest(path)
    return digests


def _remembered_digest(path: Path) -> str:
    """Digest a file. A large one is read again only if the system says that it may have changed."""
    refuse_lfs_pointer(path)
    if path.suffix in _TEXT_SUFFIXES:
        content = path.read_bytes().replace(b"\r\n", b"\n")
        return hashlib.sha256(content).hexdigest()
    stat = path.stat()
    if stat.st_size < _LARGE or time.time() - stat.st_ctime < _SETTLED:
        return file_digest(path)

    identity = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    remembered_path = cache_home() / "digests" / digest(identity)
    with suppress(OSError):
        return remembered_path.read_text()
    content_digest = file_digest(path)
    with suppress(LayerclaimsError):  # A cache that cannot be written only costs time.
        write_text(remembered_path, content_digest)
    return content_digest
